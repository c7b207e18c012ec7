"""All the losses of one training step."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from ellipsefit.config import BranchName, ModelConfig
from ellipsefit.nn.network import EllipseNet
from ellipsefit.training.batches import Batch
from ellipsefit.training.rim_objective import RefinerObjective
from ellipsefit.training.vote_objective import compute_vote_losses

MAX_GRADIENT_NORM = 5.0


def get_metric_prefix(config: ModelConfig, branch: BranchName) -> str:
    """Return the prefix of a branch's columns in the metrics file. The default branch has none."""
    return "" if branch == config.default_branch else f"{branch}_"


class Objective(nn.Module):
    """Each branch's network, with its named losses."""

    def __init__(self, networks: Mapping[BranchName, EllipseNet], config: ModelConfig, loss: str) -> None:
        super().__init__()
        self.networks, self.config, self.loss = networks, config, loss
        for branch, network in networks.items():
            self.add_module(branch, network.to(memory_format=torch.channels_last))

    def forward(
        self, batches: Mapping[BranchName, Batch], train_refiner: bool, rng: np.random.Generator
    ) -> dict[str, Tensor]:
        """Compute each branch's losses on its batch, which is on the networks' device."""
        losses: dict[str, Tensor] = {}
        for branch, batch in batches.items():
            network, config = self.networks[branch], self.config.branches[branch]
            cells = network.head(network(batch.images))
            branch_losses = compute_vote_losses(network.head, cells, batch, self.loss)
            if train_refiner:
                branch_losses |= RefinerObjective(network, config, batch, self.loss, rng).compute_losses(cells)
            losses |= {get_metric_prefix(self.config, branch) + name: value for name, value in branch_losses.items()}
        return losses

    def clip_gradients(self) -> None:
        """Clip the gradient of each stage of each branch separately. One that is not finite is set to zero."""
        for network in self.networks.values():
            for stage in (nn.ModuleList([network.backbone, network.head]), network.refiner):
                if not nn.utils.clip_grad_norm_(stage.parameters(), MAX_GRADIENT_NORM, foreach=True).isfinite():
                    stage.zero_grad(set_to_none=False)
