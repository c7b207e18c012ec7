import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
import warnings

import cv2
import numpy as np
import pytest
import torch
from helpers import (
    ROOT,
    assert_same_ellipses,
    make_dataset,
    make_square_examples,
    parse_rows,
    render_ellipses,
    run_python,
    save_image,
)

import ellipsefit as ef
from ellipsefit.training.calibration import (
    compute_few_label_threshold,
)

# These train for long, or start processes.
pytestmark = pytest.mark.quality
SMALL_MODEL = ROOT / "tests" / "released" / "0.2.0" / "model"  # Its objects branch trains several times as fast.


def compute_f(detector, examples):
    images, labels = zip(*examples, strict=True)
    return ef.evaluate(dict(enumerate(detector.detect_many(images))), dict(enumerate(labels)), iou=0.5).f


@pytest.mark.parametrize("loss", ["kl", "wasserstein"])
def test_each_loss_makes_a_fresh_network_learn(data, tmp_path, loss):
    detector = ef.train(data, tmp_path, steps=120, loss=loss, init="scratch", quiet=True)
    shape = [float(row["shape"]) for row in parse_rows((tmp_path / "metrics.csv").read_text())]
    assert np.mean(shape[-10:]) < 0.5 * shape[0]
    assert ef.evaluate(detector, make_dataset(tmp_path / "new", 8, seed=1), iou=0.5).f > 0.8


def test_fine_tuning_tells_classes_apart(tmp_path):
    classes = ("=bright", "dark")
    for seed, part in enumerate(("train", "val")):
        make_dataset(tmp_path / part, 12, classes, seed)
    ef.train(tmp_path, tmp_path / "run", steps=300, init=SMALL_MODEL, quiet=True)
    result = ef.evaluate(tmp_path / "run", make_dataset(tmp_path / "new", 20, classes, 2))
    assert set(result.found.classes) == set(classes)
    assert result.f > 0.9 and result.bar_coverage > 0.8


def test_training_in_memory_learns_what_the_shipped_model_cannot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    new = make_square_examples(8, seed=1)
    assert compute_f(ef.Detector.load(), new) < 0.3
    detector = ef.train(make_square_examples(12), config=ef.TrainingConfig(steps=120), quiet=True)
    assert compute_f(detector, new) > 0.9
    assert not list(tmp_path.iterdir())
    detector.save("model")
    assert compute_f(ef.Detector.load("model"), new) == compute_f(detector, new)


def test_training_in_a_thread_leaves_the_process_alone(capfd):
    def get_state():
        loggers = [logging.getLogger(name) for name in ("", "lightning_fabric")]
        threads = torch.get_num_threads(), cv2.getNumThreads()
        random = torch.random.get_rng_state().tolist(), np.random.get_state()[1].tolist()
        return (
            threads,
            random,
            [logger.level for logger in loggers],
            list(warnings.filters),
            dict(os.environ),
            signal.getsignal(2),
        )

    examples, during = make_square_examples(4), []
    ef.train(examples, steps=1, quiet=True)  # What the libraries do on import is theirs.
    before = get_state()
    options = {"steps": 2, "on_progress": lambda report: during.append(get_state())}
    (thread := threading.Thread(target=ef.train, args=[examples], kwargs=options)).start()
    thread.join()
    assert [*during, get_state()] == [before] * 4
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_stopped_process_resumes(cli, data, tmp_path, name):
    script = "from ellipsefit import cli; from ellipsefit.training import run; run.CHECKPOINT_SECONDS = 0; cli.main()"
    command = [sys.executable, "-c", script, "train", data, "--out", tmp_path, "--steps", "40"]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        while not (tmp_path / "resume.ckpt").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(getattr(signal, name))
    assert process.returncode and not (tmp_path / "summary.json").exists()
    assert "--resume" in cli("train", data, "--out", tmp_path).err
    assert cli("train", data, "--out", tmp_path, "--resume").code == 0
    assert json.loads((tmp_path / "summary.json").read_text())["steps"] == 40


