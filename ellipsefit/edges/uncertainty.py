"""The error terms of an edge fit, one function each.

A ``*_covariance`` function returns (N, 5, 5) covariances of the affine form. An ``*_error`` function returns an error
mode: the (N, K) outward offsets, in pixels, by which one standard deviation of one cause displaces the sectors.
"""

from typing import NamedTuple

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, make_identity
from ellipsefit.backend.indexing import make_constant
from ellipsefit.edges.affine import SECTOR_ANGLES, SECTOR_COUNT, compute_sector_length, compute_semi_axes
from ellipsefit.edges.profiles import (
    MAX_SHIFT,
    PROJECTIONS,
    RIDGE_BIAS_FRACTION,
    ProfileFit,
    compute_curvature_bias,
    split_lack_of_fit,
)
from ellipsefit.edges.saturation import CensoredFit
from ellipsefit.fitting.adjustment import compute_variance_factor, estimate_irregularity_covariance, make_harmonics
from ellipsefit.geometry.uncertainty import RADIAL_DIRECTION

_IDENTITY, _RADIAL_COVARIANCE = np.eye(5), np.outer(RADIAL_DIRECTION, RADIAL_DIRECTION)
_NON_RADIAL_COVARIANCE = np.diag(1 - RADIAL_DIRECTION)
_PREVIOUS_SECTOR = np.roll(np.eye(SECTOR_COUNT, dtype=np.float32), 1, 1)

PROFILE_HALF_WIDTH = 3.5  # In units of blur_sigma, with the interpolation's footprint.
INTERPOLATION_STD = 0.002  # Pixels, measured on noise-free renderings.
_INTERPOLATION_COVARIANCE = INTERPOLATION_STD**2 * (_RADIAL_COVARIANCE + _NON_RADIAL_COVARIANCE)
_HARMONICS = make_harmonics(SECTOR_ANGLES).astype(np.float32)
HIGH_ORDER_BIAS = 0.05  # The error of the curvature bias, in blur_sigma per (blur_sigma * curvature)².
DISTORTION_GAIN = 25.0  # The relative error of the blur kernel's variance per unit of symmetric lack of fit.
SHADING_STD = 0.55  # Covers both orders of shading and blur, which lie 0.5 to either side of SHADING_SHIFT.
ASYMMETRY_GAIN = 18.0  # The shift, in blur_sigma per unit of asymmetry, of a Gaussian step under a power law.
# The asymmetry of an ideal step: per 1 / blur_sigma, and per (blur_sigma * curvature)².
ASYMMETRY_FLOOR, CURVATURE_ASYMMETRY = 0.001, 0.02
FILTER_VARIANCE, FILTER_DETECTION_BLUR = 0.5, 5.0  # Square pixels, and pixels.
MAX_SHADING_VARIATION = 0.2  # The amplitude's coefficient of variation that uneven illumination explains.
AMBIGUOUS_REJECTED_FRACTION = 0.25  # The fraction of rejected sectors at which a change of edge is fully plausible.
EDGE_SWITCH_GAIN = 1.5  # The standard error per RMS of the correlated residuals.
# The shift of a saturated step, in blur_sigma per unit of lack of fit, under a sharpening filter.
EXTRAPOLATION_GAIN = 200.0
SATURATED_CENTER_RATIO = 0.04  # The ratio of the center's error to the radial one, under even illumination.
SOFT_BLUR = 2.0  # Pixels of blur_sigma, from which the networks' own standard errors are too small.
SOFT_EDGE_STD = (0.15, 0.15, 0.5, 0.5, 0.1)  # Their additional standard errors, in units of blur_sigma.


