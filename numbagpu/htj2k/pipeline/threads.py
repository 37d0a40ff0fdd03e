"""The host threads that decode on the CPU and stage work for the GPU."""

from __future__ import annotations

import collections
import operator
import os
import queue
import threading
from collections.abc import Callable

from numbagpu.core.cores import usable_cores

__all__ = ["set_threads"]

_MOST_BY_DEFAULT = 32


def _default_count() -> int:
    return min(usable_cores(), _MOST_BY_DEFAULT)


class _Job:
    """Tasks that the caller shares with whichever helpers arrive before they run out."""

    def __init__(self, function: Callable[[int], object], count: int) -> None:
        self._function: Callable[[int], object] | None = function
        self._waiting = collections.deque(range(count))
        self._helping = 0
        self._changed = threading.Condition(threading.Lock())
        self.errors: list[BaseException] = []

    def work(self) -> None:
        while function := self._function:
            try:
                index = self._waiting.popleft()
            except IndexError:
                return
            function(index)

    def help(self) -> None:
        with self._changed:
            self._helping += 1
        try:
            self.work()
        except BaseException as error:
            self._function = None
            self.errors.append(error)
        with self._changed:
            self._helping -= 1
            if not self._helping:
                self._changed.notify()

    def close(self) -> None:
        """Waits even through an interrupt, since running tasks write to the caller's memory."""
        self._function = None
        while self._helping:
            try:
                with self._changed:
                    self._changed.wait_for(lambda: not self._helping)
            except BaseException as error:
                self.errors.append(error)


class _Helpers:
    """A forked child has none of its parent's threads, so these belong to one process."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._count = 0
        self._lock = threading.Lock()

    def invite(self, job: _Job, count: int) -> None:
        with self._lock:
            while self._count < count:
                threading.Thread(target=self._serve, name="numbagpu-htj2k", daemon=True).start()
                self._count += 1
        for _ in range(count):
            self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            self._jobs.get().help()


class TaskMapper:
    """``mapper(function, count)`` calls ``function(0..count-1)``, and returns when all are done.

    Tasks start in order. The calling thread is one of the ``threads``.
    """

    def __init__(self) -> None:
        self.threads = _default_count()
        self._helpers = _Helpers()

    def __call__(self, function: Callable[[int], object], count: int) -> None:
        helpers = min(count, self.threads) - 1
        if helpers <= 0:
            for index in range(count):
                function(index)
            return
        if self._helpers.process != os.getpid():
            self._helpers = _Helpers()
        job = _Job(function, count)
        try:
            self._helpers.invite(job, helpers)
            job.work()
        finally:
            job.close()
        if job.errors:
            raise job.errors.pop()


map_tasks = TaskMapper()


def set_threads(count: int | None) -> int:
    """Sets how many host threads a decoding call may use, its own included.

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
