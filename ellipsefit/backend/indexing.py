"""Selecting, grouping and pairing rows. A *table* is a plain or named tuple of arrays with one row per item."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, is_tracing

MAX_BRUTE_FORCE_PAIRS = 40_000  # Up to this count, testing every pair is faster than sorting.
MAX_CACHED_SIZE = 4096  # Elements of a constant that stays on its device between calls.
GPU_BLOCK_FACTOR = 128  # Rows in a block on a GPU, per row in a block on a CPU.


def may_have_any(mask: Array) -> bool:
    """Return False only if no entry of `mask` is true, so that the caller can skip work. True while tracing."""
    return is_tracing(mask) or bool(mask.any())


def may_have_rows(array: Array) -> bool:
    """Return False only if `array` has no rows, so that the caller can skip work. True while tracing."""
    return is_tracing(array) or len(array) > 0


def make_constant(values: Any, like: Array) -> Array:
    """Convert `values` to a float32 array of the kind, and on the device, of `like`. Do not modify the result."""
    if isinstance(like, np.ndarray):
        return np.asarray(values, np.float32)
    xp = get_namespace(like)
    if is_tracing(like):
        return xp.asarray(values, xp.float32, like)
    array = np.asarray(values, np.float32)
    upload = _upload_constant if array.size <= MAX_CACHED_SIZE else _upload_constant.__wrapped__
    return upload(array.tobytes(), array.shape, like.device)


@lru_cache(maxsize=1024)
def _upload_constant(content: bytes, shape: tuple[int, ...], device: Any) -> Array:
    """Copy float32 `content` to a torch `device`. Each copy waits for the device, so the results are cached."""
    import torch

    with torch.inference_mode(False):
        return torch.tensor(np.frombuffer(content, np.float32).reshape(shape), device=device)


def arange(count: int, like: Array) -> Array:
    """Make the integers 0 to ``count - 1`` as an array of the kind, and on the device, of `like`."""
    if isinstance(like, np.ndarray):
        return np.arange(count)
    if is_tracing(like):
        return get_namespace(like).arange(count, like)
    import torch  # The array API's wrapper branches on count == 0, which torch.export cannot evaluate.

    return torch.arange(count, device=like.device)


def make_row_indices(array: Array) -> Array:
    """Make the indices (N,) of an array of N rows."""
    return arange(array.shape[0], array)


def find_nonzero(mask: Array) -> Array:
    """Find the indices (K,) at which an (N,) mask is true."""
    return mask.nonzero()[0] if isinstance(mask, np.ndarray) or is_tracing(mask) else mask.nonzero()[:, 0]


def argsort_descending(scores: Array) -> Array:
    """Compute the stable order (N,) of descending `scores`."""
    return get_namespace(scores).argsort(-scores, stable=True)


def take_rows[Table: tuple](table: Table, indices: Array) -> Table:
    """Select rows of `table` by indices, a mask or a slice."""
    return tuple.__new__(type(table), [column[indices] for column in table])


def put_rows[Table: tuple](table: Table, indices: Array, values: Table) -> None:
    """Overwrite rows of `table` in place. Traced arrays need `replace_rows`."""
    for column, replacement in zip(table, values, strict=True):
        column[indices] = replacement


def concatenate_rows[Table: tuple](tables: Sequence[Table]) -> Table:
    """Concatenate the rows of several tables of one type."""
    if len(tables) == 1:
        return tables[0]
    columns = [get_namespace(parts[0]).concat(parts) for parts in zip(*tables, strict=True)]
    return tuple.__new__(type(tables[0]), columns)


def replace_rows[Table: tuple](table: Table, mask: Array, values: Table) -> Table:
    """Copy `table`, with the rows of `values` in order where the (N,) `mask` is true."""
    xp = get_namespace(mask)
    indices = xp.where(mask, xp.astype(mask, xp.int64).cumsum(0) + (mask.shape[0] - 1), make_row_indices(mask))
    return take_rows(concatenate_rows([table, values]), indices)


def map_row_blocks[Table: tuple, Result: tuple](
    function: Callable[[Table], Result], table: Table, block_size: int
) -> Result:
    """Apply `function` to blocks of rows, and concatenate the resulting tables.

    `block_size` is the row count whose temporaries fit a CPU's cache. A GPU gets larger blocks, and a traced
    table is one block.
    """
    first_column = table[0]
    if is_tracing(first_column) or len(first_column) <= block_size:
        return function(table)
    if str(first_column.device) != "cpu":
        block_size *= GPU_BLOCK_FACTOR
    starts = range(0, len(first_column), block_size)
    return concatenate_rows([function(take_rows(table, slice(start, start + block_size))) for start in starts])


def sum_by_group(groups: Array, values: Array, group_count: int) -> Array:
    """Sum the rows of (N, ...) `values` by their (N,) group indices, into shape (group_count, ...).

    If `values` has several axes, `groups` must be sorted.
    """
    shape = group_count, *values.shape[1:]
    if is_tracing(values):
        xp = get_namespace(values)
        return xp.scatter_reduce(xp.broadcast_to(xp.asarray(0, values.dtype, values), shape), groups, values, "add")
    if not isinstance(values, np.ndarray):
        return values.new_zeros(shape).index_add(0, groups, values)
    if values.ndim == 1:
        return np.bincount(groups, values, group_count).astype(values.dtype)
    # For small groups, a loop over the position within the group is several times faster than np.add.reduceat.
    sums, counts = np.zeros(shape, values.dtype), np.bincount(groups, minlength=group_count)
    starts = counts.cumsum() - counts
    for position in range(counts.max(initial=0)):
        indices = np.flatnonzero(counts > position)
        sums[indices] += values[starts[indices] + position]
    return sums


def min_by_group(groups: Array, values: Array, initial: Array) -> Array:
    """Compute each group's minimum over its entry of `initial` and its entries of the (N,) `values`."""
    if isinstance(values, np.ndarray):
        minima = initial.copy()
        np.minimum.at(minima, groups, values)
        return minima
    if is_tracing(values):
        return get_namespace(values).scatter_reduce(initial, groups, values, "min")
    return initial.scatter_reduce(0, groups, values, "amin")


