"""Muon for the hidden weight matrices, and AdamW for the rest."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Coefficients of Jordan et al., 2024.
MOMENTUM = 0.93
ADAM_LIKE_RMS = 0.2  # Size of an update's entries, so that one learning rate serves both methods.
MIN_MATRIX_SIZE = 16  # Rows and columns.
WEIGHT_DECAY = 0.05


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move all singular values of (K, R, C) matrices towards 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize_matrices(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    # Iterating on the small Gram matrix touches the wide one only twice.
    gram = matrices @ matrices.mT
    identity = torch.eye(gram.shape[1], device=gram.device)
    total = identity
    for _ in range(5):
        factor = torch.baddbmm(a * identity + b * gram, gram, gram, alpha=c)
        total, gram = factor @ total, factor @ gram @ factor
    return total @ matrices


class MuonAdamW(torch.optim.AdamW):
    """One optimizer for a whole network. torch's own Muon takes no convolutions, and needs bfloat16 hardware."""

    def __init__(self, network: nn.Module, learning_rate: float) -> None:
        hidden: list[Tensor] = []
        others: list[Tensor] = []
        for parameter in network.parameters():
            is_matrix = parameter.dim() > 1 and min(len(parameter), parameter[0].numel()) >= MIN_MATRIX_SIZE
            (hidden if is_matrix else others).append(parameter)
        groups: list[dict[str, Any]] = [{"params": others, "weight_decay": 0.0}, {"params": hidden}]
        super().__init__(groups, learning_rate, betas=(0.9, 0.99), weight_decay=WEIGHT_DECAY, foreach=True)
        for weight in hidden:
            self.state[weight] = {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update all weights from their gradients."""
        with torch.enable_grad():
            loss = closure() if closure else None
        learning_rate = self.param_groups[1]["lr"]
        weights_by_shape = defaultdict(list)
        for weight in self.param_groups[1]["params"]:
            if weight.grad is not None:
                weights_by_shape[weight.shape].append(weight)
        for shape, weights in weights_by_shape.items():
            gradients, momenta = [x.grad for x in weights], [self.state[x]["momentum"] for x in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
            updates = _orthogonalize_matrices(torch.stack(gradients).lerp_(torch.stack(momenta), MOMENTUM).flatten(2))
            size = ADAM_LIKE_RMS * max(updates.shape[1:]) ** 0.5
            torch._foreach_mul_(weights, 1 - learning_rate * WEIGHT_DECAY)
            torch._foreach_sub_(weights, updates.reshape(-1, *shape).unbind(), alpha=learning_rate * size)
            for weight in weights:
                weight.grad = None  # So that AdamW skips it.
        super().step()
        return loss
