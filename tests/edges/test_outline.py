"""Rim profiles, and the roundness, coverage and residual that summarize them."""

import numpy as np
import pytest
from edge_helpers import measure_image
from helpers import assert_same_ellipses, render_coverage, render_ellipses
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter

import ellipsefit as ef

DISC, SHAPE = [150, 150, 120, 120, 0], (300, 300)


def render_backlit(alpha):
    return (230 - 200 * gaussian_filter(alpha, 0.8)).round().astype(np.uint8)


def test_an_intact_rim_is_round():
    result = measure_image(render_backlit(render_coverage(DISC, SHAPE, 4)), DISC)
    assert result.roundness[0] < 0.2 and result.residual[0] < 0.05 and result.coverage[0] == 1


@pytest.mark.parametrize("theta", [0, 1])
def test_a_chip_and_a_burr_are_measured_without_moving_the_ellipse(theta):
    chip, burr = (render_coverage(params, SHAPE, 3) for params in ([275, 150, 25, 25, 0], [150, 270, 6, 6, 0]))
    image = render_backlit(np.maximum(render_coverage(DISC, SHAPE, 4) * (1 - chip), burr))
    result = measure_image(image, DISC)
    assert_same_ellipses(result, DISC, 0.05)
    assert 0.88 < result.coverage[0] < 0.95

    ellipses = ef.Ellipses.of([*DISC[:4], theta])
    (profile,) = ef.rim_profile(image, ellipses)
    assert (np.nanmin(profile), np.nanmax(profile)) == pytest.approx((-20, 6), abs=0.5)
    assert ellipses.outline(len(profile))[0, np.nanargmin(profile)] == pytest.approx([270, 150], abs=3)
    assert result.roundness[0] == pytest.approx(26, abs=0.7)
    assert result.residual[0] == pytest.approx(np.sqrt(np.nanmean(profile**2)), rel=0.05)


def test_a_harmonic_is_traced_in_phase():
    y, x = np.indices((120, 120)) - 60
    image = render_backlit((40.5 + 0.3 * np.cos(4 * np.arctan2(y, x)) - np.hypot(x, y)).clip(0, 1))
    (profile,) = ef.rim_profile(image, [60, 60, 40, 40, 0])
    assert_allclose(profile, 0.3 * np.cos(4 * np.linspace(0, 2 * np.pi, len(profile), endpoint=False)), atol=0.07)


def test_a_touching_neighbor_is_not_a_burr():
    params = [[60, 60, 40, 40, 0], [138, 60, 40, 40, 0]]
    assert measure_image(render_ellipses(params, (120, 200), noise=1), params).roundness.max() < 1.5


def test_ovality_counts_only_about_a_circle():
    params = [70, 60, 41, 39, 0.4]
    image = render_ellipses(params, noise=0.5)
    assert measure_image(image, params).roundness[0] < 0.15
    assert measure_image(image, params, about_circle=True).roundness[0] == pytest.approx(2, abs=0.1)


def test_saturation_does_not_offset_the_profile():
    params = [70, 60, 40, 30, 0.4]
    assert abs(ef.rim_profile(render_ellipses(params, (120, 160), 20, 480, 1.5), params, gamma=1)).max() < 0.15


def test_the_profile_is_nan_without_an_edge():
    params = np.array([[70, 60, 40, 30, 0], [np.nan] * 5, [70, 60, 10, 10, 0], [70, 60, 40, 30, 0]])
    image = render_ellipses(params[0], (80, 160))
    profiles = ef.rim_profile(image, ef.Ellipses(params))
    assert profiles.shape == (4, 256) and np.isnan(profiles[1:3]).all()
    assert_allclose(profiles[0], profiles[3])
    y = ef.Ellipses(params[:1]).outline(256)[0, :, 1]
    assert np.isnan(profiles[0, y > 80]).all() and np.isfinite(profiles[0, y < 74]).all()
    assert ef.rim_profile(image, ef.Ellipses.empty()).shape == (0, 256)
