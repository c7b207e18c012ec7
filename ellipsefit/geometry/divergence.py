"""Divergences between 2-D Gaussians, in closed form. Each is exactly 0 for equal shapes."""

from ellipsefit.backend.arrays import Array, get_namespace
from ellipsefit.geometry.algebra import Sym2
from ellipsefit.geometry.conversions import params_to_shape

CENTER_WEIGHT = 4.0  # Gives a translation and a scaling with the same IoU about the same distance.


Offset = tuple[Array, Array] | None
"""The vector between two centers, as x and y; None to compare the shapes alone."""


def compute_directed_kl(first: Sym2, second: Sym2, offset: Offset) -> Array:
    """Compute KL(first || second), of shape (...)."""
    log, precision = get_namespace(first.xx).log, second.inverse()
    shape = precision.dot(first.subtract(second)) + (log(second.det()) - log(first.det()))
    return (shape if offset is None else shape + precision.quadratic(*offset)) / 2


def compute_symmetric_kl(first: Sym2, second: Sym2, offset: Offset) -> Array:
    """Compute the mean (...) of both directed divergences, in which the logarithms cancel."""
    first_precision, second_precision = first.inverse(), second.inverse()
    total = first.subtract(second).dot(second_precision.subtract(first_precision))
    if offset is not None:
        total = total + first_precision.quadratic(*offset) + second_precision.quadratic(*offset)
    return total / 4


def compute_squared_wasserstein(first: Sym2, second: Sym2, offset: Offset) -> Array:
    """Compute the exact W2² (...), with its shape term ``tr C1 + tr C2 - 2 sqrt(tr(C1 C2) + 2 s1 s2)`` as squares.

    The textbook form subtracts traces, and so loses all precision between large, near-equal ellipses.
    """
    sqrt, change = get_namespace(first.xx).sqrt, first.subtract(second)
    first_root, second_root = sqrt(first.det()), sqrt(second.det())
    # Sums replace doubling and products replace squaring, since torch is slower with a scalar operand.
    stretch, growth, product = change.xx - change.yy, first_root - second_root, first_root * second_root
    root = sqrt(abs(first.dot(second)) + (product + product))
    squares = stretch * stretch + 4 * (change.xy * change.xy + growth * growth)
    shape = squares / (first.trace() + second.trace() + root + root)
    return shape if offset is None else shape + offset[0] * offset[0] + offset[1] * offset[1]


def compute_kl_distance(first: Array, second: Array) -> Array:
    """Compute a scale-invariant distance (...) between (..., 5) ellipses: about 0.11 at IoU 0.9, 0.23 at IoU 0.8."""
    dx, dy = ((first[..., k] - second[..., k]) * CENTER_WEIGHT**0.5 for k in (0, 1))
    return abs(compute_symmetric_kl(params_to_shape(first), params_to_shape(second), (dx, dy))) ** 0.5


def compute_shape_kl_distance(first: Array, second: Array) -> Array:
    """Compute the `compute_kl_distance` (...) of (..., 5) ellipses as if their centers coincided."""
    return abs(compute_symmetric_kl(params_to_shape(first), params_to_shape(second), None)) ** 0.5
