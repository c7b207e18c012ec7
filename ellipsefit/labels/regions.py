"""The fully labelled rectangles of partly labelled images."""

import csv
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import read_text, unescape_file_name, wrap_read_errors, write_text_atomically
from ellipsefit.io.tables import escape_cell, find_header, group_indices_by_key, parse_table
from ellipsefit.labels import native_csv, via
from ellipsefit.labels.index import parse_frame_key

REGIONS_FILE = "regions.csv"
SIDES = ("left", "top", "right", "bottom")
# The labeller saves to the second name if it cannot rewrite a file of the first name without loss.
LABELLER_FILE_NAMES = ("labels.csv", "ellipsefit-labels.csv")


def _is_header(names: list[str]) -> bool:
    return {"image", *SIDES} <= set(names)


def has_regions(directory: Path) -> bool:
    """Whether `directory` has a regions file. Raise an error if that file holds neither regions nor labels."""
    path = directory / REGIONS_FILE
    if not path.is_file():
        return False
    with wrap_read_errors(path, "finished regions"):
        text = read_text(path)
        if find_header(text, _is_header):
            return True
        if native_csv.is_csv(text) or via.is_csv(text):
            return False
        raise EllipseFitError(
            f"it needs the columns image, {', '.join(SIDES)}; if it does not list finished regions, rename the file"
        )


def find_labeller_file(directory: Path) -> Path | None:
    """Return the label file to which the regions of `directory` belong. It supersedes the other label files there."""
    paths = [directory / name for name in LABELLER_FILE_NAMES if (directory / name).is_file()]
    return paths[-1] if paths and has_regions(directory) else None


def read_regions(directory: Path) -> dict[str, np.ndarray]:
    """Read the (K, 4) rectangles of each image that the regions file names. K is 0 for a row without sides."""
    if not has_regions(directory):
        return {}
    with wrap_read_errors(directory / REGIONS_FILE, "finished regions"):
        text = read_text(directory / REGIONS_FILE)
        table = parse_table(text, *find_header(text, _is_header) or (0, ","))
        rectangles = table.parse_numbers(SIDES)
        is_blank = np.isnan(rectangles).all(1)
        table.check_rows(is_blank | _has_area(rectangles), "a region needs left < right and top < bottom")
        groups = group_indices_by_key(list(map(unescape_file_name, native_csv.parse_frame_keys(table))))
    return {key: rectangles[rows[~is_blank[rows]]] for key, rows in groups.items()}


def write_regions(directory: Path, regions: Mapping[str, np.ndarray]) -> None:
    """Write the regions file that `read_regions` reads."""
    with write_text_atomically(directory / REGIONS_FILE) as file:
        writer = csv.writer(file)
        writer.writerow(["image", "frame", *SIDES])
        for key, rectangles in regions.items():
            image, frame = parse_frame_key(key)
            writer.writerows([escape_cell(image), frame, *sides] for sides in rectangles.tolist() or [[None] * 4])


def _has_area(rectangles: np.ndarray) -> np.ndarray:
    """Whether each of (K, 4) `rectangles` is finite, with left < right and top < bottom."""
    return np.isfinite(rectangles).all(1) & (rectangles[:, 2:] > rectangles[:, :2]).all(1)


def validate_regions(rectangles: np.ndarray) -> np.ndarray:
    """Validate (4,) or (K, 4) `rectangles`, and return them as (K, 4)."""
    if (rectangles.size and rectangles.shape[-1:] != (4,)) or not _has_area(rectangles.reshape(-1, 4)).all():
        raise EllipseFitError("regions must be rows of left, top, right, bottom, with left < right and top < bottom")
    return rectangles.reshape(-1, 4)


def compute_region_mask(params: np.ndarray, rectangles: np.ndarray | None) -> np.ndarray:
    """Whether the center of each of (N, 5) `params` is in any of (K, 4) `rectangles`. None is the whole image."""
    if rectangles is None:
        return np.ones(len(params), bool)
    centers = params[:, None, :2]
    is_within = (centers >= rectangles[:, :2]) & (centers <= rectangles[:, 2:])
    return (is_within[..., 0] & is_within[..., 1]).sum(1) > 0


def crop_region(image: np.ndarray, region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Copy the pixels in the (4,) `region`, at least one, and return them with the (x, y) of the first."""
    left, top, right, bottom = region.reshape(2, 2).round().clip(0, np.array(image.shape[1::-1]) - 1).astype(int).flat
    return image[top : bottom + 1, left : right + 1].copy(), np.array([left, top])
