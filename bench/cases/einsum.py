"""Contractions in float32 without TF32, with every contender allocating its result."""

from __future__ import annotations

import contextlib
import os
import statistics
import sys
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import cupy
import torch

import numbagpu as ng
from bench.cases.support import contractions, small_calls
from bench.cases.support.contractions import Case
from bench.harness import checks, device_time, peak_memory, peers, rounds
from bench.harness.device_time import Call
from bench.harness.rows import CUPY, MIB, OURS, TORCH, Row, Target, ratio_at_most, speed_at_least
from bench.report import tables

Times = dict[str, float]

TUNED = "numbagpu, tuned"
CONTIGUOUS = "PyTorch, contiguous"
NVMATH = "nvmath-python"

ROUNDS = 3
TOLERANCE = 5e-5  # The longest sums have 144,000 terms. TF32 is still six times as far out.
NVMATH_DEADLINE_SECONDS = 46  # It has no target, so it goes last and takes what time is left.
SMALL: Case = {
    "name": "one small call",
    "subscripts": "bij,bjk->bik",
    "extents": {"b": 8, "i": 16, "j": 16, "k": 16},
}
SMALL_ROUNDS = 11


class Problem(NamedTuple):
    subscripts: str
    a: torch.Tensor
    b: torch.Tensor
    expected: torch.Tensor


def rows() -> Iterator[Row]:
    cases, started = contractions.cases(), time.perf_counter()
    torch.backends.cuda.matmul.allow_tf32 = False
    os.environ["CUPY_TF32"] = "0"
    times: dict[str, Times] = {}
    memory: list[Row] = []
    failures: list[str] = []
    with peers.on_shared_stream() as stream:
        with _surviving(SMALL, failures):  # Our calls follow their operands' stream.
            times[SMALL["name"]] = _small_times()
        for case in cases:
            with _surviving(case, failures), ng.stream(stream):
                times[case["name"]], peaks = _measure(case)
                memory.append(peaks)
        if not failures:
            # A crash in nvmath-python's bindings would end the process before the table is shown.
            print(tables.text([*_rows(cases, times), *memory]), file=sys.stderr, flush=True)
            for case in (*cases, SMALL):
                with _excusing(NVMATH, case["subscripts"]):
                    if time.perf_counter() - started > NVMATH_DEADLINE_SECONDS:
                        raise TimeoutError("the group's time is up")
                    times[case["name"]][NVMATH] = _nvmath_seconds(case)
        yield from _rows(cases, times)  # Leaving the stream fails after a fault on the device.
        yield from memory
    if failures:
        raise RuntimeError(f"these cases failed, as shown above: {', '.join(failures)}")


@contextlib.contextmanager
def _surviving(case: Case, failures: list[str]) -> Iterator[None]:
    """A case that fails still fails the group, but only once the others have been measured."""
    try:
        yield
        peers.release_memory()
    except Exception:
        print(f"{case['name']} failed: {traceback.format_exc()}", file=sys.stderr, flush=True)
        failures.append(case["name"])


@contextlib.contextmanager
def _excusing(name: str, subscripts: str) -> Iterator[None]:
    """A peer that fails is left out, and we must not."""
    try:
        yield
    except Exception as error:
        if name in (OURS, TUNED):
            raise
        print(f"{name} is left out of {subscripts}: {error!r}", file=sys.stderr, flush=True)


def _problem(case: Case) -> Problem:
    subscripts = case["subscripts"]
    terms = subscripts.partition("->")[0].split(",")
    a, b = (peers.random([case["extents"][k] for k in term], torch.float32) for term in terms)
    return Problem(subscripts, a, b, torch.einsum(subscripts, a.double(), b.double()))


def _check(problem: Problem, name: str, call: Call) -> None:
    peers.poison_result(call())
    actual = peers.as_tensor(call())
    checks.require_close(f"{problem.subscripts}, {name}", actual, problem.expected, TOLERANCE)