class Solution(NamedTuple):
    """A converged least-squares fit of N ellipses to their sectors' edge positions."""

    affine: Array
    """(N, 5)"""
    blur_sigma: Array
    """(N,) in pixels."""
    curvature: Array
    """(N, K) per pixel."""
    shading: Array
    """(N, K) from `estimate_shading`."""
    weights: Array
    """(N, K) with 0 for outliers."""
    jacobian: Array
    """(N, 5, K) from `compute_sector_jacobian`."""
    response: Array
    """(N, 5, K) the change of the affine form per pixel of each sector's offset."""
    residuals: Array
    """(N, K) in pixels."""

    def compute_offsets_from(self, affine: Array) -> Array:
        """Compute how far (N, K) the fitted rims lie outside the nearby (N, 5) `affine`, in pixels."""
        return ((self.affine - affine)[..., None] * self.jacobian).sum(1)

    def compute_distance(self, affine: Array) -> Array:
        """Compute the RMS (N,) of `compute_offsets_from` over the used sectors."""
        return compute_weighted_mean(self.compute_offsets_from(affine) ** 2, self.weights) ** 0.5


def compute_weighted_mean(values: Array, weights: Array) -> Array:
    """Compute the weighted mean (N,) of each row of (N, K) `values`."""
    return (weights * values).sum(1) / (weights.sum(1) + 1e-30)


def compute_trace(covariance: Array) -> Array:
    """Compute the total variance (N,) of (N, 5, 5) covariances."""
    return (covariance * make_identity(5, covariance)).sum((1, 2))


def _compute_variation(values: Array, weights: Array) -> Array:
    """Compute the weighted coefficient of variation (N,) of each row of (N, K) `values`."""
    mean = compute_weighted_mean(values, weights)
    return compute_weighted_mean((values - mean[:, None]) ** 2, weights) ** 0.5 / (abs(mean) + 1e-15)


def _scale_matrix(variance: Array, matrix: np.ndarray) -> Array:
    """Multiply the constant 5x5 `matrix` by each (N,) `variance`."""
    return variance[:, None, None] * make_constant(matrix, variance)


def propagate_errors(solution: Solution, *errors: Array) -> Array:
    """Compute the covariance that independent (N, K) error modes give the affine form."""
    changes = solution.response @ get_namespace(solution.response).stack(errors, axis=2)
    return changes @ changes.mT


def compute_scatter_covariance(solution: Solution) -> Array:
    """Estimate the effect of noise from the scatter of the sectors about the ellipse, with Student's correction.

    Sectors share pixels where they are shorter than about a pixel, and where their profiles near the center.
    """
    weights, response = solution.weights, solution.response
    effective_count = weights.sum(1) ** 2 / ((weights * weights).sum(1) + 1e-30)
    variance = (weights * solution.residuals**2).sum(1) * compute_variance_factor((effective_count - 5).clip(1.0, None))
    depth = PROFILE_HALF_WIDTH * solution.blur_sigma / compute_semi_axes(solution.affine)[1].clip(1e-3, None)
    correlation = 1 + 1 / (compute_sector_length(solution.affine) ** 2 + 1e-6) + depth * depth
    return (variance * correlation)[:, None, None] * ((response / (weights[:, None] + 1e-30)) @ response.mT)


def compute_irregularity_covariance(solution: Solution) -> Array:
    """Estimate the effect of a rim's departure from an ellipse, from the harmonics in the residuals."""
    harmonics = make_constant(_HARMONICS, solution.weights)
    return estimate_irregularity_covariance(
        harmonics, solution.jacobian, solution.response, solution.weights, solution.residuals
    )


def compute_curvature_error(solution: Solution, is_ridge: Array, distortion: Array) -> Array:
    """Estimate the error of the curvature bias, which is proportional to the variance of the blur kernel.

    That variance is uncertain for a ridge, and for a kernel that the (N,) `distortion` shows not to be Gaussian. The
    bias also omits the terms of higher order in the curvature.
    """
    xp, blur_sigma = get_namespace(distortion), solution.blur_sigma[:, None]
    relative_std = (DISTORTION_GAIN * distortion).clip(None, 1.0)
    relative_std = xp.where(is_ridge, relative_std + (1 - RIDGE_BIAS_FRACTION) / RIDGE_BIAS_FRACTION, relative_std)
    bias = compute_curvature_bias(solution.blur_sigma, is_ridge, solution.curvature)
    bend = (blur_sigma * solution.curvature).clip(None, 2.0)
    return xp.hypot(bias * relative_std[:, None], HIGH_ORDER_BIAS * blur_sigma * bend * bend)


