"""A calibrated pinhole camera with OpenCV's distortion model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from ellipsefit.analysis.mapping import MappedPoints, PointTransform, map_ellipses
from ellipsefit.analysis.storage import (
    CAMERA_FILE_MARKER,
    decode_image_size,
    encode_image_size,
    get_array,
    read_document,
    write_document,
)
from ellipsefit.ellipses import Ellipses
from ellipsefit.ellipses.core import get_known_image_sizes
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.uncertainty import Z_95, make_diagonal_covariance
from ellipsefit.io.files import PathLike, wrap_read_errors
from ellipsefit.printing import format_text_table, format_with_uncertainty

INTRINSICS = ("fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2", "k3")
COEFFICIENT_COUNTS = (4, 5, 8, 12, 14)  # Of OpenCV's pinhole distortion models.
PINHOLE_MODELS = (
    "plumb_bob",
    "rational_polynomial",
    "pinhole",
    "opencv",
    "radtan",
    "radial-tangential",
    "brown_conrady",
)
FISHEYE_MODELS = re.compile("fisheye|equidistant|kannala|omni|^mei$")
# The keys of a ROS 1 or ROS 2 CameraInfo message, and their names in a calibration file.
ROS_MESSAGE_KEYS = {
    "k": "camera_matrix",
    "d": "distortion_coefficients",
    "width": "image_width",
    "height": "image_height",
}
EXTRAPOLATED_COLUMN = "extrapolated"

MAX_NEWTON_ITERATIONS = 20
NEWTON_TOLERANCE = 1e-7  # Pixels.
REGION_MARGIN = 2.0  # Pixels by which a rim may leave the calibrated region.
MAX_EXTRAPOLATION_ERROR = 0.05  # The calibration's 95% half-width over the diameter, outside the calibrated region.


def check_image_size(ellipses: Ellipses, expected: tuple[int, int] | None, owner: str) -> None:
    """Raise if `ellipses` were detected in an image whose size is not that of `owner`, the camera or the plane."""
    sizes = get_known_image_sizes(ellipses)
    if expected and len(mismatches := sizes[(sizes != expected).any(1)]):
        raise EllipseFitError(
            "the {} is for images of {} x {} pixels; got {:.0f} x {:.0f}".format(owner, *expected, *mismatches[0])
        )


def _check_pinhole_model(document: Mapping[str, Any], coefficient_count: int) -> None:
    """Raise unless a camera file is known to hold OpenCV's pinhole model."""
    for key, value in document.items():
        name, text = str(key).lower(), str(value).lower() if isinstance(value, str | int) else ""
        if text and (
            (name == "distortion_model" and text not in PINHOLE_MODELS)
            or (re.search("model|type", name) and FISHEYE_MODELS.search(text))
            or ("fisheye" in name and text not in ("0", "false"))
        ):
            raise EllipseFitError(f"{key} is {value!r}; only the pinhole model is supported, not fisheye models")
    if coefficient_count not in COEFFICIENT_COUNTS:
        raise EllipseFitError(f"distortion_coefficients must hold 4, 5, 8, 12 or 14 numbers; got {coefficient_count}")
    if coefficient_count == 4 and not document.keys() & {"distortion_model", "fisheye_model", "format_version"}:
        raise EllipseFitError(
            "4 distortion_coefficients without a distortion_model may be those of a fisheye, which is not supported. "
            "If they are k1, k2, p1, p2, add the line 'distortion_model: plumb_bob'"
        )


@dataclass(frozen=True)
class View:
    """One image of the target, with N dots in row-major order."""

    name: str
    """Its path, or its index among the images."""
    rvec: np.ndarray
    """(3,) the rotation from the target's frame to the camera's, as a Rodrigues vector."""
    tvec: np.ndarray
    """(3,) the position of the target's first dot in the camera's frame, in the unit of the spacing."""
    ellipses: Ellipses
    """The measured dots. They are not `valid` if they were loaded from a file that lacks them."""
    residuals: np.ndarray
    """(N, 2) measured minus projected ellipse centers, in pixels."""
    points: np.ndarray
    """(N, 2) the dots' centers on the target, in the unit of the spacing."""

    @property
    def rms(self) -> float:
        """The root mean square length of the residuals, in pixels."""
        return float(np.sqrt((self.residuals**2).sum(1).mean()))

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> View:
        """Decode an element of a camera file's ``views``."""
        residuals = get_array(document, "residuals", (-1, 2))
        params, std, points = (
            get_array(document, key, (len(residuals), size))
            if key in document
            else np.full((len(residuals), size), np.nan)
            for key, size in (("ellipses", 5), ("ellipse_std", 5), ("points", 2))
        )
        rvec, tvec = (get_array(document, key, (3,)) for key in ("rvec", "tvec"))
        ellipses = Ellipses(params, covariance=make_diagonal_covariance(std**2))
        return cls(str(document["name"]), rvec, tvec, ellipses, residuals, points)

    def to_document(self) -> dict[str, Any]:
        """Encode as an element of a camera file's ``views``."""
        document = {key: getattr(self, key) for key in ("name", "rms", "rvec", "tvec", "residuals", "points")}
        return document | {"ellipses": self.ellipses.params, "ellipse_std": self.ellipses.std}


