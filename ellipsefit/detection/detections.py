"""`Detections`, the table that the measure step works on, and its conversions from `Rims` and to `Ellipses`."""

import math
from typing import NamedTuple

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, invert_spd, make_identity, to_numpy
from ellipsefit.backend.indexing import make_constant, map_row_blocks
from ellipsefit.config import BranchConfig
from ellipsefit.detection.preprocess import ImageBatch, working_to_image_frame
from ellipsefit.detection.refine import Rims
from ellipsefit.ellipses import Ellipses
from ellipsefit.fitting.adjustment import compute_variance_factor
from ellipsefit.geometry.measures import compute_rim_points, crosses_border
from ellipsefit.geometry.sampling import is_inside_image, make_normal_grid, sample_batch
from ellipsefit.geometry.strips import RAY_ANGLES, RAY_COUNT, compute_half_widths
from ellipsefit.geometry.uncertainty import (
    compute_rim_jacobian,
    make_diagonal_covariance,
    scale_covariance,
    unknowns_to_parameter_covariance,
)

OCCLUDED_WEIGHT = 1e-3  # The least-squares weight of a ray on which the rim is not visible.
ZERO_ERROR_SCORE = 1.2  # The refiner score at which its correlated error would extrapolate to 0.
# The variance of one ray, per unit of correlated error, that gives a fully visible rim a center error of 0.3.
RAY_VARIANCE = RAY_COUNT / 2 * 0.3**2
POLARITY_OFFSETS = np.array([-3.0, -2, -1, 1, 2, 3])  # Samples across a rim, in steps of about a pixel,
POLARITY_STEP_FRACTION = 0.015  # or of this fraction of the minor semi-axis if that is larger.
BLOCK_SIZE = 1024  # Ellipses whose polarity samples fit a CPU's cache.


class Detections(NamedTuple):
    """N ellipses in a batch of images, in image pixels. Lengths and fractions are NaN where they are not known."""

    image_index: Array
    class_index: Array
    params: Array
    """(N, 5) float64, in canonical form."""
    scores: Array
    covariance: Array
    """(N, 5, 5) float64, of the unknowns ``cx``, ``cy``, ``a``, ``b`` and ``(a - b) * theta``."""
    coverage: Array
    residual: Array
    roundness: Array
    """These three are as in `Ellipses`."""


def rims_to_detections(rims: Rims, config: BranchConfig) -> Detections:
    """Move `rims` to image pixels, with the calibrated covariance of the last network that processed them."""
    xp = get_namespace(rims.params)
    params = working_to_image_frame(xp.astype(rims.params, xp.float64), config)
    coverage = residual = roundness = xp.full_like(params[:, 0], math.nan)
    covariance = make_diagonal_covariance(xp.astype(rims.variances, xp.float64))
    if config.refinement != "none":
        refiner_covariance, residual = _estimate_refiner_covariance(rims, params, config)
        covariance = covariance + refiner_covariance
        residual = xp.where(rims.variances[:, 0] > 0, math.nan, residual)  # These had no refiner pass.
        coverage, residual = xp.astype(rims.visibility.mean(1), xp.float64), residual / config.scale
    covariance = scale_covariance(covariance / config.scale**2, config.std_scale)
    return Detections(
        rims.image_index, rims.class_index, params, rims.scores, covariance, coverage, residual, roundness
    )


