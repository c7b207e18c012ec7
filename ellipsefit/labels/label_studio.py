"""Label Studio JSON and JSON-MIN."""

import math
import posixpath
import re
from collections.abc import Iterable
from typing import Any, TextIO
from urllib.parse import parse_qs, quote, unquote, urlsplit

import numpy as np

from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import escape_file_name
from ellipsefit.labels.collection import HALF_PIXEL, Collector, Columns, Record
from ellipsefit.labels.index import strip_image_suffix
from ellipsefit.labels.native_json import write_json_list

LOCAL_FILES_URL = "/data/local-files/?d="
GEOMETRY_KEYS = ("x", "y", "radiusX", "radiusY", "rotation", "points", "width", "height")
IMAGE_KEY_FIELD = "ellipsefit_name"  # In a task's data, which Label Studio exports unchanged.
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def _get_image_name(data: dict[str, Any], collector: Collector) -> str:
    """Return the file name in the URL of a task's `data`, without the random prefix of an upload."""
    if IMAGE_KEY_FIELD in data:
        return str(data[IMAGE_KEY_FIELD])
    urls = [urlsplit(value) for value in (data.get("image"), *data.values()) if isinstance(value, str)]
    paths = [parse_qs(url.query).get("d", [unquote(url.path)])[0] for url in urls]
    image_paths = [path for path in paths if strip_image_suffix(path) != path or path == data.get("image")]
    if not image_paths and not (paths and "image" in data):
        raise EllipseFitError(f"a task names no image among {', '.join(data)}")
    path = (image_paths or paths)[0]
    if "/upload/" not in path:
        return collector.images.find_image(path.lstrip("/")) or path.lstrip("/")
    name = path.rpartition("/")[2]
    return collector.images.find_image(name) or UPLOAD_PREFIX.sub("", name)


def _get_results(task: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return the results of the last annotation of `task`; None if it has no annotation."""
    if "data" not in task:  # JSON-MIN lists the value of each region under the name of its tool.
        if task.get("annotation_id") is None:
            return None
        items = [item for value in task.values() if isinstance(value, list) for item in value]
        regions = [item for item in items if isinstance(item, dict) and "original_width" in item]
        # A shape and its class may be separate items, which only their geometry links.
        return [{"value": item, **item, "id": repr([item.get(key) for key in GEOMETRY_KEYS])} for item in regions]
    annotations = task.get("annotations") or task.get("completions") or []
    submitted = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    return submitted[-1]["result"] if submitted else None


def is_label_studio(document: Any) -> bool:
    """Whether a JSON `document` is a task or a list of tasks."""
    if isinstance(document, list):
        return any(isinstance(task, dict) and {"data", "annotation_id"} & task.keys() for task in document)
    return isinstance(document, dict) and {"data", "annotations"} <= document.keys()


def _read_region(region: dict[str, Any], image: str, collector: Collector) -> None:
    if "radiusX" not in region and "points" not in region:
        if region.keys() & {"x", "rle"}:  # A choice, a rating or a relation marks no object.
            collector.skip_shape(region["type"])
        return
    has_size = "original_width" in region
    size = (region["original_width"], region["original_height"]) if has_size else collector.images.read_size(image)
    collector.select_image(image, size)
    pixels_per_percent, score = np.array(size) / 100, region.get("score", 1)
    class_name = next((value[0] for key, value in region.items() if key.endswith("labels") and value), "")
    if "radiusX" in region:
        lengths = [region[key] for key in GEOMETRY_KEYS[:4]] * np.tile(pixels_per_percent, 2)
        collector.add_ellipse([*lengths, math.radians(region.get("rotation") or 0)], class_name, score)
    else:
        collector.add_polygon([region["points"] * pixels_per_percent], class_name, score)


def read_tasks(document: Any, collector: Collector) -> None:
    """Read the ellipses and polygons of each task."""
    latest_tasks: dict[Any, dict[str, Any]] = {}  # JSON-MIN repeats a task for each of its annotations.
    for index, task in enumerate(document if isinstance(document, list) else [document]):
        key = index if "data" in task else task.get("id", index)
        latest_tasks[key] = max(task, latest_tasks.get(key, task), key=lambda entry: entry.get("annotation_id") or 0)
    for task in latest_tasks.values():
        if (results := _get_results(task)) is None:
            collector.labels.skipped["task with no annotation"] += 1
            continue
        name = _get_image_name(task.get("data", task), collector)
        if name in collector.labels.origins:
            raise EllipseFitError(f"two tasks are for an image named {name!r}")
        collector.select_image(name)
        regions: dict[Any, dict[str, Any]] = {}
        for index, result in enumerate(results):  # A shape and its class may be two results with the same id.
            regions.setdefault(result.get("id", index), {"type": result.get("type", "region")}).update(
                result.get("value", {}),
                **{key: result[key] for key in ("original_width", "original_height", "score") if key in result},
            )
        for region in regions.values():
            _read_region(region, name, collector)


def _record_to_task(record: Record) -> dict[str, Any]:
    (width, height), ellipses, results = record.size, record.ellipses, []
    rows = zip(record.get_class_names(), (ellipses.params + HALF_PIXEL).tolist(), ellipses.scores.tolist(), strict=True)
    for index, (class_name, (cx, cy, a, b, theta), score) in enumerate(rows):
        fractions = {"x": cx / width, "y": cy / height, "radiusX": a / width, "radiusY": b / height}
        value = {key: 100 * fraction for key, fraction in fractions.items()}
        results.append(
            {
                **{"id": f"e{index}", "type": "ellipselabels", "from_name": "label", "to_name": "image"},
                **{"original_width": width, "original_height": height, "image_rotation": 0, "score": score},
                "value": {**value, "rotation": math.degrees(theta), "ellipselabels": [class_name]},
            }
        )
    url = LOCAL_FILES_URL + quote(posixpath.join(record.directory_name, record.key), errors="surrogateescape")
    return {"data": {"image": url, IMAGE_KEY_FIELD: escape_file_name(record.key)}, "annotations": [{"result": results}]}


def write_tasks(file: TextIO, records: Iterable[Record], columns: Columns) -> None:
    """Write one task per image, for a project whose tags are named ``image`` and ``label``.

    Each URL starts with the image directory, since Label Studio serves no file directly in its document root.
    """
    write_json_list(file, map(_record_to_task, records))
