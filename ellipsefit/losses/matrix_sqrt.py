"""The principal square root of symmetric positive definite matrices."""

from typing import Any

import torch
from torch import Tensor

from ellipsefit.geometry.algebra import Sym2
from ellipsefit.losses.precision import to_full_precision
from ellipsefit.losses.reduction import check_shape


class _EigenSqrt(torch.autograd.Function):
    """The square root by `eigh`, with a gradient that divides by sums of eigenvalues instead of their differences."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, floor: float) -> Tensor:
        values, vectors = torch.linalg.eigh(matrix)
        roots = values.clamp(min=floor).sqrt()
        ctx.save_for_backward(roots, vectors)
        with torch.autocast(matrix.device.type, enabled=False):
            return (vectors * roots[..., None, :]) @ vectors.mT

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (gradient,), (roots, vectors) = gradients, ctx.saved_tensors
        with torch.autocast(gradient.device.type, enabled=False):
            # In the eigenbasis, the Sylvester equation S X + X S = G holds entry by entry.
            solution = vectors.mT @ gradient @ vectors / (roots[..., :, None] + roots[..., None, :])
            return vectors @ solution @ vectors.mT, None


def symmetric_spd_matrix_sqrt(matrix: Tensor, floor: float = 1e-12) -> Tensor:
    """Compute the symmetric S (..., D, D) with ``S @ S`` equal to the symmetric part of the (..., D, D) `matrix`.

    Eigenvalues below `floor` are clamped to it. Gradients are finite at repeated eigenvalues.

    Examples
    --------
    >>> ef.losses.symmetric_spd_matrix_sqrt(torch.diag(torch.tensor([9.0, 4]))).diagonal()
    tensor([3., 2.])
    """
    size = matrix.shape[-1]
    check_shape("matrix", matrix, size, size)
    matrix = to_full_precision(matrix)
    if size == 2:
        return Sym2.from_matrix(matrix).sqrt(floor).to_matrix()
    return _EigenSqrt.apply((matrix + matrix.mT) / 2, floor)
