"""The native JSON format of labels and results."""

import json
from collections.abc import Iterable
from typing import Any, TextIO

import numpy as np

from ellipsefit.ellipses import PARAM_NAMES
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import escape_file_name
from ellipsefit.labels.collection import Collector, Columns, Record
from ellipsefit.labels.index import format_frame_key, parse_frame_key
from ellipsefit.labels.native import (
    FORMAT_VERSION,
    IMAGE_SIZE_COLUMNS,
    cells_to_ellipses,
    get_image_size,
    record_to_cells,
)


def is_json(document: Any) -> bool:
    """Whether a JSON `document` is in the native format."""
    return isinstance(document, dict) and document.get("format") == "ellipsefit"


def read_json(document: dict[str, Any], collector: Collector) -> None:
    """Read a `document` of any format version up to `FORMAT_VERSION`."""
    if document["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise EllipseFitError(
            f"format {document['format_version']} needs a newer ellipsefit; this one reads up to {FORMAT_VERSION}"
        )
    for image in document["images"]:
        size = image.get("width"), image.get("height")
        collector.select_image(format_frame_key(image["image"], image.get("frame")), size)
        rows = [row for row in image["ellipses"] if row["cx"] is not None]  # A track has rows without an ellipse.
        cells = {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}
        cells |= {name: [length] * len(rows) for name, length in zip(IMAGE_SIZE_COLUMNS, size, strict=True)}
        matrices = cells.pop("covariance", [])
        covariance = [matrix or np.full((5, 5), np.nan) for matrix in matrices] if any(matrices) else None
        params = np.array([[row[name] for name in PARAM_NAMES] for row in rows], float).reshape(-1, 5)
        collector.add_ellipses(cells_to_ellipses(params, cells, covariance))


def write_json_list(file: TextIO, items: Iterable[Any]) -> None:
    """Stream `items` as a JSON array, one per line."""
    file.write("[")
    for index, item in enumerate(items):
        file.write((",\n" if index else "\n") + json.dumps(item, default=str))
    file.write("\n]")


def _record_to_object(record: Record, columns: Columns) -> dict[str, Any]:
    ellipses, (image, frame), (width, height) = record.ellipses, parse_frame_key(record.key), get_image_size(record)
    cells = record_to_cells(record, columns) | {name: values[: len(ellipses)] for name, values in record.cells.items()}
    if (is_finite := np.isfinite(ellipses.covariance).all((1, 2))).any():
        matrices = zip(ellipses.covariance.tolist(), is_finite, strict=True)
        cells["covariance"] = [matrix if finite else None for matrix, finite in matrices]
    rows = [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]
    return {"image": escape_file_name(image), "frame": frame, "width": width, "height": height, "ellipses": rows}


def write_json(file: TextIO, records: Iterable[Record], columns: Columns) -> None:
    """Stream `records`, with each image's size and each ellipse's covariance matrix."""
    file.write(f'{{"format": "ellipsefit", "format_version": {FORMAT_VERSION}, "images": ')
    write_json_list(file, (_record_to_object(record, columns) for record in records))
    file.write("}\n")
