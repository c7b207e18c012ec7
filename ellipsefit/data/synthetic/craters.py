"""Cratered terrain under a sun of any azimuth and elevation."""

import cv2
import numpy as np

from ellipsefit.data.synthetic.fields import compute_ramp, make_pixel_grid, sample_noise
from ellipsefit.data.synthetic.ideal_scene import IdealScene
from ellipsefit.data.synthetic.renderer import SceneRenderer
from ellipsefit.geometry.conversions import canonical_params
from ellipsefit.geometry.measures import compute_rim_points
from ellipsefit.geometry.sampling import is_inside_image
from ellipsefit.geometry.strips import RAY_ANGLES

CRATER_EXTENT = 2.2  # Support of the height profile, in crater radii.
FRESH_DEPTH = 0.4  # Depth of an uneroded crater, in crater radii.
PROFILE_RADII = np.linspace(0, CRATER_EXTENT, 45)
AGE_COUNT = 6


def _compute_height_profile(age: float) -> np.ndarray:
    """Compute the heights at `PROFILE_RADII` of a crater of unit depth, eroded by an `age` from 0 to 1."""
    r = PROFILE_RADII
    fresh = np.where(r < 1, r * r - 0.8, 0.2 / np.maximum(r, 1) ** 3)
    eroded = -0.8 * np.exp(-((r / 0.48) ** 2)) + 0.03 * np.exp(-(((r - 1) / 0.35) ** 2))
    return ((1 - age) * fresh + age * eroded) * compute_ramp(r, CRATER_EXTENT, CRATER_EXTENT - 0.6)


PROFILES = [_compute_height_profile(age) for age in np.linspace(0, 1, AGE_COUNT)]


def _compute_shadow_mask(height: np.ndarray, azimuth: float, slope: float) -> np.ndarray:
    """Compute the cast shadows (H, W) of `height`, for a sun at `azimuth` whose elevation has the tangent `slope`."""
    size, side = len(height), int(1.42 * len(height))
    rotation = cv2.getRotationMatrix2D((size / 2, size / 2), np.degrees(azimuth), 1) + np.array(
        [0, 0, (side - size) / 2]
    )
    sheared = (
        cv2.warpAffine(height, rotation, (side, side), borderMode=cv2.BORDER_REPLICATE)
        + np.float32(slope) * make_pixel_grid(side)[0]
    )
    shadow_depth = np.maximum.accumulate(sheared, 1) - sheared
    return (
        cv2.warpAffine(shadow_depth, rotation, (size, size), flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR) * 4
    ).clip(0, 1)


def render_craters(renderer: SceneRenderer) -> IdealScene:
    """Render craters of all ages, with a power-law size distribution."""
    rng, size, (x, y) = renderer.rng, renderer.size, make_pixel_grid(renderer.size)
    # Rugged terrain has a few young craters, and casts long shadows itself.
    is_rugged = renderer.bernoulli(0.35)
    min_radius = (
        renderer.uniform(9, 22) if is_rugged else renderer.choice([1.8, 1.8, 2.4, 3.2, renderer.log_uniform(3, 30)])
    )
    count = int((0.06 if is_rugged else renderer.log_uniform(0.025, 0.2)) * (size / min_radius) ** 2 / np.pi) + 2
    radii = np.sort(min_radius * rng.random(min(count, 600)) ** (-1 / renderer.uniform(1.6, 2.6)))[::-1].clip(
        0, 2.5 * min_radius if is_rugged else 110
    )
    ages = rng.beta(0.08 if is_rugged else renderer.uniform(0.5, 3), 1, len(radii))
    depths = FRESH_DEPTH * (1 - 0.8 * ages) * rng.uniform(0.6, 1.1, len(radii))
    # A small crater's rim erodes faster than its depth.
    shapes = np.maximum(ages**0.7, compute_ramp(radii, 14, 6) * (not is_rugged) * rng.uniform(0.85, 1, len(radii)))
    centers = rng.uniform(-0.03, 1.03, (len(radii), 2)) * size
    axis_ratio, theta = renderer.choice([1, 1, renderer.uniform(0.55, 1)]), renderer.uniform(0, np.pi)
    cos, sin = float(np.cos(theta)), float(np.sin(theta))

    roughness = renderer.uniform(0.05, 0.22) if is_rugged else renderer.log_uniform(0.008, 0.04)
    height = sum(
        (roughness * length * sample_noise(renderer, length) for length in (1.6, 4, 11, 35)), np.zeros(1, np.float32)
    )
    height *= 0.6
    albedo = 1 + renderer.uniform(0, 0.05) * sample_noise(renderer, renderer.log_uniform(2, 40))
    distortion, ejecta = 1 + 0.04 * sample_noise(renderer, 3 * min_radius), renderer.choice([0, 0.1, 0.3])
    for (cx, cy), radius, age, shape, depth in zip(centers.tolist(), radii.tolist(), ages, shapes, depths, strict=True):
        rows, columns = (
            slice(max(int(c - CRATER_EXTENT * radius), 0), max(int(c + CRATER_EXTENT * radius) + 2, 0))
            for c in (cy, cx)
        )
        dx, dy = x[:, columns] - cx, y[rows] - cy
        r = np.hypot(dx * cos + dy * sin, (dy * cos - dx * sin) / axis_ratio) * distortion[rows, columns] / radius
        height[rows, columns] += np.interp(r, PROFILE_RADII, PROFILES[int(shape * (AGE_COUNT - 0.01))]) * (
            depth * radius
        )
        if age < 0.15:
            albedo[rows, columns] += ejecta * compute_ramp(r, CRATER_EXTENT, 0.8) ** 2

    azimuth, slope = (
        renderer.uniform(0, 2 * np.pi),
        renderer.log_uniform(0.15, 0.5) if is_rugged else renderer.log_uniform(0.1, 0.9),
    )
    gradient_y, gradient_x = np.gradient(height)
    diffuse = 1 + (gradient_x * float(np.cos(azimuth)) + gradient_y * float(np.sin(azimuth))) / (
        slope + 0.15 * is_rugged
    )
    illumination = diffuse.clip(0) * (1 - _compute_shadow_mask(height, azimuth, slope))
    level = renderer.uniform(0.25, 0.5)
    image = level * albedo * (0.05 + illumination)

    params = canonical_params(np.column_stack([centers, radii, radii * axis_ratio, np.full(len(radii), theta)]))
    visibility = is_inside_image(*compute_rim_points(params, RAY_ANGLES), image.shape)
    # Detectability is the crater's slope relative to the terrain's, and 0 for a small crater in shadow.
    lit_fraction = cv2.blur((illumination > 0.05).astype(np.float32), (7, 7))[
        *centers.clip(0, size - 1).astype(int).T[::-1]
    ]
    detectability = compute_ramp(depths / roughness * np.minimum(radii / 4, 4), 1.2, 3.5) * compute_ramp(
        visibility.mean(1), 0.35, 0.6
    )
    detectability *= np.where(radii < 6, compute_ramp(lit_fraction, 0.05, 0.3), 1)
    objectness = detectability * compute_ramp(radii, 2.3, 3.9)
    salience = detectability * compute_ramp(radii, 3.5, 8) * (1 - 0.6 * ages)
    contrast = level * np.minimum(2 * depths / slope, 1.5)
    return IdealScene(
        cv2.merge([image.astype(np.float32)] * 3),
        params,
        salience,
        objectness,
        visibility,
        contrast,
        1.5 * min_radius,
        min(0.3 * min_radius, 1.5),
    )
