"""The namespace of a `TracedArray`: the NumPy functions that the pipeline calls, as ONNX operators.

Each function has the meaning of its NumPy namesake. Operands may be traced arrays, NumPy arrays or Python numbers, and
at least one must be traced.
"""

# ruff: noqa: D103

import builtins
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
from onnx import helper

from ellipsefit.backend.traced_array import Dims, TracedArray

float32, float64, int64, uint8 = np.float32, np.float64, np.int64, np.uint8
INT64_MAX = np.iinfo(np.int64).max
type Axes = int | Sequence[int] | None


def _to_traced(operands: Sequence[Any], dtype: Any = None) -> list[TracedArray]:
    """Convert `operands` to traced arrays of one graph, cast to `dtype` if it is given."""
    builder = next(operand.builder for operand in operands if isinstance(operand, TracedArray))
    arrays = []
    for operand in operands:
        if isinstance(operand, TracedArray):
            arrays.append(operand if dtype is None else astype(operand, dtype))
        else:
            value = np.asarray(operand, dtype)
            arrays.append(TracedArray(builder, builder.add_constant(value), value.dtype, value.shape))
    return arrays


def _promote_types(operands: Sequence[Any]) -> np.dtype:
    return np.result_type(*(operand.dtype if isinstance(operand, TracedArray) else operand for operand in operands))


def _broadcast_dims(*all_dims: Dims) -> Dims:
    axes = zip_longest(*(dims[::-1] for dims in all_dims), fillvalue=1)
    lengths = [next((n for n in axis if n not in (1, None)), None if None in axis else 1) for axis in axes]
    return tuple(lengths[::-1])


def _replace_axis(dims: Dims, axis: int, *lengths: int | None) -> Dims:
    axis %= len(dims)
    return *dims[:axis], *lengths, *dims[axis + 1 :]


def _pack_integers(values: Sequence[Any]) -> Any:
    """Pack Python ints and traced scalars into one int64 vector."""
    is_static = builtins.all(not isinstance(value, TracedArray) for value in values)
    return np.array(values, np.int64) if is_static else stack(_to_traced(values, np.int64))


def _get_static_dims(shape: Sequence[Any]) -> Dims:
    return tuple(None if isinstance(length, TracedArray) else int(length) for length in shape)


def emit_node(operator: str, operands: Sequence[Any], dtype: Any, dims: Dims, **attributes: Any) -> TracedArray:
    """Record one node whose output has `dtype` and `dims`."""
    arrays = _to_traced(operands)
    (name,) = arrays[0].builder.add_node(operator, [array.name for array in arrays], **attributes)
    return TracedArray(arrays[0].builder, name, dtype, dims)


def asarray(values: Any, dtype: Any, like: TracedArray) -> TracedArray:
    return astype(
        _to_traced([values if isinstance(values, TracedArray) else np.asarray(values, dtype), like])[0], dtype
    )


def astype(x: TracedArray, dtype: Any, copy: bool = True) -> TracedArray:
    dtype = np.dtype(dtype)
    return x if x.dtype == dtype else emit_node("Cast", [x], dtype, x.dims, to=helper.np_dtype_to_tensor_dtype(dtype))


# Elementwise functions


def _apply_elementwise(operator: str, *operands: Any, result_dtype: Any = None) -> TracedArray:
    arrays = _to_traced(operands, _promote_types(operands))
    dims = _broadcast_dims(*(array.dims for array in arrays))
    return emit_node(operator, arrays, result_dtype or arrays[0].dtype, dims)


def _apply_to_floats(operator: str, *operands: Any) -> TracedArray:
    return _apply_elementwise(operator, *_to_traced(operands, _promote_types([*operands, 1.0])))


def _apply_in_float32(operator: str, x: TracedArray) -> TracedArray:
    """Apply an operator that some releases of ONNX Runtime implement for float32 alone."""
    return astype(_apply_elementwise(operator, astype(x, float32)), _promote_types([x, 1.0]))


def _bind_operators(function: Callable[..., TracedArray], operators: str) -> list[Callable[..., TracedArray]]:
    return [partial(function, operator) for operator in operators.split()]


add, subtract, multiply, minimum, maximum = _bind_operators(_apply_elementwise, "Add Sub Mul Min Max")
negative, abs, sign = _bind_operators(_apply_elementwise, "Neg Abs Sign")
logical_and, logical_or, logical_not = _bind_operators(_apply_elementwise, "And Or Not")
divide, reciprocal, sqrt, exp, log = _bind_operators(_apply_to_floats, "Div Reciprocal Sqrt Exp Log")
floor, ceil, round = _bind_operators(_apply_to_floats, "Floor Ceil Round")
sin, cos, atan, tanh = _bind_operators(_apply_in_float32, "Sin Cos Atan Tanh")
less, less_equal, equal, isnan = _bind_operators(
    partial(_apply_elementwise, result_dtype=np.bool_), "Less LessOrEqual Equal IsNaN"
)


