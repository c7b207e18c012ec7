"""Scenes of opaque objects: seeds, fruit, tablets, piles, logs, pipes and balls."""

import cv2
import numpy as np

from ellipsefit.data.synthetic import clutter
from ellipsefit.data.synthetic.compositing import (
    add_annulus,
    composite_solids,
    sample_albedo,
    sample_appearance,
    sample_lighting,
)
from ellipsefit.data.synthetic.fields import compute_ramp, sample_surface_texture
from ellipsefit.data.synthetic.ideal_scene import IdealScene, measure_contrast
from ellipsefit.data.synthetic.layers import (
    sample_distribution,
)
from ellipsefit.data.synthetic.layouts import paint_background
from ellipsefit.data.synthetic.placement import (
    OUTLINE_ANGLES,
    ShapeDistribution,
    pack_circles,
    sample_lattice,
    sample_outlines,
    scatter_ellipses,
)
from ellipsefit.data.synthetic.renderer import SceneRenderer
from ellipsefit.data.synthetic.sprites import (
    SpriteGrid,
)
from ellipsefit.geometry.conversions import canonical_params, transform_params
from ellipsefit.geometry.measures import compute_rim_points
from ellipsefit.geometry.strips import RAY_ANGLES

MAX_SOLID_COUNT = 220
NATURAL_PATTERNS = ("plain", "plain", "blush", "streaks", "meridians", "speckles", "reticulum", "crease", "scar")
PRINTED_PATTERNS = ("plain", "plain", "patches", "band", "seams", "imprint")


def _compute_mean_color(image: np.ndarray) -> np.ndarray:
    return image[::8, ::8].mean((0, 1))


def _render_background(renderer: SceneRenderer, photo_probability: float = 0.15, clutter_count: int = 0) -> np.ndarray:
    """Render a surface (H, W, 3) in [0, 1], at times ruled, with `clutter_count` non-elliptical distractors."""
    paint_background(renderer, photo_probability)
    canvas = renderer.canvas
    if renderer.bernoulli(0.1):
        clutter.paint_stripes(
            renderer, np.array([0.5, 0.5, 0.75, 0.75, 0]) * renderer.size + [0, 0, 0, 0, renderer.uniform(0, 3)]
        )
    for _ in range(clutter_count):
        clutter.paint_distractor(renderer, renderer.sample_ellipse(4, 80))
    image = canvas.image * np.float32(0.85 / 255) + np.float32(0.03)
    if renderer.bernoulli(0.6):
        image *= cv2.merge(
            [np.exp(renderer.log_uniform(0.015, 0.3) * sample_surface_texture(renderer).clip(-3, 3))] * 3
        )
    return image


def _scatter_elongated(renderer: SceneRenderer, distribution: ShapeDistribution, aspect_ratio: float) -> np.ndarray:
    """Sample ellipses (N, 5) of about `aspect_ratio` in random depth order."""
    return renderer.rng.permutation(scatter_ellipses(renderer, distribution._replace(aspect_ratio=aspect_ratio)))[
        :MAX_SOLID_COUNT
    ]


def _sample_lattice_layout(renderer: SceneRenderer, distribution: ShapeDistribution, aspect_ratio: float) -> np.ndarray:
    """Sample ellipses (N, 5) in rows, as in a tray or a blister pack, with some positions vacant."""
    rng, stretch = renderer.rng, aspect_ratio**0.5
    centers = sample_lattice(
        renderer, max(2 * distribution.radius * stretch * renderer.uniform(1, 1.5), 16), renderer.bernoulli(0.4)
    )
    centers = rng.permutation(centers)[: max(int(len(centers) * renderer.uniform(0.7, 1.2)), 1)]
    radii = distribution.radius * np.exp(rng.normal(0, 0.03, len(centers)))
    angles = renderer.uniform(0, np.pi) + rng.normal(0, renderer.choice([0.05, 3]), len(centers))
    return canonical_params(np.column_stack([centers.real, centers.imag, radii * stretch, radii / stretch, angles]))


def _stretch_layout(renderer: SceneRenderer, params: np.ndarray, min_scale: float) -> np.ndarray:
    """Stretch ellipses (N, 5) about the image center by up to ``1 / min_scale``, as in an oblique view."""
    angle, stretch = renderer.uniform(0, np.pi), 1 / renderer.uniform(min_scale, 1)
    direction, center = np.array([np.cos(angle), np.sin(angle)]), np.full(2, renderer.size / 2)
    linear = np.eye(2) + (stretch - 1) * np.outer(direction, direction)
    return transform_params(params, np.column_stack([linear, center - linear @ center]))


