"""When to run the detector: on every frame, or only now and then while the refiner follows the known rims."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ellipsefit.analysis.tracking.association import MAX_SIZE_GATE, compute_size_change
from ellipsefit.analysis.tracking.tracker import DUPLICATE_IOU, Evidence, Tracker, TrackRows
from ellipsefit.analysis.tracking.tracks import MIN_HIT_COUNT, Observations
from ellipsefit.backend.indexing import take_rows
from ellipsefit.detection.following import RimFollower
from ellipsefit.detection.options import Options
from ellipsefit.detector import Detector
from ellipsefit.ellipses import Ellipses
from ellipsefit.geometry.measures import compute_mean_radius
from ellipsefit.geometry.sampling import is_inside_image
from ellipsefit.imaging.normalization import ToneCurve
from ellipsefit.io.frame import Frame, get_layout

# Frames between detector runs: while objects are being selected, afterwards, and while a selected one is not visible.
SELECTION_INTERVAL, TRACKING_INTERVAL, SEARCH_INTERVAL = 10, 100, 3
MAX_BATCH_ROWS = 32  # Frames times tracks that the refiner follows in one call.
RIVAL_DISTANCE = 10.0  # Radii of a selected object, within which objects of similar size are tracked too.
POINTED_SCORE_RATIO = 0.7  # Of the score of an object selected by a point: the threshold at which it is found again.


class Step(NamedTuple):
    """The tracker's result for one frame."""

    frame: Frame
    rows: TrackRows
    detections: Ellipses | None
    """What ``rows.detection_index`` refers to; None if the detector did not run."""
    curve: ToneCurve | None
    """The normalization with which the refiner read the frame; None if it did not."""


