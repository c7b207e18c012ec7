"""Worker processes for long runs, in which threads alone would contend for the GIL."""

import os
import signal
import time
import weakref
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from multiprocessing import current_process
from threading import Lock, Thread
from typing import Any

from ellipsefit.cpus import count_usable_cores

IDLE_TIMEOUT_SECONDS = 30
PARENT_POLL_SECONDS = 0.2
MAX_WORKER_COUNT = 32
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
_worker_function: Callable


def _initialize_worker(create_function: Callable[[], Callable], parent_id: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent_id:
            time.sleep(PARENT_POLL_SECONDS)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        Thread(target=exit_with_parent, daemon=True).start()
    global _worker_function
    _worker_function = create_function()


def _call_worker_function(*arguments: Any) -> Any:
    return _worker_function(*arguments)


class WorkerPool:
    """Calls `function` in this process until the workers are ready, and then its equivalent in the workers.

    Each worker gets that equivalent from the picklable `create_function`. The workers do not import the caller's
    script, which therefore needs no ``if __name__ == "__main__"``.
    """

    def __init__(self, function: Callable, create_function: Callable[[], Callable]) -> None:
        self._function, self._create_function = function, create_function
        self._pool: Any = None
        self._ready: Future = Future()
        self._start_lock = Lock()  # Acquired by the first call of `start`, and never released.
        self._owner_id = os.getpid()

    @property
    def is_ready(self) -> bool:
        """Whether calls go to the workers. A forked child cannot use those of its parent."""
        return self._ready.done() and self._owner_id == os.getpid()

    def start(self) -> None:
        """Start a worker per core, unless they are running or this process is itself a worker of any pool."""
        core_count = count_usable_cores()
        if current_process().name != "MainProcess" or core_count < 2 or not self._start_lock.acquire(blocking=False):
            return
        from loky import ProcessPoolExecutor

        self._pool = ProcessPoolExecutor(
            min(core_count, MAX_WORKER_COUNT),
            timeout=IDLE_TIMEOUT_SECONDS,
            initializer=_initialize_worker,
            initargs=(self._create_function, os.getpid()),
            env=SINGLE_THREAD_ENVIRONMENT,
        )
        self._ready = self._pool.submit(os.getpid)
        weakref.finalize(self, self._pool.shutdown, wait=False)  # Runs at exit before loky's modules are torn down.

    def call(self, *arguments: Any) -> Any:
        """Call the function with `arguments`, and wait for the result."""
        if self.is_ready:
            try:
                return self._pool.submit(_call_worker_function, *arguments).result()
            except BrokenExecutor:  # A worker was killed. The run continues in this process.
                self._ready = Future()
        return self._function(*arguments)
