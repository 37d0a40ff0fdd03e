"""Seeded random contractions, for a sweep that looks for cliffs beside the peers."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cupy
import torch

import numbagpu as ng
from bench.harness import peers
from bench.harness.rows import CUPY, MIB, OURS, TORCH

Calls = dict[str, Callable[[], Any]]

# These keep a call within a few milliseconds, and its tensors within a few hundred MiB.
_MOST_BYTES = 256 * MIB
_MOST_PRODUCTS = {
    torch.float16: 1 << 36,
    torch.bfloat16: 1 << 36,
    torch.float32: 1 << 34,
    torch.float64: 1 << 33,
    torch.complex64: 1 << 32,
    torch.complex128: 1 << 31,
    torch.int8: 1 << 36,
}
_DTYPES = [*_MOST_PRODUCTS, torch.float32, torch.float32, torch.float16]

# For each kind of work, the bounds on log2 of the batch, the rows, the columns and the sum.
_KINDS = {
    "matrices": ((0, 0), (5, 13), (5, 13), (5, 13)),
    "batched": ((1, 10), (3, 10), (3, 10), (3, 10)),
    "matrix by vector": ((0, 0), (2, 20), (0, 0), (2, 20)),
    "batched matrix by vector": ((1, 14), (2, 11), (0, 0), (2, 11)),
    "few vectors": ((0, 0), (9, 15), (1, 5), (9, 14)),
    "tall by small": ((0, 0), (14, 22), (1, 6), (1, 6)),
    "long sum": ((0, 0), (1, 7), (1, 7), (12, 22)),
    "tiny matrices": ((10, 18), (1, 4), (1, 4), (1, 4)),
    "outer": ((0, 0), (6, 14), (6, 14), (0, 0)),
    "dot": ((0, 0), (0, 0), (0, 0), (10, 26)),
    "small": ((0, 4), (2, 7), (2, 7), (2, 7)),
}


class _Work(NamedTuple):
    """``lhs``, ``rhs`` and ``out`` are subscripts."""

    kind: str
    function: str
    lhs: str
    rhs: str
    out: str
    extents: dict[str, int]
    dtype: torch.dtype


def cases(count: int, seed: int) -> Iterator[tuple[str, Calls]]:
    """Labels, and each library's call on its own view of the same operands.

    CuPy is left out for bfloat16 and int8. For int8, PyTorch's call is ``_int_mm``, and both
    results are int32. Iterate within ``peers.on_shared_stream`` and ``ng.stream``.
    """
    rng = random.Random(seed)
    for _ in range(count):
        work = _draw(rng)
        (a, left), (b, right) = (_operand(rng, work, term) for term in (work.lhs, work.rhs))
        dtype = str(work.dtype).removeprefix("torch.")
        subscripts = f"{work.lhs},{work.rhs}->{work.out}"
        label = f"{work.kind}, {work.function} {subscripts}, {left} by {right}, {dtype}"
        yield label, _calls(work, subscripts, a, b)


def _draw(rng: random.Random) -> _Work:
    dtype = rng.choice(_DTYPES)
    if dtype == torch.int8:  # _int_mm takes only such matrices.
        extents = {label: 32 * _extent(rng, 0, 7) for label in "ijk"}
        return _Work("matrices", "einsum", "ik", "kj", "ij", extents, dtype)
    kind = rng.choice(list(_KINDS))
    while True:
        count, m, n, k = (_extent(rng, *bounds) for bounds in _KINDS[kind])
        nbytes = count * max(m * k, k * n, m * n) * dtype.itemsize
        if nbytes <= _MOST_BYTES and count * m * n * k <= _MOST_PRODUCTS[dtype]:
            break
    if rng.random() < 0.5:
        m, n = n, m
    functions = ["einsum", "einsum", *["matmul"] * 2 * (k > 1), *["tensordot"] * (count == 1)]
    is_for_dot_general = dtype.itemsize > 2
    function = rng.choice(functions + ["dot_general"] * is_for_dot_general)
    if function == "matmul":
        extents = {"b": count, "i": m, "j": n, "k": k}
        terms = ["bik", "bkj", "bij"]
        if count == 1:  # Only then may a vector drop its axis.
            terms = ["".join(a for a in term if extents[a] > 1) for term in terms]
        lhs, rhs, out = terms
        return _Work(kind, function, lhs, rhs, out, extents, dtype)

    roles = [
        _factors(rng, *each)
        for each in zip(("bh", "ia", "jc", "kl"), (count, m, n, k), strict=True)
    ]
    batch, rows, columns, summed = ("".join(role) for role in roles)
    lhs, rhs = batch + rows + summed, batch + summed + columns
    if rng.random() < 0.5:
        lhs, rhs = _shuffled(rng, lhs), _shuffled(rng, rhs)
    out = batch + "".join(a for a in lhs + rhs if a in rows + columns)
    if function == "einsum" and rng.random() < 0.3:
        out = _shuffled(rng, out)
    return _Work(
        kind, function, lhs, rhs, out, {a: n for role in roles for a, n in role.items()}, dtype
    )


def _extent(rng: random.Random, low: int, high: int) -> int:
    """A power of two, a multiple of 8 or any number, spread evenly by its logarithm."""
    bits = rng.uniform(low, high)
    exact = round(2**bits)
    return rng.choice([1 << round(bits), exact - exact % 8 or exact, exact])


def _factors(rng: random.Random, labels: str, extent: int) -> dict[str, int]:
    """No axis for an extent of 1, and otherwise one, or two with about that product."""
    if extent >= 16 and rng.random() < 0.25:
        first = _extent(rng, 1, int(math.log2(extent)) - 1)
        return {labels[0]: first, labels[1]: extent // first}
    return {labels[0]: extent} if extent > 1 else {}


def _shuffled(rng: random.Random, labels: str) -> str:
    return "".join(rng.sample(labels, len(labels)))


def _operand(rng: random.Random, work: _Work, term: str) -> tuple[torch.Tensor, str]:
    """A tensor and its description. It is in C order, transposed, or cut from longer rows."""
    shape = [work.extents[label] for label in term]
    text = "x".join(map(str, shape))
    layout = rng.choice(["plain", "plain", "plain", "transposed", "transposed", "sliced"])
    if work.dtype == torch.int8 and (layout == "sliced" or term == work.lhs):
        layout = "plain"  # _int_mm may refuse anything else.
    if layout == "transposed" and len(shape) > 1:
        return peers.random([*shape[:-2], *shape[:-3:-1]], work.dtype).mT, f"{text} transposed"
    if layout == "sliced" and shape[-1] >= 16:
        longer = peers.random([*shape[:-1], shape[-1] + rng.choice([1, 8])], work.dtype)
        return longer[..., : shape[-1]], f"{text} sliced"
    return peers.random(shape, work.dtype), text


def _calls(work: _Work, subscripts: str, a: torch.Tensor, b: torch.Tensor) -> Calls:
    x, y = ng.asarray(a), ng.asarray(b)
    if work.dtype == torch.int8:
        return {
            OURS: lambda: ng.einsum(subscripts, x, y, dtype="int32"),
            TORCH: lambda: torch._int_mm(a, b),
        }
    operands: dict[str, tuple[Any, Any, Any]] = {OURS: (ng, x, y), TORCH: (torch, a, b)}
    if work.dtype != torch.bfloat16:
        operands[CUPY] = cupy, cupy.asarray(a), cupy.asarray(b)
    return {name: _call(work, subscripts, *each) for name, each in operands.items()}


def _call(work: _Work, subscripts: str, library: Any, a: Any, b: Any) -> Callable[[], Any]:
    """The peers have no ``dot_general``, so their users would write ``einsum``."""

    def axes(labels: list[str]) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(map(term.index, labels)) for term in (work.lhs, work.rhs))

    summed = axes([label for label in work.lhs if label not in work.out])
    if work.function == "matmul":
        return functools.partial(library.matmul, a, b)
    if work.function == "tensordot":
        return functools.partial(library.tensordot, a, b, summed)
    if work.function == "dot_general" and library is ng:
        batch = axes([label for label in work.out if label in work.lhs and label in work.rhs])
        return functools.partial(ng.dot_general, a, b, (summed, batch))
    return functools.partial(library.einsum, subscripts, a, b)
