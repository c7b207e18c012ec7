"""A self-contained HTML report of images, their ellipses and summary statistics."""

import base64
import hashlib
import json
import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, replace
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, TextIO

import numpy as np

from ellipsefit.ellipses import Ellipses
from ellipsefit.io.files import TemporaryOutput, check_regular_file, create_text_file, wrap_write_errors
from ellipsefit.io.images import to_display_rgb
from ellipsefit.viz.colors import PALETTE, get_series_color, get_track_color, to_css_color
from ellipsefit.viz.previews import encode_jpeg, extract_rim_tiles, limit_size

PREVIEW_SIZE, SMALL_PREVIEW_SIZE, THUMBNAIL_SIZE = 1600, 400, 160  # Maximum pixels along the longer side.
PREVIEW_BUDGET_BYTES = 120_000_000  # Beyond this file size previews are small, so that a browser can open the report.
# The JavaScript modules, each after those that it imports. They are concatenated, so they share one scope.
SCRIPT_MODULES = ("dom", "numbers", "viewer", "chart", "plots", "table", "results", "summary", "report")
MODULE_SYNTAX = re.compile(r"^import .*\n|^export ", re.MULTILINE)


@dataclass
class Statistic:
    """A value for the report's header, with the half-width of its 95% confidence interval."""

    name: str
    value: float | str
    half_width: float | None = None


@dataclass
class Table:
    """A summary table. If a row's first cell is the name of an image, it links to that image."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | float | None]]


@dataclass
class Series:
    """The points of a plot. NaN breaks a line. In a histogram, `x` holds the values and `y` their weights."""

    x: np.ndarray
    y: np.ndarray
    name: str = ""
    color: str | None = None
    """A CSS color. By default, the series of a plot that has several get one color per name."""
    shaded: Sequence[tuple[float, float]] = ()
    """Intervals of x in which the series has no measurement."""


@dataclass
class Plot:
    """A chart. A report that has any does not show the default histograms."""

    title: str
    kind: Literal["lines", "points", "histogram"]
    x_label: str
    y_label: str
    series: Sequence[Series]
    _: KW_ONLY
    linked: bool = False
    """Whether a click opens the image whose `position` is nearest in x."""
    equal_aspect: bool = False
    invert_y: bool = False


def _assign_colors(plots: Sequence[Plot]) -> list[Plot]:
    """Give each series name one color across `plots`. A scatter plot of more series than `PALETTE` has none."""
    colors: dict[str, str] = {}

    def add_color(series: Series) -> Series:
        color = series.color or to_css_color(get_series_color(len(colors)))
        return replace(series, color=colors.setdefault(series.name, color))

    return [
        plot
        if len(plot.series) < 2 or (plot.kind == "points" and len(plot.series) > len(PALETTE))
        else replace(plot, series=list(map(add_color, plot.series)))
        for plot in plots
    ]


def _replace_nan(values: np.ndarray) -> np.ndarray:
    """Replace non-finite values by None, which JSON can represent."""
    return np.where(np.isfinite(values), values, np.array(None))


def _ellipses_to_rows(ellipses: Ellipses) -> list[list[Any]]:
    """Convert `ellipses` to the rows that ``parseEllipses`` in results.js reads."""
    counts = ellipses.data.get("count")
    if counts is None or counts.dtype.kind not in "iuf":
        counts = np.full(len(ellipses), np.nan)
    measurements = [ellipses.std[:, 2:4], ellipses.diameter_std, ellipses.roundness, counts]
    values = np.column_stack([ellipses.params, ellipses.scores, *measurements]).round(5)
    values[:, 5] = ellipses.scores  # A rounded score could fall on the other side of a threshold.
    return np.column_stack([_replace_nan(values), ellipses.classes, ellipses.track_ids]).tolist()


def _to_json_value(value: Any) -> Any:
    """Convert nested dataclasses and NumPy values to JSON types. Arrays are plot data, rounded to seven digits."""
    match value:
        case np.ndarray():
            return [item if item is None else float(f"{item:.7g}") for item in _replace_nan(value)]
        case np.generic():
            return _to_json_value(value.item())
        case float():
            return value if np.isfinite(value) else None
        case list() | tuple():
            return list(map(_to_json_value, value))
        case dict():
            return {key: _to_json_value(item) for key, item in value.items()}
        case Statistic() | Table() | Series() | Plot():
            return _to_json_value(vars(value))
    return value


class Report:
    """A report that is written image by image. User text enters it only as JSON, which the script shows as text."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._written_count = file, 0
        self._evaluation: dict[str, Any] | None = None
        self._track_ids: set[int] = set()
        self.statistics: list[Statistic] = []
        self.tables: list[Table] = []
        self.plots: list[Plot] = []
        self.notes: list[str] = []
        """Warnings, shown above the images."""
        self.failures: list[str] = []
        """One message for each file that was left out."""
        self.has_all_rows = True
        """False if the images are a sample of those processed. The report then offers no download."""

    def _write_json(self, class_name: str, value: Any) -> None:
        text = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
        self._written_count += self._file.write(
            f'<script type="application/json" class="{class_name}">{text}</script>\n'
        )

    def _describe_objects(self, ellipses: Ellipses, excluded: Mapping[str, Ellipses] | None) -> dict[str, Any]:
        valid = ellipses[ellipses.valid]
        if valid.track_ids.dtype.kind == "i":
            self._track_ids.update(valid.track_ids.tolist())
        return {
            "detections": _ellipses_to_rows(valid),
            # Rows keep the indices that they have in the result file.
            "rowIndices": None if ellipses.valid.all() else np.flatnonzero(ellipses.valid).tolist(),
            "excluded": {
                reason: _ellipses_to_rows(group[group.valid])
                for reason, group in (excluded or {}).items()
                if group.valid.any()
            },
        }

    def _write_image(
        self, name: str, pixels: np.ndarray, ellipses: Ellipses, size: Sequence[int] | None, fields: dict[str, Any]
    ) -> None:
        image, is_within_budget = to_display_rgb(pixels), self._written_count < PREVIEW_BUDGET_BYTES
        preview = limit_size(image, PREVIEW_SIZE if is_within_budget else SMALL_PREVIEW_SIZE)
        width, height = map(int, size or pixels.shape[1::-1])
        thumbnail = encode_jpeg(limit_size(preview, THUMBNAIL_SIZE))
        self._write_json("image", {"name": name, "width": width, "height": height, "thumbnail": thumbnail} | fields)
        needs_tiles = is_within_budget and not size and preview.shape != image.shape
        tiles = extract_rim_tiles(image, ellipses[ellipses.valid]) if needs_tiles else []
        self._write_json("pixels", {"preview": encode_jpeg(preview), "tiles": tiles})

    def add_image(
        self,
        name: str,
        pixels: np.ndarray,
        ellipses: Ellipses,
        size: Sequence[int] | None = None,
        *,
        pixel_size: float | None = None,
        caption: str | None = None,
        position: float | None = None,
        excluded: Mapping[str, Ellipses] | None = None,
    ) -> None:
        """Add an image and its ellipses.

        Parameters
        ----------
        pixels : a result of `read_image`.
        ellipses : the table's rows. A data column ``count`` is shown as the number of objects that each contains.
        size : the image's width and height, if `pixels` is a downsampled copy.
        pixel_size : in the report's unit. Without it, this image's lengths are in pixels.
        caption : replaces the ellipse count in the gallery.
        position : the image's x value on linked plots.
        excluded : objects that are not in the statistics, by reason. Each reason gets a line style and a count.
        """
        fields = _to_json_value({"pixelSize": pixel_size, "caption": caption, "position": position})
        self._write_image(name, pixels, ellipses, size, fields | self._describe_objects(ellipses, excluded))

    def add_labeled_image(
        self, name: str, pixels: np.ndarray, detections: Ellipses, labels: Ellipses, matches: np.ndarray
    ) -> None:
        """Add an image of an evaluation. `matches` (N,) holds each detection's index in `labels`, or -1."""
        fields = {"labels": _ellipses_to_rows(labels), "matches": matches.tolist()}
        self._write_image(name, pixels, detections, None, fields | self._describe_objects(detections, None))

    def set_evaluation(self, label_count: int, iou: float, min_score: float, ap: float) -> None:
        """Set the totals and thresholds of the evaluation whose images `add_labeled_image` adds."""
        self._evaluation = {"labelCount": label_count, "iou": iou, "threshold": min_score, "ap": ap}

    def _write_run(self, unit: str | None) -> None:
        run = {
            "unit": unit,
            "evaluation": self._evaluation,
            "statistics": self.statistics,
            "tables": self.tables,
            "plots": _assign_colors(self.plots),
            "notes": self.notes,
            "failures": self.failures,
            "hasAllRows": self.has_all_rows,
            "trackColors": {track_id: to_css_color(get_track_color(track_id)) for track_id in self._track_ids - {0}},
        }
        self._write_json("run", _to_json_value(run))