def _estimate_refiner_covariance(rims: Rims, params: Array, config: BranchConfig) -> tuple[Array, Array]:
    """Estimate the unknowns' covariance (N, 5, 5) and the RMS residual (N,) of refined `rims`, in the working frame."""
    xp, narrow = get_namespace(params), config.strips.narrow
    visibility, offsets = (xp.astype(values, xp.float64) for values in (rims.visibility, rims.offsets))
    cos, sin = (make_constant(function(RAY_ANGLES), params) for function in (np.cos, np.sin))

    # The statistical error, from the residuals of a weighted fit to the edge points.
    jacobian = compute_rim_jacobian(xp.astype(rims.strip_params, xp.float64), cos, sin)
    weights = visibility + OCCLUDED_WEIGHT
    inverse = _invert_normal_matrix(jacobian, weights)
    step = inverse @ (jacobian @ (weights * offsets)[..., None])
    squared_residuals = (offsets - (step.mT @ jacobian)[:, 0]) ** 2
    degrees_of_freedom = (weights.sum(1) ** 2 / (weights**2).sum(1) - 5).clip(1, None)
    variance = (weights * squared_residuals).sum(1) * compute_variance_factor(degrees_of_freedom)
    statistical = variance[:, None, None] * inverse

    # The network smooths its edge points, so their residuals miss the error that they share: chiefly the rim's
    # position within a blurred edge. That error has more effect where part of the rim is occluded.
    error_scale = (
        (ZERO_ERROR_SCORE - rims.rim_scores) ** 2 * compute_half_widths(narrow, rims.params) / narrow.min_pixels
    )
    jacobian = compute_rim_jacobian(params, cos, sin)
    on_arc, on_full_rim = (
        _invert_normal_matrix(jacobian, fractions + OCCLUDED_WEIGHT)
        for fractions in (visibility**2, xp.ones_like(visibility))
    )
    correlated = make_diagonal_covariance(make_constant([np.square(config.strips.correlated_error).tolist()], params))
    systematic = error_scale[:, None, None] * (correlated + RAY_VARIANCE * (on_arc - on_full_rim))
    return statistical + systematic, ((visibility * squared_residuals).sum(1) / (visibility.sum(1) + 1e-30)) ** 0.5


def _invert_normal_matrix(jacobian: Array, weights: Array) -> Array:
    """Compute ``(J W Jᵀ)⁻¹`` (N, 5, 5) for an (N, 5, P) `jacobian` and positive (N, P) `weights`."""
    return invert_spd((jacobian * weights[:, None]) @ jacobian.mT + 1e-15 * make_identity(5, jacobian))


def detections_to_ellipses(batch: ImageBatch, detections: Detections, config: BranchConfig) -> list[Ellipses]:
    """Copy `detections` to the host as one `Ellipses` per image, in the same order, with polarity and image size."""
    (is_bright,) = map_row_blocks(lambda block: (_is_bright_inside(batch.inpainted, block),), detections, BLOCK_SIZE)
    table, image_size = Detections(*map(to_numpy, detections)), np.array(batch.pixels.shape[2:0:-1], float)
    columns = {
        "params": table.params,
        "scores": table.scores.astype(float),
        "classes": np.array(config.classes, object)[table.class_index],
        "covariance": unknowns_to_parameter_covariance(table.params, table.covariance),
        "coverage": table.coverage,
        "residual": table.residual,
        "roundness": table.roundness,
        "polarity": np.array(["dark", "bright"], object)[to_numpy(is_bright).astype(int)],
        "at_border": crosses_border(table.params, image_size),
    }
    masks = (table.image_index == index for index in range(len(batch.pixels)))
    return [
        Ellipses(**{name: values[mask] for name, values in columns.items()}, image_size=image_size) for mask in masks
    ]


def _is_bright_inside(images: Array, detections: Detections) -> Array:
    """Check which `detections` (N,) are brighter just inside the rim than just outside, in a batch without NaN."""
    xp, params = get_namespace(images), detections.params
    step = xp.maximum(POLARITY_STEP_FRACTION * params[:, 3], (params[:, 3] / 3).clip(None, 1))
    angles, offsets = make_constant(RAY_ANGLES, params), make_constant(POLARITY_OFFSETS, params)
    samples = sample_batch(images, detections.image_index, *make_normal_grid(params, angles, step[:, None] * offsets))
    signs = make_constant(-np.sign(POLARITY_OFFSETS).repeat(images.shape[3]), params)
    contrast = xp.astype(samples, xp.float32).reshape(params.shape[0], RAY_COUNT, signs.shape[0]) @ signs
    is_inside = is_inside_image(*compute_rim_points(params, angles), images.shape[1:3])
    # The square root keeps one specular highlight from outweighing the rest of the rim.
    return (xp.sign(contrast) * abs(contrast) ** 0.5 * is_inside).sum(1) > 0
