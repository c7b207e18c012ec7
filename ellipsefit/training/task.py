"""The data that a run trains and validates on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ellipsefit.config import BranchConfig, BranchName, ModelConfig
from ellipsefit.data.dataset import Item
from ellipsefit.io.frame import Frame
from ellipsefit.training.batches import Source

ValidationSet = Callable[[], Iterable[tuple[Item, Frame]]]


@dataclass(frozen=True)
class BranchTask:
    """The settings and the data of one branch."""

    config: BranchConfig
    """The configuration before calibration."""
    source: Source
    validation: ValidationSet
    """The images that calibrate the branch and select the checkpoint."""
    real_validation: ValidationSet | None = None
    """For a recipe, held-out real images. They only take part in selecting the checkpoint."""


@dataclass(frozen=True)
class Task:
    """A data set or a recipe, loaded and checked."""

    branches: dict[BranchName, BranchTask]
    learning_rate: float
    batch_size: int = 12
    steps: int | None = None
    """The budget if the user gives none."""
    description: str = ""
    fingerprints: frozenset[str] = frozenset()
    """The fingerprints of the training images."""
    is_recipe: bool = False
    """If true, calibration sets only the scale of the standard errors."""
    has_few_labels: bool = False
    """If true, no image is held out, and validation uses the training images."""

    @property
    def config(self) -> ModelConfig:
        """The model's configuration before calibration."""
        return ModelConfig({name: branch.config for name, branch in self.branches.items()})
