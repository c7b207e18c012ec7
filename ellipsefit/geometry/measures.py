"""Sizes of ellipses, and points on and near their rims."""

import math

from ellipsefit.backend.arrays import Array, get_namespace, stack_columns, unstack_columns
from ellipsefit.backend.indexing import find_nonzero
from ellipsefit.geometry.conversions import params_to_shape

AGM_ITERATIONS = 8  # Enough for float64 up to an aspect ratio of 1e9.


def area(params: Array) -> Array:
    """Compute the areas (...) of (..., 5) ellipses, in square pixels.

    Examples
    --------
    >>> round(ef.geometry.area(np.array([40.0, 30, 20, 10, 0])).item(), 3)
    628.319
    """
    return math.pi * params[..., 2] * params[..., 3]


def compute_mean_radius(params: Array) -> Array:
    """Compute the radii (...) of the circles with the same areas as (..., 5) ellipses, in pixels."""
    return (params[..., 2] * params[..., 3]) ** 0.5


def perimeter(params: Array) -> Array:
    """Compute the exact perimeters (...) of (..., 5) ellipses in pixels, by the arithmetic-geometric mean.

    Examples
    --------
    >>> round(ef.geometry.perimeter(np.array([40.0, 30, 20, 10, 0])).item(), 3)
    96.884
    """
    a, b = params[..., 2], params[..., 3]
    total = (a * a + b * b) / 2
    for step in range(AGM_ITERATIONS):
        total = total - 2.0**step * ((a - b) / 2) ** 2
        a, b = (a + b) / 2, (a * b) ** 0.5
    return 2 * math.pi * total / a


def eccentricity(params: Array) -> Array:
    """Compute the eccentricities (...) of (..., 5) ellipses: 0 for a circle, towards 1 for a line.

    Examples
    --------
    >>> round(ef.geometry.eccentricity(np.array([40.0, 30, 20, 10, 0])).item(), 3)
    0.866
    """
    return (1 - (params[..., 3] / params[..., 2]) ** 2) ** 0.5


def compute_half_extent(params: Array) -> Array:
    """Compute half the width and height (..., 2) of the bounding boxes of (..., 5) ellipses, in pixels."""
    shape = params_to_shape(params)
    return stack_columns(shape.xx, shape.yy) ** 0.5


def crosses_border(params: Array, size: Array) -> Array:
    """Check which (..., 5) ellipses extend beyond an image whose (..., 2) width and height is `size`."""
    return (abs(params[..., :2] - (size - 1) / 2) + compute_half_extent(params) > size / 2).any(-1)


def rotate_vector(x: Array, y: Array, angle: Array) -> tuple[Array, Array]:
    """Rotate the vector (x, y) by `angle` radians, from +x towards +y."""
    xp = get_namespace(angle)
    cos, sin = xp.cos(angle), xp.sin(angle)
    return cos * x - sin * y, sin * x + cos * y


def from_unit_frame(params: Array, u: Array, v: Array) -> tuple[Array, Array]:
    """Convert (..., P) points from the frame where each (..., 5) ellipse is the unit circle to image x and y."""
    cx, cy, a, b, theta = unstack_columns(params[..., None, :])
    x, y = rotate_vector(a * u, b * v, theta)
    return cx + x, cy + y


def to_unit_frame(params: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Convert (..., P) image points to the frame where each (..., 5) ellipse is the unit circle."""
    cx, cy, a, b, theta = unstack_columns(params[..., None, :])
    u, v = rotate_vector(x - cx, y - cy, -theta)
    return u / a, v / b


def compute_rim_points(params: Array, angles: Array) -> tuple[Array, Array]:
    """Compute image x and y (..., P) of the rims of (..., 5) ellipses at (..., P) eccentric `angles`."""
    xp = get_namespace(params)
    return from_unit_frame(params, xp.cos(angles), xp.sin(angles))


def compute_rim_normals(params: Array, angles: Array) -> tuple[Array, Array]:
    """Compute the outward unit normals, x and y (..., P), of (..., 5) ellipses at (..., P) eccentric `angles`."""
    xp = get_namespace(params)
    _, _, a, b, theta = unstack_columns(params[..., None, :])
    x, y = b * xp.cos(angles), a * xp.sin(angles)
    length = (x * x + y * y) ** 0.5
    return rotate_vector(x / length, y / length, theta)


def compute_curvature(params: Array, angles: Array) -> Array:
    """Compute the curvatures (..., P), per pixel, of (..., 5) ellipses at (..., P) eccentric `angles`."""
    a, b = params[..., 2:3], params[..., 3:4]
    speed_squared = b * b + (a * a - b * b) * get_namespace(params).sin(angles) ** 2
    return a * b / (speed_squared * speed_squared**0.5)


def outline(params: Array, count: int = 64) -> Array:
    """Compute polygons (..., count, 2) whose vertices lie on (..., 5) ellipses.

    Examples
    --------
    >>> ef.geometry.outline(np.array([40.0, 30, 20, 10, 0]), 4).round().tolist()
    [[60.0, 30.0], [40.0, 40.0], [20.0, 30.0], [40.0, 20.0]]
    """
    angles = get_namespace(params).arange(count, dtype=params.dtype, device=params.device) * (2 * math.pi / count)
    return stack_columns(*compute_rim_points(params, angles))


def find_smallest_containing(params: Array, x: float, y: float) -> Array:
    """Find the index (1,) of the smallest of (N, 5) ellipses that contains a point; shape (0,) if none does."""
    containing = find_nonzero(compute_rim_distance(params, x, y)[:, 0] <= 0)
    return containing[compute_mean_radius(params[containing]).argsort()[:1]]


def compute_rim_distance(params: Array, x: Array, y: Array) -> Array:
    """Compute the signed distance (..., P) in pixels from points to the rims of (..., 5) ellipses, negative inside.

    It is exact for circles, and to first order near the rim of any ellipse.
    """
    u, v = to_unit_frame(params, x, y)
    u = u + 1e-9  # Defines a direction at the center.
    radius = (u * u + v * v) ** 0.5
    return (radius - 1) * radius / ((u / params[..., 2:3]) ** 2 + (v / params[..., 3:4]) ** 2) ** 0.5
