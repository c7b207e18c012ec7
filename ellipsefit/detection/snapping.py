"""Snapping approximate ellipses that the caller supplies to an image's edges."""

import math
from collections.abc import Sequence

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace
from ellipsefit.backend.indexing import make_row_indices, replace_rows
from ellipsefit.config import BranchConfig, HalfWidth
from ellipsefit.detection.detections import Detections, detections_to_ellipses, rims_to_detections
from ellipsefit.detection.measure import measure_existing_edges, measure_rows
from ellipsefit.detection.networks import Networks
from ellipsefit.detection.preprocess import ImageBatch, image_to_working_frame
from ellipsefit.detection.refine import Rims, run_refiner_pass
from ellipsefit.detection.votes import Candidates
from ellipsefit.ellipses import COLUMNS, Ellipses
from ellipsefit.geometry.strips import compute_half_widths, sample_strips

CONTRAST_QUANTILE = 0.7  # Over the rays of a rim: the quantile that is taken as its contrast.


def snap_ellipses(networks: Networks, batch: ImageBatch, rough: Ellipses, config: BranchConfig) -> Ellipses:
    """Snap `rough` ellipses to the edges of a batch of one image, in order. See `Detector.refine`."""
    xp, indices = get_namespace(batch.pixels), np.flatnonzero(rough.valid)
    params = xp.asarray(rough.params[indices], device=batch.pixels.device)
    detections = measure_existing_edges(batch, _make_detections(params), config)
    if (is_off_edge := detections.scores == 0).any():
        rims = _snap_rims(networks, batch.levels, params[is_off_edge], config)
        detections = replace_rows(
            detections, is_off_edge, measure_rows(batch, rims_to_detections(rims, config), config)
        )
    (snapped,) = detections_to_ellipses(batch, detections, config)

    zeros = np.zeros((2, len(rough)))
    result = Ellipses(rough.params.copy(), zeros[0], rough.classes, coverage=zeros[1], ids=rough.ids, data=rough.data)
    has_rim = snapped.scores > 0
    for name in {"params", *COLUMNS} - {"classes", "ids"}:
        getattr(result, name)[indices[has_rim]] = getattr(snapped, name)[has_rim]
    return result


def _snap_rims(networks: Networks, levels: list[Array], params: Array, config: BranchConfig) -> Rims:
    """Refine (N, 5) rough ellipses in the pyramid of one image. The score is the refiner's, or 0 without a rim."""
    xp, strips = get_namespace(params), config.strips
    rims = _run_passes(
        networks, levels, xp.astype(params, xp.float32), (strips.wide, strips.wide, strips.narrow), config
    )
    pixels = sample_strips(
        levels, rims.image_index, rims.params, compute_half_widths(strips.narrow, rims.params)
    ).pixels
    ray_contrasts = xp.sort(xp.max(xp.max(pixels, axis=2) - xp.min(pixels, axis=2), axis=2), axis=1)
    contrast = ray_contrasts[:, int(CONTRAST_QUANTILE * ray_contrasts.shape[1])]
    has_rim = (rims.rim_scores >= strips.min_rim_score) & (contrast >= strips.min_contrast)
    return rims._replace(scores=rims.rim_scores * has_rim)


def _run_passes(
    networks: Networks,
    levels: list[Array],
    params: Array,
    half_widths: Sequence[HalfWidth],
    config: BranchConfig,
) -> Rims:
    """Run one refiner pass at each of `half_widths`, from (N, 5) float32 `params` in the pixels of one image."""
    params = image_to_working_frame(params, config)
    zeros, scores = make_row_indices(params) * 0, get_namespace(params).ones_like(params[:, 0])
    rims = Rims.from_candidates(Candidates(zeros, zeros, params, scores, params * 0))
    for half_width in half_widths:
        rims = run_refiner_pass(networks, levels, rims, half_width, config)
    return rims


def _make_detections(params: Array) -> Detections:
    """Wrap (N, 5) ellipses of one image as `Detections` with a score of 1 and nothing else known."""
    xp, zeros = get_namespace(params), make_row_indices(params) * 0
    unknown = xp.full_like(params[:, 0], math.nan)
    covariance = params[:, None] * params[..., None] * math.nan
    return Detections(zeros, zeros, params, xp.ones_like(unknown), covariance, unknown, unknown, unknown)
