"""Fitting ellipses to the regions of a label image."""

from collections.abc import Container, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from ellipsefit.ellipses import Ellipses
from ellipsefit.fitting.adjustment import compute_variance_factor
from ellipsefit.fitting.geometric import compute_gauss_newton_step, project_points
from ellipsefit.fitting.occlusion import find_visible_arcs
from ellipsefit.fitting.points import fit_point_sets, iterate_padded_blocks
from ellipsefit.geometry.algebra import Sym2
from ellipsefit.geometry.conversions import shape_to_axes
from ellipsefit.geometry.uncertainty import unknowns_to_parameter_covariance

PIXEL_VARIANCE = 1 / 12  # Square pixels: that of a unit square along one side.
MIN_AXIS = 2 * PIXEL_VARIANCE**0.5  # Pixels: the semi-axis of a single pixel.
MIN_SOLIDITY = 0.65  # The fraction of its convex hull under which a label may be several objects,
MIN_COMPONENT_AREA, MIN_COMPONENT_EXTENT = 20, 0.4  # if several components exceed these pixels and fill of their boxes.
MAX_OUTLINE_FILL = 0.3  # The fraction of its moment ellipse under which a region may be a drawn outline.
MAX_OUTLINE_RESIDUAL = 1.3  # Pixels RMS, which is a line about 4 pixels wide.
MAX_COMPLETION_RESIDUAL = 0.5  # Pixels RMS, up to which a truncated or occluded object is completed.
MIN_OCCLUDED_RESIDUAL, MIN_OCCLUDED_AXIS = 0.45, 6.0  # Pixels of residual and of b, from which occlusion is tested.
QUANTIZATION_FACTOR = 1.8  # On variances, as adjacent pixels round the same way. It is fitted to simulated masks.
INDEPENDENT_POINT_COUNT = 24  # Of an irregular outline, whatever its length.


class Region(NamedTuple):
    """One object of a mask, cropped to its bounding box."""

    id: int
    origin: np.ndarray
    """(2,) x and y of the box in the mask."""
    pixels: np.ndarray


class Refit(NamedTuple):
    """Points whose fit replaces a region's moment ellipse."""

    points: np.ndarray
    max_residual: float
    """Pixels RMS, from which the moment ellipse is kept."""


def moments_to_params(moments: dict[str, float]) -> np.ndarray:
    """Convert a ``cv2.moments`` result to the ellipse (5,) with the same centroid and second moments."""
    area = np.float64(moments["m00"])
    shape = Sym2(moments["mu20"], moments["mu11"], moments["mu02"]).scale(4 / area).add_identity(1e-9)
    return np.array([moments["m10"] / area, moments["m01"] / area, *shape_to_axes(shape)])


def _split_objects(pixels: np.ndarray) -> list[np.ndarray]:
    """Split one label's `pixels` into its components if those are solid and far apart, as in a semantic mask."""
    if np.count_nonzero(pixels) > MIN_SOLIDITY * pixels.size:
        return [pixels]
    count, components, stats, _ = cv2.connectedComponentsWithStats(pixels)
    areas, box_areas = stats[1:, cv2.CC_STAT_AREA], stats[1:, cv2.CC_STAT_WIDTH] * stats[1:, cv2.CC_STAT_HEIGHT]
    solid_count = np.count_nonzero((areas > MIN_COMPONENT_AREA) & (areas > MIN_COMPONENT_EXTENT * box_areas))
    if solid_count > 1 and areas.sum() < MIN_SOLIDITY * cv2.contourArea(cv2.convexHull(cv2.findNonZero(pixels))):
        return [(components == index).astype(np.uint8) for index in range(1, count)]
    return [pixels]


def _iterate_regions(labels: np.ndarray) -> Iterator[Region]:
    """Yield the objects of each label, or each connected component if there is only one label."""
    from scipy import ndimage

    ids = np.unique(labels[labels > 0])
    if len(ids) == 1:
        count, labels = cv2.connectedComponents((labels > 0).astype(np.uint8))
        ids = ids if count == 2 else np.arange(1, count)
    elif len(ids) and ids[-1] != len(ids):
        labels = ids.searchsorted(labels, "right")
    for index, box in enumerate(ndimage.find_objects(labels) if len(ids) else []):
        for pixels in _split_objects((labels[box] == index + 1).astype(np.uint8)):
            x, y, width, height = cv2.boundingRect(pixels)
            origin = np.array([box[1].start + x, box[0].start + y])
            yield Region(int(ids[index]), origin, pixels[y : y + height, x : x + width].copy())


def _fill_holes(pixels: np.ndarray) -> np.ndarray:
    contours, _ = cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(pixels.copy(), contours, -1, 1, cv2.FILLED)


def _find_boundary_points(pixels: np.ndarray) -> np.ndarray:
    """Find the midpoints (P, 2) between object and background pixels. Unlike a contour's pixels, they are unbiased."""
    padded = cv2.copyMakeBorder(pixels, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=0)
    horizontal, vertical = np.argwhere(padded[:, 1:] != padded[:, :-1]), np.argwhere(padded[1:] != padded[:-1])
    return np.vstack([horizontal - np.array([1, 0.5]), vertical - np.array([0.5, 1])])[:, ::-1]


