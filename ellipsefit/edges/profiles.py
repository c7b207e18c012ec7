"""The 1-D model of an edge: templates of blurred steps and ridges, and their fit to each sector's profile.

A profile is sampled at fixed multiples of blur_sigma, the blur's standard deviation. To first order it is a level,
plus an amplitude times a template, plus the template's derivatives times a shift and a widening. One projection
per template therefore solves all four by least squares, with each sector's own level and amplitude.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, solve_spd, unstack_columns
from ellipsefit.backend.indexing import make_constant, may_have_any
from ellipsefit.edges.affine import SECTOR_DISTANCES, RimFrame, compute_semi_axes
from ellipsefit.edges.sampling import IntensityBatch, is_inside_planes, make_ray_points, sample_intensity

PROFILE_OFFSETS = np.linspace(-3, 3, 11, dtype=np.float32)  # Outward, in units of blur_sigma.
SAMPLE_COUNT = len(PROFILE_OFFSETS)
BORDER_MARGIN = 2.5  # In units of blur_sigma: the minimum distance of a profile's center from the image border.
# The searched templates, in units of blur_sigma. They lie within the linear range of their neighbors.
TEMPLATE_SCALES, TEMPLATE_CENTERS = (1.0, 0.5, 0.7, 1.4, 2.0, 2.8), (0.0, -0.7, 0.7, -1.4, 1.4)
# The flank of a soft ridge resembles a step, whose blur is 0.6 times the ridge's and whose center is 2.1 blurs from it.
FLANK_TEMPLATES = [(1, side * 2.1, scale) for side in (-1, 1) for scale in (1.4, 1.7)]
MAX_SHIFT, MAX_WIDENING = 1.5, 0.6  # The linear range, in units of the template's scale and in its logarithm.

# A sector is rejected if its edge is faint, has another shape, or has another blur, such as a shadow's.
STRONG_QUANTILE, MIN_AMPLITUDE_RATIO = 0.8, 0.25  # The minimum amplitude is a ratio of this quantile of the rim's.
MIN_CONTRAST = 1e-5  # Amplitude per level. Less is float32 rounding.
NOISE_QUANTILE = 0.2  # Of the sectors' residuals: low enough to measure noise alone on a mostly occluded rim.
RESIDUAL_NOISE_FACTOR, RESIDUAL_FLOOR = 3.5, 0.01  # The largest residual with full weight: per noise, and at none.
MAX_EXCESS_RESIDUAL = 0.04  # Beyond that, per amplitude. Interlaced video leaves this much on horizontal edges.
WIDENING_NOISE_FACTOR, WIDENING_FLOOR = 15.0, 0.35  # The largest deviation from the median widening, likewise.

CURVATURE_BIAS_ROLLOFF = 0.35  # Fitted to the vertices of blurred ellipses with blur_sigma * curvature up to 0.75.
RIDGE_BIAS_FRACTION = 0.5  # A thin ring that was blurred has the full curvature bias, and a soft ring has none.
SHADING_GATE = 3.0  # Multiple of the amplitude gradient's expected noise energy that is not counted as shading.


def evaluate_step(t: Array) -> tuple[Array, Array]:
    """Evaluate the standard normal CDF minus 1/2, to 6e-5, and the PDF, at `t`."""
    xp, square = get_namespace(t), (t * t).clip(None, 36.0)
    argument = t * (0.797505 + square * (0.037006 - 0.00035152 * square))
    return 0.5 * xp.tanh(argument), xp.exp(-0.5 * square) / math.sqrt(math.tau)


def _make_basis(is_ridge: float, center: float, scale: float) -> np.ndarray:
    """Make the (S, 4 or 5) columns: level, template, shift, widening and, for a ridge, the background's slope."""
    t = (PROFILE_OFFSETS.astype(float) - center) / scale
    if is_ridge:
        ridge = np.exp(-t * t / 2)
        return np.stack([t**0, ridge, t * ridge, t * t * ridge, t], 1)
    step, slope = evaluate_step(t)
    return np.stack([t**0, step, -slope, -t * slope], 1)


def _make_projection(basis: np.ndarray) -> np.ndarray:
    """Make the (4 + S, S) matrix that maps a profile to the first four coefficients and to the residuals."""
    inverse = np.linalg.pinv(basis)
    return np.concatenate([inverse[:4], np.eye(SAMPLE_COUNT) - basis @ inverse])


