"""Output sinks: the result table, overlays and the report.

Overlays and the report are secondary outputs. Their errors are appended to a list of failures and never raised, so
they cannot cost the measurements.
"""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from ellipsefit.batch.outputs import guard_output, write_guarded
from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.frame import Frame
from ellipsefit.io.images import encode_image
from ellipsefit.io.video import open_video_writer
from ellipsefit.labels.collection import Columns, Record
from ellipsefit.labels.formats import Format
from ellipsefit.labels.native import DETECTION_COLUMNS, FRAME_COLUMNS
from ellipsefit.labels.writer import write_records
from ellipsefit.viz.overlay import draw
from ellipsefit.viz.overlay_files import OVERLAY_SIGNATURE
from ellipsefit.viz.report import Report, ReportFile


def make_detection_columns(
    pixel_size: float | None, unit: str | None, extra: Sequence[str] = (), classes: Sequence[str] = ()
) -> Columns:
    """Make the columns that every table of detections has, with the `extra` columns of one command."""
    return Columns(pixel_size, unit, (*DETECTION_COLUMNS, *extra, *FRAME_COLUMNS), classes)


def make_frame_cells(frame: Frame, ellipses: Ellipses) -> dict[str, list[Any]]:
    """Make the `Record.cells` that locate `frame` in its file. A frame without ellipses has one row."""
    return {name: [getattr(frame, name)] * max(len(ellipses), 1) for name in FRAME_COLUMNS}


def write_table(
    path: Path | None, records: Iterable[Record], format: Format, columns: Columns, overwrite: bool
) -> str | None:
    """Stream `records` to `path`, or to standard output. Return the format's warning, if it has one."""
    records = iter(records)
    first = list(islice(records, 1))  # An error in the first record must come before the header is printed.
    with guard_output(path, overwrite):
        return write_records(path, chain(first, records), format, columns)


class Sink:
    """A context manager around an output that is discarded at its first error. Without a `path` it does nothing."""

    def __init__(self, path: Path | None, failures: list[str], overwrite: bool) -> None:
        self.path, self.failures, self.overwrite = path, failures, overwrite
        self.has_failed = False
        self._resources = ExitStack()

    @property
    def is_active(self) -> bool:
        """Whether the sink still writes its output."""
        return self.path is not None and not self.has_failed

    @contextmanager
    def _isolate_errors(self) -> Generator[ExitStack]:
        """Unwind the open resources if the block fails, which frees their disk space at once, and record the error."""
        try:
            with self._resources.pop_all() as resources:
                yield resources
                self._resources = resources.pop_all()
        except Exception as error:  # Encoders raise types of their own.
            self.has_failed = True
            cause = getattr(error, "strerror", None) or error
            is_described = isinstance(error, EllipseFitError)
            self.failures.append(str(error) if is_described else f"{self.path}: cannot be written: {cause}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if error[0]:
            self._resources.__exit__(*error)
        else:
            with self._isolate_errors() as resources:
                resources.close()


class OverlaySink(Sink):
    """Draws frames into an MP4 `path`, which is committed on exit, or else into one image per frame.

    `style` holds keyword arguments of `draw`.
    """

    def __init__(self, path: Path | None, failures: list[str], overwrite: bool, style: Mapping[str, Any]) -> None:
        super().__init__(path, failures, overwrite)
        self._style = style
        self._add_video_frame: Callable | None = None

    def add_frame(self, frame: Frame, ellipses: Ellipses, excluded: Iterable[Ellipses] = ()) -> None:
        """Draw `ellipses` on `frame`, over the `excluded` ones in a second color, and write the result."""
        if not self.path or self.has_failed:
            return
        with self._isolate_errors() as resources:
            labels = Ellipses(np.vstack([np.empty((0, 5)), *(group.params for group in excluded)]))
            drawing = draw(frame.pixels, ellipses, labels=labels, max_pixels=frame.pixels.size, **self._style)
            if self.path.suffix.lower() == ".mp4":
                if not self._add_video_frame:
                    resources.enter_context(guard_output(self.path, self.overwrite))
                    self._add_video_frame = resources.enter_context(open_video_writer(self.path, OVERLAY_SIGNATURE))
                self._add_video_frame(drawing, frame.time)
            else:
                index = frame.frame_index
                page_path = self.path if index is None else self.path.with_stem(f"{self.path.stem}#{index}")
                with write_guarded(page_path, self.overwrite) as temporary_path:
                    encode_image(temporary_path, drawing, OVERLAY_SIGNATURE)


class ReportSink(Sink):
    """Writes an HTML report that lists `failures`. It is discarded on exit unless `commit` was called."""

    def __init__(self, path: Path | None, failures: list[str], overwrite: bool, title: str, unit: str | None) -> None:
        super().__init__(path, failures, overwrite)
        if path:  # An error here is raised: no work has been done yet.
            self._report = ReportFile(path, title, unit)
            self._report.failures = failures
            self._resources.callback(self._report.discard)

    def update(self, function: Callable[[Report], object]) -> None:
        """Call `function` with the report, unless there is none."""
        if self.is_active:
            with self._isolate_errors(), self._report.discard_on_error():
                function(self._report)

    def commit(self) -> None:
        """Finish the report and move it to `path`."""
        if self.is_active:
            with self._isolate_errors(), guard_output(self.path, self.overwrite):
                self._report.commit()
