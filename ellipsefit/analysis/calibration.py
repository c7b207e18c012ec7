"""Calibrate a camera on images of a grid of dots or rings."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import cv2
import numpy as np

from ellipsefit.analysis.bundle import DISTORTION, ROTATION, TRANSLATION, Solution, adjust_bundle, initialize_solution
from ellipsefit.analysis.camera import INTRINSICS, Camera, View
from ellipsefit.analysis.grids import (
    MIN_DOT_COUNT,
    SCORE_THRESHOLD_RATIO,
    Grid,
    Pattern,
    check_spacing,
    complex_to_xy,
    count_matching_dots,
    find_lattices,
    list_patterns,
    match_grid,
    select_whole_dots,
)
from ellipsefit.batch.inputs import InputFrame, read_source_frames
from ellipsefit.detection.options import Options
from ellipsefit.detector import Detector
from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.imaging.light import Gamma
from ellipsefit.io.files import PathLike
from ellipsefit.io.images import ImageLike

MIN_VIEW_COUNT = 3
MIN_TILT_DEGREES = 5  # Between the target's planes in views that count as distinct.
MAX_FOCAL_ERROR = 0.05  # Relative standard error of the focal length.
MIN_DEPTH_VARIATION = 0.03  # Relative, across the target. Below it, a view is nearly orthographic.
MIN_TELECENTRIC_TILT_DEGREES = 15  # Lens distortion can mimic the foreshortening of a smaller tilt.
MAX_ANGULAR_RMS = 2e-3  # Radians: the RMS residual over the focal length.
# The bounds on an outlier are wide, because the largest true residuals are in the corners, which constrain the lens.
OUTLIER_RATIO = 8.0  # An outlier's residual over the median residual.
MIN_OUTLIER_RESIDUAL = 0.5  # Pixels.
MIN_OUTLIER_SIZE_ERROR = 0.05  # Relative error of a dot's radius.
REJECTION_FRACTION = 0.75  # Of the worst outlier's score. Smaller residuals may be its effect, and await the next fit.
MIN_INLIER_FRACTION = 0.7  # Of a view's dots.


def _fit_solution(grids: list[Grid], image_size: tuple[int, int]) -> Solution | None:
    """Run the bundle adjustment; return None if it is singular or diverges."""
    try:
        with np.errstate(all="ignore"):
            solution = adjust_bundle(initialize_solution(grids, image_size), grids, image_size)
    except cv2.error, np.linalg.LinAlgError:
        return None
    is_plausible = (solution.shared[:2] > 0).all() and solution.rms < max(image_size)
    return solution if is_plausible and np.isfinite(solution.covariance).all() else None


def _compute_outlier_scores(solution: Solution, grids: list[Grid]) -> list[np.ndarray]:
    """Compute, for each view, the (N,) errors of its dots in position or size, where 1 is the outlier threshold."""
    residuals = np.concatenate(solution.residuals)
    errors = np.column_stack([np.hypot(residuals[:, 0], residuals[:, 1]), abs(residuals[:, 2:4].mean(1))])
    thresholds = np.tile(np.maximum(OUTLIER_RATIO * np.median(errors, 0), MIN_OUTLIER_RESIDUAL), (len(errors), 1))
    radii = np.concatenate([grid.ellipses.diameter / 2 for grid in grids])
    thresholds[:, 1] = np.maximum(thresholds[:, 1], MIN_OUTLIER_SIZE_ERROR * radii)
    return np.split((errors / thresholds).max(1), np.cumsum([len(grid.points) for grid in grids])[:-1])


def _fit_robustly(
    grids: dict[str, Grid], image_size: tuple[int, int], left_out: dict[str, str]
) -> tuple[Solution | None, dict[str, Grid]]:
    """Fit repeatedly, rejecting the worst outliers each time; return the solution and the inliers.

    A view that loses too many dots is added to `left_out`.
    """
    dot_counts = {name: len(grid.points) for name, grid in grids.items()}
    while len(grids) >= MIN_VIEW_COUNT:
        if (solution := _fit_solution(list(grids.values()), image_size)) is None:
            return None, grids
        scores = _compute_outlier_scores(solution, list(grids.values()))
        if (max_score := max(map(np.max, scores))) <= 1:
            return solution, grids
        inliers = {}
        for (name, grid), view_scores in zip(grids.items(), scores, strict=True):
            is_inlier = view_scores <= max(1, REJECTION_FRACTION * max_score)
            if is_inlier.sum() >= max(MIN_DOT_COUNT, MIN_INLIER_FRACTION * dot_counts[name]):
                inliers[name] = Grid(grid.ellipses[is_inlier], grid.points[is_inlier])
            else:
                left_out[name] = f"its {dot_counts[name]} dots do not fit the camera of the other views"
        grids = inliers
    causes = "".join(f"; {name}: {cause}" for name, cause in list(left_out.items())[:3])
    raise EllipseFitError(f"calibration needs the grid in {MIN_VIEW_COUNT} views; got {len(grids)}{causes}")


def _count_distinct_normals(normals: Iterable[np.ndarray]) -> int:
    """Count the (3,) `normals` that differ from each other by `MIN_TILT_DEGREES`."""
    distinct: list[np.ndarray] = []
    for normal in normals:
        direction = normal / np.linalg.norm(normal)
        if all(abs(direction @ other) < np.cos(np.radians(MIN_TILT_DEGREES)) for other in distinct):
            distinct.append(direction)
    return len(distinct)


def _is_telecentric(grids: list[Grid]) -> bool:
    """Test whether the views differ in foreshortening, although all are nearly orthographic."""
    normals = []
    for grid in grids:
        points = complex_to_xy(grid.points - grid.points.mean())
        homography = cv2.findHomography(points, grid.ellipses.params[:, :2])[0]
        if np.ptp(points @ homography[2, :2]) > MIN_DEPTH_VARIATION:
            return False
        directions, (major, minor), _ = np.linalg.svd(homography[:2, :2] - homography[:2, 2:] * homography[2, :2])
        # The sign of a tilt is unobservable, so the normal is encoded by twice its azimuth.
        tilt = np.sqrt(major**2 - minor**2) * complex(*directions[:, 1]) ** 2
        normals.append(np.array([tilt.real, tilt.imag, minor]))
    max_tilt = max(np.degrees(np.arccos(normal[2] / np.linalg.norm(normal))) for normal in normals)
    return max_tilt > MIN_TELECENTRIC_TILT_DEGREES and _count_distinct_normals(normals) > 1


def _check_tilts(solution: Solution, focal_length: float) -> None:
    """Raise unless enough of the target's planes differ, for a camera with this `focal_length` in pixels."""
    normals = np.array([cv2.Rodrigues(pose[ROTATION])[0][:, 2] for pose in solution.poses])
    normals[:, :2] *= focal_length / solution.shared[:2]
    if (count := _count_distinct_normals(normals)) < MIN_VIEW_COUNT:
        raise EllipseFitError(
            f"the views are too similar: calibration needs {MIN_VIEW_COUNT} whose planes differ by {MIN_TILT_DEGREES} "
            f"degrees or more; got {count}. Tilt the target further, in different directions"
        )


