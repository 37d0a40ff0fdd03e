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


def device_pointer(x: Any, *, stream: Any = None) -> int:
    """The address of a CUDA array's first item, or 0 if it is empty.

    The memory must be on this thread's current device. Work that you then queue on the stream, by
    default the array's own, comes after all of numbagpu's earlier work on the array.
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
    """The ``CUstream`` of any library's stream, or else of the default for numbagpu's calls."""
    handle = choose_stream(stream, None).handle
    return 0 if handle == driver.LEGACY_STREAM else handle


def workspace(nbytes: int, *, stream: Any = None) -> Array:
    """Uninitialised bytes from the pool, aligned to 256. They are yours until you drop them."""
    if operator.index(nbytes) < 0:
        raise ValueError(f"a workspace cannot have {nbytes} bytes; pass 0 or more")
    return empty(nbytes, np.uint8, stream=stream)
