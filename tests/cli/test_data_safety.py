import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import make_dataset, parse_rows, render_ellipses, save_image

import ellipsefit as ef

pytestmark = pytest.mark.usefixtures("stub_engine")
IMAGE = render_ellipses([70.3, 50.6, 40, 22, 0.5])
COMMAND = [sys.executable, "-m", "ellipsefit"]


@pytest.fixture(autouse=True)
def dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_dataset(tmp_path / "set", 3)
    Path("points.csv").write_text("x,y\n9,0\n6,4\n0,5\n-6,4\n-9,0\n0,-5")


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_needs_overwrite(cli, command):
    expected, process = read_all_files(), cli(*command.split())
    assert process.code == 1 and "--overwrite" in process.err and read_all_files() == expected
    assert cli(*command.split(), "--overwrite").code == 0


@pytest.mark.parametrize(
    "command",
    [
        "detect set --out set/labels.csv",
        "detect set --out converted.xml",
        "detect set/images --draw other",
        "detect set --report other/0.png",
        "convert converted.xml set/labels.csv",
        "fit points.csv --out set/labels.csv",
        "evaluate set --out settings.json",
    ],
)
def test_a_users_file_needs_overwrite(cli, command):
    save_image(Path("other/0.png"), IMAGE)
    cli("convert", "set/labels.csv", "converted.xml")
    Path("settings.json").write_text('{"f": 1}')
    assert_needs_overwrite(cli, command)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("detect set --out r.csv --pixel-size 2 --unit mm", "r.csv"),
        ("detect set --out r.json --shard 1/2", "r.json"),
        ("detect set --out r.xml", "r.xml"),
        ("detect set/images --draw set/images/overlays", "set/images/overlays/0.png"),
        ("detect set --report r.html", "r.html"),
        ("evaluate set --out metrics.json", "metrics.json"),
        ("evaluate set --report r.html", "r.html"),
        ("fit points.csv --out r.csv", "r.csv"),
        ("convert set/labels.csv copy.json", "copy.json"),
    ],
)
def test_a_command_replaces_its_output_until_that_is_edited(cli, command, name):
    assert [cli(*command.split()).code for _ in range(2)] == [0, 0]
    Path(name).write_bytes(Path(name).read_bytes() + b"\n")
    assert_needs_overwrite(cli, command)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("set typo.png", "typo.png: no such file"),
        ("set --shard 2/2", "another shard"),
        ("set/images/0.png set/labels.csv", "labels.csv"),
    ],
)
def test_a_mistaken_command_keeps_the_earlier_result(cli, arguments, cause):
    cli("detect", "set", "--shard", "1/2", "--out", "r.csv")
    expected = read_all_files()
    assert cause in cli("detect", *arguments.split(), "--out", "r.csv").err and read_all_files() == expected


@pytest.mark.parametrize(
    "command",
    [
        "detect set/images --draw set/images",
        "detect set --out link.csv",
        "detect set --report set/images/0.png",
        "convert set/labels.csv set/images/0.png --to cvat",
    ],
)
def test_no_output_overwrites_an_input(cli, command):
    Path("link.csv").symlink_to("set/images/0.png")
    expected = read_all_files()
    assert "would overwrite an input" in cli(*command.split(), "--overwrite").err and read_all_files() == expected


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("signal_name", ["SIGHUP", "SIGKILL"])
def test_a_killed_run_resumes_and_leaves_no_temporary_file(cli, signal_name):
    encoded_image = save_image(Path("in/0.png"), IMAGE).read_bytes()
    for index in range(40):
        Path(f"in/{index}.png").write_bytes(encoded_image)
    arguments, journal_path = ["detect", "in", "--out", "out/r.csv", "--report", "out/r.html"], Path("out/r.csv.resume")
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not (journal_path.exists() and b'"1.png"' in journal_path.read_bytes()):
            time.sleep(0.005)
        process.send_signal(getattr(signal, signal_name))
    assert process.returncode and bool(list(Path("out").glob(".ellipsefit*"))) == (signal_name == "SIGKILL")
    assert signal_name == "SIGKILL" or 2 <= len(ef.read_labels("out/r.csv.partial.csv")) < 40
    assert "--resume" in cli(*arguments).err
    assert cli(*arguments, "--resume").code == 0 and len(ef.read_labels("out/r.csv")) == 40
    assert {path.name for path in Path("out").iterdir() if path.suffix != ".sha256"} == {"r.csv", "r.html"}


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_standard_output_gives_one_line():
    with open("/dev/full", "w") as output:
        process = subprocess.run([*COMMAND, "fit", "points.csv"], stdout=output, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 1 and process.stderr.count("\n") == 1 and "no space" in process.stderr.lower()


def test_unreadable_inputs_are_counted_and_named(cli, monkeypatch):
    Path("set/cells.czi").write_bytes(b"ZISRAWFILE")
    Path("set/locked").mkdir()
    scandir = os.scandir

    def scan_unless_locked(path):
        if str(path).endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_unless_locked)
    process = cli("detect", "set")
    assert process.code == 1 and len(parse_rows(process.out)) == 7
    assert all(text in process.err for text in ("Failures: 2", "cells.czi", "locked: "))


def test_overlays_are_not_inputs_but_other_images_beside_them_are(cli):
    save_image(Path("set/overlays/photo.tga"), IMAGE)
    outputs = [cli("detect", "set", *options).out for options in (["--draw", "set/overlays"],) * 2 + ([],)]
    assert len(set(outputs)) == 1 and "overlays/photo.tga" in outputs[0]


@pytest.mark.parametrize(("content", "cause"), [(None, "no such file"), (b"", "empty"), (b"text", "image")])
def test_a_run_without_a_result_gives_one_line_and_changes_nothing(cli, content, cause):
    if content is not None:
        Path("bad.jpg").write_bytes(content)
    Path("r.csv").write_text("earlier")
    expected = read_all_files()
    process = cli("detect", "bad.jpg", "--out", "r.csv", "--report", "r.html", "--overwrite")
    (line,) = process.err.splitlines()
    assert process.code == 1 and "bad.jpg" in line and cause in line and read_all_files() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require Unicode file names")
@pytest.mark.parametrize("name", ["r.csv", "r.json"])
def test_a_file_name_that_is_not_utf8_reaches_every_output_twice(cli, name):
    save_image(Path(os.fsdecode(b"in/caf\xe9.png")), IMAGE)
    arguments = "detect", "in", "--out", name, "--shard", "1/1", "--draw", "overlays", "--report", "r.html"
    assert [cli(*arguments).code for _ in range(2)] == [0, 0] and len(ef.read_labels(name)) == 1
