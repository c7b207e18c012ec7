"""Progress reports for a callback or the terminal."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import NamedTuple

from rich import progress
from rich.console import Console


class Progress(NamedTuple):
    """The state of a run after a step."""

    step: int
    share: float
    """The fraction of the budget that is used, from 0 to 1."""
    losses: dict[str, float]
    message: str = ""
    """Text for the user, such as the metrics of a validation."""


Listener = Callable[[Progress], object]


@contextmanager
def open_progress_bar() -> Generator[Listener]:
    """Yield a listener that shows a bar, and the messages above it, on standard error."""
    columns = progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TaskProgressColumn()
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    with progress.Progress(
        *columns, progress.TimeRemainingColumn(), console=console, redirect_stdout=False, redirect_stderr=False
    ) as bar:
        task_id = bar.add_task("training", total=1)

        def show_progress(state: Progress) -> None:
            bar.update(task_id, completed=state.share, description=f"step {state.step}")
            if state.message:
                console.print(state.message)

        yield show_progress
