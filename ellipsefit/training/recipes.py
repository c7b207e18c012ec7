"""Training on synthetic scenes and labelled data sets together, as a ``recipe.toml`` describes."""

import tomllib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta

from ellipsefit.config import Aligned, BranchConfig, BranchName, Fraction, ModelConfig, Positive, Section, parse_section
from ellipsefit.data.dataset import Item, read_item_frames, read_items
from ellipsefit.data.sample import Sample
from ellipsefit.data.splits import load_splits
from ellipsefit.data.synthetic.scenes import SyntheticScenes, iterate_labeled_scenes, load_photos, prepare_background
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.overlap import find_parents
from ellipsefit.io.files import read_text, wrap_read_errors
from ellipsefit.io.frame import Frame
from ellipsefit.model.migrations import rename_fields
from ellipsefit.training.config import TrainingConfig
from ellipsefit.training.crops import Crops
from ellipsefit.training.mixture import SCENE_REUSE_COUNT, Mixture, SceneWindow
from ellipsefit.training.task import BranchTask, Task

RECIPE_FILE = "recipe.toml"
TRAINING_SCENE_COUNT = 2**62
TRAINING_STREAM, VALIDATION_STREAM = 1, 2
SALIENCE_RAMP = (0.28, 0.78)  # The scores of model-made labels between which their salience rises from 0 to 1.
# Of a data set without val/, every tenth image is held out, up to a maximum that also applies to val/.
HELD_OUT_INTERVAL, MAX_HELD_OUT_COUNT = 10, 5
# The fields of [model] that apply to the objects branch too.
SHARED_FIELDS = {"architecture", "scale", "margin", "levels", "first_level"}
SHARED_FIELDS |= {"network", "normalization", "search", "voting", "strips"}

PositiveInt = Annotated[int, Meta(ge=1)]


class SceneSettings(Section, frozen=True):
    """The ``[scenes]`` table."""

    size: Aligned
    validation: PositiveInt
    degrade_from: int = 0
    kinds: dict[str, Positive] | None = None
    objects_kinds: dict[str, Positive] | None = None

    def get_kinds(self, branch: BranchName) -> dict[str, float] | None:
        """Return the relative frequency of each kind of scene for `branch`."""
        return self.objects_kinds or self.kinds if branch == "objects" else self.kinds


class DatasetSettings(Section, frozen=True, rename={"fraction": "share", "objects_fraction": "objects_share"}):
    """A ``[[folders]]`` table: one labelled data set."""

    path: str
    fraction: Fraction
    objects_fraction: Fraction | None = None
    shows: Literal["rims", "objects", "both"] = "both"
    """What the labels mark: every rim, only the objects' outlines, or objects that have no other rims."""
    loose: bool = False
    label_scale: Positive = 1.0
    backgrounds: bool = False
    """Whether its images without an ellipse also serve as backgrounds of scenes."""

    def get_fraction(self, branch: BranchName) -> float:
        """Return the fraction of `branch`'s samples that come from this data set."""
        if branch == "rims":
            return 0.0 if self.shows == "objects" else self.fraction
        return self.fraction if self.objects_fraction is None else self.objects_fraction

    def adjust_labels(self, sample: Sample, item: Item) -> Sample:
        """Apply these settings, and the scores of `item`'s labels, to its `sample`."""
        salience = np.interp(item.ellipses.scores, SALIENCE_RAMP, (0, 1))
        objectness = salience.copy()
        if self.shows == "rims":
            parent = find_parents(sample.params)
            objectness[parent >= 0] *= 1 - salience[parent[parent >= 0]]
        return sample._replace(
            params=sample.params * [1, 1, self.label_scale, self.label_scale, 1],
            salience=salience,
            objectness=objectness,
            all_rims=self.shows != "objects",
            loose=self.loose,
            rough=self.shows == "both",
        )


class OptimizerSettings(Section, frozen=True, rename={"batch_size": "batch", "learning_rate": "rate"}):
    """The ``[training]`` table."""

    steps: PositiveInt | None = None
    batch_size: PositiveInt = 12
    learning_rate: Positive = 5e-3


class Recipe(Section, frozen=True, rename={"datasets": "folders"}):
    """The tables of a ``recipe.toml``."""

    scenes: SceneSettings
    training: OptimizerSettings
    datasets: tuple[DatasetSettings, ...] = ()
    model: dict[str, Any] = msgspec.field(default_factory=dict)

    def build_config(self, parent: ModelConfig) -> ModelConfig:
        """Apply ``[model]`` to the default branch of `parent`, and ``[model.objects]`` to a second branch."""
        changes = rename_fields(self.model)
        objects_changes, base = changes.pop("objects", None), parent.branches[parent.default_branch]
        default = base.with_changes(**changes)
        if objects_changes is None and len(parent.branches) == 1:
            return ModelConfig({default.name: default})
        objects = parent.branches.get("objects", base.with_changes(rim_votes=False))
        objects = objects.with_changes(**{name: changes[name] for name in SHARED_FIELDS & changes.keys()})
        return ModelConfig({"rims": default, "objects": objects.with_changes(**objects_changes or {})})


