"""A labeled scene before the camera."""

from typing import NamedTuple

import numpy as np

from ellipsefit.geometry.measures import from_unit_frame
from ellipsefit.geometry.sampling import sample_bilinear
from ellipsefit.geometry.strips import RAY_ANGLES


class IdealScene(NamedTuple):
    """A scene with N labeled rims, before blur and noise."""

    image: np.ndarray
    """(H, W, 3) float32 intensity, nominally from 0 to 1."""
    params: np.ndarray
    salience: np.ndarray
    objectness: np.ndarray
    visibility: np.ndarray
    """`params` to `visibility` are the label columns of `Sample`."""
    contrast: np.ndarray
    """(N,) the intensity range across each rim."""
    radius: float
    """The objects' typical radius, in pixels."""
    max_blur_sigma: float | None = None
    """In pixels. By default it is proportional to `radius`."""
    has_all_rims: bool = True
    """Whether all rims are labeled, and not only the outlines of objects."""
    noise_sigma: float | None = None
    """Standard deviation of the sensor noise. By default it is proportional to the median contrast."""
    normalize_probability: float = 0.8
    """Probability of normalizing the image; low for a crop whose tone curve is set by a larger image."""
    dish_probability: float = 0.08
    """Probability of showing a scene of small objects inside a dish."""


def measure_contrast(image: np.ndarray, params: np.ndarray) -> np.ndarray:
    """Measure the intensity range (N,) across each outline in `params`, as the upper quartile over 8 rays."""
    radii = np.array([0.5, 0.8, 0.92, 1.0, 1.1, 1.3])[:, None]
    u, v = ((radii * function(RAY_ANGLES[::4])).ravel() for function in (np.cos, np.sin))
    profiles = sample_bilinear(image, *from_unit_frame(params, u, v)).reshape(len(params), len(radii), 8, 3)
    return np.sort(np.ptp(profiles, axis=1).max(-1))[:, 5]
