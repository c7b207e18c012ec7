"""Resizing and padding. A batch is (B, H, W, 3): uint8 in NumPy, otherwise integer gray levels as float32."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, is_tracing
from ellipsefit.backend.indexing import arange, make_constant

BAND_PIXELS = 4_000_000  # Large images are converted in bands of this size, to bound the temporaries.
MARGIN_COLOR = (128, 128, 128)


def split_row_bands(pixels: np.ndarray) -> list[slice]:
    """Split the rows of an image into bands of about `BAND_PIXELS` pixels."""
    height = max(BAND_PIXELS // pixels.shape[1], 1)
    return [slice(top, top + height) for top in range(0, len(pixels), height)]


def map_row_bands(pixels: np.ndarray, convert: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply the pixelwise function `convert` to an image, band by band."""
    first_rows, *other_rows = split_row_bands(pixels)
    first_band = convert(pixels[first_rows])
    if not other_rows:
        return first_band
    result = np.empty((len(pixels), *first_band.shape[1:]), first_band.dtype)
    result[first_rows] = first_band
    for rows in other_rows:
        result[rows] = convert(pixels[rows])
    return result


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    """Convert a gray or RGB image to shape (H, W, 3)."""
    return pixels if pixels.shape[2:] == (3,) else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def stack_images(images: list[np.ndarray]) -> np.ndarray:
    """Stack images of one shape into a batch. A single image is not copied."""
    return images[0][None] if len(images) == 1 else np.stack(images)


def resize_image(pixels: np.ndarray, scale: float) -> np.ndarray:
    """Resize one image by exactly `scale`, as `ellipsefit.geometry.resize_params` assumes."""
    if scale == 1:
        return pixels
    if min(pixels.shape[:2]) * scale < 1:
        margin = math.ceil(1 / scale)
        pixels = cv2.copyMakeBorder(pixels, 0, margin, 0, margin, cv2.BORDER_REPLICATE)
    return cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def resize_batch(images: Array, scale: float) -> Array:
    """Resize a batch as `resize_image` does."""
    if scale == 1:
        return images
    if isinstance(images, np.ndarray):
        return stack_images([resize_image(image, scale) for image in images])
    return _resize_axis(_resize_axis(images, 1, scale), 2, scale).round().clip(0, 255)


def _take_clamped(images: Array, axis: int, indices: Array) -> Array:
    """Select rows (`axis` 1) or columns (`axis` 2) of a batch. Indices past the border replicate it."""
    xp = get_namespace(images)
    indices = xp.astype(indices, xp.int64).clip(0, images.shape[axis] - 1)
    return images[:, indices] if axis == 1 else images[:, :, indices]


def _resize_axis(images: Array, axis: int, scale: float) -> Array:
    """Resize one axis with OpenCV's kernels: the area to shrink, and Keys' cubic with a = -0.75 to enlarge."""
    xp, length = get_namespace(images), images.shape[axis] * scale + 0.5
    length = xp.astype(length, xp.int64).clip(1) if is_tracing(length) else max(int(length), 1)
    centers = (xp.astype(arange(length, images), xp.float32)[:, None] + 0.5) / scale - 0.5
    radius = math.ceil(0.5 / scale + 0.5) if scale < 1 else 2
    taps = xp.floor(centers) + make_constant(np.arange(1 - radius, radius + 1), images)
    distance = abs(taps - centers)
    if scale < 1:
        weights = (0.5 / scale + 0.5 - distance).clip(0, 1) * scale
    else:
        inner, outer = (1.25 * distance - 2.25) * distance**2 + 1, -0.75 * (distance - 1) * (distance - 2) ** 2
        weights = xp.where(distance <= 1, inner, outer)
    weights = weights[:, :, None, None] if axis == 1 else weights[:, :, None]
    return sum(_take_clamped(images, axis, taps[:, k]) * weights[:, k] for k in range(2 * radius))


def add_margin(images: Array, margin: int) -> Array:
    """Surround each image of a batch with `margin` pixels of `MARGIN_COLOR`."""
    if not margin:
        return images
    xp = get_namespace(images)
    for axis in (1, 2):
        border = xp.full_like(_take_clamped(images, axis, arange(margin, images)), MARGIN_COLOR[0])
        images = xp.concat([border, images, border], axis=axis)
    return images


def pad_to_multiple(images: Array, multiple: int) -> Array:
    """Replicate the last row and column of a batch until `multiple` divides both sides."""
    bottom, right = (-side % multiple for side in images.shape[1:3])
    if not is_tracing(images) and not (bottom or right):
        return images
    if isinstance(images, np.ndarray):
        return stack_images([cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE) for image in images])
    for axis, padding in ((1, bottom), (2, right)):
        border = _take_clamped(images, axis, arange(padding, images) + images.shape[axis])
        images = get_namespace(images).concat([images, border], axis=axis)
    return images


def halve_images(images: Array) -> Array:
    """Resize a batch to exactly half its size: each pixel is the rounded mean of four."""
    images = pad_to_multiple(images, 2)
    if isinstance(images, np.ndarray):
        return resize_batch(images, 0.5)
    row_sums = images[:, ::2] + images[:, 1::2]
    return get_namespace(images).floor((row_sums[:, :, ::2] + row_sums[:, :, 1::2]) / 4 + 0.5)


def build_pyramid(images: Array, level_count: int | None = None) -> list[Array]:
    """Halve a batch repeatedly, into `level_count` levels; by default down to a longer side of about 16 pixels."""
    level_count = level_count or max(max(images.shape[1:3]).bit_length() - 4, 1)
    levels = [images]
    while len(levels) < level_count:
        levels.append(halve_images(levels[-1]))
    return levels
