"""A capture that numbagpu begins, and that takes in the thread's other GPU work too.

Within it, the captured stream stands in for the default stream of Numba, PyTorch and CuPy.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from numbagpu.bindings import driver, graphs
from numbagpu.core.errors import CaptureError
from numbagpu.jit import numba_objects, user_kernels
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch import frameworks, stream_choice
from numbagpu.runtime.dispatch.foreign import adopt_any, is_on_device
from numbagpu.runtime.dispatch.frameworks import FrameworkAllocation
from numbagpu.runtime.memory import plans
from numbagpu.runtime.memory.allocations import Allocation, ForeignAllocation
from numbagpu.runtime.memory.captures import AllocatingCapture
from numbagpu.runtime.memory.device_memory import pool_of
from numbagpu.runtime.memory.operands import Operand
from numbagpu.runtime.streams import current_streams
from numbagpu.runtime.streams.device_waits import captures_of
from numbagpu.runtime.streams.stream import Stream, legacy_stream, side_stream

_plain_stream: ContextVar[Any] = ContextVar("numbagpu.graphed", default=None)


class OwnCapture(AllocatingCapture):
    """``reads`` and ``writes`` are what a launch must be ordered against, and ``homes`` the streams
    of the other libraries that have work in it. ``spans`` are the address ranges of the operands
    from outside, each with whether it is written. After ``finish``, ``graph`` is the driver's.

    Ctrl-C may come between any two steps of ``begin`` or ``finish``. So ``abandon`` undoes whatever
    has been done, and each of its steps may be repeated.
    """

    def __init__(self, device: Device, stream: Any, is_strict: bool) -> None:
        super().__init__(device)
        self.is_strict = is_strict
        self.reads: set[Allocation] = set()
        self.writes: set[Allocation] = set()
        self.homes: set[Stream] = set()
        self.spans: set[tuple[int, int, bool]] = set()
        self.written_addresses: set[int] = set()  # Of its own allocations.
        self.nbytes = 0
        self.graph: int | None = None
        self._private: set[int] = set()  # Where other libraries' pools for it have lent memory.
        self._joined: list[current_streams.StreamSource] = []
        self._contexts = contextlib.ExitStack()
        self._enclosing = stream_choice.enclosing.get()
        with device.activated():
            self._outside = stream_choice.as_stream(stream, device)
        self.stream_on(int(stream.handle), stream, is_kept=False)

    def begin(self) -> None:
        stream, device, contexts = self.stream, self.device, self._contexts
        plans.destroy_retired()  # None can be while a capture lasts.
        contexts.enter_context(device.activated())
        contexts.enter_context(numba_objects.deferred_frees())
        self._joined = list(current_streams.started())
        for current in self._joined:
            outer = stream_choice.current_stream(current, device)
            if outer.capture is None and outer is not self._outside:
                self.outer[current.library] = outer
            contexts.enter_context(frameworks.load(current.library).capturing(self))
        captures_of(device).begin(stream)
        self._outside.set_capture(self)
        stream_choice.capturing[stream.handle] = stream
        stream_choice.enclosing.set(stream)
        user_kernels.watch_launches(self, _redirect)
        graphs.begin_capture(stream.handle)
        captures_of(device).by_id[graphs.capture_of(stream.handle)[0]] = self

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
        if stream_choice.enclosing.get() is self.stream:
            stream_choice.enclosing.set(self._enclosing)
        stream_choice.capturing.pop(self._outside.handle, None)
        self._outside.set_capture(None)
        self.kept_streams = ()
        for stream in self.streams.values():
            stream.become_default()
        self._settle_allocations()
        captures_of(self.device).end(self.stream)
        self._contexts.close()

    def _settle_allocations(self) -> None:
        """Its own allocations become the pool's again, and are held like others that it writes."""
        allocations = [each for each in {*self._lent} - {*self._dropped} if self.owns(each)]
        while self._dropped:
            dropped = self._dropped.pop()
            allocations.append(Allocation(dropped.address, dropped.nbytes, self.stream, []))
        for allocation in allocations:
            allocation.is_unwritten = allocation.address in self.written_addresses
            allocation.give_to(side_stream(self.device))
            self.writes.add(allocation)
            pool_of(self.device).take_back_later(allocation)
        self.reads -= self.writes

    def _lend(self, nbytes: int, dropped: Allocation | None) -> Allocation:
        if dropped is not None:
            return Allocation(dropped.address, dropped.nbytes, self.stream, self._dropped)
        allocation = pool_of(self.device).allocate(nbytes, side_stream(self.device))
        allocation.sole, allocation.returns = self.stream, self._dropped
        self.nbytes += nbytes
        return allocation

    def note_private(self, address: int, nbytes: int, current: Stream) -> None:
        """For memory that another library has lent from a pool which the graph keeps."""
        if address not in self._private:
            self._private.add(address)
            self.nbytes += nbytes
        self.note_library(current)

    def note_library(self, current: Stream) -> None:
        """Orders each launch with that library's current stream, and the one that it had before."""
        assert current.current is not None
        self.homes |= {current, self.outer.get(current.current.library, legacy_stream(self.device))}

    def _note(self, stream: Stream, x: Operand, is_written: bool) -> None:
        self.note_operand(x, is_written)

    def note_operand(self, x: Operand, is_written: bool) -> None:
        allocation, start, layout = x._allocation, x._address, x._layout
        if self.owns(allocation):
            if is_written:
                self.written_addresses.add(allocation.address)
            return
        if isinstance(allocation, FrameworkAllocation):
            self.note_library(allocation.current)
            if allocation.address in self._private:
                return
        elif isinstance(allocation, ForeignAllocation):
            self.homes.add(allocation.home)
        (self.writes if is_written else self.reads).add(allocation)
        self.spans.add((start + layout.low, start + layout.high, is_written))


def default_launches_on(stream: Stream) -> contextlib.AbstractContextManager[None]:
    """Has Numba's work that names no stream take its turn on this one, as it would in a capture.

    The driver sees to that for a blocking stream.
    """
    return contextlib.nullcontext() if stream.blocking else _redirecting(stream)


@contextlib.contextmanager
def _redirecting(stream: Stream) -> Iterator[None]:
    token, watcher = _plain_stream.set(stream.numba_stream), object()
    try:
        user_kernels.watch_launches(watcher, _redirect)
        yield
    finally:
        user_kernels.unwatch_launches(watcher)
        _plain_stream.reset(token)


def _redirect(handle: int, arguments: Sequence[Any], waits: bool) -> Any:
    """The stream for Numba's launch or copy, if this thread's capture or call takes it in."""
    named = handle if handle > driver.PER_THREAD_STREAM else None
    if stream_choice.current_capture() is None:
        return None if named else _plain_stream.get()
    stream = stream_choice.choose_stream(named, None)
    if stream.capture is None:
        return None
    if waits:
        stream.refuse_capture("a kernel with debug=True, whose launch waits,", "turn that off")
    pending = list(arguments)
    while pending:
        argument = pending.pop()
        if isinstance(argument, tuple):
            pending += argument
        elif is_on_device(argument):
            x = adopt_any(argument)
            stream.capture.note(stream, *(((), (x,)) if x._layout.writeable else ((x,), ())))
        elif getattr(argument, "ndim", 0):
            stream.refuse_capture("a kernel's host array", "upload it before the capture")
    return stream.numba_stream
