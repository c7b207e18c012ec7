from dataclasses import replace

import numpy as np
import onnx
import pytest
from helpers import load_sample_photos, make_detector, render_ellipses
from numpy.testing import assert_allclose, assert_equal

import ellipsefit as ef
from ellipsefit.config import ModelConfig
from ellipsefit.detection.networks import OnnxNetworks
from ellipsefit.geometry.strips import sample_strips
from ellipsefit.model import quantization
from ellipsefit.model.directory import Model

PARAMS = np.array([[40.3, 45.6, 24, 18, 0.5], [112.2, 50.4, 30, 22, 2.8]])
IMAGE = np.dstack([render_ellipses(PARAMS, (96, 160), noise=2)] * 3)
STRIPS = sample_strips([IMAGE[None]], np.zeros(2, int), np.add(PARAMS, [1, -1, 1, 0, 0]), np.full(2, 5.0))


@pytest.fixture(scope="module")
def float_model():
    model = Model.load("fast")
    return replace(model, config=ModelConfig({"rims": model.config.branches["rims"].with_changes(int8=False)}))


@pytest.fixture(scope="module")
def int8_model(float_model):
    return quantization.quantize_model(float_model, [IMAGE])


@pytest.mark.parametrize("graph", ["proposer", "refiner"])
def test_no_sum_of_two_products_overflows_16_bits(int8_model, graph):
    tensors = onnx.load_from_string(int8_model.files[int8_model.get_graph_files("rims")[graph]]).graph.initializer
    weights = [onnx.numpy_helper.to_array(tensor) for tensor in tensors if tensor.data_type == onnx.TensorProto.INT8]
    assert 0 < 2 * 255 * max(abs(weight.astype(int)).max() for weight in weights) <= np.iinfo(np.int16).max


def test_rewrites_change_no_output(float_model, int8_model, monkeypatch):
    for name in ("rewrite_proposer", "rewrite_refiner"):
        monkeypatch.setattr(quantization, name, lambda model: None)
    expected = OnnxNetworks(quantization.quantize_model(float_model, [IMAGE]), "rims", 1)
    actual = OnnxNetworks(int8_model, "rims", 1)
    expected_votes = expected.run_proposer(IMAGE[None], 0.02)
    assert len(expected_votes[0]) > 2
    assert_equal(actual.run_proposer(IMAGE[None], 0.02), expected_votes)
    assert_equal(actual.run_refiner(STRIPS), expected.run_refiner(STRIPS))


def test_the_int8_refiner_is_saved_and_is_close_to_the_float_one(int8_model, tmp_path):
    int8_model.save(tmp_path)
    model = Model.load(tmp_path)
    actual, expected = (OnnxNetworks(model, "rims", 1, allow_int8).run_refiner(STRIPS) for allow_int8 in (True, False))
    assert 0 < abs(actual[0] - expected[0]).max() < 0.1  # Centers, in pixels.
    assert_allclose(actual[2], expected[2], atol=0.05)  # Scores.


@pytest.mark.quality
def test_int8_detects_what_float32_does():
    actual, expected = (
        dict(enumerate(map(make_detector(int8=int8).detect, load_sample_photos()))) for int8 in (True, False)
    )
    assert ef.evaluate(actual, expected, iou=0.9).f > 0.92
