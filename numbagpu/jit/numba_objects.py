"""Numba's device arrays and streams: reading its own, and passing for them."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import types
from typing import TYPE_CHECKING, Any

from numbagpu.core.layout import DType, Ints, span
from numbagpu.jit.availability import HAVE_NUMBA_CUDA

if TYPE_CHECKING or not HAVE_NUMBA_CUDA:

    class _DeviceNDArray:
        pass

    class _ArgHint:
        pass

    class NumbaStream:
        handle: Any
        external: bool

    DeviceNDArray = devicearray = devices = driver = dummyarray = None  # type: Any
else:
    from numba.cuda.args import ArgHint as _ArgHint
    from numba.cuda.cudadrv import devicearray, devices, driver, dummyarray

    DeviceNDArray = _DeviceNDArray = devicearray.DeviceNDArray
    NumbaStream = driver.Stream


def is_numba_array(x: object) -> bool:
    return HAVE_NUMBA_CUDA and isinstance(x, devicearray.DeviceNDArrayBase)


def is_numba_record(x: object) -> bool:
    return HAVE_NUMBA_CUDA and isinstance(x, devicearray.DeviceRecord)


def address_of(array: Any) -> int:
    return int(array.device_ctypes_pointer.value or 0)


def allocation_bytes(array: Any) -> int:
    """The size of the allocation that the array is a view of."""
    memory = array.gpu_data
    owner = getattr(memory, "owner", None)
    return int((owner if isinstance(owner, driver.MemoryPointer) else memory).size)


def memory_of(array: Any) -> tuple[object, bool]:
    """What keeps its memory, and whether that is Numba's own, which waits before it frees."""
    memory = array.gpu_data
    return memory, isinstance(getattr(memory, "_mem", memory), driver.AutoFreePointer)


def is_ufunc_out(array: object) -> bool:
    """Whether the caller's caller is a ufunc of Numba's, which is reshaping its ``out``.

    It takes for granted that the result is a view, as it is for Numba's own arrays.
    """
    frame = sys._getframe(2)
    if frame.f_globals.get("__name__") != "numba.cuda.deviceufunc":
        return False
    if frame.f_code.co_name == "attempt_ravel":  # It has done the inputs before it makes this list.
        return frame.f_back is not None and "devarys" in frame.f_back.f_locals
    return frame.f_locals.get("retval") is array


def as_numba_stream(handle: int, keeper: object) -> Any:
    """A Numba stream for ``kernel[grid, block, stream]`` that keeps ``keeper`` alive."""
    stream = driver.Stream(driver.binding.CUstream(handle), external=handle != 0)
    stream.keeper = keeper
    return stream


def deferred_frees() -> contextlib.AbstractContextManager[Any]:
    """Numba frees dropped arrays at arbitrary moments, and may wait for the device to do so."""
    deferred: contextlib.AbstractContextManager[Any] = devices.get_context().defer_cleanup()
    return deferred


class NumbaArray(_DeviceNDArray, _ArgHint):
    """Supplies, on demand, the state that Numba's constructor would compute for every array.

    As an ``ArgHint``, it learns the stream of each plain launch that it is passed to.
    """

    _address: int
    _argument: _Argument | None = None

    if TYPE_CHECKING:

        @property
        def shape(self) -> Ints: ...
        @property
        def strides(self) -> Ints: ...
        @property
        def dtype(self) -> DType: ...
        @property
        def size(self) -> int: ...
        @property
        def flags(self) -> dict[str, bool]: ...
        def _expose(self) -> int: ...
        def _count_write(self) -> None: ...
        def _enter_launch(self, stream: int, afterwards: list[Any]) -> None: ...

    @property
    def alloc_size(self) -> int:
        low, high = span(self.shape, self.strides, self.dtype.itemsize)
        return high - low

    @property
    def device_ctypes_pointer(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self._expose())

    @property
    def gpu_data(self) -> Any:
        pointer = driver.binding.CUdeviceptr(self._expose())
        return driver.MemoryPointer(devices.get_context(), pointer, self.alloc_size, owner=self)

    @property
    def _dummy(self) -> Any:
        return dummyarray.Array.from_desc(0, self.shape, self.strides, self.dtype.itemsize)

    @property
    def _strided_memory_view_shim(self) -> Any:
        """What a launch reads if the array is wrapped in another hint, which hides the stream."""
        self._count_write()
        return _Argument(self._expose(), self)

    def to_device(self, retr: list[Any], stream: Any = 0) -> Any:
        """Numba calls this before a plain launch, and the functions in ``retr`` after it."""
        self._enter_launch(int(getattr(stream, "handle", stream)), retr)
        if self._argument is None:
            self._argument = _Argument(self._address, self)
        return self._argument


class _Argument:
    """What Numba reads of an array to launch a kernel on it."""

    __slots__ = ("_layout", "dtype", "ptr", "shape", "size")

    def __init__(self, address: int, array: NumbaArray) -> None:
        self.ptr, self.size, self.dtype, self.shape = address, array.size, array.dtype, array.shape
        # It reads the other two only if there are no strides, and so no axes.
        self._layout = types.SimpleNamespace(
            strides_in_bytes=array.strides, is_contiguous_c=True, is_contiguous_f=True
        )