def _contenders(case: Case) -> dict[str, Call]:
    """The calls that give the right answer."""
    subscripts, a, b, _ = problem = _problem(case)
    our_a, our_b = (ng.copy(x, stream=peers.stream()) for x in (a, b))
    cupy_a, cupy_b = cupy.asarray(a), cupy.asarray(b)
    calls: dict[str, Call] = {
        OURS: lambda: ng.einsum(subscripts, our_a, our_b),
        TUNED: lambda: ng.einsum(subscripts, our_a, our_b, autotune=True),
        TORCH: lambda: torch.einsum(subscripts, a, b),
        CONTIGUOUS: lambda: torch.einsum(subscripts, a, b).contiguous(),
        CUPY: lambda: cupy.einsum(subscripts, cupy_a, cupy_b),
    }
    checked = {}
    for name, call in calls.items():
        with _excusing(name, subscripts):
            _check(problem, name, call)
            checked[name] = call
    return checked


def _nvmath_seconds(case: Case) -> float:
    from nvmath.tensor import BinaryContraction

    subscripts, a, b, _ = problem = _problem(case)
    measure = small_calls.seconds if case is SMALL else device_time.seconds
    # By default it chooses the result's strides, and then does less than our call on cuTENSOR.
    with BinaryContraction(subscripts, a, b, options={"result_layout": "C"}) as contraction:
        contraction.plan()
        _check(problem, NVMATH, contraction.execute)
        return rounds.medians(measure, {NVMATH: contraction.execute}, ROUNDS)[NVMATH]


def _against(times: Times, *targets: Target) -> list[Target]:
    return [target for target in targets if target.against in times]


def _measure(case: Case) -> tuple[Times, Row]:
    calls = _contenders(case)
    times = rounds.medians(device_time.seconds, calls, ROUNDS)
    peaks = {name: peak_memory.ours(calls[name]) for name in (OURS, TUNED)}
    targets = []
    if TORCH in calls:
        peaks[TORCH] = peak_memory.pytorchs(calls[TORCH])
        permutes = peaks[TORCH] > calls[TORCH]().nbytes + 2 * MIB  # Its blocks are rounded up.
        targets = [ratio_at_most(1, TORCH)] if permutes else []
    return times, Row(f"{case['name']}: memory", peaks, targets, unit="bytes")


def _rows(cases: Sequence[Case], times: Mapping[str, Times]) -> Iterator[Row]:
    for case in (SMALL, *cases):
        if values := times.get(case["name"]):
            small = _against(values, speed_at_least(2.5, TORCH), speed_at_least(10, CUPY))
            label = f"{case['name']}, {case['subscripts']}"
            yield Row(label, values, small if case is SMALL else ())
    # The targets are for the whole of the published set.
    if contractions.PUBLISHED.exists() and all(case["name"] in times for case in cases):
        yield from _summaries({case["name"]: times[case["name"]] for case in cases})


def _summaries(cases: Mapping[str, Times]) -> Iterator[Row]:
    complete = [
        name for name in next(iter(cases.values())) if all(name in t for t in cases.values())
    ]
    means = {name: statistics.geometric_mean(t[name] for t in cases.values()) for name in complete}
    tuned = means.pop(TUNED)
    for label, ours, bound in ("untuned", means[OURS], 1.3), ("tuned", tuned, 1.5):
        targets = _against(means, speed_at_least(bound, TORCH), speed_at_least(1.5, CUPY))
        yield Row(f"geometric mean, {label}", {**means, OURS: ours}, targets)
    if CONTIGUOUS in complete:
        name, times = max(cases.items(), key=lambda case: case[1][TUNED] / case[1][CONTIGUOUS])
        values = {OURS: times[TUNED], CONTIGUOUS: times[CONTIGUOUS]}
        yield Row(f"worst case, tuned: {name}", values, [speed_at_least(0.95, CONTIGUOUS)])


def _small_times() -> Times:
    calls = _contenders(SMALL)
    calls.pop(CONTIGUOUS, None)
    return rounds.medians(small_calls.seconds, calls, SMALL_ROUNDS)
