"""The CPU count that limits threads and worker processes."""

from functools import cache


@cache
def count_usable_cores() -> int:
    """Count the cores that this process may use, within its CPU affinity and its container's cgroup quota."""
    import loky

    return loky.cpu_count()
