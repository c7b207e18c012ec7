"""The unit of length of a run's calibrated columns."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from ellipsefit.batch.inputs import InputFile
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.decoding import read_scale
from ellipsefit.io.files import wrap_read_errors
from ellipsefit.labels.collection import PIXEL_SIZE_UNIT_MESSAGE


def resolve_unit(
    files: Iterable[InputFile], pixel_size: float | None, unit: str | None, warn: Callable[[str], object]
) -> str | None:
    """Return `unit`, or by default the unit of the first file that declares square pixels.

    If the only declared pixel sizes are not square, `warn` is called with the cause.
    """
    if pixel_size is not None:
        return unit
    cause = None
    for file in files:
        scale = None
        with suppress(EllipseFitError), wrap_read_errors(file.path, "an image"):  # The run reports bad files.
            scale = read_scale(file.path)
        if scale and scale.is_square:
            scale.to_unit(unit or scale.unit)  # Raises if the unit is not metric.
            return unit or scale.unit
        if scale and not cause:
            cause = f"{file.name}: {scale.describe_anisotropy()}"
    if unit:
        raise EllipseFitError(cause or f"{PIXEL_SIZE_UNIT_MESSAGE}; no input file declares a pixel size")
    if cause:
        warn(cause)
    return None
