"""The image in linear intensity, and its sampling along the normals of ellipses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, stack_columns
from ellipsefit.backend.indexing import expand_ranges, make_constant
from ellipsefit.edges.affine import SECTOR_ANGLE, SECTOR_ANGLES, RimFrame, compute_rim_frame, compute_sector_length
from ellipsefit.geometry.sampling import is_inside_image, sample_batch
from ellipsefit.imaging.light import LUMA_WEIGHTS, LUMINANCE_WEIGHTS, Gamma, compute_linear_plane, linearize_intensity

# In an 8-bit image, an extreme this near to black or white, as a fraction of the range, is a saturation limit.
MAX_LIMIT_DISTANCE = 0.1
MIN_SATURATED_PIXELS = 8  # That share an extreme value, for it to be a saturation limit and not a peak of noise.
COMPRESSION_RIPPLE = 0.012  # Fraction of the range by which lossy compression spreads saturated pixels.
# An alternative tone curve is (intensity + offset) ** power. Its shift of an edge, times a weight, is a standard error.
EXACT_GAMMA = (0.0, 1.0, 0.0)
UNKNOWN_GAMMA = (0.055, 2.4, 0.65)  # The image is anything from linear to sRGB: 1.96 weights cover the latter.
DECLARED_GAMMA = (0.0, 1 / 2.2, 0.2)  # A camera adds contrast to the declared curve.


class IntensityBatch(NamedTuple):
    """B images of one size, as the edge model reads them."""

    planes: Array
    """(B, H, W, 1) float32 linear intensity, as a fraction of white. NaN marks a missing pixel."""
    saturation_limits: Array
    """(B, 2) the intensities at and beyond which a pixel may be saturated; infinite where there is no limit."""
    gamma_alternatives: Array
    """(B, 4) the offset, power and weight of another plausible tone curve, and 1 if a curve was inverted, else 0."""


def make_intensity_batch(
    pixels: Array, dtype: np.dtype, gamma: Gamma | None, declared_gammas: Sequence[Gamma | None]
) -> IntensityBatch:
    """Linearize a (B, H, W, 1 or 3) batch whose source had `dtype`.

    `gamma` is the tone curve that the caller gave, and `declared_gammas` are those of the B files.
    """
    xp, curves = get_namespace(pixels), [gamma or declared or 1.0 for declared in declared_gammas]
    planes = [_linearize_image(pixels[index], dtype, curve)[None, ..., None] for index, curve in enumerate(curves)]
    batch = planes[0] if len(planes) == 1 else xp.concat(planes)
    alternatives = [
        (*(EXACT_GAMMA if gamma or declared == 1 else DECLARED_GAMMA if declared else UNKNOWN_GAMMA), float(curve != 1))
        for declared, curve in zip(declared_gammas, curves, strict=True)
    ]
    return IntensityBatch(batch, _find_saturation_limits(batch, dtype, curves), make_constant(alternatives, batch))


def _linearize_image(pixels: Array, dtype: np.dtype, curve: Gamma) -> Array:
    """Convert (H, W, 1 or 3) pixels to (H, W) intensities as `compute_linear_plane` does, on their own device."""
    xp, is_gray = get_namespace(pixels), pixels.shape[2] == 1
    if xp is np:
        return compute_linear_plane(pixels[..., 0] if is_gray else pixels, curve)
    pixels = xp.astype(pixels, xp.float32)
    if dtype.kind == "u":
        white_level = float(np.iinfo(dtype).max)
    else:
        peak = xp.max(xp.where(xp.isnan(pixels), 0.0, pixels))
        white_level = xp.where(peak <= 1, 1.0, xp.where(peak <= 255, 255.0, peak.clip(65535.0, None)))
    intensity = linearize_intensity(pixels / white_level, curve)
    return (
        intensity[..., 0]
        if is_gray
        else intensity @ make_constant(LUMA_WEIGHTS if curve == 1 else LUMINANCE_WEIGHTS, pixels)
    )


def _count_true(masks: Array) -> Array:
    """Count the true entries (B,) of each (B, H, W, 1) mask. NumPy is ten times faster without an axis."""
    return (
        np.array([np.count_nonzero(mask) for mask in masks]) if isinstance(masks, np.ndarray) else masks.sum((1, 2, 3))
    )


def _find_saturation_limits(planes: Array, dtype: np.dtype, curves: Sequence[Gamma]) -> Array:
    """Find `IntensityBatch.saturation_limits`: the extremes that many pixels share. A deep image's range is unknown."""
    xp, axes, low, high = get_namespace(planes), (1, 2, 3), planes, planes
    if dtype.kind == "f":
        low, high = (xp.where(xp.isnan(planes), bound, planes) for bound in (np.inf, -np.inf))
    low, high = xp.min(low, axis=axes), xp.max(high, axis=axes)
    has_low = has_high = low < high
    margins = 0.0, 0.0
    if dtype == np.uint8:
        levels = np.array([MAX_LIMIT_DISTANCE, 1 - MAX_LIMIT_DISTANCE, COMPRESSION_RIPPLE, 1 - COMPRESSION_RIPPLE, 1])
        table = make_constant(np.array([linearize_intensity(levels, curve) for curve in curves]), planes)
        has_low, has_high, margins = low < table[:, 0], high > table[:, 1], (table[:, 2], table[:, 4] - table[:, 3])
    has_low, has_high = (
        mask & (_count_true(planes == value[:, None, None, None]) >= MIN_SATURATED_PIXELS)
        for mask, value in ((has_low, low), (has_high, high))
    )
    return stack_columns(xp.where(has_low, low + margins[0], -np.inf), xp.where(has_high, high - margins[1], np.inf))


