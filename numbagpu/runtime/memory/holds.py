"""Keeps memory alive until work that nobody waits for has finished, and no longer.

That is the memory of libraries whose allocators know nothing of streams, and all that another
library's graph uses. A thread lets go of it, since the caller may never call us again.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import queue
import threading
import time
from collections.abc import Iterable
from typing import Protocol

from numbagpu.bindings import driver
from numbagpu.core import forks
from numbagpu.core.errors import CaptureError, Error
from numbagpu.runtime.devices import Device, per_device
from numbagpu.runtime.streams.events import Event
from numbagpu.runtime.streams.stream import Stream

# A caller who keeps adding looks for what has finished, at whichever of these comes first.
_BATCH_OPERANDS = 64
_BATCH_BYTES = 16 << 20
_FEW_OWNERS = 3  # One call's operands, however large, are no reason to wait.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.25  # In seconds.


class Held(Protocol):
    def release(self) -> bool:
        """Lets go if the device has finished, and says whether it had."""


class _Hold:
    """``owner`` pins ``nbytes``, until the work now on ``streams`` is done."""

    def __init__(self, owner: object, nbytes: int, streams: Iterable[Stream]) -> None:
        self.owner, self.nbytes = owner, nbytes
        self.events: list[Event] = []
        self._streams = list(streams)

    def place_events(self) -> None:
        with contextlib.suppress(CaptureError):  # That stream can be asked after its capture.
            while self._streams:
                self.events.append(self._streams[-1].event())
                self._streams.pop()

    def release(self) -> bool:
        self.place_events()
        if self._streams or not all(event.is_done() for event in self.events):
            return False
        self.owner = None
        return True


class Holds:
    def __init__(self, device: Device) -> None:
        # By allocation id. Held from here, or the collector would finalise an owner with its array.
        self.adopted: dict[int, object] = {}
        self._device = device
        self._held: collections.deque[Held] = collections.deque()
        self._new_bytes = self._new_operands = 0
        self._most_bytes = driver.device_memory(device.ordinal) // 4
        self._lock = threading.RLock()  # An owner's finalizer may call numbagpu.
        self._thread: threading.Thread | None = None
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()  # Finalizers may put to it.
        self._is_woken = self._is_stopped = False

    def expect(self, nbytes: int) -> None:
        """Comes before each ``hold`` or ``add``, which a finalizer may then make.

        A host far ahead of the device could pin all of its memory in temporaries, so beyond a
        budget this waits for the oldest.
        """
        if self._thread is None:
            self._start()
        self._new_bytes += nbytes
        self._new_operands += 1
        if self._new_bytes < _BATCH_BYTES and self._new_operands < _BATCH_OPERANDS:
            return
        self._new_bytes = self._new_operands = 0
        with self._device.activated():
            holds = [each for each in self._held.copy() if isinstance(each, _Hold)]
            sizes = {id(each.owner): each.nbytes for each in holds}  # An owner counts once.
            if len(sizes) > _FEW_OWNERS and sum(sizes.values()) > self._most_bytes:
                for event in holds[0].events:
                    driver.synchronize_event(event.handle)
            self.release_finished(most_busy=8)

    def hold(self, owner: object, nbytes: int, streams: Iterable[Stream]) -> None:
        """Keeps ``owner`` until the work that is now on these streams is done."""
        hold = _Hold(owner, nbytes, streams)
        with contextlib.suppress(Exception), self._device.activated():
            hold.place_events()
        self.add(hold)

    def add(self, held: Held) -> None:
        self._held.append(held)
        if not self._is_woken:
            self._is_woken = True
            self._wakes.put(None)

    def release_finished(self, most_busy: float = float("inf")) -> None:
        """Goes from the oldest until it has met ``most_busy`` unfinished. The device is active."""
        if not self._held and self._thread is None:
            return
        busy: list[Held] = []
        with self._lock:
            try:
                while self._held and len(busy) < most_busy:
                    busy.append(self._held.popleft())
                    if busy[-1].release():
                        busy.pop()
            finally:
                self._held.extendleft(reversed(busy))

    def _start(self) -> None:
        with self._lock, contextlib.suppress(RuntimeError):  # At exit, no thread can start.
            if self._thread is None:
                self._thread = threading.Thread(target=self._watch, name="numbagpu-holds")
                self._thread.daemon = True
                self._thread.start()
                atexit.register(self._stop)

    def _stop(self) -> None:
        """The thread must not be inside the driver while that unloads."""
        if not forks.is_inherited():
            with self._lock:
                self._is_stopped = True

    def _watch(self) -> None:
        pause = _SHORTEST_PAUSE
        while True:
            try:
                self._wakes.get(timeout=pause if self._held else None)
                time.sleep(pause := _SHORTEST_PAUSE)
            except queue.Empty:
                pause = min(2 * pause, _LONGEST_PAUSE)
            self._is_woken = False
            with self._lock, contextlib.suppress(Error):  # The caller's next wait reports it.
                if self._is_stopped or not self._device.is_alive():
                    return
                with self._device.activated():
                    self.release_finished()


holds_of = per_device(Holds)
