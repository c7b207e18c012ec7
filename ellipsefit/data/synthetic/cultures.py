"""Colonies on agar: in dishes and wells, which are objects too, or faint on a plate larger than the image."""

import cv2
import numpy as np

from ellipsefit.data.synthetic import clutter
from ellipsefit.data.synthetic.fields import compute_ramp, make_pixel_grid, sample_noise
from ellipsefit.data.synthetic.ideal_scene import IdealScene
from ellipsefit.data.synthetic.layers import (
    MAX_LINE_WIDTH,
    Layer,
    LayeredImage,
    sample_background,
    sample_distribution,
    sample_texture_gain,
)
from ellipsefit.data.synthetic.placement import ShapeDistribution, sample_lattice, scatter_ellipses
from ellipsefit.data.synthetic.renderer import SceneRenderer


def _compute_colony_profile(renderer: SceneRenderer, layer: Layer, max_softness: float) -> np.ndarray:
    """Compute the density (H, W) of colonies, which is half its plateau on the outline.

    `max_softness` is the maximum width of the edge, in radii.
    """
    step = layer.compute_coverage(0, np.maximum(layer.minor_axis * max_softness * renderer.uniform(0.15, 1), 1))
    profile = step * step * (3 - 2 * step)
    return profile * (1 + renderer.choice([0, 0, 0.4, -0.3]) * compute_ramp(layer.normalized_radius, 0.6, 0.1))


def _add_marker_strokes(stack: LayeredImage) -> None:
    """Add out-of-focus handwriting or streaks."""
    renderer = stack.renderer
    for _ in range(renderer.choice([0, 0, 0, 1, 4])):
        mask = renderer.canvas.rasterize_paths(
            clutter.sample_bezier_curve(renderer, renderer.sample_ellipse(10, 70)), renderer.uniform(1, 4)
        )
        if mask.alpha.size:
            stack.image[mask.get_window()] *= 1 - renderer.uniform(-0.15, 0.6) * cv2.blur(mask.alpha, (3, 3))[..., None]


def render_dishes(renderer: SceneRenderer) -> IdealScene:
    """Render colonies or plaques in one Petri dish, or in the wells of a plate."""
    rng, size = renderer.rng, renderer.size
    if renderer.bernoulli(0.55):
        radius, centers = (
            size * renderer.uniform(0.3, 0.53),
            size * (0.5 + 0.5j + rng.normal(0, 0.04, (1, 2)) @ [1, 1j]),
        )
    else:
        radius = size * renderer.uniform(0.11, 0.27)
        centers = sample_lattice(renderer, 2 * radius * renderer.uniform(1.05, 1.35), False)
    shape = [radius, radius * renderer.choice([1, renderer.uniform(0.88, 1)]), renderer.uniform(0, np.pi)]
    params = np.column_stack([centers.real, centers.imag, np.tile(shape, (len(centers), 1))])
    stack = sample_background(renderer, None, renderer.choice([0.05, renderer.uniform(0.1, 0.85)]), 0.15, 0.7)
    dishes = stack.add_layer(params, ShapeDistribution(radius, 0, 0, 0.001, 1, 1, 0))
    agar_level, wall_width = renderer.uniform(0.12, 0.75), max(radius * renderer.uniform(0.02, 0.09), 1.5)
    agar = (
        1
        + renderer.uniform(-0.3, 0.3) * dishes.normalized_radius**6
        + renderer.uniform(0, 0.06) * sample_noise(renderer, radius)
    )
    stack.blend_color(dishes.compute_coverage(), agar * dishes.sample_gains(0.08), stack.sample_tint(agar_level))
    wall = (
        dishes.compute_coverage() - dishes.compute_coverage(wall_width)
        if wall_width > MAX_LINE_WIDTH
        else dishes.compute_ridge(0, wall_width / 2)
    )
    glare = 1 + renderer.uniform(0, 0.5) * sample_noise(renderer, radius / 2)
    stack.blend_color(
        wall * renderer.uniform(0.4, 0.9), glare.clip(0), stack.sample_tint(renderer.choice([0.12, 0.5, 0.85]))
    )
    if wall_width > MAX_LINE_WIDTH:
        stack.add_inner_rim(0.75, 1 - wall_width / radius)

    distribution = sample_distribution(
        renderer, 2.3, max(radius * 0.14, 3), radius_sigma=renderer.uniform(0.08, 0.4), aspect_sigma=0.05
    )
    distribution = distribution._replace(
        coverage=renderer.log_uniform(0.01, 0.25), clustering=renderer.choice([0, 0.3]), spacing=0.85
    )
    colonies = scatter_ellipses(renderer, distribution)
    distance = abs((colonies[:, :2] @ [1, 1j])[:, None] - centers).min(1)
    colonies = colonies[distance + colonies[:, 2] < shape[1] - wall_width]
    if len(colonies):
        layer = stack.add_layer(colonies, distribution)
        profile = _compute_colony_profile(renderer, layer, 0.7) * layer.sample_gains(0.15)
        is_dark = renderer.bernoulli(agar_level)
        stack.apply_absorption(
            renderer.choice([0, 0, 0, -0.25, 0.2]) * compute_ramp(layer.distance, 0.6 * layer.minor_axis + 3, 0),
            stack.sample_tint(1),
        )
        if is_dark:
            stack.apply_absorption(
                profile * sample_texture_gain(renderer, distribution, 0.3),
                stack.sample_tint(renderer.log_uniform(0.15, 1.5)),
            )
        else:
            shading = 1 + renderer.choice([0, 0.4]) * layer.project_offset(renderer.uniform(0, 2 * np.pi))
            stack.add_emission(profile * shading, stack.sample_tint(renderer.log_uniform(0.06, 0.5)))
    _add_marker_strokes(stack)
    return stack.to_scene(distribution)._replace(
        max_blur_sigma=1.2, noise_sigma=renderer.log_uniform(0.002, 0.015), dish_probability=0
    )


