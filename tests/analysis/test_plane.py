from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import parse_rows, save_image
from projection import WIDE_DISTORTION, make_camera, make_projection, project_circles

import ellipsefit as ef
from ellipsefit.analysis.camera import INTRINSICS
from ellipsefit.analysis.grids import Pattern, complex_to_xy
from ellipsefit.analysis.plane import Plane
from ellipsefit.data.synthetic.targets import PlaneRenderer

DOTS = 50 * Pattern(4, 3, False).points
HOLES, DIAMETERS = np.array([5 + 10j, 140 + 15j, 75 + 55j, 20 + 95j, 150 + 100j]), np.array([30, 24, 50, 20, 36])
PINHOLE, WIDE_ANGLE = make_camera(), make_camera(330, WIDE_DISTORTION)


def make_pose(tilt_degrees, distance=220):
    rvec = np.radians(tilt_degrees) * np.array([0.8, 0.6, 0])
    return rvec, [0, 0, distance] - cv2.Rodrigues(rvec)[0] @ [75, 50, 0]


def project_points(points, camera, tilt_degrees):
    points = np.column_stack([complex_to_xy(points), np.zeros(len(points))])
    return cv2.projectPoints(points, *make_pose(tilt_degrees), camera.camera_matrix, camera.distortion)[0]


def project_holes(camera, tilt_degrees, noise=0.0, rng=None):
    return project_circles(HOLES, DIAMETERS / 2, *make_pose(tilt_degrees), make_projection(camera), noise, rng)


def fit_plane(camera, tilt_degrees, noise=0.0, rng=None, calibration=None):
    dots = project_circles(DOTS, 17, *make_pose(tilt_degrees), make_projection(camera), noise, rng)
    return Plane.from_points(dots, complex_to_xy(DOTS), calibration, unit="mm")


def compute_errors(holes):
    """Return the (N, 3) errors of the centers and diameters, and their standard errors."""
    errors = np.column_stack([holes.params[:, :2] - complex_to_xy(HOLES), holes.diameter - DIAMETERS])
    return errors, np.column_stack([holes.std[:, :2], holes.diameter_std])


@pytest.mark.parametrize("tilt_degrees", [0, 20, 45, 65])
@pytest.mark.parametrize(("camera", "calibration"), [(PINHOLE, None), (WIDE_ANGLE, WIDE_ANGLE)])
def test_rectified_circles_have_true_centers_and_diameters(camera, calibration, tilt_degrees):
    holes = fit_plane(camera, tilt_degrees, calibration=calibration).rectify(project_holes(camera, tilt_degrees))
    assert abs(compute_errors(holes)[0]).max() < (0.01 if calibration else 1e-5)
    assert holes.a == pytest.approx(holes.b, abs=0.02) and set(holes.unit) == {"mm"}


@pytest.mark.parametrize("scale", [1, 1e-6, 1e3])
def test_four_points_in_any_unit_and_handedness(scale):
    corners = DOTS[[0, 3, 8, 11]]
    plane = Plane.from_points(project_points(corners, PINHOLE, 40), complex_to_xy((corners.conj() + 1e4) * scale))
    holes = plane.rectify(project_holes(PINHOLE, 40), circles=True)
    assert holes.diameter / scale == pytest.approx(DIAMETERS, abs=0.01)
    assert holes.cy / scale == pytest.approx(-HOLES.imag, abs=0.01)
    assert ((holes.diameter_std / scale > 0.005) & (holes.diameter_std / scale < 0.3)).all()


@pytest.mark.parametrize("source", ["ellipses", "points", "four points", "camera"])
def test_standard_errors_match_the_scatter(source):
    rng, ratios = np.random.default_rng(0), []
    std = np.array([1, 1, 2, 2, 0.005, 0.002, 0.001, 0.001, 0.001]) * (source == "camera")
    for _ in range(60):
        fx, fy, cx, cy, *distortion = rng.normal(list(WIDE_ANGLE.intrinsics.values()), std)
        camera = ef.Camera(
            [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], distortion, std=dict(zip(INTRINSICS, std, strict=True))
        )
        if "points" in source:
            points = DOTS if source == "points" else DOTS[[0, 3, 8, 11]]
            pixels = rng.normal(project_points(points, WIDE_ANGLE, 35), 0.5)
            plane = Plane.from_points(pixels, complex_to_xy(points), camera)
        else:
            plane = fit_plane(WIDE_ANGLE, 35, 0.2 if source == "ellipses" else 0.01, rng, camera)
        ratios.append(np.divide(*compute_errors(plane.rectify(project_holes(WIDE_ANGLE, 35, 0.02, rng)))))
    assert np.mean(np.abs(ratios) < 1.96) > 0.92 and 0.65 < np.std(ratios) < 1.15


def test_circles_are_selected_after_rectification():
    plane = fit_plane(PINHOLE, 55)
    slot = ef.Ellipses.from_params([320, 240, 20, 20, 0])  # Round in the image, and so not in the plane.
    ellipses = ef.Ellipses.concatenate([project_holes(PINHOLE, 55, 0.02), slot])
    circles = plane.rectify(ellipses, circles=True)
    assert (ellipses.a[:5] > 1.3 * ellipses.b[:5]).all()
    assert circles.diameter == pytest.approx(DIAMETERS, abs=0.02) and (circles.a == circles.b).all()
    assert len(plane.rectify(ef.Ellipses.empty(), circles=True)) == 0


