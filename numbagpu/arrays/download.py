"""Copies to the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagpu.arrays.elementwise import convert
from numbagpu.bindings import driver
from numbagpu.runtime.call import queueing
from numbagpu.runtime.foreign import adopt_input
from numbagpu.runtime.streams import choose_lane, wait_for


def to_host(x: Any, *, out: Any = None, stream: Any = None) -> Any:
    """A NumPy copy of a CUDA array, complete on return.

    ``out`` is a NumPy array of the same shape, in any layout, with a dtype of the same kind.
    """
    x = adopt_input(x)
    if out is not None:
        _check_out(x, out)
    lane = choose_lane(stream, x._lane)
    order = _order_for(x if out is None else out)
    if not x.flags[order]:
        x = convert(x, x.dtype, order, stream)
    direct = out is not None and out.dtype == x.dtype and out.flags[order]
    host = out if direct else np.empty(x.shape, x.dtype, order)
    if host.size:
        with queueing(lane, reads=(x,)):
            driver.download(host.ctypes.data, x._address, host.nbytes, lane.handle)
            wait_for(lane)
    if out is None or direct:
        return host
    np.copyto(out, host)
    return out


def _order_for(array: Any) -> Any:
    return "F" if array.flags["F"] and not array.flags["C"] else "C"


def _check_out(x: Any, out: Any) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}; see numbagpu.copy")
    if out.shape != x.shape:
        raise ValueError(f"out has shape {out.shape}, but the array has shape {x.shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only; pass a writeable array, or leave out unset")
    if not np.can_cast(x.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast {x.dtype} to out's {out.dtype}; use astype first")
