"""The tone curves that still images declare: in ICC profiles, ITU-T H.273 codes, PNG chunks and EXIF."""

import io
import math
import re
import struct
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from ellipsefit.imaging.light import H273_CURVES, SRGB, Gamma, linearize_intensity

PROBE_LEVELS = (24, 128)  # 8-bit gray levels at which an ICC profile is evaluated: near its toe, and its midpoint.
EXIF_COLOR_SPACE_SRGB = 1
ICC_CICP_TAG = re.compile(rb"cicp\0\0\0\0.(.)", re.DOTALL)  # Type, reserved bytes, primaries, transfer code.
AVIF_NCLX_BOX = re.compile(rb"colrnclx..\0(.)", re.DOTALL)  # Type, 16-bit primaries, 16-bit transfer code.
AVIF_HEADER_BYTES = 1 << 16
PNG_SIGNATURE_BYTES = 8


@lru_cache(8)
def estimate_profile_gamma(profile: bytes) -> Gamma | None:
    """Estimate the tone curve of an ICC `profile` by converting `PROBE_LEVELS` to sRGB. None if it is unreadable."""
    from PIL import ImageCms

    if match := ICC_CICP_TAG.search(profile):  # The curves of an HDR profile only approximate it for SDR displays.
        return H273_CURVES.get(ord(match[1]))
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = "L" if source.profile.xcolor_space == "GRAY" else "RGB"
        probe = Image.fromarray(np.array([PROBE_LEVELS], np.uint8)).convert(mode)
        converted = ImageCms.profileToProfile(probe, source, ImageCms.createProfile("sRGB"), outputMode="RGB")
    except OSError, ImageCms.PyCMSError:
        return None
    srgb_levels = np.asarray(converted)[0, :, 1]
    if abs(srgb_levels - np.array(PROBE_LEVELS)).max() <= 1:
        return SRGB
    _, midpoint_intensity = linearize_intensity(srgb_levels.clip(1, 254) / 255, SRGB)
    return round(math.log(midpoint_intensity) / math.log(PROBE_LEVELS[1] / 255), 1) or None


def read_avif_header(path: Path) -> bytes:
    """Read the start of an AVIF file, which holds the properties of its images."""
    with path.open("rb") as file:
        return file.read(AVIF_HEADER_BYTES).partition(b"mdat")[0]


def _read_png_transfer_code(path: Path) -> int | None:
    """Read the H.273 transfer code of a ``cICP`` chunk, which precedes the pixel data."""
    with path.open("rb") as file:
        file.seek(PNG_SIGNATURE_BYTES)
        while True:
            length, chunk_type = struct.unpack(">I4s", file.read(8))
            if chunk_type in (b"cICP", b"IDAT"):
                return file.read(2)[1] if chunk_type == b"cICP" else None
            file.seek(length + 4, io.SEEK_CUR)  # The data and the CRC.


def read_declared_gamma(image: Image.Image) -> Gamma | None:
    """Return the tone curve that `image` declares, by the precedence of its format; None if it declares none."""
    path = Path(getattr(image, "filename", None) or "")  # Pillow does not expose H.273 codes.
    if image.format == "PNG" and path.is_file() and (gamma := H273_CURVES.get(_read_png_transfer_code(path))):
        return gamma
    if profile := image.info.get("icc_profile"):
        return estimate_profile_gamma(profile)
    if image.format == "AVIF" and path.is_file() and (match := AVIF_NCLX_BOX.search(read_avif_header(path))):
        return H273_CURVES.get(ord(match[1]))
    color_space = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace)
    if "srgb" in image.info or color_space == EXIF_COLOR_SPACE_SRGB:
        return SRGB
    return round(1 / image.info["gamma"], 2) if image.info.get("gamma") else None
