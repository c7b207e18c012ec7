import numpy as np
import pytest
from helpers import assert_same_ellipses, render_ellipses
from skimage import data

import ellipsefit as ef
from ellipsefit.config import BranchConfig
from ellipsefit.detection.options import Options
from ellipsefit.detection.pointing import detect_at_point, rank_at_point
from ellipsefit.io.frame import Frame

PARAMS = np.array([[50.3, 60.6, 30, 22, 0.5], [125.2, 30.4, 24, 9, 2.8]])
CONFIG = BranchConfig(refinement="none", threshold=0.8)


def detect(networks, image, point, config=CONFIG, **options):
    return detect_at_point([(networks, config)] * 2, [Frame(image)], Options(at=point, **options))[0]


@pytest.mark.parametrize("changes", [{}, {"scale": 0.8, "margin": 6, "levels": 1}])
def test_the_ellipse_at_the_point_is_given_once_even_under_the_threshold(networks, changes):
    image = render_ellipses(PARAMS[0], background=0, foreground=250)
    image += render_ellipses(PARAMS[1], background=0, foreground=100)
    ellipses, removed_counts = detect(networks, image, (128, 30), CONFIG.with_changes(**changes))
    assert_same_ellipses(ellipses, PARAMS[1], 1.5)
    assert ellipses.scores[0] < CONFIG.threshold and not removed_counts


def test_a_point_just_outside_gives_nothing_and_filters_are_counted_once(networks):
    image = render_ellipses(PARAMS)
    assert len(detect(networks, image, (125, 42)).ellipses) == 0
    assert detect(networks, image, (125, 30), circles=True).removed_counts == {"circles": 1}


def test_only_the_surroundings_of_the_point_are_searched(networks):
    expected = [1500.2, 1200.7, 30, 20, 1]
    assert_same_ellipses(
        detect(networks, render_ellipses(expected, (2000, 2000)), (1505, 1200)).ellipses, expected, 1.5
    )
    assert np.max(networks.tile_shapes) <= 704


@pytest.mark.parametrize(
    ("preferred", "other", "scores"),
    [
        ([100, 100, 20, 20, 0], [110, 100, 20, 20, 0], [0.6, 0.6]),
        ([100, 100, 20, 20, 0], [100, 100, 40, 40, 0], [0.6, 0.65]),
        ([100, 100, 40, 40, 0], [100, 100, 20, 20, 0], [0.9, 0.5]),
        ([100, 100, 20, 20, 0], [100, 100, 98, 98, 0], [0.4, 0.95]),
    ],
    ids=["centered", "smaller", "more confident", "not the field of view"],
)
def test_ranking(preferred, other, scores):
    ellipses = ef.Ellipses.from_params([other, preferred], scores[::-1]).with_image_size(201, 201)
    assert rank_at_point(ellipses, (100, 100)).tolist() == [1, 0]


@pytest.mark.quality
def test_coins_and_their_background():
    image = data.coins()
    for coin in ef.detect(image, objects=True)[[0, 11, 23]]:
        assert ef.detect(image, at=coin.params[0, :2] + [6, -5], top=1).iou(coin)[0, 0] > 0.8
    assert len(ef.detect(image, at=(75, 88))) == 0
    assert len(ef.detect(np.random.default_rng(0).normal(100, 5, (200, 200)), at=(90, 110))) == 0


@pytest.mark.quality
def test_the_optic_disc_comes_before_the_field_of_view():
    optic_disc = [108, 325, 52, 46, np.pi / 2]  # Read from the image by eye.
    assert ef.detect(data.retina()[::2, ::2], at=(108, 325), top=1).iou(optic_disc)[0, 0] > 0.7
