"""Tells someone who is watching why a first call is slow.

Compilations that follow each other closely form a burst. Once a burst has taken two seconds, one
line goes to stderr. A timer prints it, since a single compilation can take ten times as long.

Numba's compiler leaves reference cycles that hold its callers' frames, and so their arrays. The
collector rests during a compilation, which keeps those cycles young and cheap to collect after it.
"""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

from numbagpu.core import forks
from numbagpu.jit.cache import disk_cache

PATIENCE_SECONDS = 2.0
BURST_GAP_SECONDS = 10.0


class _Bursts:
    """Compilations may nest, and overlap on several threads. Their time is counted once."""

    def __init__(self) -> None:
        self.count = 0
        self._lock = threading.Lock()
        self._active = 0
        self._spent = 0.0
        self._changed = -BURST_GAP_SECONDS  # When compiling last began or ended.
        self._is_told = self.was_collecting = False
        self._timer: threading.Timer | None = None

    def begin(self, line: str) -> None:
        with self._lock:
            self._active += 1
            if self._active > 1:
                return
            self.was_collecting = gc.isenabled()
            gc.disable()
            now = time.monotonic()
            if now - self._changed >= BURST_GAP_SECONDS:
                self._spent, self._is_told = 0.0, False
            self._changed = now
            if not self._is_told and _is_wanted():
                self._timer = threading.Timer(PATIENCE_SECONDS - self._spent, self._tell, (line,))
                self._timer.daemon = True
                with contextlib.suppress(RuntimeError):  # At exit, no thread can start.
                    self._timer.start()

    def end(self) -> None:
        with self._lock:
            self._active -= 1
            if self._active:
                return
            now = time.monotonic()
            self._spent += now - self._changed
            self._changed = now
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None
            if not self.was_collecting:
                return
            self.was_collecting = False
            gc.enable()
        gc.collect(1)  # Enabling it may already have moved them on by a generation.

    def _tell(self, line: str) -> None:
        with self._lock:
            was_told, self._is_told = self._is_told, True
        if not was_told:
            with contextlib.suppress(OSError, ValueError):  # The terminal has gone.
                _writers[-1](line)


def _is_wanted() -> bool:
    if os.environ.get("NUMBAGPU_QUIET", "0") not in ("", "0"):
        return False
    try:
        return type(sys.stderr).__module__.startswith("ipykernel.") or sys.stderr.isatty()
    except (AttributeError, OSError, ValueError):  # It is None, or closed.
        return False


def _start_afresh() -> None:
    global _bursts
    if _bursts.was_collecting:  # The thread that would have turned it on again is gone.
        gc.enable()
    _bursts = _Bursts()


_bursts = _Bursts()
_writers: list[Callable[[str], object]] = [lambda line: print(line, file=sys.stderr, flush=True)]
forks.in_child(_start_afresh)  # Another thread may have held the lock.


@contextlib.contextmanager
def compiling(what: str, *, is_kept: bool = True) -> Iterator[None]:
    """Goes around a compilation. ``is_kept`` promises that the result goes to the disk cache."""
    _bursts.count += 1
    with waiting(what, is_kept=is_kept):
        yield


@contextlib.contextmanager
def waiting(what: str, *, is_kept: bool = True) -> Iterator[None]:
    """As ``compiling``, for work that another process may do."""
    line = f"numbagpu: compiling {what}"
    if is_kept:
        line += f", to be kept in {disk_cache.directory()}; `numbagpu warmup` does this ahead"
    bursts = _bursts
    bursts.begin(line)
    try:
        yield
    finally:
        bursts.end()


def family_of(module: str) -> str:
    """The subpackage that a module lies in."""
    return module.removeprefix("numbagpu.").partition(".")[0]


def compilations() -> int:
    """How many this process has begun."""
    return _bursts.count


@contextlib.contextmanager
def redirected(write: Callable[[str], object]) -> Iterator[None]:
    """Gives the line to ``write``, for a command that has a progress bar on the terminal."""
    _writers.append(write)
    try:
        yield
    finally:
        _writers.remove(write)
