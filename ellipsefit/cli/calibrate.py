"""The ``calibrate`` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ellipsefit.cli.options import Device, Gamma, Inputs, Model, Overwrite, Report, iterate_with_progress, print_warning
from ellipsefit.errors import EllipseFitError

Grid = Annotated[str, Option(metavar="4x3", description="The dots per row and the row count.")]
Asymmetric = Annotated[
    bool | None,
    Option("--asymmetric/--symmetric", description="Whether every other row is shifted.  [default: inferred]"),
]


def parse_grid(text: str) -> tuple[int, int]:
    """Parse the value of ``--grid``."""
    try:
        column_count, row_count = map(int, text.lower().split("x"))
    except ValueError:
        raise EllipseFitError(f"--grid must be two integers, as in 4x3; got {text!r}") from None
    return column_count, row_count


def check_yaml_suffix(path: Path | None) -> None:
    """Raise if the value of ``--out`` is not the name of a YAML file."""
    if path and path.suffix.lower() not in (".yaml", ".yml"):
        raise EllipseFitError(f"--out must end in .yaml or .yml; got {path}")


def calibrate(
    inputs: Inputs,
    grid: Grid,
    out: Annotated[Path | None, Option(description="Write the camera to this YAML file, which OpenCV reads.")] = None,
    report: Report = None,
    spacing: Annotated[float, Option(description="The distance between rows. It sets the unit of the poses.")] = 1.0,
    asymmetric: Asymmetric = None,
    model: Model = None,
    gamma: Gamma = None,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Calibrate a camera on images of a grid of dots or rings."""
    from ellipsefit.analysis.calibration import calibrate_frames
    from ellipsefit.batch.inputs import discover_inputs, read_input_frames
    from ellipsefit.batch.outputs import check_outputs, guard_output
    from ellipsefit.detection.options import Options
    from ellipsefit.detector import Detector

    counts = parse_grid(grid)
    check_yaml_suffix(out)
    detector, discovered = Detector.load(model, device), discover_inputs(inputs)
    check_outputs([out, report], [*(file.path for file in discovered.files), *detector.model.paths], overwrite)
    for message in (*discovered.warnings, *discovered.failures):
        print_warning(message)
    sources = read_input_frames(iterate_with_progress(discovered.files, "Detecting"), Options())
    camera = calibrate_frames(sources, counts, spacing, asymmetric, detector, gamma)
    for name, cause in camera.left_out.items():
        print_warning(f"left out {name}: {cause}")
    print(camera)
    if out:
        with guard_output(out, overwrite):
            camera.save(out)
    if report:
        from ellipsefit.analysis.calibration_report import add_calibration
        from ellipsefit.viz.report import open_report

        with guard_output(report, overwrite), open_report(report, "Calibration") as page:
            add_calibration(page, camera, read_input_frames(discovered.files, Options()))
