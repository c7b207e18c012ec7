"""The optimization loop, on a schedule measured in steps or in seconds."""

import sys
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning_fabric import Fabric
from torch.utils.data import DataLoader

from ellipsefit.config import BranchName
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import wrap_read_errors, write_atomically
from ellipsefit.training.batches import Batch, BatchStream
from ellipsefit.training.objective import Objective
from ellipsefit.training.optimizer import MuonAdamW
from ellipsefit.training.resident import iterate_resident_batches
from ellipsefit.training.task import Task

WARMUP_STEPS = 40
DECAY_FRACTION = 0.7  # The final fraction of the budget, over which the learning rate falls linearly to zero.
METRICS_ROW_COUNT = 100
GPU_BATCH_FACTOR = 4
POOL_MEMORY_FRACTION = 0.4  # Of a GPU's total memory, for a recipe's sample pools.
POOL_CHUNK_SIZE = 32  # Samples that a worker process delivers to a pool at once.
POOL_REFINER_INTERVAL = 2  # Steps. With a pool, selecting the refiner's strips on the host is the slowest part.
# Forked workers share the images in memory, and do not run the caller's script again.
START_METHOD = "fork" if sys.platform == "linux" else None


@dataclass(frozen=True)
class Schedule:
    """The budget of a run, which is `steps` if given and otherwise `seconds`, and how it is run."""

    seconds: float
    steps: int | None
    seed: int
    worker_count: int
    min_steps: int = 1
    """A budget in seconds is extended until this many steps are done."""
    freeze_batch_norm: bool = False
    """Whether the batch norm statistics and the refiner stay fixed, since a few images would overfit them."""

    def compute_progress(self, steps: int, seconds: float) -> float:
        """Compute the fraction of the budget, up to 1, that `steps` in `seconds` have used."""
        if self.steps:
            return min(steps / self.steps, 1.0)
        return min(seconds / self.seconds, steps / self.min_steps, 1.0)


@dataclass
class History:
    """The state that a resumed run needs, apart from the weights and the optimizer."""

    step: int = 0
    seconds: float = 0.0
    progress: float = 0.0
    """The fraction of the budget that is used."""
    train_refiner: bool = True
    rows: list[dict[str, float]] = field(default_factory=list)
    """Mean losses and validation metrics, at equal fractions of the budget."""
    validation: dict[str, Any] = field(default_factory=dict)
    """The state of the `Validator`."""


def _pass_through(batch: Any) -> Any:
    return batch


class Trainer:
    """One process's networks, optimizer and history."""

    def __init__(self, fabric: Fabric, objective: Objective, task: Task, schedule: Schedule) -> None:
        self.fabric, self.task, self.schedule = fabric, task, schedule
        self.objective = objective.train(not schedule.freeze_batch_norm)
        self.history = History(train_refiner=not schedule.freeze_batch_norm)
        self._optimizer = MuonAdamW(objective.to(fabric.device), task.learning_rate)
        self._wrapped_objective, self._wrapped_optimizer = fabric.setup(objective, self._optimizer)
        self._uses_pool = task.is_recipe and fabric.device.type == "cuda"
        self._recent_losses: list[dict[str, float]] = []

    def iterate_steps(self) -> Generator[dict[str, float]]:
        """Train until the budget is used, and yield each step's losses. The caller's time counts too."""
        history = self.history
        with ExitStack() as stack:
            streams = {name: stack.enter_context(closing(self._iterate_batches(name))) for name in self.task.branches}
            previous_time = time.monotonic()
            while history.progress < 1:
                losses = self._run_step({branch: next(stream) for branch, stream in streams.items()})
                self._recent_losses.append(losses)
                now = time.monotonic()
                # All ranks follow the clock of rank 0, so that they stop at the same step.
                history.seconds, previous_time = self.fabric.broadcast(history.seconds + now - previous_time), now
                history.step += 1
                history.progress = self.schedule.compute_progress(history.step, history.seconds)
                if history.progress * METRICS_ROW_COUNT >= len(history.rows) + 1:
                    self.record_metrics()
                yield losses

    def _iterate_batches(self, branch: BranchName) -> Generator[Batch]:
        """Yield a branch's batches on the device, from the current step on."""
        task, device, rank, seed = self.task, self.fabric.device, self.fabric.global_rank, self.schedule.seed
        source, rim_votes = task.branches[branch].source, task.branches[branch].config.rim_votes
        batch_size = task.batch_size * (GPU_BATCH_FACTOR if device.type == "cuda" else 1)
        host_batch_size = POOL_CHUNK_SIZE if self._uses_pool else batch_size
        worker_count = -(-self.schedule.worker_count // len(task.branches))
        loader = DataLoader(
            BatchStream(source, host_batch_size, branch, rim_votes, seed, rank, self.history.step),
            batch_size=None,
            num_workers=worker_count,
            multiprocessing_context=START_METHOD if worker_count else None,
            collate_fn=_pass_through,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),
        )
        if self._uses_pool:
            byte_count = int(POOL_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[1] / len(task.branches))
            yield from iterate_resident_batches(iter(loader), batch_size, byte_count, device, seed + rank)
        else:
            yield from (Batch(*(column.to(device, non_blocking=True) for column in batch)) for batch in loader)

    def _run_step(self, batches: dict[BranchName, Batch]) -> dict[str, float]:
        schedule, history = self.schedule, self.history
        warmup = (history.step + 1) / min(WARMUP_STEPS, (schedule.steps or np.inf) / 8)
        for group in self._optimizer.param_groups:
            group["lr"] = self.task.learning_rate * min(warmup, (1 - history.progress) / DECAY_FRACTION, 1)
        rng = np.random.default_rng([schedule.seed, self.fabric.global_rank, history.step, 1])
        # A pool's batches cycle through the symmetries, so the refiner's steps are drawn at random.
        train_refiner = history.train_refiner and not (self._uses_pool and rng.integers(POOL_REFINER_INTERVAL))
        losses = self._wrapped_objective(batches, train_refiner, rng)
        values = torch.stack(list(losses.values()))
        self._optimizer.zero_grad()
        self.fabric.backward(values.sum())
        self.fabric.strategy.precision.unscale_gradients(self._optimizer)
        self.objective.clip_gradients()
        self._wrapped_optimizer.step()
        return dict(zip(losses, values.tolist(), strict=True))

    def record_metrics(self, metrics: dict[str, float] | None = None) -> None:
        """Add the mean losses since the last row, and any `metrics`, to the current step's row."""
        history, recent = self.history, self._recent_losses
        if recent:
            names = dict.fromkeys(name for losses in recent for name in losses)
            means = {name: float(np.mean([losses[name] for losses in recent if name in losses])) for name in names}
            history.rows.append({"step": history.step, "seconds": history.seconds} | means)
            self._recent_losses = []
        history.rows[-1] |= metrics or {}

    def save_checkpoint(self, path: Path) -> None:
        """Write the weights, the optimizer's state and the history to `path`."""
        state = {"networks": self.objective.state_dict(), "optimizer": self._optimizer.state_dict()}
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            torch.save(state | {"history": asdict(self.history)}, file)

    def load_checkpoint(self, path: Path) -> None:
        """Restore the state that `save_checkpoint` wrote to `path`."""
        with wrap_read_errors(path, "a checkpoint"):
            state = torch.load(path, "cpu", weights_only=True)
            if "networks" not in state:
                raise EllipseFitError(
                    "an earlier release wrote it; start a new run, with the model beside it as `init=`"
                )
            self.objective.load_state_dict(state["networks"])
            self._optimizer.load_state_dict(state["optimizer"])
            self.history = History(**state["history"])
