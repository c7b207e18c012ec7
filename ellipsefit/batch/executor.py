"""Scheduling of detection over a stream of frames: threads and worker processes on a CPU, batches on a GPU."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import chain

from ellipsefit.batch.prefetch import group_batches, map_with_prefetch
from ellipsefit.batch.workers import WorkerPool
from ellipsefit.cpus import count_usable_cores
from ellipsefit.detection.engine import Engine
from ellipsefit.detection.filter import DetectionResult
from ellipsefit.detection.options import Options
from ellipsefit.ellipses import Ellipses
from ellipsefit.io.frame import Frame, get_layout
from ellipsefit.model.directory import Model

# Worker processes are worth their start-up time once a run has exceeded both limits.
WORKER_START_SECONDS, WORKER_START_FRAME_COUNT = 0.25, 10
CPU_PREFETCH_PIXELS = 20_000_000
LARGE_FRAME_PIXELS = CPU_PREFETCH_PIXELS // 4  # So few such frames are prefetched that each gets all cores.
GPU_BATCH_SIZE, GPU_BATCH_PIXELS = 64, 20_000_000  # Upper limits of a batch.
GPU_THREAD_COUNT = 3  # One batch computes while the others are transferred or converted.


def _create_worker_function(model: Model) -> Callable:
    return partial(Engine(model).detect_frames, threads=1)


class Executor:
    """Runs `engine` on many frames concurrently. Threads may share one."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.workers = WorkerPool(
            partial(engine.detect_frames, threads=1), partial(_create_worker_function, engine.model)
        )

    def map_frames[T](
        self, items: Iterable[T], get_frame: Callable[[T], Frame | None], options: Options
    ) -> Generator[tuple[T, DetectionResult]]:
        """Yield each item, in order, with the detections in its frame. An item without a frame has no detections.

        Items are prefetched, so the producer must not modify the pixels of a frame after yielding it.
        """
        is_cpu = self.engine.on_cpu
        start_time = time.monotonic()

        def get_batch_key(item: T) -> tuple | None:
            frame = get_frame(item)
            return frame and get_layout(frame)

        def count_pixels(batch: Sequence[T]) -> int:
            return sum(math.prod(frame.size) for frame in map(get_frame, batch) if frame)

        def get_batch_size(item: T) -> int:
            return 1 if is_cpu else min(GPU_BATCH_SIZE, GPU_BATCH_PIXELS // max(count_pixels([item]), 1))

        def detect_batch(indexed_batch: tuple[int, list[T]]) -> list[tuple[T, DetectionResult]]:
            index, batch = indexed_batch
            frames = list(filter(None, map(get_frame, batch)))
            if not frames:
                detections = [DetectionResult(Ellipses.empty(), {})] * len(batch)
            elif not is_cpu or index == 0 or count_pixels(batch) >= LARGE_FRAME_PIXELS:  # Frame 0 may be the only one.
                detections = self.engine.detect_frames(frames, options)
            else:
                if index >= WORKER_START_FRAME_COUNT and time.monotonic() - start_time > WORKER_START_SECONDS:
                    self.workers.start()
                detections = self.workers.call(frames, options)
            return list(zip(batch, detections, strict=True))

        thread_count = count_usable_cores() + 1 if is_cpu else GPU_THREAD_COUNT
        max_pixels = CPU_PREFETCH_PIXELS if is_cpu else GPU_THREAD_COUNT * GPU_BATCH_PIXELS
        batches = enumerate(group_batches(items, get_batch_key, get_batch_size))
        outcomes = map_with_prefetch(
            detect_batch, batches, thread_count, lambda pair: count_pixels(pair[1]) / max_pixels
        )
        with closing(outcomes):
            yield from chain.from_iterable(outcomes)
