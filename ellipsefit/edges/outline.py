"""The true outline of a rim, ray by ray: its chips, burrs and waves.

Rims have different ray counts, so the rays are laid out in M rows of K consecutive rays, and each rim has one or more
consecutive rows.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ellipsefit.backend.arrays import Array, get_namespace
from ellipsefit.backend.indexing import (
    arange,
    expand_ranges,
    find_nonzero,
    make_constant,
    make_row_indices,
    may_have_any,
    min_by_group,
    replace_rows,
    sum_by_group,
)
from ellipsefit.edges.affine import (
    SECTOR_ANGLE,
    SECTOR_COUNT,
    SECTOR_DISTANCES,
    RimFrame,
    compute_rim_frame,
    compute_semi_axes,
    params_to_affine,
)
from ellipsefit.edges.profiles import (
    SAMPLE_COUNT,
    compute_curvature_bias,
    mask_missing_profiles,
    project_profiles,
    sample_profiles,
)
from ellipsefit.edges.sampling import IntensityBatch, angles_to_directions, count_sector_rays, make_intensity_batch
from ellipsefit.edges.solver import EdgeFit, fit_edges
from ellipsefit.edges.status import OK, FitStatus
from ellipsefit.ellipses import Ellipses
from ellipsefit.geometry.sampling import sample_batch
from ellipsefit.imaging.light import Gamma, parse_gamma
from ellipsefit.io.frame import MAX_PIXELS
from ellipsefit.io.images import ImageLike, read_frame

RAY_SPACING, MIN_RAY_SPACING = 2.0, 1.6  # In units of blur_sigma, and in pixels. Closer rays resolve nothing more.
MAX_ROW_COUNT = 64  # Per rim.
# A rim whose fit failed is traced with its estimated blur_sigma, up to these pixels, or with this ratio of its minor
# semi-axis if that is larger. A wider profile would span both edges of a wall.
MAX_FALLBACK_BLUR, FALLBACK_BLUR_RATIO = 2.0, 0.03
# A ray is on the ellipse if its edge is within these limits: in blur_sigma, per the rim's amplitude, and per its own.
MAX_SHIFT, MIN_AMPLITUDE_RATIO, MAX_RESIDUAL = 1.0, 0.4, 0.3
MIN_ON_RIM_FRACTION, MIN_TRACED_FRACTION = 0.2, 0.4  # Of a rim's rays, without which it has no outline.
MAX_DEFECT_DEPTH = 0.35  # Per minor semi-axis.
LEVEL_TOLERANCE = 0.35  # Per amplitude: the deviation within which an intensity is that of the inside or the outside.
# Where the search for a defect's edge samples: first within its whole range, then within the bracket found.
SEARCH_FRACTIONS, BRACKET_FRACTIONS = np.linspace(0, 1, 14) ** 1.5, np.linspace(0, 1, 6)
MIN_PROFILE_LENGTH = 256
_SECTOR_KERNEL = np.exp(-SECTOR_DISTANCES).astype(np.float32)


class Outline(NamedTuple):
    """The outlines of N rims, at equal steps of the eccentric angle from 0."""

    rim_index: Array
    """(M,) in ascending order."""
    offsets: Array
    """(M, K) pixels outside the ellipse; NaN where no edge is found."""
    is_on_rim: Array
    """(M, K) whether the edge lies on the ellipse."""
    radii: Array
    """(M, K) the distance of the ellipse from its center, in pixels."""


class OutlineStatistics(NamedTuple):
    """The (N,) columns of `Ellipses` with these names. `roundness` is NaN for a rim without an outline."""

    coverage: Array
    residual: Array
    roundness: Array


class _Rays(NamedTuple):
    """The layout of the M rows of rays."""

    rim_index: Array
    row_index: Array
    """(M,) each row's position within its rim."""
    row_count: Array
    """(N,)"""

    def sum_by_rim(self, values: Array) -> Array:
        """Sum (M, K) `values` over each rim, into (N,) float32."""
        xp = get_namespace(values)
        return sum_by_group(self.rim_index, xp.astype(values, xp.float32).sum(1), self.row_count.shape[0])


