"""The native CSV format of labels and results."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, TextIO

import numpy as np

from ellipsefit.ellipses import PARAM_NAMES, RESERVED_NAMES, STD_NAMES, Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import escape_file_name
from ellipsefit.io.tables import Table, escape_cell, find_header, group_indices_by_key, parse_table, unescape_cell
from ellipsefit.labels.collection import Collector, Columns, Record
from ellipsefit.labels.index import format_frame_key, parse_frame_key
from ellipsefit.labels.native import (
    COLUMNS_BY_HEADER,
    CORRELATION_COLUMNS,
    CORRELATION_DECIMALS,
    DERIVED_COLUMNS,
    FALSE_WORDS,
    IMAGE_SIZE_COLUMNS,
    TRACK_COLUMNS,
    TRUE_WORDS,
    cells_to_ellipses,
    compute_correlations,
    get_image_size,
    get_metadata_columns,
    parse_cells,
    record_to_cells,
    replace_nan,
)

COLUMN_ALIASES = {"x": "cx", "y": "cy", "label": "class", "r": "radius"}
FLOAT_COLUMNS = (
    *("frame", *STD_NAMES, *IMAGE_SIZE_COLUMNS, *CORRELATION_COLUMNS),
    *(header for header, (_, column) in COLUMNS_BY_HEADER.items() if column.dtype is float),
)
SUMMARY_ROW = re.compile(
    r"((grand |sub-?)?totals?|sum|mean|average|avg|median|count|min|max|sd|std|std? ?dev)(:| \(.*\))?", re.IGNORECASE
)
ANGLE_TOLERANCE = 0.02  # Radians between theta and angle_deg, which allows for whole degrees.


def _resolve_aliases(names: list[str]) -> list[str]:
    """Replace each of the `COLUMN_ALIASES` in `names`, unless its standard name is also present."""
    return [COLUMN_ALIASES[name] if COLUMN_ALIASES.get(name, name) not in names else name for name in names]


def _is_header(names: list[str]) -> bool:
    """Whether `names` include enough of the required columns to be intended as the header."""
    present = set(_resolve_aliases(names))
    has_circles = {"image", "cx", "cy"} <= present and bool(present & {"radius", "diameter"})
    return has_circles or len({"image", *PARAM_NAMES} & present) >= 4


def is_csv(text: str) -> bool:
    """Whether `text` is intended as a table of ellipses or circles."""
    return find_header(text, _is_header) is not None


def _select_shape_columns(header: list[str]) -> list[str]:
    """Return the columns of `header` that define the ellipses or the circles."""
    size_names = [name for name in ("radius", "diameter") if name in header]
    if size_names and not {"a", "b"} & set(header):
        names = ["cx", "cy", size_names[0]]
    else:
        names = [*PARAM_NAMES[:4], *([name for name in ("theta", "angle_deg") if name in header] or ["theta"])]
    if missing := [name for name in ("image", *names) if name not in header]:
        raise EllipseFitError(
            f"it has no column {missing[0]}; it needs image, cx, cy, and a, b, and theta or angle_deg, or radius"
        )
    return names


def _validate_params(
    table: Table, numbers: dict[str, np.ndarray], names: list[str], is_blank: np.ndarray
) -> np.ndarray:
    """Return the parameters (N, 5) in the shape columns `names`. They are NaN in the rows where `is_blank`."""
    for name in names[:5]:
        table.check_rows(np.isfinite(numbers[name]) | is_blank, f"{name} is missing, NaN or infinite")
    if "a" not in names:
        radius = numbers[names[2]] / (2 if names[2] == "diameter" else 1)
        table.check_rows(~(radius <= 0), f"the {names[2]} must be more than 0")
        numbers = numbers | {"a": radius, "b": radius, "theta": 0 * radius}
    converted_angle = np.radians(numbers.get("angle_deg", np.nan))
    theta = numbers.get("theta", converted_angle)
    params = np.column_stack([*(numbers[name] for name in PARAM_NAMES[:4]), theta])
    table.check_rows(~(params[:, 2:4] <= 0).any(1), "a and b are semi-axes, and must be more than 0")
    if "theta" in numbers:
        table.check_rows(
            ~(abs(theta) > 2 * np.pi + 1e-3), "theta is beyond ±2π; for degrees, name the column angle_deg"
        )
    is_inconsistent = abs(np.sin(theta - converted_angle)) > ANGLE_TOLERANCE
    table.check_rows(~is_inconsistent, "theta and angle_deg disagree; remove one of the columns")
    return params


def parse_frame_keys(table: Table, has_frames: bool = True) -> list[str]:
    """Return the key of each row, from its ``image`` and, if `has_frames`, its ``frame``."""
    names, frames = table.get_column("image"), table.parse_numbers(["frame"])[:, 0]
    table.check_rows(np.array(list(map(bool, names)), bool), "the image's name is missing")
    table.check_rows(np.isnan(frames) | ((frames >= 0) & (frames % 1 == 0)), "the frame must be an integer from 0 up")
    return [
        format_frame_key(unescape_cell(name), int(frame) if has_frames and frame == frame else None)
        for name, frame in zip(names, frames.tolist(), strict=True)
    ]


def _has_ignored_cells(table: Table, shape_names: list[str], is_blank: np.ndarray) -> bool:
    """Whether `table` has text in a row without an ellipse, or in an unnamed, repeated or derived column."""
    for index, name in enumerate(table.header):
        has_text = np.array([bool(row[index].strip()) for row in table.rows], bool)
        is_derived = name in DERIVED_COLUMNS and name not in (*shape_names, "depth")
        is_ignored = not name or table.header.count(name) > 1 or is_derived
        if name not in ("image", "frame", *IMAGE_SIZE_COLUMNS) and (has_text & (is_blank | is_ignored)).any():
            return True
    return False


def _has_coerced_cells(table: Table) -> bool:
    """Whether an integer or Boolean column has text that parsing changes, such as the id ``cell-A``."""
    for header, (_, column) in COLUMNS_BY_HEADER.items():
        if column.dtype in (int, bool):
            texts = [text.lower() for text in table.get_column(header) if text]
            if column.dtype is bool and not set(texts) <= {*TRUE_WORDS, *FALSE_WORDS}:
                return True
            if column.dtype is int and texts != list(map(str, parse_cells(int, texts))):
                return True
    return False


def _is_track_of_stills(table: Table) -> bool:
    """Whether `table` is a track across image files, in which ``frame`` numbers the files and not their frames."""
    images, frames = table.get_column("image"), table.get_column("frame")
    if not set(TRACK_COLUMNS) <= set(table.header) or not all(frames):
        return False
    return 1 < len(set(zip(images, frames, strict=True))) == len(set(images)) == len(set(frames))


def read_csv(text: str, collector: Collector) -> None:
    """Read a table of ellipses or circles. A row with only a name is an image without ellipses."""
    header_index, delimiter = find_header(text, _is_header) or (0, ",")
    table = parse_table(text, header_index, delimiter)
    table.header = _resolve_aliases(table.header)
    shape_names = _select_shape_columns(table.header)
    is_summary = [
        bool(SUMMARY_ROW.fullmatch(name.rstrip(": "))) and not collector.images.find_image(name)
        for name in table.get_column("image")
    ]
    collector.labels.skipped += Counter({"summary row": sum(is_summary)})
    table.drop_rows(is_summary)

    numeric_names = [*shape_names, *(name for name in FLOAT_COLUMNS if name in table.header)]
    numbers = dict(zip(numeric_names, table.parse_numbers(numeric_names).T, strict=True))
    keys = parse_frame_keys(table, has_frames=not _is_track_of_stills(table))
    is_blank = np.array([not any(cells) for cells in zip(*map(table.get_column, shape_names[:5]), strict=True)], bool)
    params = _validate_params(table, numbers, shape_names, is_blank)
    for name in (*IMAGE_SIZE_COLUMNS, "pixel_size") & numbers.keys():
        table.check_rows(~((numbers[name] <= 0) | np.isinf(numbers[name])), f"{name} must be finite and more than 0")

    has_ignored_rows = header_index > 0 or any(is_summary) or table.has_comments
    collector.labels.is_abridged |= (
        has_ignored_rows or _has_ignored_cells(table, shape_names, is_blank) or _has_coerced_cells(table)
    )

    cells: dict[str, Any] = {name: values[~is_blank] for name, values in numbers.items() if name not in shape_names}
    for name, original_name in zip(table.header, table.original_header, strict=True):
        if name and name not in numbers and (name in RESERVED_NAMES or table.header.count(name) == 1):
            texts = [
                unescape_cell(cell) for cell, blank in zip(table.get_column(name), is_blank, strict=True) if not blank
            ]
            cells[name if name in RESERVED_NAMES else unescape_cell(original_name)] = texts
    ellipses, ellipse_indices = cells_to_ellipses(params[~is_blank], cells), np.cumsum(~is_blank) - 1
    for key, rows in group_indices_by_key(keys).items():
        size = [np.nan_to_num(numbers[name][rows[0]]) if name in numbers else 0 for name in IMAGE_SIZE_COLUMNS]
        collector.select_image(key, size, table.line_numbers[rows[0]])
        collector.add_ellipses(ellipses[ellipse_indices[rows[~is_blank[rows]]]])


def write_csv(file: TextIO, records: Iterable[Record], columns: Columns) -> None:
    """Stream `records`, one row per ellipse. An image without ellipses gets one row with its name."""
    metadata_names = get_metadata_columns(columns)
    names = [name for name in record_to_cells(Record("", Ellipses.empty()), columns) if name not in metadata_names]
    names.insert(names.index("class") + 1, "frame")
    names = ["image", *names, *metadata_names]
    writer = csv.writer(file)
    writer.writerow(map(escape_cell, names))
    for record in records:
        (image, frame), row_count = parse_frame_key(record.key), max(len(record.ellipses), 1)
        image_cells = {"image": escape_file_name(image), "frame": frame}
        image_cells |= zip(IMAGE_SIZE_COLUMNS, get_image_size(record), strict=True)
        cells = record_to_cells(record, columns) | {name: [cell] * row_count for name, cell in image_cells.items()}
        correlations = compute_correlations(record.ellipses).round(CORRELATION_DECIMALS) + 0.0  # Adding 0 removes -0.
        cells |= zip(CORRELATION_COLUMNS, map(replace_nan, correlations.T), strict=True)
        cells |= {name: list(values) for name, values in record.cells.items()}
        for name in {"image", "class", "unit", *columns.extra} & cells.keys():
            cells[name] = [escape_cell(cell) if isinstance(cell, str) else cell for cell in cells[name]]
        writer.writerows(zip(*(cells[name] or [None] for name in names), strict=True))
