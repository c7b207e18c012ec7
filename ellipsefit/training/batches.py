"""Endless, seeded streams of training batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from ellipsefit.config import BranchName
from ellipsefit.data.sample import Sample
from ellipsefit.nn.assignment import assign_sample
from ellipsefit.nn.votes import STRIDES

# An image's weight is (TYPICAL_LABEL_COUNT / max(label count, MIN_LABEL_COUNT)) ** CROWD_EXPONENT, so that a few
# crowded images do not dominate the loss.
TYPICAL_LABEL_COUNT, MIN_LABEL_COUNT, CROWD_EXPONENT = 12, 2, 0.5


class SampleIndex(NamedTuple):
    """The position of a sample in a run."""

    worker: int
    """The process that generates it."""
    in_worker: int
    """The number of samples that this process generated before it."""
    in_rank: int
    """The number of samples before it in its rank, regardless of the number of workers."""


class Source(Protocol):
    """A generator of samples of one size."""

    def draw_sample(self, index: SampleIndex, rng: np.random.Generator) -> Sample:
        """Generate the sample at `index`."""


class Batch(NamedTuple):
    """B images with the targets of one branch. Each has L labels, padded with zeros, and N cells."""

    images: Tensor
    """(B, H, W, 3) uint8."""
    weights: Tensor
    """(B,) each image's weight in the loss; 0 if its labels do not suit the branch."""
    loose: Tensor
    rough: Tensor
    """(B,) as in `Sample`."""
    cell_labels: Tensor
    """(B, N) the index of the label that each cell must predict, or -1."""
    params: Tensor
    classes: Tensor
    salience: Tensor
    visible: Tensor
    """(B, L, ...) as in `Sample`."""


def make_batch(samples: Sequence[Sample], branch: BranchName, rim_votes: bool) -> Batch:
    """Stack samples of one size, and assign the labels of `branch` to cells."""
    is_usable = np.array([sample.all_rims or branch == "objects" for sample in samples])
    samples = [
        sample.select_branch_labels(branch) if usable else sample.select_labels(np.zeros(0, int))
        for sample, usable in zip(samples, is_usable, strict=True)
    ]
    height, width = samples[0].image.shape[:2]
    cell_count = sum((height // stride) * (width // stride) for stride in STRIDES)
    cell_labels = np.full((len(samples), cell_count), -1, np.int32)
    for index, sample in enumerate(samples):
        cells, labels = assign_sample(sample, rim_votes)
        cell_labels[index, cells] = labels
    label_count = max(1, *(len(sample.params) for sample in samples))

    def pad_column(name: str, dtype: type) -> np.ndarray:
        padded = np.zeros((len(samples), label_count, *getattr(samples[0], name).shape[1:]), dtype)
        for index, sample in enumerate(samples):
            padded[index, : len(sample.params)] = getattr(sample, name)
        return padded

    salience = pad_column("salience", np.float32)
    columns = (
        np.stack([sample.image for sample in samples]),
        is_usable * (TYPICAL_LABEL_COUNT / salience.sum(1).clip(MIN_LABEL_COUNT)) ** CROWD_EXPONENT,
        np.array([sample.loose for sample in samples]),
        np.array([sample.rough or not rim_votes for sample in samples]),
        cell_labels,
        pad_column("params", np.float32),
        pad_column("classes", np.int64),
        salience,
        pad_column("visible", bool),
    )
    return Batch(*map(torch.from_numpy, columns))


@dataclass
class BatchStream(IterableDataset[Batch]):
    """The batches of one rank from `start_step` on. A batch does not depend on those before it."""

    source: Source
    batch_size: int
    branch: BranchName
    rim_votes: bool
    seed: int
    rank: int = 0
    start_step: int = 0

    def __iter__(self) -> Iterator[Batch]:
        info, size = get_worker_info(), self.batch_size
        worker_id, worker_count = (info.id, info.num_workers) if info else (0, 1)
        for step in count(self.start_step + worker_id, worker_count):
            rng = np.random.default_rng([self.seed, self.rank, step])
            worker = self.rank * worker_count + step % worker_count
            indices = (SampleIndex(worker, step // worker_count * size + k, step * size + k) for k in range(size))
            yield make_batch([self.source.draw_sample(index, rng) for index in indices], self.branch, self.rim_votes)
