"""``einsum`` and its relatives, on ``numpy.einsum``."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagpu.reference.checks import HostArray, operand, require_shape, scalar, supported, writable

_MOST_LABELS = 52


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

    ``optimize``, ``memory_limit``, ``precision`` and ``autotune`` do not change what is computed.
    """
    arrays, terms, output = _separated(subscripts, operands)
    target = None if out is None else writable(out)
    given = [*arrays, *([] if target is None else [target])]
    work = _promoted(given) if dtype is None else supported(dtype)
    alpha, beta = _factor(alpha, "alpha", work), _factor(beta, "beta", work)
    _check(given if beta != 0 else arrays, target, work, casting, precision)
    if beta != 0 and target is None:
        raise ValueError("a beta other than 0 needs out")
    for number in {
        _operand_number(k, len(arrays)) for k in (conj if np.iterable(conj) else [conj])
    }:
        arrays[number] = (
            arrays[number].conj() if arrays[number].dtype.kind == "c" else arrays[number]
        )

    is_half = work.name in ("float16", "bfloat16")
    only_views = len(arrays) == 1 and len(output) == len(set(terms[0])) and alpha == 1 and not beta
    held = np.dtype("float32") if is_half and not only_views else work
    with np.errstate(all="ignore"):
        result = _contract([x.astype(held, copy=False) for x in arrays], terms, output)
        if alpha != 1:
            result = np.asarray(result * np.array(alpha).astype(held))
        if target is None:
            layout: Any = order or ("K" if only_views else "C")
            return result.astype(work, layout, copy=not only_views)
        require_shape(target, result.shape)
        if beta != 0:
            result = result + np.array(beta).astype(held) * target.astype(work).astype(held)
        target[...] = result.astype(work)
    return target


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


def _as_numpys(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype("float16") if dtype.name == "bfloat16" else dtype


def _promoted(arrays: Sequence[HostArray]) -> np.dtype[Any]:
    found = np.result_type(*(_as_numpys(x.dtype) for x in arrays))
    halves = {x.dtype for x in arrays if _as_numpys(x.dtype) == np.float16}
    if found != np.float16:
        return found
    return halves.pop() if len(halves) == 1 else np.dtype("float32")


def _factor(value: Any, name: str, dtype: np.dtype[Any]) -> Any:
    allowed = {"c": "biufc", "f": "biuf"}.get(_as_numpys(dtype).kind, "biu")
    kind = "i" if type(value) is int else np.asarray(scalar(value, name)).dtype.kind
    if kind not in allowed:
        raise TypeError(f"{name} is a {type(value).__name__}, but the result has dtype {dtype}")
    return value


def _check(
    arrays: list[HostArray], out: Any, dtype: np.dtype[Any], casting: Any, precision: str | None
) -> None:
    casts = [(x.dtype, dtype) for x in arrays] + ([] if out is None else [(dtype, out.dtype)])
    for source, target in casts:
        if not np.can_cast(_as_numpys(source), _as_numpys(target), casting):
            raise TypeError(f"cannot cast {source} to {target} under the rule {casting!r}")
    reduced = ("tf32", "3xtf32") if dtype.name in ("float32", "complex64") else ()
    if precision not in (None, "highest", *reduced):
        raise ValueError(f"precision {precision!r} is not one for {dtype}")


def _operand_number(number: int, count: int) -> int:
    if isinstance(number, bool | np.bool_):
        raise TypeError("conj takes the numbers of operands, such as [0], not booleans")
    if not -count <= number < count:
        raise ValueError(f"conj names operand {number}, but there are only {count}")
    return number % count


class Contraction:
    """Holds ``einsum``'s arguments. ``path`` and ``flops`` are those of going left to right."""

    def __init__(self, subscripts: Any, *operands: Any, out: Any = None, **options: Any) -> None:
        arrays, self._terms, self._output = _separated(subscripts, operands)
        self._options, self._closed = options, False
        self._forms = [(x.shape, x.dtype) for x in arrays]
        example = self.execute(*arrays, out=None if out is None else writable(out).copy())
        self.shape, self.dtype, self.workspace_bytes = example.shape, example.dtype, 0
        count = len(arrays)
        later = [(0, place) for place in range(count - 2, 0, -1)]
        self.path = [(0, 1), *later] if count > 1 else [(0,)]
        self.routes = ["NumPy"] * len(self.path)
        self.flops = _flops(arrays, self._terms, self._output)

    def execute(
        self,
        *operands: Any,
        out: Any = None,
        alpha: complex | None = None,
        beta: complex | None = None,
        stream: Any = None,
    ) -> HostArray:
        if self._closed:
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

    def close(self) -> None:
        self._closed = True

    def __enter__(self) -> Contraction:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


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
    return _product(lambda x, y: np.tensordot(x, y, axes), a, b, out, precision)


def matmul(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    precision: str | None = None,
    autotune: bool = False,
    stream: Any = None,
) -> HostArray:
    return _product(np.matmul, a, b, out, precision)


def _product(function: Any, a: Any, b: Any, out: Any, precision: str | None) -> HostArray:
    arrays = [operand(a), operand(b)]
    dtype, target = _promoted(arrays), None if out is None else writable(out)
    _check(arrays, target, dtype, "same_kind", precision)
    held = np.dtype("float32") if _as_numpys(dtype) == np.float16 else dtype
    result = np.asarray(function(*(x.astype(held) for x in arrays))).astype(dtype)
    if target is None:
        return result
    require_shape(target, result.shape)
    target[...] = result
    return target


def transpose(a: Any, axes: Any = None) -> HostArray:
    return np.transpose(operand(a), axes)
