"""The training, validation and test splits of a dataset."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ellipsefit.data.dataset import Item, LabeledDataset, load_dataset
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.tables import group_indices_by_key
from ellipsefit.labels.layout import MASK_DIRECTORIES, find_split_directories, get_split_name
from ellipsefit.labels.regions import REGIONS_FILE, has_regions

VALIDATION_FRACTION = 0.15
MIN_VALIDATION, MAX_VALIDATION = 4, 150  # Images. The minimum is capped at a quarter of a small dataset.


def find_splits(
    path: Path, labels: str | None = None, class_field: str | None = None
) -> dict[str, Callable[[], LabeledDataset]]:
    """Return a loader for each of train, val and test that the dataset has. Without splits, all of it is train."""
    if not path.exists():
        raise EllipseFitError(f"{path}: no such file or directory")
    path = path.parent if path.suffix.lower() in (".yaml", ".yml") else path
    for root in (path, *(path / name for name in MASK_DIRECTORIES)):  # YOLO has labels/train beside images/train.
        directories = {get_split_name(directory.name): directory for directory in find_split_directories(root)[::-1]}
        if "train" in directories:
            if has_regions(path):
                raise EllipseFitError(
                    f"{path / REGIONS_FILE}: move it beside its labels, such as to {directories['train']}"
                )
            return {
                name: partial(load_dataset, directory, labels, class_field) for name, directory in directories.items()
            }
    dataset = load_dataset(path, labels, class_field)
    names = [get_split_name(item.key.partition("/")[0]) if "/" in item.key else "" for item in dataset.items]
    names = names if all(names) and "train" in names else ["train"] * len(names)
    return {
        name: partial(replace, dataset, items=[dataset.items[index] for index in indices])
        for name, indices in group_indices_by_key(names).items()
    }


def load_splits(
    path: Path, split_names: Sequence[str], labels: str | None = None, class_field: str | None = None
) -> dict[str, LabeledDataset]:
    """Load those of `split_names` that the dataset has."""
    loaders = find_splits(path, labels, class_field)
    return {name: loaders[name]() for name in split_names if name in loaders}


def split_train_validation(items: list[Item], seed: int) -> tuple[list[Item], list[Item]]:
    """Split `items` at random into training and validation items, stratified by whether they have objects.

    The frames of a file stay in one split, unless fewer than two files have objects.
    """
    indices_by_file = group_indices_by_key([str(item.path) for item in items])
    groups = [[items[index] for index in indices] for indices in indices_by_file.values()]
    if sum(map(_has_objects, groups)) < 2:
        groups = [[item] for item in items]
    groups = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    training: list[Item] = []
    validation: list[Item] = []
    for has_objects in (True, False):
        stratum = [group for group in groups if _has_objects(group) == has_objects]
        total = sum(map(len, stratum))
        target = min(max(round(VALIDATION_FRACTION * total), min(MIN_VALIDATION, (total + 2) // 4)), MAX_VALIDATION)
        # Groups larger than the target sort last, and the last group is always used for training.
        stratum.sort(key=lambda group: max(len(group), target))
        count = 0
        for group in stratum:
            is_validation = count < target and group is not stratum[-1] and (not count or len(group) <= target)
            (validation if is_validation else training).extend(group)
            count += is_validation * len(group)
    return training, validation


def _has_objects(items: list[Item]) -> bool:
    return any(len(item.filter_to_regions()) for item in items)
