"""Replacing pixels that are NaN, or that lie outside the region to be searched."""

import cv2
import numpy as np


def has_nan_pixels(pixels: np.ndarray) -> bool:
    """Check whether any pixel is NaN."""
    return pixels.dtype.kind == "f" and bool(np.isnan(pixels.min()))


def inpaint_nan_pixels(pixels: np.ndarray) -> np.ndarray:
    """Interpolate the NaN pixels of an (H, W[, C]) image smoothly, so that a missing region has no edge.

    This is the push-pull method of Gortler et al., 1996: each NaN pixel takes its value from the halved image.
    An image without NaN is returned as it is.
    """
    if not has_nan_pixels(pixels):
        return pixels
    if pixels.shape[:2] == (1, 1):
        return np.nan_to_num(pixels)
    is_valid, half_size = ~np.isnan(pixels), ((pixels.shape[1] + 1) // 2, (len(pixels) + 1) // 2)
    total, weight = (
        cv2.resize(values, half_size, interpolation=cv2.INTER_AREA)
        for values in (np.nan_to_num(pixels), is_valid.astype(np.float32))
    )
    coarse = inpaint_nan_pixels(np.divide(total, weight, out=np.full_like(total, np.nan), where=weight > 0))
    return np.where(is_valid, pixels, cv2.resize(coarse, pixels.shape[1::-1], interpolation=cv2.INTER_LINEAR))


def clip_to_masked_range(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Clip an image to the range of its values under an (H, W) `mask`, so that only those set the normalization."""
    masked = pixels[mask]
    return pixels.clip(masked.min(), masked.max()) if masked.size else pixels