def not_equal(x: Any, y: Any) -> TracedArray:
    return ~equal(x, y)


def isfinite(x: TracedArray) -> TracedArray:
    return abs(x) < math.inf


def pow(x: Any, y: Any) -> TracedArray:
    if isinstance(y, int | float) and y in (0.5, 2):  # Pow is several times slower.
        return x * x if y == 2 else sqrt(x)
    return _apply_elementwise("Pow", x, y)


def remainder(x: Any, y: Any) -> TracedArray:
    return x - floor(x / y) * y if _promote_types([x, y]).kind == "f" else _apply_elementwise("Mod", x, y)


def floor_divide(x: Any, y: Any) -> TracedArray:
    return floor(x / y) if _promote_types([x, y]).kind == "f" else _apply_elementwise("Div", x - x % y, y)


def log2(x: TracedArray) -> TracedArray:
    return log(x) / math.log(2)


def hypot(x: Any, y: Any) -> TracedArray:
    return sqrt(x * x + y * y)


def atan2(y: TracedArray, x: TracedArray) -> TracedArray:
    angle = atan(where(y == 0, y, y / x))
    return where(x < 0, where(y < 0, angle - math.pi, angle + math.pi), angle)


def clip(x: TracedArray, min: Any = None, max: Any = None) -> TracedArray:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def where(condition: Any, x: Any, y: Any) -> TracedArray:
    dtype = _promote_types([x, y])
    condition = _to_traced([condition, x, y])[0]
    x, y = asarray(x, dtype, condition), asarray(y, dtype, condition)
    if dtype == np.bool_:  # ONNX Runtime has no Where for booleans.
        return (condition & x) | (~condition & y)
    return emit_node("Where", [condition, x, y], dtype, _broadcast_dims(condition.dims, x.dims, y.dims))


def matmul(x: Any, y: Any) -> TracedArray:
    x, y = _to_traced([x, y], _promote_types([x, y]))
    if y.ndim == 1:
        return matmul(x, y[:, None])[..., 0]
    if x.ndim == 1:
        return matmul(x[None], y)[..., 0, :]
    if x.ndim < y.ndim:  # ONNX Runtime cannot broadcast the left operand to an empty batch.
        return matmul(y.mT, x.mT).mT
    # Some releases of ONNX Runtime fuse a float64 MatMul into an operator that they implement for float32 alone.
    dims = *_broadcast_dims(x.dims[:-2], y.dims[:-2]), x.dims[-2], y.dims[-1]
    return astype(emit_node("MatMul", _to_traced([x, y], float32), float32, dims), x.dtype)


# Creation and layout


def arange(count: Any, like: TracedArray) -> TracedArray:
    return emit_node("Range", [0, asarray(count, int64, like), 1], int64, _get_static_dims([count]))


def broadcast_to(x: TracedArray, shape: Sequence[Any]) -> TracedArray:
    return emit_node("Expand", [x, _pack_integers(shape)], x.dtype, _get_static_dims(shape))


def full_like(x: TracedArray, fill_value: Any, dtype: Any = None) -> TracedArray:
    return broadcast_to(asarray(fill_value, dtype or x.dtype, x), x.shape)


zeros_like, ones_like = partial(full_like, fill_value=0), partial(full_like, fill_value=1)


def reshape(x: TracedArray, shape: Sequence[Any]) -> TracedArray:
    dims = _get_static_dims(shape)
    if -1 in dims:
        length = math.prod(x.shape) // math.prod(n for n, static in zip(shape, dims, strict=True) if static != -1)
        return reshape(x, [length if static == -1 else n for n, static in zip(shape, dims, strict=True)])
    return emit_node("Reshape", [x, _pack_integers(shape)], x.dtype, dims, allowzero=1)


def expand_dims(x: TracedArray, axis: int) -> TracedArray:
    axis %= x.ndim + 1
    return emit_node("Unsqueeze", [x, [axis]], x.dtype, (*x.dims[:axis], 1, *x.dims[axis:]))


def permute_dims(x: TracedArray, axes: Sequence[int]) -> TracedArray:
    return emit_node("Transpose", [x], x.dtype, tuple(x.dims[axis] for axis in axes), perm=list(axes))


def concat(arrays: Sequence[Any], axis: int = 0) -> TracedArray:
    arrays = _to_traced(arrays, _promote_types(arrays))
    lengths = [array.dims[axis] for array in arrays]
    dims = _broadcast_dims(*(_replace_axis(array.dims, axis, 1) for array in arrays))
    dims = _replace_axis(dims, axis, None if None in lengths else builtins.sum(filter(None, lengths)))
    return emit_node("Concat", arrays, arrays[0].dtype, dims, axis=axis)


def stack(arrays: Sequence[Any], axis: int = 0) -> TracedArray:
    return concat([expand_dims(array, axis) for array in _to_traced(arrays)], axis)


