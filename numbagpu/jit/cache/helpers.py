"""Helper processes, since Numba compiles one function at a time in each process.

A helper is a new interpreter that unpickles functions from a pipe and calls them. Unlike a worker
of ``multiprocessing``, it never imports ``__main__``, inherits no lock or CUDA context, and can be
started by a daemon. It lasts no longer than its ``with`` block, or than its parent.
"""

from __future__ import annotations

import collections
import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from numbagpu.core.cores import usable_cores

MOST_PROCESSES = 12  # More would each spend longer importing than compiling.
_BYTES_A_PROCESS = 1 << 30  # A helper takes a third of this, which leaves the caller the rest.
_CGROUP = Path("/sys/fs/cgroup")
_READY = b"numbagpu helper is ready\n"
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import _serve; _serve()"
# A helper starts no helpers, and no threads for linear algebra that it will not do.
_VARIABLES = {"NUMBAGPU_COMPILE_JOBS": "1", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}

is_helper = False


def process_count() -> int:
    """How many processes should compile at once, this one included."""
    chosen = os.environ.get("NUMBAGPU_COMPILE_JOBS", "")
    if chosen.isdecimal():
        return max(int(chosen), 1)
    count = min(usable_cores(), MOST_PROCESSES)
    # A container sees all the host's cores and memory. Its own limits are "max" if it has none.
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, (_CGROUP / "cpu.max").read_text().split())
        count = min(count, quota // period)
    with contextlib.suppress(OSError, ValueError):
        count = min(count, int((_CGROUP / "memory.max").read_text()) // _BYTES_A_PROCESS)
    return max(count, 1)


class Helpers:
    """Up to ``count`` processes, which take the tasks in order. Tasks and results must pickle.

    The caller may ``take`` tasks too, and must take any that are left after ``results``: there is
    no helper where Python is embedded in another program, or where the system refuses a process.
    """

    def __init__(self, tasks: Sequence[Callable[[], Any]], count: int) -> None:
        self._tasks = tasks
        self._waiting = collections.deque(range(len(tasks)))
        self._count = min(count, len(tasks)) if _has_interpreter() else 0
        self._results: queue.SimpleQueue[tuple[int, Any] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._processes: dict[subprocess.Popen[bytes], int | None] = {}  # With each one's task.
        self._lock = threading.Lock()

    def __enter__(self) -> Helpers:
        try:
            with contextlib.suppress(RuntimeError):  # At exit, no thread can start.
                for _ in range(self._count):
                    thread = threading.Thread(target=self._supervise, daemon=True)
                    thread.start()
                    self._threads.append(thread)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop(lambda task: True)
        for thread in self._threads:
            thread.join(1)  # A pipe stays open if another thread has forked meanwhile.

    def take(self) -> int | None:
        """The index of the next task, which is now the caller's; None if there is none."""
        with self._lock:
            return self._waiting.popleft() if self._waiting else None

    def cancel_waiting(self) -> None:
        """Only the tasks that have begun will have results."""
        self._stop(lambda task: task is None)

    def results(self, patience: float | None = None) -> Iterator[tuple[int, Any]]:
        """Each finished task's index and result, which is None if it raised or its helper died.

        It gives up after waiting ``patience`` seconds for one.
        """
        with contextlib.suppress(queue.Empty):
            for _ in self._threads:
                while result := self._results.get(timeout=patience):
                    yield result

    def _stop(self, is_chosen: Callable[[int | None], bool]) -> None:
        with self._lock:
            self._waiting.clear()
            for process, task in self._processes.items():
                if is_chosen(task):
                    process.kill()

    def _supervise(self) -> None:
        """Keeps one helper going. Another replaces it only if it died of a task."""
        try:
            with contextlib.suppress(OSError):
                while (process := self._start()) is not None:
                    with contextlib.suppress(BrokenPipeError), process:
                        try:
                            if _READY not in process.stdout:  # type: ignore[operator]
                                return
                            self._feed(process)
                        finally:
                            process.kill()
        finally:
            self._results.put(None)

    def _start(self) -> subprocess.Popen[bytes] | None:
        paths = [path for path in sys.path if isinstance(path, str)]
        with self._lock:
            if not self._waiting:
                return None
            process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(os.getpid()), *paths],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | _VARIABLES,
            )
            self._processes[process] = None
        return process

    def _feed(self, process: Any) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    return
                index = self._processes[process] = self._waiting.popleft()
            try:
                process.stdin.write(pickle.dumps(self._tasks[index]))
                process.stdin.flush()
                self._results.put((index, pickle.load(process.stdout)))
            except Exception:  # Pickling raises many types.
                self._results.put((index, None))
                return


def _has_interpreter() -> bool:
    """In a frozen or embedding program, ``sys.executable`` would start that program again."""
    is_python = os.path.basename(sys.executable or "").lower().startswith("python")
    return is_python and not getattr(sys, "frozen", False)


def _serve() -> None:
    global is_helper
    is_helper = True
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Or Ctrl-C would wait for LLVM.
    if sys.platform != "win32":  # There the end of the pipe does this, once the task is done.
        threading.Thread(target=_die_with, args=(int(sys.argv[1]),), daemon=True).start()
    with open(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # What a task prints must not mix with its result.
        reply = b"\n" + _READY  # Whatever the interpreter's start-up printed.
        while True:
            replies.write(reply)
            replies.flush()
            reply = pickle.dumps(pickle.load(sys.stdin.buffer)())


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)
