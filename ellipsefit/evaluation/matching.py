"""Greedy matching of detections to labels, and the metrics that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ellipsefit.ellipses import DEFAULT_CLASS, Ellipses
from ellipsefit.ellipses.core import drop_invalid_rows
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.overlap import find_overlapping_pairs
from ellipsefit.geometry.uncertainty import Z_95
from ellipsefit.printing import format_text_table

AP_IOUS = np.linspace(0.5, 0.95, 10)
DEFAULT_IOU = 0.8
COUNT_NAMES = ("images", "labels", "detections", "hits")
METRIC_NAMES = ("precision", "recall", "f", "ap", "centre_error", "axis_error", "bar_coverage")
METRIC_TITLES = {"f": "F", "ap": "AP", "centre_error": "center error (px)", "axis_error": "axis error (px)"}
type Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Detection indices, label indices and IoUs, each of shape (P,)."""
type Cells = dict[str, list[str]]
"""The columns of a table, by header."""


def compute_param_errors(params: np.ndarray, true_params: np.ndarray) -> np.ndarray:
    """Subtract (N, 5) `true_params` from `params`, with the angle differences wrapped to [-pi/2, pi/2)."""
    errors = params - true_params
    errors[:, 4] = (errors[:, 4] + np.pi / 2) % np.pi - np.pi / 2
    return errors


def check_iou(iou: float) -> None:
    """Raise unless `iou` is a valid IoU threshold."""
    if not 0 < iou <= 1:
        raise EllipseFitError(f"`iou=` must be over 0 and at most 1; got {iou}")


