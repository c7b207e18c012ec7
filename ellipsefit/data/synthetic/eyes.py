"""Eye-tracker images. The pupil is the object; the iris and the glints are rims only."""

import cv2
import numpy as np

from ellipsefit.data.synthetic.canvas import make_ellipse
from ellipsefit.data.synthetic.fields import compute_ramp, make_pixel_grid, sample_fractal_noise, sample_noise
from ellipsefit.data.synthetic.ideal_scene import IdealScene
from ellipsefit.data.synthetic.renderer import SceneRenderer
from ellipsefit.geometry.measures import compute_rim_distance, compute_rim_points, rotate_vector
from ellipsefit.geometry.sampling import is_inside_image, sample_bilinear
from ellipsefit.geometry.strips import RAY_ANGLES


def _blend_region(image: np.ndarray, color: np.ndarray | float, distance: np.ndarray, softness: float) -> np.ndarray:
    """Composite `color` over `image` where the signed `distance` is negative, with an edge `softness` pixels wide."""
    return image + (color - image) * (0.5 - distance / max(softness, 1)).clip(0, 1)


def _rasterize_lashes(renderer: SceneRenderer, roots: np.ndarray, directions: np.ndarray, length: float) -> np.ndarray:
    """Rasterize curved hairs (H, W) that start at `roots` (K, 2) in `directions` (K,), in radians."""
    steps = np.linspace(0, 1, 6)
    angles = directions[:, None] + renderer.rng.normal(0, 0.35, (len(roots), 1)) * steps
    segments = (
        np.stack([np.cos(angles), np.sin(angles)], -1) * renderer.rng.uniform(0.08, 0.2, (len(roots), 1, 1)) * length
    )
    mask = renderer.canvas.rasterize_paths(
        roots[:, None] + segments.cumsum(1) - segments[:, :1], max(length * renderer.uniform(0.015, 0.06), 0.6)
    )
    coverage = np.zeros((renderer.size, renderer.size), np.float32)
    coverage[mask.get_window()] = mask.alpha
    return coverage


