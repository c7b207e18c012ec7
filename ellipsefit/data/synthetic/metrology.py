"""Rim layouts from calibration and inspection: printed grids, concentric rings and machined plates."""

import cv2
import numpy as np

from ellipsefit.data.synthetic import clutter, objects
from ellipsefit.data.synthetic.canvas import Mask, make_ellipse, scale_ellipse
from ellipsefit.data.synthetic.fields import make_pixel_grid, sample_noise
from ellipsefit.data.synthetic.layouts import paint_background
from ellipsefit.data.synthetic.placement import OUTLINE_ANGLES, compute_outline_distance, get_window, sample_lattice
from ellipsefit.data.synthetic.renderer import SceneRenderer, make_solid_material, polar_to_cartesian, unit_to_image
from ellipsefit.geometry.conversions import transform_params
from ellipsefit.geometry.measures import compute_rim_distance, to_unit_frame

MAX_PRINT_ERROR = 0.35  # Amplitude of a printed dot's radial harmonic, in pixels.
MIN_INNER_AXIS = 1.3  # Minor semi-axis of the smallest hole in a printed ring, in pixels.
MIN_RING_SPACING = 2.6  # Pixels, along the minor axis.


def _sample_grid(renderer: SceneRenderer, radius: float, pitch: float) -> np.ndarray:
    """Sample a lattice of circles (N, 5) under perspective. `radius` and `pitch` are in pixels at the image center."""
    points = sample_lattice(renderer, pitch, renderer.bernoulli(0.3)) - renderer.size * (0.5 + 0.5j)
    points = np.column_stack([points.real, points.imag])
    if renderer.bernoulli(0.4):  # The grid ends within the image.
        height = points @ renderer.rng.normal(0, 1, 2)
        points = points[height <= np.quantile(height, renderer.uniform(0.3, 0.9))]
    direction = polar_to_cartesian(1.0, np.array(renderer.uniform(0, np.pi)))
    linear = np.eye(2) + (renderer.choice([1, renderer.uniform(1, 1.3), renderer.uniform(1, 2)]) - 1) * np.outer(
        direction, direction
    )
    depth = 1 + points @ renderer.rng.normal(0, 0.1 / renderer.size, 2)
    circles = np.column_stack([points / depth[:, None], *[radius / depth**1.3] * 2, 0 * depth])
    return transform_params(circles, np.column_stack([linear, np.full(2, renderer.size / 2)]))


def paint_printed_grid(renderer: SceneRenderer) -> None:
    """Paint a grid of dots or rings with the flaws of print: radial harmonics, halos and uneven ink."""
    canvas, size = renderer.canvas, renderer.size
    is_ring = renderer.bernoulli(0.55)
    radius = renderer.log_uniform(4.3, 16) if is_ring else renderer.log_uniform(2.3, 24)
    pitch = max(radius * renderer.choice([renderer.uniform(2.3, 3.5), renderer.uniform(2.5, 9)]), 17)
    inner_ratio = min(max(renderer.uniform(0.22, 0.6), 1.5 / radius), 1 - MIN_RING_SPACING / radius) * is_ring
    amplitude = min(renderer.uniform(0, MAX_PRINT_ERROR), 0.05 * radius)
    order, phase = renderer.choice([3, 4, 4, 4, 5, 6, 8]), renderer.uniform(0, 2 * np.pi)
    halo_width, halo_opacity = (
        min(radius * renderer.uniform(0.3, 1), 8),
        renderer.choice([0, renderer.uniform(-0.08, 0.15)]),
    )
    coverage, halo = np.zeros((2, size, size), np.float32)
    for params in _sample_grid(renderer, radius, pitch):
        window = get_window(params, params[2] + 4 * halo_width * bool(halo_opacity) + 2, size)
        outline = 1 + amplitude / radius * np.cos(order * (OUTLINE_ANGLES + params[4]) + phase)
        distance = compute_outline_distance(params.tolist(), outline.astype(np.float32), *window)
        alpha, inner = (0.5 - distance).clip(0, 1), scale_ellipse(params, inner_ratio)
        with canvas.group_labels():
            canvas.add_label(params)
            if inner[3] > MIN_INNER_AXIS:
                alpha *= (0.5 + compute_outline_distance(inner.tolist(), np.ones_like(OUTLINE_ANGLES), *window)).clip(
                    0, 1
                )
                canvas.add_label(inner)
        coverage[window] += alpha
        if halo_opacity:
            halo[window] = np.maximum(halo[window], np.exp(-distance.clip(0) / halo_width))
    paper, ink = renderer.uniform(130, 255), renderer.uniform(0, 70)
    if renderer.bernoulli(0.15):
        paper, ink = ink, paper
    coverage = coverage.clip(0, 1) * (1 - renderer.choice([0, 0.04]) * abs(sample_noise(renderer, 2)))
    levels = paper + (ink - paper) * (coverage + (1 - coverage) * halo_opacity * halo)
    tint = np.exp(renderer.rng.normal(0, renderer.choice([0, 0.06]), 3))
    canvas.image = cv2.merge([cv2.convertScaleAbs(levels.clip(0), alpha=gain) for gain in tint])