def test_two_processes_on_loopback(tmp_path):
    examples = make_square_examples(12)
    for index, (image, _) in enumerate(examples):
        save_image(tmp_path / "images" / f"{index}.png", image)
    ef.write_labels(tmp_path / "labels.csv", {f"{index}.png": true for index, (_, true) in enumerate(examples)})
    options = "--out", tmp_path / "run", "--steps", 100, "--init", SMALL_MODEL, "--devices", 2, "--device", "cpu"
    process = run_python("-m", "ellipsefit", "train", tmp_path, *options)
    assert process.returncode == 0 and "leaked" not in process.stderr, process.stderr
    assert compute_f(ef.Detector.load(tmp_path / "run"), make_square_examples(8, seed=1)) > 0.9


def test_two_processes_stop_together_on_the_clock(data, tmp_path):
    late = "import os, time; from ellipsefit import cli; from ellipsefit.training import run"
    late += "; parent = run.load_parent_model"
    wait = "run.load_parent_model = lambda *a, **k: time.sleep(int(os.getenv('LOCAL_RANK', 0))) or parent(*a, **k)"
    (tmp_path / "late.py").write_text(f"{late}\n{wait}\ncli.main()")
    process = run_python(
        tmp_path / "late.py", "train", data, "--out", tmp_path / "run", "--minutes", 0.1, "--devices", 2
    )
    assert process.returncode == 0 and (tmp_path / "run" / "summary.json").exists(), process.stderr


def test_16_bit_images_with_masks(tmp_path):
    true = [40.2, 30.7, 20, 12, 0.6]
    for index in range(4):
        image = render_ellipses(true, (64, 96), 1000, 1200, noise=4, seed=index, dtype=np.uint16)
        save_image(tmp_path / "images" / f"{index}.tif", image)
        save_image(tmp_path / "masks" / f"{index}.png", image > 1100)
    assert_same_ellipses(ef.train(tmp_path, tmp_path / "run", steps=10, quiet=True).detect(image), true, 0.5)


def test_a_timm_backbone_trains_and_exports(data, tmp_path, monkeypatch):
    timm = pytest.importorskip("timm")
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **options: create(name, **options | {"pretrained": False}))
    detector = ef.train(data, tmp_path, steps=2, backbone="resnet10t", quiet=True)
    assert detector.config.architecture == "resnet10t"
    assert detector.detect(render_ellipses([])).params.shape[1] == 5


def test_one_partly_labelled_image_is_enough():
    images, labels = zip(*make_square_examples(8), strict=True)
    finished = [[x, y + 64 * row, *rest] for row, ((x, y, *rest),) in enumerate(labels[:3])]
    reports = []
    detector = ef.train([(np.vstack(images), finished, [0, 0, 95, 3 * 64 - 1])], steps=150, on_progress=reports.append)
    assert "none held out" in reports[0].message and 0.25 <= detector.config.threshold <= 0.42
    assert compute_f(detector, make_square_examples(8, seed=1)) > 0.9


@pytest.mark.parametrize(
    ("scores", "threshold"), [([1, 1, 1], 0.42), ([0.9, 0.6, 0.2], 0.31), ([0.9, 0.6], 0.31), ([0.9], 0.25), ([], 0.25)]
)
def test_the_threshold_from_few_labels_follows_the_median_label_missed_or_not(scores, threshold):
    true = ef.Ellipses.from_params([[x, 20, 9, 8, 0] for x in (20, 50, 80)])
    detections = ef.Ellipses.from_params(true.params[: len(scores)], scores)
    assert compute_few_label_threshold(ef.evaluate({0: detections}, {0: true})) == threshold


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, a script needs a guard")
def test_loader_workers_do_not_run_the_callers_script_again(data, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from ellipsefit.training import run\n"
        "run.count_loader_workers = lambda *_: 1\n"
        "print('started', flush=True)\n"
        f"run.train({str(data)!r}, steps=2, quiet=True)\n"
    )
    result = run_python(script)
    assert (result.returncode, result.stdout) == (0, "started\n"), result.stderr
