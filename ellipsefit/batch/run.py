"""The frame loop of a batch job: decode, detect, process, journal, draw."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ellipsefit.batch.executor import Executor
from ellipsefit.batch.inputs import InputFile, InputFrame, read_input_frames
from ellipsefit.batch.journal import Journal, JournalError
from ellipsefit.batch.processor import FrameResult, Processor
from ellipsefit.batch.sinks import OverlaySink, ReportSink, make_frame_cells
from ellipsefit.detection.filter import DetectionResult
from ellipsefit.detection.options import Options
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.frame import Frame
from ellipsefit.labels.collection import Columns, Record
from ellipsefit.labels.native import FRAME_COLUMNS

FILTER_CAUSES = {
    "circles": "not circular",
    "polarity": "of the other polarity",
    "mask": "outside the mask",
    "min_radius": "too small",
    "max_radius": "too large",
    "max_aspect": "too elongated",
    "top": "ranked too low",
}


@dataclass
class RunSummary:
    """The counts, failures and warnings of a batch job."""

    keys: list[str] = field(default_factory=list)
    """The frames that have a result, in input order."""
    ellipse_count: int = 0
    removed_counts: Counter[str] = field(default_factory=Counter)
    """The number of detections that each filter removed, by the filter's keyword."""
    failed_files: list[InputFile] = field(default_factory=list)
    missing_directories: list[Path] = field(default_factory=list)
    """The input directories that disappeared during the run."""
    failures: list[str] = field(default_factory=list)
    """An error message for each input or output that failed."""
    warnings: list[str] = field(default_factory=list)
    is_complete: bool = False
    """Whether the outputs were written. Otherwise the earlier ones are unchanged."""

    def count_result(self, result: FrameResult) -> None:
        """Add the ellipses of `result`, and the detections that were removed from it, to the totals."""
        self.ellipse_count += len(result.record.ellipses)
        self.removed_counts += Counter(result.removed_counts)

    def describe_removed(self) -> list[str]:
        """Return a sentence on how many detections each filter removed and why, if there were any."""
        parts = [
            f"{count} {FILTER_CAUSES[name]} (`{name}=`)" if name in FILTER_CAUSES else f"{count} {name}"
            for name, count in self.removed_counts.most_common()
        ]
        return [f"Removed: {', '.join(parts)}."] if parts else []


class Task(NamedTuple):
    """An item of the executor's queue. Journaled frames and errors pass through it too, which keeps the order."""

    file: InputFile
    source: InputFrame | None = None
    """None for a file that is not decoded, because the journal holds all its results."""
    frame_to_detect: Frame | None = None


