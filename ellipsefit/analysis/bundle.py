"""Bundle adjustment of a camera and its poses on the ellipses of a target's circles.

Points on each circle are projected through the lens model. Their distances from the measured rim give the difference
between the projected and the measured ellipse, so that neither perspective nor distortion biases a center.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ellipsefit.analysis.grids import Grid, complex_to_xy
from ellipsefit.fitting.adjustment import compute_variance_factor
from ellipsefit.geometry.measures import compute_mean_radius, compute_rim_distance, to_unit_frame
from ellipsefit.geometry.uncertainty import compute_rim_jacobian, parameter_to_unknowns_covariance

UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(16) / 16)
# Unknowns that the views share: fx, fy, cx, cy, k1, k2, p1, p2, k3, and the outward bias of all rims in pixels.
INTRINSIC_COUNT, SHARED_COUNT = 9, 10
DISTORTION, EDGE_BIAS = slice(4, 9), 9
# Unknowns of each view: rvec, tvec and the dot radius, which varies with exposure and with the rim of a ring.
ROTATION, TRANSLATION, RADIUS, POSE_COUNT = slice(0, 3), slice(3, 6), 6, 7
CENTER, SHAPE = slice(0, 2), slice(2, 5)  # Of an ellipse's unknowns.
# Replaces a and b with their sum, at the index SIZE, and their difference.
SIZE, TO_SIZE_AND_ELONGATION = 2, np.eye(5)
TO_SIZE_AND_ELONGATION[2:4, 2:4] = [[1, 1], [1, -1]]

# k1, k2, p1, p2 and k3 each displace an image corner by a fraction of its radius r: the coefficient times a power of r.
DISTORTION_POWERS = np.array([2, 4, 1, 1, 6])
DISTORTION_PRIOR_STD = np.array([0.3, 0.1, 0.003, 0.003, 0.05])  # Of those fractions, over common lenses.
ELIMINATION_ORDER = ([8], [5, 8], [6, 7], [4, 5, 8])  # Indices of the shared unknowns: k3; k2; p1 and p2; k1.

MAX_ITERATIONS = 30
REWEIGHTING_ITERATIONS = 6  # The weights are then frozen, since they can oscillate with the residuals.
TOLERANCE = 1e-2  # The largest step at convergence, in standard errors.
DIFFERENCE_STEP = 1e-6  # Relative step of finite differences.
MODEL_ERROR_CANDIDATES = np.geomspace(30, 1e-3, 40)  # Pixels.


class Solution(NamedTuple):
    """A camera and the poses of V views."""

    shared: np.ndarray
    """(SHARED_COUNT,)."""
    poses: np.ndarray
    """(V, POSE_COUNT)."""
    covariance: np.ndarray = np.zeros((0, 0))
    """(9, 9) of the intrinsics."""
    residuals: Sequence[np.ndarray] = ()
    """For each view, (N, 5) measured minus projected ellipses, in the unknowns of `geometry.uncertainty`."""

    @property
    def camera_matrix(self) -> np.ndarray:
        """(3, 3) in pixels."""
        fx, fy, cx, cy = self.shared[:4]
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])

    @property
    def rms(self) -> float:
        """The root mean square distance between the measured and the projected centers, in pixels."""
        return float(np.sqrt((np.concatenate(self.residuals)[:, CENTER] ** 2).sum(1).mean()))

    def project_points(self, view_index: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Project (...) complex target points to pixels (..., 2), with the Jacobian (..., 2, 15) in OpenCV's order."""
        pose = self.poses[view_index]
        pixels, jacobian = cv2.projectPoints(
            _convert_to_3d(points), pose[ROTATION], pose[TRANSLATION], self.camera_matrix, self.shared[DISTORTION]
        )
        return pixels.reshape(*points.shape, 2), jacobian.reshape(*points.shape, 2, -1)


def _convert_to_3d(points: np.ndarray) -> np.ndarray:
    """Convert (...) complex points to (N, 3) points in the plane z = 0."""
    return np.column_stack([complex_to_xy(points.ravel()), np.zeros(points.size)])


