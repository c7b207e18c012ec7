"""The accuracy of size distributions on rendered discs, and the coverage of their intervals in simulation."""

import argparse
from collections.abc import Iterator

import numpy as np
from discs import render_discs, scatter_circles
from scipy import stats
from timing import print_table

import ellipsefit as ef
from ellipsefit.analysis.sizes.statistics import STATISTIC_NAMES, estimate_statistics

IMAGE_SIDE = 512  # Pixels.
DISC_COUNT = 2400
SAMPLE_COUNT = 2000  # Simulated samples per row of the coverage table.
DISTRIBUTIONS = {
    "lognormal, σ = 0.1": stats.lognorm(0.1),
    "lognormal, σ = 0.5": stats.lognorm(0.5),
    "gamma, shape 4": stats.gamma(4),
    "uniform, 1 to 3": stats.uniform(1, 2),
}


def measure_accuracy() -> Iterator[list]:
    rng = np.random.default_rng(0)
    for median_radius, log_std, discs_per_image in ((6, 0.2, 200), (14, 0.3, 60), (30, 0.3, 14)):
        radii = rng.lognormal(np.log(median_radius), log_std, (DISC_COUNT // discs_per_image, discs_per_image))
        images = (render_discs(scatter_circles(row, IMAGE_SIDE, rng), IMAGE_SIDE, rng) for row in radii)
        sizes = ef.size_distribution([ef.detect(image, objects=True) for image in images])
        expected, unweighted = 2 * np.median(radii), np.median(sizes.diameters)
        yield [f"{expected:.2f}", sizes.count, f"{sizes.d50 / expected - 1:+.2%}", f"{unweighted / expected - 1:+.2%}"]


def measure_coverage() -> Iterator[list]:
    rng = np.random.default_rng(0)
    for title, distribution in DISTRIBUTIONS.items():
        d32, mean = distribution.moment(3) / distribution.moment(2), distribution.mean()
        expected = [*distribution.ppf([0.1, 0.5, 0.9]), d32, mean, distribution.std() / mean]
        for count in (30, 300):
            samples = np.sort(distribution.rvs((SAMPLE_COUNT, count), random_state=rng))
            runs = [estimate_statistics(diameters, np.ones(count), 0.0) for diameters in samples]
            _, low, high = np.array([[run[name] for name in STATISTIC_NAMES] for run in runs]).transpose(2, 0, 1)
            yield [title, count, *(f"{value:.0%}" for value in ((low <= expected) & (expected <= high)).mean(0))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coverage-only", action="store_true", help="skip the table that runs the detector")
    if not parser.parse_args().coverage_only:
        print_table(["True D50, px", "Whole objects", "Error", "Without the border correction"], measure_accuracy())
    print_table(["Diameters", "Objects", *STATISTIC_NAMES], measure_coverage())


if __name__ == "__main__":
    main()
