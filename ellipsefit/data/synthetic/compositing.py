"""Back-to-front compositing of opaque objects with shading, markings and cast shadows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ellipsefit.data.synthetic.fields import compute_ramp
from ellipsefit.data.synthetic.ideal_scene import IdealScene, measure_contrast
from ellipsefit.data.synthetic.layers import DISC_U, DISC_V, compute_objectness, compute_rim_weight
from ellipsefit.data.synthetic.placement import (
    OUTLINE_ANGLES,
    compute_outline_distance,
    get_window,
)
from ellipsefit.data.synthetic.renderer import SceneRenderer
from ellipsefit.data.synthetic.sprites import (
    SPRITE_EXTENT,
    SpriteGrid,
    sample_highlights,
    sample_marking,
    sample_shading,
)
from ellipsefit.geometry.measures import compute_rim_points, from_unit_frame
from ellipsefit.geometry.sampling import is_inside_image
from ellipsefit.geometry.strips import RAY_ANGLES

MIN_RIM_SEPARATION = 2.5  # Pixels. An inner rim that is closer to the outline is not labeled.
SHADOW_EXTENT = 1.8  # Half-width of the shadow sprite, in radii.


class Lighting(NamedTuple):
    """The light source of a scene."""

    azimuth: float
    """Direction toward the source, in radians."""
    shadow_length: float
    """Offset of a cast shadow, in minor semi-axes."""
    shadow_opacity: float
    shadow_softness: float
    """Width of the penumbra, in radii."""


class Appearance(NamedTuple):
    """The sprites (S, S, 3) that a population of solids shares."""

    albedos: list[np.ndarray]
    """Variants, which rotate with the object."""
    shading: np.ndarray
    specular: np.ndarray | None
    """These two keep their orientation in the image."""
    color_sigma: float = 0.05
    """Standard deviation of the log gain of each channel between objects."""
    inner_rims: Sequence[float] = ()
    """Radii of the concentric edges in `albedos`."""
    hole_radius: float = 0.0
    """Radius of a through hole, which shows the background."""


def sample_lighting(renderer: SceneRenderer, max_shadow_length: float = 1.0) -> Lighting:
    """Sample a light source whose shadows are offset by up to `max_shadow_length` minor semi-axes."""
    opacity = renderer.choice([renderer.uniform(0, 0.3), renderer.uniform(0.2, 0.8)])
    length = max_shadow_length * renderer.uniform(0.05, 1)
    return Lighting(renderer.uniform(0, 2 * np.pi), length, opacity, renderer.log_uniform(0.08, 0.9))


def sample_albedo(renderer: SceneRenderer, background: np.ndarray | None = None) -> np.ndarray:
    """Sample an RGB albedo in [0, 1] that usually differs from `background`."""
    return (0.06 + 0.82 / 255 * renderer.sample_color(None if background is None else 255 * background)).astype(
        np.float32
    )


def sample_appearance(
    renderer: SceneRenderer,
    radius: float,
    lighting: Lighting,
    color: np.ndarray,
    patterns: Sequence[str],
    bevel: float = 1.0,
) -> Appearance:
    """Sample a material of about `color`, with one of `patterns`, for objects of `radius` pixels."""
    grid, pattern = SpriteGrid(renderer, radius), renderer.choice(patterns)
    marking_color = renderer.choice(
        [color * renderer.uniform(0.2, 0.75), color * 1.3 + 0.08, sample_albedo(renderer, color)]
    )
    opacity, roughness = renderer.uniform(0.3, 1), renderer.choice([0.01, renderer.log_uniform(0.02, 0.18)])
    albedos = []
    for _ in range(3):
        marking = opacity * sample_marking(grid, pattern)
        texture = 1 + roughness * grid.sample_noise(renderer.log_uniform(6, 60))
        channels = zip(color.tolist(), marking_color.tolist(), strict=True)
        albedos.append(
            cv2.merge([((base + (ink - base) * marking) * texture).astype(np.float32) for base, ink in channels])
        )
    shading, specular = sample_shading(grid, lighting.azimuth, bevel), None
    if bevel > 0.4 and renderer.bernoulli(0.5):
        specular = cv2.merge([sample_highlights(grid, lighting.azimuth) * renderer.log_uniform(0.15, 1)] * 3)
        if renderer.bernoulli(0.2):  # Polished metal or glass reflects its surroundings.
            shading = shading * np.exp(0.45 * grid.sample_noise(renderer.uniform(4, 10)))
    color_sigma = renderer.choice([0.01, 0.02, 0.04, 0.04, 0.08, 0.4]) * renderer.saturation
    return Appearance(albedos, cv2.merge([shading] * 3), specular, color_sigma)


def add_annulus(
    renderer: SceneRenderer, appearance: Appearance, inner: float, outer: float, color: np.ndarray
) -> Appearance:
    """Paint the albedos with `color` between the radii `inner` and `outer`, and record the edges as rims."""
    grid = SpriteGrid(renderer, (len(appearance.shading) + 0.5) / (2 * SPRITE_EXTENT))
    alpha = (grid.fill_below(grid.radius - outer) - grid.fill_below(grid.radius - inner))[..., None]
    albedos = [(albedo + (color - albedo) * alpha).astype(np.float32) for albedo in appearance.albedos]
    is_line = (outer - inner) * grid.side / (2 * SPRITE_EXTENT) < 3.5
    edges = [(inner + outer) / 2] if is_line else [edge for edge in (inner, outer) if 0 < edge < 1]
    return appearance._replace(albedos=albedos, inner_rims=[*appearance.inner_rims, *edges])


def _warp_sprite(
    sprite: np.ndarray, linear: np.ndarray, center: Sequence[float], window: tuple[slice, slice], extent: float
) -> np.ndarray:
    """Resample `sprite`, which spans `extent` radii, in `window`. `linear` (2, 2) maps radii to pixel offsets."""
    (xu, xv), (yu, yv) = linear.tolist()
    step, (rows, columns) = 2 * extent / (len(sprite) - 1), window
    matrix = np.array(
        [
            [xu * step, xv * step, center[0] - columns.start - extent * (xu + xv)],
            [yu * step, yv * step, center[1] - rows.start - extent * (yu + yv)],
        ],
        np.float64,
    )
    shape = (columns.stop - columns.start, rows.stop - rows.start)
    return cv2.warpAffine(sprite, matrix, shape, borderMode=cv2.BORDER_REPLICATE)


def composite_solids(
    renderer: SceneRenderer,
    image: np.ndarray,
    params: np.ndarray,
    outlines: np.ndarray,
    appearances: Sequence[Appearance],
    lighting: Lighting,
    depth_attenuation: float = 0.0,
) -> IdealScene:
    """Paint solids onto `image` in order, each over its cast shadow, and label them by their visible fraction.

    Parameters
    ----------
    image : (H, W, 3) float32 background, modified in place.
    params : (N, 5) ellipses, from back to front.
    outlines : (N, len(OUTLINE_ANGLES)) radii in each ellipse's unit frame.
    appearances : each solid takes one of these at random.
    depth_attenuation : the fraction of its brightness that the first solid loses.
    """
    rng, size, count = renderer.rng, renderer.size, len(params)
    direction = np.array([math.cos(lighting.azimuth), math.sin(lighting.azimuth)])
    shadow_radius = np.hypot(*np.meshgrid(*[np.linspace(-SHADOW_EXTENT, SHADOW_EXTENT, 64, dtype=np.float32)] * 2))
    penumbra = compute_ramp(shadow_radius, 1 + lighting.shadow_softness * 0.75, 1 - lighting.shadow_softness / 2)
    shadow = cv2.merge([1 - lighting.shadow_opacity * penumbra] * 3)
    shadow_stretch = np.eye(2) + 0.45 * lighting.shadow_length * np.outer(direction, direction)
    shadow_scale = (1 + 0.75 * lighting.shadow_softness) * (1 + 0.45 * lighting.shadow_length) + 0.06
    gains = np.exp(rng.normal(0, renderer.choice([0.02, 0.08, 0.2]), count)) * np.linspace(
        1 - depth_attenuation, 1, count
    )
    choices, tints = rng.integers(len(appearances), size=count).tolist(), rng.normal(0, 1, (count, 3))
    flips, top_index = rng.choice([-1, 1], count), np.full((size, size), -1, np.int16)

    for index, ellipse in enumerate(params.tolist()):
        appearance, (_, _, a, b, theta) = appearances[choices[index]], ellipse
        window = get_window(ellipse, 1.2 * a + 1, size)
        if not image[window].size:
            continue
        rotation = flips[index] * np.array([[math.cos(theta), -math.sin(theta)], [math.sin(theta), math.cos(theta)]])
        object_frame = rotation * [a, b]
        light_frame = object_frame @ rotation.T
        background = image[window].copy() if appearance.hole_radius else None
        shadow_center = (params[index, :2] - direction * (lighting.shadow_length * b)).tolist()
        shadow_window = get_window(shadow_center, a * shadow_scale, size)
        if image[shadow_window].size:
            frame = shadow_stretch @ light_frame
            image[shadow_window] *= _warp_sprite(shadow, frame, shadow_center, shadow_window, SHADOW_EXTENT)

        albedo = appearance.albedos[index % len(appearance.albedos)]
        color = _warp_sprite(albedo, object_frame, ellipse, window, SPRITE_EXTENT)
        color *= _warp_sprite(appearance.shading, light_frame, ellipse, window, SPRITE_EXTENT)
        color = cv2.transform(color, np.diag(gains[index] * np.exp(appearance.color_sigma * tints[index])))
        if appearance.specular is not None:
            color += _warp_sprite(appearance.specular, light_frame, ellipse, window, SPRITE_EXTENT)
        alpha = (0.5 - compute_outline_distance(ellipse, outlines[index], *window)).clip(0, 1)
        if background is not None:
            hole = [*ellipse[:2], a * appearance.hole_radius, b * appearance.hole_radius, theta]
            opening = (0.5 - compute_outline_distance(hole, np.ones_like(OUTLINE_ANGLES), *window)).clip(0, 1)
            color = cv2.blendLinear(background * (1 - 0.3 * lighting.shadow_opacity), color, opening, 1 - opening)
            np.putmask(top_index[window], alpha - opening > 0.5, index)
        else:
            np.putmask(top_index[window], alpha > 0.5, index)
        image[window] = cv2.blendLinear(color, image[window], alpha, 1 - alpha)
    return _label_solids(
        renderer, image, params, outlines, [appearances[choice].inner_rims for choice in choices], top_index
    )


def _label_solids(
    renderer: SceneRenderer,
    image: np.ndarray,
    params: np.ndarray,
    outlines: np.ndarray,
    inner_rims: Sequence[Sequence[float]],
    top_index: np.ndarray,
) -> IdealScene:
    """Label N solids and their `inner_rims`, given the index (H, W) of the frontmost solid at each pixel."""
    rims = [(index, 1.0) for index in range(len(params))]
    rims += [
        (index, radius)
        for index, radii in enumerate(inner_rims)
        for radius in radii
        if params[index, 3] * (1 - radius) > MIN_RIM_SEPARATION and params[index, 3] * radius > 1.4
    ]
    indices, radii = (np.array(column) for column in zip(*rims, strict=True))
    labels = params[indices]
    labels[:, 2:4] *= radii[:, None]

    def is_visible(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        rows, columns = (values.round().clip(0, len(image) - 1).astype(int) for values in (y, x))
        return is_inside_image(x, y, image.shape) & (top_index[rows, columns] <= indices[:, None])

    visible = is_visible(*compute_rim_points(labels, RAY_ANGLES))
    area_fraction = is_visible(*from_unit_frame(labels, DISC_U, DISC_V)).mean(1)
    roundness = np.minimum(1.25 - 7 * outlines.std(1), 1).clip(0)[indices]
    salience = np.where(radii == 1, roundness, 0.8) * compute_rim_weight(visible)
    objectness = (radii == 1) * compute_objectness(area_fraction)
    # Auto-exposure keeps most of the objects below saturation.
    image *= 1 / max(float(np.quantile(image[::4, ::4], 0.97)) * renderer.uniform(0.95, 1.3), 1)
    contrast, radius = measure_contrast(image, labels), float(np.median(params[:, 3]))
    noise = max(float(np.median(contrast)), 0.05) * renderer.log_uniform(0.008, renderer.choice([0.04, 0.04, 0.15]))
    max_blur = min(0.6 + 0.08 * radius, 2.2)
    return IdealScene(
        image,
        labels,
        salience,
        objectness,
        visible,
        contrast,
        radius,
        max_blur,
        noise_sigma=noise,
        dish_probability=0.02,
    )
