"""Conversion of any image input to frames with a canonical array layout."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.imaging.normalization import normalize_image
from ellipsefit.imaging.resampling import BAND_PIXELS, split_row_bands, to_rgb
from ellipsefit.io.decoding import count_file_frames, decode_frames
from ellipsefit.io.files import PathLike, wrap_read_errors, write_atomically
from ellipsefit.io.frame import MAX_PIXELS, Frame, check_pixel_count, infer_instrument_gamma
from ellipsefit.io.stills import pillow_to_frame

type ImageLike = Any
"""A path, a NumPy array, a PIL image or a torch tensor."""

type Channel = int | str | None
"""The zero-based index or the name of a channel."""

RGB_CHANNEL_NAMES = ("red", "green", "blue")


def _select_channel(frames: Iterable[Frame], channel: Channel) -> Iterator[Frame]:
    """Yield the frames of `channel`, or all if it is None. An RGB frame has the channels `RGB_CHANNEL_NAMES`."""
    available: dict[str, None] = {}
    has_match, requested = False, str(channel).lower()
    for frame in frames:
        candidates = [frame]
        if channel is not None and frame.pixels.ndim == 3 and frame.channel is None:
            candidates = [
                frame._replace(pixels=frame.pixels[..., index].copy(), channel=index, channel_name=name)
                for index, name in enumerate(RGB_CHANNEL_NAMES)
            ]
        for candidate in candidates:
            index_text = str(candidate.channel or 0)
            available[f"{index_text} ({candidate.channel_name})" if candidate.channel_name else index_text] = None
            if channel is None or requested in (index_text, str(candidate.channel_name or index_text).lower()):
                has_match = True
                yield candidate
    if not has_match:
        raise EllipseFitError(f"`channel=` is {channel}, but the image has only {', '.join(available)}")


def iter_frames(image: ImageLike, max_pixels: int = MAX_PIXELS, channel: Channel = None) -> Iterator[Frame]:
    """Yield each frame of `image` in `channel`, with pixels as `read_image` returns them."""
    if not isinstance(image, str | os.PathLike):
        yield from _select_channel([_object_to_frame(image, max_pixels)], channel)
        return
    with wrap_read_errors(image, "an image"):
        frames = decode_frames(Path(image), max_pixels)
        yield from _select_channel(
            (frame._replace(pixels=_normalize_layout(frame.pixels)) for frame in frames), channel
        )


def count_frames(path: PathLike) -> int:
    """Count the frames that `iter_frames` yields for a file, from its headers."""
    with wrap_read_errors(path, "an image"):
        return count_file_frames(Path(path))


def read_frames(path: PathLike, max_pixels: int = MAX_PIXELS) -> Iterator[np.ndarray]:
    """Yield each frame of an image, a multi-page TIFF or a video, as `read_image` returns it.

    Examples
    --------
    >>> import tifffile
    >>> tifffile.imwrite("stack.tif", np.zeros((5, 60, 80), np.uint16))
    >>> len(list(ef.read_frames("stack.tif")))
    5
    """
    return (frame.pixels for frame in iter_frames(path, max_pixels))


def read_channels(image: ImageLike, max_pixels: int = MAX_PIXELS, channel: Channel = None) -> list[Frame]:
    """Read one frame per channel of an image with a single slice and time point. An RGB image is one frame."""
    frames: dict[int | None, Frame] = {}
    for frame in iter_frames(image, max_pixels, channel):
        if frames.setdefault(frame.channel, frame) is not frame:
            raise EllipseFitError(f"{image}: the file has several frames; iterate over them with ef.read_frames")
    return list(frames.values())


def read_frame(image: ImageLike, max_pixels: int = MAX_PIXELS) -> Frame:
    """Read an image that has exactly one frame."""
    frame, *other_frames = read_channels(image, max_pixels)
    if other_frames:
        raise EllipseFitError(
            f"{image}: the file has several frames, one per channel; iterate over them with ef.read_frames"
        )
    return frame


def read_image(image: ImageLike, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    """Read an upright (H, W) grayscale or (H, W, 3) RGB array of uint8, uint16 or float32, at full bit depth.

    Masked and infinite pixels become NaN, which all later steps treat as missing.

    Parameters
    ----------
    image : a path, a NumPy array, a PIL image or a tensor.
    max_pixels : the limit on width times height. A larger image raises an error.

    Examples
    --------
    >>> ef.read_image(torch.zeros(3, 60, 80)).shape
    (60, 80, 3)
    """
    return read_frame(image, max_pixels).pixels


def _object_to_frame(image: ImageLike, max_pixels: int) -> Frame:
    """Convert an in-memory `image` to a frame."""
    if isinstance(image, Ellipses):
        raise EllipseFitError("an image was expected, and not an Ellipses: the image comes first")
    if isinstance(image, Image.Image):
        check_pixel_count(*image.size, max_pixels)
        frame = pillow_to_frame(image)
        return frame._replace(pixels=_normalize_layout(frame.pixels))
    if hasattr(image, "requires_grad"):
        pixels = _tensor_to_array(image)
    else:
        if isinstance(image, list | tuple) and image and np.ndim(image[0]) != 1 and not isinstance(image[0], list):
            raise EllipseFitError("give one image at a time, or several to Detector.detect_many")
        try:
            pixels = np.ma.filled(image.astype(np.float32), np.nan) if np.ma.is_masked(image) else np.asarray(image)
        except ValueError as error:
            raise EllipseFitError(f"an image must be a regular array of numbers: {error}") from None
    pixels = _normalize_layout(pixels, max_pixels)
    return Frame(pixels, infer_instrument_gamma(pixels))


def _tensor_to_array(tensor: Any) -> np.ndarray:
    """Copy a tensor to a channels-last array, without a batch axis of size 1."""
    tensor = tensor.detach().cpu()
    pixels = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if pixels.ndim == 4 and len(pixels) == 1:
        pixels = pixels[0]
    if pixels.ndim == 3 and len(pixels) in (1, 3, 4) and pixels.shape[2] > 4:
        return np.moveaxis(pixels, 0, -1)
    return np.asarray(pixels)


def _normalize_layout(pixels: np.ndarray, max_pixels: int | None = None) -> np.ndarray:
    """Validate (H, W[, 1 to 4]) `pixels`, and convert them to the shapes and dtypes of `read_image`."""
    if pixels.dtype.kind not in "buif":
        raise EllipseFitError(
            f"an image must be a path, a PIL image or an array of real numbers, not of {pixels.dtype}"
        )
    if not pixels.size or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4 < len(pixels))):
        raise EllipseFitError(
            f"the layout of an array of shape {pixels.shape} is ambiguous: give (height, width) or "
            "(height, width, 1 to 4 channels), one frame at a time"
        )
    if max_pixels is not None:
        check_pixel_count(pixels.shape[1], pixels.shape[0], max_pixels)
    if pixels.dtype.kind == "b":
        pixels = pixels * np.uint8(255)
    elif pixels.dtype not in (np.uint8, np.uint16):
        pixels = pixels.astype(np.float32, copy=False)
        if not np.isfinite([pixels.min(), pixels.max()]).all():
            is_finite = np.isfinite(pixels)
            if not is_finite.any():
                raise EllipseFitError("every pixel of the image is NaN, infinite or masked")
            pixels = np.where(is_finite, pixels, np.float32(np.nan))
    if pixels.ndim == 3 and pixels.shape[2] in (2, 4):
        pixels = _composite_alpha(pixels[..., :-1], pixels[..., -1:])
    return np.ascontiguousarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _composite_alpha(color: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Composite (H, W, C) `color` over white, black or gray: the one that the fewest opaque pixels are close to."""
    max_alpha = np.float32(alpha.max())
    if alpha.min() == max_alpha:
        return color
    is_integer = color.dtype.kind == "u"
    white = np.iinfo(color.dtype).max if is_integer else max(float(color.max()), 1.0)
    stride = max(round((alpha.size / BAND_PIXELS) ** 0.5), 1)
    opaque_levels = color[::stride, ::stride][alpha[::stride, ::stride, 0] > max_alpha / 2].mean(-1)
    background = np.float32(
        min((white, 0, white / 2), key=lambda level: (abs(opaque_levels - level) < white / 5).sum())
    )
    blended = np.empty(color.shape, color.dtype)
    for rows in split_row_bands(color):
        blended[rows] = background + (color[rows] - background) * (alpha[rows] / max_alpha) + 0.5 * is_integer
    return blended


def to_display_rgb(pixels: np.ndarray) -> np.ndarray:
    """Convert a `read_image` result to (H, W, 3) uint8. The contrast of any dtype but uint8 is normalized."""
    return to_rgb(pixels) if pixels.dtype == np.uint8 else normalize_image(pixels)


def write_image(path: PathLike, pixels: np.ndarray, comment: str = "") -> None:
    """Save uint8 grayscale or RGB `pixels` atomically, in the format of the suffix of `path`."""
    with write_atomically(path) as temporary_path:
        encode_image(temporary_path, pixels, comment)


def encode_image(path: Path, pixels: np.ndarray, comment: str) -> None:
    """Write `pixels` and the metadata `comment` directly to `path`, which should be a temporary file."""
    png_info = PngImagePlugin.PngInfo()
    if comment:
        png_info.add_text("Comment", comment)
    Image.fromarray(pixels).save(path, quality=92, compress_level=2, comment=comment, pnginfo=png_info)
