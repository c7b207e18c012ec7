"""Training on a user's labels, with the settings that the labels imply."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from ellipsefit.config import ALIGNMENT, BranchConfig, ModelConfig
from ellipsefit.data.dataset import Examples, Item, create_in_memory_dataset, crop_to_regions, read_item_frames
from ellipsefit.data.splits import MAX_VALIDATION, MIN_VALIDATION, load_splits, split_train_validation
from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.overlap import find_overlapping_pairs
from ellipsefit.io.files import PathLike
from ellipsefit.io.frame import Frame
from ellipsefit.training.config import TrainingConfig
from ellipsefit.training.crops import MAX_CROP_SIZE, Crops
from ellipsefit.training.initialization import find_parent_branch
from ellipsefit.training.task import BranchTask, Task

MAX_VALIDATION_PIXELS = 25e6  # At the working scale, so that validation takes seconds.
# Targets at the working scale, in pixels: the median major semi-axis, unless that would enlarge the image; the 95th
# percentile of the major semi-axes, if that needs a larger scale; and the 10th percentile of the minor semi-axes.
MEDIAN_AXIS, LARGE_AXIS, THIN_AXIS = 44.0, 88.0, 5.0
MAX_SCALE = 2.0
# The factor within which a parent keeps its scale: if that is 1, and if it was trained at another.
SCALE_TOLERANCE, TRAINED_SCALE_TOLERANCE = 1.13, 1.4
MAX_OVERLAP_IMAGE_COUNT = 2000  # Images whose labels' overlaps are measured.
MARGIN = 16  # Pixels.
CONCENTRIC_FRACTION = 0.03  # Of labels that are concentric with another, above which rims must vote.
LEARNING_RATE = 4e-3
REFINER_WEIGHT = 0.3  # The refiner sees only an outline, which says little about which objects a user means.
FEW_LABEL_IMAGE_COUNT = 10  # Up to this many images with an ellipse, none is held out.
FEW_LABEL_MINUTES = 0.25  # A shorter budget gets the few-label settings, regardless of the number of images.
FEW_LABEL_LEARNING_RATE, FEW_LABEL_BATCH_SIZE, FEW_LABEL_CROP_SIZE = 1e-3, 8, 128
CROP_DIAMETERS = 1.3  # A few-label crop's side, in diameters of the larger labels.
VALIDATION_CONTEXT = 48  # Pixels around a finished region that validation includes.


def _choose_scale(labels: Ellipses, parent: BranchConfig) -> float:
    """Return the resize factor that brings `labels` to the sizes which the network measures best."""
    reduction = min(max(MEDIAN_AXIS / np.median(labels.a), LARGE_AXIS / np.quantile(labels.a, 0.95)), 1)
    scale = min(max(reduction, THIN_AXIS / np.quantile(labels.b, 0.1)), MAX_SCALE)
    tolerance = SCALE_TOLERANCE if parent.scale == 1 else TRAINED_SCALE_TOLERANCE
    return parent.scale if 1 / tolerance < scale / parent.scale < tolerance else float(f"{scale:.2g}")


def _measure_overlaps(label_sets: list[Ellipses]) -> tuple[float, bool]:
    """Return the `max_iou` that each image's labels need, and whether enough are concentric to need rim votes."""
    overlaps, concentric_count, label_count = [np.zeros(1)], 0, sum(map(len, label_sets))
    for labels in label_sets[:MAX_OVERLAP_IMAGE_COUNT]:
        i, j, overlap = find_overlapping_pairs(labels.params, labels.params, 0.1)
        overlaps.append(overlap[i < j])
        distance = np.hypot(*(labels.params[i, :2] - labels.params[j, :2]).T)
        concentric_count += int(((i != j) & (distance < 0.2 * labels.b[i]) & (labels.a[j] < 3 * labels.a[i])).sum())
    # One label in 300 may overlap another by more than detections may.
    descending = np.sort(np.concatenate(overlaps))[::-1]
    max_iou = np.clip(descending[min(label_count // 300, len(descending) - 1)] + 0.12, 0.3, 0.9)
    return round(float(max_iou), 2), concentric_count > CONCENTRIC_FRACTION * label_count


def derive_config(label_sets: list[Ellipses], parent: ModelConfig, has_few_labels: bool = False) -> BranchConfig:
    """Select the branch of `parent` that suits each image's labels, and adapt its settings to them.

    A few labels say little about sizes and overlaps, so with `has_few_labels` the parent keeps most of its settings.
    """
    labels, (max_iou, rim_votes) = Ellipses.concatenate(label_sets), _measure_overlaps(label_sets)
    base = parent.branches[find_parent_branch(parent, "rims" if rim_votes else "objects")]
    config = base.with_changes(
        classes=sorted(map(str, set(labels.classes))),
        margin=base.margin or MARGIN,
        first_level=0,
        rim_votes=rim_votes,
    )
    if has_few_labels:
        return config.with_changes(max_iou=max(base.max_iou, max_iou), refiner_weight=REFINER_WEIGHT)
    scale = _choose_scale(labels, base)
    return config.with_changes(
        scale=scale,
        levels=1 + max(int(np.ceil(np.log2(np.quantile(labels.a, 0.99) * scale / base.search.max_semi_major))), 0),
        search={"level_step": 1},
        max_iou=max_iou,
        max_nesting=1.0,
        concentric_edges=False,
        edge_consistency=False,
    )


def _iterate_finished_regions(items: list[Item]) -> Iterator[tuple[Item, Frame]]:
    for item, frame in read_item_frames(items):
        cropped_item, pixels = crop_to_regions(item, frame.pixels, VALIDATION_CONTEXT)
        yield cropped_item, frame._replace(pixels=pixels)


def _build_few_label_task(items: list[Item], parent: ModelConfig, summary: str) -> Task:
    label_sets = [item.filter_to_regions() for item in items]
    config = derive_config(label_sets, parent, has_few_labels=True)
    nonempty_items = [item for item, labels in zip(items, label_sets, strict=True) if len(labels)]
    side = 2 * CROP_DIAMETERS * np.quantile(Ellipses.concatenate(label_sets).a, 0.9) * config.scale
    max_size = int(np.clip(np.ceil(side / ALIGNMENT) * ALIGNMENT, FEW_LABEL_CROP_SIZE, MAX_CROP_SIZE))
    crops = Crops(items, config, max_size=max_size)
    validation = partial(_iterate_finished_regions, nonempty_items[:FEW_LABEL_IMAGE_COUNT])
    return Task(
        {config.name: BranchTask(config, crops, validation)},
        FEW_LABEL_LEARNING_RATE,
        FEW_LABEL_BATCH_SIZE,
        description=f"{len(items)} images, with none held out\n  {summary}",
        fingerprints=frozenset(crops.fingerprints),
        has_few_labels=True,
    )


def _limit_validation_items(items: list[Item], scale: float, seed: int) -> list[Item]:
    """Sample as many of `items` as can be validated in seconds."""
    order = np.random.default_rng(seed).permutation(len(items))[:MAX_VALIDATION]
    selected: list[Item] = []
    pixel_count = 0.0
    for item, frame in read_item_frames(items[index] for index in order):
        if pixel_count < MAX_VALIDATION_PIXELS or len(selected) < MIN_VALIDATION:
            selected.append(item)
            pixel_count += frame.size[0] * frame.size[1] * scale**2
    return sorted(selected, key=Item.get_sort_key)


def load_labelled_task(
    data: PathLike | Examples,
    validation_data: Examples | None,
    parent: ModelConfig,
    settings: TrainingConfig,
    is_built_in: bool,
) -> Task:
    """Load a data set as a task. Every image is read once, so that a bad one stops the run before it starts."""
    if isinstance(data, str | os.PathLike):
        datasets = list(load_splits(Path(data), ("train", "val"), settings.labels, settings.class_field).values())
    else:
        datasets = [create_in_memory_dataset(data, "data")]
    if validation_data is not None:
        datasets = [datasets[0], create_in_memory_dataset(validation_data, "validation")]
    items = datasets[0].items
    nonempty_count = sum(len(item.filter_to_regions()) > 0 for item in items)
    is_short = (settings.minutes or np.inf) <= FEW_LABEL_MINUTES
    if nonempty_count and not datasets[1:] and (nonempty_count <= FEW_LABEL_IMAGE_COUNT or is_short):
        return _build_few_label_task(items, parent, datasets[0].summary)
    training, validation = (items, datasets[1].items) if datasets[1:] else split_train_validation(items, settings.seed)
    if not all(any(len(item.filter_to_regions()) for item in split) for split in (training, validation)):
        raise EllipseFitError(f"{datasets[-1].summary}: training and validation each need an image with an ellipse")
    config = derive_config([item.filter_to_regions() for item in training], parent)
    if is_built_in and not config.rim_votes:  # A user's own parent keeps its weight.
        config = config.with_changes(refiner_weight=REFINER_WEIGHT)
    validation, crops = _limit_validation_items(validation, config.scale, settings.seed), Crops(training, config)
    description = f"{len(training)} images at scale {config.scale:g}, with {len(validation)} for validation"
    return Task(
        {config.name: BranchTask(config, crops, partial(_iterate_finished_regions, validation))},
        LEARNING_RATE,
        description="\n  ".join([description, *dict.fromkeys(dataset.summary for dataset in datasets)]),
        fingerprints=frozenset(crops.fingerprints),
    )
