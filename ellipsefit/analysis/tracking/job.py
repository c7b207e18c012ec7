"""A tracking run over the files of one video: its table, its overlay video and its report."""

import signal
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from threading import Event
from typing import NamedTuple

from ellipsefit.analysis.tracking.stream import track_frames, unwrap_frame
from ellipsefit.batch.inputs import InputFile, InputFrame, discover_inputs, read_input_frames
from ellipsefit.batch.outputs import check_outputs
from ellipsefit.batch.processor import FrameResult, Processor
from ellipsefit.batch.sinks import OverlaySink, ReportSink, write_table
from ellipsefit.batch.units import resolve_unit
from ellipsefit.detection.options import Options
from ellipsefit.detector import Detector
from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.frame import Frame
from ellipsefit.labels.collection import Columns, Record
from ellipsefit.labels.formats import choose_format
from ellipsefit.labels.native import TRACK_COLUMNS
from ellipsefit.labels.writer import validate_output
from ellipsefit.viz.report import Statistic
from ellipsefit.viz.timeline import Timeline

TIME_DECIMALS = 6


class TrackSummary(NamedTuple):
    """The outcome of a `TrackJob`."""

    statistics: list[Statistic]
    failures: list[str]


@contextmanager
def _defer_interrupts() -> Generator[Event]:
    """Make the signals that would raise `KeyboardInterrupt` set an event instead, so that no output is truncated."""
    numbers = [number for number in signal.Signals if signal.getsignal(number) is signal.default_int_handler]
    interrupted = Event()
    previous_handlers = {number: signal.signal(number, lambda *_: interrupted.set()) for number in numbers}
    try:
        yield interrupted
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@dataclass(kw_only=True)
class TrackJob:
    """The outputs and settings of a tracking run. The fields that `BatchJob` also has mean the same."""

    processor: Processor = field(default_factory=Processor)
    table_path: Path | None = None
    overlay_directory: Path | None = None
    report_path: Path | None = None
    mask_path: Path | None = None
    fps: float | None = None
    """Frames per second, which replaces the times in the file."""
    pixel_size: float | None = None
    unit: str | None = None
    overwrite: bool = False

    def run(self, video: Path, detector: Detector, options: Options, warn: Callable[[str], object]) -> TrackSummary:
        """Track the objects in `video`, and write the outputs.

        The rows before a damaged frame or an interrupt are written, and a failed overlay or report costs no rows. If
        the input directory disappears, an existing table is kept.
        """
        if self.fps is not None and not 0 < self.fps < inf:
            raise EllipseFitError(f"`fps=` must be greater than 0, not {self.fps}")
        inputs = discover_inputs([video], self.overlay_directory)
        for message in inputs.warnings:
            warn(message)
        unit = resolve_unit(inputs.files, self.pixel_size, self.unit, warn)
        columns = Columns(self.pixel_size, unit, ("time", *TRACK_COLUMNS, "diameter", *self.processor.columns))
        table_format, failures = choose_format(self.table_path, None), inputs.failures
        overlay_name = f"{video.resolve().name.removesuffix('.mp4')}.mp4"
        overlay_path = self.overlay_directory and self.overlay_directory / overlay_name
        input_paths = [*(file.path for file in inputs.files), *detector.model.paths, *self.processor.inputs]
        output_paths = [self.table_path, self.report_path, overlay_path]
        check_outputs(output_paths, filter(None, [*input_paths, self.mask_path]), self.overwrite)
        validate_output(self.table_path, table_format, columns)

        timeline, sources = Timeline(counts_only=not self.report_path), {}
        results = track_frames(self._read_frames(inputs.files, options, sources, failures), detector, options)
        with (
            _defer_interrupts() as interrupted,
            ReportSink(self.report_path, failures, self.overwrite, f"Tracks in {video.name}", unit) as report,
            OverlaySink(overlay_path, failures, self.overwrite, {"numbers": True}) as overlay,
            closing(results),
        ):

            def iterate_records() -> Iterator[Record]:
                for frame, ellipses in results:
                    source = sources.pop(frame.frame_index)
                    result = FrameResult(_make_record(source.key, frame, ellipses, columns))
                    result = self.processor.process_result(result, source, unit)
                    self.processor.accumulate_result(result)
                    record = result.record
                    if overlay.is_active or report.is_active:
                        result, frame = self.processor.render_view(result, frame)
                    overlay.add_frame(frame, result.record.ellipses)
                    timeline.add_frame(frame, result.record.ellipses, record.pixel_size)
                    yield record
                    if interrupted.is_set():
                        failures.append(f"stopped after {source.key}; the rows up to that frame are written")
                        return

            write_table(self.table_path, iterate_records(), table_format, columns, self.overwrite)
            self.processor.finalize_run(unit, self.overwrite)
            report.update(lambda content: timeline.write_to_report(content, unit))
            report.commit()
        return TrackSummary(timeline.get_statistics(), failures)

    def _read_frames(
        self, files: Sequence[InputFile], options: Options, sources: dict[int | None, InputFrame], failures: list[str]
    ) -> Iterator[Frame]:
        """Decode `files` as one video, and store each frame's source in `sources` by its index in that video.

        An error after the first frame ends the video, and is appended to `failures`.
        """
        for index, source in enumerate(read_input_frames(files, options)):
            try:
                frame = unwrap_frame(source)
                if len(files) > 1 and frame.frame_index is not None:
                    raise EllipseFitError(f"{source.path}: it has several frames; track one video at a time")
            except EllipseFitError as error:
                is_input_gone = not next(file.path for file in files if file.name == source.name).parent.is_dir()
                if not index or (is_input_gone and self.table_path and self.table_path.exists()):
                    raise
                failures.append(str(error))
                return
            sources[index] = source
            yield frame._replace(frame_index=index, time=index / self.fps if self.fps else frame.time)


def _make_record(key: str, frame: Frame, ellipses: Ellipses, columns: Columns) -> Record:
    """Make the table rows of `frame`. A frame without tracks has one row."""
    values = {"frame": frame.frame_index, "time": frame.time and round(frame.time, TIME_DECIMALS)}
    cells = {name: [value] * max(len(ellipses), 1) for name, value in values.items()}
    return Record(key, ellipses, frame.size, cells, columns.resolve_pixel_size(frame.scale))