def trace_outlines(images: IntensityBatch, image_index: Array, params: Array, fit: EdgeFit) -> Outline:
    """Trace the outlines about (N, 5) ellipses, with the blur and the profile shape of their `fit`."""
    xp, has_profile = get_namespace(params), (fit.status == OK) | (fit.status == FitStatus.IMPRECISE.value)
    # Saturation displaces the whole outline without changing its shape.
    affine = params_to_affine(params) + (fit.apparent_affine - fit.affine)
    minor_axis = compute_semi_axes(affine)[1]
    fallback_blur = xp.maximum(fit.blur_sigma.clip(None, MAX_FALLBACK_BLUR), FALLBACK_BLUR_RATIO * minor_axis)
    blur_sigma = xp.where(fit.status == OK, fit.blur_sigma, fallback_blur)
    row_count = count_sector_rays(affine, (RAY_SPACING * blur_sigma).clip(MIN_RAY_SPACING, None), MAX_ROW_COUNT)
    rays = _Rays(*expand_ranges(row_count * 0, row_count), row_count)
    rim_index = rays.rim_index

    ray_index = rays.row_index[:, None] * SECTOR_COUNT + arange(SECTOR_COUNT, rim_index)
    angle_step = SECTOR_ANGLE / xp.astype(row_count, xp.float32)[rim_index][:, None]
    angles = xp.astype(ray_index, xp.float32) * angle_step + xp.astype(params[:, 4], xp.float32)[rim_index][:, None]
    image_index, affine, blur_sigma = image_index[rim_index], affine[rim_index], blur_sigma[rim_index]
    frame, is_ridge = compute_rim_frame(affine, angles_to_directions(angles)), (fit.is_ridge & has_profile)[rim_index]
    profiles = sample_profiles(images, image_index, blur_sigma, is_ridge, frame)
    profiles, is_present = mask_missing_profiles(images, blur_sigma, frame, profiles)
    terms = project_profiles(profiles, xp.astype(is_ridge, xp.int64))
    shift, is_on_rim, has_outline = _classify_rays(rays, terms)
    offsets = xp.where(is_on_rim, shift * blur_sigma[:, None], np.nan)

    is_defect = is_present & ~is_on_rim & (has_outline & ~is_ridge)[:, None]
    if may_have_any(is_defect):
        step = _interpolate_steps(rays, ray_index, terms[:, :2], is_on_rim)
        depth = MAX_DEFECT_DEPTH * minor_axis[rim_index]
        defects = _find_defect_edges(images, image_index, frame, step, depth, is_defect)
        offsets = xp.where(is_defect, defects + compute_curvature_bias(blur_sigma, is_ridge, frame.curvature), offsets)
        offsets = xp.where(_find_open_bulges(rays, offsets, is_on_rim, is_defect), np.nan, offsets)
    is_traced = rays.sum_by_rim(xp.isfinite(offsets)) >= MIN_TRACED_FRACTION * rays.sum_by_rim(is_present)
    offsets = xp.where(is_traced[rim_index][:, None], _filter_median(rays, offsets, is_on_rim), np.nan)
    return Outline(rim_index, offsets, is_on_rim, xp.sqrt(((frame.points - affine[:, :2, None]) ** 2).sum(1)))


def _classify_rays(rays: _Rays, terms: Array) -> tuple[Array, Array, Array]:
    """Compute each ray's shift (M, K) and whether it is on the ellipse, and whether (M,) enough of its rim is."""
    xp, amplitude = get_namespace(terms), terms[:, 1]
    energy = amplitude * amplitude
    shift = terms[:, 2] * amplitude / (energy + 1e-30)
    has_edge = (abs(shift) < MAX_SHIFT) & ((terms[:, 4:] ** 2).sum(1) < SAMPLE_COUNT * MAX_RESIDUAL**2 * energy)
    mean_amplitude = rays.sum_by_rim(xp.where(has_edge, abs(amplitude), 0.0)) / (rays.sum_by_rim(has_edge) + 1e-6)
    is_on_rim = has_edge & (abs(amplitude) > MIN_AMPLITUDE_RATIO * mean_amplitude[rays.rim_index][:, None])
    ray_count = xp.astype(rays.row_count, xp.float32) * SECTOR_COUNT
    has_outline = (rays.sum_by_rim(is_on_rim) >= MIN_ON_RIM_FRACTION * ray_count)[rays.rim_index]
    return shift, is_on_rim & has_outline[:, None], has_outline


