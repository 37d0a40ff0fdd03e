"""Contractions: ``einsum`` on ``numpy.einsum``, and ``dot_general`` as a batched matrix product."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.core.layout import DType, as_dtype
from numbagpu.reference.arrays import queued
from numbagpu.reference.checks import (
    Closable,
    HostArray,
    Out,
    deliver,
    matching,
    operand,
    scalar,
    writable,
)

__all__ = ["Contraction", "dot_general", "einsum", "matmul", "tensordot", "transpose"]

_MOST_LABELS = 52
_DOT_DTYPES = ("float32", "complex64", "float64", "complex128")


@queued
def einsum(
    subscripts: Any,
    *operands: Any,
    out: Any = None,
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
) -> HostArray:
    """``out = alpha * numpy.einsum(subscripts, *operands) + beta * out``.

    `optimize`, `memory_limit`, `precision` and `autotune` do not change what is computed.

    See Also
    --------
    numbagpu.einsum

    Examples
    --------
    >>> ng.reference.einsum("ij,j", [[1, 2], [3, 4]], [1, 1], alpha=2)
    array([ 6, 14])
    """
    arrays, terms, output = _separated(subscripts, operands)
    target = None if out is None else writable(out)
    given = [*arrays, *([] if target is None else [target])]
    work = _promoted(given) if dtype is None else as_dtype(dtype)
    alpha, beta = _factor(alpha, "alpha", work), _factor(beta, "beta", work)
    _check(given if beta != 0 else arrays, target, work, casting, precision)
    if beta != 0 and target is None:
        raise ValueError("a beta other than 0 needs out")
    conjugated = {_operand_number(k, len(arrays)) for k in (conj if np.iterable(conj) else [conj])}
    for number in conjugated:
        if arrays[number].dtype.kind == "c":
            arrays[number] = arrays[number].conj()

    only_views = len(arrays) == 1 and len(output) == len(set(terms[0])) and alpha == 1 and not beta
    held = work if only_views else _accumulator(work)
    with np.errstate(all="ignore"):
        result = _contract([x.astype(held, copy=False) for x in arrays], terms, output)
        if alpha != 1:
            result = np.asarray(result * np.array(alpha).astype(held))
        if target is None:
            layout: Any = order or ("K" if only_views else "C")
            return result.astype(work, layout, copy=not only_views)
        if beta != 0 and target.shape == result.shape:  # Another shape is refused below.
            result = result + np.array(beta).astype(held) * target.astype(work).astype(held)
        return deliver(result.astype(work), target, "unsafe")


def _separated(first: Any, rest: Sequence[Any]) -> tuple[list[HostArray], list[Any], list[Any]]:
    """The operands, a label for each of their axes, and the result's. An ellipsis is negative."""
    if isinstance(first, bytes):
        first = first.decode("latin-1")
    if isinstance(first, str):
        left, arrow, right = first.partition("->")
        terms, arrays = [_term(text) for text in left.split(",")], list(rest)
        output = _term(right) if arrow else None
    else:
        arguments = [first, *rest]
        output = list(arguments.pop()) if len(arguments) % 2 else None
        terms, arrays = [list(term) for term in arguments[1::2]], arguments[::2]
    if not arrays or len(arrays) != len(terms):
        raise ValueError(f"the subscripts name {len(terms)} operands, but {len(arrays)} were given")
    arrays = [operand(x) for x in arrays]
    terms = [_expanded(term, x.ndim) for term, x in zip(terms, arrays, strict=True)]
    counts = collections.Counter(label for term in terms for label in term)
    if output is None:
        return arrays, terms, sorted(a for a, n in counts.items() if n == 1 or a < 0)
    rank = len(output) - output.count(...) + (... in output) * sum(label < 0 for label in counts)
    return arrays, terms, _expanded(output, rank)


def _term(text: str) -> list[Any]:
    parts = [part.replace(" ", "") for part in text.split("...")]
    if not all(letter.isascii() and letter.isalpha() for letter in "".join(parts)):
        raise ValueError(f"invalid subscripts {text!r}; use letters and '...'")
    return [... if letter == "." else ord(letter) for letter in ".".join(parts)]


