"""Detection at a point: the ellipses around it from every branch, the most likely first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from ellipsefit.config import BranchConfig
from ellipsefit.detection.filter import DetectionResult, filter_ellipses
from ellipsefit.detection.networks import Networks
from ellipsefit.detection.options import Options
from ellipsefit.detection.pipeline import run_pipeline
from ellipsefit.ellipses import Ellipses
from ellipsefit.geometry.measures import crosses_border, to_unit_frame
from ellipsefit.geometry.overlap import suppress
from ellipsefit.io.frame import Frame

THRESHOLD = 0.1  # Replaces each branch's threshold, since the point is evidence that an object is there.
MIN_POINT_SCORE = 0.1  # Excludes the weak, off-center detections that textured backgrounds give.
MAX_IOU = 0.8  # Of two ellipses with a higher IoU, the less likely is a duplicate.
DIAMETER_EXPONENT = -0.25  # A small ellipse is less likely to contain the point by chance.
BORDER_FACTOR = 0.5  # On the point score of an ellipse that the image's border cuts,
BORDER_SCALE = 1.05  # or would cut at this size, as it does a camera's circular field of view.


def detect_at_point(
    branches: Sequence[tuple[Networks, BranchConfig]], frames: Sequence[Frame], options: Options
) -> list[DetectionResult]:
    """Detect the ellipses that contain ``options.at`` in each of `frames`, in the order of `rank_at_point`."""
    branch_options = replace(options, top=None)
    branch_results = [
        run_pipeline(networks, frames, _make_pointing_config(config), branch_options) for networks, config in branches
    ]
    return [_merge_results(results, options) for results in zip(*branch_results, strict=True)]


def rank_at_point(ellipses: Ellipses, point: tuple[float, float]) -> np.ndarray:
    """Compute the order (N,) of `ellipses` by descending likelihood of being the object at the (x, y) `point`."""
    return np.argsort(-compute_point_scores(ellipses, point) * ellipses.diameter**DIAMETER_EXPONENT, kind="stable")


def compute_point_scores(ellipses: Ellipses, point: tuple[float, float]) -> np.ndarray:
    """Compute ``score * exp(-d²)`` (N,) for the Mahalanobis distance d of `point`, reduced at the image's border."""
    u, v = to_unit_frame(ellipses.params, *point)
    is_at_border = crosses_border(ellipses.params * [1, 1, BORDER_SCALE, BORDER_SCALE, 1], ellipses.image_size)
    return ellipses.scores * np.exp(-(u * u + v * v)[:, 0]) * np.where(is_at_border, BORDER_FACTOR, 1)


def _make_pointing_config(config: BranchConfig) -> BranchConfig:
    """Lower the threshold of `config`, and keep nested ellipses, any of which may be the intended one."""
    threshold = min(config.threshold, THRESHOLD)
    return msgspec.structs.replace(config, threshold=threshold, max_nesting=1.0)


def _merge_results(results: Sequence[DetectionResult], options: Options) -> DetectionResult:
    """Rank one frame's ellipses from all branches, suppress the duplicates among them, and apply ``options.top``."""
    assert options.at is not None
    ellipses = Ellipses.concatenate([result.ellipses for result in results])
    ellipses = ellipses[compute_point_scores(ellipses, options.at) >= MIN_POINT_SCORE]
    ellipses = ellipses[rank_at_point(ellipses, options.at)]
    distinct = suppress(ellipses.params, -np.arange(len(ellipses)), MAX_IOU)
    ellipses, top_counts = filter_ellipses(ellipses[distinct], Options(top=options.top))
    removed_counts = Counter(top_counts)
    for result in results:  # The branches mostly detect the same ellipses, so their counts are not added.
        removed_counts |= Counter(result.removed_counts)
    return DetectionResult(ellipses, dict(removed_counts))
