"""Augmentations that transform an image and its ellipses together."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from ellipsefit.data.sample import Sample, interpolate_visibility
from ellipsefit.geometry.conversions import resize_params, transform_params
from ellipsefit.geometry.measures import compute_rim_points
from ellipsefit.geometry.overlap import find_parents
from ellipsefit.geometry.sampling import is_inside_image
from ellipsefit.geometry.strips import RAY_ANGLES
from ellipsefit.imaging.resampling import MARGIN_COLOR, halve_images

MIN_CONTRAST_FACTOR = 0.25
RESOLVED_AXIS_RANGE = (1.3, 2.3)  # Pixels of minor semi-axis, over which a reduced label's salience rises from 0 to 1.
MERGED_GAP = 1.6  # Pixels. Closer rims are not resolved.


def warp_sample(sample: Sample, matrix: np.ndarray, size: tuple[int, int]) -> Sample:
    """Apply a 2x3 affine `matrix` to a sample, onto a gray canvas of `size` (width, height)."""
    image = cv2.warpAffine(sample.image, matrix, size, borderValue=MARGIN_COLOR)
    params = transform_params(sample.params, matrix)
    x, y = compute_rim_points(params, RAY_ANGLES)
    source_points = np.tensordot(cv2.invertAffineTransform(matrix), np.stack([x, y, np.ones_like(x)]), 1)
    visible = interpolate_visibility(sample.params, sample.visible, *source_points) & is_inside_image(x, y, image.shape)
    return sample._replace(image=image, params=params, visible=visible)


def sample_symmetry(rng: np.random.Generator) -> np.ndarray:
    """Sample one of the eight 2x2 symmetries of a square."""
    return rng.permutation(np.eye(2)) * rng.choice([-1, 1], 2)


def augment_scene(sample: Sample, rng: np.random.Generator) -> Sample:
    """Apply a random symmetry and random colors to a square sample, without resampling."""
    size, linear = len(sample.image), sample_symmetry(rng)
    center = np.full(2, (size - 1) / 2)
    sample = warp_sample(sample, np.column_stack([linear, center - linear @ center]), (size, size))
    saturation = rng.choice([0, rng.uniform(0.6, 1.3)], p=[0.12, 0.88])
    mix = saturation * rng.permutation(np.eye(3)) + (1 - saturation) / 3
    # One part of a large image may take up little of the image's range.
    contrast = rng.uniform(MIN_CONTRAST_FACTOR, 1) if rng.random() < 0.2 else 1
    black = rng.uniform(0, 255 * (1 - contrast))
    # Which rim is an object's outline may depend on which side is dark.
    inverted = rng.random() < 0.12 and sample.all_rims
    gain, offset = (-contrast, 255 - black) if inverted else (contrast, black)
    image = cv2.transform(sample.image, np.column_stack([gain * mix, np.full(3, offset)]))
    return sample._replace(image=jitter_tone(image, rng))


def make_mosaic(samples: Sequence[Sample]) -> Sample:
    """Tile four samples of one size, two by two."""
    image = np.vstack([np.hstack([tile.image for tile in row]) for row in (samples[:2], samples[2:])])
    corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * samples[0].image.shape[1::-1]
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(tile, name) for tile in samples]) for name in samples[0].get_label_columns()
    }
    columns["params"][:, :2] += np.repeat(corners, [len(tile.params) for tile in samples], axis=0)
    all_rims, rough = all(tile.all_rims for tile in samples), all(tile.rough for tile in samples)
    return samples[0]._replace(image=image, all_rims=all_rims, rough=rough, **columns)


def make_half_size_mosaic(samples: Sequence[Sample]) -> Sample:
    """Tile four scenes at half size, which gives objects of a few pixels the detail that they have in photos."""
    mosaic = make_mosaic(samples)
    params = resize_params(mosaic.params, 0.5)
    resolved = np.interp(params[:, 3], RESOLVED_AXIS_RANGE, [0, 1])
    parent = find_parents(params)
    merged = (parent >= 0) & (params[parent, 3] - params[:, 3] < MERGED_GAP)
    salience, objectness = mosaic.salience * resolved * ~merged, mosaic.objectness * resolved
    halved = mosaic._replace(
        image=halve_images(mosaic.image[None])[0], params=params, salience=salience, objectness=objectness
    )
    return halved.select_labels(resolved > 0)


def jitter_tone(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomize the gamma, contrast and brightness of a uint8 image."""
    curve = np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.2))
    curve = (curve - 0.5) * np.exp(rng.normal(0.05, 0.15)) + 0.5 + rng.normal(0, 0.04)
    return cv2.LUT(image, (curve * 255).round().clip(0, 255).astype(np.uint8))


def degrade_image(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Occasionally interlace, upsample or anisotropically blur an image with even sides. No edge moves."""
    (height, width), choice = image.shape[:2], rng.random()
    if choice < 0.2:
        coarse = [(width, height // 2), (width // 2, height), (width // 2, height // 2)][
            rng.choice(3, p=[0.37, 0.37, 0.26])
        ]
        method = cv2.INTER_NEAREST if rng.random() < 0.75 else cv2.INTER_CUBIC
        return cv2.resize(
            cv2.resize(image, coarse, interpolation=cv2.INTER_AREA), (width, height), interpolation=method
        )
    if choice < 0.25:
        sigma_x, sigma_y = rng.permutation([0.3, rng.uniform(0.7, 1.6)])
        return cv2.GaussianBlur(image, (0, 0), sigma_x, sigmaY=sigma_y)
    return image
