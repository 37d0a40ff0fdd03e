"""Threads that run compiled host functions and never take the GIL.

Python tasks hand the GIL over several times each, and every handover wakes a sleeping core. For
work of a few hundred microseconds that costs more than the work. These threads stay in one
compiled loop, and claim tasks from a ring by atomic operations.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from numbagpu.jit.host import NATIVE_ARGUMENTS, call_native, host_function, native_address
from numbagpu.jit.portable import items_at, portable

MOST_TASKS = 512
_MOST_WORKERS = 15

# A task's words: a function, its arguments, and how it ended.
_OUTCOME = NATIVE_ARGUMENTS + 1
_TASK_WORDS = 16  # Two cache lines, so that neighbours do not share one.
_PENDING, _DONE, _RAISED = range(3)
# The shared words. Tickets only grow, and task ``ticket`` lies at ``ticket % MOST_TASKS``.
_NEXT_TICKET, _END_TICKET, _WORKERS, _LOCKS, _ASLEEP, _RING = 0, 8, 9, 16, 32, 64
_WORDS = _RING + MOST_TASKS * _TASK_WORDS
_WOKEN_AT_ONCE = 3  # Each wakes more in its turn, which spares the caller the system calls.

_WORD = ir.IntType(64)
_new_lock = types.ExternalFunction("PyThread_allocate_lock", types.int64())
_acquire = types.ExternalFunction("PyThread_acquire_lock", types.intc(types.int64, types.intc))
_release = types.ExternalFunction("PyThread_release_lock", types.void(types.int64))


@intrinsic
def _load(_: Any, address: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(args[0], _WORD.as_pointer()), "seq_cst", 8)

    return types.int64(types.int64), codegen


@intrinsic
def _replace(_: Any, address: Any, expected: Any, new: Any) -> Any:
    """Stores ``new`` if the word is ``expected``, and says whether it was."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], _WORD.as_pointer())
        return builder.extract_value(builder.cmpxchg(pointer, args[1], args[2], "seq_cst"), 1)

    return types.boolean(types.int64, types.int64, types.int64), codegen


@intrinsic
def fetch_and_add(_: Any, address: Any, amount: Any) -> Any:
    """For tasks that share a count. Returns the word as it was."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], _WORD.as_pointer())
        return builder.atomic_rmw("add", pointer, args[1], "seq_cst")

    return types.int64(types.int64, types.int64), codegen


@portable
def _wake(shared: int) -> None:
    words, woken = items_at(shared, _WORDS, types.int64), 0
    for worker in range(_load(shared + 8 * _WORKERS)):
        waiting = _load(shared + 8 * _END_TICKET) - _load(shared + 8 * _NEXT_TICKET)
        if woken >= min(waiting, _WOKEN_AT_ONCE):
            return
        if _replace(shared + 8 * (_ASLEEP + worker), 1, 0):
            _release(words[_LOCKS + worker])
            woken += 1


@portable
def _task_at(shared: int, ticket: int) -> int:
    return shared + 8 * (_RING + ticket % MOST_TASKS * _TASK_WORDS)


@portable
def _run_one(shared: int) -> bool:
    """Says whether any task was left to claim."""
    ticket = _load(shared + 8 * _NEXT_TICKET)
    if ticket >= _load(shared + 8 * _END_TICKET):
        return False
    if _replace(shared + 8 * _NEXT_TICKET, ticket, ticket + 1):
        task = _task_at(shared, ticket)
        _replace(task + 8 * _OUTCOME, _PENDING, _RAISED if call_native(task) else _DONE)
    return True


@host_function
def _serve(shared: int, worker: int) -> None:
    lock = items_at(shared, _WORDS, types.int64)[_LOCKS + worker]
    while True:
        while _run_one(shared):
            pass
        _replace(shared + 8 * (_ASLEEP + worker), 0, 1)  # A missed job is run by its caller.
        _acquire(lock, 1)
        _wake(shared)


@host_function
def _publish(shared: int, tasks: Any) -> int:
    first = _load(shared + 8 * _END_TICKET)
    for index in range(len(tasks)):
        task = items_at(_task_at(shared, first + index), _TASK_WORDS, types.int64)
        for word in range(_OUTCOME):
            task[word] = tasks[index, word]
        task[_OUTCOME] = _PENDING
    _replace(shared + 8 * _END_TICKET, first, first + len(tasks))
    _wake(shared)
    return int(first)


@host_function
def _finish(shared: int, first: int, stop: int) -> bool:
    """Lends a hand until these tickets' tasks have ended, and says whether none raised."""
    succeeded = True
    for ticket in range(first, stop):
        outcome = _task_at(shared, ticket) + 8 * _OUTCOME
        while _load(outcome) == _PENDING:
            _run_one(shared)
        succeeded &= _load(outcome) == _DONE
    return succeeded


