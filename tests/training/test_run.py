import json
import os
import shutil

import pytest
from helpers import (
    parse_rows,
    run_python,
)

import ellipsefit as ef
from ellipsefit.training import crops


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    ef.train(data, out, steps=8, device="cpu", quiet=True)
    return out


def read_weights(directory):
    return (directory / "weights.safetensors").read_bytes()


def test_the_run_directory(run):
    names = {
        "config.json",
        "weights.safetensors",
        "objects-proposer.onnx",
        "objects-refiner.onnx",
        "resume.ckpt",
        "settings.json",
    }
    assert {path.name for path in run.iterdir()} == names | {
        "summary.json",
        "metrics.csv",
        "curves.png",
        "overlays",
        "trained_on.txt",
        "objects-proposer-int8.onnx",
    }
    assert (
        float(parse_rows((run / "metrics.csv").read_text())[-1]["val_f"])
        == json.loads((run / "summary.json").read_text())["best"]["f"]
    )
    assert ef.Detector.load(run).config.std_scale != (1,) * 5


def test_a_trained_model_detects_without_torch(run, data):
    process = run_python("-X", "importtime", "-m", "ellipsefit", "detect", data / "images" / "0.png", "--model", run)
    assert len(parse_rows(process.stdout)) == 2 and " torch\n" not in process.stderr


def test_a_finished_run_is_not_overwritten(cli, run, data):
    before = read_weights(run)
    assert "finished run" in cli("train", data, "--out", run).err
    assert "is finished" in cli("train", data, "--out", run, "--resume").err
    assert read_weights(run) == before


def test_one_seed_gives_one_result_from_memory_or_from_disk(run, data, tmp_path, monkeypatch):
    monkeypatch.setattr(crops, "CACHE_BYTES", 0)
    ef.train(data, tmp_path, steps=8, device="cpu", quiet=True)
    assert read_weights(tmp_path) == read_weights(run)
    ef.train(data, tmp_path, steps=8, seed=1, overwrite=True, quiet=True)
    assert read_weights(tmp_path) != read_weights(run)


def test_a_cancelled_run_resumes_to_the_result_of_an_unbroken_one(run, data, tmp_path):
    reports = []
    with pytest.raises(ef.TrainingCancelled):
        ef.train(
            data, tmp_path, steps=8, device="cpu", on_progress=reports.append, cancelled=lambda: reports[-1].step == 3
        )
    assert [report.share for report in reports] == [0, 1 / 8, 2 / 8, 3 / 8] and "shipped model" in reports[0].message
    ef.train(data, tmp_path, resume=True, device="cpu", quiet=True)
    assert read_weights(tmp_path) == read_weights(run)


def test_settings_that_would_be_ignored_are_refused(data, tmp_path):
    (recipe := tmp_path / "recipe.toml").touch()
    with pytest.raises(ef.EllipseFitError, match="validation="):
        ef.train(recipe, validation=[])
    with pytest.raises(ef.EllipseFitError, match="backgrounds="):
        ef.train(data, backgrounds=tmp_path)


def test_evaluating_leaves_the_training_images_out(cli, run, data, tmp_path):
    result = ef.evaluate(run, shutil.copytree(data, tmp_path / "moved"))
    assert len(result.names) == 4 and result.notes == ("left out 13 images that the model was trained on",)
    assert "left out 13 images" in cli("evaluate", data, "--model", run).out


def test_the_old_model_stays_until_the_new_one_is_finished(run, data, tmp_path, monkeypatch):
    monkeypatch.setattr("ellipsefit.training.validation.SHORT_RUN_STEPS", 1)
    directory, reports = shutil.copytree(run, tmp_path / "run"), []
    with pytest.raises(ef.TrainingCancelled):
        ef.train(
            data,
            directory,
            init=directory,
            steps=5,
            overwrite=True,
            on_progress=reports.append,
            cancelled=lambda: len(reports) > 4,
        )
    assert "validation" in reports[1].message and read_weights(directory) == read_weights(run)
    assert len(ef.Detector.load(directory).detect(data / "images" / "0.png")) == 2
    ef.train(data, directory, resume=True, quiet=True)
    assert read_weights(directory) != read_weights(run)


def test_a_foreign_directory_is_not_overwritten(data, tmp_path):
    (tmp_path / "settings.json").write_text('{"editor.tabSize": 4}')
    (tmp_path / "metrics.csv").write_text("user data")
    with pytest.raises(ef.EllipseFitError, match="choose another"):
        ef.train(data, tmp_path, steps=1, overwrite=True)
    assert (tmp_path / "metrics.csv").read_text() == "user data"


def test_a_slurm_jobs_other_tasks_do_not_count(data, monkeypatch):
    for name, value in {"NTASKS": "4", "JOB_NAME": "job", "PROCID": "0", "LOCALID": "0", "NODEID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert ef.train(data, steps=1, quiet=True).config.classes == ("",)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(os.remove, r"labels\.csv: row 9: the image '3\.png'"), (lambda path: path.write_text("x"), r"3\.png")],
)
def test_bad_data_stops_the_run_before_it_starts(data, tmp_path, damage, cause):
    damage(shutil.copytree(data, tmp_path / "data") / "images" / "3.png")
    with pytest.raises(ef.EllipseFitError, match=cause):
        ef.train(tmp_path / "data", tmp_path / "run", steps=1)
    assert not (tmp_path / "run").exists()


def test_a_run_too_short_to_learn_says_so(data):
    with pytest.warns(UserWarning, match="too short to learn"):
        ef.train(data, steps=2, quiet=True)


def test_a_budget_in_minutes_is_extended_to_min_steps(data):
    progress = {}
    ef.train(data, minutes=1e-6, min_steps=4, on_progress=lambda report: progress.update({report.step: report.share}))
    assert progress == {0: 0, 1: 0.25, 2: 0.5, 3: 0.75, 4: 1}
