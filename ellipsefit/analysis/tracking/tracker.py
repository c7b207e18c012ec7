"""The lifetime of tracks: their creation, their status in each frame, and their end."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ellipsefit.analysis.tracking.association import (
    UNMATCHED,
    compute_size_change,
    compute_size_gates,
    find_prediction_pairs,
    match_maneuvers,
    match_with_global_motion,
)
from ellipsefit.analysis.tracking.tracks import MAX_GAP, MIN_CROSSING_IOU, PARTIAL_COVERAGE_RATIO, Observations, Tracks
from ellipsefit.backend.indexing import concatenate_rows, put_rows, take_rows
from ellipsefit.geometry.divergence import compute_kl_distance
from ellipsefit.geometry.overlap import find_overlapping_pairs
from ellipsefit.geometry.sampling import is_inside_image

SEEN, HIDDEN, MISSING = "seen", "hidden", "missing"
STATUSES = np.array([MISSING, HIDDEN, SEEN])
# Detector runs for which the refiner alone may sustain a track: per detection that it has had, and at most.
UNCONFIRMED_RATIO, MAX_UNCONFIRMED_COUNT = 4, 40
# The refiner's observation of a track is accepted within these limits.
MIN_SCORE_RATIO = 0.5  # Of the track's typical score.
MAX_INNOVATION, MAX_GAP_INNOVATION = 0.45, 0.7  # KL distance from the prediction, and the same after a gap.
SMALL_INNOVATION, FULL_COVERAGE = 0.1, 0.9  # Within both of these, it needs no minimum score.
DUPLICATE_IOU = 0.7  # From this IoU, two observations are of one rim.
# A partly occluded rim is hidden if its coverage is under MIN_COVERAGE, or its log size changes by over MAX_SIZE_JUMP.
MIN_COVERAGE, MAX_SIZE_JUMP = 0.6, 0.025
# By the minimum IoU of a crossing: the growth of the major axis from which an observation is the union of both objects.
MAX_CROSSING_GROWTH = {MIN_CROSSING_IOU: 1.15, 0.4: 1.05}
SUSTAINED_SHIFT_TOLERANCE = 0.5  # The relative difference within which consecutive global shifts are a velocity.


class TrackRows(NamedTuple):
    """One row per track in one frame."""

    ids: np.ndarray
    classes: np.ndarray
    params: np.ndarray
    """(N, 5) NaN unless the status is `SEEN`."""
    scores: np.ndarray
    coverage: np.ndarray
    """These two are 0 if the status is `MISSING`."""
    status: np.ndarray
    detection_index: np.ndarray
    """(N,) the detection of this frame that the row holds, or `UNMATCHED`."""


class Evidence(NamedTuple):
    """One observation per track in the current frame, and its validation."""

    observations: Observations
    is_present: np.ndarray
    """(N,) whether the observation is of the track's object."""
    is_visible: np.ndarray
    """(N,) whether it is also complete enough to be a measurement."""


