"""Putting the objects of one image on the same edge of their walls.

A droplet's dark wall has an inner and an outer edge, and a network may outline either. Sizes are comparable only if all
droplets use the same one. A wall is a pair of radial gradient peaks of opposite sign; the outlines vote for its side.
"""

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace
from ellipsefit.backend.indexing import find_nonzero, make_constant, may_have_any, replace_rows, sum_by_group
from ellipsefit.edges.affine import params_to_affine
from ellipsefit.edges.sampling import IntensityBatch, sample_radial_slopes
from ellipsefit.geometry.measures import compute_mean_radius

MIN_RADIUS = 12.0  # Pixels. The edges of a smaller object's wall merge.
SEARCH_STEP, SEARCH_COUNT = 0.02, 15  # Per mean radius, and the number of gradient samples on each side of the outline.
# The minimum slope of a wall's other edge, per the outline's own. Neighbors in contact hide much of an outer edge.
MIN_INNER_RATIO, MIN_OUTER_RATIO = 0.5, 0.15
MIN_VOTE_COUNT = 5  # Of confident objects with one kind of wall.
OUTER_VOTE_FRACTION = 0.25  # The outer edge is chosen if more than this fraction of them are on it.
MIN_OFFSET = 2.0  # Pixels. A nearer peak is not another edge.
_OFFSETS = ((np.arange(2 * SEARCH_COUNT + 2) - SEARCH_COUNT - 0.5) * SEARCH_STEP).astype(np.float32)


def _find_first_peak(slopes: Array, min_slope: Array) -> tuple[Array, Array]:
    """Find the first local maximum over (N,) `min_slope` in each row of (N, S) `slopes`.

    Returns whether (N,) there is one, and its index (N,), interpolated by a parabola.
    """
    xp, before, center, after = get_namespace(slopes), slopes[:, :-2], slopes[:, 1:-1], slopes[:, 2:]
    is_peak = (center >= before) & (center > after) & (center > min_slope[:, None])
    first = xp.argmax(xp.astype(is_peak, xp.float32), axis=1)
    fractions = ((after - before) / (4 * center - 2 * (before + after)).clip(1e-30, None)).clip(-0.5, 0.5)
    fraction = xp.take_along_axis(fractions, first[:, None], axis=1)[:, 0]
    return is_peak.any(1), xp.astype(first, xp.float32) + 1 + fraction


def compute_consistency_offsets(images: IntensityBatch, image_index: Array, params: Array, is_voter: Array) -> Array:
    """Compute the outward offsets (N,), in pixels, that move (N, 5) objects to the edge that the others have.

    Only the objects in the (N,) mask `is_voter` decide. An object without a wall gets an offset of 0.
    """
    xp = get_namespace(params)
    radius = xp.astype(compute_mean_radius(params), xp.float32)
    is_large = radius >= MIN_RADIUS
    if not may_have_any(is_large):
        return radius * 0
    indices = find_nonzero(is_large)
    offsets = _compute_wall_offsets(images, image_index[indices], params[indices], radius[indices], is_voter[indices])
    return replace_rows((radius * 0,), is_large, (offsets,))[0]


def _compute_wall_offsets(
    images: IntensityBatch, image_index: Array, params: Array, radius: Array, is_voter: Array
) -> Array:
    """Compute `compute_consistency_offsets` for objects that are large enough, given their (N,) mean `radius`."""
    xp = get_namespace(params)
    offsets = radius[:, None] * make_constant(_OFFSETS, params)
    slopes = sample_radial_slopes(images, image_index, params_to_affine(params), offsets).mean(2)
    outline_slope = slopes[:, SEARCH_COUNT - 1 : SEARCH_COUNT + 2].mean(1)
    opposite = -xp.sign(outline_slope)[:, None] * slopes
    has_inner, inner_index = _find_first_peak(
        xp.flip(opposite[:, : SEARCH_COUNT + 1], axis=1), MIN_INNER_RATIO * abs(outline_slope)
    )
    has_outer, outer_index = _find_first_peak(opposite[:, SEARCH_COUNT:], MIN_OUTER_RATIO * abs(outline_slope))
    offset = xp.where(has_inner, -inner_index, outer_index) * SEARCH_STEP * radius
    has_wall = (has_inner | has_outer) & (abs(offset) > MIN_OFFSET) & (params[:, 3] + offset > 0)

    # Each image has one vote for dark walls and one for bright walls.
    group = 2 * image_index + xp.astype((outline_slope > 0) == has_inner, xp.int64)
    vote_count, outer_count = (
        sum_by_group(group, xp.astype(is_voter & mask, xp.float32), 2 * images.planes.shape[0])[group]
        for mask in (has_wall, has_wall & has_inner)
    )
    is_on_other_edge = (outer_count > OUTER_VOTE_FRACTION * vote_count) != has_inner
    return xp.where(has_wall & is_on_other_edge & (vote_count >= MIN_VOTE_COUNT), offset, 0.0)
