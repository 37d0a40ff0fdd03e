"""The device code around ``load`` and ``store``: as cuFFT callbacks, and as kernels of their own.

Both forms find their arrays in *words*: the address of ``x`` or ``out``, those of the parameter
arrays, and the size of ``x`` or ``out``. cuFFT fixes a callback's ``callerInfo`` when it plans, so
all streams and graphs would share it. The words therefore lie in a header, just before the buffer
that cuFFT is given and hands on to the callback. That is scratch, which no other stream uses.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core.errors import TypingError

from numbagpu.core.layout import DType, Ints, is_c_contiguous, real_dtype
from numbagpu.jit.intrinsics import access
from numbagpu.jit.language import GLOBAL, cuda, device_function, intrinsic, types

HEADER_BYTES = 256
THREADS = 256
_WORD = ir.IntType(64)


class Parameter(NamedTuple):
    """An array's form is compiled in, which makes a division by its length cheap."""

    shape: Ints
    strides: Ints
    dtype: DType


class Function:
    """A device function, and its parameters: each a number, or None in an array's place.

    It is equal only to itself, since Numba freezes whatever else the function refers to.
    """

    def __init__(self, compiled: Any, constants: tuple[Any, ...] = ()) -> None:
        self.compiled = compiled
        self.constants = constants


class RealBins(NamedTuple):
    """Where a half spectrum's axis lies: its stride in items, and the signal's length."""

    stride: int
    n: int


class Access(NamedTuple):
    """One side's code. Without a ``function``, item i is simply that of the array.

    cuFFT's ``size`` items have dtype ``item``, and those of ``x`` or ``out`` have ``data``.
    """

    is_store: bool
    item: DType
    data: DType
    factor: float = 1.0
    function: Function | None = None
    parameters: tuple[Parameter, ...] = ()
    real_bins: RealBins | None = None
    size: int = 0


def _numba_type(dtype: DType) -> Any:
    return types.boolean if dtype.kind == "b" else getattr(types, dtype.name)


def _array_type(dtype: DType, ndim: int, is_dense: bool, readonly: bool) -> Any:
    return types.Array(_numba_type(dtype), ndim, "C" if is_dense else "A", readonly=readonly)


def _array(context: Any, builder: Any, kind: Any, address: Any, shape: Any, strides: Ints) -> Any:
    """Says that the address is global and aligned, so that a complex item takes one access."""
    item = context.get_data_type(kind.dtype)
    itemsize = context.get_abi_sizeof(item)
    start = builder.inttoptr(builder.and_(address, _WORD(-itemsize)), item.as_pointer(GLOBAL))
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array,
        data=builder.addrspacecast(start, item.as_pointer()),
        shape=shape,
        strides=[_WORD(stride) for stride in strides],
        itemsize=_WORD(itemsize),
        meminfo=None,
    )
    return array._getvalue()


