"""Ellipses drawn over an image."""

from __future__ import annotations  # Signatures can then be inspected without importing matplotlib.

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np

from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.measures import compute_half_extent, compute_rim_points, outline
from ellipsefit.geometry.uncertainty import RADIAL_DIRECTION
from ellipsefit.io.frame import MAX_PIXELS
from ellipsefit.io.images import ImageLike, read_image, to_display_rgb
from ellipsefit.viz.colors import Color, get_series_color, get_track_color

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LABEL_COLOR: Color = (86, 180, 233)
CASING_COLOR: Color = (0, 0, 0)  # Drawn beside every line, so that it is visible on a light background too.
FRACTION_BITS = 8  # Of the fixed-point coordinates that OpenCV draws.
MAX_COORDINATE = 4e6  # Pixels. Larger fixed-point coordinates could overflow int32.
MAX_LINE_WIDTH = 100  # Pixels.
FONT = cv2.FONT_HERSHEY_SIMPLEX
AXIS_END_ANGLES = np.array([0, np.pi, np.pi / 2, -np.pi / 2])
PIXELS_PER_LINE_WIDTH, PIXELS_PER_TEXT_SIZE = 1600, 400  # Of the image's longer side.


def _select_valid(value: Ellipses, parameter_name: str) -> Ellipses:
    ellipses = Ellipses.of(value, parameter_name)
    return ellipses[ellipses.valid]


def _is_tracked(ellipses: Ellipses) -> bool:
    return ellipses.track_ids.dtype.kind == "i" and bool(ellipses.track_ids.any())


def _assign_colors(ellipses: Ellipses, class_names: Sequence[str] = ()) -> list[Color]:
    """Return each ellipse's color: its track's, or else its class's, with `class_names` first in the palette."""
    if _is_tracked(ellipses):
        return [get_track_color(track_id) for track_id in ellipses.track_ids.tolist()]
    names = dict.fromkeys([*class_names, *sorted(set(ellipses.classes))])
    colors = {name: get_series_color(index) for index, name in enumerate(names)}
    return [colors[name] for name in ellipses.classes]


def _create_captions(
    ellipses: Ellipses, with_scores: bool, with_classes: bool, numbers: np.ndarray | None = None
) -> list[tuple[str, float, float]]:
    """Return each ellipse's caption, and the x and y of the top center of its bounding box."""
    tops = ellipses.params[:, 1] - compute_half_extent(ellipses.params)[:, 1]
    parts = [
        [""] * len(ellipses) if numbers is None else map(str, numbers),
        (name * with_classes for name in ellipses.classes),
        (f"{score:.2f}" * with_scores for score in ellipses.scores),
    ]
    texts = (" ".join(filter(None, words)) for words in zip(*parts, strict=True))
    return list(zip(texts, ellipses.cx, tops, strict=True))


def _compute_axis_segments(ellipses: Ellipses) -> np.ndarray:
    """Compute both axes of each ellipse as line segments, of shape (N, axis, end, xy)."""
    return np.stack(compute_rim_points(ellipses.params, AXIS_END_ANGLES), -1).reshape(-1, 2, 2, 2)


