import pytest
import torch
from torch.testing import assert_close

from ellipsefit.config import BranchConfig, NetworkShape
from ellipsefit.nn import ConicHead, ConicToGaussian, EllipseNet


@pytest.mark.parametrize("gain", [0, 1, 100, 1e5])
def test_every_output_is_a_real_ellipse(gain):
    torch.manual_seed(0)
    features = (gain * torch.randn(2, 8, 30, 40)).requires_grad_()
    conics = ConicHead(8)(features)
    mean, covariance = ConicToGaussian()(conics)
    assert conics.shape == (2, 30, 40, 3, 3)
    assert (torch.linalg.eigvalsh(covariance.double()) > 0).all()
    assert torch.autograd.grad(mean.sum() + covariance.sum(), features)[0].isfinite().all()


def test_any_scale_or_sign_gives_one_gaussian():
    conic = torch.tensor([[1.0, 0, -3], [0, 4, -8], [-3, -8, 21]])  # (x - 3)² + 4 (y - 2)² = 4
    for factor in (1, -1, 1e-20, 1e20):
        mean, covariance = ConicToGaussian()(conic * factor)
        assert_close(mean, torch.tensor([3.0, 2]))
        assert_close(covariance, torch.tensor([[4.0, 0], [0, 1]]))


@pytest.mark.parametrize("backbone", ["plain", "resnet18"])
def test_the_proposer_runs_through_both_layers(backbone):
    network, called = (
        EllipseNet(BranchConfig(architecture=backbone, classes=("a", "b"), network=NetworkShape(fine=0))),
        [],
    )
    head = network.head
    for layer in (head.conic_head, head.to_gaussian):
        layer.register_forward_hook(lambda module, *_: called.append(type(module)))
    cells = head(network(torch.zeros(2, 64, 96, 3, dtype=torch.uint8)))
    mean, covariance, variance = head.decode(cells, torch.tensor([0, 1]), torch.tensor([3, 500]))
    assert cells.logits.shape == (2, 16 * 24 + 8 * 12 + 4 * 6 + 2 * 3, 2) and called == [ConicHead, ConicToGaussian]
    assert mean.shape == (2, 2) and covariance.shape == (2, 2, 2) and variance.shape == (2, 5)
