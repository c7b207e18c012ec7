"""Placement of populations of objects, and the assignment of pixels to them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ellipsefit.data.synthetic.renderer import SceneRenderer
from ellipsefit.geometry.conversions import canonical_params, gaussian_to_params
from ellipsefit.geometry.measures import compute_mean_radius

MAX_OBJECT_COUNT = 320
RELAXATION_STEPS = 12
MAX_DISTANCE = 60.0  # Pixels. The distance map has this value far from all objects.
OUTLINE_ANGLES = np.linspace(-np.pi, np.pi, 129, dtype=np.float32)
HARMONIC_ORDERS = np.arange(3, 8)[:, None]  # These leave the best-fit ellipse unchanged to first order.
HARMONICS = np.vstack(
    [HARMONIC_ORDERS**-1.5 * function(HARMONIC_ORDERS * OUTLINE_ANGLES) for function in (np.cos, np.sin)]
)


class ShapeDistribution(NamedTuple):
    """The sizes, shapes and spatial distribution of a population of objects."""

    radius: float
    """The median radius, in pixels."""
    radius_sigma: float
    """The standard deviation of the log radius."""
    aspect_sigma: float
    """The scale of the half-normal distribution of the log aspect ratio."""
    roughness: float
    """The RMS deviation of an outline from its ellipse, relative to the radius."""
    coverage: float
    """The target area fraction."""
    spacing: float
    """The minimum distance between centers, relative to their distance at contact."""
    clustering: float
    """The fraction of objects that are placed in contact with another."""
    facet_count: int = 0
    """The number of facets of a crystal, or 0."""
    aspect_ratio: float = 1.0
    """The minimum ratio of the major to the minor axis."""
    is_aligned: bool = False
    """Whether the major axes are nearly parallel, as in an oblique view."""


def scatter_ellipses(renderer: SceneRenderer, distribution: ShapeDistribution) -> np.ndarray:
    """Sample ellipses (N, 5) by random sequential addition, in order of decreasing size."""
    rng, side = (
        renderer.rng,
        max(renderer.size + min(1.2 * distribution.radius, 100 - 1.3 * distribution.radius), renderer.size / 4),
    )
    count = int(
        np.clip(distribution.coverage * side**2 / (np.pi * distribution.radius**2) + rng.random(), 1, MAX_OBJECT_COUNT)
    )
    radii = np.sort(distribution.radius * np.exp(rng.normal(0, distribution.radius_sigma, count).clip(-1.5, 1.5)))[
        ::-1
    ].clip(1.7, 135)
    stretch = (
        np.exp(abs(rng.normal(0, distribution.aspect_sigma, count)).clip(0, 1.7) / 2) * distribution.aspect_ratio**0.5
    )
    orientations = rng.uniform(0, np.pi) + rng.normal(
        0, 0.15 if distribution.is_aligned else renderer.choice([0.3, 9, 9]), count
    )
    attempt_count, origin = 24 if distribution.coverage > 0.5 else 6, renderer.size * (0.5 + 0.5j)
    uniform_candidates = (rng.random((count, attempt_count, 2)) @ [1, 1j] - (0.5 + 0.5j)) * side
    uniform_candidates[0] *= 0.75  # The largest object seeds any cluster, which should lie in the image.
    directions, host_draws = np.exp(2j * np.pi * rng.random((count, attempt_count))), rng.random((count, attempt_count))
    is_attached, is_elongated = (
        rng.random(count) < distribution.clustering,
        distribution.aspect_sigma > 0.1 or distribution.aspect_ratio > 1.1,
    )
    # The first `placed_count` rows describe the placed ellipses, with centers relative to `origin`.
    indices, centers, placed_count = np.zeros(count, np.intp), np.zeros(count, complex), 0
    for index in range(count):
        candidates, placed = uniform_candidates[index], indices[:placed_count]
        if placed_count and is_attached[index]:
            hosts = (host_draws[index] * placed_count).astype(np.intp)
            contact_distance = (radii[placed[hosts]] + radii[index]) * distribution.spacing * 1.01
            candidates = centers[hosts] + directions[index] * contact_distance
        offsets = candidates[:, None] - centers[:placed_count]
        distances, contact_distance = abs(offsets), radii[placed] + radii[index]
        if is_elongated:  # The radius depends on the direction, which matters only for near pairs.
            max_distance = (radii[placed] * stretch[placed] + radii[index] * stretch[index]) * distribution.spacing
            rows, columns = np.nonzero(distances < max_distance)
            angles = np.angle(offsets[rows, columns])
            contact_distance = sum(
                radii[n] * stretch[n] ** np.cos(2 * (angles - orientations[n])) for n in (placed[columns], index)
            )
            is_free = np.ones(attempt_count, bool)
            is_free[rows[distances[rows, columns] < contact_distance * distribution.spacing]] = False
        else:
            is_free = (distances >= contact_distance * distribution.spacing).all(1)
        is_free &= np.maximum(abs(candidates.real), abs(candidates.imag)) < side / 2
        if is_free[choice := is_free.argmax()]:
            indices[placed_count], centers[placed_count] = index, candidates[choice]
            placed_count += 1
    centers, shapes = centers[:placed_count] + origin, np.column_stack([radii * stretch, radii / stretch, orientations])
    return canonical_params(np.column_stack([centers.real, centers.imag, shapes[indices[:placed_count]]]))


def sample_lattice(renderer: SceneRenderer, pitch: float, is_hexagonal: bool) -> np.ndarray:
    """Sample the points (N,), as x + iy, of a rotated lattice that covers the image. `pitch` is in pixels."""
    steps = np.arange(-(count := int(renderer.size / pitch) + 2), count + 1)
    basis = np.exp(1j * np.pi / 3) if is_hexagonal else 1j
    angle = renderer.choice([renderer.rng.normal(0, 0.04), renderer.uniform(0, 2 * np.pi)])
    points = ((steps + renderer.rng.random()) + (steps[:, None] + renderer.rng.random()) * basis).ravel()
    points = points * pitch * np.exp(1j * angle)
    offsets = np.maximum(abs(points.real), abs(points.imag))
    return points[offsets <= max((renderer.size + pitch) / 2, offsets.min())] + renderer.size * (0.5 + 0.5j)


def pack_circles(renderer: SceneRenderer, distribution: ShapeDistribution) -> np.ndarray:
    """Sample a close packing (N, 5) of circles: a hexagonal lattice with vacancies, relaxed by pairwise repulsion."""
    rng = renderer.rng
    centers = sample_lattice(
        renderer, 2 * distribution.radius * distribution.spacing * (1 + 0.4 * distribution.radius_sigma), True
    )
    occupied = rng.random(len(centers)) < renderer.choice([1, 1, 0.9, 0.7])
    occupied[abs(centers - renderer.size * (0.5 + 0.5j)).argmin()] = True
    centers = centers[occupied]
    radii = distribution.radius * np.exp(rng.normal(0, distribution.radius_sigma, len(centers)).clip(-0.7, 0.5))
    centers = centers + (rng.normal(0, distribution.radius * renderer.choice([0.02, 0.3]), (len(centers), 2)) @ [1, 1j])
    first, second = np.nonzero(abs(centers[:, None] - centers) < 4.5 * distribution.radius)
    first, second = first[first != second], second[first != second]
    contact_distance = (radii[first] + radii[second]) * distribution.spacing
    for _ in range(RELAXATION_STEPS):
        offset = centers[first] - centers[second]
        np.add.at(centers, first, 0.4 * offset * (contact_distance / abs(offset) - 1).clip(0, 1))
    scale = np.ones(len(centers))
    np.minimum.at(scale, first, abs(centers[first] - centers[second]) / contact_distance)
    radii = radii * scale.clip(0.6)
    return np.column_stack([centers.real, centers.imag, radii, radii, rng.uniform(0, np.pi, len(radii))])


class InstanceMap(NamedTuple):
    """The `index` (H, W) of the nearest of N objects at each pixel."""

    index: np.ndarray
    distance: np.ndarray
    """(H, W) signed distance to its outline in pixels, negative inside. Overlapping objects have a flat interface."""
    params: np.ndarray
    """(N, 5) the ellipses of the deformed objects."""


def sample_outlines(renderer: SceneRenderer, distribution: ShapeDistribution, count: int) -> np.ndarray:
    """Sample `count` outlines, as radii (count, len(OUTLINE_ANGLES)) in each ellipse's unit frame."""
    wave = renderer.rng.normal(0, 1, (count, len(HARMONICS))) @ HARMONICS
    if distribution.facet_count:
        wave = 0.35 * wave + 0.3 * np.cos(
            distribution.facet_count * OUTLINE_ANGLES + renderer.rng.uniform(0, 7, (count, 1))
        )
    amplitude = distribution.roughness * renderer.rng.uniform(0.5, 1.3, (count, 1))
    return (1 + amplitude * wave / wave.std(1, keepdims=True)).astype(np.float32)


