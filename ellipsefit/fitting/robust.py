"""Separating the points on an ellipse from outliers, without a given noise level.

1. Fit conics to random minimal subsets of the points, as RANSAC does.
2. Score each ellipse by how unlikely its best band of near points would be among points uniform in a box.
3. Refine the best few by expectation-maximization (EM) of a mixture: Gaussian noise about the rim, and such outliers.

Lengths are fractions of the size of the point cloud, unless they have another unit.
"""

import math
from typing import NamedTuple

import numpy as np

from ellipsefit.fitting.adjustment import ELLIPSE_UNKNOWNS, apply_step, compute_variance_factor, count_unknowns
from ellipsefit.fitting.geometric import compute_gauss_newton_step, project_points
from ellipsefit.geometry.algebra import Sym2
from ellipsefit.geometry.conversions import complete_square, shape_to_axes
from ellipsefit.geometry.measures import perimeter

MIN_EXTRA_POINTS = 2  # Beyond the unknowns: the minimum that can confirm an ellipse.
HYPOTHESIS_COUNT = 2000  # At 60% outliers, about 20 of them sample only inliers.
MAX_SCORED_POINTS = 400
MIN_AXIS_RATIO = 1e-3  # The b / a under which a hypothesis is a line.

BOX_QUANTILES = 0.05, 0.95  # Of each coordinate. The cloud's size is the diagonal between them.
BOX_FRACTION = 0.9  # Of a side of the outliers' box, which those quantiles span.
MIN_BOX_SIDE = 0.2
MAX_RIM_LENGTH = 2.5  # The longest part of a rim that counts, per width plus height of the box.
MAX_COORDINATE = 100  # A more distant point would cause cancellation among the others.

BAND_COUNT = 24  # The widths that are tried about each hypothesis.
MAX_BAND_PROBABILITY = 0.999  # That an outlier falls in a band.
MIN_INLIER_FRACTION = 0.12
MIN_NOISE = 1e-7
QUANTIZATION_NOISE = 12**-0.5  # Pixels.
EVIDENCE_MARGIN = 5.0  # Nats beyond what the best of many hypotheses reaches by chance.
FULL_MARGIN_COUNT = 50  # With fewer points, the margin shrinks in proportion.
# So few key points, or integer pixels of a small outline, can never exceed chance by much, yet are not random.
MAX_KEY_POINTS, MAX_SMALL_OUTLINE_POINTS = 12, 40

EM_CANDIDATE_COUNT, EM_ITERATIONS = 6, 10
INITIAL_INLIER_FRACTION, INLIER_FRACTION_RANGE = 0.5, (0.01, 0.99)
INLIER_SIGMAS = 3  # Standard deviations of the noise, within which any point is an inlier.


