"""Static int8 quantization of the trunks of both networks, for a CPU."""

import logging
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx

from ellipsefit.backend.indexing import argsort_descending, concatenate_rows
from ellipsefit.backend.onnx_runtime import onnxruntime
from ellipsefit.config import BranchConfig
from ellipsefit.geometry.conversions import gaussian_to_params
from ellipsefit.geometry.strips import Strips, compute_half_widths, sample_strips
from ellipsefit.imaging.resampling import build_pyramid
from ellipsefit.logs import suppress_logs
from ellipsefit.model.directory import GRAPHS, Model, get_graph_file
from ellipsefit.model.int8_rewrites import find_first_node, rewrite_proposer, rewrite_refiner
from ellipsefit.nn.network import GRAY_OFFSET, GRAY_SCALE

PROPOSER_OPERATORS = ("Add", "Relu", "Resize")  # Between the proposer's convolutions.
REFINER_OPERATORS = ("Relu", "Transpose", "Reshape")  # After the refiner's second convolution.
MIN_MATMUL_INPUTS = 128  # A narrower linear layer gains less from int8 than quantizing its input costs.
# With these parameters, the proposer's quantized input is the image's own bytes.
IMAGE_QUANTIZATION = {"scale": np.array(1 / GRAY_SCALE, np.float32), "zero_point": np.array(GRAY_OFFSET, np.uint8)}
CALIBRATION_THRESHOLD = np.array([1e-3], np.float32)  # So low that even an untrained proposer has votes.
CALIBRATION_VOTE_COUNT = 16  # The best votes in each image, whose strips calibrate the refiner.


def quantize_model(model: Model, images: Sequence[np.ndarray]) -> Model:
    """Add int8 graphs to `model`, calibrated on (H, W, 3) normalized `images` whose sides are multiples of 32.

    Weights have 7 bits, so that the 16-bit sums of a CPU without VNNI cannot overflow. The refiner of an objects branch
    stays in float32: quantization noise decides which edge of a thick wall about 1% of objects take, so that their
    sizes would differ by pixels between runtimes.
    """
    files = dict(model.files)
    with TemporaryDirectory() as directory, _silence_root_logger():
        model.save(directory)
        for branch, config in model.config.branches.items():
            proposer, refiner = (Path(directory, get_graph_file(branch, graph)) for graph in GRAPHS)
            inputs = [{"image": image, "threshold": CALIBRATION_THRESHOLD} for image in images]
            graphs = {"proposer": _quantize_graph(proposer, inputs, _select_proposer_trunk, rewrite_proposer)}
            if config.rim_votes:
                strips = _sample_calibration_strips(_create_session(proposer), inputs, config)._asdict()
                graphs["refiner"] = _quantize_graph(refiner, [strips], _select_refiner_trunk, rewrite_refiner)
            files |= {get_graph_file(branch, name, int8=True): graph for name, graph in graphs.items()}
    return replace(model, config=model.config.with_changes(int8=True), files=files)


def _create_session(path: Path, folded_path: Path | None = None) -> onnxruntime.InferenceSession:
    """Load a graph. With `folded_path`, also write it there with batch normalization folded into the convolutions."""
    options = onnxruntime.SessionOptions()
    if folded_path:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folded_path)
    return onnxruntime.InferenceSession(path, options)


def _sample_calibration_strips(proposer: Any, inputs: Iterable[dict], config: BranchConfig) -> Strips:
    """Sample wide and narrow strips at the best votes of `proposer`, and at a central circle, in each of `inputs`."""
    strips = []
    for feed in inputs:
        mean, covariance, _, scores, *_ = proposer.run(None, feed)
        best, (height, width, _) = argsort_descending(scores)[:CALIBRATION_VOTE_COUNT], feed["image"].shape
        circle = [width / 2, height / 2, height / 4, height / 4, 0]
        params = np.vstack([gaussian_to_params(mean[best], covariance[best]), circle])
        levels, image_index = build_pyramid(feed["image"][None]), np.zeros(len(params), int)
        for half_width in (config.strips.wide, config.strips.narrow):
            strips.append(sample_strips(levels, image_index, params, compute_half_widths(half_width, params)))
    return concatenate_rows(strips)


def _quantize_graph(
    path: Path,
    inputs: Iterable[dict],
    select_trunk: Callable[[onnx.GraphProto], tuple[list[onnx.NodeProto], dict]],
    rewrite: Callable[[onnx.ModelProto], None],
) -> bytes:
    """Quantize the graph at `path` to the ranges that `inputs` reach. `select_trunk` gives its nodes and options."""
    from onnxruntime import quantization

    class CalibrationReader(quantization.CalibrationDataReader):
        remaining = iter(inputs)

        def get_next(self) -> Any:
            return next(self.remaining, None)

    folded_path, quantized_path = path.with_suffix(".folded.onnx"), path.with_suffix(".quantized.onnx")
    _create_session(path, folded_path)
    model = onnx.load(folded_path)
    for index, node in enumerate(model.graph.node):
        node.name = f"node{index}"
    trunk, extra_options = select_trunk(model.graph)
    quantization.quantize_static(
        model,
        quantized_path,
        CalibrationReader(),
        op_types_to_quantize=sorted({node.op_type for node in trunk}),
        nodes_to_quantize=[node.name for node in trunk],
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
        extra_options=extra_options,
    )
    model = onnx.load(quantized_path)
    rewrite(model)
    return model.SerializeToString()


def _follow_convolutions(nodes: Iterable[onnx.NodeProto], operators: Sequence[str]) -> list[onnx.NodeProto]:
    """Select the convolutions among `nodes`, and the chains of `operators` that read their outputs."""
    selected, values = [], set()
    for node in nodes:
        if node.op_type == "Conv" or (node.op_type in operators and node.input[0] in values):
            selected.append(node)
            values.update(node.output)
    return selected


def _select_proposer_trunk(graph: onnx.GraphProto) -> tuple[list[onnx.NodeProto], dict]:
    """Select the backbone. The head stays in float32."""
    overrides = {find_first_node(graph, "Conv").input[0]: [IMAGE_QUANTIZATION]}
    return _follow_convolutions(graph.node, PROPOSER_OPERATORS), {"TensorQuantOverrides": overrides}


def _select_refiner_trunk(graph: onnx.GraphProto) -> tuple[list[onnx.NodeProto], dict]:
    """Select the second convolution and the wide linear layers, whose outputs stay in float32.

    Quantizing the first convolution saves no time, and doubles the error.
    """
    nodes = list(graph.node)
    nodes = nodes[nodes.index(find_first_node(graph, "Conv")) + 1 :]
    wide_weights = {tensor.name for tensor in graph.initializer if tensor.dims and tensor.dims[0] >= MIN_MATMUL_INPUTS}
    linear_layers = [node for node in nodes if node.op_type == "MatMul" and node.input[1] in wide_weights]
    trunk = _follow_convolutions(nodes, REFINER_OPERATORS) + linear_layers
    return trunk, {"OpTypesToExcludeOutputQuantization": ["MatMul"]}


@contextmanager
def _silence_root_logger() -> Generator[None]:
    """Hide the advice that the quantizer logs to the root logger, which it would configure if that had no handler."""
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        with suppress_logs("root", below=logging.ERROR):
            yield
    finally:
        logging.root.removeHandler(handler)
