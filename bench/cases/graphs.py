"""Graphs and ``launch`` beside Numba and PyTorch, and what each feature gains a circle pipeline."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numba import cuda

import numbagpu as ng
from bench.harness import checks, peers, rounds, wall_time
from bench.harness.rows import NUMBA, OURS, TORCH, Row, ratio_at_most, speed_at_least
from numbagpu.circle.field import m31_mul
from numbagpu.reference import circle as reference

Call = Callable[[], Any]

ITEMS, STEPS, FACTOR = 1024, 20, 1.0625
ROUNDS, RUNS, SETS = 15, 128, 64
WITHOUT = "switched off"
CIRCLE_SHAPES = [(16, 1 << 10), (16, 1 << 20)]


@cuda.jit  # type: ignore[untyped-decorator]
def multiply(x: Any, out: Any) -> None:
    i = cuda.grid(1)
    if i < len(x):
        out[i] = x[i] * np.float32(FACTOR)


@cuda.jit  # type: ignore[untyped-decorator]
def scale_and_pad(x: Any, factor: int, out: Any) -> None:
    i, column = cuda.grid(1), cuda.blockIdx.y
    out[column, i] = m31_mul(x[column, i], factor) if i < x.shape[1] else 0


def rows() -> Iterator[Row]:
    with peers.on_shared_stream() as stream:
        yield from _pipelines(stream)
        yield from _launches(stream)
        for shape in CIRCLE_SHAPES:
            yield from _circle_gains(shape, stream)


def _medians(calls: Mapping[str, Call], runs: int = RUNS) -> dict[str, float]:
    def seconds(call: Call) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(runs):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / runs

    return rounds.medians(seconds, calls, ROUNDS)


def _pipelines(stream: Any) -> Iterator[Row]:
    host = np.random.default_rng().standard_normal(ITEMS, np.float32)
    stages = [host, *[np.full_like(host, np.nan)] * STEPS]
    ours = [ng.to_device(stage, stream=stream) for stage in stages]
    numbas = [cuda.to_device(stage, stream=stream) for stage in stages]
    torchs = [torch.tensor(stage, device="cuda") for stage in stages]
    plain = multiply[(*ng.launch_dims(ITEMS), stream)]

    with ng.Graph() as graph:
        for x, out in itertools.pairwise(ours):
            ng.launch(multiply, *ng.launch_dims(ITEMS), x, out)
    their_graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(their_graph):
        for x, out in itertools.pairwise(torchs):
            torch.mul(x, FACTOR, out=out)

    def steps(x: Any) -> Any:
        return functools.reduce(ng.scale, [FACTOR] * STEPS, x)

    graphed = ng.graphed(steps)
    calls: dict[str, Call] = {
        OURS: lambda: graph.launch(stream),
        TORCH: their_graph.replay,
        NUMBA: lambda: [plain(*pair) for pair in itertools.pairwise(numbas)],
    }
    for call in calls.values():
        call()
    torch.cuda.synchronize()
    for result in ours[-1], torchs[-1], numbas[-1], graphed(ours[0]), steps(ours[0]):
        checks.require_close("pipeline", ng.to_host(result), host * FACTOR**STEPS, checks.SINGLE)
    targets = [speed_at_least(20, NUMBA), ratio_at_most(1.1, TORCH)]
    yield Row("20 steps as a graph", _medians(calls), targets)
    yield Row(
        "the same, launch() with no stream",
        _medians({OURS: graph.launch, TORCH: their_graph.replay}),
    )
    calls = {OURS: lambda: graphed(ours[0]), WITHOUT: lambda: steps(ours[0])}
    yield _gain("20 allocating steps, @graphed", _medians(calls))


def _launches(stream: Any) -> Iterator[Row]:
    hosts = np.random.default_rng().standard_normal((SETS, ITEMS), np.float32)
    dimensions, blank = ng.launch_dims(ITEMS), np.full(ITEMS, np.nan, np.float32)
    plain = multiply[(*dimensions, stream)]

    def through_launch(pairs: Any) -> None:
        for x, out in pairs:
            ng.launch(multiply, *dimensions, x, out)

    def plainly(pairs: Any) -> None:
        for x, out in pairs:
            plain(x, out)

    # Each row's launcher, the maker of its arrays, and its least speed against Numba's own.
    forms: dict[str, tuple[Any, Any, float]] = {
        "ng.launch, on numbagpu's arrays": (through_launch, ng.to_device, 2.5),
        "ng.launch, on Numba's arrays": (through_launch, cuda.to_device, 2.5),
        "a plain launch, on numbagpu's arrays": (plainly, ng.to_device, 0.95),
    }
    calls: dict[str, Call] = {}
    for name, (launcher, upload, _) in {**forms, NUMBA: (plainly, cuda.to_device, 1)}.items():
        pairs = [(upload(host, stream=stream), upload(blank, stream=stream)) for host in hosts]
        calls[name] = functools.partial(launcher, pairs)
        calls[name]()
        found = np.stack([ng.to_host(out) for _, out in pairs])
        checks.require_close(name, found, hosts * FACTOR, checks.SINGLE)
    times = {name: seconds / SETS for name, seconds in _medians(calls, 4).items()}
    for name, (*_, least) in forms.items():
        yield Row(name, {OURS: times[name], NUMBA: times[NUMBA]}, [speed_at_least(least, NUMBA)])


def _gain(label: str, times: Mapping[str, float]) -> Row:
    return Row(f"{label}: {times[WITHOUT] / times[OURS]:.2f}x", times)


def _extension_by_layers(log_n: int) -> Callable[[Any, Any], None]:
    inverse = [ng.circle.twiddles(log_n, layer, inverse=True) for layer in range(log_n)]
    forward = [ng.circle.twiddles(log_n + 1, layer) for layer in range(log_n + 1)]

    def extend(x: Any, out: Any) -> None:
        for layer, twiddles in enumerate(inverse):
            ng.circle.fft_layer(x, layer, twiddles, inverse=True)
        blocks, threads = ng.launch_dims(2 << log_n)
        ng.launch(scale_and_pad, (blocks, len(x)), threads, x, 1 << 31 - log_n, out)
        for layer in reversed(range(log_n + 1)):
            ng.circle.fft_layer(out, layer, forward[layer])

    return extend


def _circle_gains(shape: tuple[int, int], stream: Any) -> Iterator[Row]:
    columns, log_n = shape[0], shape[1].bit_length() - 1
    extended = (columns, 2 << log_n)
    pageable = (
        np.random.default_rng().integers(ng.circle.P, size=shape, dtype=np.uint32),
        np.empty(extended, np.uint32),
    )
    pinned = ng.pinned_empty(shape, np.uint32), ng.pinned_empty(extended, np.uint32)
    pinned[0][...] = pageable[0]
    expected = reference.lde(pageable[0][-1], 1)

    def pipeline(
        host: tuple[Any, Any] = pinned,
        allocate: Any = ng.empty,
        extend: Any = lambda x, out: ng.circle.lde(x, 1, out=out),
    ) -> None:
        with ng.stream(stream):
            x, out = allocate(shape, np.uint32), allocate(extended, np.uint32)
            extend(ng.to_device(host[0], out=x), out)
            ng.to_host(out, out=host[1])

    with ng.Graph() as graph:
        pipeline()
    comparisons: dict[str, tuple[Call, Call]] = {
        "graph": (lambda: graph.launch(stream), pipeline),
        "pinned memory": (pipeline, functools.partial(pipeline, host=pageable)),
        "pool": (
            pipeline,
            functools.partial(
                pipeline, allocate=functools.partial(cuda.device_array, stream=stream)
            ),
        ),
        "layer fusion": (pipeline, functools.partial(pipeline, extend=_extension_by_layers(log_n))),
    }
    for feature, (on, off) in comparisons.items():
        for call, result in (
            (on, pinned[1]),
            (off, (pageable if feature == "pinned memory" else pinned)[1]),
        ):
            result.fill(ng.circle.P)
            call()
            ng.synchronize()
            checks.require_equal(feature, result[-1], expected)
        # Numba frees in batches, so a round has many runs.
        times = wall_time.medians({OURS: [on] * 32, WITHOUT: [off] * 32}, 3)
        yield _gain(f"circle pipeline, 2^{log_n} x {columns}, {feature}", times)
