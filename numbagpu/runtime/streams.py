"""Turns the caller's streams, of whichever library, into lanes."""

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
from numbagpu.runtime import current_streams, plans
from numbagpu.runtime.capture import Capture, capture_on
from numbagpu.runtime.current_streams import CurrentStream, handles, modules
from numbagpu.runtime.devices import Device, current_device, device_at, initialize
from numbagpu.runtime.lanes import Lane
from numbagpu.runtime.thread_state import ThreadState
from numbagpu.runtime.thread_state import local as _local

enclosing: ContextVar[Any] = ContextVar("numbagpu.stream", default=None)

# The garbage collector finalises a stream together with the arrays in its cycle, whatever their
# finalizers do. So only streams held from here count as owned, and the oldest make way.
_MOST_OWNED = 128
_owned_by_handle: dict[int, Lane] = {}
_owned_by_object: dict[int, Lane] = {}  # By the id of the stream that each of those holds.
_by_id: weakref.WeakValueDictionary[int, Lane] = weakref.WeakValueDictionary()
_recent: collections.deque[Lane] = collections.deque(maxlen=16)  # For callers who come back.
_lock = threading.RLock()
capturing: dict[int, Lane] = {}  # By handle, the streams that numbagpu itself is capturing.
_enclosing, _LEGACY = enclosing.get, driver.LEGACY_STREAM
owned_lane = _owned_by_handle.get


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


def lane_of(stream: Any, device: Device | None) -> Lane:
    """``device`` is the operands', if there are any. A default stream has none of its own."""
    handle = _handle_of(stream)
    if handle <= _LEGACY:
        return (device or current_device()).legacy
    owned = _owned_by_handle.get(handle)
    if owned and not (owned.keeper is stream or owned.device is device):
        owned = None  # Its device may have been reset, and the handle given out again.
    lane = capturing.get(handle)
    if lane is None:
        home = owned.device if owned else device or current_device()
        if home.is_capturing(handle):
            keeper = owned.keeper if owned else stream
            is_kept = _keeps_its_stream(keeper, handle)
            lane = capture_on(handle, home).lane_on(handle, keeper, is_kept)
        elif owned:
            lane = owned
        else:
            lane = _identify(stream, handle, device)
    if device is not None and lane.device is not device:
        raise ValueError(
            f"the stream is on device {lane.device.ordinal} but the arrays are on device "
            f"{device.ordinal}; use a stream of the arrays' device"
        )
    return lane


def current_lane(current: CurrentStream, device: Device) -> Lane:
    """The lane of the stream that is now current in PyTorch or CuPy."""
    handle = current.handle(device.ordinal)
    if handle <= _LEGACY:
        return device.legacy
    if (lane := _owned_by_handle.get(handle)) and not device.is_capturing(handle):
        return lane
    return capturing.get(handle) or lane_of(current.stream(device.ordinal), device)


def _identify(stream: Any, handle: int, device: Device | None) -> Lane:
    """Goes by the stream's id, since a destroyed stream's handle is given out again."""
    with (device or current_device()).activated():
        number = driver.stream_id(handle)
    keeps = _keeps_its_stream(stream, handle)
    with _lock:
        lane = _by_id.get(number)
        if lane is None:
            home = device if handle == driver.PER_THREAD_STREAM else None
            home = home or device_at(driver.stream_ordinal(handle))
            with home.activated():
                lane = _by_id[number] = Lane(home, handle, stream, borrowed=not keeps)
            _recent.append(lane)
        if keeps and _owned_by_handle.get(handle) is not lane:
            lane.keeper, lane.borrowed = stream, False
            _owned_by_handle[handle] = _owned_by_object[id(stream)] = lane
            if len(_owned_by_handle) > _MOST_OWNED:
                with contextlib.suppress(CaptureError):  # A later stream will try again.
                    _disown(next(iter(_owned_by_handle.values())))
        return lane


def _disown(lane: Lane) -> None:
    if lane.device.is_alive():
        with lane.device.activated():
            lane.disown()
    lane.device.workspaces.forget(lane)
    del _owned_by_handle[lane.handle], _owned_by_object[id(lane.keeper)]