def find_pairs_within(points: Array, radii: Array, others: Array) -> tuple[Array, Array]:
    """Find the indices (i, j) of all pairs with ``others[j]`` within ``radii[i]`` of ``points[i]`` in both x and y.

    `points` is (N, 2), `radii` (N,) and `others` (M, 2). Time and memory are proportional to the number of near pairs.
    """
    if not isinstance(points, np.ndarray):
        i, j = _find_pairs_in_x(points[:, 0], radii, others[:, 0])
    elif len(points) * len(others) > MAX_BRUTE_FORCE_PAIRS:
        i, j = _find_pairs_in_bands(points, radii, others)
    else:
        near_x, near_y = (abs(points[:, k, None] - others[:, k]) <= radii[:, None] for k in (0, 1))
        return np.divmod(np.flatnonzero(near_x & near_y), max(len(others), 1))
    near_x, near_y = (abs(points[:, k][i] - others[:, k][j]) <= radii[i] for k in (0, 1))
    near = find_nonzero(near_x & near_y)
    return i[near], j[near]


def _find_pairs_in_x(x: Array, radii: Array, others: Array) -> tuple[Array, Array]:
    """Find the pairs that are near in x alone."""
    i, positions = expand_ranges(_count_below(others, x - radii), _count_below(others, x + radii))
    return i, others.argsort()[positions]


def _count_below(values: Array, limits: Array) -> Array:
    """Count the `values` below each of `limits`, by sorting both together: ONNX has no binary search."""
    xp = get_namespace(values)
    order = xp.concat([limits, values]).argsort()
    counts = xp.astype(order >= limits.shape[0], xp.int64).cumsum(0)
    return counts[order.argsort()[make_row_indices(limits)]]


def _find_pairs_in_bands(points: np.ndarray, radii: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the pairs that are near in x, and lie in horizontal bands that are near in y."""
    # Concatenating the bands turns each search square into a few intervals of one sorted key.
    low, high = others.min(0).astype(float), others.max(0).astype(float)
    band_height = max(2 * float(np.median(radii)), (high[1] - low[1]) / len(others), 1e-9)
    band_length = high[0] - low[0] + 1
    keys = (others[:, 1] - low[1]) // band_height * band_length + (others[:, 0] - low[0])
    order = np.argsort(keys)
    keys = keys[order]
    start, stop = ((points + sign * radii[:, None]).clip(low, high) - low for sign in (-1, 1))
    i, bands = expand_ranges((start[:, 1] // band_height).astype(int), (stop[:, 1] // band_height).astype(int) + 1)
    first_keys, last_keys = bands * band_length + start[i, 0], bands * band_length + stop[i, 0]
    intervals, positions = expand_ranges(keys.searchsorted(first_keys), keys.searchsorted(last_keys, "right"))
    return i[intervals], order[positions]


def expand_ranges(start: Array, stop: Array) -> tuple[Array, Array]:
    """Enumerate every (k, n) with ``start[k] <= n < stop[k]``."""
    xp, lengths = get_namespace(start), stop - start
    ends = lengths.cumsum(0)
    if is_tracing(start):  # ONNX has no repeat.
        total = lengths.sum()
        range_indices = sum_by_group(ends, xp.ones_like(ends), total + 1).cumsum(0)[:-1]
    else:
        range_indices = xp.repeat(make_row_indices(start), lengths)
    return range_indices, make_row_indices(range_indices) + (stop - ends)[range_indices]
