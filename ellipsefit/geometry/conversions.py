"""Conversions between the parameters, the Gaussian and the conic of an ellipse.

Parameters are ``cx, cy, a, b, theta``: semi-axes ``a >= b`` in pixels, and ``theta`` in radians in [0, pi),
from +x towards +y. The Gaussian has mean ``(cx, cy)`` and covariance ``R diag(a², b²) Rᵀ``. The conic ``M``
has ``(x, y, 1) M (x, y, 1)ᵀ = 0`` on the outline.
"""

import math

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, stack_columns, unstack_columns
from ellipsefit.geometry.algebra import Sym2


def canonical_params(params: Array) -> Array:
    """Convert (..., 5) ellipses to the form with ``a >= b`` and ``theta`` in [0, pi).

    Examples
    --------
    >>> ef.geometry.canonical_params(np.array([40.0, 30, 10, 20, 0])).round(2).tolist()
    [40.0, 30.0, 20.0, 10.0, 1.57]
    """
    xp = get_namespace(params)
    cx, cy, a, b, theta = unstack_columns(params)
    theta = xp.where(a < b, theta + math.pi / 2, theta) % math.pi
    # A tiny negative angle wraps to exactly pi.
    return stack_columns(cx, cy, xp.maximum(a, b), xp.minimum(a, b), xp.where(theta >= math.pi, theta * 0, theta))


def params_to_shape(params: Array) -> Sym2:
    """Convert (..., 5) parameters to the covariances of their Gaussians."""
    xp = get_namespace(params)
    _, _, a, b, theta = unstack_columns(params)
    cos, sin, aa, bb = xp.cos(theta), xp.sin(theta), a * a, b * b
    return Sym2(aa * cos * cos + bb * sin * sin, (aa - bb) * cos * sin, aa * sin * sin + bb * cos * cos)


def params_to_gaussian(params: Array) -> tuple[Array, Array]:
    """Convert (..., 5) parameters to means (..., 2) and covariances (..., 2, 2).

    Examples
    --------
    >>> ef.geometry.params_to_gaussian(np.array([40.0, 30, 20, 10, 0]))[1].diagonal()
    array([400., 100.])
    """
    return params[..., :2], params_to_shape(params).to_matrix()


def gaussian_to_params(mean: Array, covariance: Array) -> Array:
    """Convert means (..., 2) and covariances (..., 2, 2) to parameters (..., 5). A circle's ``theta`` is 0.

    Examples
    --------
    >>> ef.geometry.gaussian_to_params(np.array([40.0, 30]), np.diag([400.0, 100]))
    array([40., 30., 20., 10.,  0.])
    """
    return stack_columns(*unstack_columns(mean), *shape_to_axes(Sym2.from_matrix(covariance)))


def shape_to_axes(shape: Sym2) -> tuple[Array, Array, Array]:
    """Convert covariances to ``a``, ``b`` and ``theta``, each of shape (...)."""
    xp = get_namespace(shape.xx)
    # The offset, far below rounding error, gives a circle the angle 0 and a finite gradient.
    half_difference = (shape.xx - shape.yy) / 2 + shape.trace() * 1e-18
    major = shape.trace() / 2 + xp.hypot(half_difference, shape.xy)
    theta = (xp.atan2(shape.xy, half_difference) / 2 + math.pi) % math.pi
    return major**0.5, xp.minimum(shape.det() / major, major) ** 0.5, theta


def assemble_conic(quadric: Sym2, lx: Array, ly: Array, constant: Array) -> Array:
    """Assemble the (..., 3, 3) matrix ``[[Q, l], [lᵀ, f]]`` from `quadric` Q, l = (`lx`, `ly`) and `constant` f."""
    entries = stack_columns(quadric.xx, quadric.xy, lx, quadric.xy, quadric.yy, ly, lx, ly, constant)
    return entries.reshape(*lx.shape, 3, 3)


def make_centered_conic(quadric: Sym2, x: Array, y: Array) -> Array:
    """Make the (..., 3, 3) conic ``(p - c)ᵀ Q (p - c) = 1`` with center ``c = (x, y)``."""
    u, v = quadric.apply(x, y)
    return assemble_conic(quadric, -u, -v, u * x + v * y - 1)


