"""Upcasting, so that losses are computed in float32 or wider under autocast."""

from typing import Any

import torch
from torch import Tensor


class _HalfToFloat(torch.autograd.Function):
    """A cast from float16 to float32 whose gradient saturates instead of overflowing."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return tensor.float()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        max_value = torch.finfo(torch.float16).max
        return gradients[0].clamp(-max_value, max_value).half()


def to_full_precision(tensor: Tensor) -> Tensor:
    """Cast a half-precision or integer `tensor` to float32. Any other is returned as it is."""
    if tensor.dtype == torch.float16:
        return _HalfToFloat.apply(tensor)
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()
