"""Train on a data set with train/ and val/ for some minutes, with ellipsefit or with YOLO26n-OBB, and score on val/."""

import argparse
import csv
import json
import resource
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from peers import Method, create_yolo
from timing import describe_machine

import ellipsefit as ef
from ellipsefit.cpus import count_usable_cores
from ellipsefit.data.dataset import Item, load_dataset, read_items
from ellipsefit.labels.shapes import compute_inscribed_ellipse
from ellipsefit.training.calibration import find_best_threshold


def link_images(items: list[Item], directory: Path) -> dict[str, ef.Ellipses]:
    """Link the images of `items` into the ``images/`` of a directory, and return their labels."""
    (directory / "images").mkdir(parents=True)
    for index, item in enumerate(items):
        (directory / "images" / f"{index}{item.path.suffix}").symlink_to(item.path.resolve())
    return {f"{index}{item.path.suffix}": item.ellipses for index, item in enumerate(items)}


def train_yolo(parts: list[list[Item]], minutes: float, directory: Path) -> Method:
    import torch

    for name, items in zip(("train", "val"), parts, strict=True):
        labels = link_images(items, directory / name)
        ef.write_labels(directory / f"{name}-labels", labels, "yolo", directory / name / "images")
        for path in (directory / f"{name}-labels" / "labels").iterdir():
            # Ultralytics would drop every image that has a corner beyond its border.
            path.write_text(
                "\n".join(
                    " ".join(["0", *(str(min(max(float(v), 0), 1)) for v in line.split()[1:])])
                    for line in path.read_text().splitlines()
                )
            )
        (directory / f"{name}-labels" / "labels").rename(directory / name / "labels")
    (directory / "data.yaml").write_text("train: train/images\nval: val/images\nnames: [ellipse]")
    model = create_yolo()
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(count_usable_cores()))
    model.train(
        data=directory / "data.yaml",
        time=minutes / 60,
        imgsz=256,
        batch=8,
        nbs=8,
        warmup_epochs=0.5,
        val=False,
        plots=False,
        device="cpu",
        project=directory,
    )

    def detect_with_yolo(image: np.ndarray) -> ef.Ellipses:
        bgr = np.dstack([image] * 3) if image.ndim == 2 else image[..., ::-1].copy()
        boxes = model.predict(bgr, imgsz=256, conf=0.05, verbose=False)[0].obb
        params = compute_inscribed_ellipse(boxes.xyxyxyxy.double().numpy() - 0.5)
        return ef.Ellipses.from_params(params[params[:, 3] > 0], boxes.conf.numpy()[params[:, 3] > 0])

    return detect_with_yolo


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--steps", type=int, help="a budget in steps instead")
    parser.add_argument("--loss", default="kl")
    parser.add_argument("--labels", help="the label file or directory within train/ and val/")
    parser.add_argument("--images", type=int, help="use only this many of train/, for validation too")
    parser.add_argument("--yolo", action="store_true", help="from random weights, at 256 px, with its best threshold")
    parser.add_argument("--keep", type=Path, help="copy the run to this new directory")
    arguments = parser.parse_args()
    describe_machine()
    training, validation = (load_dataset(arguments.data / part, arguments.labels).items for part in ("train", "val"))
    with tempfile.TemporaryDirectory() as scratch:
        directory, data, labels, start = Path(scratch), arguments.data, arguments.labels, time.monotonic()
        if arguments.images:
            selected = [training[k] for k in np.random.default_rng(0).permutation(len(training))[: arguments.images]]
            data, labels = directory / "few", None
            ef.write_labels(data / "labels.csv", link_images(selected, data))
        if arguments.yolo:
            detect = train_yolo([training, validation], arguments.minutes, directory)
        else:
            minutes = None if arguments.steps else arguments.minutes
            detect = ef.train(
                data, directory / "run", minutes, steps=arguments.steps, loss=arguments.loss, labels=labels
            ).detect
            print((directory / "run" / "summary.json").read_text())
            if arguments.keep:
                shutil.copytree(directory / "run", arguments.keep)
        metrics = {"minutes": (time.monotonic() - start) / 60, "peak GB": resource.getrusage(0).ru_maxrss / 1e6}
        detections = {item.key: detect(image) for item, image in read_items(validation)}

    true = {item.key: item.ellipses for item in validation}
    threshold = find_best_threshold(ef.evaluate(detections, true, 0.5)) if arguments.yolo else None
    metrics |= {f"F at {iou}": ef.evaluate(detections, true, iou, threshold).f for iou in (0.5, 0.75, 0.9)}
    metrics["95% intervals cover"] = ef.evaluate(detections, true, 0.5, threshold).bar_coverage
    if (sizes := arguments.data / "pixel_size.csv").exists():
        millimetres = {
            row["image"]: float(row["mm_per_pixel"]) for row in csv.DictReader(sizes.read_text().splitlines())
        }
        errors = [
            abs(detections[key].perimeter[0] - true[key].perimeter[0]) * millimetres[key]
            for key in true
            if len(detections[key])
        ]
        metrics["circumference error, mm"] = np.mean(errors)
    print(json.dumps({name: round(float(value), 3) for name, value in metrics.items()}))


if __name__ == "__main__":
    main()
