"""A directory's labels, finished regions, rejected suggestions and class order, saved at every edit."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from ellipsefit.data.dataset import create_items
from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import wrap_read_errors, write_text
from ellipsefit.labels import Labels, read_labels, write_labels
from ellipsefit.labels.reader import is_result
from ellipsefit.labels.recognition import find_label_sources
from ellipsefit.labels.regions import (
    LABELLER_FILE_NAMES,
    REGIONS_FILE,
    find_labeller_file,
    has_regions,
    validate_regions,
    write_regions,
)

REJECTED_FILE, CLASSES_FILE = ".rejected.csv", ".classes.json"
MATCH_TOLERANCE = 1e-3  # Pixels or radians. It exceeds the rounding error of a saved label.
type Coordinate = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
type SemiAxis = Annotated[float, msgspec.Meta(ge=0.01, le=1e6)]
type Regions = list[tuple[Coordinate, Coordinate, Coordinate, Coordinate]] | None


class ConflictError(EllipseFitError):
    """An edit was based on a state that is no longer the saved one."""


class Shape(msgspec.Struct, rename="camel"):
    """The JSON form of an ellipse."""

    cx: Coordinate
    cy: Coordinate
    a: SemiAxis
    b: SemiAxis
    theta: Coordinate
    class_name: str = ""

    def to_ellipses(self) -> Ellipses:
        """Convert to an `Ellipses` with one row."""
        return Ellipses.from_params([self.cx, self.cy, self.a, self.b, self.theta], classes=[self.class_name.strip()])


def to_shapes(ellipses: Ellipses) -> list[Shape]:
    """Convert `ellipses` to their JSON form."""
    rows = zip(ellipses.params.tolist(), ellipses.classes, strict=True)
    return [Shape(cx, cy, a, b, theta, class_name) for (cx, cy, a, b, theta), class_name in rows]


type Changes = list[tuple[Shape | None, Shape | None]]


class Edit(msgspec.Struct):
    """A change to one frame, as (before, after) pairs. Swapping each pair undoes it."""

    labels: Changes = []
    rejected: Changes = []
    regions: tuple[Regions, Regions] | None = None


class Annotations(NamedTuple):
    """The user's annotations of one frame."""

    labels: Ellipses = Ellipses.empty()
    regions: np.ndarray | None = np.zeros((0, 4))
    """The finished rectangles as (K, 4) left, top, right, bottom; None if the whole frame is finished."""
    rejected: Ellipses = Ellipses.empty()

    @property
    def region_list(self) -> Regions:
        """The JSON form of `regions`."""
        return None if self.regions is None else [tuple(sides) for sides in self.regions.tolist()]

    @property
    def has_finished_area(self) -> bool:
        """Whether the frame is finished as a whole or in some region."""
        return self.regions is None or len(self.regions) > 0


def _find_index(ellipses: Ellipses, query: Ellipses, excluded_indices: set[int]) -> int | None:
    """Return the first index of `ellipses`, outside `excluded_indices`, that equals the single row of `query`."""
    is_equal = (abs(ellipses.params - query.params).max(1) < MATCH_TOLERANCE) & (ellipses.classes == query.classes)
    return next((index for index in np.flatnonzero(is_equal).tolist() if index not in excluded_indices), None)


def _apply_changes(ellipses: Ellipses, changes: Changes, deleted: list[Ellipses]) -> Ellipses:
    """Return `ellipses` after `changes`. Removed rows go to `deleted`, from which an undo restores their columns."""
    params, classes = ellipses.params.copy(), ellipses.classes.copy()
    changed_indices: set[int] = set()
    is_kept, added = np.ones(len(ellipses), bool), []
    for pair in changes:
        old, new = (None if shape is None else shape.to_ellipses() for shape in pair)
        if old is not None:
            if (index := _find_index(ellipses, old, changed_indices)) is None:
                raise ConflictError("another tab or program has changed that ellipse; its current state is shown")
            changed_indices.add(index)
            if new is None:
                is_kept[index] = False
                deleted += [ellipses[index]] if ellipses.data else []
            else:
                params[index], classes[index] = new.params[0], new.classes[0]
        elif new is not None and _find_index(ellipses, new, changed_indices) is None:  # Two tabs may add one ellipse.
            added.append(next((row for row in deleted if _find_index(row, new, set()) == 0), new))
    return Ellipses.concatenate([replace(ellipses, params=params, classes=classes)[is_kept], *added])


def _apply_rejections(rejected: Ellipses, changes: Changes) -> Ellipses:
    """Return `rejected` after `changes`. It is a set, so removing an absent ellipse is no conflict."""
    applicable = [
        (old, new) for old, new in changes if old is None or _find_index(rejected, old.to_ellipses(), set()) is not None
    ]
    return _apply_changes(rejected, applicable, [])


