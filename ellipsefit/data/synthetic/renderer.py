"""The state of one scene, and the distributions of sizes, colors and materials that all scenes share."""

from collections.abc import Sequence

import cv2
import numpy as np

from ellipsefit.data.synthetic.canvas import Canvas, Material, make_ellipse
from ellipsefit.geometry.measures import from_unit_frame

SHADING_SIDE = 32  # Side of a shading texture, in texels.
SHADING_EXTENT = 1.15  # Its half-width, in radii.
UNIT_Y, UNIT_X = np.meshgrid(*[np.linspace(-SHADING_EXTENT, SHADING_EXTENT, SHADING_SIDE)] * 2, indexing="ij")
UNIT_ANGLE, UNIT_RADIUS = np.arctan2(UNIT_Y, UNIT_X), np.hypot(UNIT_X, UNIT_Y)


def unit_to_image(params: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Map `points` (..., 2) from the frame where the ellipse `params` is the unit circle to the image."""
    return np.stack(from_unit_frame(params, points[..., 0], points[..., 1]), -1)


def polar_to_cartesian(radius: np.ndarray | float, angle: np.ndarray) -> np.ndarray:
    """Return the points (..., 2) at `radius` and `angle`, in radians."""
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], -1)


def make_solid_material(color: np.ndarray | float) -> Material:
    """Return a material of uniform `color`, from 0 to 255."""
    return Material(np.full((1, 1, 3), np.clip(color, 0, 255), np.uint8))


class SceneRenderer:
    """A canvas of side `size`, a random generator, and RGB uint8 `photos` that serve as textures."""

    def __init__(self, size: int, rng: np.random.Generator, photos: Sequence[np.ndarray]) -> None:
        self.canvas, self.rng, self.photos, self.size = Canvas(size), rng, photos, size
        self.saturation = self.choice([0.1, 0.4, 1.0])

    def bernoulli(self, probability: float) -> bool:
        """Return True with `probability`."""
        return self.rng.random() < probability

    def uniform(self, low: float, high: float) -> float:
        """Sample uniformly from [`low`, `high`)."""
        return low + (high - low) * self.rng.random()

    def log_uniform(self, low: float, high: float) -> float:
        """Sample from [`low`, `high`), uniformly in the logarithm."""
        return float(low * (high / low) ** self.rng.random())

    def randint(self, low: int, high: int) -> int:
        """Sample an integer from `low` to `high`, inclusive."""
        return int(self.uniform(low, high + 1))

    def choice[T](self, options: Sequence[T]) -> T:
        """Sample one of `options` uniformly."""
        return options[self.randint(0, len(options) - 1)]

    def weighted_choice[T](self, options: dict[T, float]) -> T:
        """Sample a key of `options`, with probability proportional to its value."""
        cumulative_weights = np.cumsum(list(options.values()))
        return list(options)[cumulative_weights.searchsorted(self.uniform(0, cumulative_weights[-1]))]

    def sample_ellipse(self, min_radius: float, max_radius: float) -> np.ndarray:
        """Sample an ellipse (5,) on the canvas, with a major semi-axis from `min_radius` to `max_radius` pixels."""
        a = self.log_uniform(min_radius, max_radius)
        aspect = self.log_uniform(1, self.weighted_choice({1.1: 0.24, 1.8: 0.36, 3.5: 0.25, 10.0: 0.15}))
        margin = min(a * 0.7, self.size * 0.4) if self.bernoulli(0.75) else 0
        theta = (
            self.uniform(0, np.pi) if self.bernoulli(0.7) else self.choice([0, np.pi / 2]) + self.rng.normal(0, 0.06)
        )
        return make_ellipse(self.rng.uniform(margin, self.size - margin, 2), a, max(a / aspect, min(a, 2.0)), theta)

    def sample_color(self, contrasting_color: np.ndarray | None = None) -> np.ndarray:
        """Sample an RGB color from 0 to 255, which usually differs from `contrasting_color`."""
        for _ in range(3):
            gray = self.choice(
                [self.uniform(0, 255), self.uniform(20, 235), self.uniform(0, 60), self.uniform(190, 255)]
            )
            color = (gray + self.rng.normal(0, 65 * self.saturation * self.rng.random(), 3)).clip(0, 255)
            if contrasting_color is None or abs(color - contrasting_color).max() > 35:
                break
        return color

    def get_color_at(self, params: np.ndarray) -> np.ndarray:
        """Return the canvas color at the center of the ellipse `params`."""
        x, y = params[:2].clip(0, self.size - 1).astype(int)
        return self.canvas.image[y, x].astype(float)

    def _make_shaded_material(
        self, params: np.ndarray, color: np.ndarray, gain: np.ndarray, specular: np.ndarray | float
    ) -> Material:
        texture = (color * gain[..., None] + np.asarray(specular)[..., None]).clip(0, 255).astype(np.uint8)
        corners = np.array([[0, 0], [1, 0], [0, 1]]) * (2 * SHADING_EXTENT / (SHADING_SIDE - 1)) - SHADING_EXTENT
        origin, right, down = unit_to_image(params, corners)
        return Material(texture, np.column_stack([right - origin, down - origin, origin]))

    def _sample_periodic_profile(self, position: np.ndarray, period: float, knot_count: int) -> np.ndarray:
        levels = self.rng.normal(0, self.uniform(0.1, 0.5), knot_count)
        return np.interp(position, self.rng.uniform(0, period, knot_count), levels, period=period)

    def sample_matte(self, params: np.ndarray, color: np.ndarray) -> Material:
        """Sample a material of `color` under smooth, uneven illumination."""
        knots = self.rng.normal(0, self.uniform(0.02, 0.25), (self.randint(2, 5),) * 2)
        illumination = cv2.resize(knots, (SHADING_SIDE, SHADING_SIDE), interpolation=cv2.INTER_CUBIC)
        return self._make_shaded_material(params, color, 1 + illumination, 40 * illumination)

    def sample_cylinder(self, params: np.ndarray, color: np.ndarray) -> Material:
        """Sample the wall of a cylinder whose end is `params`, with reflections along its axis."""
        illumination = self._sample_periodic_profile(UNIT_X, 2.5, self.randint(3, 14))
        return self._make_shaded_material(params, color, 1 + illumination, 70 * illumination)

    def sample_lathed(self, params: np.ndarray, color: np.ndarray) -> Material:
        """Sample a cone or a lathed face, whose brightness varies with the polar angle."""
        illumination = self._sample_periodic_profile(UNIT_ANGLE, self.choice([np.pi, 2 * np.pi]), self.randint(3, 10))
        return self._make_shaded_material(params, color, 1 + illumination, 60 * illumination)

    def sample_sphere(self, params: np.ndarray, color: np.ndarray) -> Material:
        """Sample a sphere with diffuse shading and a specular highlight."""
        x, y = self.rng.uniform(-0.65, 0.65, 2)
        diffuse = (UNIT_X * x + UNIT_Y * y + np.sqrt((1 - UNIT_RADIUS**2).clip(0) * (1 - x * x - y * y))).clip(0)
        ambient = self.uniform(0.15, 0.8)
        specular = self.uniform(0, 200) * diffuse ** self.log_uniform(3, 60)
        return self._make_shaded_material(params, color, ambient + (1.1 - ambient) * diffuse, specular)

    def sample_pit(self, params: np.ndarray, color: np.ndarray, azimuth: float, depth: float) -> Material:
        """Sample a pit with a shadowed near wall and a lit far wall. `azimuth` is in radians."""
        across = UNIT_X * np.cos(azimuth - params[4]) + UNIT_Y * np.sin(azimuth - params[4])
        illumination = ((across + 0.3 * UNIT_RADIUS**2 + 1) / 2.1).clip(0, 1) ** depth
        return self._make_shaded_material(
            params, color, self.uniform(0.05, 0.45) + illumination * self.uniform(0.7, 1.6), 20 * illumination
        )

    def sample_photo(self, color: np.ndarray | None = None, contrast: float = 1.0) -> Material:
        """Sample a rotated and scaled crop of a photo. If `color` is set, the crop takes it as its mean."""
        photo = self.choice(self.photos)
        center = self.rng.uniform(0.2, 0.8, 2) * photo.shape[1::-1]
        angle = self.uniform(0, 360) if self.bernoulli(0.5) else 90 * self.randint(0, 3)
        transform = cv2.getRotationMatrix2D(tuple(center), angle, self.log_uniform(0.6, 2.2))
        transform[:, 2] = transform[:, 2] + (self.size / 2 - center)
        if color is None:
            return Material(photo, transform)
        x, y = center.astype(int)
        mean = photo[max(y - 64, 0) : y + 64 : 8, max(x - 64, 0) : x + 64 : 8].mean((0, 1))
        mix = contrast * (self.saturation * np.eye(3) + (1 - self.saturation) / 3)
        return Material(photo, transform, np.column_stack([mix, color - mix @ mean]))

    def sample_material(self, params: np.ndarray, color: np.ndarray) -> Material:
        """Sample a solid, shaded or textured material of about `color`."""
        draw = self.rng.random()
        if draw < 0.2:
            return make_solid_material(color)
        if draw < 0.5:
            return self.sample_matte(params, color)
        if draw < 0.62:
            return self.sample_lathed(params, color)
        if draw < 0.68:
            return self.sample_sphere(params, color)
        return self.sample_photo(color, self.log_uniform(0.15, 1.3))