def _validate_solution(solution: Solution | None, grids: list[Grid], image_size: tuple[int, int]) -> Solution:
    """Return `solution` if the views determine a pinhole camera; otherwise raise with the cause."""
    focal_error, fits_model = np.inf, False
    if solution is not None:
        focal_error = np.sqrt(solution.covariance[0, 0]) / solution.shared[0]
        fits_model = solution.rms <= max(MAX_ANGULAR_RMS * solution.shared[0], MIN_OUTLIER_RESIDUAL)
        if fits_model and focal_error < MAX_FOCAL_ERROR:
            _check_tilts(solution, solution.shared[0])
            return solution
    if _is_telecentric(grids):
        raise EllipseFitError(
            "the views are tilted but show too little perspective to determine a focal length: the lens is telecentric "
            "or very long, or the target is too small. To measure through such a lens, fit a plane without a camera"
        )
    with suppress(cv2.error):  # The fitted focal length is arbitrary here, so a nominal one is used.
        _check_tilts(initialize_solution(grids, image_size), max(image_size))
    if not fits_model:
        evidence = "the fit diverges" if solution is None else f"RMS {solution.rms:.2f} px"
        raise EllipseFitError(
            f"the views do not fit a pinhole camera ({evidence}): the lens is a fisheye, which is not supported, or it "
            "was zoomed between views, or the target is not a flat square lattice"
        )
    raise EllipseFitError(
        f"the focal length's standard error is {focal_error:.0%}, and the limit is {MAX_FOCAL_ERROR:.0%}. "
        "Add views in which the target is tilted further and fills more of the image"
    )


