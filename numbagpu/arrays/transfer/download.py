"""Copies to the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagpu.arrays.namespace import ng
from numbagpu.arrays.transfer import pinned_copies, recycling, staging
from numbagpu.arrays.transfer.pinned_arrays import HostArray, Pinning, pinning_of
from numbagpu.bindings import driver
from numbagpu.runtime.dispatch.call import queueing
from numbagpu.runtime.dispatch.foreign import adopt_input
from numbagpu.runtime.dispatch.stream_choice import choose_stream, is_named, wait_for
from numbagpu.runtime.streams.stream import Stream

__all__ = ["to_host"]


def to_host(x: Any, *, out: HostArray | None = None, stream: Any = None) -> HostArray:
    """Copies a CUDA array to a NumPy array.

    The result is complete on return, unless `out` is pinned and a stream is named. Then the copy is
    only queued, so synchronise that stream before reading it.

    Parameters
    ----------
    x : CUDA array
        An array of any library, at any strides.
    out : numpy.ndarray, optional
        Receives the copy. It has the shape of `x`, any layout, and a dtype that `x` casts to under
        the rule "same_kind".
    stream : stream, optional
        Where the copy is queued, by default on the stream of `x`.

    Returns
    -------
    numpy.ndarray
        `out`, or else a new array: in Fortran order if `x` is, and otherwise in C order.

    Raises
    ------
    TypeError
        If `x` is on the host, or `out` is not a NumPy array of a suitable dtype.
    ValueError
        If `out` has another shape or is read-only.
    CaptureError
        If a graph is being captured, and the copy would have to wait.

    Examples
    --------
    >>> x = ng.to_device([[1, 2], [3, 4]])
    >>> ng.to_host(x[:, 1])
    array([2, 4])
    """
    x = adopt_input(x)
    if out is not None:
        _check_out(x, out)
    chosen = choose_stream(stream, x._stream)
    if out is None:
        is_c, is_f = x._layout.contiguity()
        out = recycling.empty(x.shape, x.dtype, "F" if is_f and not is_c else "C")
        if out.size:
            _download(x, out, out.ctypes.data, chosen, False)
    elif out.size:
        host, address = np.asarray(out), out.ctypes.data
        pinning = pinning_of(host, address)
        if pinning is not Pinning.WHOLE or not pinned_copies.download(x, host, address, chosen):
            _download(x, host, address, chosen, pinning is Pinning.PART)
        elif not is_named(stream) and chosen.capture is None:
            with chosen.device.activated():
                wait_for(chosen)
    return out


def _download(x: Any, host: HostArray, address: int, stream: Stream, must_stage: bool) -> None:
    stream.refuse_capture(
        "a download to pageable or finely strided memory",
        "pass a contiguous out= from numbagpu.pinned_empty",
    )
    dtype = x.dtype
    if must_stage or host.size * dtype.itemsize >= staging.THRESHOLD_BYTES:
        host, x = pinned_copies.in_host_order(host, x)
        if not pinned_copies.is_dense(x):
            x = ng._astype(x, dtype, "C", stream)
        with queueing(stream, reads=(x,)):
            staging.move(host, x, stream, uploads=False)
        return
    flags = host.flags
    order: Any = "F" if flags.fnc else "C"
    if not x._layout.contiguity()[order == "F"]:
        x = ng._astype(x, dtype, order, stream)
    dense = host
    if host.dtype != dtype or not flags.forc:
        dense = np.empty(host.shape, dtype, order)
        address = dense.ctypes.data
    with queueing(stream, reads=(x,)):
        driver.download(address, x._address, dense.nbytes, stream.handle)
        wait_for(stream)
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
