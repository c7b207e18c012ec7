"""Common image files, arrays and tensors."""

import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from helpers import render_ellipses, save_image
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import ellipsefit as ef
from ellipsefit.io.decoding import read_image_size
from ellipsefit.io.images import count_frames, read_channels

PARAMS = [70.3, 50.6, 40, 22, 0.5]
GRAY = render_ellipses(PARAMS)
RGB = np.dstack([GRAY, GRAY // 2, 255 - GRAY // 4])
GRAY_16 = render_ellipses(PARAMS, background=30000, foreground=30100, dtype=np.uint16)
RGB_16 = np.dstack([GRAY_16, GRAY_16 + 1, GRAY_16 + 2])


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [(mode, suffix) for mode in ("L", "LA", "RGB", "RGBA", "P") for suffix in (".png", ".TIF")]
    + [("CMYK", ".JPG"), ("CMYK", ".tif"), ("RGB", ".bmp"), ("RGB", ".webp")],
)
def test_each_mode_matches_pillow(tmp_path, mode, suffix):
    image = Image.fromarray(RGB).convert(mode, dither=Image.Dither.NONE, palette=Image.Palette.ADAPTIVE)
    path, is_lossy = tmp_path / f"größe 测试{suffix}", suffix in (".JPG", ".webp")
    image.save(path, **({"quality": 95} if is_lossy else {}))
    expected = np.asarray(image.convert("L" if mode[0] == "L" else "RGB"))
    for source in (path, str(path), image):
        pixels = ef.read_image(source)
        levels = pixels / {"uint8": 1, "uint16": 257, "float32": 1 / 255}[pixels.dtype.name]
        assert abs(levels - expected).mean() < 1


def test_bit_depth_is_preserved(tmp_path):
    floats = GRAY_16.astype(np.float32) * 1e-9
    for suffix in (".png", ".ppm", ".jp2"):
        options = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000]
        cv2.imwrite(str(tmp_path / f"rgb{suffix}"), RGB_16[..., ::-1], options)
    tifffile.imwrite(tmp_path / "rgb.tif", RGB_16, compression="lzw")
    tifffile.imwrite(tmp_path / "rgb.planar.tif", np.moveaxis(RGB_16, 2, 0), photometric="rgb", planarconfig="separate")
    tifffile.imwrite(tmp_path / "float.tif", floats, byteorder=">")
    save_image(tmp_path / "gray.png", GRAY_16)
    for path in tmp_path.iterdir():
        expected = {"rgb": RGB_16, "float": floats, "gray": GRAY_16}[path.name.partition(".")[0]]
        assert_array_equal(ef.read_image(path), expected, strict=True)


@pytest.mark.parametrize("pixels", [RGB, RGB * np.uint16(257)], ids=["8 bits", "10 bits"])
def test_heic(tmp_path, pixels):
    mode = "RGB" if pixels.dtype == np.uint8 else "RGB;16"
    pillow_heif.from_bytes(mode, (160, 120), pixels.tobytes()).save(tmp_path / "a.heic", quality=-1, chroma=444)
    actual = ef.read_image(tmp_path / "a.heic")
    assert actual.dtype == pixels.dtype
    assert_allclose(actual, pixels, atol=0.01 * np.iinfo(pixels.dtype).max)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_exif_orientation_matches_pillow(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    path = save_image(tmp_path / f"a{suffix}", RGB, exif=exif)
    with Image.open(path) as image, Image.open(path) as reference:
        expected = ImageOps.exif_transpose(reference)
        assert_array_equal(ef.read_image(path), expected)
        assert_array_equal(ef.read_image(image), expected)
        assert read_image_size(path) == expected.size


def test_xmp_orientation_applies_to_the_size_in_the_header(tmp_path):
    path = save_image(tmp_path / "a.jpg", RGB, xmp=b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>')
    assert read_image_size(path) == ef.read_image(path).shape[1::-1] == (120, 160)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (np.asfortranarray(RGB), RGB),
        (GRAY.repeat(2, 1)[:, ::2], GRAY),
        (GRAY[..., None], GRAY),
        (RGB / 255, RGB / 255),
        (GRAY.astype(np.int32) - 500, GRAY - 500.0),
        (GRAY.astype(">u2"), GRAY),
        (torch.tensor(RGB).permute(2, 0, 1), RGB),
        ((torch.tensor(RGB).permute(2, 0, 1)[None] / 255).requires_grad_(), RGB / 255),
        (torch.tensor(GRAY), GRAY),
    ],
)
def test_arrays_and_tensors(image, expected):
    pixels = ef.read_image(image)
    assert pixels.flags.c_contiguous and pixels.dtype in (np.uint8, np.uint16, np.float32)
    assert_allclose(pixels, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (GRAY * np.nan, "every pixel of the image is NaN"),
        (np.zeros((3, 50, 60)), "layout"),
        (np.zeros((50, 60, 7)), "layout"),
        (np.zeros((2, 50, 60, 3)), "layout"),
        (np.zeros((0, 5)), "layout"),
        (GRAY * 1j, "real numbers"),
        (None, "must be a path"),
    ],
)
def test_invalid_arrays_name_the_cause(image, cause):
    with pytest.raises(ef.EllipseFitError, match=cause):
        ef.read_image(image)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp"])
def test_a_truncated_file_is_rejected(tmp_path, suffix):
    path = save_image(tmp_path / f"a{suffix}", render_ellipses(PARAMS, noise=5))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(ef.EllipseFitError, match=rf"a\{suffix}: .*truncated"):
        ef.read_image(path)


def test_the_pixel_limit_is_applied_to_the_header(tmp_path):
    data = bytearray(save_image(tmp_path / "large.png", GRAY).read_bytes())
    data[16:24] = struct.pack(">2I", 40_000, 30_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "large.png").write_bytes(data)
    with pytest.raises(ef.EllipseFitError, match="40000 x 30000 pixels is over the limit"):
        ef.detect(tmp_path / "large.png")
    for image in (GRAY, save_image(tmp_path / "small.tif", GRAY)):
        with pytest.raises(ef.EllipseFitError, match="over the limit of 1,000"):
            ef.detect(image, max_pixels=1000)


def test_an_animation_is_read_frame_by_frame(tmp_path):
    path = save_image(tmp_path / "a.png", GRAY, save_all=True, append_images=[Image.fromarray(GRAY + 1)])
    assert_array_equal(list(ef.read_frames(path)), [GRAY, GRAY + 1])
    assert count_frames(path) == 2
    with pytest.raises(ef.EllipseFitError, match="several frames"):
        ef.read_image(path)


def test_a_channel_of_an_rgb_image():
    (frame,) = read_channels(RGB, channel="Green")
    assert frame.channel == 1
    assert_array_equal(frame.pixels, RGB[..., 1])
    with pytest.raises(ef.EllipseFitError, match=r"has only 0 \(red\), 1 \(green\), 2 \(blue\)"):
        read_channels(RGB, channel=3)
