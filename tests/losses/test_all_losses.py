import pytest
import torch
from helpers import sample_params
from torch.distributions import MultivariateNormal, Normal
from torch.testing import assert_close

import ellipsefit as ef
from ellipsefit import losses
from ellipsefit.geometry import params_to_conic, params_to_gaussian
from ellipsefit.losses.config import LOSSES

FIRST, SECOND = (torch.tensor(sample_params(4, seed)) for seed in (1, 2))
(M1, C1), (M2, C2) = params_to_gaussian(FIRST), params_to_gaussian(SECOND)
VARIANCES = C1.diagonal(0, 1, 2)
INPUTS = {
    **dict.fromkeys(["symmetric_kl", "kl", "wasserstein"], (params_to_conic(FIRST), params_to_conic(SECOND))),
    **dict.fromkeys(["gaussian_symmetric_kl", "gaussian_kl", "gaussian_wasserstein_bound"], (M1, M2, C1, C2)),
    "gaussian_nll": (M1, M2, C1),
    "beta_nll": (M1, M2, VARIANCES),
}


def create_loss(name, reduction="mean"):
    return losses.create_loss_from_config({"type": name, "reduction": reduction})


@pytest.mark.parametrize("name", LOSSES)
def test_mask_weights_and_reductions(name):
    sample_losses = create_loss(name, "none")(*INPUTS[name])
    mask, weights = (
        torch.tensor([[True, True], [True, False], [True, True], [False, False]]),
        torch.tensor([1, torch.nan, 3, 5]),
    )
    corrupted = [tensor.clone() for tensor in INPUTS[name]]
    for tensor in corrupted:
        tensor[1::2] = torch.nan
        tensor.requires_grad_()
    total = sample_losses[0] + 3 * sample_losses[2]
    assert_close(create_loss(name)(*INPUTS[name]), sample_losses.mean())
    assert_close(create_loss(name, "sum")(*corrupted, mask, weights), total)
    assert_close(create_loss(name, "none")(*corrupted, mask.all(1)), sample_losses * mask.all(1))
    mean = create_loss(name)(*corrupted, mask=mask, weights=weights)
    assert_close(mean, total / 4)
    for gradient in torch.autograd.grad(mean, corrupted):
        assert gradient.isfinite().all() and gradient[0].any() and not gradient[1::2].any()


@pytest.mark.parametrize("name", LOSSES)
def test_an_empty_selection_gives_zero(name):
    inputs = [tensor.clone().requires_grad_() for tensor in INPUTS[name]]
    for value in (
        create_loss(name)(*inputs, torch.zeros(4, dtype=torch.bool)),
        create_loss(name)(*(tensor[:0] for tensor in inputs)),
    ):
        assert value == 0
        assert not torch.autograd.grad(value, inputs[0])[0].any()


@pytest.mark.parametrize(
    ("config", "listed"),
    [
        ({"type": "iou"}, "gaussian_wasserstein_bound"),
        ({}, "beta_nll"),
        ({"type": "kl", "beta": 1}, "shape_only"),
        ({"type": "kl", "reduction": "max"}, "sum"),
    ],
)
def test_an_unknown_name_lists_the_choices(config, listed):
    with pytest.raises(ef.EllipseFitError, match=listed):
        losses.create_loss_from_config(config)


def test_likelihoods_against_torch_distributions():
    nll = losses.GaussianNLLLoss(jitter=0, reduction="none")
    terms = -Normal(M1, VARIANCES.sqrt()).log_prob(M2)
    assert_close(nll(M1, M2, C1), -MultivariateNormal(M1, C1).log_prob(M2))
    assert_close(nll(M1, M2, VARIANCES), terms.sum(1))
    assert_close(losses.BetaNLLLoss(0.5, 0, "none")(M1, M2, VARIANCES), (terms * VARIANCES.sqrt()).sum(1))


def test_beta_weight_has_no_gradient():
    mean, variance = M1.clone().requires_grad_(), VARIANCES.clone().requires_grad_()
    losses.beta_nll_loss(mean, M2, variance, beta=1, jitter=0, reduction="sum").backward()
    assert_close(mean.grad, M1 - M2)
    assert_close(variance.grad, (1 - (M1 - M2) ** 2 / VARIANCES) / 2)
