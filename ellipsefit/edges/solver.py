"""The batched Gauss-Newton fit of a blurred edge to whole rims.

Each iteration samples a profile across every sector of a rim, fits the profile model, and moves the ellipse by the
sectors' shifts and the blur by their common widening.

1. Up to three coarse iterations read one ray per sector, and choose among step and ridge templates.
2. One dense iteration reads every pixel near the rim, rejects outlying sectors, and estimates the covariance.
3. Steps that reach a saturation limit iterate further on their unsaturated pixels.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, invert_spd, make_identity, solve_spd
from ellipsefit.backend.indexing import (
    make_constant,
    map_row_blocks,
    may_have_any,
    replace_rows,
    sum_by_group,
    take_rows,
)
from ellipsefit.edges.affine import (
    RimFrame,
    compute_determinant,
    compute_rim_frame,
    compute_sector_jacobian,
    compute_semi_axes,
    params_to_affine,
)
from ellipsefit.edges.profiles import (
    SHADING_SHIFT,
    ProfileFit,
    compute_curvature_bias,
    compute_lack_of_fit,
    compute_masked_median,
    estimate_shading,
    fit_profiles,
    mask_missing_profiles,
    sample_profiles,
    select_template,
)
from ellipsefit.edges.sampling import (
    IntensityBatch,
    count_sector_rays,
    make_sector_rays,
)
from ellipsefit.edges.saturation import Censoring, find_censoring, fit_censored_profiles
from ellipsefit.edges.status import (
    COARSE_SLACK,
    MAX_COARSE_SCATTER,
    MAX_RELATIVE_ERROR,
    OK,
    check_convergence,
    check_coverage,
    check_displacement,
    check_precision,
    check_profile,
    check_resolution,
)
from ellipsefit.edges.uncertainty import (
    Solution,
    compute_censored_covariance,
    compute_extrapolation_std,
    compute_plain_covariances,
    compute_saturation_covariance,
    compute_trace,
    compute_weighted_mean,
)

COARSE_ITERATIONS, CENSORED_ITERATIONS = 3, 5
COARSE_TOLERANCE = 0.15  # In units of blur_sigma: the step of the rim and of the blur that ends the coarse iterations.
BLOCK_SIZE = 256  # Ellipses whose samples fit a CPU's cache.
RAY_SPACING, MAX_SECTOR_RAYS = 1.2, 16  # Of the dense iteration: pixels along the rim, and a count.
RIDGE_CLEARANCE = 1.5  # In units of blur_sigma: how far short of half the minor semi-axis the search for ridges ends.

INITIAL_BLUR, INITIAL_BLUR_RATIO = 1.1, 0.005  # In pixels and per mean radius: the typical error of an initial rim.
PIXEL_VARIANCE, INTERPOLATION_VARIANCE = 1 / 12, 1 / 6  # Square pixels of blur from a pixel's area, and from sampling.
MIN_BLUR, MAX_BLUR = (PIXEL_VARIANCE + INTERPOLATION_VARIANCE) ** 0.5, 24.0  # Pixels.
CAUCHY_SCALE = 0.5  # In units of blur_sigma: the deviation at which a coarse iteration halves a sector's weight.
OUTLIER_FACTOR, OUTLIER_FLOOR = 6.0, 0.02  # The largest residual of an inlier: per median residual, plus pixels.
DAMPING = 1e-6 * np.eye(5, dtype=np.float32)  # Keeps the normal equations regular when few sectors are valid.
# The censored fit replaces the plain fit if they differ by these multiples of its two errors, added in quadrature.
SIGNIFICANCE, MIN_CORRECTION_RATIO = 3.0, 0.5  # Of the standard error, and of `compute_extrapolation_std`.


class Estimate(NamedTuple):
    """The solver's state for N ellipses."""

    image_index: Array
    affine: Array
    """(N, 5)"""
    blur_sigma: Array
    """(N,) in pixels."""
    is_ridge: Array
    status: Array
    needs_search: Array
    """(N,) whether the last coarse iteration was valid, and changed the estimate enough to warrant another."""


