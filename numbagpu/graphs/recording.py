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


class Recording:
    workspace_bytes = 0
    frame: Any = None  # What ``graphed`` keeps with it.

    def __init__(self, capture: OwnCapture, executable: int) -> None:
        self.executable = executable
        self._held: list[object] = [capture.kept, capture.reads, capture.writes]
        self._reads = [allocation for allocation in capture.reads if _is_ours(allocation)]
        self._writes = [allocation for allocation in capture.writes if _is_ours(allocation)]
        # Other libraries' arrays are ordered through their streams, so one of each is enough.
        self._homes = {home: ForeignAllocation(None, 0, home) for home in capture.homes}
        self._writes += self._homes.values()
        self._unwritten = [allocation for allocation in self._writes if allocation.is_unwritten]
        self._checked = _distinct(capture.reads | capture.writes)
        self._changed = _distinct(capture.writes)
        self._start = driver.by_address("cuGraphLaunch")

    def keep(self, thing: object, allocation: Allocation | None) -> None:
        self._held += thing, allocation
        if allocation is not None and _is_ours(allocation):
            self._reads = [other for other in self._reads if other is not allocation]
            self._writes = list({*self._writes, allocation})
        elif isinstance(allocation, ForeignAllocation):
            for home in {allocation.home, getattr(allocation, "current", allocation.home)} - {
                *self._homes
            }:
                self._homes[home] = ForeignAllocation(None, 0, home)
                self._writes.append(self._homes[home])

    def launch(self, stream: Stream) -> None:
        for allocation in self._checked:
            allocation.check_values()
        with Ordered(stream, self._reads, self._writes):
            if status := self._start(self.executable, stream.handle):
                raise driver.error("cuGraphLaunch", status)
        while self._unwritten:
            self._unwritten.pop().is_unwritten = False
        for allocation in self._changed:
            allocation.after_write()

    def destroy(self) -> None:
        if self.executable:
            graphs.destroy(self.executable)
        self.executable, self.frame, self._unwritten = 0, None, []
        self._held, self._reads, self._writes, self._checked, self._changed = [], [], [], [], []


def _is_ours(allocation: Allocation) -> bool:
    return not isinstance(allocation, ForeignAllocation)


def _distinct(allocations: set[Allocation]) -> list[Allocation]:
    """One for each tensor's or CuPy array's memory."""
    return list({b.address: b for b in allocations if isinstance(b, FrameworkAllocation)}.values())


def instantiate(capture: OwnCapture, previous: plans.Plan | None) -> tuple[plans.Plan, bool]:
    """The plan of a finished capture, and whether it took over the executable of ``previous``."""
    device, graph = capture.device, capture.graph
    assert graph is not None
    with device.activated():
        try:
            executable = previous.native.executable if previous else 0
            in_place = bool(executable) and graphs.update(executable, graph)
            if previous and in_place:
                previous.native.executable = 0
            else:
                executable = graphs.instantiate(graph)
        finally:
            capture.drop_graph()
    return plans.Plan(
        device, Recording(capture, executable), _GRAPH_BYTES + capture.nbytes
    ), in_place


def replay(plan: plans.Plan, stream: Stream) -> None:
    """The caller keeps other threads from launching or updating it meanwhile."""
    if plan.stream is not stream:
        plan.move_to(stream)
    if stream.device.is_current():
        plan.native.launch(stream)
        return
    with stream.device.activated():
        plan.native.launch(stream)
