"""A capture that numbagpu begins, and that takes in the thread's other GPU work too.

Within it, the captured stream stands in for the default stream of Numba, PyTorch and CuPy.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from numbagpu.bindings import driver, graphs
from numbagpu.core.errors import CaptureError
from numbagpu.jit import numba_objects, user_kernels
from numbagpu.runtime import current_streams, frameworks, plans, streams
from numbagpu.runtime.blocks import Block, ForeignBlock
from numbagpu.runtime.capture import Capture
from numbagpu.runtime.devices import Device
from numbagpu.runtime.foreign import adopt_any, is_on_device
from numbagpu.runtime.frameworks import FrameworkBlock
from numbagpu.runtime.lanes import Lane
from numbagpu.runtime.operands import Operand


class OwnCapture(Capture):
    """``reads`` and ``writes`` are what a launch must be ordered against, and ``homes`` the streams
    of the other libraries that have work in it. ``spans`` are the address ranges of the operands
    from outside, each with whether it is written. After ``finish``, ``graph`` is the driver's.

    Ctrl-C may come between any two steps of ``begin`` or ``finish``. So ``abandon`` undoes whatever
    has been done, and each of its steps may be repeated.
    """

    def __init__(self, device: Device, stream: Any, is_strict: bool) -> None:
        super().__init__(device)
        self.is_strict = is_strict
        self.reads: set[Block] = set()
        self.writes: set[Block] = set()
        self.homes: set[Lane] = set()
        self.spans: set[tuple[int, int, bool]] = set()
        self.written_addresses: set[int] = set()  # Of its own blocks.
        self.nbytes = 0
        self.graph: int | None = None
        self._private: set[int] = set()  # Where other libraries' pools for it have lent memory.
        self._joined: list[current_streams.CurrentStream] = []
        self._contexts = contextlib.ExitStack()
        self._enclosing = streams.enclosing.get()
        with device.activated():
            self._outside = streams.lane_of(stream, device)
        self.lane_on(int(stream.handle), stream, is_kept=False)

    def begin(self) -> None:
        lane, device, contexts = self.lane, self.device, self._contexts
        plans.destroy_retired()  # None can be while a capture lasts.
        contexts.enter_context(device.activated())
        contexts.enter_context(numba_objects.deferred_frees())
        self._joined = list(current_streams.started())
        for current in self._joined:
            outer = streams.current_lane(current, device)
            if outer.capture is None and outer is not self._outside:
                self.outer[current.library] = outer
            contexts.enter_context(frameworks.load(current.library).capturing(self))
        device.captures.begin(lane)
        self._outside.set_capture(self)
        streams.capturing[lane.handle] = lane
        streams.enclosing.set(lane)
        user_kernels.watch_launches(self, _redirect)
        graphs.begin_capture(lane.handle)
        device.captures.by_id[graphs.capture_of(lane.handle)[0]] = self

    def finish(self) -> None:
        if late := current_streams.loaded()[len(self._joined) :]:
            raise CaptureError(
                f"{late[0].library} was imported during the capture, so its work ran once and is "
                "missing from the graph; import it before"
            )
        self.graph = graphs.end_capture(self._outside.handle)
        self._restore()

    def abandon(self, error: BaseException | None) -> None:
        """Raises ``CaptureError`` if ``error`` is another library's word for an illegal call."""
        try:
            if self.device.is_capturing(self._outside.handle):
                self.graph = graphs.end_capture(self._outside.handle)
            self.drop_graph()
        except CaptureError as ruined:
            if isinstance(error, Exception) and not isinstance(error, CaptureError):
                raise ruined from error
        finally:
            self._restore()

    def drop_graph(self) -> None:
        graph, self.graph = self.graph, None
        if graph is not None:
            graphs.destroy_graph(graph)

    def _restore(self) -> None:
        user_kernels.unwatch_launches(self)
        if streams.enclosing.get() is self.lane:
            streams.enclosing.set(self._enclosing)
        streams.capturing.pop(self._outside.handle, None)
        self._outside.set_capture(None)
        self.kept_lanes = ()
        for lane in self.lanes.values():
            lane.become_default()
        self._settle_blocks()
        self.device.captures.end(self.lane)
        self._contexts.close()

    def _settle_blocks(self) -> None:
        """Its own blocks become the pool's again, and are held like any other that it writes."""
        blocks = [block for block in {*self._lent} - {*self._dropped} if self.owns(block)]
        while self._dropped:
            dead = self._dropped.pop()
            blocks.append(Block(dead.address, dead.nbytes, self.lane, []))
        for block in blocks:
            block.is_unwritten = block.address in self.written_addresses
            block.give_to(self.device.side)
            self.writes.add(block)
            self.device.pool.take_back_later(block)
        self.reads -= self.writes

    def _lend(self, nbytes: int, dropped: Block | None) -> Block:
        if dropped is not None:
            return Block(dropped.address, dropped.nbytes, self.lane, self._dropped)
        block = self.device.pool.allocate(nbytes, self.device.side)
        block.sole, block.returns = self.lane, self._dropped
        self.nbytes += nbytes
        return block

    def note_private(self, address: int, nbytes: int, current: Lane) -> None:
        """For memory that another library has lent from a pool which the graph keeps."""
        if address not in self._private:
            self._private.add(address)
            self.nbytes += nbytes
        self.note_library(current)

    def note_library(self, current: Lane) -> None:
        """Orders each launch with that library's current stream, and the one that it had before."""
        assert current.current is not None
        self.homes |= {current, self.outer.get(current.current.library, self.device.legacy)}

    def _note(self, lane: Lane, x: Operand, is_written: bool) -> None:
        self.note_operand(x, is_written)

    def note_operand(self, x: Operand, is_written: bool) -> None:
        block, start, layout = x._block, x._address, x._layout
        if self.owns(block):
            if is_written:
                self.written_addresses.add(block.address)
            return
        if isinstance(block, FrameworkBlock):
            self.note_library(block.current)
            if block.address in self._private:
                return
        elif isinstance(block, ForeignBlock):
            self.homes.add(block.home)
        (self.writes if is_written else self.reads).add(block)
        self.spans.add((start + layout.low, start + layout.high, is_written))


def _redirect(stream: int, arguments: Sequence[Any], waits: bool) -> Any:
    """The stream for Numba's launch or copy, if it is this thread's and belongs in its capture."""
    if streams.current_capture() is None:
        return None
    lane = streams.choose_lane(stream if stream > driver.PER_THREAD_STREAM else None, None)
    if lane.capture is None:
        return None
    if waits:
        lane.refuse_capture("a kernel with debug=True, whose launch waits,", "turn that off")
    pending = list(arguments)
    while pending:
        argument = pending.pop()
        if isinstance(argument, tuple):
            pending += argument
        elif is_on_device(argument):
            x = adopt_any(argument)
            lane.capture.note(lane, *(((), (x,)) if x._layout.writeable else ((x,), ())))
        elif getattr(argument, "ndim", 0):
            lane.refuse_capture("a kernel's host array", "upload it before the capture")
    return lane.numba_stream
