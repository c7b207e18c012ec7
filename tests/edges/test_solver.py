"""The edge fit on rendered edges with known parameters."""

import numpy as np
import pytest
from edge_helpers import fit_image, render_rings
from helpers import assert_same_ellipses, render_coverage, render_ellipses, sample_params
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter
from scipy.stats import norm

from ellipsefit.edges.affine import (
    affine_to_params,
    affine_to_unknowns_covariance,
    compute_rim_frame,
    params_to_affine,
)
from ellipsefit.edges.profiles import evaluate_step
from ellipsefit.edges.status import FitStatus
from ellipsefit.geometry.measures import compute_rim_distance
from ellipsefit.geometry.uncertainty import compute_unknowns_difference

PARAMS = np.array([70.3, 60.6, 40, 30, 0.5])
INITIAL = PARAMS + np.array([0.5, -0.4, 0.6, -0.3, 0.01])


def test_the_step_template_is_the_normal_cdf():
    t = np.linspace(-12, 12, 500)
    step, slope = evaluate_step(t)
    assert_allclose(step + 0.5, norm.cdf(t), atol=6e-5)
    assert_allclose(slope, norm.pdf(t), atol=1e-8)


def test_the_affine_form_describes_the_same_rim():
    params = sample_params(50)
    affine = params_to_affine(params)
    assert_allclose(affine_to_params(affine), params, atol=1e-4)
    frame = compute_rim_frame(affine)
    outside = frame.points + 0.01 * frame.normals
    assert_allclose(compute_rim_distance(params, outside[:, 0], outside[:, 1]), 0.01, atol=5e-4)


def test_the_covariance_conversion_matches_finite_differences():
    affine = params_to_affine(sample_params(20)).astype(float)
    change = np.random.default_rng(0).normal(0, 1e-5, affine.shape)
    params = affine_to_params(affine)
    expected = compute_unknowns_difference(affine_to_params(affine + change), params)
    actual = affine_to_unknowns_covariance(change[:, None] * change[..., None], params[:, 4])
    assert_allclose(actual, expected[:, None] * expected[..., None], atol=1e-13)


@pytest.mark.parametrize("blur_sigma", [0.7, 1.0, 2.5, 5.0])
@pytest.mark.parametrize(("background", "foreground"), [(60, 180), (180, 60)])
def test_a_step_is_measured_to_a_hundredth_of_a_pixel(blur_sigma, background, foreground):
    fit = fit_image(render_ellipses(PARAMS, (120, 160), background, foreground, blur_sigma, noise=0.5), INITIAL)
    assert (fit.status[0], fit.is_ridge[0], fit.coverage[0]) == (FitStatus.OK, False, pytest.approx(1, abs=0.1))
    assert_same_ellipses(affine_to_params(fit.affine), PARAMS, 0.015)
    assert fit.blur_sigma[0] == pytest.approx(np.sqrt(blur_sigma**2 + 1 / 12 + 1 / 6), rel=0.05)


@pytest.mark.parametrize("radius", [3, 5, 8])
def test_the_curvature_bias_of_a_small_disc_is_corrected(radius):
    params = [20.3, 20.6, radius, radius, 0]
    image = render_ellipses(params, (40, 40), blur=0.9, noise=0.2, dtype=np.float32)
    assert_same_ellipses(affine_to_params(fit_image(image, params).affine), params, 0.02)


@pytest.mark.parametrize("width", [1.0, 2.5, 4.0])
@pytest.mark.parametrize("initial_offset", [0, -1, 1])
def test_a_ridge_is_measured_at_its_crest_from_either_flank(width, initial_offset):
    distance = np.hypot(*(np.indices((280, 280)) - 140))
    levels = 20 + 200 * np.exp(-0.5 * ((distance - 100) / width) ** 2)
    image = np.random.default_rng(0).normal(levels, 2).round().astype(np.uint8)
    radius = 100 + initial_offset * width
    fit = fit_image(image, [140, 140, radius, radius, 0])
    assert (fit.status[0], fit.is_ridge[0]) == (FitStatus.OK, True)
    assert_same_ellipses(affine_to_params(fit.affine), [140, 140, 100, 100, 0], 0.1)


def test_an_outline_on_a_flank_does_not_move_to_a_distant_crest():
    image, (outer, _) = render_rings([40, 36])
    fit = fit_image(image, outer, max_ridge_distance=0.6)
    assert (fit.status[0], fit.is_ridge[0]) == (FitStatus.OK, False)
    assert_same_ellipses(affine_to_params(fit.affine), outer, 0.1)


