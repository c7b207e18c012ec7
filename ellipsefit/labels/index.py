"""Resolution of the image names in label files to image files."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from unicodedata import normalize

import numpy as np

from ellipsefit.errors import EllipseFitError
from ellipsefit.fitting.mask_labels import is_photo
from ellipsefit.io.decoding import IMAGE_SUFFIXES, VIDEO_SUFFIXES, decode_frames, read_image_size
from ellipsefit.io.files import find_files, unescape_file_name, wrap_read_errors
from ellipsefit.labels.layout import MASK_DIRECTORIES

MASK_ENDING = re.compile(r"[_-](cp_)?(masks?|annotation|labels?)$", re.IGNORECASE)
MAX_CLASS_MASK_VALUES = 16  # An image with more distinct values, and no background of 0, is not a mask.


def format_frame_key(name: str, frame: int | None) -> str:
    """Return the key of `frame` of the file `name`: ``name#frame``, or `name` for a single image."""
    return name if frame is None else f"{name}#{frame}"


def parse_frame_key(key: str) -> tuple[str, int | None]:
    """Invert `format_frame_key`."""
    match = re.fullmatch(r"(.+)#(\d+)", key, re.DOTALL)
    return (match[1], int(match[2])) if match else (key, None)


@lru_cache(1 << 16)
def _decode_is_photo(path: Path, modification_time: int) -> bool:
    """Classify the first frame of `path`. `modification_time` is part of the cache key."""
    try:
        with wrap_read_errors(path, "a mask"):
            pixels = next(decode_frames(path, keep_palette_indices=True)).pixels
    except EllipseFitError:  # Reading it as a mask reports the error.
        return False
    if pixels.ndim == 3:
        has_alpha = pixels.shape[2] in (2, 4)
        pixels = pixels[..., :-1].sum(2) * (pixels[..., -1] > 0) if has_alpha else pixels.sum(2)
    return is_photo(pixels) or (bool(pixels.all()) and len(np.unique(pixels)) > MAX_CLASS_MASK_VALUES)


def contains_photo(path: Path) -> bool:
    """Whether the image at `path` has intensities and not labels. False if it cannot be read."""
    return path.exists() and _decode_is_photo(path.absolute(), path.stat().st_mtime_ns)


def is_mask(path: Path, root: Path) -> bool:
    """Whether an image under `root` is a mask: it is in ``masks/``, or is named like ``a_mask.png`` and not a photo."""
    if set(path.relative_to(root).parts[:2]) & set(MASK_DIRECTORIES):
        return True
    stem = MASK_ENDING.sub("", path.stem)
    suffixes = (variant for suffix in IMAGE_SUFFIXES for variant in (suffix, suffix.upper()))
    has_image = stem != path.stem and any(path.with_name(stem + suffix).exists() for suffix in suffixes)
    return has_image and not contains_photo(path)


def iter_path_tails(name: str) -> Iterator[str]:
    """Yield the normalized path `name`, then what remains as each leading directory is removed."""
    parts = normalize("NFC", unescape_file_name(name)).strip().replace("\\", "/").split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))


def strip_image_suffix(name: str) -> str:
    """Remove the suffix of an image or video format from `name`, if it has one."""
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES else name


class ImageIndex:
    """The images under `directory`, which is listed on first use."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @classmethod
    def from_label_path(cls, label_path: Path) -> ImageIndex:
        """Index the images of a label file or directory: those in the nearest ``images/``, or else those beside it."""
        label_path = label_path.absolute()
        directory = label_path if label_path.is_dir() else label_path.parent
        for depth, parent in enumerate([directory, *directory.parents][:3]):
            if parent.name in MASK_DIRECTORIES and (parent.parent / "images").is_dir():
                counterpart = parent.parent / "images" / directory.relative_to(parent)
                return cls(counterpart if counterpart.is_dir() else parent.parent / "images")
            if not depth and (parent / "images").is_dir():
                return cls(parent / "images")
        return cls(directory.parent if directory.name in MASK_DIRECTORIES else directory)

    @cached_property
    def names(self) -> list[str]:
        """The paths of the images and videos, relative to `directory`, without masks."""
        paths = find_files(self.directory, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
        return [path.relative_to(self.directory).as_posix() for path in paths if not is_mask(path, self.directory)]

    @cached_property
    def _lookup_tables(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """The `names` by their full path and by their shorter tails, each with and without the suffix."""
        by_path: dict[str, list[str]] = {}
        by_tail: dict[str, list[str]] = {}
        for name in self.names:
            for depth, tail in enumerate(iter_path_tails(name)):
                for key in {tail, strip_image_suffix(tail)}:
                    (by_tail if depth else by_path).setdefault(key, []).append(name)
        return by_path, by_tail

    def find_image(self, name: str) -> str | None:
        """Return the entry of `names` that `name` means. It may lack the suffix, or differ in leading directories."""
        by_path, by_tail = self._lookup_tables
        full_path, *tails = iter_path_tails(name)
        for matches in filter(None, (by_path.get(full_path), by_tail.get(full_path), *map(by_path.get, tails))):
            if len(matches) > 1:
                raise EllipseFitError(f"{name!r} could be the image {matches[0]} or {matches[1]}")
            return matches[0]
        return None

    def read_size(self, key: str) -> tuple[int, int]:
        """Read the width and height of the image `key`."""
        name = parse_frame_key(key)[0]
        if not (match := self.find_image(name)):
            raise EllipseFitError(f"the size of {name!r} is needed, but it is not in {self.directory}; give `images=`")
        with wrap_read_errors(self.directory / match, "an image"):
            return read_image_size(self.directory / match)
