"""Covariances of ellipse parameters, and their propagation through maps and constraints.

Fits work in the *unknowns* ``cx, cy, a, b`` and ``(a - b) * theta``. Unlike ``theta``, the last is well defined at a
circle.
"""

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, is_tracing, make_identity, stack_columns
from ellipsefit.backend.indexing import may_have_any
from ellipsefit.geometry.conversions import conic_to_params, params_to_conic, transform_params
from ellipsefit.geometry.measures import (
    compute_mean_radius,
    compute_rim_normals,
    compute_rim_points,
    rotate_vector,
    to_unit_frame,
)

Z_95 = 1.96  # The half-width of a 95% confidence interval, in standard errors.
UNDETERMINED_ANGLE_STD = np.pi  # The standard error that marks an undetermined angle, in radians.
CIRCLE_CONSTRAINTS = np.array([[0, 0, 1, -1, 0], [0, 0, 0, 0, 1]], float)  # Both rows vanish on a circle's unknowns.
RADIAL_DIRECTION = np.array([0.0, 0, 1, 1, 0])  # The change of the unknowns that moves a rim one pixel outwards.
PROBE_ANGLES = np.arange(8) * (np.pi / 4)  # The rim points through which a covariance is propagated.


def make_diagonal_covariance(variances: Array) -> Array:
    """Make the covariances (N, 5, 5) of independent errors with (N, 5) `variances`."""
    return get_namespace(variances).where(make_identity(5, variances) > 0, variances[:, None], 0.0)


def scale_covariance(covariance: Array, factors: Array) -> Array:
    """Compute the covariances (N, 5, 5) after each error is multiplied by its entry of the ([N,] 5) `factors`."""
    xp = get_namespace(covariance)
    if is_tracing(covariance):
        factors = xp.asarray(factors, covariance.dtype, covariance)
    else:
        factors = xp.asarray(factors, dtype=covariance.dtype, device=covariance.device)
    return covariance * factors[..., :, None] * factors[..., None, :]


def unknowns_to_parameter_covariance(params: Array, covariance: Array) -> Array:
    """Convert the (N, 5, 5) `covariance` of the unknowns of (N, 5) ellipses to that of their parameters.

    An undetermined angle gets `UNDETERMINED_ANGLE_STD`.
    """
    xp, axis_difference = get_namespace(params), params[:, 2] - params[:, 3]
    # The angle is undetermined until the axes differ by more than their own noise.
    is_determined = axis_difference**2 > 4 * abs(covariance[:, 4, 4])
    covariance = _scale_angle_error(covariance, 1 / (axis_difference + 1e-30))
    is_determined = is_determined & ~(covariance[:, 4, 4] > UNDETERMINED_ANGLE_STD**2)
    if not may_have_any(~is_determined):
        return covariance
    is_angle = make_identity(5, covariance)[4]
    is_replaced = ~is_determined[:, None, None] & (is_angle[:, None] + is_angle > 0)
    return xp.where(is_replaced, UNDETERMINED_ANGLE_STD**2 * is_angle[:, None] * is_angle, covariance)


