"""A PyTorch dataset of labelled images, for custom training loops."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset
from torchvision import tv_tensors

from ellipsefit.config import ALIGNMENT
from ellipsefit.data.dataset import crop_to_regions, read_items, split_by_region
from ellipsefit.data.splits import find_splits
from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.imaging.resampling import MARGIN_COLOR
from ellipsefit.io.files import PathLike
from ellipsefit.io.images import to_display_rgb


class EllipseDataset(Dataset[tuple[Tensor, Ellipses]]):
    """Labelled images in any known format, as pairs of a (3, H, W) uint8 image and its `Ellipses`, in pixels.

    Images of over 8 bits are contrast-normalized. Each finished region of a partly labelled image is a separate item.

    Parameters
    ----------
    folder : a dataset directory, or a label file in one.
    part : ``"train"``, ``"val"`` or ``"test"``. A dataset without splits is all ``"train"``.
    transform : maps the image and the ellipses to both, as ``torchvision.transforms.v2`` does.
    labels, class_field : as in `TrainingConfig`.

    Attributes
    ----------
    classes : the sorted class names.

    Examples
    --------
    >>> from torchvision.transforms import v2
    >>> from ellipsefit.data import EllipseDataset
    >>> from ellipsefit.data.synthetic import SyntheticScenes, write_scenes
    >>> write_scenes(SyntheticScenes(2), "scenes")
    >>> image, ellipses = EllipseDataset("scenes", transform=v2.Resize((64, 96)))[0]
    >>> tuple(image.shape), ellipses.image_size[0].tolist()
    ((3, 64, 96), [96.0, 64.0])
    """

    def __init__(
        self,
        folder: PathLike,
        part: str = "train",
        transform: Callable[[Tensor, Ellipses], Any] | None = None,
        labels: str | None = None,
        class_field: str | None = None,
    ) -> None:
        loaders = find_splits(Path(folder), labels, class_field)
        if part not in loaders:
            raise EllipseFitError(f"{folder}: it has no part {part!r}, only {', '.join(loaders)}")
        self.items = [region_item for item in loaders[part]().items for region_item in split_by_region(item)]
        self.transform = transform
        self.classes: list[str] = sorted({name for item in self.items for name in item.ellipses.classes})

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[Tensor, Ellipses]:
        item, pixels = next(read_items([self.items[index]]))
        item, pixels = crop_to_regions(item, to_display_rgb(pixels))
        pair = (
            tv_tensors.Image(torch.tensor(pixels).permute(2, 0, 1)),
            item.filter_to_regions().with_image_size(*pixels.shape[1::-1]),
        )
        return self.transform(*pair) if self.transform else pair


def collate(pairs: Sequence[tuple[Tensor, Ellipses]]) -> tuple[Tensor, list[Ellipses]]:
    """Stack the images of `pairs` as (B, C, H, W), and list their ellipses. Use it as a ``collate_fn``.

    Images are padded at the right and bottom to a multiple of 32 pixels: with gray if they are uint8, or else with 0.

    Examples
    --------
    >>> import torch
    >>> from ellipsefit.data import collate
    >>> collate([(torch.zeros(3, 40, 70), ef.Ellipses.empty())] * 2)[0].shape
    torch.Size([2, 3, 64, 96])
    """
    images = [image.as_subclass(Tensor) for image, _ in pairs]
    height, width = (-(-max(image.shape[axis] for image in images) // ALIGNMENT) * ALIGNMENT for axis in (1, 2))
    fill = MARGIN_COLOR[0] if images[0].dtype == torch.uint8 else 0
    batch = images[0].new_full((len(images), len(images[0]), height, width), fill)
    for slot, image in zip(batch, images, strict=True):
        slot[:, : image.shape[1], : image.shape[2]] = image
    return batch, [ellipses for _, ellipses in pairs]
