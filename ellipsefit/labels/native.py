"""The columns of the native CSV and JSON formats, and their conversion from and to `Ellipses`."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from ellipsefit.ellipses import COLUMNS, PARAM_NAMES, RESERVED_NAMES, STD_NAMES, Ellipses
from ellipsefit.ellipses.core import get_known_image_sizes
from ellipsefit.labels.collection import Columns, Record

FORMAT_VERSION = 3  # Earlier versions have a subset of the columns, and need no migration.
PARAM_DIGITS = 8  # Significant digits of the smallest semi-axis. The other parameters get as many decimals.
STATISTIC_DIGITS, CALIBRATED_DIGITS, SCORE_DECIMALS, CORRELATION_DECIMALS = 4, 7, 4, 6

COLUMNS_BY_HEADER = {column.header: (name, column) for name, column in COLUMNS.items() if column.header}
BASE_COLUMNS = (*PARAM_NAMES, "score", "class", *STD_NAMES, "coverage", "residual")
NESTING_COLUMNS = ("parent", "depth", "child_count")
DERIVED_COLUMNS = ("diameter", *NESTING_COLUMNS)
IMAGE_SIZE_COLUMNS, SCALE_COLUMNS = ("image_width", "image_height"), ("pixel_size", "unit")
CORRELATION_COLUMNS = {f"corr_{PARAM_NAMES[i]}_{PARAM_NAMES[j]}": (i, j) for i, j in combinations(range(5), 2)}
METADATA_COLUMNS = (*IMAGE_SIZE_COLUMNS, *SCALE_COLUMNS, *CORRELATION_COLUMNS)
DETECTION_COLUMNS = (
    *DERIVED_COLUMNS,
    *(header for header in COLUMNS_BY_HEADER if header not in (*BASE_COLUMNS, *SCALE_COLUMNS, "id")),
)
FRAME_COLUMNS = ("time", "channel", "slice")  # The position of a frame in its file.
TRACK_COLUMNS = ("track", "status")
TRUE_WORDS, FALSE_WORDS = ("true", "1", "yes"), ("false", "0", "no")
CANONICAL_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?(e[-+]?\d+)?")  # Unlike 007, it survives a round trip.


def get_calibrated_column_names(unit: str) -> dict[str, str]:
    """Map each measurement to the name of its column in `unit`."""
    names = ("a", "b", "a_std", "b_std", "area", "perimeter", "diameter", "diameter_std", "roundness")
    return {name: f"{name}_{unit}{'2' * (name == 'area')}" for name in names}


def compute_correlations(ellipses: Ellipses) -> np.ndarray:
    """Compute the `CORRELATION_COLUMNS` (N, 10); NaN where the covariance is unknown, and 0 where an error is 0."""
    rows, columns = np.transpose(list(CORRELATION_COLUMNS.values()))
    std = ellipses.std
    products = std[:, rows] * std[:, columns]
    return (ellipses.covariance[:, rows, columns] / np.where(products == 0, np.inf, products)).clip(-1, 1)


def infer_columns(records: Sequence[Record], classes: Sequence[str]) -> Columns:
    """Select the columns in which any of `records` has a value."""
    present: dict[str, None] = dict.fromkeys(IMAGE_SIZE_COLUMNS if any(all(record.size) for record in records) else ())
    custom_names: dict[str, None] = {}
    for ellipses in (record.ellipses for record in records if len(record.ellipses)):
        for header, (name, column) in COLUMNS_BY_HEADER.items():
            values = getattr(ellipses, name)
            if header not in present and ((values != column.missing_value) & (values == values)).any():
                present[header] = None
        if np.nan_to_num(compute_correlations(ellipses)).any():
            present |= dict.fromkeys(CORRELATION_COLUMNS)
        custom_names |= dict.fromkeys(name for name, values in ellipses.data.items() if values.ndim == 1)
    names = dict.fromkeys([*(DETECTION_COLUMNS if "polarity" in present else ()), *present, *custom_names])
    if "depth" in custom_names:  # A reader takes a depth beside child_count for the derived one.
        names.pop("child_count", None)
    return Columns(
        extra=tuple(name for name in names if name not in (*BASE_COLUMNS, *METADATA_COLUMNS)),
        classes=classes,
        metadata=tuple(name for name in METADATA_COLUMNS if name in present),
    )


def _round_to_digits(values: np.ndarray, digits: int) -> list[float | None]:
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in values.tolist()]


def replace_nan(values: np.ndarray) -> list[Any]:
    """Convert (N,) `values` to a list with None, an empty cell, in place of NaN."""
    return [None if value != value else value for value in values.tolist()]


def _format_column(name: str, values: np.ndarray, param_decimals: int) -> list[Any]:
    """Round the `values` of the column `name`, with None for an empty cell."""
    if name in (*PARAM_NAMES, "diameter"):
        rounded = values.round(param_decimals)
        return replace_nan(np.where(rounded >= math.pi, 0.0, rounded) if name == "theta" else rounded)
    if name == "score":  # Rounded down, so that a threshold with as many decimals selects the same rows.
        return replace_nan(np.floor(values * 10**SCORE_DECIMALS + 1e-9) / 10**SCORE_DECIMALS)
    if name == "parent":
        return [index if index >= 0 else None for index in values.tolist()]
    if name in RESERVED_NAMES and values.dtype == float:
        return _round_to_digits(values, STATISTIC_DIGITS)
    return replace_nan(values)


def _resolve_scale(record: Record, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixel size (N,) and unit (N,) of each ellipse. Those of `record` and `columns` take precedence."""
    count = len(record.ellipses)
    if columns.unit and (pixel_size := record.pixel_size or columns.pixel_size):
        return np.full(count, float(pixel_size)), np.full(count, columns.unit, object)
    return record.ellipses.pixel_size, record.ellipses.unit