def gaussian_to_conic(mean: Array, covariance: Array) -> Array:
    """Convert means (..., 2) and covariances (..., 2, 2) to conics (..., 3, 3) that equal -1 at the center.

    Examples
    --------
    >>> ef.geometry.gaussian_to_conic(np.zeros(2), np.diag([4.0, 1])).diagonal()
    array([ 0.25,  1.  , -1.  ])
    """
    return make_centered_conic(Sym2.from_matrix(covariance).inverse(), *unstack_columns(mean))


def complete_square(quadric: Sym2, lx: Array, ly: Array, constant: Array) -> tuple[Array, Array, Sym2, Array]:
    """Write ``[[Q, l], [lᵀ, f]]`` as ``(p - c)ᵀ Q (p - c) = k``, and return c's x and y, the covariance and k."""
    inverse = quadric.inverse()
    u, v = inverse.apply(lx, ly)
    level = u * lx + v * ly - constant
    return -u, -v, inverse.scale(level), level


def conic_to_gaussian(conic: Array) -> tuple[Array, Array]:
    """Convert (..., 3, 3) conics of any scale or sign to means (..., 2) and covariances (..., 2, 2).

    A conic is a real ellipse exactly when its covariance is positive definite. Keep float32 conics near
    the origin: far from it, rounding error changes the size of a small ellipse.

    Examples
    --------
    >>> ef.geometry.conic_to_gaussian(np.diag([1.0, 4, -4]))[1].diagonal()
    array([4., 1.])
    """
    xx, xy, lx, yx, yy, ly, xl, yl, constant = unstack_columns(conic.reshape(*conic.shape[:-2], 9))
    # Dividing by the size of Q keeps its determinant inside the floating-point range.
    unit = 1 / (abs(xx) + abs(yy))
    half = unit / 2
    quadric = Sym2(xx * unit, (xy + yx) * half, yy * unit)
    x, y, shape, _ = complete_square(quadric, (lx + xl) * half, (ly + yl) * half, constant * unit)
    return stack_columns(x, y), shape.to_matrix()


def params_to_conic(params: Array) -> Array:
    """Convert (..., 5) parameters to conics (..., 3, 3) that equal -1 at the center.

    Examples
    --------
    >>> ef.geometry.params_to_conic(np.array([0.0, 0, 2, 1, 0])).diagonal()
    array([ 0.25,  1.  , -1.  ])
    """
    cx, cy, a, b, theta = unstack_columns(params)
    return make_centered_conic(params_to_shape(stack_columns(cx, cy, 1 / a, 1 / b, theta)), cx, cy)


def conic_to_params(conic: Array) -> Array:
    """Convert (..., 3, 3) conics to parameters (..., 5). An axis is NaN where the conic is not a real ellipse.

    Examples
    --------
    >>> ef.geometry.conic_to_params(np.diag([1.0, 4, -4]))[2:4]
    array([2., 1.])
    """
    return gaussian_to_params(*conic_to_gaussian(conic))


def transform_params(params: Array, matrix: Array) -> Array:
    """Apply the affine map ``p -> A p + t`` to (..., 5) ellipses. `matrix` is ``[A, t]``, of shape (..., 2 or 3, 3).

    Examples
    --------
    >>> ef.geometry.transform_params(np.array([40.0, 30, 20, 10, 0]), np.array([[2.0, 0, 5], [0, 1, 0]]))
    array([85., 30., 40., 10.,  0.])
    """
    mean, covariance = params_to_gaussian(params)
    linear = matrix[..., :2, :2]
    return gaussian_to_params((linear @ mean[..., None])[..., 0] + matrix[..., :2, 2], linear @ covariance @ linear.mT)


def resize_params(params: Array, scale: Array) -> Array:
    """Compute (..., 5) ellipses after their image is resized by `scale`, a number or a (...) array.

    Examples
    --------
    >>> ef.geometry.resize_params(np.array([40.0, 30, 20, 10, 0]), 2)
    array([80.5, 60.5, 40. , 20. ,  0. ])
    """
    cx, cy, a, b, theta = unstack_columns(params)
    return stack_columns((cx + 0.5) * scale - 0.5, (cy + 0.5) * scale - 0.5, a * scale, b * scale, theta)


def make_translation(shift: Array) -> np.ndarray:
    """Make the 3x3 homography that translates by the (2,) `shift`, in pixels."""
    return np.array([[1, 0, shift[0]], [0, 1, shift[1]], [0, 0, 1]], float)
