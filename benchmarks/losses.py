"""Forward plus backward time of the losses on conics, compared with the same losses written with torch.linalg."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from timing import describe_machine, format_duration, measure_seconds, print_table
from torch import Tensor

from ellipsefit import losses
from ellipsefit.geometry import params_to_conic
from ellipsefit.nn import ConicToGaussian


def conic_to_gaussian(conic: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Compute means, covariances, and which conics are real ellipses. The others become the unit circle."""
    with torch.no_grad():
        quadric = conic[:, :2, :2]
        real = (torch.linalg.det(quadric) > 0) & (torch.linalg.det(conic) * quadric[:, 0, 0] < 0)
    conic = torch.where(real[:, None, None], conic, torch.diag(torch.tensor([1.0, 1, -1])))
    inverse, linear = torch.linalg.inv(conic[:, :2, :2]), conic[:, :2, 2:]
    return -inverse @ linear, (linear.mT @ inverse @ linear - conic[:, 2:, 2:]) * inverse, real


def compute_trace(matrix: Tensor) -> Tensor:
    return matrix.diagonal(0, 1, 2).sum(1)


def compute_sqrt(matrix: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp(min=1e-12).sqrt()[:, None] @ vectors.mT


def compute_kl(shift: Tensor, first: Tensor, second: Tensor) -> Tensor:
    inverse, ratio = torch.linalg.inv(second), torch.linalg.det(second) / torch.linalg.det(first)
    return (compute_trace(inverse @ first) + compute_trace(shift.mT @ inverse @ shift) - 2 + ratio.log()) / 2


def compute_symmetric_kl(shift: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return (compute_kl(shift, first, second) + compute_kl(shift, second, first)) / 2


def compute_wasserstein(shift: Tensor, first: Tensor, second: Tensor) -> Tensor:
    half = compute_sqrt(second)
    return shift.square().sum((1, 2)) + compute_trace(first + second - 2 * compute_sqrt(half @ first @ half))


def compute_bound(shift: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return shift.square().sum((1, 2)) + (compute_sqrt(first) - compute_sqrt(second)).square().sum((1, 2))


def compute_reference_loss(divergence: Callable[..., Tensor], pred: Tensor, target: Tensor) -> Tensor:
    (mean1, first, real1), (mean2, second, real2) = conic_to_gaussian(pred), conic_to_gaussian(target)
    return torch.where(real1 & real2, divergence(mean1 - mean2, first, second), 10.0).mean()


def compute_bound_loss(pred: Tensor, target: Tensor) -> Tensor:
    (mean1, first), (mean2, second) = map(ConicToGaussian(), (pred, target))
    return losses.gaussian_wasserstein_bound_loss(mean1, mean2, first, second)


def measure_losses() -> Iterator[list[object]]:
    cases = {
        "symmetric KL": (losses.SymmetricKLDLoss(shape_only=False), compute_symmetric_kl),
        "exact W2²": (losses.WassersteinLoss(shape_only=False), compute_wasserstein),
        "Wasserstein bound": (compute_bound_loss, compute_bound),
    }
    torch.manual_seed(0)
    for count in (256, 100_000):
        pred, target = params_to_conic(torch.rand(2, count, 5) * torch.tensor([4, 4, 9, 3, 3]) + 1)
        pred.requires_grad_()
        for name, (loss_function, divergence) in cases.items():
            functions = loss_function, partial(compute_reference_loss, divergence)
            torch.testing.assert_close(*(loss(pred, target) for loss in functions), rtol=1e-3, atol=0)
            seconds, reference_seconds = measure_seconds(
                *(lambda f=f, p=pred, t=target: torch.autograd.grad(f(p, t), p) for f in functions)
            )
            yield [
                name,
                f"{count:,}",
                format_duration(seconds),
                format_duration(reference_seconds),
                f"{reference_seconds / seconds:.1f}x",
            ]


if __name__ == "__main__":
    describe_machine()
    print_table(["Loss", "Pairs", "ellipsefit", "torch.linalg", "Speed-up"], measure_losses())
