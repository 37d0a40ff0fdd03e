"""Plain addresses, stream handles and scratch, for a C library."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from numbagpu.arrays.creation import empty
from numbagpu.arrays.results import NewArray
from numbagpu.bindings import driver
from numbagpu.runtime.call import queueing
from numbagpu.runtime.devices import current_device
from numbagpu.runtime.foreign import adopt_any
from numbagpu.runtime.frameworks import FrameworkBlock
from numbagpu.runtime.operands import check_device
from numbagpu.runtime.streams import choose_lane


def device_pointer(x: Any, *, stream: Any = None) -> int:
    """The address of a CUDA array's first item, or 0 if it is empty.

    The memory must be on this thread's current device. Work that you then queue on the stream, by
    default the array's own, comes after all of numbagpu's earlier work on the array.
    """
    array = adopt_any(x)
    check_device(array._layout, current_device())
    lane = choose_lane(stream, array._lane)
    # A tensor is ordered alike either way, and taking its address must not count as a change.
    is_tensor = isinstance(array._block, FrameworkBlock)
    with queueing(lane, (array,)) if is_tensor else queueing(lane, writes=(array,)):
        array._block.note_exposure()
    return int(array._address) if array.size else 0


def raw_stream(stream: Any = None) -> int:
    """The ``CUstream`` of any library's stream, or else of the default for numbagpu's calls."""
    handle = choose_lane(stream, None).handle
    return 0 if handle == driver.LEGACY_STREAM else handle


def workspace(nbytes: int, *, stream: Any = None) -> NewArray:
    """Uninitialised bytes from the pool, aligned to 256. They are yours until you drop them."""
    if operator.index(nbytes) < 0:
        raise ValueError(f"a workspace cannot have {nbytes} bytes; pass 0 or more")
    return empty(nbytes, np.uint8, stream=stream)
