import errno
import os
import shutil

import numpy as np
import pytest
from helpers import parse_rows, render_ellipses, run_python, save_image

import ellipsefit as ef
from ellipsefit.analysis.tracking import job
from ellipsefit.batch import sinks
from ellipsefit.data.dataset import load_dataset, read_items

SIGNAL_AT_THE_FIRST_FRAME = """
import signal
from ellipsefit import cli
from ellipsefit.viz.timeline import Timeline

signal.signal(signal.SIGHUP, signal.{handler})
signal.signal(signal.SIGINT, signal.default_int_handler)
Timeline.add_frame = lambda *_: signal.raise_signal(signal.{name})
cli.main()
"""


@pytest.fixture
def stills(tmp_path):
    """A directory of five frames of one ellipse, which is missing in the last."""
    for index in range(5):
        params = [40 + index, 40, 16, 14, 0] if index < 4 else []
        save_image(tmp_path / "in" / f"{index}.png", render_ellipses(params, noise=2, seed=index))
    return tmp_path / "in"


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(
    ("name", "handler", "row_count"), [("SIGINT", "SIG_DFL", 1), ("SIGHUP", "SIG_DFL", 1), ("SIGHUP", "SIG_IGN", 5)]
)
def test_a_signal_keeps_the_finished_rows_unless_it_is_ignored(stills, tmp_path, name, handler, row_count):
    script = SIGNAL_AT_THE_FIRST_FRAME.format(name=name, handler=handler)
    process = run_python("-c", script, "track", stills, "--out", tmp_path / "t.csv")
    assert len(parse_rows((tmp_path / "t.csv").read_text())) == row_count
    assert ("stopped after" in process.stderr) == (row_count == 1)


@pytest.mark.parametrize("options", [(), ("--top", 1), ("--at", "40,40")])
def test_the_frames_before_a_damaged_one_reach_all_outputs(cli, stills, tmp_path, options):
    (stills / "10.png").write_text("damaged")
    outputs = "--out", tmp_path / "t.csv", "--report", tmp_path / "r.html", "--draw", tmp_path / "drawn"
    for _ in range(2):  # The second run replaces the outputs of the first.
        result = cli("track", stills, "--fps", 10, *outputs, *options)
        assert result.code == 1 and "10.png" in result.err
    rows = parse_rows((tmp_path / "t.csv").read_text())
    assert [(int(row["frame"]), float(row["time"]), row["track"]) for row in rows] == [
        (t, t / 10, "1") for t in range(5)
    ]
    assert (rows[4]["status"], rows[4]["cx"]) == ("missing", "") and float(rows[3]["cx"]) == pytest.approx(43, abs=0.3)
    assert len(list(ef.read_frames(tmp_path / "drawn" / "in.mp4"))) == 5
    assert "frame 4" in (tmp_path / "r.html").read_text("utf-8")


def test_a_full_disk_under_the_overlay_costs_no_rows(cli, stills, tmp_path, monkeypatch):
    draw, calls = sinks.draw, []

    def draw_until_full(*arguments, **options):
        calls.append(1)
        if len(calls) > 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return draw(*arguments, **options)

    monkeypatch.setattr(sinks, "draw", draw_until_full)
    result = cli("track", stills, "--out", tmp_path / "t.csv", "--draw", tmp_path / "drawn")
    assert result.code == 1 and "in.mp4" in result.err and "no space left" in result.err
    assert len(parse_rows((tmp_path / "t.csv").read_text())) == 5
    assert not list((tmp_path / "drawn").glob("*"))


def test_a_vanished_input_directory_keeps_the_earlier_table(cli, stills, tmp_path, monkeypatch):
    cli("track", stills, "--out", tmp_path / "t.csv")
    expected, unwrap_frame = (tmp_path / "t.csv").read_text(), job.unwrap_frame
    monkeypatch.setattr(job, "unwrap_frame", lambda source: shutil.rmtree(stills, True) or unwrap_frame(source))
    assert cli("track", stills, "--out", tmp_path / "t.csv").code == 1
    assert (tmp_path / "t.csv").read_text() == expected


def test_the_rows_of_stills_load_as_labels(cli, stills):
    cli("track", stills, "--out", stills / "t.csv")
    assert [row["frame"] for row in parse_rows((stills / "t.csv").read_text())] == list("01234")
    items = load_dataset(stills / "t.csv").items
    assert [item.key for item, _ in read_items(items)] == [f"{index}.png" for index in range(5)]


def test_a_camera_undistorts_the_rows(cli, stills, tmp_path):
    matrix, distortion = np.array([[150.0, 0, 80], [0, 150, 60], [0, 0, 1]]), np.array([-0.2, 0, 0, 0, 0])
    camera, path = ef.Camera(matrix, distortion, (160, 120)), tmp_path / "camera.yaml"
    camera.save(path)
    result = cli("track", stills, "--camera", path, "--report", tmp_path / "r.html", "--draw", tmp_path / "drawn")
    *seen, missing = parse_rows(result.out)
    expected = [camera.undistort(ellipses).cx[0] for ellipses in ef.track(stills) if ellipses.valid[0]]
    assert len(seen) == 4 and [float(row["cx"]) for row in seen] == pytest.approx(expected, abs=1e-3)
    assert (result.code, missing["status"], missing["cx"], missing["track"]) == (0, "missing", "", "1")
    ef.Camera(matrix, distortion, (640, 480)).save(path)
    assert "640 x 480" in cli("track", stills, "--camera", path).err
