"""A layered RGB canvas that tracks the occlusion of its labeled rims."""

from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cv2
import numpy as np

from ellipsefit.geometry.conversions import canonical_params
from ellipsefit.geometry.measures import compute_half_extent, compute_rim_distance, compute_rim_points
from ellipsefit.geometry.sampling import is_inside_image
from ellipsefit.geometry.strips import RAY_ANGLES, RAY_COUNT

SUPERSAMPLING = 3  # For polygons and lines. Ellipses are rasterized from a signed distance, which is unbiased.
FIXED_POINT_BITS = 4


class Mask(NamedTuple):
    """Coverage in [0, 1] of the window whose first pixel is (left, top)."""

    left: int
    top: int
    alpha: np.ndarray

    def get_window(self) -> tuple[slice, slice]:
        """Return the row and column slices of the canvas."""
        height, width = self.alpha.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    def compute_distance(self, params: np.ndarray) -> np.ndarray:
        """Compute the signed distance in pixels from the window to the ellipse `params` (5,), negative inside."""
        y, x = (np.arange(side.start, side.stop, dtype=np.float32) for side in self.get_window())
        return compute_rim_distance(params.astype(np.float32), x[None], y[:, None])

    def intersect_ellipse(self, params: np.ndarray) -> Mask:
        """Return the part of the mask inside the ellipse `params` (5,)."""
        return self._replace(alpha=self.alpha * (0.5 - self.compute_distance(params)).clip(0, 1))

    def subtract_ellipse(self, params: np.ndarray) -> Mask:
        """Return the part of the mask outside the ellipse `params` (5,)."""
        return self._replace(alpha=self.alpha * (0.5 + self.compute_distance(params)).clip(0, 1))


class Material(NamedTuple):
    """An RGB uint8 texture, its (2, 3) affine map to the canvas, and an optional (3, 4) color matrix."""

    texture: np.ndarray
    transform: np.ndarray = np.eye(2, 3)
    color_matrix: np.ndarray | None = None

    def render_window(self, mask: Mask) -> np.ndarray:
        """Render the RGB uint8 colors of the window of `mask`."""
        transform = self.transform - [[0, 0, mask.left], [0, 0, mask.top]]
        size = mask.alpha.shape[::-1]
        if self.texture.size == 3:
            return cv2.resize(self.texture, size, interpolation=cv2.INTER_NEAREST)
        colors = cv2.warpAffine(self.texture, transform, size, borderMode=cv2.BORDER_REFLECT)
        return colors if self.color_matrix is None else cv2.transform(colors, self.color_matrix)


class Label(NamedTuple):
    """An ellipse on the canvas, with the index of its layer and the rim points (RAY_COUNT,) that were drawn."""

    params: np.ndarray
    salience: float
    layer_index: int
    is_drawn: np.ndarray
    is_outline: bool = True
    """Whether this rim is the outline of an object."""


