"""KL divergences and the exact Wasserstein distance between ellipses, as conics or as Gaussians."""

from torch import Tensor

from ellipsefit.geometry.divergence import compute_directed_kl, compute_squared_wasserstein, compute_symmetric_kl
from ellipsefit.losses.pairs import PairLoss
from ellipsefit.losses.reduction import Loss, reduce_loss
from ellipsefit.losses.targets import Target

NAN_TO_NUM = 10.0
EPS = 1e-10


def symmetric_kl_loss(
    pred: Tensor,
    target: Target,
    mask: Tensor | None = None,
    weights: Tensor | None = None,
    *,
    shape_only: bool = True,
    nan_to_num: float = NAN_TO_NUM,
    normalize: bool = False,
    eps: float = EPS,
    reduction: str = "mean",
) -> Tensor:
    """Compute the mean of KL(pred || target) and KL(target || pred) between the Gaussians of two batches of conics.

    Parameters
    ----------
    pred, target : (..., 3, 3) conics of any scale or sign. The target may be a NumPy array or an `Ellipses`.
    mask : (...) or (..., D) booleans; a sample is kept if all of its entries are True.
    weights : (...) weights of the samples.
    shape_only : omit the center term. It is on by default, so the loss ignores position unless this is False.
    nan_to_num : the loss, with no gradient, of a pair in which one is NaN or not a real ellipse.
    normalize : return ``1 - exp(-value)``.
    eps : this times ``(a² + b²) / 2`` is added to each covariance's diagonal.
    reduction : ``"none"``, ``"sum"``, or ``"mean"``: the weighted mean of the kept samples, 0 if there are none.

    Examples
    --------
    >>> pred, target = ef.geometry.params_to_conic(torch.tensor([[0.0, 0, 2, 1, 0], [0, 0, 4, 2, 0]]))
    >>> round(ef.losses.symmetric_kl_loss(pred, target).item(), 3)
    1.125
    """
    loss = PairLoss(compute_symmetric_kl, shape_only, nan_to_num, normalize, eps)
    return reduce_loss(loss.compare_conics, [(pred, 2), (target, 2)], mask, weights, reduction)


def kl_loss(
    pred: Tensor,
    target: Target,
    mask: Tensor | None = None,
    weights: Tensor | None = None,
    *,
    shape_only: bool = True,
    nan_to_num: float = NAN_TO_NUM,
    normalize: bool = False,
    eps: float = EPS,
    reduction: str = "mean",
) -> Tensor:
    """Compute KL(pred || target) between (..., 3, 3) conics, with the options of `symmetric_kl_loss`.

    Examples
    --------
    >>> pred, target = ef.geometry.params_to_conic(torch.tensor([[0.0, 0, 2, 1, 0], [0, 0, 4, 2, 0]]))
    >>> round(ef.losses.kl_loss(pred, target).item(), 3)
    0.636
    """
    loss = PairLoss(compute_directed_kl, shape_only, nan_to_num, normalize, eps)
    return reduce_loss(loss.compare_conics, [(pred, 2), (target, 2)], mask, weights, reduction)


def wasserstein_loss(
    pred: Tensor,
    target: Target,
    mask: Tensor | None = None,
    weights: Tensor | None = None,
    *,
    shape_only: bool = True,
    nan_to_num: float = NAN_TO_NUM,
    normalize: bool = False,
    eps: float = EPS,
    reduction: str = "mean",
) -> Tensor:
    """Compute the exact W2² between (..., 3, 3) conics, in squared lengths, with the options of `symmetric_kl_loss`.

    Examples
    --------
    >>> pred, target = ef.geometry.params_to_conic(torch.tensor([[0.0, 0, 2, 1, 0], [0, 0, 4, 2, 0]]))
    >>> round(ef.losses.wasserstein_loss(pred, target).item(), 3)
    5.0
    """
    loss = PairLoss(compute_squared_wasserstein, shape_only, nan_to_num, normalize, eps)
    return reduce_loss(loss.compare_conics, [(pred, 2), (target, 2)], mask, weights, reduction)


def gaussian_symmetric_kl_loss(
    pred_mean: Tensor,
    target_mean: Target,
    pred_cov: Tensor,
    target_cov: Target,
    mask: Tensor | None = None,
    weights: Tensor | None = None,
    *,
    shape_only: bool = False,
    nan_to_num: float = NAN_TO_NUM,
    normalize: bool = False,
    eps: float = EPS,
    reduction: str = "mean",
) -> Tensor:
    """Compute `symmetric_kl_loss` on means (..., 2) and covariances (..., 2, 2). `shape_only` is off by default.

    Examples
    --------
    >>> mean, covariance = torch.zeros(1, 2), torch.eye(2)[None]
    >>> round(ef.losses.gaussian_symmetric_kl_loss(mean, mean + 1, covariance, 4 * covariance).item(), 3)
    1.75
    """
    loss = PairLoss(compute_symmetric_kl, shape_only, nan_to_num, normalize, eps)
    return reduce_loss(
        loss.compare_gaussians,
        [(pred_mean, 1), (target_mean, 1), (pred_cov, 2), (target_cov, 2)],
        mask,
        weights,
        reduction,
    )


