"""Counts and size distributions of objects, and the processing behind the ``size`` command."""

from ellipsefit.analysis.sizes.distribution import SizeDistribution, size_distribution

__all__ = ["SizeDistribution", "size_distribution"]
