"""Converting the tracker's rows to measured ellipses."""

from collections.abc import Iterator, Sequence

import numpy as np

from ellipsefit.analysis.tracking.association import UNMATCHED
from ellipsefit.analysis.tracking.schedule import Step
from ellipsefit.analysis.tracking.tracker import SEEN
from ellipsefit.batch.prefetch import group_batches
from ellipsefit.detection.following import Measurement, RimFollower
from ellipsefit.ellipses import Ellipses
from ellipsefit.io.frame import Frame, get_layout

MEASURED_COLUMNS = ("params", "scores", "covariance", "coverage", "residual", "roundness", "polarity", "at_border")
CORRECTION_DECAY = 0.8  # Per frame, of the moving average of a track's edge correction.
MAX_CORRECTION_RATIO = 0.5  # Of the minor semi-axis, which therefore stays positive.


class RowMeasurer:
    """Takes each visible row from its detection, or else measures it with `follower`.

    With `is_selection`, few frames have detections. All rows are then measured, so that those frames show no jump.
    """

    def __init__(self, follower: RimFollower, is_selection: bool) -> None:
        self.follower, self.measures_all = follower, is_selection and follower.has_refiner
        self._mean_corrections: dict[int, float] = {}

    def measure_steps(self, steps: Sequence[Step]) -> Iterator[tuple[Frame, Ellipses]]:
        """Yield the frame of each of `steps` with its rows. They are measured in one batch."""
        masks = [(s.rows.status == SEEN) & (self.measures_all | (s.rows.detection_index == UNMATCHED)) for s in steps]
        measurements = self._measure_rows([pair for pair in zip(steps, masks, strict=True) if pair[1].any()])
        for step, is_measured in zip(steps, masks, strict=True):
            ellipses, detection_index = _make_unmeasured_ellipses(step), step.rows.detection_index
            if is_measured.any():
                measurement = next(measurements)
                if self.measures_all:
                    self._smooth_corrections(step.rows.ids[is_measured], measurement)
                _copy_measurements(ellipses, is_measured, measurement.ellipses)
            if step.detections and (is_detected := (detection_index != UNMATCHED) & ~is_measured).any():
                _copy_measurements(ellipses, is_detected, step.detections[detection_index[is_detected]])
            yield step.frame, ellipses

    def _measure_rows(self, requests: Sequence[tuple[Step, np.ndarray]]) -> Iterator[Measurement]:
        """Measure the rows in each step's (N,) mask."""
        for batch in group_batches(requests, lambda request: get_layout(request[0].frame), lambda _: len(requests)):
            frames, curves = [step.frame for step, _ in batch], [step.curve for step, _ in batch if step.curve]
            yield from self.follower.measure_rims(frames, curves, [step.rows.params[mask] for step, mask in batch])

    def _smooth_corrections(self, ids: np.ndarray, measurement: Measurement) -> None:
        """Blend each edge correction with its track's moving average, in place, by the weight of the edge fit.

        The refiner ignores the tone curve, so the size would otherwise jump in each frame where the edge fit fails. A
        precise fit is left as it is.
        """
        ellipses, corrections, weights = measurement
        for track_id, params, correction, weight in zip(
            ids.tolist(), ellipses.params, corrections, weights, strict=True
        ):
            mean = self._mean_corrections.get(track_id, correction)
            params[2:4] += max((1 - weight) * (mean - correction), -MAX_CORRECTION_RATIO * params[3])
            if weight:
                self._mean_corrections[track_id] = correction + CORRECTION_DECAY * (mean - correction)


def _make_unmeasured_ellipses(step: Step) -> Ellipses:
    """Convert the rows of `step` to ellipses without standard errors."""
    frame, rows, scale = step.frame, step.rows, step.frame.scale
    ellipses = Ellipses(
        rows.params.copy(),
        rows.scores.copy(),
        rows.classes.astype(object),
        coverage=rows.coverage.copy(),
        image_size=np.array(frame.size, float),
        data={"track": rows.ids.copy(), "status": rows.status, "time": np.full(len(rows.ids), frame.time, float)},
    )
    return ellipses.with_pixel_size(scale.width, scale.unit) if scale and scale.is_square else ellipses


def _copy_measurements(target: Ellipses, mask: np.ndarray, source: Ellipses) -> None:
    """Overwrite the `MEASURED_COLUMNS` in the (N,) `mask` of `target` with the rows of `source`."""
    for name in MEASURED_COLUMNS:
        getattr(target, name)[mask] = getattr(source, name)
