"""Shared test utilities, and images and points with known ellipses that are generated without the package."""

import csv
import io
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data

import ellipsefit as ef

ROOT = Path(__file__).parent.parent


def is_inside(params, x, y):
    cx, cy, a, b, theta = params
    local = ((x - cx) + 1j * (y - cy)) * np.exp(-1j * theta)
    return (local.real / a) ** 2 + (local.imag / b) ** 2 <= 1


def render_mask(params, shape):
    y, x = np.indices(shape)
    return is_inside(params, x, y)


def render_coverage(ellipses, shape, samples=8):
    """The fraction of each pixel that lies in any of the ellipses."""
    total = np.zeros(shape)
    for params in np.reshape(ellipses, (-1, 5)):
        extent = max(params[2:4]) + 2
        low, high = (np.clip(params[1::-1] + side * extent, 0, shape).astype(int) for side in (-1, 1))
        y, x = (
            (np.arange(start * samples, stop * samples) + 0.5) / samples - 0.5
            for start, stop in zip(low, high, strict=True)
        )
        fine = is_inside(params, x[None], y[:, None]).reshape(high[0] - low[0], samples, high[1] - low[1], samples)
        window = total[low[0] : high[0], low[1] : high[1]]
        window[:] = np.maximum(window, fine.mean((1, 3)))
    return total


def render_ellipses(
    ellipses, shape=(120, 160), background=60, foreground=180, blur=0.8, noise=0.0, seed=0, dtype=np.uint8
):
    intensity = background + (foreground - background) * gaussian_filter(render_coverage(ellipses, shape), blur)
    intensity += np.random.default_rng(seed).normal(0, noise, shape)
    return (intensity.round().clip(0, np.iinfo(dtype).max) if np.dtype(dtype).kind == "u" else intensity).astype(dtype)


def sample_arc(params, count=100, degrees=360, start=0.0):
    cx, cy, a, b, theta = params
    t = start + np.radians(degrees) * np.arange(count) / (count if degrees == 360 else count - 1)
    z = complex(cx, cy) + np.exp(1j * theta) * (a * np.cos(t) + 1j * b * np.sin(t))
    return np.stack([z.real, z.imag], 1)


def sample_params(count, seed=0, max_offset=50):
    rng = np.random.default_rng(seed)
    a = rng.uniform(3, 40, count)
    return np.column_stack(
        [
            rng.uniform(-max_offset, max_offset, (count, 2)),
            a,
            a * rng.uniform(0.2, 0.95, count),
            rng.uniform(0.01, 3.13, count),
        ]
    )


def assert_same_ellipses(actual, expected, tolerance=1e-6):
    """The outlines lie within `tolerance` pixels of each other, in any order."""
    params, expected = getattr(actual, "params", actual), np.reshape(expected, (-1, 5))
    assert len(params) == len(expected), actual
    for true in expected:
        error = abs(params - true)
        error[:, 4] = abs(np.sin(error[:, 4])) * (true[2] - true[3])
        assert error.max(1).min() <= tolerance, f"{true} is not among {actual}"


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def load_sample_photos():
    """Real RGB photos with round objects in them, from scikit-image."""
    images = data.coins(), data.coffee(), data.astronaut(), data.moon(), data.camera(), data.chelsea()
    return [np.dstack([image] * 3) if image.ndim == 2 else image for image in images]


def make_detector(**settings):
    """The shipped model with other `settings` in every branch."""
    model = ef.Detector.load().model
    return ef.Detector(replace(model, config=model.config.with_changes(**settings)))


def parse_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def run_python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )


def make_dataset(directory, count=12, classes=("",), seed=0):
    """Images of two discs each, whose class decides their brightness, and one image with none."""
    rng, lines = np.random.default_rng(seed), ["image,cx,cy,a,b,theta,class", "empty.png"]
    save_image(directory / "images" / "empty.png", render_ellipses([], (64, 96), 120, noise=3))
    for index in range(count):
        intensity = rng.normal(120, 3, (64, 96))
        for x in (26, 70):
            params = [
                x + rng.uniform(-6, 6),
                rng.uniform(22, 42),
                rng.uniform(12, 17),
                rng.uniform(7, 11),
                rng.uniform(0, 3),
            ]
            class_index = rng.integers(len(classes))
            intensity += render_coverage(params, intensity.shape, 4) * (100, -100)[class_index]
            lines.append(",".join(map(str, [f"{index}.png", *params, classes[class_index]])))
        save_image(directory / "images" / f"{index}.png", intensity.astype(np.uint8))
    (directory / "labels.csv").write_text("\n".join(lines))
    return directory


def make_square_examples(count, seed=0):
    """Examples in which only the square is labelled, by its moments' ellipse. No general detector would choose so."""
    rng, examples = np.random.default_rng(seed), []
    for _ in range(count):
        (x, other), y, half = (
            rng.permutation([24, 70]) + rng.integers(-5, 6, 2),
            rng.integers(20, 44),
            rng.integers(8, 13),
        )
        intensity = rng.normal(80, 3, (64, 96)) + 100 * render_coverage(
            [other, 64 - y, half + 2, half + 1, 0], (64, 96), 4
        )
        intensity[y - half : y + half + 1, x - half : x + half + 1] += 100
        radius = (2 * half + 1) / 3**0.5
        examples.append((intensity.astype(np.uint8), [[x, y, radius, radius, 0]]))
    return examples
