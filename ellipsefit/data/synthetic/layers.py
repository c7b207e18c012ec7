"""Populations of objects that are shaded a whole layer at a time, from per-pixel maps."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from ellipsefit.data.synthetic.fields import (
    compute_ramp,
    make_pixel_grid,
    sample_fractal_noise,
    sample_noise,
    sample_surface_texture,
)
from ellipsefit.data.synthetic.ideal_scene import IdealScene, measure_contrast
from ellipsefit.data.synthetic.placement import InstanceMap, ShapeDistribution, compute_instance_map, scatter_ellipses
from ellipsefit.data.synthetic.renderer import SceneRenderer
from ellipsefit.geometry.measures import compute_mean_radius, compute_rim_points, from_unit_frame
from ellipsefit.geometry.sampling import is_inside_image, sample_bilinear
from ellipsefit.geometry.strips import RAY_ANGLES

MAX_LINE_WIDTH = 3.5  # Pixels. A thinner ring is labeled by its centerline, a wider ring by both edges.
AREA_VISIBILITY_MIDPOINT = 0.52  # Visible fraction of the area at which objectness is 0.5.
RIM_VISIBILITY_MIDPOINT = 0.5  # Visible fraction of the rim at which salience is 0.5.
# Equal-area sample points of the unit disc, on a Fermat spiral.
_SPIRAL_STEPS = np.arange(32) + 0.5
DISC_U, DISC_V = (np.sqrt(_SPIRAL_STEPS / 32) * f(_SPIRAL_STEPS * np.pi * (3 - 5**0.5)) for f in (np.cos, np.sin))


def compute_rim_weight(visibility: np.ndarray) -> np.ndarray:
    """Compute the factor (N,) on the salience of rims from their (N, RAY_COUNT) visible points."""
    return compute_ramp(visibility.mean(1), RIM_VISIBILITY_MIDPOINT - 0.15, RIM_VISIBILITY_MIDPOINT + 0.15)


def compute_objectness(area_fraction: np.ndarray) -> np.ndarray:
    """Compute the objectness (N,) of objects from the visible fraction (N,) of their area."""
    return compute_ramp(area_fraction, AREA_VISIBILITY_MIDPOINT - 0.13, AREA_VISIBILITY_MIDPOINT + 0.13)


@dataclass
class Layer:
    """Objects at one depth, and the per-pixel maps (H, W) from which they are shaded."""

    renderer: SceneRenderer
    instances: InstanceMap

    def broadcast_values(self, values: np.ndarray) -> np.ndarray:
        """Map `values` (N,) to the pixels of the nearest objects."""
        return values.astype(np.float32)[self.instances.index]

    def sample_gains(self, log_sigma: float) -> np.ndarray:
        """Sample a log-normal gain for each object, as a map."""
        return self.broadcast_values(np.exp(self.renderer.rng.normal(0, log_sigma, len(self.instances.params))))

    @property
    def distance(self) -> np.ndarray:
        """Signed distance to the outline in pixels, negative inside."""
        return self.instances.distance

    @cached_property
    def minor_axis(self) -> np.ndarray:
        """Minor semi-axis of the nearest object, in pixels."""
        return self.broadcast_values(self.instances.params[:, 3])

    @cached_property
    def normalized_radius(self) -> np.ndarray:
        """0 at the center, and 1 on the outline."""
        return (1 + self.distance / self.minor_axis).clip(0)

    @cached_property
    def sphere_height(self) -> np.ndarray:
        """Height of a unit sphere over each object."""
        return np.sqrt((1 - self.normalized_radius**2).clip(0))

    def compute_coverage(self, depth: np.ndarray | float = 0.0, softness: np.ndarray | float = 1.0) -> np.ndarray:
        """Compute the coverage of the objects eroded by `depth` pixels, with an edge ramp `softness` pixels wide."""
        return (0.5 - (self.distance + depth) / softness).clip(0, 1)

    def compute_ridge(self, depth: np.ndarray | float, width: np.ndarray | float) -> np.ndarray:
        """Compute a Gaussian ridge `depth` pixels inside the outline, which falls to 1/e at `width` pixels."""
        return np.exp(-np.minimum(((self.distance + depth) / width) ** 2, 30))

    def project_offset(self, angle: float) -> np.ndarray:
        """Project the offset from each object's center onto the direction `angle`, in mean radii."""
        (x, y), params = make_pixel_grid(self.renderer.size), self.instances.params
        cos, sin = float(np.cos(angle)), float(np.sin(angle))
        return (
            (x * cos + y * sin - self.broadcast_values(params[:, :2] @ [cos, sin]))
            / self.broadcast_values(compute_mean_radius(params))
        ).clip(-1.3, 1.3)


