"""The lives of vendor plans, twiddle tables and graphs.

Whoever needs a plan holds a reference to it: the cache, a running call, ``fft.Plan``, a graph.
When the last one goes the plan retires, and it is destroyed once its streams have caught up.
"""

from __future__ import annotations

import collections
import contextlib
import threading
import warnings
from typing import Any

from numbagpu.core import forks
from numbagpu.core.errors import CaptureError
from numbagpu.runtime.devices import Device
from numbagpu.runtime.streams.device_waits import captures_of
from numbagpu.runtime.streams.events import Event
from numbagpu.runtime.streams.stream import Stream

_MOST_STREAMS = 64


class _Usage:
    """A vendor's plan and the work that may still be using it."""

    def __init__(self, device: Device, native: Any) -> None:
        self.device = device
        self.native = native
        self.streams: set[Stream] = set()
        self.events: list[Event] = []

    def is_idle(self) -> bool:
        for stream in list(self.streams):
            with contextlib.suppress(CaptureError):  # It can be asked once its capture is over.
                self.events.append(stream.event())
                self.streams.discard(stream)
        self.events = [event for event in self.events if not event.is_done()]
        return not (self.events or self.streams)


_retired: collections.deque[_Usage] = collections.deque()
# Held from here, or the collector would finalise all that a plan in a reference cycle still uses.
_living: set[_Usage] = set()


class Plan:
    """``lock`` is held from ``move_to`` until the work is queued. It last ran on ``stream``."""

    def __init__(self, device: Device, native: Any, nbytes: int) -> None:
        self.device = device
        self.native = native
        self.nbytes = nbytes
        self.workspace_bytes: int = native.workspace_bytes
        self.lock = threading.Lock()
        self.stream: Stream | None = None
        self._usage = _Usage(device, native)
        self._living, self._retired = _living, _retired
        _living.add(self._usage)

    def move_to(self, stream: Stream) -> None:
        if stream.capture is not None:
            stream.capture.keep(self)
        else:
            if len(self._usage.streams) >= _MOST_STREAMS:
                self._usage.is_idle()  # Trades the streams for events, so that they can go.
            self._usage.streams.add(stream)
        self.stream = stream

    def address_for(self, stream: Stream) -> int:
        """Where a plan that is a table lies, for work about to be queued on ``stream``."""
        if self.stream is not stream:
            with self.lock:
                self.move_to(stream)
        address: int = self.native.address
        return address

    def __del__(self) -> None:
        self._retired.append(self._usage)
        self._living.discard(self._usage)


def destroy_retired() -> None:
    """Destroys the retired plans whose work has finished.

    The vendor may wait for the device, so only tables go while a stream there is capturing.
    """
    if forks.is_inherited():  # They are the parent's to destroy.
        return
    while _destroy_idle():  # A graph that goes may retire the plans that it held.
        pass


def _destroy_idle() -> bool:
    destroyed = False
    for _ in range(len(_retired)):
        try:
            usage = _retired.popleft()
        except IndexError:  # Another thread is doing the same.
            break
        try:
            if not usage.device.is_alive():
                continue
            with usage.device.activated(), captures_of(usage.device).held_off() as is_clear:
                if (is_clear or getattr(usage.native, "is_table", False)) and usage.is_idle():
                    usage.native.destroy()
                    destroyed = True
                else:
                    _retired.append(usage)
        except Exception as error:
            message = f"a plan could not be destroyed safely and is leaked: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
    return destroyed
