"""The assignment of labels to the cells that must predict them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ellipsefit.data.sample import Sample
from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.measures import compute_rim_distance, compute_rim_points, to_unit_frame
from ellipsefit.geometry.sampling import is_inside_image
from ellipsefit.geometry.strips import RAY_ANGLES, RAY_COUNT
from ellipsefit.nn.votes import STRIDES

SIZE_RANGES = {4: (0, 8), 8: (5.5, 28), 16: (20, 60), 32: (45, np.inf)}  # Pixels, by stride.
RIM_ANGLES = (np.arange(2 * RAY_COUNT, dtype=np.float32) - 0.5) * np.float32(np.pi / RAY_COUNT)
NEIGHBORS = np.stack(np.meshgrid([-1, 0, 1], [-1, 0, 1])).reshape(2, 1, 9)
CENTER_RADIUS = 0.75  # Cells.
CORE_FRACTION = 0.55  # The fraction of the radius within which cells vote when rims do not.
CENTER_COST = 0.3  # Cells. A rim nearer than this takes precedence over a center.


class Assignment(NamedTuple):
    """The K cells of a batch that must predict an ellipse."""

    image: Tensor
    """(K,) the image's index in the batch."""
    cell: Tensor
    """(K,) the cell's index: map by map, then row by row."""
    params: Tensor
    """(K, 5) its ellipse, in pixels."""
    row: Tensor
    """(K,) that ellipse's row among all of the batch's, by which to look up its class."""


def assign_cells(
    labels: Sequence[Ellipses], shape: Sequence[int], strides: Sequence[int] = STRIDES, rim_votes: bool = False
) -> Assignment:
    """Assign each ellipse to cells of a dense detector, on the feature maps that suit its size.

    Parameters
    ----------
    labels : each image's ellipses. One whose center lies beyond the image, as after a crop, gets no cell.
    shape : the batch's height and width, in pixels.
    strides : the feature maps', finest first: any consecutive ones of 4, 8, 16 and 32.
    rim_votes : whether cells on a rim predict it too, which separates concentric ellipses.

    Examples
    --------
    >>> ef.nn.assign_cells([ef.Ellipses.from_params([11.5, 3.5, 4, 3, 0])], (32, 32), [8]).cell
    tensor([1])
    """
    if not strides or tuple(strides) not in (STRIDES[k : k + len(strides)] for k in range(len(STRIDES))):
        raise EllipseFitError(f"`strides=` must be consecutive entries of {STRIDES}, not {strides}")
    param_sets, first_row = [Ellipses.of(ellipses, "labels").params for ellipses in labels], 0
    parts: list[np.ndarray] = [np.zeros((3, 0), int)]
    for index, params in enumerate(param_sets):
        visible = is_inside_image(*compute_rim_points(params, RAY_ANGLES), shape, -0.5)
        rows = np.flatnonzero(is_inside_image(params[:, 0], params[:, 1], shape, -0.5))
        blank = np.broadcast_to(0, tuple(shape))
        sample = Sample(blank, params, np.zeros(len(params), int), np.ones(len(params)), visible).select_labels(rows)
        cell, label = assign_sample(sample, rim_votes, strides)
        parts.append(np.stack([np.full(len(cell), index), cell, first_row + rows[label]]))
        first_row += len(params)
    image, cell, row = torch.as_tensor(np.hstack(parts))
    return Assignment(image, cell, torch.as_tensor(np.vstack([np.zeros((0, 5)), *param_sets])).float()[row], row)


def assign_sample(sample: Sample, rim_votes: bool, strides: Sequence[int] = STRIDES) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices (K,) of one image's assigned cells, and the index (K,) of each one's label.

    Cells near a center always vote. Cells on a visible rim separate concentric ellipses.
    """
    height, width = sample.image.shape[:2]
    cells, labels, costs, end = [np.zeros(0, int)], [np.zeros(0, int)], [np.zeros(0)], 0
    # A thin ellipse needs finer cells than its length.
    size = sample.params[:, 2] ** 0.75 * sample.params[:, 3] ** 0.25
    for stride in strides:
        rows, columns, (min_size, max_size) = -(-height // stride), -(-width // stride), SIZE_RANGES[stride]
        index = np.flatnonzero(
            ((size >= min_size) | (stride == strides[0])) & ((size < max_size) | (stride == strides[-1]))
        )
        first_cell, end = end, end + rows * columns
        if not len(index):
            continue
        params = sample.params[index].astype(np.float32)
        center = np.minimum(params[:, :2].clip(0), [width - 1, height - 1]).T[..., None]
        position = (center + 0.5) // stride + NEIGHBORS
        point = (position + 0.5) * stride - 0.5
        distance = np.hypot(*(point - center)) / stride
        is_assigned = distance <= CENTER_RADIUS
        if rim_votes:
            cost = CENTER_COST + 0.2 * distance + 0.02 * params[:, 2:3] / stride
            rim = (np.stack(compute_rim_points(params, RIM_ANGLES)) + 0.5) // stride
            rim_cost = abs(compute_rim_distance(params, *((rim + 0.5) * stride - 0.5))) / stride
            on_rim = sample.visible[index].repeat(2, 1) & (rim_cost < 0.5)
            position, cost, is_assigned = (
                np.dstack([position, rim]),
                np.hstack([cost, rim_cost]),
                np.hstack([is_assigned, on_rim]),
            )
        else:
            cost = np.hypot(*to_unit_frame(params, *point))
            is_assigned |= cost < CORE_FRACTION
        column, row = position.astype(int)
        is_assigned &= (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
        cells.append(first_cell + (row * columns + column)[is_assigned])
        labels.append(index[is_assigned.nonzero()[0]])
        costs.append((cost + 0.3 * (1 - sample.salience[index, None]))[is_assigned])
    order = np.argsort(np.concatenate(costs), kind="stable")
    cell, winner = np.unique(np.concatenate(cells)[order], return_index=True)
    return cell, np.concatenate(labels)[order][winner]
