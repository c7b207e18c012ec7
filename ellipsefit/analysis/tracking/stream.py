"""From a stream of frames to the reported rows: selecting the tracks, and the public `track`."""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence, Sized
from typing import Unpack

import numpy as np

from ellipsefit.analysis.tracking.association import UNMATCHED
from ellipsefit.analysis.tracking.measurement import RowMeasurer
from ellipsefit.analysis.tracking.schedule import Scheduler, Step
from ellipsefit.analysis.tracking.tracker import MISSING, SEEN, TrackRows
from ellipsefit.backend.indexing import concatenate_rows, take_rows
from ellipsefit.batch.inputs import InputFrame, read_source_frames
from ellipsefit.batch.prefetch import group_batches
from ellipsefit.detection.options import DetectKeywords, Options
from ellipsefit.detector import Detector
from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import PathLike
from ellipsefit.io.frame import Frame, get_layout
from ellipsefit.io.images import ImageLike

TRIAL_FRAME_COUNT, TRIAL_BYTES = 30, 400_000_000  # Limits on the frames that are buffered while tracks are selected.
BATCH_FRAME_COUNT, BATCH_ROW_COUNT, BATCH_BYTES = 64, 512, 64_000_000  # Limits on the frames measured in one batch.
MIN_VISIBLE_FRACTION = 0.5  # Of the trial's frames, for a track to be selected.
SIZE_JITTER_SCALE = 0.02  # The median change of log size per frame that halves a track's stability.
NO_ROWS = TrackRows(
    np.zeros(0, int), np.zeros(0, object), np.zeros((0, 5)), *np.zeros((2, 0)), np.zeros(0, str), np.zeros(0, int)
)


def rank_by_stability(frame_rows: Sequence[TrackRows]) -> list[int]:
    """Rank the ids of the tracks that are visible in enough frames, by their total score and constancy of size."""
    rows, stability = concatenate_rows(frame_rows), {}
    rows = take_rows(rows, rows.status == SEEN)
    log_sizes = np.log(rows.params[:, 2:4]).mean(1)
    for track_id in np.unique(rows.ids).tolist():
        indices = np.flatnonzero(rows.ids == track_id)
        if len(indices) >= MIN_VISIBLE_FRACTION * len(frame_rows):
            jitter = np.median(abs(np.diff(log_sizes[indices]))) if len(indices) > 1 else 0
            stability[track_id] = rows.scores[indices].sum() / (1 + jitter / SIZE_JITTER_SCALE)
    return sorted(stability, key=stability.__getitem__, reverse=True)


def _select_rows(step: Step, ids: list[int]) -> Step:
    """Keep one row for each of `ids`, renumbered from 1. A track that has not started is missing."""
    rows = step.rows
    if rows.ids.tolist() != ids:
        placeholder = TrackRows(*map(np.array, ([0], [""], [[np.nan] * 5], [0.0], [0.0], [MISSING], [UNMATCHED])))
        indices = {track_id: index for index, track_id in enumerate(rows.ids.tolist())}
        rows = take_rows(concatenate_rows([rows, placeholder]), [indices.get(track_id, -1) for track_id in ids])
    return step._replace(rows=rows._replace(ids=np.arange(1, len(ids) + 1)))


