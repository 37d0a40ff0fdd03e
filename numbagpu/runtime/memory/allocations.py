"""An allocation is a piece of device memory, and the record of which streams are using it."""

from __future__ import annotations

import contextlib
from typing import Any

from numbagpu.bindings import driver
from numbagpu.core.errors import CaptureError
from numbagpu.runtime.memory.holds import holds_of
from numbagpu.runtime.streams import current_streams
from numbagpu.runtime.streams.events import Event
from numbagpu.runtime.streams.stream import Stream

# A long-lived input must not keep alive every stream that ever read it.
_MOST_READERS = 64
_MOST_SHARERS = 8


class Allocation:
    """Memory from the pool. Arrays and graphs keep it by holding a reference.

    ``sole`` is the one stream that may use it with no further ordering, if there is such a stream.

    An *exposed* allocation's address has reached code that we cannot see, so it is reused only
    after the work of every stream. A *shared* one is also in another library's hands. That library
    may use it at any time, on the ``sharers`` or on its current stream, so every call is ordered
    with those.
    """

    is_plain = True  # Whether the next two are as they start.
    is_scratch = False
    exposed = False
    is_shared = False
    sharers: tuple[Stream, ...] = ()
    is_tensor = False
    is_unwritten = False  # Whether it waits for its graph's first launch.
    base: Allocation | None = None  # The owner of its memory, if it is a part of another's graph.
    writers: tuple[Stream, ...] = ()  # These three matter only while ``sole`` is None.
    readers: tuple[Stream, ...] = ()
    ordered: tuple[Stream, ...] = ()  # The streams that already follow the writers.

    def __init__(self, address: int, nbytes: int, stream: Stream, returns: list[Any]) -> None:
        self.address = address
        self.nbytes = nbytes
        self.sole: Stream | None = stream
        self.returns = returns

    def users(self) -> tuple[Stream, ...]:
        """The streams that may have work on it, the latest last."""
        sole = self.sole
        return (sole,) if sole is not None else (*self.writers, *self.readers)

    def note_exposure(self) -> None:
        self.exposed, self.is_plain = True, False

    def record(self, stream: Stream) -> None:
        """For ``record_stream``."""
        self.note_exposure()

    def share(self, streams: list[Stream]) -> None:
        """The caller holds ``order_lock``."""
        self.note_exposure()
        self._share()
        self.is_shared = True
        sharers = (*(stream for stream in self.sharers if stream not in streams), *streams)
        self.sharers = sharers[-_MOST_SHARERS:]
        if forgotten := tuple(
            stream for stream in sharers[:-_MOST_SHARERS] if stream.capture is None
        ):
            self.writers, self.ordered = (*self.writers, *forgotten), ()

    def is_settled(self, stream: Stream) -> bool:
        """Whether a stream that is not ``sole`` needs no ordering all the same."""
        if not self.is_shared or self.is_unwritten or self.users() != (stream,):
            return False
        ordinal, handle = stream.device.ordinal, stream.handle
        for current in current_streams.found:
            if (current.handle(ordinal) or driver.LEGACY_STREAM) != handle:
                return False
        return self.sharers in ((), (stream,))

    def home_now(self) -> Stream | None:
        """The stream of its owner's work, for another library's memory."""
        return None

    def check_values(self) -> None:
        if self.is_unwritten:
            raise CaptureError(
                "an array made in a capture has no values until its graph is launched; "
                "call the graph's launch() first"
            )

    def give_to(self, stream: Stream) -> None:
        """Makes ``stream`` its only user."""
        is_sole = not (self.is_shared or self.is_unwritten)
        self.sole = stream if is_sole else None
        self.writers = self.ordered = () if is_sole else (stream,)
        self.readers = ()

    def _share(self) -> None:
        if self.sole is not None:
            self.writers = self.ordered = (self.sole,)
            self.sole = None

    def before_read(self, stream: Stream) -> None:
        self.check_values()
        with stream.device.order_lock:
            if stream is self.sole or stream in self.ordered:
                return
            self._share()
            for other in self.writers:
                stream.follow(other)
            for other in self.readers[:-_MOST_READERS]:
                stream.follow(other)
            kept = (other for other in self.readers[-_MOST_READERS:] if other is not stream)
            self.readers = (*kept, stream)
            self.ordered = (*self.ordered[-_MOST_READERS:], stream)

    def before_write(self, stream: Stream) -> None:
        with stream.device.order_lock:
            for other in self.users():
                stream.follow(other)
            self.give_to(stream)

    def after_write(self) -> None:
        """For an owner that counts the changes to its memory."""

    def events_for_reuse(self, stream: Stream) -> tuple[Event, ...]:
        """What ``stream`` must wait for before it puts this memory to another use."""
        return tuple(other.event() for other in {*self.users()} - {stream})

    def __del__(self) -> None:
        self.returns.append(self)


class ForeignAllocation(Allocation):
    """Memory of another library, whose own work on it is on the stream ``home``.

    Every use on another stream is bracketed by events, so ``home`` always follows it. That is all
    that is needed if the owner reuses its memory only after the work on ``home``.
    ``nbytes`` is how much memory ``owner`` pins.
    """

    recorded: tuple[Stream, ...] = ()  # Further streams that must finish before it is let go.
    is_held = False

    def __init__(self, owner: object, nbytes: int, home: Stream) -> None:
        self.owner = owner
        self.nbytes = nbytes
        self.home = home
        self.sole = home

    def hold(self) -> ForeignAllocation:
        """Has the owner outlive the work that is queued when this allocation is dropped."""
        if not self.is_held:
            self._holds = holds_of(self.home.device)
            self._holds.expect(self.nbytes)
            self._holds.adopted[id(self)], self.is_held = self.owner, True
        return self

    def record(self, stream: Stream) -> None:
        self.hold()
        if stream not in self.recorded:
            self.recorded = (*self.recorded, stream)

    def users(self) -> tuple[Stream, ...]:
        return (self.home,)

    def home_now(self) -> Stream:
        return self.home

    def before_read(self, stream: Stream) -> None:
        """Nothing to do but the bracket."""

    before_write = before_read

    def __del__(self) -> None:
        if self.is_held:
            # This is the last moment at which a borrowed stream is promised to exist.
            for stream in self.recorded:
                with contextlib.suppress(Exception), stream.device.activated():
                    stream.mark()
            owner = self._holds.adopted.pop(id(self))
            self._holds.hold(owner, self.nbytes, {self.home, *self.recorded})


class AwaitedAllocation(ForeignAllocation):
    """Memory that its owner may take back as soon as a call returns, so the call waits.

    JAX refuses to donate an array that we hold, and would overwrite one that we do not.
    """

    def __init__(self, owner: object, nbytes: int, home: Stream) -> None:
        super().__init__(owner, nbytes, home)
        self.sole = None

    def hold(self) -> ForeignAllocation:
        return ForeignAllocation(self.owner, self.nbytes, self.home).hold()
