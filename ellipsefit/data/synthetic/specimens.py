"""Populations of cells, droplets, particles and coins, as microscopes and cameras show them."""

import cv2
import numpy as np

from ellipsefit.data.synthetic import clutter
from ellipsefit.data.synthetic.canvas import scale_ellipse
from ellipsefit.data.synthetic.fields import (
    compute_ramp,
    sample_fractal_noise,
    sample_noise,
)
from ellipsefit.data.synthetic.ideal_scene import IdealScene
from ellipsefit.data.synthetic.layers import (
    MAX_LINE_WIDTH,
    sample_background,
    sample_distribution,
    sample_granules,
    sample_texture_gain,
)
from ellipsefit.data.synthetic.placement import ShapeDistribution
from ellipsefit.data.synthetic.renderer import SceneRenderer, make_solid_material
from ellipsefit.geometry.strips import RAY_ANGLES


def render_fluorescent_cells(renderer: SceneRenderer) -> IdealScene:
    """Render fluorescent nuclei, beads or droplets on a dark background."""
    roughness, aspect_sigma = renderer.choice([(0.05, 0.5), (0.035, 0.3), (0.02, 0.15), (0.005, 0.02)])
    distribution = sample_distribution(
        renderer, 2.3, renderer.choice([25, 25, 100]), roughness=roughness, aspect_sigma=aspect_sigma
    )
    stack = sample_background(renderer, distribution, renderer.log_uniform(0.01, 0.25), 0.35, 0.0)
    color = np.array(renderer.choice([[1.0, 1, 1]] * 4 + [[0.05, 1, 0.05], [0.1, 0.3, 1]]), np.float32)
    stack.image *= color
    flatness, softness = renderer.uniform(0, 1), max(distribution.radius * renderer.log_uniform(0.02, 0.35), 1)
    gain_sigma, membrane = renderer.uniform(0.05, 0.6), renderer.choice([0, 0, 0, 0.4, 2.0])
    for depth in range(renderer.choice([1, 1, 1, 2])):
        layer = stack.scatter_layer(
            distribution._replace(coverage=distribution.coverage / (1 + 3 * depth)), renderer.uniform(0, 1)
        )
        body = (flatness + (1 - flatness) * layer.sphere_height) * sample_texture_gain(renderer, distribution, 0.35)
        body *= 1 + renderer.choice([0, 0, -0.7, 1.5, 3]) * sample_granules(renderer, distribution) * (
            distribution.radius > 6
        )
        body = body * layer.compute_coverage(0, softness) + membrane * layer.compute_ridge(
            0.5, max(distribution.radius * 0.08, 1)
        )
        glow = body * layer.sample_gains(gain_sigma) * (0.5 / (1 + membrane))
        stack.add_emission(
            glow + renderer.uniform(0, 0.5) * cv2.blur(glow, (int(distribution.radius * 0.7) * 2 + 1,) * 2), color
        )
    return stack.to_scene(distribution)


