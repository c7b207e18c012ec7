"""Stage 1's head: every cell of the image votes for an ellipse."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ellipsefit.backend.indexing import concatenate_rows, make_row_indices
from ellipsefit.config import NetworkShape
from ellipsefit.losses.precision import to_full_precision
from ellipsefit.nn.cells import cell_anchors, cell_to_image_frame, compute_anchors
from ellipsefit.nn.conic import ConicHead, ConicToGaussian

STRIDES = (4, 8, 16, 32)  # Pixels per cell at each level.
HIDDEN = 64
EMBEDDING = 12  # Features that encode one cell's ellipse.
PRIOR_LOGIT = -4.5
TYPICAL_RADIUS = 1.7  # Cells.
TYPICAL_ERROR = 0.1  # Cells.


class Cells(NamedTuple):
    """The outputs for B images at each of their N cells: level by level, then row by row."""

    logits: Tensor
    """(B, N, classes)."""
    embeddings: Tensor
    """(B, N, EMBEDDING)."""
    anchors: Tensor
    """(N, 3): a cell's center x and y, and its stride, in pixels."""


class Voters(NamedTuple):
    """K selected cells: their images' indices (K,), and their rows of the fields of `Cells`."""

    image: Tensor
    logits: Tensor
    embeddings: Tensor
    anchors: Tensor


class VoteHead(nn.Module):
    """Dense conic regression on the maps of a `Backbone` of the same `shape`.

    Examples
    --------
    >>> network = ef.nn.EllipseNet()
    >>> network.head(network(torch.zeros(1, 64, 64, 3))).logits.shape
    torch.Size([1, 340, 1])
    """

    def __init__(self, classes: int, shape: NetworkShape) -> None:
        super().__init__()
        # Without a stride-4 map, each position of the stride-8 map predicts 2 x 2 cells.
        self.splits = (1 if shape.fine else 2, 1, 1, 1)
        inputs = (shape.fine or shape.widths[0], *shape.widths)
        hidden = (shape.fine or HIDDEN, HIDDEN, HIDDEN, HIDDEN)
        sizes = list(zip(hidden, self.splits, strict=True))
        self.hidden = nn.ModuleList(nn.Conv2d(*pair, 1) for pair in zip(inputs, hidden, strict=True))
        self.embed = nn.ModuleList(nn.Linear(width, EMBEDDING * split**2) for width, split in sizes)
        scores = [nn.Linear(width, classes * split**2) for width, split in sizes]
        for layer in scores:
            nn.init.constant_(layer.bias, PRIOR_LOGIT)
        self.score = nn.ModuleList(scores)
        self.conic_head = ConicHead(EMBEDDING, TYPICAL_RADIUS)
        self.to_gaussian = ConicToGaussian()
        self.variance_head = nn.Sequential(nn.Linear(EMBEDDING + 1, 32), nn.ReLU(), nn.Linear(32, 5))

    def forward(self, maps: list[Tensor]) -> Cells:
        """Compute every cell's logits and embedding from the backbone's maps."""
        logits, embeddings, anchors = [], [], []
        for level, features in enumerate(_select_level_maps(maps)):
            split = self.splits[level]
            hidden = self.hidden[level](features).relu_().permute(0, 2, 3, 1)
            logits.append(_flatten_cells(self.score[level](hidden), split))
            embeddings.append(_flatten_cells(self.embed[level](hidden), split))
            anchors.append(
                cell_anchors(hidden.shape[1] * split, hidden.shape[2] * split, STRIDES[level], hidden.device)
            )
        return Cells(to_full_precision(torch.cat(logits, 1)), torch.cat(embeddings, 1), torch.cat(anchors))

    def select_voters(self, maps: list[Tensor], shape: Sequence[int], min_logit: Tensor) -> Voters:
        """Select the cells above `min_logit` in images of `shape` (height, width). Only these get an embedding."""
        sides = [torch.full((), side, dtype=torch.long, device=min_logit.device) for side in shape]
        return concatenate_rows(
            [
                self._select_level_voters(level, features, sides, min_logit)
                for level, features in enumerate(_select_level_maps(maps))
            ]
        )

    def _select_level_voters(self, level: int, features: Tensor, sides: list[Tensor], min_logit: Tensor) -> Voters:
        split, layer = self.splits[level], cast(nn.Conv2d, self.hidden[level])
        # With one row per position, the 1x1 convolution needs none of the changes of layout that a CPU makes for one.
        rows = features.permute(0, 2, 3, 1).reshape(-1, layer.in_channels)
        hidden = functional.linear(rows, layer.weight.flatten(1), layer.bias).relu()
        logits = self.score[level](hidden).unflatten(1, (split**2, -1))
        # ONNX Runtime compares and searches along one axis many times faster than along two.
        position, part = _divide_indices((logits.amax(2).flatten() > min_logit).nonzero()[:, 0], split**2)
        selected = make_row_indices(position), part
        embeddings = self.embed[level](hidden[position]).unflatten(1, (split**2, EMBEDDING))[selected]

        height, width = (_divide_indices(side, STRIDES[level] * split)[0] for side in sides)
        line, column = _divide_indices(position, width)
        image, row = _divide_indices(line, height)
        sub_row, sub_column = _divide_indices(part, split)
        anchors = compute_anchors(column * split + sub_column, row * split + sub_row, STRIDES[level])
        return Voters(image, logits[position, part], embeddings, anchors)

    def decode(self, cells: Cells, image: Tensor, cell: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Decode the ellipses of K cells, given by (K,) `image` and `cell` indices.

        Returns, in pixels, means (K, 2), covariances (K, 2, 2), and the variances (K, 5) of the errors in
        ``cx``, ``cy``, ``a``, ``b`` and ``(a - b) * theta``.
        """
        flat = image * cells.anchors.shape[0] + cell
        embedding = cells.embeddings.flatten(0, 1).index_select(0, flat)
        logits = cells.logits.flatten(0, 1).index_select(0, flat)
        return self.decode_voters(Voters(image, logits, embedding, cells.anchors.index_select(0, cell)))

    def decode_voters(self, voters: Voters) -> tuple[Tensor, Tensor, Tensor]:
        """Decode cells that are already gathered. See `decode`."""
        embedding, anchors, confidence = voters.embeddings, voters.anchors, voters.logits.amax(1, keepdim=True)
        log_variance = to_full_precision(self.variance_head(torch.cat([embedding, confidence], 1).detach()))
        variance = log_variance.clamp(-10, 10).exp() * (TYPICAL_ERROR * anchors[:, 2:]) ** 2
        mean, covariance = self.to_gaussian(self.conic_head(embedding))
        return *cell_to_image_frame(mean, covariance, anchors), variance


def _select_level_maps(maps: list[Tensor]) -> list[Tensor]:
    """Return the feature map for each of `STRIDES`."""
    return [maps[0], *maps[-3:]]


def _divide_indices(indices: Tensor, divisor: Tensor | int) -> tuple[Tensor, Tensor]:
    quotient = indices.div(divisor, rounding_mode="floor")
    return quotient, indices - quotient * divisor


def _flatten_cells(values: Tensor, split: int) -> Tensor:
    """Reshape (B, H, W, split * split * K) to (B, cells, K), with the cells row by row."""
    if split == 1:
        return values.flatten(1, 2)
    return values.unflatten(3, (split, split, -1)).transpose(2, 3).flatten(1, 4)