@pytest.mark.parametrize(("background", "foreground"), [(20, 480), (200, -90), (-60, 400)])
def test_a_saturated_step_is_measured_where_it_would_be_without_saturation(background, foreground):
    fit = fit_image(render_ellipses(PARAMS, (120, 160), background, foreground, blur=1.5, noise=1), INITIAL)
    assert_same_ellipses(affine_to_params(fit.affine), PARAMS, 0.08)
    assert abs(affine_to_params(fit.apparent_affine)[0, 2] - PARAMS[2]) > 0.15


@pytest.mark.parametrize(("background", "foreground"), [(0, 255), (255, 30), (0, 120)])
@pytest.mark.parametrize("blur_sigma", [0, 1])
def test_a_plateau_at_the_limit_is_not_extrapolated(background, foreground, blur_sigma):
    fit = fit_image(render_ellipses(PARAMS, (120, 160), background, foreground, blur_sigma), INITIAL)
    assert fit.status[0] == FitStatus.OK
    assert_same_ellipses(affine_to_params(fit.affine), PARAMS, 0.03)


def test_missing_pixels_and_the_border_are_left_out():
    image = render_ellipses(PARAMS, (85, 160), noise=1, dtype=np.float32)
    image[50:70, 100:] = np.nan
    fit = fit_image(image, INITIAL)
    assert fit.status[0] == FitStatus.OK and 0.2 < fit.missing_fraction[0] < 0.5
    std = np.sqrt(fit.covariance[0].diagonal())
    assert (abs(fit.affine[0] - params_to_affine(PARAMS)) < 3 * std).all() and std.max() < 0.05


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1, 30_000), (1e6, 0), (1, -500)])
def test_the_intensity_scale_does_not_matter(scale, offset):
    image = render_ellipses(PARAMS, noise=1, dtype=np.float32)
    actual = fit_image(image * np.float32(scale) + np.float32(offset), INITIAL)
    assert actual.status[0] == FitStatus.OK
    assert_allclose(actual.affine, fit_image(image, INITIAL).affine, atol=2e-3)


def render_wavy_disc():
    y, x = np.indices((120, 160)) - np.array([60, 70])[:, None, None]
    alpha = (12.5 + 0.8 * np.cos(5 * np.arctan2(y, x)) - np.hypot(x, y)).clip(0, 1)
    return (60 + 120 * gaussian_filter(alpha, 0.8)).astype(np.uint8)


@pytest.mark.parametrize(
    ("image", "params", "expected"),
    [
        (np.full((120, 160), 90, np.uint8), PARAMS, FitStatus.LOW_COVERAGE),
        (render_ellipses(PARAMS), [900, 60, 40, 30, 0], FitStatus.LOW_COVERAGE),
        (render_ellipses([], noise=20), PARAMS, FitStatus.PROFILE_MISMATCH),
        (render_ellipses([70.3, 60, 1, 1, 0], blur=1, dtype=np.float32), [70.3, 60, 1.2, 1.2, 0], FitStatus.UNRESOLVED),
        (render_wavy_disc(), [70, 60, 12, 12, 0], FitStatus.IMPRECISE),
        (render_ellipses(PARAMS, blur=1.5), PARAMS + np.array([0, 0, 4, 4, 0]), FitStatus.DISPLACED),
    ],
)
def test_a_failed_fit_gives_its_reason(image, params, expected):
    assert FitStatus(fit_image(image, params).status[0]) == expected


def test_each_ellipse_is_fitted_independently_of_the_batch():
    grid = np.array([[15 + 24 * i, 15 + 24 * j, 8, 6, 0.3 * i] for i in range(18) for j in range(16)], float)
    image = np.random.default_rng(0).normal(40 + 300 * gaussian_filter(render_coverage(grid[::2], (400, 450), 3), 1), 2)
    image = image.clip(0, 255).astype(np.uint8)
    whole = fit_image(image, grid)
    assert ((whole.status == FitStatus.OK) == (np.arange(len(grid)) % 2 == 0)).all()
    for index in (0, 101, 286):
        for column, expected in zip(whole, fit_image(image, grid[index]), strict=True):
            assert_allclose(column[index], expected[0], atol=1e-4)
