"""The data that label readers produce, and that label writers consume."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from ellipsefit.ellipses import DEFAULT_CLASS, Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import unescape_file_name
from ellipsefit.io.frame import Scale
from ellipsefit.io.tables import group_indices_by_key
from ellipsefit.labels.index import ImageIndex
from ellipsefit.labels.shapes import is_axis_aligned_box, polygons_to_params

HALF_PIXEL = np.array([0.5, 0.5, 0, 0, 0])  # Added to parameters, it moves the origin to the corner of the image.
MIN_SEMI_AXIS = 1e-3  # Pixels. A smaller shape has no area.
PIXEL_SIZE_UNIT_MESSAGE = "`pixel_size=` and `unit=` go together, such as 0.05 and mm"


class Record(NamedTuple):
    """The ellipses of one image or frame, as a writer receives them."""

    key: str
    ellipses: Ellipses
    size: tuple[int, int] = (0, 0)
    """The image's width and height in pixels; 0 if unknown."""
    cells: Mapping[str, Sequence[Any]] = MappingProxyType({})
    """Further columns of the native formats, with one value per output row. They override those of `ellipses`."""
    pixel_size: float | None = None
    """This image's pixel size, in ``Columns.unit``."""
    directory_name: str = ""
    """The name of the directory to which `key` is relative."""

    def get_class_names(self) -> list[str]:
        """Return the class of each ellipse, with `DEFAULT_CLASS` where it has none."""
        return [str(name) or DEFAULT_CLASS for name in self.ellipses.classes]


@dataclass(frozen=True)
class Columns:
    """The columns of an output file, beyond the base columns."""

    pixel_size: float | None = None
    unit: str | None = None
    """The unit of the calibrated columns, which are written only if it is set."""
    extra: tuple[str, ...] = ()
    """Names from ``Ellipses.columns`` or ``Record.cells``, or ``"inliers"``."""
    classes: Sequence[str] = ()
    """The order in which classes are numbered."""
    metadata: tuple[str, ...] | None = None
    """A subset of ``native.METADATA_COLUMNS``. None means all of them."""

    def __post_init__(self) -> None:
        if self.pixel_size is not None and not 0 < self.pixel_size < math.inf:
            raise EllipseFitError(f"`pixel_size=` must be more than 0, not {self.pixel_size}")
        if (self.pixel_size is not None and not self.unit) or self.unit == "std":
            raise EllipseFitError(PIXEL_SIZE_UNIT_MESSAGE)

    def resolve_pixel_size(self, scale: Scale | None) -> float | None:
        """Return `pixel_size`, or else a frame's `scale` in `unit` if its pixels are square."""
        return self.pixel_size or (scale.to_unit(self.unit) if scale and scale.is_square and self.unit else None)


class Labels(dict[str, Ellipses]):
    """Ellipses by image name. The key of frame N of a file is ``name#N``.

    Attributes
    ----------
    format : the name of the format that was read.
    files : the files that were read.
    skipped : the number of shapes that were not read, by kind.
    incomplete : the keys of the images with a skipped shape.
    is_abridged : whether a CSV file has text that writing these labels would lose.
    classes : the class names in order, if the format numbers them.
    sizes : the width and height of each image, where the labels state them.
    origins : the file, and the row if there is one, that first names each image.
    """

    def __init__(self, format: str) -> None:
        super().__init__()
        self.format = format
        self.files: list[Path] = []
        self.skipped: Counter[str] = Counter()
        self.incomplete: set[str] = set()
        self.is_abridged = False
        self.classes: list[str] = []
        self.sizes: dict[str, tuple[int, int]] = {}
        self.origins: dict[str, str] = {}

    def merge_missing(self, other: Labels, prefix: str = "") -> Labels:
        """Add the images of `other`, with `prefix` before their keys, unless they are present. Return `self`."""
        new_keys = [key for key in other if prefix + key not in self]
        self.update({prefix + key: other[key] for key in new_keys})
        self.sizes |= {prefix + key: other.sizes[key] for key in new_keys if key in other.sizes}
        self.origins |= {prefix + key: other.origins[key] for key in new_keys if key in other.origins}
        self.incomplete |= {prefix + key for key in other.incomplete}
        self.files += other.files
        self.classes = self.classes or other.classes
        self.is_abridged |= other.is_abridged
        if new_keys:
            self.skipped += other.skipped
        return self

    def with_prefix(self, prefix: str) -> Labels:
        """Return a copy with `prefix` before each key."""
        return Labels(self.format).merge_missing(self, prefix)

    def summary(self) -> str:
        """Return one line with the counts of shapes that were read and skipped."""
        skipped = ", ".join(f"{count} x {kind}" for kind, count in self.skipped.most_common())
        description = f"{sum(map(len, self.values()))} shapes on {len(self)} images ({self.format})"
        return f"{description}; skipped {skipped}" if skipped else description


