"""Random fields and other per-pixel maps."""

import cv2
import numpy as np

from ellipsefit.data.synthetic.renderer import SceneRenderer


def compute_ramp(values: np.ndarray | float, low: np.ndarray | float, high: np.ndarray | float) -> np.ndarray:
    """Map `values` linearly from 0 at `low` to 1 at `high`, clipped to [0, 1]."""
    return np.clip((values - low) / (high - low), 0, 1)


def make_pixel_grid(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixel coordinates x (1, size) and y (size, 1)."""
    coordinates = np.arange(size, dtype=np.float32)
    return coordinates[None], coordinates[:, None]


def sample_noise(renderer: SceneRenderer, length: float, stretch: float = 1.0) -> np.ndarray:
    """Sample noise (H, W) of about unit variance, with correlation lengths `length` and ``length * stretch`` pixels."""
    columns, rows = (int(renderer.size / max(side, 1)) + 3 for side in (length, length * stretch))
    knots = renderer.rng.standard_normal((rows, columns), np.float32)
    # Rotating the lattice of knots avoids axis-aligned artifacts.
    transform = cv2.getRotationMatrix2D((renderer.size / 2, renderer.size / 2), renderer.uniform(0, 360), 1)
    transform = transform / np.array([[max(length, 1)], [max(length * stretch, 1)]])
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    field = cv2.warpAffine(knots, transform, (renderer.size, renderer.size), flags=flags, borderMode=cv2.BORDER_REFLECT)
    return 1.6 * (cv2.blur(field, (int(length * 0.35) * 2 + 1,) * 2) if length >= 3 else field)


def sample_fractal_noise(renderer: SceneRenderer, min_length: float, max_length: float, slope: float) -> np.ndarray:
    """Sample a sum (H, W) of three octaves with amplitudes ``length ** slope``, at about unit variance."""
    lengths = np.geomspace(min_length, max(max_length, min_length * 1.5), 3).tolist()
    total = sum((length**slope * sample_noise(renderer, length) for length in lengths), np.zeros(1, np.float32))
    return total / sum(length ** (2 * slope) for length in lengths) ** 0.5


def sample_bandpass_noise(renderer: SceneRenderer, length: float) -> np.ndarray:
    """Sample band-pass noise (H, W) with features `length` pixels wide, like a support film in a TEM."""
    field = sample_noise(renderer, length)
    return 1.3 * (field - cv2.blur(field, (int(length * 1.2) * 2 + 1,) * 2))


def sample_surface_texture(renderer: SceneRenderer) -> np.ndarray:
    """Sample the texture (H, W) of a film, wood, cloth or a photo, at about unit variance."""
    kind = renderer.weighted_choice({"film": 3.5, "speckle": 2.5, "wood": 1, "cloth": 3.5, "photo": 1.5})
    if kind == "speckle":
        return sample_bandpass_noise(renderer, renderer.log_uniform(1.5, 7))
    if kind == "film":
        return sample_fractal_noise(
            renderer, renderer.log_uniform(1, 4), renderer.log_uniform(5, 60), renderer.uniform(-0.4, 0.8)
        )
    if kind == "wood":
        return sample_noise(renderer, renderer.log_uniform(1, 6), renderer.log_uniform(4, 40))
    if kind == "cloth":
        x, y = make_pixel_grid(renderer.size)
        pitch, angle = renderer.log_uniform(0.35, 1.4), renderer.uniform(0, 7)
        cos, sin = pitch * float(np.cos(angle)), pitch * float(np.sin(angle))
        warp = np.cos(cos * x + sin * y + 0.4 * sample_noise(renderer, 9))
        weft = np.cos((cos * y - sin * x + 0.4 * sample_noise(renderer, 9)) * renderer.uniform(0.5, 1))
        threads = renderer.choice([0.8 * (warp + weft), 1.6 * warp * weft, 1.4 * np.maximum(warp, weft) - 0.5])
        if renderer.bernoulli(0.65):  # Under grazing light, each thread has a shadow and a highlight.
            shading = (
                threads * renderer.uniform(0.3, 1)
                + (np.roll(threads, (1, renderer.randint(0, 1)), (0, 1)) - threads) * renderer.uniform(0, 1.5) / pitch
            )
            specular = np.exp(
                renderer.uniform(0.3, 0.7)
                * (
                    shading / shading.std()
                    + renderer.uniform(0.3, 0.8) * sample_noise(renderer, renderer.uniform(1.3, 2.5))
                )
            )
            return 1.5 * (specular - specular.mean()) / specular.std()
        return threads * (1 + 0.25 * sample_noise(renderer, 2 / pitch)) + renderer.uniform(0.2, 0.7) * sample_noise(
            renderer, renderer.uniform(1, 3)
        )
    photo = renderer.sample_photo().render_window(renderer.canvas.make_full_mask())[..., 1].astype(np.float32)
    return (photo - photo.mean()) / (photo.std() + 5)
