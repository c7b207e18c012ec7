"""Learning from five patches of ten labels each, on the eight sets of objects."""

import argparse
import sys
from pathlib import Path

import numpy as np
from detection import OBJECT_IOU, OBJECT_SETS, Examples, load_examples
from timing import describe_machine, print_table

import ellipsefit as ef

PATCHES, LABELS = 5, 10


def crop_patch(image: np.ndarray, true: ef.Ellipses, rng: np.random.Generator) -> tuple[np.ndarray, ef.Ellipses]:
    """Crop the square around a random label that holds its nearest `LABELS`, or return an image with no more."""
    if len(true) <= LABELS:
        return image, true
    center = true.params[rng.integers(len(true)), :2]
    half = np.sort(abs(true.params[:, :2] - center).max(1) + true.a)[LABELS - 1]
    (left, top), (right, bottom) = (np.maximum(center + side * half, 0).round().astype(int) for side in (-1, 1))
    inside = (true.cx >= left) & (true.cx <= right) & (true.cy >= top) & (true.cy <= bottom)
    return image[top : bottom + 1, left : right + 1], true[inside].transform([[1, 0, -left], [0, 1, -top]])


def draw_patches(examples: Examples, seed: int) -> tuple[Examples, Examples]:
    """Return the training patches and the held-out images. A small set holds out half of its images."""
    rng = np.random.default_rng(seed)
    order = [k for k in rng.permutation(len(examples)) if len(examples[k][1])]
    count = min(PATCHES, (len(order) + 1) // 2)
    return [crop_patch(*examples[order[k % count]], rng) for k in range(PATCHES)], [examples[k] for k in order[count:]]


def compute_f(detector: ef.Detector, examples: Examples, objects: bool = False) -> float:
    images, labels = zip(*examples, strict=True)
    detections = detector.detect_many(images, objects=objects)
    return ef.evaluate(dict(enumerate(detections)), dict(enumerate(labels)), OBJECT_IOU).f


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--minutes", type=float, default=0.5)
    parser.add_argument("--draws", type=int, default=3)
    arguments = parser.parse_args()
    describe_machine()
    sets, shipped = load_examples(arguments.data, OBJECT_SETS), ef.Detector.load()
    before, after = np.zeros((2, arguments.draws, len(sets)))
    for seed in range(arguments.draws):
        for column, examples in enumerate(sets.values()):
            patches, held_out = draw_patches(examples, seed)
            trained = ef.train(patches, minutes=arguments.minutes, seed=seed, quiet=True)
            before[seed, column], after[seed, column] = (
                compute_f(shipped, held_out, objects=True),
                compute_f(trained, held_out),
            )
            print(
                f"draw {seed}, set {column}: {before[seed, column]:.3f} to {after[seed, column]:.3f}", file=sys.stderr
            )
    rows = {"shipped, `--objects`": before.mean(0), "trained": after.mean(0), "worst change": (after - before).min(0)}
    print_table(
        [f"F at IoU {OBJECT_IOU}", *sets, "mean"],
        ([name, *(f"{f:.3f}" for f in (*row, row.mean()))] for name, row in rows.items()),
    )


if __name__ == "__main__":
    main()
