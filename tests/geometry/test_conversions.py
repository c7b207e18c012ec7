import numpy as np
import pytest
import torch
from helpers import sample_arc, sample_params
from numpy.testing import assert_allclose
from scipy.special import ellipe

from ellipsefit import geometry

PARAMS = sample_params(50)


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize(
    "params", [PARAMS, PARAMS[0], PARAMS[:0], PARAMS.reshape(5, 10, 5)], ids=["many", "single", "none", "grid"]
)
def test_round_trips(convert, params):
    source = convert(params)
    gaussian, conic = geometry.params_to_gaussian(source), geometry.params_to_conic(source)
    for result in (
        geometry.gaussian_to_params(*gaussian),
        geometry.conic_to_params(-7.5 * conic),
        geometry.conic_to_params(geometry.gaussian_to_conic(*gaussian)),
    ):
        assert type(result) is type(source)
        assert_allclose(result, params, atol=1e-8)


def test_outline_satisfies_the_conic():
    for params in PARAMS:
        points = np.column_stack([sample_arc(params), np.ones(100)])
        assert_allclose(np.einsum("pi,ij,pj->p", points, geometry.params_to_conic(params), points), 0, atol=1e-9)


def test_angle_turns_from_x_towards_y():
    _, covariance = geometry.params_to_gaussian(np.array([0, 0, 10, 2, np.pi / 6]))
    assert_allclose(covariance @ [np.sqrt(3), 1], [100 * np.sqrt(3), 100])


def test_canonical_form():
    source = np.array([[0, 0, 2, 5, 0.25], [0, 0, 5, 2, -0.25], [0, 0, 5, 2, -1e-20]])
    assert_allclose(
        geometry.canonical_params(source)[:, 2:], [[5, 2, 0.25 + np.pi / 2], [5, 2, np.pi - 0.25], [5, 2, 0]]
    )


def test_affine_map_moves_the_outline():
    matrix = np.array([[1.3, 0.4, 5], [0.2, -0.8, -3]])
    for params, transformed in zip(PARAMS, geometry.transform_params(PARAMS, matrix), strict=True):
        points = np.column_stack([sample_arc(params) @ matrix[:, :2].T + matrix[:, 2], np.ones(100)])
        assert_allclose(np.einsum("pi,ij,pj->p", points, geometry.params_to_conic(transformed), points), 0, atol=1e-8)


def test_resize_keeps_the_corner_of_the_image():
    assert_allclose(geometry.resize_params(np.array([-0.5, 0, 4, 2, 1]), 3), [-0.5, 1, 12, 6, 1])


def test_measures_against_scipy():
    params = np.vstack([PARAMS, [0, 0, 5, 5, 0], [0, 0, 1e4, 0.01, 0]])
    a, b = params[:, 2], params[:, 3]
    assert_allclose(geometry.perimeter(params), 4 * a * ellipe(1 - (b / a) ** 2), rtol=1e-10)
    assert_allclose(geometry.area(params), np.pi * a * b)
    assert_allclose(geometry.eccentricity(np.array([0, 0, 5.0, 3, 0])), 0.8)
