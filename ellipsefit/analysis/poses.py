"""The 3-D position and orientation of a circle of known size, from its ellipse in a calibrated camera."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from ellipsefit.analysis.camera import Camera
from ellipsefit.ellipses import Ellipses, convert_to_array
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.conversions import gaussian_to_conic
from ellipsefit.geometry.uncertainty import Z_95, parameter_to_unknowns_covariance
from ellipsefit.io.files import PathLike

SAMPLE_COUNT = 128  # Per ellipse, for the standard errors.
CHI_SQUARED_99 = 9.21  # The 99% quantile for 2 degrees of freedom.


@dataclass(frozen=True, eq=False)
class CirclePoses:
    """The two poses of each of N circles, in the camera's frame: x to the right, y down, z along the optical axis.

    One image cannot tell the two apart. The one whose normal is nearer to the optical axis comes first. All arrays
    have the shape (N, 2, 3), and are NaN for an ellipse that is not `valid` after undistortion.

    Examples
    --------
    >>> camera = ef.Camera(np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]]), np.zeros(5))
    >>> ef.estimate_circle_poses([320, 240, 30, 20, 0], camera, diameter=50).normals.shape
    (1, 2, 3)
    """

    centers: np.ndarray
    """In the unit of the diameter."""
    normals: np.ndarray
    """Unit vectors that point to the camera's side of the circle."""
    centers_std: np.ndarray
    """The standard errors of `centers`; NaN if the ellipse has no covariance."""
    normals_std: np.ndarray
    """The standard errors of `normals`; NaN if the ellipse has no covariance."""

    def __len__(self) -> int:
        return len(self.centers)


@cache
def _get_standard_samples() -> np.ndarray:
    """Return a zero row, then (SAMPLE_COUNT, 5) fixed normal samples with exactly zero mean and unit covariance."""
    half = np.linalg.qr(np.random.default_rng(0).standard_normal((SAMPLE_COUNT // 2, 5)))[0] * np.sqrt(SAMPLE_COUNT / 2)
    return np.vstack([np.zeros(5), half, -half])


def _perturb_conics(params: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Compute the conics (N, S, 3, 3) of (N, 5) ellipses after (N, S, 5) changes of their unknowns."""
    cos, sin = np.cos(params[:, 4]), np.sin(params[:, 4])
    rotations = np.stack([cos, -sin, sin, cos], 1).reshape(-1, 1, 2, 2)
    values = params[:, None] * [1, 1, 1, 1, 0] + steps
    axes = rotations @ values[..., [[2, 4], [4, 3]]]
    return gaussian_to_conic(values[..., :2], axes @ axes.mT)


def _solve_cones(conics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the centers and normals (..., 2, 3) of the unit circles on the cones with (..., 3, 3) matrices.

    A cone with the eigenvalues ``l1 >= l2 > 0 > l3`` has circular sections whose normals lie in the plane of the first
    and third eigenvectors. A circle's center is the pole of its plane's vanishing line.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(conics)
    l3, l2, l1 = (eigenvalues[..., index, None, None] for index in range(3))
    axis = eigenvectors[..., None, :, 0] * np.sign(eigenvectors[..., None, 2:, 0])
    along = np.sqrt((l2 - l3) / (l1 - l3)) * axis
    across = np.sqrt((l1 - l2) / (l1 - l3)) * eigenvectors[..., None, :, 2] * [[1], [-1]]
    return np.sqrt(-l1 * l3) * (-along / l3 - across / l1), -(along + across)


def estimate_circle_poses(ellipses: Ellipses, camera: Camera | PathLike, diameter: ArrayLike) -> CirclePoses:
    """Estimate the two possible 3-D centers and normals of circles of known diameter.

    The standard errors include the camera's covariance. They are sampled, not linearized, since the normal of a circle
    that faces the camera varies with the square root of the ellipse's error.

    Parameters
    ----------
    ellipses : N ellipses, as detected and not undistorted.
    camera : a `Camera` or its file.
    diameter : one value, or (N,). It sets the unit of the centers.

    Examples
    --------
    >>> import numpy as np
    >>> camera = ef.Camera(np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]]), np.zeros(5))
    >>> poses = ef.estimate_circle_poses([320, 240, 25, 25, 0], camera, diameter=50)
    >>> poses.centers[0, :, 2].round(), poses.normals[0, :, 2].round(3)
    (array([500., 500.]), array([-1., -1.]))
    """
    ellipses, camera = Ellipses.of(ellipses), Camera.from_argument(camera)
    diameters = convert_to_array(diameter, "diameter")
    if diameters.shape not in ((), (len(ellipses),)) or not ((diameters > 0) & (diameters < np.inf)).all():
        raise EllipseFitError(
            f"`diameter=` must be one positive number or {len(ellipses)} of them; got {diameter!r:.60}"
        )
    rays = camera.map_ellipses(ellipses, camera.normalize_points, camera.covariance)
    params = np.where(rays.valid[:, None], rays.params, [0, 0, 1, 1, 0])
    covariance = parameter_to_unknowns_covariance(params, rays.covariance)
    variances, directions = np.linalg.eigh(np.nan_to_num(covariance))
    steps = _get_standard_samples() @ (directions * np.sqrt(variances.clip(0))[:, None]).mT
    centers, normals = _solve_cones(_perturb_conics(params, steps))

    # Sort the two poses of the unperturbed ellipse, and match those of each sample to them.
    is_swapped = np.vecdot(normals[:, :, 0] - normals[:, :, 1], normals[:, :1, 0] - normals[:, :1, 1]) < 0
    is_swapped ^= normals[:, :1, 0, 2] > normals[:, :1, 1, 2]
    poses = np.stack([centers * diameters.reshape(-1, 1, 1, 1) / 2, normals])
    poses = np.where(is_swapped[..., None, None], poses[..., ::-1, :], poses)
    poses[:, ~rays.valid] = np.nan
    variances = ((poses[:, :, 1:] - poses[:, :, :1]) ** 2).mean(2)

    # If the cone may be circular, the two poses may be one, and each interval must reach their midpoint. The cone's
    # squared ellipticity, proportional to the fourth power of their distance, is then chi-squared.
    squared_ellipticities = ((normals[:, :, 0] - normals[:, :, 1]) ** 2).sum(-1) ** 2
    noise_variances = (squared_ellipticities[:, 1:].mean(1) - squared_ellipticities[:, 0]) / 2
    may_coincide = squared_ellipticities[:, 0] < CHI_SQUARED_99 * noise_variances
    std = np.sqrt(variances + may_coincide[:, None, None] * (np.diff(poses[:, :, 0], axis=2) / (2 * Z_95)) ** 2)
    std[:, np.isnan(covariance).any((1, 2))] = np.nan
    return CirclePoses(poses[0, :, 0], poses[1, :, 0], std[0], std[1])
