"""Which objects of each image are measured: the choice of a nesting depth, and the containers above it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from ellipsefit.backend.indexing import find_pairs_within
from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.measures import compute_half_extent, to_unit_frame

type Depth = int | Literal["all"]

BORDER = "border"  # The exclusion reason of an object that the image border cuts.
MAX_BORDER_WEIGHT = 10.0  # An object that barely fits into its image would otherwise have an unbounded weight.
MAX_DEPTH = 5  # Ellipses that nest more deeply are not containers with contents.
MIN_CONTAINER_RATIO = 0.5  # An object is a container from this fraction of the typical container's diameter.
# Contents are measured if their count per container, times the ratio of the containers' diameter to theirs, reaches
# MIN_CONTENT_SCORE plus CONTENT_SCORE_SLOPE per container in an image. Colonies score hundreds; loaded droplets 5-20.
MIN_CONTENT_SCORE = 20.0
CONTENT_SCORE_SLOPE = 1 / 3


@dataclass(frozen=True)
class ImageObjects:
    """All objects of one image or frame, and which of them are measured."""

    ellipses: Ellipses
    """Valid rows only, whose ``pixel_size`` converts pixels to the unit of the results."""
    exclusions: np.ndarray
    """(N,) the reason why an object is left out at any depth, such as `BORDER`; empty if there is none."""
    source: str | None = None
    """The name of the video or stack, if the image is a frame of one."""
    depth: Depth = 0
    """The measured depth."""
    min_container_diameter: float = 0.0
    """An empty object above the measured depth is a container from this diameter, in the unit of the results."""

    @cached_property
    def diameters(self) -> np.ndarray:
        """(N,) in the unit of the results."""
        return self.ellipses.diameter * self.ellipses.pixel_size

    @cached_property
    def is_at_depth(self) -> np.ndarray:
        """(N,) whether an object is at the measured depth."""
        return np.ones(len(self.ellipses), bool) if self.depth == "all" else self.ellipses.depth == self.depth

    @cached_property
    def is_measured(self) -> np.ndarray:
        """(N,) whether an object enters the statistics."""
        return self.is_at_depth & (self.exclusions == "")

    @cached_property
    def container_indices(self) -> np.ndarray:
        """The indices of the containers, one level above the measured depth, in reading order."""
        if self.depth in (0, "all"):
            return np.zeros(0, int)
        ellipses = self.ellipses
        is_container = (ellipses.child_count > 0) | (self.diameters >= self.min_container_diameter)
        indices = np.flatnonzero((ellipses.depth + 1 == self.depth) & is_container)
        indices = indices[np.argsort(ellipses.cy[indices])]
        starts_row = np.diff(ellipses.cy[indices], prepend=-np.inf) > ellipses.b[indices]
        return indices[np.lexsort([ellipses.cx[indices], starts_row.cumsum()])]

    @cached_property
    def container_counts(self) -> np.ndarray:
        """The number of measured objects in each of `container_indices`."""
        if not len(self.container_indices):
            return np.zeros(0, int)
        return np.bincount(self.ellipses.parent[self.is_measured], minlength=len(self.ellipses))[self.container_indices]

    @cached_property
    def weights(self) -> np.ndarray:
        """(N,) the inverse probability that the border does not cut an object; 1 if the image size is unknown.

        This is the Miles-Lantuéjoul correction: the image area over the area in which the center can lie uncut.
        """
        ellipses = self.ellipses
        if {"diameter_std", "aspect", "weight"} <= ellipses.data.keys():  # Rows of `size --out` lack their containers.
            return np.nan_to_num(ellipses.data["weight"].astype(float), nan=1.0)
        probability = (1 - 2 * compute_half_extent(ellipses.params) / ellipses.image_size).clip(0).prod(1)
        if self.depth != "all":  # The border cuts nothing inside a whole container.
            probability[(ellipses.parent >= 0) & ~ellipses.at_border[ellipses.parent]] = 1
        return 1 / np.nan_to_num(probability, nan=1.0).clip(1 / MAX_BORDER_WEIGHT)


def parse_depth(depth: object) -> Depth | None:
    """Convert None, ``"all"``, or a non-negative integer or its text to a depth. Any other `depth` is an error."""
    if depth is None:
        return None
    if (text := str(depth)) == "all":
        return "all"
    if not text.isdecimal() or len(text) > 9:
        raise EllipseFitError(f"`depth=` must be an integer from 0, or all, not {depth!r:.40}")
    return int(text)


def select_depth(images: Sequence[ImageObjects], depth: Depth | None) -> list[ImageObjects]:
    """Return `images` with `depth` as their measured depth, or with each image's default depth if it is None."""
    if depth is None:
        images = [replace(image, depth="all" if _is_overlapping(image.ellipses) else 0) for image in images]
        while deeper_images := _select_content_depths(images):
            images = deeper_images
    else:
        images = [replace(image, depth=depth) for image in images]
    nested_images = [image for image in images if image.depth not in (0, "all") and image.is_at_depth.any()]
    if not nested_images:
        return images
    contents = np.concatenate([image.diameters[image.is_at_depth] for image in nested_images])
    parents = np.concatenate([image.diameters[image.ellipses.parent[image.is_at_depth]] for image in nested_images])
    min_diameter = float(np.sqrt(np.median(contents) * np.median(parents)))
    return [replace(image, min_container_diameter=min_diameter) for image in images]


