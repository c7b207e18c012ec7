"""Datasets: images paired with their labels and finished regions."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ellipsefit.ellipses import Ellipses, convert_to_array
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.conversions import make_translation
from ellipsefit.io.files import wrap_read_errors
from ellipsefit.io.frame import Frame
from ellipsefit.io.images import ImageLike, iter_frames, read_frame, read_image
from ellipsefit.labels import Labels, read_labels
from ellipsefit.labels.index import ImageIndex, format_frame_key, parse_frame_key
from ellipsefit.labels.regions import (
    REGIONS_FILE,
    compute_region_mask,
    crop_region,
    find_labeller_file,
    read_regions,
    validate_regions,
)

type Examples = Iterable[tuple[ImageLike, Ellipses] | tuple[ImageLike, Ellipses, ArrayLike]]
"""In-memory images, each with its ellipses or their (N, 5) parameters, and optionally its (K, 4) finished regions."""

type ItemsByFrame = dict[tuple[str, int], Item]
"""By image name and frame index, which is 0 for a single image."""


@dataclass(frozen=True)
class Item:
    """An image, or one frame of a file, with its labels."""

    key: str
    path: Path
    frame: int | None
    ellipses: Ellipses
    size: tuple[int, int] | None = None
    """Width and height, if the label file states them."""
    pixels: np.ndarray | None = None
    """The image, if it was given in memory."""
    regions: np.ndarray | None = None
    """(K, 4) left, top, right and bottom of the fully labelled rectangles; None for the whole image."""
    has_skipped_shapes: bool = False
    """Whether the label file has a shape on it that determines no ellipse. Such an item has no finished region."""

    def filter_to_regions(self, ellipses: Ellipses | None = None) -> Ellipses:
        """Select the `ellipses`, by default the labels, whose centers lie in `regions`."""
        ellipses = self.ellipses if ellipses is None else ellipses
        return ellipses if self.regions is None else ellipses[compute_region_mask(ellipses.params, self.regions)]

    def get_sort_key(self) -> tuple[Path, int]:
        """Return a key that orders items so that each file is decoded once."""
        return self.path, self.frame or 0


@dataclass(frozen=True)
class LabeledDataset:
    """The labelled images of a directory."""

    items: list[Item]
    files: list[Path]
    """The label files and the images."""
    summary: str
    """One line with the counts of what was read and what was left out."""


def compute_fingerprint(pixels: np.ndarray) -> str:
    """Hash a `read_image` result, to identify an image regardless of its path."""
    return hashlib.sha256(repr(pixels.shape).encode() + np.ascontiguousarray(pixels).data).hexdigest()[:16]


def create_in_memory_dataset(examples: Examples, name: str) -> LabeledDataset:
    """Create a dataset from `examples`. Errors quote the parameter `name`."""
    items = []
    for index, example in enumerate(examples if isinstance(examples, Iterable) else [examples]):
        try:
            if not isinstance(example, tuple | list) or len(example) not in (2, 3):
                raise EllipseFitError("it must be a pair (image, ellipses), or (image, ellipses, regions)")
            pixels, ellipses, key = read_image(example[0]), Ellipses.of(example[1]), f"{name}-{index:06}"
            regions = validate_regions(convert_to_array(example[-1], "regions")) if len(example) == 3 else None
        except EllipseFitError as error:
            raise EllipseFitError(f"example {index} of `{name}=`: {error}") from None
        if regions is None or len(regions):
            items.append(Item(key, Path(key), None, ellipses[ellipses.valid], pixels=pixels, regions=regions))
    if not items:
        raise EllipseFitError(f"`{name}=` holds no example")
    shape_count = sum(len(item.ellipses) for item in items)
    return LabeledDataset(items, [], f"{shape_count} shapes on {len(items)} images in memory")


def split_by_region(item: Item) -> list[Item]:
    """Return a copy of `item` for each of its regions; `item` itself if the whole image is labelled."""
    return [item] if item.regions is None else [replace(item, regions=region[None]) for region in item.regions]


def crop_to_regions(item: Item, pixels: np.ndarray, context: float = 0) -> tuple[Item, np.ndarray]:
    """Crop `item` and its `pixels` to the bounding box of its regions, plus a margin of `context` pixels."""
    if item.regions is None:
        return item, pixels
    box = np.concatenate([item.regions[:, :2].min(0) - context, item.regions[:, 2:].max(0) + context])
    pixels, corner = crop_region(pixels, box)
    ellipses = item.ellipses.transform(make_translation(-corner))
    return replace(item, ellipses=ellipses, regions=item.regions - np.tile(corner, 2)), pixels


def read_item_frames(items: Iterable[Item]) -> Iterator[tuple[Item, Frame]]:
    """Yield each item with its frame. Consecutive items of one file share a single decoding pass."""
    for path, group in groupby(items, lambda item: item.path):
        frames = enumerate(iter_frames(path))
        cache: dict[int | None, Frame | None] = {}
        for item in sorted(group, key=lambda item: item.frame or 0):
            if item.pixels is not None:
                yield item, read_frame(item.pixels, item.pixels.size)
                continue
            if item.frame not in cache:  # The regions of one frame may be separate items.
                matches = (frame for index, frame in frames if index == item.frame)
                cache = {item.frame: read_frame(path) if item.frame is None else next(matches, None)}
            if (frame := cache[item.frame]) is None:
                raise EllipseFitError(f"{path}: it has labels for frame {item.frame}, but fewer frames")
            if item.size and item.size != frame.size:
                raise EllipseFitError(
                    "{}: it is {} x {} pixels, but was labelled at {} x {}".format(path, *frame.size, *item.size)
                )
            yield item, frame


def read_items(items: Iterable[Item]) -> Iterator[tuple[Item, np.ndarray]]:
    """Yield each item with its pixels."""
    return ((item, frame.pixels) for item, frame in read_item_frames(items))


def _resolve_key(key: str, index: ImageIndex, allow_missing: bool) -> tuple[str, int | None]:
    """Resolve `key` to a name in `index` and a frame. If `allow_missing`, an unknown name is returned unchanged."""
    name, frame = parse_frame_key(key)
    if not (match := index.find_image(name)) and not allow_missing:
        raise EllipseFitError(f"the image {name!r} is not in {index.directory}")
    return match or name, frame


def _assign_regions(items: ItemsByFrame, directory: Path, index: ImageIndex, allow_missing: bool) -> None:
    """Set the `regions` of `items` from the regions file of `directory`."""
    labelled_names = {name for name, _ in items}
    for key, regions in read_regions(directory).items():
        with wrap_read_errors(directory / REGIONS_FILE, "finished regions"):
            name, frame = _resolve_key(key, index, allow_missing)
            item = items.get((name, frame or 0))
            if item is None and name in labelled_names and len(regions) and not allow_missing:
                raise EllipseFitError(
                    f"it has regions for frame {frame or 0} of {name!r}, which the labels do not name"
                )
        if item and not item.has_skipped_shapes:  # Two spellings of a name add up.
            items[name, frame or 0] = replace(
                item, regions=regions if item.regions is None else np.vstack([item.regions, regions])
            )


def create_items(labels: Labels, source: Path, allow_missing: bool = False) -> list[Item]:
    """Pair the `labels` of the file or directory `source` with their images and regions, unfinished images included."""
    index = ImageIndex.from_label_path(source)
    items: ItemsByFrame = {}
    for key, ellipses in labels.items():
        try:
            name, frame = _resolve_key(key, index, allow_missing)
            if (name, frame or 0) in items:
                raise EllipseFitError(f"the image {name!r} is listed under two names")
        except EllipseFitError as error:
            raise EllipseFitError(f"{labels.origins[key]}: {error}") from None
        has_skipped_shapes = key in labels.incomplete
        items[name, frame or 0] = Item(
            format_frame_key(name, frame),
            index.directory / name,
            frame,
            ellipses,
            size=labels.sizes.get(key),
            regions=np.zeros((0, 4)) if has_skipped_shapes else None,  # A skipped object is not background.
            has_skipped_shapes=has_skipped_shapes,
        )
    if labels.format == "yolo" and source.is_dir():
        unlisted_names = set(index.names) - {name for name, _ in items}
        items |= {(name, 0): Item(name, index.directory / name, None, Ellipses.empty()) for name in unlisted_names}
    directory = source if source.is_dir() else source.parent
    if find_labeller_file(directory) in (None, *labels.files):  # The labeller's regions apply to its labels only.
        _assign_regions(items, directory, index, allow_missing)
    return [items[key] for key in sorted(items)]


def load_dataset(path: Path, labels: str | None = None, class_field: str | None = None) -> LabeledDataset:
    """Load a directory of images and labels, or a label file in one. `labels` selects one of several label files.

    An image that the labels do not name is left out, since it may not have been labelled yet. In YOLO's format it
    is an image without objects.
    """
    source = path / labels if labels else path
    label_set = read_labels(source, class_field=class_field)
    all_items = create_items(label_set, source)
    items = [item for item in all_items if item.regions is None or len(item.regions)]
    summary = f"{source}: {label_set.summary()}"
    labelled_names = {parse_frame_key(item.key)[0] for item in all_items}
    if unlisted_names := set(ImageIndex.from_label_path(source).names) - labelled_names:
        summary += f"; left out {len(unlisted_names)} images that the labels do not name"
    if incomplete_count := sum(item.has_skipped_shapes for item in all_items):
        summary += f"; left out {incomplete_count} images with a skipped shape, whose object would count as background"
    if unfinished_count := len(all_items) - len(items) - incomplete_count:
        summary += f"; left out {unfinished_count} images with no finished region in {REGIONS_FILE}"
    if partial_count := sum(item.regions is not None for item in items):
        summary += f"; only the finished regions of {partial_count} images count"
    if not items:
        remedy = "; redraw those shapes as ellipses, or drop them with `ellipsefit convert`" if incomplete_count else ""
        raise EllipseFitError(f"{summary}: there is nothing to use{remedy}")
    return LabeledDataset(items, [*label_set.files, *(item.path for item in items)], summary)
