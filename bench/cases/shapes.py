"""The host's cost of a call whose shape, or whose number, keeps changing."""

from __future__ import annotations

import itertools
import operator
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

import numbagpu as ng
from bench.harness import checks, peers, rounds
from bench.harness.rows import OURS, TORCH, Row, ratio_at_most

ROUNDS = 9
CALLS = 24  # in one timing, where each needs a shape of its own
BATCH_SIZES = 100
LENGTH = 1024
COLUMNS = 100
# The fewest rows, and the side of the square matrix that they multiply.
PRODUCTS = {"our kernel": (32, 16), "cuTENSOR": (160, 64), "cuBLAS": (256, 512)}

UPLOADS: dict[str, Callable[[np.ndarray], Any]] = {
    OURS: lambda host: ng.to_device(host, stream=peers.stream()),
    TORCH: lambda host: torch.from_numpy(host).cuda(),
}

Function = Callable[..., Any]
Schedule = Sequence[Sequence[Any]]  # The operands of each call.
Shape = tuple[int, ...]


class Loop(NamedTuple):
    """``schedules`` has one for each round."""

    function: Function
    schedules: Iterator[Schedule]


def rows() -> Iterator[Row]:
    ng.cache.clear()
    with peers.on_shared_stream():  # Our calls follow their operands' stream.
        yield _rfft_row()
        for route, (fewest, side) in PRODUCTS.items():
            yield _matmul_row(route, fewest, side)
        yield _graphed_row()
        yield from _arithmetic_rows()
        torch.backends.cuda.cufft_plan_cache.clear()
        ng.cache.clear()


def _rfft_row() -> Row:
    label = f"rfft, n = {LENGTH:,}, cycling through {BATCH_SIZES} batch sizes"
    host = _random((BATCH_SIZES, LENGTH))
    expected, loops = np.fft.rfft(host.astype(np.float64)), {}
    functions: dict[str, Function] = {OURS: ng.fft.rfft, TORCH: torch.fft.rfft}
    for name, function in functions.items():
        whole = UPLOADS[name](host)
        schedule = [(whole[:batch],) for batch in range(1, BATCH_SIZES + 1)]
        for (x,) in schedule:
            _check(f"{label}, {name}", function, (x,), expected[: x.shape[0]])
        loops[name] = Loop(function, itertools.repeat(schedule))
    return Row(label, rounds.medians(_seconds_per_call, loops, ROUNDS))


def _matmul_row(route: str, fewest: int, side: int) -> Row:
    label = f"matmul, new rows by {side} x {side}, on {route}"
    functions: dict[str, Function] = {OURS: ng.matmul, TORCH: torch.matmul}
    times = _on_new_shapes(label, functions, np.matmul, fewest, lambda m: [(m, side), (side, side)])
    return Row(label, times)


def _arithmetic_rows() -> Iterator[Row]:
    """NumPy, PyTorch and numbagpu spell each of these alike."""
    cases: dict[str, tuple[Function, Callable[[int], Sequence[Shape]]]] = {
        "x + y": (operator.add, lambda m: [(m, COLUMNS)] * 2),
        "x + row": (operator.add, lambda m: [(m, COLUMNS + 4), (COLUMNS + 4,)]),
        "x.sum()": (lambda x: x.sum(), lambda m: [(m, COLUMNS + 8)]),
        "x.sum(axis=-1)": (lambda x: x.sum(axis=-1), lambda m: [(m, COLUMNS + 12)]),
    }
    for name, (function, shapes) in cases.items():
        label = f"{name}, new shape"
        times = _on_new_shapes(label, dict.fromkeys(UPLOADS, function), function, 16, shapes)
        yield Row(label, times, [ratio_at_most(2.5, TORCH)])


def _graphed_row() -> Row:
    label = "@graphed, 2 steps, new number"
    functions: dict[str, Function] = {
        OURS: ng.graphed(lambda x, factor: ng.scale(ng.scale(x, factor), factor)),
        TORCH: lambda x, factor: x * factor * factor,
    }
    host, loops = _random((LENGTH,)), {}
    factors = np.linspace(1, 2, (ROUNDS + 1) * CALLS).reshape(-1, CALLS).tolist()
    for name, function in functions.items():
        x = UPLOADS[name](host)
        for factor in factors[0]:
            _check(f"{label}, {name}", function, (x, factor), host.astype(np.float64) * factor**2)
        schedules = [[(x, factor) for factor in series] for series in factors[1:]]
        loops[name] = Loop(function, iter(schedules))
    return Row(label, rounds.medians(_seconds_per_call, loops, ROUNDS))


def _on_new_shapes(
    label: str,
    functions: Mapping[str, Function],
    reference: Function,
    fewest: int,
    shapes: Callable[[int], Sequence[Shape]],
) -> dict[str, float]:
    """Checks one series of row counts, and times the others. Each spans the whole range."""
    counts = np.arange(fewest, fewest + (ROUNDS + 1) * CALLS)
    checked, *timed = (
        np.random.default_rng(0).permuted(counts.reshape(CALLS, -1), axis=1).T.tolist()
    )
    hosts = [_random(shape) for shape in shapes(int(counts[-1]))]

    def cut(wholes: Sequence[Any], count: int) -> list[Any]:
        return [x[: shape[0]] for x, shape in zip(wholes, shapes(count), strict=True)]

    loops, doubles = {}, [host.astype(np.float64) for host in hosts]
    for name, function in functions.items():
        wholes = list(map(UPLOADS[name], hosts))
        for count in checked:
            expected = np.asarray(reference(*cut(doubles, count)))
            _check(f"{label}, {name}", function, cut(wholes, count), expected)
        schedules = [[cut(wholes, count) for count in series] for series in timed]
        loops[name] = Loop(function, iter(schedules))
    return rounds.medians(_seconds_per_call, loops, ROUNDS)


def _random(shape: Shape) -> np.ndarray:
    """Positive, since a sum that cancels would have a large relative error."""
    return np.random.default_rng().random(shape, np.float32)


def _check(what: str, function: Function, operands: Sequence[Any], expected: np.ndarray) -> None:
    peers.poison_result(function(*operands))
    result = function(*operands)
    actual = ng.to_host(result) if isinstance(result, ng.Array) else result.cpu().numpy()
    checks.require_close(what, np.asarray(actual), expected, checks.SINGLE)


def _seconds_per_call(loop: Loop) -> float:
    function, schedule, stream = loop.function, next(loop.schedules), peers.stream()
    stream.synchronize()
    started = time.perf_counter()
    for operands in schedule:
        function(*operands)
    stream.synchronize()
    return (time.perf_counter() - started) / len(schedule)
