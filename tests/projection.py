"""Ellipses of known circles, projected by OpenCV, for the tests of calibration, planes and poses."""

import cv2
import numpy as np

import ellipsefit as ef
from ellipsefit.analysis.calibration import calibrate_detections
from ellipsefit.analysis.grids import list_patterns

IMAGE_SIZE = (640, 480)
WIDE_DISTORTION = np.array([-0.25, 0.07, 0.001, -0.002, -0.008])
UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(32) / 32)


def make_camera(focal_length=500.0, distortion=(0, 0, 0, 0, 0), **fields):
    matrix = np.array([[focal_length, 0, 319.5], [0, focal_length, 239.5], [0, 0, 1]])
    return ef.Camera(matrix, np.array(distortion, float), IMAGE_SIZE, **fields)


def make_projection(camera):
    """Return a function from (N, 3) points in the camera's frame to (N, 2) pixels."""
    zero = np.zeros(3)
    return lambda points: cv2.projectPoints(points, zero, zero, camera.camera_matrix, camera.distortion)[0][:, 0]


def project_circles(centers, radii, rvec, tvec, project, noise=0.0, rng=None):
    """Fit ellipses to the projected outlines of circles with (N,) complex `centers` in the plane z = 0."""
    outlines = (np.asarray(centers)[:, None] + np.reshape(radii, (-1, 1)) * UNIT_CIRCLE).ravel()
    rotation = cv2.Rodrigues(np.array(rvec, float))[0]
    pixels = project(np.column_stack([outlines.real, outlines.imag]) @ rotation[:, :2].T + tvec)
    pixels = pixels + (rng or np.random.default_rng(0)).normal(0, noise, pixels.shape)
    return ef.fit(pixels.reshape(len(centers), -1, 2)).with_image_size(*IMAGE_SIZE)


def project_views(points, project, distance, radii=0.25, view_count=6, tilt=0.5, shift=0.0, noise=0.03, seed=0):
    """Project a target that is tilted, and shifted sideways by `shift`, in a different direction in each view."""
    rng, views = np.random.default_rng(seed), []
    for azimuth in 2 * np.pi * np.arange(view_count) / view_count + 0.3:
        rvec = tilt * np.array([np.cos(azimuth), np.sin(azimuth), 0.2 * np.cos(3 * azimuth)])
        tvec = [shift * np.cos(azimuth + 0.5), 0.75 * shift * np.sin(azimuth + 0.5), distance]
        views.append(project_circles(points - points.mean(), radii, rvec, tvec, project, noise, rng))
    return views


def calibrate_views(views, grid, spacing=1.0):
    detections = {str(index): ellipses for index, ellipses in enumerate(views)}
    return calibrate_detections(detections, list_patterns(grid, None), spacing, {})
