"""Finds a pair's fastest route, and remembers it by card and library versions.

Routes are timed on scratch data, on a stream that follows none of the caller's.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from numbagpu.arrays.creation import empty
from numbagpu.arrays.transfer.upload import to_device
from numbagpu.bindings import cublas, cutensor, driver
from numbagpu.core.errors import OutOfMemoryError, VendorError
from numbagpu.core.layout import span
from numbagpu.jit.cache import disk_cache
from numbagpu.ops.copies import copy
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.programs import Builder, Overlap, Program
from numbagpu.runtime.memory import plans
from numbagpu.runtime.memory.operands import layout_of
from numbagpu.runtime.streams.device_waits import captures_of
from numbagpu.runtime.streams.stream import side_stream
from numbagpu.runtime.thread_state import thread_state
from numbagpu.tensor.backends import routes, scaling
from numbagpu.tensor.backends.pairs import Labelled, Pair
from numbagpu.tensor.backends.routes import Route

BUDGET_SECONDS = 1.0
_LOADING_SECONDS = 0.02  # What a first run may spend on loading the vendor's kernel.
_CLEARLY_SLOW = 1.5
_MARGIN = 0.98  # A later route must win by more than the noise.
_SAMPLE_SECONDS = 0.002
_MOST_RUNS = 16
_MOST_WINNERS = 4096
_PATTERN_ITEMS = 4112  # Not a power of two, so that rows differ.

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
    work = pair.dtype.name, pair.compute, pair.reads_out, pair.modes, tensors
    return repr(("fastest route", card, versions, work))


def measure(
    device: Device, pair: Pair, candidates: list[Route], budget: float
) -> dict[Route, float]:
    """The seconds of each route that could be run before the budget was spent."""
    times: dict[Route, float] = {}
    with contextlib.suppress(OutOfMemoryError), _timing_events(device) as events:
        data = _ScratchData(device, pair)
        for route in candidates:
            if budget <= 0 and len(times) > 1:
                break
            program = data.program(route)  # Off the clock: compiling is done once for all shapes.
            started, best = time.perf_counter(), min(times.values(), default=math.inf)
            # cuTENSOR tells that it has no kernel of some rank only by failing. A fault on the
            # device is not lost, since it fails the synchronisation that follows too.
            with contextlib.suppress(VendorError, OutOfMemoryError):
                times[route] = _seconds(Trial(data, route, program, events), best)
            budget -= time.perf_counter() - started
    return times


def _seconds(trial: Trial, best: float) -> float:
    """Runs it only as often as it takes to tell it from the best so far."""
    first = trial.seconds(1)
    if first > _CLEARLY_SLOW * best + _LOADING_SECONDS:
        return first
    second = trial.seconds(1)
    if second > min(_CLEARLY_SLOW * best, _SAMPLE_SECONDS):
        return min(first, second)
    return trial.seconds(min(math.ceil(_SAMPLE_SECONDS / max(second, 1e-6)), _MOST_RUNS))


@contextlib.contextmanager
def _timing_events(device: Device) -> Iterator[list[int]]:
    """A start and an end event. Leaving waits for the trials, and frees their plans."""
    with captures_of(device).held_off() as is_clear:
        if is_clear:
            driver.synchronize_context()  # The caller's work would slow the first routes down.
    with contextlib.ExitStack() as undo:
        undo.callback(plans.destroy_retired)
        undo.callback(driver.synchronize_stream, side_stream(device).handle)
        events = []
        for _ in range(2):
            events.append(driver.create_timing_event())
            undo.callback(driver.destroy_event, events[-1])
        yield events


class _ScratchData:
    """Tensors laid out like a pair's. Zeros would draw less power, and so run at a higher clock."""

    def __init__(self, device: Device, pair: Pair) -> None:
        self.device, self.stream, self._pair = device, side_stream(device), pair
        noise = np.random.default_rng(0).uniform(-1, 1, (2, _PATTERN_ITEMS))
        values = noise[0] + 1j * noise[1] if pair.dtype.kind == "c" else noise[0]
        pattern = to_device(values.astype(pair.dtype), stream=self.stream)
        self._buffers = [self._filled(x, pattern) for x in pair.tensors]
        self.addresses = [
            buffer._address + x.alignment() % 256
            for buffer, x in zip(self._buffers, pair.tensors, strict=True)
        ]
        self.scalars = scaling.encoder(pair.dtype)((1, 0.5 * pair.reads_out))

    def _filled(self, x: Labelled, pattern: Any) -> Any:
        nbytes = span(x.view.shape, x.view.strides, pattern.dtype.itemsize)[1] + 256
        shape = -(-nbytes // pattern.nbytes), pattern.size
        buffer = empty(shape, pattern.dtype, stream=self.stream)
        return copy(pattern, out=buffer, stream=self.stream)

    def program(self, route: Route) -> Program:
        """Compiles and loads any kernel of ours that the route needs."""
        tensors = self._pair.tensors
        *inputs, result = (
            layout_of(x.view.shape, x.view.strides, x.view.dtype, address, self.device)
            for x, address in zip(tensors, self.addresses, strict=True)
        )
        builder = Builder(self.device, inputs, result, [Overlap.NONE] * 2)
        views = (*builder.inputs, builder.result(result.view.shape, result.view.dtype))
        lhs, rhs, out = (x._replace(view=view) for x, view in zip(tensors, views, strict=True))
        routes.add(builder, self._pair.with_tensors(lhs, rhs, out), route)
        return builder.finish()


class Trial:
    """One route, ready to run. Its plans stay out of the cache, which they would flush."""

    def __init__(
        self, data: _ScratchData, route: Route, program: Program, events: list[int]
    ) -> None:
        self.route, self._data, self._program, self._events = route, data, program, events
        device, keys = data.device, [request.key for request in program.plans]
        self._plans = [plans.Plan(device, *key.build(device, key.description)) for key in keys]
        work_bytes = max((plan.workspace_bytes for plan in self._plans), default=0)
        self._scratch = empty(program.scratch_bytes + work_bytes, np.uint8, stream=data.stream)

    def seconds(self, runs: int) -> float:
        """The device's time for one of so many runs."""
        data, (start, end) = self._data, self._events
        thread, scratch = thread_state(), self._scratch._address
        addresses = [*data.addresses, scratch, scratch + self._program.scratch_bytes]
        driver.record_event(start, data.stream.handle)
        for _ in range(runs):
            for action in self._program.actions:
                action(thread, data.stream, addresses, data.scalars, self._plans)
        driver.record_event(end, data.stream.handle)
        driver.synchronize_event(end)
        return driver.seconds_between(start, end) / runs
