"""Keeps waits for a whole device apart from captures, which they would ruin."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterable, Iterator

from numbagpu.bindings import driver
from numbagpu.core.errors import CaptureError
from numbagpu.runtime.devices import Device, per_device
from numbagpu.runtime.streams import current_streams
from numbagpu.runtime.streams.stream import Capture, Stream, known_streams

_POLL_SECONDS = 0.1


class _Wait:
    """A wait for the device that is under way, or the like."""


class Captures:
    """``by_id`` has the captures that our calls have been part of, by the driver's id."""

    def __init__(self, device: Device) -> None:
        self.by_id: weakref.WeakValueDictionary[int, Capture] = weakref.WeakValueDictionary()
        self._device = device
        # With their threads. Weak, so that a Ctrl-C cannot leave one here for good.
        self._waits: weakref.WeakKeyDictionary[_Wait, int] = weakref.WeakKeyDictionary()
        self._wanted: set[Stream] = set()  # Our own, from before they begin.
        self._threads: dict[Stream, int] = {}  # Those that have begun, and who began each.
        self._lock = threading.RLock()  # Unlike the condition's, its methods outlast a Ctrl-C.
        self._changed = threading.Condition(self._lock)

    def begin(self, stream: Stream) -> None:
        with self._lock:
            self._wanted.add(stream)
            thread = threading.get_ident()
            # In a capture already, whoever is waiting is waiting for this thread.
            while not self.is_own() and {*self._waits.values()} - {thread}:
                self._changed.wait(_POLL_SECONDS)
            self._threads[stream] = thread

    def end(self, stream: Stream) -> None:
        """It may be repeated."""
        with self._lock:
            self._wanted.discard(stream)
            self._threads.pop(stream, None)
            self._changed.notify_all()

    def is_own(self) -> bool:
        """Whether this thread is in a capture that numbagpu began."""
        with self._lock:
            return threading.get_ident() in self._threads.values()

    def sees_foreign(self) -> bool:
        """Whether another library is capturing.

        The driver has no harmless way to ask that of a whole device. So this misses a non-blocking
        stream that another thread captures, unless we have met it or it is PyTorch's usual one.
        """
        device = self._device
        with self._lock:  # Holding these keeps their handles valid while they are asked about.
            streams = [stream for stream in known_streams(device) if not stream.borrowed]
            streams += [
                stream for each in list(self.by_id.values()) for stream in each.kept_streams
            ]
            own = {stream.handle for stream in self._wanted}
        candidates = current_streams.capture_candidates(device.ordinal)
        return any(map(device.is_capturing, {*candidates, *(x.handle for x in streams)} - own))

    @contextlib.contextmanager
    def held_off(self) -> Iterator[bool]:
        """Says whether no stream is capturing. If so, none of ours begins to within the block."""
        wait = _Wait()
        with self._lock:
            if is_clear := not (self._wanted or self.sees_foreign()):
                self._waits[wait] = threading.get_ident()
        try:
            yield is_clear
        finally:
            with self._lock:
                self._waits.pop(wait, None)
                self._changed.notify_all()

    def wait_for_device(self) -> None:
        """During a capture, for every other stream that is blocking or that numbagpu has met."""
        with self.held_off() as is_clear:
            if is_clear:
                driver.synchronize_context()
                return
        wait_for_streams(known_streams(self._device))


captures_of = per_device(Captures)


def wait_for_streams(streams: Iterable[Stream]) -> None:
    """Blocks until their work is done, but for those that are being captured."""
    events = []
    for stream in streams:
        with contextlib.suppress(CaptureError):
            events.append(stream.event())
    for event in events:
        driver.synchronize_event(event.handle)
