"""One branch of a model as one ONNX graph, for programs that do not use this package.

The steps of the pipeline run on traced arrays, and each call of a network inlines the model directory's own graph. So
the result runs the same networks and the same arithmetic as detection on a CPU.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import helper, version_converter

from ellipsefit.backend import traced_functions as xp
from ellipsefit.backend.indexing import make_constant, make_row_indices
from ellipsefit.backend.onnx_graph import OPSET, GraphBuilder
from ellipsefit.backend.traced_array import TracedArray
from ellipsefit.config import BranchName
from ellipsefit.detection.detections import rims_to_detections
from ellipsefit.detection.filter import filter_scores
from ellipsefit.detection.measure import measure_edges
from ellipsefit.detection.networks import Networks
from ellipsefit.detection.preprocess import ImageBatch, build_levels
from ellipsefit.detection.propose import propose_candidates
from ellipsefit.detection.refine import refine_candidates
from ellipsefit.detection.suppress import suppress_duplicates
from ellipsefit.geometry.strips import Strips
from ellipsefit.geometry.uncertainty import unknowns_to_parameter_covariance
from ellipsefit.model.directory import Model

PRODUCER_NAME = "ellipsefit"


def export_pipeline(model: Model, objects: bool = False) -> bytes:
    """Serialize the graph from an (H, W, 3) uint8 ``image`` of any size to its ellipses, by descending score.

    The outputs are ``params`` (N, 5), ``scores`` (N,), ``classes`` (N,) and ``std`` (N, 5). The metadata holds the
    class names, as JSON under ``classes``.
    """
    (branch, config), builder = model.config.select_branch(objects), GraphBuilder()
    networks, image = TracedNetworks(model, branch), TracedArray(builder, "image", np.uint8, (None, None, 3))

    batch = ImageBatch(image[None], image[None], build_levels(image[None], config), image.dtype, None, [None])
    candidates = propose_candidates(networks, batch.levels, config)
    rims = refine_candidates(networks, batch.levels, candidates, config)
    rims = suppress_duplicates(rims, config, config.threshold)
    detections = measure_edges(batch, rims_to_detections(rims, config), config)
    detections = filter_scores(detections, config.threshold)

    covariance = unknowns_to_parameter_covariance(detections.params, detections.covariance)
    outputs = {
        "params": xp.astype(detections.params, np.float32),
        "scores": xp.astype(detections.scores, np.float32),
        "classes": detections.class_index,
        "std": xp.astype(abs((covariance * np.eye(5)).sum(2)) ** 0.5, np.float32),
    }
    exported = builder.build_model(
        [image.to_value_info(image.name, ["height", "width"])],
        [(array.name, array.to_value_info(name, ["count"])) for name, array in outputs.items()],
    )
    exported.producer_name = PRODUCER_NAME
    helper.set_model_props(exported, {"classes": json.dumps(config.classes)})
    return exported.SerializeToString()


class TracedNetworks(Networks):
    """A branch's graphs, which each call copies into the graph of its traced arguments."""

    def __init__(self, model: Model, branch: BranchName) -> None:
        self._graphs: dict[str, onnx.GraphProto] = {}
        with TemporaryDirectory() as directory:  # onnx.load resolves external weights from files alone.
            model.save(directory)
            for name, file_name in model.get_graph_files(branch).items():
                self._graphs[name] = version_converter.convert_version(
                    onnx.load(Path(directory, file_name)), OPSET
                ).graph
                self._graphs[name].name = name

    def upload_images(self, images: Sequence[np.ndarray]) -> TracedArray:
        """Raise an error: the image is an input of the graph."""
        raise TypeError("A traced pipeline reads its image from the graph's input.")

    def run_proposer(self, images: TracedArray, threshold: float) -> Sequence[TracedArray]:
        """Inline stage 1 for a batch of one image."""
        votes = self._inline_graph("proposer", [xp.astype(images[0], np.uint8), make_constant([threshold], images)])
        return make_row_indices(votes[0]) * 0, *votes

    def run_refiner(self, strips: Strips) -> Sequence[TracedArray]:
        """Inline stage 2. Its convolutions reject an empty batch, so a dummy strip is appended and then removed."""
        strips = strips._replace(pixels=xp.astype(strips.pixels, np.uint8))
        padded = [xp.concat([field, np.ones((1, *field.dims[1:]), field.dtype)]) for field in strips]
        return [output[:-1] for output in self._inline_graph("refiner", padded)]

    def _inline_graph(self, name: str, inputs: Sequence[TracedArray]) -> list[TracedArray]:
        graph, builder = self._graphs[name], inputs[0].builder
        names = builder.inline_graph(graph, [array.name for array in inputs])
        outputs = []
        for output_name, declaration in zip(names, graph.output, strict=True):
            tensor_type = declaration.type.tensor_type
            dims = None, *(dim.dim_value for dim in tensor_type.shape.dim[1:])
            outputs.append(
                TracedArray(builder, output_name, helper.tensor_dtype_to_np_dtype(tensor_type.elem_type), dims)
            )
        return outputs
