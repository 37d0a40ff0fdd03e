"""Chooses the stream of a call, from the caller's stream objects of whichever library."""

from __future__ import annotations

import collections
import contextlib
import sys
import threading
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from numbagpu.bindings import driver
from numbagpu.core.errors import CaptureError
from numbagpu.jit.numba_objects import NumbaStream
from numbagpu.runtime.devices import Device, current_device, device_at, initialize
from numbagpu.runtime.dispatch.tracing import interrupt_trace
from numbagpu.runtime.memory import plans
from numbagpu.runtime.memory.captures import capture_on
from numbagpu.runtime.memory.device_memory import workspaces_of
from numbagpu.runtime.memory.holds import holds_of
from numbagpu.runtime.streams import current_streams
from numbagpu.runtime.streams.current_streams import StreamSource, handles, modules
from numbagpu.runtime.streams.device_waits import captures_of
from numbagpu.runtime.streams.stream import Capture, Stream, legacy_stream
from numbagpu.runtime.thread_state import ThreadState
from numbagpu.runtime.thread_state import local as _local

__all__ = ["stream", "synchronize"]

enclosing: ContextVar[Any] = ContextVar("numbagpu.stream", default=None)

# The garbage collector finalises a stream together with the arrays in its cycle, whatever their
# finalizers do. So only streams held from here count as owned, and the oldest make way.
_MOST_OWNED = 128
_owned_by_handle: dict[int, Stream] = {}
_owned_by_object: dict[int, Stream] = {}  # By the id of the stream that each of those holds.
_by_id: weakref.WeakValueDictionary[int, Stream] = weakref.WeakValueDictionary()
_recent: collections.deque[Stream] = collections.deque(maxlen=16)  # For callers who come back.
_lock = threading.RLock()
capturing: dict[int, Stream] = {}  # By handle, the streams that numbagpu itself is capturing.
_enclosing, _LEGACY = enclosing.get, driver.LEGACY_STREAM
owned_stream = _owned_by_handle.get


def _handle_of(stream: Any) -> int:
    if isinstance(stream, NumbaStream):
        return int(stream.handle or 0)
    if isinstance(stream, int | np.integer) and not isinstance(stream, bool):
        if not 0 <= stream < 1 << 64 or driver.PER_THREAD_STREAM < stream < 4096:
            raise ValueError(f"{stream} is not a CUDA stream handle")
        return int(stream)
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for name in ("cuda_stream", "ptr"):  # PyTorch and CuPy before they had the protocol.
        if hasattr(stream, name) and hasattr(stream, "wait_event"):
            return int(getattr(stream, name))
    if type(stream).__name__ in ("CUstream", "cudaStream_t"):
        return int(stream)
    raise TypeError(
        "stream must be a Numba, CuPy, PyTorch or cuda-core stream or a raw handle, "
        f"not {type(stream).__name__}"
    )


def _keeps_its_stream(stream: Any, handle: int) -> bool:
    """Whether holding this object is enough to keep the handle valid."""
    if handle == driver.PER_THREAD_STREAM:
        return False
    if isinstance(stream, NumbaStream):
        return not stream.external
    if (cupy := sys.modules.get("cupy")) and isinstance(stream, cupy.cuda.Stream):
        return True
    if (torch := sys.modules.get("torch")) and isinstance(stream, torch.cuda.Stream):
        return bool(stream.stream_id != handle)  # An external stream's id is its handle.
    return False


def as_stream(stream: Any, device: Device | None) -> Stream:
    """``device`` is the operands', if there are any. A default stream has none of its own."""
    handle = _handle_of(stream)
    if handle <= _LEGACY:
        return legacy_stream(device or current_device())
    owned = _owned_by_handle.get(handle)
    if owned and not (owned.keeper is stream or owned.device is device):
        owned = None  # Its device may have been reset, and the handle given out again.
    chosen = capturing.get(handle)
    if chosen is None:
        home = owned.device if owned else device or current_device()
        if home.is_capturing(handle):
            keeper = owned.keeper if owned else stream
            is_kept = _keeps_its_stream(keeper, handle)
            chosen = capture_on(handle, home).stream_on(handle, keeper, is_kept)
        elif owned:
            chosen = owned
        else:
            chosen = _identify(stream, handle, device)
    if device is not None and chosen.device is not device:
        raise ValueError(
            f"the stream is on device {chosen.device.ordinal} but the arrays are on device "
            f"{device.ordinal}; use a stream of the arrays' device"
        )
    return chosen


