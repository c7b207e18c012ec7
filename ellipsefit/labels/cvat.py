"""CVAT XML 1.1, for images and for video."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO
from xml.etree.ElementTree import Element, SubElement, fromstring, indent, tostring
from zipfile import ZipFile

import numpy as np

from ellipsefit.io.decoding import VIDEO_SUFFIXES
from ellipsefit.io.files import escape_file_name
from ellipsefit.labels.collection import HALF_PIXEL, Collector, Columns, Record
from ellipsefit.labels.index import format_frame_key, parse_frame_key
from ellipsefit.labels.shapes import mask_to_params

# If a name matches no image, CVAT uses the id as a frame index. An id this large makes it report an error instead.
FIRST_STILL_ID = 100_000_000


def parse_xml(path: Path) -> Element | None:
    """Parse an XML file, or the ``annotations.xml`` of an exported archive; None if the archive has none."""
    if path.suffix.lower() != ".zip":
        return fromstring(path.read_bytes())
    with ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.rpartition("/")[2] == "annotations.xml"]
        return fromstring(archive.read(names[0])) if names else None


def is_cvat(root: Element | None) -> bool:
    """Whether the XML document at `root` is in CVAT's format."""
    return root is not None and root.tag == "annotations"


def _read_shape(shape: Element, class_name: str, collector: Collector) -> None:
    attributes = shape.attrib
    theta = math.radians(float(attributes.get("rotation", 0)))
    if shape.tag == "ellipse":
        collector.add_ellipse([*(float(attributes[key]) for key in ("cx", "cy", "rx", "ry")), theta], class_name)
    elif shape.tag == "polygon":
        collector.add_polygon([list(map(float, re.split("[,;]", attributes["points"])))], class_name)
    elif shape.tag == "box" and theta:
        left, top, right, bottom = (float(attributes[key]) for key in ("xtl", "ytl", "xbr", "ybr"))
        params = [(left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2, theta]
        collector.add_ellipse(params, class_name)
    elif shape.tag == "mask":
        runs = np.array(attributes["rle"].split(","), int)
        mask = np.repeat(np.arange(len(runs), dtype=np.uint8) % 2, runs).reshape(int(attributes["height"]), -1)
        params = mask_to_params(mask, int(attributes["left"]), int(attributes["top"]))
        collector.add_ellipse(params + HALF_PIXEL, class_name)
    elif shape.tag != "tag":
        collector.skip_shape(shape.tag)


def _find_task_videos(root: Element, collector: Collector) -> dict[str | None, tuple[str, int]]:
    """Map each task id to its video and to its first frame's index in the project. None maps to the default."""
    video_names = [name for name in collector.images.names if Path(name).suffix.lower() in VIDEO_SUFFIXES]
    default_name = root.findtext("meta//source") or (video_names[0] if len(video_names) == 1 else "video")
    videos: dict[str | None, tuple[str, int]] = {None: (default_name, 0)}
    first_frame = 0
    for task in root.findall("meta/project/tasks/task"):
        videos[task.findtext("id")] = task.findtext("source") or task.findtext("name") or "video", first_frame
        first_frame += int(task.findtext("size") or 0)
    return videos


def read_cvat(root: Element, collector: Collector) -> None:
    """Read ellipses, polygons, masks and rotated boxes. A track refers to exported frames, or else to its video."""
    for image in root.findall("image"):
        subset = image.get("subset", "default")
        prefix = "" if subset == "default" else f"{subset}/"
        collector.select_image(prefix + image.attrib["name"], (image.get("width"), image.get("height")))
        for shape in image:
            _read_shape(shape, shape.get("label", ""), collector)
    videos = _find_task_videos(root, collector) if root.find("track") is not None else {}
    size = [root.findtext(f"meta//original_size/{side}") for side in ("width", "height")]
    for track in root.findall("track"):
        video, first_frame = videos.get(track.get("task_id")) or videos[None]
        for shape in track:
            if shape.get("outside") != "1":
                frame = int(shape.attrib["frame"])
                exported_name = collector.images.find_image(f"frame_{frame:06}")
                collector.select_image(exported_name or format_frame_key(video, frame - first_frame), size)
                _read_shape(shape, track.get("label", ""), collector)


def write_cvat(file: TextIO, records: Iterable[Record], columns: Columns) -> None:
    """Write the variant for images. CVAT matches stills by name, and the frames of a video by ``id``."""
    class_names: dict[str, None] = {}
    file.write('<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n')
    for index, record in enumerate(records):
        frame, (width, height) = parse_frame_key(record.key)[1], map(str, record.size)
        image_id = str(FIRST_STILL_ID + index if frame is None else frame)
        image = Element("image", id=image_id, name=escape_file_name(record.key), width=width, height=height)
        for name, (cx, cy, a, b, theta) in zip(
            record.get_class_names(), record.ellipses.params + HALF_PIXEL, strict=True
        ):
            numbers = {"cx": cx, "cy": cy, "rx": a, "ry": b, "rotation": math.degrees(theta)}
            geometry = {key: f"{value:.4f}" for key, value in numbers.items()}
            SubElement(image, "ellipse", {"label": name, "source": "auto", "occluded": "0", **geometry, "z_order": "0"})
            class_names[name] = None
        indent(image)
        file.write(tostring(image, "unicode") + "\n")
    meta = Element("meta")
    labels = SubElement(SubElement(meta, "task"), "labels")
    for name in class_names:
        SubElement(SubElement(labels, "label"), "name").text = name
    file.write(tostring(meta, "unicode") + "\n</annotations>\n")
