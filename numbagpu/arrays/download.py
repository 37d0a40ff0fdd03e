"""Copies to the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagpu.arrays import pinned_copies, recycling, staging
from numbagpu.arrays.elementwise import convert
from numbagpu.arrays.pinned_arrays import HostArray, Pinning, pinning_of
from numbagpu.bindings import driver
from numbagpu.runtime.call import queueing
from numbagpu.runtime.foreign import adopt_input
from numbagpu.runtime.lanes import Lane
from numbagpu.runtime.streams import choose_lane, is_named, wait_for


def to_host(x: Any, *, out: HostArray | None = None, stream: Any = None) -> HostArray:
    """A NumPy copy of a CUDA array.

    ``out`` is a NumPy array of the same shape, in any layout, with a dtype of the same kind.

    The result is complete on return, unless ``out`` is pinned and a stream is named. Then the copy
    is only queued, so synchronise that stream before reading it.
    """
    x = adopt_input(x)
    if out is not None:
        _check_out(x, out)
    lane = choose_lane(stream, x._lane)
    if out is None:
        is_c, is_f = x._layout.contiguity()
        out = recycling.empty(x.shape, x.dtype, "F" if is_f and not is_c else "C")
        if out.size:
            _download(x, out, out.ctypes.data, lane, False)
    elif out.size:
        host, address = np.asarray(out), out.ctypes.data
        pinning = pinning_of(host, address)
        if pinning is not Pinning.WHOLE or not pinned_copies.download(x, host, address, lane):
            _download(x, host, address, lane, pinning is Pinning.PART)
        elif not is_named(stream) and lane.capture is None:
            with lane.device.activated():
                wait_for(lane)
    return out


def _download(x: Any, host: HostArray, address: int, lane: Lane, must_stage: bool) -> None:
    lane.refuse_capture(
        "a download to pageable or finely strided memory",
        "pass a contiguous out= from numbagpu.pinned_empty",
    )
    dtype = x.dtype
    if must_stage or host.size * dtype.itemsize >= staging.THRESHOLD_BYTES:
        host, x = pinned_copies.in_host_order(host, x)
        if not pinned_copies.is_dense(x):
            x = convert(x, dtype, "C", lane)
        with queueing(lane, reads=(x,)):
            staging.download(x, host, lane)
        return
    flags = host.flags
    order: Any = "F" if flags.fnc else "C"
    if not x._layout.contiguity()[order == "F"]:
        x = convert(x, dtype, order, lane)
    dense = host
    if host.dtype != dtype or not flags.forc:
        dense = np.empty(host.shape, dtype, order)
        address = dense.ctypes.data
    with queueing(lane, reads=(x,)):
        driver.download(address, x._address, dense.nbytes, lane.handle)
        wait_for(lane)
    if dense is not host:
        np.copyto(host, dense)


def _check_out(x: Any, out: Any) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}; see numbagpu.copy")
    if out.shape != x.shape:
        raise ValueError(f"out has shape {out.shape}, but the array has shape {x.shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only; pass a writeable array, or leave out unset")
    if not np.can_cast(x.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast {x.dtype} to out's {out.dtype}; use astype first")
