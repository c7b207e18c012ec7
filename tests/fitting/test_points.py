import tracemalloc

import cv2
import numpy as np
import pytest
import torch
from helpers import assert_same_ellipses, render_ellipses, render_mask, sample_arc, sample_params
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter
from scipy.optimize import least_squares
from skimage.measure import find_contours

import ellipsefit as ef

EXPECTED = np.array([300, 200, 100, 60, 0.35])
METHODS = ["geometric", "direct"]


def sample_noisy_points(sigma=0.5, trials=None, seed=0, **options):
    points = sample_arc(EXPECTED, **options)
    return points + np.random.default_rng(seed).normal(
        0, sigma, points.shape if trials is None else (trials, *points.shape)
    )


def compute_arc_points(unknowns):
    """Compute the points at eccentric angles ``unknowns[5:]`` of the ellipse ``unknowns[:5]``."""
    cx, cy, a, b, theta, t = *unknowns[:5], unknowns[5:]
    return (complex(cx, cy) + np.exp(1j * theta) * (a * np.cos(t) + 1j * b * np.sin(t))).view(float)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("points", "reason"),
    [
        ([(0, 0), (1, 2), (3, 1)], "too few"),
        ([], "too few"),
        ([(k, 2 * k + 1) for k in range(10)], "collinear"),
        ([(10, 5), (11, 5), (12, 5), (13, 5), (12, 8)], "do not determine"),
        ([(x, y) for x in (100, 140) for y in range(0, 401, 50)], "no finite ellipse"),
        ([(x, x * x) for x in range(-5, 6)], "no finite ellipse"),
        (np.vstack([sample_arc(EXPECTED, 7), [np.nan, 0]]), "row 7 is NaN"),
    ],
)
def test_refusals_give_the_reason(points, reason, method):
    with pytest.raises(ef.EllipseFitError, match=reason):
        ef.fit(np.reshape(points, (-1, 2)), method=method)


@pytest.mark.parametrize("method", METHODS)
def test_a_short_rounded_arc_is_refused_or_covered(method):
    arcs = [sample_arc(EXPECTED, 40, 60, start).round() for start in np.arange(0, 6.3, 0.1)]
    ellipses = ef.fit(arcs, method=method, on_error="mask")
    ellipses = ellipses[ellipses.valid]
    assert (abs(ellipses.params - EXPECTED)[:, :4] <= 3 * ellipses.std[:, :4]).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("expected", "count"),
    [([1e6, 2e6, 3, 2, 0.52], 16), ([300, 200, 100, 99.9, 0.35], 500), ([0, 0, 1e-6, 3e-7, 2], 9), (EXPECTED, 5)],
)
def test_exact_points_give_their_parameters(expected, count, method):
    assert_allclose(ef.fit(sample_arc(expected, count), method=method).params[0], expected, rtol=1e-6, atol=1e-12)


def test_two_parallel_lines_are_refused_at_any_angle():
    rng, points = np.random.default_rng(0), np.array([(x, y) for x in (100, 140) for y in range(0, 401, 50)], float)
    batch = [(points * [rng.uniform(0.2, 2), 1]).view(complex) * np.exp(1j * rng.uniform(0, 3)) for _ in range(50)]
    assert not ef.fit(np.array(batch).view(float), on_error="mask").valid.any()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("degrees", [200, 360])
def test_a_single_set_gives_the_same_as_a_batch(method, degrees):
    batch = sample_noisy_points(trials=3, degrees=degrees)
    batched, single = ef.fit(batch, method=method)[1], ef.fit(batch[1], method=method)
    for name in ("params", "std", "residual", "coverage"):
        assert_allclose(getattr(single, name), getattr(batched, name), rtol=1e-5)


def test_one_invalid_set_in_a_batch():
    batch = sample_noisy_points(trials=4)
    batch[2, 5] = np.nan
    with pytest.raises(ef.EllipseFitError, match="set 2: row 5"):
        ef.fit(batch)
    ellipses = ef.fit(batch, on_error="mask")
    assert ellipses.valid.tolist() == [True, True, False, True]
    assert_allclose(ellipses.params[3], ef.fit(batch[3]).params[0])


@pytest.mark.parametrize("method", METHODS)
def test_ragged_lists_and_opencv_contours(method):
    expected = sample_params(12)
    sets = [sample_arc(params, 6 + 9 * k) for k, params in enumerate(expected)]
    assert_allclose(ef.fit(sets, method=method).params, expected, atol=1e-6)
    assert_allclose(ef.fit([points[:, None] for points in sets], method=method).params, expected, atol=1e-6)
    assert len(ef.fit([], method=method)) == 0


