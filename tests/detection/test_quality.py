"""What the shipped weights detect."""

import numpy as np
import pytest
from helpers import assert_same_ellipses, is_inside, make_detector, render_coverage, render_ellipses
from scipy.ndimage import gaussian_filter
from skimage import data

import ellipsefit as ef

pytestmark = pytest.mark.quality
GRID = [[30 + 45 * i, 30 + 45 * j, 12, 10, 0.4 * i] for i in range(5) for j in range(4)]
RNG = np.random.default_rng(0)


def test_two_thin_ellipses_that_cross():
    expected = [[100, 90, 60, 8, 0.5], [100, 90, 60, 8, 2.0]]
    assert_same_ellipses(ef.detect(render_ellipses(expected, (180, 200))), expected, 0.5)


def test_two_overlapping_discs_are_completed():
    expected = [[60, 60, 30, 30, 0], [100, 64, 28, 28, 0]]
    assert_same_ellipses(ef.detect(render_ellipses(expected)), expected, 0.2)


@pytest.mark.parametrize(
    "image",
    [
        RNG.integers(0, 256, (480, 640, 3), np.uint8),
        RNG.normal(1000, 5, (500, 500)).astype(np.uint16),
        RNG.poisson(2, (300, 400)).astype(np.uint8),
    ],
    ids=["uniform", "Gaussian", "Poisson"],
)
def test_noise_gives_nothing(image):
    assert len(ef.detect(image)) == 0


@pytest.mark.parametrize(("model", "objects"), [("shipped", False), ("shipped", True), ("fast", True)])
def test_all_coins_and_nothing_else(model, objects):
    ellipses = ef.Detector.load(model).detect(data.coins(), objects=objects)
    if not objects:  # A coin's lip is a rim too.
        is_lip = ellipses.parent >= 0
        assert (ellipses.diameter[is_lip] > 0.8 * ellipses.diameter[ellipses.parent[is_lip]]).all()
        ellipses = ellipses[~is_lip]
    assert len(ellipses) == 24
    assert (ellipses.b > 15).all() and (ellipses.a < 35).all()
    assert np.triu(ellipses.iou(ellipses), 1).max() == 0
    assert np.isfinite(ellipses.std).all() and (ellipses.coverage > 0.4).all()


def test_a_real_cell():
    cell = ef.detect(data.cell(), objects=True, top=1)
    assert cell.params[0, :2] == pytest.approx([428, 374], abs=8) and 50 < cell.diameter[0] / 2 < 70


@pytest.mark.parametrize(("noise", "max_center_error"), [(2, 0.015), (10, 0.04)])
def test_errors_are_hundredths_of_a_pixel_and_the_intervals_cover_them(noise, max_center_error):
    rng, errors, half_widths = np.random.default_rng(noise), [], []
    for seed in range(120):
        a = rng.uniform(12, 50)
        expected = np.array([*rng.uniform(60, 68, 2), a, a * rng.uniform(0.5, 0.9), rng.uniform(0.1, 3)])
        (ellipse,) = ef.detect(render_ellipses(expected, (128, 128), blur=1, noise=noise, seed=seed), gamma=1)
        errors.append(ellipse.params[0] - expected)
        half_widths.append(1.96 * ellipse.std[0])
    errors = np.array(errors)
    assert np.median(np.hypot(*errors[:, :2].T)) <= max_center_error
    assert abs(errors[:, 2:4].mean(0)).max() <= 0.02
    assert 0.9 <= (abs(errors) <= half_widths).mean() <= 0.98


def test_the_tile_margin_spans_the_receptive_field():
    image = np.tile(data.coins(), (2, 4))
    whole, tiled = (
        make_detector(refinement="rim", search={"tile_size": tile_size}).detect(image) for tile_size in (1536, 256)
    )
    assert len(whole) >= 8 * 24
    assert_same_ellipses(tiled, whole.params, 0.02)


def test_seams_and_an_ellipse_larger_than_a_tile():
    detector = make_detector(search={"tile_size": 640})
    expected = [[639.6, 300, 40, 25, 1], [640.2, 1279.5, 12, 9, 2], [760.4, 850.2, 420, 330, 0.4]]
    image = gaussian_filter(60 + 120 * render_coverage(expected, (1400, 1500), 4), 0.8)
    assert_same_ellipses(detector.detect(image.round().astype(np.uint8)), expected, 0.1)
    expected, (y, x) = [760, 700, 720, 600, 0.3], np.indices((1400, 1500))
    assert_same_ellipses(detector.detect(is_inside(expected, x, y)), expected, 0.2)


def test_a_crowd_has_no_cap_on_the_count():
    assert len(ef.detect(np.tile(render_ellipses([14.3, 15.1, 9, 6, 0.5], (30, 30)), (50, 50)))) == 2500


@pytest.mark.parametrize("a", [20, 90, 130, 170, 290])
def test_the_fast_model_leaves_no_size_out(a):
    expected = [350.3, 340.6, a, 0.8 * a, 0.4]
    assert ef.Detector.load("fast").detect(render_ellipses(expected, (680, 700), noise=2)).iou(expected).max() > 0.97


