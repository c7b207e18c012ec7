"""Reading of a label file, or of a directory of them, as one `Labels`."""

from itertools import groupby
from pathlib import Path

import numpy as np

from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.overlap import find_overlapping_pairs
from ellipsefit.io.files import PathLike, wrap_read_errors
from ellipsefit.labels.collection import Collector, Labels
from ellipsefit.labels.formats import FORMATS
from ellipsefit.labels.index import ImageIndex
from ellipsefit.labels.layout import find_split_directories
from ellipsefit.labels.recognition import Source, find_label_sources, identify_source
from ellipsefit.labels.regions import find_labeller_file

MIN_MATCH_IOU = 0.9
MIN_MATCHED_FRACTION = 0.999  # Under 1, since tools differ on masks with holes.
MIN_COMPARED_SEMI_AXIS = 2.0  # Pixels. Tools differ on the ellipse of a few pixels.


def _read_sources(sources: list[Source], images: ImageIndex, class_field: str | None) -> Labels:
    """Read `sources`, which have the same format."""
    collector = Collector(sources[0].format.name, images, class_field)
    for source in sources:
        collector.file, collector.stem = source.path, source.stem
        collector.labels.files.append(source.path)
        with wrap_read_errors(source.path, f"{source.format.name} labels", allow_empty=True):
            source.reader.read(source.document, collector)
    return collector.build_labels()


def _are_consistent(first: Labels, second: Labels) -> bool:
    """Whether two sets of labels have the same ellipses on the images that both name."""
    keys = first.keys() & second.keys()
    if any(len(first[key]) != len(second[key]) for key in keys):
        return False
    compared = {key: first[key].params[first[key].b >= MIN_COMPARED_SEMI_AXIS] for key in keys}
    match_count = sum(
        len(set(find_overlapping_pairs(compared[key], second[key].params, MIN_MATCH_IOU)[0])) for key in keys
    )
    return match_count >= MIN_MATCHED_FRACTION * sum(map(len, compared.values()))


def is_result(labels: Labels) -> bool:
    """Whether `labels` were read from a result file: only measurements have standard errors."""
    return labels.format in ("csv", "json") and any(np.isfinite(ellipses.std).any() for ellipses in labels.values())


def _read_directory(directory: Path, images: ImageIndex, class_field: str | None) -> list[Labels]:
    """Read each set of labels in `directory`. Result files are ignored, unless there is nothing else."""
    if labeller_file := find_labeller_file(directory):
        sources, unreadable_paths = [*filter(None, [identify_source(labeller_file, directory)])], []
    else:
        sources, unreadable_paths = find_label_sources(directory)
    sources.sort(key=lambda source: (source.format.name != "csv", source.format.name))
    groups = groupby(sources, lambda source: source.format.name if source.format.file_per_image else source.path)
    label_sets = [_read_sources(list(group), images, class_field) for _, group in groups]
    label_sets = [labels for labels in label_sets if not is_result(labels)] or label_sets
    for labels in label_sets[:1]:
        labels.skipped.update(f"unreadable {path.name}" for path in unreadable_paths)
    return label_sets


def read_labels(path: PathLike, images: PathLike | None = None, class_field: str | None = None) -> Labels:
    """Read a label file, or a directory of them, in any known format, as ``{image name: Ellipses}``.

    The result's ``summary()`` gives the counts of shapes that were read and skipped.

    Parameters
    ----------
    path : the file or the directory.
    images : the image directory, for formats that omit sizes or suffixes. By default, the nearest ``images/``.
    class_field : the attribute that holds the class in VIA labels, if there are several.

    Examples
    --------
    >>> with open("circles.csv", "w") as file:
    ...     print("image,x,y,r", file=file)
    ...     print("a.png,40,30,20", file=file)
    >>> ef.read_labels("circles.csv")["a.png"].diameter
    array([40.])
    """
    path = Path(path)
    path = path.parent if path.suffix.lower() in (".yaml", ".yml") and path.is_file() else path
    index = ImageIndex.from_label_path(path) if images is None else ImageIndex(Path(images))
    if not path.is_dir():
        source = identify_source(path, path.parent)
        label_sets = [_read_sources([source], index, class_field)] if source else []
    elif splits := [directory for directory in find_split_directories(path) if (directory / "images").is_dir()]:
        label_sets = [
            labels.with_prefix(f"{split.name}/images/")
            for split in splits
            for labels in _read_directory(split, ImageIndex.from_label_path(split), class_field)
        ]
    else:
        label_sets = _read_directory(path, index, class_field)
    if not label_sets:
        titles = ", ".join(format.title for format in FORMATS)
        raise EllipseFitError(f"{path}: no labels of a known format were found. The formats are: {titles}")
    labels, *other_sets = label_sets
    for other in other_sets:
        if not _are_consistent(labels, other):
            first_file = labels.origins[min(labels.keys() & other.keys())].partition(": row")[0]
            raise EllipseFitError(
                f"{path}: the labels in {first_file} and in {other.files[0]} differ; choose one with `labels=`"
            )
        labels.merge_missing(other)
    return labels
