"""Parsing of delimited text as spreadsheets save it, and escaping of cells against formula injection."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ellipsefit.errors import EllipseFitError

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = ",;\t| "
MAX_HEADER_LINE = 30  # The header must be within this many lines of the start.
SENTINEL = "\uffff"  # A noncharacter, appended as a last line to detect an unclosed quote.
FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
COMMENT = re.compile(r"#(?!.*\.[A-Za-z]\w{1,4}\s*$).*", re.DOTALL)  # A file name such as #1.png is not a comment.
NUMERIC = re.compile(r"\s*[-+.,\deE]*\d\s*")
GROUPED_INTEGER = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")
# Group 1 is unambiguously a thousands separator: it is a space, or a different decimal mark follows.
GROUPED_NUMBER = re.compile(r"[+-]?\d{1,3}([,. \xa0])(?:\d{3}\1)*(?:\d{3}(?!\1)[.,]\d+|(?<=\s)\d{3})")


def escape_cell(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return "'" + text if FORMULA.match(text) else text


def unescape_cell(text: str) -> str:
    """Invert `escape_cell`."""
    return text[1:] if text[:1] == "'" and FORMULA.match(text) else text


def _normalize_names(cells: Sequence[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.strip("#\ufeff \xa0\t")).lower() for cell in cells]


def _create_reader(text: str, delimiter: str) -> Reader:
    return csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)


@dataclass
class Table:
    """The header and the non-empty rows of a delimited text."""

    header: list[str]
    """Column names in lowercase, with underscores for spaces."""
    original_header: list[str]
    rows: list[list[str]]
    line_numbers: list[int]
    """The one-based line of each row in the file."""
    delimiter: str
    has_comments: bool = False
    """Whether lines that start with # were skipped."""

    def get_column(self, name: str) -> list[str]:
        """Return the stripped cells of the column `name`; empty strings if there is no such column."""
        if self.header.count(name) > 1:
            raise EllipseFitError(f"two columns are named {name}")
        if name not in self.header:
            return [""] * len(self.rows)
        column = self.header.index(name)
        return [row[column].strip() for row in self.rows]

    def parse_numbers(self, names: Sequence[str]) -> np.ndarray:
        """Parse K columns as an (N, K) array, with NaN for an empty cell. The decimal mark is a point or a comma."""
        cells = [cell or "nan" for name in names for cell in self.get_column(name)]

        def describe_cell(index: int) -> str:
            column, row = divmod(index, len(self.rows))
            return f"row {self.line_numbers[row]}: {names[column]} is {cells[index]!r}"

        joined = "\0".join(cells)
        if "," in joined or "\xa0" in joined or " " in joined:
            cells = [
                cell.replace(match[1], "") if (match := GROUPED_NUMBER.fullmatch(cell)) else cell for cell in cells
            ]
            joined = "\0".join(cells)
        comma_indices = [index for index, cell in enumerate(cells) if "," in cell] if "," in joined else []
        may_be_grouped = self.delimiter == "," and all(GROUPED_INTEGER.fullmatch(cells[i]) for i in comma_indices)
        if comma_indices and ("." in joined or may_be_grouped):
            raise EllipseFitError(
                f"{describe_cell(comma_indices[0])}, where the comma may mark decimals or thousands; "
                "use one decimal mark throughout, and no thousands separator"
            )
        values = np.empty(len(cells))
        for index, cell in enumerate(joined.replace(",", ".").replace("\u2212", "-").split("\0") if cells else []):
            try:
                values[index] = float(cell)
            except ValueError:
                raise EllipseFitError(f"{describe_cell(index)}, which is not a number") from None
        return values.reshape(len(names), len(self.rows)).T

    def drop_rows(self, is_dropped: Sequence[bool]) -> None:
        """Remove the rows for which `is_dropped` is True."""
        indices = [index for index, dropped in enumerate(is_dropped) if not dropped]
        self.rows, self.line_numbers = [self.rows[i] for i in indices], [self.line_numbers[i] for i in indices]

    def check_rows(self, is_valid: np.ndarray | np.bool, message: str) -> None:
        """Raise an error with `message` for the first row in which (N,) `is_valid` is False."""
        if not is_valid.all():
            raise EllipseFitError(f"row {self.line_numbers[is_valid.argmin()]}: {message}")


def find_header(text: str, is_header: Callable[[list[str]], bool]) -> tuple[int, str] | None:
    """Return the index and the delimiter of the first line whose normalized names satisfy `is_header`."""
    for index, line in zip(range(MAX_HEADER_LINE), io.StringIO(text[:100_000], newline=None), strict=False):
        for delimiter in DELIMITERS:
            if is_header(_normalize_names(next(_create_reader(line.lstrip("# "), delimiter), []))):
                return index, delimiter
    return None


def _contains_rows(cell: str, delimiter: str, column_count: int) -> bool:
    """Whether a multi-line `cell` contains a row of numbers, which indicates an unclosed quote."""
    lines = (line.split(delimiter) for line in cell.split("\n")[1:])
    return any(len(cells) >= column_count - 1 and any(map(NUMERIC.fullmatch, cells)) for cells in lines)


def parse_table(text: str, start: int, delimiter: str, header: list[str] | None = None) -> Table:
    """Parse `text` from the line index `start`. That line is the header, unless `header` is given."""
    *_, body = re.split(r"\r\n|\r|\n", text, maxsplit=start) if start else [text]
    reader = _create_reader(body.lstrip("# ") + "\n" + SENTINEL, delimiter)
    header_row = [] if header else next(reader)
    table = Table(
        header or _normalize_names(header_row), header or [name.strip() for name in header_row], [], [], delimiter
    )
    column_count, last_line = len(table.header), reader.line_num
    for row in reader:
        first_line, last_line = last_line + 1, reader.line_num
        if row == [SENTINEL]:
            break
        if last_line > first_line and any(
            SENTINEL in cell or _contains_rows(cell, delimiter, column_count) for cell in row
        ):
            raise EllipseFitError(f"row {start + first_line}: a quote is not closed")
        if row == header_row or not "".join(row).strip():
            continue
        if len(row) != column_count:
            if COMMENT.fullmatch(row[0]):
                table.has_comments = True
                continue
            if "".join(row[column_count:]).strip():
                raise EllipseFitError(
                    f"row {start + last_line}: it has {len(row)} cells, and the header {column_count}"
                )
            row += [""] * (column_count - len(row))
        table.rows.append(row)
        table.line_numbers.append(start + last_line)
    return table


def group_indices_by_key(keys: Sequence[str] | np.ndarray) -> dict[str, np.ndarray]:
    """Map each distinct key to the indices at which it occurs, in order of first occurrence."""
    groups: dict[str, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(key, []).append(index)
    return {key: np.array(indices) for key, indices in groups.items()}
