"""The errors that the points of a set have in common, which their scatter about the fit does not show."""

import numpy as np

from ellipsefit.backend.arrays import Array
from ellipsefit.fitting.adjustment import compute_variance_factor, estimate_irregularity_covariance, make_harmonics
from ellipsefit.fitting.geometric import CIRCLE_BASIS, project_points
from ellipsefit.geometry.measures import compute_curvature, perimeter
from ellipsefit.geometry.uncertainty import compute_rim_jacobian

MIN_POINT_COUNT = 16  # With fewer points, a correlation cannot be told from chance.
# The lag-1 autocorrelation of the residuals is significant above this value plus this many standard errors.
MIN_CORRELATION, CORRELATION_SIGMAS = 0.1, 2.5
MAX_BATCH_COUNT, MIN_BATCH_SIZE = 14, 2  # Of the runs of points whose mean residuals are taken to be independent.
CHAIN_BIAS = 0.3  # Pixels. A chain of integer pixels lies on the edge, or half a pixel inside it.
CONTOUR_BIAS = 1.2  # Square pixels. A contour lies inside the edge by blur² curvature / 2; this covers a blur of 2.
MIN_TRACED_FRACTION = 0.9  # Of the points, that must fit the pattern of a pixel chain or a contour.
MIN_CHAIN_DENSITY = 0.7  # Points per pixel of arc length, from which integer points in any order are a chain.


def is_on_pixel_grid(x: Array, y: Array) -> Array:
    """Check whether a point has an integer coordinate, as all points of a pixel chain or a contour have."""
    return (x % 1) * (y % 1) == 0


def is_pixel_chain(points: np.ndarray, is_used: np.ndarray, arc_length: np.ndarray) -> np.ndarray:
    """Check which (N,) sets of (N, P, 2) `points` are a chain of integer pixels, or the corners of one."""
    steps = abs(np.diff(points, axis=1))
    is_straight = (steps[..., 0] * steps[..., 1] == 0) | (steps[..., 0] == steps[..., 1])
    is_ordered, counts = (is_straight | ~is_used[:, 1:]).mean(1) >= MIN_TRACED_FRACTION, is_used.sum(1)
    is_integer = (points == points.round()).all((1, 2))
    return is_integer & (counts >= MIN_POINT_COUNT) & (is_ordered | (counts > MIN_CHAIN_DENSITY * arc_length))


def is_contour(points: np.ndarray) -> np.ndarray:
    """Check which (N,) sets of (N, P, 2) `points` lie on the lines between pixels, as marching squares gives them."""
    is_integer = points == points.round()
    is_on_grid = is_integer.any(2).mean(1) >= MIN_TRACED_FRACTION
    return is_on_grid & ~is_integer.all((1, 2)) & (points.shape[1] >= MIN_POINT_COUNT)


def compute_autocorrelation(residuals: np.ndarray) -> np.ndarray:
    """Compute the lag-1 autocorrelation (N,) of (N, P) `residuals` about 0."""
    return np.vecdot(residuals[:, 1:], residuals[:, :-1]) / np.vecdot(residuals, residuals)


def is_correlated(autocorrelation: Array, counts: Array) -> Array:
    """Check whether the lag-1 `autocorrelation` of `counts` residuals is significant."""
    return (autocorrelation > MIN_CORRELATION + CORRELATION_SIGMAS / counts**0.5) & (counts >= MIN_POINT_COUNT)


def _estimate_batch_variance(residuals: np.ndarray, counts: np.ndarray, unknown_count: int) -> np.ndarray:
    """Estimate the variance (N,) of unit weight by batch means, from the first (N,) `counts` of (N, P) `residuals`."""
    batch_counts = np.clip(counts // MIN_BATCH_SIZE, unknown_count + 1, MAX_BATCH_COUNT)
    batch_index = np.arange(residuals.shape[1]) * batch_counts[:, None] // counts[:, None]
    batch_index = np.minimum(batch_index, MAX_BATCH_COUNT - 1) + MAX_BATCH_COUNT * np.arange(len(counts))[:, None]
    sums = np.bincount(batch_index.ravel(), residuals.ravel(), MAX_BATCH_COUNT * len(counts)).reshape(len(counts), -1)
    return (sums**2).sum(1) * batch_counts / counts * compute_variance_factor(batch_counts - unknown_count)


def add_correlated_errors(
    covariance: np.ndarray,
    params: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    coverage: np.ndarray,
    circle: bool,
) -> np.ndarray:
    """Widen the (N, 5, 5) `covariance` of geometric fits to (N, P, 2) `points` by their correlated errors.

    Those are serially correlated noise, irregularities of the rim, and the bias of tracing pixels.
    """
    residuals, cos, sin = project_points(params, points)
    is_used, angles = weights > 0, np.arctan2(sin, cos)
    # The order along the rim starts opposite to the points' mean direction, so that an arc is contiguous.
    mean_angle = np.arctan2(np.vecdot(weights, sin), np.vecdot(weights, cos))
    order = np.argsort(np.where(is_used, (angles - mean_angle[:, None] + np.pi) % (2 * np.pi), np.inf), 1)
    ordered, counts = np.take_along_axis(np.sqrt(weights) * residuals, order, 1), is_used.sum(1)
    chain_mask, contour_mask = is_pixel_chain(points, is_used, coverage * perimeter(params)), is_contour(points)
    rows = np.flatnonzero(is_correlated(compute_autocorrelation(ordered), counts) | chain_mask | contour_mask)
    if not len(rows):
        return covariance

    params, weights, angles = params[rows], weights[rows], angles[rows]
    design, basis = compute_rim_jacobian(params, cos[rows], sin[rows]), CIRCLE_BASIS if circle else np.eye(5)
    weighted = design * weights[:, None]
    unit_covariance = basis.T @ np.linalg.pinv(basis @ weighted @ design.mT @ basis.T) @ basis
    response = unit_covariance @ weighted
    batched = unit_covariance * _estimate_batch_variance(ordered[rows], counts[rows], len(basis))[:, None, None]
    is_wider = np.trace(batched, axis1=1, axis2=2) > np.trace(covariance[rows], axis1=1, axis2=2)
    contour_offsets = CONTOUR_BIAS * contour_mask[rows, None] * compute_curvature(params, angles)
    bias = response @ (CHAIN_BIAS * chain_mask[rows, None] + contour_offsets)[..., None]
    widened = covariance.copy()
    widened[rows] = np.where(is_wider[:, None, None], batched, covariance[rows]) + bias @ bias.mT
    widened[rows] += estimate_irregularity_covariance(
        make_harmonics(angles), design, response, weights, residuals[rows]
    )
    return widened
