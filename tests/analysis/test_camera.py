from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from helpers import ROOT, sample_arc
from projection import WIDE_DISTORTION, calibrate_views, make_camera, make_projection, project_views

import ellipsefit as ef
from ellipsefit.analysis.camera import INTRINSICS
from ellipsefit.analysis.grids import Pattern

CAMERA = make_camera(330, WIDE_DISTORTION)
ROS_FILE = """image_width: 640
image_height: 480
camera_name: camera
camera_matrix:
  rows: 3
  cols: 3
  data: [330, 0, 319.5, 0, 330, 239.5, 0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.25, 0.07, 1e-3, -2e-3, -0.008]
"""


def write_opencv_file(path, distortion, **nodes):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    nodes |= {"camera_matrix": CAMERA.camera_matrix, "distortion_coefficients": np.array([distortion], float)}
    for key, value in nodes.items():
        storage.write(key, value)
    storage.release()
    return path


def test_undistort_inverts_opencv_and_propagates_the_measurement_errors():
    expected = ef.Ellipses.from_params([[600, 400, 14, 9, 0.4], [330, 250, 30, 12, 2]])
    outlines = [np.column_stack([sample_arc(params), np.ones(100)]) for params in expected.params]
    measured = ef.fit([make_projection(CAMERA)(points @ np.linalg.inv(CAMERA.camera_matrix).T) for points in outlines])
    std = [0.1, 0.1, 0.1, 0.1, 0.01]
    actual = CAMERA.undistort(ef.Ellipses.from_params(measured.params, std=std).with_image_size(640, 480))
    assert actual.params == pytest.approx(expected.params, abs=0.05) and (actual.image_size == (640, 480)).all()
    samples = np.random.default_rng(0).normal(measured.params[0], std, (2000, 5))
    assert actual.std[0] == pytest.approx(CAMERA.undistort(samples).params.std(0), rel=0.07)


def test_undistort_propagates_the_covariance_of_the_camera():
    std = np.array([1, 1, 2, 2, 0.003, 0.002, 0.0005, 0.0005, 0.001])
    correlation = 0.5 + 0.5 * np.eye(9)
    camera = replace(CAMERA, std=dict(zip(INTRINSICS, std, strict=True)), correlation=correlation)
    ellipse = ef.Ellipses.from_params([540, 380, 20, 9, 0.9], std=0)
    samples = np.random.default_rng(0).multivariate_normal(list(camera.intrinsics.values()), camera.covariance, 400)
    params = [
        ef.Camera([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], distortion).undistort(ellipse).params[0]
        for fx, fy, cx, cy, *distortion in samples
    ]
    assert camera.undistort(ellipse).std[0] == pytest.approx(np.std(params, 0), rel=0.12)


@pytest.mark.parametrize("distortion", [(-0.5, 0, 0, 0, 0), (-0.6, 0.1, 0, 0, 0)])
def test_undistort_invalidates_what_the_model_cannot_invert(distortion):
    result = make_camera(330, distortion).undistort([[630, 470, 5, 5, 0], [320, 240, 5, 5, 0]])
    assert result.valid.tolist() == [False, True] and np.isnan(result.covariance).all()
    assert CAMERA.undistort(result).valid.tolist() == [False, True]
    assert len(CAMERA.undistort(ef.Ellipses.empty())) == 0


def test_load_returns_what_was_saved(tmp_path):
    views = project_views(Pattern(5, 4, False).points, make_projection(CAMERA), 6, shift=2)
    camera = calibrate_views([*views, ef.Ellipses.empty()], (5, 4), spacing=20)
    names = ["true", "null", "'quoted'", "007", 'a\\b "c": #d', "[é"]
    camera = replace(camera, views=tuple(replace(v, name=name) for v, name in zip(camera.views, names, strict=True)))
    camera.save(tmp_path / "camera.yaml")
    loaded = ef.Camera.load(tmp_path / "camera.yaml")
    for field in ("intrinsics", "std", "rms", "left_out", "image_size", "covariance", "calibrated_region"):
        assert getattr(loaded, field) == pytest.approx(getattr(camera, field))
    assert [view.name for view in loaded.views] == names
    for actual, expected in zip(loaded.views, camera.views, strict=True):
        for field in ("rvec", "tvec", "residuals", "points"):
            assert np.array_equal(getattr(actual, field), getattr(expected, field))
        assert np.array_equal(actual.ellipses.params, expected.ellipses.params)
        assert actual.ellipses.std == pytest.approx(expected.ellipses.std)


