"""`Ellipses`, the result type: parallel arrays that are indexed together."""

from ellipsefit.ellipses.columns import DEFAULT_CLASS, PARAM_NAMES, STD_NAMES, convert_to_array
from ellipsefit.ellipses.core import COLUMNS, RESERVED_NAMES, Ellipses

__all__ = ["COLUMNS", "DEFAULT_CLASS", "PARAM_NAMES", "RESERVED_NAMES", "STD_NAMES", "Ellipses", "convert_to_array"]
