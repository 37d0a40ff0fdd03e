"""Filters, convolution and normalised transforms, with every contender allocating its result."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import cupy
import cupyx.scipy.fft
import numpy as np
import scipy.fft
import scipy.signal
import torch

import numbagpu as ng
from bench import ROOT
from bench.cases.support.sampled_rows import checked_row, on_host, outer_rows
from bench.harness import attempts, peers
from bench.harness.device_time import Call, seconds
from bench.harness.rows import CUPY, MIB, OURS, TORCH, Row, excess_at_most

SECOND_CALL = "second call"
SIGNAL_BYTES = 512 * MIB
CHANNELS = 64
STRETCH = 4096

BLOCK_LENGTHS = (256, 512, 1024, 2048, 4096)
# A length, and how many times faster than the faster peer its filter should be.
FILTER_TARGETS = {**dict.fromkeys(BLOCK_LENGTHS, 3.0), 8192: 2.3, 1 << 20: 1.15}
CLUSTER_LENGTHS = (32768, 65536)
# The shapes of a signal and its taps, for convolutions that take several passes.
TILED = (
    ((4096, 4096), (31, 31)),
    ((4096, 4096), (257, 257)),
    ((256, 512, 512), (1, 15, 15)),
    ((256, 256, 256), (15, 15, 15)),
    ((1 << 26,), (65537,)),
)

# A call for each family of large kernels. Each prints a label and the times of its first two runs.
FIRST_CALLS = """
import time
import numbagpu as ng
from numbagpu.fft import convolve, spectral_filter

CALLS = {
    "complex filter, n = 8,192": (spectral_filter, (512, 8192), "c8", 8192, "c8"),
    "real filter, n = 8,192": (spectral_filter, (512, 8192), "f4", 4097, "c8"),
    "complex filter, n = 131,072": (spectral_filter, (32, 131072), "c8", 131072, "c8"),
    "convolve, 257 taps": (convolve, 1 << 22, "f4", 257, "f4"),
    "convolve, 2-D": (convolve, (4096, 4096), "f4", (257, 257), "f4"),
    "convolve, 2^20 taps": (convolve, 1 << 26, "f4", 1 << 20, "f4"),
    "convolve, 3-D": (convolve, (256, 256, 256), "f4", (15, 15, 15), "f4"),
}
for label, (function, a_shape, a_dtype, b_shape, b_dtype) in CALLS.items():
    a, b, times = ng.zeros(a_shape, a_dtype), ng.zeros(b_shape, b_dtype), []
    for _ in range(2):
        ng.synchronize()
        start = time.perf_counter()
        function(a, b)
        ng.synchronize()
        times.append(time.perf_counter() - start)
    print(*times, label)