def _measure_region(region: Region) -> tuple[np.ndarray, np.ndarray]:
    """Compute the moment ellipse (5,) and the boundary points (P, 2) of `region` without holes, in mask pixels."""
    filled = _fill_holes(region.pixels)
    cx, cy, a, b, theta = moments_to_params(cv2.moments(filled, True))
    left, top = region.origin
    params = np.array([cx + left, cy + top, max(a, MIN_AXIS), max(b, MIN_AXIS), theta])
    return params, _find_boundary_points(filled) + region.origin


def _is_drawn_outline(pixels: np.ndarray) -> bool:
    _, _, a, b, _ = moments_to_params(cv2.moments(pixels, True))
    return bool(np.count_nonzero(pixels) < MAX_OUTLINE_FILL * np.pi * a * b)


def _estimate_errors(params: np.ndarray, boundaries: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the unknowns' covariances (N, 5, 5) and the RMS residuals (N,) of ellipses from their `boundaries`."""
    covariance, residual = np.zeros((len(params), 5, 5)), np.zeros(len(params))
    for rows, points, weights in iterate_padded_blocks(boundaries, [np.ones(len(points)) for points in boundaries]):
        projection, counts = project_points(params[rows], points), weights.sum(1)
        cost = np.vecdot(weights, projection.distances**2)
        _, unit_covariance, reduction = compute_gauss_newton_step(params[rows], projection, weights, circle=False)
        variance = (cost - reduction).clip(0) * compute_variance_factor(np.maximum(counts - 5, 1))
        # The residual beyond that of quantization is correlated between adjacent points.
        correlated_factor = (1 - PIXEL_VARIANCE * counts / cost).clip(0) * counts / INDEPENDENT_POINT_COUNT
        covariance[rows] = unit_covariance * (variance * (QUANTIZATION_FACTOR + correlated_factor))[:, None, None]
        residual[rows] = np.sqrt(cost / counts)
    return covariance, residual


def _find_occluded(
    params: np.ndarray, boundaries: list[np.ndarray], residual: np.ndarray, excluded: Container[int]
) -> dict[int, Refit]:
    """Find the visible arcs of the objects that appear to be occluded, by row, except for the `excluded` rows."""
    is_irregular = (residual > MIN_OCCLUDED_RESIDUAL) & (params[:, 3] > MIN_OCCLUDED_AXIS)
    rows = [row for row in np.flatnonzero(is_irregular).tolist() if row not in excluded]
    arcs = find_visible_arcs([boundaries[row] for row in rows], params[rows]) if rows else []
    return {row: Refit(arc, MAX_COMPLETION_RESIDUAL) for row, arc in zip(rows, arcs, strict=True) if arc is not None}


def fit_label_image(labels: np.ndarray, complete: bool) -> Ellipses:
    """Fit the objects of an (H, W) integer image in which 0 is the background. See `fit_mask`."""
    regions, far_corner = list(_iterate_regions(labels)), np.array(labels.shape[::-1]) - 0.5
    params, coverage = np.zeros((len(regions), 5)), np.ones(len(regions))
    boundaries: list[np.ndarray] = []
    refits: dict[int, Refit] = {}
    for row, region in enumerate(regions):
        params[row], boundary = _measure_region(region)
        boundaries.append(boundary)
        is_inside = ((boundary > -0.5) & (boundary < far_corner)).all(1)
        coverage[row] = is_inside.mean()
        if _is_drawn_outline(region.pixels):
            refits[row] = Refit(
                (np.argwhere(region.pixels)[:, ::-1] + region.origin).astype(float), MAX_OUTLINE_RESIDUAL
            )
        elif complete and not is_inside.all():
            refits[row] = Refit(boundary[is_inside], MAX_COMPLETION_RESIDUAL)

    with np.errstate(all="ignore"):
        covariance, residual = _estimate_errors(params, boundaries)
        if complete:
            refits |= _find_occluded(params, boundaries, residual, excluded=refits)
        fits = fit_point_sets([refit.points for refit in refits.values()], None, direct=False, circle=False)

    rows = np.array(list(refits), int)
    if complete:  # The part beyond the border may be as large as the visible one.
        covariance[rows] += ((1 - coverage[rows]) * params[rows, 2])[:, None, None] ** 2 * np.eye(5)
    is_accepted = (fits.error == 0) & (fits.residual < [refit.max_residual for refit in refits.values()])
    for column, refitted in zip((params, covariance, residual, coverage), fits[:4], strict=True):
        column[rows[is_accepted]] = refitted[is_accepted]
    covariance, ids = unknowns_to_parameter_covariance(params, covariance), [region.id for region in regions]
    return Ellipses(params, covariance=covariance, residual=residual, coverage=coverage, ids=np.array(ids, int))