class _Crew:
    """It serves one job at a time. Its memory is never freed, as its threads never end."""

    def __init__(self) -> None:
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
        self.address: int = allocate(("PyMem_RawCalloc", ctypes.pythonapi))(_WORDS, 8)
        self._words = (ctypes.c_int64 * _WORDS).from_address(self.address)
        self._hired = 0
        self.is_taken = False

    def staff(self, workers: int) -> None:
        while self._hired < workers:
            self._words[_LOCKS + self._hired] = _held_lock()
            _serve.compile((types.int64, types.int64))  # Here, where a failure can be seen.
            arguments = (self.address, self._hired)
            threading.Thread(target=_serve, args=arguments, name="numbagpu", daemon=True).start()
            self._hired += 1
        self._words[_WORKERS] = workers

    def drain(self, count: int) -> None:
        """Returns once the last ``count`` tasks have ended."""
        end = self._words[_END_TICKET]
        _finish(self.address, max(end - count, 0), end)


@host_function
def _held_lock() -> Any:
    lock = _new_lock()
    _acquire(lock, 1)
    return lock


# The first has the threads. The others only lend their rings to callers who find it taken.
_crews = [_Crew()]
_claiming = threading.Lock()


class Job:
    """Runs tasks within a ``with`` block, on up to ``threads`` threads, the caller's included.

    A task is a ``host_function`` and its int arguments. Tasks start in order, and all have ended
    when the block does. If another thread's job has the crew, the caller runs them all itself.

    ``keep`` owns the memory that the tasks use. An interrupt can skip ``__exit__``, so the job
    holds that, and its claim on the crew, until the tasks have ended or it is finalised.
    """

    _crew: _Crew | None = None

    def __init__(self, tasks: Sequence[tuple[Any, ...]], threads: int, keep: object) -> None:
        if len(tasks) > MOST_TASKS:
            raise ValueError(f"a job has at most {MOST_TASKS} tasks, not {len(tasks)}")
        self._rows = np.zeros((len(tasks), _OUTCOME), np.int64)
        for row, (function, *arguments) in zip(self._rows, tasks, strict=True):
            row[: len(arguments) + 1] = native_address(function, len(arguments)), *arguments
        self._workers = min(threads - 1, _MOST_WORKERS)
        self._keep = keep

    def __enter__(self) -> Job:
        with _claiming:
            crew = next((each for each in _crews if not each.is_taken), None)
            if crew is None:
                _crews.append(crew := _Crew())
            crew.staff(self._workers if crew is _crews[0] else 0)
            crew.drain(0)  # So that it is compiled before it is needed.
            crew.is_taken, self._crew = True, crew
        self._address = crew.address
        self._first = _publish(crew.address, self._rows)
        return self

    def wait(self, first: int, stop: int) -> bool:
        """Waits for tasks ``first`` to ``stop``, and says whether none of them raised."""
        return bool(_finish(self._address, self._first + first, self._first + stop))

    def __exit__(self, *_: object) -> None:
        if self._crew is not None:
            self._crew.drain(len(self._rows))
            self._crew.is_taken, self._crew, self._keep = False, None, None

    __del__ = __exit__