def _limit_frame_count(frame: Frame, max_count: int, max_bytes: int) -> int:
    return max(min(max_count, max_bytes // frame.pixels.nbytes), 1)


def _track_selection(
    batches: Iterable[list[Frame]], scheduler: Scheduler, point: tuple[float, float] | None
) -> Iterator[list[Step]]:
    """Yield batches of steps with the selected tracks' rows. A trial's steps are withheld until its selection."""
    steps: list[Step] = []

    def release_steps() -> list[Step]:
        if scheduler.is_selecting and point:
            raise EllipseFitError(f"no object lies at `at=` {point[0]:g},{point[1]:g} in the first {len(steps)} frames")
        if scheduler.is_selecting:
            scheduler.select_tracks(rank_by_stability([step.rows for step in steps]))
        released = [_select_rows(step, scheduler.tracker.selected_ids) for step in steps]
        steps.clear()
        return released

    for batch in batches:
        trial_length = _limit_frame_count(batch[0], TRIAL_FRAME_COUNT, TRIAL_BYTES)
        while batch:
            if not scheduler.is_selecting:
                new_steps = scheduler.advance_frames(batch)
            elif point:
                new_steps = [scheduler.select_at_point(batch[0], point) or Step(batch[0], NO_ROWS, None, None)]
            else:
                new_steps = scheduler.advance_frames(batch[: max(trial_length - len(steps), 1)])
            steps += new_steps
            batch = batch[len(new_steps) :]
            if len(steps) >= trial_length if scheduler.is_selecting else not batch:
                yield release_steps()
    if steps:
        yield release_steps()


def _check_single_series(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Pass `frames` through, and raise an error if they are not one series in time or in depth."""
    first = None
    for frame in frames:
        first = first or frame
        if frame.channel != first.channel:
            raise EllipseFitError("the frames have several channels; choose one with `channel=`")
        if frame.slice != first.slice and frame.time != first.time:
            raise EllipseFitError("the stack has both slices and time points; pass the frames of one slice")
        yield frame


def track_frames(
    frames: Iterable[Frame], detector: Detector, options: Options, read_ahead: bool = True
) -> Generator[tuple[Frame, Ellipses]]:
    """Return an iterator over each of `frames` with its rows. See `track`.

    Without `read_ahead`, a frame is read only after the previous result was consumed, except during a selection.
    """
    if options.at is not None and options.top:
        raise EllipseFitError(f"`at=` selects one object, and does not go with `top=` {options.top}")
    scheduler = Scheduler(detector, options, options.top or int(options.at is not None))
    frames = _check_single_series(frames)

    def get_batch_size(frame: Frame, row_count: int = 1) -> int:
        max_count = min(BATCH_FRAME_COUNT, BATCH_ROW_COUNT // max(row_count, 1))
        return _limit_frame_count(frame, max_count, BATCH_BYTES) if read_ahead else 1

    if scheduler.selection_size:
        batches = _track_selection(group_batches(frames, get_layout, get_batch_size), scheduler, options.at)
    else:
        all_steps = scheduler.track_all(frames, read_ahead)
        batches = group_batches(all_steps, lambda _: None, lambda step: get_batch_size(step.frame, len(step.rows.ids)))
    measurer = RowMeasurer(scheduler.follower, is_selection=bool(scheduler.selection_size))
    return (result for steps in batches for result in measurer.measure_steps(steps))


def unwrap_frame(source: InputFrame) -> Frame:
    """Return the frame of `source`, or raise its decoding error."""
    if source.error:
        raise source.error
    assert source.frame
    return source.frame


def track(
    frames: PathLike | Iterable[ImageLike],
    *,
    model: Detector | PathLike | None = None,
    min_score: float | None = None,
    **options: Unpack[DetectKeywords],
) -> Iterator[Ellipses]:
    """Track objects through a video, in constant memory.

    Each frame gives one row per track, with its `track_ids` and the columns ``time``, in seconds, and ``status``. The
    row of a ``"missing"`` or ``"hidden"`` object is NaN and not `valid`.

    Parameters
    ----------
    frames : a video, a stack, a directory, or any iterable of images. A path or a sequence is read ahead, which is
        faster. Any other iterable, such as a live camera, gets each result before its next frame is read.
    model : a `Detector` or a model directory; by default the default model.
    min_score : the score threshold of a detection; by default that of the model.
    options : as in `Detector.detect`, but `objects` is on by default, `at` tracks only the object at that point, and
        `top` tracks that many of the most stable objects. With `top`, the first 30 results arrive together.

    Examples
    --------
    >>> from skimage.data import coins
    >>> frames = [coins()[:, shift : shift + 300] for shift in range(4)]
    >>> x = [ellipses.cx[0] for ellipses in ef.track(frames, at=(100, 56))]
    >>> np.diff(x).round().tolist()
    [-1.0, -1.0, -1.0]
    """
    settings = Options.from_keywords(min_score, {"objects": True, **options}, "track")
    sources = read_source_frames(frames, "frames", settings)
    read_ahead = isinstance(frames, os.PathLike | Sized)
    results = track_frames(map(unwrap_frame, sources), Detector.of(model), settings, read_ahead)
    return (ellipses for _, ellipses in results)
