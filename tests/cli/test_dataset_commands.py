"""The commands `evaluate`, `convert` and `synth`."""

import json
from pathlib import Path

import pytest
from helpers import assert_same_ellipses, make_dataset

import ellipsefit as ef

pytestmark = pytest.mark.usefixtures("stub_engine")


@pytest.fixture(autouse=True)
def dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_dataset(tmp_path / "set", 5, classes=("bright", "dark"))


def read_metrics():
    return json.loads(Path("metrics.json").read_text())


def test_a_model_and_its_result_file_get_equal_metrics(cli):
    cli("detect", "set/images", "--out", "r.csv")
    counts = []
    for source in ([], ["--results", "r.csv"]):
        assert "precision" in cli("evaluate", "set", *source, "--out", "metrics.json").out
        counts.append([read_metrics()[name] for name in ("images", "detections", "hits", "f")])
    assert counts == [[6, 10, 10, 1]] * 2


def test_evaluating_one_shard_excludes_the_other_images(cli):
    cli("detect", "set/images", "--shard", "1/2", "--out", "r.csv")
    output = cli("evaluate", "set", "--results", "r.csv").out
    assert "3 labeled images that the results do not name are left out" in output and "recall 1.000" in output


def test_several_models_are_compared_on_their_common_images(cli):
    cli("detect", "set/images", "--shard", "1/2", "--top", 1, "--out", "r.csv")
    sources = ["--model", "shipped", "--model", "fast", "--results", "r.csv"]
    output = cli("evaluate", "set", *sources, "--out", "metrics.json", "--report", "r.html").out
    metrics = {name: (summary["images"], summary["recall"]) for name, summary in read_metrics()["models"].items()}
    assert metrics == {"shipped": (3, 1), "fast": (3, 1), "r.csv": (3, 0.5)}
    assert {"shipped", "fast", "r.csv"} <= {line.split()[0] for line in output.splitlines() if line}
    assert "3 images that they have in common" in output and "have in common" in Path("r.html").read_text("utf-8")


def test_classes_get_a_table_and_a_confusion_matrix(cli):
    Path("r.csv").write_text(Path("set/labels.csv").read_text().replace("dark", "bright"))
    output = cli("evaluate", "set", "--results", "r.csv", "--out", "metrics.json", "--report", "r.html").out
    bright_count, dark_count = (summary["labels"] for summary in read_metrics()["classes"].values())
    assert read_metrics()["confusion_matrix"] == [[bright_count, 0, 0], [dark_count, 0, 0], [0, 0, 0]]
    assert all("Confusion matrix" in text for text in (output, Path("r.html").read_text("utf-8")))


def test_convert(cli):
    assert "10 shapes on 6 images" in cli("convert", "set/labels.csv", "x.xml").err
    assert cli("convert", "x.xml", "x.json", "--to", "label-studio").code == 0
    assert_same_ellipses(ef.read_labels("x.json")["1.png"], ef.read_labels("set/labels.csv")["1.png"].params, 1e-3)
    assert "would overwrite an input" in cli("convert", "set/labels.csv", "set/labels.csv").err
    assert "--to" in cli("convert", "set/labels.csv", "x.dat").err


def test_synth_writes_a_dataset_into_a_new_directory_only(cli):
    assert cli("synth", "scenes", "--count", 2, "--size", 64).code == 0
    assert len(ef.read_labels("scenes/labels.csv")) == 2
    assert cli("synth", "scenes").code == 1