def render_stained_cells(renderer: SceneRenderer) -> IdealScene:
    """Render absorbing cells: red blood cells with pale centers, or cells with a nucleus."""
    distribution = sample_distribution(
        renderer, 5, 65, roughness=renderer.uniform(0.01, 0.055), aspect_sigma=renderer.choice([0.12, 0.2, 0.5])
    )
    distribution = distribution._replace(
        radius_sigma=min(distribution.radius_sigma, 0.25), coverage=min(distribution.coverage, 0.55)
    )
    stack = sample_background(renderer, distribution, renderer.uniform(0.6, 0.9), 0.12, 0.8)
    dye, core_dye = stack.sample_tint(renderer.log_uniform(0.15, 0.9)), stack.sample_tint(renderer.uniform(0.4, 1.2))
    kind, core = renderer.choice(["pale", "pale", "nucleus", "plain"]), renderer.uniform(0.3, 0.6)
    for depth in range(renderer.choice([1, 1, 2, 3])):
        layer = stack.scatter_layer(
            distribution._replace(coverage=distribution.coverage / (1 + depth)), renderer.uniform(0, 1.5)
        )
        body = layer.compute_coverage(0, max(distribution.radius * 0.06, 1)) * sample_texture_gain(
            renderer, distribution, 0.2
        )
        if kind == "pale":
            uneven = layer.normalized_radius + 0.1 * sample_noise(renderer, distribution.radius * 0.6)
            body *= 1 - (0.6 * layer.sample_gains(0.5)).clip(0, 0.95) * compute_ramp(uneven, core + 0.2, core - 0.25)
        elif kind == "nucleus":
            stack.apply_absorption(
                layer.compute_coverage(layer.minor_axis * (1 - core), 1.5)
                * sample_texture_gain(renderer, distribution, 0.4),
                core_dye,
            )
            stack.add_inner_rim(0.8, core)
        stack.apply_absorption(
            body * layer.sample_gains(0.15) + renderer.choice([0, 0.4]) * layer.compute_ridge(0.5, 1.2), dye
        )
    return stack.to_scene(distribution)


def render_droplets(renderer: SceneRenderer) -> IdealScene:
    """Render droplets or bubbles in transmitted light, whose edges are dark from refraction."""
    distribution = sample_distribution(
        renderer, 4, 90, roughness=renderer.log_uniform(0.002, 0.02), aspect_sigma=renderer.choice([0.01, 0.03, 0.15])
    )
    stack = sample_background(renderer, distribution, renderer.uniform(0.4, 0.85), 0.06, 0.25)
    wall_fraction, wall_density = (
        renderer.choice([renderer.log_uniform(0.03, 0.25), renderer.uniform(0.1, 0.75)]),
        renderer.log_uniform(0.3, 3),
    )
    interior_density, fringe, angle = (
        renderer.rng.normal(0, 0.12),
        renderer.choice([0, 0, 0.25]),
        renderer.uniform(0, 7),
    )
    for depth in range(renderer.choice([1, 1, 1, 2])):
        layer = stack.scatter_layer(distribution._replace(coverage=distribution.coverage / (1 + 4 * depth)))
        width = np.maximum(layer.minor_axis * wall_fraction, 1.2)
        # A thin ring lies on the outline, and a wide one inside it.
        shift = width / 2 * compute_ramp(width, MAX_LINE_WIDTH + 1, MAX_LINE_WIDTH - 1)
        softness = renderer.choice([0.3, 1.0, 1.6])
        ring = layer.compute_coverage(-shift) * (
            1 - layer.compute_coverage(width - shift, np.maximum(width * softness, 1))
        )
        density = wall_density * ring * (1 + renderer.choice([0, 0.5]) * layer.project_offset(angle))
        density += layer.compute_coverage() * (
            interior_density + renderer.choice([0, 0, 0.5]) * sample_granules(renderer, distribution)
        )
        stack.apply_absorption(
            density - fringe * layer.compute_ridge(renderer.choice([-2, width + 2]), 1.5), stack.sample_tint(1)
        )
        if wall_fraction * distribution.radius > MAX_LINE_WIDTH + 1 and softness < 1.5:
            stack.add_inner_rim(0.75, 1 - wall_fraction)
    return stack.to_scene(distribution)