def test_geometric_fit_against_scipy():
    points, weights = sample_noisy_points(1.5, count=30, degrees=200), np.random.default_rng(1).uniform(0.2, 3, 30)
    start = np.append(EXPECTED, np.radians(np.linspace(0, 200, 30)))
    best = least_squares(
        lambda p: (compute_arc_points(p) - points.ravel()) * np.sqrt(weights).repeat(2), start, xtol=1e-14, ftol=1e-14
    )
    ellipses = ef.fit(points, weights)
    assert_allclose(ellipses.params[0], best.x[:5], atol=2e-3)
    assert ellipses.residual[0] == pytest.approx(np.sqrt(2 * best.cost / weights.sum()), rel=1e-4)
    assert ellipses.coverage[0] == pytest.approx(200 / 360, abs=0.03)


def test_direct_fit_against_opencv():
    points = sample_noisy_points(1.0, degrees=270).astype(np.float32)
    assert_same_ellipses(
        ef.fit(points, method="direct"), ef.Ellipses.from_opencv(cv2.fitEllipseDirect(points)).params, 2e-3
    )


def test_a_weight_of_zero_ignores_a_point():
    points = np.vstack([sample_arc(EXPECTED, 20), [[0, 0], [np.nan, 1]]])
    assert_same_ellipses(ef.fit(points, [1] * 20 + [0, 0]), EXPECTED)


@pytest.mark.parametrize("degrees", [120, 180, 270, 360])
def test_reaches_the_cramer_rao_bound_with_intervals_that_cover(degrees):
    sigma = 0.1 if degrees == 120 else 0.5
    unknowns = np.append(EXPECTED, np.radians(degrees) * np.arange(100) / (100 if degrees == 360 else 99))
    jacobian = np.stack(
        [(compute_arc_points(unknowns + 1e-6 * unit) - compute_arc_points(unknowns)) / 1e-6 for unit in np.eye(105)], 1
    )
    bound = sigma * np.sqrt(np.linalg.inv(jacobian.T @ jacobian).diagonal()[:5])
    ellipses = ef.fit(sample_noisy_points(sigma, 1500, degrees=degrees))
    errors = ellipses.params - EXPECTED
    assert_allclose(np.sqrt((errors**2).mean(0)), bound, rtol=0.1)
    assert_allclose((abs(errors) < 1.96 * ellipses.std).mean(0), 0.95, atol=0.02)


def test_direct_fit_has_intervals_that_cover():
    ellipses = ef.fit(sample_noisy_points(0.5, 1500, degrees=270), method="direct")
    assert_allclose((abs(ellipses.params - EXPECTED) < 1.96 * ellipses.std).mean(0), 0.95, atol=0.035)


@pytest.mark.parametrize("method", METHODS)
def test_circles(method):
    ellipses = ef.fit(
        sample_arc([5, 6, 30, 30, 0], 50, 200) + np.random.default_rng(0).normal(0, 0.1, (50, 2)),
        circle=True,
        method=method,
    )
    assert_same_ellipses(ellipses, [5, 6, 30, 30, 0], 0.1)
    assert ellipses.params[0, 2] == ellipses.params[0, 3] and ellipses.params[0, 4] == 0
    assert ellipses.std[0, 4] == np.pi and 0 < ellipses.std[0, 2] < 0.1
    assert_same_ellipses(ef.fit([(0, 1), (1, 0), (-1, 0)], circle=True, method=method), [0, 0, 1, 1, 0])


@pytest.mark.parametrize("trials", [None, 2])
def test_direct_fit_is_differentiable(trials):
    points = torch.tensor(sample_noisy_points(trials=trials, count=12), requires_grad=True)
    weights = torch.full(points.shape[:-1], 2.0, dtype=torch.float64, requires_grad=True)
    assert_allclose(ef.fit(points, method="direct").params.detach(), ef.fit(points.detach(), method="direct").params)
    assert torch.autograd.gradcheck(lambda *tensors: ef.fit(*tensors, method="direct").params, (points, weights))


def test_robust_fit_with_60_percent_outliers():
    rng = np.random.default_rng(0)
    sets = np.concatenate(
        [sample_noisy_points(trials=100, count=80), rng.uniform([150, 80], [450, 320], (100, 120, 2))], 1
    )
    ellipses = ef.fit(sets, robust=True)
    assert (abs(ellipses.params - EXPECTED)[:, :4].max(1) < 1).sum() >= 99
    assert np.mean([mask[:80].mean() for mask in ellipses.inliers]) > 0.95
    assert np.mean([mask[80:].mean() for mask in ellipses.inliers]) < 0.05
    assert_allclose(ef.fit(sets[3], robust=True).params, ellipses.params[3:4])


