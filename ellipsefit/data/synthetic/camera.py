"""Conversion of an ideal scene to a training sample, with camera noise and the artifacts of laboratory images."""

import cv2
import numpy as np

from ellipsefit.data.sample import MIN_SALIENCE, Sample
from ellipsefit.data.synthetic import clutter
from ellipsefit.data.synthetic.canvas import make_ellipse
from ellipsefit.data.synthetic.fields import compute_ramp, make_pixel_grid, sample_noise
from ellipsefit.data.synthetic.ideal_scene import IdealScene, measure_contrast
from ellipsefit.data.synthetic.renderer import SceneRenderer, make_solid_material, unit_to_image
from ellipsefit.geometry.measures import compute_mean_radius, compute_rim_distance, compute_rim_points
from ellipsefit.geometry.sampling import is_inside_image
from ellipsefit.geometry.strips import RAY_ANGLES
from ellipsefit.imaging.normalization import normalize_image

# Contrast times radius over the per-pixel noise, at which a label's weight leaves 0 and reaches 1.
MIN_SIGNAL_TO_NOISE, CLEAR_SIGNAL_TO_NOISE = 4.0, 10.0
DISH_SALIENCE = 0.9


def _add_dish(renderer: SceneRenderer, scene: IdealScene) -> IdealScene:
    """Crop `scene` to a dish, which is labeled as an object."""
    radius = renderer.size * renderer.uniform(0.38, 0.62)
    dish = make_ellipse(
        renderer.size / 2 + renderer.rng.normal(0, 8, 2),
        radius,
        radius * renderer.uniform(0.95, 1),
        renderer.uniform(0, 3),
    )
    distance = compute_rim_distance(dish.astype(np.float32), *make_pixel_grid(renderer.size))[..., None]
    wall = renderer.choice([0, 0.4]) * np.exp(-np.minimum((distance / 1.5) ** 2, 30))
    image = (
        scene.image
        + (renderer.choice([0.02, renderer.uniform(0, 1)]) - scene.image) * (0.5 + distance).clip(0, 1)
        + wall
    )
    visibility = scene.visibility & (compute_rim_distance(dish, *compute_rim_points(scene.params, RAY_ANGLES)) < 0)
    retained_weight = compute_ramp(visibility.sum(1) / (scene.visibility.sum(1) + 1e-6), 0.4, 0.7)
    dish_visibility = is_inside_image(*compute_rim_points(dish, RAY_ANGLES), image.shape)
    return scene._replace(
        image=image.astype(np.float32),
        params=np.vstack([scene.params, dish]),
        salience=np.append(
            scene.salience * retained_weight, DISH_SALIENCE * compute_ramp(dish_visibility.mean(), 0.3, 0.55)
        ),
        objectness=np.append(scene.objectness * retained_weight, compute_ramp(dish_visibility.mean(), 0.3, 0.55)),
        visibility=np.vstack([visibility, dish_visibility]),
        contrast=np.concatenate([scene.contrast, [1.0]]),
    )


def _paint_artifacts(renderer: SceneRenderer, radius: float) -> None:
    """Paint dust, hairs, a scale bar and text. `radius` is the objects' median radius, in pixels."""
    canvas = renderer.canvas
    for _ in range(renderer.choice([0, 0, 0, 2, 6])):
        speck = renderer.sample_ellipse(1.5, max(radius * 0.4, 2))
        outline = unit_to_image(speck, clutter.sample_rough_outline(renderer, 0.3))[None]
        canvas.paint_mask(
            canvas.rasterize_paths(outline), make_solid_material(renderer.uniform(0, 255)), renderer.uniform(0.2, 0.7)
        )
    if renderer.bernoulli(0.1):
        hair = canvas.rasterize_paths(
            clutter.sample_bezier_curve(renderer, renderer.sample_ellipse(30, 120)), renderer.log_uniform(0.7, 4)
        )
        canvas.paint_mask(hair, make_solid_material(renderer.uniform(0, 255)), renderer.uniform(0.3, 0.75))
    if renderer.bernoulli(0.25):
        start = renderer.rng.uniform(0.05, 0.95, 2) * renderer.size
        bar = np.array([[start, start + np.array([renderer.uniform(25, 90), 0])]])
        canvas.paint_mask(
            canvas.rasterize_paths(bar, renderer.uniform(2, 7)), make_solid_material(renderer.choice([0, 255]))
        )
        word = renderer.choice(
            ["100 nm", "200 nm", "50 um", "0.5 um", "500nm", "(a)", "(b)", "(c)", "(d)", "(e)", "10.0kV"]
        )
        height = renderer.log_uniform(3, 16) * len(word)
        clutter.paint_text(renderer, np.array([*(bar[0].mean(0) - [0, 16]), height, height, 0]), word=word)