class Mixtures(NamedTuple):
    """K models of a point cloud, each of inliers about a rim and outliers in a box."""

    params: np.ndarray
    """(K, 5) ellipses."""
    noise: np.ndarray
    """(K, 1) standard deviations across the rim."""
    inlier_fraction: np.ndarray
    """(K, 1)"""

    def compute_posteriors(self, distances: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute each point's inlier probability (K, P), and its likelihood relative to that of an outlier."""
        gaussian = np.exp(-0.5 * (distances / self.noise) ** 2) / (math.sqrt(math.tau) * self.noise)
        inlier_likelihood = self.inlier_fraction * gaussian / _compute_outlier_density(self.params, box)[:, None]
        likelihood = inlier_likelihood + 1 - self.inlier_fraction
        return inlier_likelihood / likelihood, likelihood


def _compute_outlier_density(params: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Compute the density (T,) of an outlier's distance from (T, 5) rims, near 0, for a `box` of (2,) sides."""
    return np.minimum(perimeter(params), MAX_RIM_LENGTH * box.sum()) / box.prod()


def _sample_hypotheses(points: np.ndarray, circle: bool, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Fit ellipses (T, 5) to random minimal subsets of (P, 2) `points`. Also return the Sampson distances (T, P).

    Each is the conic ``x² + y² + p (x² - y²) + 2 q x y + lx x + ly y + constant = 0``. A circle has ``p = q = 0``.
    """
    centroid, unknown_count = points.mean(0), count_unknowns(circle)
    x, y = (points - centroid).T
    fixed_term, terms = x * x + y * y, np.array([x * x - y * y, 2 * x * y, x, y, np.ones_like(x)])
    design, linear_terms = terms[-unknown_count:].T, terms[-3:]
    subsets = rng.integers(len(points), size=(HYPOTHESIS_COUNT, unknown_count))
    subsets = subsets[(np.diff(np.sort(subsets), axis=1) > 0).all(1)]  # No point is drawn twice.
    subsets = subsets[np.linalg.det(design[subsets]) != 0]
    conics = np.zeros((len(subsets), ELLIPSE_UNKNOWNS))
    conics[:, -unknown_count:] = np.linalg.solve(design[subsets], -fixed_term[subsets, None])[..., 0]

    p, q, lx, ly, constant = conics.T
    x, y, shape, _ = complete_square(Sym2(1 + p, q, 1 - p), lx / 2, ly / 2, constant)
    a, b, theta = shape_to_axes(shape)
    params = np.stack([x + centroid[0], y + centroid[1], a, b, theta], 1)
    is_ellipse = np.isfinite(params).all(1) & (b > MIN_AXIS_RATIO * a)

    conics = conics[is_ellipse]
    p, q, lx, ly, _ = conics.T
    slope_x = np.stack([2 + 2 * p, 2 * q, lx], 1) @ linear_terms
    slope_y = np.stack([2 * q, 2 - 2 * p, ly], 1) @ linear_terms
    return params[is_ellipse], abs(fixed_term + conics @ terms) / np.sqrt(slope_x * slope_x + slope_y * slope_y)


def _compute_evidence(
    params: np.ndarray, distances: np.ndarray, box: np.ndarray, unknown_count: int, min_noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the log likelihood ratio (T,) of each hypothesis's best band against chance, and its half-width (T,)."""
    count = distances.shape[1]
    min_rank = min(max(MIN_INLIER_FRACTION * count, unknown_count + MIN_EXTRA_POINTS), count)
    ranks = np.unique(np.linspace(min_rank, count, BAND_COUNT).astype(int))
    widths = np.sort(distances, 1)[:, ranks - 1].clip(2 * min_noise)
    # Far from a rim the Sampson distance is half the true one, so a wide band is a disc of twice its width.
    probability = 2 * widths * _compute_outlier_density(params, box)[:, None] + np.pi * (2 * widths) ** 2 / box.prod()
    probability = probability.clip(max=MAX_BAND_PROBABILITY)
    # The counts are binomial. The points that defined a hypothesis are no evidence for it.
    inside, outside = ranks - unknown_count, count - ranks
    fraction = inside / (count - unknown_count)
    evidence = inside * np.log(fraction / probability)
    evidence += outside * np.log(np.where(outside > 0, 1 - fraction, 1) / (1 - probability))
    evidence[~(fraction > probability)] = 0
    return evidence.max(1), widths[np.arange(len(widths)), evidence.argmax(1)]


def _compute_evidence_threshold(point_count: int, unknown_count: int, are_integers: bool) -> float:
    """Compute the evidence, in nats, that the best hypothesis must exceed."""
    if point_count <= (MAX_SMALL_OUTLINE_POINTS if are_integers else MAX_KEY_POINTS):
        return 0
    distinct_count = min(math.comb(point_count, unknown_count), HYPOTHESIS_COUNT)
    return math.log(distinct_count) + EVIDENCE_MARGIN * min(point_count / FULL_MARGIN_COUNT, 1)


def _run_em(mixtures: Mixtures, points: np.ndarray, box: np.ndarray, circle: bool, min_noise: float) -> Mixtures:
    """Optimize `mixtures` on (P, 2) `points`, and return the most likely as a set of one."""
    for _ in range(EM_ITERATIONS):
        projection = project_points(mixtures.params, points[None])
        posteriors, likelihood = mixtures.compute_posteriors(projection.distances, box)
        # The maximization is one weighted step of the ellipse, and the noise that remains after it.
        step, _, reduction = compute_gauss_newton_step(mixtures.params, projection, posteriors, circle)
        params, inlier_counts = apply_step(mixtures.params, step), posteriors.sum(1, keepdims=True)
        cost = abs((posteriors * projection.distances**2).sum(1) - reduction)[:, None]
        mixtures = Mixtures(
            params=np.where(np.isfinite(params).all(1, keepdims=True), params, mixtures.params),
            noise=np.sqrt(cost / np.maximum(inlier_counts - count_unknowns(circle), 1)).clip(min_noise),
            inlier_fraction=(inlier_counts / len(points)).clip(*INLIER_FRACTION_RANGE),
        )
    best = [np.log(likelihood).sum(1).argmax()]
    return Mixtures(*(column[best] for column in mixtures))


def find_inliers(points: np.ndarray, circle: bool, seed: int) -> np.ndarray:
    """Find the mask (P,) of the (P, 2) `points` on one ellipse. It is all False if no ellipse is significant."""
    rng, unknown_count = np.random.default_rng(seed), count_unknowns(circle)
    if len(points) <= unknown_count + MIN_EXTRA_POINTS:
        return np.ones(len(points), bool)
    low, high = np.quantile(points, BOX_QUANTILES, axis=0)
    size = float(np.hypot(*(high - low))) or 1.0
    # Some integer points lie exactly on a conic by chance, which is no evidence of low noise.
    are_integers = bool((points == points.round()).all())
    min_noise = QUANTIZATION_NOISE / size if are_integers else MIN_NOISE
    points = (points - (low + high) / 2) / size
    box = np.maximum((high - low) / size / BOX_FRACTION, MIN_BOX_SIDE)
    sample = points if len(points) <= MAX_SCORED_POINTS else rng.choice(points, MAX_SCORED_POINTS, replace=False)
    sample = sample[(abs(sample) < MAX_COORDINATE).all(1)]

    params, distances = _sample_hypotheses(sample, circle, rng)
    if not len(params):
        return np.ones(len(points), bool)  # The plain fit then reports why there is no ellipse.
    evidence, widths = _compute_evidence(params, distances, box, unknown_count, min_noise)
    if evidence.max() <= _compute_evidence_threshold(len(sample), unknown_count, are_integers):
        return np.zeros(len(points), bool)

    best = np.argsort(-evidence)[:EM_CANDIDATE_COUNT]
    candidates = Mixtures(params[best], widths[best, None] / 2, np.full((len(best), 1), INITIAL_INLIER_FRACTION))
    mixture = _run_em(candidates, sample, box, circle, min_noise)
    distances = project_points(mixture.params, points[None]).distances
    posteriors, _ = mixture.compute_posteriors(distances, box)
    # A noise level estimated from few points may be far too small, as Student's distribution describes.
    degrees_of_freedom = np.maximum(mixture.inlier_fraction * len(sample) - unknown_count, 1)
    max_distance = INLIER_SIGMAS * mixture.noise * compute_variance_factor(degrees_of_freedom) * degrees_of_freedom
    return ((posteriors > 0.5) | (abs(distances) < max_distance))[0]
