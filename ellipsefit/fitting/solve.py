"""Fitting a block of point sets of equal length, and deciding whether each fit is reliable."""

import math
from contextlib import suppress
from enum import IntEnum
from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np

from ellipsefit.backend.arrays import Array
from ellipsefit.backend.indexing import concatenate_rows, put_rows
from ellipsefit.fitting.adjustment import compute_variance_factor, count_unknowns
from ellipsefit.fitting.correlated_errors import (
    add_correlated_errors,
    compute_autocorrelation,
    is_correlated,
    is_on_pixel_grid,
)
from ellipsefit.fitting.direct import compute_moments, estimate_direct_errors, solve_direct
from ellipsefit.fitting.geometric import fit_geometric
from ellipsefit.geometry.measures import to_unit_frame
from ellipsefit.geometry.uncertainty import compute_unknowns_difference

CHUNK_POINT_COUNT = 12_000  # Points whose temporaries fit a CPU's cache.
SINGULAR_TOLERANCE = 1e-13  # Of a determinant, relative to the norm of its matrix.
CIRCLE_TOLERANCE = 1e-7  # The relative difference of the axes that rounding error alone can cause.
MIN_AXIS_RATIO = 1e-5  # Rounding error can turn two lines into an ellipse with a smaller b / a.
MAX_RELATIVE_ERROR = 0.16  # Of an axis. Larger errors are too skewed for a symmetric interval.
TAIL_FACTOR = 4.0  # On the standard errors of a fit at that limit.
MAX_AXIS_EXTENT = 200  # The major semi-axis per extent of the points.
QUANTIZATION_VARIANCE = 0.15  # Square pixels, of integer points on a short arc.
SHORT_ARC_COVERAGE, FULL_COVERAGE = 0.6, 0.9
MIN_GAP_ANGLE, MIN_GAP_SPACINGS = np.pi / 4, 2.5  # An uncovered arc exceeds this angle and this many mean spacings.
# The first-order errors of the direct fit hold up to this relative error of an axis, and down to this b / a on a full
# rim or this one on an arc.
MAX_LINEAR_ERROR, MIN_LINEAR_RATIO, MIN_LINEAR_ARC_RATIO = 0.05, 0.02, 0.8
# Points fill an area if their residual per b exceeds this, and this many and this fraction lie in the inner half.
FILLED_RESIDUAL, FILLED_COUNT, FILLED_FRACTION = 0.22, 4, 0.04
# An ellipse only encloses a noisy arc if its residual per b exceeds this, and a circle has under this times its cost.
ENCLOSING_RESIDUAL, ENCLOSING_COST_RATIO = 0.05, 4.5


class FitError(IntEnum):
    """Why a set of points has no ellipse."""

    NONE = 0
    TOO_FEW = 1
    COLLINEAR = 2
    AMBIGUOUS = 3
    UNBOUNDED = 4
    TOO_SHORT = 5
    NO_CONSENSUS = 6
    FILLED = 7


ERROR_MESSAGES = {
    FitError.TOO_FEW: "it has too few points: an ellipse needs 5, and a circle 3",
    FitError.COLLINEAR: "its points are collinear",
    FitError.AMBIGUOUS: "its points do not determine one ellipse: fewer than 5 differ, or all but one are collinear",
    FitError.UNBOUNDED: "no finite ellipse is best: the points are closer to a parabola, a hyperbola or two lines",
    FitError.TOO_SHORT: "the arc is too short for its noise: ellipses of very different sizes fit it equally well",
    FitError.NO_CONSENSUS: "no ellipse stands out among the points",
    FitError.FILLED: "the points fill an area instead of an outline; for a region, use ef.fit_mask",
}


class Fits(NamedTuple):
    """N fits. Where there is an `error`, the other fields are meaningless."""

    params: np.ndarray
    covariance: np.ndarray
    """(N, 5, 5) of the unknowns."""
    residual: np.ndarray
    coverage: np.ndarray
    error: np.ndarray
    """(N,) `FitError` values."""

    @classmethod
    def from_error(cls, count: int, error: FitError) -> Fits:
        """Allocate `count` failed fits."""
        return cls(np.ones((count, 5)), np.ones((count, 5, 5)), *np.ones((2, count)), np.full(count, int(error)))


