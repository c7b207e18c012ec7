"""The design effect of a series of frames: the factor by which recurring objects inflate the sampling variance."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ellipsefit.analysis.sizes.statistics import compute_reduced_chi2_quantile
from ellipsefit.backend.indexing import find_pairs_within
from ellipsefit.ellipses import Ellipses

BASIS_ORDERS = np.arange(1, 5)  # Of the cosine basis in which two frames' size distributions are compared.
LAG_COUNT = 64  # Lags at which the autocorrelation is evaluated; it is interpolated between them.
SIGNIFICANCE_Z = -2.58  # One-sided 0.5%: the evidence needed that separate images show the same objects.
MAX_LINK_OFFSET = 0.5  # In minor semi-axes, between the centers of one object in consecutive frames.
MAX_LINK_RESIZE = 0.1  # The relative change of its diameter.


def estimate_design_effect(frames: Sequence[Ellipses], is_same_file: bool) -> float:
    """Estimate the design effect of pooling `frames`: 1 for distinct objects, ``len(frames)`` for a static scene.

    Equal sizes reveal recurring objects however fast they move. If the frames are known to be from one file, equal
    positions also reveal those that grow or shrink.
    """
    frames = [ellipses for ellipses in frames if len(ellipses)]
    if len(frames) < 2:
        return 1.0
    design_effect = _sum_size_autocorrelation(frames, test_significance=not is_same_file)
    if is_same_file or all(ellipses.track_ids.all() for ellipses in frames):
        repeat_counts = np.unique_counts(_link_objects(frames)).counts
        design_effect = max(design_effect, repeat_counts @ repeat_counts / repeat_counts.sum())
    return float(design_effect)


def _sum_size_autocorrelation(frames: Sequence[Ellipses], test_significance: bool) -> float:
    """Sum, over all lags, the fraction of their objects that two frames share.

    For a zero-mean function of the diameter, the sums over two frames differ only by the objects that they do not
    share. The expected squared difference is those objects' sum of squares, so this variogram needs no matching.
    """
    diameters = np.concatenate([ellipses.diameter for ellipses in frames])
    lower_quartile, median, upper_quartile = np.percentile(diameters, [25, 50, 75])
    angles = np.arctan2((upper_quartile - lower_quartile) / 2, diameters - median)  # Roughly uniform in (0, pi).
    basis = np.cos(angles[:, None] * BASIS_ORDERS)
    basis -= basis.mean(0)
    starts = np.cumsum([0, *map(len, frames[:-1])])
    sums, squares = np.add.reduceat(basis, starts), np.add.reduceat((basis**2).sum(1), starts)

    frame_count = len(frames)
    lags = np.unique(np.geomspace(1, frame_count - 1, LAG_COUNT).round().astype(int))
    variogram = np.array(
        [((sums[lag:] - sums[:-lag]) ** 2).sum() / ((squares[lag:] + squares[:-lag]).sum() + 1e-12) for lag in lags]
    )
    degrees_of_freedom = 2 / 3 * len(BASIS_ORDERS) * (frame_count - 1)  # Consecutive differences are correlated.
    if test_significance and variogram[0] > compute_reduced_chi2_quantile(degrees_of_freedom, SIGNIFICANCE_Z):
        return 1.0
    all_lags = np.arange(1, frame_count)
    correlation = np.interp(all_lags, lags, 1 - variogram)
    correlation *= np.logical_and.accumulate(correlation > 0)  # Beyond the first zero, there is only noise.
    return 1 + 2 * correlation @ (1 - all_lags / frame_count)


def _link_objects(frames: Sequence[Ellipses]) -> np.ndarray:
    """Assign an object id to each row of the concatenated `frames`: its track, or that of a slow-moving predecessor."""
    if all(ellipses.track_ids.all() for ellipses in frames):
        return np.concatenate([ellipses.track_ids for ellipses in frames])
    ids, start = np.arange(sum(map(len, frames))), 0
    for previous, current in pairwise(frames):
        i, j = find_pairs_within(previous.params[:, :2], MAX_LINK_OFFSET * previous.b, current.params[:, :2])
        is_same_size = abs(np.log(current.diameter[j] / previous.diameter[i])) < MAX_LINK_RESIZE
        ids[start + len(previous) + j[is_same_size]] = ids[start + i[is_same_size]]
        start += len(previous)
    return ids