"""


def rows() -> Iterator[Row]:
    # The other process compiles on another core, and is done with the device before any timing.
    with tempfile.TemporaryDirectory() as cache, _start_first_calls(cache) as process:
        with contextlib.suppress(Exception):  # The rows that need these calls will report it.
            _warm_up_cupy()
        printed, _ = process.communicate()
    first_call = functools.partial(_slowest_first_call, process.returncode, printed)
    with peers.on_shared_stream() as stream, ng.stream(stream):
        yield from attempts.each([first_call, *_measurements()])


def _measurements() -> Iterator[Callable[[], Row]]:
    """Those with targets come first, since a fault on the device spoils all that follow it."""
    singles = torch.complex64, torch.float32
    for dtype in singles:
        for n, speed in FILTER_TARGETS.items():
            yield functools.partial(_filter, n, dtype, speed)
    yield functools.partial(_convolution, 1 << 26, 257, 8)
    for function in "ifft", "irfft":
        for n in BLOCK_LENGTHS:
            yield functools.partial(_inverse, function, n, 1.8)
    yield functools.partial(_cosine, 1024, 2, 5)
    yield functools.partial(_cosine, 1024, 3)
    for dtype in singles:
        for n in 32, 16384:
            yield functools.partial(_filter, n, dtype)
        yield functools.partial(_filter, 1024, dtype, channels=CHANNELS)
    for dtype in torch.complex128, torch.float64:
        yield functools.partial(_filter, 1024, dtype)
    for n in CLUSTER_LENGTHS:
        yield functools.partial(_filter, n, torch.complex64)
    for shapes in TILED:
        yield functools.partial(_tiled_convolution, *shapes)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _spectra(shape: tuple[int, ...], n: int, dtype: torch.dtype) -> torch.Tensor:
    """Random spectra of signals of this dtype. The peers need a real one's end bins to be real."""
    if dtype.is_complex:
        return peers.random((*shape, n), dtype)
    halves = peers.random((*shape, n // 2 + 1), dtype.to_complex())
    halves.imag[..., 0] = 0
    if n % 2 == 0:
        halves.imag[..., -1] = 0
    return halves


def _by_transforms(fft: Any, is_complex: bool, x: Any, response: Any) -> Any:
    if is_complex:
        return fft.ifft(fft.fft(x) * response)
    return fft.irfft(fft.rfft(x) * response, x.shape[-1])


def _filter(n: int, dtype: torch.dtype, speed: float | None = None, channels: int = 1) -> Row:
    batch = (channels,) if channels > 1 else ()
    x = peers.random((SIGNAL_BYTES // (dtype.itemsize * n * channels), *batch, n), dtype)
    response = _spectra(batch, n, dtype)
    functions: dict[str, Callable[..., Any]] = {
        OURS: ng.fft.spectral_filter,
        TORCH: functools.partial(_by_transforms, torch.fft, dtype.is_complex),
        CUPY: functools.partial(_by_transforms, cupy.fft, dtype.is_complex),
    }
    signals, responses = peers.views(x), peers.views(response)
    calls = {
        name: functools.partial(function, signals[name], responses[name])
        for name, function in functions.items()
    }
    expected = _by_transforms(np.fft, dtype.is_complex, on_host(outer_rows(x)), on_host(response))
    label = f"spectral_filter, n = {n:,}, {_name(dtype)}"
    label += f", {channels} responses" if batch else ""
    return checked_row(label, calls, x.nbytes, expected, speed)


def _oaconvolve(signal: Any, taps: Any) -> Any:
    from cupyx.scipy.signal import oaconvolve  # If this large package fails, only its row does.

    return oaconvolve(signal, taps)


def _convolution(samples: int, taps: int, speed: float) -> Row:
    x, h = peers.random((samples,), torch.float32), peers.random((taps,), torch.float32)
    signals, filters = peers.views(x), peers.views(h)
    calls: dict[str, Call] = {
        OURS: lambda: ng.fft.convolve(signals[OURS], filters[OURS]),
        CUPY: lambda: _oaconvolve(signals[CUPY], filters[CUPY]),
    }
    head, tail = (np.convolve(on_host(end), on_host(h)) for end in (x[:STRETCH], x[-STRETCH:]))
    expected = np.concatenate([head[:STRETCH], tail[-STRETCH:]])
    label = f"convolve, 2^{samples.bit_length() - 1} float32 with {taps} taps"
    return checked_row(
        label, calls, x.nbytes, expected, speed, lambda y: torch.cat([y[:STRETCH], y[-STRETCH:]])
    )


def _tiled_convolution(shape: tuple[int, ...], taps: tuple[int, ...]) -> Row:
    """Beside whichever of CuPy's two functions is the faster for these shapes."""
    from cupyx.scipy.signal import fftconvolve, oaconvolve

    x, h = peers.random(shape, torch.float32), peers.random(taps, torch.float32)
    signals, filters = peers.views(x), peers.views(h)
    axes = tuple(axis for axis, k in enumerate(taps) if k > 1)  # CuPy takes no list.
    rivals: dict[str, Call] = {
        function.__name__: functools.partial(function, signals[CUPY], filters[CUPY], "same", axes)
        for function in (fftconvolve, oaconvolve)
    }
    fastest = min(rivals, key=lambda name: _seconds_if_it_runs(rivals[name]))
    calls: dict[str, Call] = {
        OURS: lambda: ng.fft.convolve(signals[OURS], filters[OURS], "same", axes),
        CUPY: rivals[fastest],
    }
    # A corner of the result needs only a slightly larger one of the signal.
    corner = tuple(slice(2 * k) for k in taps)
    near = on_host(x[tuple(slice(3 * k) for k in taps)])
    expected = scipy.signal.fftconvolve(near, on_host(h), "same", axes)[corner]
    sizes = (" x ".join(f"{n:,}" for n in each) for each in (shape, taps))
    label = f'convolve "same", {" float32 with ".join(sizes)} taps (CuPy: {fastest})'
    return checked_row(label, calls, x.nbytes, expected, None, lambda y: y[corner])


def _seconds_if_it_runs(call: Call) -> float:
    try:
        return seconds(call)
    except Exception as error:  # The other function may still serve, and the row checks that.
        print(f"one of CuPy's convolutions is left out: {error!r}", file=sys.stderr, flush=True)
        return math.inf


def _inverse(function: str, n: int, speed: float) -> Row:
    dtype = torch.complex64 if function == "ifft" else torch.float32
    x = _spectra((SIGNAL_BYTES // (dtype.itemsize * n),), n, dtype)
    modules = {OURS: ng.fft, TORCH: torch.fft, CUPY: cupy.fft}
    calls = {
        name: functools.partial(getattr(modules[name], function), view)
        for name, view in peers.views(x).items()
    }
    expected = getattr(np.fft, function)(on_host(outer_rows(x)))
    return checked_row(f"{function}, n = {n:,}, {_name(dtype)}", calls, x.nbytes, expected, speed)


def _cosine(n: int, type: int, speed: float | None = None) -> Row:
    x = peers.random((SIGNAL_BYTES // (torch.float32.itemsize * n), n), torch.float32)
    modules, views = {OURS: ng.fft, CUPY: cupyx.scipy.fft}, peers.views(x)
    calls = {name: functools.partial(modules[name].dct, views[name], type) for name in modules}
    expected = scipy.fft.dct(on_host(outer_rows(x)), type)
    return checked_row(f"dct, type {type}, n = {n:,}, float32", calls, x.nbytes, expected, speed)


def _start_first_calls(cache: str) -> subprocess.Popen[str]:
    variables = os.environ | {"NUMBAGPU_CACHE_DIR": cache}
    command = [sys.executable, "-c", FIRST_CALLS]
    return subprocess.Popen(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, text=True)


def _warm_up_cupy() -> None:
    """Has CuPy compile its kernels, which takes seconds, on arrays too small to matter."""
    x = cupy.ones((4, STRETCH), "float32")
    _oaconvolve(x.ravel(), x[0, :257])
    cupyx.scipy.fft.dct(x)
    cupy.cuda.Device().synchronize()


def _slowest_first_call(status: int, printed: str) -> Row:
    if status:
        raise subprocess.CalledProcessError(status, "the first calls")
    lines = [line.split(maxsplit=2) for line in printed.splitlines()]
    first, second, label = max(lines, key=lambda line: float(line[0]))
    return Row(
        f"slowest first call, empty disk cache ({label})",
        {OURS: float(first), SECOND_CALL: float(second)},
        [excess_at_most(10, SECOND_CALL)],
    )
