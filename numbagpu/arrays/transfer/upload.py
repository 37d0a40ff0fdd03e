"""Copies to the device."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagpu.arrays.array import Out
from numbagpu.arrays.creation import empty
from numbagpu.arrays.namespace import ng
from numbagpu.arrays.transfer import pinned_copies, staging
from numbagpu.arrays.transfer.pinned_arrays import HostArray, Pinning, pinning_of
from numbagpu.bindings import driver
from numbagpu.core.layout import DType, Ints, as_dtype
from numbagpu.runtime.dispatch.call import queueing
from numbagpu.runtime.dispatch.foreign import adopt, adopt_input, is_on_device
from numbagpu.runtime.dispatch.stream_choice import choose_stream, is_named, wait_for
from numbagpu.runtime.memory.operands import check_device, check_out
from numbagpu.runtime.streams.stream import Stream

__all__ = ["to_device"]


def to_device(host: Any, *, out: Out | None = None, stream: Any = None) -> Out:
    """Copies host data, or a CUDA array, to the device.

    This waits for a copy from the host, unless the source is pinned and a stream is named. Then
    leave the source alone until that stream gets there.

    Parameters
    ----------
    host : array_like or CUDA array
        Anything that `numpy.asarray` takes, in any layout and byte order.
    out : CUDA array, optional
        Receives the copy. It has the shape of `host`, any layout, and a dtype that `host` casts to
        under the rule "same_kind".
    stream : stream, optional
        Where the copy is queued, by default on the stream of `out`.

    Returns
    -------
    Array
        `out`, or else a new array. That of host data is in Fortran order if the data is, and
        otherwise in C order.

    Raises
    ------
    TypeError
        If the dtype is not supported or does not cast to that of `out`, or `host` is masked.
    ValueError
        If `out` has another shape or is read-only.
    CaptureError
        If a graph is being captured, and the source is not pinned.

    Examples
    --------
    >>> x = ng.to_device(np.arange(3, dtype="float32"))
    >>> ng.to_host(x)
    array([0., 1., 2.], dtype=float32)
    """
    if not isinstance(host, np.ndarray) and is_on_device(host):
        source = adopt_input(host)
        if out is None:
            return ng._astype(source, source.dtype, "K", stream)  # type: ignore[no-any-return]
        _checked_out(out, source.shape, source.dtype)
        ng.copy(source, out=out, stream=stream)
        return out
    array = as_host_array(host)
    dtype = as_dtype(array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="))
    if out is None:
        target: Any = empty(array.shape, dtype, "F" if array.flags.fnc else "C", stream=stream)
        chosen = target._stream
    else:
        target = _checked_out(out, array.shape, dtype)
        chosen = choose_stream(stream, target._stream)
        check_device(target._layout, chosen.device)
    if array.size:
        _upload(array, target, chosen, is_named(stream))
    target._move_to(chosen)
    return target if out is None else out


def as_host_array(host: Any) -> HostArray:
    if type(host) is not np.ndarray and isinstance(host, np.ma.MaskedArray):  # Spares an import.
        raise TypeError("a masked array would lose its mask; upload host.filled() instead")
    return np.asarray(host)


def _checked_out(out: Any, shape: Ints, dtype: DType) -> Any:
    if not is_on_device(out):
        raise TypeError(f"out must be a CUDA array, not {type(out).__name__}; see numbagpu.empty")
    target = adopt(out)
    if target.shape != shape:
        raise ValueError(f"out has shape {target.shape}, but the array has shape {shape}")
    check_out(target._layout)
    if not np.can_cast(dtype, target.dtype, "same_kind"):
        raise TypeError(f"cannot cast {dtype} to out's {target.dtype}; use astype first")
    return target


def _upload(host: HostArray, target: Any, stream: Stream, may_queue: bool) -> None:
    address = host.ctypes.data
    pinning = pinning_of(host, address)
    if pinning is Pinning.WHOLE and pinned_copies.upload(host, address, target, stream):
        if not may_queue and stream.capture is None:
            with stream.device.activated():
                wait_for(stream)
        return
    stream.refuse_capture("an upload from pageable memory", "put the data in numbagpu.pinned_empty")
    dtype = target.dtype
    is_staged = (
        host.size * dtype.itemsize >= staging.THRESHOLD_BYTES
        or pinning is not Pinning.NONE  # Staging reads it only after the stream's earlier work.
    )
    is_c, is_f = target._layout.contiguity()
    if is_staged:
        host, target = pinned_copies.in_host_order(host, target)
        is_direct = pinned_copies.is_dense(target)
    else:
        is_direct = is_c or is_f
        if (dense := np.asarray(host, dtype, order="F" if is_f and not is_c else "C")) is not host:
            host, address = dense, dense.ctypes.data
    landing = target if is_direct else empty(host.shape, dtype, stream=stream)
    with queueing(stream, writes=(landing,)):
        if is_staged:
            staging.move(host, landing, stream, uploads=True)
        else:
            driver.upload(landing._address, address, host.nbytes, stream.handle)
            wait_for(stream)
    if not is_direct:
        ng.copy(landing, out=target, stream=stream)
