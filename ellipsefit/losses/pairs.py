"""Divergences between pairs of ellipses, with a constant loss and no gradient for invalid pairs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ellipsefit.geometry.algebra import Sym2
from ellipsefit.geometry.conversions import complete_square
from ellipsefit.geometry.divergence import Offset
from ellipsefit.losses.reduction import check_shape


def _regularize_shape(shape: Sym2, eps: float) -> Sym2:
    return shape.add_identity(shape.trace() * (eps / 2))


def _is_ellipse(x: Tensor, y: Tensor, shape: Sym2) -> Tensor:
    det = shape.det()
    # A finite number times 0 is 0, and anything else gives a NaN that fails the comparison.
    return torch.minimum(det, shape.xx) > (x + y + det) * 0


class _ConicPairToGaussians(torch.autograd.Function):
    """Converts two batches of conics to the entries of their centers and covariances, and a mask of valid pairs.

    The explicit backward pass takes a third of autograd's operations, and gives invalid pairs exactly 0.
    """

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, eps: float) -> tuple[Tensor, ...]:
        entries = torch.stack([first.flatten(-2).movedim(-1, 0), second.flatten(-2).movedim(-1, 0)], 1)
        xx, xy, lx, yx, yy, ly, xl, yl, constant = entries.unbind()
        unit = (xx + yy).reciprocal_()  # Normalizes the scale and sign.
        half = unit / 2
        quadric = Sym2(xx * unit, (xy + yx).mul_(half), yy * unit)
        x, y, shape, level = complete_square(quadric, (lx + xl).mul_(half), (ly + yl).mul_(half), constant * unit)
        is_valid = _is_ellipse(x, y, shape).all(0)
        ctx.save_for_backward(x, y, *shape, level, unit, is_valid)
        ctx.eps = eps
        ctx.set_materialize_grads(False)
        fields = [field.unbind() for field in (x, y, *_regularize_shape(shape, eps))]
        outputs = [field[side].clone() for side in (0, 1) for field in fields]
        unused = [out for side in (0, 1) if not ctx.needs_input_grad[side] for out in outputs[5 * side : 5 * side + 5]]
        ctx.mark_non_differentiable(is_valid, *unused)
        return (*outputs, is_valid)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        *saved, is_valid = ctx.saved_tensors
        results: list[Tensor | None] = [None, None, None]
        for side in (0, 1):
            gx, gy, gxx, gxy, gyy = gradients[5 * side : 5 * side + 5]
            if not ctx.needs_input_grad[side] or gxx is None:
                continue
            x, y, xx, xy, yy, level, unit = (field[side] for field in saved)
            inverse = Sym2(xx / level, xy / level, yy / level)
            outer = _regularize_shape(Sym2(gxx, gxy / 2, gyy), ctx.eps).scale(-unit)
            constant, quadric = outer.dot(inverse), inverse.sandwich(outer.scale(level))
            lx, ly = constant * x, constant * y
            wx, wy = lx, ly
            if gx is not None:
                hx, hy = inverse.apply(gx * unit, gy * unit)
                wx, wy, lx, ly = lx - hx, ly - hy, lx - hx / 2, ly - hy / 2
            cross = quadric.xy + (wx * y + wy * x) / 2
            rows = torch.stack([quadric.xx + wx * x, cross, lx, cross, quadric.yy + wy * y, ly, lx, ly, constant])
            results[side] = rows.mul_(is_valid).nan_to_num_().movedim(0, -1).unflatten(-1, (3, 3))
        return tuple(results)


@dataclass
class PairLoss:
    """A divergence from `ellipsefit.geometry.divergence`, with the options that all losses on ellipses share."""

    divergence: Callable[[Sym2, Sym2, Offset], Tensor]
    shape_only: bool
    nan_to_num: float
    normalize: bool
    eps: float

    def _compute_divergence(self, is_valid: Tensor, first: list[Tensor], second: list[Tensor]) -> Tensor:
        offset = None if self.shape_only else (first[0] - second[0], first[1] - second[1])
        value = self.divergence(Sym2(*first[2:]), Sym2(*second[2:]), offset).relu()
        return torch.where(
            is_valid & (value < torch.inf), -torch.expm1(-value) if self.normalize else value, self.nan_to_num
        )

    def compare_conics(self, first: Tensor, second: Tensor) -> Tensor:
        """Compute the loss (...) between (..., 3, 3) conics."""
        check_shape("conics", first, 3, 3)
        check_shape("conics", second, 3, 3)
        if first.shape != second.shape:
            first, second = torch.broadcast_tensors(first, second)
        # A separate view, because torch.compile rejects a custom function that gets one tensor twice.
        *fields, is_valid = _ConicPairToGaussians.apply(first, second.view_as(second), self.eps)
        return self._compute_divergence(is_valid, fields[:5], fields[5:])

    def compare_gaussians(self, mean1: Tensor, mean2: Tensor, covariance1: Tensor, covariance2: Tensor) -> Tensor:
        """Compute the loss (...) between means (..., 2) with covariances (..., 2, 2)."""
        for mean, covariance in ((mean1, covariance1), (mean2, covariance2)):
            check_shape("means", mean, 2)
            check_shape("covariances", covariance, 2, 2)
        sides: Any = (
            (*mean1.unbind(-1), Sym2.from_matrix(covariance1)),
            (*mean2.unbind(-1), Sym2.from_matrix(covariance2)),
        )
        is_valid = _is_ellipse(*sides[0]) & _is_ellipse(*sides[1])
        circle = (0.0, 0.0, 1.0, 0.0, 1.0)
        first, second = (
            [
                torch.where(is_valid, field, default)
                for field, default in zip((x, y, *_regularize_shape(shape, self.eps)), circle, strict=True)
            ]
            for x, y, shape in sides
        )
        return self._compute_divergence(is_valid, first, second)
