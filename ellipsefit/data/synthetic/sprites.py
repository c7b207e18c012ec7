"""Random shading and albedo textures, in the frame where an object's ellipse is the unit circle."""

import cv2
import numpy as np

from ellipsefit.data.synthetic.fields import compute_ramp
from ellipsefit.data.synthetic.renderer import SceneRenderer

SPRITE_EXTENT = 1.2  # Half-width of a sprite, in radii.
SPRITE_SIDES = (12, 160)  # Minimum and maximum, in pixels.
IMPRINTS = ("O", "0", "8", "6", "9", "Q", "C", "G", "10", "50", "20", "A", "M", "K", "5", "2", "R", "500", "OK", "B 12")


class SpriteGrid:
    """Coordinates (S, S) of a sprite with about one texel per image pixel, for objects of `radius` pixels."""

    def __init__(self, renderer: SceneRenderer, radius: float) -> None:
        self.renderer, self.side = renderer, int(np.clip(2 * SPRITE_EXTENT * radius, *SPRITE_SIDES))
        self.texel_size = 2 * SPRITE_EXTENT / (self.side - 1)
        self.u, self.v = np.meshgrid(*[np.linspace(-SPRITE_EXTENT, SPRITE_EXTENT, self.side, dtype=np.float32)] * 2)
        self.radius = np.hypot(self.u, self.v)

    def fill_below(self, distance: np.ndarray, softness: float = 0.0) -> np.ndarray:
        """Return the antialiased coverage of the region where `distance`, in radii, is negative."""
        return (0.5 - distance / max(softness, self.texel_size)).clip(0, 1)

    def sample_noise(self, column_count: float, row_count: float | None = None) -> np.ndarray:
        """Sample smooth noise (S, S) of about unit variance from a lattice of the given size."""
        shape = [int(min(max(count, 2), self.side)) for count in (row_count or column_count, column_count)]
        knots = self.renderer.rng.standard_normal(shape, np.float32)
        return cv2.resize(knots, (self.side, self.side), interpolation=cv2.INTER_CUBIC)

    def rotate_axes(self, angle: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the coordinates along and across the direction `angle`, in radians."""
        cos, sin = float(np.cos(angle)), float(np.sin(angle))
        return self.u * cos + self.v * sin, self.v * cos - self.u * sin

    def draw_lines(self, lines: np.ndarray, width: float) -> np.ndarray:
        """Return the coverage of polylines (K, P, 2). `lines` and `width` are in radii."""
        coverage = np.zeros((2 * self.side, 2 * self.side), np.uint8)
        points = (2 * (lines + SPRITE_EXTENT) / self.texel_size).astype(np.int32)
        cv2.polylines(coverage, list(points), False, 255, max(round(2 * width / self.texel_size), 1))
        return cv2.resize(coverage, (self.side, self.side), interpolation=cv2.INTER_AREA) * np.float32(1 / 255)


def sample_highlights(grid: SpriteGrid, azimuth: float) -> np.ndarray:
    """Sample the specular reflections (S, S) of lamps, windows or a ring light. The first lies toward `azimuth`."""
    renderer, highlights = grid.renderer, np.zeros_like(grid.u)
    for index in range(renderer.choice([1, 1, 1, 2, 2, 3, 4])):
        along, across = grid.rotate_axes(
            azimuth + (index > 0) * renderer.choice([np.pi, renderer.uniform(0, 2 * np.pi)])
        )
        offset, extent = renderer.uniform(0.05, 0.7), renderer.log_uniform(0.05, 0.24)
        shape = renderer.weighted_choice({"spot": 5, "window": 2, "arc": 2, "ring": 0.6})
        if shape == "spot":
            distance = np.hypot((along - offset) / (1 - 0.6 * offset**2), across * renderer.uniform(0.6, 1)) - extent
        elif shape == "window":
            distance = (
                np.maximum(abs(along - offset + 0.4 * across**2), abs(across) * renderer.uniform(0.4, 1)) - extent
            )
        elif shape == "arc":
            distance = abs(grid.radius - renderer.uniform(0.55, 0.85)) - extent * (along - 0.35)
            distance = np.maximum(distance, 0.3 - along)
        else:
            distance = abs(np.hypot(along - 0.3 * offset, across) - renderer.uniform(0.25, 0.55)) - extent / 4
        softness = extent * renderer.choice([0.2, 0.7, 2])
        highlights += grid.fill_below(distance, softness) * renderer.uniform(0.3, 1) / (1 + 0.5 * index)
    return highlights


def sample_shading(grid: SpriteGrid, azimuth: float, bevel: float) -> np.ndarray:
    """Sample the diffuse gain (S, S) of a solid that is lit from `azimuth`.

    `bevel` is the fraction of the radius over which the surface curves: 1 for a sphere, near 0 for a flat disc.
    """
    renderer = grid.renderer
    tilt = compute_ramp(grid.radius, 1 - bevel, 1)
    normal_z = np.sqrt(1 - 0.97 * tilt**2)
    zenith, ambient = renderer.uniform(0.1, 1.15), renderer.uniform(0.15, 0.8)
    toward_light = grid.rotate_axes(azimuth)[0] * tilt / (grid.radius + 1e-6)
    diffuse = (toward_light * float(np.sin(zenith)) + normal_z * float(np.cos(zenith))).clip(0)
    # Edges are bright under secondary electrons and back light, and dark on translucent solids.
    edge_gain = renderer.choice([0, 0, 0, renderer.uniform(-0.6, 0), renderer.uniform(0, 1.5)])
    gain = (ambient + (1 - ambient) * diffuse) * (1 + edge_gain * (1 - normal_z))
    return gain / gain[grid.radius < 1].mean()


def _sample_imprint(grid: SpriteGrid) -> np.ndarray:
    renderer = grid.renderer
    word, font = renderer.choice(IMPRINTS), renderer.choice([cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_TRIPLEX])
    (width, height), _ = cv2.getTextSize(word, font, 1, 2)
    side = 3 * grid.side
    scale = renderer.uniform(0.35, 0.75) * side / SPRITE_EXTENT / float(np.hypot(width, height))
    coverage = np.zeros((side, side), np.uint8)
    origin = (int((side - scale * width) / 2), int((side + scale * height) / 2))
    cv2.putText(coverage, word, origin, font, scale, 255, max(round(scale * renderer.uniform(1.5, 4)), 1))
    return cv2.resize(coverage, (grid.side, grid.side), interpolation=cv2.INTER_AREA) * np.float32(1 / 255)


def sample_marking(grid: SpriteGrid, pattern: str) -> np.ndarray:
    """Sample the coverage (S, S) of a surface marking. Markings are never labeled as objects."""
    renderer, rng, u, v = grid.renderer, grid.renderer.rng, grid.u, grid.v
    match pattern:
        case "plain":
            return np.zeros_like(u)
        case "blush":
            return (0.4 + 0.4 * grid.sample_noise(renderer.uniform(2, 5))).clip(0, 1)
        case "streaks":
            return (0.3 + 0.5 * grid.sample_noise(3, renderer.uniform(10, 40))).clip(0, 1)
        case "meridians":
            latitude = v / np.sqrt((1 - u * u).clip(0.05))
            return compute_ramp(np.cos(latitude * renderer.uniform(5, 16) + renderer.uniform(0, 7)), 0, 0.9)
        case "speckles":
            return compute_ramp(grid.sample_noise(renderer.log_uniform(10, 50)) - renderer.uniform(0, 1.2), 0, 0.6)
        case "reticulum":
            return compute_ramp(abs(grid.sample_noise(renderer.log_uniform(7, 30))), 0.5, 0.1)
        case "patches":
            return compute_ramp(grid.sample_noise(renderer.uniform(5, 9)), 0.4, 0.55)
        case "crease":
            distance = abs(v - renderer.choice([0, rng.normal(0, 0.25)]) * (1 - u * u)) - renderer.uniform(0.01, 0.08)
            return grid.fill_below(distance, renderer.uniform(0, 0.15))
        case "scar":
            x, y = rng.uniform(-0.6, 0.6, 2).tolist()
            distance = np.hypot(u - x, v - y) - renderer.uniform(0.05, 0.22) + 0.06 * grid.sample_noise(14)
            return grid.fill_below(distance, renderer.uniform(0, 0.2))
        case "band":
            return grid.fill_below(
                renderer.choice([u, abs(u) - renderer.uniform(0.2, 0.55)]) + rng.normal(0, 0.2) * (1 - v * v)
            )
        case "seams":
            return grid.fill_below(abs(abs(u + rng.normal(0, 0.2)) - 0.35 - 0.5 * v * v) - renderer.uniform(0.01, 0.05))
        case "imprint":
            return _sample_imprint(grid)
        case "glyph":
            strokes = rng.uniform(-0.42, 0.42, (renderer.randint(3, 9), 1, 2)) + rng.normal(0, 0.2, (1, 3, 2))
            strokes = (strokes + rng.normal(0, 0.15, strokes.shape)).clip(-0.5, 0.5)
            return grid.draw_lines(strokes, renderer.uniform(0.04, 0.1))
        case "grain":
            pith_distance = np.hypot(u - rng.normal(0, 0.12), v - rng.normal(0, 0.12)) + 0.025 * grid.sample_noise(6)
            rings = np.cos(pith_distance * min(renderer.uniform(20, 70), 1.5 / grid.texel_size)) * renderer.uniform(
                0, 0.25
            )
            heartwood = grid.fill_below(pith_distance - renderer.uniform(0.05, 0.7), renderer.uniform(0.15, 0.5))
            cracks = rng.normal(0, 0.4, (renderer.randint(1, 4), 1, 2)) * np.array([0, 0.5, 1])[:, None]
            cracks = grid.draw_lines(cracks, 0.025) * renderer.choice([0, 1])
            return (0.2 + rings + renderer.uniform(0, 0.6) * heartwood + cracks).clip(0, 1)
    raise ValueError(f"Unknown marking pattern {pattern!r}.")
