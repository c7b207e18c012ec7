"""Creating a loss from its name and options."""

import inspect
from collections.abc import Mapping
from typing import Any

from ellipsefit.losses.divergences import (
    GaussianKLDLoss,
    GaussianSymmetricKLDLoss,
    KLDLoss,
    SymmetricKLDLoss,
    WassersteinLoss,
)
from ellipsefit.losses.likelihoods import BetaNLLLoss, GaussianNLLLoss
from ellipsefit.losses.reduction import Loss, check_choice
from ellipsefit.losses.wasserstein_bound import GaussianWassersteinBoundLoss

LOSSES: dict[str, type[Loss]] = {
    "symmetric_kl": SymmetricKLDLoss,
    "kl": KLDLoss,
    "wasserstein": WassersteinLoss,
    "gaussian_symmetric_kl": GaussianSymmetricKLDLoss,
    "gaussian_kl": GaussianKLDLoss,
    "gaussian_wasserstein_bound": GaussianWassersteinBoundLoss,
    "gaussian_nll": GaussianNLLLoss,
    "beta_nll": BetaNLLLoss,
}


def create_loss_from_config(config: Mapping[str, Any]) -> Loss:
    """Create the module that ``config["type"]`` names, with the other entries as its options.

    Examples
    --------
    >>> ef.losses.create_loss_from_config({"type": "kl", "normalize": True}).normalize
    True
    """
    options = dict(config)
    name = options.pop("type", None)
    check_choice("loss type", name, list(LOSSES))
    for option in options:
        check_choice(f"{name} option", option, list(inspect.signature(LOSSES[name]).parameters))
    return LOSSES[name](**options)
