"""Confidence intervals on real images without ground truth: a crop, rotation or mirror must give the same ellipses."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from timing import print_table

import ellipsefit as ef
from ellipsefit.geometry.uncertainty import Z_95
from ellipsefit.io.decoding import IMAGE_SUFFIXES
from ellipsefit.io.files import find_files

MIN_MATCH_IOU = 0.9  # From this IoU, two detections are of one rim.
LEFT, TOP = 13, 7  # Pixels that the crop removes.
# Each gives a transformed image, and the map from it back to the original.
View = Callable[[np.ndarray], tuple[np.ndarray, list[list[int]]]]
VIEWS: dict[str, View] = {
    "cropped": lambda image: (image[TOP:, LEFT:], [[1, 0, LEFT], [0, 1, TOP]]),
    "rotated": lambda image: (np.rot90(image), [[0, -1, image.shape[1] - 1], [1, 0, 0]]),
    "mirrored": lambda image: (image[:, ::-1], [[-1, 0, image.shape[1] - 1], [0, 1, 0]]),
}


def check_agreement(ellipses: ef.Ellipses, repeated: ef.Ellipses) -> np.ndarray:
    """Check whether (K, 4) the center and axes of the rims in both sets agree within the joint 95% interval."""
    if not len(ellipses) or not len(repeated):
        return np.zeros((0, 4), bool)
    overlap = ellipses.iou(repeated)
    is_matched = overlap.max(1) >= MIN_MATCH_IOU
    first, second = ellipses[is_matched], repeated[overlap.argmax(1)[is_matched]]
    return (abs(first.params - second.params) <= Z_95 * np.hypot(first.std, second.std))[:, :4]


def measure_rows(directories: list[Path]) -> Iterator[list[object]]:
    for directory in directories:
        count, agreements = 0, {name: [] for name in VIEWS}
        for path in find_files(directory, IMAGE_SUFFIXES):
            image = ef.read_image(path)
            ellipses = ef.detect(image)
            ellipses = ellipses[~ellipses.at_border]
            count += len(ellipses)
            for name, view in VIEWS.items():
                transformed, inverse = view(image)
                agreements[name].append(check_agreement(ellipses, ef.detect(transformed).transform(inverse)))
        for name, parts in agreements.items():
            is_within = np.concatenate(parts)
            fractions = len(is_within) / count, is_within[:, :2].mean(), is_within[:, 2:].mean()
            yield [f"{directory.name}, {name}", count, *(f"{fraction:.0%}" for fraction in fractions)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+", help="directories of images")
    print_table(
        ["Images", "Rims", "Repeated", "Centers agree", "Axes agree"], measure_rows(parser.parse_args().directories)
    )