class EdgeFit(NamedTuple):
    """The edge model of N ellipses. Unless the status is OK, the fields are only the last estimates."""

    status: Array
    """(N,) `FitStatus` values."""
    affine: Array
    """(N, 5)"""
    apparent_affine: Array
    """(N, 5) where the edge appears to be. It differs from `affine` if the edge is saturated."""
    blur_sigma: Array
    """(N,) the apparent standard deviation of the blur, in pixels."""
    is_ridge: Array
    lack_of_fit: Array
    """(N,) the RMS residual of the mean profile beyond its noise, per amplitude."""
    coverage: Array
    """(N,) the fraction of the sectors that were used."""
    missing_fraction: Array
    """(N,) the fraction of the sectors that lie outside the image or on missing pixels."""
    covariance: Array
    """(N, 5, 5) of `affine`, from noise and from the rim's departures from the model."""
    photometric_covariance: Array
    """(N, 5, 5) the rest of it, from the tone curve and saturation, which bias any measurement of the image."""


def fit_edges(
    images: IntensityBatch,
    image_index: Array,
    params: Array,
    initial_blur: float | None = None,
    max_ridge_distance: float = np.inf,
) -> EdgeFit:
    """Fit the edge model to the rims near N ellipses.

    Parameters
    ----------
    image_index : (N,) each ellipse's image in `images`.
    params : (N, 5) ellipses that lie within about 1.5 blur_sigma of their edges.
    initial_blur : the blur_sigma of the first iteration, in pixels. By default it grows with the ellipse.
    max_ridge_distance : the distance in pixels within which a ridge is fitted at its crest. If it is
        negative, only steps are fitted.
    """
    xp, affine = get_namespace(params), params_to_affine(params)
    if initial_blur is None:
        blur_sigma = (INITIAL_BLUR_RATIO * xp.sqrt(abs(compute_determinant(affine)))).clip(INITIAL_BLUR, None)
    else:
        blur_sigma = xp.full_like(affine[:, 0], initial_blur)
    initial = Estimate(image_index, affine, blur_sigma, blur_sigma < 0, image_index * 0, blur_sigma > 0)
    return map_row_blocks(partial(_fit_block, images, max_ridge_distance), initial, BLOCK_SIZE)


def _fit_block(images: IntensityBatch, max_ridge_distance: float, initial: Estimate) -> EdgeFit:
    """Run all iterations, each on the rows whose status is still OK."""
    xp, iterate = get_namespace(initial.affine), partial(_iterate_coarse, images, max_ridge_distance)
    estimate = first = iterate(initial)
    for _ in range(COARSE_ITERATIONS - 1):
        estimate = _update_rows(estimate, estimate.needs_search, iterate, estimate)
    finish = partial(_iterate_dense, images, max_ridge_distance)
    fit = _update_rows(_make_failed_fit(estimate), estimate.status == OK, finish, estimate, initial)
    # A failed fit may have widened to span several edges. Its first iteration still saw the one at the initial rim.
    return fit._replace(
        blur_sigma=xp.where(fit.status == OK, fit.blur_sigma, xp.minimum(fit.blur_sigma, first.blur_sigma))
    )


def _update_rows[Table: tuple](table: Table, mask: Array, function: Callable[..., Table], *arguments: tuple) -> Table:
    """Replace the rows of `table` in the (N,) `mask` by `function` of the same rows of the tables in `arguments`."""
    if not may_have_any(mask):
        return table
    if not may_have_any(~mask):
        return function(*arguments)
    return replace_rows(table, mask, function(*(take_rows(argument, mask) for argument in arguments)))


