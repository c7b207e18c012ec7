"""A model's suggestions for a frame, and its uncertainty about them."""

import numpy as np

from ellipsefit.detector import Detector
from ellipsefit.ellipses import Ellipses
from ellipsefit.geometry.overlap import find_overlapping_pairs
from ellipsefit.io.frame import Frame
from ellipsefit.labeller.store import Annotations
from ellipsefit.labels.regions import compute_region_mask

# A suggestion is hidden if its IoU with a label, or with a rejected suggestion, reaches this.
LABELED_IOU, REJECTED_IOU = 0.5, 0.8
UNCERTAINTY_MARGIN = 0.2  # The distance from the score threshold at which a detection's uncertainty falls to 0.
EMPTY_FRAME_UNCERTAINTY = 0.5


def has_object_branch(detector: Detector) -> bool:
    """Return whether to pass ``objects=True``. A taught model has one branch, which may have learned nested rims."""
    return len(detector.model.config.branches) > 1


def detect_objects(detector: Detector, frame: Frame, min_score: float | None = None) -> Ellipses:
    """Detect one ellipse per object, or whatever a taught model has learned."""
    return detector.detect(frame.pixels, min_score, objects=has_object_branch(detector), gamma=frame.gamma)


def _remove_overlapping(ellipses: Ellipses, others: Ellipses, min_iou: float) -> Ellipses:
    overlapping_indices = find_overlapping_pairs(ellipses.params, others.params, min_iou)[0]
    return ellipses[~np.isin(np.arange(len(ellipses)), overlapping_indices)]


def filter_pending(detections: Ellipses, annotations: Annotations) -> Ellipses:
    """Keep the `detections` that are not labeled, rejected, or in a finished region."""
    detections = detections[~compute_region_mask(detections.params, annotations.regions)]
    detections = _remove_overlapping(detections, annotations.labels, LABELED_IOU)
    return _remove_overlapping(detections, annotations.rejected, REJECTED_IOU)


def compute_uncertainty(detector: Detector, frame: Frame) -> float:
    """Compute the mean closeness of an image's detection scores to the model's threshold, from 0 to 1."""
    threshold = detector.model.config.select_branch(objects=True)[1].threshold
    scores = detect_objects(detector, frame, max(threshold - UNCERTAINTY_MARGIN, 0)).scores
    if not len(scores):
        return EMPTY_FRAME_UNCERTAINTY
    return float((1 - abs(scores - threshold) / UNCERTAINTY_MARGIN).clip(0).mean())
