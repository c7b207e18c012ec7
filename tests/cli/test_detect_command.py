import json
import math
import os
import subprocess
import sys
import tracemalloc

import cv2
import numpy as np
import pytest
import tifffile
from helpers import assert_same_ellipses, parse_rows, render_ellipses, run_python, save_image

import ellipsefit as ef
from ellipsefit.analysis.plane import Plane

TRUE_PARAMS = [70.3, 50.6, 40, 22, 0.5]
IMAGE = render_ellipses(TRUE_PARAMS)
use_stub_engine = pytest.mark.usefixtures("stub_engine")


@pytest.fixture
def photos(tmp_path, stub_engine):
    save_image(tmp_path / "in" / "a.PNG", IMAGE)
    save_image(tmp_path / "in" / "sub" / "é.jpg", IMAGE, quality=95)
    save_image(tmp_path / "in" / "blank.png", 0 * IMAGE)
    (tmp_path / "in" / "notes.txt").write_text("no image")
    return tmp_path / "in"


def test_the_process_writes_utf8_in_any_locale_and_imports_no_slow_library(tmp_path):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "ellipsefit",
        "detect",
        save_image(tmp_path / "细胞.png", IMAGE),
    ]
    process = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, check=True)
    assert process.stdout.startswith(b"image,cx,cy,a,b,theta,score,")
    assert [(row["image"], round(float(row["a"]))) for row in parse_rows(process.stdout.decode())] == [("细胞.png", 40)]
    modules = {line.rpartition("|")[2].strip() for line in process.stderr.decode("cp1252").splitlines()}
    assert "onnxruntime" in modules and not modules & {"torch", "scipy", "matplotlib", "av", "rich"}


def test_help_imports_no_numpy():
    process = run_python("-X", "importtime", "-m", "ellipsefit", "--help")
    assert "evaluate" in process.stdout and "numpy" not in process.stderr


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("r.csv", "csv"),
        ("r.json", "json"),
        ("r.xml", "cvat"),
        ("r.json", "coco"),
        ("r.json", "label-studio"),
        ("r", "yolo"),
        ("r", "imagej"),
    ],
)
def test_a_directory_in_every_format(cli, photos, tmp_path, name, format):
    assert cli("detect", photos, "--out", tmp_path / name, "--to", format).code == 0
    results = ef.read_labels(tmp_path / name, photos)
    assert {key: len(ellipses) for key, ellipses in results.items()} == {"a.PNG": 1, "blank.png": 0, "sub/é.jpg": 1}
    assert_same_ellipses(results["sub/é.jpg"], ef.Detector.load().detect(photos / "sub" / "é.jpg").params, 0.01)


def test_a_run_continues_after_a_damaged_file(cli, photos, tmp_path):
    (photos / "b.png").write_bytes(b"damaged")
    process = cli("detect", photos, "--out", tmp_path / "r.csv", "--draw", tmp_path / "overlays")
    assert process.code == 1 and "4/4" in process.err and "b.png" in process.err.splitlines()[-1]
    assert len(ef.read_labels(tmp_path / "r.csv")) == 3
    assert ef.read_image(tmp_path / "overlays" / "sub" / "é.jpg").shape == (120, 160, 3)


@use_stub_engine
def test_memory_does_not_grow_with_the_image_count(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("ellipsefit.batch.executor.count_usable_cores", lambda: 0)  # One thread: a repeatable peak.
    pixels = np.zeros((300, 400, 3), np.uint8)
    encoded_image, peaks = save_image(tmp_path / "a.png", pixels).read_bytes(), []
    for image_count in (5, 45):
        (directory := tmp_path / str(image_count)).mkdir()
        for index in range(image_count):
            (directory / f"{index}.png").write_bytes(encoded_image)
        tracemalloc.start()
        assert cli("detect", directory, "--out", directory / "r.csv", "--report", directory / "r.html").code == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 10 * pixels.nbytes


def test_shards_partition_the_files(cli, photos):
    outputs = [cli("detect", photos, "--shard", f"{index}/4").out for index in range(1, 5)]
    names = [[row["image"] for row in parse_rows(output)] for output in outputs]
    assert names == [["a.PNG"], ["blank.png"], ["sub/é.jpg"], []]
    assert "from 1 to n" in cli("detect", photos, "--shard", "0/4").err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--min-radius 30", "too small"),
        ("--max-radius 30", "too large"),
        ("--max-aspect 1.5", "too elongated"),
        ("--circles", "not circular"),
        ("--polarity dark", "of the other polarity"),
    ],
)
def test_each_filter_reports_what_it_removed(cli, photos, arguments, cause):
    process = cli("detect", photos, *arguments.split())
    assert [row["cx"] for row in parse_rows(process.out)] == [""] * 3
    assert "Ellipses: 0." in process.err and f"Removed: 2 {cause} ({arguments.split()[0]})." in process.err


def test_at_selects_the_ellipse_around_a_point(cli, tmp_path):
    path = save_image(tmp_path / "a.png", render_ellipses([[40, 60, 25, 20, 0], [115, 60, 30, 22, 0]]))
    for x, expected_cx in ((35, 40), (120, 115)):
        (row,) = parse_rows(cli("detect", path, "--at", f"{x},55", "--top", 1).out)
        assert float(row["cx"]) == pytest.approx(expected_cx, abs=0.5)
    assert "--at must be two numbers" in cli("detect", path, "--at", "35").err


