"""The tone curve from an image's intensities to the 8 bits that the networks read.

The curve is linear over the background and most of the foreground. Beyond that range it is compressed, so that a
specular highlight, a hot pixel or a scale bar takes a bounded fraction of the output range, however bright it is.
"""

from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace
from ellipsefit.backend.indexing import make_constant, take_rows
from ellipsefit.config import Normalization
from ellipsefit.imaging.inpainting import inpaint_nan_pixels
from ellipsefit.imaging.resampling import map_row_bands, stack_images, to_rgb

GRID_SIZE = 80  # Samples along each side of the image.
MEDIAN_NOISE_DIFFERENCE = 0.954  # Median absolute difference of two samples of unit Gaussian noise.
FOREGROUND_SIGMAS = 5.0  # Noise standard deviations by which a foreground pixel differs from the background.
MIN_LINEAR_SIGMAS = 40.0  # Noise standard deviations: the minimum linear range from which the tails are sized.
MIN_8_BIT_NOISE = 0.8  # Gray levels. Compression hides weaker noise.
MIN_8_BIT_RANGE = 64.0  # Gray levels. Stretching a smaller range would turn compression artifacts into edges.
EPSILON = 1e-30
DEFAULT_NORMALIZATION = Normalization()


class ToneCurve(NamedTuple):
    """The curves of B images. Each field is (B, 1), in the image's intensity units."""

    low: Array
    high: Array
    """The ends of the linear range."""
    tail: Array
    """The range into which all intensities beyond either end are compressed."""
    middle: Array
    """The compressed intensity that maps to mid-gray."""
    gain: Array
    """Output gray levels per unit of compressed intensity."""

    def compress_tails(self, intensities: Array) -> Array:
        """Subtract `low`, and shorten any distance t beyond the linear range to ``t / (1 + t / tail)``."""
        xp = get_namespace(intensities)
        clipped = xp.minimum(xp.maximum(intensities, self.low), self.high)
        excess = intensities - clipped
        return clipped - self.low + excess / (1 + abs(excess) / self.tail)

    def map_intensities(self, intensities: Array) -> Array:
        """Map (B, N) `intensities` to integers from 0 to 255, as floats."""
        gray_levels = (self.compress_tails(intensities) - self.middle) * self.gain + 128
        return get_namespace(intensities).floor(gray_levels.clip(0, 255))


def _take_ranks(sorted_values: Array, ranks: Array) -> Array:
    """Select the entries (B, 1) of (B, N) rows at (B, 1) `ranks`, which are clamped and truncated."""
    xp = get_namespace(sorted_values)
    return xp.take_along_axis(sorted_values, xp.astype(ranks.clip(0, sorted_values.shape[1] - 1), xp.int64), axis=1)


def _estimate_linear_extent(distances: Array, max_distance: Array, noise: Array, settings: Normalization) -> Array:
    """Estimate how far (B, 1) the linear range extends to one side of the background.

    `distances` are (B, N) sorted signed distances from the background. Samples at `max_distance` are ignored, since
    they are saturated pixels, annotations or flag values.
    """
    xp = get_namespace(distances)
    first_rank = xp.astype(distances <= FOREGROUND_SIGMAS * noise, xp.float32).sum(1)[:, None]
    foreground_count = xp.astype(distances < max_distance, xp.float32).sum(1)[:, None] - first_rank
    median, upper_quantile = (
        _take_ranks(distances, first_rank + quantile * (foreground_count - 1) + 0.5)
        for quantile in (0.5, settings.quantile)
    )
    extent = xp.minimum(upper_quantile, settings.max_spread * median)
    return xp.where(foreground_count > 0, extent, FOREGROUND_SIGMAS * noise)


def estimate_tone_curve(images: Array, is_8_bit: bool, settings: Normalization) -> ToneCurve:
    """Estimate the curves of a (B, H, W, C) batch from its extreme values and a grid of its pixels."""
    xp, (image_count, height, width, _) = get_namespace(images), images.shape
    fractions = make_constant((np.arange(GRID_SIZE) + 0.5) / GRID_SIZE, images)
    rows, columns = (xp.astype(fractions * make_constant(side - 1, images), xp.int64) for side in (height, width))
    grid_rows, next_columns = images[:, rows], (columns + 1).clip(0, width - 1)
    samples, neighbors = (
        xp.astype(grid_rows[:, :, indices], xp.float32).reshape(image_count, -1) for indices in (columns, next_columns)
    )
    median_rank = slice(samples.shape[1] // 2, samples.shape[1] // 2 + 1)

    noise = xp.sort(abs(samples - neighbors))[:, median_rank] / MEDIAN_NOISE_DIFFERENCE
    noise = noise.clip(MIN_8_BIT_NOISE if is_8_bit else 0, None)
    samples = xp.sort(samples)
    background = samples[:, median_rank]
    minimum, maximum = (xp.astype(reduce(images, axis=(1, 2, 3)), xp.float32)[:, None] for reduce in (xp.min, xp.max))
    below = _estimate_linear_extent(xp.flip(background - samples, axis=1), background - minimum, noise, settings)
    above = _estimate_linear_extent(samples - background, maximum - background, noise, settings)
    low, high = background - below, background + above
    # An image without noise or foreground is linear between its extreme values.
    low, high = xp.where(high > low, low, minimum), xp.where(high > low, high, maximum)

    tail = settings.tail * xp.maximum(high - low, MIN_LINEAR_SIGMAS * noise) + EPSILON
    curve = ToneCurve(low, high, tail, 0, 1)
    black, white = curve.compress_tails(minimum), curve.compress_tails(maximum)
    gain = 255 / (white - black).clip(MIN_8_BIT_RANGE if is_8_bit else EPSILON, None)
    return curve._replace(middle=(black + white) / 2, gain=gain)


def normalize_batch(images: Array, settings: Normalization, curve: ToneCurve | None = None) -> Array:
    """Map a (B, H, W, 1 or 3) batch of any depth to (B, H, W, 3) gray levels. By default `curve` is estimated."""
    xp = get_namespace(images)
    curve = curve or estimate_tone_curve(images, images.dtype == xp.uint8, settings)
    if isinstance(images, np.ndarray):
        return stack_images([_apply_curve(image, take_rows(curve, index)) for index, image in enumerate(images)])
    curve = ToneCurve(*(field[..., None, None] for field in curve))
    return xp.broadcast_to(curve.map_intensities(xp.astype(images, xp.float32)), (*images.shape[:3], 3))


def _apply_curve(image: np.ndarray, curve: ToneCurve) -> np.ndarray:
    """Map one image to (H, W, 3) uint8, through a lookup table if its dtype allows."""

    def convert_intensities(intensities: np.ndarray) -> np.ndarray:
        return curve.map_intensities(intensities.astype(np.float32, copy=False)).astype(np.uint8)

    if image.dtype == np.uint8:
        return to_rgb(cv2.LUT(image, convert_intensities(np.arange(256))))
    if image.dtype == np.uint16:
        return to_rgb(map_row_bands(image, partial(np.take, convert_intensities(np.arange(65536)))))
    return to_rgb(map_row_bands(image, convert_intensities))


def normalize_image(pixels: np.ndarray, settings: Normalization = DEFAULT_NORMALIZATION) -> np.ndarray:
    """Map one (H, W) or (H, W, 3) image, which may have NaN pixels, to (H, W, 3) uint8."""
    return normalize_batch(np.atleast_3d(inpaint_nan_pixels(pixels))[None], settings)[0]