def _is_overlapping(ellipses: Ellipses) -> bool:
    """Test whether objects of one kind overlap at random, as projected bubbles do, so that nesting means nothing."""
    if len(ellipses) < 2:
        return False
    centers, half_extents = ellipses.params[:, :2], compute_half_extent(ellipses.params)
    bounding_area = np.ptp([centers - half_extents, centers + half_extents], axis=(0, 1)).prod()
    # The area shows excessive nesting without the tree, whose cost would then be quadratic.
    if ellipses.area.sum() > (MAX_DEPTH + 1) * bounding_area or ellipses.depth.max() > MAX_DEPTH:
        return True
    diameters, is_nested = ellipses.diameter, ellipses.depth > 0
    if not is_nested.any():
        return False
    if np.median(diameters[is_nested]) < MIN_CONTAINER_RATIO * np.percentile(diameters[~is_nested], 10):
        return False
    outer, inner = find_pairs_within(centers, ellipses.a, centers)
    is_center_inside = np.hypot(*to_unit_frame(ellipses.params[outer], centers[inner, :1], centers[inner, 1:])) < 1
    nested_count = ellipses.depth.sum()
    crossing_count = (is_center_inside[:, 0] & (diameters[outer] > diameters[inner])).sum() - nested_count
    return bool(crossing_count > nested_count)


def _select_content_depths(images: Sequence[ImageObjects]) -> list[ImageObjects] | None:
    """Return `images` at the depth of the contents if their measured objects are containers; otherwise None.

    The test pools the images, so an empty dish is recognized by the size of the others. An image in which no
    container was detected keeps its depth.
    """
    trees = {index: image for index, image in enumerate(images) if image.depth != "all"}
    parent_diameters = [
        diameter
        for image in trees.values()
        for diameter in image.diameters[image.ellipses.parent[image.ellipses.depth - 1 == image.depth]]
    ]
    if not parent_diameters:
        return None
    container_diameter = np.median(parent_diameters)

    content_depths: dict[int, int] = {}
    content_diameters, container_count, outside_count, has_eligible_container = [], 0, 0, False
    for index, image in trees.items():
        depth, is_large = image.ellipses.depth, image.diameters >= MIN_CONTAINER_RATIO * container_diameter
        if not (is_container := is_large & image.is_at_depth).any():
            continue
        is_eligible = np.isin(image.exclusions, ["", BORDER])
        # A container may have further concentric rims, such as its lid, between it and its contents.
        is_content = is_eligible & ~is_large & is_large[image.ellipses.parent] & (depth > image.depth)
        content_depths[index] = int(
            np.bincount(depth[is_content]).argmax() if is_content.any() else depth[is_large].max() + 1
        )
        content_diameters += image.diameters[is_content].tolist()
        container_count += is_container.sum()
        outside_count += (is_eligible & ~is_large & image.is_at_depth).sum()
        has_eligible_container |= is_eligible[is_container].any()
    if len(content_diameters) <= outside_count:
        return None
    score = len(content_diameters) / container_count * container_diameter / np.median(content_diameters)
    min_score = MIN_CONTENT_SCORE + CONTENT_SCORE_SLOPE * container_count / len(content_depths)
    if score < min_score and has_eligible_container:
        return None
    return [replace(image, depth=content_depths.get(index, image.depth)) for index, image in enumerate(images)]
