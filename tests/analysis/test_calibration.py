import os
from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import parse_rows, render_ellipses, save_image
from projection import WIDE_DISTORTION, calibrate_views, make_camera, make_projection, project_circles, project_views

import ellipsefit as ef
from ellipsefit.analysis.grids import Pattern
from ellipsefit.data.synthetic.targets import render_target_views

PINHOLE, WIDE_ANGLE = make_camera(), make_camera(330, WIDE_DISTORTION)
PROJECT, POINTS = make_projection(PINHOLE), Pattern(5, 4, False).points


def assert_recovers(camera, expected, tolerance=2e-3):
    assert camera.intrinsics["fx"] == pytest.approx(expected.intrinsics["fx"], rel=tolerance)
    for name, value in expected.intrinsics.items():
        assert abs(camera.intrinsics[name] - value) < 3 * camera.std[name], name


@pytest.fixture(scope="module")
def images():
    return render_target_views(8, 330, WIDE_DISTORTION)


def test_large_dots_give_a_better_camera_than_their_centers_do():
    views = project_views(POINTS, make_projection(WIDE_ANGLE), 5.5, radii=0.4, view_count=8, shift=2, noise=0.003)
    camera = calibrate_views(views, (5, 4), spacing=20)
    assert_recovers(camera, WIDE_ANGLE, 5e-4)
    targets = [np.pad(view.points, ((0, 0), (0, 1))).astype(np.float32) for view in camera.views]
    centers = [view.ellipses.params[:, :2].astype(np.float32) for view in camera.views]
    reference = cv2.calibrateCamera(targets, centers, (640, 480), None, None)[1]
    errors = [abs(matrix - WIDE_ANGLE.camera_matrix).max() for matrix in (camera.camera_matrix, reference)]
    assert errors[0] < errors[1] / 2
    view = camera.views[0]
    projected = cv2.projectPoints(targets[0], view.rvec, view.tvec, camera.camera_matrix, camera.distortion)[0]
    assert projected[:, 0] == pytest.approx(centers[0], abs=2)  # The perspective bias of the centers remains.


def test_views_cut_by_the_border_are_used():
    views = project_views(Pattern(6, 5, False).points, PROJECT, 7, shift=2.5)
    camera = calibrate_views(views, (6, 5))
    assert_recovers(camera, PINHOLE)
    assert len(camera.views) == 6 and max(len(view.points) for view in camera.views) < 30


@pytest.mark.parametrize("radius_ratio", [1.25, 1.6, 2.0])
def test_an_enlarged_dot_does_not_bias_the_camera(radius_ratio):
    camera = calibrate_views(project_views(POINTS, PROJECT, 8, 0.2 * np.where(POINTS == 0, radius_ratio, 1)), (5, 4))
    assert_recovers(camera, PINHOLE)
    assert [len(view.points) for view in camera.views] == [19] * 6


@pytest.mark.parametrize("displacement", [0.15, 0.5 + 0.5j])
def test_a_displaced_dot_is_rejected(displacement):
    camera = calibrate_views(project_views(POINTS - displacement * (POINTS == 0), PROJECT, 8), (5, 4))
    assert_recovers(camera, PINHOLE)
    assert [len(view.points) for view in camera.views] == [19] * 6


@pytest.mark.parametrize("column_count", [4, 5])
@pytest.mark.parametrize("removed_x", [0, 9])
def test_rows_of_alternating_length_accept_either_count(column_count, removed_x):
    points = Pattern(5, 7, True).points
    views = project_views(points[points.real != removed_x], PROJECT, 14, radii=0.4)
    camera = calibrate_views(views, (column_count, 7))
    assert_recovers(camera, PINHOLE)
    assert [len(view.points) for view in camera.views] == [len(ellipses) for ellipses in views]
    assert np.linalg.norm(camera.views[0].tvec) == pytest.approx(15, abs=2)


def test_unusable_views_are_left_out_with_their_causes():
    jitter = np.random.default_rng(0).normal(0, 0.05, (20, 2)) @ [1, 1j]
    irregular = project_circles(POINTS + jitter, 0.25, [0, 0, 0], [-2, -1, 8], PROJECT)
    views = project_views(POINTS, PROJECT, 8)
    camera = calibrate_views([*views, irregular, views[0][:3], ef.Ellipses.empty()], (5, 4))
    assert_recovers(camera, PINHOLE)
    assert camera.left_out.keys() == {"6", "7", "8"}
    assert "do not fit the camera" in camera.left_out["6"] and "among 3 ellipses" in camera.left_out["7"]


@pytest.mark.parametrize("distortion", [(-0.05, 0, 0, 0, 0), (-0.2, 0.15, 0.001, 0, -0.05), (0.1, -0.2, 0, 0, 0.1)])
def test_undetermined_terms_are_fixed_and_extrapolation_is_flagged_or_covered(distortion):
    project = make_projection(make_camera(600, distortion))
    camera = calibrate_views(project_views(POINTS, project, 24, radii=0.3), (5, 4))
    assert camera.distortion[1] == camera.distortion[4] == 0 and camera.std["k3"] > 0.1
    offsets = np.arange(0, 351, 10)
    result = camera.undistort(project_circles(offsets * (0.8 + 0.6j), 15, [0, 0, 0], [0, 0, 600], project, 0.05))
    assert result.valid[offsets < 150].all() and not result.valid[-1]
    assert not result["extrapolated"][offsets < 30].any() and result["extrapolated"][offsets > 70].all()
    result = result[result.valid]
    assert (abs(result.diameter - 30) < 3 * result.diameter_std).all() and result.diameter_std[0] < 0.03


