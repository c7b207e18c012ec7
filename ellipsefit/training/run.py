"""A training run, from its arguments to its calibrated model."""

import os
import time
import warnings
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric

from ellipsefit.cpus import count_usable_cores
from ellipsefit.data.dataset import Examples
from ellipsefit.detector import Detector
from ellipsefit.errors import EllipseFitError, TrainingCancelled
from ellipsefit.io.files import PathLike
from ellipsefit.logs import suppress_logs
from ellipsefit.model.directory import SHIPPED_MODEL, Model
from ellipsefit.model.weights import get_graph_templates
from ellipsefit.training.config import DEFAULT_MINUTES, TrainingConfig
from ellipsefit.training.hardware import LIGHTNING_LOGS, count_loader_workers, create_fabric
from ellipsefit.training.initialization import inherit_config, initialize_network, load_parent_model
from ellipsefit.training.labelled import load_labelled_task
from ellipsefit.training.objective import Objective
from ellipsefit.training.progress import Listener, Progress, open_progress_bar
from ellipsefit.training.recipes import find_recipe, load_recipe_task
from ellipsefit.training.run_directory import RunDirectory
from ellipsefit.training.trainer import Schedule, Trainer
from ellipsefit.training.validation import Validator

# The time reserved for the last validation: the smaller of a fraction of the budget and a number of seconds.
RESERVED_FRACTION, RESERVED_SECONDS = 0.1, 15.0
CHECKPOINT_SECONDS = 20
MIN_USEFUL_STEPS = 40


def train(
    data: PathLike | Examples,
    out: PathLike | None = None,
    minutes: float | None = None,
    *,
    config: TrainingConfig | None = None,
    validation: Examples | None = None,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    on_progress: Listener | None = None,
    cancelled: Callable[[], bool] | None = None,
    **settings: Any,
) -> Detector:
    """Train a detector, and return the checkpoint that scored best on validation data.

    Parameters
    ----------
    data : a data set directory, a label file in one, a recipe, or a list of ``(image, ellipses)`` pairs. A
        third entry gives the finished regions of an image that is only partly labelled, as (K, 4) rows of left, top,
        right and bottom.
    out : the run's directory, which is also the model's. Without it, nothing is written.
    minutes : the budget; 10 by default.
    config : all settings in one object.
    validation : pairs to validate on, in place of a part of `data`.
    resume : continue the run in `out`, with its own settings.
    overwrite : replace the run in `out`. Its model stays until the new one is finished.
    quiet : show no progress bar.
    on_progress : called after each step with a ``Progress(step, share, losses, message)``, in place of the bar.
    cancelled : called after each step. If true, the run is saved for `resume` and raises `TrainingCancelled`.
    settings : any field of `TrainingConfig`, such as ``steps=500``; these override `config`.

    Examples
    --------
    >>> from skimage.data import coins
    >>> labels = ef.detect(coins(), objects=True)
    >>> detector = ef.train([(coins(), labels)], steps=5, quiet=True)
    >>> len(detector.detect(coins()))
    24
    """
    start_time, directory = time.monotonic(), None if out is None else RunDirectory(Path(out))
    config = _resolve_config(config, settings | {"minutes": minutes}, directory, resume)
    path = os.fspath(data) if isinstance(data, str | os.PathLike) else None
    fabric = create_fabric(config)
    if directory and not resume and fabric.is_global_zero:
        directory.check_available(overwrite)
    recipe = find_recipe(Path(path)) if path else None
    if recipe and validation is not None:
        raise EllipseFitError(f"{recipe}: a recipe defines its own validation data; omit `validation=`")
    if config.backgrounds and not recipe:
        raise EllipseFitError(f"`backgrounds=` is {config.backgrounds}, but it only applies to a recipe's scenes")
    parent = load_parent_model(config, is_recipe=recipe is not None)
    inherited = inherit_config(parent, config)
    if recipe:
        task = load_recipe_task(recipe, inherited, config, on_gpu=fabric.device.type == "cuda")
    else:
        is_built_in = parent is not None and parent.directory == SHIPPED_MODEL
        task = load_labelled_task(data, validation, inherited, config, is_built_in)
    networks, origin = {}, ""
    for name, branch in task.config.branches.items():
        networks[name], origin = initialize_network(parent, name, branch, config.seed)
    graph_templates = get_graph_templates(task.config, [*filter(None, [parent]), Model.load()])
    budget = 60 * (config.minutes or DEFAULT_MINUTES)
    remaining_seconds = budget - min(RESERVED_FRACTION * budget, RESERVED_SECONDS) - (time.monotonic() - start_time)
    schedule = Schedule(
        seconds=max(remaining_seconds, budget / 2),
        steps=None if config.minutes else config.steps or task.steps,
        seed=config.seed,
        worker_count=count_loader_workers(fabric, config),
        min_steps=config.min_steps,
        freeze_batch_norm=task.has_few_labels and parent is not None and inherited == parent.config,
    )
    with _launch_processes(fabric, config), ExitStack() as stack:
        # Each process has its own start-up time, but all must stop at the same step.
        schedule = replace(schedule, seconds=fabric.broadcast(schedule.seconds))
        trainer = Trainer(fabric, Objective(networks, task.config, config.loss), task, schedule)
        if directory and resume and directory.checkpoint_path.exists():
            trainer.load_checkpoint(directory.checkpoint_path)
        elif directory and fabric.is_global_zero:
            directory.start_run(path, config)
        if on_progress is None and not quiet and fabric.is_global_zero:
            on_progress = stack.enter_context(open_progress_bar())
        run = Run(Validator(trainer, graph_templates), directory, on_progress, cancelled)
        run.report_progress({}, f"Training on {task.description}\n{origin}")
        model = run.run_to_completion()
    if (step_count := trainer.history.step) < MIN_USEFUL_STEPS and fabric.is_global_zero:
        message = f"the run was too short to learn much: {step_count} steps, where it needs {MIN_USEFUL_STEPS} or more"
        warnings.warn(message, stacklevel=2)
    return Detector(model)


