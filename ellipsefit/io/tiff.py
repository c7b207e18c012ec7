"""Decoding of TIFF files from cameras, microscopes, ImageJ and slide scanners."""

import math
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ellipsefit.errors import EllipseFitError
from ellipsefit.io.frame import (
    MAX_PIXELS,
    Frame,
    Scale,
    apply_exif_orientation,
    check_pixel_count,
    infer_instrument_gamma,
)
from ellipsefit.io.tiff_metadata import Position, SeriesMetadata, read_ome_pages, read_series_metadata
from ellipsefit.io.tone_curves import estimate_profile_gamma

SLIDE_KINDS = ("svs", "ndpi", "scn", "bif", "qpi", "philips")  # Their further series are labels and overviews.
ALPHA_EXTRA_SAMPLES = (1, 2)  # Premultiplied and straight alpha.
COLOR_SAMPLE_COUNTS = {"RGB": 3, "YCBCR": 3, "SEPARATED": 4}  # By photometric interpretation.
MAX_LOOKUP_TABLE_STEP = 0.15  # Mean L1 distance between successive colors of a display table, with white at 1.


class Page(NamedTuple):
    """One full-resolution page of a tifffile series."""

    series: Any
    index_in_series: int
    metadata: SeriesMetadata
    position: Position
    sample_axis: str
    """The axis along which the samples of a pixel lie: C, Z or T; or S if the photometric interpretation decides."""


def _open_tiff(path: Path) -> Any:
    import tifffile

    return tifffile.TiffFile(path, _multifile=False)


def _split_axes(series: Any) -> tuple[dict[str, int], str]:
    """Return the sizes of the axes of `series` that run across its pages, and the sample axis within a page."""
    axes = [(axis, size) for axis, size in zip(series.axes, series.shape, strict=True) if size > 1]
    keyframe, page_axes = series.keyframe, []
    while axes and math.prod(size for _, size in page_axes) < keyframe.size:
        page_axes.append(axes.pop())
    sample_axis = next((axis for axis, _ in page_axes if axis in "CZT"), "S")
    is_interleaved_rgb = keyframe.axes.endswith("S") and _get_photometric(keyframe) == "RGB" and series.kind != "lsm"
    return dict(axes), "S" if is_interleaved_rgb or keyframe.samplesperpixel == 1 else sample_axis