def _sample_natural_outlines(
    renderer: SceneRenderer, distribution: ShapeDistribution, count: int, aspect_ratio: float
) -> np.ndarray:
    """Sample outlines (N, len(OUTLINE_ANGLES)) that may be ovoid, pointed, oblong or spiny."""
    outlines = sample_outlines(renderer, distribution, count)
    if aspect_ratio > 1.2:
        # The third harmonic makes one end narrower; the fourth makes both ends pointed (+) or blunt (-).
        outlines += renderer.choice([0, renderer.uniform(0, 0.06)]) * np.cos(3 * OUTLINE_ANGLES)
        outlines += renderer.choice([0, renderer.uniform(-0.06, 0.04)]) * np.cos(4 * OUTLINE_ANGLES)
    elif renderer.bernoulli(0.12):
        outlines += renderer.uniform(0.01, 0.05) * np.cos(renderer.randint(12, 28) * OUTLINE_ANGLES)
    return outlines


def _paint_side_walls(
    renderer: SceneRenderer, image: np.ndarray, params: np.ndarray, length: float, color: np.ndarray
) -> None:
    """Paint the walls of cylinders whose front faces are `params`. `length` is in minor semi-axes."""
    angle = params[0, 4] + renderer.choice([-0.5, 0.5]) * np.pi
    ends = params[:, :2] + length * params[:, 3:4] * [np.cos(angle), np.sin(angle)]
    rims = np.stack(compute_rim_points(params * [1, 1, 0.97, 0.97, 1], RAY_ANGLES), -1)
    for rim, offset in zip(rims, ends - params[:, :2], strict=True):
        hull = cv2.convexHull((16 * np.vstack([rim, rim + offset])).astype(np.int32))
        cv2.fillConvexPoly(image, hull, (color * renderer.uniform(0.7, 1.2)).tolist(), cv2.LINE_8, 4)


def render_grains(renderer: SceneRenderer) -> IdealScene:
    """Render small seeds, pills or eggs beside their cast shadows, often of nearly the background's color."""
    aspect_ratio = renderer.choice([1, 1, renderer.uniform(1.1, 1.7), renderer.uniform(1.4, 3.6)])
    distribution = sample_distribution(
        renderer, 2.8 * aspect_ratio**0.5, 18, radius_sigma=renderer.choice([0.03, 0.1, 0.2]), aspect_sigma=0.08
    )
    distribution = distribution._replace(coverage=renderer.log_uniform(0.015, 0.4), spacing=renderer.uniform(0.92, 1.1))
    image, lighting = _render_background(renderer, 0.08, renderer.choice([0, 0, 0, 3])), sample_lighting(renderer, 1.4)
    background = _compute_mean_color(image)
    color = sample_albedo(renderer, background)
    if renderer.bernoulli(0.55):
        color = (background * renderer.uniform(0.9, 1.25) + renderer.rng.normal(0.02, 0.02, 3)).astype(np.float32)
        lighting = lighting._replace(shadow_opacity=renderer.uniform(0.2, 0.7))
    bevel = renderer.choice([1, 1, renderer.uniform(0.2, 0.8)])
    appearance = sample_appearance(
        renderer, distribution.radius, lighting, color, ("plain",) * 5 + NATURAL_PATTERNS, bevel
    )
    params = _scatter_elongated(renderer, distribution, aspect_ratio)
    outlines = _sample_natural_outlines(renderer, distribution, len(params), aspect_ratio)
    return composite_solids(renderer, image, params, outlines, [appearance], lighting)


def render_produce(renderer: SceneRenderer) -> IdealScene:
    """Render fruit, eggs, nuts, pollen or balls of up to three types, loose or in rows."""
    aspect_ratio = renderer.choice([1, 1, renderer.uniform(1.05, 1.5), renderer.uniform(1.2, 2.4)])
    distribution = sample_distribution(
        renderer, 9, 85, radius_sigma=renderer.choice([0.04, 0.1, 0.25]), aspect_sigma=0.08
    )
    image, lighting = _render_background(renderer, 0.3, renderer.choice([0, 0, 2, 6])), sample_lighting(renderer, 0.7)
    patterns = NATURAL_PATTERNS if distribution.roughness > 0.008 else PRINTED_PATTERNS
    appearances = [
        sample_appearance(
            renderer, distribution.radius, lighting, sample_albedo(renderer, _compute_mean_color(image)), patterns
        )
        for _ in range(renderer.choice([1, 1, 2, 3]))
    ]
    params = (_sample_lattice_layout if renderer.bernoulli(0.2) else _scatter_elongated)(
        renderer, distribution, aspect_ratio
    )
    outlines = _sample_natural_outlines(renderer, distribution, len(params), aspect_ratio)
    return composite_solids(renderer, image, params, outlines, appearances, lighting)


