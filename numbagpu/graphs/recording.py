"""An executable graph with all that it uses. As a ``Plan``, it outlives its launches."""

from __future__ import annotations

import weakref
from typing import Any

from numbagpu.bindings import driver, graphs
from numbagpu.graphs.capturing import OwnCapture
from numbagpu.jit.numba_objects import as_numba_stream
from numbagpu.runtime import plans
from numbagpu.runtime.blocks import Block, ForeignBlock
from numbagpu.runtime.devices import Device
from numbagpu.runtime.frameworks import FrameworkBlock
from numbagpu.runtime.lanes import Lane
from numbagpu.runtime.ordering import Ordered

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
        self._reads = [block for block in capture.reads if _is_ours(block)]
        self._writes = [block for block in capture.writes if _is_ours(block)]
        # Other libraries' arrays are ordered through their streams, so one of each is enough.
        self._homes = {home: ForeignBlock(None, 0, home) for home in capture.homes}
        self._writes += self._homes.values()
        self._unwritten = [block for block in self._writes if block.is_unwritten]
        self._checked = _distinct(capture.reads | capture.writes)
        self._changed = _distinct(capture.writes)
        self._start = driver.by_address("cuGraphLaunch")

    def keep(self, thing: object, block: Block | None) -> None:
        self._held += thing, block
        if block is not None and _is_ours(block):
            self._reads = [other for other in self._reads if other is not block]
            self._writes = list({*self._writes, block})
        elif isinstance(block, ForeignBlock):
            for home in {block.home, getattr(block, "current", block.home)} - {*self._homes}:
                self._homes[home] = ForeignBlock(None, 0, home)
                self._writes.append(self._homes[home])

    def launch(self, lane: Lane) -> None:
        for block in self._checked:
            block.check_values()
        with Ordered(lane, self._reads, self._writes):
            if status := self._start(self.executable, lane.handle):
                raise driver.error("cuGraphLaunch", status)
        while self._unwritten:
            self._unwritten.pop().is_unwritten = False
        for block in self._changed:
            block.after_write()

    def destroy(self) -> None:
        if self.executable:
            graphs.destroy(self.executable)
        self.executable, self.frame, self._unwritten = 0, None, []
        self._held, self._reads, self._writes, self._checked, self._changed = [], [], [], [], []


def _is_ours(block: Block) -> bool:
    return not isinstance(block, ForeignBlock)


def _distinct(blocks: set[Block]) -> list[Block]:
    """One for each tensor's or CuPy array's memory."""
    return list({b.address: b for b in blocks if isinstance(b, FrameworkBlock)}.values())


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


def replay(plan: plans.Plan, lane: Lane) -> None:
    """The caller keeps other threads from launching or updating it meanwhile."""
    if plan.lane is not lane:
        plan.move_to(lane)
    if lane.device.is_current():
        plan.native.launch(lane)
        return
    with lane.device.activated():
        plan.native.launch(lane)
