"""No interruption, failed output or changed input may cost a measurement or an earlier result."""

import errno
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import parse_rows, render_ellipses, save_image

import ellipsefit as ef
from ellipsefit.batch import sinks
from ellipsefit.batch.inputs import discover_inputs
from ellipsefit.batch.job import BatchJob
from ellipsefit.batch.journal import Journal, JournalError, open_journal
from ellipsefit.batch.processor import Processor
from ellipsefit.detection.options import Options
from ellipsefit.viz.report import Report

RADII = list(range(10, 40))
IMAGES = {radius: render_ellipses([50, 45, radius, radius, 0], (90, 130)) for radius in RADII}
TABLE_PATH = Path("r.csv")


@pytest.fixture(autouse=True)
def input_directory(stub_engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for radius, image in IMAGES.items():
        save_image(tmp_path / "in" / f"{radius}.png", image)


class CallbackProcessor(Processor):
    """Calls `callback` when it receives the result of the image with `radius`."""

    def __init__(self, radius, callback):
        self.key, self.callback = f"{radius}.png", callback

    def accumulate_result(self, result):
        if result.record.key == self.key:
            self.callback()


def run_job(path="in", detector=None, options=None, **settings):
    job, executor = BatchJob(**{"table_path": TABLE_PATH} | settings), (detector or ef.Detector.load()).executor
    return job.run(discover_inputs([Path(path)]), executor, options or Options())


def raise_interrupt():
    raise KeyboardInterrupt


def raise_disk_full(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def interrupt_job(radius, **settings):
    with pytest.raises(KeyboardInterrupt):
        run_job(processor=CallbackProcessor(radius, raise_interrupt), **settings)


def read_radii(path=TABLE_PATH):
    return [round(ellipses.a[0]) for ellipses in ef.read_labels(path).values()]


def list_outputs():
    return set(os.listdir()) - {"in"}


@pytest.mark.parametrize("name", ["r.csv", "r.json"])
def test_a_resumed_run_detects_only_the_rest_and_writes_the_same_table(name):
    interrupt_job(19, table_path=Path(name))
    assert read_radii(f"{name}.partial.csv") == RADII[:10] and not Path(name).exists()
    with Path(f"{name}.resume").open("ab") as file:
        file.write(b'{"file": "truncated')
    detector = ef.Detector.load()
    assert run_job(table_path=Path(name), detector=detector, resume=True).ellipse_count == len(RADII)
    assert len(detector.engine.batch_sizes) == len(RADII) - 10 and list_outputs() == {name}
    run_job(table_path=Path(f"whole-{name}"))
    assert Path(name).read_bytes() == Path(f"whole-{name}").read_bytes()


def test_a_resumed_run_redoes_changed_files_and_drops_deleted_ones():
    interrupt_job(19)
    status = os.stat("in/10.png")
    save_image(Path("in/10.png"), IMAGES[33])
    os.utime("in/10.png", ns=(status.st_atime_ns, status.st_mtime_ns))
    os.remove("in/11.png")
    run_job(resume=True)
    assert read_radii() == [33, *RADII[2:]]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "pass `resume=`"),
        ({"resume": True, "path": "in/10.png"}, "other inputs"),
        ({"resume": True, "options": Options(objects=True)}, "another `objects=`"),
        ({"resume": True, "pixel_size": 2, "unit": "mm"}, "another `pixel_size=`"),
    ],
)
def test_a_journal_survives_a_run_that_cannot_continue_it(settings, cause):
    interrupt_job(19)
    expected = Path("r.csv.resume").read_bytes()
    with pytest.raises(ef.EllipseFitError, match=cause):
        run_job(**settings)
    assert Path("r.csv.resume").read_bytes() == expected


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_vanished_directory_keeps_the_earlier_outputs_and_can_be_resumed(overwrite):
    run_job(report_path=Path("r.html"))
    expected = TABLE_PATH.read_bytes(), Path("r.html").read_bytes()
    processor = CallbackProcessor(11, lambda: os.rename("in", "moved"))
    summary = run_job(processor=processor, report_path=Path("r.html"), overwrite=overwrite)
    assert not summary.is_complete and len(summary.failures) == 1 and "disappeared" in summary.failures[0]
    assert (TABLE_PATH.read_bytes(), Path("r.html").read_bytes()) == expected
    os.rename("moved", "in")
    assert run_job(resume=True).is_complete and read_radii() == RADII and list_outputs() == {"r.csv", "r.html"}


