"""Transforms of about 512 MiB, with every contender allocating its result."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np
import torch

import numbagpu as ng
from bench.harness import attempts, checks, peak_memory, peers
from bench.harness.device_time import Call, timed_row
from bench.harness.rows import CUPY, OURS, TORCH, Row, ratio_at_most, speed_at_least


class Case(NamedTuple):
    function: str
    shape: tuple[int, ...]  # of the signal, which is the result of an inverse transform
    dtype: torch.dtype
    axes: tuple[int, ...]
    has_targets: bool = False

    @property
    def label(self) -> str:
        size = " x ".join(map(str, self.shape))
        where = "" if self.axes[-1] == len(self.shape) - 1 else f", axis {self.axes[-1]}"
        return f"{self.function}, {size} {str(self.dtype).removeprefix('torch.')}{where}"


CASES = (
    Case("fft", (16384, 4096), torch.complex64, (1,), has_targets=True),
    Case("fft2", (8192, 8192), torch.complex64, (0, 1), has_targets=True),
    Case("fftn", (256, 512, 512), torch.complex64, (0, 1, 2), has_targets=True),
    Case("rfft", (32768, 4096), torch.float32, (1,), has_targets=True),
    Case("rfft2", (8192, 16384), torch.float32, (0, 1), has_targets=True),
    Case("ifft", (16384, 4096), torch.complex64, (1,)),
    Case("irfft", (32768, 4096), torch.float32, (1,)),
    Case("irfft2", (8192, 16384), torch.float32, (0, 1)),
    Case("fft", (256, 1024, 256), torch.complex64, (1,)),
    Case("fft", (8192, 4096), torch.complex128, (1,)),
)


def rows() -> Iterator[Row]:
    measurements: list[Callable[[], Iterator[Row] | Row]] = [
        *(functools.partial(_measure, case) for case in CASES),
        functools.partial(_held_inverse, (65536, 1000), (1,)),
        functools.partial(_held_inverse, (8192, 8192), (0, 1)),
        functools.partial(_spectrogram, 1 << 26, 1024, 256),
    ]
    with peers.on_shared_stream() as stream, ng.stream(stream):
        yield from attempts.each(measurements)


def _held_inverse(shape: tuple[int, ...], axes: tuple[int, ...]) -> Row:
    name = "ifft" if len(axes) == 1 else "ifft2"
    label = f"{name} in a Plan, {' x '.join(map(str, shape))} complex64"
    x, expected = _problem(Case(name, shape, torch.complex64, axes))
    views = peers.views(x)
    with ng.fft.Plan(shape, "complex64", kind="ifft", axes=axes) as plan:
        calls: dict[str, Call] = {
            OURS: functools.partial(plan.execute, views[OURS]),
            TORCH: functools.partial(getattr(torch.fft, name), x),
            CUPY: functools.partial(getattr(cupy.fft, name), views[CUPY]),
        }
        return _checked_row(label, calls, expected, 2 * x.nbytes)


def _windowed(signal: Any, i: int, window: Any, hop: int) -> Any:
    frame, k = divmod(i, window.size)
    return signal[frame * hop + k] * window[k]


def _power(out: Any, i: int, value: complex) -> None:
    out[i] = value.real * value.real + value.imag * value.imag


def _spectrogram(samples: int, n: int, hop: int) -> Row:
    label = f"power spectrogram, {samples} float32, frames of {n} every {hop}"
    signal, window = peers.random((samples,), torch.float32), torch.hann_window(n, device="cuda")
    frames = signal.unfold(0, n, hop)
    expected = _dft(frames * window, 1).abs().square()
    x, load = ng.asarray(signal), (_windowed, ng.asarray(window), hop)

    def with_torch() -> torch.Tensor:
        spectra = torch.stft(signal, n, hop, window=window, center=False, return_complex=True)
        return spectra.abs().square_().T

    shape = tuple(frames.shape)
    with ng.fft.Plan(shape, "float32", kind="rfft", axes=(1,), load=load, store=_power) as plan:
        calls: dict[str, Call] = {
            OURS: lambda: plan.execute(x, out=ng.empty(plan.out_shape, "float32")),
            TORCH: with_torch,
        }
        row = _checked_row(label, calls, expected, signal.nbytes + 4 * math.prod(plan.out_shape))
        return row if plan.is_fused else dataclasses.replace(row, label=f"{label} (not fused)")


def _checked_row(
    label: str,
    calls: dict[str, Call],
    expected: torch.Tensor,
    bytes_moved: int,
    tolerance: float = checks.SINGLE,
) -> Row:
    def check(name: str, call: Call) -> None:
        peers.poison_result(call())
        checks.require_close(f"{label}, {name}", peers.as_tensor(call()), expected, tolerance)

    passed, note = attempts.passing(label, calls, check)
    return dataclasses.replace(timed_row(label, passed, bytes_moved), note=note)


def _measure(case: Case) -> Iterator[Row]:
    x, expected = _problem(case)
    calls = _calls(case, x)
    tolerance = checks.DOUBLE if case.dtype == torch.complex128 else checks.SINGLE
    bytes_moved = x.nbytes + calls[OURS]().nbytes
    row = _checked_row(case.label, calls, expected, bytes_moved, tolerance)
    if TORCH not in row.values:
        yield row
        return
    speed = [speed_at_least(0.98, TORCH)] if case.has_targets else []
    yield dataclasses.replace(row, targets=speed)
    peaks = {OURS: peak_memory.ours(calls[OURS]), TORCH: peak_memory.pytorchs(calls[TORCH])}
    memory = [ratio_at_most(1, TORCH)] if case.has_targets else []
    yield Row(f"{case.label}: memory", peaks, memory, unit="bytes")


def _calls(case: Case, x: torch.Tensor) -> dict[str, Call]:
    modules = {OURS: ng.fft, TORCH: torch.fft, CUPY: cupy.fft}
    # All three take (x, n, axis) in one dimension, and transform these cases' axes by default.
    arguments = (None, case.axes[0]) if len(case.axes) == 1 else ()
    return {
        name: functools.partial(getattr(modules[name], case.function), view, *arguments)
        for name, view in peers.views(x).items()
    }


def _problem(case: Case) -> tuple[torch.Tensor, torch.Tensor]:
    """An input, and the result that it should give."""
    signal = peers.random(case.shape, case.dtype)
    spectrum = signal
    for axis in reversed(case.axes):
        spectrum = _dft(spectrum, axis)
    if case.function.startswith("i"):
        return spectrum.to(case.dtype.to_complex()).contiguous(), signal
    return signal, spectrum


def _dft(x: torch.Tensor, axis: int) -> torch.Tensor:
    """The definition, as a matrix product in double precision, since every contender uses cuFFT."""
    n = x.shape[axis]
    bins = n if x.is_complex() else n // 2 + 1
    index = torch.arange(n, device="cuda")
    roots = torch.tensor(np.exp(-2j * np.pi * np.arange(n) / n), device="cuda")
    matrix = roots[torch.outer(index, index[:bins]) % n]
    return (x.movedim(axis, -1).contiguous().to(torch.complex128) @ matrix).movedim(-1, axis)
