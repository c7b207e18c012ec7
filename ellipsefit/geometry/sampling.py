"""Bilinear sampling of images, at arbitrary points and along the normals of ellipses."""

from collections.abc import Sequence

import cv2
import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, stack_columns
from ellipsefit.backend.indexing import make_constant
from ellipsefit.geometry.measures import compute_rim_normals, compute_rim_points

MAX_REMAP_SIZE = 32_000  # Pixels. cv2.remap refuses a side of 32,767 or more.


def sample_bilinear(image: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Sample an (H, W[, C]) image at (N, P) points, into (N, P[, C]) values of its dtype. The border is replicated."""
    if not x.size:
        return np.zeros(x.shape + image.shape[2:], image.dtype)
    if max(image.shape[:2]) > MAX_REMAP_SIZE:
        left, top = (int(np.clip(v.min(), 0, side - 1)) for v, side in zip((x, y), image.shape[1::-1], strict=True))
        image = image[top : max(int(y.max()), top) + 2, left : max(int(x.max()), left) + 2]
        x, y = x - left, y - top
    if max(*image.shape[:2], *x.shape) > MAX_REMAP_SIZE:
        axis = 0 if len(x) > 1 else 1
        halves = zip(np.array_split(x, 2, axis), np.array_split(y, 2, axis), strict=True)
        return np.concatenate([sample_bilinear(image, *half) for half in halves], axis)
    maps = np.asarray(x, np.float32), np.asarray(y, np.float32)
    return cv2.remap(image, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).reshape(x.shape + image.shape[2:])


def sample_batch(images: Array, image_index: Array, x: Array, y: Array) -> Array:
    """Sample a (B, H, W, C) batch bilinearly, into (N, P, C) values. The border is replicated.

    Row n of the (N, P) points `x`, `y` is read from image ``image_index[n]``. NumPy results have the dtype of
    `images`; other results are unrounded float32.
    """
    image_count, height, width, channel_count = images.shape
    if isinstance(images, np.ndarray):
        if image_count > 1:  # The batch is sampled as one tall image.
            y = y.clip(0, height - 1) + (image_index[:, None] * height).astype(y.dtype)
        return sample_bilinear(images.reshape(image_count * height, width, channel_count), x, y)

    xp, pixels = get_namespace(images), images.reshape(image_count * height * width, channel_count)
    (left, right, x_weight), (top, bottom, y_weight) = _find_neighbors(x, width), _find_neighbors(y, height)

    def sample_row(row: Array) -> Array:
        row_start = (image_index[:, None] * height + row) * width
        first, second = (xp.astype(pixels[row_start + column], xp.float32) for column in (left, right))
        return first + (second - first) * x_weight

    upper = sample_row(top)
    return upper + (sample_row(bottom) - upper) * y_weight


def _find_neighbors(position: Array, size: Array) -> tuple[Array, Array, Array]:
    """Find the pixel indices (N, P) on both sides of `position`, and the second one's weight (N, P, 1)."""
    xp, last = get_namespace(position), make_constant(size - 1, position)
    position = xp.astype(position, xp.float32)
    position = xp.minimum(xp.where(position > 0, position, 0.0), last)  # Also maps NaN to a valid index.
    lower = xp.floor(position)
    return xp.astype(lower, xp.int64), xp.astype(xp.ceil(position), xp.int64), (position - lower)[..., None]


def make_normal_grid(params: Array, angles: Array, offsets: Array) -> tuple[Array, Array]:
    """Compute image x and y (N, A * S) along the normals of (N, 5) ellipses.

    `angles` are ([N,] A) eccentric angles in radians, and `offsets` are (N, S) outward distances in pixels.
    """
    xp = get_namespace(params)
    basis = xp.astype(stack_columns(xp.ones_like(offsets), offsets).mT, xp.float32)
    shape = params.shape[0], angles.shape[-1] * offsets.shape[1]
    x, y = (
        (xp.astype(stack_columns(point, normal), xp.float32, copy=False) @ basis).reshape(shape)
        for point, normal in zip(compute_rim_points(params, angles), compute_rim_normals(params, angles), strict=True)
    )
    return x, y


def sample_normals(image: np.ndarray, params: np.ndarray, angles: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Sample `image` on the grid of `make_normal_grid`, into (N, A, S[, C]) values."""
    values = sample_bilinear(image, *make_normal_grid(params, angles, offsets))
    return values.reshape(len(params), angles.shape[-1], offsets.shape[1], *image.shape[2:])


def is_inside_image(x: Array, y: Array, shape: Sequence[Array], margin: Array = 0.0) -> Array:
    """Check which points lie at least `margin` pixels inside the outermost pixel centers of a (height, width) image."""
    return (x >= margin) & (y >= margin) & (x <= shape[1] - 1 - margin) & (y <= shape[0] - 1 - margin)
