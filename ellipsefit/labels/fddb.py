"""FDDB's ellipseList files."""

import re

from ellipsefit.errors import EllipseFitError
from ellipsefit.labels.collection import Collector

FIRST_LINES = re.compile(r"\s*\S.*\n\s*(0\s|[1-9]\d*[ \t\r]*\n\s*[-\d.]+([ \t]+[-+\d.eE]+){5})")


def read_fddb(text: str, collector: Collector) -> None:
    """Read blocks of an image name, a count, and that many ellipses."""
    lines = ((row, line.strip()) for row, line in enumerate(text.splitlines(), 1) if line.strip())
    for row, name in lines:
        collector.select_image(collector.images.find_image(name) or f"{name}.jpg", row=row)
        try:
            for _ in range(int(next(lines)[1])):
                a, b, theta, cx, cy, score = map(float, next(lines)[1].split())
                collector.add_ellipse([cx + 0.5, cy + 0.5, a, b, theta], score=score)
        except ValueError, StopIteration:
            raise EllipseFitError(
                f"row {row}: {name} needs a count below it, then that many rows of six numbers"
            ) from None