def render_tokens(renderer: SceneRenderer) -> IdealScene:
    """Render tablets, game discs, caps or washers. Imprints, printed rings and holes are not objects."""
    distribution = sample_distribution(
        renderer, 7, 75, radius_sigma=renderer.choice([0.01, 0.01, 0.2]), aspect_sigma=0.01, roughness=0.002
    )
    distribution = distribution._replace(
        coverage=min(distribution.coverage, 0.7), spacing=renderer.choice([0.8, 1, 1, 1.05])
    )
    image, lighting = _render_background(renderer, 0.2, renderer.choice([0, 0, 2, 6])), sample_lighting(renderer, 0.45)
    patterns, style = ("imprint", "imprint", "glyph", "glyph", "crease", "plain", "patches"), renderer.randint(0, 5)
    appearances = []
    for _ in range(renderer.choice([1, 2, 3])):
        color, bevel = sample_albedo(renderer, _compute_mean_color(image)), renderer.log_uniform(0.05, 0.35)
        appearance = sample_appearance(
            renderer, distribution.radius, lighting, color, patterns[5:] if style == 0 else patterns, bevel
        )
        if style == 0:
            hole_radius = renderer.uniform(0.25, 0.7)
            appearance = appearance._replace(hole_radius=hole_radius, inner_rims=[hole_radius])
        elif style < 3:
            inner = renderer.uniform(0.68, 0.85)
            outer = renderer.choice([inner + renderer.uniform(0.03, 0.08), 2])
            appearance = add_annulus(renderer, appearance, inner, outer, sample_albedo(renderer, color))
        appearances.append(appearance)
    aspect_ratio = renderer.uniform(1.3, 2.4) if style == 5 else 1
    params = (_sample_lattice_layout if renderer.bernoulli(0.2) else _scatter_elongated)(
        renderer, distribution, aspect_ratio
    )
    if style < 5 and renderer.bernoulli(0.4):
        params = _stretch_layout(renderer, params, 0.6)
        if style:
            _paint_side_walls(renderer, image, params, renderer.uniform(0.05, 0.35), color * renderer.uniform(0.4, 0.9))
    outlines = _sample_natural_outlines(renderer, distribution, len(params), aspect_ratio)
    return composite_solids(renderer, image, params, outlines, appearances, lighting)


def render_heap(renderer: SceneRenderer) -> IdealScene:
    """Render solids that occlude each other: isolated agglomerates, or a pile that fills the image."""
    aspect_ratio = renderer.choice([1, 1, 1, renderer.uniform(1.1, 1.5), renderer.uniform(1.3, 2.8)])
    is_pile = renderer.bernoulli(0.45)
    distribution = sample_distribution(renderer, 8 if is_pile else 5, 50, aspect_sigma=renderer.choice([0.02, 0.12]))
    if is_pile:
        distribution = distribution._replace(
            coverage=1.0, spacing=0.85, radius_sigma=min(distribution.radius_sigma, 0.25)
        )
        layers = [
            _scatter_elongated(renderer, distribution, aspect_ratio) for _ in range(2 + (distribution.radius > 14))
        ]
        params = np.vstack(layers)
    else:
        distribution = distribution._replace(
            coverage=renderer.uniform(0.12, 0.7), spacing=renderer.uniform(0.55, 0.85), clustering=0.93
        )
        params = _scatter_elongated(renderer, distribution, aspect_ratio)
    image, lighting = _render_background(renderer, 0.1), sample_lighting(renderer, 0.4)
    lighting = lighting._replace(shadow_opacity=renderer.uniform(0.15, 0.6), shadow_softness=renderer.uniform(0.3, 0.9))
    color = sample_albedo(renderer, _compute_mean_color(image)) * 0.8 + 0.15
    patterns = ("plain",) * 3 + NATURAL_PATTERNS
    appearance = sample_appearance(
        renderer, distribution.radius, lighting, color, patterns, renderer.choice([1, 1, 1, 0.4])
    )
    if is_pile:
        image *= renderer.uniform(0.1, 0.8)
    outlines = _sample_natural_outlines(renderer, distribution, len(params), aspect_ratio)
    scene = composite_solids(renderer, image, params, outlines, [appearance], lighting, renderer.uniform(0, 0.5))
    if renderer.bernoulli(0.35):  # An electron micrograph.
        scene = scene._replace(image=cv2.merge([cv2.cvtColor(scene.image, cv2.COLOR_RGB2GRAY)] * 3))
        scene = scene._replace(contrast=measure_contrast(scene.image, scene.params))
    return scene


