"""Declared tone curves and their inversion, against the encoding functions of the standards."""

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from helpers import save_image
from numpy.testing import assert_allclose
from PIL import ImageCms, PngImagePlugin
from scipy.special import ndtr

import ellipsefit as ef
from ellipsefit.imaging.light import compute_linear_plane, linearize_intensity, parse_gamma
from ellipsefit.io.images import read_frame

RADIUS = 30
INTENSITY = 0.02 + 0.6 * ndtr((RADIUS - np.hypot(*(np.indices((96, 96)) - 48))) / 1.5)
INTENSITY += np.random.default_rng(0).normal(0, 0.001, INTENSITY.shape)
GRAY_16 = (65535 * INTENSITY).astype(np.uint16)
RGB_16 = np.dstack([GRAY_16] * 3)


def encode_intensity(intensity, curve):
    if curve == "pq":
        power = (intensity / 10) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    if curve == "hlg":
        logarithm = 0.17883277 * np.log((12 * intensity - 0.28466892).clip(1e-9)) + 0.55991073
        return np.where(intensity <= 1 / 12, np.sqrt(3 * intensity), logarithm)
    if curve == "bt709":
        return np.where(intensity < 0.018, 4.5 * intensity, 1.099 * intensity**0.45 - 0.099)
    return np.where(intensity <= 0.0031308, 12.92 * intensity, 1.055 * intensity ** (1 / 2.4) - 0.055)


def write_png(path, values, transfer_code=None):
    info = PngImagePlugin.PngInfo()
    if transfer_code:
        info.add(b"cICP", bytes([1, transfer_code, 0, 1]))
    return save_image(path, (65535 * values).round().astype(np.uint16), pnginfo=info)


@pytest.mark.parametrize("curve", ["srgb", "bt709", "hlg", "pq"])
@pytest.mark.parametrize("convert", [np.float32, torch.tensor])
def test_linearization_inverts_the_standard(curve, convert):
    intensity = np.geomspace(1e-4, 1, 200)
    assert_allclose(linearize_intensity(convert(encode_intensity(intensity, curve)), curve), intensity, rtol=2e-4)


@pytest.mark.parametrize(("curve", "code"), [("srgb", 13), ("bt709", 1), ("pq", 16), ("hlg", 18)])
def test_png_and_avif_declare_a_curve(tmp_path, curve, code):
    values = encode_intensity(INTENSITY, curve)
    for bit_depth in (10, 12):
        pixels = np.dstack([(values * (2**bit_depth - 1)).round().astype(np.uint16)] * 3)
        data = imagecodecs.avif_encode(pixels, bitspersample=bit_depth, transfer=code, speed=10)
        (tmp_path / f"{bit_depth}.avif").write_bytes(data)
    write_png(tmp_path / "a.png", values, code)
    for path in tmp_path.iterdir():
        frame = read_frame(path)
        assert (frame.gamma, frame.pixels.dtype) == (curve, np.uint16)
        assert_allclose(compute_linear_plane(frame.pixels, frame.gamma), INTENSITY, rtol=0.01)


def test_an_icc_profile_declares_a_curve(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    tifffile.imwrite(tmp_path / "a.tif", RGB_16, iccprofile=profile)
    assert read_frame(tmp_path / "a.tif").gamma == "srgb"


def test_only_grayscale_instrument_data_are_linear_by_default(tmp_path):
    for name, pixels in {"gray.tif": GRAY_16, "rgb.tif": RGB_16}.items():
        tifffile.imwrite(tmp_path / name, pixels)
    linear_images = GRAY_16, GRAY_16.astype(float), tmp_path / "gray.tif", save_image(tmp_path / "a.pgm", GRAY_16)
    unknown_images = RGB_16, INTENSITY, tmp_path / "rgb.tif", write_png(tmp_path / "a.png", INTENSITY)
    assert [read_frame(image).gamma for image in linear_images] == [1] * 4
    assert [read_frame(image).gamma for image in unknown_images] == [None] * 4


@pytest.mark.quality
@pytest.mark.parametrize(("curve", "code"), [("srgb", 13), ("pq", 16), ("hlg", 18), ("srgb", None)])
def test_the_interval_of_an_encoded_photo_contains_the_diameter(tmp_path, curve, code):
    path = write_png(tmp_path / "a.png", encode_intensity(INTENSITY, curve), code)
    (ellipse,) = ef.detect(path, top=1)
    assert abs(ellipse.diameter - 2 * RADIUS) < min(1.96 * ellipse.diameter_std, 0.1 if code else np.inf)


def test_gamma_argument():
    assert list(map(parse_gamma, [None, "sRGB", "HLG", "2.2", 1])) == [None, "srgb", "hlg", 2.2, 1]
    for value in ("linear light", 0, 11, float("nan"), [1]):
        with pytest.raises(ef.EllipseFitError, match="`gamma=` must be srgb"):
            parse_gamma(value)
