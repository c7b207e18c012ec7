"""The logic of the pipeline, with stub networks."""

import numpy as np
import pytest
from helpers import assert_same_ellipses, render_ellipses
from numpy.testing import assert_allclose, assert_array_equal

from ellipsefit.config import BranchConfig
from ellipsefit.detection import preprocess
from ellipsefit.detection.options import Options
from ellipsefit.detection.pipeline import run_pipeline
from ellipsefit.io.frame import Frame

PARAMS = np.array([[50.3, 60.6, 30, 22, 0.5], [125.2, 30.4, 24, 9, 2.8], [128.7, 90.1, 9, 8, 1.0]])
IMAGE = render_ellipses(PARAMS)
CONFIG = BranchConfig(refinement="rim", levels=1)


def detect(networks, image, config=CONFIG, **options):
    return run_pipeline(networks, [Frame(image)], config, Options(**options))[0].ellipses


@pytest.mark.parametrize("changes", [{}, {"scale": 0.7}, {"scale": 2.0, "margin": 9}, {"refinement": "none"}])
def test_results_are_in_image_pixels(networks, changes):
    ellipses = detect(networks, IMAGE, CONFIG.with_changes(**changes))
    assert_same_ellipses(ellipses, PARAMS, 1.5)  # The stub thresholds outside the blurred rim.
    assert (ellipses.std > 0).all() and (ellipses.image_size == [160, 120]).all()
    assert set(ellipses.polarity) == {"bright"} and not ellipses.at_border.any()


def test_the_edge_model_corrects_the_networks(networks):
    assert_same_ellipses(detect(networks, IMAGE, CONFIG.with_changes(refinement="edge"), gamma=1), PARAMS, 0.05)


def test_each_frame_of_a_batch_gets_its_own_ellipses(networks):
    frames = [Frame(render_ellipses(PARAMS[:count])) for count in (2, 3, 1)]
    results = run_pipeline(networks, frames, CONFIG.with_changes(refinement="edge"), Options())
    for result, count in zip(results, (2, 3, 1), strict=True):
        assert_same_ellipses(result.ellipses, PARAMS[:count], 0.1)


def test_min_score_only_filters(networks):
    image = sum(
        render_ellipses(params, background=0, foreground=level)
        for params, level in zip(PARAMS, (250, 170, 100), strict=True)
    )
    config = CONFIG.with_changes(refinement="edge", edge_consistency=True, refiner_weight=0.0, threshold=0.6)
    all_ellipses = detect(networks, image, config, min_score=0.1)
    assert len(all_ellipses) == 3 and len(detect(networks, image, config)) == 2
    for count, min_score in enumerate(all_ellipses.scores - 0.01, 1):
        ellipses = detect(networks, image, config, min_score=min_score)
        assert_array_equal(ellipses.scores, all_ellipses.scores[:count])
        assert_allclose(ellipses.params, all_ellipses.params[:count], atol=1e-4)


def test_tiles_give_each_vote_once(networks):
    image = np.tile(IMAGE, (3, 3))
    expected = detect(networks, image)
    networks.tile_shapes.clear()
    tiled = detect(networks, image, CONFIG.with_changes(search={"tile_size": 128, "tile_margin": 64}))
    assert len(expected) == 27 and len(networks.tile_shapes) == 6
    assert_same_ellipses(tiled, expected.params, 1e-3)


@pytest.mark.parametrize("level_step", [1, 2])
def test_a_large_ellipse_comes_from_a_coarser_level(networks, level_step):
    expected = [[220.3, 210.6, 180, 160, 0.4], [440, 30, 12, 9, 1]]
    config = CONFIG.with_changes(levels=None, search={"level_step": level_step})
    assert_same_ellipses(detect(networks, render_ellipses(expected, (420, 480)), config), expected, 1.5)


@pytest.mark.parametrize(
    ("rim_score", "shift", "third_pass", "expected"),
    [(0.9, 0, True, [3, 2]), (0.9, 2, True, [3, 3, 3]), (0.9, 2, False, [3, 3]), (0.01, 2, True, [3])],
    ids=["converged", "moving", "two passes", "low score"],
)
def test_only_large_or_moving_rims_near_the_threshold_get_further_passes(
    networks, rim_score, shift, third_pass, expected
):
    networks.rim_score, networks.shift = rim_score, shift
    detect(networks, IMAGE, CONFIG.with_changes(third_pass=third_pass, strips={"wide": {"min_pixels": 3.5}}))
    assert networks.strip_counts == expected


@pytest.mark.parametrize(("blur", "refinement", "is_refined"), [(0.8, "edge", 0), (3, "edge", 1), (0.8, "rim", 1)])
def test_only_a_sharp_step_goes_to_the_edge_model_without_the_refiner(networks, blur, refinement, is_refined):
    config = CONFIG.with_changes(refinement=refinement, strips={"max_step_semi_major": 16})
    ellipses = detect(networks, render_ellipses(PARAMS[2], blur=blur), config, gamma=1)
    assert len(ellipses) == 1 and bool(networks.strip_counts) == is_refined
    if not is_refined:
        assert_same_ellipses(ellipses, PARAMS[2], 0.05)


def test_nan_pixels_are_inpainted_once_and_ignored(networks, monkeypatch):
    calls, inpaint = [], preprocess.inpaint_nan_pixels
    monkeypatch.setattr(preprocess, "inpaint_nan_pixels", lambda pixels: calls.append(1) or inpaint(pixels))
    image = render_ellipses(PARAMS, dtype=np.float32)
    image[:, 44:47] = np.nan
    assert_same_ellipses(detect(networks, image, CONFIG.with_changes(refinement="edge"), gamma=1), PARAMS, 0.05)
    assert len(calls) == 1