def _expanded(term: list[Any], rank: int) -> list[int]:
    labels = list(term)
    if ... in term:
        place = term.index(...)
        labels[place : place + 1] = range(len(term) - 1 - rank, 0)
    if len(labels) != rank or ... in labels or any(a is not ... and a < 0 for a in term):
        raise ValueError(f"the subscripts {term} do not describe {rank} axes")
    return labels


def _contract(arrays: list[HostArray], terms: list[Any], output: list[int]) -> HostArray:
    """All at once if NumPy has enough labels, and otherwise from left to right."""
    while len(arrays) > 2 and len({a for term in terms for a in term}) > _MOST_LABELS:
        later = {label for term in (*terms[2:], output) for label in term}
        kept = sorted({*terms[0], *terms[1]} & later)
        arrays, terms = [_contract(arrays[:2], terms[:2], kept), *arrays[2:]], [kept, *terms[2:]]
    labels = list(dict.fromkeys(label for term in (*terms, output) for label in term))
    if len(labels) > _MOST_LABELS:
        return _contract_without_unit_axes(arrays, terms, output)
    arguments: list[Any] = []
    for x, term in zip(arrays, terms, strict=True):
        arguments += x, [labels.index(label) for label in term]
    # NumPy's optimized steps widen small integers, which then must wrap as they would have.
    result = np.einsum(*arguments, [labels.index(a) for a in output], optimize=len(arrays) > 1)
    return np.asarray(result).astype(arrays[0].dtype, copy=False)


def _contract_without_unit_axes(
    arrays: list[HostArray], terms: list[Any], output: list[int]
) -> HostArray:
    """One step can have so many labels only if most are of unit axes."""
    kept = [
        [label for label, extent in zip(term, x.shape, strict=True) if extent != 1]
        for x, term in zip(arrays, terms, strict=True)
    ]
    moving = {label for term in kept for label in term}
    if len(moving) > _MOST_LABELS:
        raise ValueError(f"one step has {len(moving)} labels, but NumPy allows {_MOST_LABELS}")
    result = _contract([x.squeeze() for x in arrays], kept, [a for a in output if a in moving])
    return np.expand_dims(result, [k for k, label in enumerate(output) if label not in moving])


def _as_numpys(dtype: DType) -> DType:
    return np.dtype("float16") if dtype.name == "bfloat16" else dtype


def _accumulator(dtype: DType) -> DType:
    return np.dtype("float32") if _as_numpys(dtype) == np.float16 else dtype


def _promoted(arrays: Sequence[HostArray]) -> DType:
    found = np.result_type(*(_as_numpys(x.dtype) for x in arrays))
    halves = {x.dtype for x in arrays if _as_numpys(x.dtype) == np.float16}
    if found != np.float16:
        return found
    return halves.pop() if len(halves) == 1 else np.dtype("float32")


def _factor(value: Any, name: str, dtype: DType) -> Any:
    allowed = {"c": "biufc", "f": "biuf"}.get(_as_numpys(dtype).kind, "biu")
    kind = "i" if type(value) is int else np.asarray(scalar(value, name)).dtype.kind
    if kind not in allowed:
        raise TypeError(f"{name} is a {type(value).__name__}, but the result has dtype {dtype}")
    return value


def _check(
    arrays: list[HostArray], out: Any, dtype: DType, casting: Any, precision: str | None
) -> None:
    casts = [(x.dtype, dtype) for x in arrays] + ([] if out is None else [(dtype, out.dtype)])
    for source, target in casts:
        if not np.can_cast(_as_numpys(source), _as_numpys(target), casting):
            raise TypeError(f"cannot cast {source} to {target} under the rule {casting!r}")
    _check_precision(precision, dtype)


def _check_precision(precision: str | None, dtype: DType) -> None:
    reduced = ("tf32", "3xtf32") if dtype.name in ("float32", "complex64") else ()
    if precision not in (allowed := (None, "highest", *reduced)):
        raise ValueError(f"precision for {dtype} must be one of {allowed}, not {precision!r}")


def _operand_number(number: int, count: int) -> int:
    if isinstance(number, bool | np.bool_):
        raise TypeError("conj takes the numbers of operands, such as [0], not booleans")
    if not -count <= number < count:
        raise ValueError(f"conj names operand {number}, but there are only {count}")
    return number % count