def record_to_cells(record: Record, columns: Columns) -> dict[str, list[Any]]:
    """Convert the ellipses of `record` to the base, calibrated, extra and scale columns. None is an empty cell."""
    ellipses = record.ellipses
    table = ellipses.columns(with_parent=any(name in columns.extra for name in ("parent", "child_count")))
    if ellipses.inliers is not None:
        table["inliers"] = np.array([mask.sum() for mask in ellipses.inliers], int)
    param_decimals = PARAM_DIGITS - 1 - math.floor(math.log10(np.fmin.reduce(ellipses.b, initial=100)))

    def format_columns(names: Sequence[str]) -> dict[str, list[Any]]:
        missing = [None] * len(ellipses)
        return {name: _format_column(name, table[name], param_decimals) if name in table else missing for name in names}

    cells, (pixel_sizes, units) = format_columns(BASE_COLUMNS), _resolve_scale(record, columns)
    if columns.unit:
        factors = np.where(units == columns.unit, pixel_sizes, np.nan)
        measurements = table | {name: getattr(ellipses, name) for name in ("area", "perimeter", "diameter_std")}
        for name, header in get_calibrated_column_names(columns.unit).items():
            cells[header] = _round_to_digits(measurements[name] * factors ** (1 + (name == "area")), CALIBRATED_DIGITS)
    scale_cells = {"pixel_size": replace_nan(pixel_sizes), "unit": units.tolist()}
    scale_cells = {name: values for name, values in scale_cells.items() if name in get_metadata_columns(columns)}
    return cells | format_columns(columns.extra) | scale_cells


def get_metadata_columns(columns: Columns) -> tuple[str, ...]:
    """Return the `METADATA_COLUMNS` that `columns` selects."""
    return METADATA_COLUMNS if columns.metadata is None else columns.metadata


def get_image_size(record: Record) -> tuple[int | None, int | None]:
    """Return the width and height in `record`, or else those that its ellipses hold; None if neither has them."""
    if all(record.size):
        return record.size
    sizes = get_known_image_sizes(record.ellipses)
    return (round(sizes[0, 0]), round(sizes[0, 1])) if len(sizes) else (None, None)


