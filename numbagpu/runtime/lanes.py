"""A lane is numbagpu's record of one CUDA stream."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numbagpu.bindings import driver
from numbagpu.core import forks
from numbagpu.core.errors import CaptureError
from numbagpu.jit.numba_objects import NumbaStream, as_numba_stream

if TYPE_CHECKING:
    from numbagpu.runtime.capture import Capture
    from numbagpu.runtime.current_streams import CurrentStream
    from numbagpu.runtime.devices import Device

# Keeps a slow thread from replacing a later fence with an earlier one. Finalizers take it too.
_marking = threading.RLock()


class _Heir:
    """Recycles an event when the fence that holds it is really gone."""

    def __init__(self, spare: list[int], event: int) -> None:
        self._spare, self._event = spare, event

    def __del__(self) -> None:
        self._spare.append(self._event)


class Fence:
    """A point in a stream's work. Its event is recycled when the fence is dropped."""

    __slots__ = ("_heir", "_spare", "event")
    _is_in_cycle = staticmethod(gc.is_finalized)  # Only the collector says so before ``__del__``.

    def __init__(
        self, spare: list[int], stream: int, record: Callable[[int, int], None] | None = None
    ) -> None:
        try:
            self.event = spare.pop()
        except IndexError:
            self.event = driver.create_event()
        self._spare = spare
        (record or driver.record_event)(self.event, stream)

    def is_done(self) -> bool:
        return driver.event_is_done(self.event)

    def __del__(self) -> None:
        if not hasattr(self, "_spare"):
            return
        if self._is_in_cycle(self):  # A block or buffer of that cycle takes it along to its pool.
            self._heir = _Heir(self._spare, self.event)
        else:
            self._spare.append(self.event)


class Lane:
    """An *owned* lane's stream object is held from a root, so its handle is valid at any time.

    A *borrowed* stream may be destroyed behind our back. Its handle is used only during a call
    on it, and each such call leaves a fence to stand for the stream afterwards.

    A lane with a ``capture`` is being recorded into a graph. It counts as borrowed, so that nothing
    but our calls on it touches its handle. Another library may begin to capture any lane's stream
    unannounced. Calls then get a separate lane for it, and this one gives no fences meanwhile.
    """

    __slots__ = (
        "__weakref__", "_last", "_numba_stream", "blocking", "borrowed",
        "capture", "device", "handle", "keeper", "lock",
    )  # fmt: skip

    current: CurrentStream | None = None  # Only for a ``CurrentLane``.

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
        self._last = Fence(device.spare_events, handle) if borrowed and is_open else None
        if is_open:
            device.captures.note_lane(self)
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
                    self._last = Fence(self.device.spare_events, self.handle)

    def set_capture(self, capture: Capture | None) -> None:
        with _marking:
            self.capture = capture

    def become_default(self) -> None:
        """Once a capture is over, the arrays that remember its lane are on the default stream."""
        with _marking:
            self.handle, self.keeper, self.blocking = driver.LEGACY_STREAM, 0, True
            self.capture, self._numba_stream = None, None

    def refuse_capture(self, what: str, remedy: str = "do it before or after the capture") -> None:
        if self.capture is not None:
            raise CaptureError(f"{what} cannot be part of a graph; {remedy}")

    def disown(self) -> None:
        """From now on the stream is borrowed, though arrays that remember it still keep it."""
        with _marking:
            self._last = self.fence()
            self.borrowed = True
            self.mark()  # Another thread may have queued work in between.

    def fence(self) -> Fence:
        """A point after all the work known to be on this stream."""
        if self.borrowed and self._last is not None:
            return self._last
        if self.device.is_capturing(self.handle):
            raise CaptureError(
                "an array was last used on a stream that is now being captured, so nothing outside "
                "the graph can follow that work; make the call in the capture, or after it"
            )
        return Fence(self.device.spare_events, self.handle)

    def wait(self, fence: Fence) -> None:
        driver.wait_for_event(self.handle, fence.event)

    def precede(self, stream: int) -> None:
        """Orders the later work of a stream that has no lane after this one's earlier work."""
        fence = self.fence()
        driver.wait_for_event(stream, fence.event)

    def follow(self, other: Lane) -> None:
        """Orders this stream's later work after the other's earlier work."""
        if other.capture is not None and other.capture.lane is other:
            raise CaptureError(
                "an array made in a capture has no values until its graph is launched; "
                "to use it in that graph, pass stream=graph.stream"
            )
        # An event on the legacy stream would also wait for every other blocking stream.
        if other is not self and not (self.blocking and other is self.device.legacy):
            self.wait(other.fence())


class CurrentLane(Lane):
    """Stands for whichever stream is current in PyTorch or CuPy at the time of a call."""

    def __init__(self, device: Device, current: CurrentStream) -> None:
        self.device, self.current, self.borrowed, self.capture = device, current, True, None
