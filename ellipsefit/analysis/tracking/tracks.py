"""The state of the tracked objects: a constant-velocity motion model, and each object's typical appearance."""

from typing import NamedTuple

import numpy as np

from ellipsefit.backend.arrays import stack_columns
from ellipsefit.geometry.algebra import Sym2
from ellipsefit.geometry.conversions import params_to_shape, shape_to_axes
from ellipsefit.geometry.measures import compute_mean_radius
from ellipsefit.geometry.overlap import find_overlapping_pairs

# Per-frame decay factors of exponential moving averages.
VELOCITY_DECAY, APPEARANCE_DECAY, STEP_LENGTH_DECAY = 0.7, 0.9, 0.9
CROSSING_DECAY = 0.97  # Of the shape and velocity in a crossing, which would otherwise drift to those of the union.
MIN_CROSSING_IOU = 0.05
PARTIAL_COVERAGE_RATIO = 0.85  # Under this fraction of its typical coverage, a rim is partly occluded.
MANEUVER_INNOVATION = 1.0  # Radii. A larger prediction error, as at a bounce, resets the velocity.
MIN_HIT_COUNT = 3  # With fewer hits a track is tentative, and ends as soon as it is not visible.
MAX_GAP = 50  # Frames for which the motion of an unobserved object is extrapolated.


class Observations(NamedTuple):
    """N ellipses in one frame, from the detector or the refiner."""

    params: np.ndarray
    """(N, 5) in pixels."""
    scores: np.ndarray
    coverage: np.ndarray
    """(N,) the visible fraction of each rim; NaN if unknown."""
    classes: np.ndarray


class Tracks(NamedTuple):
    """N tracks, oldest first."""

    ids: np.ndarray
    classes: np.ndarray
    params: np.ndarray
    """(N, 5) the last visible observation. During a crossing, its shape is a moving average."""
    velocity: np.ndarray
    """(N, 2) in pixels per frame."""
    step_length: np.ndarray
    """(N,) a decaying maximum of the displacement per frame, in pixels."""
    typical_coverage: np.ndarray
    typical_score: np.ndarray
    start_frame: np.ndarray
    last_frame: np.ndarray
    """(N,) the index of the last frame in which the object was visible."""
    hit_count: np.ndarray
    """(N,) the number of frames in which it was visible."""
    detection_count: np.ndarray
    """(N,) the number of detections that were matched to it."""
    unconfirmed_count: np.ndarray
    """(N,) the number of detector runs since the last match in which only the refiner found its rim."""

    @classmethod
    def from_detections(cls, detections: Observations, first_id: int, frame_index: int) -> Tracks:
        """Create a stationary track for each of `detections`, which its first update counts as a hit."""
        count = len(detections.params)
        return cls(
            ids=first_id + np.arange(count),
            classes=detections.classes,
            params=detections.params.copy(),
            velocity=np.zeros((count, 2)),
            step_length=np.zeros(count),
            typical_coverage=detections.coverage.copy(),
            typical_score=detections.scores.copy(),
            start_frame=np.full(count, frame_index),
            last_frame=np.full(count, frame_index),
            hit_count=np.zeros(count, int),
            detection_count=np.ones(count, int),
            unconfirmed_count=np.zeros(count, int),
        )

    @property
    def is_tentative(self) -> np.ndarray:
        """(N,) whether each track has fewer than `MIN_HIT_COUNT` hits."""
        return self.hit_count < MIN_HIT_COUNT

    def predict_params(self, frame_index: int) -> np.ndarray:
        """Predict the ellipses (N, 5) in the frame `frame_index`."""
        params = self.params.copy()
        params[:, :2] += self.velocity * np.minimum(frame_index - self.last_frame, MAX_GAP)[:, None]
        return params

    def find_crossings(self, frame_index: int, min_iou: float = MIN_CROSSING_IOU) -> np.ndarray:
        """Find the tracks (N,) whose predicted rim intersects another's, from `min_iou` up. Nested rims do not."""
        if len(self.ids) < 2:
            return np.zeros(len(self.ids), bool)
        predicted = self.predict_params(frame_index)
        i, j, _ = find_overlapping_pairs(predicted, predicted, min_iou)
        distances, radii = np.hypot(*(predicted[i, :2] - predicted[j, :2]).T), compute_mean_radius(predicted)
        return np.bincount(i[distances > abs(radii[i] - radii[j])], minlength=len(predicted)) > 0

    def update_state(
        self, indices: np.ndarray, observations: Observations, is_crossing: np.ndarray, frame_index: int
    ) -> None:
        """Update the tracks at the (K,) `indices` in place, from K visible `observations`. `is_crossing` is (K,)."""
        previous, velocity, params = self.params[indices], self.velocity[indices], observations.params.copy()
        step = (params[:, :2] - previous[:, :2]) / np.maximum(frame_index - self.last_frame[indices], 1)[:, None]
        # The measurements just before an occlusion are the least accurate, and are extrapolated the longest.
        is_partial = observations.coverage < PARTIAL_COVERAGE_RATIO * self.typical_coverage[indices]
        decay = np.where(is_crossing, CROSSING_DECAY, np.where(is_partial, APPEARANCE_DECAY, VELOCITY_DECAY))
        decay = np.minimum(decay, 1 - 1 / np.maximum(self.hit_count[indices], 1))  # A plain mean at first.
        decay *= np.hypot(*(step - velocity).T) < MANEUVER_INNOVATION * compute_mean_radius(previous)
        self.velocity[indices] = step + decay[:, None] * (velocity - step)
        self.step_length[indices] = np.maximum(np.hypot(*step.T), STEP_LENGTH_DECAY * self.step_length[indices])
        for typical, current in (
            (self.typical_coverage, observations.coverage),
            (self.typical_score, observations.scores),
        ):
            typical[indices] = current + APPEARANCE_DECAY * (typical[indices] - current)
        if is_crossing.any():
            old_shape, shape = (np.array(params_to_shape(values[is_crossing])) for values in (previous, params))
            mean_shape = Sym2(*(shape + CROSSING_DECAY * (old_shape - shape)))
            params[is_crossing, 2:] = stack_columns(*shape_to_axes(mean_shape))
        self.params[indices], self.last_frame[indices] = params, frame_index
        self.hit_count[indices] += 1
