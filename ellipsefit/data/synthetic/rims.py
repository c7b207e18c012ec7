"""Photographs of manufactured objects with elliptical rims."""

import cv2
import numpy as np

from ellipsefit.data.sample import MIN_SALIENCE, Sample
from ellipsefit.data.synthetic.layouts import LayoutWeights, paint_dots, paint_line_art, paint_target
from ellipsefit.data.synthetic.metrology import paint_printed_grid
from ellipsefit.data.synthetic.renderer import SceneRenderer
from ellipsefit.geometry.measures import compute_rim_points
from ellipsefit.geometry.sampling import is_inside_image, sample_normals
from ellipsefit.geometry.strips import RAY_ANGLES
from ellipsefit.imaging.normalization import normalize_image

MIN_EDGE_CONTRAST = 7  # Gray levels across a visible rim, without noise.
SALIENCE_RAMP = 0.3  # Range of the visible fraction over which salience rises from 0 to 1.
BORDER_DISCOUNT = 0.55  # Fraction of the arc outside the image that does not count as occluded.
MIN_LABEL_AXIS = 1.2  # Minimum minor semi-axis, in pixels.


def render_rim_scene(renderer: SceneRenderer, layouts: LayoutWeights) -> Sample:
    """Render one of `layouts` through a camera. A rim's salience increases with its visible fraction."""
    layout, visibility_midpoint = renderer.weighted_choice(layouts)
    layout(renderer)
    image = renderer.canvas.image
    is_ideal = renderer.bernoulli(0.65 if layout is paint_line_art else 0.06)
    if not is_ideal:
        image = _simulate_optics(
            renderer,
            image,
            renderer.choice([0.8, 1.1, 2.2]) if layout not in (paint_target, paint_dots, paint_printed_grid) else 2.2,
        )
    noise_sigma = 0.0 if is_ideal else renderer.log_uniform(0.5, renderer.choice([4, 6, 16]))

    params, salience, visibility = renderer.canvas.compute_rim_visibility()
    profiles = sample_normals(image, params, RAY_ANGLES, np.tile([-2.0, -1, 0, 1, 2], (len(params), 1)))
    visibility &= np.ptp(profiles, axis=2).max(-1) > MIN_EDGE_CONTRAST + noise_sigma / 2
    # A small rim needs a larger visible fraction to be distinguished from a speck.
    midpoint = visibility_midpoint + 0.2 * np.exp(-params[:, 2] / 8)
    # Truncation by the border lowers salience less than occlusion does.
    outside_fraction = 1 - is_inside_image(*compute_rim_points(params, RAY_ANGLES), image.shape).mean(1)
    salience = salience * (
        0.5 + (visibility.mean(1) / (1 - BORDER_DISCOUNT * outside_fraction) - midpoint) / SALIENCE_RAMP
    ).clip(0, 1)
    objectness = salience * [label.is_outline for label in renderer.canvas.labels]
    if not is_ideal:
        image = _simulate_sensor(renderer, image, noise_sigma)
    image = normalize_image(image) if renderer.bernoulli(0.5) else image
    sample = Sample(image, params, np.zeros(len(params), int), salience, visibility, objectness)
    return sample.select_labels((salience > MIN_SALIENCE) & (params[:, 3] > MIN_LABEL_AXIS))


def _simulate_optics(renderer: SceneRenderer, image: np.ndarray, max_blur_sigma: float) -> np.ndarray:
    """Apply uneven illumination, cast shadows and a blur of up to `max_blur_sigma` pixels."""
    if renderer.bernoulli(0.6):
        knots = renderer.rng.normal(1, renderer.uniform(0.03, 0.25), (renderer.randint(2, 7),) * 2).astype(np.float32)
        illumination = cv2.resize(knots, image.shape[:2], interpolation=cv2.INTER_CUBIC)
        if renderer.bernoulli(0.2):
            illumination = 1 - np.float32(renderer.uniform(0.2, 0.55)) * ((1 - illumination) * 40).clip(0, 1)
        image = cv2.multiply(image, cv2.merge([illumination] * 3), dtype=cv2.CV_8U)
    if renderer.bernoulli(0.25):  # Fine texture over everything.
        texture = renderer.sample_photo(np.full(3, 128.0), 1.0).render_window(renderer.canvas.make_full_mask())
        amplitude = renderer.uniform(0.1, 0.4)
        image = cv2.addWeighted(image, 1, texture, amplitude, -128 * amplitude)
    blur_sigma = renderer.log_uniform(max_blur_sigma / 4 if max_blur_sigma > 2 else 0.3, max_blur_sigma)
    if renderer.bernoulli(0.15):
        return cv2.GaussianBlur(image, (0, 0), blur_sigma)
    # Blur acts on linear intensity, before gamma encoding, which shifts edges toward their dark side.
    return cv2.convertScaleAbs(cv2.sqrt(cv2.GaussianBlur(np.square(image, dtype=np.float32), (0, 0), blur_sigma)))


def _simulate_sensor(renderer: SceneRenderer, image: np.ndarray, noise_sigma: float) -> np.ndarray:
    """Apply noise of `noise_sigma` gray levels, sharpening and JPEG compression."""
    noise = renderer.rng.standard_normal((*image.shape[:2], renderer.choice([1, 1, 3])), np.float32)
    image = (image + (noise * np.float32(noise_sigma) + 0.5)).clip(0, 255).astype(np.uint8)
    if renderer.bernoulli(0.3):
        amplitude = renderer.uniform(0.3, 1.5)
        image = cv2.addWeighted(
            image, 1 + amplitude, cv2.GaussianBlur(image, (0, 0), renderer.uniform(0.7, 1.6)), -amplitude, 0
        )
    if renderer.bernoulli(0.65):
        encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, renderer.randint(35, 95)])[1]
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return image
