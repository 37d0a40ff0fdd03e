"""Views other libraries' CUDA arrays in place, and finds the stream that their work is on."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from numbagpu.bindings import driver
from numbagpu.core.layout import DType, Ints, as_dtype, as_shape, dense_strides
from numbagpu.jit.numba_objects import address_of, allocation_bytes, is_numba_array, memory_of
from numbagpu.runtime.devices import Device, current_device, device_at, initialize
from numbagpu.runtime.dispatch.frameworks import framework_of
from numbagpu.runtime.dispatch.stream_choice import as_stream
from numbagpu.runtime.dispatch.tracing import Deferred
from numbagpu.runtime.memory.allocations import AwaitedAllocation, ForeignAllocation
from numbagpu.runtime.memory.operands import Operand, layout_of, new_array
from numbagpu.runtime.streams.stream import Stream, legacy_stream

_DLPACK_CUDA_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged.
_UNKNOWN_BYTES = 1 << 20
_VIEW = "_numbagpu_view"  # On a Numba array: its stream, and our view of it.


def adopt(x: Any, may_resolve: bool = False) -> Any:
    """An ``Array`` over the memory of ``x``, for the length of a call."""
    if isinstance(x, Operand):
        return x
    if framework := framework_of(x):
        return framework.adopt(x, may_resolve)
    if not is_numba_array(x):
        return adopt(x._escape(), may_resolve) if isinstance(x, Deferred) else _from_protocols(x)
    view = numba_view(x)
    as_dtype(view._layout.view.dtype)
    return new_array(view._layout, view._address, view._allocation, view._stream)


def adopt_input(x: Any) -> Any:
    """As ``adopt``, for an operand that is only read, so PyTorch may apply its lazy flags."""
    return adopt(x, True)


def adopt_any(x: Any) -> Any:
    """As ``adopt``, for code that knows more dtypes than we do: Numba's records and dates."""
    return numba_view(x) if not isinstance(x, Operand) and is_numba_array(x) else adopt(x)


def lasting(x: Any) -> Any:
    """An adopted array that the caller may keep, and whose calls never wait."""
    if type(x._allocation) is AwaitedAllocation:
        x._allocation = x._allocation.hold()
    return x


def is_on_device(x: Any) -> bool:
    # Asking for an interface would export it.
    if isinstance(x, Operand | Deferred) or is_numba_array(x):
        return True
    if framework := framework_of(x):
        return framework.is_on_device(x)
    if hasattr(x, "__dlpack_device__"):
        return x.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES
    return hasattr(x, "__cuda_array_interface__")


def host_error(x: Any) -> TypeError:
    if hasattr(x, "__dask_graph__"):
        return TypeError(
            "expected a CUDA array, got a Dask collection; use the functions of "
            "numbagpu.integrations.dask, or compute it first"
        )
    return TypeError(
        f"expected a CUDA array, got {type(x).__module__}.{type(x).__name__} on the host; upload "
        "it with numbagpu.to_device, or use numbagpu.reference to compute on the host"
    )


def _wrap(
    owner: Any,
    address: int,
    shape: Ints,
    strides: Ints,
    dtype: DType,
    home: Stream,
    writeable: bool,
    is_awaited: bool = False,
) -> Any:
    """``owner`` keeps the memory alive. Nothing says that it would wait for our work to end."""
    layout = layout_of(shape, strides, dtype, address, home.device, writeable)
    nbytes = max(layout.high - layout.low, _UNKNOWN_BYTES)
    if is_awaited:
        return new_array(layout, address, AwaitedAllocation(owner, nbytes, home), home)
    return new_array(layout, address, ForeignAllocation(owner, nbytes, home).hold(), home)


def _device_of(x: Any, address: int, shape: Ints) -> Device:
    if 0 in shape:
        return current_device()
    initialize()
    ordinal = driver.pointer_ordinal(address)
    if ordinal is None:
        raise host_error(x)
    return device_at(ordinal)


def numba_view(x: Any) -> Any:
    """Our view of a Numba array, which remembers it. It must not be changed or handed out."""
    known = x.__dict__.get(_VIEW)
    if known is not None and known[0] is x.stream:
        return known[1]
    address, shape = address_of(x), tuple(x.shape)
    home = as_stream(x.stream or 0, _device_of(x, address, shape))
    layout = layout_of(shape, tuple(x.strides), x.dtype, address, home.device)
    memory, waits_to_free = memory_of(x)
    allocation = ForeignAllocation(memory, allocation_bytes(x), home)
    view = new_array(layout, address, allocation if waits_to_free else allocation.hold(), home)
    if not home.borrowed:
        x.__dict__[_VIEW] = x.stream, view
    return view


def _from_protocols(x: Any) -> Any:
    if not is_on_device(x):
        raise host_error(x)
    # JAX's array interface does not wait for pending work, but DLPack does.
    if hasattr(x, "__dlpack__") and hasattr(x, "__dlpack_device__"):
        return _from_dlpack(x)
    return _from_array_interface(x)


def _from_array_interface(x: Any) -> Any:
    interface = x.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError("masked CUDA arrays are not supported; pass the data alone")
    shape, dtype = as_shape(interface["shape"]), as_dtype(interface["typestr"])
    strides = tuple(map(int, interface.get("strides") or dense_strides(shape, dtype.itemsize)))
    address, read_only = interface["data"]
    home = as_stream(interface.get("stream") or 0, _device_of(x, address, shape))
    return _wrap(x, address or 0, shape, strides, dtype, home, not read_only)


def _from_dlpack(x: Any) -> Any:
    from cuda.core.utils import StridedMemoryView

    device = device_at(x.__dlpack_device__()[1])
    with device.activated():
        view = StridedMemoryView.from_dlpack(x, stream_ptr=driver.LEGACY_STREAM)
    shape, dtype = tuple(view.shape), as_dtype(np.dtype(view.dtype))
    strides = tuple(stride * dtype.itemsize for stride in view.strides or ())
    jax = sys.modules.get("jax")  # Its arrays are immutable, which its capsules do not say.
    is_jax = bool(jax and isinstance(x, jax.Array))
    strides = strides or dense_strides(shape, dtype.itemsize)
    writeable = not (view.readonly or is_jax)
    return _wrap(
        (view, x), view.ptr, shape, strides, dtype, legacy_stream(device), writeable, is_jax
    )
