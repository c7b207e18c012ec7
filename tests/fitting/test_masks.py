import numpy as np
import pytest
from helpers import assert_same_ellipses, render_ellipses, render_mask, save_image
from skimage import data
from skimage.measure import regionprops

import ellipsefit as ef

FIRST, SECOND = [30.3, 40.6, 22, 12, 0.52], [90.5, 30.2, 15, 9, 2.2]
LABELS = 7 * render_mask(FIRST, (80, 120)) + 300 * render_mask(SECOND, (80, 120))


def test_a_small_mask_keeps_its_area():
    assert ef.fit_mask(render_mask([50, 50, 8, 5, 0.52], (100, 100))).area[0] == pytest.approx(np.pi * 40, rel=0.03)


def test_instances_against_regionprops():
    ellipses = ef.fit_mask(LABELS)
    assert ellipses.ids.tolist() == [7, 300]
    assert_same_ellipses(ellipses, ef.Ellipses.from_regionprops(regionprops(LABELS)).params)


def test_binary_color_and_file_masks(tmp_path):
    color = np.dstack([LABELS == 7, LABELS == 300, 0 * LABELS]).astype(np.uint8) * 255
    for mask in (LABELS > 0, LABELS.astype(float), color, save_image(tmp_path / "mask.png", LABELS.astype(np.uint16))):
        assert_same_ellipses(ef.fit_mask(mask), [FIRST, SECOND], 0.2)
    assert len(ef.fit_mask(np.zeros((5, 5), int))) == 0


def test_an_outline_is_fitted_along_its_centerline():
    outer, inner = (render_mask(np.add(FIRST, [0, 0, offset, offset, 0]), (80, 120)) for offset in (1, -1))
    assert_same_ellipses(ef.fit_mask(outer & ~inner), FIRST, 0.2)


def test_an_object_cut_by_the_border():
    expected = [8.4, 40.2, 30, 20, 0.52]
    ellipses = ef.fit_mask(render_mask(expected, (80, 120)))
    assert_same_ellipses(ellipses, expected, 0.7)
    assert 0.5 < ellipses.coverage[0] < 0.7
    assert ef.fit_mask(render_mask(expected, (80, 120)), complete=False).params[0, 0] > 14


def test_no_bias_and_intervals_that_cover():
    rng = np.random.default_rng(0)
    expected = np.column_stack(
        [rng.uniform(29, 31, (300, 2)), rng.uniform(14, 26, 300), rng.uniform(6, 12, 300), rng.uniform(0.2, 2.9, 300)]
    )
    ellipses = ef.Ellipses.concatenate([ef.fit_mask(render_mask(params, (60, 60))) for params in expected])
    assert abs((ellipses.params - expected).mean(0)).max() < 0.02
    assert 0.9 < (abs(ellipses.params - expected) < 1.96 * ellipses.std).mean() < 0.98


@pytest.mark.parametrize("mask", [np.full((4, 4), 0.3), -np.ones((4, 4), int), np.zeros(4), np.full((4, 4), np.nan)])
def test_an_invalid_mask_is_refused(mask):
    with pytest.raises(ef.EllipseFitError, match="mask"):
        ef.fit_mask(mask)


def test_a_smoothed_mask_is_one_object():
    assert_same_ellipses(ef.fit_mask(render_ellipses(FIRST, (80, 120), 0, 255)), FIRST, 0.15)


def test_distant_objects_of_one_class_stay_apart():
    third = [100.2, 65.4, 9, 7, 1]
    ellipses = ef.fit_mask(LABELS + 7 * render_mask(third, (80, 120)))
    assert_same_ellipses(ellipses, [FIRST, SECOND, third], 0.25)
    assert ellipses.ids.tolist() == [7, 7, 300]


def test_an_inverted_mask_is_refused():
    with pytest.raises(ef.EllipseFitError, match="invert"):
        ef.fit_mask(LABELS == 0)


def test_a_partly_occluded_shape_is_completed_with_its_true_coverage():
    expected = [100, 80, 40, 32, 0]
    mask = render_mask(expected, (160, 200))
    mask[:64] = False  # Half of b above the center, which hides 120 degrees.
    ellipses = ef.fit_mask(mask)
    assert_same_ellipses(ellipses, expected, 0.3)
    assert ellipses.coverage[0] == pytest.approx(2 / 3, abs=0.03)


@pytest.mark.parametrize("photo", [data.coins(), data.astronaut(), data.clock()])
def test_a_photo_is_refused(photo):
    with pytest.raises(ef.EllipseFitError, match="photo, not a mask"):
        ef.fit_mask(photo)