def _match_greedily(detection_indices: np.ndarray, label_indices: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """Extend `matches`, a label index or -1 per detection, by each candidate pair of which both are still unmatched."""
    extended, matched_labels = matches.tolist(), set(matches.tolist())
    for detection_index, label_index in zip(detection_indices.tolist(), label_indices.tolist(), strict=True):
        if extended[detection_index] < 0 and label_index not in matched_labels:
            extended[detection_index] = label_index
            matched_labels.add(label_index)
    return np.array(extended, int)


def _has_classes(ellipses: Ellipses) -> bool:
    return bool(set(ellipses.classes) - {"", DEFAULT_CLASS})


def _round_metrics(metrics: Mapping[str, Any]) -> dict[str, Any]:
    return {name: None if np.isnan(value) else round(value, 4) for name, value in metrics.items()}


def tabulate_metrics(header: str, rows: Mapping[str, Mapping[str, Any]]) -> Cells:
    """Format `rows` from `Evaluation.compute_metrics` as a table, with their names in the column `header`."""

    def format_value(value: float) -> str:
        return "-" if np.isnan(value) else f"{value:.3f}" if isinstance(value, float) else str(value)

    return {header: list(rows)} | {
        METRIC_TITLES.get(name, name): [format_value(row[name]) for row in rows.values()]
        for name in (*COUNT_NAMES[1:], *METRIC_NAMES[:-1])
    }


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Detections matched to labels. By descending score, each takes the unmatched label with the highest IoU.

    Classes must agree if both sides have them.

    Examples
    --------
    >>> detections = {"a.png": [[10, 10, 5, 4, 0], [50, 50, 5, 4, 0]]}
    >>> result = ef.Evaluation(detections, {"a.png": [10, 10, 5, 4, 0]})
    >>> result.precision, result.recall
    (0.5, 1.0)
    """

    detections: Mapping[str, Ellipses]
    labels: Mapping[str, Ellipses]
    iou: float = DEFAULT_IOU
    """The IoU threshold of a hit, that is, of a true positive."""
    min_score: float = -np.inf
    """The score threshold. Detections below it count only toward `curve` and `ap`."""
    notes: tuple[str, ...] = ()
    """Warnings about the metrics, such as which images were excluded."""

    def __post_init__(self) -> None:
        for side in ("detections", "labels"):
            sets = ((name, Ellipses.of(ellipses, side)) for name, ellipses in getattr(self, side).items())
            vars(self)[side] = {name: drop_invalid_rows(rows) for name, rows in sets}
        check_iou(self.iou)

    @cached_property
    def names(self) -> list[str]:
        """The image names, in the order of `found` and `true`."""
        return list(dict.fromkeys([*self.labels, *self.detections]))

    def _list_by_image(self, sets: Mapping[str, Ellipses]) -> list[Ellipses]:
        empty = Ellipses.empty()
        return [sets.get(name, empty) for name in self.names]

    @cached_property
    def found(self) -> Ellipses:
        """The detections of all images."""
        return Ellipses.concatenate(self._list_by_image(self.detections))

    @cached_property
    def true(self) -> Ellipses:
        """The labels of all images."""
        return Ellipses.concatenate(self._list_by_image(self.labels))

    def get_image_indices(self, sets: Mapping[str, Ellipses]) -> np.ndarray:
        """Return the index in `names` of each row of `found` or `true`, for `sets` of `detections` or `labels`."""
        return np.repeat(np.arange(len(self.names)), list(map(len, self._list_by_image(sets))))

    def _find_pairs(self, min_iou: float) -> Pairs:
        """Find the pairs of any classes that reach `min_iou`, by descending score and then by descending IoU."""
        # Offsetting each image along x by more than any extent lets one spatial search serve all images.
        image_stride = 8 * (abs(np.vstack([self.found.params, self.true.params])[:, :3]).max(initial=0) + 1)
        detection_params, label_params = (
            ellipses.params + self.get_image_indices(sets)[:, None] * [image_stride, 0, 0, 0, 0]
            for ellipses, sets in ((self.found, self.detections), (self.true, self.labels))
        )
        detection_indices, label_indices, ious = find_overlapping_pairs(detection_params, label_params, min_iou)
        order = np.lexsort((-ious, detection_indices, -self.found.scores[detection_indices]))
        return detection_indices[order], label_indices[order], ious[order]

    @cached_property
    def _ap_pairs(self) -> Pairs:
        return self._find_pairs(AP_IOUS[0])

    def _get_candidates(self, iou: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the detection and label indices of `_find_pairs`, from the cache where possible."""
        detection_indices, label_indices, ious = self._ap_pairs if iou >= AP_IOUS[0] else self._find_pairs(iou)
        return detection_indices[ious >= iou], label_indices[ious >= iou]

    @cached_property
    def _compares_classes(self) -> bool:
        return _has_classes(self.found) and _has_classes(self.true)

    def matches_at(self, iou: float) -> np.ndarray:
        """Return, for each row of `found`, the index in `true` of its match at the IoU threshold `iou`, or -1."""
        check_iou(iou)
        detection_indices, label_indices = self._get_candidates(iou)
        if self._compares_classes:
            detected, labeled = self.found.classes[detection_indices], self.true.classes[label_indices]
            agrees = (detected == labeled) | (detected == "") | (labeled == "")
            detection_indices, label_indices = detection_indices[agrees], label_indices[agrees]
        return _match_greedily(detection_indices, label_indices, np.full(len(self.found), -1))

    @cached_property
    def matches(self) -> np.ndarray:
        """`matches_at` the threshold `iou`."""
        return self.matches_at(self.iou)

    def curve(self, iou: float | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Compute the precision-recall curve: the distinct scores in descending order, the precision and the recall."""
        order = np.argsort(-self.found.scores, kind="stable")
        scores, is_match = self.found.scores[order], (self.matches if iou is None else self.matches_at(iou))[order] >= 0
        last_indices = np.flatnonzero(np.diff(scores, append=-np.inf))
        hit_counts = is_match.cumsum()[last_indices]
        return scores[last_indices], hit_counts / (last_indices + 1), hit_counts / max(len(self.true), 1)

    def ap_at(self, iou: float) -> float:
        """Compute the area under the envelope of the precision-recall curve at the IoU threshold `iou`."""
        _, precision, recall = self.curve(iou)
        return float(np.diff(recall, prepend=0) @ np.maximum.accumulate(precision[::-1])[::-1])

    @cached_property
    def ap(self) -> float:
        """The average precision, as the mean over the IoU thresholds 0.5, 0.55, ... 0.95."""
        return float(np.mean([self.ap_at(iou) for iou in AP_IOUS]))

    @cached_property
    def counted(self) -> np.ndarray:
        """The mask of the rows of `found` that reach `min_score`."""
        return self.found.scores >= self.min_score

    @cached_property
    def is_hit(self) -> np.ndarray:
        """The mask of the true positives: the rows of `found` that reach `min_score` and match a label."""
        return self.counted & (self.matches >= 0)

    @property
    def hits(self) -> int:
        """The number of true positives."""
        return int(self.is_hit.sum())

    @property
    def precision(self) -> float:
        """The fraction of the detections that match a label."""
        return self.hits / max(int(self.counted.sum()), 1)

    @property
    def recall(self) -> float:
        """The fraction of the labels that a detection matches."""
        return self.hits / max(len(self.true), 1)

    @property
    def f(self) -> float:
        """The F1 score: the harmonic mean of precision and recall."""
        return 2 * self.hits / max(int(self.counted.sum()) + len(self.true), 1)

    @cached_property
    def errors(self) -> np.ndarray:
        """(hits, 5) detected minus labeled parameters."""
        return compute_param_errors(self.found.params[self.is_hit], self.true.params[self.matches[self.is_hit]])

    @property
    def centre_error(self) -> float:
        """The median distance between the centers of the hits and of their labels, in pixels."""
        return float(np.median(np.hypot(*self.errors[:, :2].T))) if self.hits else np.nan

    @property
    def axis_error(self) -> float:
        """The median absolute error of the semi-axes of the hits, in pixels."""
        return float(np.median(abs(self.errors[:, 2:4]))) if self.hits else np.nan

    @property
    def bar_coverage(self) -> float:
        """The fraction of the parameters of the hits whose 95% confidence interval contains the label's value."""
        std = self.found.std[self.is_hit]
        return float((abs(self.errors) <= Z_95 * std).mean()) if np.isfinite(std).any() else np.nan

    @cached_property
    def _assigned_classes(self) -> tuple[np.ndarray, np.ndarray]:
        """The class of each row of `found` and of `true`. A row without one takes the class of its match."""
        detected = self.found.classes.copy() if self._compares_classes else np.full(len(self.found), "", object)
        labeled = self.true.classes.copy()
        detection_indices = np.flatnonzero(self.matches >= 0)
        label_indices = self.matches[detection_indices]
        shared = np.where(labeled[label_indices] == "", detected[detection_indices], labeled[label_indices])
        detected[detection_indices] = labeled[label_indices] = shared
        return detected, labeled

    @cached_property
    def class_names(self) -> list[str]:
        """The sorted classes of the labels and of the detections that reach `min_score`; empty if labels have none."""
        detected, labeled = self._assigned_classes
        return sorted({*detected[self.counted], *labeled} - {""}) if _has_classes(self.true) else []

    @cached_property
    def per_class(self) -> dict[str, Evaluation]:
        """The evaluation of each of `class_names`.

        If the detections have no classes, false positives belong to no class, and only recall and errors are defined.
        """

        def select_class(sets: Mapping[str, Ellipses], mask: np.ndarray) -> dict[str, Ellipses]:
            by_image = self._list_by_image(sets)
            masks = np.split(mask, np.cumsum(list(map(len, by_image)))[:-1])
            return {name: rows[mask] for name, rows, mask in zip(self.names, by_image, masks, strict=True)}

        detected, labeled = self._assigned_classes
        return {
            name: replace(
                self,
                detections=select_class(self.detections, detected == name),
                labels=select_class(self.labels, labeled == name),
                notes=(),
            )
            for name in self.class_names
        }

    @cached_property
    def confusion_matrix(self) -> np.ndarray:
        """(C + 1, C + 1) counts for the C `class_names`, with labeled classes as rows and detected classes as columns.

        The last row holds the detections without a label, and the last column the missed labels. The diagonal holds
        the hits. The detections and labels that remain are matched regardless of class to fill the other cells.
        """
        detection_indices, label_indices = self._get_candidates(self.iou)
        is_counted = self.counted[detection_indices]
        hit_matches = np.where(self.is_hit, self.matches, -1)
        matches = _match_greedily(detection_indices[is_counted], label_indices[is_counted], hit_matches)[self.counted]
        background = len(self.class_names)
        class_indices = {name: index for index, name in enumerate(self.class_names)}
        detected, labeled = (
            np.array([class_indices.get(name, background) for name in classes], int)
            for classes in self._assigned_classes
        )
        matrix = np.zeros((background + 1, background + 1), int)
        np.add.at(matrix, (np.append(labeled, background)[matches], detected[self.counted]), 1)
        np.add.at(matrix[:, background], np.delete(labeled, matches[matches >= 0]), 1)
        return matrix

    def compute_metrics(self) -> dict[str, Any]:
        """Compute the unrounded counts and metrics of all classes together, by name. Undefined metrics are NaN."""
        counts = len(self.names), len(self.true), int(self.counted.sum()), self.hits
        metrics = {name: float(getattr(self, name)) for name in ("iou", *METRIC_NAMES)}
        return dict(zip(COUNT_NAMES, counts, strict=True)) | metrics

    def _compute_class_metrics(self) -> dict[str, dict[str, Any]]:
        is_classless = len(self.found) and not self._compares_classes
        undefined = dict.fromkeys(("detections", "precision", "f", "ap") if is_classless else (), np.nan)
        return {name: evaluation.compute_metrics() | undefined for name, evaluation in self.per_class.items()}

    def summary(self) -> dict[str, Any]:
        """Return the counts and metrics by name, as JSON values; None where a metric is undefined.

        With several classes, ``classes`` holds the same for each, and ``confusion_matrix`` is in their order.
        """
        summary = _round_metrics(self.compute_metrics())
        if len(self.class_names) > 1:
            summary["classes"] = {name: _round_metrics(row) for name, row in self._compute_class_metrics().items()}
            if self._compares_classes:
                summary["confusion_matrix"] = self.confusion_matrix.tolist()
        return summary

    def tabulate_classes(self) -> dict[str, Cells]:
        """Format the per-class metrics and the confusion matrix, by title. There are none for a single class."""
        if len(self.class_names) < 2:
            return {}
        tables = {"Per class": tabulate_metrics("class", self._compute_class_metrics())}
        if self._compares_classes:
            columns = zip([*self.class_names, "(missed)"], self.confusion_matrix.T.tolist(), strict=True)
            tables["Confusion matrix"] = {"labeled \\ detected": [*self.class_names, "(no label)"]} | {
                name: list(map(str, counts)) for name, counts in columns
            }
        return tables

    def __repr__(self) -> str:
        totals = (
            f"{len(self.names)} images, {len(self.true)} labels, {self.counted.sum()} detections\n"
            f"precision {self.precision:.3f}  recall {self.recall:.3f}  F {self.f:.3f}  at IoU {self.iou:g}\n"
            f"AP {self.ap:.3f} over IoU 0.5-0.95\n"
            f"median error: center {self.centre_error:.3f} px, axes {self.axis_error:.3f} px"
        )
        tables = [format_text_table(title, cells) for title, cells in self.tabulate_classes().items()]
        return "".join(f"note: {note}\n" for note in self.notes) + "\n\n".join([totals, *tables])