def _linearize_view(solution: Solution, view_index: int, grid: Grid) -> np.ndarray:
    """Compute a view's Jacobian and, as the last column, its residuals: (N, 5, POSE_COUNT + SHARED_COUNT + 1)."""
    pose, params = solution.poses[view_index], grid.ellipses.params
    pixels, jacobian = solution.project_points(view_index, grid.points[:, None] + pose[RADIUS] * UNIT_CIRCLE)
    radial_directions = _convert_to_3d(UNIT_CIRCLE) @ cv2.Rodrigues(pose[ROTATION])[0].T
    radius_derivative = jacobian[..., TRANSLATION] @ radial_directions[..., None]
    jacobian = np.concatenate([jacobian[..., :RADIUS], radius_derivative, jacobian[..., RADIUS:]], -1)

    # Comparing concentric outlines keeps the residuals linear even where the centers are several radii apart.
    shift = pixels.mean(1) - params[:, :2]
    pixels = pixels - shift[:, None]
    u, v = to_unit_frame(params, pixels[..., 0], pixels[..., 1])
    directions = (u + 1j * v) / np.hypot(u, v)
    design = compute_rim_jacobian(params, directions.real, directions.imag)
    pseudoinverse = np.linalg.solve(design @ design.mT + 1e-9 * np.eye(5), design)
    normal_jacobian = np.einsum("nip,npik->npk", design[:, :2], jacobian)
    offsets = compute_rim_distance(params, pixels[..., 0], pixels[..., 1]) + solution.shared[EDGE_BIAS]
    system = pseudoinverse @ np.dstack([normal_jacobian, np.ones_like(offsets), offsets])
    system[:, CENTER, -1] += shift
    return system


def estimate_model_error(residuals: np.ndarray, variances: np.ndarray) -> float:
    """Find the smallest standard deviation, in pixels, that explains `residuals` when added to their `variances`."""
    reduced_chi_squares = [np.mean(residuals**2 / (variances + error**2)) for error in MODEL_ERROR_CANDIDATES]
    return float(np.interp(1, reduced_chi_squares, MODEL_ERROR_CANDIDATES))


def _compute_whitening(covariance: np.ndarray, residuals: np.ndarray, dot_counts: np.ndarray) -> np.ndarray:
    """Compute matrices (M, 5, 5) that decorrelate the (M, 5) residuals of all views and give them unit variance.

    Neither a target nor a lens model is exact, so a model error is added to the measurement `covariance` (M, 5, 5):
    one value for the centers and one for the shapes.
    """
    model_errors = np.zeros(5)
    for block in (CENTER, SHAPE):
        model_errors[block] = estimate_model_error(residuals[:, block], covariance.diagonal(0, 1, 2)[:, block])
    # A tone curve, defocus or the wall of a hole biases all shapes alike. The sizes in each view therefore count as one
    # measurement, which determines its dot radius, and so do the elongations in all views.
    factors = np.ones((len(residuals), 5, 1))
    factors[:, SHAPE] = np.sqrt(len(residuals))
    factors[:, SIZE, 0] = np.sqrt(np.repeat(dot_counts, dot_counts))
    total = TO_SIZE_AND_ELONGATION @ (covariance + np.diag(model_errors**2)) @ TO_SIZE_AND_ELONGATION.T
    return np.linalg.solve(factors * np.linalg.cholesky(total), TO_SIZE_AND_ELONGATION)


def initialize_solution(grids: Sequence[Grid], image_size: tuple[int, int]) -> Solution:
    """Calibrate on the ellipse centers with OpenCV, and estimate each view's dot radius from its ellipses."""
    _, camera_matrix, distortion, rvecs, tvecs = cv2.calibrateCamera(
        [_convert_to_3d(grid.points).astype(np.float32) for grid in grids],
        [grid.ellipses.params[:, :2].astype(np.float32) for grid in grids],
        image_size,
        np.eye(3),
        np.zeros(5),
        flags=cv2.CALIB_FIX_K3 | cv2.CALIB_ZERO_TANGENT_DIST,
    )
    solution = Solution(
        np.array([*camera_matrix[[0, 1, 0, 1], [0, 1, 2, 2]], *distortion.ravel()[:5], 0]),
        np.column_stack([np.reshape(rvecs, (-1, 3)), np.reshape(tvecs, (-1, 3)), np.zeros(len(grids))]),
    )
    for view_index, grid in enumerate(grids):
        pixels = solution.project_points(view_index, grid.points[:, None] + DIFFERENCE_STEP * np.array([0, 1, 1j]))[0]
        magnification = np.sqrt(abs(np.linalg.det(pixels[:, 1:] - pixels[:, :1]))) / DIFFERENCE_STEP
        solution.poses[view_index, RADIUS] = np.median(compute_mean_radius(grid.ellipses.params) / magnification)
    return solution