def test_intervals_of_the_intrinsics_cover():
    cameras = [
        calibrate_views(project_views(POINTS, make_projection(WIDE_ANGLE), 6, shift=2, seed=seed), (5, 4))
        for seed in range(12)
    ]
    errors = [
        abs(camera.intrinsics[name] - value) / camera.std[name]
        for camera in cameras
        for name, value in WIDE_ANGLE.intrinsics.items()
    ]
    assert np.mean(np.less(errors, 1.96)) >= 0.93 and np.median(errors) > 0.15


def test_too_few_views_are_refused():
    views = project_views(POINTS, PROJECT, 8)
    with pytest.raises(ef.EllipseFitError, match="in 3 views; got 2"):
        calibrate_views(views[:2], (5, 4))
    with pytest.raises(ef.EllipseFitError, match="lattice of 20 dots does not fit into a 4x4 grid"):
        calibrate_views(views, (4, 4))
    with pytest.raises(ef.EllipseFitError, match="5 is 640 x 480 and 6 is 800 x 600"):
        calibrate_views([*views, views[0].with_image_size(800, 600)], (5, 4))


@pytest.mark.parametrize("rvec", [(0, 0, 0), (0.5, 0.2, 0)])
@pytest.mark.parametrize("distance", [8, 20])
def test_parallel_planes_are_too_similar(rvec, distance):
    rng = np.random.default_rng(0)
    translations = np.array([-2, -1.5, distance]) + rng.uniform(-1, 1, (5, 3))
    views = [project_circles(POINTS, 0.25, rvec, tvec, PROJECT, 0.03, rng) for tvec in translations]
    with pytest.raises(ef.EllipseFitError, match=r"too similar.*got 1"):
        calibrate_views(views, (5, 4))


@pytest.mark.parametrize(("tilt", "view_count"), [(0.3, 4), (0.6, 6), (0.8, 6)])
def test_a_telecentric_lens_is_named(tilt, view_count):
    views = project_views(POINTS, lambda points: 55 * points[:, :2] + [320, 240], 0, tilt=tilt, view_count=view_count)
    with pytest.raises(ef.EllipseFitError, match="telecentric"):
        calibrate_views(views, (5, 4))


@pytest.mark.parametrize("field_angle", [0.3, 0.55, 0.8, 1.0])
def test_a_fisheye_lens_is_calibrated_or_named(field_angle):
    views = []
    for index, azimuth in enumerate(2 * np.pi * np.arange(8) / 8):
        pan = cv2.Rodrigues(field_angle * np.array([np.cos(azimuth), np.sin(azimuth), 0]))[0]

        def project(points, pan=pan):
            x, y, z = pan @ points.T
            return (150 * np.arctan2(np.hypot(x, y), z) / np.hypot(x, y) * [x, y]).T + np.array([319.5, 239.5])

        views.append(project_views(POINTS, project, 4, radii=0.3, view_count=8, tilt=0.35)[3 * index % 8])
    try:
        assert calibrate_views(views, (5, 4)).intrinsics["fx"] == pytest.approx(150, rel=0.02)
    except ef.EllipseFitError as error:
        assert "fisheye" in str(error) and field_angle > 0.3


def test_ellipses_without_covariance_calibrate():
    views = [replace(ellipses, covariance=None) for ellipses in project_views(POINTS, PROJECT, 8)]
    assert_recovers(calibrate_views(views, (5, 4)), PINHOLE)


@pytest.mark.quality
def test_rendered_wide_angle_views(images):
    camera = ef.calibrate([*images, render_ellipses([300, 200, 30, 20, 0], (480, 640))], (4, 3))
    assert_recovers(camera, WIDE_ANGLE, 5e-4)
    assert camera.rms < 0.03 and len(camera.views) == 8 and list(camera.left_out) == ["8"]


@pytest.mark.quality
def test_rendered_asymmetric_rings():
    images = render_target_views(5, 500, points=Pattern(3, 4, True).points, radius=0.45, inner_radius=0.2)
    assert ef.calibrate(images, (3, 4)).intrinsics["fx"] == pytest.approx(500, rel=2e-3)


def test_calibrate_command(cli, visit, images, tmp_path):
    directory, camera_path = tmp_path / "views", tmp_path / "camera.yaml"
    names = ['0 "é".png', os.fsdecode(b"1 \xe9.png"), "2.png", "3.png", "4.png"]
    for name, image in zip(names, images, strict=False):
        save_image(directory / name, image)
    (directory / "bad.png").write_text("damaged")
    result = cli("calibrate", directory, "--grid", "4x3", "--out", camera_path, "--report", tmp_path / "report.html")
    assert result.code == 0 and "left out bad.png" in result.err
    storage = cv2.FileStorage(str(camera_path), cv2.FILE_STORAGE_READ)
    assert storage.getNode("camera_matrix").mat() == pytest.approx(WIDE_ANGLE.camera_matrix, abs=1)
    saved_names = [storage.getNode("views").at(index).getNode("name").string() for index in range(2)]
    assert saved_names == ['0 "é".png', r"1 \udce9.png"]
    assert visit(tmp_path / "report.html").locator("figure").count() == 3

    rows = parse_rows(cli("detect", directory / "2.png", "--camera", camera_path).out)
    expected = ef.Camera.load(camera_path).undistort(ef.detect(images[2]))
    assert sum(row["extrapolated"].lower() in ("false", "0") for row in rows) >= 12
    assert len(rows) >= 12 and [float(row["cx"]) for row in rows] == pytest.approx(expected.cx)
    cropped = save_image(tmp_path / "cropped.png", images[0][:400])
    assert "640 x 480" in cli("detect", cropped, "--camera", camera_path).err
    assert "--grid" in cli("calibrate", directory, "--grid", "4by3").err
    assert ".yaml" in cli("calibrate", directory, "--grid", "4x3", "--out", tmp_path / "camera.txt").err