@dataclass
class LayeredImage:
    """A float32 RGB image that is painted layer by layer, and its objects."""

    renderer: SceneRenderer
    image: np.ndarray
    is_colored: bool
    layers: list[Layer] = field(default_factory=list)
    inner_rims: list[tuple[int, np.ndarray, float]] = field(default_factory=list)
    """Rims other than outlines, as (layer index, ellipses (N, 5), salience)."""

    def sample_tint(self, level: float) -> np.ndarray:
        """Sample an RGB color of about the gray `level`."""
        return (level * np.exp(self.renderer.rng.normal(0, 0.25 * self.is_colored, 3))).astype(np.float32)

    def scatter_layer(self, distribution: ShapeDistribution, gap: float = 0.0) -> Layer:
        """Append an unpainted layer of objects from `distribution`, at least `gap` pixels apart."""
        return self.add_layer(scatter_ellipses(self.renderer, distribution), distribution, gap)

    def add_layer(self, params: np.ndarray, distribution: ShapeDistribution, gap: float = 0.0) -> Layer:
        """Append an unpainted layer of the objects `params` (N, 5), at least `gap` pixels apart."""
        self.layers.append(Layer(self.renderer, compute_instance_map(self.renderer, params, distribution, gap)))
        return self.layers[-1]

    def add_inner_rim(self, salience: float, radius_fraction: float = 1.0) -> None:
        """Label a concentric rim at `radius_fraction` in each object of the last layer."""
        params = self.layers[-1].instances.params * [1, 1, radius_fraction, radius_fraction, 1]
        self.inner_rims.append((len(self.layers) - 1, params, salience))

    def add_emission(self, intensity: np.ndarray, color: np.ndarray) -> None:
        """Add `intensity` (H, W) times `color` (3,)."""
        self.image += _apply_color(intensity, color)

    def apply_absorption(self, density: np.ndarray, color: np.ndarray) -> None:
        """Attenuate by the Beer-Lambert law, with the optical depth `density` (H, W) times `color` (3,)."""
        self.image *= np.exp(_apply_color(density, -color))

    def blend_color(self, alpha: np.ndarray, shade: np.ndarray, color: np.ndarray) -> None:
        """Composite `shade` (H, W) times `color` (3,) over the image, with coverage `alpha` (H, W)."""
        alpha = alpha.astype(np.float32)
        self.image = cv2.blendLinear(_apply_color(shade, color), self.image, alpha, 1 - alpha)

    def to_scene(self, distribution: ShapeDistribution, is_opaque: bool = False) -> IdealScene:
        """Label the objects by their visible fraction. If `is_opaque`, each layer occludes the earlier layers."""
        rims = [(layer_index, layer.instances.params, 1.0) for layer_index, layer in enumerate(self.layers)]
        rows = []
        for rim_index, (layer_index, params, salience) in enumerate(rims + self.inner_rims):
            params = params[params[:, 3] > 1.4]
            occluders = [layer.distance for layer in self.layers[layer_index + 1 :]]
            rim, disc = compute_rim_points(params, RAY_ANGLES), from_unit_frame(params, DISC_U, DISC_V)
            visibility = self._is_visible(*rim, occluders * is_opaque)
            area_fraction = self._is_visible(*disc, occluders * is_opaque).mean(1)
            if not is_opaque:  # Translucent layers reduce visibility too, but less.
                other_layers = [layer.distance for index, layer in enumerate(self.layers) if index != layer_index]
                area_fraction = 0.7 * area_fraction + 0.3 * self._is_visible(*disc, other_layers).mean(1)
            roundness = min(1.25 - 7 * distribution.roughness, 1)
            saliences = salience * roundness * compute_rim_weight(visibility)
            objectness = (rim_index < len(rims)) * compute_objectness(area_fraction)
            rows.append((params, saliences, objectness, visibility, measure_contrast(self.image, params)))
        params, saliences, objectness, visibility, contrast = map(np.concatenate, zip(*rows, strict=True))
        return IdealScene(self.image, params, saliences, objectness, visibility, contrast, distribution.radius)

    def _is_visible(self, x: np.ndarray, y: np.ndarray, occluders: list[np.ndarray]) -> np.ndarray:
        is_visible = is_inside_image(x, y, self.image.shape)
        for distance in occluders:
            is_visible &= sample_bilinear(distance, x, y) > 0
        return is_visible


