"""Discovery of label files, and identification of their formats."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ellipsefit.errors import EllipseFitError
from ellipsefit.io.decoding import IMAGE_SUFFIXES
from ellipsefit.io.files import find_files, wrap_read_errors
from ellipsefit.labels.formats import FORMATS, LABEL_SUFFIXES, Format, Reader
from ellipsefit.labels.index import contains_photo, is_mask
from ellipsefit.labels.layout import MASK_DIRECTORIES

LABEL_FILE_NAME = re.compile(r"label|annot|instances|via|ellipse|roi", re.IGNORECASE)


class Source(NamedTuple):
    """A parsed label file of a known format."""

    path: Path
    stem: str
    """Its path relative to the label directory, without the suffix."""
    format: Format
    reader: Reader
    document: Any

    @property
    def is_blank(self) -> bool:
        """Whether the file is empty, which in YOLO's format is an image without objects."""
        return self.document == ""


def identify_source(path: Path, root: Path) -> Source | None:
    """Identify the format of a file under `root` by its content. A file with an unknown suffix is tried as a table."""
    suffix, stem = path.suffix.lower(), path.relative_to(root).with_suffix("").as_posix()
    suffix = suffix if suffix in LABEL_SUFFIXES | IMAGE_SUFFIXES else ".csv"

    @cache
    def parse_document(parse: Callable[[Path], Any]) -> Any:
        return parse(path)

    with wrap_read_errors(path, "labels", allow_empty=suffix == ".txt"):
        for format in FORMATS:
            for reader in format.readers:
                if suffix in reader.suffixes and reader.matches(document := parse_document(reader.parse)):
                    if isinstance(document, dict):
                        document.pop("imageData", None)  # LabelMe embeds the image, which would stay in memory.
                    return Source(path, stem, format, reader, document)
    return None


def find_label_sources(directory: Path) -> tuple[list[Source], list[Path]]:
    """Return the label files under `directory`, masks included, and the unreadable files that may be unrelated.

    An unreadable file raises an error if its path matches `LABEL_FILE_NAME`, or if there are no other labels.
    """
    name, image_paths = directory.absolute().name, find_files(directory, IMAGE_SUFFIXES)
    is_named_for_masks = "mask" in name.lower() and not any(map(Path.is_dir, directory.iterdir()))
    has_only_masks = name in MASK_DIRECTORIES or (is_named_for_masks and not any(map(contains_photo, image_paths)))
    mask_paths = [path for path in image_paths if has_only_masks or is_mask(path, directory)]
    sources, errors = [], {}
    for path in find_files(directory, LABEL_SUFFIXES) + mask_paths:
        top_name = path.relative_to(directory).parts[0]
        root = directory / top_name if top_name in (*MASK_DIRECTORIES, "images", "rois") else directory
        try:
            if (source := identify_source(path, root)) and path.name != "classes.txt":
                sources.append(source)
        except EllipseFitError as error:
            errors[path] = error
    for path, error in errors.items():
        if not sources or LABEL_FILE_NAME.search(path.relative_to(directory).as_posix()):
            raise error
    if not any(source.format.name == "yolo" and not source.is_blank for source in sources):
        sources = [source for source in sources if not source.is_blank] or sources  # Empty files alone are not YOLO.
    return sources, list(errors)
