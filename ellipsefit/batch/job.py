"""A batch job: check the outputs, run the frame loop, and commit the outputs if that loses nothing."""

import re
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ellipsefit.batch.executor import Executor
from ellipsefit.batch.inputs import InputFile, Inputs, select_shard
from ellipsefit.batch.journal import Journal, get_partial_path, open_journal, read_signature
from ellipsefit.batch.outputs import check_outputs
from ellipsefit.batch.processor import Processor
from ellipsefit.batch.run import FrameLoop, RunSummary
from ellipsefit.batch.sinks import OverlaySink, ReportSink, make_detection_columns, write_table
from ellipsefit.batch.units import resolve_unit
from ellipsefit.detection.options import Options
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import escape_file_name, remove_temporary_outputs
from ellipsefit.labels import read_labels
from ellipsefit.labels.collection import Columns, Record
from ellipsefit.labels.formats import Format, choose_format
from ellipsefit.labels.index import parse_frame_key
from ellipsefit.labels.writer import validate_output
from ellipsefit.model.directory import WEIGHTS_FILE, Model
from ellipsefit.viz.overlay_files import find_page_overlays, get_overlay_path


def _get_classes(model: Model) -> Sequence[str]:
    return model.config.branches[model.config.default_branch].classes


@dataclass(kw_only=True)
class BatchJob:
    """The outputs and settings of a detection run over files."""

    processor: Processor = field(default_factory=Processor)
    table_path: Path | None = None
    table_format: str | None = None
    """By default, the format that the suffix of `table_path` implies."""
    overlay_directory: Path | None = None
    overlay_style: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments of `draw`."""
    report_path: Path | None = None
    mask_path: Path | None = None
    """The file that ``options.mask`` was read from, which no output may replace."""
    pixel_size: float | None = None
    unit: str | None = None
    shard: str | None = None
    resume: bool = False
    overwrite: bool = False

    def run(
        self,
        inputs: Inputs,
        executor: Executor,
        options: Options,
        track_progress: Callable[[Sequence[InputFile]], Iterable[InputFile]] = iter,
        on_warning: Callable[[str], object] = lambda _: None,
    ) -> RunSummary:
        """Detect in `inputs`, and write the outputs. Invalid settings raise before any file is changed.

        `track_progress` wraps the list of files. An exception from it cancels the run, as an interrupt does.
        """
        summary, model = RunSummary(failures=list(inputs.failures)), executor.engine.model

        def add_warning(message: str) -> None:
            summary.warnings.append(message)
            on_warning(message)

        for message in inputs.warnings:
            add_warning(message)
        files = select_shard(inputs.files, self.shard)
        unit = self.unit
        if self._format.is_native and not self.processor.sets_scale:
            unit = resolve_unit(inputs.files, self.pixel_size, unit, add_warning)
        columns = make_detection_columns(self.pixel_size, unit, self.processor.columns, _get_classes(model))
        output_paths = self._check_outputs(inputs, files, model, columns)

        with ExitStack() as stack:
            journal = self._open_journal(stack, files, self._get_settings(inputs, model, options, unit))
            if self.table_path:  # The journal's lock shows that no other run is writing these outputs.
                remove_temporary_outputs(output_paths)
            report = stack.enter_context(
                ReportSink(self.report_path, summary.failures, self.overwrite, self.processor.title, unit)
            )
            loop = FrameLoop(
                executor=executor,
                options=options,
                columns=columns,
                processor=self.processor,
                journal=journal,
                report=report,
                open_overlay=partial(self._open_overlay, model=model, failures=summary.failures),
                summary=summary,
            )
            stack.callback(self._write_partial_table, loop, add_warning)
            with closing(loop.iter_records(track_progress(files))) as records:
                if not journal and self.processor.prints_rows:
                    self._write_table(records, columns, add_warning)
                deque(records, maxlen=0)

            if not self._can_commit(inputs, summary):
                return summary
            if journal and (self.table_path or self.processor.prints_rows):
                self._write_table(loop.iter_final_records(summary.keys), self._update_columns(columns), add_warning)
                journal.is_obsolete = True
            summary.is_complete = True
            self._write_secondary_outputs(loop, files, unit)
        return summary

    def _open_journal(self, stack: ExitStack, files: list[InputFile], settings: dict[str, Any]) -> Journal | None:
        """Open the journal beside the table. Without a table, only a deferred selection needs one, a temporary one."""
        if not self.table_path and not self.processor.defers_selection:
            return None
        path = self.table_path or Path(stack.enter_context(TemporaryDirectory()), "results")
        signatures = {file.name: read_signature(file.path) for file in files}
        return stack.enter_context(open_journal(path, settings, signatures, self.resume, self.overwrite))

    def _update_columns(self, columns: Columns) -> Columns:
        return make_detection_columns(columns.pixel_size, columns.unit, self.processor.columns, columns.classes)

    @property
    def _format(self) -> Format:
        return choose_format(self.table_path, self.table_format)

    def _check_outputs(self, inputs: Inputs, files: list[InputFile], model: Model, columns: Columns) -> list[Path]:
        """Raise if an output is invalid or would destroy a file. Return the paths of all outputs."""
        if self.resume and not self.table_path:
            raise EllipseFitError("`resume=` needs the `out=` of the interrupted run")
        paths = [self.table_path, self.table_path and get_partial_path(self.table_path), self.report_path]
        paths += self.processor.outputs
        if self.overlay_directory:
            overlays = [get_overlay_path(self.overlay_directory, file.name) for file in files]
            pages = find_page_overlays(self.overlay_directory)
            paths += [*overlays, *{page for path in overlays for page in pages.get(path, [])}.difference(overlays)]
        input_paths = [*(file.path for file in inputs.files), *model.paths, self.mask_path, *self.processor.inputs]
        check_outputs(paths, filter(None, input_paths), self.overwrite)
        validate_output(self.table_path, self._format, columns)
        names = {escape_file_name(file.name) for file in files}
        if self.shard and {parse_frame_key(key)[0] for key in self._read_earlier_keys()} - names:
            raise EllipseFitError(f"{self.table_path}: it holds another shard's results; give each its own `out=`")
        return list(filter(None, paths))

    def _read_earlier_keys(self) -> set[str]:
        """Read the frame keys in the table that this run will replace. `overwrite` waives their protection."""
        if self.table_path and self.table_path.is_file() and not self.overwrite:
            with suppress(EllipseFitError):
                return set(map(escape_file_name, read_labels(self.table_path)))
        return set()

    def _get_settings(self, inputs: Inputs, model: Model, options: Options, unit: str | None) -> dict[str, Any]:
        """Collect the values that a resumed run must share with the interrupted run, by keyword."""
        return {
            **vars(options),
            "inputs": [str(path.resolve()) for path in inputs.paths],
            "draw": self.overlay_directory and str(self.overlay_directory.resolve()),
            "model": zlib.crc32(model.files[WEIGHTS_FILE] + repr(model.config).encode()),
            "mask": None if options.mask is None else zlib.crc32(options.mask.tobytes()),
            "shard": self.shard,
            "pixel_size": self.pixel_size,
            "unit": unit,
            **self.processor.settings,
        }

    def _open_overlay(self, file: InputFile, model: Model, failures: list[str]) -> OverlaySink:
        path = self.overlay_directory and get_overlay_path(self.overlay_directory, file.name)
        return OverlaySink(path, failures, self.overwrite, {"class_names": _get_classes(model), **self.overlay_style})

    def _can_commit(self, inputs: Inputs, summary: RunSummary) -> bool:
        """Check that failed inputs do not make the outputs a partial replacement of earlier or resumable results."""
        if not summary.failed_files and not inputs.failures:
            return True
        has_earlier_output = any(path and path.exists() for path in [self.report_path, *self.processor.outputs])
        if not summary.keys or (summary.missing_directories and (self.table_path or has_earlier_output)):
            return False
        lost_keys = self._read_earlier_keys().difference(map(escape_file_name, summary.keys))
        if not inputs.failures:  # The files in an unreadable directory are unknown, so any key may be theirs.
            failed_names = {escape_file_name(file.name) for file in summary.failed_files}
            lost_keys = {key for key in lost_keys if failed_names & {key, parse_frame_key(key)[0]}}
        if lost_keys:
            summary.failures.append(
                f"{self.table_path}: not replaced, because it has results for {len(lost_keys)} images that failed in "
                f"this run, such as {min(lost_keys)}; to replace it, pass `resume=` and `overwrite=`"
            )
        return not lost_keys

    def _write_table(self, records: Iterable[Record], columns: Columns, add_warning: Callable[[str], None]) -> None:
        if message := write_table(self.table_path, records, self._format, columns, self.overwrite):
            add_warning(message)

    def _write_partial_table(self, loop: FrameLoop, add_warning: Callable[[str], None]) -> None:
        """Write the journal's rows as a CSV if the run ends without its table."""
        if self.table_path and loop.journal and loop.journal.offsets and not loop.journal.is_obsolete:
            with suppress(EllipseFitError, OSError):  # The disk may be full, or the terminal closed.
                path, keys = get_partial_path(self.table_path), list(loop.journal.offsets)
                columns = self._update_columns(loop.columns)
                write_table(path, loop.iter_final_records(keys), choose_format(None, "csv"), columns, self.overwrite)
                add_warning(f"the rows of {len(keys)} finished images are in {path}; continue with `resume=`")

    def _write_secondary_outputs(self, loop: FrameLoop, files: list[InputFile], unit: str | None) -> None:
        """Write the outputs that follow the table: those of the processor, deferred overlays, and the report."""
        try:
            self.processor.finalize_run(unit, self.overwrite)
        except EllipseFitError as error:
            loop.summary.failures.append(str(error))
            return
        if self.processor.defers_selection and (self.overlay_directory or loop.report.is_active):
            loop.display_final_results(files)
        notes = [re.sub(r"`(\w+)=`", r"\1", note) for note in loop.summary.warnings + loop.summary.describe_removed()]
        loop.report.update(lambda report: report.notes.extend(notes))
        loop.report.update(lambda report: self.processor.write_to_report(report, unit))
        loop.report.commit()