def _read_asset(name: str) -> str:
    return files("ellipsefit.viz").joinpath("web", name).read_text("utf-8")


class ReportFile(Report):
    """A report that is written to a temporary file, and moved to `path` by `commit`."""

    def __init__(self, path: Path, title: str, unit: str | None) -> None:
        check_regular_file(path)
        self._path, self._unit = path, unit
        self._script = MODULE_SYNTAX.sub("", "".join(_read_asset(f"{name}.js") for name in SCRIPT_MODULES))
        digest = base64.b64encode(hashlib.sha256(self._script.encode()).digest()).decode()
        style = _read_asset("base.css") + _read_asset("report.css")
        self._output = TemporaryOutput(path)
        with wrap_write_errors(path):
            super().__init__(create_text_file(self._output.path))
        with self.discard_on_error():
            self._file.write(_read_asset("report.html").format(title=escape(title), style=style, digest=digest))

    @contextmanager
    def discard_on_error(self) -> Generator[None]:
        """Discard the report if the block raises. A write error becomes an `EllipseFitError` that names the file."""
        try:
            with wrap_write_errors(self._path):
                yield
        except BaseException:
            self.discard()
            raise

    def commit(self) -> None:
        """Write the run data and the script, and move the file to its path."""
        with self.discard_on_error():
            self._write_run(self._unit)
            self._file.write(f'<script type="module">{self._script}</script>\n</body>\n</html>\n')
            self._file.close()
            self._output.commit()

    def discard(self) -> None:
        """Delete the temporary file."""
        with suppress(OSError):  # Closing flushes the buffer, which fails on a full disk.
            self._file.close()
        self._output.discard()


@contextmanager
def open_report(path: Path, title: str, unit: str | None = None) -> Generator[Report]:
    """Yield a report whose scaled lengths are in `unit`. The file appears at `path` if the block succeeds."""
    report = ReportFile(path, title, unit)
    with report.discard_on_error():
        yield report
    report.commit()
