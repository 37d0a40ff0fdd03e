"""Finds a pair's fastest route, and remembers it by card and library versions."""

from __future__ import annotations

import contextlib
import math
import threading
import time

from numbagpu.bindings import cublas, cutensor, driver
from numbagpu.core.errors import OutOfMemoryError, VendorError
from numbagpu.jit import disk_cache
from numbagpu.runtime.devices import Device
from numbagpu.tensor.backends import routes, trials
from numbagpu.tensor.backends.routes import Route
from numbagpu.tensor.pairs import Pair

BUDGET_SECONDS = 1.0
_LOADING_SECONDS = 0.02  # What a first run may spend on loading the vendor's kernel.
_CLEARLY_SLOW = 1.5
_MARGIN = 0.98  # A later route must win by more than the noise.
_SAMPLE_SECONDS = 0.002
_MOST_RUNS = 16
_MOST_WINNERS = 4096

_winners: dict[str, bytes] = {}  # As on disk, which may not be writable.
_lock = threading.Lock()  # Two searches at once would spoil each other's times.


def fastest(device: Device, pair: Pair) -> Route:
    """Without the memory to try anything, this is the untuned route, and is not remembered."""
    key, candidates = _key(device, pair), routes.candidates(pair)
    by_name = {str(route).encode(): route for route in candidates}
    with _lock:
        if known := by_name.get(_winners.get(key) or disk_cache.load(key) or b""):
            return known
        times = measure(device, pair, candidates, BUDGET_SECONDS)
        if not times:
            return candidates[0]
        best = next(route for route in times if _MARGIN * times[route] <= min(times.values()))
        if len(_winners) >= _MOST_WINNERS:
            _winners.clear()
        _winners[key] = str(best).encode()
        disk_cache.store(key, _winners[key])
    return best


def _key(device: Device, pair: Pair) -> str:
    card = driver.device_name(device.ordinal), device.multiprocessors
    versions = cutensor.version(), cublas.version(), disk_cache.fingerprint(routes.__name__)
    tensors = [(x.alignment(), x.conjugate) for x in pair.tensors]
    work = pair.dtype.name, pair.compute, pair.reads_out, pair.modes(), tensors
    return repr(("fastest route", card, versions, work))


def measure(
    device: Device, pair: Pair, candidates: list[Route], budget: float
) -> dict[Route, float]:
    """The seconds of each route that could be run before the budget was spent."""
    times: dict[Route, float] = {}
    with contextlib.suppress(OutOfMemoryError), trials.bench_for(device, pair) as bench:
        for route in candidates:
            if budget <= 0 and len(times) > 1:
                break
            program = bench.program(route)  # Off the clock: compiling is done once for all shapes.
            started, best = time.perf_counter(), min(times.values(), default=math.inf)
            # cuTENSOR tells that it has no kernel of some rank only by failing. A fault on the
            # device is not lost, since it fails the synchronisation that follows too.
            with contextlib.suppress(VendorError, OutOfMemoryError):
                times[route] = _seconds(trials.Trial(bench, route, program), best)
            budget -= time.perf_counter() - started
    return times


def _seconds(trial: trials.Trial, best: float) -> float:
    first = trial.seconds(1)
    if first > _CLEARLY_SLOW * best + _LOADING_SECONDS:
        return first
    second = trial.seconds(1)
    if second > min(_CLEARLY_SLOW * best, _SAMPLE_SECONDS):
        return min(first, second)
    return trial.seconds(min(math.ceil(_SAMPLE_SECONDS / max(second, 1e-6)), _MOST_RUNS))
