"""The preprocess step: from frames to a batch on the networks' device, with its normalized pyramid.

The pyramid's first level defines the *working frame*: the image resized by ``config.scale``, inside ``config.margin``.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ellipsefit.backend.arrays import Array, is_tracing
from ellipsefit.backend.indexing import make_constant
from ellipsefit.config import BranchConfig
from ellipsefit.detection.networks import Networks
from ellipsefit.geometry.conversions import canonical_params, resize_params
from ellipsefit.imaging.inpainting import clip_to_masked_range, inpaint_nan_pixels
from ellipsefit.imaging.light import Gamma
from ellipsefit.imaging.normalization import ToneCurve, normalize_batch
from ellipsefit.imaging.resampling import add_margin, build_pyramid, resize_batch
from ellipsefit.io.frame import Frame

EXPORTED_LEVEL_COUNT = 5  # An exported graph therefore detects major semi-axes up to about 2,400 pixels.


class ImageBatch(NamedTuple):
    """B images of one shape, in the forms that the steps read."""

    pixels: Array
    """(B, H, W, 1 or 3) original intensities, with their NaN pixels. A tensor is uint8 or float32."""
    inpainted: Array
    """The same with the NaN pixels interpolated. It is `pixels` itself if there are none."""
    levels: list[Array]
    """The networks' input: a pyramid of normalized (B, h, w, 3) batches."""
    dtype: np.dtype
    """The dtype of the source images."""
    gamma: Gamma | None
    """The tone curve that the caller gave."""
    declared_gammas: Sequence[Gamma | None]
    """The tone curve that each image's file declares."""


def preprocess_frames(
    networks: Networks,
    frames: Sequence[Frame],
    config: BranchConfig,
    gamma: Gamma | None = None,
    mask: np.ndarray | None = None,
) -> ImageBatch:
    """Inpaint `frames`, move them to the device of `networks`, and build their pyramid.

    With an (H, W) boolean `mask`, only the pixels under it determine the normalization.
    """
    originals = [frame.pixels for frame in frames]
    images = [inpaint_nan_pixels(image) for image in originals]
    inpainted = networks.upload_images(images)
    has_nan = any(image is not original for image, original in zip(images, originals, strict=True))
    pixels = networks.upload_images(originals) if has_nan else inpainted
    searched = inpainted
    if mask is not None:
        searched = networks.upload_images([clip_to_masked_range(image, mask) for image in images])
    declared_gammas = [frame.gamma for frame in frames]
    return ImageBatch(pixels, inpainted, build_levels(searched, config), originals[0].dtype, gamma, declared_gammas)


def build_levels(images: Array, config: BranchConfig, curve: ToneCurve | None = None) -> list[Array]:
    """Normalize a (B, H, W, 1 or 3) batch without NaN, move it to the working frame, and halve it repeatedly."""
    normalized = normalize_batch(images, config.normalization, curve)
    working = add_margin(resize_batch(normalized, config.scale), config.margin)
    return build_pyramid(working, EXPORTED_LEVEL_COUNT if is_tracing(images) else None)


def working_to_image_frame(params: Array, config: BranchConfig) -> Array:
    """Convert (N, 5) ellipses from the working frame to canonical parameters in image pixels."""
    return canonical_params(resize_params(params - _make_margin_offset(params, config), 1 / config.scale))


def image_to_working_frame(params: Array, config: BranchConfig) -> Array:
    """Convert (N, 5) ellipses from image pixels to the working frame."""
    return resize_params(params, config.scale) + _make_margin_offset(params, config)


def _make_margin_offset(params: Array, config: BranchConfig) -> Array:
    return make_constant([config.margin, config.margin, 0, 0, 0], params)