def _make_failed_fit(estimate: Estimate) -> EdgeFit:
    zeros = get_namespace(estimate.affine).zeros_like(estimate.blur_sigma)
    covariance = zeros[:, None, None] * make_constant(DAMPING, zeros)
    fields = estimate.status, estimate.affine, estimate.affine, estimate.blur_sigma, estimate.is_ridge
    return EdgeFit(*fields, zeros + 1, zeros, zeros, covariance, covariance)


def _compute_response(jacobian: Array, weights: Array) -> Array:
    """Compute the weighted least-squares map (N, 5, K) from the sectors' offsets to a change of the affine form."""
    weighted = jacobian * weights[:, None]
    return invert_spd(weighted @ jacobian.mT + make_constant(DAMPING, weights)) @ weighted


def _compute_offsets(estimate: Estimate, frame: RimFrame, fit: ProfileFit, min_blur: float) -> tuple[Array, Array]:
    """Compute the unblurred edge's outward offsets (N, K) from the ellipse, and the new blur_sigma (N,), in pixels."""
    blur_sigma = (estimate.blur_sigma * fit.blur_ratio).clip(min_blur, MAX_BLUR)
    sampled_bias = compute_curvature_bias(estimate.blur_sigma, estimate.is_ridge, frame.curvature)
    fitted_bias = compute_curvature_bias(blur_sigma, fit.is_ridge, frame.curvature)
    return estimate.blur_sigma[:, None] * fit.shift - sampled_bias + fitted_bias, blur_sigma


def _take_step(estimate: Estimate, frame: RimFrame, fit: ProfileFit, min_blur: float) -> tuple[Estimate, Array]:
    """Take an intermediate step, with less weight on the sectors whose shifts differ from the mean.

    Also returns the sectors' mean squared residual (N,), in square pixels.
    """
    offsets, blur_sigma = _compute_offsets(estimate, frame, fit, min_blur)
    deviation = fit.shift - compute_weighted_mean(fit.shift, fit.weights)[:, None]
    weights = fit.weights / (1 + (deviation / (CAUCHY_SCALE * fit.blur_ratio[:, None])) ** 2)
    jacobian = compute_sector_jacobian(frame.normals)
    weighted = jacobian * weights[:, None]
    step = solve_spd(weighted @ jacobian.mT + make_constant(DAMPING, weights), weighted @ offsets[..., None])
    stepped = estimate._replace(affine=estimate.affine + step[..., 0], blur_sigma=blur_sigma, is_ridge=fit.is_ridge)
    return stepped, compute_weighted_mean((offsets - (step.mT @ jacobian)[:, 0]) ** 2, weights)


def _apply_step(estimate: Estimate, stepped: Estimate, status: Array) -> Estimate:
    """Advance to `stepped` where the (N,) `status` is OK. The other rows keep their last valid estimate."""
    xp, is_ok = get_namespace(status), status == OK
    return stepped._replace(
        affine=xp.where(is_ok[:, None], stepped.affine, estimate.affine),
        blur_sigma=xp.where(is_ok, stepped.blur_sigma, estimate.blur_sigma),
        status=status,
    )


def _iterate_coarse(images: IntensityBatch, max_ridge_distance: float, estimate: Estimate) -> Estimate:
    """Take one step on one ray per sector."""
    frame, blur_sigma = compute_rim_frame(estimate.affine), estimate.blur_sigma
    profiles = sample_profiles(images, estimate.image_index, blur_sigma, estimate.is_ridge, frame)
    profiles, _ = mask_missing_profiles(images, blur_sigma, frame, profiles)
    # The whole of a small disc resembles a ridge inside its rim.
    clearance = (compute_semi_axes(estimate.affine)[1] / 2 - RIDGE_CLEARANCE * blur_sigma).clip(0.0, None)
    template_index = select_template(profiles, clearance.clip(None, max_ridge_distance) / blur_sigma)
    fit = fit_profiles(profiles, template_index, detect_occlusions=False)
    stepped, scatter = _take_step(estimate, frame, fit, MIN_BLUR)
    status = check_coverage(estimate.status, fit.weights)
    status = check_profile(status, compute_lack_of_fit(fit, fit.residual), fit.noise, COARSE_SLACK)
    status = check_resolution(status, stepped.affine, stepped.blur_sigma)
    is_small_step = (abs(stepped.affine - estimate.affine) < COARSE_TOLERANCE * blur_sigma[:, None]).all(1)
    has_converged = is_small_step & (abs(stepped.blur_sigma - blur_sigma) < COARSE_TOLERANCE * blur_sigma)
    estimate = _apply_step(estimate, stepped, status)
    status = check_precision(status, estimate.affine, scatter, MAX_COARSE_SCATTER)
    return estimate._replace(status=status, needs_search=(status == OK) & ~has_converged)


