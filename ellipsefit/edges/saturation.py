"""The profile model of a step whose intensity runs beyond the image's range.

A saturated step resembles a sharper one at another position. Its unsaturated part still determines its amplitude, so
the model of `profiles` is fitted to that part alone. Interpolation would mix saturated pixels into their neighbors, so
each sample is moved to the nearest pixel center, and the model is evaluated there.
"""

from typing import NamedTuple

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, stack_columns
from ellipsefit.backend.indexing import make_constant, sum_by_group
from ellipsefit.edges.affine import SECTOR_DISTANCES, compute_rim_frame
from ellipsefit.edges.profiles import ProfileFit, compute_curvature_bias, evaluate_step
from ellipsefit.edges.sampling import (
    IntensityBatch,
    count_sector_rays,
    is_inside_planes,
    make_ray_points,
    make_sector_rays,
    sample_intensity,
)

MIN_SATURATED_FRACTION = 0.15  # Of a rim's valid sectors, from which a limit applies to it.
CENSORED_OFFSETS = np.linspace(-4.5, 4.5, 15, dtype=np.float32)  # Units of blur_sigma. They span a sharpening halo.
MIN_SAMPLING_BLUR = 0.7  # Pixels. The offsets of a sharper edge would not reach past its first pixels.
RAY_SPACING, MAX_SECTOR_RAYS = 1.0, 8  # Pixels, and a count.
# Pixels within a guard band of a limit are often saturated by noise. Its width, per noise, and per amplitude:
GUARD_NOISE_FACTOR, GUARD_RANGE = 2.5, (0.01, 0.1)
CLEAR_GUARD_COUNT = 3  # A pixel this many guard bands from the limits is used even if the model predicts saturation.
MAX_SHIFT, MAX_WIDENING = 1.0, 0.4  # Per iteration, in units of blur_sigma and in its logarithm.
CHANCE_FACTOR = 1.3  # Multiple of the mean profile's expected noise variance that is not counted as lack of fit.
HIDDEN_LACK_OF_FIT_RATIO = 0.15  # The lack of fit that is assumed to be hidden in that noise, per its RMS.
_DAMPING = np.diag([1e-6, 1e-6, 1e-5, 1e-5, 0]).astype(np.float32)[..., None]
_SMOOTHING = (SECTOR_DISTANCES <= 3).astype(np.float32)


class CensoredFit(NamedTuple):
    """The fit of N saturated steps."""

    profiles: ProfileFit
    lack_of_fit: Array
    """(N,) the RMS residual of the mean profile beyond its noise, per unsaturated amplitude."""
    shift_error: Array
    """(N, K) the change of the shifts for one standard error of the blur, which all sectors share."""


class Censoring(NamedTuple):
    """The usable intensities and sectors of N saturated steps."""

    limits: Array
    """(N, 2) the lower and the upper limit; infinite where the rim does not reach one."""
    amplitude: Array
    """(N,) the mean magnitude of the unsaturated part of the step."""
    valid: Array
    """(N, K) 1 for the sectors that the plain fit used, and 0 for the others."""


def find_censoring(limits: Array, fit: ProfileFit, weights: Array) -> Censoring:
    """Find which of the (N, 2) saturation `limits` the plateaus of `fit` reach, given its (N, K) `weights`."""
    xp, level = get_namespace(weights), fit.level
    valid = xp.astype(weights > 0, xp.float32)
    valid_count, half_step = valid.sum(1), abs(fit.amplitude) / 2
    low_count = xp.where(level - half_step <= limits[:, :1], valid, 0.0).sum(1)
    high_count = xp.where(level + half_step >= limits[:, 1:], valid, 0.0).sum(1)
    is_reached = stack_columns(low_count, high_count) > MIN_SATURATED_FRACTION * valid_count[:, None]
    limits = xp.where(is_reached, limits, make_constant([-np.inf, np.inf], level))
    return Censoring(limits, 2 * (half_step * valid).sum(1) / valid_count.clip(1.0, None), valid)


def _sample_pixels(
    images: IntensityBatch, image_index: Array, affine: Array, blur_sigma: Array, directions: Array
) -> tuple[Array, Array]:
    """Read the (M, S, K) pixels nearest to the rays, NaN outside the image, and their offsets per blur_sigma."""
    xp, frame = get_namespace(affine), compute_rim_frame(affine, directions)
    offsets = (blur_sigma.clip(MIN_SAMPLING_BLUR, None)[:, None] * make_constant(CENSORED_OFFSETS, affine))[..., None]
    x, y = make_ray_points(
        frame, offsets - compute_curvature_bias(blur_sigma, blur_sigma < 0, frame.curvature)[:, None]
    )
    pixel_x, pixel_y = xp.round(x), xp.round(y)
    dx, dy, normal_x, normal_y = pixel_x - x, pixel_y - y, frame.normals[:, :1], frame.normals[:, 1:]
    sagitta = (dx * normal_y - dy * normal_x) ** 2 * (frame.curvature[:, None] / 2)
    values = sample_intensity(images, image_index, pixel_x, pixel_y)
    values = xp.where(is_inside_planes(images, pixel_x, pixel_y), values, np.nan)
    return values, (offsets + dx * normal_x + dy * normal_y + sagitta) / blur_sigma[:, None, None]


def _eliminate_unknown(system: Array) -> tuple[Array, Array]:
    """Eliminate the first unknown of (N, D, D, K) augmented normal equations.

    Returns the Schur complement (N, D - 1, D - 1, K), and the pivot row (N, D - 1, K) for back-substitution.
    """
    row = system[:, :1, 1:] / system[:, :1, :1].clip(1e-7, None)
    return system[:, 1:, 1:] - system[:, 1:, :1] * row, row[:, 0]


