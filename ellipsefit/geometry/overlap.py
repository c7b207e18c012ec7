"""Intersection over union, containment and non-maximum suppression of ellipses."""

import itertools
import math

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, is_tracing, unstack_columns
from ellipsefit.backend.indexing import (
    arange,
    argsort_descending,
    find_nonzero,
    find_pairs_within,
    make_constant,
    make_row_indices,
    map_row_blocks,
    may_have_any,
    sum_by_group,
    take_rows,
)
from ellipsefit.geometry.measures import area, compute_rim_distance, compute_rim_points, rotate_vector, to_unit_frame

CHORD_COUNT = 64  # Quadrature nodes for the area of an intersection.
CONTAINMENT_ANGLES = np.arange(16) * (math.pi / 8)  # The rim points that must lie inside a parent.
CONTAINMENT_TOLERANCE = 0.05  # The fraction of its minor semi-axis by which an ellipse may protrude from its parent.
BLOCK_SIZE = 2048  # Pairs whose chords fit a CPU's cache.
TRACED_NMS_ITERATIONS = 8  # An exported graph has no loop. Each iteration resolves one link in a chain of overlaps.


def iou(first: Array, second: Array) -> Array:
    """Compute the intersection over union (...) of two broadcastable (..., 5) sets of ellipses, to about 1e-3.

    The intersection is integrated chord by chord, in the frame where `first` is the unit circle.

    Examples
    --------
    >>> round(ef.geometry.iou(np.array([40.0, 30, 20, 10, 0]), np.array([40.0, 30, 10, 5, 0])).item(), 2)
    0.25
    """
    xp = get_namespace(first)
    x, y = to_unit_frame(first, second[..., 0:1], second[..., 1:2])
    _, _, a1, b1, theta1 = unstack_columns(first[..., None, :])
    _, _, a2, b2, theta2 = unstack_columns(second[..., None, :])
    ax, ay = rotate_vector(a2, 0.0, theta2 - theta1)
    bx, by = rotate_vector(0.0, b2, theta2 - theta1)
    xx, xy = (ax * ax + bx * bx) / (a1 * a1), (ax * ay + bx * by) / (a1 * b1)
    ratio = a2 * b2 / (a1 * b1)
    left, right = (x - xx**0.5).clip(-1, 1), (x + xx**0.5).clip(-1, 1)

    # Chebyshev nodes absorb the square-root singularities of the chord length.
    nodes = (xp.astype(arange(CHORD_COUNT, x), x.dtype) + 0.5) * (math.pi / CHORD_COUNT)
    chord_x = (left + right) / 2 + (right - left) / 2 * xp.cos(nodes)
    half_first = (1 - chord_x * chord_x).clip(1e-30, None) ** 0.5
    half_second = ratio / xx * (xx - (chord_x - x) ** 2).clip(1e-30, None) ** 0.5
    middle = y + xy / xx * (chord_x - x)
    chord = xp.minimum(half_first, middle + half_second) - xp.maximum(-half_first, middle - half_second)
    intersection = (chord.clip(0, None) * xp.sin(nodes) * (right - left)).sum(-1) / (2 * CHORD_COUNT)
    return (intersection / (1 + ratio[..., 0] - intersection)).clip(0, 1)


def find_overlapping_pairs(first: Array, second: Array, min_iou: float) -> tuple[Array, Array, Array]:
    """Find all pairs whose IoU is at least `min_iou`: indices into (N, 5) `first` and (M, 5) `second`, and the IoU."""
    i, j = _find_candidate_pairs(first, second, min_iou)
    overlap = _compute_pair_iou(first, second, i, j)
    return take_rows((i, j, overlap), find_nonzero(overlap >= min_iou))


def _find_candidate_pairs(first: Array, second: Array, min_iou: float) -> tuple[Array, Array]:
    """Find the pairs whose distance and area ratio allow an IoU of `min_iou`."""
    xp, search_radii = get_namespace(first), first[:, 2]
    if min_iou < 0.5:  # From 0.5 up, each ellipse contains the other's center.
        search_radii = search_radii + xp.concat([second[:, 2], make_constant([0.0], second)]).max()
    i, j = find_pairs_within(first[:, :2], search_radii, second[:, :2])
    area_ratio = area(first)[i] / area(second)[j]
    return take_rows((i, j), find_nonzero(xp.minimum(area_ratio, 1 / area_ratio) >= min_iou - 1e-6))


