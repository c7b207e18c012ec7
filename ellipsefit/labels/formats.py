"""The registry of label formats: how each is recognized, read and written."""

import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ellipsefit.errors import EllipseFitError
from ellipsefit.io.decoding import IMAGE_SUFFIXES
from ellipsefit.io.files import read_text
from ellipsefit.labels import (
    coco,
    cvat,
    fddb,
    imagej,
    label_studio,
    labelme,
    masks,
    native_csv,
    native_json,
    via,
    yolo,
)
from ellipsefit.labels.collection import Collector, Columns, Record

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class Reader:
    """The reader of one file type of a format."""

    suffixes: Collection[str]
    parse: Callable[[Path], Any]
    """Converts a file to a document. Readers with the same function share one call per file."""
    matches: Callable[[Any], object]
    """Whether a document is in this format."""
    read: Callable[[Any, Collector], None]


@dataclass(frozen=True)
class Format:
    """A label format."""

    name: str
    title: str
    readers: tuple[Reader, ...]
    write: Callable[[Any, Iterable[Record], Columns], str | None] | None = None
    """Takes a text file, or an empty directory if `file_per_image`. It may return a warning."""
    suffix: str = ""
    """The suffix of an output path that selects this format."""
    aliases: tuple[str, ...] = ()
    file_per_image: bool = False
    needs_sizes: bool = False
    """Whether writing needs the width and height of each image."""
    is_native: bool = False
    """Whether it stores all columns."""


def _parse_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _create_json_reader(matches: Callable[[Any], object], read: Callable[[Any, Collector], None]) -> Reader:
    return Reader((".json",), _parse_json, matches, read)


# In the order in which they are tried on a file.
FORMATS = (
    Format(
        "json",
        "ellipsefit JSON",
        (_create_json_reader(native_json.is_json, native_json.read_json),),
        native_json.write_json,
        ".json",
        is_native=True,
    ),
    Format(
        "cvat",
        "CVAT",
        (Reader((".xml", ".zip"), cvat.parse_xml, cvat.is_cvat, cvat.read_cvat),),
        cvat.write_cvat,
        ".xml",
        needs_sizes=True,
    ),
    Format("coco", "COCO", (_create_json_reader(coco.is_coco, coco.read_coco),), coco.write_coco, needs_sizes=True),
    Format("labelme", "LabelMe", (_create_json_reader(labelme.is_labelme, labelme.read_labelme),), file_per_image=True),
    Format(
        "label-studio",
        "Label Studio",
        (_create_json_reader(label_studio.is_label_studio, label_studio.read_tasks),),
        label_studio.write_tasks,
        aliases=("labelstudio", "label_studio"),
        needs_sizes=True,
    ),
    Format(
        "yolo",
        "YOLO-OBB",
        (Reader((".txt",), read_text, yolo.is_yolo, yolo.read_yolo),),
        yolo.write_yolo,
        aliases=("yolo-obb",),
        file_per_image=True,
        needs_sizes=True,
    ),
    Format(
        "via",
        "VIA",
        (_create_json_reader(via.is_json, via.read_json), Reader(TEXT_SUFFIXES, read_text, via.is_csv, via.read_csv)),
    ),
    Format(
        "csv",
        "CSV (image, cx, cy, a, b, theta)",
        (Reader(TEXT_SUFFIXES, read_text, native_csv.is_csv, native_csv.read_csv),),
        native_csv.write_csv,
        ".csv",
        is_native=True,
    ),
    Format("fddb", "FDDB", (Reader(TEXT_SUFFIXES, read_text, fddb.FIRST_LINES.match, fddb.read_fddb),)),
    Format(
        "imagej",
        "ImageJ",
        (Reader((".roi", ".zip"), Path, imagej.contains_rois, imagej.read_rois),),
        imagej.write_roi_sets,
        ".zip",
        aliases=("roi",),
        file_per_image=True,
    ),
    Format("masks", "masks", (Reader(IMAGE_SUFFIXES, Path, bool, masks.read_mask),), file_per_image=True),
)
LABEL_SUFFIXES = {
    suffix for format in FORMATS for reader in format.readers for suffix in reader.suffixes
} - IMAGE_SUFFIXES


def choose_format(path: Path | None, name: str | None) -> Format:
    """Return the output format called `name`, or else that of the suffix of `path`. Without either it is CSV."""
    writable_formats = [format for format in FORMATS if format.write]
    identifier = name.lower() if name else path.suffix.lower() if path else "csv"
    for format in writable_formats:
        if identifier and identifier in (format.name, format.suffix, *format.aliases):
            if format.file_per_image and path is None:
                raise EllipseFitError(f"the format {format.name} is a directory; name it with `out=`")
            return format
    names = ", ".join(format.name for format in writable_formats)
    raise EllipseFitError(f"{path or name}: choose the format with `format=`, from {names}")
