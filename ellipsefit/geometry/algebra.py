"""Closed-form algebra of symmetric 2x2 matrices."""

from typing import NamedTuple

from ellipsefit.backend.arrays import Array, get_namespace, stack_columns, unstack_columns


class Sym2(NamedTuple):
    """A batch of symmetric 2x2 matrices, stored as three arrays of shape (...)."""

    xx: Array
    xy: Array
    yy: Array

    @staticmethod
    def from_matrix(matrix: Array) -> Sym2:
        """Take the symmetric part of a (..., 2, 2) array."""
        xx, xy, yx, yy = unstack_columns(matrix.reshape(*matrix.shape[:-2], 4))
        return Sym2(xx, (xy + yx) / 2, yy)

    def to_matrix(self) -> Array:
        """Assemble the (..., 2, 2) array."""
        return stack_columns(self.xx, self.xy, self.xy, self.yy).reshape(*self.xx.shape, 2, 2)

    def trace(self) -> Array:
        """Compute the trace."""
        return self.xx + self.yy

    def det(self) -> Array:
        """Compute the determinant."""
        return self.xx * self.yy - self.xy * self.xy

    def scale(self, factor: Array) -> Sym2:
        """Multiply by the scalar `factor`."""
        return Sym2(self.xx * factor, self.xy * factor, self.yy * factor)

    def add_identity(self, factor: Array) -> Sym2:
        """Add `factor` times the identity."""
        return Sym2(self.xx + factor, self.xy, self.yy + factor)

    def subtract(self, other: Sym2) -> Sym2:
        """Compute ``self - other``."""
        return Sym2(self.xx - other.xx, self.xy - other.xy, self.yy - other.yy)

    def inverse(self) -> Sym2:
        """Compute the inverse."""
        det = self.det()
        return Sym2(self.yy / det, -self.xy / det, self.xx / det)

    def dot(self, other: Sym2) -> Array:
        """Compute the Frobenius inner product, ``trace(self @ other)``."""
        cross = self.xy * other.xy
        return self.xx * other.xx + cross + cross + self.yy * other.yy

    def apply(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Multiply the vector (x, y) by the matrix."""
        return self.xx * x + self.xy * y, self.xy * x + self.yy * y

    def quadratic(self, x: Array, y: Array) -> Array:
        """Evaluate the quadratic form at the vector (x, y)."""
        u, v = self.apply(x, y)
        return u * x + v * y

    def sandwich(self, middle: Sym2) -> Sym2:
        """Compute the sandwich product ``self @ middle @ self``."""
        (a, b), (c, d) = middle.apply(self.xx, self.xy), middle.apply(self.xy, self.yy)
        return Sym2(self.xx * a + self.xy * b, self.xx * c + self.xy * d, self.xy * c + self.yy * d)

    def sqrt(self, floor: float = 1e-18) -> Sym2:
        """Compute the principal square root, which is smooth at circles. Eigenvalues are clamped at about `floor`."""
        xp, trace = get_namespace(self.xx), self.trace().clip(2 * floor, None)
        root_det = xp.sqrt(xp.maximum(self.det(), trace * (floor / 2)))
        return self.add_identity(root_det).scale(xp.reciprocal(xp.sqrt(trace + root_det + root_det)))
