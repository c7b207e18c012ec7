"""Options and messages that several commands share."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ellipsefit.errors import EllipseFitError

FLAGS = {"format": "--to"}  # Where a flag is not named as its argument is.

Inputs = Annotated[list[Path], Argument(help="Images, videos, or folders of them.")]
Draw = Annotated[Path | None, Option(help="Write overlays into this folder.")]
Polarity = Annotated[str | None, Option(help="dark or bright: keep only the ellipses with such an inside.")]
Mask = Annotated[Path | None, Option(help="An image that is above 0 wherever an ellipse's centre may lie.")]
Gamma = Annotated[
    str | None, Option(help="The tone curve: 1, another power, or srgb.  [default: what a file declares]")
]
Channel = Annotated[str | None, Option(help="Search one channel: its number from 0, or its name.")]
MinRadius = Annotated[float, Option(help="The least minor semi-axis, in pixels.")]
MaxRadius = Annotated[float, Option(help="The greatest major semi-axis, in pixels.")]
Resume = Annotated[bool, Option("--resume", help="Continue the stopped run that was writing --out.")]
Model = Annotated[Path | None, Option(help="A model folder, or 'fast'.  [default: the shipped model]")]
Device = Annotated[str, Option(help="cpu, or a torch device such as cuda.")]
MinScore = Annotated[float | None, Option(help="The least score, from 0 to 1.  [default: the model's threshold]")]
Out = Annotated[Path | None, Option(help="The result file.  [default: CSV on standard output]")]
To = Annotated[
    str | None, Option(help="csv, json, cvat, label-studio, coco, yolo or imagej.  [default: by the suffix]")
]
Report = Annotated[Path | None, Option(help="Write a self-contained HTML report to this file.")]
PixelSize = Annotated[float | None, Option(help="A pixel's side in --unit. Adds calibrated axes, area and perimeter.")]
Unit = Annotated[str | None, Option(help="The unit of --pixel-size, such as mm; or that to convert a file's own to.")]
MaxPixels = Annotated[int | None, Option(min=1, help="A larger image is refused.  [default: 250000000]")]
Objects = Annotated[bool, Option("--objects", help="One ellipse per thing, such as a cell, in place of every rim.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing files even if they are no results of ours.")]
LabelsChoice = Annotated[str | None, Option(help="The label file or folder to use, in a data set that has several.")]
ClassField = Annotated[str | None, Option(help="The attribute that holds the class in VIA labels.")]


def check_table_suffix(out: Path | None) -> None:
    """Refuse a file for rows that only our own formats can hold."""
    if out and out.suffix.lower() not in (".csv", ".json"):
        raise EllipseFitError(f"{out}: the file's name must end in .csv or .json")


def parse_number_pair(text: str | None, separator: str, flag: str, example: str) -> tuple[float, float] | None:
    """The two numbers in a flag's value, if it has one."""
    if text is None:
        return None
    try:
        first, second = map(float, text.lower().split(separator))
    except ValueError:
        raise EllipseFitError(f"{flag} must be two numbers, as in {example}, not {text!r}") from None
    return first, second


def format_error(error: Exception | str) -> str:
    """An error as one line, with flags in place of Python's arguments."""
    text = re.sub(r"`(\w+)=`", lambda name: FLAGS.get(name[1], f"--{name[1].replace('_', '-')}"), str(error))
    return f"error: {' '.join(text.splitlines())}"


def print_note(text: str) -> None:
    """Tell the user something, clear of any results on standard output."""
    print(text, file=sys.stderr)


def iterate_with_progress[T](items: Sequence[T], description: str, shown: bool = True) -> Iterable[T]:
    """The items, under a progress bar if there are several."""
    if len(items) < 2 or not shown:
        return items
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    def advancing() -> Iterable[T]:
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4) as bar:
            yield from bar.track(items, description=description)

    return advancing()