def _analyze_residuals(rim_index: Array, residuals: Array, used: Array, polarity: Array) -> tuple[Array, Array, Array]:
    """Compute the noise (N,), the lack of fit (N,) and the mean profile (N, S) of the `used` (M, S, K) `residuals`.

    `polarity` (N, K) is the sign of each sector's step, or 0 if it is invalid.
    """
    xp, rim_count = get_namespace(residuals), polarity.shape[0]
    counts = sum_by_group(rim_index, used.sum(2), rim_count) + 1e-6
    freedom = (counts.sum(1) - 3 * abs(polarity).sum(1)).clip(1.0, None)
    noise = xp.sqrt(sum_by_group(rim_index, (residuals * residuals).sum((1, 2)), rim_count) / freedom)
    sector_sums = sum_by_group(rim_index, residuals, rim_count) * polarity[:, None]
    sums = sector_sums.sum(2)
    energy, chance = (sums * sums / counts).sum(1), ((sector_sums * sector_sums).sum(2) / counts).sum(1)
    excess = (energy - CHANCE_FACTOR * chance).clip(0.0, None) + HIDDEN_LACK_OF_FIT_RATIO**2 * chance
    return noise, xp.sqrt(excess / counts.sum(1)), sums / counts


def fit_censored_profiles(
    images: IntensityBatch,
    image_index: Array,
    affine: Array,
    blur_sigma: Array,
    censoring: Censoring,
    previous: ProfileFit,
) -> CensoredFit:
    """Fit each sector's level, amplitude and shift, and each rim's widening, to the unsaturated pixels.

    `blur_sigma` (N,) excludes the blur of interpolation. The `previous` fit predicts which pixels are saturated:
    selecting them by their own noisy values would bias the result.
    """
    xp, rim_count, unit = get_namespace(affine), affine.shape[0], censoring.amplitude[:, None]
    rim_index, directions = make_sector_rays(count_sector_rays(affine, RAY_SPACING, MAX_SECTOR_RAYS))
    values, t = _sample_pixels(images, image_index[rim_index], affine[rim_index], blur_sigma[rim_index], directions)
    step, slope = evaluate_step(t)

    guard = ((GUARD_NOISE_FACTOR * previous.noise).clip(*GUARD_RANGE)[:, None] * unit)[rim_index][..., None]
    limits = censoring.limits[rim_index][..., None]
    low, high, level = limits[:, :1], limits[:, 1:], previous.level[rim_index][:, None]
    predicted = level + previous.amplitude[rim_index][:, None] * step
    is_used = xp.minimum(predicted - low, high - predicted) > guard
    is_used = (is_used | (xp.minimum(values - low, high - values) > CLEAR_GUARD_COUNT * guard)) & xp.isfinite(values)
    used = xp.where(is_used, censoring.valid[rim_index][:, None], 0.0)
    values = xp.where(used > 0, (values - level) / unit[rim_index][..., None], 0.0)

    # Per-sector normal equations in (level, amplitude, amplitude * shift, amplitude * widening), with the right side.
    columns = xp.stack([used, used * step, -used * slope, -used * t * slope, values], axis=1)
    by_sector = xp.permute_dims(columns, (0, 3, 1, 2))
    system = xp.permute_dims(sum_by_group(rim_index, by_sector @ by_sector.mT, rim_count), (0, 2, 3, 1))
    system, level_row = _eliminate_unknown(system + make_constant(_DAMPING, affine))
    system, amplitude_row = _eliminate_unknown(system)
    shift_information = system[:, 0, 0].clip(0.0, None)
    system, shift_row = _eliminate_unknown(system)

    # A sector's amplitude shares its noise with the shift, so their ratio uses the mean over the neighboring sectors.
    smoothing = make_constant(_SMOOTHING, affine)
    magnitude = (abs(previous.amplitude) * censoring.valid) @ smoothing / (censoring.valid @ smoothing + 1e-6)
    gain = xp.sign(previous.amplitude) * magnitude / unit
    scores, informations = gain * system[:, 0, 1], gain * gain * system[:, 0, 0].clip(0.0, None)
    information = informations.sum(1) + 1e-12
    widening = scores.sum(1) / information
    # The sandwich estimate over the sectors allows for pixels that were read twice, and for correlated noise.
    widening_std = xp.sqrt(((scores - widening[:, None] * informations) ** 2).sum(1)) / information
    widening = widening.clip(-MAX_WIDENING, MAX_WIDENING)

    widening_term = gain * widening[:, None]
    shift_term = shift_row[:, 1] - shift_row[:, 0] * widening_term
    amplitude = amplitude_row[:, 2] - amplitude_row[:, 0] * shift_term - amplitude_row[:, 1] * widening_term
    terms = xp.stack([amplitude, shift_term, widening_term], axis=1)
    level_change = level_row[:, 3] - (level_row[:, :3] * terms).sum(1)
    terms = xp.concat([level_change[:, None], terms], axis=1)

    residuals = values - (columns[:, :4] * terms[rim_index][:, :, None]).sum(1)
    noise, lack_of_fit, mean_residual = _analyze_residuals(rim_index, residuals, used, xp.sign(gain) * censoring.valid)

    weights = shift_information * gain * gain * censoring.valid
    profiles = ProfileFit(
        is_ridge=previous.is_ridge,
        level=previous.level + level_change * unit,
        amplitude=amplitude * unit,
        shift=(shift_term * gain / (gain * gain + 1e-12)).clip(-MAX_SHIFT, MAX_SHIFT),
        weights=weights / (xp.max(weights, axis=1)[:, None] + 1e-30),
        blur_ratio=xp.exp(widening),
        noise=noise,
        residual=mean_residual,
    )
    return CensoredFit(profiles, lack_of_fit, shift_row[:, 0] * widening_std[:, None])
