"""An executable graph with all that it uses. As a ``Plan``, it outlives its launches."""

from __future__ import annotations

import weakref
from typing import Any

from numbagpu.bindings import driver, graphs
from numbagpu.graphs.capturing import OwnCapture
from numbagpu.jit.numba_objects import as_numba_stream
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.frameworks import FrameworkAllocation
from numbagpu.runtime.dispatch.ordering import Ordered
from numbagpu.runtime.memory import plans
from numbagpu.runtime.memory.allocations import Allocation, ForeignAllocation
from numbagpu.runtime.streams.stream import Stream

_GRAPH_BYTES = 64 << 10  # An estimate of the driver's own memory for it.


def lease_stream(device: Device) -> Any:
    """A non-blocking Numba stream that no one else has.

    It is recycled, never destroyed, because other libraries keep the handles that they have seen.
    """
    spare = device.resources.setdefault(lease_stream, [])
    try:
        handle = spare.pop()
    except IndexError:
        handle = driver.create_stream()
    stream = as_numba_stream(handle, None)
    weakref.finalize(stream, spare.append, handle)
    return stream


class Executable:
    """The driver's executable graph, with the memory that each launch is ordered against."""

    workspace_bytes = 0
    call: Any = None  # What ``graphed`` keeps with it.

    def __init__(self, capture: OwnCapture, handle: int) -> None:
        self.handle = handle
        self._held: list[object] = [capture.kept, capture.reads, capture.writes]
        self._reads = list(filter(_is_ours, capture.reads))
        self._writes = list(filter(_is_ours, capture.writes))
        self._unwritten = [allocation for allocation in self._writes if allocation.is_unwritten]
        self._homes: set[Stream] = set()
        self._order_with(capture.homes)
        self._checked = _distinct(capture.reads | capture.writes)
        self._changed = _distinct(capture.writes)
        self._start = driver.by_address("cuGraphLaunch")

    def _order_with(self, homes: set[Stream]) -> None:
        """Other libraries' arrays are ordered through their streams, so one of each is enough."""
        self._writes += [ForeignAllocation(None, 0, home) for home in homes - self._homes]
        self._homes |= homes

    def keep(self, thing: object, allocation: Allocation | None) -> None:
        self._held += thing, allocation
        if isinstance(allocation, ForeignAllocation):
            self._order_with({allocation.home, getattr(allocation, "current", allocation.home)})
        elif allocation is not None:
            self._reads = [other for other in self._reads if other is not allocation]
            self._writes = list({*self._writes, allocation})

    def launch(self, stream: Stream) -> None:
        for allocation in self._checked:
            allocation.check_values()
        with Ordered(stream, self._reads, self._writes):
            if status := self._start(self.handle, stream.handle):
                raise driver.error("cuGraphLaunch", status)
        while self._unwritten:
            self._unwritten.pop().is_unwritten = False
        for allocation in self._changed:
            allocation.after_write()

    def destroy(self) -> None:
        if self.handle:
            graphs.destroy(self.handle)
        self.handle, self.call, self._unwritten = 0, None, []
        self._held, self._reads, self._writes, self._checked, self._changed = [], [], [], [], []


def _is_ours(allocation: Allocation) -> bool:
    return not isinstance(allocation, ForeignAllocation)


def _distinct(allocations: set[Allocation]) -> list[Allocation]:
    """One for each tensor's or CuPy array's memory."""
    theirs = {each.address: each for each in allocations if isinstance(each, FrameworkAllocation)}
    return list(theirs.values())


def instantiate(capture: OwnCapture, previous: plans.Plan | None) -> tuple[plans.Plan, bool]:
    """The plan of a finished capture, and whether it took over the executable of ``previous``."""
    device, graph = capture.device, capture.graph
    assert graph is not None
    with device.activated():
        try:
            handle = previous.native.handle if previous else 0
            in_place = bool(handle) and graphs.update(handle, graph)
            if previous and in_place:
                previous.native.handle = 0
            else:
                handle = graphs.instantiate(graph)
        finally:
            capture.drop_graph()
    return plans.Plan(device, Executable(capture, handle), _GRAPH_BYTES + capture.nbytes), in_place


def replay(plan: plans.Plan, stream: Stream) -> None:
    """The caller keeps other threads from launching or updating it meanwhile."""
    if plan.stream is not stream:
        plan.move_to(stream)
    if stream.device.is_current():
        plan.native.launch(stream)
        return
    with stream.device.activated():
        plan.native.launch(stream)
