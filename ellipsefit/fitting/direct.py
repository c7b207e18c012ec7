"""The direct algebraic fit and its errors, from the points' moments alone.

A conic is ``F = r0 + p r1 + q r2 + gx x + gy y + c``, with ``r0 = x² + y²``, ``r1 = x² - y²`` and ``r2 = 2xy``. It
is an ellipse while ``p² + q² < 1``. Fitzgibbon, Pilu and Fisher (1999) minimize the mean of ``F²`` under
``4AC - B² = 1``, which here is to minimize ``mean(F²) / (1 - p² - q²)``. In steps:

1. Regress each ``r`` on ``x``, ``y`` and 1. That eliminates the linear terms, as Halíř and Flusser (1998) do, and
   leaves ``mean(F²) = constant + 2 linear · (p, q) + (p, q) reduced (p, q)ᵀ``.
2. Minimize the ratio by Dinkelbach's iteration (1967), which stays among the ellipses and needs no eigenvectors.
3. Recover the linear terms from the regressions, and complete the square.

After the moments, all is arithmetic on *entries*: (N,) arrays or tensors, or Python floats for a single set.
"""

from typing import NamedTuple

import numpy as np

from ellipsefit.backend.arrays import Array
from ellipsefit.fitting.adjustment import compute_variance_factor
from ellipsefit.geometry.algebra import Sym2
from ellipsefit.geometry.conversions import complete_square, shape_to_axes

MAX_ITERATIONS = 50
TOLERANCE = 1e-6  # Of a step in p and q, per distance to a parabola. The convergence is quadratic.
XX, XY, YY, X, Y, ONE = range(6)  # The monomials, in the order of `compute_moments`.


