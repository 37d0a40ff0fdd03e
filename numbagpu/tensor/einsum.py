"""``einsum``: its arguments as a program's key, and the expressions that are only views."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from numbagpu.arrays import Out
from numbagpu.arrays.creation import empty
from numbagpu.core.layout import Ints, View, as_ints, dtype_name
from numbagpu.ops.copies import fill
from numbagpu.ops.scalars import COMMON_TYPES, as_scalar
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt_input, lasting
from numbagpu.runtime.dispatch.frameworks import framework_of, traced_as_constant
from numbagpu.runtime.dispatch.stream_choice import choose_stream
from numbagpu.tensor import dtypes, paths, planner
from numbagpu.tensor.backends.pairs import Labelled
from numbagpu.tensor.subscripts import resolve, split_interleaved

__all__ = ["einsum"]

_NUMBERS = COMMON_TYPES | {np.dtype(code).type for code in (*"?bhilqBHILQe", dtypes.BFLOAT16)}


def einsum(
    subscripts: Any,
    *operands: Any,
    out: Out | None = None,
    dtype: Any = None,
    optimize: Any = True,
    memory_limit: Any = None,
    alpha: complex = 1,
    beta: complex = 0,
    conj: Any = (),
    precision: str | None = None,
    autotune: bool = False,
    order: str | None = None,
    casting: str = "safe",
    stream: Any = None,
) -> Out:
    """Compute ``alpha * numpy.einsum(subscripts, *operands) + beta * out`` on the device.

    Parameters
    ----------
    subscripts : str or CUDA array
        As in NumPy. In the sublist form it is the first operand, and the rest follows it.
    *operands : CUDA arrays or numbers
        Of any dtypes and strides. They promote together with ``out``, as in NumPy.
    out : CUDA array, optional
        Of the result's shape. It may overlap the operands.
    dtype : dtype, optional
        The dtype to compute in, in place of the promoted one.
    optimize : bool, str, path or optimizer, default True
        How opt_einsum orders the steps. False goes from left to right.
    memory_limit : int or "max_input", optional
        The most items in one intermediate. If no order keeps to it, the work is done in slices.
    alpha, beta : number, default 1 and 0
        They do not promote. With ``beta`` zero ``out`` is not read; any other value needs ``out``.
    conj : int or sequence of int, optional
        The numbers of the operands to conjugate.
    precision : {None, "highest", "3xtf32", "tf32"}, optional
        The last two let float32 and complex64 use tensor cores; "tf32" keeps a 10-bit mantissa.
    autotune : bool, default False
        Whether to time the ways to do each step when it is first met. That waits for the device.
    order : {"C", "F", "A", "K"}, optional
        The layout of a new result, by default C order.
    casting : str, default "safe"
        NumPy's rule for the casts to ``dtype`` and to ``out``.
    stream : stream, optional
        Where the work is queued, by default on the first operand's stream.

    Returns
    -------
    array
        ``out``, or a new array. A permutation or diagonal of one operand is a view, as in NumPy,
        unless ``out``, ``dtype``, ``alpha``, ``conj`` or ``precision`` is set, or an
        ``order`` other than "K".

    Raises
    ------
    ValueError
        If the subscripts are malformed or do not match the shapes, or an option is out of range.
    TypeError
        If an array is on the host, or a cast breaks the rule.
    KeyError
        If ``optimize`` names no search of opt_einsum's.
    OutOfMemoryError
        If the result or an intermediate cannot fit on the device.

    Examples
    --------
    >>> a = ng.to_device(np.array([[1, 2], [3, 4]], "float32"))
    >>> ng.to_host(ng.einsum("ij,kj->ik", a, a, alpha=2)).tolist()
    [[10.0, 22.0], [22.0, 50.0]]
    """
    arrays: Sequence[Any] = operands
    if type(subscripts) is not str:
        subscripts, arrays = separated(subscripts, operands)
    alpha, beta = as_scalar(alpha, "alpha"), as_scalar(beta, "beta")
    if dtype is not None:
        dtype = _name_of(dtype)
    if optimize is not True or memory_limit is not None:
        optimize, memory_limit = paths.hashable(optimize, memory_limit)
    if type(conj) is not tuple or conj:
        conj = operand_numbers(conj)
    arrays = with_numbers_on_device(arrays, out, stream)
    key = (
        subscripts, dtype, optimize, memory_limit, conj, precision, autotune, order, casting,
        type(alpha), type(beta), alpha != 1, beta != 0,
    )  # fmt: skip
    if len(arrays) == 1 and out is None and _allows_view(planner.Options(*key)):
        view = _view(subscripts, arrays[0], casting, stream)
        if view is not None:
            return view  # type: ignore[no-any-return]
    return run(planner.plan, key, arrays, out, stream, (alpha, beta))


@traced_as_constant
def _name_of(dtype: Any) -> str:
    return dtype_name(dtype)


def _allows_view(options: planner.Options) -> bool:
    changes_values = options.dtype or options.conj or options.scales or options.reads_out
    return not (changes_values or options.precision) and options.order in (None, "K", "k")


def _view(subscripts: Any, x: Any, casting: str, stream: Any) -> Any:
    """The view that a permutation or a diagonal is; None for any other expression."""
    if (framework := framework_of(x)) is not None:
        axes = _destinations(subscripts, x.ndim, casting)
        return None if axes is None else framework.rearranged(x, axes)
    x = adopt_input(x)
    if (view := _rearranged(subscripts, x._layout.view, casting)) is None:
        return None
    result = lasting(x)._viewed(view)
    result._move_to(choose_stream(stream, x._stream))
    return result


@traced_as_constant
def _destinations(subscripts: Any, rank: int, casting: str) -> Ints | None:
    """Wraps the cached function, since torch.compile would trace through a cache."""
    return _find_destinations(subscripts, rank, casting)


@functools.lru_cache(maxsize=1024)
def _find_destinations(subscripts: Any, rank: int, casting: str) -> Ints | None:
    """For each of the operand's axes, the result's axis that it becomes."""
    dtypes.work_dtype([np.dtype(bool)], None, None, casting)  # Checks the name.
    expression = resolve(subscripts, [(1,) * rank])
    if not planner.only_rearranges(expression):
        return None
    return tuple(map(expression.output.index, expression.inputs[0]))


@functools.lru_cache(maxsize=1024)
def _rearranged(subscripts: Any, view: View, casting: str) -> View | None:
    if _destinations(subscripts, len(view.shape), casting) is None:
        return None
    expression = resolve(subscripts, [view.shape])
    return Labelled.diagonal(view, expression.inputs[0]).arranged(expression.output)


def operand_numbers(conj: Any) -> Ints:
    numbers = tuple(conj) if isinstance(conj, Iterable) else (conj,)
    if not any(isinstance(number, bool | np.bool_) for number in numbers):
        with contextlib.suppress(TypeError):
            return as_ints(numbers)
    raise TypeError(f"conj takes the numbers of operands, such as [0], not {conj!r}")


def separated(first: Any, rest: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """The subscripts, hashable, and the operands, from either form of the arguments."""
    if isinstance(first, str | bytes):
        return (first.decode("latin-1") if isinstance(first, bytes) else str(first)), rest
    return split_interleaved((first, *rest))


def with_numbers_on_device(operands: Sequence[Any], out: Any, stream: Any) -> Sequence[Any]:
    """Makes each host number a 0-d array, of the first array's library and on the call's stream."""
    for x in operands:  # Quicker than any(), for the usual call, which has none.
        if type(x) in _NUMBERS:
            break
    else:
        return operands
    arrays = [x for x in (*operands, out) if x is not None and type(x) not in _NUMBERS]
    first = arrays[0] if arrays else None
    if (framework := framework_of(first)) is not None:
        return [framework.number(x, first) if type(x) in _NUMBERS else x for x in operands]
    chosen = choose_stream(stream, None if first is None else adopt_input(first)._stream)
    return [
        fill(empty((), np.asarray(x).dtype, stream=chosen), x, stream=chosen)
        if type(x) in _NUMBERS
        else x
        for x in operands
    ]
