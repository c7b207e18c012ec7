"""The ``evaluate`` command."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ellipsefit.cli.options import (
    ClassField,
    Device,
    LabelsChoice,
    MinScore,
    Objects,
    Overwrite,
    Report,
    iterate_with_progress,
    print_note,
)


def evaluate(
    data: Annotated[Path, Argument(description="A dataset directory, or a label file in one.")],
    model: Annotated[
        list[Path] | None,
        Option(description="A model directory, 'shipped' or 'fast'. Repeat it to compare.  [default: shipped]"),
    ] = None,
    results: Annotated[
        list[Path] | None, Option(description="A file of detections to evaluate. Repeat it to compare.")
    ] = None,
    iou: Annotated[float, Option(description="The IoU threshold of a true positive.")] = 0.8,
    min_score: MinScore = None,
    objects: Objects = False,
    out: Annotated[Path | None, Option(description="Also write the metrics to this JSON file.")] = None,
    report: Report = None,
    labels: LabelsChoice = None,
    class_field: ClassField = None,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Compare the detections of one or more models with labels."""
    from ellipsefit.batch.outputs import check_outputs, guard_output
    from ellipsefit.detection.options import Options
    from ellipsefit.detector import Detector
    from ellipsefit.evaluation.comparison import Comparison
    from ellipsefit.evaluation.run import evaluate_dataset, load_evaluation_split
    from ellipsefit.io.files import write_text
    from ellipsefit.labels import read_labels
    from ellipsefit.viz.report import open_report

    options, result_paths = Options(min_score=min_score, objects=objects), results or []
    detectors = {str(path): Detector.load(path, device) for path in model or ([] if results else ["shipped"])}
    sources = detectors | {str(path): read_labels(path) for path in result_paths}
    dataset = load_evaluation_split(data, labels, class_field)
    print_note(dataset.summary)
    model_paths = [path for detector in detectors.values() for path in detector.model.paths]
    check_outputs([out, report], [*dataset.files, *result_paths, *model_paths], overwrite)
    track_progress = partial(iterate_with_progress, description="Detecting")
    comparison = Comparison(
        {name: evaluate_dataset(source, dataset, iou, options, track_progress) for name, source in sources.items()}
    )
    print(comparison)
    if out:
        with guard_output(out, overwrite):
            write_text(out, json.dumps(comparison.summarize_models(), indent=2) + "\n")
    if report:
        with guard_output(report, overwrite), open_report(report, f"Evaluation on {data.resolve().name}") as page:
            comparison.write_to_report(page, dataset)