def test_robust_fit_refuses_a_cloud():
    with pytest.raises(ef.EllipseFitError, match="no ellipse stands out"):
        ef.fit(np.random.default_rng(0).uniform(0, 100, (200, 2)), robust=True)


@pytest.mark.parametrize("options", [{}, {"method": "direct"}, {"robust": True}])
def test_a_million_points(options):
    points = sample_noisy_points(count=1_000_000)
    tracemalloc.start()
    ellipses = ef.fit(points, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same_ellipses(ellipses, EXPECTED, 0.02)
    assert peak < 30 * points.nbytes


def compute_coverage(ellipses, expected):
    return (abs(ellipses.params - expected)[ellipses.valid, :4] <= 1.96 * ellipses.std[ellipses.valid, :4]).mean(0)


def sample_traced_params(count):
    return sample_params(count, max_offset=1) * [1, 1, 0.5, 0.5, 1] + [40, 40, 14, 10, 0]


@pytest.mark.parametrize("method", ["geometric", "direct"])
@pytest.mark.parametrize("fraction", [1, 0.6])
def test_intervals_cover_on_contours_with_correlated_noise(method, fraction):
    expected, rng = sample_traced_params(80), np.random.default_rng(0)
    fields = (
        render_ellipses(params, (80, 80), 0, 1, 1, dtype=float) + gaussian_filter(rng.normal(0, 0.2, (80, 80)), 2)
        for params in expected
    )
    contours = [max(find_contours(field, 0.5), key=len)[:, ::-1] for field in fields]
    assert (
        compute_coverage(
            ef.fit([contour[: int(fraction * len(contour))] for contour in contours], method=method), expected
        ).min()
        >= 0.87
    )


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("approximation", [cv2.CHAIN_APPROX_NONE, cv2.CHAIN_APPROX_SIMPLE])
def test_intervals_cover_on_chains_of_pixels(robust, approximation):
    expected = sample_traced_params(40)
    expected[:, 2:4] *= np.linspace(0.3, 1, 40)[:, None]
    masks = (render_mask(params, (80, 80)).astype(np.uint8) for params in expected)
    ellipses = ef.fit([cv2.findContours(mask, cv2.RETR_EXTERNAL, approximation)[0][0] for mask in masks], robust=robust)
    assert compute_coverage(ellipses, expected).min() >= 0.87 and ellipses.std[:, :4].min() > 0.01


@pytest.mark.parametrize("start", [-1, 0.5])
def test_short_noisy_arcs_that_are_accepted_are_covered(start):
    expected = [0, 0, 100, 60, 0.3]
    ellipses = ef.fit(
        sample_arc(expected, 100, 120, start) + np.random.default_rng(0).normal(0, 2, (800, 100, 2)), on_error="mask"
    )
    assert 0.05 < ellipses.valid.mean() < 0.5 and compute_coverage(ellipses, expected).min() >= 0.85


def test_eight_key_points_with_one_outlier():
    expected = [100, 80, 20, 16, 0.5]
    points = sample_arc(expected, 8) + np.random.default_rng(0).normal(0, 0.1, (20, 8, 2))
    points[:, 0] += [15, -12]
    ellipses = ef.fit(points, robust=True)
    assert abs(ellipses.params - expected)[:, :4].max() < 1 and not any(mask[0] for mask in ellipses.inliers)


def test_masked_points_are_ignored():
    expected, points = [9, 8, 30, 20, 1], np.ma.array(sample_arc([9, 8, 30, 20, 1], 40))
    points[:5] = 999
    points[:5, 1] = np.ma.masked
    for argument in (points, [points], points[None]):
        assert_same_ellipses(ef.fit(argument), expected)


@pytest.mark.parametrize("options", [{}, {"method": "direct"}, {"circle": True}])
def test_a_filled_region_is_refused(options):
    with pytest.raises(ef.EllipseFitError, match="fit_mask"):
        ef.fit(np.argwhere(render_mask([80, 60, 40, 25, 0.5], (120, 160)))[:, ::-1], **options)


@pytest.mark.parametrize("units", [(1, 1e5), (1e-8, 1), (3e3, 1)])
def test_axes_in_very_different_units(units):
    params = [2, 1, 1.2, 0.8, 0.7]
    expected = ef.Ellipses.from_params(params).transform(np.diag([*units, 1]))
    assert_allclose(ef.fit(sample_arc(params, 40) * units).params, expected.params, rtol=1e-6)
