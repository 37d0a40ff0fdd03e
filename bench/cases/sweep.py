"""Random transforms, convolutions and contractions beside the faster peer, in search of cliffs."""

from __future__ import annotations

import concurrent.futures
import dataclasses
import functools
import multiprocessing
from collections.abc import Iterable, Iterator

import cupy
import cupyx.scipy.signal
import torch

import numbagpu as ng
from bench.cases.support import random_contractions, random_transforms
from bench.cases.support.random_contractions import Calls
from bench.cases.support.random_transforms import Case
from bench.harness import attempts, checks, peers, rounds
from bench.harness.device_time import seconds
from bench.harness.rows import CUPY, OURS, TORCH, Row, speed_at_least

SEED = 0
TRANSFORMS, CONVOLUTIONS, CONTRACTIONS = 150, 60, 100
CLIFF = 0.8
QUANTILES = {"lowest": 0, "10%": 0.1, "median": 0.5, "90%": 0.9, "highest": 1}
_TOLERANCES = {
    torch.float16: 1e-2,
    torch.bfloat16: 5e-2,
    torch.float64: 1e-10,
    torch.complex128: 1e-10,
}
_USUAL_TOLERANCE = 1e-3  # For the sum of two libraries' errors, in sums of millions of terms.


def rows() -> Iterator[Row]:
    transforms = random_transforms.cases(random_transforms.transform, TRANSFORMS, SEED)
    convolutions = random_transforms.cases(random_transforms.convolution, CONVOLUTIONS, SEED)
    with concurrent.futures.ProcessPoolExecutor(None, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(random_transforms.compile_for, transforms + convolutions))
    families = {
        "transforms": ((case.label, _calls(case)) for case in transforms),
        "convolutions": ((case.label, _calls(case)) for case in convolutions),
        "contractions": random_contractions.cases(CONTRACTIONS, SEED),
    }
    with peers.on_shared_stream() as stream, ng.stream(stream):
        yield from attempts.each(
            functools.partial(_distribution, *each) for each in families.items()
        )


def _calls(case: Case) -> Calls:
    tensors = [peers.random(shape, getattr(torch, case.dtype)) for shape in case.shapes]
    if case.function == "irfftn":  # The peers need the spectrum of a real signal.
        tensors = [
            torch.fft.rfftn(torch.fft.irfftn(tensors[0], *case.options), *case.options).contiguous()
        ]
    views = [*map(peers.views, tensors)]
    if case.function == "convolve":
        functions = {OURS: ng.fft.convolve, CUPY: cupyx.scipy.signal.fftconvolve}
    else:
        modules = {OURS: ng.fft, TORCH: torch.fft, CUPY: cupy.fft}
        functions = {name: getattr(module, case.function) for name, module in modules.items()}
    return {
        name: functools.partial(function, *(each[name] for each in views), *case.options)
        for name, function in functions.items()
    }


def _measure(label: str, calls: Calls) -> Row:
    """Its one target is against the faster peer."""
    cupy.fft.config.get_plan_cache().clear()
    passed, note = attempts.passing(label, calls, lambda _, call: call())
    rivals = [name for name in passed if name != OURS]
    ours, theirs = (peers.as_tensor(passed[name]()) for name in (OURS, rivals[0]))
    tolerance = _TOLERANCES.get(ours.dtype, _USUAL_TOLERANCE)
    wide = torch.complex128 if ours.is_complex() else torch.float64
    checks.require_close(label, ours.to(wide), theirs.to(wide), tolerance)
    times = rounds.medians(seconds, passed, 3)
    return Row(label, times, [speed_at_least(CLIFF, min(rivals, key=times.__getitem__))], note=note)


def _distribution(family: str, cases: Iterable[tuple[str, Calls]]) -> Iterator[Row]:
    measured = sorted((_measure(*case) for case in cases), key=_speed)
    speeds = [*map(_speed, measured)]
    places = {round(share * (len(measured) - 1)): name for name, share in QUANTILES.items()}
    for place, row in enumerate(measured):
        if place in places or speeds[place] < CLIFF:
            label = f"{len(measured)} {family}, {places.get(place, 'low')}: {row.label}"
            yield dataclasses.replace(row, label=label, samples=() if place else speeds)


def _speed(row: Row) -> float:
    return row.targets[0].reached(row.values)
