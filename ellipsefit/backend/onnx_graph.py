"""An ONNX graph under construction."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 18
IR_VERSION = 10


class GraphBuilder:
    """Collects nodes and initializers. Equal constants and equal nodes are stored once."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: dict[str, onnx.TensorProto] = {}
        self._names: dict[Hashable, str] = {}

    def add_constant(self, value: np.ndarray) -> str:
        """Store `value` as an initializer, and return its name."""
        key = value.dtype, value.shape, value.tobytes()
        if key not in self._names:
            name = self._names[key] = f"c{len(self._names)}"
            self._initializers[name] = numpy_helper.from_array(value, name)
        return self._names[key]

    def add_node(self, operator: str, inputs: Sequence[str], output_count: int = 1, **attributes: Any) -> list[str]:
        """Append a node, and return the names of its outputs."""
        key = operator, tuple(inputs), repr(attributes)
        is_new = key not in self._names
        prefix = self._names.setdefault(key, f"v{len(self._names)}")
        outputs = [f"{prefix}.{index}" for index in range(output_count)]
        if is_new:
            self._nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def inline_graph(self, graph: onnx.GraphProto, inputs: Sequence[str]) -> list[str]:
        """Append a copy of `graph` that reads the values `inputs`, and return the names of its outputs.

        All copies of graphs with the same ``name`` share their initializers.
        """
        names = {"": ""} | dict(zip((value.name for value in graph.input), inputs, strict=True))
        for initializer in graph.initializer:
            name = names[initializer.name] = f"{graph.name}/{initializer.name}"
            if name not in self._initializers:
                self._initializers[name] = onnx.TensorProto()
                self._initializers[name].CopyFrom(initializer)
                self._initializers[name].name = name
        prefix = f"{graph.name}{len(self._nodes)}"
        for node in graph.node:
            names |= {name: f"{prefix}/{name}" for name in node.output if name}
            node_inputs, node_outputs = ([names[name] for name in values] for values in (node.input, node.output))
            copy = helper.make_node(node.op_type, node_inputs, node_outputs)
            copy.attribute.extend(node.attribute)
            self._nodes.append(copy)
        return [names[value.name] for value in graph.output]

    def build_model(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[tuple[str, onnx.ValueInfoProto]]
    ) -> onnx.ModelProto:
        """Build the model from the nodes that `outputs` depend on. Each output is a value name and a declaration."""
        nodes = [helper.make_node("Identity", [name], [declaration.name]) for name, declaration in outputs]
        required = {name for name, _ in outputs}
        for node in reversed(self._nodes):
            if not required.isdisjoint(node.output):
                nodes.append(node)
                required.update(node.input)
        initializers = [tensor for name, tensor in self._initializers.items() if name in required]
        declarations = [declaration for _, declaration in outputs]
        graph = helper.make_graph(nodes[::-1], "pipeline", inputs, declarations, initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