def test_errors_name_flags_in_the_command_and_keywords_in_python(cli, photos):
    assert "--max-pixels" in cli("detect", photos, "--max-pixels", 10).err
    with pytest.raises(ef.EllipseFitError, match="`max_pixels=`"):
        ef.Detector.load().detect(IMAGE, max_pixels=10)


def test_calibrated_columns(cli, photos):
    (row,) = parse_rows(cli("detect", photos / "a.PNG", "--pixel-size", 0.5, "--unit", "mm").out)
    actual = [float(row[name]) for name in ("a", "a_mm", "b_mm", "area_mm2", "perimeter_mm")]
    assert actual == pytest.approx([40, 20, 11, math.pi * 220, 99.45], rel=2e-3)


@use_stub_engine
def test_each_tiff_page_gets_rows_and_an_overlay(cli, tmp_path):
    tifffile.imwrite(tmp_path / "s.tif", np.stack([IMAGE, 0 * IMAGE]))
    for _ in range(2):
        assert cli("detect", tmp_path / "s.tif", "--out", tmp_path / "r.json", "--draw", tmp_path / "d").code == 0
    pages = json.loads((tmp_path / "r.json").read_text())["images"]
    assert [(page["frame"], len(page["ellipses"])) for page in pages] == [(0, 1), (1, 0)]
    assert len(list((tmp_path / "d").glob("*.png"))) == 2


@use_stub_engine
def test_a_video_gets_rows_per_frame_and_a_video_overlay(cli, tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "v.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 12, (160, 120))
    for index in range(5):
        video.write(np.dstack([np.roll(IMAGE, 4 * index, 1)] * 3))
    video.release()
    for _ in range(2):
        rows = parse_rows(cli("detect", tmp_path / "v.avi", "--draw", tmp_path / "d").out)
        assert [(int(row["frame"]), round(float(row["cx"]))) for row in rows] == [(k, 70 + 4 * k) for k in range(5)]
    overlays = np.array(list(ef.read_frames(tmp_path / "d" / "v.avi.mp4")), int)
    assert len(overlays) == 5 and (np.ptp(overlays, axis=3).max((1, 2)) > 50).all()


PLANE_CORNERS = np.float32([[0, 0], [100, 0], [100, 100], [0, 100]])  # Millimeters.
IMAGE_CORNERS = np.float32([[60, 40], [420, 50], [460, 240], [20, 230]])


@pytest.fixture
def tilted_part(tmp_path, monkeypatch, stub_engine):
    """A part with two circular holes and an elliptical slot, which is the only one that looks circular."""
    monkeypatch.chdir(tmp_path)
    homography = cv2.getPerspectiveTransform(PLANE_CORNERS, IMAGE_CORNERS)
    holes = ef.Ellipses.from_params([[25, 30, 15, 15, 0], [30, 75, 10, 10, 0], [75, 50, 10, 20, 0]])
    save_image(tmp_path / "part.png", render_ellipses(holes.transform(homography).params, (280, 480)))
    Plane.from_points(IMAGE_CORNERS, PLANE_CORNERS, unit="mm").save("plane.yaml")


@pytest.mark.parametrize("option", [["--circles"], ["--max-aspect", 1.2]])
def test_plane_gives_true_sizes_and_filters_shapes_after_rectification(cli, tilted_part, option):
    process = cli("detect", "part.png", "--plane", "plane.yaml", *option, "--draw", "d", "--report", "r.html")
    actual = [[float(row[name]) for name in ("cx", "cy", "diameter", "diameter_mm")] for row in parse_rows(process.out)]
    assert np.array(sorted(actual)) == pytest.approx(np.array([[25, 30, 30, 30], [30, 75, 20, 20]]), abs=0.1)
    assert process.code == 0 and "Removed: 1 " in process.err
    is_drawn = np.ptp(ef.read_image("d/part.png"), axis=2) > 50
    boxes = cv2.connectedComponentsWithStats(is_drawn.astype(np.uint8))[2][1:]
    assert boxes[:, cv2.CC_STAT_WIDTH] / boxes[:, cv2.CC_STAT_HEIGHT] == pytest.approx([1, 1], abs=0.05)


def test_plane_results_read_back_in_the_planes_unit_without_an_image_size(cli, tilted_part):
    assert cli("detect", "part.png", "--plane", "plane.yaml", "--out", "r.json").code == 0
    holes = ef.read_labels("r.json")["part.png"]
    assert np.sort(holes.diameter) == pytest.approx([20, 800**0.5, 30], abs=0.1) and np.isnan(holes.image_size).all()


@pytest.mark.parametrize("arguments", ["--pixel-size 2 --unit mm", "--unit cm", "--to coco"])
def test_plane_refuses_another_scale_or_an_annotation_format(cli, tilted_part, arguments):
    process = cli("detect", "part.png", "--plane", "plane.yaml", *arguments.split())
    assert process.code == 1 and "plane" in process.err and not process.out
