"""Decoding of the formats that Pillow reads, and of HEIC."""

import re
import threading
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ellipsefit.errors import EllipseFitError
from ellipsefit.imaging.light import H273_CURVES
from ellipsefit.io.frame import (
    EXIF_ORIENTATIONS,
    Frame,
    apply_exif_orientation,
    check_pixel_count,
    infer_instrument_gamma,
)
from ellipsefit.io.tone_curves import estimate_profile_gamma, read_avif_header, read_declared_gamma

INSTRUMENT_FORMATS = (None, "PPM", "TIFF")  # Pillow's names. None is an image that was created in memory.
AV1_CONFIGURATION = re.compile(rb"av1C\x81.(.)", re.DOTALL)  # Type, version, profile and level, flags.
AV1_HIGH_BIT_DEPTH, AV1_TWELVE_BIT = 0x40, 0x20

_pillow_limit_lock = threading.Lock()


def open_image_header(path: Path) -> Image.Image:
    """Open an image lazily, without Pillow's pixel limit: the caller applies `max_pixels`."""
    with _pillow_limit_lock:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(path)
        except UnidentifiedImageError:
            raise EllipseFitError("the file is not an image in a known format") from None
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _count_image_frames(image: Image.Image) -> int:
    # The further images of a camera's JPEG (MPO) are previews and depth maps.
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def count_pillow_frames(path: Path) -> int:
    """Count the frames of a file that Pillow reads."""
    with open_image_header(path) as image:
        return _count_image_frames(image)


def read_pillow_size(path: Path) -> tuple[int, int]:
    """Read the upright width and height of an image from its header."""
    with open_image_header(path) as image:
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)  # PNG's override decodes the pixels.
        is_transposed = orientation in EXIF_ORIENTATIONS and EXIF_ORIENTATIONS[orientation][0]
        return (image.height, image.width) if is_transposed else image.size


def _create_frame(image: Image.Image, pixels: np.ndarray) -> Frame:
    """Combine `pixels` with the orientation and the tone curve of `image`."""
    gamma = read_declared_gamma(image)
    if gamma is None and image.format in INSTRUMENT_FORMATS:
        gamma = infer_instrument_gamma(pixels)
    return Frame(apply_exif_orientation(pixels, image.getexif().get(ExifTags.Base.Orientation)), gamma)


def pillow_to_frame(image: Image.Image, keep_palette_indices: bool = False) -> Frame:
    """Convert `image` to an upright (H, W[, C]) frame: grayscale or RGB, with any alpha channel last."""
    image.load()  # Loading a TIFF applies its orientation and removes the tag.
    is_supported_mode = image.mode in ("L", "LA", "RGB", "RGBA", "F") or image.mode[0] == "I"
    if is_supported_mode or (keep_palette_indices and image.mode == "P"):
        return _create_frame(image, np.asarray(image))
    mode = "L" if image.mode == "1" else "RGBA" if image.has_transparency_data else "RGB"
    return _create_frame(image, np.asarray(image.convert(mode)))


def _decode_high_bit_depth(path: Path, image: Image.Image) -> np.ndarray | None:
    """Decode as uint16 a still that Pillow would reduce to 8 bits. Return None for any other file."""
    if _count_image_frames(image) > 1:
        return None
    if image.format == "AVIF":
        match = AV1_CONFIGURATION.search(read_avif_header(path))
        if not match or not ord(match[1]) & AV1_HIGH_BIT_DEPTH:
            return None
        from imagecodecs import avif_decode

        pixels, bit_depth = avif_decode(path.read_bytes()), 12 if ord(match[1]) & AV1_TWELVE_BIT else 10
        return pixels << (16 - bit_depth) | pixels >> (2 * bit_depth - 16)  # Bit replication maps white to 65535.
    may_be_16_bit = image.format in ("PPM", "JPEG2000") or ";16" in str(getattr(image, "tile", ""))
    if image.mode in ("RGB", "RGBA") and may_be_16_bit:
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if pixels is not None and pixels.dtype == np.uint16:
            return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    return None


def decode_pillow_frames(path: Path, max_pixels: int, keep_palette_indices: bool) -> Iterator[Frame]:
    """Decode the frames of a file that Pillow reads."""
    with open_image_header(path) as image:
        check_pixel_count(*image.size, max_pixels)
        if (pixels := _decode_high_bit_depth(path, image)) is not None:
            yield _create_frame(image, pixels)
            return
        for index in range(_count_image_frames(image)):
            image.seek(index)
            yield pillow_to_frame(image, keep_palette_indices)


def decode_heif_frames(path: Path, max_pixels: int, keep_palette_indices: bool) -> Iterator[Frame]:
    """Decode the primary image of a HEIC file. libheif applies the orientation."""
    import pillow_heif

    file = pillow_heif.open_heif(path, convert_hdr_to_8bit=False)
    check_pixel_count(file.size[0], file.size[1], max_pixels)
    profile = file.info.get("icc_profile")
    transfer_code = file.info.get("nclx_profile", {}).get("transfer_characteristics")
    yield Frame(np.array(file), estimate_profile_gamma(profile) if profile else H273_CURVES.get(transfer_code))