def slice_axis(x: TracedArray, bounds: slice, axis: int) -> TracedArray:
    """Slice one axis of `x` with static `bounds`."""
    if bounds == slice(None):
        return x
    step = bounds.step or 1
    defaults = (0, INT64_MAX) if step > 0 else (-1, -INT64_MAX)
    start, stop = (
        default if n is None else n for n, default in zip((bounds.start, bounds.stop), defaults, strict=True)
    )
    length = None if (size := x.dims[axis]) is None else len(range(size)[bounds])
    return emit_node("Slice", [x, [start], [stop], [axis], [step]], x.dtype, _replace_axis(x.dims, axis, length))


def flip(x: TracedArray, axis: int) -> TracedArray:
    return slice_axis(x, slice(None, None, -1), axis)


# Indexing, sorting and reductions


def take(x: Any, indices: Any, axis: int = 0) -> TracedArray:
    x, indices = _to_traced([x, indices])
    return emit_node("Gather", [x, indices], x.dtype, _replace_axis(x.dims, axis, *indices.dims), axis=axis)


def take_along_axis(x: TracedArray, indices: TracedArray, axis: int = -1) -> TracedArray:
    shape = list(x.shape)
    shape[axis] = indices.shape[axis]
    indices = broadcast_to(indices, shape)
    return emit_node("GatherElements", [x, indices], x.dtype, indices.dims, axis=axis)


def scatter_reduce(x: TracedArray, indices: TracedArray, values: TracedArray, reduction: str) -> TracedArray:
    """Combine ``values[k]`` into ``x[indices[k]]`` for (K,) `indices`. `reduction` is ``"add"`` or ``"min"``."""
    indices = broadcast_to(indices[:, *[None] * (values.ndim - 1)], values.shape)
    return emit_node("ScatterElements", [x, indices, values], x.dtype, x.dims, reduction=reduction)


def nonzero(x: TracedArray) -> list[TracedArray]:
    return emit_node("NonZero", [x], int64, (x.ndim, None)).unbind(0)


def _sort_with_indices(x: TracedArray, axis: int) -> tuple[TracedArray, TracedArray]:
    """Sort in ascending order. TopK is stable."""
    if x.dims[0] is None and axis % x.ndim:  # On zero rows, TopK crashes some releases of ONNX Runtime.
        padded = concat([x, broadcast_to(asarray(0, x.dtype, x), (1, *x.shape[1:]))])
        values, indices = _apply_top_k(padded, axis)
        return values[:-1], indices[:-1]
    return _apply_top_k(x, axis)


def _apply_top_k(x: TracedArray, axis: int) -> tuple[TracedArray, TracedArray]:
    inputs = [array.name for array in _to_traced([x, _pack_integers([x.shape[axis]])])]
    values, indices = x.builder.add_node("TopK", inputs, 2, axis=axis, largest=0)
    return TracedArray(x.builder, values, x.dtype, x.dims), TracedArray(x.builder, indices, int64, x.dims)


def sort(x: TracedArray, axis: int = -1) -> TracedArray:
    return _sort_with_indices(x, axis)[0]


def argsort(x: TracedArray, axis: int = -1, stable: bool = True) -> TracedArray:
    return _sort_with_indices(x, axis)[1]


def _to_numeric(x: TracedArray) -> TracedArray:
    return astype(x, int64) if x.dtype == np.bool_ else x


def cumsum(x: TracedArray, axis: int) -> TracedArray:
    x = _to_numeric(x)
    return emit_node("CumSum", [x, axis], x.dtype, x.dims)


def _reduce_axes(operator: str, x: TracedArray, axis: Axes = None, keepdims: bool = False) -> TracedArray:
    x = _to_numeric(x)
    axes = [n % x.ndim for n in (range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis)]
    dims = tuple(1 if n in axes else length for n, length in enumerate(x.dims) if keepdims or n not in axes)
    return emit_node(operator, [x, axes], x.dtype, dims, keepdims=int(keepdims))


sum, max, min = _bind_operators(_reduce_axes, "ReduceSum ReduceMax ReduceMin")


def mean(x: TracedArray, axis: Axes = None, keepdims: bool = False) -> TracedArray:
    return _reduce_axes("ReduceMean", astype(x, _promote_types([x, 1.0])), axis, keepdims)


def any(x: TracedArray, axis: Axes = None, keepdims: bool = False) -> TracedArray:
    return sum(astype(x, np.bool_), axis, keepdims) > 0


def all(x: TracedArray, axis: Axes = None, keepdims: bool = False) -> TracedArray:
    return ~any(~astype(x, np.bool_), axis, keepdims)


def argmax(x: TracedArray, axis: int, keepdims: bool = False) -> TracedArray:
    dims = _replace_axis(x.dims, axis, *[1] * keepdims)
    x = astype(x, uint8) if x.dtype == np.bool_ else x
    return emit_node("ArgMax", [x], int64, dims, axis=axis % x.ndim, keepdims=int(keepdims))


def argmin(x: TracedArray, axis: int, keepdims: bool = False) -> TracedArray:
    return argmax(~x if x.dtype == np.bool_ else -x, axis, keepdims)
