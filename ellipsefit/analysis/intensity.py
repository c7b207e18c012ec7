"""Pixel intensities inside ellipses and in the background around them, per channel."""

from collections.abc import Mapping, Sequence

import numpy as np

from ellipsefit.ellipses import Ellipses
from ellipsefit.ellipses.core import get_known_image_sizes
from ellipsefit.ellipses.raster import compute_window, rasterize_ellipse, render_label_image
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.frame import MAX_PIXELS, Frame
from ellipsefit.io.images import RGB_CHANNEL_NAMES, ImageLike, read_channels

MEASURE_NAMES = ("intensity_mean", "intensity_integrated", "intensity_background")
# The background annulus starts one step outside the rim, beyond the edge's blur, and is two steps wide.
MIN_ANNULUS_STEP = 2.0  # Pixels.
ANNULUS_STEP_FRACTION = 0.1  # Of the minor semi-axis.


def measure_intensity(
    image: ImageLike | Mapping[str, ImageLike], ellipses: Ellipses, max_pixels: int = MAX_PIXELS
) -> dict[str, np.ndarray]:
    """Measure every channel of `image` inside each ellipse, in the image's own pixel values.

    Parameters
    ----------
    image : an image or a multi-channel file; an array of (H, W, C) or (C, H, W); or a mapping of names to images.
    ellipses : N ellipses, which may have been detected in another channel.
    max_pixels : a larger image is rejected.

    Returns
    -------
    A dictionary of (N,) columns, for `Ellipses.with_columns` or ``pandas.DataFrame``. ``intensity_mean`` and
    ``intensity_integrated`` are the mean and the sum of the pixels whose centers lie inside the rim.
    ``intensity_background`` is the median of an annulus around the rim, inside the ellipse's `parent` and outside all
    other ellipses. It is not subtracted. With several channels, each name ends in ``_`` and the channel's name or
    index. NaN pixels are ignored, and a value without any pixel is NaN.

    Examples
    --------
    >>> ellipses = ef.Ellipses.from_params([40, 30, 10, 10, 0])
    >>> fluorescence = 100 + 50 * ellipses.to_label_image((60, 80))
    >>> columns = ef.measure_intensity({"GFP": fluorescence}, ellipses)
    >>> columns["intensity_mean_GFP"], columns["intensity_background_GFP"]
    (array([150.]), array([100.]))
    """
    planes, ellipses = _read_planes(image, max_pixels), Ellipses.of(ellipses)
    sizes = {plane.shape[::-1] for plane in planes.values()}
    known_sizes = get_known_image_sizes(ellipses)
    if len(sizes) != 1 or (abs(known_sizes - min(sizes)) >= 1).any():
        sizes |= set(map(tuple, known_sizes.round().astype(int).tolist()))
        raise EllipseFitError(
            f"the channels of `image=` and the image of `ellipses=` must have one (width, height), not {sorted(sizes)}"
        )
    return measure_planes(planes, ellipses)


def _read_planes(image: ImageLike | Mapping[str, ImageLike], max_pixels: int) -> dict[str, np.ndarray]:
    if isinstance(image, np.ndarray) and image.ndim == 3 and image.shape[2] not in (1, 3):
        # `read_channels` would take the last of two or four channels for alpha.
        image = {str(index): plane for index, plane in enumerate(np.moveaxis(image, np.argmin(image.shape), 0))}
    if not isinstance(image, Mapping):
        return split_planes(read_channels(image, max_pixels))
    return {
        _join_names(str(name), plane_name): plane
        for name, item in image.items()
        for plane_name, plane in split_planes(read_channels(item, max_pixels)).items()
    }


def _join_names(*names: str) -> str:
    return "_".join(filter(None, names))


def split_planes(channels: Sequence[Frame]) -> dict[str, np.ndarray]:
    """Map the name of each channel or color of `channels` to its (H, W) pixels. A lone gray frame's name is empty."""
    names = [frame.channel_name for frame in channels]
    planes = {}
    for frame in channels:
        name = frame.channel_name if frame.channel_name and names.count(frame.channel_name) == 1 else str(frame.channel)
        name = name if len(channels) > 1 else ""
        if frame.pixels.ndim == 2:
            planes[name] = frame.pixels
        else:
            planes |= {_join_names(name, color): frame.pixels[..., i] for i, color in enumerate(RGB_CHANNEL_NAMES)}
    return planes


def measure_planes(planes: Mapping[str, np.ndarray], ellipses: Ellipses) -> dict[str, np.ndarray]:
    """Compute the columns of `measure_intensity` for (H, W) `planes` of one shape, by channel name."""
    shape = next(iter(planes.values())).shape
    labels = render_label_image(ellipses.values, shape)
    values = np.full((len(planes), len(MEASURE_NAMES), len(ellipses)), np.nan)
    for index in np.flatnonzero(ellipses.valid):
        cx, cy, a, b, theta = ellipses.values[index].tolist()
        step = max(MIN_ANNULUS_STEP, ANNULUS_STEP_FRACTION * b)
        rim, inner, outer = ((cx, cy, a + offset, b + offset, theta) for offset in (0, step, 3 * step))
        window = compute_window(outer, shape)
        is_inside = rasterize_ellipse(rim, window)
        is_background = rasterize_ellipse(outer, window) & ~rasterize_ellipse(inner, window)
        is_background &= labels[window] == ellipses.parent[index] + 1
        for plane_values, plane in zip(values, planes.values(), strict=True):
            if (inside := _drop_nan(plane[window][is_inside])).size:
                total = inside.sum(dtype=float)
                plane_values[:2, index] = total / inside.size, total
            if (background := _drop_nan(plane[window][is_background])).size:
                plane_values[2, index] = np.median(background)
    return {
        _join_names(measure_name, plane_name): column
        for plane_name, plane_values in zip(planes, values, strict=True)
        for measure_name, column in zip(MEASURE_NAMES, plane_values, strict=True)
    }


def compute_mean_intensity(pixels: np.ndarray, ellipses: Ellipses) -> np.ndarray:
    """Compute the mean (N,) over all colors of the (H, W) or (H, W, 3) `pixels` inside each of the valid `ellipses`."""
    means = np.full(len(ellipses), np.nan)
    for index, params in enumerate(ellipses.values.tolist()):
        window = compute_window(params, pixels.shape)
        if (inside := _drop_nan(pixels[window][rasterize_ellipse(params, window)])).size:
            means[index] = inside.mean(dtype=float)
    return means


def _drop_nan(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)] if values.dtype.kind == "f" else values
