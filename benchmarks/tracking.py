"""Tracking accuracy and speed: on rendered discs with known paths, and on real videos of pupils against a peer."""

import argparse
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from discs import render_discs, scatter_circles
from timing import describe_machine, print_table

import ellipsefit as ef

FRAME_COUNT = 100
MATCH_TOLERANCE = 1.5  # Pixels of center error plus radius error.
MIN_SEPARATION = 4  # Pixels between centers, under which a row cannot be attributed to one disc.
OUTLIER_RATIO = 1.8  # Of a diameter to the median, or of the median to it.
MIN_PEER_CONFIDENCE = 0.6


def time_call(function: Callable) -> tuple:
    """Return the result of `function` and its duration in seconds."""
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def simulate_paths(count: int, side: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Simulate x, y and radius (count, 3) per frame of discs that drift, overlap, and turn back at the border."""
    circles = scatter_circles(rng.uniform(8, 14, count), side - 40, rng) + np.array([20, 20, 0])
    velocity, frames = rng.normal(0, 0.8, (count, 2)), []
    for _ in range(FRAME_COUNT):
        frames.append(circles.copy())
        offsets = circles[:, :2] - side / 2
        velocity += rng.normal(0, 0.05, velocity.shape) - 0.3 * np.sign(offsets) * (abs(offsets) > side / 2 - 25)
        circles[:, :2] += velocity
    return frames


def measure_scene(count: int, side: int, seed: int) -> list[float]:
    """Measure the number of discs whose id changes, the recall, and the frame rates of `track` and `detect`."""
    rng = np.random.default_rng(seed)
    paths = simulate_paths(count, side, rng)
    frames = [render_discs(circles, side, rng) for circles in paths]
    results, track_seconds = time_call(lambda: list(ef.track(frames)))
    _, detect_seconds = time_call(lambda: [ef.detect(frame, objects=True) for frame in frames[:10]])
    track_ids: list[list[int]] = [[] for _ in range(count)]
    for circles, rows in zip(paths, (rows[rows.valid] for rows in results), strict=True):
        x, y, radius = circles.T[..., None]
        is_separate = (np.hypot(x - x.T, y - y.T) < MIN_SEPARATION).sum(1) == 1
        errors = np.hypot(x - rows.cx, y - rows.cy) + abs(radius - rows.diameter / 2)
        for index in np.flatnonzero((errors.min(1) < MATCH_TOLERANCE) & is_separate):
            track_ids[index].append(rows.track_ids[errors[index].argmin()])
    switch_count, recall = sum(len(set(ids)) != 1 for ids in track_ids), sum(map(len, track_ids)) / count / FRAME_COUNT
    return [switch_count, recall, FRAME_COUNT / track_seconds, 10 / detect_seconds]


def measure_scenes(count: int, side: int, scene_count: int) -> list:
    """Summarize `scene_count` scenes as one table row."""
    switches, recall, *rates = np.array([measure_scene(count, side, seed) for seed in range(scene_count)]).T
    return [count, scene_count, int(switches.sum()), f"{recall.mean():.1%}", *(f"{np.median(r):.0f}" for r in rates)]


def measure_pupil(video: Path) -> Iterator[list]:
    """Yield a table row for each method on `video`."""
    frames = list(ef.read_frames(video))
    methods = {
        "`track --top 1`": lambda: [rows.diameter[0] for rows in ef.track(frames, top=1)],
        "`detect --objects --top 1`": lambda: [
            [*ef.detect(frame, objects=True, top=1).diameter, np.nan][0] for frame in frames
        ],
    }
    if find_spec("pupil_detectors"):
        from pupil_detectors import Detector2D

        def run_peer() -> list[float]:
            results = map(Detector2D().detect, (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames))
            return [
                np.sqrt(np.prod(result["ellipse"]["axes"])) if result["confidence"] > MIN_PEER_CONFIDENCE else np.nan
                for result in results
            ]

        methods["pupil-detectors"] = run_peer
    list(ef.track(frames[:4], top=1))  # Loads the model.
    for name, method in methods.items():
        diameters, seconds = time_call(method)
        jitter = 1.4826 * np.nanmedian(abs(np.diff(diameters, 2))) / 6**0.5
        outlier_count = (abs(np.log(np.divide(diameters, np.nanmedian(diameters)))) > np.log(OUTLIER_RATIO)).sum()
        flagged_count = np.isnan(diameters).sum()
        yield [video.name, name, flagged_count, outlier_count, f"{jitter:.3f}", f"{len(frames) / seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="a directory with eye_human.mp4 and eye_mouse.m4v")
    parser.add_argument("--trials", type=int, default=8, help="the number of scenes of 50 discs")
    arguments = parser.parse_args()
    describe_machine()
    rows = (row for name in ("eye_human.mp4", "eye_mouse.m4v") for row in measure_pupil(arguments.samples / name))
    print_table(["Video", "Method", "Flagged frames", "Outliers", "Jitter (px)", "Frames per second"], rows)
    header = ["Objects", "Scenes", "Objects with an id switch", "Recall", "`track` (frames/s)", "`detect` (frames/s)"]
    print_table(header, (measure_scenes(*scene) for scene in [(50, 512, arguments.trials), (500, 1620, 1)]))


if __name__ == "__main__":
    main()
