"""Turn a data set, as its publisher lays it out, into a directory for `ellipsefit train`."""

import argparse
import csv
import shutil
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import ellipsefit as ef
from ellipsefit.io.files import create_directory_atomically

MIN_SCORE, MATCH_IOU, ZOOM = 0.25, 0.75, 1.5
Example = tuple[bool, str, Path, ef.Ellipses]
"""Whether it is for validation, the image's name and file, and its labels."""


def is_held_out(group: str) -> bool:
    """Whether `group` is in the validation split: a fixed eighth of all names."""
    return zlib.crc32(group.encode()) % 8 == 0


def read_fddb(source: Path) -> Iterator[Example]:
    """Folds 1 to 8 train, and 9 and 10 validate."""
    image_directory = source / "originalPics" if (source / "originalPics").is_dir() else source
    for path in sorted(source.rglob("FDDB-fold-*-ellipseList.txt")):
        for name, faces in ef.read_labels(path).items():
            yield int(path.name.split("-")[2]) > 8, name, image_directory / name, faces


def read_hc18(source: Path) -> Iterator[Example]:
    """The images of one examination share a number, and stay on one side of the split."""
    for outline in sorted(source.rglob("*_Annotation.png")):
        image = outline.with_name(outline.name.replace("_Annotation", ""))
        yield is_held_out(image.name.partition("_")[0]), image.name, image, ef.fit_mask(outline)


def read_nuclei(source: Path) -> Iterator[Example]:
    """Each nucleus has a mask file of its own."""
    for image in sorted(source.rglob("images/*.png")):
        if masks := sorted((image.parent.parent / "masks").glob("*.png")):
            parts = (ef.fit_mask(mask, complete=False) for mask in masks)
            yield (
                is_held_out(image.stem),
                image.name,
                image,
                ef.Ellipses.concatenate([part[part.area.argsort()[-1:]] for part in parts]),
            )


def label_photos(source: Path) -> Iterator[Example]:
    """Label photos with the model. A rim's score is its mean over three views, so an uncertain one counts less."""
    for path in sorted(source.rglob("*.jpg")):
        image = ef.read_image(path)
        views = [
            ef.detect(image, MIN_SCORE),
            ef.detect(image[:, ::-1], MIN_SCORE).transform([[-1, 0, image.shape[1] - 1], [0, 1, 0]]),
            ef.detect(cv2.resize(image, None, fx=ZOOM, fy=ZOOM), MIN_SCORE).resize(1 / ZOOM),
        ]
        rims = ef.Ellipses.concatenate(views).suppress(MATCH_IOU)
        scores = np.mean([((rims.iou(view) > MATCH_IOU) * view.scores).max(1, initial=0) for view in views], 0)
        yield is_held_out(path.stem), path.name, path, ef.Ellipses.from_params(rims.params, scores)[scores >= MIN_SCORE]


def write_dataset(examples: Iterator[Example], source: Path, out: Path) -> None:
    labels: dict[str, dict[str, ef.Ellipses]] = {"train": {}, "val": {}}
    with create_directory_atomically(out) as directory:
        for is_validation, name, image, ellipses in examples:
            part = "val" if is_validation else "train"
            if not image.is_file():
                raise ef.EllipseFitError(f"{image}: the labels name this image, but it is missing")
            (copy := directory / part / "images" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(image, copy)
            labels[part][name] = ef.Ellipses.from_params(ellipses.params, ellipses.scores)
        for part, split_labels in labels.items():
            if not split_labels:
                raise ef.EllipseFitError(
                    f"{source}: no images for {part}/ are there; see the data set's card for its layout"
                )
            ef.write_labels(directory / part / "labels.csv", split_labels)
            print(f"{part}: {sum(map(len, split_labels.values()))} ellipses on {len(split_labels)} images")
        for sizes in source.rglob("training_set_pixel_size_and_HC.csv"):
            _, *rows = csv.reader(sizes.read_text("utf-8-sig").splitlines())
            (directory / "pixel_size.csv").write_text(
                "image,mm_per_pixel\n" + "".join(f"{row[0]},{row[1]}\n" for row in rows)
            )


if __name__ == "__main__":
    recipes = {"fddb": read_fddb, "hc18": read_hc18, "nuclei": read_nuclei, "photos": label_photos}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=recipes)
    parser.add_argument("source", type=Path, help="the directory into which the publisher's archives were unpacked")
    parser.add_argument("out", type=Path, help="a new directory")
    arguments = parser.parse_args()
    try:
        write_dataset(recipes[arguments.name](arguments.source), arguments.source, arguments.out)
    except ef.EllipseFitError as error:
        sys.exit(f"error: {error}")
