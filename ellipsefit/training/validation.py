"""Validating a run at intervals, and keeping its best model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import msgspec
import numpy as np

from ellipsefit.config import REFINEMENTS, BranchConfig, BranchName, ModelConfig, parse_section
from ellipsefit.detection.engine import Engine
from ellipsefit.detection.options import Options
from ellipsefit.evaluation.matching import DEFAULT_IOU
from ellipsefit.model.directory import Model
from ellipsefit.model.quantization import quantize_model
from ellipsefit.model.weights import pack_model
from ellipsefit.training.batches import SampleIndex
from ellipsefit.training.calibration import calibrate_branch, run_trials
from ellipsefit.training.objective import get_metric_prefix
from ellipsefit.training.trainer import Trainer
from ellipsefit.viz.overlay import draw

VALIDATION_POINTS = (0.2, 0.6, 1.0)  # Fractions of the budget.
SHORT_RUN_SECONDS, SHORT_RUN_STEPS = 60, 500  # A shorter run is only validated at its end.
MAX_REFINER_AP_LOSS = 0.03  # A refiner that lowers AP by more is no longer trained.
OVERLAY_COUNT = 12
QUANTIZATION_IMAGE_COUNT, RECIPE_QUANTIZATION_IMAGE_COUNT = 24, 64  # Per branch.


@dataclass
class Validator:
    """Calibrates and scores a trainer's networks. Its state is part of the trainer's history."""

    trainer: Trainer
    graph_templates: dict[BranchName, dict[str, bytes]]

    def is_due(self) -> bool:
        """Whether the run has passed one of `VALIDATION_POINTS` since the last validation."""
        history = self.trainer.history
        previous = history.validation.get("progress", 0)
        has_passed = any(previous < point <= history.progress for point in VALIDATION_POINTS)
        is_long = history.seconds > SHORT_RUN_SECONDS or (self.trainer.schedule.steps or 0) >= SHORT_RUN_STEPS
        return has_passed and (history.progress >= 1 or (is_long and not self.trainer.task.has_few_labels))

    def validate_model(self) -> str:
        """Keep the current model if its mean AP over all validation sets is the best so far. Return a summary."""
        history, task = self.trainer.history, self.trainer.task
        model = pack_model(self.trainer.objective.networks, task.config, self.graph_templates, task.fingerprints)
        if all(branch.architecture == "plain" for branch in task.config.branches.values()):
            model = quantize_model(model, self._draw_quantization_images())
        results = {branch: self._validate_branch(model, branch) for branch in task.branches}
        metrics, lines = {}, []
        for branch, (config, values) in results.items():
            metrics |= {get_metric_prefix(model.config, branch) + name: value for name, value in values.items()}
            lines.append(
                f"step {history.step}: {f'{branch} ' if len(results) > 1 else ''}"
                f"{'training' if task.has_few_labels else 'validation'} F {values['val_f']:.3f} at IoU {DEFAULT_IOU}, "
                f"AP {values['val_ap']:.3f}, threshold {config.threshold}, refinement {config.refinement}"
                + (f"; AP {values['val_real_ap']:.3f} on real images" if "val_real_ap" in values else "")
            )
        self.trainer.record_metrics(metrics)
        ap = float(np.mean([value for name, value in metrics.items() if name.endswith(("val_ap", "val_real_ap"))]))
        if ap >= history.validation.get("best", {}).get("ap", 0):
            calibrated = ModelConfig({branch: config for branch, (config, _) in results.items()})
            history.validation["best"] = {"step": history.step, "ap": ap, "iou": DEFAULT_IOU, "f": metrics["val_f"]}
            history.validation |= {"config": msgspec.to_builtins(calibrated), "files": dict(model.files)}
        refiner_gain = metrics.get("val_ap_rim", -1) - metrics.get("val_ap_none", 0)
        history.train_refiner = task.is_recipe or refiner_gain > -MAX_REFINER_AP_LOSS
        return "\n".join(lines)

    def _validate_branch(self, model: Model, branch: BranchName) -> tuple[BranchConfig, dict[str, float]]:
        """Return the calibrated configuration of `branch`, and its validation metrics."""
        task = self.trainer.task
        refinements = REFINEMENTS if self.trainer.history.train_refiner or task.has_few_labels else REFINEMENTS[:1]
        config, trials = calibrate_branch(model, task, branch, refinements)
        evaluation = replace(trials[config.refinement], min_score=config.threshold, iou=DEFAULT_IOU)
        metrics = {"val_f": evaluation.f, "val_ap": evaluation.ap}
        metrics |= {f"val_ap_{name}": trial.ap for name, trial in trials.items()}
        if real_images := task.branches[branch].real_validation:
            real_trials = run_trials(model, branch, config, real_images, [config.refinement])
            metrics["val_real_ap"] = real_trials[config.refinement].ap
        return config, metrics

    def _draw_quantization_images(self) -> list[np.ndarray]:
        """Draw the training images that calibrate the int8 ranges."""
        task, rng = self.trainer.task, np.random.default_rng(0)
        count = RECIPE_QUANTIZATION_IMAGE_COUNT if task.is_recipe else QUANTIZATION_IMAGE_COUNT
        sources = [branch.source for branch in task.branches.values()]
        return [source.draw_sample(SampleIndex(0, k, 0), rng).image for source in sources for k in range(count)]

    def get_best_model(self) -> Model:
        """Return the model of the best validation so far."""
        state = self.trainer.history.validation
        return Model(parse_section(state["config"], ModelConfig), state["files"])

    def draw_overlays(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the first validation images by name, with their labels and the best model's detections."""
        model = self.get_best_model()
        engine, images = Engine(model), self.trainer.task.branches[model.config.default_branch].validation
        for item, frame in islice(images(), OVERLAY_COUNT):
            (result,) = engine.detect_frames([frame], Options())
            yield item.key, draw(frame.pixels, result.ellipses, labels=item.ellipses)
