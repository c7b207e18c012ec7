"""Recovering partly occluded ellipses from the outlines of their visible parts."""

import numpy as np

from ellipsefit.fitting.adjustment import apply_step
from ellipsefit.fitting.geometric import compute_gauss_newton_step, project_points

SAMPLE_COUNT = 160  # Points of each outline.
DEPTH_SCALES = np.geomspace(0.12, 0.004, 14)  # Per minor semi-axis: the scale of the robust loss in each iteration.
MAX_RIM_DISTANCE = 0.8  # Pixels, within which the boundary points of a mask lie on their ellipse.
MIN_RIM_FRACTION = 0.5  # Of an outline's points.
MIN_OCCLUSION_DEPTH = 2.5  # Pixels by which the occluder must reach into the ellipse.


def find_visible_arcs(outlines: list[np.ndarray], initial: np.ndarray) -> list[np.ndarray | None]:
    """Find the points of each (P, 2) outline on an ellipse that encloses the rest; None if there is no such ellipse.

    Starting from the (N, 5) `initial` ellipses, a one-sided Geman-McClure loss of shrinking scale downweights interior
    points. The fit thus grows to the true rim, and leaves the occluder's edge.
    """
    samples = [outline[np.linspace(0, len(outline) - 1, SAMPLE_COUNT).astype(int)] for outline in outlines]
    points, params = np.reshape(samples, (-1, SAMPLE_COUNT, 2)), initial
    for scale in DEPTH_SCALES:
        projection = project_points(params, points)
        depth = projection.distances.clip(None, 0) / np.maximum(scale * params[:, 3:4], MAX_RIM_DISTANCE / 2)
        step, _, _ = compute_gauss_newton_step(params, projection, 1 / (1 + depth**2) ** 2, circle=False)
        moved = apply_step(params, step)
        params = np.where(np.isfinite(moved).all(1, keepdims=True), moved, params)
    arcs: list[np.ndarray | None] = []
    for ellipse, outline in zip(params, outlines, strict=True):
        distances = project_points(ellipse[None], outline[None]).distances[0]
        is_on_rim = abs(distances) < MAX_RIM_DISTANCE
        is_occluded = distances.max() < MAX_RIM_DISTANCE and distances.min() < -MIN_OCCLUSION_DEPTH
        arcs.append(outline[is_on_rim] if is_occluded and is_on_rim.mean() >= MIN_RIM_FRACTION else None)
    return arcs
