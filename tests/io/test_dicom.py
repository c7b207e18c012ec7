"""DICOM files, with expected values from PS3.3."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from helpers import assert_same_ellipses, render_ellipses
from numpy.testing import assert_array_equal
from pydicom import uid

import ellipsefit as ef
from ellipsefit.io.decoding import read_scale
from ellipsefit.io.images import count_frames, iter_frames

GRAY = render_ellipses([70, 50, 30, 30, 0], background=500, foreground=2500, dtype=np.uint16)
RGB = np.dstack([GRAY // 10, GRAY // 20, 255 - GRAY // 10]).astype(np.uint8)


def create_dataset(**attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return dataset


def write_dicom(directory, pixels, photometric="MONOCHROME2", syntax=uid.ExplicitVRLittleEndian, bits=16, **attributes):
    dataset = create_dataset(SOPClassUID=uid.SecondaryCaptureImageStorage)
    dataset.set_pixel_data(pixels, photometric, min(bits, 8 * pixels.itemsize))
    dataset.update(attributes)
    if syntax.is_compressed:
        unsigned = pixels.view(f"u{pixels.itemsize}")
        if syntax == uid.JPEGLSLossless:
            data = [imagecodecs.jpegls_encode(frame) for frame in unsigned]
        else:
            options = {"lossless": True, "predictor": 1, "bitspersample": 8 * pixels.itemsize}
            data = [imagecodecs.jpeg8_encode(frame, **options) for frame in unsigned]
        dataset.PixelData = pydicom.encaps.encapsulate(data, has_bot=False)
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(directory / "IM0001", enforce_file_format=True)
    return directory / "IM0001"


@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.DeflatedExplicitVRLittleEndian])
@pytest.mark.parametrize("pixels", [GRAY, GRAY.astype(np.int16) - 1000, RGB], ids=["unsigned", "signed", "RGB"])
@pytest.mark.parametrize("bits", [13, 16])
def test_lossless_transfer_syntaxes(tmp_path, syntax, pixels, bits):
    frames = np.stack([pixels, pixels[::-1], pixels // 2])
    path = write_dicom(tmp_path, frames, "RGB" if pixels.ndim == 3 else "MONOCHROME2", syntax, bits)
    assert_array_equal(list(ef.read_frames(path)), frames)


DETECTOR = {"ImagerPixelSpacing": [0.2, 0.2], "EstimatedRadiographicMagnificationFactor": 1.6}
REGION = create_dataset(PhysicalUnitsXDirection=3, PhysicalUnitsYDirection=3, PhysicalDeltaX=0.02, PhysicalDeltaY=0.02)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"PixelSpacing": [0.5, 0.25]}, (0.25, 0.5)),
        ({"ImagerPixelSpacing": [0.2, 0.2]}, (0.2, 0.2)),
        (DETECTOR, (0.125, 0.125)),
        (DETECTOR | {"PixelSpacing": [0.2, 0.2]}, (0.125, 0.125)),
        (DETECTOR | {"PixelSpacing": [0.15, 0.15]}, (0.15, 0.15)),
        (
            {"ImagerPixelSpacing": [0.2, 0.2], "DistanceSourceToDetector": 1000, "DistanceSourceToPatient": 500},
            (0.1, 0.1),
        ),
        ({"SequenceOfUltrasoundRegions": [REGION]}, (0.2, 0.2)),
    ],
)
def test_pixel_size_in_the_patient(tmp_path, attributes, expected):
    scale = read_scale(write_dicom(tmp_path, GRAY, **attributes))
    assert scale[:2] == pytest.approx(expected) and scale.unit == "mm"


def test_per_frame_spacing_rescale_and_time(tmp_path):
    groups = [
        create_dataset(
            PixelMeasuresSequence=[create_dataset(PixelSpacing=[value, value])],
            PixelValueTransformationSequence=[create_dataset(RescaleSlope=value, RescaleIntercept=0)],
        )
        for value in (0.5, 2)
    ]
    path = write_dicom(tmp_path, np.stack([GRAY] * 2), PerFrameFunctionalGroupsSequence=groups, FrameTime=40)
    actual = [(frame.scale.width, frame.pixels[0, 0], frame.time) for frame in iter_frames(path)]
    assert actual == [(0.5, 250, 0), (2, 1000, 0.04)] and count_frames(path) == 2


def test_ct_values_are_hounsfield_units(tmp_path):
    (frame,) = iter_frames(write_dicom(tmp_path, GRAY, RescaleIntercept=-1024, RescaleSlope=1))
    assert_array_equal(frame.pixels, GRAY - 1024.0)
    assert frame.gamma == 1


def test_monochrome1_is_inverted_about_the_stored_range(tmp_path):
    frames = np.stack([GRAY, GRAY + 1000])
    assert_array_equal(list(ef.read_frames(write_dicom(tmp_path, frames, "MONOCHROME1", bits=12))), 4095 - frames)
    signed = (GRAY.astype(np.int16) - 1500) * 20
    assert_array_equal(ef.read_image(write_dicom(tmp_path, signed, "MONOCHROME1")), -1 - signed)


@pytest.mark.parametrize(("aspect", "center"), [([6, 5], [70, 60.1]), ([5, 6], [84.1, 50])])
def test_pixel_aspect_ratio_is_removed(tmp_path, aspect, center):
    pixels = render_ellipses([70, 50, 30, 25, 0 if aspect[0] > aspect[1] else np.pi / 2])
    image = ef.read_image(write_dicom(tmp_path, pixels, PixelAspectRatio=aspect))
    assert_same_ellipses(ef.fit_mask(image > 120), [*center, 30, 30, 0], 0.2)
