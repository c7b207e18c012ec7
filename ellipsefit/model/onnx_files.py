"""Exporting the networks as ONNX graphs.

A model directory's graphs hold no weights: they reference ``weights.safetensors``. So there is one copy of the
weights, and a graph that took seconds to export is reused by every model of its shape.
"""

import json
import logging
import warnings
import zlib
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import onnx
import torch
from torch import Tensor, nn
from torch.export import Dim

from ellipsefit.backend.onnx_graph import OPSET
from ellipsefit.config import ALIGNMENT, BranchConfig
from ellipsefit.geometry.strips import RAY_COUNT, STEP_COUNT, STRIP_ANGLES
from ellipsefit.logs import suppress_logs
from ellipsefit.model.directory import CHECKSUM_KEY, WEIGHTS_FILE
from ellipsefit.nn.graphs import RimGraph, VoteGraph
from ellipsefit.nn.network import EllipseNet

SHAPE_KEY = "serves"  # In a graph's metadata: the result of `compute_shape_key`.
GRAPH_REVISION = 4  # Incremented when the graphs change, so that no new model reuses an older one.
HEADER_LENGTH_BYTES = 8  # At the start of a safetensors file.


def _export_module(
    module: nn.Module, inputs: tuple, shapes: tuple, names: Sequence[str], outputs: Sequence[str]
) -> onnx.ModelProto:
    """Export `module`, given example `inputs` and their dynamic `shapes`, without the paths of its source files."""
    with _silence_exporter(), torch.no_grad():
        program: Any = torch.onnx.export(
            module.eval(),
            inputs,
            input_names=names,
            output_names=outputs,
            dynamic_shapes=shapes,
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.hypot.default: _translate_hypot},
            verbose=False,
        )
    # The exporter may give an intermediate value the name of an output.
    intermediates = (value for node in program.model.graph for value in node.outputs if not value.is_graph_output())
    for index, value in enumerate(intermediates):
        value.name = f"_{index}"
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    return model


def _translate_hypot(x: Any, y: Any) -> Any:
    from onnxscript import opset18 as op

    return op.Sqrt(op.Add(op.Mul(x, x), op.Mul(y, y)))


@contextmanager
def _silence_exporter() -> Generator[None]:
    with (
        warnings.catch_warnings(action="ignore"),
        suppress_logs("torch.onnx._internal.exporter._registration", below=logging.ERROR),
    ):
        yield


class _WeightsAsInputs(nn.Module):
    """A module that takes its weights after its other inputs, so that the exporter folds none into a constant."""

    def __init__(self, module: nn.Module, is_single_image: bool) -> None:
        super().__init__()
        self.wrapped, self.is_single_image = [module.eval()], is_single_image
        self.weights = {name: value for name, value in module.state_dict().items() if value.is_floating_point()}

    def forward(self, inputs: list[Tensor], weights: list[Tensor]) -> tuple[Tensor, ...]:
        named = dict(zip(self.weights, weights, strict=True))
        if self.is_single_image:
            return torch.func.functional_call(self.wrapped[0], named, (inputs[0][None], *inputs[1:]))[1:]
        return torch.func.functional_call(self.wrapped[0], named, tuple(inputs))


def is_stored_as_float16(name: str, weight: Tensor) -> bool:
    """Check whether a weight is stored in float16, as the backbone's kernels are, which make up most of a model."""
    return name.startswith("backbone.") and weight.dim() == 4


def compute_shape_key(config: BranchConfig, graph: str) -> str:
    """Compute the key that two branches must share for one to reuse the `graph` of the other."""
    shape = [config.architecture, config.network] if graph == "proposer" else [RAY_COUNT, STEP_COUNT]
    return msgspec.json.encode([GRAPH_REVISION, *shape]).decode()


def export_graph(config: BranchConfig, graph: str) -> bytes:
    """Export the proposer, for any classes and any image whose sides are multiples of 32, or the refiner."""
    with torch.random.fork_rng([]):
        network = EllipseNet(config.with_changes(classes=["two", "classes"]))
    if graph == "proposer":
        module = _WeightsAsInputs(VoteGraph(network), is_single_image=True)
        inputs = {"image": torch.zeros(96, 160, 3, dtype=torch.uint8), "threshold": torch.tensor([0.5])}
        shapes: list = [{0: ALIGNMENT * Dim("rows"), 1: ALIGNMENT * Dim("columns")}, None]
        outputs = ["mean", "covariance", "variance", "score", "class", "anchor"]
    else:
        module = _WeightsAsInputs(RimGraph(network), is_single_image=False)
        pixels = torch.zeros(7, len(STRIP_ANGLES), STEP_COUNT, 3, dtype=torch.uint8)
        inputs = {"pixels": pixels, "sizes": torch.ones(7, 3), "inside": torch.ones(7, RAY_COUNT)}
        shapes = [{0: Dim.DYNAMIC}] * 3
        outputs = ["mean", "covariance", "score", "visibility", "offset"]
    per_class = [{0: Dim.DYNAMIC} if name.startswith("head.score.") else None for name in module.weights]
    examples = list(inputs.values()), list(module.weights.values())
    model = _export_module(module, examples, (shapes, per_class), [*inputs, *module.weights], outputs)

    del model.graph.input[len(inputs) :]
    used_names = {name for node in model.graph.node for name in node.input}
    for name in filter(used_names.__contains__, module.weights):
        _add_external_weight(model.graph, name, is_stored_as_float16(name, module.weights[name]))
    onnx.helper.set_model_props(model, {SHAPE_KEY: compute_shape_key(config, graph)})
    return model.SerializeToString()


def _add_external_weight(graph: onnx.GraphProto, name: str, is_float16: bool) -> None:
    """Declare a weight whose values are in another file. A float16 weight is cast to float32 when the graph loads."""
    types = onnx.TensorProto
    graph.initializer.add(
        name=name, data_type=types.FLOAT16 if is_float16 else types.FLOAT, data_location=types.EXTERNAL
    )
    if is_float16:
        widened = f"{name}.widened"
        for node in graph.node:
            node.input[:] = [widened if value == name else value for value in node.input]
        graph.node.insert(0, onnx.helper.make_node("Cast", [name], [widened], to=types.FLOAT))


def has_shape_key(graph: bytes, key: str) -> bool:
    """Check whether the serialized `graph` can be linked to the weights of a network whose shape key is `key`."""
    return any((entry.key, entry.value) == (SHAPE_KEY, key) for entry in onnx.load_from_string(graph).metadata_props)


def link_graph(graph: bytes, weights: bytes, branch: str) -> bytes:
    """Point the serialized `graph` at the tensors of `branch` in `weights`, the contents of a safetensors file."""
    start = HEADER_LENGTH_BYTES + int.from_bytes(weights[:HEADER_LENGTH_BYTES], "little")
    header, model = json.loads(weights[HEADER_LENGTH_BYTES:start]), onnx.load_from_string(graph)
    for tensor in model.graph.initializer:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            entry = header[f"{branch}.{tensor.name}"]
            begin, end = entry["data_offsets"]
            tensor.dims[:] = entry["shape"]
            tensor.ClearField("external_data")
            for key, value in (("location", WEIGHTS_FILE), ("offset", start + begin), ("length", end - begin)):
                tensor.external_data.add(key=key, value=str(value))
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, metadata | {CHECKSUM_KEY: str(zlib.crc32(weights))})
    return model.SerializeToString()