def test_a_faint_rim_inside_a_strong_one_keeps_its_score():
    outer, inner = [80, 60, 50, 45, 0], [80, 60, 39, 35, 0]
    image = render_ellipses(outer, background=30, foreground=180) + render_ellipses(inner, background=0, foreground=40)
    ellipses = ef.detect(image)
    assert_same_ellipses(ellipses, [outer, inner], 0.1)
    assert ellipses.scores.min() > 0.7


def test_a_ring_is_one_object_and_two_nested_rims():
    outer = [[50 + 90 * index, 60, 36, 34, 0] for index in range(3)]
    inner = np.multiply(outer, [1, 1, 0.7, 0.7, 1])
    image = render_ellipses(outer, (120, 280), 200, 50, noise=2) + render_ellipses(inner, (120, 280), 0, 140)
    assert_same_ellipses(ef.detect(image, objects=True), outer, 0.1)
    rims = ef.detect(image)
    is_inner = rims.parent >= 0
    assert_same_ellipses(rims[is_inner], inner, 0.1)
    assert abs(rims.cx[rims.parent[is_inner]] - rims.cx[is_inner]).max() < 0.1
    assert set(zip(is_inner.tolist(), rims.polarity, strict=True)) == {(True, "bright"), (False, "dark")}


@pytest.mark.parametrize(
    "colonies",
    [[[120 + 60 * np.cos(k), 120 + (20 + 7 * k) * np.sin(k), 6, 6, 0] for k in range(7)], [[140, 110, 8, 8, 0]]],
    ids=len,
)
def test_colonies_in_a_dish(colonies):
    image = render_ellipses([120, 120, 105, 105, 0], (240, 240), 20, 110, noise=2)
    image += render_ellipses(colonies, (240, 240), 0, 100)
    assert_same_ellipses(ef.detect(image, objects=True, max_radius=50), colonies, 0.2)


def add_hot_pixels(image):
    image[5, 5:7] = 65535, 60000


def add_scale_bar(image):
    image[185:195, 20:140] = 65535


def add_bead(image):
    image += render_ellipses([120, 188, 6, 6, 0], image.shape, 0, 50_000, dtype=np.uint16)


@pytest.mark.parametrize("objects", [False, True])
@pytest.mark.parametrize("add_outlier", [add_hot_pixels, add_scale_bar, add_bead])
def test_a_bright_outlier_hides_no_faint_object(add_outlier, objects):
    add_outlier(image := render_ellipses(GRID, (200, 240), 1000, 1200, noise=8, dtype=np.uint16))
    assert (ef.detect(image, objects=objects).iou(GRID).max(0) > 0.8).all()


@pytest.mark.parametrize("noise", [0, 3])
def test_one_small_faint_object_on_a_large_background(noise):
    expected = [401.3, 222.6, 5, 4, 0.3]
    image = render_ellipses(expected, (700, 900), 1000, 1200, noise=noise, dtype=np.uint16)
    assert_same_ellipses(ef.detect(image), expected, 0.1)


def test_nan_and_masked_pixels_are_ignored():
    image = render_ellipses(GRID, (200, 240), noise=2, dtype=np.float32)
    is_missing = render_coverage([97, 97, 9, 9, 0], image.shape) > 0
    is_missing[:, 33:37] = True
    assert_same_ellipses(ef.detect(np.where(is_missing, np.nan, image)), GRID, 0.1)
    assert_same_ellipses(ef.detect(np.ma.array(np.where(is_missing, 1e9, image), mask=is_missing)), GRID, 0.1)


@pytest.mark.parametrize("objects", [False, True])
def test_dots_of_radius_two_and_a_half(objects):
    dots = [[20 + 30 * i + 0.2 * j, 20 + 30 * j, 2.5, 2.5, 0] for i in range(5) for j in range(5)]
    image = render_ellipses(dots, (160, 160), 140, 90, 1.2, noise=2)
    assert_same_ellipses(ef.detect(image, objects=objects), dots, 0.5)


def test_large_soft_textured_objects():
    expected = [[150 + 260 * index, 160, 110, 105, index] for index in range(3)]
    texture = gaussian_filter(np.random.default_rng(0).normal(0, 1.5, (320, 820)), 2)
    intensity = gaussian_filter(render_coverage(expected, (320, 820), 2), 9) * (1 + texture)
    assert_same_ellipses(ef.detect((10 + 120 * intensity).clip(0, 255).astype(np.uint8), objects=True), expected, 4)


@pytest.mark.parametrize(("radius", "harmonic"), [(7.8, 4), (6.5, 3), (10, 5)])
def test_printed_dots_that_are_slightly_out_of_round_are_rims(radius, harmonic):
    y, x = np.indices((180, 240))
    centers = np.array([complex(30.3 + 60 * i, 29.6 + 60 * j) for i in range(4) for j in range(3)])
    offsets = x + 1j * y - centers[:, None, None]
    distance = (abs(offsets) - 0.2 * np.cos(harmonic * np.angle(offsets))).min(0) - radius
    ink, paper = gaussian_filter((0.5 - distance).clip(0, 1), 1.3), 250 - 20 * np.exp(-distance.clip(0) / 6)
    image = (paper * (1 - ink) + 8 * ink + np.random.default_rng(0).normal(0, 0.5, ink.shape)).astype(np.uint8)
    assert_same_ellipses(ef.detect(image), [[z.real, z.imag, radius, radius, 0] for z in centers], 0.5)