def current_stream(current: StreamSource, device: Device) -> Stream:
    """The stream that is now current in PyTorch or CuPy."""
    handle = current.handle(device.ordinal)
    if handle <= _LEGACY:
        return legacy_stream(device)
    if (stream := _owned_by_handle.get(handle)) and not device.is_capturing(handle):
        return stream
    return capturing.get(handle) or as_stream(current.stream(device.ordinal), device)


def _identify(stream: Any, handle: int, device: Device | None) -> Stream:
    """Goes by the stream's id, since a destroyed stream's handle is given out again."""
    with (device or current_device()).activated():
        number = driver.stream_id(handle)
    keeps = _keeps_its_stream(stream, handle)
    with _lock:
        chosen = _by_id.get(number)
        if chosen is None:
            home = device if handle == driver.PER_THREAD_STREAM else None
            home = home or device_at(driver.stream_ordinal(handle))
            with home.activated():
                chosen = _by_id[number] = Stream(home, handle, stream, borrowed=not keeps)
            _recent.append(chosen)
        if keeps and _owned_by_handle.get(handle) is not chosen:
            chosen.keeper, chosen.borrowed = stream, False
            _owned_by_handle[handle] = _owned_by_object[id(stream)] = chosen
            if len(_owned_by_handle) > _MOST_OWNED:
                with contextlib.suppress(CaptureError):  # A later stream will try again.
                    _disown(next(iter(_owned_by_handle.values())))
        return chosen


def _disown(stream: Stream) -> None:
    if stream.device.is_alive():
        with stream.device.activated():
            stream.disown()
    workspaces_of(stream.device).forget(stream)
    del _owned_by_handle[stream.handle], _owned_by_object[id(stream.keeper)]


def revalidated(stream: Stream) -> Stream:
    """The stream for this thread to use now, for an array that remembers this one."""
    device = stream.device
    if not stream.borrowed and (
        stream is legacy_stream(device) or not device.is_capturing(stream.handle)
    ):
        return stream
    if stream.current is not None:
        return current_stream(stream.current, device)
    capture = stream.capture
    if capture is not None and not capture.is_foreign:
        # Other threads' work must not slip into the graph.
        return capture.stream if capture is current_capture() else legacy_stream(device)
    if getattr(stream.keeper, "is_closed", False):
        return legacy_stream(device)
    return as_stream(stream.keeper, device)


def _captured_stream(device: Device) -> Stream | None:
    """The current stream of PyTorch or CuPy, if it is being captured."""
    for current in current_streams.loaded():
        handle = current.handle(device.ordinal)
        if handle > _LEGACY and device.is_capturing(handle):
            return current_stream(current, device)
    return None


def choose_stream(stream: Any, first: Stream | None) -> Stream:
    """Applies the rule for ``stream=``. ``first`` is the first operand's stream."""
    interrupt_trace()
    if type(stream) is Stream:  # From a call of ours that has chosen already.
        return stream
    outer, device = _enclosing(), None if first is None else first.device
    if stream is not None:
        chosen = as_stream(stream, device)
        if chosen.capture is None:
            refuse_outside(outer if type(outer) is Stream else _captured_stream(chosen.device))
        return chosen
    if type(outer) is Stream:
        if first is not None and first.current is not None and outer.capture is not None:
            forked = revalidated(first)
            return forked if forked.capture is outer.capture else outer
        return outer
    if outer is not None:
        chosen = as_stream(outer, device)
    else:
        chosen = legacy_stream(current_device()) if first is None else revalidated(first)
    return chosen if chosen.capture is not None else _captured_stream(chosen.device) or chosen


