"""How many of the pool's threads an HTJ2K call may use."""

from __future__ import annotations

import operator
from collections.abc import Callable

from numbagpu.core.cores import usable_cores
from numbagpu.runtime import threads as pool

__all__ = ["set_threads"]

_MOST_BY_DEFAULT = 32


def _default_count() -> int:
    return min(usable_cores(), _MOST_BY_DEFAULT)


class TaskMapper:
    """``runtime.threads.map_tasks`` on at most ``threads`` threads, the caller's included."""

    def __init__(self) -> None:
        self.threads = _default_count()

    def __call__(self, function: Callable[[int], object], count: int) -> None:
        pool.map_tasks(function, count, self.threads)


map_tasks = TaskMapper()


def set_threads(count: int | None) -> int:
    """Sets how many host threads an HTJ2K call may use, its own included.

    Parameters
    ----------
    count : int or None
        None restores the default: one for each core that the process may use, up to 32.

    Returns
    -------
    int
        The former number.

    Raises
    ------
    ValueError
        If `count` is less than 1.

    Examples
    --------
    >>> before = ng.htj2k.set_threads(2)
    >>> ng.htj2k.set_threads(before)
    2
    """
    threads = _default_count() if count is None else operator.index(count)
    if threads < 1:
        raise ValueError(f"the number of threads must be at least 1, not {count}")
    previous, map_tasks.threads = map_tasks.threads, threads
    return previous
