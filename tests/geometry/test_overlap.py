import cv2
import numpy as np
import torch
from helpers import sample_arc, sample_params
from numpy.testing import assert_allclose

from ellipsefit.geometry import iou, suppress
from ellipsefit.geometry.overlap import find_overlapping_pairs, find_pairs_within, find_parents


def compute_polygon_iou(first, second):
    p, q = (sample_arc(params, 360).astype(np.float32) for params in (first, second))
    intersection = cv2.intersectConvexConvex(p, q)[0]
    return intersection / (cv2.contourArea(p) + cv2.contourArea(q) - intersection)


def test_iou_against_opencv_polygons():
    first, second = sample_params(200, 1, max_offset=12), sample_params(200, 2, max_offset=12)
    expected = list(map(compute_polygon_iou, first, second, strict=True))
    assert_allclose(iou(first, second), expected, atol=2e-3)
    assert_allclose(iou(torch.tensor(second), torch.tensor(first)), expected, atol=2e-3)


def test_iou_in_closed_form():
    ellipse = np.array([5.0, 5, 60, 8, 0.3])
    others = np.array([ellipse, [5, 5, 30, 4, 0.3], [500, 5, 60, 8, 0.3], [5, 5, 60, 8, 0.3 + np.pi / 2]])
    crossing = 4 * np.arctan(8 / 60)
    assert_allclose(iou(ellipse, others), [1, 0.25, 0, crossing / (2 * np.pi - crossing)], atol=1e-3)


def test_suppression_keeps_ellipses_that_cross():
    params = np.array([[0, 0, 60, 8, 0.78], [0, 0, 60, 8, 2.36], [1, 0, 60, 8, 0.78]])
    assert suppress(params, np.array([0.7, 0.9, 0.8])).tolist() == [1, 2]
    assert suppress(params[:0], np.zeros(0)).tolist() == []


def test_suppression_equals_the_plain_loop():
    params, scores = sample_params(300, max_offset=30), np.random.default_rng(0).random(300)
    kept = []
    for index in np.argsort(-scores):
        if (iou(params[kept], params[index]) <= 0.3).all():
            kept.append(index)
    assert suppress(params, scores, 0.3).tolist() == kept


def test_near_pairs_equal_a_full_search(monkeypatch):
    monkeypatch.setattr("ellipsefit.backend.indexing.MAX_BRUTE_FORCE_PAIRS", 0)
    rng = np.random.default_rng(0)
    points, others, radii = rng.uniform(0, 100, (80, 2)), rng.uniform(20, 90, (60, 2)), rng.exponential(8, 80)
    expected = (abs(points[:, None] - others) <= radii[:, None, None]).all(-1)
    assert sorted(zip(*find_pairs_within(points, radii, others), strict=True)) == list(
        zip(*expected.nonzero(), strict=True)
    )
    in_torch = find_pairs_within(*map(torch.tensor, (points, radii, others)))
    assert sorted(zip(*(side.tolist() for side in in_torch), strict=True)) == list(
        zip(*expected.nonzero(), strict=True)
    )
    params = sample_params(150, max_offset=20)
    for min_iou in (0.2, 0.5):
        assert (
            len(find_overlapping_pairs(params, params, min_iou)[0]) == (iou(params[:, None], params) >= min_iou).sum()
        )


def test_a_parent_is_the_smallest_ellipse_around_its_child():
    params = np.array(
        [[0, 0, 5, 4, 0], [0, 0, 50, 50, 0], [3, 0, 20, 10, 0], [48, 0, 6, 6, 0], [0, 30, 6, 6, 0]], float
    )
    assert find_parents(params).tolist() == [2, -1, 1, -1, 1]
