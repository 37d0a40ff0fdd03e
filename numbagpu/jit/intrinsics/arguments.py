"""Where our device code meets a user's: arrays made from addresses, and checks of their types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import typeof
from numba.core.errors import NumbaError, TypingError

from numbagpu.core.layout import DType, Ints, is_c_contiguous
from numbagpu.jit.language import GLOBAL, intrinsic, types

CompileError: type[Exception] = NumbaError  # Any failure to compile a function.

_WORD = ir.IntType(64)


class ArrayForm(NamedTuple):
    """An array's form as constants of the code, which makes a division by its length cheap."""

    shape: Ints
    strides: Ints
    dtype: DType


def item_type(dtype: DType) -> Any:
    return types.boolean if dtype.kind == "b" else getattr(types, dtype.name)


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


def flat_array(dtype: DType, readonly: bool) -> Any:
    """``array_at(address, size)`` is a dense array of one axis."""
    kind = types.Array(item_type(dtype), 1, "C", readonly=readonly)

    def array_at(_: Any, address: Any, size: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return _array(context, builder, kind, args[0], [args[1]], (dtype.itemsize,))

        return kind(types.int64, types.int64), codegen

    return intrinsic(array_at)


def _type_of(value: Any) -> Any:
    if not isinstance(value, ArrayForm):
        return typeof(value)
    shape, strides, dtype = value
    layout = "C" if is_c_contiguous(shape, strides, dtype.itemsize) else "A"
    return types.Array(item_type(dtype), len(shape), layout, readonly=True)


def argument_tuple(values: Sequence[Any]) -> Any:
    """``arguments(addresses)`` is the tuple of ``values``, each a number or an ``ArrayForm``.

    The forms become read-only arrays, which take the addresses in turn.
    """
    kinds = list(map(_type_of, values))

    def arguments(_: Any, addresses: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            starts = (builder.extract_value(args[0], k) for k in range(len(addresses)))
            made = [
                _array(context, builder, kind, next(starts), [*map(_WORD, v.shape)], v.strides)
                if isinstance(v, ArrayForm)
                else context.get_constant_generic(builder, kind, v)
                for kind, v in zip(kinds, values, strict=True)
            ]
            return context.make_tuple(builder, signature.return_type, made)

        return types.Tuple(kinds)(addresses), codegen

    return intrinsic(arguments)


@intrinsic
def address_of(_: Any, pointer: Any) -> Any:
    """A C pointer as an int64."""

    def codegen(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], _WORD)

    return types.int64(pointer), codegen


def constant_words(count: int) -> Any:
    """``words_at(address)`` is a tuple of ``count`` int64 that nothing changes during the kernel.

    Told so, the compiler does not read them again after each of a thread's stores.
    """

    def words_at(_: Any, address: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first = builder.inttoptr(args[0], _WORD.as_pointer(GLOBAL))
            words = [builder.load(builder.gep(first, [_WORD(k)]), align=8) for k in range(count)]
            for word in words:
                word.set_metadata("invariant.load", builder.module.add_metadata([]))
            return context.make_tuple(builder, signature.return_type, words)

        return types.UniTuple(types.int64, count)(types.int64), codegen

    return intrinsic(words_at)


def checked_cast(dtype: DType, complaint: str) -> Any:
    """``cast(value)`` gives a number that dtype, unless that would drop an imaginary part.

    Any other value stops the compilation with ``complaint``, whose ``{}`` is the value's type.
    """
    item = item_type(dtype)
    allowed = (types.Boolean, types.Number if dtype.kind == "c" else types.Integer, types.Float)

    def cast(_: Any, value: Any) -> Any:
        if not isinstance(value, allowed):
            raise TypingError(complaint.format(value))

        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return context.cast(builder, args[0], signature.args[0], item)

        return item(value), codegen

    return intrinsic(cast)


def array_check(dtype: DType, complaint: str) -> Any:
    """``check(value)`` makes no code, and accepts only an array of that dtype.

    Any other value stops the compilation with ``complaint``, whose ``{}`` is the value's type.
    """

    def check(_: Any, value: Any) -> Any:
        if not isinstance(value, types.Array) or value.dtype != item_type(dtype):
            raise TypingError(complaint.format(value))
        return types.void(value), lambda *_: None

    return intrinsic(check)
