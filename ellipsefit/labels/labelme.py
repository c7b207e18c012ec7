"""LabelMe JSON, one file per image, and the X-AnyLabeling variant."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from ellipsefit.labels.collection import Collector
from ellipsefit.labels.shapes import compute_inscribed_ellipse


def is_labelme(document: Any) -> bool:
    """Whether a JSON `document` is in LabelMe's format."""
    return isinstance(document, dict) and {"shapes", "imagePath"} <= document.keys()


def read_labelme(document: dict[str, Any], collector: Collector) -> None:
    """Read circles, polygons, and the ellipses inscribed in oriented rectangles."""
    stored_path, images = document["imagePath"].replace("\\", "/"), collector.images
    path, directory = (collector.file.parent / stored_path).resolve(), images.directory.resolve()
    image = path.relative_to(directory).as_posix() if path.is_relative_to(directory) else Path(stored_path).name
    if not path.exists() and not images.find_image(image):  # The image and its label file were renamed.
        image = images.find_image(collector.stem) or image
    collector.select_image(image, (document.get("imageWidth"), document.get("imageHeight")))
    polygons: dict[tuple[str, Any], list[Any]] = {}
    for index, shape in enumerate(document["shapes"]):
        kind, class_name, points = shape.get("shape_type") or "polygon", shape.get("label", ""), shape["points"]
        if kind == "circle":
            collector.add_ellipse([*points[0], *[math.dist(*points)] * 2, 0], class_name)
        elif kind in ("oriented_rectangle", "rotation"):
            collector.add_ellipse(compute_inscribed_ellipse(np.array(points, float)), class_name)
        elif kind == "polygon":
            group_id = shape.get("group_id")
            polygons.setdefault((class_name, ("ungrouped", index) if group_id is None else group_id), []).append(points)
        else:
            collector.skip_shape(kind)
    for (class_name, _), parts in polygons.items():
        collector.add_polygon(parts, class_name)
