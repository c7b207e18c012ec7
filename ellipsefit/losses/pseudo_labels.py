"""Covariance targets for regression data that has none, from each row's neighbors."""

from dataclasses import asdict, dataclass

import numpy as np
import torch

from ellipsefit.backend.arrays import Array
from ellipsefit.ellipses import convert_to_array
from ellipsefit.errors import EllipseFitError
from ellipsefit.losses.reduction import check_choice

METRICS = ("mahalanobis", "euclidean")
BLOCK_SIZE = 4_000_000  # Array elements in one block.
MAX_TREE_DIMENSIONS = 10  # Beyond this a k-d tree is slower than comparing all rows.


def _convert_rows(values: Array, name: str) -> np.ndarray:
    array = convert_to_array(values, name)
    if array.ndim not in (1, 2) or len(array) < 3:
        raise EllipseFitError(f"{name} must have shape (n, d) or (n,) with n of 3 or more, not {array.shape}")
    array = array.reshape(len(array), -1)
    if not np.isfinite(array).all():
        raise EllipseFitError(f"row {np.isfinite(array).all(1).argmin()} of {name} is NaN or infinite")
    return array


def _whiten_rows(x: np.ndarray) -> np.ndarray:
    """Transform the centered rows (n, p) of `x` to an identity covariance. Redundant directions become 0."""
    x = x / np.where(x.std(0) > 0, x.std(0), 1)
    values, vectors = np.linalg.eigh(x.T @ x / (len(x) - 1))
    return x @ (vectors / np.sqrt(np.where(values > 1e-12, values, np.inf)))


def _find_neighbors(x: np.ndarray, k: int) -> np.ndarray:
    """Find the indices (n, k) of each row's `k` nearest other rows."""
    if x.shape[1] <= MAX_TREE_DIMENSIONS:
        from scipy.spatial import KDTree

        index = KDTree(x).query(x, k + 1, workers=-1)[1]
    else:
        points, index, step = torch.from_numpy(x), np.empty((len(x), k + 1), int), max(BLOCK_SIZE // len(x), 1)
        norms, distances = points.square().sum(1), points.new_empty(step, len(x))
        for start in range(0, len(x), step):
            block = points[start : start + step]
            torch.addmm(norms, block, points.T, alpha=-2, out=distances[: len(block)])
            index[start : start + step] = distances[: len(block)].topk(k + 1, largest=False).indices.numpy()
    # Among duplicates, a row need not be its first neighbor, or among them at all.
    is_other = index != np.arange(len(x))[:, None]
    is_other[is_other.all(1), -1] = False
    return index[is_other].reshape(-1, k)


def mahalanobis_covariance_pseudo_labels(
    x: Array, y: Array, k: int = 32, metric: str = "mahalanobis", temperature: float = 1.0, min_eigenvalue: float = 1e-6
) -> Array:
    """Compute, for each row, the weighted covariance of `y` over its `k` nearest other rows in `x`.

    Parameters
    ----------
    x, y : (n, p) inputs and (n, d) targets, as arrays or tensors.
    k : neighbors per row; all the others if there are fewer.
    metric : ``"mahalanobis"``, under the covariance of all of `x`, or ``"euclidean"``.
    temperature : the weights are the softmax of ``-distance² / temperature``.
    min_eigenvalue : smaller eigenvalues of a result are raised to this.

    Returns
    -------
    (n, d, d) covariances; a tensor on the device of `y` if that is one. Memory grows in proportion to n.

    Examples
    --------
    >>> tuple(ef.losses.mahalanobis_covariance_pseudo_labels(torch.rand(50, 3), torch.rand(50, 2), k=8).shape)
    (50, 2, 2)
    """
    check_choice("metric", metric, METRICS)
    if k < 2 or not temperature > 0:
        raise EllipseFitError(f"`k=` must be 2 or more and `temperature=` positive, not {k} and {temperature}")
    inputs, targets = _convert_rows(x, "x"), _convert_rows(y, "y")
    if len(inputs) != len(targets):
        raise EllipseFitError(f"x has {len(inputs)} rows, but y has {len(targets)}")
    inputs = inputs - inputs.mean(0)
    inputs = _whiten_rows(inputs) if metric == "mahalanobis" else inputs
    neighbors = _find_neighbors(inputs, min(k, len(inputs) - 1))

    labels = np.empty((*targets.shape, targets.shape[1]))
    blocks = neighbors.size * (inputs.shape[1] + targets.shape[1]) // BLOCK_SIZE + 1
    for rows in np.array_split(np.arange(len(inputs)), blocks):
        squared = ((inputs[neighbors[rows]] - inputs[rows, None]) ** 2).sum(-1, keepdims=True)
        weights = np.exp((squared.min(1, keepdims=True) - squared) / temperature)
        weights /= weights.sum(1, keepdims=True)
        deviations = targets[neighbors[rows]]
        deviations -= (weights * deviations).sum(1, keepdims=True)
        values, vectors = np.linalg.eigh((weights * deviations).mT @ deviations)
        clamped = (vectors * values.clip(min_eigenvalue)[:, None]) @ vectors.mT
        labels[rows] = (clamped + clamped.mT) / 2
    if isinstance(y, torch.Tensor):
        return torch.as_tensor(labels, dtype=torch.promote_types(y.dtype, torch.float32), device=y.device)
    return labels


@dataclass
class NeighborhoodCovariancePseudoLabeler:
    """`mahalanobis_covariance_pseudo_labels` with stored options.

    Examples
    --------
    >>> labeler = ef.losses.NeighborhoodCovariancePseudoLabeler(k=8)
    >>> tuple(labeler.fit_predict(torch.rand(50, 3), torch.rand(50, 2)).shape)
    (50, 2, 2)
    """

    k: int = 32
    metric: str = "mahalanobis"
    temperature: float = 1.0
    min_eigenvalue: float = 1e-6

    def fit_predict(self, x: Array, y: Array) -> Array:
        """Compute covariances (n, d, d) for (n, p) inputs and (n, d) targets."""
        return mahalanobis_covariance_pseudo_labels(x, y, **asdict(self))
