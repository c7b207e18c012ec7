"""Coverage of the confidence intervals, on the images of benchmarks/error_bars.py."""

from functools import cache

import numpy as np
import pytest
from edge_helpers import IMAGING_MODELS, get_std, make_inputs, measure_image
from helpers import assert_same_ellipses, render_coverage, render_ellipses
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter

from ellipsefit.config import BranchConfig
from ellipsefit.detection.measure import measure_rows
from ellipsefit.geometry.uncertainty import Z_95

PARAMS = np.array([70.3, 60.6, 40, 30, 0.5])


@cache
def run_trials(name):
    """Return the errors and the standard errors (2, N, 2, 2) of center and axes: without and with the true gamma."""
    model, rng = IMAGING_MODELS[name], np.random.default_rng(1)
    trial_count = 30 if model.semi_major < 50 else 12 if model.semi_major < 200 else 5
    images, params = zip(*(model.render_image(rng) for _ in range(trial_count)), strict=True)
    initial = params + rng.normal(0, [0.2, 0.2, 0.2, 0.2, 0.005], (trial_count, 5))
    results = [
        measure_rows(*make_inputs(images, initial, range(trial_count), gamma), BranchConfig())
        for gamma in (None, model.gamma)
    ]
    assert all((result.params != initial).all() for result in results)
    errors, stds = [result.params - params for result in results], [get_std(result) for result in results]
    return tuple(np.array(values)[..., :4].reshape(2, -1, 2, 2) for values in (errors, stds))


@pytest.mark.parametrize("name", IMAGING_MODELS)
def test_intervals_cover_with_and_without_gamma(name):
    errors, stds = run_trials(name)
    assert (abs(errors) <= Z_95 * stds).mean((1, 3)).min() >= 0.8


def test_the_coverage_over_all_images_is_nominal():
    is_covered = np.hstack([abs(errors) <= Z_95 * stds for errors, stds in map(run_trials, IMAGING_MODELS)])
    assert is_covered.mean((1, 3)).min() >= 0.93


@pytest.mark.parametrize(
    ("name", "max_rmse"),
    [
        ("linear", 0.01),
        ("sRGB, dark on bright", 0.02),
        ("sRGB, bright on dark", 0.02),
        ("clipped whites", 0.05),
        ("sRGB, clipped, uneven", 0.04),
        ("uneven light", 0.02),
        ("blur 8", 0.05),
    ],
)
def test_a_known_gamma_gives_exact_axes_and_tight_intervals(name, max_rmse):
    errors, stds = (values[1] for values in run_trials(name))
    rmse = np.sqrt((errors**2).mean((0, 2)))
    assert rmse[1] < max_rmse and (np.median(stds, (0, 2)) < 3 * rmse).all()


def test_the_axis_error_reflects_what_is_known_of_the_tone_curve():
    image = (255 * render_ellipses(PARAMS, (120, 160), 0.05, 0.8, 1.5, dtype=float) ** 0.5).round().astype(np.uint8)
    given, declared, unknown = (
        measure_image(image, PARAMS, *gammas) for gammas in ((2, None), (None, 2), (None, None))
    )
    assert_same_ellipses(given, PARAMS, 0.02)
    assert_allclose(declared.params, given.params)
    assert 0.3 < unknown.params[0, 2] - PARAMS[2] < Z_95 * get_std(unknown)[0, 2]
    assert get_std(given)[0, 2] < 0.01 < get_std(declared)[0, 2] < get_std(unknown)[0, 2] / 2
    assert_allclose(measure_image(image, PARAMS, 1, 2).params, unknown.params)


@pytest.mark.parametrize(("degrees", "is_fitted"), [(200, True), (146, True), (60, False)])
def test_a_short_arc_has_intervals_that_hold(degrees, is_fitted):
    params = np.array([150.3, 130.2, 100.4, 100.4, 0])
    is_occluded = np.arange(260)[:, None] > 130 - 100 * np.cos(np.radians(degrees / 2))
    alpha = gaussian_filter(np.maximum(render_coverage(params, (260, 300)), is_occluded), 0.8)
    image = np.random.default_rng(0).normal(220 - 180 * alpha, 2).round().astype(np.uint8)
    result = measure_image(image, initial := params + np.array([0.3, 0.3, 0.4, 0, 0]))
    assert (result.params != initial).any() == is_fitted
    assert (abs(result.params - params)[:, :4] < 3 * get_std(result)[:, :4]).all()


def test_label_error_and_scale_widen_only_fitted_rims():
    image, params = render_ellipses(PARAMS, noise=1), [PARAMS, [140, 100, 9, 9, 0]]
    plain = get_std(measure_image(image, params))
    labeled = get_std(measure_image(image, params, label_error=(0.1,) * 5))
    scaled = get_std(measure_image(image, params, edge_std_scale=(3.0,) * 5))
    assert_allclose(labeled[0] ** 2, plain[0] ** 2 + 0.01 * np.sqrt(40 * 30), rtol=1e-3)
    assert_allclose(scaled[0], 3 * plain[0], rtol=1e-5)
    assert_allclose([labeled[1], scaled[1]], [plain[1], plain[1]])
