"""Rasterization of ellipses. A pixel belongs to an ellipse if its center lies inside the rim."""

import math
from collections.abc import Sequence

import numpy as np

type Window = tuple[slice, slice]
"""The row and column ranges of a rectangle in an image."""


def compute_window(params: Sequence[float], shape: tuple[int, ...]) -> Window:
    """Compute the bounding box of the ellipse `params` (5,), clipped to an image of `shape` (height, width, ...)."""
    cx, cy, a, b, theta = params
    cos, sin = math.cos(theta), math.sin(theta)
    extents = (cy, math.hypot(a * sin, b * cos), shape[0]), (cx, math.hypot(a * cos, b * sin), shape[1])
    rows, columns = (
        slice(min(max(math.ceil(center - half), 0), size), min(max(math.floor(center + half) + 1, 0), size))
        for center, half, size in extents
    )
    return rows, columns


def rasterize_ellipse(params: Sequence[float], window: Window) -> np.ndarray:
    """Compute the boolean mask of the ellipse `params` (5,) over `window`, from the chord of each pixel row."""
    cx, cy, a, b, theta = params
    cos, sin = math.cos(theta), math.sin(theta)
    dy = np.arange(window[0].start, window[0].stop)[:, None] - cy
    dx = np.arange(window[1].start, window[1].stop) - cx
    squared_half_height = (a * sin) ** 2 + (b * cos) ** 2
    chord_center = (a * a - b * b) * sin * cos / squared_half_height * dy
    discriminant = squared_half_height - dy * dy
    half_chord = np.copysign(a * b / squared_half_height * np.sqrt(abs(discriminant)), discriminant)
    return (dx >= chord_center - half_chord) & (dx <= chord_center + half_chord)


def render_label_image(params: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Render (N, 5) `params` into an int32 image of `shape`, with row i as label i + 1 and 0 as the background.

    Smaller ellipses are drawn over larger ones. Rows of NaN are skipped.
    """
    labels = np.zeros(shape[:2], np.int32)
    valid_indices = np.flatnonzero(np.isfinite(params[:, 0]))
    for index in valid_indices[np.argsort(-params[valid_indices, 2:4].prod(1), kind="stable")]:
        row = params[index].tolist()
        window = compute_window(row, shape)
        labels[window][rasterize_ellipse(row, window)] = index + 1
    return labels