def simulate_camera(renderer: SceneRenderer, scene: IdealScene) -> Sample:
    """Apply uneven illumination, blur, noise, gamma, JPEG and normalization, and weight labels by detectability."""
    if scene.radius < 14 and len(scene.params) > 5 and renderer.bernoulli(scene.dish_probability):
        scene = _add_dish(renderer, scene)
    intensity = scene.image
    if illumination_sigma := renderer.choice([0, 0.05, 0.2]):
        intensity = intensity * cv2.merge([np.exp(illumination_sigma * sample_noise(renderer, renderer.size / 2))] * 3)
    max_blur_sigma = scene.max_blur_sigma or max(
        min(scene.radius * renderer.choice([0.06, 0.16]), 6), renderer.choice([0.8, 1.3])
    )
    blur_sigma = renderer.log_uniform(max(0.35, max_blur_sigma / 6), max_blur_sigma)
    intensity = cv2.GaussianBlur(intensity, (0, 0), blur_sigma)

    object_contrast = scene.contrast[scene.objectness > 0]
    median_contrast = float(np.median(object_contrast)) if len(object_contrast) else 0.05
    noise_sigma = median_contrast * renderer.log_uniform(
        0.008, min(0.04 * scene.radius, renderer.choice([0.08, 0.2, 0.5]))
    )
    noise_sigma = scene.noise_sigma or noise_sigma
    noise_length = renderer.choice([1, 1, renderer.uniform(1.2, 3)]) if scene.radius > 5 else 1
    noise_sigma /= noise_length**0.5
    shot_gain = (
        np.sqrt(intensity.clip(0) / (intensity.mean() + median_contrast / 2) + 0.15) if renderer.bernoulli(0.5) else 1
    )
    intensity = (intensity + cv2.merge([noise_sigma * sample_noise(renderer, noise_length)] * 3) * shot_gain).clip(0)
    if renderer.bernoulli(0.3):
        intensity **= renderer.log_uniform(0.55, 1.4)
    gain = 255 * renderer.choice([1, 1, renderer.uniform(0.5, 1.3)])
    renderer.canvas.image = cv2.convertScaleAbs(intensity, alpha=gain)
    _paint_artifacts(renderer, scene.radius)
    image = renderer.canvas.image
    if renderer.bernoulli(0.45):
        encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, renderer.randint(45, 95)])[1]
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))

    radii = compute_mean_radius(scene.params)
    signal = scene.contrast * np.minimum(radii, 12) * radii**2 / (radii**2 + 2 * blur_sigma**2)
    detectability = compute_ramp(
        signal / np.hypot(noise_sigma * noise_length, 1.5 / gain), MIN_SIGNAL_TO_NOISE, CLEAR_SIGNAL_TO_NOISE
    ) * compute_ramp(radii / blur_sigma, 1, 1.8)
    detectability *= measure_contrast(image, scene.params) > 1  # An object in a saturated region is invisible.
    salience, objectness = scene.salience * detectability, scene.objectness * detectability
    image = normalize_image(image) if renderer.bernoulli(scene.normalize_probability) else image
    sample = Sample(
        image, scene.params, np.zeros(len(radii), int), salience, scene.visibility, objectness, scene.has_all_rims
    )
    return sample.select_labels(np.maximum(salience, objectness) > MIN_SALIENCE)
