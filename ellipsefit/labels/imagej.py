"""ImageJ ROIs: a ``.roi`` file, or a ``.zip`` of them, named after its image."""

import math
import re
import struct
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import cv2
import numpy as np

from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.measures import compute_rim_points, outline
from ellipsefit.io.decoding import TIFF_SUFFIXES, VIDEO_SUFFIXES
from ellipsefit.io.files import prepare_label_path
from ellipsefit.io.tiff import list_tiff_positions
from ellipsefit.labels.collection import HALF_PIXEL, Collector, Columns, Record
from ellipsefit.labels.index import format_frame_key, parse_frame_key
from ellipsefit.labels.shapes import compute_inscribed_ellipse

ROI_SET_ENDING = re.compile(r"[_ -]?(RoiSet|rois)$", re.IGNORECASE)
# An ellipse stores the ends of its major axis and its aspect ratio in header fields that roifile reads otherwise.
AXIS_ENDS, AXIS_ENDS_OFFSET = struct.Struct(">4f"), 18
ASPECT_RATIO, ASPECT_RATIO_OFFSET = struct.Struct(">f"), 52
VERTEX_COUNT = 72
CLASS_PROPERTY = re.compile(r"^class[ \t]*:[ \t]*([^\r\n]*)", re.MULTILINE)  # roifile would parse 007 as a number.
PROPERTY_ESCAPES = {"\\": r"\\", "\n": r"\n", "\r": r"\r", "\t": r"\t", " ": r"\ "}  # Those of java.util.Properties.


def contains_rois(path: Path) -> bool:
    """Whether a ``.roi`` or ``.zip`` file is ImageJ's, and not another kind of archive."""
    if path.suffix.lower() == ".roi":
        return True
    with ZipFile(path) as archive:
        return not archive.namelist() or any(name.lower().endswith(".roi") for name in archive.namelist())


def _format_class_property(class_name: str) -> str:
    return "class: " + re.sub(r"[\\\n\r\t]|^ ", lambda match: PROPERTY_ESCAPES[match[0]], class_name) + "\n"


def _parse_class_property(properties: str) -> str:
    characters = {escape: character for character, escape in PROPERTY_ESCAPES.items()}
    match = CLASS_PROPERTY.search(properties)
    return re.sub(r"\\.", lambda escape: characters.get(escape[0], escape[0]), match[1]) if match else ""


def _find_frame_index(roi: Any, image: str, collector: Collector) -> int | None:
    """Return the frame of `image` to which `roi` belongs. ImageJ counts from 1, and 0 means no position."""
    is_present = collector.images.find_image(image) is not None
    if is_present and not image.lower().endswith((*TIFF_SUFFIXES, *VIDEO_SUFFIXES)):
        return None
    if not any(position := (roi.t_position, roi.z_position, roi.c_position)):
        return roi.position - 1 if roi.position > 0 else None
    indices = tuple(max(value - 1, 0) for value in position)
    if image not in collector.cache:
        is_tiff = is_present and image.lower().endswith(tuple(TIFF_SUFFIXES))
        positions = enumerate(list_tiff_positions(collector.images.directory / image) if is_tiff else [])
        collector.cache[image] = {
            tuple(axes.get(axis, 0) for axis in "TZC"): index for index, axes in positions if axes.keys() & set("TZC")
        }
    if indices in collector.cache[image]:
        return collector.cache[image][indices]
    if np.count_nonzero(indices) > 1:
        raise EllipseFitError(
            f"the ROI {roi.name} has the (t, z, c) position {position}, which was not found in {image}"
        )
    return max(indices)  # A video or a plain stack has a single axis, whatever ImageJ calls it.


def _sample_spline(nodes: np.ndarray) -> np.ndarray:
    """Sample the closed cubic spline through (P, 2) `nodes`, with ImageJ's centripetal parameterization."""
    from scipy.interpolate import CubicSpline

    closed = np.vstack([nodes, nodes[:1]])
    knots = np.append(0, np.sqrt(np.hypot(*np.diff(closed, axis=0).T)).clip(1e-3).cumsum())
    samples = np.linspace(0, knots[-1], max(8 * len(nodes), 2 * VERTEX_COUNT), endpoint=False)
    return CubicSpline(knots, closed, bc_type="periodic")(samples)


def _remove_holes(outlines: Any) -> list[np.ndarray]:
    """Return the `outlines` of a composite shape that are not inside another."""
    polygons = [np.array(vertices, np.float32) for vertices in outlines]
    return [
        polygon
        for polygon in polygons
        if not any(cv2.pointPolygonTest(other, polygon[0].tolist(), False) > 0 for other in polygons)
    ]


