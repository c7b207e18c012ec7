import json
import shutil

import numpy as np
import onnx
import pytest
from helpers import ROOT, assert_same_ellipses, load_sample_photos, make_detector, render_ellipses
from numpy.testing import assert_allclose

import ellipsefit as ef
from ellipsefit.backend.onnx_runtime import onnxruntime
from ellipsefit.detection.export import export_pipeline


def create_session(graph):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # It takes seconds.
    return onnxruntime.InferenceSession(graph, options)


def run_graph(session, image):
    feed = {"image": np.dstack([image] * 3) if image.ndim == 2 else image}
    params, scores, std = session.run(["params", "scores", "std"], feed)
    return ef.Ellipses.from_params(params, scores, std=std)


@pytest.mark.parametrize("objects", [False, True])
def test_the_graph_gives_the_ellipses_and_errors_of_detect(objects):
    detector = make_detector(int8=False, strips={"max_step_semi_major": 16})
    graph = export_pipeline(detector.model, objects)
    onnx.checker.check_model(graph)
    session = create_session(graph)
    small = [[40.3, 50.6, 30, 22, 0.5], [130.2, 30.4, 20, 12, 2.8], [128.7, 90.1, 9, 8, 1.0]]
    rendered = [render_ellipses(small, (123, 161), noise=2), render_ellipses([300.2, 251, 230, 170, 1], (500, 610))]
    for image in [*rendered, load_sample_photos()[0]]:
        actual, expected = run_graph(session, image), detector.detect(image, objects=objects)
        assert len(expected) and (np.diff(actual.scores) <= 0).all()
        assert_same_ellipses(actual, expected.params, 0.05)
        actual = actual[expected.iou(actual).argmax(1)]
        assert_allclose(actual.scores, expected.scores, atol=0.005)
        assert_allclose(actual.std[:, :4], expected.std[:, :4], rtol=0.1, atol=0.002)
    for shape in ((9, 40), (1, 1)):
        assert len(run_graph(session, np.zeros(shape, np.uint8))) == 0


def test_a_released_model_exports_with_its_scale_and_classes(cli, tmp_path):
    released = ROOT / "tests" / "released" / "0.1.0"
    directory = shutil.copytree(released / "model", tmp_path / "model")
    shutil.copyfile(released / "scaled-config.json", directory / "config.json")
    assert cli("export", directory, tmp_path / "m.onnx").code == 0
    session, image = create_session(tmp_path / "m.onnx"), ef.read_image(released / "images" / "coins.png")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["coin"]
    expected = ef.Detector.load(directory).detect(image)
    assert len(expected)
    assert_same_ellipses(run_graph(session, image), expected.params, 0.1)
