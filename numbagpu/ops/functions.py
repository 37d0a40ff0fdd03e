"""Calls of elementwise functions: their dtypes, their host numbers, and their planner."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from numbagpu.arrays import Array
from numbagpu.core.layout import DType, Ints, View, broadcast_shape, real_dtype
from numbagpu.core.promotion import (
    Kind,
    check_out_dtype,
    is_inexact,
    loop_dtypes,
    promoted,
)
from numbagpu.ops.engine.expressions import BOOL, Node, apply, cast, constant, item, node, scalar
from numbagpu.ops.scalars import COMMON_TYPES, as_scalar, encoder
from numbagpu.ops.steps import CALLS_SCALAR, add_map
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.launcher import SCALAR_BYTES
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.runtime.dispatch.tracing import TracedNumber, trace_in_progress

_INT8 = np.dtype("int8")
_COMPARISONS = ("equal", "greater", "greater_equal", "less", "less_equal", "not_equal")
_BOUNDS = {"clip": ("maximum", "minimum"), "clip_above": ("minimum",), "clip_below": ("maximum",)}


class Number(NamedTuple):
    """A host number as an operand: its place among the call's numbers, and its type."""

    place: int
    kind: type


Operand = Node | Number


class Scalars:
    """The slots in which a call's numbers reach its kernels, each in the dtype of its use."""

    def __init__(self) -> None:
        self._slots: list[tuple[int, Callable[[Any], bytes]]] = []
        self._known: dict[Any, Node] = {}

    def node(self, x: Operand, dtype: DType, convert: Callable[[Any], Any] | None = None) -> Node:
        """The operand in that dtype. A number first goes through ``convert``, on the host."""
        if isinstance(x, Node):
            return cast(x, dtype)
        key = x.place, dtype, convert
        if key not in self._known:
            encode, self._known[key] = encoder(dtype), scalar(len(self._slots), dtype)
            self._slots.append((x.place, (lambda n: encode(convert(n))) if convert else encode))
        return self._known[key]

    def encoder(self) -> Callable[[Sequence[Any]], bytes] | None:
        slots = self._slots
        if len(slots) == 1:
            ((place, encode),) = slots
            return lambda numbers: encode(numbers[place])
        if not slots:
            return None
        return lambda numbers: b"".join([f(numbers[k]).ljust(SCALAR_BYTES) for k, f in slots])


class UserFunction(Protocol):
    """A scalar function that Numba types. It stands for one version of the code."""

    def __hash__(self) -> int: ...

    def typed(self, operands: Sequence[Operand], scalars: Scalars) -> Node: ...


Function = str | UserFunction


def kind_of(x: Operand) -> Kind:
    return x.dtype if isinstance(x, Node) else x.kind


def typed(function: Function, operands: Sequence[Operand], scalars: Scalars) -> Node:
    """The function's node, on the operands as NumPy would cast them."""
    if not isinstance(function, str):
        return function.typed(operands, scalars)
    kinds = list(map(kind_of, operands))
    if function == "where":
        dtypes = BOOL, promoted(kinds[1:]), promoted(kinds[1:])
        return apply(function, *map(scalars.node, operands, dtypes))
    if function in _BOUNDS:
        return _clipped(_BOUNDS[function], operands, promoted(kinds), scalars)
    *dtypes, result = _dtypes(function, kinds)  # type: ignore[assignment]
    if function in _COMPARISONS and dtypes[0].kind in "iu" and any(k is int for k in kinds):
        return _compared(function, operands, dtypes[0], scalars)
    if function.startswith("pow"):
        return _power(function, operands, result, scalars)
    return node(function, result, *map(scalars.node, operands, dtypes))


def _dtypes(name: str, kinds: list[Kind]) -> list[DType]:
    """Those of the operands, and that of the result."""
    first = promoted(kinds[:1])
    if name in ("real", "imag"):
        return [first, real_dtype(first)]
    if name == "angle":
        work = first if is_inexact(first) else loop_dtypes(np.arctan2, [int, first])[-1]
        return [work, real_dtype(work)]
    if name in ("ceil", "floor", "round", "trunc") and not is_inexact(first):
        return [first, first]
    if name.startswith("logical_"):
        return [BOOL] * (len(kinds) + 1)
    ufunc = getattr(np, {"round": "rint"}.get(name, "pow" if name.startswith("pow") else name))
    try:
        return loop_dtypes(ufunc, kinds)
    except TypeError as error:
        given = " and ".join(getattr(kind, "__name__", str(kind)) for kind in kinds)
        raise TypeError(
            f"{ufunc.__name__} is not defined for {given}; cast with astype first"
        ) from error


@functools.cache
def _saturator(dtype: DType) -> Callable[[int], int]:
    lowest, highest = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return lambda number: min(max(number, lowest), highest)


@functools.cache
def _sider(dtype: DType) -> Callable[[int], int]:
    """It gives -1 below the dtype's range, 1 above it, and 0 within."""
    saturate = _saturator(dtype)
    return lambda number: (number > saturate(number)) - (number < saturate(number))


