"""Run on all: the labels and pending suggestions of every frame, as a CSV file and a report."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import override

from ellipsefit.batch.inputs import InputFile, InputFrame, Inputs
from ellipsefit.batch.job import BatchJob
from ellipsefit.batch.processor import FrameResult, Processor
from ellipsefit.batch.run import RunSummary
from ellipsefit.detection.options import Options
from ellipsefit.detector import Detector
from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.labeller.jobs import Job
from ellipsefit.labeller.store import Annotations
from ellipsefit.labeller.suggestions import filter_pending, has_object_branch

TABLE_FILE, REPORT_FILE = "results.csv", "report.html"


class AnnotationMerger(Processor):
    """Replaces detections by what the page shows: the labels, and the suggestions that are still pending."""

    title = "Labels and detections"
    columns = ("source",)

    def __init__(self, annotations: Mapping[str, Annotations], job: Job) -> None:
        self._annotations, self._job = annotations, job
        self.label_count = 0

    @override
    def process_result(self, result: FrameResult, source: InputFrame, unit: str | None) -> FrameResult:
        self._job.raise_if_cancelled()
        annotations = self._annotations.get(source.key, Annotations())
        labels = Ellipses(annotations.labels.params, classes=annotations.labels.classes)
        labels = labels.with_image_size(*result.record.size)
        pending = filter_pending(result.record.ellipses, annotations)
        self.label_count += len(labels)
        merged = Ellipses.concatenate([labels.with_columns(source="label"), pending.with_columns(source="model")])
        return result._replace(record=result.record._replace(ellipses=merged))


def write_results(
    output_directory: Path, inputs: Inputs, detector: Detector, merger: AnnotationMerger, job: Job
) -> RunSummary:
    """Write `TABLE_FILE` and `REPORT_FILE` for `inputs` to `output_directory`."""

    def track_progress(files: Sequence[InputFile]) -> Iterator[InputFile]:
        for index, file in enumerate(files):
            job.raise_if_cancelled()
            job.progress = index / len(files)
            yield file

    batch = BatchJob(
        processor=merger, table_path=output_directory / TABLE_FILE, report_path=output_directory / REPORT_FILE
    )
    summary = batch.run(inputs, detector.executor, Options(objects=has_object_branch(detector)), track_progress)
    if not summary.is_complete:
        raise EllipseFitError(f"No results were written: {summary.failures[-1]}")
    return summary