def render_stack(renderer: SceneRenderer) -> IdealScene:
    """Render the close-packed ends of logs, bars or pipes. A pipe is one object, outlined by its outer edge."""
    is_pipe = renderer.bernoulli(0.5)
    distribution = sample_distribution(renderer, 7, 48, spacing=renderer.uniform(0.99, 1.06))
    spread = renderer.choice([0.005, 0.005, 0.2]) if is_pipe else renderer.uniform(0.05, 0.35)
    distribution = distribution._replace(
        radius_sigma=spread, roughness=0.002 if is_pipe else renderer.uniform(0.01, 0.05)
    )
    params = _stretch_layout(renderer, pack_circles(renderer, distribution), renderer.choice([0.95, 0.65]))
    image, lighting = _render_background(renderer, 0.7), sample_lighting(renderer, 0.3)
    if renderer.bernoulli(0.4):  # The stack ends within the image.
        height = (params[:, :2] - renderer.size / 2) @ renderer.rng.normal(0, 1, 2)
        params = params[height <= np.quantile(height, renderer.uniform(0.4, 0.9))]
    color = sample_albedo(renderer) * 0.65 + 0.3
    gaps = np.zeros(image.shape[:2], np.uint8)
    for x, y, a in params[:, :3].tolist():
        cv2.circle(gaps, (int(x), int(y)), int(1.2 * a), 1, -1)
    image *= (
        1
        - renderer.uniform(0.4, 0.95)
        * cv2.blur(gaps.astype(np.float32), (int(distribution.radius) | 1,) * 2)[..., None]
    )
    if renderer.bernoulli(0.5):
        _paint_side_walls(renderer, image, params, renderer.log_uniform(0.2, 3), color * renderer.uniform(0.15, 0.6))
    patterns = ("plain", "blush") if is_pipe else ("grain", "grain", "grain", "streaks", "blush")
    appearance = sample_appearance(renderer, distribution.radius, lighting, color, patterns, 0.05)
    inner = min(1 - renderer.log_uniform(0.06, 0.4 if is_pipe else 0.18), 1 - 1.2 / distribution.radius)
    if is_pipe:
        # The bore is dark, apart from a crescent of lit wall.
        grid = SpriteGrid(renderer, distribution.radius)
        along, across = grid.rotate_axes(lighting.azimuth)
        crescent = compute_ramp(
            np.hypot(along - renderer.uniform(0, 0.9), across), inner * renderer.uniform(0.3, 1), inner * 1.3
        )
        bore_gain = renderer.uniform(0.03, 0.35) + renderer.uniform(0, 0.6) * crescent
        shading = appearance.shading * (1 + (bore_gain - 1) * grid.fill_below(grid.radius - inner))[..., None]
        appearance = appearance._replace(shading=shading.astype(np.float32), inner_rims=[inner])
    elif renderer.bernoulli(0.6):  # Bark.
        appearance = add_annulus(renderer, appearance, inner, 2, color * renderer.uniform(0.3, 0.7))
    params = renderer.rng.permutation(params)
    lighting = lighting._replace(shadow_opacity=lighting.shadow_opacity / 2)
    scene = composite_solids(
        renderer, image, params, sample_outlines(renderer, distribution, len(params)), [appearance], lighting
    )
    return scene._replace(has_all_rims=is_pipe)


def render_cluttered_balls(renderer: SceneRenderer) -> IdealScene:
    """Render a few small balls or fruit in a photograph, among non-elliptical distractors of similar size."""
    image = _render_background(renderer, 0.85, renderer.randint(2, 12))
    distribution = sample_distribution(
        renderer,
        3,
        20,
        radius_sigma=renderer.choice([0.08, 0.3]),
        aspect_sigma=0.04,
        roughness=renderer.choice([0.002, 0.015]),
    )
    distribution = distribution._replace(
        coverage=renderer.log_uniform(1, 16) * np.pi * (distribution.radius / renderer.size) ** 2, spacing=0.85
    )
    lighting = sample_lighting(renderer)
    appearances = [
        sample_appearance(renderer, distribution.radius, lighting, color.astype(np.float32), PRINTED_PATTERNS)
        for color in renderer.rng.uniform(0.05, 1, (renderer.randint(1, 3), 3)) ** renderer.choice([0.15, 0.5, 1])
    ]
    params = _scatter_elongated(renderer, distribution, 1)
    scene = composite_solids(
        renderer, image, params, sample_outlines(renderer, distribution, len(params)), appearances, lighting
    )
    return scene._replace(max_blur_sigma=min(0.2 * distribution.radius, 1.3), dish_probability=0)
