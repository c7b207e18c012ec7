"""Negative log-likelihoods of a target under a predicted Gaussian."""

import math

import torch
from torch import Tensor

from ellipsefit.losses.reduction import Loss, check_shape, reduce_loss
from ellipsefit.losses.targets import Target

LOG_TWO_PI = math.log(2 * math.pi)


def _compute_diagonal_nll(error: Tensor, variance: Tensor, jitter: float, beta: float) -> Tensor:
    variance = (variance.clamp(min=0) + jitter).clamp(min=1e-12)
    terms = (variance.log() + error * error / variance + LOG_TWO_PI) / 2
    return (terms * variance.detach() ** beta if beta else terms).sum(-1)


def _compute_full_nll(error: Tensor, covariance: Tensor, jitter: float) -> Tensor:
    identity = torch.eye(error.shape[-1], dtype=covariance.dtype, device=covariance.device)
    covariance = (covariance + covariance.mT) / 2 + jitter * identity
    is_singular = torch.linalg.cholesky_ex(covariance.detach()).info[..., None, None] != 0
    factor = torch.linalg.cholesky_ex(
        torch.where(is_singular, covariance.clamp(min=max(jitter, 1e-12)) * identity, covariance)
    ).L
    whitened = torch.linalg.solve_triangular(factor, error[..., None].to(factor.dtype), upper=False)[..., 0]
    return ((whitened * whitened + LOG_TWO_PI) / 2 + factor.diagonal(0, -2, -1).log()).sum(-1)


def gaussian_nll_loss(
    pred_mean: Tensor,
    target: Target,
    pred_cov: Tensor,
    mask: Tensor | None = None,
    weights: Tensor | None = None,
    *,
    jitter: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Compute ``-log N(target; pred_mean, pred_cov)``, including its constant.

    Parameters
    ----------
    pred_mean, target : (..., D).
    pred_cov : variances (..., D), or with one more dimension than the mean, covariances (..., D, D). One that
        is not positive definite is replaced by its diagonal.
    jitter : added to the diagonal.
    mask, weights, reduction : as in `symmetric_kl_loss`.

    Examples
    --------
    >>> mean, covariance = torch.zeros(1, 2), torch.eye(2)[None]
    >>> round(ef.losses.gaussian_nll_loss(mean, mean + 1, covariance).item(), 3)
    2.838
    """
    if pred_cov.dim() <= pred_mean.dim():
        return beta_nll_loss(pred_mean, target, pred_cov, mask, weights, beta=0.0, jitter=jitter, reduction=reduction)
    size = pred_mean.shape[-1]
    check_shape("target", target, size)
    check_shape("pred_cov", pred_cov, size, size)
    inputs = [(pred_mean, 1), (target, 1), (pred_cov, 2)]
    return reduce_loss(
        lambda mean, value, cov: _compute_full_nll(mean - value, cov, jitter), inputs, mask, weights, reduction
    )


def beta_nll_loss(
    pred_mean: Tensor,
    target: Target,
    pred_var: Tensor,
    mask: Tensor | None = None,
    weights: Tensor | None = None,
    *,
    beta: float = 0.5,
    jitter: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Compute the diagonal `gaussian_nll_loss` on (..., D) inputs, weighting each term by ``detach(variance) ** beta``.

    With `beta` 0 it is the likelihood; with 1 the mean gets the gradient of the squared error.

    Examples
    --------
    >>> mean = torch.zeros(1, 2)
    >>> round(ef.losses.beta_nll_loss(mean, mean + 1, torch.ones(1, 2)).item(), 3)
    2.838
    """
    check_shape("target", target, pred_mean.shape[-1])
    check_shape("pred_var", pred_var, pred_mean.shape[-1])
    inputs = [(pred_mean, 1), (target, 1), (pred_var, 1)]
    return reduce_loss(
        lambda mean, value, var: _compute_diagonal_nll(mean - value, var, jitter, beta),
        inputs,
        mask,
        weights,
        reduction,
    )


class GaussianNLLLoss(Loss):
    """`gaussian_nll_loss` as a module.

    Examples
    --------
    >>> mean, covariance = torch.zeros(1, 2), torch.eye(2)[None]
    >>> round(ef.losses.GaussianNLLLoss()(mean, mean + 1, covariance).item(), 3)
    2.838
    """

    def __init__(self, jitter: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(jitter=jitter, reduction=reduction)

    def forward(
        self,
        pred_mean: Tensor,
        target: Target,
        pred_cov: Tensor,
        mask: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Compute the loss of (..., D) targets under means with variances (..., D) or covariances (..., D, D)."""
        return gaussian_nll_loss(pred_mean, target, pred_cov, mask, weights, **self.get_options())


class BetaNLLLoss(Loss):
    """`beta_nll_loss` as a module.

    Examples
    --------
    >>> mean = torch.zeros(1, 2)
    >>> round(ef.losses.BetaNLLLoss()(mean, mean + 1, torch.ones(1, 2)).item(), 3)
    2.838
    """

    def __init__(self, beta: float = 0.5, jitter: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(beta=beta, jitter=jitter, reduction=reduction)

    def forward(
        self,
        pred_mean: Tensor,
        target: Target,
        pred_var: Tensor,
        mask: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Compute the loss of (..., D) targets under means and variances (..., D)."""
        return beta_nll_loss(pred_mean, target, pred_var, mask, weights, **self.get_options())