def compute_shading_error(solution: Solution) -> Array:
    """Estimate the error of the shading correction, which is proportional to ``blur_sigma² shading``."""
    return SHADING_STD * solution.blur_sigma[:, None] ** 2 * solution.shading


def compute_asymmetry_error(solution: Solution, asymmetry: Array) -> Array:
    """Estimate the shift that accompanies the (N,) `asymmetry` of a profile, as from a halo or a wrong tone curve."""
    bend = solution.blur_sigma * solution.curvature.mean(1)
    excess = (asymmetry - ASYMMETRY_FLOOR / solution.blur_sigma - CURVATURE_ASYMMETRY * bend * bend).clip(0.0, None)
    return (ASYMMETRY_GAIN * solution.blur_sigma * excess)[:, None] * get_namespace(bend).ones_like(solution.curvature)


def compute_filtering_error(solution: Solution, is_encoded: Array) -> Array:
    """Estimate the shift of a soft edge by in-camera filtering of gamma-encoded values, if (N,) `is_encoded`.

    A filter of variance v shifts the edge in proportion to ``v / blur_sigma``. On a sharper edge than
    `FILTER_DETECTION_BLUR`, it also changes the profile enough for `compute_asymmetry_error` to cover it.
    """
    blur_sigma = solution.blur_sigma
    error = is_encoded * FILTER_VARIANCE * blur_sigma**3 / (blur_sigma**4 + FILTER_DETECTION_BLUR**4)
    return error[:, None] * get_namespace(error).ones_like(solution.curvature)


def compute_edge_switch_covariance(solution: Solution, amplitude: Array) -> Array:
    """Estimate the effect of a fit that may pass from one physical edge to another along the rim.

    That is plausible if the (N, K) `amplitude` varies or sectors are rejected. Another choice of edges would move the
    ellipse by about the correlated part of the residuals, which is their autocovariance at a lag of one sector.
    """
    xp, weights, residuals = get_namespace(amplitude), solution.weights, solution.residuals
    variation = _compute_variation(amplitude, weights)
    rejected_fraction = 1 - xp.sign(weights).mean(1)
    plausibility = xp.maximum(variation / MAX_SHADING_VARIATION - 1, rejected_fraction / AMBIGUOUS_REJECTED_FRACTION)
    previous = (residuals * xp.sign(weights)) @ make_constant(_PREVIOUS_SECTOR, residuals)
    autocovariance = compute_weighted_mean(residuals * previous, weights).clip(0.0, None)
    return _scale_matrix((EDGE_SWITCH_GAIN * plausibility.clip(0.0, 1.0)) ** 2 * autocovariance, _IDENTITY)


def compute_gamma_covariance(solution: Solution, fit: ProfileFit, profiles: Array, alternatives: Array) -> Array:
    """Estimate the effect of an uncertain tone curve, from the shifts of the (N, S, K) `profiles` under another.

    `alternatives` are (N, 4) `IntensityBatch.gamma_alternatives`. A ridge is symmetric under any curve.
    """
    xp, parameters = get_namespace(profiles), alternatives[..., None]
    converted = (profiles.clip(0.0, None) + parameters[:, :1]) ** parameters[:, 1:2]
    terms = make_constant(PROJECTIONS[0, 1:3], profiles) @ converted
    shift = (terms[:, 1] * terms[:, 0] / (terms[:, 0] ** 2 + 1e-30) - fit.shift).clip(-MAX_SHIFT, MAX_SHIFT)
    offsets = shift * xp.where(fit.is_ridge, 0.0, alternatives[:, 2] * solution.blur_sigma)[:, None]
    change = (solution.response @ offsets[..., None])[..., 0]
    # The common growth is a separate mode, so that constraining the shape to a circle does not shrink it.
    growth = change[:, 2:4].mean(1)[:, None] * make_constant(RADIAL_DIRECTION, profiles)
    modes = xp.stack([growth, change - growth], axis=2)
    return modes @ modes.mT


