"""Track measurements and sample frames for a report, downsampled as they arrive so that memory stays bounded."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ellipsefit.ellipses import Ellipses
from ellipsefit.io.frame import Frame
from ellipsefit.io.images import to_display_rgb
from ellipsefit.viz.previews import TILE_QUALITY, decode_jpeg, encode_jpeg, limit_size
from ellipsefit.viz.report import Plot, Report, Series, Statistic

MAX_BIN_COUNT, MAX_TRACK_COUNT = 8192, 60
MAX_PLOTTED_BIN_COUNT = 60_000  # Summed over the tracks.
MAX_REGULAR_SNAPSHOTS, MAX_FLAGGED_SNAPSHOTS = 128, 512
SNAPSHOT_SIZE = 480  # Maximum pixels along the longer side.
# A bin's fields: the minima of diameter, x and y; their maxima; and 1 if the track is flagged in any of its frames.
MINIMA, MAXIMA, FLAGGED = slice(0, 3), slice(3, 6), 6


class Snapshot(NamedTuple):
    """A downsampled frame and its ellipses."""

    frame_index: int
    position: float
    """Seconds, or the frame index if the frames have no times."""
    jpeg: str
    size: tuple[int, int]
    ellipses: Ellipses
    pixel_size: float | None


@dataclass
class SnapshotSampler:
    """Keeps evenly spaced items of a stream: one in `stride`, which doubles whenever there are over `capacity`."""

    capacity: int
    stride: int = 1
    offered_count: int = 0
    snapshots: list[Snapshot] = field(default_factory=list)

    def should_keep_next(self) -> bool:
        """Count the next item of the stream, and return whether it is to be added."""
        self.offered_count += 1
        return (self.offered_count - 1) % self.stride == 0

    def add_snapshot(self, snapshot: Snapshot) -> None:
        """Append `snapshot`, and drop every second one if the capacity is exceeded."""
        self.snapshots.append(snapshot)
        if len(self.snapshots) > self.capacity:
            self.snapshots, self.stride = self.snapshots[::2], 2 * self.stride


def _merge_bins(bins: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Combine two (..., 7) arrays of bins elementwise. NaN is an empty field."""
    merged = np.fmax(bins, others)
    merged[..., MINIMA] = np.fmin(bins[..., MINIMA], others[..., MINIMA])
    return merged


def _find_intervals(spans: np.ndarray, mask: np.ndarray) -> list[tuple[float, float]]:
    """Return the start and end of each run of True in `mask` (N,), given the (N, 2) start and end of each bin."""
    changes = np.diff(mask, prepend=0, append=0)
    return list(zip(spans[changes[:-1] > 0, 0], spans[changes[1:] < 0, 1], strict=True))


