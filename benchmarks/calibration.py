"""Calibration beside OpenCV's, and measurement in a tilted plane: on rendered images, and on real ones."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from timing import describe_machine, format_duration, print_table

import ellipsefit as ef
from ellipsefit.analysis.plane import Plane
from ellipsefit.data.synthetic.targets import PlaneRenderer, render_target_views
from ellipsefit.geometry.uncertainty import Z_95

LENSES = {"no distortion": (600.0, (0, 0, 0, 0, 0)), "wide angle": (330.0, (-0.25, 0.07, 0.001, -0.002, -0.008))}
GRID, SPACING, DOT_DIAMETER = (4, 3), 50, 34  # Millimeters.
TARGET_POINTS = np.array([[x, y, 0] for y in range(GRID[1]) for x in range(GRID[0])], np.float32)
HOLES = np.array([[5, 10, 30], [140, 15, 24], [75, 55, 50], [20, 95, 20], [150, 100, 36]])  # x, y and diameter in mm.
TILTS = (0, 20, 45)  # Degrees.
DISTANCE_PER_FOCAL_LENGTH = 0.45  # Millimeters per pixel, at the center of the part.


def calibrate_with_opencv(images: list[np.ndarray]) -> tuple[int, float, float]:
    """Return the number of views in which OpenCV finds the grid, its RMS and its focal length."""
    settings = cv2.SimpleBlobDetector_Params()
    settings.maxArea = 1e5
    blob_detector = cv2.SimpleBlobDetector_create(settings)
    flags = cv2.CALIB_CB_SYMMETRIC_GRID | cv2.CALIB_CB_CLUSTERING
    results = [cv2.findCirclesGrid(image, GRID, flags=flags, blobDetector=blob_detector) for image in images]
    centers = [points for is_found, points in results if is_found]
    rms, matrix, *_ = cv2.calibrateCamera([TARGET_POINTS] * len(centers), centers, images[0].shape[1::-1], None, None)
    return len(centers), rms, matrix[0, 0]


def measure_rendered_cameras(lens: str, trial_count: int) -> tuple[list[ef.Camera], list[str]]:
    """Calibrate `trial_count` times on 12 rendered views; return the cameras and a table row."""
    focal_length, distortion = LENSES[lens]
    expected = np.array([focal_length, focal_length, 319.5, 239.5, *distortion])
    cameras, errors, is_covered = [], [], []
    for seed in range(trial_count):
        images = render_target_views(12, focal_length, distortion, seed=seed)
        cameras.append(camera := ef.calibrate(images, GRID))
        is_covered.append(abs(list(camera.intrinsics.values()) - expected) < Z_95 * np.array(list(camera.std.values())))
        errors.append(abs(np.array([camera.intrinsics["fx"], calibrate_with_opencv(images)[2]]) / focal_length - 1))
    (mean_error, opencv_error), max_error = np.mean(errors, 0), np.max(errors, 0)[0]
    return cameras, [lens, f"{mean_error:.3%}", f"{max_error:.3%}", f"{opencv_error:.3%}", f"{np.mean(is_covered):.0%}"]


def measure_tilted_parts(lens: str, cameras: list[ef.Camera]) -> Iterator[list]:
    """Fit a plane and measure a part once with each of `cameras`; yield a table row for each tilt."""
    renderer, rng = PlaneRenderer(*LENSES[lens]), np.random.default_rng(0)
    dots = np.column_stack([SPACING * TARGET_POINTS[:, :2], np.full(len(TARGET_POINTS), DOT_DIAMETER)])
    first, second = np.triu_indices(len(HOLES), 1)
    for tilt in TILTS:
        diameter_errors, distance_errors, is_covered = [], [], []
        for camera in cameras:
            azimuth, holes = rng.uniform(0, 2 * np.pi), HOLES + rng.uniform(-2, 2, HOLES.shape)
            rvec = np.radians(tilt) * np.array([np.cos(azimuth), np.sin(azimuth), 0])
            distance = DISTANCE_PER_FOCAL_LENGTH * LENSES[lens][0]
            tvec = [0, 0, distance] - cv2.Rodrigues(rvec)[0][:, :2] @ dots[:, :2].mean(0)
            target, part = (renderer.render_circles(circles, rvec, tvec, rng) for circles in (dots, holes))
            actual = Plane.from_target(target, GRID, SPACING, camera).rectify(ef.detect(part, gamma=1), circles=True)
            actual = actual[np.hypot(actual.cx - holes[:, :1], actual.cy - holes[:, 1:2]).argmin(1)]
            values = np.column_stack([actual.cx, actual.cy, actual.diameter])
            is_covered.append(abs(values - holes) < Z_95 * np.column_stack([actual.std[:, :2], actual.diameter_std]))
            diameter_errors.append(abs(actual.diameter / holes[:, 2] - 1))
            distances = [np.hypot(*(rows[first] - rows[second])[:, :2].T) for rows in (values, holes)]
            distance_errors.append(abs(np.divide(*distances) - 1))
        errors = np.mean(diameter_errors), np.max(diameter_errors), np.max(distance_errors)
        yield [lens, tilt, *(f"{error:.3%}" for error in errors), f"{np.mean(is_covered):.0%}"]


def measure_real_camera(directory: Path) -> Iterator[list]:
    """Calibrate on the images in `directory`; yield a table row for each method."""
    images = [ef.read_image(path) for path in sorted(directory.iterdir())]
    start = time.perf_counter()
    camera = ef.calibrate(images, GRID)
    yield ["ellipsefit", len(camera.views), f"{camera.rms:.3f}", format_duration(time.perf_counter() - start)]
    start = time.perf_counter()
    view_count, rms, _ = calibrate_with_opencv(images)
    yield ["OpenCV", view_count, f"{rms:.3f}", format_duration(time.perf_counter() - start)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="a directory that contains thermal_grid/")
    parser.add_argument("--trials", type=int, default=8)
    arguments = parser.parse_args()
    describe_machine()
    results = {lens: measure_rendered_cameras(lens, arguments.trials) for lens in LENSES}
    print_table(
        ["Lens", "Mean fx error", "Max fx error", "OpenCV's mean fx error", "95% interval coverage"],
        (row for _, row in results.values()),
    )
    print_table(["Method", "Views used", "RMS (px)", "Time"], measure_real_camera(arguments.samples / "thermal_grid"))
    print_table(
        [
            "Lens",
            "Tilt (°)",
            "Mean diameter error",
            "Max diameter error",
            "Max distance error",
            "95% interval coverage",
        ],
        (row for lens, (cameras, _) in results.items() for row in measure_tilted_parts(lens, cameras)),
    )


if __name__ == "__main__":
    main()
