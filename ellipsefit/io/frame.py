"""One decoded frame of an image file, with its metadata."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ellipsefit.errors import EllipseFitError
from ellipsefit.imaging.light import Gamma
from ellipsefit.io.units import METERS_PER_UNIT, normalize_unit

MAX_PIXELS = 250_000_000
SQUARE_TOLERANCE = 0.01  # Relative difference between the width and the height of a pixel.
# By EXIF orientation: whether to transpose, then the row step and the column step.
EXIF_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class Scale(NamedTuple):
    """The physical width and height of a pixel, in `unit`."""

    width: float
    height: float
    unit: str

    @classmethod
    def from_metadata(cls, width: float, height: float, unit: object, height_unit: object = None) -> Scale | None:
        """Create a scale from a file's values. Return None unless the units are metric: inches mean print density."""
        unit, height_unit = normalize_unit(unit), normalize_unit(height_unit or unit)
        if not {unit, height_unit} <= METERS_PER_UNIT.keys() or not (0 < width < math.inf and 0 < height < math.inf):
            return None
        return cls(width, _convert_length(height, height_unit, unit), unit)

    @classmethod
    def from_meters(cls, width: float, height: float) -> Scale | None:
        """Create a scale from a microscope's values in meters. Its unit is nm below 0.1 µm per pixel, and else µm."""
        unit = "nm" if width < 1e-7 else "µm"
        return cls.from_metadata(_convert_length(width, "m", unit), _convert_length(height, "m", unit), unit)

    @property
    def is_square(self) -> bool:
        """Whether a single factor converts lengths in any direction from pixels to `unit`."""
        return abs(self.height / self.width - 1) < SQUARE_TOLERANCE

    def describe_anisotropy(self) -> str:
        """Return the message for a file whose pixels are not square."""
        sides = f"{self.width:g} x {self.height:g} {self.unit}"
        return f"its pixels are {sides}, which is not square, so its sizes have no unit; resample it to square pixels"

    def to_unit(self, unit: str) -> float:
        """Return the pixel width in the metric `unit`."""
        if (symbol := normalize_unit(unit)) not in METERS_PER_UNIT:
            raise EllipseFitError(
                f"without `pixel_size=`, `unit=` must be one of {', '.join(METERS_PER_UNIT)}, not {unit!r}"
            )
        return _convert_length(self.width, self.unit, symbol)


def _convert_length(length: float, source_unit: str, target_unit: str) -> float:
    """Convert between metric units. Rounding to 12 digits keeps 4 nm from becoming 4.000000000000001."""
    return float(f"{length * METERS_PER_UNIT[source_unit] / METERS_PER_UNIT[target_unit]:.12g}")


class Frame(NamedTuple):
    """Upright pixels and their metadata. A field is None if the file does not specify it."""

    pixels: np.ndarray
    gamma: Gamma | None = None
    """The declared tone curve, or 1 for an instrument's grayscale data of over 8 bits."""
    scale: Scale | None = None
    time: float | None = None
    """Seconds since the first frame; the index of the time point if a stack has no interval in a known unit."""
    channel: int | None = None
    slice: int | None = None
    channel_name: str | None = None
    frame_index: int | None = None
    """The zero-based index in a video or a multi-frame file."""

    @property
    def size(self) -> tuple[int, int]:
        """Width and height in pixels."""
        return self.pixels.shape[1], self.pixels.shape[0]


def get_layout(frame: Frame) -> tuple:
    """Return the shape and dtype of `frame`, which the frames of a batch must share."""
    return frame.pixels.shape, frame.pixels.dtype


def check_pixel_count(width: int, height: int, max_pixels: int) -> None:
    """Raise an error if an image has more than `max_pixels` pixels."""
    if width * height > max_pixels:
        raise EllipseFitError(
            f"{width} x {height} pixels is over the limit of {max_pixels:,}; raise it with `max_pixels=`"
        )


def infer_instrument_gamma(pixels: np.ndarray) -> Gamma | None:
    """Return 1 for grayscale `pixels` that cannot come from an 8-bit image, and otherwise None.

    It applies to arrays and to the formats of instruments only. Photos and video are encoded at any bit depth.
    """
    if pixels.ndim == 3 or pixels.dtype.itemsize == 1:
        return None
    is_8_bit_range = (
        pixels.dtype != np.uint16 and np.fmin.reduce(pixels, None) >= 0 and np.fmax.reduce(pixels, None) <= 255
    )
    return None if is_8_bit_range else 1.0


def apply_exif_orientation(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    """Return an upright view of (H, W[, C]) `pixels` that are stored with the EXIF `orientation` 1 to 8."""
    is_transposed, row_step, column_step = EXIF_ORIENTATIONS.get(orientation or 1, (False, 1, 1))
    return (pixels.swapaxes(0, 1) if is_transposed else pixels)[::row_step, ::column_step]


def resample_to_square_pixels(pixels: np.ndarray, pixel_aspect: float, max_pixels: int) -> np.ndarray:
    """Upsample one axis of (H, W[, C]) `pixels`, whose width is `pixel_aspect` times their height."""
    if pixel_aspect == 1:
        return pixels
    x_factor, y_factor = max(pixel_aspect, 1), max(1 / pixel_aspect, 1)
    check_pixel_count(round(pixels.shape[1] * x_factor), round(pixels.shape[0] * y_factor), max_pixels)
    pixels = pixels if pixels.dtype in (np.uint8, np.uint16) else pixels.astype(np.float32)
    return cv2.resize(pixels, None, fx=x_factor, fy=y_factor, interpolation=cv2.INTER_CUBIC)
