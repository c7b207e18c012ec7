import cv2
import numpy as np
import pytest
from projection import WIDE_DISTORTION, make_camera, make_projection, project_circles

import ellipsefit as ef
from ellipsefit.analysis.poses import estimate_circle_poses

CAMERA = make_camera(330, WIDE_DISTORTION)


def project_circle(rvec, center, camera=CAMERA, count=1, noise=0.0):
    return project_circles(np.zeros(count), 25, rvec, center, make_projection(camera), noise)


@pytest.mark.parametrize("seed", range(6))
def test_one_pose_is_the_true_one_and_both_reproduce_the_ellipse(seed):
    rng = np.random.default_rng(seed)
    rvec, center = rng.uniform(-0.7, 0.7, 3), rng.uniform([-120, -90, 250], [120, 90, 400])
    ellipse = project_circle(rvec, center)
    poses = estimate_circle_poses(ellipse, CAMERA, diameter=50)
    normal = -cv2.Rodrigues(rvec)[0][:, 2]
    index = (poses.normals[0] @ normal).argmax()
    assert poses.normals[0, index] == pytest.approx(normal, abs=2e-3)
    assert poses.centers[0, index] == pytest.approx(center, abs=0.05)
    assert poses.normals[0, 0, 2] <= poses.normals[0, 1, 2]
    for center, normal in zip(poses.centers[0], poses.normals[0], strict=True):
        axis = np.cross(normal, [0, 0, 1])
        reprojected = project_circle(axis / np.linalg.norm(axis) * np.arccos(-normal[2]), center)
        assert reprojected.params[0, :4] == pytest.approx(ellipse.params[0, :4], abs=0.02)


@pytest.mark.parametrize(("tilt", "center"), [(0.7, [60, -40, 300]), (0.1, [0, 0, 300]), (0, [0, 0, 300])])
def test_intervals_cover_even_for_a_circle_that_faces_the_camera(tilt, center):
    rvec = tilt * np.array([0.6, 0.8, 0])
    poses = estimate_circle_poses(project_circle(rvec, center, count=300, noise=0.1), CAMERA, 50)
    normal = -cv2.Rodrigues(rvec)[0][:, 2]
    nearest = np.arange(len(poses)), (poses.normals @ normal).argmax(1)
    center_errors = ((poses.centers - center) / poses.centers_std)[nearest]
    normal_errors = ((poses.normals - normal) / poses.normals_std)[nearest]
    for errors in (center_errors, normal_errors):
        assert np.mean(abs(errors) < 1.96) > 0.9 and np.sqrt(np.mean(errors**2)) > 0.6


def test_depth_error_includes_that_of_the_focal_length():
    camera = make_camera(std={"fx": 5, "fy": 5}, correlation=np.ones((9, 9)))
    poses = estimate_circle_poses(project_circle([0.6, 0, 0], [0, 0, 300], camera), camera, 50)
    assert poses.centers_std[0, :, 2] == pytest.approx(3, rel=0.05)


def test_unknown_values_are_nan():
    camera = make_camera(330, (-0.5, 0, 0, 0, 0))
    poses = estimate_circle_poses([[630, 470, 5, 5, 0], [320, 240, 9, 5, 0], [320, 240, 9, 5, 0]], camera, [1, 1, 2])
    assert np.isnan(poses.centers[0]).all() and np.isnan(poses.centers_std).all()
    assert poses.centers[2] == pytest.approx(2 * poses.centers[1])
    assert estimate_circle_poses(ef.Ellipses.empty(), camera, 1).normals.shape == (0, 2, 3)


@pytest.mark.parametrize("diameter", [0, -1, np.nan, [1, 2]])
def test_invalid_diameter_is_refused(diameter):
    with pytest.raises(ef.EllipseFitError, match="`diameter=`"):
        estimate_circle_poses([320, 240, 9, 5, 0], CAMERA, diameter)