class Contraction(Closable):
    """Holds the arguments of `einsum`, for operands of fixed shapes and dtypes.

    Its ``path`` and ``flops`` are those of going from left to right, and every route is "NumPy".

    See Also
    --------
    numbagpu.Contraction

    Examples
    --------
    >>> ng.reference.Contraction("i,i", np.empty(2), np.empty(2)).shape
    ()
    """

    def __init__(self, subscripts: Any, *operands: Any, out: Any = None, **options: Any) -> None:
        arrays, self._terms, self._output = _separated(subscripts, operands)
        self._options = options
        self._forms = [(x.shape, x.dtype) for x in arrays]
        example = self.execute(*arrays, out=None if out is None else writable(out).copy())
        self.shape, self.dtype, self.workspace_bytes = example.shape, example.dtype, 0
        count = len(arrays)
        later = [(0, place) for place in range(count - 2, 0, -1)]
        self.path = [(0, 1), *later] if count > 1 else [(0,)]
        self.routes = ["NumPy"] * len(self.path)
        self.flops = _flops(arrays, self._terms, self._output)

    @queued
    def execute(
        self,
        *operands: Any,
        out: Any = None,
        alpha: complex | None = None,
        beta: complex | None = None,
        stream: Any = None,
    ) -> HostArray:
        """Contracts operands of the planned shapes and dtypes. Calling the object does the same."""
        if self._is_closed:
            raise ValueError("the contraction is closed")
        arrays = [operand(x) for x in operands]
        if [x.shape for x in arrays] != [shape for shape, _ in self._forms]:
            raise ValueError("the operands do not have the planned shapes")
        if [x.dtype for x in arrays] != [dtype for _, dtype in self._forms]:
            raise TypeError("the operands do not have the planned dtypes")
        given: Any = {k: v for k, v in (("alpha", alpha), ("beta", beta)) if v is not None}
        # Shifted, since the labels of an ellipsis are negative.
        shift = max(x.ndim for x in arrays)
        arguments: list[Any] = []
        for x, term in zip(arrays, self._terms, strict=True):
            arguments += x.copy(), [label + shift for label in term]
        output = [label + shift for label in self._output]
        return einsum(*arguments, output, out=out, **self._options | given)

    __call__ = execute


def _flops(arrays: list[HostArray], terms: list[Any], output: list[int]) -> int:
    extents: dict[int, int] = {}
    for x, term in zip(arrays, terms, strict=True):
        extents |= {a: n for a, n in zip(term, x.shape, strict=True) if extents.get(a, 1) == 1}
    total, kept = 0, set(terms[0])
    for number in range(min(1, len(terms) - 1), len(terms)):
        involved = kept | set(terms[number])
        kept = involved & {a for term in (*terms[number + 1 :], output) for a in term}
        total += math.prod(extents[label] for label in involved) * (1 + (kept < involved))
    return total


@queued
def tensordot(
    a: Any,
    b: Any,
    axes: Any = 2,
    *,
    out: Any = None,
    precision: str | None = None,
    autotune: bool = False,
    stream: Any = None,
) -> HostArray:
    """`numpy.tensordot`, with half precision summed in float32.

    `precision` and `autotune` do not change what is computed.

    See Also
    --------
    numbagpu.tensordot

    Examples
    --------
    >>> ng.reference.tensordot([[1, 2], [3, 4]], [1, 1], axes=1)
    array([3, 7])
    """
    return _product(lambda x, y: np.tensordot(x, y, axes), a, b, out, precision)


@queued
def matmul(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    precision: str | None = None,
    autotune: bool = False,
    stream: Any = None,
) -> HostArray:
    """`numpy.matmul`, with half precision summed in float32.

    `precision` and `autotune` do not change what is computed.

    See Also
    --------
    numbagpu.matmul

    Examples
    --------
    >>> ng.reference.matmul([[1, 2], [3, 4]], [1, 1])
    array([3, 7])
    """
    return _product(np.matmul, a, b, out, precision)


def _product(function: Any, a: Any, b: Any, out: Any, precision: str | None) -> HostArray:
    arrays = [operand(a), operand(b)]
    dtype, target = _promoted(arrays), None if out is None else writable(out)
    _check(arrays, target, dtype, "same_kind", precision)
    result = function(*(x.astype(_accumulator(dtype)) for x in arrays))
    return deliver(np.asarray(result).astype(dtype), target, "unsafe")


