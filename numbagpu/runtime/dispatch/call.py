"""Applies the rules of every call: operands, ``out``, overlap, streams, ordering and lifetimes.

A family supplies a *planner*, ``planner(builder, parameters)``, which validates a signature and
writes its steps. It runs once; later calls with that signature only replay the steps.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from numbagpu.core.errors import CaptureError, warn
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch import frameworks, plan_cache
from numbagpu.runtime.dispatch.foreign import adopt, adopt_input
from numbagpu.runtime.dispatch.frameworks import Framework, framework_of, library_of, runners
from numbagpu.runtime.dispatch.ordering import ordering
from numbagpu.runtime.dispatch.programs import Builder, Overlap, Program
from numbagpu.runtime.dispatch.stream_choice import (
    choose_stream,
    current_capture,
    current_stream,
    enclosing,
    ready_thread,
    usual_stream,
)
from numbagpu.runtime.dispatch.tracing import trace_in_progress
from numbagpu.runtime.memory import plans
from numbagpu.runtime.memory.device_memory import pool_of, workspaces_of
from numbagpu.runtime.memory.operands import Layout, Operand, check_device, check_out, new_array
from numbagpu.runtime.streams.stream import Stream
from numbagpu.runtime.thread_state import ThreadState, thread_state

Planner = Callable[[Builder, Any], object]
Remembered = TypeVar("Remembered")
Result = TypeVar("Result")

_MOST_PROGRAMS = 8192
_programs: dict[tuple[Any, ...], Any] = {}
recall: Callable[[tuple[Any, ...]], Any] = _programs.get
NO_PLANS: tuple[Sequence[plans.Plan], int] = ((), 0)
_enclosing, _fetch = enclosing.get, plan_cache.cache.fetch


def run(
    planner: Planner,
    parameters: Any,
    inputs: Sequence[Any],
    out: Result | None,
    stream: Any,
    scalars: Any = None,
    keep: set[plans.Plan] | None = None,
    framework: Framework | None = None,
) -> Result:
    """Queues one call and returns its result. ``keep`` collects the vendor plans that it used.

    The result and the scratch are those of ``framework``, if one is given. Every call pays for this
    function, so its common case is written out in line.
    """
    ours = Operand.concrete
    target: Any = out
    for x in inputs:
        if type(x) is not ours:
            runner = getattr(runners, library_of(type(x)))
            return runner(planner, parameters, inputs, out, stream, scalars, keep)  # type: ignore[no-any-return]
    if out is not None and type(out) is not ours:
        runner = getattr(runners, library_of(type(out)))
        return runner(planner, parameters, inputs, out, stream, scalars, keep)  # type: ignore[no-any-return]
    if (trace := trace_in_progress()) is not None:
        return trace.run(planner, parameters, inputs, out, stream, scalars, keep, framework)  # type: ignore[no-any-return]

    chosen = first = inputs[0]._stream if inputs else None if target is None else target._stream
    if stream is not None or chosen is None or chosen.borrowed or _enclosing() is not None:
        chosen = usual_stream(stream, first)
    if chosen is not None and (thread := ready_thread(chosen)) is not None:
        in_order = True
    else:
        chosen, thread = choose_stream(stream, first), thread_state()
        if not chosen.device.is_current() or not (chosen.capture is None or thread.is_relaxed):
            with chosen.device.activated():
                return run(planner, parameters, inputs, out, chosen, scalars, keep, framework)
        in_order = not chosen.borrowed

    # The signature: out's layout or else the device, then each input's layout and overlap.
    addresses = []
    if target is None:
        signature: tuple[Any, ...] = (planner, parameters, chosen.device)
        for x in inputs:
            signature += x._layout, None
            addresses.append(x._address)
            if x._allocation.sole is not chosen and not x._allocation.is_settled(chosen):
                in_order = False
    else:
        written, start = target._layout, target._address
        signature = (planner, parameters, written)
        for x in inputs:
            read, distance = x._layout, x._address - start
            apart = distance + read.low >= written.high or distance + read.high <= written.low
            signature += read, None if apart else overlap(read, written, distance)
            addresses.append(x._address)
            if x._allocation.sole is not chosen and not x._allocation.is_settled(chosen):
                in_order = False
    program: Program = recall(signature) or plan(signature, chosen.device)

    if program.warning is not None:
        warn(program.warning)
    encoded = program.encode(scalars) if program.encode else b""
    held, work_bytes = _fetch(program.plans) if program.plans else NO_PLANS
    if keep is not None:
        keep.update(held)
    if target is None:
        if framework is None:
            allocation = pool_of(chosen.device).allocate(program.result_bytes, chosen)
            out = target = new_array(program.result, allocation.address, allocation, chosen)
        else:
            if chosen.capture is None and current_capture() is not None:
                raise CaptureError(
                    "a call outside the capture cannot take its result from the graph's memory; "
                    "pass out=, or make the call before the capture"
                )
            out = framework.allocate(program.result)
            target = framework.adopt(out)
    addresses.append(target._address)

    allocation = target._allocation
    if (
        not in_order
        or program.overwritten
        or not (allocation.sole is chosen or allocation.is_settled(chosen))
    ):
        # Making an array without filling it is no write.
        writes = [target, *[inputs[k] for k in program.overwritten]] if program.actions else []
        with ordering(chosen, inputs, writes):
            # Held until the event that stands for a borrowed stream has been recorded.
            _scratch = queue(
                program, thread, chosen, addresses, encoded, held, work_bytes, framework
            )
    else:
        if work_bytes or program.scratch_bytes:
            queue(program, thread, chosen, addresses, encoded, held, work_bytes, framework)
        else:
            for action in program.actions:
                action(thread, chosen, addresses, encoded, held)
        if allocation.sole is not chosen:
            allocation.after_write()
        if chosen.borrowed:  # Another thread has disowned it meanwhile.
            chosen.mark()
    if target._stream is not chosen:
        target._move_to(chosen)
    return out  # type: ignore[return-value]  # It is no longer None.


def run_adopted(
    planner: Planner,
    parameters: Any,
    inputs: Sequence[Any],
    out: Any,
    stream: Any,
    scalars: Any,
    keep: set[plans.Plan] | None,
) -> Any:
    """``run`` for operands of any libraries."""
    if (trace := trace_in_progress()) is not None:
        return trace.run(planner, parameters, inputs, out, stream, scalars, keep)
    operands = (*inputs, out)
    owners = list(map(framework_of, operands))
    for owner in owners:
        if owner is not None and (recorder := owner.recorder(operands)):
            return recorder(planner, parameters, inputs, out, stream, scalars, keep)
    arrays = [adopt_input(x) for x in inputs]
    target = None if out is None else adopt(out)
    result = run(planner, parameters, arrays, target, stream, scalars, keep, owners[0])
    return result if out is None else out


setattr(runners, frameworks.OTHER, run_adopted)


def overlap(read: Layout, written: Layout, distance: int) -> int:
    same = not distance and (read is written or read.view == written.view)
    return Overlap.SAME if same else Overlap.PARTIAL


def plan(signature: tuple[Any, ...], device: Device) -> Program:
    planner, parameters, last, *operands = signature
    layouts, overlaps = operands[::2], operands[1::2]
    out = last if type(last) is Layout else None
    given = layouts if out is None else [*layouts, out]
    outline = (planner, parameters, device, *overlaps, *[layout.outline for layout in given])
    # With no operands the outline is the signature, which another thread may just have planned.
    if given and (template := recall(outline)) and (program := template.resized(given)):
        return remember(signature, program)  # type: ignore[no-any-return]
    for layout in given:
        check_device(layout, device)
    if out is not None:
        check_out(out)
    builder = Builder(device, layouts, out, [o or Overlap.NONE for o in overlaps])
    planner(builder, parameters)
    program = builder.finish()
    if given and builder.template is not None:
        remember(outline, builder.template)
    return remember(signature, program)


def remember(signature: tuple[Any, ...], program: Remembered) -> Remembered:
    """Keeps what was worked out for a signature, for ``recall``, until it is among the oldest."""
    if len(_programs) >= _MOST_PROGRAMS:
        for oldest in list(_programs)[: _MOST_PROGRAMS // 4]:
            _programs.pop(oldest, None)
    _programs[signature] = program
    return program


def queue(
    program: Program,
    thread: ThreadState,
    stream: Stream,
    addresses: list[int],
    encoded: bytes,
    held: Sequence[plans.Plan],
    work_bytes: int,
    framework: Framework | None,
) -> object:
    """Queues the steps with their scratch, which no other thread may use in between."""
    scratch: Any = None
    with stream.lock:
        if nbytes := program.scratch_bytes + work_bytes:
            if framework is not None and lends_scratch(framework, stream):
                scratch, start = framework.scratch(nbytes, stream.device)
            else:
                scratch = workspaces_of(stream.device).get(nbytes, stream)
                start = scratch.address
            addresses += start, start + program.scratch_bytes
        for action in program.actions:
            action(thread, stream, addresses, encoded, held)
    return scratch


def lends_scratch(framework: Framework, stream: Stream) -> bool:
    if stream.capture is not None and not stream.capture.is_pytorchs:
        return False
    return current_stream(framework.current, stream.device) is stream


@contextlib.contextmanager
def queueing(
    stream: Stream, reads: Sequence[Operand] = (), writes: Sequence[Operand] = ()
) -> Iterator[None]:
    """The same rules, for work that is not a program, such as a transfer."""
    with stream.device.activated(), ordering(stream, reads, writes):
        yield


def prepare(planner: Planner, parameters: Any, layout: Layout, keep: set[plans.Plan]) -> Layout:
    """Does the planning of a one-input call ahead of time, and returns its result's layout."""
    return prepare_program(planner, parameters, (layout,), None, keep).result


def prepare_program(
    planner: Planner,
    parameters: Any,
    inputs: Sequence[Layout],
    out: Layout | None,
    keep: set[plans.Plan],
) -> Program:
    """The program, planned now, for operands that do not overlap ``out``."""
    device = inputs[0].device
    with device.activated():
        signature = (planner, parameters, out or device, *(k for x in inputs for k in (x, None)))
        program: Program = recall(signature) or plan(signature, device)
        keep.update(_fetch(program.plans)[0])
    return program


def forget_programs() -> None:
    _programs.clear()