def test_rows_of_a_file_that_became_unreadable_are_dropped_only_with_overwrite():
    run_job()
    Path("in/10.png").write_text("damaged")
    assert "such as 10.png" in run_job().failures[-1] and read_radii() == RADII
    assert run_job(resume=True, overwrite=True).is_complete and read_radii() == RADII[1:]
    assert run_job().is_complete


def test_an_edit_during_the_run_is_kept_and_so_are_the_measurements():
    run_job()
    with pytest.raises(ef.EllipseFitError, match="was edited"):
        run_job(processor=CallbackProcessor(11, lambda: TABLE_PATH.write_text("edited")))
    assert TABLE_PATH.read_text() == "edited" and read_radii("r.csv.partial.csv") == RADII


@pytest.mark.parametrize("failing_call", [0, 4])
def test_a_failed_video_overlay_costs_no_row(monkeypatch, failing_call):
    video = cv2.VideoWriter("in/v.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12, (130, 90))
    for image in IMAGES.values():
        video.write(np.dstack([image] * 3))
    video.release()
    functions = iter([*[sinks.draw] * failing_call, raise_disk_full])
    monkeypatch.setattr(sinks, "draw", lambda *arguments, **options: next(functions)(*arguments, **options))
    summary = run_job("in/v.avi", overlay_directory=Path("overlays"))
    assert len(summary.failures) == 1 and "v.avi.mp4: cannot be written: no space" in summary.failures[0].lower()
    assert read_radii() == RADII and not list(Path("overlays").glob("*"))


def test_a_failed_image_overlay_costs_no_other_overlay():
    os.makedirs("overlays/10.png")
    summary = run_job(overlay_directory=Path("overlays"))
    assert len(summary.failures) == 1 and read_radii() == RADII
    assert sum(path.is_file() for path in Path("overlays").glob("*.png")) == len(RADII) - 1


def test_a_failed_report_costs_no_row(monkeypatch):
    monkeypatch.setattr(Report, "add_image", raise_disk_full)
    (failure,) = run_job(report_path=Path("r.html")).failures
    assert "r.html: cannot be written: no space" in failure and read_radii() == RADII and list_outputs() == {"r.csv"}


def test_a_journal_error_ends_the_run(monkeypatch):
    def raise_journal_error(*_):
        raise JournalError("cannot be written")

    monkeypatch.setattr(Journal, "add_result", raise_journal_error)
    with pytest.raises(JournalError):
        run_job(report_path=Path("r.html"))
    assert not list_outputs()


@pytest.mark.parametrize("settings", [{}, {"overwrite": True}, {"resume": True}])
def test_two_runs_never_share_a_table(settings):
    with open_journal(TABLE_PATH, {}, {}, resume=False, overwrite=False):
        expected = Path("r.csv.resume").read_bytes()
        with pytest.raises(ef.EllipseFitError, match="another run is writing it"):
            run_job(**settings)
        assert Path("r.csv.resume").read_bytes() == expected


class AboveMeanProcessor(Processor):
    defers_selection = True

    def __init__(self):
        self.radii = []

    def accumulate_result(self, result):
        self.radii.extend(result.record.ellipses.a)

    def select_rows(self, result):
        ellipses = result.record.ellipses
        is_kept = ellipses.a > np.mean(self.radii)
        record = result.record._replace(ellipses=ellipses[is_kept])
        return result._replace(record=record, removed_counts={"min_radius": int((~is_kept).sum())})


@pytest.mark.parametrize("table_path", [TABLE_PATH, None])
def test_a_deferred_selection_decides_the_table_the_counts_and_the_overlays(table_path, capsys):
    summary = run_job(processor=AboveMeanProcessor(), table_path=table_path, overlay_directory=Path("overlays"))
    rows = parse_rows(table_path.read_text() if table_path else capsys.readouterr().out)
    assert [bool(row["a"]) for row in rows] == [radius >= 25 for radius in RADII]
    assert (summary.ellipse_count, summary.removed_counts) == (15, {"min_radius": 15})
    has_color = [np.ptp(np.atleast_3d(ef.read_image(f"overlays/{radius}.png")), axis=2).any() for radius in (24, 25)]
    assert has_color == [False, True]