class LoadedDataset(NamedTuple):
    """A recipe's data set, split."""

    settings: DatasetSettings
    training: list[Item]
    held_out: list[Item]
    summary: str


def find_recipe(data: Path) -> Path | None:
    """Return the recipe that `data` is or contains, if any."""
    path = data if data.suffix == ".toml" else data / RECIPE_FILE
    return path if path.is_file() else None


def _load_dataset(directory: Path, settings: DatasetSettings) -> LoadedDataset:
    splits = load_splits(directory / settings.path, ("train", "val"))
    items = splits["train"].items
    held_out = splits["val"].items if "val" in splits else items[HELD_OUT_INTERVAL - 1 :: HELD_OUT_INTERVAL]
    held_out = held_out[:MAX_HELD_OUT_COUNT]
    training = [item for item in items if not any(item is other for other in held_out)]
    confident = [replace(x, ellipses=x.ellipses[x.ellipses.scores > np.mean(SALIENCE_RAMP)]) for x in held_out]
    return LoadedDataset(settings, training, confident, splits["train"].summary)


def _iterate_scene_frames(scenes: SyntheticScenes, branch: BranchName) -> Iterator[tuple[Item, Frame]]:
    for name, image, labels in iterate_labeled_scenes(scenes, branch):
        yield Item(name, Path(name), None, labels), Frame(image)


def load_recipe_task(path: Path, parent: ModelConfig, settings: TrainingConfig, on_gpu: bool) -> Task:
    """Load the recipe at `path` and its data, for a model whose settings are otherwise those of `parent`."""
    with wrap_read_errors(path, "a recipe"):
        recipe = parse_section(tomllib.loads(read_text(path)), Recipe)
        config = recipe.build_config(parent)
        for branch in config.branches:
            if (total := sum(dataset.get_fraction(branch) for dataset in recipe.datasets)) > 1 + 1e-9:
                raise EllipseFitError(f"the folders' shares for the {branch} branch add up to {total:g}, over 1")
        if "objects" not in config.branches and any(dataset.shows == "objects" for dataset in recipe.datasets):
            raise EllipseFitError('a folder with shows = "objects" needs the table [model.objects]')
    photos, datasets = load_photos(settings.backgrounds), [_load_dataset(path.parent, x) for x in recipe.datasets]
    for dataset in datasets:
        if dataset.settings.backgrounds:
            empty = (item for item in dataset.training if np.all(item.ellipses.scores <= SALIENCE_RAMP[0]))
            photos += [prepare_background(pixels) for _, pixels in read_items(empty)]
    size, fingerprints = recipe.scenes.size, set()

    def build_branch(branch: BranchName, branch_config: BranchConfig) -> BranchTask:
        with wrap_read_errors(path, "a recipe"):
            kinds = recipe.scenes.get_kinds(branch)
            training = SyntheticScenes(TRAINING_SCENE_COUNT, size, settings.seed, photos, kinds, TRAINING_STREAM)
        validation = SyntheticScenes(recipe.scenes.validation, size, settings.seed, photos, kinds, VALIDATION_STREAM)
        used = [dataset for dataset in datasets if dataset.settings.get_fraction(branch)]
        crops = [Crops(x.training, branch_config, size, x.settings.adjust_labels) for x in used]
        fingerprints.update(*(source.fingerprints for source in crops))
        fractions = [dataset.settings.get_fraction(branch) for dataset in used]
        scene_fraction = max(1 - sum(fractions), 0)
        # On a GPU, the sample pool reuses the scenes.
        window = SceneWindow(training, scene_fraction, 1 if on_gpu else SCENE_REUSE_COUNT)
        held_out = [item for dataset in used for item in dataset.held_out]
        return BranchTask(
            branch_config,
            Mixture([window, *crops], [scene_fraction, *fractions], recipe.scenes.degrade_from),
            partial(_iterate_scene_frames, validation, branch),
            partial(read_item_frames, held_out) if held_out else None,
        )

    branches = {branch: build_branch(branch, branch_config) for branch, branch_config in config.branches.items()}
    lines = [f"{x.settings.fraction:.0%} {x.summary}, with {len(x.held_out)} for validation" for x in datasets]
    return Task(
        branches,
        description="\n  ".join([f"synthetic scenes of {size} px", *lines]),
        fingerprints=frozenset(fingerprints),
        is_recipe=True,
        **msgspec.structs.asdict(recipe.training),
    )
