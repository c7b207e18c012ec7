"""Measure ellipses in the plane that they lie in, whatever its tilt to the camera."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ellipsefit.analysis.bundle import estimate_model_error
from ellipsefit.analysis.camera import Camera, check_image_size
from ellipsefit.analysis.grids import (
    SCORE_THRESHOLD_RATIO,
    check_spacing,
    complex_to_xy,
    find_unambiguous_grid,
    list_patterns,
)
from ellipsefit.analysis.mapping import MappedPoints, fit_outlines, map_ellipses
from ellipsefit.analysis.storage import (
    PLANE_FILE_MARKER,
    decode_image_size,
    encode_image_size,
    get_array,
    read_document,
    write_document,
)
from ellipsefit.detection.filter import MAX_CIRCLE_ASPECT
from ellipsefit.detector import Detector
from ellipsefit.ellipses import Ellipses, convert_to_array
from ellipsefit.errors import EllipseFitError
from ellipsefit.fitting.adjustment import compute_variance_factor
from ellipsefit.geometry.uncertainty import constrain_to_circles, scale_covariance
from ellipsefit.imaging.light import Gamma
from ellipsefit.io.files import PathLike, wrap_read_errors
from ellipsefit.io.images import ImageLike

MIN_POINT_COUNT = 4
HOMOGRAPHY_DOF = 8
DEFAULT_POINT_STD = 0.5  # Pixels; for four points, which leave no residuals to estimate it from.
ITERATION_COUNT = 5  # Of Gauss-Newton.
MIN_SINGULAR_RATIO = 1e-3  # Of the normalized design matrix; below it, the points are collinear.
MAX_TARGET_ERROR = 0.02  # RMS residual of a target's dots, in row spacings.
MAX_IMAGE_STRETCH = 3.0  # `rectify_image` crops where a pixel is this many times its median size in the plane.


def _undistort_points(pixels: np.ndarray, camera: Camera | None) -> MappedPoints:
    """Undistort (..., 2) pixels; without a `camera`, leave them unchanged."""
    return camera.undistort_points(pixels) if camera else MappedPoints.from_identity(pixels)


def _convert_points(values: ArrayLike | Ellipses, name: str) -> np.ndarray:
    """Convert the argument `name` to an (N, 2) array, and check that its points can determine a homography."""
    points = convert_to_array(values, name)
    points = points[:, 0] if points.shape[1:] == (1, 2) else points  # OpenCV's layout.
    if points.ndim != 2 or points.shape[1] != 2 or len(points) < MIN_POINT_COUNT:
        raise EllipseFitError(f"`{name}=` must have the shape (N, 2) with N >= {MIN_POINT_COUNT}; got {points.shape}")
    if not (is_finite := np.isfinite(points).all(1)).all():
        raise EllipseFitError(f"`{name}=` must be finite; row {is_finite.argmin()} is {points[is_finite.argmin()]}")
    normalized = (points - points.mean(0)) / (np.ptp(points, axis=0).max() / 2 or 1)
    design = MappedPoints.from_identity(normalized).apply_homography(np.eye(3)).parameter_jacobian
    singular_values = np.linalg.svd(design.reshape(-1, 9), compute_uv=False)
    if singular_values[HOMOGRAPHY_DOF - 1] < MIN_SINGULAR_RATIO * singular_values[0]:
        raise EllipseFitError(f"`{name}=` must include {MIN_POINT_COUNT} points of which no three are collinear")
    return points


def _initialize_homography(pixels: np.ndarray, plane_points: np.ndarray) -> np.ndarray:
    """Fit the homography from (N, 2) undistorted `pixels` to `plane_points`, with a positive scale at each point."""
    origin = plane_points.mean(0)
    if (homography := cv2.findHomography(pixels, plane_points - origin)[0]) is not None:
        homography[:2] += origin[:, None] * homography[2]
        scales = pixels @ homography[2, :2] + homography[2, 2]
        if (scales * scales[0] > 0).all():
            return homography / scales.mean()
    raise EllipseFitError("no view of a plane maps `plane_points=` to `image_points=`; list both in the same order")


@dataclass(frozen=True, eq=False, repr=False)
class Plane:
    """A plane in front of a fixed camera. Create one with `from_target`, `from_points` or `load`.

    Examples
    --------
    >>> plane = ef.Plane.from_points([[0, 0], [400, 0], [400, 100], [0, 100]], [[0, 0], [40, 0], [40, 20], [0, 20]])
    >>> plane.rectify(ef.Ellipses.from_params([200, 50, 30, 15, 0])).params[0, :4].round(3)
    array([20., 10.,  3.,  3.])
    """

    homography: np.ndarray
    """(3, 3) from undistorted pixels to the plane's coordinates."""
    covariance: np.ndarray
    """Of the 9 entries of `homography` in row-major order, followed by the 9 intrinsics if there is a `camera`."""
    camera: Camera | None = None
    """The calibration that undistorts the pixels."""
    unit: str | None = None
    """The name of the unit of the plane's coordinates, such as ``"mm"``."""
    image_size: tuple[int, int] | None = None
    """Width and height in pixels."""
    residuals: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    """(N, 2) rectified minus known positions of the points that the plane was fitted to, in its unit."""

    @property
    def rms(self) -> float:
        """The root mean square length of the `residuals`, in the plane's unit."""
        return float(np.sqrt((self.residuals**2).sum(1).mean()))

    @classmethod
    def from_target(
        cls,
        image: ImageLike,
        grid: Sequence[int],
        spacing: float = 1.0,
        camera: Camera | PathLike | None = None,
        *,
        unit: str | None = None,
        asymmetric: bool | None = None,
        model: Detector | PathLike | None = None,
        gamma: Gamma | None = None,
    ) -> Plane:
        """Fit the plane of a grid of dots or rings. The origin is the first dot, and x runs along the rows.

        Parameters
        ----------
        image : an image of the target, which need not be complete.
        grid, spacing, asymmetric, model, gamma : as in `calibrate`. `spacing` sets the unit of all results.
        camera : a `Camera` or its file. Without one, the lens must have no distortion.
        unit : the name of the unit of `spacing`.
        """
        patterns = list_patterns(grid, asymmetric)
        check_spacing(spacing)
        camera, detector = None if camera is None else Camera.from_argument(camera), Detector.of(model)
        ellipses = detector.detect(image, SCORE_THRESHOLD_RATIO * detector.config.threshold, gamma=gamma)
        with wrap_read_errors(image, "a target") if isinstance(image, str | os.PathLike) else nullcontext():
            dots = find_unambiguous_grid(ellipses[camera.undistort(ellipses).valid] if camera else ellipses, patterns)
            plane = cls.from_points(dots.ellipses, complex_to_xy(dots.points * spacing), camera, unit=unit)
            if plane.rms > MAX_TARGET_ERROR * spacing:
                raise EllipseFitError(
                    f"the {len(dots.points)} dots deviate from a flat square lattice by {plane.rms / spacing:.1%} of "
                    f"the spacing, and the limit is {MAX_TARGET_ERROR:.0%}; if the lens distorts, pass its `camera=`"
                )
        return plane

    @classmethod
    def from_points(
        cls,
        image_points: ArrayLike | Ellipses,
        plane_points: ArrayLike,
        camera: Camera | PathLike | None = None,
        *,
        unit: str | None = None,
        std: float | None = None,
    ) -> Plane:
        """Fit a plane to four or more points with known positions in it.

        Parameters
        ----------
        image_points : (N, 2) pixels, or the `Ellipses` of N circles, whose centers are then corrected for perspective.
        plane_points : (N, 2) the same points in the plane. They set the unit of all results.
        camera : a `Camera` or its file. Without one, the lens must have no distortion.
        unit : the name of the unit of `plane_points`.
        std : the standard error of `image_points`, in pixels. The default is the ellipses' own, or else an estimate
            from the residuals, or 0.5 for exactly four points.
        """
        camera = None if camera is None else Camera.from_argument(camera)
        ellipses = Ellipses.of(image_points) if isinstance(image_points, Ellipses) else None
        pixels = _convert_points(image_points if ellipses is None else ellipses.params[:, :2], "image_points")
        known = _convert_points(plane_points, "plane_points")
        if len(pixels) != len(known):
            raise EllipseFitError(f"`image_points=` has {len(pixels)} points, but `plane_points=` has {len(known)}")
        if std is not None and not 0 <= std < np.inf:
            raise EllipseFitError(f"`std=` must be finite and not negative; got {std}")

        image_size, variances = camera.image_size if camera else None, np.full(pixels.shape, np.nan)
        if ellipses is not None:
            check_image_size(ellipses, image_size, "camera")
            variances = ellipses.std[:, :2] ** 2
            if np.isfinite(size := ellipses.image_size[0]).all():
                image_size = int(size[0]), int(size[1])
        variances = variances if std is None else np.full(pixels.shape, std**2)
        variances = np.nan_to_num(variances, nan=DEFAULT_POINT_STD**2 if len(pixels) == MIN_POINT_COUNT else 0)
        outlines = None if ellipses is None else ellipses.outline(24)
        homography, covariance, residuals = _fit_homography(pixels, outlines, variances, known, camera)
        return cls(homography, covariance, camera, unit, image_size, residuals)

    @classmethod
    def load(cls, path: PathLike) -> Plane:
        """Read a file written by `save`."""
        with wrap_read_errors(path, "a plane file"):
            document = read_document(path)
            homography = get_array(document, "homography", (3, 3))
            if not np.isfinite(homography).all() or not np.linalg.det(homography):
                raise EllipseFitError(f"homography must be finite and invertible; got {homography.tolist()}")
            camera = None
            if "camera" in document:
                camera = Camera.from_document({"format_version": document.get("format_version"), **document["camera"]})
            covariance = get_array(document, "covariance", (18, 18) if camera else (9, 9))
            residuals = get_array(document, "residuals", (-1, 2))
            return cls(homography, covariance, camera, document.get("unit"), decode_image_size(document), residuals)

    def to_document(self) -> dict[str, Any]:
        """Encode as the contents of a plane file."""
        document = {key: getattr(self, key) for key in ("unit", "homography", "covariance", "residuals")}
        return encode_image_size(self.image_size) | document | {"camera": self.camera and self.camera.to_document()}

    def save(self, path: PathLike) -> None:
        """Write a YAML file that ``cv2.FileStorage`` reads. It includes the camera."""
        write_document(path, PLANE_FILE_MARKER, self.to_document())

    def _map_points(self, pixels: np.ndarray) -> MappedPoints:
        """Map (..., 2) pixels into the plane. The parameters are those of `covariance`."""
        return _undistort_points(pixels, self.camera).apply_homography(self.homography)

    def rectify(self, ellipses: Ellipses, *, circles: bool = False) -> Ellipses:
        """Map ellipses, as detected and not undistorted, into the plane.

        All lengths are then in the plane's unit, a circle's center is its true center, and the covariances include
        those of the plane and the camera. An ellipse that reaches the plane's horizon is not `valid`, and one outside
        the camera's calibrated region is flagged as by `Camera.undistort`.

        With `circles`, ellipses that are far from round in the plane are dropped, and the rest become circles.
        """
        ellipses = Ellipses.of(ellipses)
        check_image_size(ellipses, self.image_size, "plane")
        if self.camera:
            rectified = self.camera.map_ellipses(ellipses, self._map_points, self.covariance)
        else:
            rectified = map_ellipses(ellipses, self._map_points, self.covariance)[0]
        rectified = (
            rectified.with_pixel_size(1, self.unit) if self.unit else replace(rectified, pixel_size=None, unit=None)
        )
        return _convert_to_circles(rectified) if circles else rectified

    def rectify_image(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Resample an (H, W[, C]) image to a perpendicular view of the plane, with about as many pixels.

        Returns the view, and the 3x3 matrix (a scale and a translation) from the plane's coordinates to its pixels.
        """
        height, width = pixels.shape[:2]
        samples = self._map_points(np.stack(np.meshgrid(*np.linspace(0, [width - 1, height - 1], 33).T), -1))
        with np.errstate(invalid="ignore"):
            pixel_sizes = np.sqrt(abs(np.linalg.det(samples.jacobian)))
        points = samples.points[pixel_sizes < MAX_IMAGE_STRETCH * np.nanmedian(pixel_sizes)]
        low, extent = np.nanmin(points, 0), np.nanmax(points, 0) - np.nanmin(points, 0)
        scale = np.sqrt(width * height / extent.prod())
        matrix = np.array([[scale, 0, -scale * low[0]], [0, scale, -scale * low[1]], [0, 0, 1]])
        camera, size = self.camera or Camera(np.eye(3), np.zeros(5)), np.ceil(scale * extent).astype(int).tolist()
        projection = matrix @ self.homography @ camera.camera_matrix
        maps = cv2.initUndistortRectifyMap(
            camera.camera_matrix, camera.distortion, np.eye(3), projection, size, cv2.CV_32FC1
        )
        return cv2.remap(pixels, *maps, cv2.INTER_LINEAR), matrix

    def __repr__(self) -> str:
        rms = f"{self.rms:.3g} {self.unit or ''}".strip()
        return f"Plane of {len(self.residuals)} points, RMS {rms}, {'with' if self.camera else 'without'} a camera"


def _convert_to_circles(ellipses: Ellipses) -> Ellipses:
    """Drop the ellipses that are far from round, and constrain the others to circles. Invalid rows remain."""
    ellipses = ellipses[~(ellipses.a > MAX_CIRCLE_ASPECT * ellipses.b)]
    # In units of each radius, the result does not depend on the plane's unit.
    factors = np.where([True, True, True, True, False], ellipses.a[:, None], 1)
    covariance = scale_covariance(ellipses.covariance, 1 / factors)
    is_known = np.isfinite(covariance).all((1, 2))
    with np.errstate(invalid="ignore"):
        params, covariance = constrain_to_circles(ellipses.params / factors, np.nan_to_num(covariance))
    return replace(
        ellipses,
        params=np.where(ellipses.valid[:, None], params * factors, np.nan),
        covariance=np.where(is_known[:, None, None], scale_covariance(covariance, factors), np.nan),
        roundness=ellipses.roundness + ellipses.a - ellipses.b,
    )


def _fit_homography(
    pixels: np.ndarray, outlines: np.ndarray | None, variances: np.ndarray, known: np.ndarray, camera: Camera | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit the `homography`, `covariance` and `residuals` of a `Plane` by weighted Gauss-Newton.

    Parameters
    ----------
    pixels, variances : (N, 2) image points, and the variances of their coordinates.
    outlines : (N, P, 2) if the points are ellipse centers. The centers of the rectified outlines are then fitted.
    known : (N, 2) the points in the plane.
    camera : the calibration, if any.
    """
    undistorted = _undistort_points(pixels, camera)
    undistorted_outlines = None if outlines is None else _undistort_points(outlines, camera)
    if (is_undefined := np.isnan((undistorted_outlines or undistorted).points).reshape(len(known), -1).any(1)).any():
        raise EllipseFitError(f"row {is_undefined.argmax()} of `image_points=` is beyond the range of the lens model")
    homography, dof = _initialize_homography(undistorted.points, known), pixels.size - HOMOGRAPHY_DOF
    for _ in range(ITERATION_COUNT):
        centers, jacobian, parameter_jacobian = undistorted.apply_homography(homography)
        if undistorted_outlines is not None:
            centers = fit_outlines(undistorted_outlines.apply_homography(homography).points)[:, :2]
        if np.isnan(centers).any():
            raise EllipseFitError("no view of a plane maps `plane_points=` to `image_points=`; check their order")
        in_pixels = np.linalg.solve(jacobian, np.dstack([parameter_jacobian, centers - known]))
        variance_ratio = pixels.size * compute_variance_factor(dof) if dof else 0
        model_error = estimate_model_error(in_pixels[..., -1] * np.sqrt(variance_ratio), variances)
        system = (in_pixels / np.sqrt(variances + model_error**2)[..., None]).reshape(pixels.size, -1)
        # The homography's scale is free, so the pseudoinverse keeps 8 of its 9 singular values.
        norms = np.linalg.norm(system[:, :9], axis=0)
        left, singular_values, right = np.linalg.svd(system[:, :9] / norms, full_matrices=False)
        kept = slice(HOMOGRAPHY_DOF)
        pseudoinverse = (right[kept].T / singular_values[kept] / norms[:, None]) @ left[:, kept].T
        homography = homography - (pseudoinverse @ system[:, -1]).reshape(3, 3)
    # The homography absorbs most of an error in the intrinsics, so their covariance is joint.
    camera_covariance = camera.covariance if camera else np.zeros((0, 0))
    sensitivity = np.vstack([-pseudoinverse @ system[:, 9:-1], np.eye(len(camera_covariance))])
    covariance = sensitivity @ camera_covariance @ sensitivity.T
    covariance[:9, :9] += pseudoinverse @ pseudoinverse.T
    return homography, covariance, centers - known
