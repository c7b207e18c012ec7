"""Conversion of binary, RGB and antialiased masks to integer label images."""

from typing import Any

import cv2
import numpy as np

from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError

# The fractions of adjacent pixels that differ, under which an image is a mask and over which it is a photo.
MAX_MASK_CHANGES, MIN_PHOTO_CHANGES = 0.02, 0.4
MIN_PHOTO_PIXELS = 1000  # Nonzero pixels.
MIN_PHOTO_VALUES, MIN_REGIONS_PER_VALUE = 16, 10  # Between those fractions, a photo exceeds both.
MAX_FLAT_FRINGE = 0.1  # The fraction of an antialiased mask's intermediate pixels that may equal their neighbors.


def mask_to_labels(mask: Any) -> np.ndarray:
    """Convert `mask` to (H, W) integers with 0 for the background. Each color of an RGB mask becomes one label."""
    if isinstance(mask, Ellipses):
        raise EllipseFitError("a mask must be an image, not an Ellipses")
    array = np.asarray(mask.detach().cpu() if hasattr(mask, "detach") else mask)
    if array.ndim == 3 and array.shape[2] <= 4 and array.dtype.kind in "bui":
        array = _colors_to_labels(array)
    if array.ndim != 2 or array.dtype.kind not in "buif":
        raise EllipseFitError(
            f"a mask must be a (height, width) array of numbers, not {array.dtype} of shape {array.shape}"
        )
    if array.min(initial=0) < 0 or (array.dtype.kind == "f" and (array % 1 != 0).any()):
        raise EllipseFitError("a mask must hold non-negative integers; threshold a probability map first")
    array = array.astype(np.int64 if array.dtype.kind == "f" else np.uint8) if array.dtype.kind in "bf" else array
    if is_photo(array):
        raise EllipseFitError("this is a photo, not a mask, as its values change from pixel to pixel; use detect on it")
    if not array.size:
        return array
    if _is_antialiased(array):
        array = np.where(array > 127, np.uint8(255), np.uint8(0))
    corner = array[0, 0]
    if corner and not array.all() and all((side == corner).all() for side in (*array[[0, -1]], *array.T[[0, -1]])):
        raise EllipseFitError(f"the value {corner} surrounds the mask, but its background must be 0; invert it")
    return array


def _colors_to_labels(pixels: np.ndarray) -> np.ndarray:
    """Convert (H, W, 1 to 4) integer `pixels` to (H, W) labels."""
    colors = pixels[..., : 3 if pixels.shape[2] > 2 else 1].astype(np.int64)
    labels = colors[..., 0] if (colors == colors[..., :1]).all() else colors @ [1 << 32, 1 << 16, 1]
    if pixels.shape[2] in (2, 4) and not pixels[..., -1].all():  # Transparency is the background, and black a label.
        return np.where(pixels[..., -1] > 0, np.where(labels > 0, labels, labels.max() + 1), 0)
    return labels


def is_photo(labels: np.ndarray) -> bool:
    """Check whether (H, W) values are intensities: they change at many pixels, or each forms many regions."""
    left, right = labels[:, :-1], labels[:, 1:]
    is_foreground = (left > 0) & (right > 0)
    if is_foreground.sum() < max(labels.size / 2, MIN_PHOTO_PIXELS):
        return False
    changes = np.count_nonzero(is_foreground & (left != right)) / is_foreground.sum()
    if not MAX_MASK_CHANGES <= changes <= MIN_PHOTO_CHANGES:
        return bool(changes > MIN_PHOTO_CHANGES)
    from skimage.measure import label

    value_count = len(np.unique(labels))
    return value_count > MIN_PHOTO_VALUES and label(labels, return_num=True)[1] > MIN_REGIONS_PER_VALUE * value_count


def _is_antialiased(labels: np.ndarray) -> bool:
    """Check whether the values between 0 and 255 are only the fringe of a binary mask that was smoothed or resized."""
    if labels.max() != 255 or not (is_fringe := (labels > 0) & (labels < 255)).any():
        return False
    is_flat = cv2.morphologyEx(labels.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) == 0
    return bool(is_flat[is_fringe].mean() < MAX_FLAT_FRINGE and len(np.unique(labels[is_fringe])) >= 3)
