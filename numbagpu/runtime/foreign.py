"""Views other libraries' CUDA arrays in place, and finds the stream that their work is on."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.bindings import driver
from numbagpu.compat.objects import address_of, allocation_bytes, is_numba_array
from numbagpu.layout import DType, Ints, as_dtype, as_shape, dense_strides
from numbagpu.runtime.blocks import ForeignBlock
from numbagpu.runtime.devices import Device, current_device, device_at, initialize
from numbagpu.runtime.lanes import Lane
from numbagpu.runtime.operands import Operand, layout_of, new_array
from numbagpu.runtime.streams import known_lane, lane_of

_DLPACK_CUDA_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged.
_UNKNOWN_BYTES = 1 << 20
_readers: dict[type, Callable[[Any], Any]] = {}
_torch_dtypes: dict[Any, DType] = {}


def adopt(x: Any) -> Any:
    """An ``Array`` over the memory of ``x``."""
    return (_readers.get(type(x)) or _reader_for(x))(x)


def adopt_input(x: Any) -> Any:
    """As ``adopt``, for an operand that is only read, so PyTorch may apply its lazy flags."""
    reader = _readers.get(type(x)) or _reader_for(x)
    return _from_torch(x, True) if reader is _from_torch else reader(x)


def adopt_any(x: Any) -> Any:
    """As ``adopt``, for code that knows more dtypes than we do: Numba's records and dates."""
    if type(x) is not Operand.concrete and is_numba_array(x):
        return _from_numba(x, x.dtype)
    return adopt(x)


def is_on_device(x: Any) -> bool:
    if isinstance(x, Operand) or is_numba_array(x):  # Asking for an interface would export it.
        return True
    if hasattr(x, "__dlpack_device__"):
        return x.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES
    return hasattr(x, "__cuda_array_interface__")


def _reader_for(x: Any) -> Callable[[Any], Any]:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    reader: Callable[[Any], Any]
    if isinstance(x, Operand):
        reader = _unchanged
    elif is_numba_array(x):
        reader = _from_numba
    elif torch and isinstance(x, torch.Tensor):
        reader = _from_torch
    elif cupy and isinstance(x, cupy.ndarray):
        reader = _from_cupy
    else:
        return _from_protocols
    _readers[type(x)] = reader
    return reader


def _unchanged(x: Any) -> Any:
    return x


def _host_error(x: Any) -> TypeError:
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
    nbytes: int,
    address: int,
    shape: Ints,
    strides: Ints,
    dtype: DType,
    home: Lane,
    writeable: bool = True,
) -> Any:
    """``owner`` keeps the memory alive, and pins ``nbytes``; 0 if that is not known."""
    device = home.device
    layout = layout_of(shape, strides, dtype, address, device, writeable)
    nbytes = nbytes or max(layout.high - layout.low, _UNKNOWN_BYTES)
    if device.holds.is_due(nbytes):
        with device.activated():
            device.holds.release()
    return new_array(layout, address, ForeignBlock(owner, nbytes, home), home)


def _device_of(x: Any, address: int, shape: Ints) -> Device:
    if 0 in shape:
        return current_device()
    initialize()
    ordinal = driver.pointer_ordinal(address)
    if ordinal is None:
        raise _host_error(x)
    return device_at(ordinal)


def _from_numba(x: Any, dtype: DType | None = None) -> Any:
    address, shape = address_of(x), tuple(x.shape)
    home = lane_of(x.stream or 0, _device_of(x, address, shape))
    dtype = as_dtype(x.dtype) if dtype is None else dtype
    return _wrap(x, allocation_bytes(x), address, shape, tuple(x.strides), dtype, home)


def _from_cupy(x: Any) -> Any:
    memory = x.data
    device = device_at(memory.device_id)
    stream = sys.modules["cupy"].cuda.get_current_stream(memory.device_id)
    home = known_lane(stream.ptr, device) or lane_of(stream, device)
    owner = memory.mem
    return _wrap(owner, owner.size, memory.ptr, x.shape, x.strides, as_dtype(x.dtype), home)


def _from_torch(x: Any, may_resolve: bool = False) -> Any:
    torch = sys.modules["torch"]
    if not x.is_cuda:
        raise _host_error(x)
    if x.layout is not torch.strided:
        raise TypeError(f"a {x.layout} tensor has no strides; call to_dense() first")
    if x.is_conj() or x.is_neg():
        if may_resolve:
            return _from_torch(x.resolve_conj().resolve_neg())
        raise ValueError(
            "the tensor is lazily conjugated or negated, so its memory does not hold its values; "
            "call resolve_conj().resolve_neg() first"
        )
    dtype = _torch_dtypes.get(x.dtype)
    if dtype is None:
        dtype = _torch_dtypes[x.dtype] = _torch_dtype(x.dtype)
    itemsize = dtype.itemsize
    strides = tuple([stride * itemsize for stride in x.stride()])
    home = _torch_lane(torch, device_at(x.get_device()))
    # Autograd would not learn of our write.
    writeable = not (x.requires_grad and torch.is_grad_enabled())
    storage = x.untyped_storage()  # Since set_ can take the tensor itself elsewhere.
    return _wrap(
        storage, storage.nbytes(), x.data_ptr(), tuple(x.shape), strides, dtype, home, writeable
    )


def _torch_dtype(dtype: Any) -> DType:
    import ml_dtypes  # noqa: F401  It teaches NumPy the name "bfloat16".

    try:
        return as_dtype(str(dtype).removeprefix("torch."))
    except TypeError:
        raise TypeError(f"{dtype} is not supported; convert the tensor with .to()") from None


def _torch_lane(torch: Any, device: Device) -> Lane:
    # The public call builds a Stream object, which takes longer than our whole launch.
    raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    lane = known_lane(raw_stream(device.ordinal), device) if raw_stream else None
    return lane or lane_of(torch.cuda.current_stream(device.ordinal), device)


def _from_protocols(x: Any) -> Any:
    if not is_on_device(x):
        raise _host_error(x)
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
    home = lane_of(interface.get("stream") or 0, _device_of(x, address, shape))
    return _wrap(x, 0, address or 0, shape, strides, dtype, home, not read_only)


def _from_dlpack(x: Any) -> Any:
    from cuda.core.utils import StridedMemoryView

    device = device_at(x.__dlpack_device__()[1])
    with device.activated():
        view = StridedMemoryView.from_dlpack(x, stream_ptr=driver.LEGACY_STREAM)
    shape, dtype = tuple(view.shape), as_dtype(np.dtype(view.dtype))
    strides = tuple(stride * dtype.itemsize for stride in view.strides or ())
    jax = sys.modules.get("jax")  # Its arrays are immutable, which its capsules do not say.
    writeable = not (view.readonly or (jax and isinstance(x, jax.Array)))
    strides = strides or dense_strides(shape, dtype.itemsize)
    return _wrap((view, x), 0, view.ptr, shape, strides, dtype, device.legacy, writeable)
