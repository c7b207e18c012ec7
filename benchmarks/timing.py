"""Timing and Markdown tables for the benchmarks."""

import platform
import time
from collections.abc import Callable, Iterable, Sequence
from statistics import median

from ellipsefit.cpus import count_usable_cores


def measure_seconds(*functions: Callable[[], object], budget: float = 1.0) -> list[float]:
    """Measure the median time of each function. They alternate after a warm-up, so that drift affects all alike."""
    times: list[list[float]] = [[] for _ in functions]
    deadline = time.perf_counter() + budget * len(functions)
    while len(times[0]) < 2 or time.perf_counter() < deadline:
        for function, durations in zip(functions, times, strict=True):
            slice_start = time.perf_counter()
            while (start := time.perf_counter()) < slice_start + budget / 20:
                function()
                durations.append(time.perf_counter() - start)
    return [median(durations[1:]) for durations in times]


def format_duration(value: float) -> str:
    """Format `value` seconds in a suitable unit."""
    factor, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{value * factor:.3g} {unit}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is computed."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def describe_machine() -> None:
    """Print the architecture, the core count and the Python version."""
    print(f"{platform.machine()}, {count_usable_cores()} cores, Python {platform.python_version()}")
