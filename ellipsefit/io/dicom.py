"""Decoding of DICOM images and cine loops, after DICOM PS3.3."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ellipsefit.io.frame import Frame, Scale, check_pixel_count, resample_to_square_pixels

PREAMBLE_BYTES, MAGIC = 128, b"DICM"
ULTRASOUND_UNIT_CM = 3  # The code of centimeters in PhysicalUnitsXDirection.


def is_dicom(path: Path) -> bool:
    """Whether `path` has the DICOM signature. Scanners often write files without a suffix."""
    try:
        with path.open("rb") as file:
            return file.read(PREAMBLE_BYTES + len(MAGIC))[PREAMBLE_BYTES:] == MAGIC and path.name != "DICOMDIR"
    except OSError:
        return False


def _read_header(path: Path) -> Any:
    import pydicom

    return pydicom.dcmread(path, stop_before_pixels=True)


def _get_frame_count(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def _get_frame_attributes(header: Any, index: int, sequence_name: str) -> Any:
    """Return the item of a functional group that applies to frame `index`, or `header` if there is none."""
    groups = [
        *header.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1],
        *header.get("SharedFunctionalGroupsSequence", []),
    ]
    return next((item for group in groups for item in group.get(sequence_name, [])), header)


def _get_magnification(header: Any) -> float:
    """Return the geometric magnification of a projection radiograph, from the patient to the detector."""
    if factor := header.get("EstimatedRadiographicMagnificationFactor"):
        return float(factor)
    detector_distance, patient_distance = header.get("DistanceSourceToDetector"), header.get("DistanceSourceToPatient")
    return float(detector_distance / patient_distance) if detector_distance and patient_distance else 1.0


def _get_scale(header: Any, index: int) -> Scale | None:
    """Return the pixel size in the patient for frame `index`."""
    spacing = _get_frame_attributes(header, index, "PixelMeasuresSequence").get("PixelSpacing")
    spacing, detector_spacing = spacing or header.get("PixelSpacing"), header.get("ImagerPixelSpacing")
    # A PixelSpacing that equals the detector's is uncalibrated (section 10.7.1.1).
    if detector_spacing and (not spacing or spacing == detector_spacing):
        spacing = [float(value) / _get_magnification(header) for value in detector_spacing]
    if spacing:
        return Scale.from_metadata(float(spacing[1]), float(spacing[0]), "mm")
    region_scales = {
        Scale.from_metadata(10 * abs(region.PhysicalDeltaX), 10 * abs(region.PhysicalDeltaY), "mm")
        for region in header.get("SequenceOfUltrasoundRegions", [])
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == ULTRASOUND_UNIT_CM
    }
    return region_scales.pop() if len(region_scales) == 1 else None


def _get_time(header: Any, index: int) -> float | None:
    """Return the time of frame `index` in seconds."""
    if len(intervals_ms := np.ravel(header.get("FrameTimeVector") or [])):
        return float(intervals_ms[: index + 1].sum()) / 1000
    return index * float(header.FrameTime) / 1000 if header.get("FrameTime") else None


def _convert_stored_values(pixels: np.ndarray, header: Any, index: int) -> np.ndarray:
    """Convert grayscale `pixels` to modality values, such as Hounsfield units, with high values for bright."""
    from pydicom.pixels import apply_modality_lut

    transformation = _get_frame_attributes(header, index, "PixelValueTransformationSequence")
    slope, intercept = (
        float(transformation.get("RescaleSlope") or 1),
        float(transformation.get("RescaleIntercept") or 0),
    )

    def apply_transformation(values: np.ndarray) -> np.ndarray:
        if header.get("ModalityLUTSequence"):
            return apply_modality_lut(values, header)
        return values if (slope, intercept) == (1, 0) else values * slope + intercept

    values = apply_transformation(pixels)
    if header.PhotometricInterpretation != "MONOCHROME1":
        return values
    # Reflect about the range of the stored type, so that a stored value means the same in all frames.
    minimum = -(1 << header.BitsStored - 1) if header.PixelRepresentation else 0
    low, high = apply_transformation(np.array([minimum, minimum + (1 << header.BitsStored) - 1])).tolist()
    return (low + high - values.astype(float)).astype(values.dtype)


def read_dicom_scale(path: Path) -> Scale | None:
    """Read the pixel size of the first frame from the header."""
    return _get_scale(_read_header(path), 0)


def count_dicom_frames(path: Path) -> int:
    """Read the frame count from the header."""
    return _get_frame_count(_read_header(path))


def decode_dicom_frames(path: Path, max_pixels: int, keep_palette_indices: bool) -> Iterator[Frame]:
    """Decode each frame. A pixel aspect ratio without a pixel size is removed by resampling, as in video."""
    import pydicom
    from pydicom.pixels import apply_color_lut, iter_pixels

    from ellipsefit.io.dicom_jpeg import register_plugin

    register_plugin()
    header = _read_header(path)
    check_pixel_count(header.Columns, header.Rows, max_pixels)
    is_grayscale = header.PhotometricInterpretation.startswith("MONOCHROME")
    gamma = 1.0 if is_grayscale and header.BitsAllocated > 8 else None
    pixel_height, pixel_width = header.get("PixelAspectRatio") or (1, 1)
    # pydicom cannot seek in a deflated file.
    source = pydicom.dcmread(path) if header.file_meta.TransferSyntaxUID.is_deflated else path
    # Without `indices`, pydicom 3.0 fails to correct the sign of compressed frames, whose arrays are then read-only.
    for index, pixels in enumerate(iter_pixels(source, indices=range(_get_frame_count(header)))):
        if is_grayscale:
            pixels = _convert_stored_values(pixels, header, index)
        elif header.PhotometricInterpretation == "PALETTE COLOR" and not keep_palette_indices:
            pixels = apply_color_lut(pixels, header)
        if (scale := _get_scale(header, index)) is None and pixel_width > 0 and pixel_height > 0:
            pixels = resample_to_square_pixels(pixels, pixel_width / pixel_height, max_pixels)
        yield Frame(pixels, gamma, scale, _get_time(header, index))
