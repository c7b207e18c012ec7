"""Time and accuracy of the point fits, compared with OpenCV and scikit-image."""

import tracemalloc
from collections.abc import Iterator

import cv2
import numpy as np
from skimage.measure import EllipseModel, ransac
from timing import describe_machine, format_duration, measure_seconds, print_table

import ellipsefit as ef
from ellipsefit.geometry.measures import compute_rim_points
from ellipsefit.geometry.uncertainty import Z_95, compute_rim_jacobian

TRUE_PARAMS = np.array([300, 200, 100, 60, 0.35])
RNG = np.random.default_rng(0)
# scikit-image 0.26 needs real eigenvectors, and NumPy's are always complex.
np.linalg.eig = lambda matrix, eig=np.linalg.eig: [part.real for part in eig(matrix)]


def sample_noisy_points(trials: int, angles: np.ndarray, sigma: float = 0.5) -> np.ndarray:
    return np.stack(compute_rim_points(TRUE_PARAMS, angles), -1) + RNG.normal(0, sigma, (trials, len(angles), 2))


def make_angles(count: int, degrees: float = 360) -> np.ndarray:
    return np.radians(degrees) * (np.arange(count) + 0.5) / count


def sample_clouds(trials: int) -> np.ndarray:
    return np.hstack(
        [sample_noisy_points(trials, make_angles(80)), RNG.uniform([150, 80], [450, 320], (trials, 120, 2))]
    )


def measure_speed() -> Iterator[list[object]]:
    batch, (cloud,) = sample_noisy_points(2000, make_angles(100)), sample_clouds(1)
    points, singles = batch[0], list(batch.astype(np.float32))
    cases = [
        (
            "direct, batch of 2,000 x 100 points, per fit",
            lambda: ef.fit(batch, method="direct"),
            "cv2.fitEllipseDirect",
            lambda: list(map(cv2.fitEllipseDirect, singles)),
            len(batch),
        ),
        (
            "direct, 100 points",
            lambda: ef.fit(points, method="direct"),
            "skimage EllipseModel",
            lambda: EllipseModel.from_estimate(points),
            1,
        ),
        (
            "geometric, 100 points",
            lambda: ef.fit(points),
            "skimage EllipseModel",
            lambda: EllipseModel.from_estimate(points),
            1,
        ),
        (
            "geometric, batch, per fit",
            lambda: ef.fit(batch),
            "cv2.fitEllipseDirect",
            lambda: list(map(cv2.fitEllipseDirect, singles)),
            len(batch),
        ),
        (
            "robust, 200 points",
            lambda: ef.fit(cloud, robust=True),
            "skimage ransac, 100 trials",
            lambda: ransac(cloud, EllipseModel, 5, 1.5, max_trials=100, rng=0),
            1,
        ),
    ]
    for name, function, peer, peer_function, count in cases:
        seconds, peer_seconds = measure_seconds(function, peer_function)
        yield [
            name,
            format_duration(seconds / count),
            peer,
            format_duration(peer_seconds / count),
            f"{float(f'{peer_seconds / seconds:.2g}'):g}x",
        ]


def measure_scaling() -> Iterator[list[object]]:
    for count in (100_000, 1_000_000):
        (points,) = sample_noisy_points(1, make_angles(count))
        tracemalloc.start()
        ef.fit(points)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield [
            f"{count:,}",
            format_duration(*measure_seconds(lambda points=points: ef.fit(points))),
            f"{peak / 1e6:.0f} MB",
        ]


def measure_accuracy() -> Iterator[list[object]]:
    for degrees, sigma in ((120, 0.1), (120, 0.5), (180, 0.5), (270, 0.5), (360, 0.5)):
        angles = make_angles(100, degrees)
        (design,) = compute_rim_jacobian(TRUE_PARAMS[None], np.cos(angles), np.sin(angles))
        bound = (
            sigma * np.sqrt(np.linalg.inv(design @ design.T).diagonal()) / [1, 1, 1, 1, TRUE_PARAMS[2] - TRUE_PARAMS[3]]
        )
        points = sample_noisy_points(4000, angles, sigma)
        ellipses = ef.fit(points, on_error="mask")
        errors = (ellipses.params - TRUE_PARAMS)[ellipses.valid]
        peer_errors = (
            ef.Ellipses.from_opencv(list(map(cv2.fitEllipseDirect, points.astype(np.float32)))).params - TRUE_PARAMS
        )
        ratios = [(np.sqrt((values**2).mean(0)) / bound).max() for values in (errors, peer_errors)]
        coverage = (abs(errors) < Z_95 * ellipses.std[ellipses.valid]).mean(0)
        yield [
            f"{degrees}°",
            sigma,
            f"{ratios[0]:.2f}",
            f"{coverage.min():.1%}",
            f"{coverage.max():.1%}",
            f"{1 - ellipses.valid.mean():.1%}",
            f"{ratios[1]:.2f}",
        ]


if __name__ == "__main__":
    describe_machine()
    header = ["Arc", "Noise (px)", "RMS error / bound", "Lowest coverage", "Highest coverage", "Refused"]
    print_table([*header, "OpenCV's direct fit / bound"], measure_accuracy())
    errors = abs(ef.fit(sample_clouds(500), robust=True, on_error="mask").params - TRUE_PARAMS)[:, :4]
    print(f"\nWith 60% outliers, {(errors < 1).all(1).mean():.1%} of 500 fits are within 1 px.")
    print_table(["Fit", "ellipsefit", "Peer", "Its time", "Speed-up"], measure_speed())
    print_table(["Points", "Geometric fit", "Peak memory"], measure_scaling())
