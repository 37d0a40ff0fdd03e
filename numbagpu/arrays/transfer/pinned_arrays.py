"""NumPy arrays in pinned memory: making them, knowing them, and keeping them through a copy."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numbagpu.arrays.creation import check_new
from numbagpu.bindings import driver
from numbagpu.core.layout import as_dtype, as_shape, span
from numbagpu.runtime.devices import Device, current_device
from numbagpu.runtime.dispatch.call import queueing
from numbagpu.runtime.memory.holds import holds_of
from numbagpu.runtime.memory.operands import Operand
from numbagpu.runtime.memory.pinned import PinnedBuffer, pinned_pool_of
from numbagpu.runtime.streams.events import Event
from numbagpu.runtime.streams.stream import Stream

__all__ = ["pinned_empty"]

HostArray = np.ndarray[Any, Any]

_MOST_STREAMS = 8  # Beyond this, an array forgets the streams whose copies have ended.


class Pinning(enum.Enum):
    NONE = enum.auto()
    PART = enum.auto()  # The driver refuses a copy that runs past the end of a pinned range.
    WHOLE = enum.auto()


class _Loan:
    """The pool's memory behind one ``pinned_empty`` and all its views."""

    def __init__(self, buffer: PinnedBuffer, device: Device) -> None:
        self.device = device
        self._buffer = buffer
        self._last_copies: dict[Stream, Event] = {}
        self._lock = threading.Lock()

    def note_copy(self, stream: Stream) -> None:
        with self._lock:
            last = self._last_copies
            if len(last) > _MOST_STREAMS:
                last = {other: event for other, event in last.items() if not event.is_done()}
            last[stream] = Event(self.device.spare_events, stream.handle)
            self._last_copies, self._buffer.events = last, tuple(last.values())


def pinned_empty(shape: Any, dtype: Any = np.float64, order: str = "C") -> HostArray:
    """An uninitialised NumPy array in page-locked memory, so that its transfers need not wait.

    The memory returns to its pool once the array and its views are gone and its copies have ended.

    Parameters
    ----------
    shape : int or tuple of int
        The extent of each axis.
    dtype : dtype_like, default float64
        Bool, an integer, float or complex type of NumPy, or bfloat16.
    order : {"C", "F"}, default "C"
        Whether the last axis or the first is contiguous.

    Returns
    -------
    numpy.ndarray
        A contiguous NumPy array. Do not touch it in a forked child, where its memory is gone.

    Raises
    ------
    TypeError
        If the dtype is not supported.
    ValueError
        If an extent is negative, or `order` is neither "C" nor "F".

    Examples
    --------
    >>> x, host = ng.to_device([1, 2, 3]), ng.pinned_empty(3, "int64")
    >>> _ = ng.to_host(x, out=host, stream=x.stream)  # The copy is only queued.
    >>> ng.synchronize(x.stream)
    >>> host
    array([1, 2, 3])
    """
    extents, item = as_shape(shape), as_dtype(dtype)
    check_new(extents, item, order)
    device = current_device()
    with device.activated():
        buffer = pinned_pool_of(device).allocate(math.prod(extents) * item.itemsize)
        pinned_pool_of(device).enforce_limits()
    buffer.companion = None  # An earlier borrower's device memory, which would be tied up.
    # NumPy lets views skip an array in their chain of bases, but not an object of another kind.
    base: Any = (ctypes.c_ubyte * buffer.array.size).from_address(buffer.address)
    base.numbagpu_loan = _Loan(buffer, device)
    return np.ndarray(extents, item, base, order="F" if order == "F" else "C")


def _loan_of(host: Any) -> _Loan | None:
    while isinstance(host, np.ndarray):
        host = host.base
    return getattr(host, "numbagpu_loan", None)


def pinning_of(host: HostArray, address: int) -> Pinning:
    """Whoever pinned it. ``address`` is that of its first item, which must exist."""
    if _loan_of(host) is not None:
        return Pinning.WHOLE
    if driver.pointer_ordinal(address) is None:
        return Pinning.NONE
    low, high = span(host.shape, host.strides, host.itemsize)
    if any(driver.pointer_ordinal(address + end) is None for end in (low, high - 1) if end):
        return Pinning.PART
    return Pinning.WHOLE


@contextlib.contextmanager
def copying(
    host: HostArray, stream: Stream, reads: Sequence[Operand] = (), writes: Sequence[Operand] = ()
) -> Iterator[None]:
    """As ``queueing``, and the memory of ``host`` outlives the copies queued in the block."""
    device, loan = stream.device, _loan_of(host)
    is_kept = False
    try:
        with queueing(stream, reads, writes):
            if stream.capture is not None:
                stream.capture.keep(host)
                is_kept = True
            yield
            if not is_kept and loan is not None and loan.device is device:
                loan.note_copy(stream)
                is_kept = True
    finally:
        if not is_kept and stream.capture is None:  # Not the pool's, or the call failed half-way.
            holds_of(device).expect(host.nbytes)
            holds_of(device).hold(host, host.nbytes, [stream])
