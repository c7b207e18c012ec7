"""The ``track`` command."""

from math import inf
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ellipsefit.cli.options import (
    Camera,
    Channel,
    Device,
    Gamma,
    Mask,
    MaxRadius,
    MinRadius,
    MinScore,
    Model,
    Out,
    Overwrite,
    PixelSize,
    Polarity,
    Report,
    Unit,
    check_table_suffix,
    parse_point,
    print_failures,
    print_note,
    print_warning,
)


def track(
    video: Annotated[Path, Argument(description="A video, a stack, or a directory of frames.")],
    top: Annotated[int | None, Option(description="Track only this many objects, the most stable ones.")] = None,
    at: Annotated[str | None, Option(metavar="X,Y", description="Track only the object at this point.")] = None,
    rims: Annotated[bool, Option("--rims", description="Track every rim, instead of one ellipse per object.")] = False,
    out: Out = None,
    report: Report = None,
    draw: Annotated[Path | None, Option(description="Write an overlay video into this directory.")] = None,
    fps: Annotated[float | None, Option(description="Frames per second.  [default: the times in the file]")] = None,
    pixel_size: PixelSize = None,
    unit: Unit = None,
    camera: Camera = None,
    model: Model = None,
    min_score: MinScore = None,
    polarity: Polarity = None,
    mask: Mask = None,
    gamma: Gamma = None,
    channel: Channel = None,
    min_radius: MinRadius = 0,
    max_radius: MaxRadius = inf,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Track objects through a video."""
    from ellipsefit.analysis.tracking.job import TrackJob
    from ellipsefit.detection.options import Options
    from ellipsefit.detector import Detector

    options = Options(
        min_score=min_score,
        objects=not rims,
        polarity=polarity,
        mask=mask,
        gamma=gamma,
        channel=channel,
        min_radius=min_radius,
        max_radius=max_radius,
        top=top,
        at=parse_point(at, "--at"),
    )
    check_table_suffix(out)
    job = TrackJob(
        table_path=out,
        overlay_directory=draw,
        report_path=report,
        mask_path=mask,
        fps=fps,
        pixel_size=pixel_size,
        unit=unit,
        overwrite=overwrite,
    )
    if camera:
        from ellipsefit.analysis.processors import UndistortionProcessor

        job.processor = UndistortionProcessor(camera)
    statistics, failures = job.run(video, Detector.load(model, device), options, print_warning)
    print_note(", ".join(f"{statistic.name}: {statistic.value}" for statistic in statistics))
    print_failures(failures)
    raise Exit(1 if failures else 0)
