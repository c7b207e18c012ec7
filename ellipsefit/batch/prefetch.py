"""Order-preserving batching and concurrent mapping of iterables."""

from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def group_batches[T](
    items: Iterable[T], get_key: Callable[[T], Hashable], get_max_size: Callable[[T], int]
) -> Iterator[list[T]]:
    """Group consecutive items with equal keys. An error from `items` is raised after the items that precede it."""
    batch: list[T] = []
    try:
        for item in items:
            if batch and get_key(item) != get_key(batch[0]):
                yield batch
                batch = []
            batch.append(item)
            if len(batch) >= get_max_size(item):
                yield batch
                batch = []
    except Exception:
        yield from [batch] if batch else []
        raise
    yield from [batch] if batch else []


def map_with_prefetch[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int, get_load: Callable[[T], float]
) -> Generator[R]:
    """Apply `function` to `items` in a thread pool, and yield the results in order.

    Items are prefetched until two per thread are pending or their loads sum to 1. An error from `items` is raised after
    the results that precede it.
    """
    pending: deque[tuple[float, Future[R]]] = deque()
    pool, iterator = ThreadPoolExecutor(thread_count), iter(items)
    try:
        while True:
            try:
                item = next(iterator)
            except Exception as error:
                while pending:
                    yield pending.popleft()[1].result()
                if isinstance(error, StopIteration):
                    return
                raise
            pending.append((get_load(item), pool.submit(function, item)))
            while len(pending) > 2 * thread_count or sum(load for load, _ in pending) > 1:
                yield pending.popleft()[1].result()
    finally:
        pool.shutdown(cancel_futures=True)
