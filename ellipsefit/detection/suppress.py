"""The suppress step: non-maximum suppression of the refined rims."""

from ellipsefit.backend.indexing import find_nonzero, take_rows
from ellipsefit.config import BranchConfig
from ellipsefit.detection.refine import Rims
from ellipsefit.geometry.overlap import suppress


def suppress_duplicates(rims: Rims, config: BranchConfig, min_score: float) -> Rims:
    """Keep the `rims` that no better one of their class duplicates, by descending score.

    Rims under `min_score` are removed first. With ``edge_consistency``, those that reach the threshold stay, since they
    influence the others' measurements.
    """
    if config.edge_consistency:
        min_score = min(min_score, config.threshold)
    rims = take_rows(rims, find_nonzero(rims.scores >= min_score))
    groups = rims.compute_groups(config)
    kept = suppress(rims.params, rims.scores, config.max_iou, groups, config.max_nesting, config.max_nested_ratio)
    return take_rows(rims, kept)
