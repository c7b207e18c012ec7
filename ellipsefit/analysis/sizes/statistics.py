"""Estimators of a weighted sample of diameters, with 95% confidence intervals."""

from typing import NamedTuple

import numpy as np

from ellipsefit.fitting.adjustment import compute_variance_factor
from ellipsefit.geometry.uncertainty import Z_95
from ellipsefit.printing import format_with_uncertainty

QUANTILE_LEVELS = {"d10": 0.1, "d50": 0.5, "d90": 0.9}
STATISTIC_NAMES = (*QUANTILE_LEVELS, "d32", "mean", "cv")
SIGNS = np.array([-1, 1])  # The lower and the upper end of an interval.
MIN_DEGREES_OF_FREEDOM = 0.9  # With fewer, there is no interval. Two objects of unequal weight have just under 1.
MAX_LOG_MARGIN = np.log(1000)  # An interval that spans a larger factor on one side is reported as unbounded there.
MAX_ASYMMETRY = 1.5  # The ratio of an interval's two margins above which it is not printed as value ± margin.
# The next three were chosen by simulation; `benchmarks/sizes.py` measures the coverage that they give.
TAIL_SLOPE = 4.0  # Of the inverse CDF beyond the extreme diameters, relative to its mean slope.
LOGNORMAL_PRIOR_COUNT = 400  # The sample size at which the lognormal upper margin has half its weight.
LOGNORMAL_INFLATION = 4.0  # Relative increase of that margin's square per unit of log variance.


class Estimate(NamedTuple):
    """A statistic and the ends of its 95% confidence interval; NaN if the sample is too small."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan

    def __str__(self) -> str:
        if np.isnan(self.high):
            return f"{self.value:.4g}" if np.isfinite(self.value) else "unknown"
        narrow, wide = sorted([self.value - self.low, self.high - self.value])
        if wide <= MAX_ASYMMETRY * narrow:
            return format_with_uncertainty(self.value, wide)
        decimals = max(1 - int(np.floor(np.log10(narrow or wide))), 0) if np.isfinite(narrow or wide) else 0
        return "{:.{n}f} ({:.{n}f} to {:.{n}f})".format(*self, n=decimals)

    def to_json(self) -> dict:
        """Convert to ``{"value": ..., "interval": [low, high]}``, with None for a number that is not finite."""
        return {"value": round_for_json(self.value), "interval": [round_for_json(self.low), round_for_json(self.high)]}


def round_for_json(value: float) -> float | None:
    """Round `value` to 6 significant digits, or return None if it is not finite."""
    return float(f"{value:.6g}") if np.isfinite(value) else None


def compute_t_quantile(degrees_of_freedom: float) -> float:
    """Approximate the 97.5% quantile of Student's t to 1%, without the import time of SciPy."""
    if not degrees_of_freedom >= MIN_DEGREES_OF_FREEDOM:
        return np.nan
    return float(Z_95 * np.sqrt(compute_variance_factor(degrees_of_freedom) * degrees_of_freedom))


def compute_reduced_chi2_quantile(degrees_of_freedom: float, z_score: float) -> float:
    """Approximate the quantile of chi-squared / `degrees_of_freedom` at a normal `z_score` (Wilson and Hilferty)."""
    variance = 2 / (9 * degrees_of_freedom)
    return max(1 - variance + z_score * variance**0.5, 0.1) ** 3  # The floor is the 2.5% quantile for one degree.


def compute_effective_count(weights: np.ndarray, design_effect: float) -> float:
    """Compute Kish's effective sample size of (N,) `weights`, divided by `design_effect`."""
    return float(weights.sum() ** 2 / (weights @ weights) / design_effect) if len(weights) else 0.0


def estimate_statistics(
    diameters: np.ndarray, weights: np.ndarray, common_error: float, design_effect: float = 1.0
) -> dict[str, Estimate]:
    """Estimate each of `STATISTIC_NAMES`.

    Parameters
    ----------
    diameters : (N,) in ascending order.
    weights : (N,) inverse inclusion probabilities.
    common_error : the standard error of an offset that all diameters may share, in their unit.
    design_effect : the factor by which repeated measurements of the same objects inflate the sampling variance.
    """
    if not len(diameters):
        return dict.fromkeys(STATISTIC_NAMES, Estimate())
    sample = _Sample(diameters, weights / weights.sum(), Z_95 * common_error, design_effect)
    return _estimate_quantiles(sample) | _estimate_moments(sample)


class _Sample(NamedTuple):
    diameters: np.ndarray
    weights: np.ndarray
    """Normalized to a sum of 1."""
    common_margin: float
    """The 95% margin of the common error."""
    design_effect: float

    @property
    def effective_count(self) -> float:
        return compute_effective_count(self.weights, self.design_effect)


def _compute_coverage_factor(degrees_of_freedom: float) -> float:
    """Compute the 95% margin per standard error, for a variance estimate without Bessel's correction."""
    return compute_t_quantile(degrees_of_freedom) * (1 + 1 / max(degrees_of_freedom, MIN_DEGREES_OF_FREEDOM)) ** 0.5


