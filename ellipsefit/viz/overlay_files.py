"""Overlay output files: one image, one image per page of a stack, or a video."""

from pathlib import Path

from ellipsefit.io.decoding import VIDEO_SUFFIXES

OVERLAY_SUFFIXES = (".png", ".jpg", ".jpeg", ".mp4")
OVERLAY_SIGNATURE = "ellipsefit overlay"  # A metadata comment that identifies a generated overlay.
SIGNATURE_SEARCH_BYTES = 1024  # The comment lies within this many bytes of an image's start or a video's end.


def get_overlay_path(directory: Path, name: str) -> Path:
    """Return the path in `directory` of the overlay for the input file `name`."""
    suffix = Path(name).suffix.lower()
    if suffix in OVERLAY_SUFFIXES:
        return directory / name
    return directory / (name + (".mp4" if suffix in VIDEO_SUFFIXES else ".png"))


def find_page_overlays(directory: Path) -> dict[Path, list[Path]]:
    """Find the files named ``<stem>#<page>`` under `directory`, grouped by their input's `get_overlay_path`."""
    pages: dict[Path, list[Path]] = {}
    for path in directory.rglob("*#[0-9]*"):
        pages.setdefault(path.with_stem(path.stem.rpartition("#")[0] or path.stem), []).append(path)
    return pages


def is_overlay(path: Path) -> bool:
    """Return whether the file at `path` carries `OVERLAY_SIGNATURE`."""
    if path.suffix.lower() not in OVERLAY_SUFFIXES:
        return False
    try:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - SIGNATURE_SEARCH_BYTES, 0) if path.suffix.lower() == ".mp4" else 0)
            return OVERLAY_SIGNATURE.encode() in file.read(SIGNATURE_SEARCH_BYTES)
    except OSError:
        return False
