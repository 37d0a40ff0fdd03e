"""Lengths that are no power of two, small 2-D transforms, and short convolutions."""

from __future__ import annotations

import functools
import itertools
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import cupy
import cupyx.scipy.ndimage
import numpy as np
import scipy.signal
import torch

import numbagpu as ng
from bench import ROOT
from bench.cases.support.sampled_rows import checked_row, on_host, outer_rows
from bench.harness import attempts, peers
from bench.harness.rows import CUPY, MIB, OURS, TORCH, Row, excess_at_most

INPUT_BYTES = 256 * MIB
SECOND_CALL = "second call"
SMOOTH = (1000, 1536, 1920)
IMAGES = ((1, 8192, 8192), (33, 1081, 1921), (1024, 256, 256), (16384, 64, 64), (85600, 28, 28))
COMPLEX, REAL = torch.complex64, torch.float32

FIRST_CALLS = """
import time
import numbagpu as ng

for n in 48, 1000, 1920, 1009, 4099:
    x, times = ng.zeros((1024, n), "complex64"), []
    for _ in range(2):
        start = time.perf_counter()
        ng.fft.ifft(x)
        ng.synchronize()
        times.append(time.perf_counter() - start)
    print(n, *times)
"""

# What a user would write, from a library's ``fft`` module and the operands.
Program = Callable[..., Any]


def rows() -> Iterator[Row]:
    measurements: list[Callable[[], Row]] = [_first_calls]

    def add(label: str, program: Program, shape: Any, dtype: Any, speed: float | None) -> None:
        measurements.append(functools.partial(_transform, label, program, shape, dtype, speed))

    for n in (*SMOOTH, 100, 6000):
        add("ifft", lambda fft, x: fft.ifft(x), (n,), COMPLEX, 1.7 if n in SMOOTH else None)
    for dtype in COMPLEX, REAL:
        measurements += (functools.partial(_filter, n, dtype) for n in SMOOTH)
    for n, speed in (331, None), (1009, 1.3), (4099, 1.8), (10007, None), (100003, None):
        add("fft", lambda fft, x: fft.fft(x), (n,), COMPLEX, speed)
    for side in 32, 64, 128, 192, 256:
        add("fft2", lambda fft, x: fft.fft2(x), (side, side), COMPLEX, 1.5 if side == 128 else None)
    for side in 32, 64, 128, 256, 512, 2048:
        speed = 1.5 if side in (64, 128) else None
        add("irfft2(rfft2(x))", lambda fft, x: fft.irfft2(fft.rfft2(x)), (side, side), REAL, speed)
    for dtype, side in itertools.product((COMPLEX, REAL), (64, 256, 1024)):
        measurements.append(functools.partial(_image_filter, side, dtype))
    for side in 4000, 6000:
        add("ifft2", lambda fft, x: fft.ifft2(x), (side, 10_000 - side), COMPLEX, None)
    for taps in 3, 5:
        measurements += (functools.partial(_correlation, shape, taps) for shape in IMAGES)
    with peers.on_shared_stream() as stream, ng.stream(stream):
        yield from attempts.each(measurements)


def _batch(shape: tuple[int, ...], dtype: torch.dtype) -> tuple[torch.Tensor, str]:
    x = peers.random((-(-INPUT_BYTES // dtype.itemsize // math.prod(shape)), *shape), dtype)
    return x, f"{' x '.join(f'{n:,}' for n in shape)} {str(dtype).removeprefix('torch.')}"


def _calls(program: Program, *operands: torch.Tensor) -> dict[str, Callable[[], Any]]:
    modules, views = {OURS: ng.fft, TORCH: torch.fft, CUPY: cupy.fft}, [*map(peers.views, operands)]
    return {
        name: functools.partial(program, module, *(each[name] for each in views))
        for name, module in modules.items()
    }


def _transform(
    label: str, program: Program, shape: tuple[int, ...], dtype: torch.dtype, speed: float | None
) -> Row:
    x, size = _batch(shape, dtype)
    expected = program(np.fft, on_host(outer_rows(x)))
    return checked_row(f"{label}, {size}", _calls(program, x), x.nbytes, expected, speed)


def _filter(n: int, dtype: torch.dtype) -> Row:
    def program(fft: Any, x: Any, response: Any) -> Any:
        if fft is ng.fft:
            return fft.spectral_filter(x, response)
        return (
            fft.ifft(fft.fft(x) * response)
            if dtype.is_complex
            else fft.irfft(fft.rfft(x) * response)
        )

    x, size = _batch((n,), dtype)
    taps = peers.random((n,), dtype)
    response = torch.fft.fft(taps) if dtype.is_complex else torch.fft.rfft(taps)
    expected = program(np.fft, on_host(outer_rows(x)), on_host(response))
    return checked_row(
        f"spectral_filter, {size}", _calls(program, x, response), x.nbytes, expected, 3
    )


def _image_filter(side: int, dtype: torch.dtype) -> Row:
    def program(fft: Any, x: Any, response: Any) -> Any:
        if fft is ng.fft:
            return fft.spectral_filter2(x, response)
        forward, inverse = (fft.fft2, fft.ifft2) if dtype.is_complex else (fft.rfft2, fft.irfft2)
        return inverse(forward(x) * response)

    x, size = _batch((side, side), dtype)
    taps = peers.random((side, side), dtype)
    response = torch.fft.fft2(taps) if dtype.is_complex else torch.fft.rfft2(taps)
    expected = program(np.fft, on_host(outer_rows(x)), on_host(response))
    label = f"spectral_filter2, {size}"
    return checked_row(label, _calls(program, x, response), x.nbytes, expected, None)


def _correlation(shape: tuple[int, ...], side: int) -> Row:
    x, taps = peers.random(shape, REAL), peers.random((1, side, side), REAL)
    a, b = peers.views(x), peers.views(taps)
    calls = {
        OURS: lambda: ng.fft.correlate(a[OURS], b[OURS], "same"),
        CUPY: lambda: cupyx.scipy.ndimage.correlate(a[CUPY], b[CUPY], mode="constant"),
    }
    if shape[0] == 1:  # A lone image has no third axis for either to index.
        a, b = peers.views(x[0]), peers.views(taps[0])

    def corner(result: torch.Tensor) -> torch.Tensor:
        return result.reshape(shape)[-1, :16, :16]

    expected = scipy.signal.correlate(on_host(x[-1, :24, :24]), on_host(taps[0]), "same")[:16, :16]
    label = f"correlate, {' x '.join(f'{n:,}' for n in shape)} float32, {side} x {side} taps"
    return checked_row(label, calls, x.nbytes, expected, 1.5, corner)


def _first_calls() -> Row:
    with tempfile.TemporaryDirectory() as cache:
        printed = subprocess.run(
            [sys.executable, "-c", FIRST_CALLS],
            cwd=ROOT,
            env={**os.environ, "NUMBAGPU_CACHE_DIR": cache},
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout
    n, first, second = max(
        (line.split() for line in printed.splitlines()[1:]), key=lambda x: float(x[1])
    )
    times = {OURS: float(first), SECOND_CALL: float(second)}
    return Row(f"slowest first call (ifft, n = {n})", times, [excess_at_most(2, SECOND_CALL)])
