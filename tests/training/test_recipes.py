import json

import pytest
from helpers import (
    parse_rows,
)

import ellipsefit as ef
from ellipsefit.config import BranchConfig, ModelConfig, parse_section
from ellipsefit.training.recipes import Recipe


def test_a_recipe_with_a_budget_in_minutes(tmp_path):
    (tmp_path / "recipe.toml").write_text(
        "[scenes]\nsize = 64\nvalidation = 2\n[training]\nsteps = 1000000\nbatch = 2\nrate = 0.005\n"
    )
    ef.train(tmp_path, tmp_path / "run", minutes=0.02, quiet=True)
    assert 1 <= json.loads((tmp_path / "run" / "summary.json").read_text())["steps"] < 1000


def test_a_recipe_mixes_scenes_with_datasets(data, tmp_path):
    (tmp_path / "recipe.toml").write_text(
        "[scenes]\nsize = 64\nvalidation = 2\nkinds = {eyes = 1, foam = 2}\n[training]\nsteps = 3\nbatch = 4\n"
        f"[model.objects]\nrim_votes = false\n[[folders]]\npath = '{data}'\nshare = 0.5\nshows = 'objects'\n"
    )
    detector = ef.train(tmp_path, tmp_path / "run", quiet=True)
    assert len(detector.model.trained_on) == 16 and list(detector.model.config.branches) == ["rims", "objects"]
    metrics = parse_rows((tmp_path / "run" / "metrics.csv").read_text())[-1]
    assert {"rim_score", "val_ap", "objects_rim_score", "objects_val_ap", "objects_val_real_ap"} <= metrics.keys()
    assert "val_real_ap" not in metrics  # The rims branch cannot use labels that show only objects.


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[model]\nthreshold = 2", "threshold"),
        ("[[folders]]\npath = 'a'\nshares = 1", "shares"),
        ("kinds = {cats = 1}", "cats"),
    ],
)
def test_a_bad_recipe_names_the_field(tmp_path, text, cause):
    (tmp_path / "recipe.toml").write_text(f"[training]\nsteps = 1\n[scenes]\nsize = 64\nvalidation = 2\n{text}")
    with pytest.raises(ef.EllipseFitError, match=rf"recipe\.toml: .*{cause}"):
        ef.train(tmp_path)


def test_a_recipe_with_the_field_names_of_version_2_configures_both_branches():
    model = {"least_vote": 0.7, "close_rims": True, "voting": {"echo_share": 0.5}, "objects": {"rim_weight": 0.2}}
    recipe = parse_section({"scenes": {"size": 64, "validation": 1}, "training": {}, "model": model}, Recipe)
    rims, objects = recipe.build_config(ModelConfig({"rims": BranchConfig()})).branches.values()
    assert (rims.min_vote_ratio, rims.concentric_edges, rims.refiner_weight, rims.rim_votes) == (0.7, True, 0.5, True)
    assert (objects.concentric_edges, objects.refiner_weight, objects.rim_votes) == (False, 0.2, False)
    assert rims.voting.duplicate_score_ratio == objects.voting.duplicate_score_ratio == 0.5