def _flat_array(spec: Access) -> Any:
    kind = _array_type(spec.data, 1, True, readonly=not spec.is_store)

    def flat_array(_: Any, words: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            address, size = (builder.extract_value(args[0], k) for k in (0, len(words) - 1))
            return _array(context, builder, kind, address, [size], (spec.data.itemsize,))

        return kind(words), codegen

    return intrinsic(flat_array)


def _parameters(spec: Access) -> Any:
    arrays = iter(spec.parameters)
    constants = spec.function.constants if spec.function else ()
    values = [next(arrays) if constant is None else constant for constant in constants]
    kinds = [
        _array_type(v.dtype, len(v.shape), is_c_contiguous(*v[:2], v.dtype.itemsize), True)
        if isinstance(v, Parameter)
        else numba.typeof(v)
        for v in values
    ]

    def parameters(_: Any, words: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            addresses = (builder.extract_value(args[0], k) for k in range(1, len(words)))
            made = [
                _array(context, builder, kind, next(addresses), [*map(_WORD, v.shape)], v.strides)
                if isinstance(v, Parameter)
                else context.get_constant_generic(builder, kind, v)
                for kind, v in zip(kinds, values, strict=True)
            ]
            return context.make_tuple(builder, signature.return_type, made)

        return types.Tuple(kinds)(words), codegen

    return intrinsic(parameters)


def _converter(dtype: DType) -> Any:
    item = _numba_type(dtype)
    allowed = (types.Boolean, types.Number if dtype.kind == "c" else types.Integer, types.Float)

    def convert(_: Any, value: Any) -> Any:
        if not isinstance(value, allowed):
            wanted = "a number" if dtype.kind == "c" else "a real number"
            raise TypingError(f"load must return {wanted} on every path, not {value}")

        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return context.cast(builder, args[0], signature.args[0], item)

        return item(value), codegen

    return intrinsic(convert)


def _header(count: int) -> Any:
    def header(_: Any, buffer: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            start = builder.sub(builder.ptrtoint(args[0], _WORD), _WORD(HEADER_BYTES))
            first = builder.inttoptr(start, _WORD.as_pointer(GLOBAL))
            words = [builder.load(builder.gep(first, [_WORD(k)]), align=8) for k in range(count)]
            for word in words:  # Or each of a thread's stores would make it read them again.
                word.set_metadata("invariant.load", builder.module.add_metadata([]))
            return context.make_tuple(builder, signature.return_type, words)

        return types.UniTuple(types.int64, count)(buffer), codegen

    return intrinsic(header)


@intrinsic
def _address(_: Any, pointer: Any) -> Any:
    def codegen(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], _WORD)

    return types.int64(pointer), codegen


def _scaler(spec: Access) -> Any:
    factor = real_dtype(spec.item).type(spec.factor)
    if spec.item.kind == "c":
        return device_function(lambda value: complex(value.real * factor, value.imag * factor))
    return device_function(lambda value: value * factor)


def _reader(dtype: DType) -> Any:
    item, itemsize, load = _numba_type(dtype), dtype.itemsize, access.loader(1)

    def read(address: int, i: int) -> Any:
        items = cuda.local.array(1, item)
        load(items, 0, address + i * itemsize)
        return items[0]

    return device_function(read)


def _writer(dtype: DType) -> Any:
    item, itemsize, store = _numba_type(dtype), dtype.itemsize, access.storer(1)

    def write(address: int, i: int, value: Any) -> None:
        items = cuda.local.array(1, item)
        items[0] = value
        store(address + i * itemsize, items, 0)

    return device_function(write)


def _loader(spec: Access) -> Any:
    """``load(words, i)``."""
    if spec.function is None:
        read = _reader(spec.item)
        return device_function(lambda words, i: read(words[0], i))
    function, x, parameters = spec.function.compiled, _flat_array(spec), _parameters(spec)
    convert = _converter(spec.item)
    return device_function(lambda words, i: convert(function(x(words), i, *parameters(words))))


def _storer(spec: Access) -> Any:
    """``store(words, i, value)``."""
    assert spec.function is not None
    function, out, parameters = spec.function.compiled, _flat_array(spec), _parameters(spec)

    def store(words: Any, i: int, value: Any) -> None:
        function(out(words), i, value, *parameters(words))

    return device_function(store)


def _cleaner(spec: Access) -> Any:
    """NumPy ignores the imaginary parts of bin 0 and the Nyquist bin. cuFFT does not."""
    if spec.real_bins is None:
        return device_function(lambda i, value: value)
    stride, n = spec.real_bins
    bins, zero = n // 2 + 1, real_dtype(spec.item).type(0)

    def clean(i: int, value: Any) -> Any:
        k = i // stride % bins
        return complex(value.real, zero if k == 0 or 2 * k == n else value.imag)

    return device_function(clean)


def _index_mask(spec: Access) -> int:
    """Changes no index, but shows the compiler that it is small and not negative."""
    return (1 << spec.size.bit_length()) - 1


def callback(spec: Access) -> tuple[Callable[..., Any], Any]:
    """A function with the prototype of a ``cufftJITCallback``, and that as Numba's signature."""
    item, pointer, scale = _numba_type(spec.item), types.voidptr, _scaler(spec)
    header, mask = _header(len(spec.parameters) + 2), _index_mask(spec)
    if not spec.is_store:
        load, clean = _loader(spec), _cleaner(spec)

        def load_item(buffer: Any, offset: int, info: Any, shared: Any) -> Any:
            i = types.int64(offset) & mask
            return scale(clean(i, load(header(buffer), i)))

        return load_item, item(pointer, types.uint64, pointer, pointer)

    signature = types.void(pointer, types.uint64, item, pointer, pointer)
    if spec.function is None:  # It needs no header, so it serves any layout.
        write = _writer(spec.item)

        def scale_item(buffer: Any, offset: int, value: Any, info: Any, shared: Any) -> None:
            write(_address(buffer), types.int64(offset), scale(value))

        return scale_item, signature

    store = _storer(spec)

    def store_item(buffer: Any, offset: int, value: Any, info: Any, shared: Any) -> None:
        store(header(buffer), types.int64(offset) & mask, scale(value))

    return store_item, signature


def header_kernel(count: int) -> Callable[..., None]:
    """Its arguments are the header's address and the words."""
    write = _writer(np.dtype(np.int64))

    def write_header(arguments: Any) -> None:
        for k in range(count):
            write(arguments[0], k, arguments[k + 1])

    return write_header


def blocks_for(count: int) -> int:
    return math.ceil(count / THREADS)


def pass_kernel(spec: Access) -> Callable[..., None]:
    """Its arguments are the address of the transform's dense input or output, and the words."""
    scale, count, mask = _scaler(spec), spec.size, _index_mask(spec)
    if spec.is_store:
        store, read = _storer(spec), _reader(spec.item)

        def store_items(arguments: Any) -> None:
            i = types.int64(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x
            if i < count:
                store(arguments[1:], i & mask, scale(read(arguments[0], i)))

        return store_items

    load, write = _loader(spec), _writer(spec.item)

    def load_items(arguments: Any) -> None:
        i = types.int64(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x
        if i < count:
            write(arguments[0], i, scale(load(arguments[1:], i & mask)))

    return load_items
