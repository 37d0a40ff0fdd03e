"""The usual call on PyTorch's or CuPy's arrays, which has no ``Array``, event or hold in it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numbagpu.bindings.driver import LEGACY_STREAM
from numbagpu.core import forks
from numbagpu.core.errors import warn
from numbagpu.runtime.dispatch import plan_cache
from numbagpu.runtime.dispatch.call import NO_PLANS, Planner, overlap, plan, queue, recall
from numbagpu.runtime.dispatch.frameworks import Framework
from numbagpu.runtime.dispatch.stream_choice import enclosing, owned_stream, ready_thread
from numbagpu.runtime.dispatch.tracing import trace_in_progress
from numbagpu.runtime.memory import plans
from numbagpu.runtime.memory.operands import Layout
from numbagpu.runtime.streams.stream import legacy_stream

# Gives an array's layout, and adds its address to the list. It gives None for anything but a plain
# array of that library.
Reader = Callable[[Any, list[int]], Layout | None]

_MOST_READINGS = 16384
_enclosing, _fetch = enclosing.get, plan_cache.cache.fetch


class Readings:
    """Layouts, by the raw attributes of a library's arrays, which need no conversion."""

    def __init__(self, framework: Framework) -> None:
        self.known: dict[tuple[Any, ...], Layout] = {}
        self._framework = framework
        forks.in_child(self.known.clear)

    def learn(self, key: tuple[Any, ...], x: Any) -> Layout:
        """Raises whatever a call on such an array should."""
        if len(self.known) >= _MOST_READINGS:
            self.known.clear()
        layout: Layout = self._framework.adopt(x)._layout
        self.known[key] = layout
        return layout


def runner(
    framework: Framework,
    read: Reader,
    address_of: Callable[[Any], int],
    otherwise: Callable[..., Any],
    is_observed: Callable[[], bool] | None = None,
    after_write: Callable[[tuple[Any]], None] | None = None,
) -> Callable[..., Any]:
    """``run`` for that library. It leaves to ``otherwise`` the calls that have another library's
    operand, name a stream or are captured, and all while the library ``is_observed`` by a tracer.
    """

    def run(
        planner: Planner,
        parameters: Any,
        inputs: Sequence[Any],
        out: Any,
        stream: Any,
        scalars: Any,
        keep: set[plans.Plan] | None,
    ) -> Any:
        if (
            (is_observed and is_observed())
            or stream is not None
            or _enclosing() is not None
            or trace_in_progress() is not None
        ):
            return otherwise(planner, parameters, inputs, out, stream, scalars, keep)
        addresses: list[int] = []
        signature: tuple[Any, ...] | None = None
        if len(inputs) != 1:
            signature, layout = _signature(planner, parameters, read, inputs, out, addresses)
        elif layout := read(inputs[0], addresses):  # The commonest case is written out in line.
            if out is None:
                signature = planner, parameters, layout.device, layout, None
            elif written := read(out, addresses):
                distance = addresses[0] - addresses[1]
                low, high = distance + layout.low, distance + layout.high
                apart = low >= written.high or high <= written.low
                how = None if apart else overlap(layout, written, distance)
                signature = planner, parameters, written, layout, how
        if signature is None or layout is None:
            return otherwise(planner, parameters, inputs, out, stream, scalars, keep)
        device, current = layout.device, framework.current.handle
        handle = current(device.ordinal)
        chosen = legacy_stream(device) if handle <= LEGACY_STREAM else owned_stream(handle)
        if (
            chosen is None
            or chosen.device is not device
            or not (thread := ready_thread(chosen, current))
        ):
            return otherwise(planner, parameters, inputs, out, stream, scalars, keep)

        program = recall(signature) or plan(signature, device)
        if program.overwritten:
            return otherwise(planner, parameters, inputs, out, stream, scalars, keep)
        if program.warning is not None:
            warn(program.warning)
        encoded = program.encode(scalars) if program.encode else b""
        held, work_bytes = _fetch(program.plans) if program.plans else NO_PLANS
        if keep is not None:
            keep.update(held)
        if out is None:
            allocate = program.result.derived.get(framework)
            out = allocate() if allocate else framework.allocate(program.result)
            addresses.append(address_of(out))
        elif after_write:
            after_write((out,))
        if work_bytes or program.scratch_bytes:
            queue(program, thread, chosen, addresses, encoded, held, work_bytes, framework)
        else:
            for action in program.actions:
                action(thread, chosen, addresses, encoded, held)
        if chosen.borrowed:  # Another thread has disowned it meanwhile.
            chosen.mark()
        return out

    return run


def _signature(
    planner: Planner,
    parameters: Any,
    read: Reader,
    inputs: Sequence[Any],
    out: Any,
    addresses: list[int],
) -> tuple[tuple[Any, ...] | None, Layout | None]:
    """That of ``call.run``, and the layout of one operand; None twice if one cannot be read."""
    layouts = []
    for x in inputs if out is None else (*inputs, out):
        if (layout := read(x, addresses)) is None:
            return None, None
        layouts.append(layout)
    last = layouts[-1]
    signature: tuple[Any, ...] = (planner, parameters, last.device if out is None else last)
    for number in range(len(inputs)):
        layout, how = layouts[number], None
        if out is not None:
            distance = addresses[number] - addresses[-1]
            if distance + layout.low < last.high and distance + layout.high > last.low:
                how = overlap(layout, last, distance)
        signature += layout, how
    return signature, last