def compute_moments(points: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Center (N, P, 2) `points`, whose (N, P) `weights` sum to 1 in each set.

    Returns the centroids (2, N), the homogeneous centered points (3, N, P), and the mean products (3, 6, N) of the
    quadratic monomials with all monomials.
    """
    set_count, point_count, _ = points.shape
    terms = np.empty((6, set_count, point_count))
    terms[ONE] = 1
    centroids = (terms[ONE, 0] @ points / point_count if weights is None else np.vecmat(weights, points)).T
    np.subtract(points.transpose(2, 0, 1), centroids[..., None], out=terms[X:ONE])
    np.multiply(terms[X], terms[X:ONE], out=terms[:YY])
    np.square(terms[Y], out=terms[YY])
    if weights is None:
        return centroids, terms[X:], np.vecdot(terms[:X, None], terms) / point_count
    return centroids, terms[X:], np.vecdot(terms[:X, None] * weights, terms)


class Regression(NamedTuple):
    """One quadratic term as ``slope_x x + slope_y y + mean``, plus a remainder."""

    slope_x: Array
    slope_y: Array
    mean: Array


class DirectFit(NamedTuple):
    """A fit about the points' centroid, with the quantities from which its errors follow."""

    params: tuple[Array, ...]
    """``cx, cy, a, b, theta``."""
    quadric: Sym2
    level: Array
    """The conic is ``(point - center)ᵀ quadric (point - center) = level``."""
    scatter: Sym2
    """The covariance of the points."""
    reduced: Sym2
    """The covariance of the remainders of r1 and r2."""
    r1: Regression
    r2: Regression
    cost: Array
    """The mean of ``F²`` over the points."""
    unconstrained_discriminant: Array
    """``1 - p² - q²`` of the best conic of any kind. It is 0 for a parabola or two parallel lines."""


def solve_direct(products: Array, circle: bool) -> DirectFit:
    """Fit points from the entries ``products[i][j]`` of their `compute_moments`."""
    xx, xy, yy = products[XX], products[XY], products[YY]
    scatter = Sym2(xx[ONE], xy[ONE], yy[ONE])
    precision = scatter.inverse()
    # The mean products of r0, r1 and r2 with x, y and 1.
    moments = [(xx[k] + yy[k], xx[k] - yy[k], 2 * xy[k]) for k in (X, Y, ONE)]
    r0, r1, r2 = regressions = [Regression(*precision.apply(x, y), mean) for x, y, mean in zip(*moments, strict=True)]

    def subtract_regression(product: Array, first: int, second: int) -> Array:
        slope_x, slope_y, mean = regressions[second]
        return product - moments[2][first] * mean - moments[0][first] * slope_x - moments[1][first] * slope_y

    constant = subtract_regression(xx[XX] + 2 * xx[YY] + yy[YY], 0, 0)
    linear_p, linear_q = subtract_regression(xx[XX] - yy[YY], 0, 1), subtract_regression(2 * (xx[XY] + yy[XY]), 0, 2)
    reduced = Sym2(
        subtract_regression(xx[XX] - 2 * xx[YY] + yy[YY], 1, 1),
        subtract_regression(2 * (xx[XY] - yy[XY]), 1, 2),
        subtract_regression(4 * xy[XY], 2, 2),
    )
    p = q = constant * 0
    cost, discriminant = constant, 1.0
    free_p, free_q = (p, q) if circle else reduced.inverse().apply(linear_p, linear_q)
    for _ in range(0 if circle else MAX_ITERATIONS):
        previous_p, previous_q = p, q
        p, q = reduced.add_identity(cost / discriminant).inverse().apply(-linear_p, -linear_q)
        cost = constant + 2 * (p * linear_p + q * linear_q) + reduced.quadratic(p, q)
        discriminant = 1 - p * p - q * q
        is_moving = abs(p - previous_p) + abs(q - previous_q) > TOLERANCE * abs(discriminant)
        if not (is_moving if isinstance(is_moving, bool) else is_moving.any()):
            break

    gx, gy, c = (-(first + p * second + q * third) for first, second, third in zip(r0, r1, r2, strict=True))
    quadric = Sym2(1 + p, q, 1 - p)
    x, y, shape, level = complete_square(quadric, gx / 2, gy / 2, c)
    axes = map(float, shape_to_axes(shape)) if type(x) is float else shape_to_axes(shape)
    return DirectFit((x, y, *axes), quadric, level, scatter, reduced, r1, r2, abs(cost), 1 - free_p**2 - free_q**2)


def _compute_sensitivities(fit: DirectFit) -> tuple[list[list[Array]], list[Array]]:
    """Compute each unknown's negated derivatives by ``p``, ``q``, ``gx``, ``gy`` and ``c``, and a variance factor.

    The center moves by ``-quadric⁻¹ δ(gradient) / 2``, and an axis by ``-axis δF / (2 level)`` with ``δF`` averaged
    over its two ends. ``F`` is noisier on the flat sides of an ellipse than at its ends, hence the factors.
    """
    x, y, a, b, _ = fit.params
    p, q = fit.quadric.xx - 1 - 1e-18, fit.quadric.xy
    elongation = (p * p + q * q) ** 0.5
    cos, sin = -p / elongation, -q / elongation  # Of twice the angle.
    inverse = fit.quadric.inverse()
    rows = [[u * x - v * y, u * y + v * x, u / 2, v / 2, 0.0] for u, v in (inverse[:2], inverse[1:])]
    for axis, signed_square in ((a, a * a), (b, -b * b)):
        factor = axis / (2 * fit.level)
        terms_at_ends = x * x - y * y + signed_square * cos, 2 * x * y + signed_square * sin, x, y, 1.0
        rows.append([factor * term for term in terms_at_ends])
    factor = (a * b) ** 2 / (fit.level * (a + b))
    rows.append([-factor * sin, factor * cos, 0.0, 0.0, 0.0])
    return rows, [1 + p / 2, 1 - p / 2, 1 - elongation * 2 / 3, 1 + elongation * 2 / 3, 1.0]


def estimate_direct_errors(fit: DirectFit, degrees_of_freedom: Array, circle: bool) -> tuple[list[list[Array]], Array]:
    """Estimate the 5x5 mean products of the unknowns' errors to first order, bias included, and the RMS residual."""
    (x, y, *_), quadric, scatter, r1, r2 = fit.params, fit.quadric, fit.scatter, fit.r1, fit.r2
    gx, gy = quadric.apply(-2 * x, -2 * y)
    # The variance of a point is that of F over the mean square of F's gradient.
    variance = fit.cost / (4 * quadric.sandwich(scatter).trace() + gx * gx + gy * gy)

    # Noise correlates each term with F, which the fit assumes it does not. That causes the bias.
    shrinkage = fit.cost / quadric.det()
    with_r1 = 4 * (quadric.xx * scatter.xx - quadric.yy * scatter.yy) - r1.slope_x * gx - r1.slope_y * gy
    with_r2 = 8 * scatter.xy + 4 * quadric.xy * scatter.trace() - r2.slope_x * gx - r2.slope_y * gy
    # In the basis of the remainders, x, y and 1, the normal matrix is block diagonal.
    shape_inverse, precision = Sym2(0.0, 0.0, 0.0) if circle else fit.reduced.inverse(), scatter.inverse()
    bias_p, bias_q = shape_inverse.apply(
        variance * with_r1 + shrinkage * (quadric.xx - 1), variance * with_r2 + shrinkage * quadric.xy
    )
    (bias_x, bias_y), bias_c = precision.apply(variance * gx, variance * gy), 2 * variance

    conic_variance = fit.cost * compute_variance_factor(degrees_of_freedom)
    rows, responses = [], []
    for (dp, dq, dx, dy, dc), gain in zip(*_compute_sensitivities(fit), strict=True):
        dp = dp - r1.slope_x * dx - r1.slope_y * dy - r1.mean * dc
        dq = dq - r2.slope_x * dx - r2.slope_y * dy - r2.mean * dc
        bias, std = dp * bias_p + dq * bias_q + dx * bias_x + dy * bias_y + dc * bias_c, (conic_variance * gain) ** 0.5
        dp, dq, dx, dy, dc = dp * std, dq * std, dx * std, dy * std, dc * std
        rows.append((dp, dq, dx, dy, dc, bias))
        responses.append((*shape_inverse.apply(dp, dq), *precision.apply(dx, dy), dc, bias))
    products: list[list[Array]] = [[0.0] * 5 for _ in rows]
    for i, u in enumerate(rows):
        for j, v in enumerate(responses[: i + 1]):
            total = u[0] * v[0] + u[1] * v[1] + u[2] * v[2] + u[3] * v[3] + u[4] * v[4] + u[5] * v[5]
            products[i][j] = products[j][i] = total
    return products, variance**0.5
