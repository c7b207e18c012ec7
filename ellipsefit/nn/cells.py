"""Conversion between image coordinates and the frames of a feature map's cells, in which a `ConicHead` predicts."""

import torch
from torch import Tensor

from ellipsefit.geometry.conversions import conic_to_gaussian, gaussian_to_params, params_to_conic
from ellipsefit.losses.precision import to_full_precision


def cell_anchors(rows: int, columns: int, stride: int, device: torch.device | None = None) -> Tensor:
    """Compute the anchors of a feature map's cells, row by row. Concatenate those of several maps, finest first.

    Parameters
    ----------
    rows, columns : the map's size.
    stride : a cell's side, in pixels.
    device : the device of the result.

    Returns
    -------
    (rows * columns, 3): the x and y of each center, and the stride, in pixels.

    Examples
    --------
    >>> ef.nn.cell_anchors(1, 2, 8).tolist()
    [[3.5, 3.5, 8.0], [11.5, 3.5, 8.0]]
    """
    row, column = torch.meshgrid(*(torch.arange(count, device=device) for count in (rows, columns)), indexing="ij")
    return compute_anchors(column, row, stride).flatten(0, 1)


def compute_anchors(column: Tensor, row: Tensor, stride: int) -> Tensor:
    """Compute the anchors (..., 3) of the cells at `column` and `row` of a map."""
    x, y = ((index + 0.5) * stride - 0.5 for index in (column, row))
    return torch.stack([x, y, torch.full_like(x, stride)], -1)


def encode_cells(params: Tensor, anchors: Tensor) -> Tensor:
    """Convert (..., 5) ellipses in pixels to the conics (..., 3, 3) that cells with (..., 3) `anchors` predict.

    Examples
    --------
    >>> import torch
    >>> ef.nn.encode_cells(torch.tensor([3.5, 3.5, 16, 8, 0]), ef.nn.cell_anchors(1, 1, 8)[0]).diagonal().tolist()
    [0.25, 1.0, -1.0]
    """
    center, stride = anchors.split([2, 1], -1)
    return params_to_conic(
        torch.cat([(params[..., :2] - center) / stride, params[..., 2:4] / stride, params[..., 4:]], -1)
    )


def cell_to_image_frame(mean: Tensor, covariance: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
    """Convert means (..., 2) and covariances (..., 2, 2) from the frames of (..., 3) `anchors` to pixels."""
    center, stride = anchors.split([2, 1], -1)
    return center + mean * stride, covariance * stride[..., None] ** 2


def decode_cells(conics: Tensor, anchors: Tensor) -> Tensor:
    """Convert the (..., 3, 3) conics of cells with (..., 3) `anchors` to ellipses (..., 5) in pixels.

    Examples
    --------
    >>> import torch
    >>> ef.nn.decode_cells(torch.diag(torch.tensor([0.25, 1, -1])), ef.nn.cell_anchors(1, 1, 8)[0])[:4]
    tensor([ 3.5000,  3.5000, 16.0000,  8.0000])
    """
    return gaussian_to_params(*cell_to_image_frame(*conic_to_gaussian(to_full_precision(conics)), anchors))
