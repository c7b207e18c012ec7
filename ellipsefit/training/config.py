"""The settings of a training run."""

import math
import os
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

import numpy as np

from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import PathLike

LOSSES = ("kl", "wasserstein")
DEFAULT_MINUTES = 10.0
SCRATCH = "scratch"
HARDWARE_FIELDS = ("device", "devices", "nodes")


@dataclass(frozen=True)
class TrainingConfig:
    """The settings of `ellipsefit.train`. Each is also a keyword argument there.

    Examples
    --------
    >>> ef.TrainingConfig(steps=500, seed=1).loss
    'kl'
    """

    minutes: float | None = None
    steps: int | None = None
    """Either is the budget; by default 10 minutes, or a recipe's steps. On a CPU, steps make a run reproducible."""
    min_steps: int = 1
    """A budget in minutes is extended until this many steps are done, as on a busy machine."""
    loss: str = "kl"
    """``"kl"`` or ``"wasserstein"``."""
    seed: int = 0
    """For the weights, the validation split and the augmentation."""
    backbone: str | None = None
    """``"plain"``, or a timm model, which starts from its ImageNet weights. By default that of `init`."""
    init: PathLike | None = None
    """A model directory to start from, or ``"scratch"``. By default the shipped model; for a recipe, scratch."""
    backgrounds: PathLike | None = None
    """A directory of photos for a recipe's scenes."""
    labels: str | None = None
    """The label file or directory to use, in a data set that has several: ``"masks"``."""
    class_field: str | None = None
    """The attribute that holds the class in VIA labels."""
    device: str = "auto"
    """``"auto"``, or a torch device such as ``"cpu"`` or ``"cuda:1"``."""
    devices: int = 1
    nodes: int = 1
    """Processes per machine, and machines."""

    def __post_init__(self) -> None:
        if self.loss not in LOSSES:
            raise EllipseFitError(f"`loss=` must be one of {', '.join(LOSSES)}, not {self.loss!r}")
        if self.minutes is not None and self.steps is not None:
            raise EllipseFitError(f"give either `minutes=` ({self.minutes}) or `steps=` ({self.steps}), not both")
        if self.minutes is not None and not (isinstance(self.minutes, Real) and 0 < self.minutes < math.inf):
            raise EllipseFitError(f"`minutes=` must be more than 0, not {self.minutes!r}")
        for name, minimum in (("steps", 1), ("min_steps", 1), ("seed", 0), ("devices", 1), ("nodes", 1)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | np.integer) and value >= minimum):
                raise EllipseFitError(f"`{name}=` must be an integer of {minimum} or more, not {value!r}")

    def get_recorded_settings(self) -> dict[str, Any]:
        """Return the settings that determine the result, which a resumed run keeps."""
        values = {name: value for name, value in asdict(self).items() if name not in HARDWARE_FIELDS}
        return {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in values.items()}