def test_a_released_file_opens_whole_and_can_be_saved_again(tmp_path):
    path = ROOT / "tests/released/0.2.0/camera.yaml"
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ)
    ef.Camera.load(path).save(tmp_path / "camera.yaml")
    for camera in map(ef.Camera.load, (path, tmp_path / "camera.yaml")):
        assert camera.image_size == (640, 480) and camera.rms == storage.getNode("avg_reprojection_error").real()
        assert np.array_equal(camera.camera_matrix, storage.getNode("camera_matrix").mat())
        assert np.array_equal(camera.distortion, storage.getNode("distortion_coefficients").mat()[0])
        assert list(camera.std.values()) == pytest.approx(storage.getNode("standard_errors").mat()[0])
        assert len(camera.views) == storage.getNode("views").size() > 2
        for index, view in enumerate(camera.views):
            node = storage.getNode("views").at(index)
            assert view.name == node.getNode("name").string() and view.rms == pytest.approx(node.getNode("rms").real())
            for field in ("rvec", "tvec", "residuals"):
                assert np.array_equal(getattr(view, field), node.getNode(field).mat())
        assert camera.undistort([500, 400, 9, 9, 0]).valid.all()


@pytest.mark.parametrize("suffix", ["yaml", "xml", "json"])
@pytest.mark.parametrize("count", [4, 5, 8, 12, 14])
def test_opencv_files_are_read(tmp_path, suffix, count):
    distortion = [-0.2, 0.05, 0.001, 0.001, 0, 0.01, 0, 0, 0.002, 0, 0.002, 0, 0.01, 0.01][:count]
    camera = ef.Camera.load(write_opencv_file(tmp_path / f"camera.{suffix}", distortion, fisheye_model=0))
    pixel = make_projection(make_camera(330, distortion))(np.array([[0.5, 0.1, 1.0]]))[0]
    assert camera.undistort([*pixel, 1, 1, 0]).params[0, :2] == pytest.approx([484.5, 272.5], abs=0.01)
    camera.save(tmp_path / "saved.yaml")
    assert ef.Camera.load(tmp_path / "saved.yaml").distortion.tolist() == distortion


@pytest.mark.parametrize(
    "content",
    [
        ROS_FILE.encode(),
        ROS_FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        yaml.safe_dump(yaml.safe_load(ROS_FILE)).encode(),
        b"height: 480\nwidth: 640\ndistortion_model: plumb_bob\nD: [-0.25, 0.07, 0.001, -0.002, -0.008]\n"
        b"K: [330, 0, 319.5, 0, 330, 239.5, 0, 0, 1]\nroi:\n  width: 0\n---\n",
    ],
    ids=["file", "windows", "block lists", "message"],
)
def test_ros_camera_info_is_read(tmp_path, content):
    (tmp_path / "camera.yaml").write_bytes(content)
    camera = ef.Camera.load(tmp_path / "camera.yaml")
    assert camera.intrinsics == CAMERA.intrinsics and camera.image_size == (640, 480)


@pytest.mark.parametrize(
    "nodes", [{"distortion_model": "equidistant"}, {"fisheye_model": 1}, {"model_type": "KANNALA_BRANDT"}, {}]
)
def test_a_fisheye_file_is_refused(tmp_path, nodes):
    with pytest.raises(ef.EllipseFitError, match=r"camera\.yaml.*fisheye"):
        ef.Camera.load(write_opencv_file(tmp_path / "camera.yaml", [-0.02, 0.003, 0, 0], **nodes))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROS_FILE.replace("  ", "\t"), "line 5: found a tab"),
        ("%YAML:1.0\n---\ncamera_matrix: !!opencv-matrix\n\trows: 3\n", "line 4: Tabs"),
        (ROS_FILE.replace("plumb_bob", "equidistant"), "distortion_model is 'equidistant'"),
        (ROS_FILE + "camera_model: OPENCV_FISHEYE\n", "camera_model is 'OPENCV_FISHEYE'"),
        (ROS_FILE + "is_fisheye: true\n", "is_fisheye is True"),
        (ROS_FILE.replace("330, 0, 319.5, ", ""), "camera_matrix must hold 3 x 3 numbers"),
        (ROS_FILE.replace("330", "0"), "positive focal lengths"),
        (ROS_FILE.replace("0.07", ".nan"), "finite"),
        (ROS_FILE.replace("0.07, 1e-3, ", ""), "got 3"),
        ("image_width: 640\n", "camera_matrix is missing"),
        ("a sentence", "expected a mapping"),
        ("# ellipsefit camera\nformat_version: 99\n", "upgrade ellipsefit"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, message):
    (tmp_path / "camera.yaml").write_text(text)
    with pytest.raises(ef.EllipseFitError, match=rf"camera\.yaml: .*{message}"):
        ef.Camera.load(tmp_path / "camera.yaml")
