"""Draw how each loss moves one ellipse onto another under gradient descent."""

import sys
from pathlib import Path

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor

import ellipsefit as ef
from ellipsefit.geometry import params_to_conic
from ellipsefit.losses import GaussianWassersteinBoundLoss, SymmetricKLDLoss, WassersteinLoss
from ellipsefit.nn import ConicToGaussian

STEPS = 1200
START, TARGET = [-2.5, -1.5, 0.9, 0.5, 2.4], [1.5, 1.0, 2.4, 0.8, 0.4]


def compute_bound_loss(pred: Tensor, target: Tensor) -> Tensor:
    (mean, covariance), (true_mean, true_covariance) = map(ConicToGaussian(), (pred, target))
    return GaussianWassersteinBoundLoss()(mean, true_mean, covariance, true_covariance)


LOSSES = {
    "Symmetric KL": SymmetricKLDLoss(shape_only=False),
    "Symmetric KL, shape only": SymmetricKLDLoss(),
    "Exact Wasserstein": WassersteinLoss(shape_only=False),
    "Wasserstein bound": compute_bound_loss,
}

figure = Figure(figsize=(12, 2.9), layout="constrained")
for axes, (name, loss) in zip(figure.subplots(1, len(LOSSES)), LOSSES.items(), strict=True):
    params, path = torch.tensor(START, requires_grad=True), []
    optimizer = torch.optim.SGD([params], lr=0.04)
    for _ in range(STEPS):
        path.append(params.tolist())
        optimizer.zero_grad()
        value = loss(params_to_conic(params), params_to_conic(torch.tensor(TARGET)))
        value.backward()
        torch.nn.utils.clip_grad_norm_([params], 2.0)
        optimizer.step()
    snapshots = ef.Ellipses.from_params([path[int(step) - 8] for step in np.geomspace(8, STEPS, 18)])
    axes.add_patch(*ef.Ellipses.from_params(TARGET).to_matplotlib(fill=True, color="0.85"))
    for patch, color in zip(
        snapshots.to_matplotlib(), colormaps["viridis"](np.linspace(0.9, 0, len(snapshots))), strict=True
    ):
        axes.add_patch(patch).set_edgecolor(color)
    axes.set(title=name, xlim=(-5, 4.5), ylim=(3.5, -3.5), aspect=1, xticks=[], yticks=[])
    print(f"{name}: {value.item():.2g} after {STEPS} steps")

output_directory = Path(sys.argv[1] if sys.argv[1:] else "out")
output_directory.mkdir(parents=True, exist_ok=True)
figure.savefig(output_directory / "losses.png", dpi=80)
print(f"Wrote {output_directory / 'losses.png'}")
