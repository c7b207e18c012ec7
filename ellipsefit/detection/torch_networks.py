"""The networks in torch, for a GPU."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ellipsefit.backend.indexing import make_constant
from ellipsefit.config import BranchName
from ellipsefit.detection.networks import Networks
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.strips import Strips
from ellipsefit.model.directory import Model
from ellipsefit.model.weights import load_network
from ellipsefit.nn.graphs import RimGraph, VoteGraph

_precision_lock = Lock()


def validate_device(name: str | torch.device) -> torch.device:
    """Return the torch device `name`, or raise an error if the machine does not have it."""
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise EllipseFitError(f"the device {str(name)!r} is not available: {str(error).splitlines()[0]}") from None


class TorchNetworks(Networks):
    """A branch's graphs, on tensors of one device."""

    def __init__(self, model: Model, branch: BranchName, device: str | torch.device) -> None:
        self._device = validate_device(device)
        network = load_network(model, branch).to(self._device).requires_grad_(False)
        self._proposer, self._refiner = VoteGraph(network), RimGraph(network)

    def upload_images(self, images: Sequence[np.ndarray]) -> Tensor:
        """Copy `images` to the device in one transfer, as uint8 or else as float32."""
        dtype = torch.uint8 if images[0].dtype == np.uint8 else torch.float32
        shape = len(images), *np.atleast_3d(images[0]).shape
        batch = torch.empty(shape, dtype=dtype, pin_memory=self._device.type == "cuda")
        np.stack([np.atleast_3d(image) for image in images], out=batch.numpy())
        return batch.to(self._device)

    def run_proposer(self, images: Tensor, threshold: float) -> Sequence[Tensor]:
        """Run stage 1."""
        with _disable_tf32():
            return self._proposer(images, make_constant([threshold], images))

    def run_refiner(self, strips: Strips) -> Sequence[Tensor]:
        """Run stage 2."""
        with _disable_tf32():
            return self._refiner(*strips)


@contextmanager
def _disable_tf32() -> Generator[None]:
    """Give cuDNN's convolutions a CPU's precision. The setting is global, so threads take turns."""
    convolutions: Any = torch.backends.cudnn.conv  # ty: ignore[missing-attribute]
    with _precision_lock:
        previous, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
        try:
            yield
        finally:
            convolutions.fp32_precision = previous
