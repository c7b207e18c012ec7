"""The ``fit`` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ellipsefit.cli.options import MaxPixels, Out, Overwrite, PixelSize, Unit, check_table_suffix, print_failures
from ellipsefit.errors import EllipseFitError


def fit(
    source: Annotated[
        Path, Argument(description="A table with the columns x and y, and optionally id and weight; or a mask.")
    ],
    out: Out = None,
    robust: Annotated[bool, Option("--robust", description="Reject outliers.")] = False,
    circle: Annotated[bool, Option("--circle", description="Fit circles.")] = False,
    method: Annotated[str, Option(description="geometric or direct.")] = "geometric",
    seed: Annotated[int, Option(ge=0, description="The random seed of --robust.")] = 0,
    pixel_size: PixelSize = None,
    unit: Unit = None,
    max_pixels: MaxPixels = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit ellipses to points, or to the objects in a mask."""
    from ellipsefit.batch.outputs import check_outputs
    from ellipsefit.batch.point_sets import fit_point_table
    from ellipsefit.batch.sinks import write_table
    from ellipsefit.fitting.mask_files import fit_mask
    from ellipsefit.io.decoding import IMAGE_SUFFIXES
    from ellipsefit.io.frame import MAX_PIXELS
    from ellipsefit.labels.collection import PIXEL_SIZE_UNIT_MESSAGE, Columns, Record
    from ellipsefit.labels.formats import choose_format

    if unit and pixel_size is None:
        raise EllipseFitError(PIXEL_SIZE_UNIT_MESSAGE)
    columns = Columns(pixel_size, unit, ("id", "inliers") if robust else ("id",))
    check_outputs([out], [source], overwrite)
    check_table_suffix(out)
    if source.suffix.lower() in IMAGE_SUFFIXES:
        if robust or circle or method != "geometric":
            raise EllipseFitError(f"{source}: --robust, --circle and --method are for points, and this is a mask")
        record, failures = Record(source.name, fit_mask(source, max_pixels=max_pixels or MAX_PIXELS)), []
    else:
        record, failures = fit_point_table(source, method=method, circle=circle, robust=robust, seed=seed)
    if len(record.ellipses) or not failures:
        write_table(out, [record], choose_format(out, None), columns, overwrite)
    print_failures(failures)
    raise Exit(1 if failures else 0)
