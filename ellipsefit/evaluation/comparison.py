"""Evaluations of several models on one dataset, as text, JSON and an HTML report."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ellipsefit.data.dataset import LabeledDataset, read_items
from ellipsefit.errors import EllipseFitError
from ellipsefit.evaluation.matching import Cells, Evaluation, tabulate_metrics
from ellipsefit.printing import format_text_table
from ellipsefit.viz.report import Report, Statistic, Table


def _add_evaluation(report: Report, evaluation: Evaluation, dataset: LabeledDataset) -> None:
    """Add the images of `dataset` that `evaluation` covers, with their labels and each detection's matched label."""
    detection_starts, label_starts = (
        evaluation.get_image_indices(sets).searchsorted(range(len(evaluation.names) + 1))
        for sets in (evaluation.detections, evaluation.labels)
    )
    indices = {name: index for index, name in enumerate(evaluation.names)}
    for item, pixels in read_items(item for item in dataset.items if item.key in evaluation.labels):
        index = indices[item.key]
        rows = slice(*detection_starts[index : index + 2])
        matches = np.maximum(evaluation.matches[rows] - label_starts[index], -1)
        report.add_labeled_image(item.key, pixels, evaluation.found[rows], evaluation.labels[item.key], matches)
    report.set_evaluation(len(evaluation.true), evaluation.iou, evaluation.min_score, evaluation.ap)


class Comparison:
    """Evaluations by model name, restricted to the images that all of them cover, so that their metrics compare."""

    def __init__(self, evaluations: Mapping[str, Evaluation]) -> None:
        self.evaluations = dict(evaluations)
        self.notes = [
            f"{model_name}: {note}" if len(evaluations) > 1 else note
            for model_name, evaluation in evaluations.items()
            for note in evaluation.notes
        ]
        name_sets = [set(evaluation.names) for evaluation in evaluations.values()]
        common_names = set.intersection(*name_sets)
        if common_names == set.union(*name_sets):
            return
        if not common_names:
            raise EllipseFitError(f"no image can be evaluated for all models: {'; '.join(self.notes)}")
        self.notes.append(f"all models are evaluated on the {len(common_names)} images that they have in common")
        for model_name, evaluation in evaluations.items():
            detections, labels = (
                {name: ellipses for name, ellipses in sets.items() if name in common_names}
                for sets in (evaluation.detections, evaluation.labels)
            )
            self.evaluations[model_name] = replace(evaluation, detections=detections, labels=labels)

    @property
    def first(self) -> Evaluation:
        """The evaluation of the first model."""
        return next(iter(self.evaluations.values()))

    def summarize_models(self) -> dict[str, Any]:
        """Return the `Evaluation.summary` of a single model, or that of each of several under ``models``."""
        if len(self.evaluations) == 1:
            return self.first.summary()
        return {"models": {name: evaluation.summary() for name, evaluation in self.evaluations.items()}}

    def _tabulate_models(self) -> dict[str, Cells]:
        if len(self.evaluations) == 1:
            return self.first.tabulate_classes()
        title = f"{len(self.first.names)} images, at IoU {self.first.iou:g}"
        rows = {name: evaluation.compute_metrics() for name, evaluation in self.evaluations.items()}
        return {title: tabulate_metrics("model", rows)} | {
            f"{title}: {name}": cells
            for name, evaluation in self.evaluations.items()
            for title, cells in evaluation.tabulate_classes().items()
        }

    def write_to_report(self, report: Report, dataset: LabeledDataset) -> None:
        """Add the tables of all models to `report`, and the images of `dataset` with the first model's detections."""
        _add_evaluation(report, self.first, dataset)
        report.notes += self.notes
        if len(self.evaluations) > 1:
            report.notes.append(f"the images and curves are those of {next(iter(self.evaluations))}")
        if self.first.hits:
            report.statistics += [
                Statistic("Median center error (px)", self.first.centre_error),
                Statistic("Median axis error (px)", self.first.axis_error),
            ]
        report.tables += [
            Table(title, list(cells), [list(row) for row in zip(*cells.values(), strict=True)])
            for title, cells in self._tabulate_models().items()
        ]

    def __str__(self) -> str:
        if len(self.evaluations) == 1:
            return str(self.first)
        tables = [format_text_table(title, cells) for title, cells in self._tabulate_models().items()]
        return "".join(f"note: {note}\n" for note in self.notes) + "\n\n".join(tables)