def render_foam(renderer: SceneRenderer) -> IdealScene:
    """Render polydisperse foam cells that fill the image, between thin dark walls."""
    distribution = sample_distribution(
        renderer, 4, 35, radius_sigma=renderer.uniform(0.3, 0.85), coverage=renderer.uniform(0.9, 1.5), clustering=0.5
    )
    wall = max(distribution.radius * renderer.log_uniform(0.06, 0.25), 1.0)
    distribution = distribution._replace(
        spacing=renderer.uniform(0.75, 1.05), aspect_sigma=renderer.choice([0.05, 0.25])
    )
    stack = sample_background(renderer, distribution, renderer.uniform(0.5, 0.9), 0.15, 0.15)
    layer = stack.scatter_layer(distribution, wall * renderer.uniform(0.5, 2))
    wall_gain = np.exp(renderer.uniform(0, 0.5) * sample_noise(renderer, distribution.radius * 0.8))
    density = renderer.log_uniform(0.3, 1.6) * layer.compute_ridge(-wall * 0.5, wall * 0.6) * wall_gain
    density += renderer.uniform(-0.05, 0.5) * (1 - layer.compute_coverage())
    deeper_walls = renderer.uniform(0, 0.3) * np.exp(-((2.5 * sample_noise(renderer, distribution.radius)) ** 2))
    density += deeper_walls * layer.compute_coverage()
    stack.apply_absorption(density, stack.sample_tint(1))
    return stack.to_scene(distribution)


def _sample_facets(renderer: SceneRenderer, distribution: ShapeDistribution) -> ShapeDistribution:
    facet_count = renderer.choice([0, 0, 0, 5, 6, 6])
    return (
        distribution._replace(facet_count=facet_count, roughness=renderer.uniform(0.02, 0.05))
        if facet_count
        else distribution
    )


def render_particles(renderer: SceneRenderer) -> IdealScene:
    """Render dark particles on a support film, as in a transmission electron microscope."""
    distribution = _sample_facets(renderer, sample_distribution(renderer, 2.3, 110))
    stack = sample_background(renderer, distribution, renderer.uniform(0.5, 0.9), 0.22, 0.05)
    density, flatness = renderer.log_uniform(0.25, 3), renderer.uniform(0, 1)
    shell, fringe = renderer.choice([0, 0, renderer.uniform(0.15, 0.65)]), renderer.choice([0, 0, 0.2])
    for depth in range(renderer.choice([1, 1, 2])):
        layer = stack.scatter_layer(
            distribution._replace(coverage=distribution.coverage / (1 + 3 * depth)), renderer.uniform(0, 2)
        )
        coverage = layer.compute_coverage(
            renderer.choice([0, 0.02])
            * distribution.radius
            * sample_noise(renderer, max(distribution.radius / 10, 1.5))
        )
        body = (
            coverage
            * (flatness + (1 - flatness) * layer.sphere_height)
            * sample_texture_gain(renderer, distribution, 0.35)
        )
        if shell and distribution.radius > 8:
            body *= 1 + renderer.choice([-0.85, -0.5, 1.5]) * layer.compute_coverage(layer.minor_axis * shell, 2)
            stack.add_inner_rim(0.7, 1 - shell)
        stack.apply_absorption(
            density * body * layer.sample_gains(0.25) - fringe * layer.compute_ridge(-1.5, 1.5), stack.sample_tint(1)
        )
    return stack.to_scene(distribution)


def render_shaded_spheres(renderer: SceneRenderer) -> IdealScene:
    """Render shaded, opaque spheres in up to three layers, as in a scanning electron microscope."""
    distribution = _sample_facets(renderer, sample_distribution(renderer, 3, 125))
    stack = sample_background(renderer, distribution, renderer.uniform(0.08, 0.6), 0.3, 0.4)
    color, angle = stack.sample_tint(renderer.uniform(0.3, 0.8)), renderer.uniform(0, 7)
    edge_gain, side_gain, specular = (
        renderer.uniform(-0.6, 0.8),
        renderer.uniform(0, 0.5),
        renderer.choice([0, 0, 0, 1.0]),
    )
    layer_count, shadow = renderer.choice([1, 1, 2, 3]), renderer.uniform(0, 0.9)
    pore_contrast, pore_size = (
        renderer.choice([0, 0, renderer.uniform(-0.8, 0.8)]) * (distribution.radius > 20),
        renderer.uniform(0.06, 0.2),
    )
    for depth in range(layer_count):
        layer = stack.scatter_layer(distribution._replace(coverage=distribution.coverage / (1 + 0.5 * depth)))
        facing = layer.project_offset(angle)
        proximity = np.exp(-layer.distance.clip(0) / (0.2 * layer.minor_axis + 0.5))
        stack.apply_absorption(shadow * proximity * (1 - 2 * side_gain * facing).clip(0), np.ones(3))
        shade = (
            (1 + edge_gain * (0.6 - layer.sphere_height) + side_gain * facing)
            * sample_texture_gain(renderer, distribution, 0.15)
            * layer.sample_gains(0.1)
        )
        if pore_contrast:
            shade *= 1 + pore_contrast * (0.4 - abs(sample_noise(renderer, distribution.radius * pore_size)).clip(0, 1))
        if specular:
            shade += np.exp(
                -np.minimum(((facing - 0.4) ** 2 + layer.project_offset(angle + np.pi / 2) ** 2) / 0.03, 30)
            )
        stack.blend_color(layer.compute_coverage(), shade * 0.8 ** (layer_count - 1 - depth), color)
    return stack.to_scene(distribution, is_opaque=True)


