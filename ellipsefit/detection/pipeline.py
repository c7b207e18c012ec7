"""From frames to their ellipses.

The steps from `propose_candidates` to `measure_edges` are written once for three kinds of array: NumPy runs them on a
CPU, torch on a GPU, and `ellipsefit.detection.export` traces them into an ONNX graph.
"""

from collections.abc import Sequence

from ellipsefit.config import BranchConfig
from ellipsefit.detection.detections import detections_to_ellipses, rims_to_detections
from ellipsefit.detection.filter import DetectionResult, filter_ellipses, filter_scores
from ellipsefit.detection.measure import measure_edges
from ellipsefit.detection.networks import Networks
from ellipsefit.detection.options import Options
from ellipsefit.detection.preprocess import preprocess_frames
from ellipsefit.detection.propose import propose_candidates
from ellipsefit.detection.refine import refine_candidates
from ellipsefit.detection.suppress import suppress_duplicates
from ellipsefit.io.frame import Frame


def run_pipeline(
    networks: Networks, frames: Sequence[Frame], config: BranchConfig, options: Options
) -> list[DetectionResult]:
    """Detect the ellipses in `frames`, which have one shape and dtype. Each result is sorted by descending score.

    ``options.min_score`` only filters: no ellipse's parameters or score depend on it.
    """
    min_score = options.get_min_score(config)
    batch = preprocess_frames(networks, frames, config, options.gamma, options.mask)
    candidates = propose_candidates(networks, batch.levels, config, options.at)
    rims = refine_candidates(networks, batch.levels, candidates, config)
    rims = suppress_duplicates(rims, config, min_score)
    detections = measure_edges(batch, rims_to_detections(rims, config), config, about_circle=options.circles)
    detections = filter_scores(detections, min_score)
    return [filter_ellipses(ellipses, options) for ellipses in detections_to_ellipses(batch, detections, config)]