def calibrate_detections(
    detections: Mapping[str, Ellipses], patterns: list[Pattern], spacing: float, failures: Mapping[str, str]
) -> Camera:
    """Calibrate on each view's ellipses, which must know their `image_size`.

    Of `patterns`, the one that matches the most dots is used. `failures` are views that could not be read, with causes.
    """
    detections = {name: select_whole_dots(ellipses) for name, ellipses in detections.items()}
    lattices = {name: find_lattices(ellipses) for name, ellipses in detections.items()}
    pattern = max(patterns, key=lambda pattern: sum(count_matching_dots(view, pattern) for view in lattices.values()))
    grids, left_out = {}, dict(failures)
    for name, ellipses in detections.items():
        try:
            grids[name] = match_grid(ellipses, lattices[name], pattern)
        except EllipseFitError as error:
            left_out[name] = str(error)

    names_by_size = {tuple(map(int, grid.ellipses.image_size[0])): name for name, grid in grids.items()}
    if len(names_by_size) > 1:
        examples = (f"{name} is {width} x {height}" for (width, height), name in list(names_by_size.items())[:2])
        raise EllipseFitError(f"all views must have the same size in pixels; {' and '.join(examples)}")
    width, height = next(iter(names_by_size), (0, 0))
    solution, grids = _fit_robustly(grids, (width, height), left_out)
    solution = _validate_solution(solution, list(grids.values()), (width, height))

    views = tuple(
        View(name, pose[ROTATION], pose[TRANSLATION] * spacing, dots, residuals[:, :2], complex_to_xy(points * spacing))
        for (name, (dots, points)), pose, residuals in zip(
            grids.items(), solution.poses, solution.residuals, strict=True
        )
    )
    std = np.sqrt(solution.covariance.diagonal())
    return Camera(
        solution.camera_matrix,
        solution.shared[DISTORTION],
        (width, height),
        dict(zip(INTRINSICS, std.tolist(), strict=True)),
        solution.rms,
        views,
        left_out,
        solution.covariance / np.outer(std, std),
    )


def calibrate_frames(
    sources: Iterable[InputFrame],
    grid: Sequence[int],
    spacing: float,
    asymmetric: bool | None,
    detector: Detector,
    gamma: Gamma | None,
) -> Camera:
    """Run `calibrate` on decoded inputs. One that has an error in place of a frame is left out."""
    patterns = list_patterns(grid, asymmetric)
    check_spacing(spacing)
    options, detections, failures = Options(SCORE_THRESHOLD_RATIO * detector.config.threshold, gamma=gamma), {}, {}
    for source, result in detector.executor.map_frames(sources, lambda source: source.frame, options):
        if source.error:
            failures[source.key] = str(source.error)
        else:
            detections[source.key] = result.ellipses
    return calibrate_detections(detections, patterns, spacing, failures)


def calibrate(
    images: PathLike | Iterable[ImageLike],
    grid: Sequence[int],
    *,
    spacing: float = 1.0,
    asymmetric: bool | None = None,
    model: Detector | PathLike | None = None,
    gamma: Gamma | None = None,
) -> Camera:
    """Calibrate a camera on images of a flat grid of dots or rings.

    A view need not show the whole grid. One that cannot be used is named, with the cause, in the result's
    ``left_out``. If the views do not determine a pinhole camera, an `EllipseFitError` gives the cause.

    Parameters
    ----------
    images : a directory, a video, or several images.
    grid : the dots per row and the row count, in OpenCV's convention.
    spacing : the distance between rows. It sets only the unit of the poses.
    asymmetric : whether every other row is shifted; inferred by default.
    model : a `Detector` or a model directory; by default the shipped model.
    gamma : as in `Detector.detect`.

    Examples
    --------
    >>> from ellipsefit.data.synthetic.targets import render_target_views
    >>> camera = ef.calibrate(render_target_views(count=6, focal_length=500), grid=(4, 3))
    >>> round(camera.camera_matrix[0, 0]), camera.rms < 0.05
    (500, True)
    """
    sources = read_source_frames(images, "images", Options())
    return calibrate_frames(sources, grid, spacing, asymmetric, Detector.of(model), gamma)
