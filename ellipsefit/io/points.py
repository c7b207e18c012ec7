"""Reading of point sets from delimited text."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import read_text, wrap_read_errors
from ellipsefit.io.tables import Table, find_header, group_indices_by_key, parse_table, unescape_cell

GROUP_COLUMNS = ("id", "set", "group", "label", "slice", "frame")
NUMBER = r"[+-]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][+-]?\d+)?"
TWO_NUMBERS = re.compile(rf'\s*"?{NUMBER}"?\s*?([;\t,]|\s(?![\s;,]))\s*"?{NUMBER}"?\s*')  # Group 1 is the delimiter.


class PointTable(NamedTuple):
    """K named sets of (P, 2) points, with optional (P,) weights."""

    names: list[str]
    points: list[np.ndarray]
    weights: list[np.ndarray] | None


def _get_set_names(table: Table) -> list[str]:
    """Return the name of each row's set, joined from the `GROUP_COLUMNS` that distinguish sets."""
    columns = [table.get_column(name) for name in GROUP_COLUMNS if name in table.header]
    # A column whose values are all distinct identifies points, not sets.
    columns = [column for column in columns if len(set(column)) < len(table.rows)]
    columns = [column for column in columns if len(set(column)) > 1] or columns[:1] or [[""] * len(table.rows)]
    return [" ".join(map(unescape_cell, cells)) for cells in zip(*columns, strict=True)]


def read_points(path: Path) -> PointTable:
    """Read a table with the columns ``x``, ``y`` and optionally ``weight`` and ``id``, or two without a header."""
    with wrap_read_errors(path, "a table of points"):
        text = re.sub(r"\r\n?", "\n", read_text(path))
        if header := find_header(text, lambda names: {"x", "y"} <= set(names)):
            table = parse_table(text, *header)
        elif match := TWO_NUMBERS.fullmatch(re.sub(r"\A(\s*#.*\n)*\s*", "", text[:10_000]).partition("\n")[0]):
            table = parse_table(re.sub(r"(?m)^#.*", "", text), 0, match[1], ["x", "y"])
        else:
            raise EllipseFitError("it needs a header with the columns x and y, or just two columns of numbers")
        if not table.rows:
            raise EllipseFitError("it holds no points")
        is_weighted = "weight" in table.header
        values = table.parse_numbers(["x", "y", "weight"][: 2 + is_weighted])
        table.check_rows(np.isfinite(values).all(1), "a number is missing, NaN or infinite")
        table.check_rows((values[:, 2:] >= 0).all(1), "the weight is negative")
        groups = group_indices_by_key(_get_set_names(table))
    points = [values[indices, :2] for indices in groups.values()]
    return PointTable(
        list(groups), points, [values[indices, 2] for indices in groups.values()] if is_weighted else None
    )
