"""Orders a call's work against other streams' use of the same memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from numbagpu.bindings import driver
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.stream_choice import current_stream, revalidated
from numbagpu.runtime.memory.allocations import Allocation, AwaitedAllocation
from numbagpu.runtime.memory.operands import Operand
from numbagpu.runtime.streams import current_streams
from numbagpu.runtime.streams.stream import Stream, legacy_stream


def running(streams: Iterable[Stream], device: Device) -> set[Stream]:
    """Where other libraries' work on these streams runs now. In a capture, none does."""
    found: set[Stream] = set()
    for stream in streams:
        now = stream if stream is legacy_stream(device) else revalidated(stream)
        if now.capture is not None:
            found.update(now.capture.outer.values())
        else:
            found.add(now)
    return found


def library_streams(device: Device) -> list[Stream]:
    return [current_stream(current, device) for current in current_streams.loaded()]


def sharers_of(allocations: Iterable[Allocation], device: Device) -> set[Stream]:
    """The streams on which other libraries may be using these allocations."""
    shared = [allocation for allocation in allocations if allocation.is_shared]
    if not shared:
        return set()
    return running({*library_streams(device), *(k for b in shared for k in b.sharers)}, device)


def lead(stream: Stream, sharer: Stream) -> None:
    """Orders a sharer's later work after the stream's earlier work."""
    # The driver orders these, and an event there would hold up every blocking stream.
    if not (stream.blocking and sharer is legacy_stream(stream.device)):
        sharer.follow(stream)


class Ordered:
    """The work is queued within a ``with`` block. Other libraries' streams bracket it."""

    __slots__ = ("_homes", "_reads", "_sharers", "_stream", "_writes")

    def __init__(
        self, stream: Stream, reads: Iterable[Allocation], writes: Iterable[Allocation]
    ) -> None:
        self._stream = stream
        self._reads = [allocation for allocation in reads if allocation.sole is not stream]
        self._writes = [allocation for allocation in writes if allocation.sole is not stream]
        self._homes: Iterable[Stream] = ()
        self._sharers: Iterable[Stream] = ()

    def __enter__(self) -> None:
        stream, allocations = self._stream, self._reads + self._writes
        if not allocations:
            return
        for allocation in self._reads:
            allocation.before_read(stream)
        homes = {
            home
            for allocation in allocations
            if (home := allocation.home_now()) and home is not stream
        }
        for allocation in self._writes:
            allocation.before_write(stream)
        if homes:
            self._homes = homes = running(homes, stream.device) - {stream}
        self._sharers = sharers = sharers_of(allocations, stream.device) - homes - {stream}
        for other in (*homes, *sharers):
            other.mark()
            stream.follow(other)

    def __exit__(self, *_: object) -> None:
        stream = self._stream
        stream.mark()
        for home in self._homes:
            home.follow(stream)
            home.mark()
        for sharer in self._sharers:
            lead(stream, sharer)
        for allocation in self._writes:
            allocation.after_write()
        if AwaitedAllocation in map(type, self._reads):
            event = stream.event()
            driver.synchronize_event(event.handle)


def ordering(stream: Stream, reads: Sequence[Operand], writes: Sequence[Operand]) -> Ordered:
    """A graph's operands are only noted here, and are ordered at each launch."""
    if stream.capture is None:
        return Ordered(stream, [x._allocation for x in reads], [x._allocation for x in writes])
    stream.capture.note(stream, reads, writes)
    return Ordered(stream, (), ())
