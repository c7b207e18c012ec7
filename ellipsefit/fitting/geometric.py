"""The geometric fit, which minimizes the orthogonal distances from the points to the rim."""

from typing import NamedTuple

import numpy as np

from ellipsefit.fitting.adjustment import apply_step, solve_least_squares
from ellipsefit.geometry.measures import rotate_vector
from ellipsefit.geometry.uncertainty import compute_rim_jacobian

PROJECTION_ITERATIONS = 4
MAX_ITERATIONS = 60
TOLERANCE = 1e-7  # The fraction of the cost that a further step could save.
MIN_STEP_LENGTH = 1e-4  # Per Gauss-Newton step.
MAX_FINAL_STEP = 0.05  # Per major semi-axis. A fit whose last step is longer has not converged.
CIRCLE_BASIS = np.array([[1, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 1, 0]], float)  # A circle's three unknowns.


class Projection(NamedTuple):
    """The rim points that are nearest to (N, P) points."""

    distances: np.ndarray
    """Signed, and negative inside the rim."""
    cos: np.ndarray
    sin: np.ndarray
    """These two are of the eccentric angles."""


def project_points(params: np.ndarray, points: np.ndarray) -> Projection:
    """Project (N, P, 2) `points` orthogonally onto the rims of (N, 5) ellipses."""
    a, b = params[:, 2:3], params[:, 3:4]
    x, y = rotate_vector(points[..., 0] - params[:, :1], points[..., 1] - params[:, 1:2], -params[:, 4:])
    u, v, squared_focus = abs(x) + 1e-12 * b, abs(y) + 1e-12 * b, a * a - b * b
    cos, sin = u / a, v / b
    for iteration in range(PROJECTION_ITERATIONS + 1):
        length = np.sqrt(cos * cos + sin * sin)
        cos, sin = cos / length, sin / length
        if iteration < PROJECTION_ITERATIONS:
            # Project onto the osculating circle, whose center is (ex, ey).
            ex, ey = squared_focus / a * (cos * cos * cos), -squared_focus / b * (sin * sin * sin)
            ratio = np.sqrt(((a * cos - ex) ** 2 + (b * sin - ey) ** 2) / ((u - ex) ** 2 + (v - ey) ** 2))
            cos, sin = ((ex + (u - ex) * ratio) / a).clip(0, 1), ((ey + (v - ey) * ratio) / b).clip(0, 1)
    nx, ny = b * cos, a * sin
    return Projection((nx * u + ny * v - a * b) / np.sqrt(nx * nx + ny * ny), np.copysign(cos, x), np.copysign(sin, y))


def compute_gauss_newton_step(
    params: np.ndarray, projection: Projection, weights: np.ndarray, circle: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the step (N, 5), its covariance (N, 5, 5) at unit noise, and the predicted cost reduction (N,)."""
    distances, cos, sin = projection
    design = compute_rim_jacobian(params, cos, sin)
    step, covariance = solve_least_squares(CIRCLE_BASIS @ design if circle else design, distances, weights)
    if circle:
        step, covariance = step @ CIRCLE_BASIS, CIRCLE_BASIS.T @ covariance @ CIRCLE_BASIS
    return step, covariance, (weights * distances * (step[:, None] @ design)[:, 0]).sum(1)


class GeometricFit(NamedTuple):
    """N fits."""

    params: np.ndarray
    cost: np.ndarray
    """(N,) the weighted sum of the squared distances."""
    covariance: np.ndarray
    """(N, 5, 5) of the unknowns, at unit noise."""
    is_unbounded: np.ndarray
    """(N,) whether the cost keeps decreasing towards a parabola or a pair of lines."""


def fit_geometric(points: np.ndarray, weights: np.ndarray, initial: np.ndarray, circle: bool) -> GeometricFit:
    """Fit (N, P, 2) `points` from (N, 5) `initial` ellipses, by Gauss-Newton steps with a backtracking line search."""
    count = len(initial)
    params, cost, covariance = initial.copy(), np.full(count, np.inf), np.zeros((count, 5, 5))
    step, step_length, trial, active = np.zeros((count, 5)), np.ones(count), initial, np.arange(count)
    for _ in range(MAX_ITERATIONS):
        is_ellipse = np.isfinite(trial).all(1)
        trial = np.where(is_ellipse[:, None], trial, params[active])
        projection = project_points(trial, points[active])
        trial_cost = (weights[active] * projection.distances**2).sum(1)
        is_better = is_ellipse & (trial_cost < cost[active])
        trial_step, trial_covariance, reduction = compute_gauss_newton_step(trial, projection, weights[active], circle)
        improved = active[is_better]
        params[improved], cost[improved] = trial[is_better], trial_cost[is_better]
        step[improved], covariance[improved] = trial_step[is_better], trial_covariance[is_better]
        step_length[active] = np.where(is_better, np.minimum(2 * step_length[active], 1), step_length[active] / 3)
        has_converged = is_better & (reduction <= TOLERANCE * trial_cost + (1e-13 * trial[:, 3]) ** 2)
        active = active[~has_converged & (step_length[active] > MIN_STEP_LENGTH)]
        if not len(active):
            break
        trial = apply_step(params[active], step[active] * step_length[active, None])
    return GeometricFit(params, cost, covariance, ~(abs(step[:, :4]).max(1) < MAX_FINAL_STEP * params[:, 2]))