def refuse_outside(captured: Stream | None) -> None:
    """For work that is about to go to a stream outside the capture that this thread is in."""
    if captured is not None and captured.capture is not None and captured.capture.is_strict:
        raise CaptureError(
            "work on a stream that is not being captured would run once, and be missing from the "
            "graph; leave the stream unset, or name the captured one. For a kernel of your own, "
            "numbagpu.launch finds it"
        )


def usual_stream(stream: Any, first: Stream | None) -> Stream | None:
    """What ``choose_stream`` gives outside captures, if that is owned and quick to find."""
    outer = _enclosing()
    if stream is not None or outer is not None:
        named = _owned_by_object.get(id(outer if stream is None else stream))
        if named is None or type(outer) is Stream or (first and first.device is not named.device):
            return None
        return named
    if first is None:
        return legacy_stream(current_device())
    if first.current is None:
        return None if first.borrowed else first
    handle = first.current.handle(first.device.ordinal)
    return legacy_stream(first.device) if handle <= _LEGACY else owned_stream(handle)


def ready_thread(stream: Stream, asked: object = None) -> ThreadState | None:
    """This thread, if an owned stream's device is current in it and nothing is being captured.

    ``asked`` is the one of ``handles`` that gave the stream, if any did. Every call pays for this
    function, so all of it is written out in line.
    """
    try:
        thread: ThreadState = _local.state
    except AttributeError:
        return None
    device, own = stream.device, stream.handle
    if thread.get_context_id() or thread.context_number[0] != device.context_id:
        return None
    if own != _LEGACY and (
        thread.get_capture_status(own, thread.status_address) or thread.capture_status[0]
    ):
        return None
    for current in handles:
        if current is asked or (handle := current(device.ordinal)) <= _LEGACY or handle == own:
            continue
        if thread.get_capture_status(handle, thread.status_address) or thread.capture_status[0]:
            return None
    return thread if len(modules) == current_streams.modules_seen else None


def current_capture() -> Capture | None:
    """The capture that numbagpu has begun in this thread."""
    stream = enclosing.get()
    return stream.capture if type(stream) is Stream else None


@contextlib.contextmanager
def stream(stream: Any) -> Iterator[Any]:
    """Makes a stream the default for numbagpu's calls in this thread, within a ``with`` block.

    Numba's own launches are not affected. Within a capture, the captured stream stays the default.

    Parameters
    ----------
    stream : stream or None
        A Numba, CuPy, PyTorch or cuda-core stream, or a raw handle. None lifts an enclosing choice.

    Yields
    ------
    stream
        The argument.

    Raises
    ------
    TypeError
        If the argument is not a stream.

    Examples
    --------
    >>> from numba import cuda
    >>> with ng.stream(cuda.stream()) as side:
    ...     x = ng.zeros(4)
    >>> ng.raw_stream(x.stream) == ng.raw_stream(side)
    True
    """
    if stream is not None:
        _handle_of(stream)
    token = enclosing.set(enclosing.get() if current_capture() else stream)
    try:
        yield stream
    finally:
        enclosing.reset(token)


def is_named(stream: Any) -> bool:
    """Whether the caller has chosen a stream, by ``stream=`` or by ``with numbagpu.stream``."""
    return stream is not None or _enclosing() is not None


def wait_for(stream: Stream) -> None:
    """Blocks until the stream is idle. Its device is active."""
    stream.refuse_capture("waiting for the stream")
    driver.synchronize_stream(stream.handle)
    holds_of(stream.device).release_finished()


def synchronize(stream: Any = None) -> None:
    """Waits until the work that is queued on a stream, or on the whole device, has finished.

    Parameters
    ----------
    stream : stream, optional
        By default that of an enclosing `stream` block, or else every stream of the current device.

    Raises
    ------
    CaptureError
        If the stream is being captured.
    VendorError
        If a kernel has faulted.

    Examples
    --------
    >>> x = ng.zeros(4)
    >>> ng.synchronize(x.stream)
    """
    initialize()
    chosen = choose_stream(stream, None)
    with chosen.device.activated():
        if is_named(stream) or chosen.capture is not None:
            wait_for(chosen)
            return
        captures_of(chosen.device).wait_for_device()
        holds_of(chosen.device).release_finished()
    plans.destroy_retired()
