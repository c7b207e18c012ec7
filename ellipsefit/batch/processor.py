"""The result of one frame, and the hooks through which a command extends a batch job."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from ellipsefit.batch.inputs import InputFile, InputFrame, read_file_frames
from ellipsefit.detection.options import Options
from ellipsefit.ellipses import Ellipses
from ellipsefit.io.frame import Frame
from ellipsefit.labels.collection import Record
from ellipsefit.viz.report import Report


class FrameResult(NamedTuple):
    """Everything that a run keeps of one frame. The journal stores it without loss."""

    record: Record
    """The rows of the result table."""
    removed_counts: Mapping[str, int] = MappingProxyType({})
    """The number of detections that each filter removed, by the filter's keyword."""
    excluded: Mapping[str, Ellipses] = MappingProxyType({})
    """Ellipses that overlays and the report show but the table omits, by their legend entry."""
    metadata: Mapping[str, Any] = MappingProxyType({})
    """JSON values that `Processor.process_result` passes to `Processor.accumulate_result`."""


class Processor:
    """Per-frame and per-run hooks of a `BatchJob`, in call order. The defaults leave the detections unchanged."""

    title = "Detections"
    """The title of the report."""
    columns: tuple[str, ...] = ()
    """The table columns that the processor adds. With `defers_selection`, `accumulate_result` may change them."""
    prints_rows = True
    """Whether the table goes to standard output if it has no path."""
    sets_scale = False
    """Whether `process_result` sets each record's ``pixel_size``, so that pixel sizes in file metadata are ignored."""
    defers_selection = False
    """Whether `select_rows` depends on all results. Overlays and the report are then drawn in a second pass."""
    inputs: Sequence[Path] = ()
    """Files that the processor reads, which no output may replace."""
    outputs: Sequence[Path | None] = ()
    """Files that `finalize_run` writes, each within `guard_output`."""
    settings: Mapping[str, Any] = MappingProxyType({})
    """JSON values, by keyword, that a resumed run must share with the interrupted run."""

    def read_frames(self, file: InputFile, options: Options) -> Iterable[InputFrame]:
        """Decode the frames in which to detect. An `EllipseFitError` fails the rest of the file."""
        return read_file_frames(file, options)

    def process_result(self, result: FrameResult, source: InputFrame, unit: str | None) -> FrameResult:
        """Transform the detections in `source` before they are journaled. An `EllipseFitError` fails the file."""
        return result

    def accumulate_result(self, result: FrameResult) -> None:
        """Receive each result in input order, including those restored from the journal."""

    def select_rows(self, result: FrameResult) -> FrameResult:
        """With `defers_selection`, return the final form of `result`, after all results have been accumulated."""
        return result

    def render_view(self, result: FrameResult, frame: Frame) -> tuple[FrameResult, Frame]:
        """Return the ellipses and pixels for the overlay and the report, in one coordinate system."""
        return result, frame

    def finalize_run(self, unit: str | None, overwrite: bool) -> None:
        """Compute the run's statistics and write `outputs`. Not called if the run has no complete result."""

    def write_to_report(self, report: Report, unit: str | None) -> None:
        """Add the run's statistics, tables and plots to `report`."""