def _read_roi(data: bytes, image: str, collector: Collector) -> None:
    from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

    roi = ImagejRoi.frombytes(data)
    collector.select_image(format_frame_key(image, _find_frame_index(roi, image, collector)))
    class_name = _parse_class_property(roi.props)
    if roi.subtype == ROI_SUBTYPE.ELLIPSE:
        x1, y1, x2, y2 = AXIS_ENDS.unpack_from(data, AXIS_ENDS_OFFSET)
        a, (ratio,) = math.hypot(x2 - x1, y2 - y1) / 2, ASPECT_RATIO.unpack_from(data, ASPECT_RATIO_OFFSET)
        collector.add_ellipse([(x1 + x2) / 2, (y1 + y2) / 2, a, a * ratio, math.atan2(y2 - y1, x2 - x1)], class_name)
    elif roi.subtype == ROI_SUBTYPE.ROTATED_RECT:
        collector.add_ellipse(compute_inscribed_ellipse(np.array(roi.coordinates(), float)[:4]), class_name)
    elif roi.composite:
        collector.add_polygon(_remove_holes(roi.coordinates(multi=True)), class_name)
    elif roi.roitype == ROI_TYPE.OVAL:
        integer_bounds = roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top
        x, y, width, height = (roi.xd, roi.yd, roi.widthd, roi.heightd) if roi.widthd else integer_bounds
        collector.add_ellipse([x + width / 2, y + height / 2, width / 2, height / 2, 0], class_name)
    elif roi.roitype in (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED) and roi.subtype == ROI_SUBTYPE.UNDEFINED:
        vertices = np.array(roi.coordinates(), float)
        collector.add_polygon(
            [_sample_spline(vertices) if roi.options & ROI_OPTIONS.SPLINE_FIT else vertices], class_name
        )
    else:
        collector.skip_shape(roi.roitype.name.lower())


def read_rois(path: Path, collector: Collector) -> None:
    """Read ellipses, ovals and closed outlines. ``RoiSet.zip`` belongs to the image of its directory's name, if any."""
    stem, images = collector.stem, collector.images
    names = [stem, ROI_SET_ENDING.sub("", stem).rstrip("/"), stem.rpartition("/")[0], path.absolute().parent.name]
    sole_image = images.names if len(images.names) == 1 else []
    image = next(filter(None, [*map(images.find_image, names), *sole_image, names[1], stem]))
    if path.suffix.lower() == ".roi":
        return _read_roi(path.read_bytes(), image, collector)
    with ZipFile(path) as archive:
        if not archive.namelist():
            collector.select_image(image)
        for member in archive.namelist():
            if member.lower().endswith(".roi") and not member.startswith("__MACOSX"):
                _read_roi(archive.read(member), image, collector)


def _encode_roi(params: np.ndarray, name: str, class_name: str, frame: int | None) -> bytes:
    from roifile import ROI_SUBTYPE, ImagejRoi

    roi = ImagejRoi.frompoints(outline(params, VERTEX_COUNT).astype(np.float32), name=name)
    roi.subtype, roi.position = ROI_SUBTYPE.ELLIPSE, 0 if frame is None else frame + 1
    if class_name:
        roi.props = _format_class_property(class_name)
    data = bytearray(roi.tobytes())
    axis_ends = np.column_stack(compute_rim_points(params, np.array([np.pi, 0])))
    AXIS_ENDS.pack_into(data, AXIS_ENDS_OFFSET, *axis_ends.ravel())
    ASPECT_RATIO.pack_into(data, ASPECT_RATIO_OFFSET, params[3] / params[2])
    return bytes(data)


def write_roi_set(path: Path, records: Iterable[Record]) -> None:
    """Write the frames of one image as a ``.zip`` for the ROI Manager."""
    with ZipFile(path, "w") as archive:
        for key, ellipses, *_ in records:
            for params, class_name in zip(ellipses.params + HALF_PIXEL, ellipses.classes, strict=True):
                name = f"{len(archive.filelist) + 1:04}"
                archive.writestr(f"{name}.roi", _encode_roi(params, name, class_name, parse_frame_key(key)[1]))


def write_roi_sets(directory: Path, records: Iterable[Record], columns: Columns) -> None:
    """Write one ``.zip`` per image. The frames of an image must be consecutive in `records`."""
    for image, frames in groupby(records, lambda record: parse_frame_key(record.key)[0]):
        write_roi_set(prepare_label_path(directory, f"{image}.zip"), frames)
