"""Orders a call's work against other streams' use of the same memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from numbagpu.bindings import driver
from numbagpu.runtime import current_streams
from numbagpu.runtime.blocks import AwaitedBlock, Block
from numbagpu.runtime.devices import Device
from numbagpu.runtime.lanes import Lane
from numbagpu.runtime.operands import Operand
from numbagpu.runtime.streams import current_lane, revalidated


def running(lanes: Iterable[Lane], device: Device) -> set[Lane]:
    """Where other libraries' work on these lanes runs now. In a capture, none does."""
    found: set[Lane] = set()
    for lane in lanes:
        now = lane if lane is device.legacy else revalidated(lane)
        if now.capture is not None:
            found.update(now.capture.outer.values())
        else:
            found.add(now)
    return found


def current_lanes(device: Device) -> list[Lane]:
    return [current_lane(current, device) for current in current_streams.loaded()]


def sharers_of(blocks: Iterable[Block], device: Device) -> set[Lane]:
    """The streams on which other libraries may be using these blocks."""
    shared = [block for block in blocks if block.is_shared]
    if not shared:
        return set()
    return running({*current_lanes(device), *(k for b in shared for k in b.sharers)}, device)


def lead(lane: Lane, sharer: Lane) -> None:
    """Orders a sharer's later work after the lane's earlier work."""
    # The driver orders these, and an event there would hold up every blocking stream.
    if not (lane.blocking and sharer is lane.device.legacy):
        sharer.follow(lane)


class Ordered:
    """The work is queued within a ``with`` block. Other libraries' streams bracket it."""

    __slots__ = ("_homes", "_lane", "_reads", "_sharers", "_writes")

    def __init__(self, lane: Lane, reads: Iterable[Block], writes: Iterable[Block]) -> None:
        self._lane = lane
        self._reads = [block for block in reads if block.sole is not lane]
        self._writes = [block for block in writes if block.sole is not lane]
        self._homes: Iterable[Lane] = ()
        self._sharers: Iterable[Lane] = ()

    def __enter__(self) -> None:
        lane, blocks = self._lane, self._reads + self._writes
        if not blocks:
            return
        for block in self._reads:
            block.before_read(lane)
        homes = {home for block in blocks if (home := block.home_now()) and home is not lane}
        for block in self._writes:
            block.before_write(lane)
        if homes:
            self._homes = homes = running(homes, lane.device) - {lane}
        self._sharers = sharers = sharers_of(blocks, lane.device) - homes - {lane}
        for other in (*homes, *sharers):
            other.mark()
            lane.follow(other)

    def __exit__(self, *_: object) -> None:
        lane = self._lane
        lane.mark()
        for home in self._homes:
            home.follow(lane)
            home.mark()
        for sharer in self._sharers:
            lead(lane, sharer)
        for block in self._writes:
            block.after_write()
        if AwaitedBlock in map(type, self._reads):
            fence = lane.fence()
            driver.synchronize_event(fence.event)


def ordering(lane: Lane, reads: Sequence[Operand], writes: Sequence[Operand]) -> Ordered:
    """A graph's operands are only noted here, and are ordered at each launch."""
    if lane.capture is None:
        return Ordered(lane, [x._block for x in reads], [x._block for x in writes])
    lane.capture.note(lane, reads, writes)
    return Ordered(lane, (), ())
