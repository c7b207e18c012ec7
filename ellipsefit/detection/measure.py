"""The measure step: fit a model of the edge to each rim, in the image's original intensities."""

from typing import NamedTuple

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, is_tracing
from ellipsefit.backend.indexing import (
    argsort_descending,
    concatenate_rows,
    find_nonzero,
    make_constant,
    make_row_indices,
    map_row_blocks,
    may_have_any,
    may_have_rows,
    replace_rows,
    take_rows,
)
from ellipsefit.config import BranchConfig
from ellipsefit.detection.detections import Detections
from ellipsefit.detection.preprocess import ImageBatch
from ellipsefit.edges.affine import affine_to_params, affine_to_unknowns_covariance
from ellipsefit.edges.concentric import find_distinct_edges, propose_concentric_edges, select_concentric_edges
from ellipsefit.edges.consistency import compute_consistency_offsets
from ellipsefit.edges.outline import OutlineStatistics, compute_outline_statistics, trace_outlines
from ellipsefit.edges.sampling import IntensityBatch, make_intensity_batch
from ellipsefit.edges.solver import BLOCK_SIZE, INITIAL_BLUR, EdgeFit, fit_edges
from ellipsefit.edges.status import OK
from ellipsefit.edges.uncertainty import compute_label_covariance, compute_soft_edge_covariance, compute_trace
from ellipsefit.geometry.measures import compute_mean_radius
from ellipsefit.geometry.uncertainty import RADIAL_DIRECTION, scale_covariance

MAX_RIDGE_DISTANCE = 0.6  # Pixels by which an object's outline may move to the crest of a ridge.
MAX_CONCENTRIC_ROUNDS = 8  # Each searches beside the edges that the last one added. An exported graph has one.
MIN_VISIBLE_RATIO = 0.7  # The fit must use this much of the rim that the networks saw.
MIN_EXISTING_COVERAGE = 0.75  # A rough ellipse may cross some other edge for less than this fraction of its rim.
WALL_OFFSET_ERROR = 0.2  # The relative standard error of a move to the other edge of a wall.


class Measurement(NamedTuple):
    """N detections with their edge fits."""

    detections: Detections
    fit: EdgeFit
    is_used: Array
    """(N,) whether the detection has the parameters of its fit, and not those of the networks."""

    def take(self, indices: Array) -> Measurement:
        """Select rows."""
        return Measurement(take_rows(self.detections, indices), take_rows(self.fit, indices), self.is_used[indices])

    def concatenate(self, other: Measurement) -> Measurement:
        """Append the rows of `other`."""
        return Measurement(
            concatenate_rows([self.detections, other.detections]),
            concatenate_rows([self.fit, other.fit]),
            get_namespace(self.is_used).concat([self.is_used, other.is_used]),
        )


def measure_edges(
    batch: ImageBatch, detections: Detections, config: BranchConfig, about_circle: bool = False
) -> Detections:
    """Measure `detections`, given by descending score, if ``config.refinement`` asks for it.

    Concentric edges are added, and rims on the same edge are merged. With `about_circle`, ``roundness`` is measured
    about a circle instead of the ellipse.
    """
    if config.refinement != "edge" or not may_have_rows(detections.params):
        return detections
    images = _linearize_batch(batch)
    measurement = _fit_detections(images, detections, config)
    if config.edge_consistency:
        measurement = _move_to_consistent_edges(images, measurement, config)
    measurement = measurement.take(_find_distinct_rows(measurement))
    if config.concentric_edges:
        measurement = _add_concentric_edges(images, measurement, config)
    return _add_outline_statistics(images, measurement, about_circle)


def measure_rows(batch: ImageBatch, detections: Detections, config: BranchConfig) -> Detections:
    """Measure each of `detections` on its own: no row is added, removed or reordered."""
    images = _linearize_batch(batch)
    return _add_outline_statistics(images, _fit_detections(images, detections, config))


def measure_existing_edges(batch: ImageBatch, detections: Detections, config: BranchConfig) -> Detections:
    """Measure the `detections` that already lie on an edge, and have no covariance. No row moves.

    The score becomes the fraction of the rim that lies on the edge, or 0 if the fit failed or that is too small.
    """
    xp, images = get_namespace(detections.params), _linearize_batch(batch)
    fit = fit_edges(images, detections.image_index, detections.params, INITIAL_BLUR)
    is_used = (fit.status == OK) & (fit.coverage >= MIN_EXISTING_COVERAGE)
    detections = detections._replace(scores=xp.astype(xp.where(is_used, fit.coverage, 0.0), detections.scores.dtype))
    return _add_outline_statistics(images, _apply_fit(detections, fit, is_used, config))


def _linearize_batch(batch: ImageBatch) -> IntensityBatch:
    return make_intensity_batch(batch.pixels, batch.dtype, batch.gamma, batch.declared_gammas)


