"""Read and write camera and plane files as dictionaries: OpenCV's ``FileStorage`` formats, and plain YAML."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import PathLike, read_text, write_text

FORMAT_VERSION = 3  # Earlier files have no version key, and a subset of the other keys.
CAMERA_FILE_MARKER, PLANE_FILE_MARKER = "ellipsefit camera", "ellipsefit plane"  # Comments at the start of a file.


def _convert_node(node: cv2.FileNode) -> Any:
    """Convert an OpenCV node to Python containers, scalars and arrays."""
    if node.isMap():
        keys = node.keys()
        return node.mat() if "dt" in keys else {key: _convert_node(node.getNode(key)) for key in keys}
    if node.isSeq():
        return [_convert_node(node.at(index)) for index in range(node.size())]
    return int(node.real()) if node.isInt() else node.real() if node.isReal() else node.string()


def _parse_text(text: str) -> Any:
    """Parse a file's text. OpenCV's dialect is not valid YAML, so it needs OpenCV's parser."""
    try:
        if not text.startswith("%YAML:") and "opencv-matrix" not in text:
            return next(yaml.safe_load_all(text), None)
        storage = cv2.FileStorage()
        storage.open(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        return _convert_node(storage.root())
    except yaml.MarkedYAMLError as error:
        problem = str(error.problem).replace(r"character '\t'", "a tab")
        raise EllipseFitError(f"line {error.problem_mark.line + 1 if error.problem_mark else 1}: {problem}") from None
    except cv2.error as error:
        location = re.search(r"\((\d+)\): (.*)'", str(error))
        raise EllipseFitError(f"line {location[1]}: {location[2]}" if location else error.err) from None


def read_document(path: PathLike) -> dict[str, Any]:
    """Read a file's top-level mapping. A file that ellipsefit generated always gets a ``format_version``."""
    text = read_text(Path(path))
    if not isinstance(document := _parse_text(text), dict):
        raise EllipseFitError("expected a mapping of names to values at the top level")
    if any(f"# {marker}\n" in text.replace("\r", "") for marker in (CAMERA_FILE_MARKER, PLANE_FILE_MARKER)):
        version = document.setdefault("format_version", 2)
        if version > FORMAT_VERSION:
            raise EllipseFitError(f"format_version {version} is newer than {FORMAT_VERSION}; upgrade ellipsefit")
    return document


def get_array(document: Mapping[str, Any], key: str, shape: tuple[int, ...]) -> np.ndarray:
    """Get the float array of `shape` under `key`: an OpenCV matrix, a ROS matrix or a list."""
    if (value := document.get(key)) is None:
        raise EllipseFitError(f"{key} is missing")
    try:
        return np.array(value["data"] if isinstance(value, dict) else value, float).reshape(shape)
    except KeyError, TypeError, ValueError:
        dimensions = " x ".join("N" if size < 0 else str(size) for size in shape)
        raise EllipseFitError(f"{key} must hold {dimensions} numbers") from None


def _write_node(storage: cv2.FileStorage, key: str, value: Any) -> None:
    """Write a mapping, list, string, number or array. None is omitted."""
    if isinstance(value, dict | list):
        storage.startWriteStruct(key, cv2.FILE_NODE_MAP if isinstance(value, dict) else cv2.FILE_NODE_SEQ)
        for child_key, child in value.items() if isinstance(value, dict) else (("", child) for child in value):
            _write_node(storage, child_key, child)
        storage.endWriteStruct()
    elif isinstance(value, str):
        # OpenCV crashes on surrogates, and leaves "true" and "null" unquoted. It writes a quoted string verbatim.
        printable = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in value)
        storage.write(key, json.dumps(printable, ensure_ascii=False))
    elif value is not None:
        storage.write(key, value.astype(float) if isinstance(value, np.ndarray) else value)


def write_document(path: PathLike, marker: str, document: Mapping[str, Any]) -> None:
    """Atomically write `document` as YAML that ``cv2.FileStorage`` reads, under the comment `marker`."""
    storage = cv2.FileStorage(".yaml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.writeComment(marker)
    for key, value in {"format_version": FORMAT_VERSION, **document}.items():
        _write_node(storage, key, value)
    write_text(path, storage.releaseAndGetString())


def encode_image_size(image_size: tuple[int, int] | None) -> dict[str, int]:
    """Convert a width and height, if known, to the keys of a document."""
    return {"image_width": int(image_size[0]), "image_height": int(image_size[1])} if image_size else {}


def decode_image_size(document: Mapping[str, Any]) -> tuple[int, int] | None:
    """Get a document's image width and height, if it has both."""
    width, height = (int(document.get(f"image_{side}") or 0) for side in ("width", "height"))
    return (width, height) if width > 0 and height > 0 else None
