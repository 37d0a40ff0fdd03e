"""Device functions whose Python runs once, at compile time, and writes out straight-line code.

Numba widens all integer arithmetic to 64 bits, and takes many seconds to type a long unrolled
function. A function under ``@straight_line`` has neither cost. It is called with symbolic values
of the classes that its annotations name, and each operator on them emits one instruction of that
width. Its loops, lists and ``if`` statements are plain Python, so they leave no trace in the code::

    @straight_line
    def add_to_four(words: Pointer[UInt32], amount: UInt32) -> None:
        for k in range(4):
            words[k] += amount

Kernels call it like any device function. ``select`` and ``only_if`` decide at run time.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

from llvmlite import ir

from numbagpu.jit.language import GLOBAL, intrinsic, types

_builder: contextvars.ContextVar[Any] = contextvars.ContextVar("builder")
_INDEX = ir.IntType(32)
_CONSTANT = 4  # NVVM's address space.


class Value:
    """A number that is known only at run time."""

    _numba_type: ClassVar[Any]
    _llvm_type: ClassVar[Any]
    _llvm: Any

    @classmethod
    def _wrap(cls, llvm: Any) -> Self:
        value = object.__new__(cls)
        value._llvm = llvm
        return value

    def __bool__(self) -> bool:
        raise TypeError("this value is known only at run time; use select or only_if")


V = TypeVar("V", bound=Value)


class Bool(Value):
    _numba_type, _llvm_type = types.boolean, ir.IntType(1)


class Integer(Value):
    """Arithmetic wraps. The other operand is of the same class, or a Python integer.

    Calling a class makes a constant, or converts an integer of another class as C would.
    """

    def __init__(self, value: Integer | int) -> None:
        if not isinstance(value, Integer):
            self._llvm = self._llvm_type(value)
        elif value._llvm_type.width > self._llvm_type.width:
            self._llvm = _builder.get().trunc(value._llvm, self._llvm_type)
        else:
            widen = _builder.get().sext if value._numba_type.signed else _builder.get().zext
            self._llvm = widen(value._llvm, self._llvm_type)

    def _operand(self, other: Self | int) -> Any:
        if isinstance(other, int):
            return self._llvm_type(other)
        if type(other) is not type(self):
            raise TypeError(f"convert the {type(other).__name__} to {type(self).__name__} first")
        return other._llvm

    def _emit(self, instruction: str, other: Self | int) -> Self:
        return self._wrap(getattr(_builder.get(), instruction)(self._llvm, self._operand(other)))

    def _compare(self, relation: str, other: Self | int) -> Bool:
        builder = _builder.get()
        compare = builder.icmp_signed if self._numba_type.signed else builder.icmp_unsigned
        return Bool._wrap(compare(relation, self._llvm, self._operand(other)))

    def __add__(self, other: Self | int) -> Self:
        return self._emit("add", other)

    def __sub__(self, other: Self | int) -> Self:
        return self._emit("sub", other)

    def __mul__(self, other: Self | int) -> Self:
        return self._emit("mul", other)

    def __and__(self, other: Self | int) -> Self:
        return self._emit("and_", other)

    def __or__(self, other: Self | int) -> Self:
        return self._emit("or_", other)

    def __xor__(self, other: Self | int) -> Self:
        return self._emit("xor", other)

    def __lshift__(self, bits: Self | int) -> Self:
        return self._emit("shl", bits)

    def __rshift__(self, bits: Self | int) -> Self:
        return self._emit("ashr" if self._numba_type.signed else "lshr", bits)

    def __neg__(self) -> Self:
        return type(self)(0) - self

    def __lt__(self, other: Self | int) -> Bool:
        return self._compare("<", other)

    def __le__(self, other: Self | int) -> Bool:
        return self._compare("<=", other)

    def __gt__(self, other: Self | int) -> Bool:
        return self._compare(">", other)

    def __ge__(self, other: Self | int) -> Bool:
        return self._compare(">=", other)

    def __eq__(self, other: Self | int) -> Bool:  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: Self | int) -> Bool:  # type: ignore[override]
        return self._compare("!=", other)

    def bit(self, number: int) -> Bool:
        return Bool._wrap(_builder.get().trunc((self >> number)._llvm, Bool._llvm_type))


class UInt32(Integer):
    _numba_type, _llvm_type = types.uint32, ir.IntType(32)


class Int32(Integer):
    _numba_type, _llvm_type = types.int32, ir.IntType(32)


class UInt64(Integer):
    _numba_type, _llvm_type = types.uint64, ir.IntType(64)


class Int64(Integer):
    _numba_type, _llvm_type = types.int64, ir.IntType(64)


class Pointer(Generic[V]):
    """Consecutive items in memory. As a parameter, it takes a local or shared array.

    A local array stays in registers as long as it is only indexed, with Python integers.
    """

    def __init__(self, item: type[V], llvm: Any) -> None:
        self._item, self._llvm = item, llvm

    def __add__(self, count: Integer) -> Pointer[V]:
        index = count if count._numba_type.signed else Int64(count)  # LLVM reads it as signed.
        return Pointer(self._item, _builder.get().gep(self._llvm, [index._llvm]))

    def __getitem__(self, index: int) -> V:
        return self._item._wrap(_builder.get().load((self + Int32(index))._llvm))

    def __setitem__(self, index: int, value: V) -> None:
        _builder.get().store(value._llvm, (self + Int32(index))._llvm)

    def read(self, index: int, count: int) -> list[V]:
        """``count`` items in one access, so they must be aligned to their total size."""
        builder, (pointer, nbytes) = _builder.get(), self._vector(index, count)
        vector = builder.load(pointer, align=nbytes)
        if count == 1:
            return [self._item._wrap(vector)]
        return [self._item._wrap(builder.extract_element(vector, _INDEX(k))) for k in range(count)]

    def write(self, index: int, values: Sequence[V]) -> None:
        """The inverse of ``read``."""
        builder, vector = _builder.get(), values[0]._llvm
        if len(values) > 1:
            vector = ir.VectorType(self._item._llvm_type, len(values))(ir.Undefined)
            for k, value in enumerate(values):
                vector = builder.insert_element(vector, value._llvm, _INDEX(k))
        pointer, nbytes = self._vector(index, len(values))
        builder.store(vector, pointer, align=nbytes)

    def _vector(self, index: int, count: int) -> tuple[Any, int]:
        item, first = self._item._llvm_type, (self + Int64(index))._llvm
        kind = ir.VectorType(item, count) if count > 1 else item
        pointer = _builder.get().bitcast(first, kind.as_pointer(first.type.addrspace))
        return pointer, count * self._item._numba_type.bitwidth // 8


def global_pointer(item: type[V], address: Int64) -> Pointer[V]:
    """The items at an address in device memory."""
    return Pointer(item, _builder.get().inttoptr(address._llvm, item._llvm_type.as_pointer(GLOBAL)))


def unknown_constant(value: int) -> UInt32:
    """A constant that neither compiler sees through, since a linker might replace it."""
    module, name = _builder.get().module, f"numbagpu_constant_{value}"
    if name not in module.globals:
        word = ir.GlobalVariable(module, UInt32._llvm_type, name, _CONSTANT)
        word.initializer, word.linkage = UInt32._llvm_type(value), "weak"
    return UInt32._wrap(_builder.get().load(module.globals[name]))


def select(condition: Bool, if_true: V, if_false: V) -> V:
    return if_true._wrap(_builder.get().select(condition._llvm, if_true._llvm, if_false._llvm))


def only_if(condition: Bool) -> contextlib.AbstractContextManager[None]:
    """Skips the ``with`` block unless the condition holds, which it is expected to.

    A value made in the block does not exist after it; store it through a ``Pointer``.
    """
    return _builder.get().if_then(condition._llvm, likely=True)  # type: ignore[no-any-return]


def syncthreads() -> None:
    """As ``cuda.syncthreads``."""
    builder, name = _builder.get(), "llvm.nvvm.barrier0"
    kind = ir.FunctionType(ir.VoidType(), ())
    builder.call(builder.module.globals.get(name) or ir.Function(builder.module, kind, name), ())


def straight_line(function: Callable[..., Any]) -> Any:
    """Makes a device function of one whose parameters and result are annotated with these classes.

    An integer argument is converted to its parameter's class. The result may be ``None``.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def definition(_: Any, /, *args: Any, **kwargs: Any) -> Any:
        hints = inspect.get_annotations(function, eval_str=True)
        given = signature.bind(*args, **kwargs).arguments
        parameters = [_parameter_type(hints[name], found) for name, found in given.items()]
        if None in parameters:
            return None

        def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
            def wrap(name: str, value: Any) -> Any:
                if not isinstance(given[name], types.Array):
                    return hints[name]._wrap(value)
                array = context.make_array(given[name])(context, builder, value)
                return Pointer(typing.get_args(hints[name])[0], array.data)

            token = _builder.set(builder)
            try:
                result = function(*map(wrap, given, values))
            finally:
                _builder.reset(token)
            return None if result is None else result._llvm

        returned = types.void if hints["return"] is None else hints["return"]._numba_type
        return returned(*parameters), codegen

    # Numba matches keywords against this signature, less a first parameter of its own.
    first = inspect.Parameter("_", inspect.Parameter.POSITIONAL_ONLY)
    typed = signature.replace(parameters=[first, *signature.parameters.values()])
    definition.__signature__ = typed  # type: ignore[attr-defined]
    result = intrinsic(definition)
    result.__signature__ = signature  # What help() shows.
    return result


def _parameter_type(hint: Any, argument: Any) -> Any:
    """The Numba type that an argument is passed as, or None if the parameter does not take it."""
    if typing.get_origin(hint) is Pointer:
        (item,) = typing.get_args(hint)
        is_dense = isinstance(argument, types.Array) and argument.layout == "C"
        return argument if is_dense and argument.dtype == item._numba_type else None
    return hint._numba_type if isinstance(argument, type(hint._numba_type)) else None
