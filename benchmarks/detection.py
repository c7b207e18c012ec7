"""Accuracy and time of the shipped model, beside OpenCV's detectors and YOLO26n-OBB's network."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
from peers import Method, create_yolo_runner, detect_by_watershed, get_classical_methods
from timing import describe_machine, measure_seconds, print_table

import ellipsefit as ef
from ellipsefit.data.dataset import load_dataset, read_items
from ellipsefit.io.images import write_image

RIM_SETS = {name: name for name in ("prasad", "random", "industry", "calibration", "occluded")}
FIELDS = ("particles", "pupils", "foam", "blood", "moon", "coins", "axons")
OBJECT_SETS = {"nuclei": "nuclei/val"} | {name: f"field/{name}" for name in FIELDS}
RIM_IOU, OBJECT_IOU = 0.8, 0.5
CROWD_SIDE, CROWD_PITCH = 69, 28  # Objects along each side, and pixels between them.
YOLO_NAME = "YOLO26n-OBB, network alone"
Examples = list[tuple[np.ndarray, ef.Ellipses]]
Transform = Callable[[np.ndarray, ef.Ellipses], tuple[np.ndarray, ef.Ellipses]]
TRANSFORMS: dict[str, Transform] = {
    "rotated by 90°": lambda image, labels: (
        np.rot90(image),
        labels.transform([[0, 1, 0], [-1, 0, image.shape[1] - 1]]),
    ),
    "mirrored": lambda image, labels: (image[:, ::-1], labels.transform([[-1, 0, image.shape[1] - 1], [0, 1, 0]])),
    "gray": lambda image, labels: (image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), labels),
    "enlarged 2x": lambda image, labels: (
        cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC),
        labels.resize(2),
    ),
}


def load_examples(data: Path, directories: dict[str, str]) -> dict[str, Examples]:
    datasets = {name: load_dataset(data / directory, "labels.csv") for name, directory in directories.items()}
    return {
        name: [(image, item.ellipses) for item, image in read_items(dataset.items)]
        for name, dataset in datasets.items()
    }


def compute_f_row(
    name: str, method: Method, sets: dict[str, Examples], iou: float, transform: Transform = lambda *example: example
) -> list[str]:
    scores = []
    for examples in sets.values():
        images, labels = zip(*(transform(*example) for example in examples), strict=True)
        scores.append(ef.evaluate(dict(enumerate(map(method, images))), dict(enumerate(labels)), iou=iou).f)
    return [name, *(f"{score:.3f}" for score in (*scores, np.mean(scores)))]


def measure_speed_rows(
    methods: dict[str, Callable[[np.ndarray], object]], photos: list[np.ndarray]
) -> Iterator[list[str]]:
    """Measure the mean time per photo. The methods alternate every 25 photos, so that drift affects all alike."""
    totals = dict.fromkeys(methods, 0.0)
    for start_index in range(0, len(photos), 25):
        for name, method in methods.items():
            method(photos[-1])
            start = time.perf_counter()
            list(map(method, photos[start_index : start_index + 25]))
            totals[name] += time.perf_counter() - start
    reference = list(totals.values())[-1]
    return ([name, f"{1e3 * total / len(photos):.1f}", f"{reference / total:.2f}"] for name, total in totals.items())


def render_crowd() -> tuple[np.ndarray, ef.Ellipses]:
    """Render a jittered grid of ellipses with semi-axes of 4 to 11 pixels, a contrast of 120 and a noise of 4."""
    rng, count, size = np.random.default_rng(0), CROWD_SIDE**2, CROWD_SIDE * CROWD_PITCH
    centers = (np.indices((CROWD_SIDE, CROWD_SIDE)).reshape(2, -1).T + 0.5) * CROWD_PITCH + rng.uniform(
        -2, 2, (count, 2)
    )
    a = rng.uniform(6, 11, count)
    labels = ef.Ellipses.from_params(
        np.column_stack([centers, a, a * rng.uniform(0.65, 1, count), rng.uniform(0, np.pi, count)])
    )
    mask = (labels.with_image_size(size, size).resize(3).to_label_image() > 0).astype(np.float32)
    coverage = cv2.GaussianBlur(cv2.resize(mask, (size, size), interpolation=cv2.INTER_AREA), (0, 0), 0.8)
    return (60 + 120 * coverage + rng.normal(0, 4, coverage.shape)).round().astype(np.uint8), labels


def measure_crowd_rows(models: dict[str, Callable[..., ef.Ellipses]]) -> Iterator[list[str]]:
    image, labels = render_crowd()
    runs = {
        name + ", `--objects`" * objects: partial(detect, image, objects=objects)
        for name, detect in models.items()
        for objects in (False, True)
    }
    scores = [f"{ef.evaluate({'crowd': run()}, {'crowd': labels}, iou=RIM_IOU).f:.3f}" for run in runs.values()]
    timed: dict[str, Callable[[], object]] = {**runs}
    if find_spec("ultralytics"):
        timed[YOLO_NAME] = create_yolo_runner(1920, 1984)
    times = measure_seconds(*timed.values(), budget=3)
    for name, seconds, score in zip(timed, times, [*scores, ""], strict=False):
        yield [name, f"{1e3 * seconds:.0f}", f"{times[-1] / seconds:.2f}", score]


def measure_throughput_rows(photos: list[np.ndarray]) -> Iterator[list[str]]:
    """Measure images per second on a directory of JPEG files, with their decoding and the start of any process."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.jpg") for index in range(3 * len(photos))]
        for path, photo in zip(paths, cycle(photos)):
            write_image(path, photo)
        command = [sys.executable, "-m", "ellipsefit", "detect", directory]
        methods = {
            "a loop over `detect`": lambda: list(map(ef.detect, paths)),
            "`detect_many`": lambda: list(ef.Detector.load().detect_many(paths)),
            "the command": lambda: subprocess.run(command, capture_output=True, check=True),
        }
        rates = []
        for name, method in methods.items():
            start = time.perf_counter()
            method()
            rates.append(len(paths) / (time.perf_counter() - start))
            yield [name, f"{rates[-1]:.0f}", f"{rates[-1] / rates[0]:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    directories = ", ".join((RIM_SETS | OBJECT_SETS).values())
    parser.add_argument("data", type=Path, help=f"a directory with the data sets {directories}")
    parser.add_argument("--changes", action="store_true", help="also rotate, mirror, desaturate and enlarge the images")
    arguments = parser.parse_args()
    describe_machine()
    rims, objects = load_examples(arguments.data, RIM_SETS), load_examples(arguments.data, OBJECT_SETS)
    models = {"ellipsefit": ef.Detector.load().detect, "ellipsefit, fast": ef.Detector.load("fast").detect}
    methods = models | get_classical_methods()
    header = [f"F at IoU {RIM_IOU}", *rims, "mean"]
    print_table(header, (compute_f_row(name, method, rims, RIM_IOU) for name, method in methods.items()))
    if arguments.changes:
        print_table(
            header, (compute_f_row(name, ef.detect, rims, RIM_IOU, transform) for name, transform in TRANSFORMS.items())
        )

    object_methods = {f"{name}, `--objects`": partial(method, objects=True) for name, method in models.items()}
    object_methods |= {"ellipsefit, no option": models["ellipsefit"], **dict(list(get_classical_methods().items())[:1])}
    object_methods["Otsu and watershed"] = detect_by_watershed
    header = [f"F at IoU {OBJECT_IOU}", *objects, "mean"]
    print_table(header, (compute_f_row(name, method, objects, OBJECT_IOU) for name, method in object_methods.items()))

    timed: dict[str, Callable[[np.ndarray], object]] = {**methods}
    if find_spec("ultralytics"):
        network = create_yolo_runner(480, 640)
        timed[YOLO_NAME] = lambda _: network()
    photos = [cv2.resize(image, (640, 480), interpolation=cv2.INTER_AREA) for image, _ in rims["random"]]
    print_table(["640x480 photos", "ms", "Speed relative to the last row"], measure_speed_rows(timed, photos))
    header = [f"{CROWD_SIDE**2:,} objects in 3.8 megapixels", "ms", "Speed relative to the last row", "F"]
    print_table(header, measure_crowd_rows(models))
    print_table(
        [f"{3 * len(photos)} such files", "Images per second", "Relative to the loop"], measure_throughput_rows(photos)
    )


if __name__ == "__main__":
    main()
