"""A symbolic array that records NumPy-style operations as ONNX nodes.

Running the detection pipeline on a `TracedArray` exports it in about a second and without torch, where
``torch.export`` takes over a minute on code whose array lengths depend on the data.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ellipsefit.backend.onnx_graph import GraphBuilder

type Dims = tuple[int | None, ...]
"""Axis lengths; None for a length that is only known when the graph runs."""


def _get_functions() -> Any:
    from ellipsefit.backend import traced_functions

    return traced_functions


def _make_method(name: str, reflected: bool = False) -> Callable[..., TracedArray]:
    """Make a method that calls the function `name` of `traced_functions`, with the operands swapped if `reflected`."""

    def call_function(*arguments: Any, **keywords: Any) -> TracedArray:
        return getattr(_get_functions(), name)(*(arguments[::-1] if reflected else arguments), **keywords)

    return call_function


def _make_operators(name: str) -> tuple[Callable[..., TracedArray], Callable[..., TracedArray]]:
    return _make_method(name), _make_method(name, reflected=True)


class TracedArray:
    """The value `name` of the graph in `builder`. It is immutable, and follows NumPy's type promotion."""

    is_traced = True
    device = "onnx"
    __array_ufunc__ = None  # Makes NumPy's operators defer to the reflected ones below.

    def __init__(self, builder: GraphBuilder, name: str, dtype: Any, dims: Sequence[int | None]) -> None:
        self.builder, self.name, self.dtype = builder, name, np.dtype(dtype)
        self.dims: Dims = tuple(dims)

    def __array_namespace__(self) -> ModuleType:
        return _get_functions()

    def __bool__(self) -> bool:
        raise TypeError("A traced array has no value to branch on; use may_have_any or where.")

    def to_value_info(self, name: str, dim_names: Sequence[str]) -> onnx.ValueInfoProto:
        """Declare a graph input or output `name` of this type, with `dim_names` for its leading axes."""
        element_type = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(name, element_type, [*dim_names, *self.dims[len(dim_names) :]])

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.dims)

    @property
    def shape(self) -> tuple[Any, ...]:
        """The axis lengths: an int where it is static, otherwise a traced int64 scalar."""
        lengths = _get_functions().emit_node("Shape", [self], np.int64, (self.ndim,))
        return tuple(lengths[axis] if length is None else length for axis, length in enumerate(self.dims))

    @property
    def mT(self) -> TracedArray:
        """The array with its last two axes swapped."""
        return _get_functions().permute_dims(self, (*range(self.ndim - 2), self.ndim - 1, self.ndim - 2))

    def reshape(self, *shape: Any) -> TracedArray:
        """Reshape to `shape`, given as separate lengths or as one sequence."""
        return _get_functions().reshape(self, shape[0] if isinstance(shape[0], tuple | list) else shape)

    def unbind(self, axis: int) -> list[TracedArray]:
        """Split along the static `axis`, as ``torch.Tensor.unbind`` does."""
        return [_get_functions().take(self, index, axis=axis) for index in range(self.shape[axis])]

    def __getitem__(self, key: Any) -> TracedArray:
        """Index with integers, slices, None, an ellipsis, and at most one integer array or 1-D mask."""
        xp, entries = _get_functions(), list(key) if isinstance(key, tuple) else [key]
        if sum(isinstance(entry, TracedArray | np.ndarray | list) for entry in entries) > 1:
            raise TypeError("A traced array takes one index array at a time; use take_along_axis.")
        indexed_count = sum(entry is not None and entry is not ... for entry in entries)
        position = next((index for index, entry in enumerate(entries) if entry is ...), len(entries))
        entries[position : position + 1] = [slice(None)] * (self.ndim - indexed_count)
        result, axis = self, self.ndim
        for entry in reversed(entries):  # From the last axis, so that the earlier ones keep their positions.
            if entry is None:
                result = xp.expand_dims(result, axis=axis)
                continue
            axis -= 1
            if isinstance(entry, slice):
                result = xp.slice_axis(result, entry, axis)
            else:
                is_mask = getattr(entry, "dtype", None) == np.bool_
                result = xp.take(result, entry.nonzero()[0] if is_mask else entry, axis=axis)
        return result

    __add__, __radd__ = _make_operators("add")
    __sub__, __rsub__ = _make_operators("subtract")
    __mul__, __rmul__ = _make_operators("multiply")
    __truediv__, __rtruediv__ = _make_operators("divide")
    __floordiv__, __rfloordiv__ = _make_operators("floor_divide")
    __mod__, __rmod__ = _make_operators("remainder")
    __pow__, __rpow__ = _make_operators("pow")
    __matmul__, __rmatmul__ = _make_operators("matmul")
    __and__, __rand__ = _make_operators("logical_and")
    __or__, __ror__ = _make_operators("logical_or")
    __lt__, __gt__ = _make_operators("less")
    __le__, __ge__ = _make_operators("less_equal")
    __eq__, __ne__ = map(_make_method, ("equal", "not_equal"))
    __neg__, __abs__, __invert__ = map(_make_method, ("negative", "abs", "logical_not"))
    sum, mean, any, all, max, min = map(_make_method, ("sum", "mean", "any", "all", "max", "min"))
    clip, round, cumsum, nonzero = map(_make_method, ("clip", "round", "cumsum", "nonzero"))
    argsort, argmax, argmin = map(_make_method, ("argsort", "argmax", "argmin"))