def _split_chunks(set_count: int, point_count: int) -> list[slice]:
    """Split `set_count` sets of `point_count` points into slices of about `CHUNK_POINT_COUNT` points."""
    step = max(CHUNK_POINT_COUNT // point_count, 1)
    return [slice(start, start + step) for start in range(0, set_count, step)]


def _stack_entries(entries: Array, ndim: int) -> np.ndarray:
    """Stack entries, nested `ndim` deep, into an array whose first axis is N. For floats, N is 1."""
    array = np.array(entries)
    return array[None] if array.ndim == ndim else array.transpose(-1, *range(ndim))


def _measure_arcs(params: Array, homogeneous: np.ndarray, counts: Array) -> tuple[Array, Array]:
    """Compute the coverage of rims by their points, and the lag-1 autocorrelation of the residuals, as entries.

    `params` holds the five parameters as entries, `homogeneous` (3, N, P) the float32 points near the origin, and
    `counts` the numbers of distinct points.
    """
    cx, cy, a, b, theta = params
    xp = math if type(theta) is float else np
    cos, sin = xp.cos(theta), xp.sin(theta)
    to_unit_circle = [[cos / a, sin / a, -(cos * cx + sin * cy) / a], [-sin / b, cos / b, (sin * cx - cos * cy) / b]]
    affine, min_gap = _stack_entries(to_unit_circle, 2).astype(np.float32, "C"), MIN_GAP_SPACINGS * math.tau / counts
    if not (is_uniform := isinstance(counts, int)):
        min_gap = min_gap.clip(MIN_GAP_ANGLE).astype(np.float32)[:, None]
    chunks = [
        _measure_chunk(affine[rows], homogeneous[:, rows], max(min_gap, MIN_GAP_ANGLE) if is_uniform else min_gap[rows])
        for rows in _split_chunks(*homogeneous.shape[1:])
    ]
    uncovered, autocorrelation = concatenate_rows(chunks)
    if type(theta) is float:
        return 1 - uncovered.item() / math.tau, autocorrelation.item()
    return 1 - uncovered.astype(float) / math.tau, autocorrelation


def _measure_chunk(affine: np.ndarray, homogeneous: np.ndarray, min_gap: Array) -> tuple[np.ndarray, np.ndarray]:
    """Sum the angular gaps (N,) over `min_gap`, and correlate the radii (N,), after the (N, 2, 3) `affine` maps."""
    local = np.empty((2, *homogeneous.shape[1:]), np.float32)
    np.matmul(affine, homogeneous.swapaxes(0, 1), out=local.swapaxes(0, 1))
    radii, angles = cv2.cartToPolar(local[0], local[1])
    angles.sort()
    gaps = np.concatenate([angles[:, 1:], angles[:, :1] + math.tau], 1) - angles
    return np.vecdot(gaps, gaps > min_gap), compute_autocorrelation(radii - 1)


def _select_first_error(*checks: tuple[Array, FitError]) -> Array:
    """Select, for each set, the error of the first check that it does not pass."""
    if isinstance(checks[0][0], bool):
        return next((error for passed, error in checks if not passed), 0)
    return np.select([~passed for passed, _ in checks], [int(error) for _, error in checks])


def _count_degrees_of_freedom(counts: Array, circle: bool) -> Array:
    """Count the degrees of freedom of fits to `counts` points. NaN marks an exact fit, which shows no noise."""
    excess = counts - float(count_unknowns(circle))
    return (excess or np.nan) if isinstance(excess, float) else np.where(excess > 0, excess, np.nan)


def _solve_entries(
    centroid: Array, homogeneous: np.ndarray, products: Array, counts: Array, circle: bool, with_errors: bool
) -> tuple[Fits, Array]:
    """Finish `_fit_direct` from the results of `compute_moments`, of which `centroid` and `products` are entries."""
    fit = solve_direct(products, circle)
    x, y, a, b, theta = fit.params
    norm = fit.scatter.trace() ** 2
    error = _select_first_error(
        (fit.scatter.det() > SINGULAR_TOLERANCE * norm, FitError.COLLINEAR),
        (circle | (fit.reduced.det() > SINGULAR_TOLERANCE * fit.reduced.trace() * norm), FitError.AMBIGUOUS),
        ((b > MIN_AXIS_RATIO * a) & (abs(fit.unconstrained_discriminant) > 4 * MIN_AXIS_RATIO**2), FitError.UNBOUNDED),
    )
    params = x + centroid[0], y + centroid[1], a, b, theta
    if not with_errors:
        fits = Fits.from_error(homogeneous.shape[1], FitError.NONE)
        fits.params[:], fits.error[:] = _stack_entries(params, 1), error
        return fits, True

    covariance, residual = estimate_direct_errors(fit, _count_degrees_of_freedom(counts, circle), circle)
    coverage, autocorrelation = _measure_arcs(fit.params, homogeneous, counts)
    is_linear = (
        (covariance[2][2] < (MAX_LINEAR_ERROR * a) ** 2)
        & (covariance[3][3] < (MAX_LINEAR_ERROR * b) ** 2)
        & (((coverage > FULL_COVERAGE) & (b > MIN_LINEAR_RATIO * a)) | (b > MIN_LINEAR_ARC_RATIO * a))
        & (residual < FILLED_RESIDUAL / 2 * b)
    )
    is_unreliable = (is_linear == 0) | is_correlated(autocorrelation, counts)
    table = _stack_entries([*params, *chain(*covariance), residual, coverage], 1)
    columns = table[:, :5], table[:, 5:-2].reshape(-1, 5, 5), table[:, -2], table[:, -1]
    return Fits(*columns, np.array(error, ndmin=1)), is_unreliable


def _fit_direct(
    points: np.ndarray, weights: np.ndarray | None, counts: Array, circle: bool, with_errors: bool
) -> tuple[Fits, Array]:
    """Fit (N, P, 2) `points` algebraically. Also return which fits need the geometric fit for their errors.

    Without `with_errors`, only the parameters and the error codes are set, and all fits need it.
    """
    set_count, point_count, _ = points.shape
    if set_count == 1:
        centroids, homogeneous, products = compute_moments(points, weights)
        entries = centroids[:, 0].tolist(), homogeneous.astype(np.float32), products[..., 0].tolist()
        # Python floats are twenty times faster than arrays of length 1, but raise where those give NaN.
        with suppress(ArithmeticError, TypeError, ValueError):
            return _solve_entries(*entries, counts if isinstance(counts, int) else counts.item(), circle, with_errors)
    centroids, products = np.empty((2, set_count)), np.empty((3, 6, set_count))
    homogeneous = np.empty((3, set_count, point_count), np.float32)
    for rows in _split_chunks(set_count, point_count):
        chunk_weights = None if weights is None else weights[rows]
        centroids[:, rows], homogeneous[:, rows], products[..., rows] = compute_moments(points[rows], chunk_weights)
    return _solve_entries(centroids, homogeneous, products, counts, circle, with_errors)


def _is_enclosing_arc(points: np.ndarray, weights: np.ndarray, params: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """Check which fits (N,) are thin ellipses around the noise of an arc, which a far larger circle fits as well."""
    mask = cost > (ENCLOSING_RESIDUAL * params[:, 3]) ** 2
    if mask.any():
        points, weights = points[mask], weights[mask]
        initial, _ = _fit_direct(points, weights, points.shape[1], circle=True, with_errors=False)
        circles = fit_geometric(points, weights, initial.params, circle=True)
        mask[mask] = (circles.cost < ENCLOSING_COST_RATIO * cost[mask]) & (circles.params[:, 2] > 2 * params[mask, 3])
    return mask


def _fit_geometric_with_errors(points: np.ndarray, weights: np.ndarray, initial: np.ndarray, circle: bool) -> Fits:
    """Fit (N, P, 2) `points` geometrically, with (N, P) `weights` that sum to 1, from (N, 5) `initial` ellipses."""
    origin, counts = points[:, 0], (weights > 0).sum(1)
    local, offset = points - origin[:, None], np.pad(origin, ((0, 0), (0, 3)))
    params, cost, covariance, is_unbounded = fit_geometric(local, weights, initial - offset, circle)
    is_unbounded |= params[:, 2] > MAX_AXIS_EXTENT * abs(local).max((1, 2))
    homogeneous = np.array([local[..., 0], local[..., 1], np.ones_like(weights)], np.float32)
    coverage, _ = _measure_arcs(params.T, homogeneous, counts)
    degrees_of_freedom = _count_degrees_of_freedom(counts, circle)

    # Along an arc, the rounding to integer pixels forms steps that the fit follows, so the residuals omit it.
    is_quantized = (coverage < SHORT_ARC_COVERAGE) & (points == points.round()).all((1, 2))
    quantization = is_quantized * QUANTIZATION_VARIANCE / counts
    axis_variance = (covariance.diagonal(0, 1, 2)[:, 2:4] / params[:, 2:4] ** 2).max(1)
    relative_error = np.sqrt(axis_variance * (cost / np.fmax(degrees_of_freedom, 1) + quantization))
    inner_counts = ((np.hypot(*to_unit_frame(params, local[..., 0], local[..., 1])) < 0.5) & (weights > 0)).sum(1)
    has_inner_points = inner_counts >= np.maximum(FILLED_COUNT, FILLED_FRACTION * counts)
    error = _select_first_error(
        (~(has_inner_points & (cost > (FILLED_RESIDUAL * params[:, 3]) ** 2)), FitError.FILLED),
        (~is_unbounded, FitError.UNBOUNDED),
        ((relative_error < MAX_RELATIVE_ERROR) & ~_is_enclosing_arc(local, weights, params, cost), FitError.TOO_SHORT),
    )

    # An axis is the reciprocal of the measured curvature, so its upper tail grows faster than the linear estimate.
    # Near the limit there is also a selection bias: the accepted fits are those that happened to be small.
    limit_ratio = np.minimum(relative_error / MAX_RELATIVE_ERROR, 1) * (coverage < FULL_COVERAGE)
    inflation = (1 + (TAIL_FACTOR - 1) * limit_ratio**3.5) ** 2 + 8 * relative_error.clip(None, MAX_RELATIVE_ERROR) ** 2
    covariance = covariance * (cost * compute_variance_factor(degrees_of_freedom) + quantization)[:, None, None]
    params, valid = params + offset, error == FitError.NONE
    covariance[valid] = add_correlated_errors(
        covariance[valid], params[valid], points[valid], weights[valid], coverage[valid], circle
    )
    return Fits(params, covariance * inflation[:, None, None], np.sqrt(cost), coverage, error)


def fit_block(points: np.ndarray, weights: np.ndarray | None, direct: bool, circle: bool) -> Fits:
    """Fit (N, P, 2) `points`, of which enough have a weight. A point of weight 0 must duplicate one that has some."""
    points, point_count = np.ascontiguousarray(points), points.shape[1]
    counts = point_count if weights is None else (weights > 0).sum(1)
    weights = None if weights is None else weights / weights.sum(1, keepdims=True)
    fits, needs_geometric = _fit_direct(points, weights, counts, circle, with_errors=direct)
    params, probe = fits.params, points[:, point_count // 3]
    if len(points) == 1:  # A traced outline has correlated errors, and one of its points suffices to suspect that.
        pending = np.arange(int(not fits.error[0] and any((needs_geometric, is_on_pixel_grid(*probe[0].tolist())))))
    else:
        pending = np.flatnonzero((fits.error == 0) & (needs_geometric | is_on_pixel_grid(*probe.T)))
    for chunk in _split_chunks(len(pending), point_count):
        rows = pending[chunk]
        chunk_weights = np.full((len(rows), point_count), 1 / point_count) if weights is None else weights[rows]
        geometric = _fit_geometric_with_errors(points[rows], chunk_weights, params[rows], circle)
        if direct:  # The direct fit remains the result, and its distance from the geometric one is part of its error.
            bias = compute_unknowns_difference(params[rows], geometric.params)
            fits.covariance[rows] = geometric.covariance + bias[:, :, None] * bias[:, None]
            fits.error[rows] = geometric.error
        else:
            put_rows(fits, rows, geometric)
    if len(circles := (params[:, 3] >= (1 - CIRCLE_TOLERANCE) * params[:, 2]).nonzero()[0]):
        params[circles, 3:] = params[circles, 2:3] * (1, 0)
    return fits