def render_eye(renderer: SceneRenderer) -> IdealScene:
    """Render a pupil in an iris, between eyelids with lashes, with up to four glints."""
    rng, size, (x, y) = renderer.rng, renderer.size, make_pixel_grid(renderer.size)
    radius = renderer.choice([renderer.log_uniform(16, 70), renderer.uniform(40, 75), renderer.uniform(50, 125)])
    axis_ratio, theta = (
        renderer.choice([renderer.uniform(0.88, 1), renderer.uniform(0.55, 1)]),
        renderer.uniform(0, np.pi),
    )
    center = size / 2 + rng.normal(0, 0.1 * size, 2)
    iris = make_ellipse(center, radius, radius * axis_ratio, theta)
    if axis_ratio > 0.88:  # Seen from the front, an iris is wider than it is tall.
        iris = make_ellipse(center, radius * renderer.uniform(1, 1.15), radius * axis_ratio, rng.normal(0, 0.15))
    pupil_fraction = renderer.uniform(0.2, renderer.choice([0.45, 0.65]))
    pupil = make_ellipse(
        center + rng.normal(0, 0.04 * radius, 2),
        radius * pupil_fraction,
        radius * pupil_fraction * axis_ratio * renderer.uniform(0.9, 1),
        theta,
    )

    skin_level = renderer.uniform(0.35, 0.8)
    sclera_level = skin_level * renderer.uniform(0.4, renderer.choice([0.8, 1.3]))
    iris_level = sclera_level * renderer.uniform(0.3, renderer.choice([0.7, 0.95]))
    pupil_level = iris_level * renderer.uniform(0.08, 0.72) if renderer.bernoulli(0.95) else iris_level * 1.9
    to_iris, to_pupil = (compute_rim_distance(ellipse.astype(np.float32), x, y) for ellipse in (iris, pupil))
    angle = np.arctan2(y - pupil[1], x - pupil[0])
    fibers = np.interp(angle, np.linspace(-np.pi, np.pi, 90), rng.normal(0, renderer.log_uniform(0.005, 0.08), 90))
    iris_texture = 1 + fibers + renderer.log_uniform(0.01, 0.1) * sample_noise(renderer, radius / 8)
    iris_texture *= 1 - renderer.uniform(-0.25, 0.4) * compute_ramp(to_iris, -0.4 * radius, 0)
    image = _blend_region(
        sclera_level * (1 + renderer.uniform(-0.3, 0.4) * to_iris / radius).clip(0.5, 1.5),
        iris_level * iris_texture,
        to_iris,
        radius * renderer.uniform(0.03, 0.35),
    )
    pupil_roughness = renderer.uniform(0, 0.02) * pupil[2] * sample_noise(renderer, pupil[2] * 0.8)
    image = _blend_region(image, pupil_level, to_pupil + pupil_roughness, pupil[2] * renderer.log_uniform(0.02, 0.25))

    # Each lid is a parabola between the eye's corners. A mouse's eye is nearly all iris.
    has_fur, tilt = renderer.bernoulli(0.15), rng.normal(0, 0.15)
    half_width = radius * (renderer.uniform(1, 1.3) if has_fur else renderer.uniform(1.7, 2.8))
    lid_center = center + rng.normal(0, [0.15 * half_width, 0.08 * radius])
    along, across = rotate_vector(x - float(lid_center[0]), y - float(lid_center[1]), np.float32(-tilt))
    arch = 1 - (along / half_width) ** 2
    upper, lower = (
        radius * renderer.choice([renderer.uniform(0.55, 1.15)] * 2 + [renderer.uniform(0.05, 0.9)]),
        radius * renderer.uniform(0.4, 1.2),
    )
    above, below = (
        -across - upper * arch,
        across - lower * (1 - (1 - arch) * renderer.choice([1, renderer.uniform(0, 1)])),
    )
    opening = np.maximum(above, below)
    image *= 1 - renderer.uniform(0, 0.55) * compute_ramp(above, -0.5 * radius, 0)
    hair = (
        sample_noise(renderer, renderer.uniform(1.2, 3), 5)
        if has_fur
        else sample_fractal_noise(renderer, 1.5, radius / 2, 0.3)
    )
    skin = skin_level * np.exp(
        renderer.log_uniform(0.01, 0.12) * (1 + 3 * has_fur) * hair
        + renderer.uniform(0, 0.15) * sample_noise(renderer, radius * 1.3)
    )
    crease = np.exp(-np.minimum(((above / radius - renderer.uniform(0.3, 0.8)) / 0.1) ** 2, 30))
    skin *= 1 - renderer.uniform(0, 0.4) * crease
    margin = np.exp(-np.minimum((above / (0.12 * radius)) ** 2, 30)) * (1 + 0.4 * sample_noise(renderer, radius / 6))
    skin *= (1 - renderer.uniform(0.1, 0.7) * margin).clip(0.1)
    socket_opacity, socket_width = renderer.uniform(0, 0.5), radius * renderer.uniform(0.1, 0.6)
    skin *= 1 - socket_opacity * np.exp(-opening.clip(0) / socket_width)
    image = _blend_region(image, skin, -opening, radius * renderer.log_uniform(0.03, 0.35))
    for lid, count, length in ((-upper, renderer.randint(0, 50), 0.8), (lower, renderer.randint(-10, 20), 0.35)):
        if count > 0 and not has_fur:
            offsets = rng.uniform(-0.85, 0.85, count)
            roots = lid_center + np.stack(
                rotate_vector(offsets * half_width, lid * (1.05 - offsets * offsets), np.array(tilt)), 1
            )
            side = np.sign(lid) * renderer.choice([1] * 7 + [-1])
            image *= 1 - renderer.uniform(0.3, 0.85) * _rasterize_lashes(
                renderer, roots, side * (np.pi / 2 - 0.8 * offsets), radius * length
            )

    glints = []
    exposure = renderer.log_uniform(0.18, 1)
    for _ in range(renderer.choice([0, 1, 1, 2, 2, 3, 4])):
        extent = max(radius * renderer.log_uniform(0.035, 0.17), 1.2)
        glint = make_ellipse(
            pupil[:2] + rng.normal(0, renderer.choice([0.2, 0.3, 0.6]) * radius, 2),
            extent,
            extent * renderer.uniform(0.7, 1),
            renderer.uniform(0, 3),
        )
        distance = compute_rim_distance(glint.astype(np.float32), x, y) + renderer.choice(
            [0, 0.2]
        ) * extent * sample_noise(renderer, extent)
        image = _blend_region(
            image + 0.12 / exposure * np.exp(-distance.clip(0) / extent), 1.1 / exposure, distance, 1.5
        )
        glints.append(glint)

    params = np.array([pupil, iris, *glints])
    rim = compute_rim_points(params, RAY_ANGLES)
    visibility = is_inside_image(*rim, image.shape) & (sample_bilinear(opening.astype(np.float32), *rim) < 0)
    visible_weight = compute_ramp(visibility.mean(1), 0.32, 0.6)
    salience = visible_weight * [1, 0.9, *[1] * len(glints)]
    contrast = exposure * np.array([abs(iris_level - pupil_level), sclera_level - iris_level * 0.8, *[1] * len(glints)])
    color = exposure * np.exp(rng.normal(0, 0.15 * renderer.bernoulli(0.12), 3))
    image = cv2.merge([(image * gain).astype(np.float32) for gain in color])
    return IdealScene(
        image,
        params,
        salience,
        visible_weight * (np.arange(len(params)) == 0),
        visibility,
        contrast,
        float(pupil[3]),
        0.6 + 0.12 * pupil[3],
    )
