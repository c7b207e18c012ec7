"""Gaussian losses for any PyTorch model. Each is a function, and a module that wraps it."""

from ellipsefit.losses.config import create_loss_from_config
from ellipsefit.losses.divergences import (
    GaussianKLDLoss,
    GaussianSymmetricKLDLoss,
    KLDLoss,
    SymmetricKLDLoss,
    WassersteinLoss,
    gaussian_kl_loss,
    gaussian_symmetric_kl_loss,
    kl_loss,
    symmetric_kl_loss,
    wasserstein_loss,
)
from ellipsefit.losses.likelihoods import BetaNLLLoss, GaussianNLLLoss, beta_nll_loss, gaussian_nll_loss
from ellipsefit.losses.matrix_sqrt import symmetric_spd_matrix_sqrt
from ellipsefit.losses.pseudo_labels import NeighborhoodCovariancePseudoLabeler, mahalanobis_covariance_pseudo_labels
from ellipsefit.losses.wasserstein_bound import GaussianWassersteinBoundLoss, gaussian_wasserstein_bound_loss

__all__ = [
    "BetaNLLLoss",
    "GaussianKLDLoss",
    "GaussianNLLLoss",
    "GaussianSymmetricKLDLoss",
    "GaussianWassersteinBoundLoss",
    "KLDLoss",
    "NeighborhoodCovariancePseudoLabeler",
    "SymmetricKLDLoss",
    "WassersteinLoss",
    "beta_nll_loss",
    "create_loss_from_config",
    "gaussian_kl_loss",
    "gaussian_nll_loss",
    "gaussian_symmetric_kl_loss",
    "gaussian_wasserstein_bound_loss",
    "kl_loss",
    "mahalanobis_covariance_pseudo_labels",
    "symmetric_kl_loss",
    "symmetric_spd_matrix_sqrt",
    "wasserstein_loss",
]
