"""The devices and the processes of a run."""

import os
from typing import Literal

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment
from lightning_fabric.strategies import DDPStrategy

from ellipsefit.cpus import count_usable_cores
from ellipsefit.detection.torch_networks import validate_device
from ellipsefit.errors import EllipseFitError
from ellipsefit.logs import suppress_logs
from ellipsefit.training.config import TrainingConfig

MAX_WORKERS = 12
LIGHTNING_LOGS = (
    "lightning_fabric.utilities.rank_zero",
    "lightning_fabric.utilities.distributed",
)


def _choose_precision(device: torch.device) -> Literal["bf16-mixed", "16-mixed", "32-true"]:
    """Return mixed precision if the hardware has it. A CPU with bfloat16 instructions takes a third less time."""
    if device.type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    return "bf16-mixed" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "32-true"


def create_fabric(config: TrainingConfig) -> Fabric:
    """Create Lightning's Fabric for the devices in `config`, without starting a process."""
    name = config.device if config.device != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
    device, processes = validate_device(name), config.devices * config.nodes
    devices: int | list[int] = config.devices
    if device.type == "cuda":
        first = torch.device(name).index or 0
        devices = list(range(first, first + config.devices))
        if devices[-1] >= torch.cuda.device_count():
            raise EllipseFitError(f"`devices=` is {config.devices}, but there are {torch.cuda.device_count()} GPUs")
    elif device.type not in ("cpu", "mps"):
        raise EllipseFitError(f"`device=` must be cpu, cuda or mps for training, not {name!r}")
    # Lightning would take a SLURM job's tasks for the run's processes, whatever their number.
    tasks = os.environ.get("SLURM_NTASKS", str(processes))
    launches_processes = processes == 1 or (tasks != str(processes) and config.nodes == 1)
    with suppress_logs(*LIGHTNING_LOGS):
        return Fabric(
            accelerator=device.type,
            devices=devices,
            num_nodes=config.nodes,
            # The refiner is not trained in every step.
            strategy=DDPStrategy(find_unused_parameters=True) if processes > 1 else "auto",
            precision=_choose_precision(device),
            plugins=[LightningEnvironment()] if launches_processes else None,
        )


def count_loader_workers(fabric: Fabric, config: TrainingConfig) -> int:
    """Return the number of data loader processes per GPU. On a CPU there are none, as training uses the cores."""
    return 0 if fabric.device.type == "cpu" else min(max(count_usable_cores() // config.devices - 1, 0), MAX_WORKERS)
