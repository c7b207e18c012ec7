"""The masks, weights and reductions that all losses share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ellipsefit.errors import EllipseFitError
from ellipsefit.losses.precision import to_full_precision
from ellipsefit.losses.targets import Target, as_tensors

REDUCTIONS = ("none", "mean", "sum")


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    """Raise an error if the option `name` has a `value` that is not in `choices`."""
    if value not in choices:
        raise EllipseFitError(f"unknown {name} {value!r}; the choices are {', '.join(choices)}")


def check_shape(name: str, tensor: Tensor, *trailing_shape: int) -> None:
    """Raise an error if the shape of the argument `name` does not end with `trailing_shape`."""
    if tuple(tensor.shape[-len(trailing_shape) :]) != trailing_shape:
        expected = ", ".join(map(str, trailing_shape))
        raise EllipseFitError(f"{name} must have shape (..., {expected}), not {tuple(tensor.shape)}")


def reduce_loss(
    compute_sample_loss: Callable[..., Tensor],
    inputs: Sequence[tuple[Target, int]],
    mask: Tensor | None,
    weights: Tensor | None,
    reduction: str,
) -> Tensor:
    """Apply `compute_sample_loss` to the samples that `mask` keeps, then weight and reduce it.

    Each input comes with the number of its last dimensions that belong to one sample. Masked samples are
    replaced before the loss sees them, so that their NaNs reach neither the value nor a gradient.
    """
    check_choice("reduction", reduction, REDUCTIONS)
    inputs = as_tensors(inputs)
    shapes = [tensor.shape[: tensor.dim() - sample_ndim] for tensor, sample_ndim in inputs]
    try:
        batch = shapes[0] if all(shape == shapes[0] for shape in shapes) else torch.broadcast_shapes(*shapes)
    except RuntimeError:
        raise EllipseFitError(f"the inputs' batch shapes differ: {[tuple(shape) for shape in shapes]}") from None
    tensors = [to_full_precision(tensor) for tensor, _ in inputs]
    device = tensors[0].device
    if mask is not None:
        mask = torch.as_tensor(mask, dtype=torch.bool, device=device)
        if mask.shape[: len(batch)] != batch:
            raise EllipseFitError(f"`mask=` has shape {tuple(mask.shape)}, but the batch has {tuple(batch)}")
        mask = mask.flatten(len(batch)).all(-1) if mask.dim() > len(batch) else mask
        for k, (tensor, sample_ndim) in enumerate(inputs):
            placeholder = torch.eye(tensor.shape[-1], device=device) if sample_ndim == 2 else 1.0
            tensors[k] = torch.where(mask.reshape(batch + (1,) * sample_ndim), tensors[k], placeholder)

    loss = compute_sample_loss(*tensors)
    if mask is None and weights is None:
        return loss if reduction == "none" else loss.sum() / max(loss.numel(), 1) if reduction == "mean" else loss.sum()
    weights = torch.as_tensor(1.0 if weights is None else weights, dtype=loss.dtype, device=device)
    if weights.shape not in ((), batch, (*batch, 1)):
        raise EllipseFitError(f"`weights=` has shape {tuple(weights.shape)}, but the batch has {tuple(batch)}")
    weights = weights.reshape(batch) if weights.dim() else weights.expand(batch)
    if mask is not None:
        weights = torch.where(mask, weights, 0.0)
    loss = loss * weights
    if reduction != "mean":
        return loss if reduction == "none" else loss.sum()
    total = weights.sum()
    return loss.sum() / torch.where(total == 0, 1.0, total)


class Loss(nn.Module):
    """A module that passes its options on to a loss function."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        check_choice("reduction", options["reduction"], REDUCTIONS)
        self._names = tuple(options)
        for name, value in options.items():
            setattr(self, name, value)

    def get_options(self) -> dict[str, Any]:
        """Return the keyword arguments of the loss function."""
        return {name: getattr(self, name) for name in self._names}

    def extra_repr(self) -> str:
        """Format the options for the module's repr."""
        return ", ".join(f"{name}={value!r}" for name, value in self.get_options().items())
