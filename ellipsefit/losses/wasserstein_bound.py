"""An upper bound on the squared 2-Wasserstein distance between Gaussians of any dimension."""

import torch
from torch import Tensor

from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.algebra import Sym2
from ellipsefit.losses.matrix_sqrt import symmetric_spd_matrix_sqrt
from ellipsefit.losses.reduction import Loss, check_choice, check_shape, reduce_loss
from ellipsefit.losses.targets import Target, as_tensors

PARAMETERIZATIONS = ("covariance", "diagonal", "cholesky", "sqrt")
MIN_VARIANCE = 1e-12  # Keeps the square root's gradient finite.


def _compute_flat_sqrt(covariance: Tensor, mode: str, jitter: float) -> Tensor:
    """Compute the symmetric square root of a `covariance` in the parameterization `mode`, flattened per sample."""
    if mode == "diagonal":
        return (covariance + jitter).clamp(min=MIN_VARIANCE).sqrt()
    if mode == "sqrt":
        return covariance.flatten(-2)
    if mode == "cholesky":
        with torch.autocast(covariance.device.type, enabled=False):
            covariance = covariance @ covariance.mT
    if covariance.shape[-1] == 2:
        xx, xy, yy = Sym2.from_matrix(covariance).add_identity(jitter).sqrt(MIN_VARIANCE)
        return torch.stack([xx, xy, xy, yy], -1)
    identity = torch.eye(covariance.shape[-1], dtype=covariance.dtype, device=covariance.device)
    return symmetric_spd_matrix_sqrt(covariance + jitter * identity, MIN_VARIANCE).flatten(-2)


def gaussian_wasserstein_bound_loss(
    pred_mean: Tensor,
    target_mean: Target,
    pred_cov: Tensor,
    target_cov: Target,
    mask: Tensor | None = None,
    weights: Tensor | None = None,
    *,
    covariance_parameterization: str = "covariance",
    mean_weight: float = 1.0,
    covariance_weight: float = 1.0,
    jitter: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Compute ``mean_weight * |Δmean|² + covariance_weight * ||S_pred - S_target||²``, with ``S @ S`` the covariance.

    With both weights 1 this bounds W2² from above, and equals it when the covariances commute.

    Parameters
    ----------
    pred_mean, target_mean : (..., D).
    pred_cov, target_cov : (..., D, D), or a shared (D, D); variances (..., D) if ``"diagonal"``.
    covariance_parameterization : their form: ``"covariance"``, ``"diagonal"``, ``"cholesky"`` (L of L Lᵀ)
        or ``"sqrt"`` (S itself).
    mean_weight, covariance_weight : ``mean_weight=0`` compares the shapes alone.
    jitter : added to both covariances' diagonals, unless S is passed.
    mask, weights, reduction : as in `symmetric_kl_loss`.

    Examples
    --------
    >>> mean, covariance = torch.zeros(1, 2), torch.eye(2)[None]
    >>> round(ef.losses.gaussian_wasserstein_bound_loss(mean, mean + 1, covariance, 4 * covariance).item(), 3)
    4.0
    """
    mode, size = covariance_parameterization, pred_mean.shape[-1]
    check_choice("covariance_parameterization", mode, PARAMETERIZATIONS)
    sample_ndim = 1 if mode == "diagonal" else 2
    if mode != "covariance" and isinstance(target_cov, Ellipses):
        raise EllipseFitError(f"`target_cov=` is an Ellipses, which gives covariances and not their {mode} form")
    inputs = as_tensors([(pred_mean, 1), (target_mean, 1), (pred_cov, sample_ndim), (target_cov, sample_ndim)])
    _, target_mean, _, target_cov = (tensor for tensor, _ in inputs)
    check_shape("target_mean", target_mean, size)
    check_shape("pred_cov", pred_cov, *[size] * sample_ndim)
    check_shape("target_cov", target_cov, *[size] * sample_ndim)

    def compute_sample_loss(mean1: Tensor, mean2: Tensor, cov1: Tensor, cov2: Tensor) -> Tensor:
        shift, sqrt_difference = (
            mean1 - mean2,
            _compute_flat_sqrt(cov1, mode, jitter) - _compute_flat_sqrt(cov2, mode, jitter),
        )
        return mean_weight * (shift * shift).sum(-1) + covariance_weight * (sqrt_difference * sqrt_difference).sum(-1)

    return reduce_loss(compute_sample_loss, inputs, mask, weights, reduction)


class GaussianWassersteinBoundLoss(Loss):
    """`gaussian_wasserstein_bound_loss` as a module.

    Examples
    --------
    >>> mean, covariance = torch.zeros(1, 2), torch.eye(2)[None]
    >>> round(ef.losses.GaussianWassersteinBoundLoss()(mean, mean + 1, covariance, 4 * covariance).item(), 3)
    4.0
    """

    def __init__(
        self,
        covariance_parameterization: str = "covariance",
        mean_weight: float = 1.0,
        covariance_weight: float = 1.0,
        jitter: float = 1e-6,
        reduction: str = "mean",
    ) -> None:
        check_choice("covariance_parameterization", covariance_parameterization, PARAMETERIZATIONS)
        super().__init__(
            covariance_parameterization=covariance_parameterization,
            mean_weight=mean_weight,
            covariance_weight=covariance_weight,
            jitter=jitter,
            reduction=reduction,
        )

    def forward(
        self,
        pred_mean: Tensor,
        target_mean: Target,
        pred_cov: Tensor,
        target_cov: Target,
        mask: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Compute the loss between means (..., D) with covariances in this module's parameterization."""
        return gaussian_wasserstein_bound_loss(
            pred_mean, target_mean, pred_cov, target_cov, mask, weights, **self.get_options()
        )
