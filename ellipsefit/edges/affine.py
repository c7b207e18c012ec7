"""The affine form of an ellipse, in which the solver works.

The form is ``(cx, cy, xx, yy, xy)``: the rim is ``c + A u`` for unit vectors ``u`` and the symmetric matrix ``A``. Rim
points are linear in these five numbers, and they stay well defined at a circle.
"""

import math
from typing import NamedTuple

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, stack_columns, unstack_columns
from ellipsefit.backend.indexing import make_constant

SECTOR_COUNT = 32
SECTOR_ANGLE = 2 * math.pi / SECTOR_COUNT  # Radians.
SECTOR_ANGLES = np.arange(SECTOR_COUNT) * SECTOR_ANGLE
SECTOR_DIRECTIONS = np.array([np.cos(SECTOR_ANGLES), np.sin(SECTOR_ANGLES)], np.float32)
_SECTOR_INDICES = np.arange(SECTOR_COUNT)
SECTOR_DISTANCES = SECTOR_COUNT // 2 - abs(abs(_SECTOR_INDICES - _SECTOR_INDICES[:, None]) - SECTOR_COUNT // 2)
"""(K, K) circular distances between sector indices."""

# Maps an affine form to the rows of A, followed by those of its adjugate, which maps u to an outward normal.
_AFFINE_TO_MATRICES = np.zeros((5, 8), np.float32)
_AFFINE_TO_MATRICES[2:] = [[1, 0, 0, 0, 0, 0, 0, 1], [0, 0, 0, 1, 1, 0, 0, 0], [0, 1, 1, 0, 0, -1, -1, 0]]
# The Jacobian of (cx, cy, a, b, (a - b) theta) by the affine form is the sum of these times 1, cos 2θ and sin 2θ.
_UNKNOWNS_JACOBIAN = np.zeros((3, 5, 5), np.float32)
_UNKNOWNS_JACOBIAN[0, :2, :2] = np.eye(2)
_UNKNOWNS_JACOBIAN[0, 2:4, 2:4] = 0.5
_UNKNOWNS_JACOBIAN[1, 2:, 2:] = [[0.5, -0.5, 0], [-0.5, 0.5, 0], [0, 0, 1]]
_UNKNOWNS_JACOBIAN[2, 2:, 2:] = [[0, 0, 1], [0, 0, -1], [-0.5, 0.5, 0]]


class RimFrame(NamedTuple):
    """The local geometry at K points on each of N rims."""

    points: Array
    """(N, 2, K) x and y, in pixels."""
    normals: Array
    """(N, 2, K) outward unit normals."""
    curvature: Array
    """(N, K) per pixel."""


def params_to_affine(params: Array) -> Array:
    """Convert (N, 5) ellipse parameters to (N, 5) float32 affine forms."""
    xp = get_namespace(params)
    cx, cy, a, b, theta = unstack_columns(xp.astype(params, xp.float32))
    mean, half_difference = (a + b) / 2, (a - b) / 2
    stretch = half_difference * xp.cos(2 * theta)
    return stack_columns(cx, cy, mean + stretch, mean - stretch, half_difference * xp.sin(2 * theta))


def compute_semi_axes(affine: Array) -> tuple[Array, Array]:
    """Compute ``a`` and ``b`` (N,), the eigenvalues of ``A``. ``b`` is not positive if the form is no ellipse."""
    mean = (affine[:, 2] + affine[:, 3]) / 2
    half_difference = get_namespace(affine).hypot(affine[:, 2] - mean, affine[:, 4])
    return mean + half_difference, mean - half_difference


def compute_determinant(affine: Array) -> Array:
    """Compute ``det A`` (N,), which is ``a * b``, the square of the mean radius."""
    return affine[:, 2] * affine[:, 3] - affine[:, 4] * affine[:, 4]


def affine_to_params(affine: Array) -> Array:
    """Convert (N, 5) affine forms to (N, 5) ellipse parameters."""
    cx, cy, xx, yy, xy = unstack_columns(affine)
    theta = (get_namespace(affine).atan2(2 * xy, xx - yy) / 2 + math.pi) % math.pi
    return stack_columns(cx, cy, *compute_semi_axes(affine), theta)


def affine_to_unknowns_covariance(covariance: Array, theta: Array) -> Array:
    """Convert (N, 5, 5) covariances of affine forms to those of `geometry.uncertainty`, given the (N,) orientations."""
    xp = get_namespace(theta)
    harmonics = stack_columns(xp.ones_like(theta), xp.cos(2 * theta), xp.sin(2 * theta))
    jacobian = (harmonics @ make_constant(_UNKNOWNS_JACOBIAN.reshape(3, 25), theta)).reshape(-1, 5, 5)
    return jacobian @ covariance @ jacobian.mT


def compute_sector_length(affine: Array) -> Array:
    """Approximate the mean arc length (N,) of a sector, in pixels."""
    return (affine[:, 2] + affine[:, 3]) * (SECTOR_ANGLE / 2)


def compute_rim_frame(affine: Array, directions: Array | None = None) -> RimFrame:
    """Compute the rims' geometry at the (N, 2, K) unit vectors `directions`, by default the sector centers."""
    if directions is None:
        directions = make_constant(SECTOR_DIRECTIONS, affine)
    vectors = (affine @ make_constant(_AFFINE_TO_MATRICES, affine)).reshape(-1, 4, 2) @ directions
    normals = vectors[:, 2:]
    squares = normals * normals
    squared_speed = squares[:, 0] + squares[:, 1]
    speed = get_namespace(affine).sqrt(squared_speed)
    curvature = compute_determinant(affine)[:, None] / (speed * squared_speed)
    return RimFrame(vectors[:, :2] + affine[:, :2, None], normals / speed[:, None], curvature)


def compute_sector_jacobian(normals: Array) -> Array:
    """Compute the outward motion (N, 5, K) of the sector centers per unit of each entry of the affine form."""
    directions = make_constant(SECTOR_DIRECTIONS, normals)
    shear = normals[:, :1] * directions[1] + normals[:, 1:] * directions[0]
    return get_namespace(normals).concat([normals, normals * directions, shear], axis=1)