def _make_matched_filter(basis: np.ndarray) -> np.ndarray:
    """Make the (S * S,) quadratic form that gives the energy of a profile along the zero-mean template."""
    template = basis[:, 1] - basis[:, 1].mean()
    return np.outer(template, template).ravel() / (template @ template)


# Rows of (is_ridge, center, scale). The centered templates of scale 1 come first, so `is_ridge` is their index.
_GRID = itertools.product(TEMPLATE_SCALES, TEMPLATE_CENTERS, (0, 1))
TEMPLATES = np.array([*(row[::-1] for row in _GRID), *FLANK_TEMPLATES], np.float32)
_BASES = [_make_basis(*template) for template in TEMPLATES.tolist()]
PROJECTIONS = np.array([_make_projection(basis) for basis in _BASES], np.float32)
_MATCHED_FILTERS = np.array([_make_matched_filter(basis) for basis in _BASES], np.float32).T.copy()
_RIDGE_DISTANCES = np.where(TEMPLATES[:, 0], abs(TEMPLATES[:, 1]), np.float32(-np.inf))
_CENTERING = (np.eye(SAMPLE_COUNT) - 1 / SAMPLE_COUNT).astype(np.float32)
_REVERSAL = np.eye(SAMPLE_COUNT, dtype=np.float32)[::-1].copy()
_NEIGHBORS, _SECOND_NEIGHBORS = (np.asarray(distance >= SECTOR_DISTANCES, np.float32) for distance in (1, 2))
_SLOPE_AMPLITUDE = float(PROJECTIONS[0, 1] @ PROFILE_OFFSETS)  # The apparent step of a slope of 1 per blur_sigma.
# The apparent shift of a step whose amplitude grows by 100% per blur_sigma is 1 less if the shading precedes the blur
# than if it follows it. An image does not show which, so this is the mean of both.
SHADING_SHIFT = float(PROJECTIONS[0, 2] @ (PROFILE_OFFSETS * evaluate_step(PROFILE_OFFSETS)[0])) - 0.5


class ProfileFit(NamedTuple):
    """The profile model of N rims."""

    is_ridge: Array
    """(N,)"""
    level: Array
    """(N, K) the intensity at the middle of a step, or beside a ridge."""
    amplitude: Array
    """(N, K) the outer intensity minus the inner one, or the height of a ridge."""
    shift: Array
    """(N, K) the outward offset of the edge, in units of blur_sigma."""
    weights: Array
    """(N, K) from 0, for a rejected sector, to 1."""
    blur_ratio: Array
    """(N,) the fitted blur_sigma divided by the one that was sampled with."""
    noise: Array
    """(N,) the RMS residual of a typical sector, per amplitude."""
    residual: Array
    """(N, S) the residual of the rim's mean profile, per amplitude."""


def compute_curvature_bias(blur_sigma: Array, is_ridge: Array, curvature: Array) -> Array:
    """Compute how far (N, K) blur displaces a curved edge inwards, in pixels: ``blur_sigma² curvature / 2``.

    This is the mean curvature flow of the heat equation, reduced where the blur nears the radius of curvature.
    """
    bend = blur_sigma[:, None] * curvature
    factor = get_namespace(curvature).where(is_ridge, blur_sigma * (RIDGE_BIAS_FRACTION / 2), blur_sigma / 2)
    return factor[:, None] * bend / (1 + CURVATURE_BIAS_ROLLOFF * bend * bend)


def sample_profiles(
    images: IntensityBatch, image_index: Array, blur_sigma: Array, is_ridge: Array, frame: RimFrame
) -> Array:
    """Sample (N, S, K) profiles at `PROFILE_OFFSETS` about the position where the blurred edge should appear."""
    offsets = (blur_sigma[:, None] * make_constant(PROFILE_OFFSETS, blur_sigma))[..., None]
    bias = compute_curvature_bias(blur_sigma, is_ridge, frame.curvature)
    return sample_intensity(images, image_index, *make_ray_points(frame, offsets - bias[:, None]))


