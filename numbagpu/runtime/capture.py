"""One capture of a stream, ours or another library's, and all that our calls in it use."""

from __future__ import annotations

import collections
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from numbagpu.bindings import driver, graphs
from numbagpu.core.errors import CaptureError
from numbagpu.runtime import current_streams
from numbagpu.runtime.blocks import Block, ForeignBlock
from numbagpu.runtime.device_waits import wait_for_lanes
from numbagpu.runtime.devices import Device
from numbagpu.runtime.lanes import Fence, Lane
from numbagpu.runtime.operands import Operand, check_device

_MOST_WASTE = 4  # A dropped block serves a request of at least this fraction of its size.
_joining = threading.Lock()
_NOWHERE: Any = collections.deque(maxlen=0)


class Capture:
    """``lane`` is that of the first stream that our calls used in it.

    Memory for results and scratch is taken on the device's side stream, so the graph has no
    allocation nodes. What is dropped during the capture serves later calls of the same graph.
    In a *strict* capture, work on a stream that is not captured raises.
    """

    is_foreign = False
    is_pytorchs = False  # PyTorch lends the tensors made in its captures to their graphs alone.
    is_strict = True
    lane: Lane

    def __init__(self, device: Device) -> None:
        self.device = device
        self.kept: dict[int, object] = {}
        self.lanes: dict[int, Lane] = {}  # By handle, with the streams that were forked from it.
        self.kept_lanes: tuple[Lane, ...] = ()  # Those whose handles stay valid.
        self.outer: dict[str, Lane] = {}  # Each library's current stream, where we replaced it.
        self._latest: Lane | None = None
        self._lent: weakref.WeakSet[Block] = weakref.WeakSet()
        self._dropped: list[Block] = []

    def lane_on(self, handle: int, stream: Any, is_kept: bool) -> Lane:
        """``is_kept`` says whether holding ``stream`` keeps the handle valid."""
        if (lane := self.lanes.get(handle)) is None:
            lane = self.lanes[handle] = Lane(self.device, handle, stream, True, self)
            vars(self).setdefault("lane", lane)
        if is_kept and lane not in self.kept_lanes:
            lane.keeper, self.kept_lanes = stream, (*self.kept_lanes, lane)
        return lane

    def keep(self, thing: object) -> None:
        self.kept[id(thing)] = thing

    def owns(self, block: Block) -> bool:
        return not isinstance(block, ForeignBlock) and block.returns is self._dropped

    def note(self, lane: Lane, reads: Sequence[Operand], writes: Sequence[Operand]) -> None:
        """Comes before each piece of work. Ours are kept in order, even on forked streams."""
        for operands, is_written in (reads, False), (writes, True):
            for x in operands:
                check_device(x._layout, self.device)
                if x._block.nbytes:
                    self._refuse_unfinished(x._block)
                    self._note(lane, x, is_written)
        latest, self._latest = self._latest, lane
        if latest is not None and latest is not lane:
            lane.wait(Fence(self.device.spare_events, latest.handle))

    def _note(self, lane: Lane, x: Operand, is_written: bool) -> None:
        raise NotImplementedError

    def _refuse_unfinished(self, block: Block) -> None:
        if not isinstance(block, ForeignBlock):
            for user in block.users():
                if user.capture not in (None, self) and user.capture.lane is user:
                    raise CaptureError(
                        "the array belongs to another graph's capture; let that end first"
                    )

    def allocate(self, nbytes: int) -> Block:
        spare = [
            b for b in self._dropped if b.is_plain and nbytes <= b.nbytes <= _MOST_WASTE * nbytes
        ]
        dropped = min(spare, key=lambda block: block.nbytes, default=None)
        if dropped is not None:
            self._dropped.remove(dropped)
        block = self._lend(nbytes, dropped)
        self._lent.add(block)
        return block

    def _lend(self, nbytes: int, dropped: Block | None) -> Block:
        """A block that returns to ``_dropped``, over the memory of ``dropped`` or new memory."""
        raise NotImplementedError


class ForeignCapture(Capture):
    """One that another library began. We see neither its end nor its launches.

    So the graph itself keeps what our calls use, and their arrays count as shared from then on.
    It is taken to be PyTorch's if that is the one library whose current stream is in it.
    """

    is_foreign = True

    def __init__(self, device: Device, graph: int) -> None:
        super().__init__(device)
        currents = current_streams.loaded()
        libraries = [c.library for c in currents if device.is_capturing(c.handle(device.ordinal))]
        self.is_pytorchs = libraries == ["torch"]
        device.holds.expect(0)
        self._lifetime = graphs.Lifetime(graph)
        device.holds.add(self)

    def _note(self, lane: Lane, x: Operand, is_written: bool) -> None:
        block = x._block
        if is_written:
            block.after_write()
        if id(block) in self.kept or (block.is_tensor and self.is_pytorchs):
            return
        if not self.owns(block):
            if not is_written:
                block.check_values()
            wait_for_lanes(list(block.users()))  # Its launches cannot be made to follow them.
            self.keep(block)
        is_plain = block.is_plain and self.owns(block)
        with self.device.order_lock:
            block.share([lane] if lane in self.kept_lanes else [])
        block.is_plain, block.is_unwritten = is_plain, False  # The graph may still reuse it.

    def _lend(self, nbytes: int, dropped: Block | None) -> Block:
        side = self.device.side
        base = dropped and dropped.base
        if base is None:
            base = self.device.pool.allocate(nbytes, side)
            base.note_exposure()
            self.keep(base)
            driver.synchronize_stream(side.handle)
        block = Block(base.address, base.nbytes, side, self._dropped)
        block.base = base
        return block

    def release(self) -> bool:
        """Lets go of everything, if the graph is gone."""
        if not self._lifetime.is_over():
            return False
        for block in list(self._lent):
            block.returns = _NOWHERE
        self._dropped.clear()
        self.kept.clear()
        self.kept_lanes = ()
        return True


def capture_on(handle: int, device: Device) -> Capture:
    """The capture that a stream is in. The driver has said that there is one."""
    with _joining, device.activated():
        number, graph = graphs.capture_of(handle)
        capture = device.captures.by_id.get(number)
        if capture is None:
            capture = device.captures.by_id[number] = ForeignCapture(device, graph)
        return capture