def _draw_outlines(canvas: np.ndarray, ellipses: Ellipses, colors: list[Color], width: int, with_axes: bool) -> None:
    """Draw `ellipses` on the uint8 RGB `canvas` in place, with lines of at most `width` pixels."""
    # Enough vertices to stay within 0.05 px of the rim, and a thinner line where `width` would fill the ellipse.
    vertex_counts = 2 ** np.ceil(np.log2(10 * np.sqrt(ellipses.params[:, 2]).clip(1.5, 400))).astype(int)
    widths = np.minimum(width, ellipses.params[:, 3] // 3).clip(1).astype(int)
    groups: dict[tuple[int, int, Color], list[int]] = {}
    for index, key in enumerate(zip(vertex_counts.tolist(), widths.tolist(), colors, strict=True)):
        groups.setdefault(key, []).append(index)
    casings: list[tuple[np.ndarray, Color, int]] = []
    lines = []
    for (vertex_count, thickness, color), indices in groups.items():
        params = ellipses.params[indices]
        paths = [outline(params, vertex_count)]
        if with_axes:
            paths.append(_compute_axis_segments(ellipses[indices]).reshape(-1, 2, 2))
        lines += [(path, color, thickness) for path in paths]
        if thickness == 1:  # A casing on both sides would cover the image edge that the line is compared with.
            casings.append((outline(params + RADIAL_DIRECTION, vertex_count), CASING_COLOR, 1))
        else:
            casings += [(path, CASING_COLOR, thickness + 2) for path in paths]
    for path, color, thickness in casings + lines:
        fixed_point = (path.clip(-MAX_COORDINATE, MAX_COORDINATE) * 2**FRACTION_BITS).round().astype(np.int32)
        cv2.polylines(canvas, list(fixed_point), True, color, thickness, cv2.LINE_AA, FRACTION_BITS)


def _draw_caption(canvas: np.ndarray, text: str, x: float, y: float, color: Color) -> None:
    """Draw `text` on `canvas` in place, centered above (`x`, `y`) and shifted to lie inside the image."""
    font_scale = 0.15 * max(round(max(canvas.shape) / PIXELS_PER_TEXT_SIZE), 1) + 0.2
    (width, height), descent = cv2.getTextSize(text, FONT, font_scale, 1)
    left = int(max(min(x - width / 2, canvas.shape[1] - width), 0))
    baseline = int(max(min(y, len(canvas)) - descent, height))
    cv2.rectangle(
        canvas, (left - 1, baseline - height), (left + width + 1, baseline + descent), CASING_COLOR, cv2.FILLED
    )
    cv2.putText(canvas, text, (left, baseline), FONT, font_scale, color, 1, cv2.LINE_AA)


def draw(
    image: ImageLike,
    ellipses: Ellipses,
    *,
    axes: bool = False,
    scores: bool = False,
    classes: bool = True,
    labels: Ellipses | None = None,
    class_names: Sequence[str] = (),
    numbers: bool = False,
    line_width: int | None = None,
    max_pixels: int = MAX_PIXELS,
) -> np.ndarray:
    """Draw ellipses over a copy of `image`, and return it as an (H, W, 3) uint8 RGB array.

    Parameters
    ----------
    image : a path, a NumPy array, a PIL image or a tensor.
    ellipses : drawn in amber, or in one color per class or per track.
    axes, scores, classes : whether to add both axes, the score and the class name.
    labels : ellipses to compare against, drawn beneath in blue.
    class_names : fixes the order in which classes get their colors, across images.
    numbers : whether to add each ellipse's row index, or its track id if it has one.
    line_width : in pixels; by default 1 for each 1,600 of the longer side.
    max_pixels : a larger image is refused.

    Examples
    --------
    >>> ef.draw(np.zeros((60, 80)), [40, 30, 20, 10, 0], numbers=True).shape
    (60, 80, 3)
    """
    canvas = to_display_rgb(read_image(image, max_pixels)).copy()
    if line_width is not None and line_width not in range(1, MAX_LINE_WIDTH + 1):
        raise EllipseFitError(f"`line_width=` must be an integer from 1 to {MAX_LINE_WIDTH}, not {line_width!r}")
    width = line_width or max(round(max(canvas.shape) / PIXELS_PER_LINE_WIDTH), 1)
    if labels is not None:
        labels = _select_valid(labels, "labels")
        _draw_outlines(canvas, labels, [LABEL_COLOR] * len(labels), width, axes)
    row_indices = np.flatnonzero(Ellipses.of(ellipses).valid)
    ellipses = _select_valid(ellipses, "ellipses")
    colors = _assign_colors(ellipses, class_names)
    _draw_outlines(canvas, ellipses, colors, width, axes)
    identifiers = ellipses.track_ids if _is_tracked(ellipses) else row_indices
    captions = _create_captions(ellipses, scores, classes, identifiers if numbers else None)
    for (text, x, y), color in zip(captions, colors, strict=True):
        if text:
            _draw_caption(canvas, text, x, y - 2 * width, color)
    return canvas


def plot(
    image: ImageLike | None,
    ellipses: Ellipses,
    ax: Axes | None = None,
    *,
    axes: bool = False,
    scores: bool = False,
    classes: bool = True,
    labels: Ellipses | None = None,
) -> Axes:
    """Draw like `draw`, as vectors on the matplotlib axes `ax` (by default the current ones). `image` may be None.

    Examples
    --------
    >>> len(ef.plot(np.zeros((60, 80)), [40, 30, 20, 10, 0]).patches)
    1
    """
    from matplotlib import patheffects, pyplot

    if ax is not None and not hasattr(ax, "add_artist"):
        raise EllipseFitError(f"`ax=` must be a matplotlib axis, not {type(ax).__name__}")
    ax = ax or pyplot.gca()
    casing = [patheffects.withStroke(linewidth=2.6, foreground="black")]
    background = None if image is None else to_display_rgb(read_image(image))
    ellipses, labels = _select_valid(ellipses, "ellipses"), None if labels is None else _select_valid(labels, "labels")
    colors = np.reshape(_assign_colors(ellipses), (-1, 3)) / 255
    layers = [] if labels is None else [(labels, np.tile(LABEL_COLOR, (len(labels), 1)) / 255)]
    for layer, layer_colors in [*layers, (ellipses, colors)]:
        for patch, segments, color in zip(
            layer.to_matplotlib(path_effects=casing), _compute_axis_segments(layer), layer_colors, strict=True
        ):
            patch.set_edgecolor(tuple(color))
            ax.add_artist(patch)  # add_patch would spend most of the time on exact limits.
            if axes:
                ax.plot(*segments.T, color=color, linewidth=1, path_effects=casing)
        ax.update_datalim(layer.outline(16).reshape(-1, 2))
    for (text, x, y), color in zip(_create_captions(ellipses, scores, classes), colors, strict=True):
        if text:
            ax.text(
                x,
                y,
                text,
                color=color,
                ha="center",
                va="bottom",
                size=8,
                path_effects=casing,
                parse_math=False,
                clip_on=True,
            )
    if background is not None:
        ax.imshow(background)
    elif not ax.images:
        ax.autoscale_view()
    return ax
