"""Edges that lie too close to a rim for the networks to separate, such as the two walls of a large, thin tube."""

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace
from ellipsefit.backend.indexing import (
    find_nonzero,
    find_pairs_within,
    make_constant,
    make_row_indices,
    may_have_rows,
    sum_by_group,
    take_rows,
)
from ellipsefit.edges.affine import SECTOR_ANGLES, SECTOR_COUNT, params_to_affine
from ellipsefit.edges.sampling import IntensityBatch, sample_radial_slopes
from ellipsefit.edges.solver import EdgeFit
from ellipsefit.edges.status import OK
from ellipsefit.geometry.measures import compute_mean_radius, compute_rim_distance, compute_rim_points
from ellipsefit.geometry.overlap import compute_nms_mask
from ellipsefit.geometry.uncertainty import RADIAL_DIRECTION

MIN_SEMI_MINOR = 25.0  # Pixels. In a smaller ellipse, the networks resolve all that the image does.
# The radial search, per mean radius: up to 0.14 to either side, with samples ten times denser at the rim.
SEARCH_OFFSETS = (0.14 * np.sinh(np.linspace(-3, 3, 81)) / np.sinh(3)).astype(np.float32)
MIN_SLOPE_RATIO = 0.25  # Of the steepest slope in the search range.
MIN_GAP, MIN_GAP_BLURS = 3.2, 3.5  # In pixels and in units of blur_sigma. Two closer steps form one ridge.
MIN_COVERAGE, MAX_LACK_OF_FIT = 0.7, 0.04  # Of an edge that no network has detected.
MIN_SPLIT_BLUR = 1.3  # Pixels: the blur_sigma of the ridge that two sharp steps form when they are MIN_GAP apart.
FLANK_DISTANCE = 2.0  # In units of blur_sigma: the distance from a ridge's crest within which a step is its flank.
MAX_DUPLICATE_DISTANCE = 0.05  # Per minor semi-axis: the largest gap between two rims on one edge, however blurred.
DUPLICATE_SEARCH_RADIUS = 0.25  # Per minor semi-axis: the largest difference of their centers and of their mean radii.


def propose_concentric_edges(
    images: IntensityBatch, image_index: Array, params: Array, fit: EdgeFit, is_seed: Array
) -> tuple[Array, Array]:
    """Find the gradient peaks that run along most of the rims of the (N, 5) ellipses in the mask `is_seed`.

    A rim whose `fit` failed may lie between two edges, so it needs a peak on each side. Returns the index (C,) of the
    ellipse that each candidate lies beside, and the candidates (C, 5).
    """
    xp, indices = get_namespace(params), find_nonzero(is_seed & (params[:, 3] >= MIN_SEMI_MINOR))
    params = params[indices]
    if not may_have_rows(indices):
        return indices, params
    offsets = xp.astype(compute_mean_radius(params), xp.float32)[:, None] * make_constant(SEARCH_OFFSETS, params)
    slopes = xp.sort(sample_radial_slopes(images, image_index[indices], params_to_affine(params), offsets), axis=2)
    # The quartiles over the sectors have the same sign only where most of the rim has that slope.
    slope = slopes[..., SECTOR_COUNT // 4].clip(0.0, None) - slopes[..., -1 - SECTOR_COUNT // 4].clip(None, 0.0)
    center, offsets = slope[:, 1:-1], (offsets[:, 1:-2] + offsets[:, 2:-1]) / 2
    is_peak = (center >= slope[:, :-2]) & (center > slope[:, 2:])
    is_peak = is_peak & (center > MIN_SLOPE_RATIO * xp.max(slope, axis=1)[:, None])

    has_fit = fit.status == OK
    may_be_two_steps = fit.is_ridge & (fit.blur_sigma > MIN_SPLIT_BLUR) & (fit.coverage >= MIN_COVERAGE)
    min_gap = xp.where(has_fit & ~may_be_two_steps, (MIN_GAP_BLURS * fit.blur_sigma).clip(MIN_GAP, None), MIN_GAP / 2)
    is_peak = is_peak & (abs(offsets) > min_gap[indices][:, None])
    is_between = (is_peak & (offsets < 0)).any(1) & (is_peak & (offsets > 0)).any(1)
    peaks = find_nonzero((is_peak & (has_fit[indices] | is_between)[:, None]).reshape(-1))
    rows = peaks // (len(SEARCH_OFFSETS) - 3)
    return indices[rows], params[rows] + offsets.reshape(-1)[peaks][:, None] * make_constant(RADIAL_DIRECTION, params)


def select_concentric_edges(rims: EdgeFit, candidates: EdgeFit, rim_index: Array) -> Array:
    """Decide which of N `rims` and of the C `candidates` beside ``rims[rim_index]`` to keep, as one (N + C,) mask.

    A candidate needs a good fit of most of its rim. Beside a step, it is an additional edge. A ridge, or a rim whose
    fit failed, is replaced if it has a better fitting step on each side.
    """
    xp, beside = get_namespace(rim_index), take_rows(rims, rim_index)
    gap, has_fit = (candidates.affine - beside.affine)[:, 2:4].mean(1), beside.status == OK
    is_flank = has_fit & beside.is_ridge & (abs(gap) < FLANK_DISTANCE * beside.blur_sigma)
    is_valid = (candidates.status == OK) & (candidates.coverage >= MIN_COVERAGE)
    is_valid = is_valid & (candidates.lack_of_fit < xp.where(is_flank, beside.lack_of_fit, MAX_LACK_OF_FIT))
    is_rival = is_flank | ~has_fit
    has_inner, has_outer = (
        sum_by_group(rim_index, xp.astype(is_valid & is_rival & is_on_side, xp.float32), rims.status.shape[0]) > 0
        for is_on_side in (gap < 0, gap > 0)
    )
    is_split = has_inner & has_outer
    return xp.concat([~is_split, is_valid & (~is_rival | is_split[rim_index])])


def find_distinct_edges(params: Array, blur_sigma: Array, image_index: Array, class_index: Array) -> Array:
    """Compute the mask (N,) of the rims, sorted best first, that duplicate no better one of their image and class.

    A rim that follows another within the blur for half of its length is that edge again, or a blend of two edges.
    """
    xp, radius, search_radius = (
        get_namespace(params),
        compute_mean_radius(params),
        DUPLICATE_SEARCH_RADIUS * params[:, 3],
    )
    i, j = find_pairs_within(params[:, :2], search_radius, params[:, :2])
    is_rival = (i < j) & (image_index[i] == image_index[j]) & (class_index[i] == class_index[j])
    rivals = find_nonzero(is_rival & (abs(radius[i] - radius[j]) < search_radius[i]))
    i, j = i[rivals], j[rivals]
    if may_have_rows(rivals):
        gap = abs(compute_rim_distance(params[i], *compute_rim_points(params[j], make_constant(SECTOR_ANGLES, params))))
        max_gap = xp.minimum(xp.maximum(blur_sigma[i], blur_sigma[j]), MAX_DUPLICATE_DISTANCE * params[:, 3][j])
        duplicates = find_nonzero((gap < max_gap[:, None]).sum(1) > SECTOR_COUNT // 2)
        i, j = i[duplicates], j[duplicates]
    return compute_nms_mask(make_row_indices(params), i, j)
