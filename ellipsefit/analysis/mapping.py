"""Map ellipses and their covariances through a smooth point transform that has uncertain parameters."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ellipsefit.ellipses import Ellipses
from ellipsefit.geometry.conversions import conic_to_params, gaussian_to_params
from ellipsefit.geometry.measures import compute_mean_radius, compute_rim_normals, to_unit_frame
from ellipsefit.geometry.uncertainty import (
    compute_point_response,
    propagate_covariance,
    unknowns_to_parameter_covariance,
)

OUTLINE_ANGLES = np.arange(24) * (2 * np.pi / 24)  # Eccentric angles at which a rim is sampled.


class MappedPoints(NamedTuple):
    """The result of a transform with K parameters."""

    points: np.ndarray
    """(..., 2); NaN where the transform is undefined."""
    jacobian: np.ndarray
    """(..., 2, 2) with respect to the input points."""
    parameter_jacobian: np.ndarray
    """(..., 2, K)."""

    @classmethod
    def from_identity(cls, points: np.ndarray) -> MappedPoints:
        """Wrap (..., 2) points as the result of the identity, which has no parameters."""
        return cls(points, np.broadcast_to(np.eye(2), (*points.shape, 2)), np.zeros((*points.shape, 0)))

    def apply_homography(self, homography: np.ndarray) -> MappedPoints:
        """Compose with a 3x3 `homography`, whose 9 entries are prepended to the parameters.

        Points whose homogeneous scale is not positive lie beyond the horizon, and become NaN.
        """
        homogeneous = np.concatenate([self.points, np.ones_like(self.points[..., :1])], -1)
        projected = homogeneous @ homography.T
        scale = np.where(projected[..., 2:] > 0, projected[..., 2:], np.nan)
        points = projected[..., :2] / scale
        division = np.concatenate([np.broadcast_to(np.eye(2), (*points.shape, 2)), -points[..., None]], -1)
        division = division / scale[..., None]
        jacobian = division @ homography[:, :2]
        entry_jacobian = (division[..., None] * homogeneous[..., None, None, :]).reshape(*points.shape, 9)
        parameter_jacobian = np.concatenate([entry_jacobian, jacobian @ self.parameter_jacobian], -1)
        return MappedPoints(points, jacobian @ self.jacobian, parameter_jacobian)


type PointTransform = Callable[[np.ndarray], MappedPoints]


def fit_outlines(outlines: np.ndarray) -> np.ndarray:
    """Fit ellipses (N, 5) to closed (N, P, 2) outlines, exactly if they are elliptical. NaN propagates.

    A conic is fitted in the unit frame of the outline's moments, where its algebraic error is nearly geometric.
    """
    centroids = outlines.mean(1)
    offsets = outlines - centroids[:, None]
    moments = gaussian_to_params(np.zeros_like(centroids), 2 * offsets.mT @ offsets / outlines.shape[1])
    u, v = to_unit_frame(moments, offsets[..., 0], offsets[..., 1])
    design = np.stack([u * u, 2 * u * v, v * v, 2 * u, 2 * v], 1)
    uu, uv, vv, lu, lv = np.linalg.solve(design @ design.mT, design.sum(2, keepdims=True))[..., 0].T
    conics = np.stack([uu, uv, lu, uv, vv, lv, lu, lv, -np.ones_like(uu)], 1).reshape(-1, 3, 3)
    to_unit = np.tile(np.eye(3), (len(outlines), 1, 1))
    to_unit[:, :2, :2] = np.stack(to_unit_frame(moments, np.array([1.0, 0]), np.array([0.0, 1])), 1)
    params = conic_to_params(to_unit.mT @ conics @ to_unit)
    params[:, :2] += centroids
    return np.where(np.isfinite(params).all(1, keepdims=True), params, np.nan)


def map_ellipses(
    ellipses: Ellipses, transform: PointTransform, parameter_covariance: np.ndarray
) -> tuple[Ellipses, np.ndarray]:
    """Fit an ellipse to each transformed outline, and propagate both sources of error to first order.

    Parameters
    ----------
    ellipses : N ellipses.
    transform : a function of (N, P, 2) points, with K parameters.
    parameter_covariance : (K, K).

    Returns
    -------
    The mapped ellipses, not `valid` where `transform` is undefined on a rim; and (N,) the relative standard errors of
    their diameters due to `parameter_covariance` alone.
    """
    if not len(ellipses):
        return replace(ellipses, image_size=None), np.zeros(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mapped = transform(ellipses.outline(len(OUTLINE_ANGLES)))
        params = fit_outlines(mapped.points)
        normals = np.matvec(mapped.jacobian, np.stack(compute_rim_normals(ellipses.params, OUTLINE_ANGLES), -1))
        response = compute_point_response(params, mapped.points)
        by_parameters = np.einsum("nupi,npik->nuk", response, mapped.parameter_jacobian)
        systematic = by_parameters @ parameter_covariance @ by_parameters.mT
        total = systematic + propagate_covariance(
            ellipses.params, ellipses.covariance, OUTLINE_ANGLES, normals, response
        )
        covariance = np.where(np.isnan(total), np.nan, unknowns_to_parameter_covariance(params, total))
        gradient = 0.5 / params[:, 2:4]
        relative_std = np.sqrt(abs(np.einsum("ni,nij,nj->n", gradient, systematic[:, 2:4, 2:4], gradient)))
    scale = compute_mean_radius(params) / compute_mean_radius(ellipses.params)
    return ellipses.moved(params, covariance, scale), relative_std
