"""The measure step: which rims it adds, moves, merges and keeps, on each kind of array."""

import numpy as np
import onnxruntime
import pytest
import torch
from edge_helpers import NETWORK_STD, get_std, make_inputs, measure_image, render_rings
from helpers import assert_same_ellipses, render_ellipses
from numpy.testing import assert_allclose, assert_array_equal

import ellipsefit as ef
from ellipsefit.backend.onnx_graph import GraphBuilder
from ellipsefit.backend.traced_array import TracedArray
from ellipsefit.config import BranchConfig
from ellipsefit.detection.detections import Detections
from ellipsefit.detection.measure import measure_edges, measure_existing_edges

PARAMS = np.array([70.3, 60.6, 40, 30, 0.5])
RADIAL = np.array([0, 0, 1, 1, 0])


@pytest.mark.parametrize(("outer", "inner"), [(60, 54), (160, 155), (200, 188), (400, 394)])
@pytest.mark.parametrize("position", [0, 0.5, 1])
def test_both_walls_of_a_tube_are_found_from_one_rim(outer, inner, position):
    image, walls = render_rings([outer, inner])
    initial = walls[0] + position * (walls[1] - walls[0]) + np.array([0.003 * outer, 0, 0, 0, 0])
    result = measure_image(image, initial, concentric_edges=True)
    assert_same_ellipses(result, walls, 0.1)
    assert_array_equal(result.scores, 0.9)


def test_concentric_rings_are_followed_beyond_one_search_radius():
    image, rings = render_rings(range(100, 220, 10))
    assert_same_ellipses(measure_image(image, rings[[0, -1]], concentric_edges=True), rings, 0.05)


def test_a_thin_line_stays_one_rim():
    image, walls = render_rings([101, 99])
    assert_same_ellipses(measure_image(image, walls.mean(0), concentric_edges=True), walls.mean(0), 0.05)


def test_two_detections_of_one_edge_are_merged_within_an_image_and_class():
    image = render_ellipses(PARAMS, noise=1)
    batch, detections = make_inputs([image, image], [PARAMS + 0.2 * k * RADIAL for k in range(4)], [0, 0, 0, 1])
    result = measure_edges(batch, detections._replace(class_index=np.array([0, 0, 1, 0])), BranchConfig())
    assert_array_equal(result.scores, detections.scores[[0, 2, 3]])


def render_droplets(wall_fractions):
    outer = np.array([[45 + 90 * k, 50, 34 + k, 32 + k, 0] for k in range(len(wall_fractions))], float)
    inner = outer - np.multiply(wall_fractions, outer[:, 2])[:, None] * RADIAL
    shape = 100, 90 * len(outer)
    levels = render_ellipses(outer, shape, 120, 40, noise=2, dtype=float) + render_ellipses(inner, shape, 0, 170)
    return levels.astype(np.uint8), outer, inner


@pytest.mark.parametrize(
    ("on_inner", "expect_outer"),
    [([0, 2, 3], True), ([1, 2, 4, 5, 6], True), (range(1, 7), False), (range(7), False)],
)
def test_objects_take_the_same_edge_of_walls_of_any_thickness(on_inner, expect_outer):
    image, outer, inner = render_droplets(np.linspace(0.14, 0.21, 7))
    initial = np.where(np.isin(range(7), on_inner)[:, None], inner, outer)
    result = measure_image(image, initial, edge_consistency=True, rim_votes=False)
    assert_same_ellipses(result, outer if expect_outer else inner, 0.1)


def test_a_few_objects_do_not_move_each_other():
    image, outer, inner = render_droplets([0.15] * 4)
    initial = np.vstack([outer[:3], inner[3:]])
    assert_same_ellipses(measure_image(image, initial, edge_consistency=True, rim_votes=False), initial, 0.1)


def test_the_networks_ellipse_is_kept_where_the_fit_is_no_better():
    image = render_ellipses(PARAMS, noise=1)
    image[:, 85:] = 60
    batch, detections = make_inputs([image], [PARAMS + 0.3 * RADIAL])
    assert_same_ellipses(measure_edges(batch, detections, BranchConfig()), PARAMS, 0.1)
    for changes in ({"coverage": np.ones(1)}, {"covariance": 1e-6 * detections.covariance}):
        assert_array_equal(
            measure_edges(batch, detections._replace(**changes), BranchConfig()).params, detections.params
        )