@queued
def transpose(a: Any, axes: Any = None) -> HostArray:
    """A view of a NumPy array with its axes permuted.

    See Also
    --------
    numbagpu.transpose

    Examples
    --------
    >>> ng.reference.transpose(np.ones((2, 3))).shape
    (3, 2)
    """
    return np.transpose(operand(a), axes)


@queued
def dot_general(
    lhs: Any,
    rhs: Any,
    dimension_numbers: Sequence[Sequence[Sequence[int]]],
    *,
    alpha: complex = 1,
    beta: complex = 0,
    conj_lhs: bool = False,
    conj_rhs: bool = False,
    precision: str | None = None,
    out: Out = None,
    stream: Any = None,
) -> HostArray:
    """``out = alpha * op(lhs) . op(rhs) + beta * out``, whose axes are batch, lhs free, rhs free.

    `precision` is checked, but full precision is always used.

    See Also
    --------
    numbagpu.dot_general

    Examples
    --------
    >>> ng.reference.dot_general(np.ones((2, 3)), np.ones(3), (((1,), (0,)), ((), ())))
    array([3., 3.])
    """
    a, b = operand(lhs), operand(rhs)
    if a.dtype != b.dtype:
        raise TypeError(f"lhs has dtype {a.dtype}, but rhs has {b.dtype}")
    if a.dtype.name not in _DOT_DTYPES:
        raise TypeError(f"dot_general takes {', '.join(_DOT_DTYPES)}, not {a.dtype}")
    _check_precision(precision, a.dtype)
    alpha = a.dtype.type(_factor(alpha, "alpha", a.dtype))
    beta = a.dtype.type(_factor(beta, "beta", a.dtype))
    if beta != 0 and out is None:
        raise ValueError("a beta other than 0 needs out")
    (lhs_contract, rhs_contract), (lhs_batch, rhs_batch) = dimension_numbers
    left = _Matrices(a.conj() if conj_lhs else a, "lhs", lhs_batch, lhs_contract)
    right = _Matrices(b.conj() if conj_rhs else b, "rhs", rhs_batch, rhs_contract)
    _check_extents("batch", left.batch, right.batch)
    _check_extents("contracting", left.contracted, right.contracted)

    shape = left.batch + left.free + right.free
    target = np.empty(shape, a.dtype) if out is None else matching(out, shape, a.dtype)
    with np.errstate(all="ignore"):
        result = (left.stack @ right.stack.swapaxes(1, 2)).reshape(shape)
        if math.prod(left.contracted):  # An empty sum stays 0 even if alpha is infinite.
            result = alpha * result
        target[...] = result + beta * target if beta != 0 else result
    return target


class _Matrices:
    """An operand as a ``stack`` of shape (batch, free, contracted), with the extents of each."""

    def __init__(self, x: HostArray, name: str, batch: Any, contract: Any) -> None:
        batch = [normalize_axis_index(axis, x.ndim, f"{name} batch") for axis in batch]
        contract = [normalize_axis_index(axis, x.ndim, f"{name} contracting") for axis in contract]
        for axis in range(x.ndim):
            if axis in batch and axis in contract:
                raise ValueError(f"{name} axis {axis} is both a batch and a contracting axis")
            if [*batch, *contract].count(axis) > 1:
                raise ValueError(f"{name} axis {axis} is repeated")
        free = [axis for axis in range(x.ndim) if axis not in batch and axis not in contract]
        extents = [tuple(x.shape[axis] for axis in group) for group in (batch, free, contract)]
        self.batch, self.free, self.contracted = extents
        self.stack = x.transpose([*batch, *free, *contract]).reshape(list(map(math.prod, extents)))


def _check_extents(role: str, lhs: tuple[int, ...], rhs: tuple[int, ...]) -> None:
    if len(lhs) != len(rhs):
        raise ValueError(f"lhs has {len(lhs)} {role} axes, but rhs has {len(rhs)}")
    if lhs != rhs:
        raise ValueError(f"the {role} axes have extents {lhs} in lhs, but {rhs} in rhs")
