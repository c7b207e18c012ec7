"""Support for `Ellipses` in ``torchvision.transforms.v2``. An import hook loads this module together with that one.

A transform flattens its inputs, changes the tensors among them, and unflattens the result. An `Ellipses` flattens to a
`TransformState`, which accumulates the homography that the image undergoes. Unflattening applies it to the ellipses.
"""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils._pytree import register_pytree_node, tree_leaves
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional
from wrapt import wrap_function_wrapper

from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.conversions import make_translation

PROBE_POINTS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) / 2 + 0.25  # Fractions of the image's width and height.
# These warp or blend the image alone, without dispatching to the kernels of other inputs.
UNSUPPORTED_TRANSFORMS = (v2.AutoAugment, v2.RandAugment, v2.TrivialAugmentWide, v2.AugMix, v2.CutMix, v2.MixUp)


class TransformState(tv_tensors.TVTensor):
    """(4, 3): a homography, above a row with the width and height of its output image."""

    @classmethod
    def from_homography(cls, homography: np.ndarray, size: Any) -> TransformState:
        """Pack a (3, 3) `homography` and the output `size`."""
        return torch.tensor(np.vstack([homography, [*size, 0]])).as_subclass(cls)

    def to_homography(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the homography (3, 3) and the output size (2,)."""
        rows = self.as_subclass(torch.Tensor).double().cpu().numpy()
        return rows[:3], rows[3, :2]


def _flatten_ellipses(ellipses: Ellipses) -> tuple[list[TransformState], Ellipses]:
    return [TransformState.from_homography(np.eye(3), size) for size in ellipses.image_size[:1]], ellipses


def _unflatten_ellipses(leaves: Any, ellipses: Ellipses) -> Ellipses:
    for homography, size in map(TransformState.to_homography, leaves):
        is_same_size = np.array_equal(size, ellipses.image_size[0], equal_nan=True)
        if not (is_same_size and np.array_equal(homography, np.eye(3))):
            return ellipses.transform(homography).with_image_size(*size)
    return ellipses


def _get_image_size(state: TransformState) -> np.ndarray:
    if not ((size := state.to_homography()[1]) > 0).all():
        raise EllipseFitError("ellipses need their image's size to be transformed with it: use with_image_size")
    return size


def _compose_homography(state: TransformState, homography: np.ndarray, size: Any) -> TransformState:
    return TransformState.from_homography(homography @ state.to_homography()[0], size)


def _create_kernel(operation: Callable, origin: float) -> Callable:
    """Create a kernel that fits the homography of `operation` to key points, whose first pixel is at `origin`."""

    def apply_operation(state: TransformState, *args: Any, **kwargs: Any) -> TransformState:
        size = _get_image_size(state)
        source = PROBE_POINTS * size
        canvas_size = int(size[1]), int(size[0])
        points = tv_tensors.KeyPoints(source + origin, canvas_size=canvas_size)  # ty: ignore[no-matching-overload]
        target = operation(points, *args, **kwargs)
        homography = cv2.getPerspectiveTransform(
            source.astype(np.float32), (target.numpy() - origin).astype(np.float32)
        )
        return _compose_homography(state, homography, target.canvas_size[::-1])

    return apply_operation


def _compute_output_size(operation: Callable, size: np.ndarray, *args: Any, **kwargs: Any) -> np.ndarray:
    return np.array(operation(torch.empty(0, 1, *size[::-1].astype(int)), *args, **kwargs).shape[:1:-1])


# In center_crop and rotate, torchvision's key points deviate from its images by up to a pixel.
def _apply_center_crop(state: TransformState, output_size: Any) -> TransformState:
    size = _get_image_size(state)
    new_size = _compute_output_size(functional.center_crop, size, output_size)
    offset = np.where(new_size > size, (new_size - size) // 2, -np.round((size - new_size) / 2))
    return _compose_homography(state, make_translation(offset), new_size)


def _apply_rotation(
    state: TransformState, angle: float, expand: bool = False, center: Any = None, **_: Any
) -> TransformState:
    size = _get_image_size(state)
    rotated = _create_kernel(functional.rotate, 0.5)(state, angle, center=None if expand else center)
    new_size = _compute_output_size(functional.rotate, size, angle, expand=expand, center=center)
    return _compose_homography(rotated, make_translation((new_size - size) / 2), new_size)


def _apply_padding(
    state: TransformState, padding: Any, fill: Any = None, padding_mode: str = "constant"
) -> TransformState:
    if padding_mode not in ("constant", "edge"):
        raise EllipseFitError(f"ellipses cannot follow padding_mode={padding_mode!r}, which adds unlabelled copies")
    return _create_kernel(functional.pad, 0.5)(state, padding)


def _reject_operation(*_: Any, **__: Any) -> None:
    raise EllipseFitError("ellipses cannot follow an elastic transform, a five-crop or a ten-crop")


def _reject_ellipses(forward: Callable, transform: Any, args: tuple, kwargs: dict) -> Any:
    """Wrap the `forward` of one of the `UNSUPPORTED_TRANSFORMS`, which would return ellipses unchanged."""
    if any(isinstance(leaf, TransformState) for leaf in tree_leaves(args)):
        raise EllipseFitError(
            f"ellipses cannot follow {type(transform).__name__}; use RandomAffine and ColorJitter instead"
        )
    return forward(*args, **kwargs)


def _register_with_torchvision() -> None:
    register_pytree_node(Ellipses, _flatten_ellipses, _unflatten_ellipses)
    kernels: dict[str, Callable] = {"center_crop": _apply_center_crop, "rotate": _apply_rotation, "pad": _apply_padding}
    kernels |= dict.fromkeys(("elastic", "five_crop", "ten_crop"), _reject_operation)
    # torchvision flips key points about pixel centers; its other operations measure from the corner of the image.
    for name in ("horizontal_flip", "vertical_flip", "resize", "crop", "resized_crop", "affine", "perspective"):
        kernels[name] = _create_kernel(getattr(functional, name), 0.0 if "flip" in name else 0.5)
    for name, kernel in kernels.items():
        functional.register_kernel(getattr(functional, name), TransformState)(kernel)
    for transform_type in UNSUPPORTED_TRANSFORMS:
        wrap_function_wrapper(transform_type, "forward", _reject_ellipses)


_register_with_torchvision()