@dataclass
class Canvas:
    """A square RGB image of side `size`, and the ellipses painted on it."""

    size: int
    labels: list[Label] = field(default_factory=list)
    layer_count: int = 0

    def __post_init__(self) -> None:
        self.image: np.ndarray = np.zeros((self.size, self.size, 3), np.uint8)
        self.top_layer_index = np.zeros((self.size, self.size), np.int16)

    def make_box_mask(self, low: np.ndarray, high: np.ndarray) -> Mask:
        """Return a mask that covers the box between the (x, y) corners `low` and `high`, clipped to the canvas."""
        left, top, right, bottom = (min(max(int(v), 0), self.size) for v in (*(low - 1), *(high + 3)))
        return Mask(left, top, np.ones((bottom - top, right - left), np.float32))

    def make_full_mask(self) -> Mask:
        """Return a mask that covers the canvas."""
        return self.make_box_mask(np.zeros(2), np.full(2, self.size))

    def _make_bounding_mask(self, params: np.ndarray, margin: float) -> Mask:
        extent = compute_half_extent(params) + margin
        return self.make_box_mask(params[:2] - extent, params[:2] + extent)

    def rasterize_ellipse(self, params: np.ndarray, softness: float = 1.0) -> Mask:
        """Rasterize the filled ellipse `params` (5,), with an edge ramp `softness` pixels wide."""
        mask = self._make_bounding_mask(params, softness / 2)
        return mask._replace(alpha=(0.5 - mask.compute_distance(params) / np.float32(softness)).clip(0, 1))

    def rasterize_rim(self, params: np.ndarray, width: float) -> Mask:
        """Rasterize a line `width` pixels wide along the rim of the ellipse `params` (5,)."""
        mask = self._make_bounding_mask(params, width / 2)
        return mask._replace(alpha=(np.float32(width / 2 + 0.5) - abs(mask.compute_distance(params))).clip(0, 1))

    def rasterize_paths(self, paths: np.ndarray, width: float | None = None) -> Mask:
        """Rasterize `paths` (K, P, 2) as filled polygons, or as open polylines if `width` is set, in pixels."""
        margin = (width or 0) / 2
        mask = self.make_box_mask(paths.min((0, 1)) - margin, paths.max((0, 1)) + margin)
        if not mask.alpha.size:
            return mask
        supersampled = np.zeros([side * SUPERSAMPLING for side in mask.alpha.shape], np.uint8)
        points = ((paths - [mask.left, mask.top] + 0.5) * SUPERSAMPLING - 0.5) * 2**FIXED_POINT_BITS
        lines = list(np.ascontiguousarray(points.round(), np.int32))
        if width is None:
            cv2.fillPoly(supersampled, lines, 255, cv2.LINE_8, FIXED_POINT_BITS)
        else:
            cv2.polylines(
                supersampled, lines, False, 255, max(round(width * SUPERSAMPLING), 1), cv2.LINE_8, FIXED_POINT_BITS
            )
        coverage = cv2.resize(supersampled, mask.alpha.shape[::-1], interpolation=cv2.INTER_AREA)
        return mask._replace(alpha=coverage * np.float32(1 / 255))

    def paint_mask(self, mask: Mask, material: Material, opacity: float = 1.0) -> None:
        """Composite `material` through `mask` as a new layer. Where alpha exceeds 0.8, it occludes earlier rims."""
        if not mask.alpha.size:
            return
        self.layer_count += 1
        window, alpha = mask.get_window(), mask.alpha * np.float32(opacity)
        self.image[window] = cv2.blendLinear(material.render_window(mask), self.image[window], alpha, 1 - alpha)
        self.top_layer_index[window][alpha > 0.8] = self.layer_count

    def add_label(self, params: np.ndarray, salience: float = 1.0, is_drawn: Any = None) -> None:
        """Label the ellipse `params` (5,) on the current layer.

        `salience` is its target score if unoccluded. `is_drawn` (RAY_COUNT,) marks the rim points that were painted.
        """
        self.labels.append(
            Label(params, salience, self.layer_count, np.ones(RAY_COUNT, bool) if is_drawn is None else is_drawn)
        )

    @contextmanager
    def group_labels(self) -> Generator[None]:
        """Group the labels added in the block as one object, whose outline is the largest salient rim."""
        first_index = len(self.labels)
        yield
        group = self.labels[first_index:]
        outline = max(group, key=lambda label: (label.salience > 0.5, label.params[2]), default=None)
        self.labels[first_index:] = [label._replace(is_outline=label is outline) for label in group]

    def compute_rim_visibility(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the labels' parameters (N, 5), salience (N,) and unoccluded rim points (N, RAY_COUNT)."""
        if not self.labels:
            return np.zeros((0, 5)), np.zeros(0), np.zeros((0, RAY_COUNT), bool)
        params, salience, layer_index, is_drawn, _ = map(np.array, zip(*self.labels, strict=True))
        x, y = compute_rim_points(params, RAY_ANGLES)
        row, column = (v.round().clip(0, self.size - 1).astype(int) for v in (y, x))
        return (
            params,
            salience,
            is_drawn
            & is_inside_image(x, y, self.image.shape)
            & (self.top_layer_index[row, column] <= layer_index[:, None]),
        )


def make_ellipse(center: np.ndarray, a: float, b: float, theta: float) -> np.ndarray:
    """Return the canonical parameters (5,) of an ellipse. `theta` is in radians."""
    return canonical_params(np.array([*center, a, b, theta]))


def scale_ellipse(params: np.ndarray, factor: float, shift: np.ndarray | float = 0.0) -> np.ndarray:
    """Scale the axes of `params` (5,) by `factor`, and translate its center by `shift` pixels."""
    return np.array([*(params[:2] + shift), *(params[2:4] * factor), params[4]])


def is_rim_inside(params: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return which rim points (..., RAY_COUNT) of `params` (5,) lie inside the ellipses `other` (..., 5)."""
    return compute_rim_distance(other, *compute_rim_points(params, RAY_ANGLES)) < -0.3
