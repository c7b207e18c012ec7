"""Accuracy and recall limits on rendered ellipses, and the false detection rate on photos without ellipses."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from peers import get_classical_methods
from timing import print_table

import ellipsefit as ef
from ellipsefit.geometry.measures import to_unit_frame
from ellipsefit.io.decoding import IMAGE_SUFFIXES
from ellipsefit.io.files import find_files

RNG = np.random.default_rng(0)


def render_ellipse(a: float, aspect: float, noise: float, occlusion: float = 0.0) -> tuple[np.ndarray, ef.Ellipses]:
    """Render an ellipse of contrast 120 with a blur of 1 px. A gray sector covers the fraction `occlusion` of it."""
    side, samples = int(2.4 * a) + 40, 8 if a < 80 else 1
    params = np.array([*(side / 2 + RNG.uniform(-1, 1, 2)), a, a / aspect, RNG.uniform(0, np.pi)])
    positions = (np.arange(side * samples, dtype=np.float32) + 0.5) / samples - 0.5
    u, v = to_unit_frame(params.astype(np.float32), positions[None], positions[:, None])
    intensity = np.where(u * u + v * v < 1, 180, 60).astype(np.float32)
    if occlusion:
        intensity[(np.arctan2(v, u) / (2 * np.pi) + RNG.random()) % 1 < occlusion] = 120
    intensity = cv2.GaussianBlur(cv2.resize(intensity, (side, side), interpolation=cv2.INTER_AREA), (0, 0), 1)
    return (intensity + RNG.normal(0, noise, intensity.shape)).round().clip(0, 255).astype(
        np.uint8
    ), ef.Ellipses.from_params(params)


def measure_accuracy_rows() -> Iterator[list[object]]:
    for noise in (2, 10):
        images, labels = zip(
            *(render_ellipse(RNG.uniform(12, 50), RNG.uniform(1, 2.5), noise) for _ in range(400)), strict=True
        )
        for name, method in {
            "ellipsefit": partial(ef.detect, gamma=1),
            **dict(list(get_classical_methods().items())[:1]),
        }.items():
            result = ef.evaluate(dict(enumerate(map(method, images))), dict(enumerate(labels)))
            biases = [f"{value:+.3f}" for value in result.errors[:, 2:4].mean(0)]
            coverage = "none" if np.isnan(result.bar_coverage) else f"{result.bar_coverage:.1%}"
            yield [
                noise,
                name,
                f"{result.recall:.0%}",
                f"{result.centre_error:.4f}",
                f"{result.axis_error:.4f}",
                *biases,
                coverage,
            ]


def print_recall_table(name: str, values: list[float], **fixed: float) -> None:
    recalls = []
    for value in values:
        scenes = [render_ellipse(**{"a": 40, "aspect": 1.4, "noise": 3} | fixed | {name: value}) for _ in range(30)]
        recalls.append(f"{np.mean([(label.iou(ef.detect(image)) >= 0.8).any() for image, label in scenes]):.0%}")
    print_table([name, *map(str, values)], [["recall", *recalls]])


def print_false_detections(directory: Path) -> None:
    counts = []
    for path in find_files(directory, IMAGE_SUFFIXES):
        photo = ef.read_image(path)
        photo = cv2.resize(photo, None, fx=(scale := 960 / len(photo)), fy=scale, interpolation=cv2.INTER_AREA)
        counts += [len(ef.detect(photo[y : y + 480, x : x + 640])) for y in (0, 480) for x in (0, photo.shape[1] - 640)]
    print(f"\n{np.mean(counts):.3f} detections per image on {len(counts)} crops of 640x480")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?", help="a directory of large photos that hold no ellipse")
    photos = parser.parse_args().photos
    print_table(
        [
            "Noise",
            "Detector",
            "Recall",
            "Center error",
            "Axis error",
            "Bias of a",
            "Bias of b",
            "Coverage of 95% intervals",
        ],
        measure_accuracy_rows(),
    )
    print_recall_table("a", [2, 3, 4, 6, 10, 100, 400])
    print_recall_table("aspect", [2, 5, 8, 12, 16, 24], a=60)
    print_recall_table("occlusion", [0.2, 0.3, 0.4, 0.5, 0.6, 0.7])
    if photos:
        print_false_detections(photos)
