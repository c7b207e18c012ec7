"""The conventional directory names of a dataset."""

from pathlib import Path

MASK_DIRECTORIES = ("masks", "labels", "annotations")
SPLIT_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def get_split_name(directory_name: str) -> str:
    """Return train, val or test for a directory name such as ``Validation`` or ``train2017``; otherwise ``""``."""
    return SPLIT_NAMES.get(directory_name.lower().rstrip("0123456789"), "")


def find_split_directories(root: Path) -> list[Path]:
    """List the subdirectories of `root` that are named after a split."""
    return [root / name for name in SPLIT_NAMES if (root / name).is_dir()]