def _solve_final_step(estimate: Estimate, frame: RimFrame, fit: ProfileFit, min_blur: float) -> Solution:
    """Take a step that also corrects for shading, and leaves out the sectors that no ellipse explains."""
    offsets, blur_sigma = _compute_offsets(estimate, frame, fit, min_blur)
    shading = estimate_shading(estimate.affine, blur_sigma, frame, fit)
    offsets = offsets - SHADING_SHIFT * blur_sigma[:, None] ** 2 * shading
    jacobian = compute_sector_jacobian(frame.normals)

    distances = abs(offsets - ((_compute_response(jacobian, fit.weights) @ offsets[..., None]) * jacobian).sum(1))
    is_inlier = distances < OUTLIER_FACTOR * compute_masked_median(distances, fit.weights > 0) + OUTLIER_FLOOR
    weights = get_namespace(offsets).where(is_inlier, fit.weights, 0.0)
    response = _compute_response(jacobian, weights)
    step = response @ offsets[..., None]
    residuals = offsets - (step * jacobian).sum(1)
    return Solution(
        estimate.affine + step[..., 0], blur_sigma, frame.curvature, shading, weights, jacobian, response, residuals
    )


def _sample_sector_means(images: IntensityBatch, estimate: Estimate) -> Array:
    """Average the profiles (N, S, K) of enough rays to read every pixel of each sector."""
    xp, ray_count = get_namespace(estimate.affine), count_sector_rays(estimate.affine, RAY_SPACING, MAX_SECTOR_RAYS)
    rim_index, directions = make_sector_rays(ray_count)
    rays = take_rows(estimate, rim_index)
    frame = compute_rim_frame(rays.affine, directions)
    profiles = sample_profiles(images, rays.image_index, rays.blur_sigma, rays.is_ridge, frame)
    return sum_by_group(rim_index, profiles, ray_count.shape[0]) / xp.astype(ray_count, xp.float32)[:, None, None]