def _render_coin_relief(renderer: SceneRenderer, params: np.ndarray) -> np.ndarray:
    """Render the height map (H, W) of a numeral and an emblem on each of the coins `params` (N, 5)."""
    canvas = renderer.canvas
    canvas.image[:] = 0
    for ellipse in params:
        face = scale_ellipse(ellipse, renderer.uniform(0.45, 0.8), renderer.rng.normal(0, 0.1 * ellipse[3], 2))
        clutter.paint_text(
            renderer,
            np.append(face[:4], renderer.uniform(0, 7)),
            word=renderer.choice(["1", "2", "5", "10", "20", "50"]),
        )
        if renderer.bernoulli(0.5):
            emblem = scale_ellipse(ellipse, renderer.uniform(0.15, 0.4), renderer.rng.normal(0, 0.25 * ellipse[3], 2))
            canvas.paint_mask(canvas.rasterize_ellipse(emblem), make_solid_material(renderer.uniform(60, 160)))
    return canvas.image.max(2) * np.float32(1 / 40)


def render_coins(renderer: SceneRenderer) -> IdealScene:
    """Render coins with a raised lip and a relief, on a table."""
    distribution = sample_distribution(
        renderer, 16, 130, roughness=0.002, aspect_sigma=0.04, radius_sigma=0.15, spacing=1.02
    )
    distribution = distribution._replace(coverage=min(distribution.coverage, 0.5))
    stack = sample_background(renderer, distribution, renderer.uniform(0.1, 0.8), 0.3, 0.9)
    layer, angle = stack.scatter_layer(distribution), renderer.uniform(0, 7)
    shadow = layer.compute_coverage(
        renderer.uniform(0, 0.2) * layer.minor_axis * layer.project_offset(angle), 2 + 0.15 * layer.minor_axis
    )
    stack.apply_absorption(shadow * renderer.uniform(0, 1.2), np.ones(3))
    relief = np.tanh(
        3 * sample_fractal_noise(renderer, max(distribution.radius / 14, 1.2), distribution.radius / 3, 0.6)
    )
    if renderer.bernoulli(0.7):
        relief = 0.4 * relief + _render_coin_relief(renderer, layer.instances.params)
    relief = cv2.Sobel(relief, cv2.CV_32F, 1, 0) * renderer.uniform(0.01, 0.06) + relief * renderer.uniform(-0.1, 0.1)
    lip_fraction = renderer.uniform(0.04, 0.12)
    shade = (
        1
        + relief * layer.compute_coverage(layer.minor_axis * lip_fraction)
        - renderer.uniform(0, 0.4) * layer.compute_ridge(layer.minor_axis * lip_fraction, 1 + distribution.radius / 60)
    )
    shade = shade * layer.sample_gains(0.3) * (1 + 0.15 * sample_noise(renderer, distribution.radius))
    stack.blend_color(layer.compute_coverage(), shade, stack.sample_tint(renderer.uniform(0.15, 0.8)))
    if renderer.bernoulli(0.35):  # A bimetallic coin.
        core = renderer.uniform(0.62, 0.75)
        stack.apply_absorption(layer.compute_coverage(layer.minor_axis * (1 - core)), renderer.rng.normal(0.1, 0.25, 3))
        stack.add_inner_rim(0.8, core)
    return stack.to_scene(distribution, is_opaque=True)._replace(max_blur_sigma=1.6)


