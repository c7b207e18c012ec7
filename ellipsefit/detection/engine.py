"""The pipeline, bound to a model and a device."""

from collections.abc import Sequence
from typing import Any

from ellipsefit.config import BranchName
from ellipsefit.cpus import count_usable_cores
from ellipsefit.detection.filter import DetectionResult
from ellipsefit.detection.networks import Networks, OnnxNetworks
from ellipsefit.detection.options import Options
from ellipsefit.detection.pipeline import run_pipeline
from ellipsefit.detection.pointing import detect_at_point
from ellipsefit.detection.preprocess import preprocess_frames
from ellipsefit.detection.snapping import snap_ellipses
from ellipsefit.ellipses import Ellipses
from ellipsefit.imaging.light import Gamma
from ellipsefit.io.frame import Frame
from ellipsefit.model.directory import Model


class Engine:
    """Runs a model's networks on one device. Threads may share one."""

    def __init__(self, model: Model, device: Any = "cpu") -> None:
        self.model, self.device = model, device
        self._networks: dict[tuple, Networks] = {}
        self.get_networks(model.config.default_branch)  # So that a damaged model or a missing device fails early.

    @property
    def on_cpu(self) -> bool:
        """Whether the networks run in ONNX Runtime. Any other device, including ``torch.device("cpu")``, uses torch."""
        return isinstance(self.device, str) and self.device == "cpu"

    def detect_frames(
        self, frames: Sequence[Frame], options: Options, threads: int | None = None
    ) -> list[DetectionResult]:
        """Detect the ellipses in `frames` of one shape and dtype, on `threads` cores; by default on all."""
        options.check_shape(frames[0].pixels)
        branch, config = self.model.config.select_branch(options.objects)
        if options.at is None:
            results = run_pipeline(self.get_networks(branch, threads), frames, config, options)
        else:
            configs = {branch: config} if options.objects else self.model.config.branches
            branches = [(self.get_networks(name, threads), config) for name, config in configs.items()]
            results = detect_at_point(branches, frames, options)
        return [
            result._replace(ellipses=_attach_pixel_size(result.ellipses, frame))
            for result, frame in zip(results, frames, strict=True)
        ]

    def refine_ellipses(self, frame: Frame, rough: Ellipses, gamma: Gamma | None) -> Ellipses:
        """Snap `rough` ellipses to the edges of `frame`. See `Detector.refine`."""
        branch, config = self.model.config.select_branch(objects=False)
        networks = self.get_networks(branch)
        batch = preprocess_frames(networks, [frame], config, gamma)
        return _attach_pixel_size(snap_ellipses(networks, batch, rough, config), frame)

    def get_networks(self, branch: BranchName, threads: int | None = None, allow_int8: bool = True) -> Networks:
        """Return the networks of `branch`, loading them on first use."""
        threads = threads or count_usable_cores()
        key = (branch, threads, allow_int8) if self.on_cpu else (branch,)
        if key not in self._networks:
            if self.on_cpu:
                self._networks[key] = OnnxNetworks(self.model, branch, threads, allow_int8)
            else:
                from ellipsefit.detection.torch_networks import TorchNetworks

                self._networks[key] = TorchNetworks(self.model, branch, self.device)
        return self._networks[key]


def _attach_pixel_size(ellipses: Ellipses, frame: Frame) -> Ellipses:
    """Record the pixel size that the file of `frame` declares, if its pixels are square."""
    scale = frame.scale
    return ellipses.with_pixel_size(scale.width, scale.unit) if scale and scale.is_square else ellipses
