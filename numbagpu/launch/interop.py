"""Plain addresses, stream handles and scratch, for a C library."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from numbagpu.arrays import Array
from numbagpu.arrays.creation import empty
from numbagpu.bindings import driver
from numbagpu.runtime.devices import current_device
from numbagpu.runtime.dispatch.call import queueing
from numbagpu.runtime.dispatch.foreign import adopt_any
from numbagpu.runtime.dispatch.frameworks import FrameworkAllocation
from numbagpu.runtime.dispatch.stream_choice import choose_stream
from numbagpu.runtime.memory.operands import check_device

__all__ = ["device_pointer", "raw_stream", "workspace"]


def device_pointer(x: Any, *, stream: Any = None) -> int:
    """The address of a CUDA array's first item, for a C library. It does not wait.

    Work that you then queue on the stream comes after all of numbagpu's earlier work on the array.

    Parameters
    ----------
    x : CUDA array
        An array of any library, on this thread's current device.
    stream : stream, optional
        Where you will use it, by default on its own stream.

    Returns
    -------
    int
        The address, or 0 if the array is empty.

    Raises
    ------
    TypeError
        If `x` is on the host.
    ValueError
        If `x` is on another device.

    Examples
    --------
    >>> x = ng.zeros(4, "float32")
    >>> ng.device_pointer(x[1:]) - ng.device_pointer(x)
    4
    """
    array = adopt_any(x)
    check_device(array._layout, current_device())
    chosen = choose_stream(stream, array._stream)
    # A tensor is ordered alike either way, and taking its address must not count as a change.
    is_tensor = isinstance(array._allocation, FrameworkAllocation)
    with queueing(chosen, (array,)) if is_tensor else queueing(chosen, writes=(array,)):
        array._allocation.note_exposure()
    return int(array._address) if array.size else 0


def raw_stream(stream: Any = None) -> int:
    """The ``CUstream`` handle of any library's stream, for a C library.

    Parameters
    ----------
    stream : stream, optional
        By default the one on which a call of numbagpu's with no operand would run.

    Returns
    -------
    int
        The handle, which is 0 for the default stream.

    Raises
    ------
    TypeError
        If the argument is not a stream.

    Examples
    --------
    >>> ng.raw_stream()
    0
    """
    handle = choose_stream(stream, None).handle
    return 0 if handle == driver.LEGACY_STREAM else handle


def workspace(nbytes: int, *, stream: Any = None) -> Array:
    """Uninitialised scratch from the memory pool, for a C library. It is yours until you drop it.

    Parameters
    ----------
    nbytes : int
        Its size.
    stream : stream, optional
        Where you will use it. You may drop it once your work is queued there.

    Returns
    -------
    Array
        `nbytes` items of uint8, aligned to 256 bytes.

    Raises
    ------
    ValueError
        If `nbytes` is negative.
    OutOfMemoryError
        If the memory cannot be had.

    Examples
    --------
    >>> scratch = ng.workspace(1000)
    >>> scratch.shape, ng.device_pointer(scratch) % 256
    ((1000,), 0)
    """
    if operator.index(nbytes) < 0:
        raise ValueError(f"a workspace cannot have {nbytes} bytes; pass 0 or more")
    return empty(nbytes, np.uint8, stream=stream)
