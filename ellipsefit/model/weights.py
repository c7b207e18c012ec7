"""Conversion between a model's files and its torch networks."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import safetensors.torch
import torch

from ellipsefit.config import BranchConfig, BranchName, ModelConfig
from ellipsefit.io.files import wrap_read_errors
from ellipsefit.model.directory import FINGERPRINTS_FILE, GRAPHS, WEIGHTS_FILE, Model, get_graph_file
from ellipsefit.model.migrations import extract_branch_weights
from ellipsefit.nn.network import EllipseNet


def load_network(model: Model, branch: BranchName) -> EllipseNet:
    """Load one branch's network on the CPU, in evaluation mode."""
    with torch.random.fork_rng([]):
        network = EllipseNet(model.config.branches[branch])
    with wrap_read_errors(model.directory / WEIGHTS_FILE, "this model's weights"):
        network.load_state_dict(extract_branch_weights(safetensors.torch.load(model.files[WEIGHTS_FILE]), branch))
    return network.eval()


def get_graph_templates(config: ModelConfig, donors: Sequence[Model] = ()) -> dict[BranchName, dict[str, bytes]]:
    """Return each branch's `GRAPHS`, ready to be linked to weights.

    Exporting a graph takes seconds, so one of the same shape is reused from `donors` if there is one.
    """
    from ellipsefit.model.onnx_files import compute_shape_key, has_shape_key

    def get_template(branch: BranchConfig, graph: str) -> bytes:
        existing = (model.files[get_graph_file(name, graph)] for model in donors for name in model.config.branches)
        reusable = (content for content in existing if has_shape_key(content, compute_shape_key(branch, graph)))
        shape = BranchConfig(architecture=branch.architecture, network=branch.network)
        return next(reusable, None) or _export_graph_cached(shape, graph)

    return {name: {graph: get_template(branch, graph) for graph in GRAPHS} for name, branch in config.branches.items()}


@cache
def _export_graph_cached(shape: BranchConfig, graph: str) -> bytes:
    from ellipsefit.model.onnx_files import export_graph

    return export_graph(shape, graph)


def pack_model(
    networks: Mapping[BranchName, EllipseNet],
    config: ModelConfig,
    templates: Mapping[BranchName, Mapping[str, bytes]],
    trained_on: Iterable[str] = (),
) -> Model:
    """Serialize each branch's network as a float model, given `get_graph_templates` and the images' fingerprints."""
    from ellipsefit.model.onnx_files import is_stored_as_float16, link_graph

    tensors = {
        f"{branch}.{name}": (weight.half() if is_stored_as_float16(name, weight) else weight).cpu().contiguous()
        for branch, network in networks.items()
        for name, weight in network.state_dict().items()
    }
    files = {WEIGHTS_FILE: (weights := safetensors.torch.save(tensors))}
    for branch, graphs in templates.items():
        files |= {get_graph_file(branch, name): link_graph(graph, weights, branch) for name, graph in graphs.items()}
    if fingerprints := "".join(f"{fingerprint}\n" for fingerprint in sorted(trained_on)):
        files[FINGERPRINTS_FILE] = fingerprints.encode()
    return Model(config.with_changes(int8=False), files)
