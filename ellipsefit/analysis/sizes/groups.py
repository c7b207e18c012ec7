"""Comparison of conditions, with the images as replicates."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ellipsefit.analysis.sizes.distribution import SizeDistribution, compute_distribution
from ellipsefit.analysis.sizes.selection import ImageObjects
from ellipsefit.analysis.sizes.statistics import STATISTIC_NAMES, Estimate, compute_t_quantile

COMPARED_NAMES = ("count", *STATISTIC_NAMES)
type Replicates = dict[str, np.ndarray]
"""For each of `COMPARED_NAMES`, its value in each replicate that has enough objects to define it."""


def collect_replicates(images: Sequence[ImageObjects], distributions: Sequence[SizeDistribution]) -> Replicates:
    """Collect the statistics of each file, given the distribution of each of `images`.

    The frames of a video or stack are one replicate, whose count is the mean per frame.
    """
    files: defaultdict[str | int, list[int]] = defaultdict(list)
    for index, image in enumerate(images):
        files[image.source or index].append(index)
    rows = []
    for indices in files.values():
        sizes = distributions[indices[0]]
        if len(indices) > 1:
            sizes = compute_distribution([images[index] for index in indices], sizes.unit)
        rows.append([sizes.count / len(indices), *(getattr(sizes, name) for name in STATISTIC_NAMES)])
    return {name: values[np.isfinite(values)] for name, values in zip(COMPARED_NAMES, np.array(rows).T, strict=True)}


def estimate_mean(values: np.ndarray) -> Estimate:
    """Estimate the mean of the (N,) `values` of replicates, with Student's interval."""
    if len(values) < 2:
        return Estimate(*values.tolist())
    mean, margin = values.mean(), compute_t_quantile(len(values) - 1) * values.std(ddof=1) / len(values) ** 0.5
    return Estimate(float(mean), float(mean - margin), float(mean + margin))


def estimate_difference(values: np.ndarray, baseline_values: np.ndarray) -> Estimate:
    """Estimate the mean of `values` minus that of `baseline_values`, with Welch's interval.

    The interval is NaN unless both have two replicates or more.
    """
    counts = np.array([len(values), len(baseline_values)])
    difference = float(values.mean() - baseline_values.mean()) if counts.all() else np.nan
    if counts.min() < 2:
        return Estimate(difference)
    variances = np.array([values.var(ddof=1), baseline_values.var(ddof=1)]) / counts
    if not variances.any():
        return Estimate(difference, difference, difference)
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    margin = float(compute_t_quantile(degrees_of_freedom) * variances.sum() ** 0.5)
    return Estimate(difference, difference - margin, difference + margin)