def _interpolate_steps(rays: _Rays, ray_index: Array, terms: Array, is_on_rim: Array) -> tuple[Array, Array]:
    """Interpolate the level and the amplitude (M, K) along each rim, from the (M, 2, K) `terms` of its intact rays."""
    xp, sector_count = get_namespace(terms), rays.row_count.shape[0] * SECTOR_COUNT
    sectors = rays.rim_index[:, None] * SECTOR_COUNT + ray_index // rays.row_count[rays.rim_index][:, None]
    weights, kernel = xp.astype(is_on_rim, xp.float32), make_constant(_SECTOR_KERNEL, terms)
    total, level, amplitude = (
        sum_by_group(sectors.reshape(-1), values.reshape(-1), sector_count).reshape(-1, SECTOR_COUNT) @ kernel
        for values in (weights, weights * terms[:, 0], weights * terms[:, 1])
    )
    return (level / (total + 1e-30)).reshape(-1)[sectors], (amplitude / (total + 1e-30)).reshape(-1)[sectors]


def _find_defect_edges(
    images: IntensityBatch, image_index: Array, frame: RimFrame, step: tuple[Array, Array], depth: Array, mask: Array
) -> Array:
    """Find the offsets (M, K) at which the rays in `mask` cross the middle of their `step`, within (M,) `depth` pixels.

    The result is NaN without a crossing, and outside `mask`.
    """
    xp, indices = get_namespace(depth), find_nonzero(mask.reshape(-1))
    rows, columns = (
        indices // SECTOR_COUNT,
        (frame.points[:, 0], frame.points[:, 1], frame.normals[:, 0], frame.normals[:, 1]),
    )
    x, y, normal_x, normal_y, level, amplitude = (values.reshape(-1)[indices][:, None] for values in (*columns, *step))
    gain, image_index = amplitude / (amplitude * amplitude + 1e-30), image_index[rows]

    def sample_step(offsets: Array) -> Array:
        """Sample (R, P) intensities, scaled to -1/2 for the inside and 1/2 for the outside."""
        values = sample_batch(images.planes, image_index, x + normal_x * offsets, y + normal_y * offsets)
        return (values[..., 0] - level) * gain

    def find_bracket(offsets: Array, values: Array) -> tuple[Array, ...]:
        """Return the (R, 1) offsets and values just before and at the first positive one of (R, P) `values`."""
        after = xp.argmax(xp.astype(values > 0, xp.float32), axis=1)[:, None]
        ends = (after - 1).clip(0, None), after
        return tuple(xp.take_along_axis(array, end, axis=1) for array in (offsets, values) for end in ends)

    at_rim = sample_step(x * 0)
    direction = -xp.sign(xp.where(xp.isnan(at_rim), 0.0, at_rim))  # A chip has the outside's intensity at the rim.
    offsets = direction * depth[rows][:, None] * make_constant(SEARCH_FRACTIONS, depth)
    values = sample_step(offsets) * direction
    # A peak beyond the other side's intensity belongs to a neighboring object.
    peak = xp.max(xp.where(xp.isnan(values), -1.0, values), axis=1)
    has_offset = (abs(at_rim[:, 0]) < 0.5 + LEVEL_TOLERANCE) & (abs(peak - 0.5) < LEVEL_TOLERANCE)
    start, stop, _, _ = find_bracket(offsets, values)
    offsets = start + (stop - start) * make_constant(BRACKET_FRACTIONS, depth)
    start, stop, before, after = find_bracket(offsets, sample_step(offsets) * direction)
    crossing = xp.where(has_offset, (start - (stop - start) * before / (after - before + 1e-12))[:, 0], np.nan)

    (offsets,) = replace_rows((frame.curvature.reshape(-1) * np.nan,), mask.reshape(-1), (crossing,))
    return offsets.reshape(-1, SECTOR_COUNT)


def _find_open_bulges(rays: _Rays, offsets: Array, is_on_rim: Array, is_defect: Array) -> Array:
    """Find the outward rays (M, K) of each defect whose outline does not close: a touching object, not a burr."""
    xp = get_namespace(offsets)
    # The number of preceding rays on the rim labels a defect. A rim's first and last defect are the same one.
    labels = xp.astype(is_on_rim, xp.int64).reshape(-1).cumsum(0).reshape(-1, SECTOR_COUNT)
    counts = xp.astype(rays.sum_by_rim(is_on_rim), xp.int64)
    last = counts.cumsum(0)[rays.rim_index][:, None]
    labels = xp.where(labels == last - counts[rays.rim_index][:, None], last, labels)
    is_lost = xp.astype(is_defect & xp.isnan(offsets), xp.float32)
    lost_count = sum_by_group(labels.reshape(-1), is_lost.reshape(-1), offsets.shape[0] * SECTOR_COUNT + 1)
    return is_defect & (offsets > 0) & (lost_count[labels] > 0)


