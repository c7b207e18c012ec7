import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import softmax

from ellipsefit.losses import NeighborhoodCovariancePseudoLabeler, mahalanobis_covariance_pseudo_labels


@pytest.mark.parametrize("metric", ["mahalanobis", "euclidean"])
@pytest.mark.parametrize("width", [3, 12])
def test_against_scipy(metric, width):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, width)) @ rng.normal(0, 0.4, (width, width)), rng.normal(size=(60, 2))
    squared = (
        cdist(x, x, metric) ** 2 if metric == "euclidean" else cdist(x, x, metric, VI=np.linalg.inv(np.cov(x.T))) ** 2
    )
    for row, label in enumerate(mahalanobis_covariance_pseudo_labels(x, y, 10, metric)):
        neighbors = np.argsort(squared[row])[1:11]
        assert_allclose(label, np.cov(y[neighbors].T, aweights=softmax(-squared[row, neighbors]), ddof=0), atol=2e-6)


def test_recovers_known_covariances():
    rng = np.random.default_rng(0)
    x, expected = rng.uniform(-1, 1, (4000, 1)), np.array([[[4, 1.5], [1.5, 1]], [[1, -0.5], [-0.5, 2]]])
    side = (x[:, 0] > 0).astype(int)
    y = (np.linalg.cholesky(expected)[side] @ rng.normal(size=(4000, 2, 1)))[..., 0]
    labels = NeighborhoodCovariancePseudoLabeler(k=64).fit_predict(torch.tensor(x), torch.tensor(y))
    assert_allclose([labels[side == k].mean(0).numpy() for k in (0, 1)], expected, rtol=0.12)


def test_duplicates_and_constant_columns_give_positive_definite_labels():
    labels = mahalanobis_covariance_pseudo_labels(np.ones((40, 2)), np.ones((40, 3)), k=5)
    assert_allclose(np.linalg.eigvalsh(labels), 1e-6)


def test_50000_rows_fit_in_memory():
    rng = np.random.default_rng(0)
    tracemalloc.start()
    labels = mahalanobis_covariance_pseudo_labels(rng.normal(size=(50_000, 3)), rng.normal(size=(50_000, 2)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert labels.shape == (50_000, 2, 2) and peak < 300e6
