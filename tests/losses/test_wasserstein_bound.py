import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from torch.testing import assert_close

from ellipsefit.geometry import gaussian_to_conic
from ellipsefit.losses import (
    GaussianWassersteinBoundLoss,
    gaussian_wasserstein_bound_loss,
    symmetric_spd_matrix_sqrt,
    wasserstein_loss,
)


def sample_gaussians(size, seed, count=8):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(count, size, size))
    return torch.tensor(rng.normal(size=(count, size))), torch.tensor(factor @ factor.mT + 0.1 * np.eye(size))


def compute_roots(covariances):
    return torch.tensor(np.array([sqrtm(matrix) for matrix in covariances.numpy()]))


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_every_mode_against_scipy(size):
    (m1, c1), (m2, c2) = sample_gaussians(size, 1), sample_gaussians(size, 2)
    expected = 2 * (m1 - m2).square().sum(1) + 3 * (compute_roots(c1) - compute_roots(c2)).square().sum((1, 2))
    for mode, convert in (("covariance", torch.clone), ("cholesky", torch.linalg.cholesky), ("sqrt", compute_roots)):
        assert_close(GaussianWassersteinBoundLoss(mode, 2, 3, 0, "none")(m1, m2, convert(c1), convert(c2)), expected)


def test_diagonal_shared_and_jitter():
    zero, variances = torch.zeros(2, 3), torch.tensor([[0.0, 3, 8], [3, 3, 3]])
    loss = GaussianWassersteinBoundLoss("diagonal", jitter=1.0, reduction="none")
    assert loss(zero, zero, variances, zero).tolist() == pytest.approx([5, 3])
    shared = gaussian_wasserstein_bound_loss(
        zero, zero + 9, variances.diag_embed(), torch.zeros(3, 3), jitter=1.0, mean_weight=0
    )
    assert shared.item() == pytest.approx(4)


def test_bounds_the_distance_and_equals_it_when_covariances_commute():
    (m1, c1), (m2, c2) = sample_gaussians(2, 1, 200), sample_gaussians(2, 2, 200)
    for other, max_gap in ((c2, np.inf), (c1 @ c1, 1e-6)):
        bound = gaussian_wasserstein_bound_loss(m1, m2, c1, other, jitter=0, reduction="none")
        exact = wasserstein_loss(
            gaussian_to_conic(m1, c1), gaussian_to_conic(m2, other), shape_only=False, eps=0, reduction="none"
        )
        assert (bound - exact).min() > -1e-6 and (bound - exact).max() < max_gap


@pytest.mark.parametrize("size", [2, 4])
def test_root_and_its_gradient_at_repeated_eigenvalues(size):
    mean, covariance = sample_gaussians(size, 0, 3)
    covariance[0] = 2 * torch.eye(size)
    assert_close(symmetric_spd_matrix_sqrt(covariance), compute_roots(covariance))
    assert torch.autograd.gradcheck(symmetric_spd_matrix_sqrt, covariance.clone().requires_grad_())
    inputs = [tensor.clone().requires_grad_() for tensor in (mean, mean, covariance, covariance)]
    assert torch.autograd.gradcheck(gaussian_wasserstein_bound_loss, inputs)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("mode", ["covariance", "cholesky"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_finite_for_singular_tiny_and_huge_covariances(size, mode, dtype):
    matrices = torch.stack([torch.eye(size), torch.ones(size, size), torch.zeros(size, size)])
    covariances, zero = torch.cat([matrices * scale for scale in (1e-4, 1, 1e8)]).requires_grad_(), torch.zeros(9, size)
    with torch.autocast("cpu", dtype):
        value = GaussianWassersteinBoundLoss(mode)(zero, zero, covariances, covariances.detach().flip(0))
    value.backward()
    assert value.isfinite() and covariances.grad.isfinite().all()


def test_compiles_to_one_graph():
    (m1, c1), (m2, c2) = sample_gaussians(2, 1), sample_gaussians(2, 2)
    loss = GaussianWassersteinBoundLoss()
    assert_close(
        torch.compile(loss, fullgraph=True, backend="aot_eager")(m1, m2, c1.requires_grad_(), c2), loss(m1, m2, c1, c2)
    )
