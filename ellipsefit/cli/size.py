"""The ``size`` command."""

from math import inf
from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from ellipsefit.cli.options import (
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
    Overwrite,
    PixelSize,
    Polarity,
    Report,
    Resume,
    Unit,
    check_table_suffix,
    parse_point,
    print_note,
)
from ellipsefit.errors import EllipseFitError


def size(
    inputs: Inputs,
    out: Annotated[
        Path | None, Option(description="Write a row for each measured object to this CSV or JSON file.")
    ] = None,
    summary: Annotated[
        Path | None,
        Option(description="Write the statistics, pooled and per image, group and container, to this JSON file."),
    ] = None,
    report: Report = None,
    draw: Draw = None,
    depth: Annotated[
        str | None,
        Option(
            metavar="N",
            description="The nesting depth to measure, from 0 for the outermost objects, or all.  "
            "[default: the contents of a dish or of wells, otherwise 0]",
        ),
    ] = None,
    group_by: Annotated[
        Literal["directory"] | None, Option(description="Compare conditions, with their images as replicates.")
    ] = None,
    pixel_size: PixelSize = None,
    unit: Unit = None,
    reference: Annotated[
        float | None, Option(description="The diameter, in --unit, of an object in each image that sets its scale.")
    ] = None,
    reference_at: Annotated[
        str | None, Option(metavar="X,Y", description="A point in that object.  [default: the largest object]")
    ] = None,
    model: Model = None,
    min_score: MinScore = None,
    polarity: Polarity = None,
    mask: Mask = None,
    gamma: Gamma = None,
    channel: Channel = None,
    min_radius: MinRadius = 0,
    max_radius: MaxRadius = inf,
    max_pixels: MaxPixels = None,
    device: Device = "cpu",
    resume: Resume = False,
    overwrite: Overwrite = False,
) -> None:
    """Count objects, and compute their size distribution, weighted by number."""
    from ellipsefit.analysis.sizes.presentation import format_study
    from ellipsefit.analysis.sizes.processor import SizeProcessor
    from ellipsefit.analysis.sizes.selection import parse_depth
    from ellipsefit.batch.job import BatchJob
    from ellipsefit.cli.runner import run_job
    from ellipsefit.detection.options import Options
    from ellipsefit.detector import Detector
    from ellipsefit.io.frame import MAX_PIXELS

    options = Options(
        min_score=min_score,
        objects=True,
        polarity=polarity,
        mask=mask,
        gamma=gamma,
        channel=channel,
        min_radius=min_radius,
        max_radius=max_radius,
        max_pixels=max_pixels or MAX_PIXELS,
    )
    check_table_suffix(out)
    if reference is not None and (pixel_size is not None or not unit):
        raise EllipseFitError("--reference needs --unit, and cannot be combined with --pixel-size")
    processor = SizeProcessor(
        options=options,
        depth=parse_depth(depth),
        is_grouped=group_by is not None,
        reference_diameter=reference,
        reference_point=parse_point(reference_at, "--reference-at"),
        measures_intensity=out is not None,
        summary_path=summary,
    )
    job = BatchJob(
        processor=processor,
        table_path=out,
        overlay_directory=draw,
        report_path=report,
        mask_path=mask,
        pixel_size=pixel_size,
        unit=unit,
        resume=resume,
        overwrite=overwrite,
    )
    run_summary = run_job(job, inputs, Detector.load(model, device), processor.detection_options)
    if run_summary.is_complete:
        for note in processor.reference_notes:
            print_note(note)
        print(format_study(processor.study))
    raise Exit(1 if run_summary.failures else 0)
