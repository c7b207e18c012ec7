"""Images per second on a GPU, and the agreement of its results with a CPU's."""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from timing import describe_machine, print_table

import ellipsefit as ef

IMAGE_COUNT = 3200
MATCH_IOU = 0.95


def measure_rate(detector: ef.Detector, photos: list[np.ndarray]) -> float:
    start = time.perf_counter()
    count = sum(1 for _ in detector.detect_many(photos[index % len(photos)] for index in range(IMAGE_COUNT)))
    return count / (time.perf_counter() - start)


def measure_row(name: str, photos: list[np.ndarray]) -> list[str]:
    on_cpu = ef.Detector.load(name)
    on_gpu = ef.Detector(on_cpu.model, "cuda")
    first, later = measure_rate(on_gpu, photos), measure_rate(on_gpu, photos)
    float_detector = ef.Detector(replace(on_cpu.model, config=on_cpu.model.config.with_changes(int8=False)))
    actual, expected = (dict(enumerate(detector.detect_many(photos))) for detector in (on_gpu, float_detector))
    return [name, f"{first:.0f}", f"{later:.0f}", f"{ef.evaluate(actual, expected, iou=MATCH_IOU).f:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory of JPEG photos, which are resized to 640x480")
    paths = sorted(parser.parse_args().photos.rglob("*.jpg"))
    photos = [cv2.resize(ef.read_image(path), (640, 480), interpolation=cv2.INTER_AREA) for path in paths]
    describe_machine()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    header = [
        "Model",
        f"Images per second, first {IMAGE_COUNT}",
        f"Next {IMAGE_COUNT}",
        f"F against a CPU, at IoU {MATCH_IOU}",
    ]
    print_table(header, (measure_row(name, photos) for name in ("shipped", "fast")))


if __name__ == "__main__":
    main()
