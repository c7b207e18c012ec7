"""Least squares on offsets along a rim's normals: the step and the standard errors that all fits share.

The unknowns are those of `ellipsefit.geometry.uncertainty`.
"""

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace
from ellipsefit.geometry.algebra import Sym2
from ellipsefit.geometry.conversions import complete_square, shape_to_axes
from ellipsefit.geometry.measures import rotate_vector

ELLIPSE_UNKNOWNS, CIRCLE_UNKNOWNS = 5, 3
HARMONIC_ORDERS = np.arange(3, 9)[:, None]
HARMONIC_THRESHOLD = 3.0  # Times the power that noise alone gives the harmonics, which is not counted as irregularity.


def count_unknowns(circle: bool) -> int:
    """Count the unknowns of a fit, which is also its minimum number of points."""
    return CIRCLE_UNKNOWNS if circle else ELLIPSE_UNKNOWNS


def apply_step(params: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Apply an (N, 5) change of the unknowns to (N, 5) ellipses. A result that is not an ellipse is NaN.

    The step is linear in the conic's coefficients. On a short arc, the good fits lie along such a line, which is
    strongly curved in the parameters.
    """
    cx, cy, a, b, theta = params.T
    major_shift, minor_shift = rotate_vector(step[:, 0], step[:, 1], -theta)
    change = Sym2(-2 * step[:, 2] / a**3, -step[:, 4] * (a + b) / (a * b) ** 2, -2 * step[:, 3] / b**3)
    level = 1 - change.trace() / (a**-2 + b**-2)  # Keeps the trace, and so the conic's gradient at the points.
    quadric = Sym2(level / a**2 + change.xx, change.xy, level / b**2 + change.yy)
    with np.errstate(invalid="ignore", divide="ignore"):
        u, v, shape, _ = complete_square(quadric, -major_shift / a**2, -minor_shift / b**2, -level)
        a, b, rotation = shape_to_axes(shape)
    dx, dy = rotate_vector(u, v, theta)
    return np.stack([cx + dx, cy + dy, a, b, (theta + rotation) % np.pi], 1)


def compute_variance_factor(degrees_of_freedom: Array) -> Array:
    """Compute the factor from a sum of squared residuals to a variance for which ±1.96 standard errors cover 95%.

    It is the squared ratio of Student's 97.5% quantile to the normal one, over `degrees_of_freedom`. The polynomial
    approximates that ratio within 1% from one degree of freedom up.
    """
    inverse = 1 / degrees_of_freedom
    return inverse * (1 + inverse * (1.21 + inverse * (1.44 + 2.83 * inverse * inverse))) ** 2


def solve_least_squares(design: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Regress (N, P) `offsets` on an (N, K, P) `design`. Return the solution (N, K) and its unit covariance."""
    weighted = design * weights[:, None]
    normal = weighted @ design.mT
    normal[~np.isfinite(normal).all((1, 2))] = 0
    ridge = 1e-15 * np.trace(normal, axis1=1, axis2=2)[:, None, None] + 1e-30
    inverse = np.linalg.inv(normal + ridge * np.eye(design.shape[1]))
    return (inverse @ (weighted @ offsets[..., None]))[..., 0], inverse


def make_harmonics(angles: np.ndarray) -> np.ndarray:
    """Make the radial harmonics ([N,] 12, P) that no ellipse has, at ([N,] P) `angles`. Power falls as order cubed."""
    phases = HARMONIC_ORDERS * angles[..., None, :]
    return np.concatenate([wave(phases) / HARMONIC_ORDERS**1.5 for wave in (np.cos, np.sin)], -2)


def estimate_irregularity_covariance(
    harmonics: Array, design: Array, response: Array, weights: Array, residuals: Array
) -> Array:
    """Estimate the covariance (N, 5, 5) due to a rim's deviation from an ellipse, from `make_harmonics`.

    On a full rim the harmonics are orthogonal to the ellipse. On an arc the fit absorbs most of them, so small (N, P)
    `residuals` imply large errors. Their variance is the method-of-moments estimate. `design` and `response` (N, 5, P)
    hold the derivatives of the points' offsets by the unknowns, and of the fitted unknowns by the offsets.
    """
    absorbed = harmonics @ response.mT
    remaining = harmonics - absorbed @ design
    weighted = remaining * weights[:, None]
    noise = (weights * residuals**2).sum(1) / (get_namespace(weights).sign(weights).sum(1) - 5).clip(1.0, None)
    power = ((weighted @ residuals[..., None]) ** 2).sum((1, 2))
    excess = (power - HARMONIC_THRESHOLD * noise * (weighted * remaining).sum((1, 2))).clip(0.0, None)
    variance = excess / (((weighted @ remaining.mT) ** 2).sum((1, 2)) + 1e-20)
    return variance[:, None, None] * (absorbed.mT @ absorbed)
