"""Each function gives NumPy's result on torch tensors, and in ONNX Runtime after tracing."""

import numpy as np
import pytest
import torch
from helpers import sample_params
from numpy.testing import assert_allclose

from ellipsefit import geometry
from ellipsefit.backend import indexing
from ellipsefit.backend.arrays import get_namespace, invert_spd, make_identity
from ellipsefit.backend.onnx_graph import GraphBuilder
from ellipsefit.backend.onnx_runtime import onnxruntime
from ellipsefit.backend.traced_array import TracedArray
from ellipsefit.config import Normalization
from ellipsefit.geometry.sampling import sample_batch
from ellipsefit.geometry.uncertainty import unknowns_to_parameter_covariance
from ellipsefit.imaging import resampling
from ellipsefit.imaging.normalization import normalize_batch

PARAMS = sample_params(60, max_offset=30)
IMAGES = np.random.default_rng(0).integers(0, 256, (1, 37, 50, 3), np.uint8)


def run_in_torch(function, values, dynamic_axes):
    return function(torch.tensor(values)).numpy()


def run_in_onnx(function, values, dynamic_axes):
    dims = [None if axis in dynamic_axes else length for axis, length in enumerate(values.shape)]
    source = TracedArray(GraphBuilder(), "input", values.dtype, dims)
    result = function(source)
    model = source.builder.build_model(
        [source.to_value_info("input", [])], [(result.name, result.to_value_info("output", []))]
    )
    (output,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"input": values})
    assert all(static in (None, length) for static, length in zip(result.dims, output.shape, strict=True))
    return output


def make_covariance(params):
    return params[:, None] * params[..., None] / 100 + make_identity(5, params)


def make_groups(params):
    return indexing.make_row_indices(params) // 7


def replace_positive_rows(params):
    is_positive = params[:, 0] > 0
    return indexing.replace_rows((params,), is_positive, (-params[is_positive],))[0]


ROW_FUNCTIONS = {
    "slices": lambda params: params[1:, None, ::2][..., 0, :],
    "integer arithmetic": lambda params: (indexing.make_row_indices(params) - 20) // 7 % 3,
    "atan2": lambda params: get_namespace(params).atan2(params[:, 0], params[:, 1]) % 2,
    "reductions": lambda params: params.mean(1) * (params > 0).sum(1) + (params > 20).any(1) * params[:, 0],
    "sort": lambda params: get_namespace(params).sort(params)[indexing.argsort_descending(params[:, 1].round())],
    "sum_by_group": lambda params: indexing.sum_by_group(make_groups(params), params, 10),
    "replace_rows": replace_positive_rows,
    "invert_spd": lambda params: invert_spd(make_covariance(params)),
    "covariance": lambda params: unknowns_to_parameter_covariance(params, make_covariance(params)),
    "conics": lambda params: geometry.conic_to_params(geometry.params_to_conic(params)),
    "suppress": lambda params: geometry.suppress(params, params[:, 4], 0.3, make_groups(params) % 2, 0.8, 2.5),
}
IMAGE_FUNCTIONS = {
    "margin and padding": lambda images: resampling.pad_to_multiple(resampling.add_margin(images, 3), 32),
    "pyramid": lambda images: resampling.build_pyramid(images, 3)[-1],
    **{
        f"resize by {scale}": lambda images, scale=scale: resampling.resize_batch(images, scale)[:, :10, :14]
        for scale in (0.3, 0.5, 0.8, 1.5)
    },
}


@pytest.mark.parametrize("run", [run_in_torch, run_in_onnx])
class TestAgreementWithNumpy:
    @pytest.mark.parametrize("row_count", [60, 1, 0])
    @pytest.mark.parametrize("name", ROW_FUNCTIONS)
    def test_functions_of_rows(self, run, name, row_count):
        function, params = ROW_FUNCTIONS[name], PARAMS[:row_count]
        actual, expected = run(function, params, {0}), function(params)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert_allclose(actual, expected, atol=1e-6)

    @pytest.mark.parametrize("name", IMAGE_FUNCTIONS)
    def test_resampling_matches_opencv(self, run, name):
        function = IMAGE_FUNCTIONS[name]
        assert_allclose(run(function, IMAGES.astype(np.float32), {1, 2}), function(IMAGES), atol=1)

    def test_normalization(self, run):
        def normalize(images):
            return normalize_batch(images, Normalization())

        assert_allclose(run(normalize, IMAGES // 3, {1, 2}), normalize(IMAGES // 3), atol=1)

    def test_sampling_matches_opencv(self, run):
        def sample_points(images):
            x, y = (indexing.make_constant(PARAMS[:, axis].reshape(6, 10) + 25, images) for axis in (0, 1))
            return sample_batch(images, indexing.make_row_indices(x) * 0, x, y)

        images = IMAGES.astype(np.float32)
        assert_allclose(run(sample_points, images, {1, 2}), sample_points(images), atol=1e-2)


def test_a_traced_array_cannot_be_branched_on():
    with pytest.raises(TypeError, match="may_have_any"):
        bool(TracedArray(GraphBuilder(), "input", np.float32, ()) > 0)