def paint_concentric_rings(renderer: SceneRenderer) -> None:
    """Paint up to 50 concentric bands or lines, evenly spaced or as in a zone plate."""
    canvas, rng, size = renderer.canvas, renderer.rng, renderer.size
    paint_background(renderer, 0.2)
    aspect_ratio, has_lines = renderer.choice([1, 1, renderer.uniform(0.55, 1)]), renderer.bernoulli(0.3)
    spacing = renderer.log_uniform(MIN_RING_SPACING * (1 + has_lines), 18) / aspect_ratio
    growth = renderer.choice([0, 0, renderer.uniform(-0.04, 0.04)])
    steps = spacing * np.exp(growth * np.arange(50) + rng.normal(0, renderer.choice([0, 0, 0.25]), 50))
    radii = renderer.choice([0, spacing, renderer.uniform(0, 50)]) + np.cumsum(
        steps.clip(MIN_RING_SPACING * (1 + has_lines) / aspect_ratio)
    )
    radii = radii[: max(radii.searchsorted(size * renderer.uniform(0.3, 0.8)), 2)]
    center = size / 2 + rng.normal(0, size * renderer.choice([0.03, 0.15]), 2)
    outer = make_ellipse(center, radii[-1], radii[-1] * aspect_ratio, renderer.uniform(0, np.pi))

    # Each pixel takes its signed distance to the nearest rim.
    x, y = make_pixel_grid(size)
    radial = np.hypot(*to_unit_frame(outer.astype(np.float32), x, y)) * radii[-1]
    nearest = ((radii[1:] + radii[:-1]) / 2).searchsorted(radial)
    pixels_per_unit = abs(compute_rim_distance(outer.astype(np.float32), x, y)) / (abs(radial - radii[-1]) + 1e-6)
    distance = (radial - radii[nearest]) * pixels_per_unit.clip(aspect_ratio, 1)
    if has_lines:
        alpha = (renderer.uniform(0.9, 2) / 2 + 0.5 - abs(distance)).clip(0, 1)
    else:
        band_opacity = (np.arange(len(radii) + 1)[::-1] % 2) * rng.uniform(renderer.choice([1, 0.4]), 1, len(radii) + 1)
        outside = (0.5 + distance / renderer.choice([1, 1, max(spacing * aspect_ratio / 3, 1)])).clip(0, 1)
        alpha = band_opacity[nearest] * (1 - outside) + band_opacity[nearest + 1] * outside
    paper = renderer.sample_color(renderer.get_color_at(outer))
    if renderer.bernoulli(0.5):
        canvas.paint_mask(
            canvas.rasterize_ellipse(outer),
            renderer.choice([renderer.sample_matte, renderer.sample_lathed])(outer, paper),
        )
    ink = renderer.sample_color(renderer.get_color_at(outer))
    canvas.paint_mask(
        Mask(0, 0, alpha.astype(np.float32)),
        renderer.choice([make_solid_material(ink), renderer.sample_lathed(outer, ink)]),
    )
    with canvas.group_labels():
        for radius in radii:
            canvas.add_label(scale_ellipse(outer, radius / radii[-1]))
    for _ in range(renderer.choice([0, 0, 0, 1, 2])):
        clutter.paint_distractor(renderer, renderer.sample_ellipse(8, 50))


def _paint_reflective_holes(renderer: SceneRenderer, holes: list[np.ndarray], metal: np.ndarray) -> None:
    """Paint dark holes, each with the same reflection on its far wall, or with streaks along its axis."""
    canvas, dark_color = renderer.canvas, metal * renderer.uniform(0.03, 0.5)
    offset, extent = (
        polar_to_cartesian(renderer.uniform(0.3, 0.9), np.array(renderer.uniform(0, 7))),
        renderer.uniform(0.35, 0.8),
    )
    glint, has_streaks = make_solid_material(metal * renderer.uniform(0.7, 1.8) + 20), renderer.bernoulli(0.35)
    for params in holes:
        canvas.paint_mask(
            canvas.rasterize_ellipse(params),
            renderer.sample_cylinder(params, metal * 0.7) if has_streaks else make_solid_material(dark_color),
        )
        reflection = canvas.rasterize_ellipse(
            scale_ellipse(params, extent, offset * params[3]), 1 + 0.4 * params[3]
        ).intersect_ellipse(params)
        canvas.paint_mask(
            reflection, make_solid_material(dark_color) if has_streaks else glint, renderer.uniform(0.6, 1)
        )
        canvas.add_label(params)