class Collector:
    """Accumulates the shapes of one or more label files. A shape belongs to the image of the last `select_image`.

    Attributes
    ----------
    file : the file that is being read.
    stem : its path relative to the label directory, without the suffix.
    cache : data that a format's reader reuses across files.
    """

    def __init__(self, format: str, images: ImageIndex, class_field: str | None) -> None:
        self.images, self.class_field = images, class_field
        self.file, self.stem = Path(), ""
        self.cache: dict[object, Any] = {}
        self.labels = Labels(format)
        self._key = ""
        self._ellipses: dict[str, list[Ellipses]] = {}
        self._attributes: list[tuple[str, str, float]] = []
        self._params: list[Sequence[float] | np.ndarray] = []
        self._polygons: dict[int, list[np.ndarray]] = {}

    def select_image(self, key: str, size: Sequence[float | str | None] = (), row: int | None = None) -> None:
        """Select the image `key`, with an optional width and height. It is listed even if it gets no shape."""
        self._key = key = unescape_file_name(key)
        self._ellipses.setdefault(key, [])
        self.labels.origins.setdefault(key, str(self.file) if row is None else f"{self.file}: row {row}")
        if size and all(size):
            self.labels.sizes[key] = int(float(size[0] or 0)), int(float(size[1] or 0))

    def add_ellipses(self, ellipses: Ellipses) -> None:
        """Add `ellipses` unchanged."""
        self._ellipses[self._key].append(ellipses)

    def add_ellipse(self, params: Sequence[float] | np.ndarray, class_name: str = "", score: float = 1.0) -> None:
        """Add (5,) `params` whose origin is the corner of the image, as in annotation tools."""
        self._attributes.append((self._key, str(class_name), score))
        self._params.append(params)

    def add_polygon(
        self, parts: Sequence[Sequence[float] | np.ndarray] | np.ndarray, class_name: str = "", score: float = 1.0
    ) -> None:
        """Add the ellipse of one object, whose `parts` are polygons with the corner of the image as their origin."""
        polygons = [np.array(part, float).reshape(-1, 2) for part in parts]
        if len(polygons) == 1 and is_axis_aligned_box(polygons[0]):
            return self.skip_shape("box")
        self._polygons[len(self._params)] = polygons
        self.add_ellipse([np.nan] * 5, class_name, score)

    def skip_shape(self, kind: str) -> None:
        """Count a shape that marks an object but determines no ellipse."""
        self.labels.skipped[kind] += 1
        self.labels.incomplete.add(self._key)

    def build_labels(self) -> Labels:
        """Convert all shapes to ellipses, in one batch."""
        params = np.array(self._params, float).reshape(-1, 5)
        params[list(self._polygons)] = polygons_to_params(list(self._polygons.values()))
        has_area = np.isfinite(params).all(1) & (params[:, 2:4].min(1) > MIN_SEMI_AXIS)
        self.labels.skipped += Counter({"shape with no area": int((~has_area).sum())})
        keys, class_names, scores = np.array(self._attributes, object).reshape(-1, 3)[has_area].T
        ellipses = Ellipses.from_params(params[has_area] - HALF_PIXEL, scores, classes=class_names)
        for key, indices in group_indices_by_key(keys).items():
            self._ellipses[key].append(ellipses[indices])
        for key, parts in self._ellipses.items():
            self.labels[key] = parts[0] if len(parts) == 1 else Ellipses.concatenate(parts)
        return self.labels
