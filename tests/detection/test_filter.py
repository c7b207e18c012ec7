import numpy as np
import pytest
from numpy.testing import assert_allclose

import ellipsefit as ef
from ellipsefit.detection.filter import filter_ellipses
from ellipsefit.detection.options import Options

ELLIPSES = ef.Ellipses.from_params(
    [[50, 60, 40, 30, 0.5], [130, 30, 24, 6, 2.8], [128, 90, 9, 8, 1.0], [20, 20, 12, 12, 0]],
    [0.9, 0.8, 0.7, 0.6],
    std=0.1,
    polarity=["dark", "bright", "dark", "bright"],
    ids=[0, 1, 2, 3],
)


@pytest.mark.parametrize(
    ("options", "expected_ids", "expected_counts"),
    [
        ({}, [0, 1, 2, 3], {}),
        ({"min_radius": 7}, [0, 2, 3], {"min_radius": 1}),
        ({"max_radius": 30}, [1, 2, 3], {"max_radius": 1}),
        ({"max_aspect": 1.2}, [2, 3], {"max_aspect": 2}),
        ({"circles": True}, [2, 3], {"circles": 2}),
        ({"polarity": "dark"}, [0, 2], {"polarity": 2}),
        ({"mask": np.indices((120, 160))[1] > 100}, [1, 2], {"mask": 2}),
        ({"top": 3}, [0, 1, 2], {"top": 1}),
        ({"polarity": "dark", "min_radius": 7, "top": 1}, [0], {"polarity": 2, "top": 1}),
    ],
)
def test_each_removed_ellipse_is_counted_once(options, expected_ids, expected_counts):
    ellipses, removed_counts = filter_ellipses(ELLIPSES, Options(**options))
    assert (ellipses.ids.tolist(), removed_counts) == (expected_ids, expected_counts)


def test_circles_have_the_mean_radius_and_the_limits_apply_to_it():
    circles, _ = filter_ellipses(ELLIPSES, Options(circles=True, min_radius=8.2, max_radius=8.7))
    assert_allclose(circles.params, [[128, 90, 8.5, 8.5, 0]], atol=0.02)


@pytest.mark.parametrize(
    "options",
    [
        {"min_score": 50},
        {"top": 0},
        {"max_aspect": 0.5},
        {"min_radius": 9, "max_radius": 3},
        {"max_radius": "9"},
        {"polarity": "red"},
        {"at": (1, 2, 3)},
        {"at": "center"},
        {"at": (160, 5)},
        {"at": (np.nan, 5)},
        {"mask": np.ones((50, 160), bool)},
    ],
    ids=str,
)
def test_an_invalid_option_is_named(options):
    with pytest.raises(ef.EllipseFitError, match=f"`{next(iter(options))}=`"):
        ef.detect(np.zeros((120, 160), np.uint8), **options)


@pytest.mark.parametrize(("keyword", "hint"), [("min_radus", "did you mean 'min_radius'"), ("size", "its options are")])
def test_an_unknown_keyword_is_reported_as_that_of_detect(keyword, hint):
    with pytest.raises(ef.EllipseFitError, match=rf"^detect\(\) has no keyword '{keyword}'; {hint}") as caught:
        ef.detect(np.zeros((9, 9)), **{keyword: 3})
    assert isinstance(caught.value, TypeError)
