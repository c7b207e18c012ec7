"""Array operations whose spelling differs between NumPy arrays, torch tensors and traced arrays."""

from typing import Any

import numpy as np

type Array = Any
"""A NumPy array, a torch tensor or a `TracedArray`. Results are of the same kind as the input."""


def is_tracing(array: Array) -> bool:
    """Check whether `array` is a `TracedArray`, whose values and row count are unknown until the graph runs."""
    return hasattr(array, "is_traced")


def get_namespace(array: Array) -> Any:
    """Return the module whose functions accept `array`."""
    if isinstance(array, (np.ndarray, np.generic, float)):
        return np
    if is_tracing(array):
        return array.__array_namespace__()
    import array_api_compat.torch

    return array_api_compat.torch


def to_numpy(array: Array) -> np.ndarray:
    """Copy a tensor to the host. A NumPy array is returned as it is."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def unstack_columns(array: Array) -> tuple[Array, ...]:
    """Split a (..., K) array into K arrays of shape (...)."""
    if isinstance(array, np.ndarray):
        return tuple(array.T if array.ndim < 3 else array.transpose(-1, *range(array.ndim - 1)))
    return tuple(array.unbind(-1))


def stack_columns(*columns: Array) -> Array:
    """Stack K arrays of shape (...) into one of shape (..., K)."""
    if (xp := get_namespace(columns[0])) is np:
        return np.concatenate([column[..., None] for column in columns], -1)  # A third of np.stack's overhead.
    return xp.stack(columns, axis=-1)


def make_identity(size: int, like: Array) -> Array:
    """Make the (size, size) identity matrix with the kind, dtype and device of `like`."""
    xp = get_namespace(like)
    if is_tracing(like):
        return xp.asarray(np.eye(size), like.dtype, like)
    if xp is np:
        return np.eye(size, dtype=like.dtype)
    import torch  # The array API's wrapper fills the diagonal in place, which torch.export rejects.

    return torch.eye(size, dtype=like.dtype, device=like.device)


def eliminate_gauss_jordan(system: Array) -> Array:
    """Solve (N, K, K + M) augmented positive definite systems without pivoting, in operators that ONNX has."""
    size = system.shape[1]
    identity = make_identity(size, system)
    for k in range(size):
        pivot_row = system[:, k : k + 1] / system[:, k : k + 1, k : k + 1]
        system = system - (system[:, :, k : k + 1] - identity[:, k : k + 1]) * pivot_row
    return system[:, :, size:]


def solve_spd(matrix: Array, right_side: Array) -> Array:
    """Solve ``matrix @ x = right_side`` for (N, K, K) positive definite matrices and (N, K, M) right sides."""
    xp = get_namespace(matrix)
    if is_tracing(matrix):
        return eliminate_gauss_jordan(xp.concat([matrix, right_side], axis=2))
    # solve_ex does not wait for the device to report singular matrices.
    return np.linalg.solve(matrix, right_side) if xp is np else xp.linalg.solve_ex(matrix, right_side)[0]


def invert_spd(matrix: Array) -> Array:
    """Invert (N, K, K) positive definite matrices."""
    if isinstance(matrix, np.ndarray):
        return np.linalg.inv(matrix)
    return solve_spd(matrix, get_namespace(matrix).zeros_like(matrix) + make_identity(matrix.shape[1], matrix))