def _list_pages(tiff: Any) -> list[Page]:
    """List the full-resolution pages in file order."""
    if not len(tiff.pages):
        raise EllipseFitError("the TIFF is truncated: it has no page")
    first_series, *other_series = tiff.series
    other_series = [series for series in other_series if not series.keyframe.is_reduced]
    ome_pages, pages = read_ome_pages(tiff), []
    for series in [first_series] if first_series.kind in SLIDE_KINDS else [first_series, *other_series]:
        series_metadata, (sizes, sample_axis) = read_series_metadata(tiff, series), _split_axes(series)
        for index in range(series.size // series.keyframe.size):
            if not series.is_truncated and series[index] is None:
                continue
            indices = np.unravel_index(index, tuple(sizes.values())) if index < math.prod(sizes.values()) else ()
            metadata, position = series_metadata, dict(zip(sizes, map(int, indices), strict=False))
            if ome_pages and not series.is_truncated:
                metadata, position = ome_pages.get(series[index].index, (metadata, position))
            pages.append(Page(series, index, metadata, position, sample_axis))
    if first_series.kind == "generic":  # Such series group the pages by shape.
        pages.sort(key=lambda page: page.series[page.index_in_series].offset)
    return pages


def _read_page_pixels(tiff: Any, page: Page) -> np.ndarray:
    """Read a page as (H, W, samples)."""
    series, index, keyframe, file = page.series, page.index_in_series, page.series.keyframe, tiff.filehandle
    if series.is_truncated:  # One header for all pages, as ImageJ writes any stack over 4 GB.
        start = series.dataoffset + index * keyframe.nbytes
        end = start + keyframe.nbytes
    else:
        end = max(map(sum, zip(series[index].dataoffsets, series[index].databytecounts, strict=False)))
    if end > file.size:
        raise EllipseFitError("the TIFF is truncated: some of its pixels are missing")
    if series.is_truncated:
        pixels = file.read_array(tiff.byteorder + keyframe.dtype.char, keyframe.size, start).reshape(keyframe.shape)
    else:
        pixels = series[index].asarray()
    return np.atleast_3d(np.moveaxis(pixels, 0, -1) if keyframe.axes.startswith("S") else pixels)


def _get_photometric(keyframe: Any) -> str:
    return getattr(keyframe.photometric, "name", "")


def _has_display_table(keyframe: Any) -> bool:
    """Whether a page's palette or inversion only controls how microscopy software displays its intensities.

    ImageJ also saves indexed color, whose successive palette entries are unrelated.
    """
    if _get_photometric(keyframe) == "MINISWHITE":
        return keyframe.parent.is_imagej
    tiff = keyframe.parent
    if keyframe.colormap is None or not (tiff.is_imagej or tiff.is_ome or tiff.is_lsm or tiff.is_sem or tiff.is_fei):
        return False
    colors = np.trim_zeros(keyframe.colormap.T / 65535, "b", axis=0)
    return len(colors) > 1 and abs(np.diff(colors, axis=0)).sum(1).mean() < MAX_LOOKUP_TABLE_STEP


def _split_samples(page: Page, pixels: np.ndarray, keep_palette_indices: bool) -> list[np.ndarray]:
    """Split (H, W, samples) `pixels` into the color image or first channel, with any alpha last, and other channels."""
    keyframe = page.series.keyframe
    if page.sample_axis != "S":
        return list(np.moveaxis(pixels, 2, 0))
    photometric = _get_photometric(keyframe)
    if photometric in ("PALETTE", "MINISWHITE") and _has_display_table(keyframe):
        photometric = "MINISBLACK"
    if photometric == "PALETTE" and not keep_palette_indices:
        return [keyframe.colormap.T[pixels[..., 0].astype(np.intp)]]
    if photometric == "SEPARATED":
        transmittance = 1 - pixels[..., :4] / np.float32(np.iinfo(pixels.dtype).max)
        return [transmittance[..., :3] * transmittance[..., 3:]]
    color_count = COLOR_SAMPLE_COUNTS.get(photometric, 1)
    extra_samples = enumerate(keyframe.extrasamples, color_count)
    alpha_indices = [index for index, kind in extra_samples if kind in ALPHA_EXTRA_SAMPLES][:1]
    channels = [pixels[..., index] for index in range(color_count, pixels.shape[2]) if index not in alpha_indices]
    primary = pixels[..., [*range(color_count), *alpha_indices]] if channels else pixels
    # The values of a mask are identifiers, so only a bilevel one is inverted.
    if photometric == "MINISWHITE" and pixels.dtype.kind in ("b" if keep_palette_indices else "ub"):
        primary = ~primary
    channels = [plane for plane in channels if color_count == 1 or np.ptp(plane)]  # RGB may have a padding sample.
    return [primary[..., 0] if primary.shape[2] == 1 else primary, *channels]


def _list_plane_positions(page: Page, plane_count: int) -> list[Position]:
    """List the positions of the `plane_count` planes into which the samples of `page` are split."""
    if plane_count == 1:
        return [page.position]
    axis = "C" if page.sample_axis == "S" else page.sample_axis
    return [page.position | {axis: page.position.get(axis, 0) * plane_count + index} for index in range(plane_count)]


def _decode_page(tiff: Any, page: Page, max_pixels: int, keep_palette_indices: bool) -> Iterator[Frame]:
    """Decode one frame for each channel of `page`."""
    keyframe, (scale, times, channel_names) = page.series.keyframe, page.metadata
    check_pixel_count(keyframe.imagewidth, keyframe.imagelength, max_pixels)
    planes = _split_samples(page, _read_page_pixels(tiff, page), keep_palette_indices)
    for plane, position in zip(planes, _list_plane_positions(page, len(planes)), strict=True):
        channel, time_point = position.get("C"), position.get("T")
        time = None if time_point is None else times.get(time_point)
        yield Frame(
            apply_exif_orientation(plane, keyframe.tags.valueof("Orientation")),
            estimate_profile_gamma(keyframe.iccprofile) if keyframe.iccprofile else infer_instrument_gamma(plane),
            scale,
            float(time_point) if time is None and time_point is not None else time,
            channel,
            position.get("Z"),
            channel_names[channel] if channel is not None and channel < len(channel_names) else None,
        )


def read_tiff_scale(path: Path) -> Scale | None:
    """Read the pixel size of the first frame from the header."""
    with _open_tiff(path) as tiff:
        ome_page = read_ome_pages(tiff).get(0)
        return (ome_page[0] if ome_page else read_series_metadata(tiff, tiff.series[0])).scale


def list_tiff_positions(path: Path) -> list[Position]:
    """List the position of each frame. Only a series' first page is decoded, if it has several samples."""
    with _open_tiff(path) as tiff:
        positions = []
        for _, group in groupby(_list_pages(tiff), lambda page: id(page.series)):
            pages = list(group)
            has_samples = pages[0].series.keyframe.samplesperpixel > 1
            plane_count = len(list(_decode_page(tiff, pages[0], MAX_PIXELS, False))) if has_samples else 1
            positions += [position for page in pages for position in _list_plane_positions(page, plane_count)]
        return positions


def decode_tiff_frames(path: Path, max_pixels: int, keep_palette_indices: bool) -> Iterator[Frame]:
    """Decode each channel of each page, without the reduced levels of a pyramid."""
    with _open_tiff(path) as tiff:
        pages = _list_pages(tiff)
        if len(pages) < (tiff.imagej_metadata or {}).get("images", 1):
            raise EllipseFitError("the TIFF is truncated: some of its pages are missing")
        for page in pages:
            yield from _decode_page(tiff, page, max_pixels, keep_palette_indices)
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
            raise EllipseFitError("the TIFF is truncated: some of its pages are missing")
