"""Choosing a branch's refinement, threshold and error scale on validation data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ellipsefit.config import BranchConfig, BranchName, ModelConfig, Refinement
from ellipsefit.detection.engine import Engine
from ellipsefit.detection.options import Options
from ellipsefit.ellipses import Ellipses
from ellipsefit.evaluation.matching import Evaluation
from ellipsefit.fitting.adjustment import compute_variance_factor
from ellipsefit.geometry.measures import compute_mean_radius
from ellipsefit.geometry.uncertainty import Z_95, parameter_to_unknowns_covariance
from ellipsefit.model.directory import Model
from ellipsefit.training.task import Task, ValidationSet

THRESHOLDS = np.linspace(0.12, 0.9, 79)
TRIAL_THRESHOLD = 0.3  # The refiner's cascade follows the threshold, which is not yet chosen.
MATCH_IOU = 0.5  # A stricter IoU would raise the threshold until it hides the objects that are hard to outline.
METRIC_TOLERANCE = 0.003  # A difference in AP or F that validation cannot distinguish from noise.
# The loss of AP on training images that the refiner and the edge model may cause. Stage 1 has fitted those images.
REFINER_AP_TOLERANCE, EDGE_AP_TOLERANCE = 0.1, 0.02
FEW_LABEL_SCORE_FRACTION, FEW_LABEL_THRESHOLD_RANGE = 0.52, (0.25, 0.42)
CONFIDENCE = 0.95
MIN_ERROR_COUNT = 19  # The smallest sample that has a conformal 95% quantile.
NEUTRAL_ERROR_SETTINGS = {"std_scale": (1.0,) * 5, "label_error": (0.0,) * 5}

Trials = dict[Refinement, Evaluation]


def find_best_threshold(evaluation: Evaluation) -> float:
    """Return the middle of the range of thresholds at which F is within `METRIC_TOLERANCE` of its maximum."""
    is_reported = evaluation.found.scores >= THRESHOLDS[:, None]
    is_hit = evaluation.matches_at(MATCH_IOU) >= 0
    f = 2 * (is_reported & is_hit).sum(1) / np.maximum(is_reported.sum(1) + len(evaluation.true), 1)
    near_best = THRESHOLDS[f >= f.max() - METRIC_TOLERANCE]
    return round(float(near_best[len(near_best) // 2]), 2)


def compute_few_label_threshold(evaluation: Evaluation) -> float:
    """Return a fraction of the median label's score. F on the training images would not predict F on others."""
    scores = evaluation.found.scores[evaluation.matches_at(MATCH_IOU) >= 0]
    median = np.median(np.pad(scores, (0, len(evaluation.true) - len(scores))))
    return round(float(np.clip(FEW_LABEL_SCORE_FRACTION * median, *FEW_LABEL_THRESHOLD_RANGE)), 2)


def _compute_covering_std(errors: np.ndarray) -> np.ndarray:
    """Compute the standard errors (5,) whose 95% intervals cover new absolute errors like these (N, 5).

    This is split conformal prediction. Under `MIN_ERROR_COUNT` errors give no such guarantee, and get the larger of
    their maximum and Student's bound.
    """
    rank = min(int(np.ceil((len(errors) + 1) * CONFIDENCE)), len(errors))
    std = np.sort(errors, 0)[rank - 1] / Z_95
    if len(errors) < MIN_ERROR_COUNT:
        std = np.maximum(std, np.sqrt((errors**2).sum(0) * compute_variance_factor(len(errors))))
    return std


def compute_conformal_scale(errors: np.ndarray, std: np.ndarray) -> tuple[float, ...]:
    """Compute the factors (5,) on (N, 5) standard errors under which 95% intervals cover 95% of new errors."""
    if not len(errors):
        return (1.0,) * 5
    return tuple(_compute_covering_std(abs(errors) / (std + 1e-12)).clip(1e-3).round(4).tolist())


def compute_conformal_label_error(errors: np.ndarray, detections: Ellipses) -> tuple[float, ...]:
    """Compute the `label_error` under which the 95% intervals of `detections` cover 95% of errors like these (N, 5).

    It is additive: a factor that suits the sharpest rims would inflate the intervals of all others.
    """
    if not len(errors):
        return (0.0,) * 5
    pixel_errors = np.column_stack([errors[:, :4], errors[:, 4] * (detections.a - detections.b)])
    variances = parameter_to_unknowns_covariance(detections.params, detections.covariance).diagonal(0, 1, 2)
    unexplained = (pixel_errors**2 - Z_95**2 * variances).clip(0) / compute_mean_radius(detections.params)[:, None]
    return tuple(_compute_covering_std(np.sqrt(unexplained)).round(4).tolist())


