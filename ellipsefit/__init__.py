"""Find and measure ellipses in images.

Names are imported when first used, so that only training and the losses import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook

if TYPE_CHECKING:
    from ellipsefit.analysis.calibration import calibrate
    from ellipsefit.analysis.camera import Camera
    from ellipsefit.analysis.intensity import measure_intensity
    from ellipsefit.analysis.plane import Plane
    from ellipsefit.analysis.poses import CirclePoses, estimate_circle_poses
    from ellipsefit.analysis.sizes import SizeDistribution, size_distribution
    from ellipsefit.analysis.tracking.stream import track
    from ellipsefit.detector import Detector, detect, refine
    from ellipsefit.edges.outline import rim_profile
    from ellipsefit.ellipses import Ellipses
    from ellipsefit.errors import EllipseFitError, TrainingCancelled
    from ellipsefit.evaluation.matching import Evaluation
    from ellipsefit.evaluation.run import evaluate
    from ellipsefit.fitting.mask_files import fit_mask
    from ellipsefit.fitting.points import fit
    from ellipsefit.io.images import read_frames, read_image
    from ellipsefit.labels import read_labels, write_labels
    from ellipsefit.training.config import TrainingConfig
    from ellipsefit.training.run import train
    from ellipsefit.viz.overlay import draw, plot

__version__ = "0.3.0"
__all__ = [
    "Camera", "CirclePoses", "Detector", "EllipseFitError", "Ellipses", "Evaluation", "Plane", "SizeDistribution",
    "TrainingCancelled", "TrainingConfig", "calibrate", "detect", "draw", "estimate_circle_poses", "evaluate", "fit",
    "fit_mask", "measure_intensity", "plot", "read_frames", "read_image", "read_labels", "refine", "rim_profile",
    "size_distribution", "track", "train", "write_labels",
]  # fmt: skip

_MODULES = {
    "analysis.calibration": ("calibrate",),
    "analysis.camera": ("Camera",),
    "analysis.intensity": ("measure_intensity",),
    "analysis.plane": ("Plane",),
    "analysis.poses": ("CirclePoses", "estimate_circle_poses"),
    "analysis.sizes": ("SizeDistribution", "size_distribution"),
    "analysis.tracking.stream": ("track",),
    "io.images": ("read_frames", "read_image"),
    "labels": ("read_labels", "write_labels"),
    "fitting.mask_files": ("fit_mask",),
    "detector": ("Detector", "detect", "refine"),
    "ellipses": ("Ellipses",),
    "errors": ("EllipseFitError", "TrainingCancelled"),
    "evaluation.run": ("evaluate",),
    "edges.outline": ("rim_profile",),
    "fitting.points": ("fit",),
    "evaluation.matching": ("Evaluation",),
    "training.config": ("TrainingConfig",),
    "training.run": ("train",),
    "viz.overlay": ("draw", "plot"),
}


# Whenever torchvision is loaded, register kernels for `Ellipses`, which its transforms would otherwise not move.
register_post_import_hook(lambda _: import_module(f"{__name__}.data.torch_transforms"), "torchvision.transforms.v2")


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"{__name__}.{module}"), name))
    if name in ("data", "geometry", "losses", "nn"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "data", "geometry", "losses", "nn"]