@dataclass(kw_only=True)
class FrameLoop:
    """Produces the result of each frame, and continues after a file that fails."""

    executor: Executor
    options: Options
    columns: Columns
    processor: Processor
    journal: Journal | None
    report: ReportSink
    open_overlay: Callable[[InputFile], OverlaySink]
    summary: RunSummary

    def iter_records(self, files: Iterable[InputFile]) -> Generator[Record]:
        """Yield the record of each frame of `files` in order, and update `summary`."""
        outcomes = self.executor.map_frames(self._iter_tasks(files), lambda task: task.frame_to_detect, self.options)
        with closing(outcomes):
            for file, file_outcomes in groupby(outcomes, lambda outcome: outcome[0].file):
                try:
                    with closing(self._iter_file_results(file, file_outcomes)) as results:
                        for result in results:
                            self.summary.keys.append(result.record.key)
                            if not self.processor.defers_selection:
                                self.summary.count_result(result)
                            self.processor.accumulate_result(result)
                            yield result.record
                except JournalError:
                    raise
                except EllipseFitError as error:
                    self._record_failure(file, error)
        if self.processor.defers_selection:
            for key in self.summary.keys:
                self.summary.count_result(self._read_final_result(key))

    def _record_failure(self, file: InputFile, error: EllipseFitError) -> None:
        """Record that `file` failed. All files under a directory that disappeared share one message."""
        self.summary.failed_files.append(file)
        if not (missing := [path for path in file.path.parents if not path.is_dir()]):
            self.summary.failures.append(str(error))
        elif missing[-1] not in self.summary.missing_directories:
            self.summary.missing_directories.append(missing[-1])
            self.summary.failures.append(f"{missing[-1]}: the input directory disappeared during the run")

    def iter_final_records(self, keys: Iterable[str]) -> Iterator[Record]:
        """Yield the table's rows for the journaled frames `keys`."""
        return (self._read_final_result(key).record for key in keys)

    def _read_final_result(self, key: str) -> FrameResult:
        """Read the result of the frame `key` from the journal, with the rows that the processor selects."""
        assert self.journal
        stored = self.journal.read_result(key)
        result = self.processor.select_rows(stored)
        row_count = max(len(result.record.ellipses), 1)
        frame_cells = {name: [stored.record.cells[name][0]] * row_count for name in FRAME_COLUMNS}
        return result._replace(record=result.record._replace(cells={**result.record.cells, **frame_cells}))

    def display_final_results(self, files: Iterable[InputFile]) -> None:
        """Decode `files` again, and pass the final result of each frame to the overlay and the report."""
        keys = set(self.summary.keys)
        for file in files:
            with self.open_overlay(file) as overlay:
                for source in read_input_frames([file], self.options):
                    if source.frame and source.key in keys:
                        self._display_result(self._read_final_result(source.key), source.frame, overlay)
                    elif source.error and file not in self.summary.failed_files:
                        self.summary.failures.append(str(source.error))

    def _iter_tasks(self, files: Iterable[InputFile]) -> Iterator[Task]:
        needs_pixels = self.report.is_active and not self.processor.defers_selection
        for file in files:
            if self.journal and file.name in self.journal.completed_files and not needs_pixels:
                yield Task(file)
                continue
            for source in read_input_frames([file], self.options, self.processor.read_frames):
                is_journaled = self.journal and source.key in self.journal.offsets
                yield Task(file, source, None if is_journaled else source.frame)

    def _iter_file_results(
        self, file: InputFile, outcomes: Iterable[tuple[Task, DetectionResult]]
    ) -> Generator[FrameResult]:
        """Yield the results of one file, and pass each to the overlay and the report."""
        keys, decoding_error = [], None
        with self.open_overlay(file) as overlay:
            for (_, source, _), detections in outcomes:
                if source is None:
                    assert self.journal
                    yield from map(self.journal.read_result, self.journal.completed_files[file.name])
                    return
                if source.frame is None:
                    decoding_error = source.error
                    break
                result = self._make_result(file, source, source.frame, detections)
                keys.append(source.key)
                yield result
                if not self.processor.defers_selection:
                    self._display_result(result, source.frame, overlay)
        if decoding_error:  # Raised after the overlay is committed with the frames before the damage.
            raise decoding_error
        if self.journal and not overlay.has_failed:
            self.journal.complete_file(file.name, keys)

    def _make_result(
        self, file: InputFile, source: InputFrame, frame: Frame, detections: DetectionResult
    ) -> FrameResult:
        if self.journal and source.key in self.journal.offsets:
            return self.journal.read_result(source.key)
        pixel_size = None if self.processor.sets_scale else self.columns.resolve_pixel_size(frame.scale)
        record = Record(
            source.key, detections.ellipses, frame.size, pixel_size=pixel_size, directory_name=file.directory_name
        )
        result = self.processor.process_result(
            FrameResult(record, detections.removed_counts), source, self.columns.unit
        )
        cells = make_frame_cells(frame, result.record.ellipses) | dict(result.record.cells)
        result = result._replace(record=result.record._replace(cells=cells))
        if self.journal:
            self.journal.add_result(file.name, result)
        return result

    def _display_result(self, result: FrameResult, frame: Frame, overlay: OverlaySink) -> None:
        if not overlay.is_active and not self.report.is_active:
            return
        result, frame = self.processor.render_view(result, frame)
        record = result.record
        overlay.add_frame(frame, record.ellipses, result.excluded.values())
        self.report.update(
            lambda report: report.add_image(
                record.key, frame.pixels, record.ellipses, pixel_size=record.pixel_size, excluded=result.excluded
            )
        )
