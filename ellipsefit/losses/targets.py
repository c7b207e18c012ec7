"""Converting targets to tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ellipsefit.ellipses import Ellipses
from ellipsefit.geometry.conversions import params_to_conic, params_to_gaussian
from ellipsefit.losses.precision import to_full_precision

type Target = Any
"""A tensor, a NumPy array, or an `Ellipses`, which stands for its conics, its means or its covariances."""


def as_tensors(inputs: Sequence[tuple[Target, int]]) -> list[tuple[Tensor, int]]:
    """Convert `inputs`, each with one sample's ndim, to tensors with the dtype and device of the first tensor."""
    if all(isinstance(value, Tensor) for value, _ in inputs):
        return list(inputs)
    tensors = (getattr(value, "params", value) for value, _ in inputs)
    like = to_full_precision(
        next((value for value in tensors if isinstance(value, Tensor)), torch.zeros((), dtype=torch.float64))
    )
    has_means = any(sample_ndim == 1 for _, sample_ndim in inputs)

    def convert_value(value: Target, sample_ndim: int) -> Tensor:
        if isinstance(value, Ellipses):
            value = params_to_gaussian(value.params)[sample_ndim - 1] if has_means else params_to_conic(value.params)
        return value if isinstance(value, Tensor) else torch.tensor(value, dtype=like.dtype, device=like.device)

    return [(convert_value(value, sample_ndim), sample_ndim) for value, sample_ndim in inputs]
