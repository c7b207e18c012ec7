"""Evaluation of a detector, or of a file of its results, on a dataset."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from ellipsefit.data.dataset import Item, LabeledDataset, compute_fingerprint, read_item_frames
from ellipsefit.data.splits import find_splits
from ellipsefit.detection.options import Options
from ellipsefit.detector import Detector, get_default_detector
from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.evaluation.matching import DEFAULT_IOU, Evaluation, check_iou
from ellipsefit.io.files import PathLike
from ellipsefit.labels import read_labels
from ellipsefit.labels.index import iter_path_tails, parse_frame_key, strip_image_suffix

Results = Mapping[str, Ellipses]
ProgressTracker = Callable[[list[Item]], Iterable[Item]]
AP_SCORE_FRACTION = 0.4  # The lowest score that counts toward AP, as a fraction of the model's threshold.


def load_evaluation_split(data: PathLike, labels: str | None = None, class_field: str | None = None) -> LabeledDataset:
    """Load the validation split of the dataset `data`, or else its test split, or else all of it."""
    splits = find_splits(Path(data), labels, class_field)
    return (splits.get("val") or splits.get("test") or splits["train"])()


def evaluate(
    detector: Detector | Results | PathLike | None,
    data: Results | PathLike,
    iou: float = DEFAULT_IOU,
    min_score: float | None = None,
    *,
    objects: bool = False,
    labels: str | None = None,
    class_field: str | None = None,
) -> Evaluation:
    """Compare detections with labels: precision, recall, F1, AP and errors in pixels, in total and per class.

    Images that the model was trained on are excluded, as are those missing from an ellipsefit result file. The
    evaluation's ``notes`` give their number.

    Parameters
    ----------
    detector : a `Detector`, a model directory, or None for the default model; or existing results, as a file or as
        ``{image name: Ellipses}``.
    data : a dataset directory, of which ``val/`` is used if it has one, or a label file in one. Existing results
        may also be compared with ``{image name: Ellipses}``.
    iou : the IoU threshold of a true positive.
    min_score : the score threshold; by default that of the model. AP also includes lower scores.
    objects : as in `detect`.
    labels, class_field : as in `train`.

    Examples
    --------
    >>> ef.evaluate({"a.png": [10, 10, 5, 4, 0]}, {"a.png": [10.2, 10, 5, 4, 0]}).f
    1.0
    """
    if not isinstance(data, Mapping | str | os.PathLike):
        raise EllipseFitError(f"`data=` must be a directory or {{image name: Ellipses}}; got {type(data).__name__}")
    if isinstance(detector, str | os.PathLike):
        detector = read_labels(detector) if Path(detector).is_file() else Detector.load(detector)
    if not isinstance(detector, Detector | Mapping | None):
        raise EllipseFitError(f"`detector=` must be a model or {{image name: Ellipses}}; got {type(detector).__name__}")
    if isinstance(data, Mapping):
        if not isinstance(detector, Mapping):
            raise EllipseFitError("a detector needs images, so `data=` must be a dataset directory; got only labels")
        return Evaluation(detector, data, iou, min_score or -np.inf)
    source = get_default_detector() if detector is None else detector
    dataset = load_evaluation_split(data, labels, class_field)
    return evaluate_dataset(source, dataset, iou, Options(min_score=min_score, objects=objects))


def evaluate_dataset(
    source: Detector | Results,
    dataset: LabeledDataset,
    iou: float,
    options: Options,
    track_progress: ProgressTracker = iter,
) -> Evaluation:
    """Evaluate a detector or its results on the loaded `dataset`. `track_progress` wraps the list of its items."""
    check_iou(iou)
    if isinstance(source, Detector):
        _, config = source.model.config.select_branch(options.objects)
        min_score = options.get_min_score(config)
        ap_options = replace(options, min_score=min(AP_SCORE_FRACTION * config.threshold, min_score))
        results, notes = _detect_in_unseen_images(source, dataset, ap_options, track_progress)
    else:
        min_score = options.min_score or -np.inf
        results, notes = _align_results(source, dataset)
    items = [item for item in dataset.items if item.key in results]
    labels = {item.key: item.filter_to_regions() for item in items}
    detections = {item.key: item.filter_to_regions(Ellipses.of(results[item.key])) for item in items}
    return Evaluation(detections, labels, iou, min_score, tuple(notes))


def _detect_in_unseen_images(
    detector: Detector, dataset: LabeledDataset, options: Options, track_progress: ProgressTracker
) -> tuple[Results, list[str]]:
    """Detect in the images that the model was not trained on, or in all if there are none. Also return the notes."""

    def detect_excluding(fingerprints: frozenset[str]) -> dict[str, Ellipses]:
        pairs = (
            (item, frame)
            for item, frame in read_item_frames(track_progress(dataset.items))
            if not fingerprints or compute_fingerprint(frame.pixels) not in fingerprints
        )
        outcomes = detector.executor.map_frames(pairs, lambda pair: pair[1], options)
        return {item.key: result.ellipses for (item, _), result in outcomes}

    if not (results := detect_excluding(detector.model.trained_on)):
        return detect_excluding(frozenset()), ["the model was trained on all these images; expect less on new ones"]
    excluded_count = len(dataset.items) - len(results)
    return results, [f"left out {excluded_count} images that the model was trained on"] if excluded_count else []


def _align_results(results: Results, dataset: LabeledDataset) -> tuple[Results, list[str]]:
    """Key `results` by the dataset's names for their images. Also return the notes."""
    by_frame = {(name, index or 0): results[key] for key in results for name, index in [parse_frame_key(key)]}
    aligned = {}
    for item in dataset.items:
        # A result's name is relative to whichever directory was searched, so the longest matching path suffix wins.
        tails = iter_path_tails(Path(os.path.abspath(item.path)).as_posix())
        for name in [*tails, strip_image_suffix(parse_frame_key(item.key)[0])]:
            if (name, item.frame or 0) in by_frame:
                aligned[item.key] = by_frame[name, item.frame or 0]
                break
    if results and not aligned:
        raise EllipseFitError(f"the results are for other images than the labels, such as {next(iter(results))!r}")
    if not (missing_count := len(dataset.items) - len(aligned)):
        return aligned, []
    note = f"{missing_count} labeled images that the results do not name"
    # ellipsefit lists every image that it searched. Other tools, which give no standard errors, may omit empty ones.
    if any(np.isfinite(Ellipses.of(ellipses).std).any() for ellipses in aligned.values()):
        return aligned, [f"{note} are left out"]
    completed = {item.key: aligned.get(item.key, Ellipses.empty()) for item in dataset.items}
    return completed, [f"{note} count as having no detection"]