def gaussian_kl_loss(
    pred_mean: Tensor,
    target_mean: Target,
    pred_cov: Tensor,
    target_cov: Target,
    mask: Tensor | None = None,
    weights: Tensor | None = None,
    *,
    shape_only: bool = False,
    nan_to_num: float = NAN_TO_NUM,
    normalize: bool = False,
    eps: float = EPS,
    reduction: str = "mean",
) -> Tensor:
    """Compute `kl_loss` on means (..., 2) and covariances (..., 2, 2). `shape_only` is off by default.

    Examples
    --------
    >>> mean, covariance = torch.zeros(1, 2), torch.eye(2)[None]
    >>> round(ef.losses.gaussian_kl_loss(mean, mean + 1, covariance, 4 * covariance).item(), 3)
    0.886
    """
    loss = PairLoss(compute_directed_kl, shape_only, nan_to_num, normalize, eps)
    return reduce_loss(
        loss.compare_gaussians,
        [(pred_mean, 1), (target_mean, 1), (pred_cov, 2), (target_cov, 2)],
        mask,
        weights,
        reduction,
    )


class _EllipseLoss(Loss):
    def __init__(
        self,
        shape_only: bool = True,
        nan_to_num: float = NAN_TO_NUM,
        normalize: bool = False,
        eps: float = EPS,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            shape_only=shape_only, nan_to_num=nan_to_num, normalize=normalize, eps=eps, reduction=reduction
        )


class _GaussianLoss(_EllipseLoss):
    def __init__(
        self,
        shape_only: bool = False,
        nan_to_num: float = NAN_TO_NUM,
        normalize: bool = False,
        eps: float = EPS,
        reduction: str = "mean",
    ) -> None:
        super().__init__(shape_only, nan_to_num, normalize, eps, reduction)


class SymmetricKLDLoss(_EllipseLoss):
    """`symmetric_kl_loss` as a module.

    Examples
    --------
    >>> pred, target = ef.geometry.params_to_conic(torch.tensor([[0.0, 0, 2, 1, 0], [0, 0, 4, 2, 0]]))
    >>> round(ef.losses.SymmetricKLDLoss()(pred, target).item(), 3)
    1.125
    """

    def forward(
        self, pred: Tensor, target: Target, mask: Tensor | None = None, weights: Tensor | None = None
    ) -> Tensor:
        """Compute the loss between two batches of (..., 3, 3) conics."""
        return symmetric_kl_loss(pred, target, mask, weights, **self.get_options())


class KLDLoss(_EllipseLoss):
    """`kl_loss` as a module.

    Examples
    --------
    >>> pred, target = ef.geometry.params_to_conic(torch.tensor([[0.0, 0, 2, 1, 0], [0, 0, 4, 2, 0]]))
    >>> round(ef.losses.KLDLoss()(pred, target).item(), 3)
    0.636
    """

    def forward(
        self, pred: Tensor, target: Target, mask: Tensor | None = None, weights: Tensor | None = None
    ) -> Tensor:
        """Compute the loss between two batches of (..., 3, 3) conics."""
        return kl_loss(pred, target, mask, weights, **self.get_options())


class WassersteinLoss(_EllipseLoss):
    """`wasserstein_loss` as a module.

    Examples
    --------
    >>> pred, target = ef.geometry.params_to_conic(torch.tensor([[0.0, 0, 2, 1, 0], [0, 0, 4, 2, 0]]))
    >>> round(ef.losses.WassersteinLoss()(pred, target).item(), 3)
    5.0
    """

    def forward(
        self, pred: Tensor, target: Target, mask: Tensor | None = None, weights: Tensor | None = None
    ) -> Tensor:
        """Compute the loss between two batches of (..., 3, 3) conics."""
        return wasserstein_loss(pred, target, mask, weights, **self.get_options())


class GaussianSymmetricKLDLoss(_GaussianLoss):
    """`gaussian_symmetric_kl_loss` as a module.

    Examples
    --------
    >>> mean, covariance = torch.zeros(1, 2), torch.eye(2)[None]
    >>> round(ef.losses.GaussianSymmetricKLDLoss()(mean, mean + 1, covariance, 4 * covariance).item(), 3)
    1.75
    """

    def forward(
        self,
        pred_mean: Tensor,
        target_mean: Target,
        pred_cov: Tensor,
        target_cov: Target,
        mask: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Compute the loss between means (..., 2) with covariances (..., 2, 2)."""
        return gaussian_symmetric_kl_loss(
            pred_mean, target_mean, pred_cov, target_cov, mask, weights, **self.get_options()
        )


class GaussianKLDLoss(_GaussianLoss):
    """`gaussian_kl_loss` as a module.

    Examples
    --------
    >>> mean, covariance = torch.zeros(1, 2), torch.eye(2)[None]
    >>> round(ef.losses.GaussianKLDLoss()(mean, mean + 1, covariance, 4 * covariance).item(), 3)
    0.886
    """

    def forward(
        self,
        pred_mean: Tensor,
        target_mean: Target,
        pred_cov: Tensor,
        target_cov: Target,
        mask: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Compute the loss between means (..., 2) with covariances (..., 2, 2)."""
        return gaussian_kl_loss(pred_mean, target_mean, pred_cov, target_cov, mask, weights, **self.get_options())
