"""The filter step: the caller's limits, with a count of what each one removed."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ellipsefit.backend.indexing import find_nonzero, take_rows
from ellipsefit.detection.detections import Detections
from ellipsefit.detection.options import Options
from ellipsefit.ellipses import Ellipses
from ellipsefit.geometry.measures import compute_mean_radius, compute_rim_distance, crosses_border
from ellipsefit.geometry.uncertainty import constrain_to_circles

MAX_CIRCLE_ASPECT = 1.3  # The maximum a / b of an ellipse that `circles` accepts.


class DetectionResult(NamedTuple):
    """The ellipses of one frame, and how many others the filters removed."""

    ellipses: Ellipses
    removed_counts: dict[str, int]
    """By the keyword of `detect` that was first to remove each. Zero counts, ``min_score`` and ``at`` are omitted."""


def filter_scores(detections: Detections, min_score: float) -> Detections:
    """Keep the `detections` whose score is at least `min_score`."""
    return take_rows(detections, find_nonzero(detections.scores >= min_score))


def filter_ellipses(ellipses: Ellipses, options: Options) -> DetectionResult:
    """Apply the limits in `options` to `ellipses`, which are given best first, and fit circles if it asks for them."""
    is_kept, removed_counts = np.ones(len(ellipses), bool), {}
    if options.at is not None:
        is_kept = compute_rim_distance(ellipses.params, *options.at)[:, 0] <= 0
    for keyword, passes in compute_filter_masks(ellipses, options).items():
        removed_counts[keyword] = int(np.count_nonzero(is_kept & ~passes))
        is_kept &= passes
    indices = np.flatnonzero(is_kept)[: options.top]
    removed_counts["top"] = int(is_kept.sum()) - len(indices)
    if len(indices) < len(ellipses):
        ellipses = ellipses[indices]
    ellipses = convert_to_circles(ellipses) if options.circles else ellipses
    return DetectionResult(ellipses, {keyword: count for keyword, count in removed_counts.items() if count})


def compute_filter_masks(ellipses: Ellipses, options: Options) -> dict[str, np.ndarray]:
    """Compute which `ellipses` (N,) pass each limit that `options` sets, by its keyword. ``top`` is not among them."""
    a, b, masks = ellipses.a, ellipses.b, {}
    if options.mask is not None:
        x, y = ellipses.params[:, :2].round().clip(0, np.array(options.mask.shape[::-1]) - 1).astype(int).T
        masks["mask"] = options.mask[y, x]
    if options.circles:
        masks["circles"] = a <= MAX_CIRCLE_ASPECT * b
        a = b = compute_mean_radius(ellipses.params)
    if options.polarity:
        masks["polarity"] = ellipses.polarity == options.polarity
    if options.min_radius > 0:
        masks["min_radius"] = b >= options.min_radius
    if options.max_radius < np.inf:
        masks["max_radius"] = a <= options.max_radius
    if options.max_aspect < np.inf:
        masks["max_aspect"] = a <= options.max_aspect * b
    return masks


def convert_to_circles(ellipses: Ellipses) -> Ellipses:
    """Replace each of `ellipses` by the most likely circle, given its covariance."""
    params, covariance = constrain_to_circles(ellipses.params, ellipses.covariance)
    has_image_size = np.isfinite(ellipses.image_size[:, 0])
    at_border = np.where(has_image_size, crosses_border(params, ellipses.image_size), ellipses.at_border)
    return replace(ellipses, params=params, covariance=covariance, at_border=at_border)
