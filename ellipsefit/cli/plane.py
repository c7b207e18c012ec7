"""The ``plane`` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ellipsefit.cli.calibrate import Asymmetric, Grid, check_yaml_suffix, parse_grid
from ellipsefit.cli.options import Device, Gamma, Model, Overwrite


def plane(
    image: Annotated[Path, Argument(description="An image of a grid of dots or rings that lies in the plane.")],
    grid: Grid,
    spacing: Annotated[float, Option(description="The distance between rows, in --unit.")],
    out: Annotated[Path | None, Option(description="Write the plane to this YAML file, for detect --plane.")] = None,
    unit: Annotated[str | None, Option(description="The unit of --spacing, such as mm.")] = None,
    camera: Annotated[Path | None, Option(description="A camera file; needed if the lens distorts.")] = None,
    asymmetric: Asymmetric = None,
    model: Model = None,
    gamma: Gamma = None,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Fit the plane of a target, to measure parts that lie in it."""
    from ellipsefit.analysis.plane import Plane
    from ellipsefit.batch.outputs import check_outputs, guard_output
    from ellipsefit.detector import Detector

    counts = parse_grid(grid)
    check_yaml_suffix(out)
    detector = Detector.load(model, device)
    check_outputs([out], [image, *filter(None, [camera]), *detector.model.paths], overwrite)
    result = Plane.from_target(
        image, counts, spacing, camera, unit=unit, asymmetric=asymmetric, model=detector, gamma=gamma
    )
    if out:
        with guard_output(out, overwrite):
            result.save(out)
    print(result)
