"""VGG Image Annotator 2: its JSON export, its project file and its CSV."""

import json
import re
from typing import Any

import numpy as np

from ellipsefit.errors import EllipseFitError
from ellipsefit.io.tables import find_header, parse_table
from ellipsefit.labels.collection import Collector

UNDEFINED_VALUE = re.compile(r'(?<!\\)(":\s*)undefined(?=\s*[,}])')  # VIA's invalid JSON for an unset attribute.
type Region = dict[str, dict[str, Any]]


def _is_header(names: list[str]) -> bool:
    return "region_shape_attributes" in names


def is_csv(text: str) -> bool:
    """Whether `text` is a CSV export of VIA."""
    return find_header(text, _is_header) is not None


def is_json(document: Any) -> bool:
    """Whether a JSON `document` is an export or a project of VIA."""
    return isinstance(document, dict) and (
        "_via_img_metadata" in document
        or any(isinstance(entry, dict) and "regions" in entry for entry in document.values())
    )


def _format_class_name(value: Any) -> str:
    if isinstance(value, dict):  # A checkbox attribute.
        return "+".join(name for name, is_checked in value.items() if is_checked)
    return str(value).strip()


def _select_class_field(regions: list[Region], class_field: str | None) -> str:
    """Return the attribute that holds the class: `class_field`, or else the only one in use."""
    fields = sorted(
        {name for region in regions for name, value in region.get("region_attributes", {}).items() if value}
    )
    field = "".join(fields[:1]) if class_field is None else class_field
    if (field and fields and field not in fields) or (class_field is None and len(fields) > 1):
        raise EllipseFitError(
            f"name the attribute that holds the class with `class_field=`: {', '.join(fields)}, or '' for none"
        )
    return field


def _read_images(images: list[tuple[str, list[Region]]], collector: Collector) -> None:
    field = _select_class_field([region for _, regions in images for region in regions], collector.class_field)
    for image, regions in images:
        collector.select_image(image)
        for region in regions:
            shape = region["shape_attributes"]
            class_name = _format_class_name(region.get("region_attributes", {}).get(field, ""))
            if shape["name"] == "ellipse":
                params = [shape["cx"], shape["cy"], shape["rx"], shape["ry"], shape.get("theta") or 0]
                collector.add_ellipse(params, class_name)
            elif shape["name"] == "circle":
                collector.add_ellipse([shape["cx"], shape["cy"], shape["r"], shape["r"], 0], class_name)
            elif shape["name"] == "polygon":
                vertices = list(zip(shape["all_points_x"], shape["all_points_y"], strict=True))
                collector.add_polygon([np.array(vertices, float)], class_name)
            else:
                collector.skip_shape(shape["name"])


def read_json(document: dict[str, Any], collector: Collector) -> None:
    """Read ellipses, circles and polygons. Older files store the regions in an object, keyed by index."""
    entries = [(entry["filename"], entry["regions"]) for entry in document.get("_via_img_metadata", document).values()]
    images = [(name, list(regions.values()) if isinstance(regions, dict) else regions) for name, regions in entries]
    _read_images(images, collector)


def read_csv(text: str, collector: Collector) -> None:
    """Read ellipses, circles and polygons."""
    table, images = parse_table(text, *find_header(text, _is_header) or (0, ",")), []
    columns = map(table.get_column, ("filename", "region_shape_attributes", "region_attributes"))
    for name, *cells in zip(*columns, strict=True):
        shape, attributes = (json.loads(UNDEFINED_VALUE.sub(r'\1""', cell) or "{}") for cell in cells)
        images.append((name, [{"shape_attributes": shape, "region_attributes": attributes}] if shape else []))
    _read_images(images, collector)
