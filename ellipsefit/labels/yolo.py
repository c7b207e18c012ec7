"""YOLO oriented boxes: one text file per image, and the class names in a YAML file."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ellipsefit.ellipses import DEFAULT_CLASS
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import prepare_label_path, read_text, wrap_read_errors
from ellipsefit.labels.collection import Collector, Columns, Record
from ellipsefit.labels.index import format_frame_key, parse_frame_key, strip_image_suffix
from ellipsefit.labels.shapes import compute_box_corners, compute_inscribed_ellipse

FIRST_LINE = re.compile(r"\s*\d+([ \t]+[-+.\deE]+){4,}\s*([\r\n]|\Z)")
ULTRALYTICS_TOLERANCE = 0.01  # Fraction of the image size by which Ultralytics lets a corner lie outside.
MAX_COORDINATE = 8  # Image sizes. A larger coordinate must be in pixels.


def _find_class_names(directory: Path) -> dict[int, str]:
    """Read the class names from a YAML file or ``classes.txt``, in `directory` or up to two levels above it."""
    import yaml

    for parent in [directory.absolute(), *directory.absolute().parents][:3]:
        for path in [*sorted(parent.glob("*.y*ml")), *parent.glob("classes.txt")]:
            with wrap_read_errors(path, "class names"):
                text = read_text(path)
                document = {"names": text.splitlines()} if path.suffix == ".txt" else yaml.load(text, yaml.BaseLoader)
                if isinstance(document, dict) and "kpt_shape" in document:
                    raise EllipseFitError("it has kpt_shape, so the labels are key points, which give no ellipses")
                if isinstance(document, dict) and (names := document.get("names")):
                    items = names.items() if isinstance(names, dict) else enumerate(names)
                    return {int(class_id): name for class_id, name in items}
    return {}


def is_yolo(text: str) -> bool:
    """Whether `text` is the label file of one image. An empty file is an image without objects."""
    return not text.strip() or FIRST_LINE.match(text) is not None


def read_yolo(text: str, collector: Collector) -> None:
    """Read the ellipses inscribed in the oriented boxes of one image, and those of its polygons."""
    if (directory := collector.file.parent) not in collector.cache:
        collector.cache[directory] = _find_class_names(directory)
    class_names, (stem, frame) = collector.cache[directory], parse_frame_key(collector.stem)
    key = collector.images.find_image(collector.stem) or format_frame_key(
        collector.images.find_image(stem) or stem, frame
    )
    collector.labels.classes = [class_names.get(index, str(index)) for index in range(max(class_names, default=-1) + 1)]
    size = collector.images.read_size(key) if text.strip() else ()
    collector.select_image(key, size)
    for row, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        class_id, *values = map(float, line.split())
        score = values.pop() if len(values) % 2 else 1.0
        points, class_name = np.reshape(values, (-1, 2)), class_names.get(int(class_id), str(int(class_id)))
        if not (abs(points) < MAX_COORDINATE).all():
            raise EllipseFitError(f"row {row}: corners must be fractions of the image's width and height, not pixels")
        if len(points) == 4:
            collector.add_ellipse(compute_inscribed_ellipse(points * size), class_name, score)
        elif len(points) > 4:
            collector.add_polygon([points * size], class_name, score)
        else:
            collector.skip_shape("box")


def write_yolo(directory: Path, records: Iterable[Record], columns: Columns) -> str | None:
    """Write ``labels/`` and ``data.yaml``. Corners outside the image are kept: clipping would change the ellipse."""
    import yaml

    class_names = dict.fromkeys(name or DEFAULT_CLASS for name in columns.classes)
    class_ids = {name: index for index, name in enumerate(class_names)}
    image_count = rejected_count = 0
    for record in records:
        image, frame = parse_frame_key(record.key)
        path = prepare_label_path(directory / "labels", format_frame_key(strip_image_suffix(image), frame) + ".txt")
        corners = ((compute_box_corners(record.ellipses.params) + 0.5) / record.size).reshape(-1, 8)
        image_count += 1
        rejected_count += bool((abs(corners - 0.5) > 0.5 + ULTRALYTICS_TOLERANCE).any())
        ids = [class_ids.setdefault(name, len(class_ids)) for name in record.get_class_names()]
        np.savetxt(path, np.column_stack([ids, corners]), ["%d"] + ["%.7f"] * 8)
    document = {"train": "images", "val": "images", "names": dict(enumerate(class_ids))}
    (directory / "data.yaml").write_text(yaml.safe_dump(document, allow_unicode=True), "utf-8")
    if not rejected_count:
        return None
    cause = "in which a box has a corner over 1% outside"
    return f"Ultralytics will drop {rejected_count} of these {image_count} images, {cause}"