def _filter_median(rays: _Rays, offsets: Array, is_on_rim: Array) -> Array:
    """Take the circular median of three rays, which keeps a defect's depth and removes a single ray's noise."""
    xp, row_count = get_namespace(offsets), rays.row_count[rays.rim_index]
    first_row = make_row_indices(offsets) - rays.row_index
    previous_row, next_row = (first_row + (rays.row_index + row_count + step) % row_count for step in (-1, 1))
    before = xp.concat([offsets[:, -1:][previous_row], offsets[:, :-1]], axis=1)
    after = xp.concat([offsets[:, 1:], offsets[:, :1][next_row]], axis=1)
    median = xp.maximum(xp.minimum(before, after), xp.minimum(xp.maximum(before, after), offsets))
    return xp.where(xp.isnan(before + offsets + after), xp.where(is_on_rim, offsets, np.nan), median)


def compute_outline_statistics(outline: Outline, rim_count: int, about_circle: bool) -> OutlineStatistics:
    """Summarize the outlines of `rim_count` rims. With `about_circle`, ovality counts as a roundness error."""
    xp = get_namespace(outline.offsets)
    has_offset = xp.isfinite(outline.offsets)
    ray_count, on_rim_count, offset_count, squared_sum = (
        sum_by_group(outline.rim_index, xp.astype(values, xp.float32).sum(1), rim_count)
        for values in (
            xp.ones_like(outline.radii),
            outline.is_on_rim,
            has_offset,
            xp.where(has_offset, outline.offsets, 0.0) ** 2,
        )
    )
    heights = outline.offsets + outline.radii if about_circle else outline.offsets
    valley, negative_peak = (
        min_by_group(outline.rim_index, xp.min(xp.where(has_offset, values, np.inf), axis=1), ray_count + np.inf)
        for values in (heights, -heights)
    )
    roundness = xp.where(offset_count > 0, -negative_peak - valley, np.nan)
    return OutlineStatistics(on_rim_count / ray_count, xp.sqrt(squared_sum / offset_count.clip(1.0, None)), roundness)


def rim_profile(
    image: ImageLike, ellipses: Ellipses, *, gamma: Gamma | None = None, max_pixels: int = MAX_PIXELS
) -> NDArray[np.float64]:
    """Measure how far the true outline lies outside each ellipse, along its whole rim.

    Parameters
    ----------
    image : a path, a NumPy array, a PIL image or a tensor.
    ellipses : N ellipses that lie on their rims, as from `detect`.
    gamma, max_pixels : as in `detect`.

    Returns
    -------
    (N, K) pixels along the normals, at the K points of ``ellipses.outline(K)``. A chip is negative and a burr
    positive, up to a third of ``b``. The value is NaN where no edge is visible. K grows with the largest rim, and is at
    least 256.

    Examples
    --------
    >>> y, x = np.indices((60, 80))
    >>> image = np.clip(20.5 - np.hypot(x - 40, y - 30), 0, 1)
    >>> bool(abs(ef.rim_profile(image, [40, 30, 20, 20, 0])).max() < 0.1)
    True
    """
    frame, ellipses = read_frame(image, max_pixels), Ellipses.of(ellipses)
    images = make_intensity_batch(
        np.atleast_3d(frame.pixels)[None], frame.pixels.dtype, parse_gamma(gamma), [frame.gamma]
    )
    params = ellipses.params[ellipses.valid]
    image_index = np.zeros(len(params), int)
    outline = trace_outlines(images, image_index, params, fit_edges(images, image_index, params))

    ray_count = np.bincount(outline.rim_index, minlength=len(params))[:, None] * SECTOR_COUNT
    length = 1 << int(ray_count.max(initial=MIN_PROFILE_LENGTH) - 1).bit_length()
    nearest_ray = (np.arange(length) * ray_count + length // 2) // length % ray_count
    profile = np.full((len(ellipses), length), np.nan)
    profile[ellipses.valid] = outline.offsets.ravel()[ray_count.cumsum(0) - ray_count + nearest_ray]
    return profile
