"""Conversion between ellipses and the polygons, masks and rotated boxes of annotation tools."""

import cv2
import numpy as np

from ellipsefit.fitting.masks import moments_to_params
from ellipsefit.fitting.points import fit
from ellipsefit.geometry.conversions import gaussian_to_params
from ellipsefit.geometry.divergence import compute_kl_distance
from ellipsefit.geometry.measures import from_unit_frame

MIN_FIT_VERTICES = 7  # Five vertices always lie on a conic, and six often lie near one.
MAX_RELATIVE_RESIDUAL = 0.02  # RMS distance of the vertices from their ellipse, as a fraction of its minor semi-axis.
MAX_KL_DISTANCE = 0.25  # Between the ellipse through the vertices and that of the area moments.
UNIT_SQUARE_CORNERS = np.array([[-1.0, 1, 1, -1], [-1, -1, 1, 1]])  # x, then y.


def _compute_moment_params(polygons: list[np.ndarray]) -> np.ndarray:
    """Compute the ellipse (5,) with the second moments of the combined area of (P, 2) `polygons`."""
    if not (polygons := [polygon for polygon in polygons if len(polygon) > 2]):
        return np.full(5, np.nan)
    origin = polygons[0][0]  # OpenCV takes float32, so large coordinates would lose precision.
    parts = [cv2.moments((polygon - origin).astype(np.float32)) for polygon in polygons]
    m = {name: np.float64(sum(part[name] for part in parts)) for name in ("m00", "m10", "m01", "m20", "m11", "m02")}
    x, y = m["m10"] / m["m00"], m["m01"] / m["m00"]
    central = {"mu20": m["m20"] - x * m["m10"], "mu11": m["m11"] - x * m["m01"], "mu02": m["m02"] - y * m["m01"]}
    return moments_to_params({**m, **central}) + np.append(origin, [0, 0, 0])


def is_axis_aligned_box(vertices: np.ndarray) -> bool:
    """Whether the (P, 2) polygon `vertices` is an axis-aligned box, which does not determine an ellipse's angle."""
    return (
        len(vertices) in (4, 5)
        and len(np.unique(vertices, axis=0)) == 4
        and all(len(set(coordinates)) == 2 for coordinates in vertices.T)
    )


def polygons_to_params(objects: list[list[np.ndarray]]) -> np.ndarray:
    """Convert N `objects`, each a list of (P, 2) polygons, to ellipses (N, 5); NaN where the area is 0.

    Vertices that lie on an ellipse give that ellipse, since the inscribed polygon underestimates it. Any other
    outline gives the ellipse with the second moments of its area.
    """
    with np.errstate(all="ignore"):
        params = np.array([_compute_moment_params(polygons) for polygons in objects]).reshape(-1, 5)
        indices = np.flatnonzero([len(polygons) == 1 and len(polygons[0]) >= MIN_FIT_VERTICES for polygons in objects])
        if len(indices):
            fitted = fit([objects[index][0] for index in indices], method="direct", on_error="mask")
            is_elliptical = fitted.residual < MAX_RELATIVE_RESIDUAL * fitted.b
            is_elliptical &= compute_kl_distance(fitted.params, params[indices]) < MAX_KL_DISTANCE
            params[indices[is_elliptical]] = fitted.params[is_elliptical]
    return params


def mask_to_params(mask: np.ndarray, left: int, top: int) -> np.ndarray:
    """Compute the ellipse (5,) with the second moments of a uint8 `mask` whose first pixel is at (`left`, `top`)."""
    with np.errstate(all="ignore"):
        return moments_to_params(cv2.moments(np.ascontiguousarray(mask), True)) + np.array([left, top, 0, 0, 0])


def compute_inscribed_ellipse(corners: np.ndarray) -> np.ndarray:
    """Compute the ellipses (..., 5) inscribed in parallelograms, whose (..., 4, 2) `corners` are in any order."""
    center = corners.mean(-2)
    offsets = corners - center[..., None, :]
    with np.errstate(all="ignore"):
        return gaussian_to_params(center, offsets.mT @ offsets / 4)


def compute_box_corners(params: np.ndarray) -> np.ndarray:
    """Compute the corners (N, 4, 2), clockwise on screen, of the minimal rotated boxes around (N, 5) `params`."""
    return np.stack(from_unit_frame(params, *UNIT_SQUARE_CORNERS), -1)
