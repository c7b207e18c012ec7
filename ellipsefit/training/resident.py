"""A pool of samples in GPU memory, so that a GPU does not wait for the processes that render scenes.

The host appends samples at its own rate. Each step draws a batch from the pool, and augments it on the device.
"""

import math
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import torch
from torch import Tensor
from torch.nn import functional

from ellipsefit.nn.votes import STRIDES
from ellipsefit.training.batches import Batch

MAX_LABEL_COUNT = 512  # Per image. A sample with more is not stored.
LABEL_FIELDS = ("params", "classes", "salience", "visible")
GRAY_PROBABILITY, SATURATION_RANGE = 0.12, (0.6, 1.3)
LOG_GAMMA_STD, LOG_CONTRAST_STD, BRIGHTNESS_STD = 0.15, 0.12, 0.03
SHADING_PROBABILITY, SHADING_STD, SHADING_GRID = 0.25, 0.15, 4
NOISE_PROBABILITY, MAX_NOISE_STD = 0.3, 0.04  # As a fraction of white.


def reflect_batch(batch: Batch, transpose: bool) -> Batch:
    """Transpose a batch of square images and its targets, or else mirror it left to right."""
    side = batch.images.shape[1]

    def reflect_grid(grid: Tensor) -> Tensor:
        return grid.transpose(1, 2) if transpose else grid.flip(2)

    grid_sides = [side // stride for stride in STRIDES]
    levels = batch.cell_labels.split([grid_side**2 for grid_side in grid_sides], 1)
    grids = (level.unflatten(1, (size, size)) for level, size in zip(levels, grid_sides, strict=True))
    x, y, a, b, theta = batch.params.unbind(-1)
    x, y, theta = (y, x, math.pi / 2 - theta) if transpose else (side - 1 - x, y, math.pi - theta)
    return batch._replace(
        images=reflect_grid(batch.images),
        cell_labels=torch.cat([reflect_grid(grid).flatten(1) for grid in grids], 1),
        params=torch.stack([x, y, a, b, theta], -1),
        visible=batch.visible.flip(2).roll(1, 2),  # A reflection negates the eccentric angle.
    )


def jitter_photometry(images: Tensor, generator: torch.Generator) -> Tensor:
    """Randomize the color, shading, tone curve and noise of (B, H, W, 3) uint8 images."""
    count, height, width, _ = images.shape

    def sample_uniform(*shape: int) -> Tensor:
        return torch.rand(count, *shape or (1, 1, 1), generator=generator, device=images.device)

    def sample_normal(*shape: int) -> Tensor:
        return torch.randn(count, *shape or (1, 1, 1), generator=generator, device=images.device)

    rgb = images.gather(3, sample_uniform(1, 1, 3).argsort(3).expand(images.shape)) / 255
    low, high = SATURATION_RANGE
    saturation = (low + (high - low) * sample_uniform()) * (sample_uniform() > GRAY_PROBABILITY)
    rgb = torch.lerp(rgb.mean(3, keepdim=True), rgb, saturation)
    field = sample_normal(1, SHADING_GRID, SHADING_GRID) * SHADING_STD * (sample_uniform() < SHADING_PROBABILITY)
    shading = functional.interpolate(1 + field, (height, width), mode="bilinear", align_corners=True)
    rgb = rgb.mul_(shading[:, 0, ..., None]).clamp_(0, 1).pow_((LOG_GAMMA_STD * sample_normal()).exp())
    contrast = (LOG_CONTRAST_STD * sample_normal()).exp()
    noise_std = MAX_NOISE_STD * sample_uniform() ** 2 * (sample_uniform() < NOISE_PROBABILITY)
    offset = (1 - contrast) / 2 + BRIGHTNESS_STD * sample_normal() + noise_std * sample_normal(height, width, 1)
    return torch.addcmul(255 * offset, rgb, 255 * contrast).round_().clamp_(0, 255).to(torch.uint8)


def _pad_labels(batch: Batch) -> Batch:
    """Give every image `MAX_LABEL_COUNT` labels, and drop those that have more."""
    fits = ~batch.salience[:, MAX_LABEL_COUNT:].any(1)
    batch, excess = Batch(*(column[fits] for column in batch)), batch.salience.shape[1] - MAX_LABEL_COUNT
    columns = {name: getattr(batch, name).movedim(1, -1) for name in LABEL_FIELDS}
    return batch._replace(**{name: functional.pad(x, (0, -excess)).movedim(-1, 1) for name, x in columns.items()})


class SamplePool:
    """A ring buffer of samples like those of `first_batch`, in up to `byte_count` bytes on `device`."""

    def __init__(self, first_batch: Batch, byte_count: int, device: torch.device) -> None:
        padded = _pad_labels(first_batch)
        self.capacity = byte_count // sum(math.prod(column.shape[1:]) * column.itemsize for column in padded)
        self.columns = [column.new_empty((self.capacity, *column.shape[1:]), device=device) for column in padded]
        self.device, self.appended_count = device, 0
        self.append_batch(first_batch)

    def append_batch(self, batch: Batch) -> None:
        """Store the samples of `batch` in place of the oldest."""
        batch = _pad_labels(Batch(*(column.to(self.device, non_blocking=True) for column in batch)))
        indices = (self.appended_count + torch.arange(len(batch.images), device=self.device)) % self.capacity
        for column, values in zip(self.columns, batch, strict=True):
            column[indices] = values
        self.appended_count += len(indices)

    def draw_batch(self, batch_size: int, symmetry: int, generator: torch.Generator) -> Batch:
        """Draw random samples with new photometry, under one of the square's symmetries, numbered 0 to 7."""
        size = min(self.appended_count, self.capacity)
        indices = torch.randint(size, (batch_size,), generator=generator, device=self.device)
        batch = Batch(*(column[indices] for column in self.columns))
        for position in range(symmetry):  # Alternating the two reflections passes through all eight symmetries.
            batch = reflect_batch(batch, transpose=position % 2 == 1)
        return batch._replace(images=jitter_photometry(batch.images.contiguous(), generator))


def iterate_resident_batches(
    host_batches: Iterator[Batch], batch_size: int, byte_count: int, device: torch.device, seed: int
) -> Generator[Batch]:
    """Yield batches from a `SamplePool`, which a thread fills from `host_batches` until the generator is closed."""
    pool, is_closed = SamplePool(next(host_batches), byte_count, device), Event()
    generator = torch.Generator(device).manual_seed(seed)

    def fill_pool() -> None:
        while not is_closed.is_set():
            pool.append_batch(next(host_batches))

    while pool.appended_count < batch_size:
        pool.append_batch(next(host_batches))
    with ThreadPoolExecutor(1) as executor:
        filling = executor.submit(fill_pool)
        try:
            while not filling.done():
                for symmetry in range(8):
                    yield pool.draw_batch(batch_size, symmetry, generator)
            filling.result()
        finally:
            is_closed.set()