def render_faint_colonies(renderer: SceneRenderer) -> IdealScene:
    """Render soft colonies, with a nominal depth of 3 to 25 gray levels, in a crop of an unevenly lit plate."""
    distribution = sample_distribution(
        renderer, 3.5, 32, radius_sigma=renderer.uniform(0.08, 0.35), aspect_sigma=0.06, spacing=0.95
    )
    distribution = distribution._replace(
        coverage=renderer.log_uniform(0.008, 0.25), clustering=renderer.choice([0, 0.25])
    )
    level, depth = renderer.uniform(0.2, 0.62), renderer.log_uniform(3, 25) / 255
    stack = sample_background(renderer, None, level, 0.25 * depth / level, 0.4)
    layer = stack.scatter_layer(distribution)
    depths = depth * np.exp(renderer.rng.normal(0, 0.25, len(layer.instances.params)))
    profile = (
        _compute_colony_profile(renderer, layer, 1.2)
        * layer.broadcast_values(depths)
        * sample_texture_gain(renderer, distribution, 0.15)
    )
    stack.add_emission(profile * renderer.choice([-1, 1]), stack.sample_tint(1))
    scene = stack.to_scene(distribution)

    (x, y), angle = make_pixel_grid(renderer.size), renderer.uniform(0, 2 * np.pi)
    position = (x - renderer.size / 2) * float(np.cos(angle)) + (y - renderer.size / 2) * float(np.sin(angle))
    gain = 1 + renderer.uniform(0, 0.6) * position / renderer.size
    if renderer.bernoulli(0.3):  # The wall of the plate crosses the image; too little of it is visible for a label.
        plate_radius, offset = renderer.size * renderer.uniform(1.2, 4), renderer.size * renderer.uniform(0.15, 0.45)
        center = renderer.size * (0.5 + 0.5j) + (offset - plate_radius) * np.exp(1j * angle)
        distance = np.hypot(x - float(center.real), y - float(center.imag)) - plate_radius
        levels = np.append(level, renderer.rng.uniform(0.03, 0.95, 4))
        wall = np.interp(distance, np.cumsum(np.append(0, renderer.rng.uniform(1, 8, 4))), levels).astype(np.float32)
        stack.blend_color(compute_ramp(distance, 0, 2), wall, np.ones(3))
        is_inside = abs(scene.params[:, :2] @ [1, 1j] - center) + 0.3 * scene.params[:, 2] < plate_radius
        scene = scene._replace(salience=scene.salience * is_inside, objectness=scene.objectness * is_inside)
    stack.image *= gain[..., None]
    _add_marker_strokes(stack)
    noise = min(renderer.log_uniform(0.4, 3) / 255, depth * 0.6)
    return scene._replace(
        image=stack.image, max_blur_sigma=1.5, noise_sigma=noise, normalize_probability=0.35, dish_probability=0
    )
