"""`detect` and `refine` with real networks, on images so plain that any usable weights handle them."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import assert_same_ellipses, make_detector, parse_rows, render_ellipses, run_python, save_image
from numpy.testing import assert_allclose, assert_array_equal

import ellipsefit as ef

PARAMS = np.array([[50.3, 60.6, 40, 30, 0.5], [130.2, 30.4, 24, 6, 2.8], [128.7, 90.1, 9, 8, 1.0]])
IMAGE = render_ellipses(PARAMS)


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((100, 130), np.uint8),
        np.full((48, 64, 3), 255, np.uint8),
        np.full((90, 70), 0.5),
        np.zeros((1, 1), np.uint8),
        np.zeros((3, 5000), np.uint16),
    ],
    ids=lambda image: str(image.shape),
)
def test_a_constant_image_gives_nothing(image):
    for ellipses in (ef.detect(image), ef.detect(image, at=(0, 0))):
        assert ellipses.params.shape == ellipses.std.shape == (0, 5)


def test_refine_snaps_rough_ellipses_in_order():
    perturbed = PARAMS * [1, 1, 1.12, 0.92, 1] + [1, -1, 0, 0, 0.03]
    rough = ef.Ellipses.from_params([*perturbed[::-1], [200, 60, 20, 10, 0]], classes=list("abcd"))
    refined = ef.refine(render_ellipses(PARAMS, (120, 240)), rough)
    assert_allclose(refined.params[2::-1], PARAMS, atol=0.1)
    assert refined.classes.tolist() == list("abcd")
    assert_array_equal(refined.params[3], rough.params[3])
    assert refined.scores[3] == 0
    assert not ef.refine(np.zeros((99, 99)), [[50, 50, a, 3, 1] for a in range(3, 12)]).scores.any()
    assert len(ef.refine(IMAGE, ef.Ellipses.empty())) == 0


def test_refine_works_for_a_model_without_a_refiner():
    rough = PARAMS * [1, 1, 1.1, 0.9, 1]
    refined = make_detector(refinement="none", scale=0.3).refine(IMAGE, rough)
    assert_array_equal(refined.params, ef.refine(IMAGE, rough).params)


def test_threads_share_one_detector():
    images = [np.roll(IMAGE, index, 1)[: 112 + index] for index in range(8)]
    with ThreadPoolExecutor(4) as pool:
        for ellipses, image in zip(pool.map(ef.detect, images), images, strict=True):
            assert len(ellipses) == 3
            assert_array_equal(ellipses.params, ef.detect(image).params)


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))],
)
def test_torch_agrees_with_onnx_runtime(device):
    reference = make_detector(int8=False, strips={"max_step_semi_major": 16})
    detector = ef.Detector(reference.model, torch.device(device))
    images = [render_ellipses(PARAMS[:count], noise=2, seed=count) for count in (3, 0, 1, 2)]
    images += [image.astype(np.uint16) * 99 for image in images[:2]]
    for actual, expected in zip(detector.detect_many(images), map(reference.detect, images), strict=True):
        assert_same_ellipses(actual, expected.params, 0.005)
        assert_allclose(actual.scores, expected.scores, atol=0.005)
        assert_allclose(actual.std, expected.std, rtol=0.05)
        assert_array_equal(actual.polarity, expected.polarity)
    assert_same_ellipses(detector.refine(images[0], PARAMS * [1, 1, 1.1, 1.1, 1]), PARAMS, 0.1)
    assert_same_ellipses(detector.detect(images[0], at=(55, 60), top=1), PARAMS[0], 0.1)


@pytest.mark.parametrize(("setting", "expected"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_onnx_runtime_loads_unless_the_user_has_set_it(setting, expected):
    # The import is intercepted, so ONNX Runtime itself never starts with its telemetry on.
    script = """
import os, sys
class Interceptor:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)
sys.meta_path.insert(0, Interceptor())
import ellipsefit as ef
ef.Detector.load()
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert run_python("-c", script, env=environment | setting).stdout == f"{expected}\n"


def test_detecting_fitting_and_drawing_do_not_import_torch(tmp_path):
    script = (
        "import sys, ellipsefit as ef; ellipses = ef.detect(sys.argv[1]);"
        "ef.draw(sys.argv[1], ef.fit(ellipses.outline())); print(len(ellipses), 'torch' in sys.modules)"
    )
    assert run_python("-c", script, save_image(tmp_path / "a.png", IMAGE)).stdout == "3 False\n"


def test_polarity_border_circles_and_mask(cli, tmp_path):
    dark, bright, cut = [40, 40, 22, 21, 0], [110, 70, 25, 15, 0.5], [150, 20, 18, 18, 0]
    image = render_ellipses(dark, background=120, foreground=30)
    image += render_ellipses([bright, cut], background=0, foreground=100)
    assert_same_ellipses(ef.detect(image, polarity="dark"), dark, 0.1)
    ellipses = ef.detect(image, polarity="bright")
    assert_same_ellipses(ellipses[ellipses.at_border], cut, 0.1)
    assert_same_ellipses(ef.detect(image, circles=True), [[40, 40, 21.5, 21.5, 0], cut], 0.1)
    mask = save_image(tmp_path / "mask.png", np.indices(image.shape)[0] > 60)
    options = "--objects", "--polarity", "bright", "--gamma", "1", "--mask", mask
    (row,) = parse_rows(cli("detect", save_image(tmp_path / "a.png", image), *options).out)
    assert (round(float(row["cx"])), row["polarity"], row["at_border"], row["parent"]) == (110, "bright", "False", "")


def test_roundness_is_about_a_circle_when_circles_are_requested():
    image = render_ellipses([80, 60, 44, 41, 0.5], noise=1)
    assert ef.detect(image).roundness[0] < 0.3
    assert ef.detect(image, circles=True).roundness[0] == pytest.approx(44 - 41, abs=0.2)


@pytest.mark.parametrize("color", [0, 128, 255])
def test_a_shape_in_the_alpha_channel_alone(color):
    alpha = render_ellipses(PARAMS[0], background=0, foreground=255)
    assert_same_ellipses(ef.detect(np.dstack([np.full((120, 160, 3), color, np.uint8), alpha])), PARAMS[0], 0.05)


def test_arrays_are_accepted_as_ellipses():
    assert_same_ellipses(ef.refine(IMAGE, PARAMS), PARAMS, 0.1)
    assert_array_equal(ef.draw(IMAGE, PARAMS), ef.draw(IMAGE, ef.Ellipses.from_params(PARAMS)))
    assert ef.evaluate({"a": PARAMS}, {"a": PARAMS.tolist()}).f == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda image, ellipses: ef.draw(ellipses, image),
        lambda image, ellipses: ef.plot(ellipses, image),
        lambda image, ellipses: ef.refine(ellipses, image),
        lambda image, ellipses: ef.refine(ellipses.params, image),
        lambda image, ellipses: ef.detect(image, ellipses),
        lambda image, ellipses: ef.evaluate(ellipses, ellipses),
        lambda image, ellipses: ef.evaluate("data", ef.Detector.load()),
        lambda image, ellipses: ef.write_labels({"a": ellipses}, "a.csv"),
        lambda image, ellipses: ef.train([(ellipses, image)]),
        lambda image, ellipses: ef.fit(ellipses),
        lambda image, ellipses: ef.fit_mask(ellipses),
    ],
)
def test_swapped_arguments_are_refused(call):
    with pytest.raises(ef.EllipseFitError):
        call(IMAGE, ef.Ellipses.from_params(PARAMS))