def _resolve_config(
    config: TrainingConfig | None, settings: dict[str, Any], directory: RunDirectory | None, resume: bool
) -> TrainingConfig:
    """Merge the settings of a resumed run, those of `config`, and `settings`. Later ones take precedence."""
    if unknown := settings.keys() - {field.name for field in fields(TrainingConfig)}:
        raise TypeError(f"train() got an unexpected keyword argument {min(unknown)!r}")
    if not isinstance(config, TrainingConfig | None):
        raise EllipseFitError(f"`config=` must be a TrainingConfig, not {type(config).__name__}")
    values = (asdict(config) if config else {}) | {name: value for name, value in settings.items() if value is not None}
    if resume and directory is None:
        raise EllipseFitError("`resume=` needs the run's directory as `out=`")
    return TrainingConfig(**directory.merge_resumed_settings(values) if directory and resume else values)


@contextmanager
def _launch_processes(fabric: Fabric, config: TrainingConfig) -> Generator[None]:
    """Start the run's other processes, if it has any, and divide the cores among them within the block."""
    if config.devices * config.nodes == 1:
        yield
        return
    thread_count = torch.get_num_threads()
    with suppress_logs(*LIGHTNING_LOGS):
        fabric.launch()
    torch.set_num_threads(max(count_usable_cores() // config.devices, 1))
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


class Run:
    """Alternates training steps with validation and checkpoints. Only rank 0 validates, writes and reports."""

    def __init__(
        self,
        validator: Validator,
        directory: RunDirectory | None,
        listener: Listener | None,
        is_cancelled: Callable[[], bool] | None,
    ) -> None:
        self.validator, self.trainer, self.fabric = validator, validator.trainer, validator.trainer.fabric
        self.directory = directory if self.fabric.is_global_zero else None
        self.listener, self.is_cancelled = listener, is_cancelled or bool

    def report_progress(self, losses: dict[str, float], message: str = "") -> None:
        """Call the listener, if there is one."""
        if self.listener and self.fabric.is_global_zero:
            self.listener(Progress(self.trainer.history.step, self.trainer.history.progress, losses, message))

    def run_to_completion(self) -> Model:
        """Train until the budget is used, and return the best model."""
        history, checkpoint_time = self.trainer.history, time.monotonic()
        with closing(self.trainer.iterate_steps()) as steps:
            for losses in steps:
                is_due = self.validator.is_due()
                self.report_progress(losses, self._validate_model() if is_due else "")
                is_cancelled = self.fabric.broadcast(self.is_cancelled())
                is_stale = time.monotonic() - checkpoint_time > CHECKPOINT_SECONDS
                if self.directory and (is_due or is_cancelled or is_stale):
                    self.trainer.save_checkpoint(self.directory.checkpoint_path)
                    self.directory.write_metrics(history.rows)
                    checkpoint_time = time.monotonic()
                if is_cancelled:
                    raise TrainingCancelled(f"training was cancelled at step {history.step}")
        if self.directory:
            self._write_model(self.directory)
            self.directory.finish_run(history.rows, history.validation["best"])
        model: Any = self.validator.get_best_model() if self.fabric.is_global_zero else None
        return self.fabric.broadcast(model)

    def _validate_model(self) -> str:
        history, directory = self.trainer.history, self.directory
        history.validation["progress"] = history.progress
        message = self.validator.validate_model() if self.fabric.is_global_zero else ""
        history.train_refiner = self.fabric.broadcast(history.train_refiner)
        # An unfinished run writes its best model so far, unless that would replace an earlier run's.
        if directory and history.progress < 1 and (history.validation.get("written") or not directory.has_model):
            self._write_model(directory)
        return message

    def _write_model(self, directory: RunDirectory) -> None:
        self.validator.get_best_model().save(directory.path)
        self.trainer.history.validation["written"] = True
        directory.write_overlays(self.validator.draw_overlays())