class Timeline:
    """Each bin holds the extremes of consecutive frames, so that downsampling loses no blink or spike.

    With `counts_only`, only `get_statistics` is available.
    """

    def __init__(self, counts_only: bool = False) -> None:
        self._counts_only, self._has_times = counts_only, False
        self._frame_count = self._flagged_count = self._track_count = 0
        self._frames_per_bin = 1
        self._spans = np.zeros((MAX_BIN_COUNT, 2))  # The positions of each bin's first and last frame.
        self._bins = np.full((0 if counts_only else MAX_BIN_COUNT, MAX_TRACK_COUNT, FLAGGED + 1), np.nan, np.float32)
        self._flagged_ids: set[int] = set()  # In the previous frame.
        self._regular, self._flagged = SnapshotSampler(MAX_REGULAR_SNAPSHOTS), SnapshotSampler(MAX_FLAGGED_SNAPSHOTS)

    def add_frame(self, frame: Frame, ellipses: Ellipses, pixel_size: float | None) -> None:
        """Accumulate the next frame's tracked `ellipses`. A flagged row has NaN parameters and a ``status``."""
        index = self._frame_count
        self._frame_count += 1
        self._flagged_count += int((~ellipses.valid).sum())
        self._track_count = int(ellipses.track_ids.max(initial=self._track_count))
        self._has_times = frame.time is not None
        if self._counts_only:
            return
        position = index if frame.time is None else frame.time
        if index == MAX_BIN_COUNT * self._frames_per_bin:
            self._halve_bins()
        bin_index, offset = divmod(index, self._frames_per_bin)
        self._spans[bin_index] = self._spans[bin_index, 0] if offset else position, position
        plotted = ellipses[ellipses.track_ids <= MAX_TRACK_COUNT]
        values = np.column_stack([plotted.diameter * (pixel_size or 1), plotted.cx, plotted.cy])
        cells = bin_index, plotted.track_ids - 1
        self._bins[cells] = _merge_bins(self._bins[cells], np.column_stack([values, values, ~plotted.valid]))

        previous_ids, self._flagged_ids = self._flagged_ids, set(plotted.track_ids[~plotted.valid].tolist())
        candidates = [self._regular, self._flagged] if self._flagged_ids - previous_ids else [self._regular]
        if samplers := [sampler for sampler in candidates if sampler.should_keep_next()]:
            jpeg = encode_jpeg(limit_size(to_display_rgb(frame.pixels), SNAPSHOT_SIZE), TILE_QUALITY)
            for sampler in samplers:
                sampler.add_snapshot(Snapshot(index, position, jpeg, frame.size, ellipses, pixel_size))

    @property
    def _bin_count(self) -> int:
        return -(-self._frame_count // self._frames_per_bin)

    def _halve_bins(self) -> None:
        half = MAX_BIN_COUNT // 2
        self._bins[:half] = _merge_bins(self._bins[::2], self._bins[1::2])
        self._spans[:half] = np.column_stack(
            [self._spans[::2, 0], np.maximum(self._spans[::2, 1], self._spans[1::2, 1])]
        )
        self._bins[half:], self._spans[half:] = np.nan, 0
        self._frames_per_bin *= 2

    def get_statistics(self) -> list[Statistic]:
        """Return the numbers of frames, tracks and flagged rows."""
        counts = {"Frames": self._frame_count, "Tracks": self._track_count, "Flagged rows": self._flagged_count}
        return [Statistic(name, count) for name, count in counts.items()]

    def write_to_report(self, report: Report, unit: str | None) -> None:
        """Add the sampled frames, the statistics, and plots of diameter (in `unit`), x and y to `report`."""
        snapshots = {snapshot.frame_index: snapshot for snapshot in self._regular.snapshots + self._flagged.snapshots}
        for index, position, jpeg, size, ellipses, pixel_size in map(snapshots.__getitem__, sorted(snapshots)):
            flagged = ellipses[~ellipses.valid]
            parts = [f"{position:.2f} s"] if self._has_times else []
            parts += [f"track {row.track_ids[0]} {row['status'][0]}" for row in flagged]
            caption = ", ".join(parts) or None
            pixels = decode_jpeg(jpeg)
            report.add_image(
                f"frame {index}", pixels, ellipses, size, pixel_size=pixel_size, caption=caption, position=position
            )
        report.has_all_rows = False
        report.statistics = [*self.get_statistics(), Statistic("Frames in this report", len(snapshots))]
        if self._track_count > MAX_TRACK_COUNT:
            report.notes.append(f"The plots show the first {MAX_TRACK_COUNT} of {self._track_count} tracks.")
        report.plots += self._create_plots(unit)

    def _create_plots(self, unit: str | None) -> list[Plot]:
        track_count = min(self._track_count, MAX_TRACK_COUNT)
        while self._bin_count * track_count > MAX_PLOTTED_BIN_COUNT:
            self._halve_bins()
        spans, bins = self._spans[: self._bin_count], self._bins[: self._bin_count]
        shaded = [_find_intervals(spans, bins[:, track, FLAGGED] > 0) for track in range(track_count)]
        points_per_bin = min(self._frames_per_bin, 2)
        positions = spans[:, :points_per_bin].ravel()
        x_label = "Time (s)" if self._has_times else "Frame"
        plots = []
        for offset, (name, y_unit) in enumerate([("Diameter", unit or "px"), ("x", "px"), ("y", "px")]):
            extremes = bins[..., [MINIMA.start + offset, MAXIMA.start + offset][:points_per_bin]]
            series = [
                Series(positions, extremes[:, track].ravel(), f"track {track + 1}", shaded=shaded[track])
                for track in range(track_count)
            ]
            plots.append(Plot(name, "lines", x_label, f"{name} ({y_unit})", series, linked=True))
        return plots
