"""The public `fit_mask`, for masks in files or arrays."""

import os
from itertools import islice
from pathlib import Path
from typing import Any

from PIL import Image

from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.fitting.mask_labels import mask_to_labels
from ellipsefit.fitting.masks import fit_label_image
from ellipsefit.io.decoding import decode_frames
from ellipsefit.io.files import wrap_read_errors
from ellipsefit.io.frame import MAX_PIXELS
from ellipsefit.io.stills import pillow_to_frame

LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jfif")


def fit_mask(mask: Any, *, complete: bool = True, max_pixels: int = MAX_PIXELS) -> Ellipses:
    """Fit one ellipse per label of an instance mask, or per connected component of a binary one, sorted by ``ids``.

    An object gets the ellipse with its second moments, after its holes are filled. A thin drawn outline is fitted
    along its centerline.

    Parameters
    ----------
    mask : an (H, W) array, tensor or PIL image in which 0 is the background, an RGB one, or the path of either.
    complete : fit a truncated or occluded object to its visible rim, if that is an elliptical arc.
    max_pixels : a larger file is refused.

    Examples
    --------
    >>> y, x = np.indices((60, 80))
    >>> ef.fit_mask(np.hypot(x - 40, y - 30) < 20).params[0, :4].round()
    array([40., 30., 20., 20.])
    """
    if not isinstance(mask, str | os.PathLike):
        pixels = pillow_to_frame(mask, keep_palette_indices=True).pixels if isinstance(mask, Image.Image) else mask
        return fit_label_image(mask_to_labels(pixels), complete)
    with wrap_read_errors(mask, "a mask"):
        frame, *others = islice(decode_frames(Path(mask), max_pixels, keep_palette_indices=True), 2)
        if others:
            raise EllipseFitError("a mask must have one page, but this file has several")
        if Path(mask).suffix.lower() in LOSSY_SUFFIXES:
            raise EllipseFitError("JPEG changes a mask's values; save it as PNG or TIFF. For a photo, use detect")
        return fit_label_image(mask_to_labels(frame.pixels), complete)
