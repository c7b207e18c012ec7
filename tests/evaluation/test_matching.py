from dataclasses import replace

import numpy as np
import pytest
from helpers import make_dataset, render_ellipses, sample_params, save_image
from PIL import PngImagePlugin
from scipy.stats.contingency import crosstab

import ellipsefit as ef
from ellipsefit.data.dataset import compute_fingerprint
from ellipsefit.evaluation.matching import tabulate_metrics
from ellipsefit.model.directory import FINGERPRINTS_FILE

LABELS = {"a": ef.Ellipses.from_params([[20, 20, 10, 5, 0], [60, 20, 10, 5, 0]]), "b": ef.Ellipses.empty()}


def test_metrics_of_a_worked_example():
    detections = {
        "a": ef.Ellipses.from_params(
            [[20.1, 20, 10, 5, 0], [20, 20, 10, 5, 0], [60, 20, 10, 5.04, 0]], [0.9, 0.8, 0.6]
        ),
        "b": ef.Ellipses.from_params([20, 20, 10, 5, 0], [0.7]),
    }
    result = ef.evaluate(detections, LABELS)
    assert (result.precision, result.recall) == (0.5, 1)
    assert result.f == pytest.approx(2 / 3)
    assert result.ap == pytest.approx(0.5 * 1 + 0.5 * 0.5)
    assert result.centre_error == pytest.approx(0.05)
    strict = ef.evaluate(detections, LABELS, min_score=0.85)
    assert (strict.precision, strict.recall, strict.ap) == (1, 0.5, result.ap)


def test_ap_averages_over_iou_thresholds():
    detections = {"a": ef.Ellipses.from_params(LABELS["a"].params * [1, 1, 1, 0.72, 1])}
    assert ef.evaluate(detections, LABELS).ap == pytest.approx(0.5)


def test_classes_must_agree():
    cat, dog = ({"a": ef.Ellipses.from_params([20, 20, 10, 5, 0], classes=name)} for name in ("cat", "dog"))
    assert [ef.evaluate(cat, labels).hits for labels in (cat, dog, LABELS)] == [1, 0, 1]


def test_tables_round_each_metric_once():
    metrics = ef.evaluate({}, LABELS).compute_metrics() | {"f": 0.94246}
    assert tabulate_metrics("model", {"a": metrics})["F"] == ["0.942"]


def test_no_detections():
    summary = ef.evaluate({}, LABELS).summary()
    assert (summary["f"], summary["ap"], summary["centre_error"]) == (0, 0, None)


def test_matching_equals_a_reference_loop():
    rng = np.random.default_rng(0)
    labels = {str(seed): ef.Ellipses.from_params(sample_params(30, seed)) for seed in range(5)}
    detections = {
        name: ef.Ellipses.from_params(np.tile(ellipses.params, (2, 1)) * rng.normal(1, 0.03, (60, 5)), rng.random(60))
        for name, ellipses in labels.items()
    }
    hit_count = 0
    for name, ellipses in labels.items():
        is_unmatched = np.ones(len(ellipses))
        for ious in detections[name].iou(ellipses)[np.argsort(-detections[name].scores)]:
            if (ious * is_unmatched).max() >= 0.8:
                hit_count += 1
                is_unmatched[(ious * is_unmatched).argmax()] = 0
    assert 50 < hit_count == ef.evaluate(detections, labels).hits


def make_discs(positions, classes, scores=None):
    return ef.Ellipses.from_params([[30 * x, 20, 10, 10, 0] for x in positions], scores, classes=classes)


CLASS_LABELS = {"a": make_discs([0, 1, 2], ["cat", "cat", "dog"]), "b": make_discs([0, 1], ["dog", "dog"])}


def test_per_class_metrics_and_confusion_matrix_of_a_worked_example():
    detections = {
        "a": make_discs([0, 1, 2, 2], ["cat", "dog", "cat", "dog"], [0.9, 0.9, 0.9, 0.6]),
        "b": make_discs([0, 1, 5], ["dog", "dog", "cat"], [0.9, 0.1, 0.9]),
    }
    result = ef.evaluate(detections, CLASS_LABELS, min_score=0.5)
    assert result.class_names == ["cat", "dog"]
    assert result.confusion_matrix.tolist() == [[1, 1, 0], [0, 2, 1], [2, 0, 0]]
    metrics = [(evaluation.precision, evaluation.recall) for evaluation in result.per_class.values()]
    assert metrics == [(1 / 3, 1 / 2), (2 / 3, 2 / 3)]
    assert result.summary()["classes"]["dog"]["hits"] == 2 and "Confusion matrix" in repr(result)


def test_confusion_matrix_equals_that_of_scipy_when_every_label_is_localized():
    labeled, detected = np.random.default_rng(0).choice(["a", "b", "c"], (2, 200))
    result = ef.evaluate({"x": make_discs(range(200), detected)}, {"x": make_discs(range(200), labeled)})
    assert result.confusion_matrix.tolist() == np.pad(crosstab(labeled, detected).count, (0, 1)).tolist()


def test_detections_without_classes_get_only_recall_per_class():
    summary = ef.evaluate({"a": make_discs([0, 2, 7], "ellipse")}, CLASS_LABELS).summary()
    metrics = {name: (metrics["precision"], metrics["recall"]) for name, metrics in summary["classes"].items()}
    assert metrics == {"cat": (None, 0.5), "dog": (None, 0.3333)} and "confusion_matrix" not in summary


def test_a_detector_on_a_directory_excludes_its_training_images(stub_engine, tmp_path):
    detector, directory = ef.Detector.load(), make_dataset(tmp_path, 4)
    result = ef.evaluate(detector, directory)
    assert (result.hits, result.f, result.notes) == (8, 1, ())
    fingerprint = compute_fingerprint(ef.read_image(directory / "images" / "0.png"))
    model = replace(detector.model, files={**detector.model.files, FINGERPRINTS_FILE: fingerprint.encode()})
    result = ef.evaluate(ef.Detector(model), directory)
    assert result.hits == 6 and result.notes == ("left out 1 images that the model was trained on",)


def test_a_lower_iou_threshold_than_that_of_the_evaluation():
    detections = {"a": ef.Ellipses.from_params(LABELS["a"].params * [1, 1, 1, 0.4, 1])}
    result = ef.evaluate(detections, LABELS)
    assert result.matches_at(0.3).tolist() == [0, 1]
    assert (result.ap_at(0.3), result.ap_at(0.5)) == (1, 0)
    with pytest.raises(ef.EllipseFitError, match="over 0"):
        result.curve(0)


def test_a_declared_transfer_function_applies_as_in_detect(tmp_path):
    true, declared = [70.3, 50.6, 40, 22, 0.5], PngImagePlugin.PngInfo()
    declared.add(b"sRGB", b"\0")
    path = save_image(tmp_path / "a.png", render_ellipses(true, blur=1.5), pnginfo=declared)
    ef.write_labels(tmp_path / "labels.csv", {"a.png": true})
    assert ef.evaluate(None, tmp_path).found.params[0] == pytest.approx(ef.detect(path).params[0], abs=1e-3)
