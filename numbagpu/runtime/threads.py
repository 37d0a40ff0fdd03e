"""The one pool of host threads, for copies, parsing, decoding and reading files.

The threads start on first use. A caller works beside them, and does everything itself if they are
busy elsewhere. Work in Python should spend its time in a few long calls that release the GIL.
Work of a millisecond or so must be compiled: as Python tasks, a batch of HTJ2K frames took half as
long again to decode, because each handover of the GIL has to wake a sleeping core.
"""

from __future__ import annotations

import array
import collections
import contextlib
import contextvars
import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any

from numbagpu.core import forks
from numbagpu.jit.native.scheduler import (
    IDLE,
    MAILBOX_WORDS,
    PYTHON,
    ROW_WORDS,
    SUCCESSES,
    Scheduler,
    held_lock,
    scheduler,
)

# The ``jit.host.native_address`` of a function, then its arguments.
Task = tuple[int, ...]

_MOST_THREADS = 255
_PADDING = (0,) * ROW_WORDS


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
        # Bounded, in case no thread can start. Losing a request loses only its help.
        self._requests = collections.deque[Callable[[], None]](maxlen=16 * _MOST_THREADS)
        self._starting = threading.Lock()
        self._words = (ctypes.c_int64 * (_MOST_THREADS * MAILBOX_WORDS))()
        self._count = 0

    def mailboxes(self, count: int) -> tuple[int, int]:
        """Starts threads until there are so many, and gives the addresses that bound them all."""
        if self._count < count:
            with self._starting:
                try:
                    while self._count < min(count, _MOST_THREADS):
                        # Counted first, so that not even an interrupt gives two threads a mailbox.
                        self._count += 1
                        index = (self._count - 1) * MAILBOX_WORDS
                        given = scheduler(), self._words, index, threading.get_native_id()
                        threading.Thread(None, self._serve, "numbagpu", given, daemon=True).start()
                except RuntimeError:  # The system allows no more just now.
                    self._count -= 1
        first = ctypes.addressof(self._words)
        return first, first + 8 * MAILBOX_WORDS * self._count

    def ask(self, request: Callable[[], None], count: int) -> None:
        mailboxes = self.mailboxes(count)
        self._requests.extend([request] * count)
        scheduler().post(*mailboxes, 1, PYTHON)

    def _serve(self, compiled: Scheduler, words: Any, index: int, starter: int) -> None:
        if threading.get_native_id() == starter:  # A green thread, whose sleep would stop all.
            return
        mailbox = ctypes.addressof(words) + 8 * index
        words[index + 1] = held_lock()
        while True:
            words[index] = IDLE
            if self._requests:  # One that came while this thread was busy.
                compiled.post(mailbox, mailbox + 8 * MAILBOX_WORDS, 1, PYTHON)
            compiled.serve(mailbox)
            with contextlib.suppress(IndexError):
                while True:
                    request = self._requests.popleft()
                    if self._requests:  # One by one, as together they would queue for the GIL.
                        compiled.post(*self.mailboxes(0), 1, PYTHON)
                    request()


_pool = _Pool()
forks.in_child(_pool.reset)


def run_compiled(tasks: Sequence[Task], threads: int) -> list[int | None]:
    """Runs tasks, in order, on up to so many threads. Gives their results, or None if one raised.

    This is one call into compiled code, so no interrupt can part the tasks from their memory.
    """
    job = array.array("q", (0, 0, len(tasks), *_PADDING[3:]))
    for function, *arguments in tasks:
        job.extend((function, 0, 0, 0, *arguments, *_PADDING[len(arguments) + 4 :]))
    assert len(job) == ROW_WORDS * (len(tasks) + 1), "a task has too many arguments"
    helpers = min(threads, len(tasks)) - 1
    scheduler().run(*_pool.mailboxes(helpers), helpers, job.buffer_info()[0])
    outcomes = zip(job[ROW_WORDS + 1 :: ROW_WORDS], job[ROW_WORDS + 2 :: ROW_WORDS], strict=True)
    return [result if status in SUCCESSES else None for status, result in outcomes]


def share(work: Callable[[], None], stop: Callable[[], None], threads: int) -> None:
    """Calls ``work`` here and on up to ``threads - 1`` helpers, and raises the first error.

    Each call must claim tasks until none is left, and ``stop`` must withdraw the unclaimed ones.
    """
    job = _Job(work, stop)
    try:
        if threads > 1:
            _pool.ask(job.assist, threads - 1)
        work()
    except BaseException as error:
        job.errors.insert(0, error)
    finally:
        try:
            stop()
        finally:
            job.close()
            del job.errors[1:]  # An idle helper may still hold the job, and they hold frames.
    if job.errors:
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