def _run_gauss_newton(solution: Solution, grids: Sequence[Grid], is_free: np.ndarray) -> tuple[Solution, np.ndarray]:
    """Optimize the poses and the shared unknowns in the mask `is_free`; the others are set to 0.

    Also returns each view's normal equations (V, SHARED_COUNT, SHARED_COUNT + 1) for all shared unknowns.
    """
    dot_counts = np.array([len(grid.points) for grid in grids])
    boundaries = dot_counts.cumsum()[:-1]
    covariance = np.nan_to_num(
        np.concatenate(
            [parameter_to_unknowns_covariance(grid.ellipses.params, grid.ellipses.covariance) for grid in grids]
        )
    )
    for iteration in range(MAX_ITERATIONS):
        system = np.concatenate([_linearize_view(solution, index, grid) for index, grid in enumerate(grids)])
        if iteration < REWEIGHTING_ITERATIONS:
            whitening = _compute_whitening(covariance, system[..., -1], dot_counts)
        whitened = whitening @ system
        normal = np.array([np.tensordot(rows, rows, ((0, 1), (0, 1))) for rows in np.split(whitened, boundaries)])
        # The Schur complement eliminates each view's pose.
        pose_response = np.linalg.solve(normal[:, :POSE_COUNT, :POSE_COUNT], normal[:, :POSE_COUNT, POSE_COUNT:])
        reduced = normal[:, POSE_COUNT:-1, POSE_COUNT:] - normal[:, POSE_COUNT:-1, :POSE_COUNT] @ pose_response
        total = reduced.sum(0)[is_free]
        inverse = np.linalg.inv(total[:, :-1][:, is_free])
        step = np.where(is_free, 0, -solution.shared)
        step[is_free] = -inverse @ total @ np.append(step, 1)
        solution = Solution(solution.shared + step, solution.poses - pose_response @ np.append(step, 1))
        if (abs(step[is_free]) < TOLERANCE * np.sqrt(abs(inverse.diagonal()))).all():
            break
    return solution._replace(residuals=np.split(-system[..., -1], boundaries)), reduced


def _estimate_covariance(normal_equations: np.ndarray, is_free: np.ndarray) -> np.ndarray:
    """Estimate the covariance of the shared unknowns from each view's normal equations; 0 outside the mask `is_free`.

    Errors that a whole view shares, as from a bent target, show in a jackknife over the views. Along each principal
    direction, the result is the larger of the jackknife's variance and the least-squares variance.
    """
    equations = normal_equations[:, is_free][..., np.append(is_free, True)]
    total, view_count = equations.sum(0), len(equations)
    subsets = total - equations
    root = np.linalg.cholesky(total[:, :-1])
    steps = np.linalg.solve(subsets[..., :-1], subsets[..., -1:])[..., 0] @ root
    jackknife = np.cov(steps.T, bias=True) * (view_count - 1) ** 2 * compute_variance_factor(view_count - 1)
    variances, directions = np.linalg.eigh(jackknife)
    factor = np.zeros((SHARED_COUNT, len(root)))
    factor[is_free] = np.linalg.solve(root.T, directions * np.sqrt(variances.clip(1)))
    return factor @ factor.T


def adjust_bundle(solution: Solution, grids: Sequence[Grid], image_size: tuple[int, int]) -> Solution:
    """Refine `solution` so that it projects the target's circles onto the ellipses of `grids`.

    A distortion coefficient whose standard error would exceed its spread over common lenses is fixed at 0. That spread
    then enters the covariance, with its effect on the free parameters (a consider covariance).
    """
    corner_radius = np.hypot(*image_size) / 2 / solution.shared[0]
    prior_std = np.zeros(SHARED_COUNT)
    prior_std[DISTORTION] = DISTORTION_PRIOR_STD / corner_radius**DISTORTION_POWERS

    is_free = np.ones(SHARED_COUNT, bool)
    solution, normal_equations = _run_gauss_newton(solution, grids, is_free)
    for indices in ELIMINATION_ORDER:
        variances = np.zeros(SHARED_COUNT)
        variances[is_free] = np.linalg.inv(normal_equations.sum(0)[np.ix_(is_free, is_free)]).diagonal()
        if variances[indices[0]] > prior_std[indices[0]] ** 2:
            is_free[indices] = False
    if not is_free.all():
        solution, normal_equations = _run_gauss_newton(solution, grids, is_free)

    information = normal_equations.sum(0)[is_free, :-1]
    sensitivity = np.diag(prior_std)[:, ~is_free]
    sensitivity[is_free] = -np.linalg.solve(information[:, is_free], information @ sensitivity)
    covariance = _estimate_covariance(normal_equations, is_free) + sensitivity @ sensitivity.T
    return solution._replace(covariance=covariance[:INTRINSIC_COUNT, :INTRINSIC_COUNT])
