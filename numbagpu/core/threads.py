"""The one pool of host threads, for copies, parsing, decoding and reading files.

The threads start on first use. A caller works beside them, and does everything itself if they are
busy elsewhere. Each task should spend its time in a few long calls that release the GIL.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable

from numbagpu.core import forks


class _Job:
    """Helpers may join until it is closed, so its caller never waits for one that is elsewhere."""

    def __init__(self, work: Callable[[], None], stop: Callable[[], None]) -> None:
        # Either may hold the caller's arrays, and a request may wait in the queue after closing.
        self._calls: tuple[Callable[[], None], ...] = work, stop
        self._context = contextvars.copy_context()  # It has NumPy's error state.
        self._changed = threading.Condition()
        self._helping = 0
        self.errors: list[BaseException] = []

    def assist(self) -> None:
        with self._changed:
            if not self._calls:
                return
            work, stop = self._calls
            self._helping += 1
        try:
            self._context.copy().run(work)
        except BaseException as error:
            self.errors.append(error)
            stop()
        finally:
            del work, stop  # So that the caller's arrays are the caller's alone on return.
            with self._changed:
                self._helping -= 1
                if not self._helping:
                    self._changed.notify()

    def close(self) -> None:
        """What a signal's handler raises is put off until the helpers leave the caller's memory."""
        while True:
            try:
                with self._changed:
                    self._calls = ()
                    self._changed.wait_for(lambda: not self._helping)
                return
            except (MemoryError, RecursionError):  # Another try would fail too.
                raise
            except BaseException as interrupt:
                self.errors.insert(0, interrupt)


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._starting = threading.Lock()
        self._count = 0

    def ask(self, request: Callable[[], None], count: int) -> None:
        with self._starting, contextlib.suppress(RuntimeError):  # The system may allow no more.
            while self._count < count:
                threading.Thread(target=self._serve, name="numbagpu", daemon=True).start()
                self._count += 1
        for _ in range(min(count, self._count)):
            self._requests.put(request)

    def _serve(self) -> None:
        while True:
            self._requests.get()()


_pool = _Pool()
forks.in_child(_pool.reset)


def share(work: Callable[[], None], stop: Callable[[], None], threads: int) -> None:
    """Calls ``work`` here and on up to ``threads - 1`` helpers, and raises the first error.

    Each call must claim tasks until none is left, and ``stop`` must withdraw the unclaimed ones.
    """
    job = _Job(work, stop)
    try:
        _pool.ask(job.assist, threads - 1)
        work()
    finally:
        try:
            stop()
        finally:
            job.close()
    if job.errors:
        del job.errors[1:]
        raise job.errors.pop()


def map_tasks(function: Callable[[int], object], count: int, threads: int) -> None:
    """Calls ``function`` with each number below ``count``, in order, on up to so many threads."""
    if min(count, threads) <= 1:
        for index in range(count):
            function(index)
        return
    unclaimed = collections.deque(range(count))

    def work() -> None:
        while True:
            try:
                index = unclaimed.popleft()
            except IndexError:
                return
            function(index)

    share(work, unclaimed.clear, min(count, threads))