def render_nerve_fibers(renderer: SceneRenderer) -> IdealScene:
    """Render nerve fibers in cross-section. Each object is an axon, without its myelin sheath."""
    distribution = sample_distribution(
        renderer,
        2.8,
        22,
        roughness=renderer.uniform(0.03, 0.07),
        aspect_sigma=0.4,
        radius_sigma=renderer.uniform(0.3, 0.55),
    )
    sheath = renderer.uniform(0.35, 0.7)
    distribution = distribution._replace(
        coverage=renderer.uniform(0.2, 0.5), spacing=1 + sheath * renderer.uniform(0.8, 1.1)
    )
    stack = sample_background(renderer, distribution, renderer.uniform(0.05, 0.4), 0.6, 0.1)
    layer = stack.scatter_layer(distribution)
    width = np.minimum(sheath * (0.5 * layer.minor_axis + 0.5 * distribution.radius), 0.6 * layer.minor_axis + 3)
    shade = sample_texture_gain(renderer, distribution, 0.25) * layer.sample_gains(0.15)
    stack.blend_color(layer.compute_coverage(-width, 2), shade, stack.sample_tint(renderer.uniform(0.55, 0.9)))
    stack.blend_color(
        layer.compute_coverage(0, 1.5),
        sample_texture_gain(renderer, distribution, 0.5),
        stack.sample_tint(renderer.uniform(0.05, 0.35)),
    )
    return stack.to_scene(distribution)._replace(has_all_rims=False)


def render_radial_profiles(renderer: SceneRenderer) -> IdealScene:
    """Render objects with a random radial profile, halo or side light, as in phase or interference contrast."""
    distribution = sample_distribution(renderer, 2.5, 100, aspect_sigma=renderer.choice([0.02, 0.1, 0.3, 0.7]))
    stack = sample_background(renderer, distribution, renderer.uniform(0.3, 0.6), 0.15, 0.3)
    layer = stack.scatter_layer(distribution, renderer.uniform(0, 1.5))
    levels = renderer.rng.normal(0, 0.12, 4) + renderer.choice([-0.2, 0, 0.25])
    body = np.interp(layer.normalized_radius, [0, 0.4, 0.75, 1], levels) * sample_texture_gain(
        renderer, distribution, 0.5
    )
    width = max(distribution.radius * renderer.log_uniform(0.03, 0.15), 0.9)
    intensity = (
        body * layer.compute_coverage(0, width)
        + renderer.choice([0, 0.1, -0.1]) * sample_granules(renderer, distribution) * layer.compute_coverage()
    )
    intensity += renderer.choice([0, 0.3, -0.25]) * layer.compute_ridge(0, min(width, 1.6))
    intensity += (
        renderer.choice([0, 0, 0.25, -0.12])
        * np.exp(-layer.distance.clip(0) / (2 * width))
        * (1 - layer.compute_coverage())
    )
    intensity += (
        renderer.choice([0, 0, 0.3])
        * layer.project_offset(renderer.uniform(0, 7))
        * layer.compute_ridge(width, 2 * width)
    )
    stack.add_emission(intensity * layer.sample_gains(0.2), stack.sample_tint(1))
    return stack.to_scene(distribution)


def render_empty_surface(renderer: SceneRenderer) -> IdealScene:
    """Render a texture without objects."""
    stack = sample_background(renderer, None, renderer.uniform(0.1, 0.8), 0.6, 0.5)
    empty = np.zeros(0)
    return IdealScene(
        stack.image, np.zeros((0, 5)), empty, empty, np.zeros((0, len(RAY_ANGLES)), bool), empty, 10.0, 1.0
    )
