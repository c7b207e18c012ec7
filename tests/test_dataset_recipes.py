"""The recipes in datasets/, on small copies of the publishers' layouts."""

import tomllib

import numpy as np
import pytest
from helpers import ROOT, assert_same_ellipses, render_ellipses, render_mask, run_python, save_image

import ellipsefit as ef
from ellipsefit.config import parse_section
from ellipsefit.data.splits import load_splits
from ellipsefit.training.recipes import Recipe

TRUE = [70.3, 50.6, 40, 22, 0.5]
IMAGE, MASK = render_ellipses(TRUE), render_mask(TRUE, (120, 160))


def write_fddb(directory, index):
    save_image(directory / "2002" / "big" / f"img_{index}.jpg", IMAGE)
    (directory / "FDDB-folds").mkdir(exist_ok=True)
    (directory / "FDDB-folds" / f"FDDB-fold-{index + 1:02}-ellipseList.txt").write_text(
        f"2002/big/img_{index}\n1\n40 22 0.5 70.3 50.6  1\n"
    )


def write_hc18(directory, index):
    save_image(directory / "training_set" / f"{index:03}_HC.png", IMAGE)
    outer, inner = (render_mask(np.add(TRUE, [0, 0, grow, grow, 0]), MASK.shape) for grow in (1, -1))
    save_image(directory / "training_set" / f"{index:03}_HC_Annotation.png", outer & ~inner)


def write_nuclei(directory, index):
    save_image(directory / "stage1_train" / f"id{index}" / "images" / f"id{index}.png", IMAGE)
    save_image(directory / "stage1_train" / f"id{index}" / "masks" / "one.png", MASK)


@pytest.mark.parametrize("write_layout", [write_fddb, write_hc18, write_nuclei])
def test_a_recipe_makes_a_data_set(tmp_path, write_layout):
    for index in range(16):
        write_layout(tmp_path / "source", index)
    process = run_python(
        ROOT / "datasets" / "prepare.py",
        write_layout.__name__.removeprefix("write_"),
        tmp_path / "source",
        tmp_path / "set",
    )
    assert process.returncode == 0, process.stderr
    items = [item for part in load_splits(tmp_path / "set", ["train", "val"]).values() for item in part.items]
    assert len(items) == 16
    assert_same_ellipses(items[-1].ellipses, TRUE, 0.15)


def test_photos_are_model_labelled(tmp_path):
    true = [60, 50, 30, 20, 1]
    for index in range(12):
        save_image(tmp_path / "in" / f"{index}.jpg", render_ellipses([true] if index else []))
    assert run_python(ROOT / "datasets" / "prepare.py", "photos", tmp_path / "in", tmp_path / "out").returncode == 0
    labels = {
        name: ellipses
        for part in ("train", "val")
        for name, ellipses in ef.read_labels(tmp_path / "out" / part).items()
    }
    assert len(labels) == 12 and len(labels["0.jpg"]) == 0
    assert_same_ellipses(labels["1.jpg"], true, 0.3)
    assert 0.5 < labels["1.jpg"].scores[0] < 1


def test_the_shipped_model_has_its_recipes_settings():
    recipe = parse_section(tomllib.loads((ROOT / "datasets" / "synthetic" / "recipe.toml").read_text()), Recipe)
    config = ef.Detector.load().model.config
    assert recipe.build_config(config) == config