def _move_to_consistent_edges(images: IntensityBatch, measurement: Measurement, config: BranchConfig) -> Measurement:
    """Move the objects that are outlined on another edge of their wall than most are, and fit them there."""
    rows = measurement.detections
    offsets = compute_consistency_offsets(images, rows.image_index, rows.params, rows.scores >= config.threshold)
    if not may_have_any(is_moved := offsets != 0):
        return measurement
    indices = find_nonzero(is_moved)
    rows, change = take_rows(rows, indices), offsets[indices][:, None] * make_constant(RADIAL_DIRECTION, offsets)
    covariance = rows.covariance + WALL_OFFSET_ERROR**2 * change[:, None] * change[..., None]
    moved = _fit_detections(images, rows._replace(params=rows.params + change, covariance=covariance), config)
    return Measurement(
        replace_rows(measurement.detections, is_moved, moved.detections),
        replace_rows(measurement.fit, is_moved, moved.fit),
        *replace_rows((measurement.is_used,), is_moved, (moved.is_used,)),
    )


def _fit_detections(images: IntensityBatch, detections: Detections, config: BranchConfig) -> Measurement:
    """Fit the edge model, and use it where it improves on the networks. An unknown covariance or coverage is no bar.

    A rim moves to a ridge's crest. An object's outline may be one flank of a ridge, and then stays on that flank.
    """
    max_ridge_distance = np.inf if config.rim_votes else MAX_RIDGE_DISTANCE
    fit = fit_edges(images, detections.image_index, detections.params, max_ridge_distance=max_ridge_distance)
    is_worse = compute_trace(fit.covariance) > compute_trace(detections.covariance)
    ignores_visible_rim = fit.coverage + fit.missing_fraction < MIN_VISIBLE_RATIO * detections.coverage
    return _apply_fit(detections, fit, (fit.status == OK) & ~is_worse & ~ignores_visible_rim, config)


def _apply_fit(detections: Detections, fit: EdgeFit, is_used: Array, config: BranchConfig) -> Measurement:
    """Take the parameters and covariance of `fit` in the (N,) mask `is_used`. Soft rims outside it get wider errors."""
    xp = get_namespace(detections.params)
    params = affine_to_params(xp.astype(fit.affine, xp.float64))
    covariance = affine_to_unknowns_covariance(
        fit.covariance + fit.photometric_covariance, xp.astype(params[:, 4], xp.float32)
    )
    params = xp.where(is_used[:, None], params, detections.params)
    covariance = covariance + compute_label_covariance(compute_mean_radius(params), config.label_error)
    fallback = detections.covariance + compute_soft_edge_covariance(fit.blur_sigma)
    covariance = xp.where(is_used[:, None, None], scale_covariance(covariance, config.edge_std_scale), fallback)
    return Measurement(detections._replace(params=params, covariance=covariance), fit, is_used)


def _find_distinct_rows(measurement: Measurement) -> Array:
    """Find the indices of the rows that do not lie on the edge of a better one."""
    rows = measurement.detections
    return find_nonzero(
        find_distinct_edges(rows.params, measurement.fit.blur_sigma, rows.image_index, rows.class_index)
    )


def _add_concentric_edges(images: IntensityBatch, measurement: Measurement, config: BranchConfig) -> Measurement:
    """Add the steps that lie beside the rims, and beside those steps in turn. Each takes its rim's score and class."""
    xp = get_namespace(measurement.is_used)
    is_seed = xp.ones_like(measurement.is_used)
    for _ in range(1 if is_tracing(is_seed) else MAX_CONCENTRIC_ROUNDS):
        rims, rim_fit, is_used = measurement
        # A rejected ridge may be the band between two steps, one of which is the rim.
        ridges = affine_to_params(xp.astype(rim_fit.affine, xp.float64))
        centers = xp.where((rim_fit.is_ridge & ~is_used)[:, None], ridges, rims.params)
        rim_index, params = propose_concentric_edges(images, rims.image_index, centers, rim_fit, is_seed)
        if not may_have_rows(rim_index):
            break
        steps = take_rows(rims, rim_index)._replace(params=params)
        fit = fit_edges(images, steps.image_index, params, INITIAL_BLUR, max_ridge_distance=-1.0)
        indices = find_nonzero(select_concentric_edges(rim_fit, fit, rim_index))
        merged = measurement.concatenate(_apply_fit(steps, fit, fit.status == OK, config))
        indices = indices[argsort_descending(merged.detections.scores[indices])]
        indices = indices[_find_distinct_rows(merged.take(indices))]
        measurement, is_seed = merged.take(indices), indices >= rims.params.shape[0]
    return measurement


def _add_outline_statistics(images: IntensityBatch, measurement: Measurement, about_circle: bool = False) -> Detections:
    """Set ``roundness``, and for the rows that use their fit also ``coverage`` and ``residual``, from the outlines."""
    xp, detections = get_namespace(measurement.is_used), measurement.detections

    def measure_block(block: tuple[Array]) -> OutlineStatistics:
        rows, fit, _ = measurement.take(*block)
        outline = trace_outlines(images, rows.image_index, rows.params, fit)
        return compute_outline_statistics(outline, rows.params.shape[0], about_circle)

    statistics = map_row_blocks(measure_block, (make_row_indices(detections.params),), BLOCK_SIZE)
    coverage, residual, roundness = (xp.astype(values, xp.float64) for values in statistics)
    is_replaced = measurement.is_used & xp.isfinite(roundness)
    return detections._replace(
        coverage=xp.where(is_replaced, coverage, detections.coverage),
        residual=xp.where(is_replaced, residual, detections.residual),
        roundness=roundness,
    )
