"""COCO JSON: polygons, run-length masks and rotated boxes."""

import json
import math
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

import numpy as np

from ellipsefit.errors import EllipseFitError
from ellipsefit.fitting.masks import MAX_COMPLETION_RESIDUAL, fit_label_image
from ellipsefit.geometry.measures import area, compute_half_extent
from ellipsefit.io.files import escape_file_name
from ellipsefit.labels.collection import HALF_PIXEL, Collector, Columns, Record
from ellipsefit.labels.native_json import write_json_list
from ellipsefit.labels.shapes import mask_to_params

MIN_CROWD_FILL = 0.97  # Fraction of its moment ellipse that a crowd mask fills if it is a single ellipse.
VERTEX_COUNT = 64


def _rle_to_params(encoded: dict[str, Any], is_crowd: bool) -> np.ndarray | None:
    """Convert a run-length mask to an ellipse (5,); None for a crowd of several objects.

    CVAT exports each ellipse as a crowd, so a crowd that is elliptical counts as one object.
    """
    from pycocotools import mask as rle

    if isinstance(encoded["counts"], list):
        encoded = rle.frPyObjects(encoded, *encoded["size"])
    left, top, width, height = rle.toBbox(encoded).astype(int)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        mask = rle.decode(encoded)
    if is_crowd and (mask[[0, -1]].any() or mask[:, [0, -1]].any()):
        completed = fit_label_image(mask, complete=True)
        if len(completed) == 1 and completed.residual[0] < MAX_COMPLETION_RESIDUAL:
            return completed.params[0]
    crop = mask[top : top + height + 1, left : left + width + 1]
    params = mask_to_params(crop, left, top)
    return None if is_crowd and np.count_nonzero(crop) < MIN_CROWD_FILL * area(params) else params


def is_coco(document: Any) -> bool:
    """Whether a JSON `document` is in COCO's format."""
    return isinstance(document, dict) and {"images", "annotations"} <= document.keys()


def _read_annotation(annotation: dict[str, Any], class_name: str, collector: Collector) -> None:
    box, segmentation, score = annotation.get("bbox", ()), annotation.get("segmentation"), annotation.get("score", 1)
    if len(box) == 5:  # Detectron2: the center, the size, and degrees counterclockwise.
        collector.add_ellipse([box[0], box[1], box[2] / 2, box[3] / 2, -math.radians(box[4])], class_name, score)
    elif segmentation and isinstance(segmentation, dict):
        if (params := _rle_to_params(segmentation, bool(annotation.get("iscrowd")))) is None:
            collector.skip_shape("crowd")
        else:
            collector.add_ellipse(params + HALF_PIXEL, class_name, score)
    elif segmentation:
        collector.add_polygon(segmentation, class_name, score)
    elif degrees := annotation.get("attributes", {}).get("rotation"):  # CVAT: clockwise, about the center of the box.
        left, top, width, height = box
        params = [left + width / 2, top + height / 2, width / 2, height / 2, math.radians(degrees)]
        collector.add_ellipse(params, class_name, score)
    else:
        collector.skip_shape("box")


def read_coco(document: dict[str, Any], collector: Collector) -> None:
    """Read all annotations except axis-aligned boxes and crowds."""
    class_names = {category["id"]: category["name"] for category in document.get("categories", [])}
    image_names = {image["id"]: image["file_name"] for image in document["images"]}
    for image in document["images"]:
        collector.select_image(image["file_name"], (image.get("width"), image.get("height")))
    for annotation in document["annotations"]:
        if (image_id := annotation["image_id"]) not in image_names:
            raise EllipseFitError(f"annotation {annotation.get('id')} is for image {image_id}, which is not listed")
        collector.select_image(image_names[image_id])
        _read_annotation(annotation, class_names.get(annotation.get("category_id"), ""), collector)


def write_coco(file: TextIO, records: Iterable[Record], columns: Columns) -> None:
    """Write each ellipse as a polygon whose vertices lie on it."""
    images: list[dict[str, Any]] = []
    class_ids: dict[str, int] = {}

    def iter_annotations() -> Iterator[dict[str, Any]]:
        for record in records:
            ellipses, (width, height), image_id = record.ellipses, record.size, len(images) + 1
            images.append({"id": image_id, "file_name": escape_file_name(record.key), "width": width, "height": height})
            half_extent = compute_half_extent(ellipses.params)
            polygons = (ellipses.outline(VERTEX_COUNT) + 0.5).round(3).reshape(-1, 1, 2 * VERTEX_COUNT)
            fields = {
                "category_id": [class_ids.setdefault(name, len(class_ids) + 1) for name in record.get_class_names()],
                "bbox": np.hstack([ellipses.params[:, :2] + 0.5 - half_extent, 2 * half_extent]).round(3).tolist(),
                "segmentation": polygons.tolist(),
                "area": ellipses.area.round(3).tolist(),
                "score": ellipses.scores.round(4).tolist(),
            }
            for row in zip(*fields.values(), strict=True):
                yield {"image_id": image_id, "iscrowd": 0, **dict(zip(fields, row, strict=True))}

    file.write('{"info": {}, "annotations": ')
    write_json_list(file, ({"id": index, **annotation} for index, annotation in enumerate(iter_annotations(), 1)))
    file.write(', "images": ')
    write_json_list(file, images)
    categories = [{"id": class_id, "name": name} for name, class_id in class_ids.items()]
    file.write(f', "categories": {json.dumps(categories)}}}\n')
