"""The device code around ``load`` and ``store``: as cuFFT callbacks, and as kernels of their own.

Both forms find their arrays in *words*: the address of ``x`` or ``out``, those of the parameter
arrays, and the size of ``x`` or ``out``. cuFFT fixes a callback's ``callerInfo`` when it plans, so
all streams and graphs would share it. The words therefore lie in a header, just before the buffer
that cuFFT is given and hands on to the callback. That is scratch, which no other stream uses.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from numbagpu.core.layout import DType, real_dtype
from numbagpu.jit.intrinsics import arguments
from numbagpu.jit.intrinsics.arguments import ArrayForm, address_of, item_type
from numbagpu.jit.intrinsics.items import load_item, store_item
from numbagpu.jit.language import cuda, device_function, types

HEADER_BYTES = 256
THREADS = 256


@dataclasses.dataclass(frozen=True, eq=False)
class UserFunction:
    """A device function, and its parameters: each a number, or None in an array's place.

    It is equal only to itself, since Numba freezes whatever else the function refers to.
    """

    compiled: Any
    constants: tuple[Any, ...] = ()


class CallbackSpec(NamedTuple):
    """What a load or a store is compiled for. Without a ``function``, item i is that of the array.

    cuFFT's ``size`` items have dtype ``item``, and those of ``x`` or ``out`` have ``data``. For the
    load of a C2R, ``half_spectrum`` is the stride of its axis in items, and the signal's length.
    """

    is_store: bool
    item: DType
    data: DType
    factor: float = 1.0
    function: UserFunction | None = None
    parameters: tuple[ArrayForm, ...] = ()
    size: int = 0
    half_spectrum: tuple[int, int] | None = None

    @property
    def index_mask(self) -> int:
        """Changes no index, but shows the compiler that it is small and not negative."""
        return (1 << self.size.bit_length()) - 1


def _scaler(spec: CallbackSpec) -> Any:
    factor = real_dtype(spec.item).type(spec.factor)
    if spec.item.kind == "c":
        return device_function(lambda value: complex(value.real * factor, value.imag * factor))
    return device_function(lambda value: value * factor)


def _accessor(spec: CallbackSpec) -> Any:
    """``load(words, i)`` or ``store(words, i, value)``."""
    if spec.function is None:
        item, itemsize = item_type(spec.item), spec.item.itemsize
        return device_function(lambda words, i: load_item(item, words[0] + i * itemsize))
    function, forms = spec.function.compiled, iter(spec.parameters)
    array = arguments.flat_array(spec.data, readonly=not spec.is_store)
    rest = arguments.argument_tuple(
        [next(forms) if c is None else c for c in spec.function.constants]
    )
    wanted = "a number" if spec.item.kind == "c" else "a real number"
    cast = arguments.checked_cast(spec.item, f"load must return {wanted} on every path, not {{}}")

    def load(words: Any, i: int) -> Any:
        return cast(function(array(words[0], words[-1]), i, *rest(words[1:])))

    def store(words: Any, i: int, value: Any) -> None:
        function(array(words[0], words[-1]), i, value, *rest(words[1:]))

    return device_function(store if spec.is_store else load)


def _cleaner(spec: CallbackSpec) -> Any:
    """NumPy ignores the imaginary parts of bin 0 and the Nyquist bin. cuFFT does not."""
    if spec.half_spectrum is None:
        return device_function(lambda i, value: value)
    stride, n = spec.half_spectrum
    bins, zero = n // 2 + 1, real_dtype(spec.item).type(0)

    def clean(i: int, value: Any) -> Any:
        k = i // stride % bins
        return complex(value.real, zero if k == 0 or 2 * k == n else value.imag)

    return device_function(clean)


def callback(spec: CallbackSpec) -> tuple[Callable[..., Any], Any]:
    """A function with the prototype of a ``cufftJITCallback``, and that as Numba's signature."""
    item, itemsize, pointer = item_type(spec.item), spec.item.itemsize, types.voidptr
    access, scale, clean, mask = _accessor(spec), _scaler(spec), _cleaner(spec), spec.index_mask
    header = arguments.constant_words(len(spec.parameters) + 2)

    def load(buffer: Any, offset: int, info: Any, shared: Any) -> Any:
        i = types.int64(offset) & mask
        return scale(clean(i, access(header(address_of(buffer) - HEADER_BYTES), i)))

    def store(buffer: Any, offset: int, value: Any, info: Any, shared: Any) -> None:
        access(header(address_of(buffer) - HEADER_BYTES), types.int64(offset) & mask, scale(value))

    def store_scaled(buffer: Any, offset: int, value: Any, info: Any, shared: Any) -> None:
        """It needs no header, so it serves any layout."""
        store_item(item, address_of(buffer) + types.int64(offset) * itemsize, scale(value))

    if not spec.is_store:
        return load, item(pointer, types.uint64, pointer, pointer)
    signature = types.void(pointer, types.uint64, item, pointer, pointer)
    return store if spec.function else store_scaled, signature


def header_kernel(count: int) -> Callable[..., None]:
    """Its arguments are the header's address and the words."""

    def write_header(words: Any) -> None:
        for k in range(count):
            store_item(types.int64, words[0] + 8 * k, words[k + 1])

    return write_header


def pass_kernel(spec: CallbackSpec) -> Callable[..., None]:
    """Its arguments are the address of the transform's dense input or output, and the words."""
    item, itemsize, count = item_type(spec.item), spec.item.itemsize, spec.size
    access, scale, mask = _accessor(spec), _scaler(spec), spec.index_mask

    def store_items(words: Any) -> None:
        i = types.int64(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x
        if i < count:
            access(words[1:], i & mask, scale(load_item(item, words[0] + i * itemsize)))

    def load_items(words: Any) -> None:
        i = types.int64(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x
        if i < count:
            store_item(item, words[0] + i * itemsize, scale(access(words[1:], i & mask)))

    return store_items if spec.is_store else load_items
