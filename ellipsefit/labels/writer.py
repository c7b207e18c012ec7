"""Writing of labels and results in any output format."""

import io
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ellipsefit.ellipses import Ellipses
from ellipsefit.ellipses.core import drop_invalid_rows
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import (
    PathLike,
    check_new_directory,
    check_regular_file,
    create_directory_atomically,
    write_atomically,
    write_text_atomically,
)
from ellipsefit.labels import imagej
from ellipsefit.labels.collection import Columns, Labels, Record
from ellipsefit.labels.formats import Format, choose_format
from ellipsefit.labels.index import ImageIndex, parse_frame_key
from ellipsefit.labels.native import get_image_size, infer_columns


def _require_single_image(path: Path, records: Iterable[Record]) -> Iterator[Record]:
    """Yield `records`, and raise an error at the first that belongs to a second file."""
    names = set()
    for record in records:
        names.add(parse_frame_key(record.key)[0])
        if len(names) > 1:
            raise EllipseFitError(
                f"{path}: a .zip holds one image's ROIs; for several, name a directory and set `format=` to imagej"
            )
        yield record


def _is_directory_output(path: Path, format: Format) -> bool:
    return format.file_per_image and not (format.suffix and path.suffix.lower() == format.suffix)


def validate_output(path: Path | None, format: Format, columns: Columns) -> None:
    """Raise the errors of `write_records` that do not depend on the records."""
    if columns.pixel_size and not format.is_native:
        raise EllipseFitError(f"the format {format.name} cannot store calibrated sizes; use csv or json")
    if path and _is_directory_output(path, format):
        check_new_directory(path)
    elif path:
        check_regular_file(path)


def write_records(path: Path | None, records: Iterable[Record], format: Format, columns: Columns) -> str | None:
    """Stream `records` to `path`, atomically, or to standard output if it is None.

    Return a warning if the tool that reads `format` will reject some of them.
    """
    assert format.write
    validate_output(path, format, columns)
    if not format.is_native:  # Other formats cannot store a row without an ellipse.
        records = (record._replace(ellipses=drop_invalid_rows(record.ellipses)) for record in records)
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(newline="")  # The CSV writer emits its own line terminators.
        return format.write(sys.stdout, records, columns)
    if format.file_per_image and not _is_directory_output(path, format):
        with write_atomically(path) as temporary_path:
            imagej.write_roi_set(temporary_path, _require_single_image(path, records))
        return None
    with create_directory_atomically(path) if format.file_per_image else write_text_atomically(path) as output:
        return format.write(output, records, columns)


def write_labels(
    path: PathLike, labels: Mapping[str, Ellipses], format: str | None = None, images: PathLike | None = None
) -> None:
    """Write ``{image name: Ellipses}`` to a file, or to a new directory for ``"yolo"`` and ``"imagej"``.

    An image of which `read_labels` skipped all shapes is omitted, since it would otherwise count as background.

    Parameters
    ----------
    path : the file or the directory.
    labels : labels or results.
    format : ``"csv"``, ``"json"``, ``"cvat"``, ``"label-studio"``, ``"coco"``, ``"yolo"`` or ``"imagej"``; by
        default, that of the suffix of `path`.
    images : the image directory, for formats that need image sizes which `labels` lacks.

    Examples
    --------
    >>> ef.write_labels("labels.csv", {"a.png": [40, 30, 20, 10, 0]})
    >>> ef.read_labels("labels.csv").summary()
    '1 shapes on 1 images (csv)'
    """
    if not isinstance(path, str | os.PathLike):
        raise EllipseFitError(f"`path=` must be a path, not {type(path).__name__}: the labels come second")
    if not isinstance(labels, Mapping):
        raise EllipseFitError("`labels=` must be given by image, as {image name: Ellipses}")
    path, metadata = Path(path), labels if isinstance(labels, Labels) else Labels("")
    output_format = choose_format(path, format)
    index = ImageIndex.from_label_path(path) if images is None else ImageIndex(Path(images))
    directory_name, records = index.directory.resolve().name, []
    for key, value in labels.items():
        ellipses = drop_invalid_rows(Ellipses.of(value, "labels"))
        if len(ellipses) or key not in metadata.incomplete:
            record = Record(str(key), ellipses, metadata.sizes.get(key, (0, 0)), directory_name=directory_name)
            width, height = get_image_size(record)
            if width and height:
                record = record._replace(size=(width, height))
            else:
                record = record._replace(size=index.read_size(str(key)) if output_format.needs_sizes else (0, 0))
            records.append(record)
    if output_format.file_per_image:
        records.sort(key=lambda record: parse_frame_key(record.key)[0])
    classes = metadata.classes or sorted({name for record in records for name in record.ellipses.classes})
    if message := write_records(path, records, output_format, infer_columns(records, classes)):
        warnings.warn(message, stacklevel=2)
