"""Whether memory levels off over many calls on changing shapes."""

from __future__ import annotations

import itertools
import mmap
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

import numbagpu as ng
from bench.harness import checks
from bench.harness.rows import MIB, OURS, Row, excess_at_most

CALLS = 100_000
SAMPLES = 20
CHECKED = 40  # results before each sample
HALFWAY = "halfway"

KERNEL_SHAPES = 8000
KERNEL_WINDOW = 256
PLANS = 64
# Two windows fit in so many, so that plans are built and evicted at the pace of the drift.
VENDOR_SHAPES = 300
VENDOR_WINDOW = 24
# Few lengths, since the code that cuFFT loads for each stays loaded; the batch makes a plan new.
FFT_LENGTHS = (64, 96, 128, 256, 512, 1024)

Shape = tuple[int, ...]


class Operation(NamedTuple):
    name: str
    shapes: Iterator[Shape]
    operands: Callable[[Any, Shape], Sequence[Any]]  # cuts them from a buffer, on either side
    ours: Callable[..., Any]
    reference: Callable[..., np.ndarray]


class Gauge(NamedTuple):
    label: str
    read: Callable[[], int]
    growth_bound: int


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def _device_bytes() -> int:
    free, total = cuda.current_context().get_memory_info()
    return int(total - free)


GAUGES = (
    Gauge("resident host memory", _resident_bytes, 16 * MIB),
    Gauge("reserved by the pool", lambda: ng.memory.stats().reserved, 32 * MIB),
    Gauge("device memory not free", _device_bytes, 32 * MIB),
)


def rows() -> Iterator[Row]:
    ng.cache.clear()
    ng.memory.trim()
    readings, evictions = [], []
    usual = ng.cache.stats().max_entries
    ng.cache.resize(PLANS)
    try:
        for _ in _stretches():
            readings.append([gauge.read() for gauge in GAUGES])
            evictions.append(ng.cache.stats().evictions)
    finally:
        ng.cache.resize(usual)
    middle = SAMPLES // 2 - 1
    evicted = evictions[-1] - evictions[middle]
    if not evicted:
        raise RuntimeError("no plan was evicted, so the calls did not strain the plan cache")
    note = f"The highest sample in the last half of {CALLS:,} calls, which evicted {evicted} plans."
    for gauge, samples in zip(GAUGES, zip(*readings, strict=True), strict=True):
        values = {OURS: max(samples[middle + 1 :]), HALFWAY: samples[middle]}
        targets = [excess_at_most(gauge.growth_bound, HALFWAY)]
        yield Row(gauge.label, values, targets, unit="bytes", note=note, samples=samples)


def _stretches() -> Iterator[None]:
    """Makes the calls, and pauses, with the stream idle, whenever a sample is due."""
    host = np.random.default_rng().standard_normal(2**17, np.float32)
    buffer = ng.to_device(host, stream=cuda.stream())
    operations = itertools.cycle(_operations())
    for _ in range(SAMPLES):
        latest: deque[tuple[Operation, Shape, Any]] = deque(maxlen=CHECKED)
        for operation in itertools.islice(operations, CALLS // SAMPLES):
            shape = next(operation.shapes)
            latest.append((operation, shape, operation.ours(*operation.operands(buffer, shape))))
        for operation, shape, result in latest:
            expected = operation.reference(*operation.operands(host, shape))
            what = f"{operation.name} of shape {shape}"
            checks.require_close(what, ng.to_host(result), expected, checks.SINGLE)
        yield


def _operations() -> list[Operation]:
    sides, extents = range(2, 128), range(36, 68, 4)
    return [
        Operation(
            "scale",
            _drift(itertools.product(sides, sides), KERNEL_SHAPES, KERNEL_WINDOW),
            _corner,
            lambda x: ng.scale(x, 2.5),
            lambda x: x.astype(np.float64) * 2.5,
        ),
        Operation(
            "copy",
            _drift(itertools.product(sides, sides), KERNEL_SHAPES, KERNEL_WINDOW),
            _corner,
            lambda x: ng.copy(x.T),
            np.transpose,
        ),
        Operation(
            "fft",
            _drift(itertools.product(range(1, 65), FFT_LENGTHS), VENDOR_SHAPES, VENDOR_WINDOW),
            _signals,
            ng.fft.fft,
            lambda x: np.fft.fft(x.astype(np.complex128)),
        ),
        Operation(
            "dot_general",
            _drift(itertools.product(extents, repeat=3), VENDOR_SHAPES, VENDOR_WINDOW),
            _factors,
            lambda a, b: ng.dot_general(a, b, (((1,), (0,)), ((), ()))),
            lambda a, b: a.astype(np.float64) @ b,
        ),
    ]


def _drift(candidates: Iterable[Shape], count: int, window: int) -> Iterator[Shape]:
    """Draws from a window that slides over ``count`` shapes, so new ones come until the end."""
    generator = random.Random(0)
    shapes = generator.sample(list(candidates), count)
    draws = CALLS // 4  # The operations take turns.
    for draw in range(draws):
        first = draw * (count - window + 1) // draws
        yield shapes[first + generator.randrange(window)]


def _corner(buffer: Any, shape: Shape) -> Sequence[Any]:
    height, width = shape
    return [buffer.reshape(-1, 256)[:height, :width]]


def _signals(buffer: Any, shape: Shape) -> Sequence[Any]:
    batch, n = shape
    return [buffer.view(np.complex64)[: batch * n].reshape(shape)]


def _factors(buffer: Any, shape: Shape) -> Sequence[Any]:
    m, k, n = shape
    return [buffer[: m * k].reshape(m, k), buffer[-k * n :].reshape(k, n)]
