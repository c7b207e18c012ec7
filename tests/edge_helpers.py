"""Running the edge model on given ellipses, without a network."""

import sys

import numpy as np
from helpers import ROOT
from scipy.special import ndtr

import ellipsefit as ef
from ellipsefit.config import BranchConfig
from ellipsefit.detection.detections import Detections
from ellipsefit.detection.measure import measure_edges
from ellipsefit.detection.preprocess import ImageBatch
from ellipsefit.edges.sampling import make_intensity_batch
from ellipsefit.edges.solver import fit_edges

sys.path.append(str(ROOT / "benchmarks"))
from error_bars import IMAGING_MODELS

__all__ = ["IMAGING_MODELS", "NETWORK_STD", "fit_image", "get_std", "make_inputs", "measure_image", "render_rings"]

NETWORK_STD = 0.5  # Pixels, for each unknown of a stub detection.


def make_inputs(images, params, image_index=None, gamma=1, declared_gamma=None):
    """Make the measure step's batch of `images`, and detections at `params` by descending score."""
    pixels, params = np.stack([np.atleast_3d(image) for image in images]), np.array(params, float).reshape(-1, 5)
    zeros, ones = np.zeros(len(params), int), np.ones(len(params))
    batch = ImageBatch(pixels, pixels, [], pixels.dtype, gamma, [declared_gamma] * len(images))
    covariance = np.tile(NETWORK_STD**2 * np.eye(5), (len(params), 1, 1))
    image_index = zeros if image_index is None else np.array(image_index)
    scores, unknown = np.linspace(0.9, 0.8, len(params)), ones * np.nan
    return batch, Detections(image_index, zeros, params, scores, covariance, unknown, unknown, unknown)


def measure_image(image, params, gamma=1, declared_gamma=None, about_circle=False, **settings):
    batch, detections = make_inputs([image], ef.Ellipses.of(params).params, None, gamma, declared_gamma)
    return measure_edges(batch, detections, BranchConfig(**settings), about_circle)


def fit_image(image, params, **options):
    params = np.array(params, float).reshape(-1, 5)
    images = make_intensity_batch(np.atleast_3d(image)[None], image.dtype, 1, [None])
    return fit_edges(images, np.zeros(len(params), int), params, **options)


def get_std(detections):
    return np.sqrt(detections.covariance.diagonal(0, 1, 2))


def render_rings(radii, blur_sigma=0.9, noise=2.0):
    """Render concentric steps of alternating sign, and return the uint8 image and their (N, 5) parameters."""
    center = max(radii) + 20
    distance = np.hypot(*(np.indices((2 * center, 2 * center), np.float32) - center))
    knots = np.linspace(0, 1.5 * center, 30 * center)
    steps = (ndtr((radius - blur_sigma**2 / (2 * radius) - knots) / blur_sigma) for radius in sorted(radii)[::-1])
    profile = sum((-1) ** index * step for index, step in enumerate(steps))
    levels = 40 + 160 * np.interp(distance, knots, profile) + np.random.default_rng(0).normal(0, noise, distance.shape)
    return levels.round().astype(np.uint8), np.array([[center, center, radius, radius, 0] for radius in radii], float)
