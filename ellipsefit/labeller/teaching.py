"""Teach: a short training run on the finished frames."""

from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import Any

from ellipsefit.data.dataset import Item, read_items
from ellipsefit.detector import Detector
from ellipsefit.errors import EllipseFitError
from ellipsefit.labeller.images import ImageDirectory
from ellipsefit.labeller.jobs import Job
from ellipsefit.labeller.store import LabelStore
from ellipsefit.labels.index import parse_frame_key

TRAINING_MINUTES = 10 / 60
MIN_STEP_COUNT = 80  # A busy machine then takes longer, rather than giving a worse model.
MAX_FRAME_COUNT, MAX_PIXEL_BYTES = 40, 2_000_000_000


def preload_training() -> None:
    """Import the training code in the background. Importing torch takes seconds, which Teach then does not wait for."""
    Thread(target=import_module, args=["ellipsefit.training.run"], daemon=True).start()


def _select_items(store: LabelStore, images: ImageDirectory) -> list[Item]:
    """Select up to `MAX_FRAME_COUNT` frames with a finished area, preferring those that were edited last."""
    items = []
    for key, annotations in store.get_annotations().items():
        name, frame_index = parse_frame_key(key)
        if annotations.has_finished_area and name in images.paths:
            items.append(Item(key, images.paths[name], frame_index, annotations.labels, regions=annotations.regions))
    items.sort(key=lambda item: (-store.edit_revisions.get(item.key, 0), not len(item.ellipses)))
    return sorted(items[:MAX_FRAME_COUNT], key=Item.get_sort_key)


def load_examples(store: LabelStore, images: ImageDirectory, job: Job) -> tuple[list[Any], int]:
    """Load the training examples for `train`, and count the labels in their finished areas."""
    examples: list[Any] = []
    label_count = byte_count = 0
    for item, pixels in read_items(_select_items(store, images)):
        job.raise_if_cancelled()
        examples.append((pixels, item.ellipses) if item.regions is None else (pixels, item.ellipses, item.regions))
        label_count += len(item.filter_to_regions())
        if (byte_count := byte_count + pixels.nbytes) > MAX_PIXEL_BYTES:
            break
    if not label_count:
        raise EllipseFitError("No finished labels to train on. Label every object in an image or a region; finish it.")
    return examples, label_count


def train_detector(examples: list[Any], initial_model: Path | None, job: Job) -> Detector:
    """Fine-tune `initial_model`, by default the shipped one, on `examples`. It raises if `job` is cancelled."""
    from ellipsefit.training.run import train

    def report_progress(progress: Any) -> None:
        job.progress = progress.share

    return train(
        examples,
        minutes=TRAINING_MINUTES,
        min_steps=MIN_STEP_COUNT,
        init=initial_model,
        on_progress=report_progress,
        cancelled=job.cancel_event.is_set,
    )
