import numpy as np
import pytest
import torch
from helpers import (
    make_detector,
    make_square_examples,
)

import ellipsefit as ef
from ellipsefit.config import BranchConfig, ModelConfig
from ellipsefit.model.weights import load_network
from ellipsefit.training import labelled
from ellipsefit.training.initialization import initialize_network
from ellipsefit.training.labelled import derive_config


def test_fine_tuning_inherits_the_parents_settings(data, tmp_path):
    settings = {"voting": {"weight_power": 2.5}, "strips": {"merge_tolerance": 0.07}, "normalization": {"tail": 0.6}}
    parent = make_detector(**settings, refiner_weight=0.33)
    parent.save(tmp_path / "parent")
    child = ef.train(data, init=tmp_path / "parent", steps=1, quiet=True).config
    assert (
        all(getattr(child, name) == getattr(parent.model.config.branches["objects"], name) for name in settings)
        and child.refiner_weight == 0.33
    )


def test_a_few_labels_never_narrow_the_parents_intervals(tmp_path):
    wide = {"std_scale": (30.0,) * 5, "edge_std_scale": (3.0,) * 5, "label_error": (2.0,) * 5}
    make_detector(**wide).save(tmp_path)
    child = ef.train(make_square_examples(2), init=tmp_path, steps=1, quiet=True).config
    assert {name: getattr(child, name) for name in wide} == wide


def test_a_wider_and_deeper_network_starts_with_its_parents_outputs():
    parent = ef.Detector.load().model
    config = parent.config.branches["rims"]
    shape = config.network
    grown = {"widths": [width + 16 for width in shape.widths], "blocks": [count + 1 for count in shape.blocks]}
    network, origin = initialize_network(parent, "rims", config.with_changes(network=grown), seed=0)
    image = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (1, 64, 96, 3)))
    actual, expected = (net.head(net(image)) for net in (network.eval(), load_network(parent, "rims")))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)
    assert "start from random weights" in origin


def test_a_built_in_parent_is_known_by_its_path_too(data):
    child = ef.train(data, init=ef.Detector.load("fast").model.directory, steps=1, quiet=True)
    assert child.config.refiner_weight == labelled.REFINER_WEIGHT


def test_random_weights_are_announced(data):
    reports = []
    ef.train(data, init="scratch", steps=1, on_progress=reports.append)
    assert "random weights" in reports[0].message


@pytest.mark.parametrize(("a", "b", "scale"), [(220, 180, 0.4), (20, 12, 1), (4, 2.5, 2)])
def test_the_working_scale_follows_the_labels(a, b, scale):
    config = derive_config([ef.Ellipses.from_params([0, 0, a, b, 0])] * 3, ModelConfig({"rims": BranchConfig()}))
    assert config.scale == scale and not config.rim_votes


def test_concentric_labels_get_rim_votes():
    config = derive_config(
        [ef.Ellipses.from_params([[0, 0, 30, 20, 0], [0, 0, 24, 16, 0]])] * 3, ModelConfig({"rims": BranchConfig()})
    )
    assert config.rim_votes and config.max_iou > 0.64


@pytest.mark.parametrize(("inner_labels", "branch"), [([], "objects"), ([[0, 0, 24, 16, 0]], "rims")])
def test_training_starts_from_the_branch_that_suits_the_labels(inner_labels, branch):
    parent = ef.Detector.load().model
    config = derive_config([ef.Ellipses.from_params([[0, 0, 30, 20, 0], *inner_labels])] * 3, parent.config)
    network, _ = initialize_network(parent, config.name, config, seed=0)
    assert config.name == branch
    torch.testing.assert_close(network.state_dict(), load_network(parent, branch).state_dict())
