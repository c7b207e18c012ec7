"""Pixel sizes, times and channel names in the TIFF dialects of microscopes."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from ellipsefit.io.frame import Scale
from ellipsefit.io.units import METERS_PER_UNIT, convert_to_seconds, normalize_unit

ZEISS_DISPLAY_WIDTH = 1024  # Pixels. AP_PIXEL_SIZE refers to this width, whatever that of the stored image.

type Position = dict[str, int]
"""Indices by tifffile's axis code: C for channel, Z for slice, T for time point."""


class SeriesMetadata(NamedTuple):
    """The metadata that the pages of one image series have in common."""

    scale: Scale | None
    times: dict[int, float | None]
    """Seconds by time point; None or absent if unknown."""
    channel_names: list[str | None]


def _read_sem_scale(tiff: Any) -> Scale | None:
    """Read the pixel size of an FEI (Thermo Fisher) or Zeiss electron microscope."""
    if (scan := (tiff.fei_metadata or {}).get("Scan", {})).get("PixelWidth"):
        return Scale.from_meters(float(scan["PixelWidth"]), float(scan.get("PixelHeight") or scan["PixelWidth"]))
    width = tiff.pages.first.imagewidth
    factors = {"ap_image_pixel_size": 1, "ap_width": 1 / width, "ap_pixel_size": ZEISS_DISPLAY_WIDTH / width}
    for key, factor in factors.items():
        match (tiff.sem_metadata or {}).get(key):
            case (_, length, unit) if meters := METERS_PER_UNIT.get(normalize_unit(unit)):
                return Scale.from_meters(length * meters * factor, length * meters * factor)
    return None


def _get_regular_times(interval: object, unit: object, count: int) -> dict[int, float | None]:
    """Return the seconds of `count` time points that are `interval` apart; none if that is missing or 0."""
    step = float(str(interval or 0))
    return {index: convert_to_seconds(index * step, unit) for index in range(count)} if step > 0 else {}


def read_series_metadata(tiff: Any, series: Any) -> SeriesMetadata:
    """Read the metadata of a tifffile `series`. The resolution tags of a plain TIFF are print density, and ignored."""
    coordinates = series.coords
    names = coordinates.get("C", np.array([]))
    channel_names = names.tolist() if names.dtype.kind == "U" else []
    # tifffile converts ImageJ's inches to a pixel size, and its playback rate to an interval; neither is measured.
    if imagej := tiff.imagej_metadata:
        x_density, y_density = tiff.pages.first.resolution
        has_density = x_density and y_density
        scale = has_density and Scale.from_metadata(
            1 / x_density, 1 / y_density, imagej.get("unit"), imagej.get("yunit")
        )
        times = _get_regular_times(imagej.get("finterval"), imagej.get("tunit", "s"), imagej.get("frames", 1))
        return SeriesMetadata(scale or None, times, channel_names)
    time_unit = "s" if series.kind == "lsm" else series.coord_units.get("T")
    times = {index: convert_to_seconds(time, time_unit) for index, time in enumerate(coordinates.get("T", []))}
    is_calibrated = series.kind not in ("generic", "uniform", "shaped") and series.mpp
    scale = Scale.from_metadata(*series.mpp, "µm") if is_calibrated else _read_sem_scale(tiff)
    return SeriesMetadata(scale, times, channel_names)


def _parse_ome_pixels(pixels: ElementTree.Element) -> SeriesMetadata:
    """Parse an OME ``Pixels`` element. Each unit has its own default in the schema."""
    width, width_unit = float(pixels.get("PhysicalSizeX", 0)), pixels.get("PhysicalSizeXUnit", "µm")
    height, height_unit = width, width_unit
    if "PhysicalSizeY" in pixels.attrib:
        height, height_unit = float(pixels.attrib["PhysicalSizeY"]), pixels.get("PhysicalSizeYUnit", "µm")
    times = _get_regular_times(
        pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"), int(pixels.get("SizeT", 1))
    )
    for plane in reversed(pixels.findall("{*}Plane[@DeltaT]")):  # The first plane of a time point takes precedence.
        times[int(plane.attrib["TheT"])] = convert_to_seconds(
            float(plane.attrib["DeltaT"]), plane.get("DeltaTUnit", "s")
        )
    channel_names = [channel.get("Name") for channel in pixels.findall("{*}Channel")]
    return SeriesMetadata(Scale.from_metadata(width, height, width_unit, height_unit), times, channel_names)


def _iter_ome_positions(pixels: ElementTree.Element, block: ElementTree.Element) -> Iterator[tuple[int, Position]]:
    """Yield the page index and the position of each plane of a ``TiffData`` `block`, on its axes longer than 1."""
    sizes = {axis: int(pixels.get(f"Size{axis}", 1)) for axis in pixels.get("DimensionOrder", "XYCZT")[:1:-1]}
    for channel in pixels.findall("{*}Channel[@SamplesPerPixel]")[:1]:  # SizeC includes the samples of a page.
        sizes["C"] = max(sizes["C"] // int(channel.attrib["SamplesPerPixel"]), 1)
    shape = tuple(sizes.values())
    start = int(np.ravel_multi_index([int(block.get(f"First{axis}", 0)) for axis in sizes], shape, mode="clip"))
    count = int(block.get("PlaneCount") or block.get("NumPlanes") or (1 if "IFD" in block.attrib else math.prod(shape)))
    for offset in range(min(count, math.prod(shape) - start)):
        indices = zip(sizes, np.unravel_index(start + offset, shape), strict=True)
        yield int(block.get("IFD", 0)) + offset, {axis: int(index) for axis, index in indices if sizes[axis] > 1}


def read_ome_pages(tiff: Any) -> dict[int, tuple[SeriesMetadata, Position]]:
    """Map the page indices of an OME-TIFF to their metadata and positions.

    The XML of a multi-file set describes all of its files. tifffile resolves that only by opening each of them.
    """
    if not tiff.is_ome:
        return {}
    root, pages = ElementTree.fromstring(tiff.ome_metadata), {}
    is_single_file = len({element.text for element in root.iterfind(".//{*}TiffData/{*}UUID")}) < 2

    def is_in_file(block: ElementTree.Element) -> bool:
        if is_single_file or (uuid := block.find("{*}UUID")) is None:
            return True
        return (
            (uuid.text or "").strip() == root.get("UUID") if root.get("UUID") else uuid.get("FileName") == tiff.filename
        )

    for pixels in root.iterfind("{*}Image/{*}Pixels"):
        if blocks := list(filter(is_in_file, pixels.findall("{*}TiffData") or [ElementTree.Element("TiffData")])):
            metadata = _parse_ome_pixels(pixels)
            for block in blocks:
                for page_index, position in _iter_ome_positions(pixels, block):
                    pages.setdefault(page_index, (metadata, position))
    return pages
