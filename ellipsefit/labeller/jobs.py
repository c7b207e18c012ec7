"""Background jobs: Teach and Run on all."""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Event, Thread
from typing import Any

from ellipsefit.errors import EllipseFitError


class JobCancelled(Exception):
    """Raised inside a cancelled job. It is no `EllipseFitError`, which a batch job would take for a failed file."""


@dataclass
class Job:
    """A background thread, and the status that the page shows for it."""

    id: int = 0
    name: str = ""
    progress: float = 0.0
    """From 0 to 1."""
    message: str = ""
    has_failed: bool = False
    cancel_event: Event = field(default_factory=Event)
    thread: Thread = field(default_factory=Thread)

    def start_thread(self, function: Callable[[Job], str]) -> None:
        """Run `function` in the background. It updates `progress`, and returns the final `message`."""

        def run_function() -> None:
            try:
                self.message = function(self)
            except Exception as error:
                self.has_failed = not self.cancel_event.is_set()
                self.message = str(error) if self.has_failed else "Cancelled."
                if not isinstance(error, EllipseFitError | JobCancelled):
                    raise

        self.thread = Thread(target=run_function, daemon=True)
        self.thread.start()

    def raise_if_cancelled(self) -> None:
        """Raise `JobCancelled` if cancellation was requested."""
        if self.cancel_event.is_set():
            raise JobCancelled

    def get_status(self) -> dict[str, Any]:
        """Return the job's state as JSON values."""
        return {
            "isRunning": self.thread.is_alive(),  # Read first: once it is false, the other fields are final.
            "id": self.id,
            "name": self.name,
            "progress": self.progress,
            "message": self.message,
            "hasFailed": self.has_failed,
        }