def run_trials(
    model: Model, branch: BranchName, config: BranchConfig, images: ValidationSet, refinements: Sequence[Refinement]
) -> Trials:
    """Evaluate the pipeline of `branch` with `config` at each of `refinements`, including weak detections."""
    engines = {
        name: Engine(replace(model, config=ModelConfig({branch: config.with_changes(refinement=name)})))
        for name in refinements
    }
    detections: dict[Refinement, dict[str, Ellipses]] = {name: {} for name in refinements}
    labels, options = {}, Options(min_score=THRESHOLDS[0])
    for index, (item, frame) in enumerate(images()):
        labels[key := f"{index}/{item.key}"] = item.filter_to_regions()
        for name, engine in engines.items():
            detections[name][key] = item.filter_to_regions(engine.detect_frames([frame], options)[0].ellipses)
    return {name: Evaluation(detections[name], labels, MATCH_IOU) for name in refinements}


def _fit_error_settings(trials: Trials, config: BranchConfig, is_recipe: bool) -> dict[str, tuple[float, ...]]:
    """Compute the settings that make a branch's intervals cover, from trials with `NEUTRAL_ERROR_SETTINGS`."""
    trial = replace(trials[config.refinement], min_score=config.threshold)
    errors, hits = trial.errors, trial.found[trial.is_hit]
    is_edge_fit = np.zeros(len(hits), bool)
    if config.refinement == "edge":  # Where the edge model fails, the refiner's result stays.
        is_edge_fit = ~np.isin(hits.cx.astype(np.float32), trials["rim"].found.cx.astype(np.float32))
    from_networks, from_edges = (
        mask if mask.sum() >= MIN_ERROR_COUNT else np.ones_like(mask) for mask in (~is_edge_fit, is_edge_fit)
    )
    settings = {"std_scale": compute_conformal_scale(errors[from_networks], hits.std[from_networks])}
    if not is_recipe:  # The edge model measures the image. Only a user's labels can differ from that.
        settings["label_error"] = compute_conformal_label_error(errors[from_edges], hits[from_edges])
    return settings


def _select_few_label_refinement(trials: Trials) -> Refinement:
    """Return the last step that neither loses the labelled objects nor moves them far from their labels."""
    if trials["rim"].ap_at(MATCH_IOU) < trials["none"].ap_at(MATCH_IOU) - REFINER_AP_TOLERANCE:
        return "none"
    return "edge" if trials["edge"].ap >= trials["rim"].ap - EDGE_AP_TOLERANCE else "rim"


def calibrate_branch(
    model: Model, task: Task, branch: BranchName, refinements: Sequence[Refinement]
) -> tuple[BranchConfig, Trials]:
    """Return the calibrated configuration of `branch`, and its validation trials at each of `refinements`."""
    inherited = model.config.branches[branch]
    config = inherited.with_changes(**NEUTRAL_ERROR_SETTINGS)
    if not task.has_few_labels:  # Only held-out errors can replace a parent's factors on the edge model.
        config = config.with_changes(edge_std_scale=(1.0,) * 5)
    trial_config = config if task.is_recipe else config.with_changes(threshold=TRIAL_THRESHOLD)
    trials = run_trials(model, branch, trial_config, task.branches[branch].validation, refinements)
    if task.has_few_labels:
        refinement = _select_few_label_refinement(trials)
        config = config.with_changes(refinement=refinement, threshold=compute_few_label_threshold(trials[refinement]))
    elif not task.is_recipe:
        best_ap = max(trial.ap for trial in trials.values())
        refinement = next(name for name in refinements if trials[name].ap >= best_ap - METRIC_TOLERANCE)
        config = config.with_changes(refinement=refinement, threshold=find_best_threshold(trials[refinement]))
    settings: dict[str, Any] = _fit_error_settings(trials, config, task.is_recipe)
    if task.has_few_labels:  # Errors on the training images may widen the inherited intervals, but not narrow them.
        settings = {name: np.maximum(value, getattr(inherited, name)).tolist() for name, value in settings.items()}
    return config.with_changes(**settings), trials
