"""Other detectors, each giving `Ellipses` with its default settings."""

import os
import tempfile
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from skimage import measure, segmentation

import ellipsefit as ef
from ellipsefit.backend.onnx_runtime import onnxruntime
from ellipsefit.cpus import count_usable_cores
from ellipsefit.io.images import to_display_rgb

PEAK_WINDOW, MIN_DEPTH = 15, 2.0  # Pixels.
Method = Callable[[np.ndarray], ef.Ellipses]


def _to_gray(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def _to_valid_ellipses(params: np.ndarray) -> ef.Ellipses:
    return ef.Ellipses.from_params(params[np.isfinite(params).all(1) & (params[:, 2:4] > 0).all(1)])


def detect_by_edge_drawing(image: np.ndarray) -> ef.Ellipses:
    detector = cv2.ximgproc.createEdgeDrawing()
    detector.detectEdges(_to_gray(image))
    rows = detector.detectEllipses()
    x, y, radius, a, b, degrees = np.reshape([] if rows is None else rows, (-1, 6)).T
    return _to_valid_ellipses(np.column_stack([x, y, radius + a, radius + b, np.radians(degrees)]))


def find_ellipses(image: np.ndarray) -> ef.Ellipses:
    rows = cv2.ximgproc.findEllipses(_to_gray(image), scoreThreshold=0.5)
    return _to_valid_ellipses(np.reshape([] if rows is None else rows, (-1, 6))[:, [0, 1, 2, 3, 5]])


def detect_by_watershed(image: np.ndarray) -> ef.Ellipses:
    """Apply Otsu's threshold, take the smaller class, and split it at the peaks of its distance transform."""
    _, mask = cv2.threshold(cv2.GaussianBlur(_to_gray(to_display_rgb(image)), (0, 0), 1), 0, 1, cv2.THRESH_OTSU)
    mask = mask if mask.mean() < 0.5 else 1 - mask
    depth = cv2.GaussianBlur(cv2.distanceTransform(mask, cv2.DIST_L2, 5), (0, 0), 1)
    peaks = (depth == cv2.dilate(depth, np.ones((PEAK_WINDOW, PEAK_WINDOW)))) & (depth > MIN_DEPTH)
    labels = segmentation.watershed(-depth, measure.label(peaks), mask=mask)
    return ef.fit_mask(labels, complete=False) if labels.any() else ef.Ellipses.empty()


def get_classical_methods() -> dict[str, Method]:
    if not hasattr(cv2, "ximgproc"):
        print("OpenCV's detectors are left out: they need opencv-contrib-python-headless, as `make bench` installs.")
        return {}
    return {"OpenCV EdgeDrawing": detect_by_edge_drawing, "OpenCV findEllipses": find_ellipses}


def create_yolo() -> Any:
    """Create YOLO26n-OBB with random weights, with Ultralytics offline."""
    os.environ["YOLO_OFFLINE"] = "1"
    from ultralytics import YOLO

    return YOLO("yolo26n-obb.yaml")


def create_yolo_runner(height: int, width: int) -> Callable[[], object]:
    """Create a function that runs YOLO26n-OBB's network alone on `height` x `width` pixels, in ONNX Runtime."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory), redirect_stdout(None):
        graph = Path(create_yolo().export(format="onnx", imgsz=(height, width), simplify=False)).read_bytes()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = count_usable_cores()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session, pixels = (
        onnxruntime.InferenceSession(graph, options),
        np.random.default_rng(0).random((1, 3, height, width), np.float32),
    )
    return lambda: session.run(None, {"images": pixels})