def _apply_color(intensity: np.ndarray, color: np.ndarray) -> np.ndarray:
    return cv2.merge([(intensity * gain).astype(np.float32, copy=False) for gain in color.tolist()])


def sample_background(
    renderer: SceneRenderer,
    distribution: ShapeDistribution | None,
    level: float,
    roughness: float,
    color_probability: float,
) -> LayeredImage:
    """Sample a background of gray `level`. Its texture has a relative amplitude of up to about `roughness`."""
    roughness *= 0.7 + 1.3 * float(compute_ramp(distribution.radius, 8, 30)) if distribution else 1
    stack = LayeredImage(
        renderer, np.zeros((renderer.size, renderer.size, 3), np.float32), renderer.bernoulli(color_probability)
    )
    stack.add_emission(
        (1 + roughness * renderer.rng.random() ** 1.5 * sample_surface_texture(renderer)).clip(0),
        stack.sample_tint(level),
    )
    return stack


def sample_distribution(
    renderer: SceneRenderer, min_radius: float, max_radius: float, **overrides: Any
) -> ShapeDistribution:
    """Sample a population with a median radius from `min_radius` to `max_radius` pixels. `overrides` set fields."""
    distribution = ShapeDistribution(
        radius=renderer.log_uniform(min_radius, max_radius),
        radius_sigma=renderer.choice([0.04, 0.12, 0.25, 0.45]),
        aspect_sigma=renderer.choice([0.02, 0.08, 0.2]),
        roughness=renderer.log_uniform(0.004, 0.045),
        coverage=renderer.choice(
            [renderer.log_uniform(0.01, 0.2), renderer.uniform(0.15, 0.5), renderer.uniform(0.5, 1.1)]
        ),
        spacing=renderer.choice([0.88, 0.95, 1.0, 1.1]),
        clustering=renderer.choice([0.0, 0.4, 0.9]),
    )
    return distribution._replace(**overrides)


def sample_texture_gain(renderer: SceneRenderer, distribution: ShapeDistribution, max_amplitude: float) -> np.ndarray:
    """Sample a gain (H, W) near 1 for the interior of objects, with a log amplitude of up to `max_amplitude`."""
    min_length = renderer.log_uniform(1, max(distribution.radius / 6, 1.2))
    return np.exp(
        max_amplitude
        * renderer.rng.random()
        * sample_fractal_noise(renderer, min_length, distribution.radius * 0.7, renderer.uniform(-0.3, 0.6))
    )


def sample_granules(renderer: SceneRenderer, distribution: ShapeDistribution) -> np.ndarray:
    """Sample the coverage (H, W) of sparse, irregular granules, such as nucleoli or bacteria."""
    length = max(distribution.radius * renderer.log_uniform(0.04, 0.25), 1.3)
    return (sample_noise(renderer, length, renderer.choice([1, 1, 2.5])) - renderer.uniform(0.8, 2)).clip(0, 1)
