"""Spectral analysis beside ``torch.stft`` and ``cupyx.scipy.signal``. Each allocates its result."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cupy
import cupyx.scipy.signal
import scipy.signal
import torch

import numbagpu as ng
from bench.cases.support.sampled_rows import on_host, outer_rows
from bench.harness import attempts, checks, peers
from bench.harness.device_time import Call, timed_row
from bench.harness.rows import CUPY, OURS, TORCH, Row, speed_at_least

SIGNALS = (64, 1 << 20)  # 256 MiB of float32.
PULSES = (1 << 14, 4096)  # The same, for the functions that transform whole rows.


def rows() -> Iterator[Row]:
    """Those with targets come first, since a fault on the device spoils all that follow it."""
    measurements: list[Callable[[], Row]] = [
        functools.partial(_stft, 1024, 256, 2.5),
        functools.partial(_power, 1024, 256, 6),
        functools.partial(_welch, 1024, 256, 6),
        functools.partial(_stft, 400, 160),
        functools.partial(_power, 400, 160),
        functools.partial(_csd, 1024, 256),
        functools.partial(_istft, 1024, 256),
        _hilbert,
        _resample,
    ]
    with peers.on_shared_stream() as stream, ng.stream(stream):
        yield from attempts.each(measurements)


def _last(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """The result itself, without its frequencies and times."""
    result = function(*arguments, **options)
    return result[-1] if isinstance(result, tuple) else result


def _row(
    label: str,
    name: str,
    signals: Sequence[torch.Tensor],
    options: dict[str, Any],
    in_torch: Call,
    speed: float | None = None,
) -> Row:
    cupy.fft.config.get_plan_cache().clear()  # Each of its plans owns a workspace.
    peers.release_memory()
    views, calls = list(map(peers.views, signals)), dict[str, Call]()
    # CuPy's istft adds up the frames in a Python loop, which would take most of the group's time.
    modules = {OURS: ng.signal} | ({} if name == "istft" else {CUPY: cupyx.scipy.signal})
    for library, module in modules.items():
        arrays = [each[library] for each in views]
        calls[library] = functools.partial(_last, getattr(module, name), *arrays, **options)
    calls[TORCH] = in_torch
    expected = _last(getattr(scipy.signal, name), *map(_sample, signals), **options)
    # PyTorch's users scale all the bins of a power alike, so its first and last are not compared.
    inner = slice(1, -1) if name in ("spectrogram", "welch", "csd") else slice(None)

    def check(library: str, call: Call) -> None:
        peers.poison_result(call())
        actual, part = (
            _sample(peers.as_tensor(call())),
            inner if library == TORCH else slice(None),
        )
        checks.require_close(
            f"{label}, {library}", actual[:, part], expected[:, part], checks.SINGLE
        )

    passed, note = attempts.passing(label, calls, check)
    row = timed_row(label, passed, sum(x.nbytes for x in signals) + calls[OURS]().nbytes)
    rivals = [library for library in passed if library != OURS]
    rival = min(rivals, key=row.values.__getitem__, default=None)
    targets = [speed_at_least(speed, rival)] if speed and rival else []
    return dataclasses.replace(row, targets=targets, note=note)


def _sample(tensor: torch.Tensor) -> Any:
    return on_host(outer_rows(tensor))


def _framing(n: int, hop: int, **more: Any) -> dict[str, Any]:
    return {"window": "hann", "nperseg": n, "noverlap": n - hop, **more}


def _window(n: int, like: torch.Tensor, is_density: bool) -> torch.Tensor:
    """It carries SciPy's scaling, which so costs PyTorch no pass."""
    window = torch.hann_window(n, device=like.device)
    return window / ((window.square().sum() / 2).sqrt() if is_density else window.sum())


def _spectra(x: torch.Tensor, n: int, hop: int, is_density: bool) -> Callable[[], torch.Tensor]:
    options = {"center": not is_density, "pad_mode": "constant", "return_complex": True}
    return functools.partial(torch.stft, x, n, hop, window=_window(n, x, is_density), **options)


def _stft(n: int, hop: int, speed: float | None = None) -> Row:
    x, options = peers.random(SIGNALS, torch.float32), _framing(n, hop, padded=False)
    label = f"stft, {n} by hops of {hop}"
    return _row(label, "stft", [x], options, _spectra(x, n, hop, False), speed)


def _power(n: int, hop: int, speed: float | None = None) -> Row:
    x, options = peers.random(SIGNALS, torch.float32), _framing(n, hop, detrend=False)
    label, spectra = f"spectrogram, {n} by hops of {hop}", _spectra(x, n, hop, True)
    return _row(label, "spectrogram", [x], options, lambda: spectra().abs().square(), speed)


def _welch(n: int, hop: int, speed: float) -> Row:
    x, options = peers.random(SIGNALS, torch.float32), _framing(n, hop, detrend=False)
    label, spectra = f"welch, {n} by hops of {hop}", _spectra(x, n, hop, True)
    return _row(label, "welch", [x], options, lambda: spectra().abs().square().mean(-1), speed)


def _csd(n: int, hop: int) -> Row:
    x = peers.random(SIGNALS, torch.float32)
    y = x + peers.random(SIGNALS, torch.float32)  # Correlated, so that the mean does not cancel.
    first, second = (_spectra(each, n, hop, True) for each in (x, y))
    label, options = f"csd, {n} by hops of {hop}", _framing(n, hop, detrend=False)
    return _row(label, "csd", [x, y], options, lambda: (first().conj() * second()).mean(-1))


def _istft(n: int, hop: int) -> Row:
    z = _spectra(peers.random(SIGNALS, torch.float32), n, hop, False)()
    in_torch = functools.partial(torch.istft, z, n, hop, window=_window(n, z, False))
    return _row(f"istft, {n} by hops of {hop}", "istft", [z], _framing(n, hop), in_torch)


def _hilbert() -> Row:
    x, n = peers.random(PULSES, torch.float32), PULSES[-1]
    weights = torch.zeros(n, device=x.device)
    weights[: n // 2 + 1] = 1
    weights[1 : n // 2] = 2
    label = f"hilbert, rows of {n}"
    return _row(label, "hilbert", [x], {}, lambda: torch.fft.ifft(torch.fft.fft(x) * weights))


def _resample() -> Row:
    x, n = peers.random(PULSES, torch.float32), PULSES[-1]

    def in_torch() -> torch.Tensor:
        spectrum = torch.fft.rfft(x, norm="forward")
        spectrum[:, -1] *= 0.5
        return torch.fft.irfft(spectrum, 2 * n, norm="forward")

    label = f"resample, rows of {n} to {2 * n}"
    return _row(label, "resample", [x], {"num": 2 * n, "axis": -1}, in_torch)
