"""Regress a mean and a full covariance: pseudo-labels with the Wasserstein bound and then NLL, against NLL alone."""

import torch
from torch import Tensor, nn

from ellipsefit.geometry import params_to_gaussian
from ellipsefit.losses import GaussianNLLLoss, GaussianWassersteinBoundLoss, NeighborhoodCovariancePseudoLabeler

STEPS, SEEDS = 600, 3
nll, bound = GaussianNLLLoss(), GaussianWassersteinBoundLoss()


def compute_true_gaussian(x: Tensor) -> tuple[Tensor, Tensor]:
    """Compute a mean that follows a curve, and a covariance that grows and rotates, for (n, 1) inputs."""
    return params_to_gaussian(torch.cat([2 * (3 * x).sin(), x * x, 0.6 + 0.4 * x, 0.15 + 0 * x, 2 * x], 1))


def draw_samples(count: int) -> tuple[Tensor, Tensor]:
    x = 2 * torch.rand(count, 1) - 1
    return x, torch.distributions.MultivariateNormal(*compute_true_gaussian(x)).sample()


def predict_gaussian(model: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    mean, scales, slant = model(x).split([2, 2, 1], 1)
    factor = scales.exp().diag_embed() + slant[..., None] * torch.tensor([[0.0, 0], [1, 0]])
    return mean, factor @ factor.mT


def compute_held_out_nll(seed: int, bound_steps: int) -> tuple[float, float]:
    """Train a model, and return its held-out NLL and that of the true distribution."""
    torch.manual_seed(seed)
    (x, y), (new_x, new_y) = draw_samples(1000), draw_samples(5000)
    covariances = NeighborhoodCovariancePseudoLabeler().fit_predict(x, y)
    model = nn.Sequential(nn.Linear(1, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 5))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for step in range(STEPS):
        mean, covariance = predict_gaussian(model, x)
        optimizer.zero_grad()
        (bound(mean, y, covariance, covariances) if step < bound_steps else nll(mean, y, covariance)).backward()
        optimizer.step()
    trained, true = (
        nll(mean, new_y, covariance).item()
        for mean, covariance in (predict_gaussian(model, new_x), compute_true_gaussian(new_x))
    )
    return trained, true


print(f"Held-out NLL after {STEPS} steps; lower is better\nseed  NLL alone  two phases  true distribution")
for seed in range(SEEDS):
    (alone, true), (phased, _) = compute_held_out_nll(seed, 0), compute_held_out_nll(seed, STEPS // 2)
    print(f"{seed:4}  {alone:9.3f}  {phased:10.3f}  {true:17.3f}")
