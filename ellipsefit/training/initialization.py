"""The settings and weights that a run starts from."""

import torch
from torch import Tensor

from ellipsefit.config import BranchConfig, BranchName, ModelConfig
from ellipsefit.errors import EllipseFitError
from ellipsefit.model.directory import SHIPPED_MODEL, Model
from ellipsefit.model.weights import load_network
from ellipsefit.nn.network import EllipseNet
from ellipsefit.training.config import SCRATCH, TrainingConfig


def load_parent_model(settings: TrainingConfig, is_recipe: bool) -> Model | None:
    """Load the model to fine-tune, or return None for random weights."""
    if settings.init == SCRATCH or (settings.init is None and is_recipe):
        return None
    parent = Model.load(settings.init)
    architecture = parent.config.branches[parent.config.default_branch].architecture
    if settings.init and settings.backbone not in (None, architecture):
        raise EllipseFitError(
            f"{settings.init}: that model's backbone is {architecture!r}, not {settings.backbone!r}; omit `backbone=`"
        )
    return parent


def inherit_config(parent: Model | None, settings: TrainingConfig) -> ModelConfig:
    """Return the parent's configuration with the requested backbone."""
    config = parent.config if parent else ModelConfig({"rims": BranchConfig()})
    if settings.backbone in (None, config.branches[config.default_branch].architecture):
        return config
    return config.with_changes(architecture=settings.backbone, network={"fine": 0})


def find_parent_branch(parent: ModelConfig, branch: BranchName) -> BranchName:
    """Return the branch of `parent` from which a new `branch` starts."""
    return branch if branch in parent.branches else parent.default_branch


def _fits_within(source: Tensor, target: Tensor) -> bool:
    return all(size <= limit for size, limit in zip(source.shape, target.shape, strict=True))


def _widen_weight(source: Tensor, target: Tensor) -> Tensor:
    """Copy `source` into the leading block of `target`. The inherited outputs get zero weight on the new inputs."""
    widened, block = target.clone(), tuple(map(slice, source.shape))
    widened[block[:1]] = 0
    widened[block] = source
    return widened


def initialize_network(
    parent: Model | None, branch: BranchName, config: BranchConfig, seed: int
) -> tuple[EllipseNet, str]:
    """Build a branch's network with every weight that fits copied from `parent`, and describe where it starts."""
    parent_branch = find_parent_branch(parent.config, branch) if parent else branch
    parent_config = parent.config.branches[parent_branch] if parent else config
    has_same_backbone = parent_config.architecture == config.architecture
    with torch.random.fork_rng([]):
        torch.random.default_generator.manual_seed(seed)
        network = EllipseNet(config, pretrained=not has_same_backbone)
    if parent is None:
        return network, "Starting from random weights"
    parent_weights, weights, inherited = load_network(parent, parent_branch).state_dict(), network.state_dict(), {}
    parent_classes = parent_config.classes
    class_indices = [parent_classes.index(name) if name in parent_classes else 0 for name in config.classes]
    is_compatible = _fits_within if parent_config.network.fine == config.network.fine else Tensor.is_same_size
    for name in weights.keys() & parent_weights.keys():
        source = parent_weights[name]
        if name.startswith("head.score."):
            source = source.unflatten(0, (-1, len(parent_classes)))[:, class_indices].flatten(0, 1)
        if (has_same_backbone or name.startswith("refiner.")) and is_compatible(source, weights[name]):
            inherited[name] = source
    network.load_state_dict({name: _widen_weight(x, weights[name]) for name, x in inherited.items()}, strict=False)
    origin = f"Starting from {'the shipped model' if parent.directory == SHIPPED_MODEL else parent.directory}"
    if not has_same_backbone:
        origin += f"'s refiner and {config.architecture}'s ImageNet weights; the heads start from random weights"
    elif random_fraction := 1 - sum(map(torch.numel, inherited.values())) / sum(map(torch.numel, weights.values())):
        origin += f"; the {random_fraction:.0%} of the network that it lacks start from random weights"
    return network, origin
