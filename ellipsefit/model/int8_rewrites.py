"""Rewrites of the quantized graphs that save time on a CPU without changing any output."""

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser
from onnxscript.optimizer import remove_unused_nodes

CHANNEL_GROUP = 4  # ONNX Runtime's fast integer convolution requires the channel count to be a multiple of this.
COPY_OPERATORS = ("Concat", "Slice", "Expand")  # These commute with quantization.


def rewrite_proposer(model: onnx.ModelProto) -> None:
    """Rewrite the quantized graph of a plain backbone, in place."""
    _group_image_bytes(model.graph)
    _replace_resize_by_copies(model.graph)
    model.graph.ClearField("value_info")
    remove_unused_nodes(model)


def rewrite_refiner(model: onnx.ModelProto) -> None:
    """Quantize features before they are copied for the neighboring rays, so that fewer bytes move. Works in place."""
    graph = model.graph
    for quantize in [node for node in graph.node if node.op_type == "QuantizeLinear"]:
        if _find_producer(graph, quantize.input[0]).op_type in COPY_OPERATORS:
            _hoist_quantization(graph, quantize)
    graph.ClearField("value_info")
    remove_unused_nodes(model)


def find_first_node(graph: onnx.GraphProto, operator: str) -> onnx.NodeProto:
    """Find the first node of `graph` whose type is `operator`."""
    return next(node for node in graph.node if node.op_type == operator)


def _find_producer(graph: onnx.GraphProto, value: str) -> onnx.NodeProto:
    return next(node for node in graph.node if value in node.output)


def _find_consumer(graph: onnx.GraphProto, value: str) -> onnx.NodeProto:
    return next(node for node in graph.node if value in node.input)


def _insert_before(graph: onnx.GraphProto, consumer: onnx.NodeProto, source: str, statements: list[str]) -> None:
    """Compute the first input of `consumer` by `statements` in ONNX's text syntax, from ``source`` to ``result``."""
    position = list(graph.node).index(consumer)
    for offset, statement in enumerate(statements):
        node = parser.parse_node(statement)
        for values in (node.input, node.output):
            values[:] = [source if name == "source" else f"{consumer.output[0]}/{name}" for name in values]
        graph.node.insert(position + offset, node)
    consumer.input[0] = f"{consumer.output[0]}/result"


def _group_image_bytes(graph: onnx.GraphProto) -> None:
    """Give the first convolution each row of the image's bytes unchanged, with `CHANNEL_GROUP` bytes as one pixel.

    Its window of 6 RGB pixels at a stride of 4 is 18 bytes at a stride of 12. With a zero weight at either end, that is
    5 groups at a stride of 3.
    """
    stem = find_first_node(graph, "Conv")
    dequantize_pixels, dequantize_weights = (_find_producer(graph, name) for name in stem.input[:2])
    statements = [
        f"shape = Constant<value_ints = [0, -1, {CHANNEL_GROUP}]>()",
        "groups = Reshape(source, shape)",
        "planes = Transpose<perm = [2, 0, 1]>(groups)",
        "batch_axis = Constant<value_ints = [0]>()",
        "result = Unsqueeze(planes, batch_axis)",
    ]
    _insert_before(graph, dequantize_pixels, "image", statements)

    initializer = next(tensor for tensor in graph.initializer if tensor.name == dequantize_weights.input[0])
    kernel = numpy_helper.to_array(initializer)
    rows = np.pad(kernel.transpose(0, 2, 3, 1).reshape(len(kernel), 6, 18), [(0, 0), (0, 0), (1, 1)])
    grouped = rows.reshape(-1, 6, 5, CHANNEL_GROUP).transpose(0, 3, 1, 2)
    initializer.CopyFrom(numpy_helper.from_array(grouped, initializer.name))
    stem.ClearField("attribute")
    stem.attribute.extend([helper.make_attribute("strides", [4, 3]), helper.make_attribute("pads", [1] * 4)])


def _replace_resize_by_copies(graph: onnx.GraphProto) -> None:
    """Upsample feature maps by copying whole pixels and rows. ``Resize`` computes the source index of each byte."""
    statements = [
        "pixels = Transpose<perm = [0, 2, 3, 1]>(source)",
        "doubled_pixels = Concat<axis = 3>(pixels, pixels)",
        "doubled_rows = Concat<axis = 2>(doubled_pixels, doubled_pixels)",
        "shape = Shape(pixels)",
        "factors = Constant<value_ints = [1, 2, 2, 1]>()",
        "doubled_shape = Mul(shape, factors)",
        "doubled = Reshape(doubled_rows, doubled_shape)",
        "result = Transpose<perm = [0, 3, 1, 2]>(doubled)",
    ]
    for resize in [node for node in graph.node if node.op_type == "Resize"]:
        # It lies between a dequantization and a quantization that cancel.
        consumer = _find_consumer(graph, _find_consumer(graph, resize.output[0]).output[0])
        _insert_before(graph, consumer, _find_producer(graph, resize.input[0]).input[0], statements)


def _hoist_quantization(graph: onnx.GraphProto, quantize: onnx.NodeProto) -> None:
    """Move the node `quantize` ahead of the `COPY_OPERATORS` that compute its input."""
    nodes: dict[str, onnx.NodeProto] = {}

    def quantize_value(value: str) -> str:
        name, producer = f"{quantize.output[0]}/{value}", _find_producer(graph, value)
        if producer.op_type in COPY_OPERATORS:
            data_count = len(producer.input) if producer.op_type == "Concat" else 1
            inputs = [*map(quantize_value, producer.input[:data_count]), *producer.input[data_count:]]
            nodes[name] = helper.make_node(producer.op_type, inputs, [name])
            nodes[name].attribute.extend(producer.attribute)
        else:
            nodes[name] = helper.make_node(quantize.op_type, [value, *quantize.input[1:]], [name])
        return name

    nodes[quantize_value(quantize.input[0])].output[0] = quantize.output[0]
    position = list(graph.node).index(quantize)
    del graph.node[position]
    for offset, node in enumerate(nodes.values()):
        graph.node.insert(position + offset, node)
