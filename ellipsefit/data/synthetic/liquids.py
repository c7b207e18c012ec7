"""Bubbles and droplets. The outline is always the outer edge of the dark wall that refraction causes."""

import cv2
import numpy as np

from ellipsefit.data.synthetic.fields import compute_ramp, make_pixel_grid, sample_noise
from ellipsefit.data.synthetic.ideal_scene import IdealScene
from ellipsefit.data.synthetic.layers import (
    MAX_LINE_WIDTH,
    Layer,
    LayeredImage,
    sample_background,
    sample_distribution,
    sample_granules,
    sample_texture_gain,
)
from ellipsefit.data.synthetic.placement import ShapeDistribution, pack_circles, scatter_ellipses
from ellipsefit.data.synthetic.renderer import SceneRenderer
from ellipsefit.data.synthetic.sprites import SPRITE_EXTENT, SpriteGrid, sample_highlights

MIN_PACKED_RADIUS = 7.0  # Pixels. A close packing of smaller objects has too many to render quickly.
MAX_BEAD_COUNT = 150


def _map_sprite(layer: Layer, sprite: np.ndarray) -> np.ndarray:
    """Map `sprite` (S, S) onto each object of `layer`, with the same orientation for all."""
    scale = (len(sprite) - 1) / (2 * SPRITE_EXTENT)
    x, y = ((layer.project_offset(angle) + SPRITE_EXTENT) * scale for angle in (0, np.pi / 2))
    return cv2.remap(sprite, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _paint_refracting_walls(
    stack: LayeredImage, layers: list[Layer], distribution: ShapeDistribution, wall_fraction: float
) -> None:
    """Darken the outer `wall_fraction` of the radius of each object in `layers`, as under a back light."""
    renderer, azimuth = stack.renderer, stack.renderer.uniform(0, 2 * np.pi)
    opacity, inner_softness = (
        renderer.choice([renderer.uniform(0.35, 0.9), renderer.uniform(0.8, 0.97)]),
        renderer.uniform(0.15, 1.2),
    )
    # Oblique light makes the wall wider and darker on one side.
    eccentricity, fade = (
        renderer.choice([0, 0, renderer.uniform(0.1, 0.7)]),
        renderer.choice([0, 0, renderer.uniform(0, 0.5)]),
    )
    outer_softness = max(
        wall_fraction * distribution.radius * renderer.choice([0, 0.2, 0.5]) * (wall_fraction < 0.35), 1
    )
    interior_gain, caustic = renderer.uniform(0.8, 1.3), renderer.choice([0, renderer.uniform(0, 0.3)])
    halo = renderer.choice([0, renderer.uniform(-0.12, 0.4)])
    for layer in layers:
        facing = layer.project_offset(azimuth)
        width = np.maximum(layer.minor_axis * (wall_fraction * (1 + eccentricity * (1 - wall_fraction) * facing)), 1.2)
        # A thin wall is centered on the outline, like any line; a wide one lies inside it.
        shift = width / 2 * compute_ramp(width, MAX_LINE_WIDTH + 1, MAX_LINE_WIDTH - 1)
        body = layer.compute_coverage(-shift, outer_softness)
        core = layer.compute_coverage(
            width - shift, np.maximum(np.minimum(width, layer.minor_axis - width) * inner_softness, 1)
        )
        wall_gain = 1 - opacity * (1 - fade * (0.5 - 0.4 * facing))
        gain = wall_gain + (interior_gain * (1 + caustic * (layer.normalized_radius**2 - 0.5)) - wall_gain) * core
        outside = 1 - halo * compute_ramp(layer.distance, 0.3 * layer.minor_axis + 1, 0) ** 2
        stack.image *= cv2.merge([outside + (gain - outside) * body] * 3)
    if wall_fraction * distribution.radius > MAX_LINE_WIDTH + 1 and not eccentricity:
        for index in range(len(stack.layers) - len(layers), len(stack.layers)):
            inner = stack.layers[index].instances.params * [1, 1, 1 - wall_fraction, 1 - wall_fraction, 1]
            stack.inner_rims.append((index, inner, 0.75))


def _add_shade(renderer: SceneRenderer, scene: IdealScene) -> IdealScene:
    """Darken one side of the image by up to 85%, with a soft boundary."""
    (x, y), angle = make_pixel_grid(renderer.size), renderer.uniform(0, 2 * np.pi)
    position = (x / renderer.size - 0.5) * float(np.cos(angle)) + (y / renderer.size - 0.5) * float(np.sin(angle))
    start = renderer.uniform(-0.3, 0.3)
    gain = 1 - renderer.uniform(0.4, 0.85) * compute_ramp(position, start, start + renderer.log_uniform(0.08, 0.6))
    columns, rows = scene.params[:, :2].clip(0, renderer.size - 1).astype(int).T
    return scene._replace(image=scene.image * gain[..., None], contrast=scene.contrast * gain[rows, columns])


def render_bubbles(renderer: SceneRenderer) -> IdealScene:
    """Render gas bubbles in a liquid: thick dark walls around a bright core, often overlapping."""
    distribution = sample_distribution(
        renderer, 4, 70, roughness=renderer.log_uniform(0.002, 0.04), aspect_sigma=renderer.choice([0.02, 0.15, 0.45])
    )
    distribution = distribution._replace(
        radius_sigma=renderer.uniform(0.1, 0.6), coverage=renderer.log_uniform(0.07, 0.5), spacing=1.0
    )
    stack = sample_background(renderer, distribution, renderer.uniform(0.45, 0.85), 0.08, 0.3)
    layers = [
        stack.scatter_layer(distribution._replace(coverage=distribution.coverage / (1 + depth)))
        for depth in range(renderer.choice([1, 2, 2]))
    ]
    _paint_refracting_walls(stack, layers, distribution, renderer.uniform(0.2, 0.85))
    if renderer.bernoulli(0.35):
        highlights = sample_highlights(SpriteGrid(renderer, distribution.radius), renderer.uniform(0, 2 * np.pi))
        stack.add_emission(_map_sprite(layers[-1], highlights) * layers[-1].compute_coverage(), stack.sample_tint(0.6))
    scene = stack.to_scene(distribution)
    return _add_shade(renderer, scene) if renderer.bernoulli(0.25) else scene


def _add_droplet_layer(stack: LayeredImage, distribution: ShapeDistribution, packed_probability: float) -> Layer:
    is_packed = distribution.radius > MIN_PACKED_RADIUS and stack.renderer.bernoulli(packed_probability)
    return stack.add_layer(
        (pack_circles if is_packed else scatter_ellipses)(stack.renderer, distribution), distribution
    )


def render_emulsion(renderer: SceneRenderer) -> IdealScene:
    """Render close-packed droplets whose dark walls merge where they touch, at times with granular contents."""
    distribution = sample_distribution(
        renderer, 8, 90, roughness=0.002, aspect_sigma=0.01, radius_sigma=renderer.choice([0.01, 0.04, 0.25])
    )
    distribution = distribution._replace(
        spacing=renderer.uniform(0.97, 1.03), clustering=0.9, coverage=renderer.uniform(0.4, 1)
    )
    stack = sample_background(renderer, distribution, renderer.uniform(0.45, 0.75), 0.04, 0.2)
    layer = _add_droplet_layer(stack, distribution, 0.8)
    _paint_refracting_walls(stack, [layer], distribution, renderer.log_uniform(0.07, 0.35))
    if renderer.bernoulli(0.6):
        granules = sample_noise(renderer, renderer.uniform(1, 2.5)).clip(-0.5, 2) * layer.sample_gains(0.9).clip(0, 4)
        stack.apply_absorption(
            renderer.log_uniform(0.02, 0.15) * granules * compute_ramp(layer.normalized_radius, 0.8, 0.2),
            stack.sample_tint(1),
        )
    scene = stack.to_scene(distribution)
    return _add_shade(renderer, scene) if renderer.bernoulli(0.45) else scene


def render_condensation(renderer: SceneRenderer) -> IdealScene:
    """Render sessile drops under front light. Each refracts the surface, and has highlights and a caustic."""
    distribution = sample_distribution(
        renderer, 3.5, 35, radius_sigma=renderer.uniform(0.2, 0.65), aspect_sigma=renderer.choice([0.03, 0.12, 0.25])
    )
    distribution = distribution._replace(
        coverage=renderer.choice([renderer.uniform(0.08, 0.5), renderer.uniform(0.5, 1.1)]), spacing=1.03
    )
    distribution = distribution._replace(
        aspect_ratio=renderer.choice([1, 1, renderer.uniform(1, 1.5)]), is_aligned=True, clustering=0.2
    )
    stack = sample_background(renderer, distribution, renderer.uniform(0.15, 0.65), 0.25, 0.7)
    if renderer.bernoulli(0.3):
        photo = renderer.sample_photo(renderer.sample_color() * 0.5 + 60, 0.7).render_window(
            renderer.canvas.make_full_mask()
        )
        stack.image = cv2.GaussianBlur(photo, (0, 0), renderer.log_uniform(0.7, 6)) * np.float32(0.8 / 255)
    layer, azimuth, (x, y) = (
        stack.scatter_layer(distribution),
        renderer.uniform(0, 2 * np.pi),
        make_pixel_grid(renderer.size),
    )
    lens_power = layer.minor_axis * renderer.choice([0.4, renderer.uniform(1.5, 5)])
    refracted = cv2.remap(
        stack.image,
        x - lens_power * layer.project_offset(0),
        y - lens_power * layer.project_offset(np.pi / 2),
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REFLECT,
    )
    if renderer.bernoulli(0.5):  # Drops below the resolution limit.
        stack.image = stack.image * cv2.merge(
            [np.exp(renderer.uniform(0.05, 0.25) * sample_noise(renderer, renderer.uniform(1.2, 2.5)))] * 3
        )
    facing = layer.project_offset(azimuth)
    contact = compute_ramp(layer.distance, layer.minor_axis * renderer.uniform(0.1, 0.45) + 1, 0)
    stack.apply_absorption(contact * (renderer.uniform(-0.1, 0.25) - renderer.uniform(0, 0.45) * facing), np.ones(3))

    sprite_grid = SpriteGrid(renderer, 1.5 * distribution.radius)
    along, radius = sprite_grid.rotate_axes(azimuth)[0], sprite_grid.radius.clip(0, 1)
    edge = radius ** renderer.log_uniform(2, 10)
    gain = renderer.uniform(0.55, 1.15) * (
        1 - edge * renderer.uniform(0.2, 0.85) * (1 + renderer.uniform(0, 0.6) * along)
    )
    gain *= np.exp(-renderer.uniform(0, 0.9) * along + renderer.uniform(0, 0.25) * sprite_grid.sample_noise(6))
    highlights = sample_highlights(sprite_grid, azimuth) * renderer.uniform(0.3, 1.1)
    highlights += renderer.choice([0, 0, 0.3]) * edge * (1 - 0.7 * along)
    refracted = refracted * cv2.merge([_map_sprite(layer, gain.clip(0.05)) * layer.sample_gains(0.08)] * 3)
    refracted = refracted + cv2.merge([_map_sprite(layer, highlights)] * 3)
    alpha = layer.compute_coverage()
    stack.image = cv2.blendLinear(refracted, stack.image, alpha, 1 - alpha)
    return stack.to_scene(distribution, is_opaque=True)._replace(max_blur_sigma=min(0.5 + 0.1 * distribution.radius, 2))


def _sample_beads(
    renderer: SceneRenderer, containers: np.ndarray, radius: float, interior_fraction: float
) -> np.ndarray:
    """Sample disjoint circles (N, 5) of about `radius` pixels within `interior_fraction` of the `containers`."""
    rng, mean_count, spread = renderer.rng, renderer.choice([0.5, 1, 1.5, 3, 8]), renderer.choice([0.03, 0.15])
    beads = []
    for index, (x, y, _, minor_axis, _) in enumerate(containers.tolist()):
        centers, radii = np.zeros(0, complex), np.zeros(0)
        for _ in range(max(rng.poisson(mean_count), index == 0)):
            bead_radius = radius * float(np.exp(rng.normal(0, spread)))
            max_offset = max(minor_axis * interior_fraction - bead_radius, 0)
            candidates = complex(x, y) + max_offset * np.sqrt(rng.random(6)) * np.exp(2j * np.pi * rng.random(6))
            is_free = (abs(candidates[:, None] - centers) > 0.97 * (radii + bead_radius)).all(1)
            if is_free.any():
                centers, radii = np.append(centers, candidates[is_free.argmax()]), np.append(radii, bead_radius)
        beads.append(np.column_stack([centers.real, centers.imag, radii, radii, 0 * radii]))
    return np.vstack(beads)[:MAX_BEAD_COUNT]


def render_encapsulated_beads(renderer: SceneRenderer) -> IdealScene:
    """Render droplets or microwells that contain beads or cells. Containers and contents are both objects."""
    distribution = sample_distribution(
        renderer, 15, 80, roughness=0.003, aspect_sigma=0.02, radius_sigma=renderer.choice([0.01, 0.05, 0.2])
    )
    distribution = distribution._replace(
        coverage=renderer.uniform(0.25, 1), spacing=renderer.choice([1, 1, renderer.uniform(1, 1.4)])
    )
    is_fluorescent, wall_fraction = renderer.bernoulli(0.2), renderer.log_uniform(0.04, 0.22)
    stack = sample_background(
        renderer,
        distribution,
        renderer.uniform(0.03, 0.12) if is_fluorescent else renderer.uniform(0.45, 0.75),
        0.05,
        0.25,
    )
    containers = _add_droplet_layer(stack, distribution, 0.5)
    if is_fluorescent:
        glow = containers.compute_coverage(0, 2) * containers.sample_gains(0.25) + renderer.choice(
            [0, 1]
        ) * containers.compute_ridge(0.5, 1.3)
        stack.add_emission(glow, stack.sample_tint(renderer.uniform(0.08, 0.3)))
    else:
        _paint_refracting_walls(stack, [containers], distribution, wall_fraction)

    radius = max(distribution.radius * renderer.log_uniform(0.08, 0.36), 2.6)
    bead_distribution = distribution._replace(radius=radius, roughness=renderer.choice([0.003, 0.003, 0.03]))
    beads = stack.add_layer(
        _sample_beads(renderer, containers.instances.params, radius, 0.95 - wall_fraction), bead_distribution
    )
    style = "bright" if is_fluorescent else renderer.choice(["ring", "ring", "ring", "dark", "lens", "cell", "bright"])
    body, strength = beads.compute_coverage(), beads.sample_gains(0.2)
    if style == "ring":
        line = beads.compute_ridge(
            0.08 * (beads.minor_axis - 6).clip(0), max(0.08 * radius, renderer.uniform(0.9, 1.4))
        )
        density = renderer.log_uniform(0.12, 0.9) * line + renderer.uniform(-0.15, 0.08) * body
    elif style == "dark":
        density = renderer.log_uniform(0.15, 1.8) * body * (0.6 + 0.4 * beads.sphere_height)
    elif style == "lens":
        density = body * (renderer.uniform(0.5, 1.5) * beads.normalized_radius**2 - renderer.uniform(0, 0.3))
    elif style == "cell":
        density = body * (
            0.15 * sample_texture_gain(renderer, bead_distribution, 1.2)
            + 0.4 * sample_granules(renderer, bead_distribution)
            - 0.1
        )
        density += 0.3 * beads.compute_ridge(0, 1.1) - renderer.choice([0, 0.2]) * beads.compute_ridge(-2, 1.5)
    else:
        density = (
            -renderer.uniform(0.6, 1.4) * (1 if is_fluorescent else 0.3) * body * (0.7 + 0.3 * beads.sphere_height)
        )
    stack.apply_absorption(density * strength, stack.sample_tint(1))
    scene = stack.to_scene(bead_distribution)._replace(
        noise_sigma=renderer.log_uniform(0.003, 0.03), dish_probability=0
    )
    return _add_shade(renderer, scene) if renderer.bernoulli(0.1) else scene
