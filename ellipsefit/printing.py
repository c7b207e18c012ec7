"""Formatting of tables and measurements, for terminals and notebooks."""

import math
from html import escape


def _columns_to_rows(cells: dict[str, list[str]]) -> list[list[str]]:
    return [list(row) for row in zip(*cells.values(), strict=True)]


def format_text_table(caption: str, cells: dict[str, list[str]]) -> str:
    """Format `caption` above the right-aligned columns of `cells`. Without rows, the header is omitted."""
    widths = [max(map(len, [heading, *column])) for heading, column in cells.items()]
    body = _columns_to_rows(cells)
    rows = [list(cells), *body] if body else []
    return "\n".join([caption, *("  ".join(map(str.rjust, row, widths, strict=True)) for row in rows)])


def format_html_table(caption: str, cells: dict[str, list[str]]) -> str:
    """Format `caption` and the columns of `cells` as an HTML table, with all text escaped."""
    header = "".join(f"<th>{escape(heading)}</th>" for heading in cells)
    rows = ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in _columns_to_rows(cells)]
    body = "".join(f"<tr>{row}</tr>" for row in [header, *rows])
    return f"<table><caption>{escape(caption)}</caption>{body}</table>"


def format_with_uncertainty(value: float, half_width: float) -> str:
    """Format ``value ± half_width``, to one significant digit of `half_width`, or two if its first is 1 or 2."""
    if not 0 < half_width < math.inf:
        return f"{value:.4g}"
    decimals = max(-math.floor(math.log10(half_width / 3)), 0)
    return f"{value:z.{decimals}f} ± {half_width:.{decimals}f}"