@dataclass(frozen=True, repr=False)
class Camera:
    """A pinhole camera with lens distortion, as returned by `calibrate`.

    Examples
    --------
    >>> import numpy as np
    >>> camera = ef.Camera(np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]]), np.array([-0.2, 0, 0, 0, 0]))
    >>> camera.undistort(ef.Ellipses.from_params([600, 240, 10, 10, 0])).cx.round()
    array([622.])
    """

    camera_matrix: np.ndarray
    """(3, 3) in pixels."""
    distortion: np.ndarray
    """(5,) ``k1, k2, p1, p2, k3``, or 4, 8, 12 or 14 coefficients in OpenCV's order."""
    image_size: tuple[int, int] | None = None
    """Width and height in pixels."""
    std: dict[str, float] = field(default_factory=dict)
    """The standard errors of ``fx, fy, cx, cy, k1, k2, p1, p2, k3`` by name."""
    rms: float = np.nan
    """The root mean square length of the residuals of all views, in pixels."""
    views: tuple[View, ...] = ()
    """The views that the calibration used."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The cause of each other view's exclusion, by its name."""
    correlation: np.ndarray = field(default_factory=lambda: np.eye(len(INTRINSICS)))
    """(9, 9) of the errors in `std`."""

    def __post_init__(self) -> None:
        matrix, distortion = np.asarray(self.camera_matrix, float), np.asarray(self.distortion, float).ravel()
        if matrix.shape != (3, 3) or not np.isfinite(matrix).all() or not (matrix.diagonal() > 0).all():
            raise EllipseFitError(f"camera_matrix must be 3x3 with positive focal lengths; got {matrix.tolist()}")
        if len(distortion) not in COEFFICIENT_COUNTS or not np.isfinite(distortion).all():
            raise EllipseFitError(f"distortion must be 4, 5, 8, 12 or 14 finite numbers; got {distortion.tolist()}")
        vars(self).update(camera_matrix=matrix, distortion=distortion)

    @property
    def intrinsics(self) -> dict[str, float]:
        """The values that `std` belongs to, by name."""
        values = [*self.camera_matrix[[0, 1, 0, 1], [0, 1, 2, 2]], *self.distortion]
        return dict(zip(INTRINSICS, map(float, values), strict=False))

    @property
    def covariance(self) -> np.ndarray:
        """(9, 9) of the `intrinsics`; 0 for those without a standard error."""
        std = np.array([self.std.get(name, 0.0) for name in INTRINSICS])
        return self.correlation * np.outer(std, std)

    @cached_property
    def calibrated_region(self) -> np.ndarray | None:
        """(K, 2) the convex hull of the dots of all `views`, in pixels; None if the dots are not known."""
        dots = Ellipses.concatenate([view.ellipses for view in self.views])
        outlines = dots[dots.valid].outline(16).reshape(-1, 2)
        return cv2.convexHull(outlines.astype(np.float32))[:, 0].astype(float) if len(outlines) else None

    @classmethod
    def from_argument(cls, camera: Camera | PathLike) -> Camera:
        """Return `camera`, loading it first if it is a path."""
        return camera if isinstance(camera, Camera) else cls.load(camera)

    @classmethod
    def load(cls, path: PathLike) -> Camera:
        """Read a file written by `save`, by OpenCV (YAML, XML or JSON), or by ROS (camera_info)."""
        with wrap_read_errors(path, "a camera file"):
            return cls.from_document(read_document(path))

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Camera:
        """Decode the contents of a camera file."""
        renamed = {ROS_MESSAGE_KEYS.get(str(key).lower(), key): value for key, value in document.items()}
        document = {**renamed, **document}
        matrix = get_array(document, "camera_matrix", (3, 3))
        distortion = get_array(document, "distortion_coefficients", (-1,))
        _check_pinhole_model(document, len(distortion))
        camera = cls(matrix, distortion, decode_image_size(document))
        if "format_version" not in document:
            return camera
        document.setdefault("standard_errors", [])
        document.setdefault("correlation", camera.correlation)
        return replace(
            camera,
            std=dict(zip(INTRINSICS, get_array(document, "standard_errors", (-1,)).tolist(), strict=False)),
            rms=float(document.get("avg_reprojection_error", np.nan)),
            views=tuple(map(View.from_document, document.get("views", ()))),
            left_out={entry["name"]: entry["cause"] for entry in document.get("left_out", ())},
            correlation=get_array(document, "correlation", camera.correlation.shape),
        )

    def to_document(self) -> dict[str, Any]:
        """Encode as the contents of a camera file."""
        return encode_image_size(self.image_size) | {
            "camera_matrix": self.camera_matrix,
            "distortion_model": "plumb_bob" if len(self.distortion) <= 5 else "rational_polynomial",
            "distortion_coefficients": self.distortion[None],
            "standard_errors": np.sqrt(self.covariance.diagonal())[None] if self.std else None,
            "correlation": self.correlation if self.std else None,
            "avg_reprojection_error": self.rms if np.isfinite(self.rms) else None,
            "views": [view.to_document() for view in self.views] or None,
            "left_out": [{"name": name, "cause": cause} for name, cause in self.left_out.items()] or None,
        }

    def save(self, path: PathLike) -> None:
        """Write a YAML file that ``cv2.FileStorage`` reads."""
        write_document(path, CAMERA_FILE_MARKER, self.to_document())

    def normalize_points(self, pixels: np.ndarray) -> MappedPoints:
        """Map (..., 2) pixels to rays ``(x / z, y / z)`` by Newton's method. The parameters are the `intrinsics`.

        The result is NaN beyond the radius at which the distortion model stops being monotonic.
        """
        targets, zero = pixels.reshape(-1, 2), np.zeros(3)
        rays = (targets - self.camera_matrix[:2, 2]) / self.camera_matrix.diagonal()[:2]
        distortion = np.pad(self.distortion, (0, len(self.distortion) == 4))
        for _ in range(MAX_NEWTON_ITERATIONS):
            points = np.column_stack([rays, np.ones(len(rays))])
            projected, jacobian = cv2.projectPoints(points, zero, zero, self.camera_matrix, distortion)
            jacobian = jacobian.reshape(len(rays), 2, -1)
            # At z = 1, the derivative by the translation's x and y is that by the ray.
            (xx, xy), (yx, yy) = np.moveaxis(jacobian[..., 3:5], 0, -1)
            determinant = np.where((xx * yy > xy * yx) & (xx + yy > 0), xx * yy - xy * yx, np.nan)
            inverse = np.moveaxis(np.array([[yy, -xy], [-yx, xx]]) / determinant, -1, 0)
            errors = projected[:, 0] - targets
            rays = rays - np.matvec(inverse, errors)
            if not (is_unconverged := (abs(errors) > NEWTON_TOLERANCE).any(1)).any():
                break
        rays[is_unconverged] = np.nan
        by_intrinsics = -inverse @ jacobian[..., 6 : 6 + len(INTRINSICS)]
        shape = pixels.shape
        return MappedPoints(rays.reshape(shape), inverse.reshape(*shape, 2), by_intrinsics.reshape(*shape, -1))

    def undistort_points(self, pixels: np.ndarray) -> MappedPoints:
        """Map (..., 2) pixels to those of a lens without distortion. The parameters are the `intrinsics`."""
        rays, jacobian, by_intrinsics = self.normalize_points(pixels)
        focal_lengths = self.camera_matrix.diagonal()[:2, None]
        by_intrinsics = focal_lengths * by_intrinsics
        by_intrinsics[..., :2] += rays[..., None] * np.eye(2)
        by_intrinsics[..., 2:4] += np.eye(2)
        points = focal_lengths[:, 0] * rays + self.camera_matrix[:2, 2]
        return MappedPoints(points, focal_lengths * jacobian, by_intrinsics)

    def map_ellipses(self, ellipses: Ellipses, transform: PointTransform, covariance: np.ndarray) -> Ellipses:
        """Apply `mapping.map_ellipses` to ellipses from this camera, and flag those beyond its `calibrated_region`."""
        check_image_size(ellipses, self.image_size, "camera")
        mapped, relative_std = map_ellipses(ellipses, transform, covariance)
        if (region := self.calibrated_region) is None:
            return mapped
        edges = np.roll(region, -1, 0) - region
        normals = edges[:, ::-1] * [1, -1] / np.linalg.norm(edges, axis=1, keepdims=True)
        distances = ellipses.outline(16) @ normals.T - np.vecdot(region, normals)
        is_extrapolated = (distances > REGION_MARGIN).any((1, 2))
        factors = np.where(is_extrapolated & (Z_95 * relative_std > MAX_EXTRAPOLATION_ERROR), np.nan, 1)
        mapped = mapped.moved(mapped.params * factors[:, None], mapped.covariance * factors[:, None, None], factors)
        return mapped.with_columns(**{EXTRAPOLATED_COLUMN: is_extrapolated})

    def undistort(self, found: Ellipses) -> Ellipses:
        """Map detected ellipses to the image of a lens without distortion that has the same camera matrix.

        Each is fitted to its undistorted outline, and its covariance includes the camera's. If the camera has a
        `calibrated_region`, the column ``extrapolated`` flags the ellipses that leave it. Such an ellipse is not
        `valid` if the calibration leaves its diameter uncertain by over 5%; nor is one where the model has no inverse.
        """
        ellipses = Ellipses.of(found, "found")
        undistorted = self.map_ellipses(ellipses, self.undistort_points, self.covariance)
        return replace(undistorted, image_size=ellipses.image_size)

    def __repr__(self) -> str:
        cells = [
            format_with_uncertainty(value, Z_95 * self.std.get(name, np.nan)) for name, value in self.intrinsics.items()
        ]
        caption = f"{len(self.views)} views, RMS {self.rms:.3f} px" if self.views else "Camera"
        return format_text_table(caption, {"": list(self.intrinsics), "value ± 95%": cells})
