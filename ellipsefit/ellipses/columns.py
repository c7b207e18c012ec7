"""The schema of a per-ellipse array, and the conversion of arguments to such arrays."""

from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from ellipsefit.errors import EllipseFitError

PARAM_NAMES = ("cx", "cy", "a", "b", "theta")
STD_NAMES = tuple(f"{name}_std" for name in PARAM_NAMES)
DEFAULT_CLASS = "ellipse"  # Written where a format requires a class and the ellipse has none.


class Column(NamedTuple):
    """The schema of one array of `Ellipses`."""

    header: str
    """The column name in tables; empty if the array is not tabulated under one name."""
    dtype: type
    missing_value: Any
    """The value of a row for which none is given."""
    shape: tuple[int, ...] = ()
    """The shape of one row."""
    is_length: bool = False
    """Whether the values are in pixels, and so scale with the image."""

    def broadcast_values(self, values: Any, name: str, row_count: int) -> np.ndarray:
        """Convert None, one value, or one value per row to an array of `row_count` rows. Errors quote `name`."""
        shape = (row_count, *self.shape)
        if isinstance(values, np.ndarray) and values.shape == shape and values.dtype == self.dtype:
            return values
        array: np.ndarray = np.empty(shape, self.dtype)
        if values is None:
            array.fill(self.missing_value)  # A third of np.full's overhead.
            return array
        try:
            array[...] = convert_to_array(values, name) if self.dtype is float else values
        except (TypeError, ValueError) as error:
            raise EllipseFitError(f"{name} must have shape {shape}: {error}") from None
        return array.astype(str).astype(object) if self.dtype is object else array


def define_column(
    header: str, dtype: type, missing_value: Any, shape: tuple[int, ...] = (), is_length: bool = False
) -> Any:
    """Create an optional dataclass field whose metadata holds the `Column` with these attributes."""
    return field(default=None, metadata={"column": Column(header, dtype, missing_value, shape, is_length)})


def convert_to_array(values: Any, name: str) -> np.ndarray:
    """Convert an array-like, or a tensor on any device, to a float64 array. Errors quote `name`."""
    try:
        return np.asarray(values.detach().cpu().double() if hasattr(values, "detach") else values, dtype=float)
    except (TypeError, ValueError) as error:
        raise EllipseFitError(f"{name} must be a regular array of numbers: {error}") from None


def convert_to_batch(values: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Convert `values` of `shape` or (N, *shape) to a float64 array of (N, *shape). Errors quote `name`."""
    array = convert_to_array(values, name)
    if array.size and shape not in (array.shape, array.shape[1:]):
        raise EllipseFitError(f"{name} must have shape {shape}, or N of those, not {array.shape}")
    return array.reshape(-1, *shape)
