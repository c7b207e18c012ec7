"""Clustering votes, and suppressing duplicate rims."""

import numpy as np
import pytest
import torch
from helpers import sample_params
from numpy.testing import assert_allclose

from ellipsefit.config import BranchConfig
from ellipsefit.detection import votes
from ellipsefit.detection.refine import Rims
from ellipsefit.detection.suppress import suppress_duplicates
from ellipsefit.geometry.divergence import compute_kl_distance

OBJECTS = BranchConfig(rim_votes=False, max_iou=0.45, max_nesting=0.8, max_nested_ratio=2.5)


def make_candidates(circles, image_index=0, class_index=0):
    """Make candidates from rows of x, radius and score."""
    x, radius, scores = np.array(circles, float).T
    zeros, params = np.zeros(len(x), int), np.column_stack([x, 0 * x, radius, radius, 0 * x])
    return votes.Candidates(zeros + image_index, zeros + class_index, params, scores, params * 0)


def get_kept_scores(circles, config, **indices):
    return suppress_duplicates(Rims.from_candidates(make_candidates(circles, **indices)), config, 0.3).scores.tolist()


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize("max_direct_count", [20, 10_000])
def test_clusters_equal_those_of_a_greedy_loop(convert, max_direct_count, monkeypatch):
    monkeypatch.setattr(votes, "MAX_DIRECT_CLUSTER_COUNT", max_direct_count)
    rng = np.random.default_rng(0)
    params = sample_params(12)[rng.integers(12, size=400)] * rng.normal(1, [0.03, 0.03, 0.05, 0.05, 0.02], (400, 5))
    params[:, 2:4] = np.sort(params[:, 2:4])[:, ::-1]
    groups, expected = rng.integers(2, size=400), []
    distances = compute_kl_distance(params[:, None], params)
    for j in range(400):
        leaders = (i for i in range(j) if expected[i] == i and groups[i] == groups[j] and distances[i, j] < 0.3)
        expected.append(next(leaders, j))
    assert 24 < len(set(expected)) < 250
    assert votes.assign_clusters(convert(params), convert(groups), 0.3).tolist() == expected


def test_votes_are_averaged_by_a_power_of_their_scores():
    merged, counts = votes.merge_votes(make_candidates([(0, 20, 0.4), (90, 20, 0.6), (0.9, 20, 0.8)]), BranchConfig())
    assert counts.tolist() == [2, 1] and merged.scores.tolist() == [0.8, 0.6]
    assert_allclose(merged.params[:, 0], [0.8, 90])


def test_weak_single_votes_and_dominated_candidates_are_pruned():
    candidates = make_candidates([(0, 20, 0.9), (2, 20, 0.8), (1, 20, 0.4), (90, 20, 0.3), (200, 20, 0.2)])
    config = BranchConfig().with_changes(voting={"duplicate_tolerance": 0.35})
    assert votes.prune_candidates(candidates, np.array([9, 9, 9, 1, 2]), config).scores.tolist() == [0.9, 0.8, 0.2]


def test_concentric_rims_are_kept_but_an_object_has_one_outline():
    circles = [(0, 30, 0.7), (0, 40, 0.9), (1, 40, 0.8), (200, 5, 0.2)]
    assert get_kept_scores(circles, BranchConfig()) == [0.9, 0.7]
    assert get_kept_scores(circles, OBJECTS) == [0.9]


@pytest.mark.parametrize("container_score", [0.5, 0.95])
def test_an_object_and_its_contents_are_all_kept(container_score):
    scores = get_kept_scores([(0, 40, container_score), (-20, 14, 0.7), (20, 5, 0.6)], OBJECTS)
    assert sorted(scores) == sorted([container_score, 0.7, 0.6])


@pytest.mark.parametrize("index", ["image_index", "class_index"])
def test_images_and_classes_are_suppressed_separately(index):
    config = OBJECTS.with_changes(classes=["a", "b"])
    assert get_kept_scores([(0, 40, 0.9), (0, 40, 0.8)], config, **{index: np.array([0, 1])}) == [0.9, 0.8]
