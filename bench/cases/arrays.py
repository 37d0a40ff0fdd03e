"""Arithmetic, reductions, scans, gathers and sorts, as a NumPy user writes them."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cupy
import torch

import numbagpu as ng
from bench.harness import attempts, checks, device_time, peers, rounds
from bench.harness.rows import CUPY, OURS, TORCH, Row, speed_at_least

ROWS, COLUMNS = 1 << 14, 1 << 13
ITEMS, SORTED_ITEMS, SMALL_ITEMS = ROWS * COLUMNS, 1 << 24, 1024
SMALL_CALLS, SMALL_ROUNDS = 512, 31
SLOW_SECONDS = 0.01  # A peer that takes longer is timed only once.
NAMESPACES = {OURS: ng, TORCH: torch, CUPY: cupy}
COMPILED, CUPY_FUSED = "torch.compile", "cupy.fuse"

Function = Callable[..., Any]  # Of a namespace, and then the operands.


class Case(NamedTuple):
    """``torch`` is PyTorch's spelling, where it has its own."""

    label: str
    operands: str
    function: Function
    bound: float = 0.95
    torch: Function | None = None


def _operand(name: str) -> torch.Tensor:
    match name:
        case "i":
            return torch.randint(ITEMS, (ITEMS,), device="cuda")
        case "r":
            return torch.randint(ROWS, (ROWS,), device="cuda")
        case "m":
            return peers.random((ITEMS,), torch.float32) > 0
        case "u":
            return peers.random((ROWS, COLUMNS), torch.uint8)
    shapes = {
        "x": (ROWS, COLUMNS),
        "t": (COLUMNS, ROWS),
        "s": (SORTED_ITEMS,),
        "n": (ITEMS // 4, 4),
    }
    dtype = {"z": torch.complex64, "d": torch.float64, "h": torch.float16}.get(name, torch.float32)
    return peers.random(shapes.get(name, (ITEMS,)), dtype)


def _along(name: str, axis: int, torchs: str = "") -> Case:
    def spelt(name: str) -> Function:
        return lambda xp, x: getattr(xp, name)(x, axis=axis)

    return Case(f"{name}, axis {axis}", "x", spelt(name), torch=spelt(torchs or name))


CASES = [
    Case("x + y", "xx", lambda xp, x, y: x + y),
    Case("x + y, float16", "hh", lambda xp, x, y: x + y),
    Case("x * y, complex64", "zz", lambda xp, x, y: x * y),
    Case("exp(x)", "x", lambda xp, x: xp.exp(x)),
    Case("x > 0", "x", lambda xp, x: x > 0),
    Case("where(mask, x, y)", "mvv", lambda xp, m, x, y: xp.where(m, x, y)),
    Case("x + row", "x", lambda xp, x: x + x[0]),
    Case("x * column", "x", lambda xp, x: x * x[:, :1]),
    Case("x[1:] - x[:-1]", "v", lambda xp, x: x[1:] - x[:-1]),
    Case("x + y.T", "xt", lambda xp, x, y: x + y.T),
    Case("x.T + y.T", "xx", lambda xp, x, y: x.T + y.T),
    Case("sum", "x", lambda xp, x: x.sum()),
    Case("sum, float64", "d", lambda xp, x: x.sum()),
    Case("sum, uint8", "u", lambda xp, x: x.sum()),
    *(_along("sum", axis) for axis in (0, 1)),
    Case("sum of x.T, axis 1", "x", lambda xp, x: x.T.sum(axis=1)),
    Case("sum of 2^25 x 4, axis 0", "n", lambda xp, x: x.sum(axis=0)),
    Case("sum of 2^25 x 4, axis 1", "n", lambda xp, x: x.sum(axis=1)),
    Case("max", "x", lambda xp, x: x.max()),
    *(_along("max", axis, "amax") for axis in (0, 1)),
    Case("argmax", "x", lambda xp, x: x.argmax()),
    *(_along("argmax", axis) for axis in (0, 1)),
    Case("var", "x", lambda xp, x: x.var(), torch=lambda xp, x: x.var(correction=0)),
    Case("cumulative_sum", "v", lambda xp, x: x.cumsum(0), 0.8),
    Case("cumulative_sum, axis 0", "x", lambda xp, x: x.cumsum(0), 0.8),
    Case("cumulative_sum, axis 1", "x", lambda xp, x: x.cumsum(1), 0.8),
    Case("take, random items", "vi", lambda xp, x, i: xp.take(x, i), 0.8),
    Case("take, random rows", "xr", lambda xp, x, i: x[i], 0.8),
    Case("x[mask], half true", "vm", lambda xp, x, m: x[m], 0.8),
    Case("sort, 2^24", "s", lambda xp, x: xp.sort(x), 0.5, lambda xp, x: xp.sort(x).values),
    Case(
        "argsort, 2^24", "s", lambda xp, x: xp.argsort(x), 0.5, lambda xp, x: x.argsort(stable=True)
    ),
]


# CuPy names a kernel after its function, so these cannot be lambdas.
def multiply_add(a: Any, b: Any, c: Any) -> Any:
    return a * b + c


def power(z: Any) -> Any:
    return abs(z) ** 2


FUSED = [
    Case("fused a * b + c", "xxx", multiply_add, 1.4),
    Case("fused abs(z) ** 2", "z", power, 2.2),
]
SMALL = [
    Case("x + y", "xx", lambda x, y: x + y, 1),
    Case("x.sum()", "x", lambda x: x.sum(), 1),
]


def rows() -> Iterator[Row]:
    with peers.on_shared_stream() as stream, ng.stream(stream):
        yield from attempts.each(functools.partial(_plain, case) for case in CASES)
        yield from attempts.each(functools.partial(_fused, case) for case in FUSED)
    with peers.on_shared_stream():  # Our calls follow their operands' stream.
        yield from map(_small, SMALL)


def _plain(case: Case) -> Row:
    tensors = list(map(_operand, case.operands))
    functions = {name: functools.partial(case.function, xp) for name, xp in NAMESPACES.items()}
    functions[TORCH] = functools.partial(case.torch or case.function, torch)
    return _timed(case, tensors, {name: (f, name) for name, f in functions.items()})


def _fused(case: Case) -> Row:
    function = case.function
    contenders = {
        OURS: (ng.fuse(function), OURS),
        TORCH: (function, TORCH),
        CUPY: (function, CUPY),
        COMPILED: (torch.compile(function), TORCH),
        CUPY_FUSED: (cupy.fuse(function), CUPY),
    }
    return _timed(case, list(map(_operand, case.operands)), contenders)


def _timed(
    case: Case, tensors: Sequence[torch.Tensor], contenders: dict[str, tuple[Function, str]]
) -> Row:
    """Each contender is a function, and the library whose arrays it takes."""
    views = list(map(peers.views, tensors))
    calls = {
        name: functools.partial(function, *(x[library] for x in views))
        for name, (function, library) in contenders.items()
    }
    expected = contenders[TORCH][0](*map(_widened, tensors))
    moved = sum(x.nbytes for x in tensors) + calls[TORCH]().nbytes

    def check(name: str, call: Function) -> None:
        found, what = peers.as_tensor(call()), f"{case.label}, {name}"
        if expected.is_floating_point() or expected.is_complex():
            tolerance = 1e-3 if "h" in case.operands else 10 * checks.SINGLE
            checks.require_close(what, found.to(expected.dtype), expected, tolerance)
        else:
            checks.require_equal(what, found.to(expected.dtype), expected)

    passed, note = attempts.passing(case.label, calls, check)
    once = {name: _seconds(call) for name, call in passed.items()}
    slow = {name: t for name, t in once.items() if t > SLOW_SECONDS and name != OURS}
    quick = {name: call for name, call in passed.items() if name not in slow}
    values = {**device_time.timed_row(case.label, quick, moved).values, **slow}
    faster = min((name for name in (TORCH, CUPY) if name in values), key=values.__getitem__)
    return Row(
        case.label, values, [speed_at_least(case.bound, faster)], bytes_moved=moved, note=note
    )


def _seconds(call: Function) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def _widened(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.complex128) if x.is_complex() else x.double() if x.is_floating_point() else x


def _small(case: Case) -> Row:
    label = f"{case.label}, {SMALL_ITEMS:,} items"
    tensors = [torch.rand(SMALL_ITEMS, device="cuda") for _ in case.operands]
    operands = {
        OURS: [ng.to_device(x.cpu().numpy(), stream=peers.stream()) for x in tensors],
        TORCH: tensors,
        CUPY: list(map(cupy.asarray, tensors)),
    }
    expected = case.function(*map(_widened, tensors))
    for name, given in operands.items():
        found = peers.as_tensor(case.function(*given)).double()
        checks.require_close(f"{label}, {name}", found, expected, checks.SINGLE)

    def seconds(given: Sequence[Any]) -> float:
        function, start = case.function, time.perf_counter()
        for _ in range(SMALL_CALLS):
            function(*given)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / SMALL_CALLS

    times = rounds.medians(seconds, operands, SMALL_ROUNDS)
    return Row(label, times, [speed_at_least(case.bound, TORCH)])
