"""numbagpu's record of a CUDA stream, and of the capture that it may be in."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import Any

from numbagpu.bindings import driver
from numbagpu.core import forks
from numbagpu.core.errors import CaptureError
from numbagpu.jit.numba_objects import NumbaStream, as_numba_stream
from numbagpu.runtime.devices import Device, per_device
from numbagpu.runtime.streams.current_streams import StreamSource
from numbagpu.runtime.streams.events import Event

# Keeps a slow thread from replacing a later event with an earlier one. Finalizers take it too.
_marking = threading.RLock()


class Stream:
    """An *owned* stream's Python object is held from a root, so its handle is valid at any time.

    A *borrowed* stream may be destroyed behind our back. Its handle is used only during a call
    on it, and each such call leaves an event to stand for the stream afterwards.

    A stream with a ``capture`` is being recorded into a graph. It counts as borrowed, so that
    nothing but our calls on it touches its handle. Another library may begin to capture any stream
    unannounced. Calls then get a separate ``Stream`` for it, and this one gives no events
    meanwhile.
    """

    __slots__ = (
        "__weakref__", "_last", "_numba_stream", "blocking", "borrowed",
        "capture", "device", "handle", "keeper", "lock",
    )  # fmt: skip

    current: StreamSource | None = None  # Only for a ``CurrentStream``.

    def __init__(
        self,
        device: Device,
        handle: int,
        keeper: Any,
        borrowed: bool,
        capture: Capture | None = None,
    ) -> None:
        self.device = device
        self.handle = handle
        self.keeper = keeper
        self.borrowed = borrowed
        self.capture = capture
        is_open = capture is None  # The driver answers few questions about a captured stream.
        is_legacy = handle == driver.LEGACY_STREAM
        self.blocking = is_legacy or (is_open and driver.stream_is_blocking(handle))
        self.lock = threading.Lock()  # Held while a call that uses scratch queues its work.
        self._numba_stream: Any = None
        self._last = Event(device.spare_events, handle) if borrowed and is_open else None
        if is_open:
            known = _known(device)
            with _marking:
                known.add(self)
        forks.guard(self)

    @property
    def numba_stream(self) -> Any:
        if isinstance(self.keeper, NumbaStream):
            return self.keeper
        if self._numba_stream is None:
            handle = 0 if self.handle == driver.LEGACY_STREAM else self.handle
            self._numba_stream = as_numba_stream(handle, self.keeper)
        return self._numba_stream

    def mark(self) -> None:
        """Notes how far a borrowed stream has been filled, while its handle is known to be good."""
        if self.borrowed:
            with _marking:
                if self.capture is None and not self.device.is_capturing(self.handle):
                    self._last = Event(self.device.spare_events, self.handle)

    def set_capture(self, capture: Capture | None) -> None:
        with _marking:
            self.capture = capture

    def become_default(self) -> None:
        """Once a capture is over, the arrays that remember its stream are on the default stream."""
        with _marking:
            self.handle, self.keeper, self.blocking = driver.LEGACY_STREAM, 0, True
            self.capture, self._numba_stream = None, None

    def refuse_capture(self, what: str, remedy: str = "do it before or after the capture") -> None:
        if self.capture is not None:
            raise CaptureError(f"{what} cannot be part of a graph; {remedy}")

    def disown(self) -> None:
        """From now on the stream is borrowed, though arrays that remember it still keep it."""
        with _marking:
            self._last = self.event()
            self.borrowed = True
            self.mark()  # Another thread may have queued work in between.

    def event(self) -> Event:
        """A point after all the work known to be on this stream."""
        if self.borrowed and self._last is not None:
            return self._last
        if self.device.is_capturing(self.handle):
            raise CaptureError(
                "an array was last used on a stream that is now being captured, so nothing outside "
                "the graph can follow that work; make the call in the capture, or after it"
            )
        return Event(self.device.spare_events, self.handle)

    def wait(self, event: Event) -> None:
        driver.wait_for_event(self.handle, event.handle)

    def precede(self, stream: int) -> None:
        """Orders the later work of a bare handle's stream after this one's earlier work."""
        event = self.event()
        driver.wait_for_event(stream, event.handle)

    def follow(self, other: Stream) -> None:
        """Orders this stream's later work after the other's earlier work."""
        if other.capture is not None and other.capture.stream is other:
            raise CaptureError(
                "an array made in a capture has no values until its graph is launched; "
                "to use it in that graph, pass stream=graph.stream"
            )
        # An event on the legacy stream would also wait for every other blocking stream.
        if other is not self and not (self.blocking and other is legacy_stream(self.device)):
            self.wait(other.event())


class CurrentStream(Stream):
    """Stands for whichever stream is current in PyTorch or CuPy at the time of a call."""

    def __init__(self, device: Device, current: StreamSource) -> None:
        self.device, self.current, self.borrowed, self.capture = device, current, True, None


class Capture:
    """One capture, ours or another library's. ``stream`` is the first that our calls used in it.

    In a *strict* capture, work on a stream that is not captured raises. The methods that concern
    memory are those of ``memory.captures``.
    """

    is_foreign = False
    is_pytorchs = False  # PyTorch lends the tensors made in its captures to their graphs alone.
    is_strict = True
    stream: Stream

    def __init__(self, device: Device) -> None:
        self.device = device
        self.kept: dict[int, object] = {}
        self.streams: dict[
            int, Stream
        ] = {}  # By handle, with the streams that were forked from it.
        self.kept_streams: tuple[Stream, ...] = ()  # Those whose handles stay valid.
        self.outer: dict[str, Stream] = {}  # Each library's current stream, where we replaced it.

    def stream_on(self, handle: int, stream: Any, is_kept: bool) -> Stream:
        """``is_kept`` says whether holding ``stream`` keeps the handle valid."""
        if (chosen := self.streams.get(handle)) is None:
            chosen = self.streams[handle] = Stream(self.device, handle, stream, True, self)
            vars(self).setdefault("stream", chosen)
        if is_kept and chosen not in self.kept_streams:
            chosen.keeper, self.kept_streams = stream, (*self.kept_streams, chosen)
        return chosen

    def keep(self, thing: object) -> None:
        self.kept[id(thing)] = thing

    def owns(self, allocation: Any) -> bool:
        """Whether the allocation was made in this capture."""
        raise NotImplementedError

    def note(self, stream: Stream, reads: Sequence[Any], writes: Sequence[Any]) -> None:
        """Comes before each piece of work, with its operands."""
        raise NotImplementedError

    def allocate(self, nbytes: int) -> Any:
        """An allocation that lasts as long as the graph."""
        raise NotImplementedError


@per_device
def legacy_stream(device: Device) -> Stream:
    return Stream(device, driver.LEGACY_STREAM, None, borrowed=False)


@per_device
def side_stream(device: Device) -> Stream:
    """A stream for preparations that the host waits for. It follows none of the caller's."""
    return Stream(device, driver.create_stream(), None, borrowed=False)


@per_device
def _known(device: Device) -> weakref.WeakSet[Stream]:
    return weakref.WeakSet()


def known_streams(device: Device) -> set[Stream]:
    """The default stream, and all others that numbagpu has met outside captures and still knows."""
    legacy, known = legacy_stream(device), _known(device)
    with _marking:
        return {legacy, *known}