def count_sector_rays(affine: Array, spacing: Array, max_count: int) -> Array:
    """Count the rays (N,) per sector that lie at most `spacing` pixels apart, up to `max_count`."""
    xp = get_namespace(affine)
    return xp.astype(xp.ceil(compute_sector_length(affine) / spacing).clip(1, max_count), xp.int64)


def angles_to_directions(angles: Array) -> Array:
    """Convert (M, K) angles in radians to (M, 2, K) unit vectors."""
    xp = get_namespace(angles)
    return xp.stack([xp.cos(angles), xp.sin(angles)], axis=1)


def make_sector_rays(ray_count: Array) -> tuple[Array, Array]:
    """Spread (N,) `ray_count` rays evenly over each sector, in M rows of one ray per sector.

    Returns each row's ellipse index (M,), in ascending order, and its directions (M, 2, K).
    """
    xp = get_namespace(ray_count)
    rim_index, ray_index = expand_ranges(ray_count * 0, ray_count)
    phase = (xp.astype(ray_index, xp.float32) + 0.5) / xp.astype(ray_count, xp.float32)[rim_index] - 0.5
    return rim_index, angles_to_directions(phase[:, None] * SECTOR_ANGLE + make_constant(SECTOR_ANGLES, phase))


def make_ray_points(frame: RimFrame, offsets: Array) -> tuple[Array, Array]:
    """Compute x and y (M, S, K) of the points at (M, S, K or 1) outward `offsets` from `frame`, in pixels."""
    return (
        frame.points[:, :1] + frame.normals[:, :1] * offsets,
        frame.points[:, 1:] + frame.normals[:, 1:] * offsets,
    )


def sample_intensity(images: IntensityBatch, image_index: Array, x: Array, y: Array) -> Array:
    """Sample the images (M,) `image_index` bilinearly at (M, S, K) points."""
    _, sample_count, ray_count = x.shape
    flat_shape = -1, sample_count * ray_count
    values = sample_batch(images.planes, image_index, x.reshape(flat_shape), y.reshape(flat_shape))
    return values.reshape(-1, sample_count, ray_count)


def sample_radial_slopes(images: IntensityBatch, image_index: Array, affine: Array, offsets: Array) -> Array:
    """Sample the outward intensity gradient (N, S - 1, K) of each sector, between its (N, S) `offsets` in pixels.

    The gradient is 0 at missing pixels.
    """
    xp, offsets = get_namespace(affine), offsets[..., None]
    values = sample_intensity(images, image_index, *make_ray_points(compute_rim_frame(affine), offsets))
    slopes = (values[:, 1:] - values[:, :-1]) / (offsets[:, 1:] - offsets[:, :-1])
    return xp.where(xp.isnan(slopes), 0.0, slopes)


def is_inside_planes(images: IntensityBatch, x: Array, y: Array, margin: Array = 0.0) -> Array:
    """Check which points lie at least `margin` pixels inside the images."""
    return is_inside_image(x, y, [make_constant(side, x) for side in images.planes.shape[1:3]], margin)
