"""The ``detect`` command."""

from math import inf
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from ellipsefit.cli.options import (
    Camera,
    Channel,
    Device,
    Draw,
    Gamma,
    Inputs,
    Mask,
    MaxPixels,
    MaxRadius,
    MinRadius,
    MinScore,
    Model,
    Objects,
    Out,
    Overwrite,
    PixelSize,
    Polarity,
    Report,
    Resume,
    To,
    Unit,
    parse_point,
)
from ellipsefit.errors import EllipseFitError


def detect(
    inputs: Inputs,
    model: Model = None,
    out: Out = None,
    to: To = None,
    draw: Draw = None,
    numbers: Annotated[
        bool, Option("--numbers", description="Give each ellipse in an overlay its row number.")
    ] = False,
    line_width: Annotated[
        int | None, Option(ge=1, le=100, description="The line width of overlays, in pixels.  [default: thin]")
    ] = None,
    report: Report = None,
    min_score: MinScore = None,
    objects: Objects = False,
    at: Annotated[
        str | None, Option(metavar="X,Y", description="Only the ellipses around this point, the most likely first.")
    ] = None,
    circles: Annotated[
        bool, Option("--circles", description="Fit circles, and remove non-circular detections.")
    ] = False,
    polarity: Polarity = None,
    mask: Mask = None,
    gamma: Gamma = None,
    channel: Channel = None,
    min_radius: MinRadius = 0,
    max_radius: MaxRadius = inf,
    max_aspect: Annotated[float, Option(description="The maximum ratio of the axes.")] = inf,
    top: Annotated[int | None, Option(description="The maximum number of ellipses per image.")] = None,
    pixel_size: PixelSize = None,
    unit: Unit = None,
    camera: Camera = None,
    plane: Annotated[Path | None, Option(description="A plane file: measure in that plane, in its unit.")] = None,
    shard: Annotated[str | None, Option(description="i/n: process every n-th file, starting with the i-th.")] = None,
    max_pixels: MaxPixels = None,
    device: Device = "cpu",
    resume: Resume = False,
    overwrite: Overwrite = False,
) -> None:
    """Detect the ellipses in images and videos."""
    from ellipsefit.batch.job import BatchJob
    from ellipsefit.cli.runner import run_job
    from ellipsefit.detection.options import Options
    from ellipsefit.detector import Detector
    from ellipsefit.io.frame import MAX_PIXELS
    from ellipsefit.labels.formats import choose_format

    options = Options(
        min_score=min_score,
        objects=objects,
        at=parse_point(at, "--at"),
        circles=circles,
        polarity=polarity,
        mask=mask,
        gamma=gamma,
        channel=channel,
        min_radius=min_radius,
        max_radius=max_radius,
        max_aspect=max_aspect,
        top=top,
        max_pixels=max_pixels or MAX_PIXELS,
    )
    job = BatchJob(
        table_path=out,
        table_format=to,
        overlay_directory=draw,
        overlay_style={"numbers": numbers, "line_width": line_width},
        report_path=report,
        mask_path=mask,
        pixel_size=pixel_size,
        unit=unit,
        shard=shard,
        resume=resume,
        overwrite=overwrite,
    )
    if camera:
        from ellipsefit.analysis.processors import UndistortionProcessor

        job.processor = UndistortionProcessor(camera)
    if plane:
        from ellipsefit.analysis.processors import PlaneProcessor

        processor = PlaneProcessor(plane, options)
        if camera or pixel_size is not None or unit not in (None, processor.plane.unit):
            raise EllipseFitError(f"{plane} sets the camera and the unit; omit --camera, --pixel-size and --unit")
        if not choose_format(out, to).is_native:
            raise EllipseFitError("--plane needs csv or json output, since annotation formats are in pixels")
        job.processor, job.unit, options = processor, processor.plane.unit, processor.detection_options
    summary = run_job(job, inputs, Detector.load(model, device), options)
    raise Exit(1 if summary.failures else 0)
