"""Runs and times a pair's routes on scratch data, on a stream that follows none of the caller's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from numbagpu.arrays.creation import empty
from numbagpu.arrays.transfer.upload import to_device
from numbagpu.bindings import driver
from numbagpu.core.layout import span
from numbagpu.ops.elementwise import copy
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.programs import Builder, Overlap, Program
from numbagpu.runtime.memory import plans
from numbagpu.runtime.memory.operands import layout_of
from numbagpu.runtime.streams.device_waits import captures_of
from numbagpu.runtime.streams.stream import side_stream
from numbagpu.runtime.thread_state import thread_state
from numbagpu.tensor import factors
from numbagpu.tensor.backends import routes
from numbagpu.tensor.pairs import Labelled, Pair

_PATTERN_ITEMS = 4112  # Not a power of two, so that rows differ.


class Bench:
    """Tensors laid out like a pair's. Zeros would draw less power, and so run at a higher clock."""

    def __init__(self, device: Device, pair: Pair, events: tuple[int, int]) -> None:
        self.device, self.events, self._pair = device, events, pair
        noise = np.random.default_rng(0).uniform(-1, 1, (2, _PATTERN_ITEMS))
        values = noise[0] + 1j * noise[1] if pair.dtype.kind == "c" else noise[0]
        pattern = to_device(values.astype(pair.dtype), stream=side_stream(device))
        self._buffers = [self._filled(x, pattern) for x in pair.tensors]
        self.addresses = [
            buffer._address + x.alignment() % 256
            for buffer, x in zip(self._buffers, pair.tensors, strict=True)
        ]
        self.scalars = factors.encoder(pair.dtype)((1, 0.5 * pair.reads_out))

    def _filled(self, x: Labelled, pattern: Any) -> Any:
        view, side = x.view, side_stream(self.device)
        nbytes = span(view.shape, view.strides, view.dtype.itemsize)[1] + 256
        buffer = empty((-(-nbytes // pattern.nbytes), pattern.size), view.dtype, stream=side)
        return copy(pattern, out=buffer, stream=side)

    def program(self, route: routes.Route) -> Program:
        """Compiles and loads any kernel of ours that the route needs."""
        tensors = self._pair.tensors
        *inputs, result = (
            layout_of(x.view.shape, x.view.strides, x.view.dtype, address, self.device)
            for x, address in zip(tensors, self.addresses, strict=True)
        )
        builder = Builder(self.device, inputs, result, [Overlap.NONE] * 2)
        views = (*builder.inputs, builder.result(result.view.shape, result.view.dtype))
        lhs, rhs, out = (x._replace(view=view) for x, view in zip(tensors, views, strict=True))
        routes.add(builder, self._pair._replace(lhs=lhs, rhs=rhs, out=out), route)
        return builder.finish()


@contextlib.contextmanager
def bench_for(device: Device, pair: Pair) -> Iterator[Bench]:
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
        yield Bench(device, pair, (events[0], events[1]))


class Trial:
    """One route, ready to run. Its plans stay out of the cache, which they would flush."""

    def __init__(self, bench: Bench, route: routes.Route, program: Program) -> None:
        self.route, self._bench, self._program = route, bench, program
        device, keys = bench.device, [request.key for request in program.plans]
        self._plans = [plans.Plan(device, *key.build(device, key.description)) for key in keys]
        work_bytes = max((plan.workspace_bytes for plan in self._plans), default=0)
        self._scratch = empty(
            program.scratch_bytes + work_bytes, np.uint8, stream=side_stream(device)
        )

    def seconds(self, runs: int) -> float:
        """The device's time for one of so many runs."""
        bench, (start, end) = self._bench, self._bench.events
        stream, thread, scratch = side_stream(bench.device), thread_state(), self._scratch._address
        addresses = [*bench.addresses, scratch, scratch + self._program.scratch_bytes]
        driver.record_event(start, stream.handle)
        for _ in range(runs):
            for action in self._program.actions:
                action(thread, stream, addresses, bench.scalars, self._plans)
        driver.record_event(end, stream.handle)
        driver.synchronize_event(end)
        return driver.seconds_between(start, end) / runs