def paint_machined_plate(renderer: SceneRenderer) -> None:
    """Paint brushed metal with slots, edges and groups of holes from 2 to 10 pixels in radius."""
    canvas, rng, size = renderer.canvas, renderer.rng, renderer.size
    metal = renderer.uniform(60, 215) + rng.normal(0, 6, 3)
    plate = np.array([size / 2, size / 2, 0.75 * size, 0.75 * size, renderer.uniform(0, np.pi)])
    canvas.paint_mask(
        canvas.make_full_mask(),
        renderer.choice([renderer.sample_matte, renderer.sample_cylinder, renderer.sample_lathed])(plate, metal),
    )
    for _ in range(renderer.randint(0, 3)):  # Other faces of the part.
        face = renderer.sample_ellipse(50, 160)
        corners = unit_to_image(face, polar_to_cartesian(1.0, np.arange(4) * np.pi / 2 + renderer.uniform(0, 7)))
        canvas.paint_mask(
            canvas.rasterize_paths(corners[None]), renderer.sample_material(face, metal * renderer.uniform(0.4, 1.3))
        )
    brushing = renderer.log_uniform(1, 10) * sample_noise(renderer, renderer.uniform(1, 2), renderer.choice([1, 30]))
    canvas.image = cv2.add(canvas.image, cv2.merge([brushing] * 3), dtype=cv2.CV_8U)
    for _ in range(renderer.choice([0, 1, 3, 5])):  # Rows of slots.
        start, along = (
            rng.uniform(0, size, 2),
            polar_to_cartesian(renderer.uniform(8, 45), np.array(plate[4] + renderer.choice([0, np.pi / 2]))),
        )
        width = renderer.uniform(2, 6)
        step = along[::-1] * [1, -1] / np.hypot(*along) * width * renderer.uniform(1.8, 4)
        slots = start + np.arange(renderer.randint(1, 7))[:, None, None] * step + np.stack([0 * along, along])
        canvas.paint_mask(canvas.rasterize_paths(slots + 1, width), make_solid_material(metal * 1.4), 0.7)
        canvas.paint_mask(canvas.rasterize_paths(slots, width), make_solid_material(metal * renderer.uniform(0.1, 0.5)))
    for _ in range(renderer.randint(0, 3)):
        clutter.paint_distractor(renderer, renderer.sample_ellipse(4, 40))

    aspect_ratio, angle = (
        renderer.choice([renderer.uniform(0.85, 1), renderer.uniform(0.45, 1)]),
        renderer.uniform(0, np.pi),
    )
    holes = np.zeros((0, 5))
    for _ in range(renderer.randint(2, 5)):
        minor_axis, count = renderer.log_uniform(2, renderer.choice([5, 10])), renderer.randint(3, 14)
        first = make_ellipse(rng.uniform(0.15, 0.85, 2) * size, minor_axis / aspect_ratio, minor_axis, angle)
        pitch = renderer.uniform(2.8, 7)
        bolt_circle = polar_to_cartesian(
            pitch * count / 5, np.arange(count) * 2 * np.pi / count + renderer.uniform(0, 7)
        )
        row = polar_to_cartesian(pitch * (np.arange(count) - count / 2), np.full(count, renderer.uniform(0, np.pi)))
        group = []
        for center in unit_to_image(first, renderer.choice([bolt_circle, row, rng.uniform(-20, 20, (count, 2))])):
            is_free = (np.hypot(*(holes[:, :2] - center).T) > 1.3 * (holes[:, 2] + first[2])).all()
            if is_free and (abs(center - size / 2) < size / 2).all():
                group.append(np.array([*center, *first[2:]]))
                holes = np.vstack([holes, group[-1]])
        if renderer.bernoulli(0.45):
            _paint_reflective_holes(renderer, group, metal)
        else:
            objects.paint_holes(
                renderer, group, objects.project_axis(renderer, first) / first[2], metal, renderer.sample_color()
            )
