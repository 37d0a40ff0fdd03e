"""The memory that our calls use in a capture, whether we began it or another library did."""

from __future__ import annotations

import collections
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from numbagpu.bindings import driver, graphs
from numbagpu.core.errors import CaptureError
from numbagpu.runtime.devices import Device
from numbagpu.runtime.memory.allocations import Allocation, ForeignAllocation
from numbagpu.runtime.memory.device_memory import pool_of
from numbagpu.runtime.memory.holds import holds_of
from numbagpu.runtime.memory.operands import Operand, check_device
from numbagpu.runtime.streams import current_streams
from numbagpu.runtime.streams.device_waits import captures_of, wait_for_streams
from numbagpu.runtime.streams.events import Event
from numbagpu.runtime.streams.stream import Capture, Stream, side_stream

_MOST_WASTE = 4  # A dropped allocation serves a request of at least this fraction of its size.
_joining = threading.Lock()
_NOWHERE: Any = collections.deque(maxlen=0)


class AllocatingCapture(Capture):
    """Takes results and scratch on the device's side stream, so the graph has no allocation nodes.

    What is dropped during the capture serves later calls of the same graph.
    """

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._latest: Stream | None = None
        self._lent: weakref.WeakSet[Allocation] = weakref.WeakSet()
        self._dropped: list[Allocation] = []

    def owns(self, allocation: Allocation) -> bool:
        return not isinstance(allocation, ForeignAllocation) and allocation.returns is self._dropped

    def note(self, stream: Stream, reads: Sequence[Operand], writes: Sequence[Operand]) -> None:
        """Comes before each piece of work. Ours are kept in order, even on forked streams."""
        for operands, is_written in (reads, False), (writes, True):
            for x in operands:
                check_device(x._layout, self.device)
                if x._allocation.nbytes:
                    self._refuse_unfinished(x._allocation)
                    self._note(stream, x, is_written)
        latest, self._latest = self._latest, stream
        if latest is not None and latest is not stream:
            stream.wait(Event(self.device.spare_events, latest.handle))

    def _note(self, stream: Stream, x: Operand, is_written: bool) -> None:
        raise NotImplementedError

    def _refuse_unfinished(self, allocation: Allocation) -> None:
        if not isinstance(allocation, ForeignAllocation):
            for user in allocation.users():
                if user.capture not in (None, self) and user.capture.stream is user:
                    raise CaptureError(
                        "the array belongs to another graph's capture; let that end first"
                    )

    def allocate(self, nbytes: int) -> Allocation:
        spare = [
            b for b in self._dropped if b.is_plain and nbytes <= b.nbytes <= _MOST_WASTE * nbytes
        ]
        dropped = min(spare, key=lambda allocation: allocation.nbytes, default=None)
        if dropped is not None:
            self._dropped.remove(dropped)
        allocation = self._lend(nbytes, dropped)
        self._lent.add(allocation)
        return allocation

    def _lend(self, nbytes: int, dropped: Allocation | None) -> Allocation:
        """One that returns to ``_dropped``, over the memory of ``dropped`` or new memory."""
        raise NotImplementedError


class ForeignCapture(AllocatingCapture):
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
        holds_of(device).expect(0)
        self._lifetime = graphs.Lifetime(graph)
        holds_of(device).add(self)

    def _note(self, stream: Stream, x: Operand, is_written: bool) -> None:
        allocation = x._allocation
        if is_written:
            allocation.after_write()
        if id(allocation) in self.kept or (allocation.is_tensor and self.is_pytorchs):
            return
        if not self.owns(allocation):
            if not is_written:
                allocation.check_values()
            wait_for_streams(
                list(allocation.users())
            )  # Its launches cannot be made to follow them.
            self.keep(allocation)
        is_plain = allocation.is_plain and self.owns(allocation)
        with self.device.order_lock:
            allocation.share([stream] if stream in self.kept_streams else [])
        allocation.is_plain, allocation.is_unwritten = (
            is_plain,
            False,
        )  # The graph may still reuse it.

    def _lend(self, nbytes: int, dropped: Allocation | None) -> Allocation:
        side = side_stream(self.device)
        base = dropped and dropped.base
        if base is None:
            base = pool_of(self.device).allocate(nbytes, side)
            base.note_exposure()
            self.keep(base)
            driver.synchronize_stream(side.handle)
        allocation = Allocation(base.address, base.nbytes, side, self._dropped)
        allocation.base = base
        return allocation

    def release(self) -> bool:
        """Lets go of everything, if the graph is gone."""
        if not self._lifetime.is_over():
            return False
        for allocation in list(self._lent):
            allocation.returns = _NOWHERE
        self._dropped.clear()
        self.kept.clear()
        self.kept_streams = ()
        return True


def capture_on(handle: int, device: Device) -> Capture:
    """The capture that a stream is in. The driver has said that there is one."""
    with _joining, device.activated():
        number, graph = graphs.capture_of(handle)
        capture = captures_of(device).by_id.get(number)
        if capture is None:
            capture = captures_of(device).by_id[number] = ForeignCapture(device, graph)
        return capture
