"""The whole programs of ``examples/``, beside the same algorithms in PyTorch and CuPy."""

from __future__ import annotations

import functools
import os
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np
import scipy.signal
import torch

import numbagpu as ng
from bench.cases.support import programs as theirs
from bench.cases.support.programs import Call, Peer
from bench.harness import attempts, checks, peers, wall_time
from bench.harness.rows import CUPY, OURS, TORCH, Row, speed_at_least
from examples import matched_filter, navier_stokes, phase_correlation, richardson_lucy, welch

ROUNDS, CALLS = 9, 5
SAMPLES, FRAME, RATE = 1 << 25, 1024, 48_000.0
PULSES, RANGES, CHIRP = 16_384, 4096, 256
GRIDS, STEPS = (256, 2048), 4
SIDE, BLUR, ITERATIONS = 2048, 31, 20

PEERS = {TORCH: Peer(torch), CUPY: Peer(cupy)}
if os.environ.get("BENCH_COMPILED_PEERS") != "0":  # They take most of the group's time.
    PEERS["torch.compile"] = Peer(torch, compile=torch.compile)
    PEERS["cupy.fuse"] = Peer(cupy, fuse=cupy.fuse)


class Program(NamedTuple):
    """``ours`` takes the arrays, and ``theirs`` a peer and the arrays. Each gives the call to time.

    With ``is_step``, the result is the first array a little later, and the change is checked.
    """

    label: str
    arrays: Sequence[Any]
    ours: Callable[..., Call]
    theirs: Callable[..., Call]
    tolerance: float = checks.SINGLE
    is_step: bool = False


def _welch() -> Program:
    window = scipy.signal.get_window("hann", FRAME).astype(np.float32)
    return Program(
        f"Welch's spectrum, {SAMPLES:,} samples in frames of {FRAME:,}",
        [welch.noisy_tone(SAMPLES, RATE), window],
        lambda signal, window: lambda: welch.welch(signal, window, RATE),
        functools.partial(theirs.welch, rate=RATE),
    )


def _matched_filter() -> Program:
    repeats = 16  # Random numbers for every pulse would take seconds.
    received, chirp, _ = matched_filter.noisy_echoes(PULSES // repeats, RANGES, CHIRP)
    return Program(
        f"matched filter, {PULSES:,} pulses of {RANGES:,} samples",
        [np.tile(received, (repeats, 1)), chirp],
        lambda *arrays: functools.partial(matched_filter.strongest_echoes, *arrays),
        theirs.matched_filter,
    )


def _navier_stokes(n: int) -> Program:
    dt, viscosity = 0.2 / n, 0.25 / n  # RK4 is then stable at every size.

    def ours(start: ng.Array) -> Call:
        step = navier_stokes.stepper(n, viscosity, dt)
        return lambda: functools.reduce(lambda w, _: step(w), range(STEPS), start)

    return Program(
        f"Navier-Stokes, {STEPS} steps at {n:,} x {n:,}",
        [navier_stokes.random_eddies(n)],
        ours,
        functools.partial(theirs.navier_stokes, viscosity=viscosity, dt=dt, steps=STEPS),
        tolerance=1e-4,
        is_step=True,
    )


def _richardson_lucy() -> Program:
    return Program(
        f"Richardson-Lucy, {ITERATIONS} iterations at {SIDE:,} x {SIDE:,}, {BLUR} x {BLUR} taps",
        richardson_lucy.blurred_stars(SIDE, BLUR),
        lambda image, psf: lambda: richardson_lucy.deconvolve(image, psf, ITERATIONS),
        functools.partial(theirs.richardson_lucy, iterations=ITERATIONS),
        tolerance=1e-4,
    )


def _phase_correlation() -> Program:
    return Program(
        f"phase correlation, {SIDE:,} x {SIDE:,}",
        phase_correlation.two_exposures((SIDE, SIDE), (13, -7)),
        lambda *arrays: functools.partial(phase_correlation.find_shift, *arrays),
        theirs.phase_correlation,
    )


# Each program's sizes, which share one place in the mean.
PROGRAMS: list[list[Callable[[], Program]]] = [
    [_welch],
    [_matched_filter],
    [functools.partial(_navier_stokes, n) for n in GRIDS],
    [_richardson_lucy],
    [_phase_correlation],
]


def rows() -> Iterator[Row]:
    found = []
    with peers.on_shared_stream() as stream, ng.stream(stream):
        for row in attempts.each(
            functools.partial(_timed, make) for sizes in PROGRAMS for make in sizes
        ):
            found.append(row.values)
            yield row
    times = iter(found)  # It is whole, or `each` would have raised.
    means = _geometric_means([_geometric_means([next(times) for _ in x]) for x in PROGRAMS])
    yield Row("geometric mean of the five programs", means, [speed_at_least(2, TORCH)])


def _geometric_means(times: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """For the contenders that have every time."""
    names = [name for name in times[0] if all(name in each for each in times)]
    return {name: statistics.geometric_mean(each[name] for each in times) for name in names}


def _timed(make: Callable[[], Program]) -> Row:
    program = make()
    tensors = [peers.as_tensor(np.ascontiguousarray(x)) for x in program.arrays]
    doubles = [x.to(torch.promote_types(x.dtype, torch.float64)) for x in tensors]
    expected = _parts(program.theirs(PEERS[TORCH], *doubles)())
    calls: dict[str, Call] = {}

    def check(name: str, peer: Peer | None) -> None:
        if peer is None:  # Arrays of our own, as in the examples.
            call = program.ours(*map(ng.asarray, program.arrays))
        else:
            call = program.theirs(peer, *(tensors if peer.is_torch else map(cupy.asarray, tensors)))
        what = f"{program.label}, {name}"
        for _ in range(2):  # The first call traces or captures, and those that are timed replay.
            for found, wanted in zip(_parts(call()), expected, strict=True):
                _compare(what, found, wanted, doubles[0] if program.is_step else 0, program)
        calls[name] = call

    _, note = attempts.passing(program.label, {OURS: None, **PEERS}, check)
    times = wall_time.medians({name: [call] * CALLS for name, call in calls.items()}, ROUNDS)
    return Row(program.label, times, [speed_at_least(1, TORCH)], note=note)


def _parts(result: Any) -> list[torch.Tensor]:
    """Ours come through the host, since exporting their blocks would delay their reuse."""
    parts = result if isinstance(result, tuple) else [result]
    return [peers.as_tensor(ng.to_host(x) if isinstance(x, ng.Array) else x) for x in parts]


def _compare(what: str, found: Any, wanted: Any, start: Any, program: Program) -> None:
    if not (wanted.is_floating_point() or wanted.is_complex()):
        checks.require_equal(what, found, wanted)
    elif found.dtype != (torch.complex64 if wanted.is_complex() else torch.float32):
        raise checks.WrongResultError(f"{what}: the result is {found.dtype}")
    else:
        checks.require_close(what, found - start, wanted - start, program.tolerance)