def test_a_soft_rim_without_a_fit_gets_wider_errors():
    params = [70, 60, 9, 9, 0]
    result = measure_image(render_ellipses(params, blur=6, dtype=np.float32), params)
    assert_array_equal(result.params[0], params)
    assert get_std(result)[0, 2] > 2 * NETWORK_STD


def test_existing_edges_are_scored_by_their_coverage():
    batch, detections = make_inputs([render_ellipses(PARAMS, noise=1)], [PARAMS, PARAMS + 8 * RADIAL])
    result = measure_existing_edges(batch, detections, BranchConfig())
    assert_allclose(result.scores, [1, 0], atol=0.1)
    assert_array_equal(result.params[1], detections.params[1])


def make_mixed_inputs(gamma):
    """Make an RGB image with a tube, a saturated ellipse and droplets, and detections on them and on nothing."""
    droplets, outer, inner = render_droplets([0.15] * 6)
    tube, walls = render_rings([60, 54])
    saturated = render_ellipses([300, 80, 40, 30, 0.5], (160, 540), 40, 480, 1.5, noise=1)
    saturated[:, :160] = tube
    image = np.dstack([np.vstack([saturated, droplets])] * 3)
    if gamma == "srgb":
        image = (255 * (1.055 * (image / 255) ** (1 / 2.4) - 0.055)).round().clip(0).astype(np.uint8)
    objects = np.vstack([outer[:4], inner[4:]]) + np.array([0, 160, 0, 0, 0])
    return make_inputs([image], [walls[0], [300, 80, 40.5, 30.5, 0.5], [450, 80, 20, 10, 0], *objects], gamma=gamma)


def assert_same_detections(actual, expected):
    assert_allclose(actual.params[:, :4], expected.params[:, :4], atol=2e-3)
    assert_allclose(get_std(actual), get_std(expected), rtol=0.03)
    for name in ("scores", "coverage", "residual", "roundness"):
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=0.02)


@pytest.mark.parametrize("gamma", [None, "srgb"])
def test_torch_gives_the_results_of_numpy(gamma):
    batch, detections = make_mixed_inputs(gamma)
    config = BranchConfig(concentric_edges=True, edge_consistency=True)
    tensors = Detections(*map(torch.from_numpy, detections))
    actual = measure_edges(batch._replace(pixels=torch.from_numpy(batch.pixels)), tensors, config)
    assert_same_detections(Detections(*(column.numpy() for column in actual)), measure_edges(batch, detections, config))


def test_the_traced_graph_gives_the_results_of_numpy_for_any_row_count():
    batch, detections = make_mixed_inputs(None)
    config, builder = BranchConfig(concentric_edges=True, edge_consistency=True), GraphBuilder()
    pixels = TracedArray(builder, "pixels", np.uint8, (1, None, None, 3))
    rows = [TracedArray(builder, name, x.dtype, (None, *x.shape[1:])) for name, x in detections._asdict().items()]
    outputs = measure_edges(batch._replace(pixels=pixels), Detections(*rows), config)
    model = builder.build_model(
        [pixels.to_value_info("pixels", ["B", "H", "W"]), *(row.to_value_info(row.name, ["N"]) for row in rows)],
        [(column.name, column.to_value_info(f"output{index}", ["M"])) for index, column in enumerate(outputs)],
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for row_count in (0, 1, len(detections.params)):
        subset = Detections(*(column[:row_count] for column in detections))
        actual = Detections(*session.run(None, {"pixels": batch.pixels, **subset._asdict()}))
        assert_same_detections(actual, measure_edges(batch, subset, config))
    assert len(actual.params) > len(detections.params)


@pytest.mark.quality
@pytest.mark.parametrize("radii", [(60, 54), (200, 195), (700, 694), range(10, 510, 10)])
def test_the_shipped_model_detects_every_concentric_edge(radii):
    image, rings = render_rings(radii)
    assert_same_ellipses(ef.detect(image), rings, 0.15)
    assert_same_ellipses(ef.refine(image, rings), rings, 0.15)