def mask_missing_profiles(
    images: IntensityBatch, blur_sigma: Array, frame: RimFrame, profiles: Array
) -> tuple[Array, Array]:
    """Zero the (N, S, K) `profiles` that have NaN or near the border. Returns them, and the (N, K) mask of the rest."""
    xp, margin = get_namespace(profiles), BORDER_MARGIN * blur_sigma[:, None]
    is_present = is_inside_planes(images, frame.points[:, 0], frame.points[:, 1], margin) & xp.isfinite(profiles.sum(1))
    return xp.where(is_present[:, None], profiles, 0.0) if may_have_any(~is_present) else profiles, is_present


def select_template(profiles: Array, max_ridge_distance: Array) -> Array:
    """Select the index (N,) of the template that explains the most energy of (N, S, K) `profiles`, of either sign.

    Only ridges centered within (N,) `max_ridge_distance`, in units of blur_sigma, compete with the steps.
    """
    xp = get_namespace(profiles)
    centered = make_constant(_CENTERING, profiles) @ profiles
    energy = (centered * centered).sum(1)
    weights = 1 / (energy + energy.mean(1)[:, None] + 1e-30)  # Keeps a few strong sectors from deciding.
    scatter = (centered * weights[:, None]) @ centered.mT
    scores = scatter.reshape(-1, SAMPLE_COUNT**2) @ make_constant(_MATCHED_FILTERS, profiles)
    is_allowed = make_constant(_RIDGE_DISTANCES, profiles) <= max_ridge_distance[:, None]
    return xp.argmax(xp.where(is_allowed, scores, -1.0), axis=1)


def project_profiles(profiles: Array, template_index: Array) -> Array:
    """Project (N, S, K) `profiles` on their templates, into (N, 4 + S, K) coefficients and residuals.

    The coefficients are the level, the amplitude, and the amplitude times the shift and times the widening.
    """
    return make_constant(PROJECTIONS, profiles)[template_index] @ profiles


def _compute_quantile(values: Array, quantile: float) -> Array:
    """Compute a quantile (N, 1) of each row of (N, K) `values`."""
    index = int(quantile * values.shape[1])
    return get_namespace(values).sort(values, axis=1)[:, index : index + 1]