@pytest.mark.parametrize("circles", [False, True])
def test_ellipses_on_or_beyond_the_horizon_are_invalid(circles):
    plane = Plane.from_points([[200, 200], [440, 200], [620, 500], [20, 500]], [[0, 0], [1, 0], [1, 1], [0, 1]])
    holes = plane.rectify([[320, 0, 9, 9, 0], [320, -60, 9, 9, 0], [320, 300, 11, 9, 0]], circles=circles)
    assert holes.valid.tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("pixels", "points", "message"),
    [
        ([[0, 0], [9, 0], [9, 9]], [[0, 0], [1, 0], [1, 1]], "N >= 4"),
        ([[0, 0], [9, 0], [9, 9], [0, 9], [4, 3]], [[0, 0], [1, 0], [1, 1], [0, 1]], "has 5 points"),
        ([[0, 0], [9, 0], [18, 0], [0, 9]], [[0, 0], [1, 0], [2, 0], [0, 1]], "collinear"),
        ([[0, 0], [9, 0], [9, 9], [0, 9]], [[1, 1]] * 4, "`plane_points=`.*collinear"),
        ([[0, 0], [9, 0], [9, 8], [1, 9]], [[0, 0], [1, 0], [0, 1], [1, 1]], "same order"),
        ([[0, 0], [9, 0], [9, np.nan], [0, 9]], [[0, 0], [1, 0], [1, 1], [0, 1]], "row 2"),
    ],
)
def test_invalid_points_are_refused(pixels, points, message):
    with pytest.raises(ef.EllipseFitError, match=message):
        Plane.from_points(pixels, points)


@pytest.mark.parametrize("camera", [None, replace(WIDE_ANGLE, std={"k1": 0.01})])
def test_load_returns_what_was_saved(tmp_path, camera):
    plane = replace(fit_plane(WIDE_ANGLE, 30, 0.05, calibration=camera), unit="µm")
    plane.save(tmp_path / "plane.yaml")
    loaded, ellipses = Plane.load(tmp_path / "plane.yaml"), project_holes(WIDE_ANGLE, 30, 0.05)
    assert repr(loaded) == repr(plane) and loaded.unit == "µm"
    assert np.array_equal(loaded.rectify(ellipses).params, plane.rectify(ellipses).params)
    assert np.array_equal(loaded.rectify(ellipses).covariance, plane.rectify(ellipses).covariance)
    with pytest.raises(ef.EllipseFitError, match="640 x 480 pixels; got 800 x 600"):
        loaded.rectify(ellipses.with_image_size(800, 600))
    PINHOLE.save(tmp_path / "camera.yaml")
    with pytest.raises(ef.EllipseFitError, match=r"camera\.yaml: homography is missing"):
        Plane.load(tmp_path / "camera.yaml")


@pytest.fixture(scope="module")
def render_pair():
    """Return a function that renders the target and the part at one tilt, through the wide-angle camera."""
    renderer, rng = PlaneRenderer(330, WIDE_DISTORTION), np.random.default_rng(0)
    layouts = np.column_stack([complex_to_xy(DOTS), [34] * 12]), np.column_stack([complex_to_xy(HOLES), DIAMETERS])
    return lambda tilt: [renderer.render_circles(circles, *make_pose(tilt, 150), rng) for circles in layouts]


@pytest.mark.quality
@pytest.mark.parametrize("tilt_degrees", [20, 45])
def test_rendered_part_is_within_a_thousandth(render_pair, tilt_degrees):
    target, part = render_pair(tilt_degrees)
    holes = Plane.from_target(target, grid=(4, 3), spacing=50, camera=WIDE_ANGLE).rectify(ef.detect(part, gamma=1))
    holes = holes[abs(holes.diameter - DIAMETERS[:, None]).argmin(1)]
    centers = holes.cx + 1j * holes.cy
    assert holes.diameter == pytest.approx(DIAMETERS, rel=1e-3)
    assert abs(centers - centers[:, None]) == pytest.approx(abs(HOLES - HOLES[:, None]), rel=1e-3)
    assert abs(np.divide(*compute_errors(holes))).max() < 3


def test_plane_command(cli, render_pair, tmp_path):
    target, part = render_pair(40)
    target_path, plane_path = save_image(tmp_path / "target.png", target), tmp_path / "plane.yaml"
    WIDE_ANGLE.save(tmp_path / "camera.yaml")
    arguments = "--grid", "4x3", "--spacing", 50, "--unit", "mm", "--out", plane_path
    assert "--camera" in cli("plane", target_path, *arguments).err and not plane_path.exists()
    assert "part.png: no square lattice" in cli("plane", save_image(tmp_path / "part.png", part), *arguments).err
    result = cli("plane", target_path, *arguments, "--camera", tmp_path / "camera.yaml")
    assert result.code == 0 and "12 points" in result.out

    rows = parse_rows(cli("detect", tmp_path / "part.png", "--plane", plane_path, "--circles", "--gamma", 1).out)
    holes = np.array([[float(row[name]) for name in ("diameter_mm", "cx", "cy")] for row in rows])
    expected = np.column_stack([DIAMETERS, complex_to_xy(HOLES)])
    assert holes[holes[:, 0].argsort()] == pytest.approx(expected[DIAMETERS.argsort()], abs=0.1)

    view, matrix = Plane.load(plane_path).rectify_image(part)
    for center, diameter in zip(HOLES, DIAMETERS, strict=True):
        rim = center + diameter / 2 * np.array([[0.9], [1.1]]) * np.array([1, 1j, -1, -1j])
        x, y = np.moveaxis((complex_to_xy(rim) * matrix[0, 0] + matrix[:2, 2]).round().astype(int), -1, 0)
        assert (view[y, x] < 125).tolist() == [[True] * 4, [False] * 4]
