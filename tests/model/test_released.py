"""Files of format versions 1 and 2 open whole. Each release wrote its own directory under ``released/``."""

import json
import shutil
from decimal import Decimal

import msgspec
import numpy as np
import pytest
import torch
from helpers import ROOT, assert_same_ellipses, make_dataset, parse_rows, run_python

import ellipsefit as ef
from ellipsefit.config import merge_settings
from ellipsefit.data.dataset import load_dataset
from ellipsefit.model.migrations import rename_fields

VERSION_1, VERSION_2 = (ROOT / "tests" / "released" / release for release in ("0.1.0", "0.2.0"))
DEVICES = ["cpu", torch.device("cpu")]


@pytest.fixture
def scaled_model(tmp_path):
    """The weights of version 1, with the kind of settings that fine-tuning chooses."""
    directory = shutil.copytree(VERSION_1 / "model", tmp_path / "scaled")
    shutil.copyfile(VERSION_1 / "scaled-config.json", directory / "config.json")
    return directory


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("release", "results", "objects"),
    [(VERSION_1, "found.json", False), (VERSION_2, "rims.json", False), (VERSION_2, "objects.json", True)],
)
def test_a_model_detects_as_before(release, results, objects, device):
    detector, expected = ef.Detector.load(release / "model", device), ef.read_labels(release / results)
    assert sum(map(len, expected.values())) == 9
    for name, ellipses in expected.items():
        detections = detector.detect(release / "images" / name, objects=objects)
        assert (ellipses.iou(detections).max(1, initial=0) > 0.9).all()
        assert len(detections) == len(ellipses)


def test_a_fine_tuned_configuration_detects_as_before(scaled_model):
    detector = ef.Detector.load(scaled_model)
    for name, expected in ef.read_labels(VERSION_1 / "scaled-found.json").items():
        detections = detector.detect(VERSION_1 / "images" / name)
        assert_same_ellipses(detections, expected.params, 0.3)
        assert detections.classes.tolist() == expected.classes.tolist()


@pytest.mark.parametrize("version", [1, 2])
def test_every_setting_survives_a_round_trip(version, scaled_model, tmp_path):
    directory = scaled_model if version == 1 else VERSION_2 / "model"
    stored = rename_fields(json.loads((directory / "config.json").read_text()))
    assert stored.pop("format_version") == version
    detector = ef.Detector.load(directory)
    detector.save(tmp_path / "saved")
    assert json.loads((tmp_path / "saved" / "config.json").read_text())["format_version"] == 3
    reloaded = ef.Detector.load(tmp_path / "saved")
    branches = json.loads(msgspec.json.encode(reloaded.model.config.branches))
    if objects := stored.pop("objects", None):
        assert merge_settings(branches["objects"], stored | objects) == branches["objects"]
    default_branch = branches[reloaded.model.config.default_branch]
    assert merge_settings(default_branch, stored) == default_branch
    assert reloaded.model.trained_on == detector.model.trained_on
    image = VERSION_1 / "images" / "coins.png"
    assert_same_ellipses(reloaded.detect(image), detector.detect(image).params, 0)


def test_an_old_model_needs_no_torch():
    arguments = "detect", VERSION_1 / "images", "--model", VERSION_1 / "model"
    process = run_python("-X", "importtime", "-m", "ellipsefit", *arguments)
    assert len(parse_rows(process.stdout)) == 10 and " torch\n" not in process.stderr


@pytest.mark.quality
@pytest.mark.parametrize("release", [VERSION_1, VERSION_2])
def test_an_old_model_starts_a_run(release, tmp_path):
    detector = ef.train(make_dataset(tmp_path / "data", 8, ("a", "b")), init=release / "model", steps=2, quiet=True)
    assert detector.config.network == ef.Detector.load(release / "model").config.network
    detections = detector.detect(tmp_path / "data" / "images" / "0.png", 0.2)
    assert (ef.read_labels(tmp_path / "data")["0.png"].iou(detections).max(1) > 0.8).all()


@pytest.mark.parametrize("suffix", [".csv", ".json"])
@pytest.mark.parametrize("path", [VERSION_1 / "found", VERSION_2 / "rims"])
def test_results_open_whole(path, suffix):
    rows = [row for row in parse_rows(path.with_suffix(".csv").read_text()) if row["cx"]]
    results = ef.read_labels(path.with_suffix(suffix))
    assert {name: len(ellipses) for name, ellipses in results.items()} == {
        "coins.png": 6,
        "empty.png": 0,
        "three.png": 3,
    }
    table = ef.Ellipses.concatenate(list(results.values())).columns()
    filled = {name for name in rows[0] if name != "image" and all(row[name] for row in rows)}
    assert {"cx", "theta", "score", "a_std", "coverage"} <= table.keys()
    for column in filled if suffix == ".csv" else filled & table.keys():
        expected = [row[column] for row in rows]
        if table[column].dtype.kind == "f":
            # The CSV of version 2 is rounded, which shows beside its JSON and in the columns that are derived.
            is_rounded = path.parent == VERSION_2 and (suffix == ".json" or column == "diameter")
            last_digit = 10.0 ** np.array([Decimal(text).as_tuple().exponent for text in expected])
            error = abs(table[column] - np.array(expected, float))
            assert (error <= (last_digit if is_rounded else 1e-12 * abs(table[column]))).all(), column
        else:
            assert list(map(str, table[column])) == expected, column


def test_labels_with_regions_open_whole():
    items = {item.key: item for item in load_dataset(VERSION_2 / "labelled").items}
    coins = items["coins.png"]
    assert items.keys() == {"coins.png", "empty.png"}  # three.png has no finished region.
    assert coins.regions.tolist() == [[0, 0, 130, 75.5]] and items["empty.png"].regions is None
    assert len(coins.ellipses) == 6 and len(coins.filter_to_regions()) == 2
    assert coins.ellipses.params[0].tolist() == [101.71, 45.56, 21.59, 20.95, 0.02]
    assert set(coins.ellipses.classes) == {"coin"} and set(coins.ellipses["well"]) == {"A1"}


def test_a_camera_opens_whole():
    camera = ef.Camera.load(VERSION_2 / "camera.yaml")
    assert camera.camera_matrix == pytest.approx(
        np.array([[329.95, 0, 319.45], [0, 329.94, 239.51], [0, 0, 1]]), abs=0.01
    )
    assert camera.std["fx"] == pytest.approx(0.25 / 1.96, abs=0.005) and camera.rms == pytest.approx(0.009, abs=0.001)
    assert len(camera.views) == 6 and camera.views[0].residuals.shape == (12, 2)