def _compute_pair_iou(first: Array, second: Array, i: Array, j: Array) -> Array:
    """Compute the IoU (K,) of ``first[i]`` and ``second[j]``."""
    if isinstance(i, np.ndarray) and not len(i):  # The usual case in a sparse image.
        return np.zeros(0)
    return map_row_blocks(lambda pairs: (iou(first[pairs[0]], second[pairs[1]]),), (i, j), BLOCK_SIZE)[0]


def find_parents(params: np.ndarray) -> np.ndarray:
    """Find the index (N,) of the smallest other one of (N, 5) ellipses that contains each, or -1."""
    areas, (outer, inner) = area(params), find_pairs_within(params[:, :2], params[:, 2], params[:, :2])
    outer, inner = take_rows((outer, inner), areas[outer] > areas[inner])
    distances = compute_rim_distance(params[outer], *compute_rim_points(params[inner], CONTAINMENT_ANGLES))
    outer, inner = take_rows((outer, inner), (distances <= CONTAINMENT_TOLERANCE * params[inner, 3:4]).all(1))
    outer, inner = take_rows((outer, inner), argsort_descending(areas[outer]))
    parents = np.full(len(params), -1)
    parents[inner] = outer  # The last assignment to each row is its smallest container.
    return parents


def compute_nms_mask(indices: Array, stronger: Array, weaker: Array) -> Array:
    """Compute which of N `indices` remain (N,) when each remaining ``stronger[k]`` suppresses ``weaker[k]``."""
    xp, is_kept = get_namespace(indices), indices >= 0
    for _ in range(TRACED_NMS_ITERATIONS) if is_tracing(indices) else itertools.count():
        was_kept = is_kept
        is_kept = sum_by_group(weaker, xp.astype(was_kept, xp.float32)[stronger], indices.shape[0]) == 0
        if not may_have_any(is_kept != was_kept):
            break
    return is_kept


def suppress(
    params: Array,
    scores: Array,
    max_iou: float = 0.5,
    groups: Array = None,
    max_nesting: float = 1.0,
    max_nested_ratio: float = math.inf,
) -> Array:
    """Select the (N, 5) ellipses that no kept, higher-scoring one overlaps by more than `max_iou`: indices, best first.

    With (N,) `groups`, such as classes, an ellipse competes only with those of its own group. An ellipse is also
    suppressed if more than `max_nesting` of the smaller one's area lies inside the larger, unless the larger is at
    least `max_nested_ratio` times as wide.

    Examples
    --------
    >>> ef.geometry.suppress(np.array([[40.0, 30, 20, 10, 0], [41, 30, 20, 10, 0]]), np.array([0.6, 0.9]))
    array([1])
    """
    xp, order = get_namespace(params), argsort_descending(scores)
    params = params[order]
    areas = area(params)
    if max_nesting < 1:  # Above a nesting of 0.5, the larger ellipse contains the other's center.
        i, j = find_pairs_within(params[:, :2], params[:, 2], params[:, :2])
        area_ratio = areas[i] / areas[j]
        is_candidate = (area_ratio >= 1) & (area_ratio < max_nested_ratio**2)
        i, j = take_rows((xp.minimum(i, j), xp.maximum(i, j)), find_nonzero(is_candidate))
    else:
        i, j = _find_candidate_pairs(params, params, max_iou)
    i, j = take_rows(
        (i, j), find_nonzero(i < j if groups is None else (i < j) & (groups[order][i] == groups[order][j]))
    )
    overlap = _compute_pair_iou(params, params, i, j)
    nesting = overlap / (1 + overlap) * (areas[i] + areas[j]) / xp.minimum(areas[i], areas[j])
    duplicates = find_nonzero((overlap > max_iou) | (nesting.clip(None, 1) > max_nesting))
    return order[find_nonzero(compute_nms_mask(make_row_indices(order), i[duplicates], j[duplicates]))]