def compute_masked_median(values: Array, mask: Array) -> Array:
    """Compute the median (N, 1) of the (N, K) `values` in `mask`. It is 1e9 for an empty row."""
    xp = get_namespace(values)
    return xp.take_along_axis(xp.sort(xp.where(mask, values, 1e9), axis=1), mask.sum(1)[:, None] // 2, axis=1)


def _find_occluded_sectors(is_valid: Array, is_clean: Array) -> Array:
    """Find the sectors (N, K) in and next to three that are not clean, of which at least one is invalid.

    The occluder's own edge reaches into the profiles beside it.
    """
    xp, neighbors = get_namespace(is_valid), make_constant(_NEIGHBORS, is_valid)
    valid_count, clean_count = (xp.astype(mask, xp.float32) @ neighbors for mask in (is_valid, is_valid & is_clean))
    is_run_center = xp.astype((clean_count == 0) & (valid_count < 3), xp.float32)
    return is_run_center @ make_constant(_SECOND_NEIGHBORS, is_valid) > 0


def fit_profiles(profiles: Array, template_index: Array, detect_occlusions: bool) -> ProfileFit:
    """Fit each rim's template to its (N, S, K) `profiles`, and weight the sectors. A constant profile gets weight 0.

    `detect_occlusions` also rejects the sectors with an unusual blur and those beside an occlusion. It requires a
    template that is already near the edge's blur.
    """
    xp = get_namespace(profiles)
    terms = project_profiles(profiles, template_index)
    level, amplitude, residuals = terms[:, 0], terms[:, 1], terms[:, 4:]
    magnitude = abs(amplitude) + 1e-15
    reciprocal = amplitude / (magnitude * magnitude)
    shift, widening = terms[:, 2] * reciprocal, terms[:, 3] * reciprocal
    residual_rms = xp.sqrt((residuals * residuals).sum(1) / SAMPLE_COUNT) / magnitude

    amplitude_ratio = (magnitude / _compute_quantile(magnitude, STRONG_QUANTILE)).clip(None, 1.0)
    is_valid = (abs(amplitude) > MIN_CONTRAST * abs(level)) & (amplitude_ratio > MIN_AMPLITUDE_RATIO)
    is_valid = is_valid & (abs(shift) < MAX_SHIFT)
    noise = _compute_quantile(xp.where(is_valid, residual_rms, 1.0), NOISE_QUANTILE)
    tolerance = RESIDUAL_NOISE_FACTOR * noise + RESIDUAL_FLOOR
    is_valid = is_valid & (residual_rms < tolerance + MAX_EXCESS_RESIDUAL)
    if detect_occlusions:
        deviation = abs(widening - compute_masked_median(widening, is_valid))
        is_valid = is_valid & (deviation < WIDENING_NOISE_FACTOR * noise + WIDENING_FLOOR)
        is_valid = is_valid & ~_find_occluded_sectors(is_valid, residual_rms < tolerance)
    valid = xp.astype(is_valid, xp.float32)
    quality = valid * (tolerance / xp.maximum(residual_rms, tolerance)) ** 2

    # Weighted by their amplitudes, the sectors add up to the least-squares mean profile.
    pooling = quality * amplitude
    pooled = (terms @ pooling[..., None])[..., 0] / ((pooling * amplitude).sum(1)[:, None] + 1e-30)
    is_ridge, center, scale = unstack_columns(make_constant(TEMPLATES, profiles)[template_index])
    blur_ratio = scale * xp.exp(pooled[:, 3].clip(-MAX_WIDENING, MAX_WIDENING))
    return ProfileFit(
        is_ridge=is_ridge > 0,
        level=level,
        amplitude=amplitude,
        shift=center[:, None] + blur_ratio[:, None] * shift * valid,  # The projection measures it in the true blur.
        weights=quality * amplitude_ratio * amplitude_ratio,
        blur_ratio=blur_ratio,
        noise=noise[:, 0],
        residual=pooled[:, 4:],
    )


def compute_lack_of_fit(fit: ProfileFit, residual: Array) -> Array:
    """Compute the RMS (N,) of the mean profile's (N, S) `residual`, less twice the variance that noise gives it."""
    excess = (residual * residual).mean(1) - 2 * fit.noise * fit.noise / (fit.weights.sum(1) + 1e-6)
    return get_namespace(residual).sqrt(excess.clip(0.0, None))


def split_lack_of_fit(fit: ProfileFit) -> tuple[Array, Array]:
    """Split the lack of fit (N,) into the asymmetry, which displaces an edge, and the distortion, which does not."""
    mirrored = fit.residual @ make_constant(_REVERSAL, fit.residual)
    mirrored = get_namespace(mirrored).where(fit.is_ridge[:, None], mirrored, -mirrored)
    asymmetric, symmetric = (fit.residual - mirrored) / 2, (fit.residual + mirrored) / 2
    return compute_lack_of_fit(fit, asymmetric), compute_lack_of_fit(fit, symmetric)


def estimate_shading(affine: Array, blur_sigma: Array, frame: RimFrame, fit: ProfileFit) -> Array:
    """Estimate the relative growth (N, K) of a step's amplitude per pixel outwards, by fitting a plane to it."""
    xp, minor_axis = get_namespace(affine), compute_semi_axes(affine)[1][:, None]
    positions = (frame.points - affine[:, :2, None]) / minor_axis[..., None]
    design = xp.concat([positions, xp.ones_like(positions[:, :1])], axis=1)
    valid = xp.astype((fit.weights > 0) & ~fit.is_ridge[:, None], xp.float32)
    weighted = design * valid[:, None]
    # The penalty on the slopes keeps a short arc's gradient along the arc.
    response = solve_spd(weighted @ design.mT + make_constant(np.diag([0.1, 0.1, 1e-5]), affine), weighted)

    level_slope = ((response[:, :2] @ fit.level[..., None]) * frame.normals).sum(1) / minor_axis
    magnitude = abs(fit.amplitude - _SLOPE_AMPLITUDE * blur_sigma[:, None] * level_slope)
    plane = response @ magnitude[..., None]
    fitted = (design * plane).sum(1)

    # A gradient within the noise of the amplitudes would only add that noise to the center: shrink it towards 0.
    variance = (valid * (magnitude - fitted) ** 2).sum(1) / (valid.sum(1) - 3).clip(1.0, None)
    chance = SHADING_GATE * variance * (response[:, :2] ** 2).sum((1, 2))
    shrinkage = (1 - chance / ((plane[:, :2] ** 2).sum((1, 2)) + 1e-30)).clip(0.0, None)
    growth = (plane[:, :2] * frame.normals).sum(1) / fitted.clip(1e-15, None)
    return valid * shrinkage[:, None] * growth.clip(-1.0, 1.0) / minor_axis