def parse_cells(dtype: type, cells: Sequence[Any]) -> list[Any]:
    """Parse the `cells` of a bool, int or text column."""
    texts = ["" if cell is None else str(cell) for cell in cells]
    if dtype is bool:
        return [text.lower() in TRUE_WORDS for text in texts]
    if dtype is int:  # An id may also be empty, or the name of a point set.
        return [int(text) if text.isdecimal() and len(text) < 19 else 0 for text in texts]
    return texts


def _parse_custom_column(cells: Sequence[Any]) -> np.ndarray:
    """Parse a user's column as numbers if all its non-empty cells are canonical numbers; otherwise keep it as is."""
    texts = [str(cell) for cell in cells if cell not in (None, "")]
    if not texts or not all(map(CANONICAL_NUMBER.fullmatch, texts)):
        return np.fromiter(cells, object, len(cells))
    is_integer = len(texts) == len(cells) and all(text.lstrip("-").isdecimal() for text in texts)
    return np.array([math.nan if cell in (None, "") else float(cell) for cell in cells], int if is_integer else float)


def _stack_columns(cells: Mapping[str, Sequence[Any]], names: Iterable[str], row_count: int) -> np.ndarray:
    """Stack K numeric columns as (N, K), with NaN for an absent column or an empty cell."""
    return np.array([cells.get(name, [None] * row_count) for name in names], float).T


def _build_covariance(cells: Mapping[str, Sequence[Any]], row_count: int) -> np.ndarray:
    """Build (N, 5, 5) covariances from the standard errors and correlations. A missing correlation is 0."""
    rows, columns = np.transpose(list(CORRELATION_COLUMNS.values()))
    correlation = np.tile(np.eye(5), (row_count, 1, 1))
    coefficients = np.nan_to_num(_stack_columns(cells, CORRELATION_COLUMNS, row_count))
    correlation[:, rows, columns] = correlation[:, columns, rows] = coefficients
    std = _stack_columns(cells, STD_NAMES, row_count)
    return correlation * std[:, :, None] * std[:, None]


def _infer_scale(params: np.ndarray, custom_columns: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Recover the `SCALE_COLUMNS` from the calibrated columns of format version 2."""
    for unit in (name.removeprefix("perimeter_") for name in custom_columns if name.startswith("perimeter_")):
        semi_major = custom_columns.get(f"a_{unit}")
        if semi_major is not None and semi_major.dtype.kind in "if":
            pixel_sizes = np.array(_round_to_digits(semi_major / params[:, 2], CALIBRATED_DIGITS - 1), float)
            return {"pixel_size": pixel_sizes, "unit": np.where(np.isnan(pixel_sizes), "", unit)}
    return {}


def cells_to_ellipses(params: np.ndarray, cells: Mapping[str, Sequence[Any]], covariance: Any = None) -> Ellipses:
    """Create ellipses from (N, 5) `params` and their other columns. `covariance` overrides the columns of errors."""
    ignored_names = {*RESERVED_NAMES, *CORRELATION_COLUMNS, *(NESTING_COLUMNS if "child_count" in cells else ())}
    custom_columns = {name: _parse_custom_column(values) for name, values in cells.items() if name not in ignored_names}
    custom_columns = {
        name: values
        for name, values in custom_columns.items()
        if name not in FRAME_COLUMNS or values.dtype != object or any(values)
    }
    attributes = {} if "pixel_size" in cells else _infer_scale(params, custom_columns)
    for header in COLUMNS_BY_HEADER.keys() & cells.keys():
        name, column = COLUMNS_BY_HEADER[header]
        if column.dtype is float:
            numbers = np.array(cells[header], float)
            attributes[name] = np.where(np.isnan(numbers), column.missing_value, numbers)
        else:
            attributes[name] = parse_cells(column.dtype, cells[header])
    return Ellipses.from_params(
        params,
        covariance=_build_covariance(cells, len(params)) if covariance is None else covariance,
        image_size=_stack_columns(cells, IMAGE_SIZE_COLUMNS, len(params)),
        data=custom_columns,
        **attributes,
    )
