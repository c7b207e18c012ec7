"""Pure, batched functions on ellipses, for NumPy arrays and torch tensors alike."""

from ellipsefit.geometry.conversions import (
    canonical_params,
    conic_to_gaussian,
    conic_to_params,
    gaussian_to_conic,
    gaussian_to_params,
    params_to_conic,
    params_to_gaussian,
    resize_params,
    transform_params,
)
from ellipsefit.geometry.measures import area, eccentricity, outline, perimeter
from ellipsefit.geometry.overlap import iou, suppress

__all__ = [
    "area",
    "canonical_params",
    "conic_to_gaussian",
    "conic_to_params",
    "eccentricity",
    "gaussian_to_conic",
    "gaussian_to_params",
    "iou",
    "outline",
    "params_to_conic",
    "params_to_gaussian",
    "perimeter",
    "resize_params",
    "suppress",
    "transform_params",
]