class Tracker:
    """Assigns persistent identities to per-frame observations. Each ``update_*`` call advances one frame."""

    def __init__(self) -> None:
        self.tracks = Tracks.from_detections(
            Observations(np.zeros((0, 5)), *np.zeros((2, 0)), np.zeros(0, object)), 1, 0
        )
        self.frame_index = 0
        """The index of the frame that the next update describes."""
        self.selected_ids: list[int] = []
        """The tracks that never end."""
        self._next_id = 1
        self._previous_shift = np.zeros(2)

    def is_selected(self) -> np.ndarray:
        """Check which tracks (N,) are among `selected_ids`."""
        return (self.tracks.ids[:, None] == np.array(self.selected_ids, int)).any(1)

    def validate_observations(self, observations: Observations) -> Evidence:
        """Validate the refiner's `observations`, one per track, against the predictions."""
        is_present = self._accept_observations(observations, np.ones(len(self.tracks.ids), bool))
        return Evidence(observations, is_present, is_present & self._is_complete(observations))

    def update_with_evidence(self, evidence: Evidence, image_shape: tuple[int, ...]) -> TrackRows:
        """Advance by a frame of `image_shape` in which the detector did not run."""
        return self._finish_frame(evidence, np.full(len(self.tracks.ids), UNMATCHED), image_shape)

    def update_with_detections(
        self,
        detections: Observations,
        image_shape: tuple[int, ...],
        observe_rims: Callable[[np.ndarray], Observations] | None = None,
    ) -> TrackRows:
        """Advance by a frame of `image_shape` with these `detections`. Each that matches no track starts one.

        `observe_rims` refines (K, 5) predicted ellipses in the frame. It recovers objects that the detector missed.
        """
        tracks, priorities = self.tracks, self._compute_priorities()
        matches, shifts = match_with_global_motion(tracks, detections, priorities, self.frame_index)
        self._apply_global_motion(shifts)

        observations, is_recovered = self._recover_tracks(detections, matches, observe_rims)
        is_present = is_recovered | (matches != UNMATCHED)

        vanished = np.flatnonzero(~is_present & (tracks.last_frame == self.frame_index - 1))
        unclaimed = np.setdiff1d(np.arange(len(detections.params)), matches)
        if len(vanished) and len(unclaimed):
            maneuvers = match_maneuvers(
                take_rows(tracks, vanished), take_rows(detections, unclaimed), priorities[vanished]
            )
            matches[vanished] = np.where(maneuvers == UNMATCHED, UNMATCHED, unclaimed[maneuvers])
            unclaimed = np.setdiff1d(unclaimed, matches)
        is_matched = matches != UNMATCHED
        matches[is_recovered] = UNMATCHED
        put_rows(observations, matches != UNMATCHED, take_rows(detections, matches[matches != UNMATCHED]))
        tracks.detection_count[is_matched] += 1
        tracks.unconfirmed_count[:] = np.where(is_matched, 0, tracks.unconfirmed_count + is_present)

        new_detections = take_rows(detections, unclaimed)
        self.tracks = concatenate_rows(
            [tracks, Tracks.from_detections(new_detections, self._next_id, self.frame_index)]
        )
        self._next_id += len(unclaimed)
        observations = concatenate_rows([observations, new_detections])
        is_present = np.append(is_present | is_matched, np.ones(len(unclaimed), bool))
        evidence = Evidence(observations, is_present, is_present & self._is_complete(observations))
        rows = self._finish_frame(evidence, np.append(matches, unclaimed), image_shape)
        self._initialize_velocities()
        return rows

    def _recover_tracks(
        self, detections: Observations, matches: np.ndarray, observe_rims: Callable[[np.ndarray], Observations] | None
    ) -> tuple[Observations, np.ndarray]:
        """Refine the predictions of the tracks without a reliable detection. Return N observations and a mask of those.

        In a crossing, the detector often gives one ellipse for both objects, while the refiner can still follow each.
        """
        tracks, predicted = self.tracks, self.tracks.predict_params(self.frame_index)
        observations = Observations(predicted.copy(), *np.zeros((2, len(predicted))), tracks.classes.copy())
        is_candidate = matches == UNMATCHED
        crossing = np.flatnonzero(tracks.find_crossings(self.frame_index) & ~is_candidate)
        innovation = compute_kl_distance(detections.params[matches[crossing]], predicted[crossing])
        is_candidate[crossing] = innovation > SMALL_INNOVATION
        indices = np.flatnonzero(is_candidate)
        if not observe_rims or not len(indices):
            return observations, np.zeros(len(predicted), bool)
        put_rows(observations, indices, observe_rims(predicted[indices]))
        is_recovered = self._accept_observations(observations, is_candidate)
        indices, others = (
            np.flatnonzero(is_recovered),
            np.setdiff1d(np.arange(len(detections.params)), matches[is_recovered]),
        )
        duplicates, _, _ = find_overlapping_pairs(
            observations.params[indices], detections.params[others], DUPLICATE_IOU
        )
        is_recovered[indices[duplicates]] = False
        return observations, is_recovered

    def _compute_priorities(self) -> np.ndarray:
        """Compute the order (N,) of matching: 0 first, then 1.

        A track gets 1 if it may be a selected object that has returned, as it started while that was unobserved.
        """
        tracks = self.tracks
        is_deferred = np.zeros(len(tracks.ids), bool)
        if (is_lost := self.is_selected() & (tracks.last_frame < self.frame_index - 1)).any():
            lost = take_rows(tracks, is_lost)
            others = Observations(tracks.params, tracks.typical_score, tracks.typical_coverage, tracks.classes)
            i, j, _ = find_prediction_pairs(lost, lost.predict_params(self.frame_index), others, self.frame_index)
            is_deferred[j[lost.last_frame[i] < tracks.start_frame[j]]] = True
        return is_deferred.astype(int)

    def _apply_global_motion(self, shifts: np.ndarray) -> None:
        """Move the tracks by (N, 2) `shifts`. One that repeats the previous frame's is added to their velocities."""
        tracks, lengths = self.tracks, np.hypot(*shifts.T)
        shift = shifts[lengths.argmax()] if len(shifts) else np.zeros(2)
        if np.hypot(*(shift - self._previous_shift)) < SUSTAINED_SHIFT_TOLERANCE * np.hypot(*shift):
            tracks.velocity[:] += shifts
            tracks.params[:, :2] -= shifts * (self.frame_index - 1 - tracks.last_frame)[:, None]
        else:
            tracks.params[:, :2] += shifts
        tracks.step_length[:] = np.maximum(tracks.step_length, lengths)
        self._previous_shift = shift

    def _initialize_velocities(self) -> None:
        """Give each new track the velocity of the nearest older one, as the best estimate of the local flow."""
        tracks = self.tracks
        is_visible = tracks.last_frame == self.frame_index - 1
        is_new, is_source = is_visible & (tracks.hit_count == 1), is_visible & ~tracks.is_tentative
        if is_new.any() and is_source.any():
            from scipy.spatial import KDTree

            _, nearest = KDTree(tracks.params[is_source, :2]).query(tracks.params[is_new, :2])
            tracks.velocity[is_new] = tracks.velocity[is_source][nearest]

    def _accept_observations(self, observations: Observations, is_candidate: np.ndarray) -> np.ndarray:
        """Check which candidates (N,) stayed on their track's rim. Of two on one rim, the better predicted one did."""
        tracks, params, gaps = self.tracks, observations.params, self.frame_index - 1 - self.tracks.last_frame
        innovation = compute_kl_distance(params, tracks.predict_params(self.frame_index))
        is_unchanged = (innovation < SMALL_INNOVATION) & (observations.coverage > FULL_COVERAGE)
        is_accepted = (
            is_candidate
            & (is_unchanged | (observations.scores > MIN_SCORE_RATIO * tracks.typical_score))
            & (innovation < np.where(gaps > 0, MAX_GAP_INNOVATION, MAX_INNOVATION))
            & (compute_size_change(params, tracks.params) < compute_size_gates(gaps))
        )
        if len(indices := np.flatnonzero(is_accepted)) > 1:
            i, j, _ = find_overlapping_pairs(params[indices], params[indices], DUPLICATE_IOU)
            ranks = (self._compute_priorities() + tracks.is_tentative + innovation)[indices]
            is_accepted[indices[i[ranks[i] > ranks[j]]]] = False
        return is_accepted

    def _is_complete(self, observations: Observations) -> np.ndarray:
        """Check which `observations` (N,) are neither occluded nor merged with another object.

        The refiner can take an occluder's edge, such as an eyelid's, for part of the rim, but the size then jumps.
        """
        tracks, coverage = self.tracks, observations.coverage
        is_occluded = coverage < PARTIAL_COVERAGE_RATIO * tracks.typical_coverage
        if is_occluded.any():
            has_jumped = compute_size_change(observations.params, tracks.params) > MAX_SIZE_JUMP
            is_occluded &= (coverage < MIN_COVERAGE) | has_jumped
        is_merged = np.zeros_like(is_occluded)
        for min_iou, max_growth in MAX_CROSSING_GROWTH.items():
            if (has_grown := observations.params[:, 2] > max_growth * tracks.params[:, 2]).any():
                is_merged |= has_grown & tracks.find_crossings(self.frame_index, min_iou)
        return ~(is_occluded | is_merged)

    def _finish_frame(self, evidence: Evidence, matches: np.ndarray, image_shape: tuple[int, ...]) -> TrackRows:
        """Update the visible tracks, remove those that end, and return the rows of the rest."""
        tracks, (observations, is_present, is_visible) = self.tracks, evidence
        indices, is_crossing = np.flatnonzero(is_visible), tracks.find_crossings(self.frame_index)
        tracks.update_state(indices, take_rows(observations, indices), is_crossing[indices], self.frame_index)
        rows = TrackRows(
            ids=tracks.ids,
            classes=tracks.classes,
            params=np.where(is_visible[:, None], observations.params, np.nan),
            scores=observations.scores * is_present,
            coverage=observations.coverage * is_present,
            status=STATUSES[is_present.astype(int) + is_visible],
            detection_index=np.where(is_visible, matches, UNMATCHED),
        )
        if len(tracks.ids) > len(self.selected_ids):
            is_kept = self.is_selected() | ~self._find_ended(is_visible, image_shape)
            self.tracks, rows = take_rows(tracks, is_kept), take_rows(rows, is_kept)
        self.frame_index += 1
        return rows

    def _find_ended(self, is_visible: np.ndarray, image_shape: tuple[int, ...]) -> np.ndarray:
        """Find the tracks (N,) that were spurious, were lost, or have left the image."""
        tracks = self.tracks
        x, y = tracks.predict_params(self.frame_index)[:, :2].T
        is_lost = tracks.is_tentative | (self.frame_index - tracks.last_frame > MAX_GAP)
        max_count = np.minimum(UNCONFIRMED_RATIO * tracks.detection_count, MAX_UNCONFIRMED_COUNT)
        is_unconfirmed = tracks.unconfirmed_count > max_count
        return is_unconfirmed | (~is_visible & (is_lost | ~is_inside_image(x, y, image_shape)))