class Scheduler:
    """Feeds a `Tracker` from frames. `selection_size` is the number of objects to report, or 0 for all."""

    def __init__(self, detector: Detector, options: Options, selection_size: int) -> None:
        self.detector, self.options, self.selection_size = detector, replace(options, top=None, at=None), selection_size
        self.tracker, self.follower = Tracker(), RimFollower(detector.engine, self.options)
        self._curve: ToneCurve | None = None
        self._layout: tuple = ()
        self._detection_frame_index, self._batch_size = 0, 1

    @property
    def is_selecting(self) -> bool:
        """Whether fewer than `selection_size` tracks are selected."""
        return len(self.tracker.selected_ids) < self.selection_size

    def track_all(self, frames: Iterable[Frame], read_ahead: bool) -> Generator[Step]:
        """Detect in every frame, so that no object is missed. With `read_ahead`, frames are detected concurrently."""
        if not read_ahead:
            yield from map(self._detect_frame, frames)
            return
        with closing(self.detector.executor.map_frames(frames, lambda frame: frame, self.options)) as results:
            for frame, result in results:
                yield self._detect_frame(frame, result.ellipses)

    def select_at_point(self, frame: Frame, point: tuple[float, float]) -> Step | None:
        """Select the object at `point` and advance by `frame`; return None if there is no object."""
        pointed = self._run_detector(frame, replace(self.options, at=point, top=1))
        if not len(pointed):
            return None
        min_score = min(self.options.get_min_score(self.follower.config), POINTED_SCORE_RATIO * pointed.scores[0])
        self.options = replace(self.options, min_score=min_score)
        others = self._run_detector(frame, self.options)
        step = self._detect_frame(
            frame, Ellipses.concatenate([pointed, others[pointed.iou(others)[0] < DUPLICATE_IOU]])
        )
        self.select_tracks(step.rows.ids[:1].tolist())
        return step

    def select_tracks(self, ids: Sequence[int]) -> None:
        """Select those of `ids` that still exist, in order, up to `selection_size`."""
        existing = (track_id for track_id in ids if track_id in self.tracker.tracks.ids)
        self.tracker.selected_ids = list(dict.fromkeys([*self.tracker.selected_ids, *existing]))[: self.selection_size]
        self._drop_irrelevant_tracks()

    def advance_frames(self, frames: Sequence[Frame]) -> list[Step]:
        """Track at least the first of `frames`, which have one shape and dtype.

        The refiner follows all tracks through several frames in one batch, from their current predictions. The batch
        ends early where those predictions have become too stale to find a rim.
        """
        tracker, tracks, first_index = self.tracker, self.tracker.tracks, self.tracker.frame_index
        if not (frame_count := self._count_followable_frames(frames[0])):
            return [self._detect_frame(frames[0])]
        frames = frames[:frame_count]
        predicted = np.array([tracks.predict_params(first_index + offset) for offset in range(len(frames))])
        steps = []
        for frame, observations in zip(frames, self._observe_rims(frames, predicted), strict=True):
            evidence = tracker.validate_observations(observations)
            if not evidence.is_visible.all():
                if (~evidence.is_visible & (tracker.tracks.last_frame >= first_index)).any():
                    break
                if self._needs_search(evidence, frame):
                    steps.append(self._detect_frame(frame))
                    break
            steps.append(Step(frame, tracker.update_with_evidence(evidence, frame.pixels.shape), None, self._curve))
            if len(tracker.tracks.ids) != len(tracks.ids):
                break
        self._batch_size = 2 * len(steps)
        return steps

    def _count_followable_frames(self, frame: Frame) -> int:
        """Count the frames from `frame` on that one batch of the refiner may follow; 0 if a detection is due."""
        frame_index, track_count = self.tracker.frame_index, len(self.tracker.tracks.ids)
        is_starting = self.is_selecting and frame_index < MIN_HIT_COUNT
        if is_starting or not track_count or not self.follower.has_refiner or get_layout(frame) != self._layout:
            return 0
        interval = SELECTION_INTERVAL if self.is_selecting else TRACKING_INTERVAL
        remaining = max(self._detection_frame_index + interval - frame_index, 0)
        return min(remaining, self._batch_size, max(MAX_BATCH_ROWS // track_count, 1))

    def _needs_search(self, evidence: Evidence, frame: Frame) -> bool:
        """Check whether the detector must search for a selected object or, during selection, for one just lost."""
        tracker, tracks = self.tracker, self.tracker.tracks
        gaps = tracker.frame_index - 1 - tracks.last_frame
        is_due = tracker.is_selected() & (gaps % SEARCH_INTERVAL == 0)
        if self.is_selecting:
            x, y = tracks.predict_params(tracker.frame_index)[:, :2].T
            is_explained = tracks.find_crossings(tracker.frame_index) | ~is_inside_image(x, y, frame.pixels.shape)
            is_due |= (gaps == 0) & (tracks.unconfirmed_count == 0) & ~is_explained
        return bool((is_due & ~evidence.is_visible).any())

    def _run_detector(self, frame: Frame, options: Options) -> Ellipses:
        return self.detector.engine.detect_frames([frame], options)[0].ellipses

    def _detect_frame(self, frame: Frame, detections: Ellipses | None = None) -> Step:
        """Advance the tracker by `frame` with its `detections`, which are computed if they are None."""
        detections = self._run_detector(frame, self.options) if detections is None else detections
        self._layout, self._detection_frame_index, self._curve = get_layout(frame), self.tracker.frame_index, None
        if self.selection_size and self.follower.has_refiner:
            self._curve = self.follower.estimate_curve(frame)
        observations = Observations(detections.params, detections.scores, detections.coverage, detections.classes)
        observe_rims = partial(self._observe_frame, frame) if self.follower.has_refiner else None
        rows = self.tracker.update_with_detections(observations, frame.pixels.shape, observe_rims)
        self._drop_irrelevant_tracks()
        return Step(frame, rows, detections, self._curve)

    def _observe_frame(self, frame: Frame, predicted: np.ndarray) -> Observations:
        return self._observe_rims([frame], predicted[None])[0]

    def _observe_rims(self, frames: Sequence[Frame], predicted: np.ndarray) -> list[Observations]:
        """Refine the (B, N, 5) `predicted` ellipses in B `frames`."""
        self._curve = self._curve or self.follower.estimate_curve(frames[0])
        classes = np.full(predicted.shape[1], "", object)
        results = self.follower.locate_rims(frames, self._curve, predicted)
        return [Observations(*columns, classes) for columns in zip(*results, strict=True)]

    def _drop_irrelevant_tracks(self) -> None:
        """Once the selection is complete, keep only the tracks whose objects could be mistaken for a selected one."""
        if self.selection_size and not self.is_selecting:
            tracks = self.tracker.tracks
            predicted = tracks.predict_params(self.tracker.frame_index)
            selected = predicted[self.tracker.is_selected(), None]
            distances = np.linalg.norm(predicted[:, :2] - selected[..., :2], axis=2) / compute_mean_radius(selected)
            is_rival = (distances < RIVAL_DISTANCE) & (compute_size_change(predicted, selected) < MAX_SIZE_GATE)
            self.tracker.tracks = take_rows(tracks, is_rival.any(0))
