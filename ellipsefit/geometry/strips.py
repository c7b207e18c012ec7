"""Strips: the unrolled rims that the refiner reads, their layout, and the transform back to the image."""

from typing import NamedTuple

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, stack_columns, unstack_columns
from ellipsefit.backend.indexing import find_nonzero, make_constant, may_have_any
from ellipsefit.config import HalfWidth
from ellipsefit.geometry.algebra import Sym2
from ellipsefit.geometry.conversions import resize_params, shape_to_axes
from ellipsefit.geometry.measures import compute_mean_radius, compute_rim_points, rotate_vector
from ellipsefit.geometry.sampling import is_inside_image, make_normal_grid, sample_batch

RAY_COUNT = 32  # Normals per rim. The refiner finds one edge point on each.
STEP_COUNT = 16  # Samples along a normal.
RAY_ANGLES = np.arange(RAY_COUNT, dtype=np.float32) * np.float32(2 * np.pi / RAY_COUNT)
# Twice as dense as the rays, and wrapped past both ends so that the 2-D convolutions need no circular padding.
STRIP_ANGLES = np.arange(-3, 2 * RAY_COUNT + 2, dtype=np.float32) * np.float32(np.pi / RAY_COUNT)
STEP_POSITIONS = np.linspace(-1, 1, STEP_COUNT, dtype=np.float32)  # In half-widths.


class Strips(NamedTuple):
    """The refiner's input for N candidates. The field names are the input names of its ONNX graph."""

    pixels: Array
    """(N, len(STRIP_ANGLES), STEP_COUNT, 3) gray levels."""
    sizes: Array
    """(N, 3) float32: both semi-axes and the strip's half-width, in pixels."""
    inside: Array
    """(N, RAY_COUNT) float32: 1 where the rim point is in the image."""


def compute_half_widths(half_width: HalfWidth, params: Array) -> Array:
    """Compute the half-widths (N,), in pixels, of the strips of (N, 5) ellipses."""
    return (half_width.radius_fraction * compute_mean_radius(params)).clip(half_width.min_pixels, None)


def sample_strips(
    levels: list[Array], image_index: Array, params: Array, half_widths: Array, subray_count: int = 1
) -> Strips:
    """Unroll rims, each from the pyramid level whose pixel spacing is nearest to that of its strip's samples.

    Parameters
    ----------
    levels : a pyramid of (B, H, W, 3) batches.
    image_index : (N,) the image of each rim.
    params : (N, 5) ellipses, in the pixels of the first level.
    half_widths : (N,) in the same pixels.
    subray_count : the number of normals that are averaged into each row of a strip.
    """
    xp = get_namespace(params)
    params, half_widths = (xp.astype(values, xp.float32) for values in (params, half_widths))
    level_index = xp.log2(half_widths * (2 / STEP_COUNT)).round().clip(0, len(levels) - 1)
    scale = 0.5**level_index
    offsets = (half_widths * scale)[:, None] * make_constant(STEP_POSITIONS, params)
    subray_angles = ((np.arange(subray_count) + 0.5) / subray_count - 0.5) * (np.pi / RAY_COUNT)
    angles = make_constant((subray_angles[:, None] + STRIP_ANGLES).ravel(), params)
    x, y = make_normal_grid(resize_params(params, scale), angles, offsets)
    samples, row_indices = [], []
    for index, level in enumerate(levels):
        if index == 0 or may_have_any(level_index == index):
            rows = find_nonzero(level_index == index)
            samples.append(sample_batch(level, image_index[rows], x[rows], y[rows]))
            row_indices.append(rows)
    pixels = samples[0] if len(samples) == 1 else xp.concat(samples)[xp.concat(row_indices).argsort()]
    shape = params.shape[0], len(STRIP_ANGLES), STEP_COUNT, 3
    if subray_count > 1:
        subrays = xp.astype(pixels.reshape(shape[0], subray_count, *shape[1:]), xp.float32)
        pixels = xp.astype(subrays.mean(1).round(), pixels.dtype)
    elif xp is not np:
        pixels = pixels.round()  # As OpenCV does for uint8.
    image_shape = [make_constant(side, params) for side in levels[0].shape[1:3]]
    inside = is_inside_image(*compute_rim_points(params, make_constant(RAY_ANGLES, params)), image_shape)
    sizes = stack_columns(params[:, 2], params[:, 3], half_widths)
    return Strips(pixels.reshape(shape), sizes, xp.astype(inside, xp.float32))


def candidate_to_image_frame(candidates: Array, mean: Array, covariance: Array) -> Array:
    """Convert Gaussians, (N, 2) and (N, 2, 2) along the axes of (N, 5) `candidates`, to image parameters (N, 5)."""
    cx, cy, _, _, theta = unstack_columns(candidates)
    x, y = rotate_vector(mean[:, 0], mean[:, 1], theta)
    a, b, rotation = shape_to_axes(Sym2.from_matrix(covariance))
    return stack_columns(cx + x, cy + y, a, b, (theta + rotation) % np.pi)