def revalidated(lane: Lane) -> Lane:
    """The lane for this thread to use now, for an array that remembers this one."""
    device = lane.device
    if not lane.borrowed and (lane is device.legacy or not device.is_capturing(lane.handle)):
        return lane
    if lane.current is not None:
        return current_lane(lane.current, device)
    capture = lane.capture
    if capture is not None and not capture.is_foreign:
        # Other threads' work must not slip into the graph.
        return capture.lane if capture is current_capture() else device.legacy
    if getattr(lane.keeper, "is_closed", False):
        return device.legacy
    return lane_of(lane.keeper, device)


def _captured_lane(device: Device) -> Lane | None:
    """The current stream of PyTorch or CuPy, if it is being captured."""
    for current in current_streams.loaded():
        handle = current.handle(device.ordinal)
        if handle > _LEGACY and device.is_capturing(handle):
            return current_lane(current, device)
    return None


def choose_lane(stream: Any, first: Lane | None) -> Lane:
    """Applies the rule for ``stream=``. ``first`` is the first operand's lane."""
    if type(stream) is Lane:  # From a call of ours that has chosen already.
        return stream
    outer, device = _enclosing(), None if first is None else first.device
    if stream is not None:
        lane = lane_of(stream, device)
        if lane.capture is None:
            refuse_outside(outer if type(outer) is Lane else _captured_lane(lane.device))
        return lane
    if type(outer) is Lane:
        if first is not None and first.current is not None and outer.capture is not None:
            forked = revalidated(first)
            return forked if forked.capture is outer.capture else outer
        return outer
    if outer is not None:
        lane = lane_of(outer, device)
    else:
        lane = current_device().legacy if first is None else revalidated(first)
    return lane if lane.capture is not None else _captured_lane(lane.device) or lane


def refuse_outside(captured: Lane | None) -> None:
    """For work that is about to go to a stream outside the capture that this thread is in."""
    if captured is not None and captured.capture is not None and captured.capture.is_strict:
        raise CaptureError(
            "work on a stream that is not being captured would run once, and be missing from the "
            "graph; leave the stream unset, or name the captured one. For a kernel of your own, "
            "numbagpu.launch finds it"
        )


def usual_lane(stream: Any, first: Lane | None) -> Lane | None:
    """What ``choose_lane`` gives outside captures, if that is an owned lane and quick to find."""
    outer = _enclosing()
    if stream is not None or outer is not None:
        named = _owned_by_object.get(id(outer if stream is None else stream))
        if named is None or type(outer) is Lane or (first and first.device is not named.device):
            return None
        return named
    if first is None:
        return current_device().legacy
    if first.current is None:
        return None if first.borrowed else first
    handle = first.current.handle(first.device.ordinal)
    return first.device.legacy if handle <= _LEGACY else owned_lane(handle)


def ready_thread(lane: Lane, asked: object = None) -> ThreadState | None:
    """This thread, if an owned lane's device is current in it and nothing is being captured.

    ``asked`` is the one of ``handles`` that gave the lane, if any did. Every call pays for this
    function, so all of it is written out in line.
    """
    try:
        thread: ThreadState = _local.state
    except AttributeError:
        return None
    device, own = lane.device, lane.handle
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
    lane = enclosing.get()
    return lane.capture if type(lane) is Lane else None


@contextlib.contextmanager
def stream(stream: Any) -> Iterator[Any]:
    """Makes ``stream`` the default for numbagpu's calls in this thread, within a ``with`` block.

    Numba's own launches are not affected. Within a capture, the captured stream stays the default.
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


def wait_for(lane: Lane) -> None:
    """Blocks until the lane is idle. Its device is active."""
    lane.refuse_capture("waiting for the stream")
    driver.synchronize_stream(lane.handle)
    lane.device.holds.release_finished()


def synchronize(stream: Any = None) -> None:
    """Waits for ``stream``; without one, for the enclosing ``ng.stream``, else the whole device."""
    initialize()
    lane = choose_lane(stream, None)
    with lane.device.activated():
        if is_named(stream) or lane.capture is not None:
            wait_for(lane)
            return
        lane.device.captures.wait_for_device()
        lane.device.holds.release_finished()
    plans.destroy_retired()