def _iterate_dense(images: IntensityBatch, max_ridge_distance: float, estimate: Estimate, initial: Estimate) -> EdgeFit:
    """Take the last step on all pixels near the rim, and refit the saturated steps."""
    xp, frame = get_namespace(estimate.affine), compute_rim_frame(estimate.affine)
    profiles = _sample_sector_means(images, estimate)
    profiles, is_present = mask_missing_profiles(images, estimate.blur_sigma, frame, profiles)
    fit = fit_profiles(profiles, xp.astype(estimate.is_ridge, xp.int64), detect_occlusions=True)
    solution, lack_of_fit = _solve_final_step(estimate, frame, fit, MIN_BLUR), compute_lack_of_fit(fit, fit.residual)
    alternatives = images.gamma_alternatives[estimate.image_index]
    covariance, photometric_covariance = compute_plain_covariances(solution, fit, profiles, alternatives)

    blur_sigma, max_distance = solution.blur_sigma, xp.where(fit.is_ridge, max_ridge_distance, np.inf)
    status = check_profile(check_coverage(estimate.status, solution.weights), lack_of_fit, fit.noise)
    status = check_resolution(status, solution.affine, blur_sigma)
    status = check_convergence(status, solution.compute_distance(estimate.affine), estimate.blur_sigma, blur_sigma)
    distance = solution.compute_distance(initial.affine)
    status = check_displacement(status, distance, initial.blur_sigma, blur_sigma, max_distance)
    status = check_precision(status, solution.affine, compute_trace(covariance), MAX_RELATIVE_ERROR)
    plain = EdgeFit(
        status=status,
        affine=solution.affine,
        apparent_affine=solution.affine,
        blur_sigma=blur_sigma,
        is_ridge=fit.is_ridge,
        lack_of_fit=lack_of_fit,
        coverage=xp.sign(solution.weights).mean(1),
        missing_fraction=xp.astype(~is_present, xp.float32).mean(1),
        covariance=covariance,
        photometric_covariance=photometric_covariance,
    )
    censoring = find_censoring(images.saturation_limits[estimate.image_index], fit, solution.weights)
    is_saturated = (status == OK) & ~fit.is_ridge & xp.isfinite(censoring.limits).any(1)
    return _update_rows(plain, is_saturated, partial(_refit_saturated, images), plain, estimate, fit, censoring)


def _refit_saturated(
    images: IntensityBatch, plain: EdgeFit, estimate: Estimate, fit: ProfileFit, censoring: Censoring
) -> EdgeFit:
    """Iterate on the unsaturated pixels, and keep the result where it differs significantly from the `plain` fit."""
    xp, min_blur = get_namespace(plain.affine), PIXEL_VARIANCE**0.5
    estimate = estimate._replace(affine=plain.affine, blur_sigma=xp.sqrt(plain.blur_sigma**2 - INTERPOLATION_VARIANCE))
    fit = fit._replace(noise=xp.ones_like(fit.noise))  # Starts with the widest guard band.
    censored = fit_censored_profiles(images, estimate.image_index, estimate.affine, estimate.blur_sigma, censoring, fit)
    for _ in range(CENSORED_ITERATIONS - 1):
        stepped, _ = _take_step(estimate, compute_rim_frame(estimate.affine), censored.profiles, min_blur)
        estimate = _apply_step(estimate, stepped, check_resolution(plain.status, stepped.affine, stepped.blur_sigma))
        censored = fit_censored_profiles(
            images, estimate.image_index, estimate.affine, estimate.blur_sigma, censoring, censored.profiles
        )
    solution = _solve_final_step(estimate, compute_rim_frame(estimate.affine), censored.profiles, min_blur)

    covariance = compute_censored_covariance(solution, censored, estimate.affine)
    variances = (covariance * make_identity(5, covariance)).sum(2)
    extrapolation_std = compute_extrapolation_std(
        xp.maximum(solution.blur_sigma, plain.blur_sigma), censored.lack_of_fit
    )
    squared_change = (solution.affine - plain.affine) ** 2
    is_used = (
        squared_change > SIGNIFICANCE**2 * variances + (MIN_CORRECTION_RATIO * extrapolation_std[:, None]) ** 2
    ).any(1)
    status = check_resolution(check_coverage(plain.status, solution.weights), solution.affine, solution.blur_sigma)
    is_used = is_used & (status == OK)
    # Where the plain fit is kept, it may be off by as much as the unsaturated pixels cannot exclude.
    ambiguity = xp.where(is_used[:, None], 0.0, squared_change + variances)
    gamma_weight = images.gamma_alternatives[estimate.image_index][:, 2]
    return plain._replace(
        affine=xp.where(is_used[:, None], solution.affine, plain.affine),
        covariance=xp.where(is_used[:, None, None], covariance, plain.covariance),
        photometric_covariance=compute_saturation_covariance(
            solution, plain.blur_sigma, extrapolation_std, ambiguity, gamma_weight
        ),
    )