class LabelStore:
    """The annotations of a directory. The files are authoritative: they are reloaded if another program edits them."""

    def __init__(self, directory: Path, label_file: str | None, class_field: str | None) -> None:
        self.directory, self._label_file, self._class_field = directory, label_file, class_field
        self.revision, self._lock = 0, RLock()
        self.edit_revisions: dict[str, int] = {}
        """The revision at which this store last edited each frame."""
        self._deleted: dict[str, list[Ellipses]] = {}
        if (directory / REGIONS_FILE).exists() and not has_regions(directory):
            raise EllipseFitError(f"{directory / REGIONS_FILE}: this name is reserved for finished regions; rename it")
        if label_file and (saved_path := find_labeller_file(directory)) not in (None, directory / label_file):
            raise EllipseFitError(f"{saved_path}: it holds the edited labels; omit `labels=` {label_file}")
        self._load_files()
        self._class_order: list[str] = []
        if (path := directory / CLASSES_FILE).exists():
            with wrap_read_errors(path, "a JSON list of class names"):
                self._class_order = msgspec.json.decode(path.read_bytes(), type=list[str])

    def _read_signature(self) -> list[tuple[int, ...]]:
        paths = [self.directory / name for name in (*LABELLER_FILE_NAMES, REGIONS_FILE)]
        return [(status.st_mtime_ns, status.st_size) for status in (path.stat() for path in paths if path.exists())]

    def _read_labels(self) -> Labels | None:
        """Read the directory's labels, if any. Detection results count only if the user has chosen them."""
        if find_labeller_file(self.directory) is None:
            if self._label_file:
                return read_labels(self.directory / self._label_file, class_field=self._class_field)
            if all(source.is_blank for source in find_label_sources(self.directory)[0]):
                return None
        labels = read_labels(self.directory, class_field=self._class_field)
        return None if is_result(labels) and labels.files[0].name not in LABELLER_FILE_NAMES else labels

    def _load_files(self) -> None:
        signature, labels = self._read_signature(), self._read_labels()
        default_path, fallback_path = (self.directory / name for name in LABELLER_FILE_NAMES)
        # Where several files name one image, only the first one's rows are read.
        is_rewritable = (
            labels is not None
            and labels.format == "csv"
            and not (labels.is_abridged or is_result(labels))
            and labels.files[0] == default_path
        )
        annotations = {}
        for item in create_items(labels, self.directory, allow_missing=True) if labels else []:
            ellipses = item.ellipses
            if np.isfinite(ellipses.std).any():  # A detector's measurements do not apply to editable labels.
                ellipses = Ellipses(ellipses.params, classes=ellipses.classes, data=ellipses.data)
            annotations[item.key] = Annotations(ellipses, item.regions)
        if (self.directory / REJECTED_FILE).exists():
            for key, rejected in read_labels(self.directory / REJECTED_FILE).items():
                annotations[key] = annotations.get(key, Annotations())._replace(rejected=rejected)
        use_fallback = fallback_path.exists() or (default_path.exists() and not is_rewritable)
        self.path, self.summary = fallback_path if use_fallback else default_path, labels and labels.summary()
        self._annotations, self._signature, self.revision = annotations, signature, self.revision + 1

    def get_annotations(self) -> dict[str, Annotations]:
        """Return the annotations by frame key. An edit replaces the dictionary, so it is a consistent snapshot."""
        with self._lock:
            if self._signature != self._read_signature():
                self._load_files()
            return self._annotations

    def __getitem__(self, key: str) -> Annotations:
        return self.get_annotations().get(key, Annotations())

    def get_class_names(self) -> list[str]:
        """Return the class names in their saved order, followed by any others that labels have."""
        names = {name for annotations in self.get_annotations().values() for name in annotations.labels.classes}
        return list(dict.fromkeys([*self._class_order, *sorted(names - {""})]))

    def add_class_names(self, names: Iterable[str]) -> None:
        """Append `names` to the saved class order, which fixes each class's color and key."""
        with self._lock:
            order = list(dict.fromkeys([*self.get_class_names(), *filter(None, names)]))
            if order != self._class_order:
                write_text(self.directory / CLASSES_FILE, msgspec.json.encode(order).decode())
                self._class_order = order

    def apply_edit(self, key: str, edit: Edit) -> None:
        """Apply `edit` to the frame `key` and save it. On an error the store is unchanged."""
        with self._lock:
            before = self[key]
            after = before._replace(
                labels=_apply_changes(before.labels, edit.labels, self._deleted.setdefault(key, [])),
                rejected=_apply_rejections(before.rejected, edit.rejected),
            )
            if edit.regions:
                old, new = edit.regions
                if old != before.region_list:
                    raise ConflictError("another tab or program has changed the finished regions; they are shown")
                after = after._replace(regions=None if new is None else validate_regions(np.array(new, float)))
            self._save_files(self._annotations | {key: after}, key, with_rejected=bool(edit.rejected))
            self.edit_revisions[key] = self.revision

    def _save_files(self, annotations: dict[str, Annotations], edited_key: str, with_rejected: bool) -> None:
        items = sorted(annotations.items())
        labels = {key: entry.labels for key, entry in items if len(entry.labels) or entry.has_finished_area}
        regions = {key: entry.regions for key, entry in annotations.items() if entry.regions is not None}
        # An image that only the label file lists is finished. In this order, a crash finishes none by mistake.
        writers: list[Callable[[], object]] = [
            lambda: write_regions(self.directory, regions),
            lambda: write_labels(self.path, labels),
        ]
        for write_file in writers if edited_key in regions else writers[::-1]:
            write_file()
        if with_rejected:
            write_labels(self.directory / REJECTED_FILE, {key: entry.rejected for key, entry in items})
        self._annotations, self._signature, self.revision = annotations, self._read_signature(), self.revision + 1