def _compared(name: str, operands: Sequence[Operand], dtype: DType, scalars: Scalars) -> Node:
    """Integers with a Python integer, which may lie beyond either end of their dtype."""
    saturate, side = _saturator(dtype), _sider(dtype)
    zero = constant(0, _INT8)
    sides = [zero if isinstance(x, Node) else scalars.node(x, _INT8, side) for x in operands]
    within = node(name, BOOL, *(scalars.node(x, dtype, saturate) for x in operands))
    return apply("where", node("equal", BOOL, *sides), within, node(name, BOOL, *sides))


@functools.cache
def _loosener(dtype: DType, limit: str) -> Callable[[int], int]:
    """A bound beyond its own end of the dtype clips nothing. Beyond the other end, it overflows."""
    if limit == "maximum":
        return functools.partial(max, int(np.iinfo(dtype).min))
    return functools.partial(min, int(np.iinfo(dtype).max))


def _clipped(
    limits: Sequence[str], operands: Sequence[Operand], dtype: DType, scalars: Scalars
) -> Node:
    value = scalars.node(operands[0], dtype)
    for name, bound in zip(limits, operands[1:], strict=True):
        loosen = _loosener(dtype, name) if dtype.kind in "iu" else None
        value = apply(name, value, scalars.node(bound, dtype, loosen))
    return value


def _power(name: str, operands: Sequence[Operand], dtype: DType, scalars: Scalars) -> Node:
    base = scalars.node(operands[0], dtype)
    if name == "pow_2" and base.operation == "abs" and base.arguments[0].dtype.kind == "c":
        return node("squared_abs", dtype, *base.arguments)  # Which takes no root.
    if name != "pow":  # The exponent is known, and only promotes.
        return apply({"pow_2": "square", "pow_half": "sqrt"}[name], base)
    check = _exponent_check(dtype) if dtype.kind == "i" else None
    return apply(name, base, scalars.node(operands[1], dtype, check))


@functools.cache
def _exponent_check(dtype: DType) -> Callable[[int], int]:
    lowest = int(np.iinfo(dtype).min)

    def natural(exponent: int) -> int:
        if lowest <= exponent < 0:  # Any lower one overflows, as in NumPy.
            raise ValueError(
                "integers cannot be raised to a negative power; cast them to floats first"
            )
        return exponent

    return natural


# A function, and for each operand the type of a number, or None for an array.
Signature = tuple[Function, tuple[type | None, ...]]


def call(function: Function, operands: Sequence[Any], out: Any, stream: Any) -> Any:
    """Queues a function of arrays and host numbers."""
    arrays, numbers, kinds = [], [], []
    go = run
    for x in operands:
        if (kind := type(x)) in COMMON_TYPES:
            numbers.append(x)
        elif kind is Array:
            arrays.append(x)
            kind = None  # type: ignore[assignment]
        elif kind is TracedNumber and (trace := trace_in_progress()):
            numbers.append(x)
            kind, go = x.__class__, trace.run
        elif is_number(x):
            numbers.append(number := as_scalar(x, "an operand"))
            kind = type(number)
        else:
            arrays.append(x)
            kind = None  # type: ignore[assignment]
        kinds.append(kind)
    if not arrays:
        raise TypeError("at least one operand must be a CUDA array; use NumPy for plain numbers")
    return go(plan_function, (function, tuple(kinds)), arrays, out, stream, numbers)


def is_number(x: Any) -> bool:
    """NumPy turns its own scalars into 0-d arrays before it hands them over."""
    return isinstance(x, int | float | complex | np.generic) or (
        isinstance(x, np.ndarray) and not x.ndim
    )


def operands_of(kinds: Sequence[type | None], arrays: Sequence[Any], numbers: Any) -> list[Any]:
    """The arrays and the numbers back in one list."""
    sources = iter(arrays), iter(numbers)
    return [next(sources[kind is not None]) for kind in kinds]


@functools.lru_cache(maxsize=4096)
def typed_call(signature: Signature, *dtypes: DType) -> tuple[Node, Any]:
    function, kinds = signature
    numbers = map(Number, range(len(kinds)), filter(None, kinds))
    operands = operands_of(kinds, list(map(item, range(len(dtypes)), dtypes)), numbers)
    scalars = Scalars()
    return typed(function, operands, scalars), scalars.encoder()


def plan_function(builder: Builder, signature: Signature) -> None:
    inputs, target = builder.inputs, builder.out
    value, builder.encode = typed_call(signature, *[x.dtype for x in inputs])
    shape = broadcast_shape([x.shape for x in inputs])
    if target is None:
        target = builder.result(shape, value.dtype, common_order(inputs, shape))
    else:
        check_out_dtype(value.dtype, target.dtype)
        if len(shape) > len(target.shape):  # An assignment would drop leading unit axes.
            builder.check_out_shape(shape)
    add_map(builder, value, [x.broadcast_to(target.shape) for x in inputs], target, CALLS_SCALAR)
    if target.shape:
        rank, extent = len(target.shape), target.shape[0]
        varying = [len(x.shape) == rank and x.shape[0] == extent for x in inputs]
        builder.allow_resizing(0, [*varying, True])


def common_order(views: Sequence[View], shape: Ints) -> Ints | None:
    """That of the axes in all views of this shape, if they agree. None is C order."""
    if len(shape) < 2:
        return None
    orders = {view.order() for view in views if view.shape == shape}
    return orders.pop() if len(orders) == 1 else None