def compute_extrapolation_std(blur_sigma: Array, lack_of_fit: Array) -> Array:
    """Estimate the radial error (N,) of extrapolating a saturated step with some `lack_of_fit`, up to blur_sigma."""
    return blur_sigma * (EXTRAPOLATION_GAIN * lack_of_fit).clip(None, 1.0)


def compute_saturation_covariance(
    solution: Solution, blur_sigma: Array, extrapolation_std: Array, ambiguity: Array, gamma_weight: Array
) -> Array:
    """Sum the photometric error terms of saturated steps with the apparent (N,) `blur_sigma`.

    `ambiguity` holds the (N, 5) variances of a correction that was not applied; they count up to half the blur. The
    tone curve decides the saturated part of the amplitude, so an alternative one moves the edge by about blur_sigma.
    Where the amplitude varies along the rim, so does its saturated fraction, and a radial error moves the center too.
    """
    xp = get_namespace(blur_sigma)
    ambiguity = xp.minimum(ambiguity, (blur_sigma[:, None] / 2) ** 2)
    radial_variance = extrapolation_std**2 + ambiguity[:, 2:4].mean(1) + (gamma_weight * blur_sigma) ** 2
    shading = xp.sqrt(compute_weighted_mean(solution.shading**2, solution.weights))
    center_ratio = (SATURATED_CENTER_RATIO + shading * compute_semi_axes(solution.affine)[0]).clip(None, 1.0)
    center_variance = center_ratio**2 * (extrapolation_std**2 + (gamma_weight * blur_sigma) ** 2)
    non_radial = (center_variance[:, None] + ambiguity)[..., None] * make_constant(_NON_RADIAL_COVARIANCE, blur_sigma)
    return _scale_matrix(radial_variance, _RADIAL_COVARIANCE) + non_radial


def _compute_statistical_covariance(solution: Solution) -> Array:
    """Sum the error terms that every fit has."""
    interpolation = make_constant(_INTERPOLATION_COVARIANCE, solution.affine)
    return compute_scatter_covariance(solution) + compute_irregularity_covariance(solution) + interpolation


def compute_plain_covariances(
    solution: Solution, fit: ProfileFit, profiles: Array, gamma_alternatives: Array
) -> tuple[Array, Array]:
    """Sum `EdgeFit.covariance` and `EdgeFit.photometric_covariance` for a fit that ignores saturation."""
    asymmetry, distortion = split_lack_of_fit(fit)
    errors = compute_curvature_error(solution, fit.is_ridge, distortion), compute_shading_error(solution)
    covariance = _compute_statistical_covariance(solution) + propagate_errors(solution, *errors)
    photometric = propagate_errors(
        solution,
        compute_asymmetry_error(solution, asymmetry),
        compute_filtering_error(solution, gamma_alternatives[:, 3]),
    )
    return (
        covariance + compute_edge_switch_covariance(solution, fit.amplitude),
        photometric + compute_gamma_covariance(solution, fit, profiles, gamma_alternatives),
    )


def compute_censored_covariance(solution: Solution, censored: CensoredFit, previous_affine: Array) -> Array:
    """Sum `EdgeFit.covariance` for a fit of unsaturated pixels. It may converge slowly, so its last step counts."""
    return _compute_statistical_covariance(solution) + propagate_errors(
        solution,
        censored.shift_error * solution.blur_sigma[:, None],
        solution.compute_offsets_from(previous_affine),
        compute_curvature_error(solution, censored.profiles.is_ridge, censored.lack_of_fit),
        compute_shading_error(solution),
    )


def compute_label_covariance(mean_radius: Array, label_error: tuple[float, ...]) -> Array:
    """Compute the covariance of the unknowns by which labels differ from the fit. It grows with the (N,) radius."""
    return _scale_matrix(mean_radius, np.diag(np.square(label_error)))


def compute_soft_edge_covariance(blur_sigma: Array) -> Array:
    """Estimate the covariance of the unknowns to add to a network's ellipse on a soft edge that could not be fitted."""
    variance = get_namespace(blur_sigma).where(blur_sigma > SOFT_BLUR, blur_sigma * blur_sigma, 0.0)
    return _scale_matrix(variance, np.diag(np.square(SOFT_EDGE_STD)))