def parameter_to_unknowns_covariance(params: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Invert `unknowns_to_parameter_covariance`.

    Where the angle is undetermined, a stretch along the diagonals gets the variance of one along the axes.
    """
    result = _scale_angle_error(covariance, params[:, 2] - params[:, 3])
    is_undetermined = covariance[:, 4, 4] >= UNDETERMINED_ANGLE_STD**2 - 1e-2
    result[is_undetermined, 4, 4] = ((result[:, 2, 2] + result[:, 3, 3] - 2 * result[:, 2, 3]) / 4)[is_undetermined]
    return result


def _scale_angle_error(covariance: Array, factor: Array) -> Array:
    """Compute the covariances (N, 5, 5) after the fifth error alone is multiplied by the (N,) `factor`."""
    if not isinstance(covariance, np.ndarray):
        return scale_covariance(covariance, stack_columns(*[get_namespace(factor).ones_like(factor)] * 4, factor))
    scaled = covariance.copy()
    scaled[:, 4] *= factor[:, None]
    scaled[:, :, 4] *= factor[:, None]
    return scaled


def compute_unknowns_difference(params: Array, others: Array) -> Array:
    """Compute the change (N, 5) of the unknowns from (N, 5) `others` to the nearby ellipses `params`."""
    xp, change = get_namespace(params), params - others
    half_difference, double_angle = (params[:, 2] - params[:, 3]) / 2, 2 * change[:, 4]
    # Along the other's axes, a rotated ellipse is rounder, and is stretched along their diagonals.
    rounding, stretch = half_difference * (xp.cos(double_angle) - 1), half_difference * xp.sin(double_angle)
    return stack_columns(change[:, 0], change[:, 1], change[:, 2] + rounding, change[:, 3] - rounding, stretch)


def compute_rim_jacobian(params: Array, cos: Array, sin: Array) -> Array:
    """Compute the derivatives (N, 5, P) of the outward displacement of (N, 5) rims with respect to the unknowns.

    `cos` and `sin` ([N,] P) are those of the eccentric angles.
    """
    xp, a, b, theta = get_namespace(params), params[:, 2:3], params[:, 3:4], params[:, 4:5]
    x, y = b * cos, a * sin
    inverse_length = 1 / xp.sqrt(x * x + y * y)
    x, y = x * inverse_length, y * inverse_length
    return xp.stack([*rotate_vector(x, y, theta), x * cos, y * sin, x * sin + y * cos], axis=1)


def _compute_adjugate(matrices: np.ndarray) -> np.ndarray:
    """Compute the inverses of (N, 3, 3) matrices up to scale, which a conic ignores. NaN propagates."""
    return np.cross(np.roll(matrices, -1, 1), np.roll(matrices, -2, 1)).mT


def project_params(params: np.ndarray, homography: np.ndarray) -> np.ndarray:
    """Apply a 3x3 `homography` to (N, 5) ellipses. One that meets the vanishing line becomes NaN."""
    if not homography[2, :2].any():
        return transform_params(params, homography / homography[2, 2])
    # With the origin moved to each center and to its image, the conics keep their precision.
    to_center, from_image = np.tile(np.eye(3), (2, len(params), 1, 1))
    to_center[:, :2, 2] = params[:, :2]
    local = homography @ to_center
    image_of_center = local[:, :2, 2] / local[:, 2:, 2]
    from_image[:, :2, 2] = -image_of_center
    inverse = _compute_adjugate(from_image @ local)
    projected = conic_to_params(inverse.mT @ params_to_conic(params * [0, 0, 1, 1, 1]) @ inverse)
    projected[:, :2] += image_of_center
    return np.where(np.isfinite(projected).all(1, keepdims=True), projected, np.nan)


def project_covariance(
    params: np.ndarray, covariance: np.ndarray, projected: np.ndarray, homography: np.ndarray
) -> np.ndarray:
    """Propagate the parameters' (N, 5, 5) `covariance` through `project_params`, to first order."""
    points = (
        np.stack([*compute_rim_points(params, PROBE_ANGLES), np.ones((len(params), len(PROBE_ANGLES)))], -1)
        @ homography.T
    )
    normals = np.stack(compute_rim_normals(params, PROBE_ANGLES), -1) @ homography[:, :2].T
    mapped_points = points[..., :2] / points[..., 2:]
    mapped_normals = (normals[..., :2] - mapped_points * normals[..., 2:]) / points[..., 2:]
    response = compute_point_response(projected, mapped_points)
    propagated = propagate_covariance(params, covariance, PROBE_ANGLES, mapped_normals, response)
    return unknowns_to_parameter_covariance(projected, propagated)


def compute_point_response(params: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Compute the derivatives (N, 5, P, 2) of the unknowns of (N, 5) ellipses by the (N, P, 2) rim points they fit."""
    design = compute_rim_jacobian(params, *to_unit_frame(params, points[..., 0], points[..., 1]))
    return np.linalg.solve(design @ design.mT, design)[..., None] * design[:, None, :2].mT


def propagate_covariance(
    params: np.ndarray, covariance: np.ndarray, angles: np.ndarray, mapped_normals: np.ndarray, response: np.ndarray
) -> np.ndarray:
    """Propagate the parameters' (N, 5, 5) `covariance` through a smooth map, to that of the mapped ellipses' unknowns.

    A change of the unknowns displaces the rim points at the (P,) eccentric `angles` along their unit normals.
    `mapped_normals` (N, P, 2) are the images of those normals, and `response` is `compute_point_response` of the
    mapped points. The result holds to first order.
    """
    design = compute_rim_jacobian(params, np.cos(angles), np.sin(angles))
    jacobian = np.vecdot(response, mapped_normals[:, None]) @ design.mT
    return jacobian @ parameter_to_unknowns_covariance(params, covariance) @ jacobian.mT


def constrain_to_circles(params: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the most likely circles (N, 5) for nearly round ellipses, and their covariances (N, 5, 5).

    This conditions each estimate on ``a = b``. Where the ellipse is further from round than its errors explain,
    the rest of the difference counts as an error of every unknown.
    """
    covariance, axis_difference = parameter_to_unknowns_covariance(params, covariance), params[:, 2] - params[:, 3]
    expected_variance = (CIRCLE_CONSTRAINTS @ covariance @ CIRCLE_CONSTRAINTS.T)[:, 0, 0]
    covariance += (axis_difference**2 / 4 - expected_variance).clip(1e-12)[:, None, None] * np.eye(5)
    cross = covariance @ CIRCLE_CONSTRAINTS.T
    gain = cross @ np.linalg.inv(CIRCLE_CONSTRAINTS @ cross)
    circles = params - gain[..., 0] * axis_difference[:, None]
    circles[:, 2:] = compute_mean_radius(circles)[:, None] * [1, 1, 0]
    return circles, unknowns_to_parameter_covariance(circles, covariance - gain @ cross.mT)