def get_window(center: Sequence[float], half_width: float, size: int) -> tuple[slice, slice]:
    """Return the rows and columns within `half_width` pixels of `center` (x, y), clipped to an image of side `size`."""
    rows, columns = (
        slice(min(max(int(value - half_width), 0), size), min(max(int(value + half_width) + 2, 0), size))
        for value in (center[1], center[0])
    )
    return rows, columns


def compute_outline_distance(params: Sequence[float], outline: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
    """Compute the signed distance in pixels from a window to a perturbed ellipse, negative inside.

    `outline` holds its radii at `OUTLINE_ANGLES`, in the frame where the ellipse `params` is the unit circle.
    """
    cx, cy, a, b, theta = params
    dx = np.arange(columns.start, columns.stop, dtype=np.float32) - cx
    dy = np.arange(rows.start, rows.stop, dtype=np.float32)[:, None] - (cy + 1e-4)
    if not dx.size * dy.size:
        return dx + dy
    # The unit frame is rotated by pi, so that OpenCV's angles in [0, 2 pi) index `OUTLINE_ANGLES`.
    cos, sin = -math.cos(theta), -math.sin(theta)
    u, v = dx * (cos / a) + dy * (sin / a), dy * (cos / b) - dx * (sin / b)
    radius, angle = cv2.cartToPolar(u, v)
    offset = radius / outline.take((angle * ((len(OUTLINE_ANGLES) - 1) / (2 * np.pi)) + 0.5).astype(np.intp)) - 1
    if a == b:
        return offset * b
    # Near the outline this is the Euclidean distance; at the center it is -b from all directions.
    scale = radius / np.sqrt((u / a) ** 2 + (v / b) ** 2)  # cv2.magnitude rounds by buffer alignment.
    return offset * (b + np.minimum(radius, 1) * (scale - b))


def compute_instance_map(
    renderer: SceneRenderer, params: np.ndarray, distribution: ShapeDistribution, gap: float = 0.0
) -> InstanceMap:
    """Assign each pixel to one of the objects `params` (N, 5), which deform to stay `gap` pixels apart."""
    size = renderer.size
    nearest, second_nearest = np.full((2, size, size), MAX_DISTANCE, np.float32)
    nearest_index = np.zeros((size, size), np.intp)
    for index, (outline, ellipse) in enumerate(
        zip(sample_outlines(renderer, distribution, len(params)), params.tolist(), strict=True)
    ):
        rows, columns = get_window(ellipse, ellipse[2] + 0.6 * ellipse[3] + 5, size)
        distance = compute_outline_distance(ellipse, outline, rows, columns)
        window_nearest = nearest[rows, columns]
        np.minimum(
            second_nearest[rows, columns], np.maximum(window_nearest, distance), out=second_nearest[rows, columns]
        )
        nearest_index[rows, columns][distance < window_nearest] = index
        np.minimum(window_nearest, distance, out=window_nearest)
    wall = (nearest - second_nearest + gap) / 2
    # A smooth maximum rounds the corners where a wall meets the free outline.
    rounding = 0.08 * distribution.radius
    corner = (rounding - abs(nearest - wall)).clip(0) ** 2 / (4 * rounding) * (second_nearest < rounding + gap)
    distance = np.maximum(nearest, wall) + corner
    is_deformed = bool(((distance - nearest > 0.5) & (nearest < 0)).any())
    return InstanceMap(
        nearest_index, distance, _refit_deformed_ellipses(params, nearest_index, distance) if is_deformed else params
    )


def _refit_deformed_ellipses(params: np.ndarray, nearest_index: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """Replace the ellipses of deformed objects that lie wholly in the image by their second-moment ellipses."""
    rows, columns = np.nonzero(distance < 0.5)
    indices, weight = nearest_index[rows, columns], np.minimum(0.5 - distance[rows, columns], 1)
    dx, dy = columns - params[indices, 0], rows - params[indices, 1]
    area, x, y, xx, xy, yy = (
        np.bincount(indices, weight * t, len(params)) for t in (1, dx, dy, dx * dx, dx * dy, dy * dy)
    )
    is_inside = (abs(params[:, :2] - len(nearest_index) / 2) < len(nearest_index) / 2 - params[:, 2:3]).all(1)
    is_deformed = is_inside & (area < 0.98 * np.pi * compute_mean_radius(params) ** 2) & (area > 6)
    x, y, xx, xy, yy = (total[is_deformed] / area[is_deformed] for total in (x, y, xx, xy, yy))
    covariance = 4 * np.stack([xx - x * x + 1e-2, xy - x * y, xy - x * y, yy - y * y + 1e-2], 1).reshape(-1, 2, 2)
    result = params.copy()
    result[is_deformed] = gaussian_to_params(params[is_deformed, :2] + np.stack([x, y], 1), covariance)
    return result