def _estimate_quantiles(sample: _Sample) -> dict[str, Estimate]:
    """Estimate the quantiles with Woodruff's intervals: those of the CDF at the quantile, through the inverse CDF."""
    diameters, weights, count = sample.diameters, sample.weights, sample.effective_count
    cdf, tail_length = weights.cumsum() - weights / 2, TAIL_SLOPE * (diameters[-1] - diameters[0])
    inverse_cdf = np.r_[-1, cdf, 2], np.r_[diameters[0] - tail_length, diameters, diameters[-1] + tail_length]
    estimates = {}
    for name, level in QUANTILE_LEVELS.items():
        value = float(np.interp(level, cdf, diameters))
        empirical_variance = sample.design_effect * ((weights * ((diameters <= value) - level)) ** 2).sum()
        cdf_error = max(empirical_variance, level * (1 - level) / count) ** 0.5
        ends = np.interp(level + SIGNS * _compute_coverage_factor(count - 1) * cdf_error, *inverse_cdf)
        low, high = value + SIGNS * np.hypot(ends - value, sample.common_margin)
        estimates[name] = Estimate(value, float(np.maximum(low, 0)), float(high))
    return estimates


def _estimate_moments(sample: _Sample) -> dict[str, Estimate]:
    """Estimate ``d32``, ``mean`` and ``cv``, with intervals that are computed for their logarithms."""
    diameters, weights, count = sample.diameters, sample.weights, sample.effective_count
    mean, mean_square = weights @ diameters, weights @ diameters**2
    d32, deviations = weights @ diameters**3 / mean_square, diameters - mean
    variance = weights @ deviations**2
    cv = np.sqrt(variance / (1 - weights @ weights)) / mean if len(diameters) > 1 else np.nan
    log_influences = {
        "d32": diameters**2 * (diameters / d32 - 1) / mean_square,
        "mean": deviations / mean,
        "cv": (deviations**2 / (variance or 1) - 1) / 2 - deviations / mean,
    }
    # Large objects have large border weights, so the effective sample size is lower where it matters here.
    volumes = weights * diameters**3
    lognormal_margins = _compute_lognormal_margins(cv, volumes.sum() / (volumes @ weights) / sample.design_effect)
    lognormal_weight = LOGNORMAL_PRIOR_COUNT / (LOGNORMAL_PRIOR_COUNT + count)
    estimates = {}
    for name, value in (("d32", d32), ("mean", mean), ("cv", cv)):
        margins = _compute_delta_margins(sample, log_influences[name])
        if name in lognormal_margins:
            # A small sample often lacks the large objects that dominate d32 and cv, and cannot show that it does.
            upper_margin = np.log1p(margins[1])  # The acceleration already accounts for the skew on this side.
            excess = max(lognormal_margins[name] ** 2 - upper_margin**2, 0)
            margins[1] = np.sqrt(upper_margin**2 + lognormal_weight * excess)
        margins = np.hypot(margins, sample.common_margin / (d32 if name == "d32" else mean))
        margins[margins > MAX_LOG_MARGIN] = np.inf
        with np.errstate(invalid="ignore"):  # A cv of 0 times an unbounded factor.
            estimates[name] = Estimate(float(value), *(value * np.exp(SIGNS * margins)).tolist())
    return estimates


def _compute_delta_margins(sample: _Sample, influences: np.ndarray) -> np.ndarray:
    """Compute the lower and upper 95% margins (2,) of a statistic from its (N,) influence function.

    If a few objects dominate the statistic, it has fewer degrees of freedom (Satterthwaite), and its interval extends
    further towards them (Efron's acceleration).
    """
    contributions, design_effect = sample.weights * influences, sample.design_effect
    norm = np.linalg.norm(contributions)
    contributions = contributions / (norm or 1)
    degrees_of_freedom = min(sample.effective_count - 1, 2 / (design_effect * (contributions**4).sum() + 1e-12))
    acceleration = design_effect**0.5 * (contributions**3).sum() / 6
    skew = np.exp(SIGNS * acceleration * (2 * Z_95 + 1 / Z_95))
    return norm * design_effect**0.5 * _compute_coverage_factor(degrees_of_freedom) * skew


def _compute_lognormal_margins(cv: float, count: float) -> dict[str, float]:
    """Compute the upper 95% margins of log d32 and log cv for `count` lognormal diameters with a sample `cv`.

    For log-diameters of mean m and variance v, ``log d32 = m + 2.5 v`` and ``cv² = exp(v) - 1``.
    """
    if not (cv > 0 and count - 1 >= MIN_DEGREES_OF_FREEDOM):
        return {}
    log_variance = np.log1p(cv**2)
    upper_log_variance = log_variance / compute_reduced_chi2_quantile(count - 1, -Z_95)
    mean_margin = compute_t_quantile(count - 1) * np.sqrt(log_variance / count)
    inflation = np.sqrt(1 + LOGNORMAL_INFLATION * log_variance)  # The sample cv of skewed data is biased low.
    with np.errstate(over="ignore"):
        return {
            "d32": inflation * np.hypot(mean_margin, 2.5 * (upper_log_variance - log_variance)),
            "cv": inflation * np.log(np.expm1(upper_log_variance) / cv**2) / 2,
        }
