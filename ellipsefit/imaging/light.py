"""Conversion of encoded pixel values to linear intensity, in which a blurred edge is symmetric."""

from collections.abc import Callable
from contextlib import suppress

import cv2
import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace
from ellipsefit.errors import EllipseFitError
from ellipsefit.imaging.resampling import map_row_bands

type Gamma = float | str
"""A tone curve: the exponent that converts pixel values to linear intensity, or a key of `NAMED_CURVES`."""

SRGB, BT709, HLG, PQ = "srgb", "bt709", "hlg", "pq"
MAX_GAMMA = 10
PQ_WHITE_LUMINANCE = 1000.0  # cd/m² that map to an intensity of 1: the nominal peak of HLG.
LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601, as JPEG applies them to encoded values.
LUMINANCE_WEIGHTS = (0.2126, 0.7152, 0.0722)  # ITU-R BT.709, for linear intensity.


def _linearize_srgb(values: Array) -> Array:
    """Apply the decoding function of IEC 61966-2-1."""
    return get_namespace(values).where(values <= 0.04045, values / 12.92, ((values.clip(0) + 0.055) / 1.055) ** 2.4)


def _linearize_bt709(values: Array) -> Array:
    """Invert the camera transfer function of ITU-R BT.709, which BT.601 and BT.2020 share."""
    return get_namespace(values).where(values < 0.081, values / 4.5, ((values.clip(0) + 0.099) / 1.099) ** (1 / 0.45))


def _linearize_hlg(values: Array) -> Array:
    """Invert the hybrid log-gamma camera transfer function of ITU-R BT.2100."""
    a, b, c = 0.17883277, 0.28466892, 0.55991073
    xp = get_namespace(values)
    return xp.where(values <= 0.5, values.clip(0) ** 2 / 3, (xp.exp((values - c) / a) + b) / 12)


def _linearize_pq(values: Array) -> Array:
    """Apply the perceptual quantizer's decoding function (ITU-R BT.2100), in units of `PQ_WHITE_LUMINANCE`."""
    m1, m2, c1, c2, c3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
    root = values.clip(0, 1) ** (1 / m2)
    luminance = 10_000 * ((root - c1).clip(0) / (c2 - c3 * root)) ** (1 / m1)
    return luminance / PQ_WHITE_LUMINANCE


NAMED_CURVES: dict[str, Callable[[Array], Array]] = {
    SRGB: _linearize_srgb,
    BT709: _linearize_bt709,
    HLG: _linearize_hlg,
    PQ: _linearize_pq,
}
# By the TransferCharacteristics code of ITU-T H.273, which video, HEIC, AVIF and PNG use.
H273_CURVES: dict[int | None, Gamma] = {
    **dict.fromkeys((1, 6, 7, 11, 12, 14, 15), BT709),
    **{4: 2.2, 5: 2.8, 8: 1.0, 13: SRGB, 16: PQ, 17: 2.6, 18: HLG},
}


def parse_gamma(gamma: Gamma | None) -> Gamma | None:
    """Validate a `gamma=` argument: None, the name of a curve, or an exponent as a number or as text."""
    if gamma is None:
        return None
    if (text := str(gamma).lower()) in NAMED_CURVES:
        return text
    with suppress(TypeError, ValueError):
        if 0 < float(gamma) <= MAX_GAMMA:
            return float(gamma)
    raise EllipseFitError(
        f"`gamma=` must be {', '.join(NAMED_CURVES)} or a number over 0 and up to {MAX_GAMMA}, "
        f"such as 1 or 2.2, not {gamma!r}"
    )


def linearize_intensity(values: Array, gamma: Gamma) -> Array:
    """Convert floating-point pixel `values`, as fractions of the white level, to linear intensity."""
    if isinstance(gamma, str):
        return NAMED_CURVES[gamma](values)
    return values if gamma == 1 else values.clip(0) ** gamma


def _get_white_level(pixels: np.ndarray) -> float:
    """Return the maximum of an integer dtype; for floats, the first of 1, 255 and 65535 that no pixel exceeds."""
    if pixels.dtype.kind == "u":
        return float(np.iinfo(pixels.dtype).max)
    maximum = float(np.nanmax(pixels))
    return next((level for level in (1.0, 255.0, 65535.0) if maximum <= level), maximum)


def compute_linear_plane(pixels: np.ndarray, gamma: Gamma) -> np.ndarray:
    """Convert (H, W) or (H, W, 3) `pixels` with the tone curve `gamma` to (H, W) float32 linear intensity.

    The result ranges from 0 for black to 1 for white. PQ highlights reach 10.
    """
    weights, white_level = np.array([LUMA_WEIGHTS if gamma == 1 else LUMINANCE_WEIGHTS]), _get_white_level(pixels)

    def convert_band(band: np.ndarray) -> np.ndarray:
        if band.dtype == np.uint8 and gamma != 1:
            intensity = cv2.LUT(band, linearize_intensity(np.arange(256, dtype=np.float32) / 255, gamma))
        else:
            intensity = linearize_intensity(band * np.float32(1 / white_level), gamma)
        return intensity if intensity.ndim == 2 else cv2.transform(intensity, weights)

    return map_row_bands(pixels, convert_band)
