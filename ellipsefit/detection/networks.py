"""The interface of the pipeline to the networks, and its implementation in ONNX Runtime, which needs no torch."""

import zlib
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ellipsefit.backend.arrays import Array
from ellipsefit.backend.onnx_runtime import onnxruntime
from ellipsefit.config import BranchName
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.strips import Strips
from ellipsefit.imaging.resampling import stack_images
from ellipsefit.io.files import wrap_read_errors
from ellipsefit.model.directory import CHECKSUM_KEY, WEIGHTS_FILE, Model


class Networks(Protocol):
    """One branch's two graphs of `ellipsefit.nn.graphs`, on one kind of array."""

    def upload_images(self, images: Sequence[np.ndarray]) -> Array:
        """Stack (H, W[, C]) images of one shape into a (B, H, W, C) batch on the networks' device."""

    def run_proposer(self, images: Array, threshold: float) -> Sequence[Array]:
        """Run stage 1 on a normalized batch. See `VoteGraph.forward` for the outputs."""

    def run_refiner(self, strips: Strips) -> Sequence[Array]:
        """Run stage 2 on at least one strip. See `RimGraph.forward` for the outputs."""


class OnnxNetworks(Networks):
    """A branch's graphs in ONNX Runtime, on NumPy arrays."""

    def __init__(self, model: Model, branch: BranchName, thread_count: int, allow_int8: bool = True) -> None:
        file_names = model.get_graph_files(branch, allow_int8).values()
        self._proposer, self._refiner = (_create_session(model, file_name, thread_count) for file_name in file_names)

    def upload_images(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Stack `images`. A single one is not copied."""
        return stack_images([np.atleast_3d(image) for image in images])

    def run_proposer(self, images: np.ndarray, threshold: float) -> Sequence[np.ndarray]:
        """Run stage 1, image by image."""
        inputs = {"threshold": np.array([threshold], np.float32)}
        votes: list = [self._proposer.run(None, inputs | {"image": image}) for image in images]
        image_index = np.repeat(np.arange(len(images)), [len(outputs[0]) for outputs in votes])
        return image_index, *map(np.concatenate, zip(*votes, strict=True))

    def run_refiner(self, strips: Strips) -> Sequence[Array]:
        """Run stage 2."""
        return self._refiner.run(None, strips._asdict())


def _create_session(model: Model, file_name: str, thread_count: int) -> onnxruntime.InferenceSession:
    """Load the graph `file_name` of `model`, and verify that it was linked to the model's weights."""
    options, weights = onnxruntime.SessionOptions(), model.files[WEIGHTS_FILE]
    options.intra_op_num_threads = thread_count
    # Otherwise one graph's threads spin on the cores while the other graph runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_mem_pattern = False  # It would cache a memory plan for every image size.
    options.add_external_initializers_from_files_in_memory(
        [WEIGHTS_FILE], [np.frombuffer(weights, np.uint8)], [len(weights)]
    )
    with wrap_read_errors(model.directory / file_name, "an ONNX graph"):
        session = onnxruntime.InferenceSession(model.files[file_name], options, providers=["CPUExecutionProvider"])
        checksum = session.get_modelmeta().custom_metadata_map.get(CHECKSUM_KEY)
        if checksum not in (None, str(zlib.crc32(weights))):
            raise EllipseFitError(f"{WEIGHTS_FILE} is damaged, or belongs to another model")
    return session
