"""Applies the rules of every call: operands, ``out``, overlap, streams, ordering and lifetimes.

A family supplies a *planner*, ``planner(builder, parameters)``, which validates a signature and
writes its steps. It runs once; later calls with that signature only replay the steps.
"""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from numbagpu.core.errors import CaptureError
from numbagpu.runtime import frameworks, plans
from numbagpu.runtime.devices import Device
from numbagpu.runtime.foreign import adopt, adopt_input
from numbagpu.runtime.frameworks import Framework, framework_of, library_of, runners
from numbagpu.runtime.lanes import Lane
from numbagpu.runtime.operands import Layout, Operand, check_device, check_out, new_array
from numbagpu.runtime.ordering import ordering
from numbagpu.runtime.programs import Builder, Overlap, Program
from numbagpu.runtime.streams import (
    choose_lane,
    current_capture,
    current_lane,
    enclosing,
    ready_thread,
    usual_lane,
)
from numbagpu.runtime.thread_state import ThreadState, thread_state

Planner = Callable[[Builder, Any], None]
Remembered = TypeVar("Remembered")
Result = TypeVar("Result")

_MOST_PROGRAMS = 2048
_programs: dict[tuple[Any, ...], Any] = {}
recall: Callable[[tuple[Any, ...]], Any] = _programs.get
NO_PLANS: tuple[Sequence[plans.Plan], int] = ((), 0)
_enclosing, _fetch = enclosing.get, plans.cache.fetch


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

    lane = first = inputs[0]._lane if inputs else None if target is None else target._lane
    if stream is not None or lane is None or lane.borrowed or _enclosing() is not None:
        lane = usual_lane(stream, first)
    if lane is not None and (thread := ready_thread(lane)) is not None:
        in_order = True
    else:
        lane, thread = choose_lane(stream, first), thread_state()
        if not lane.device.is_current() or not (lane.capture is None or thread.is_relaxed):
            with lane.device.activated():
                return run(planner, parameters, inputs, out, lane, scalars, keep, framework)
        in_order = not lane.borrowed

    # The signature: out's layout or else the device, then each input's layout and overlap.
    addresses = []
    if target is None:
        signature: tuple[Any, ...] = (planner, parameters, lane.device)
        for x in inputs:
            signature += x._layout, None
            addresses.append(x._address)
            if x._block.sole is not lane and not x._block.is_settled(lane):
                in_order = False
    else:
        written, start = target._layout, target._address
        signature = (planner, parameters, written)
        for x in inputs:
            read, distance = x._layout, x._address - start
            apart = distance + read.low >= written.high or distance + read.high <= written.low
            signature += read, None if apart else overlap(read, written, distance)
            addresses.append(x._address)
            if x._block.sole is not lane and not x._block.is_settled(lane):
                in_order = False
    program: Program = recall(signature) or plan(signature, lane.device)

    if program.warning is not None:
        warn(program.warning)
    encoded = program.encode(scalars) if program.encode else b""
    held, work_bytes = _fetch(program.plans) if program.plans else NO_PLANS
    if keep is not None:
        keep.update(held)
    if target is None:
        if framework is None:
            block = lane.device.pool.allocate(program.result_bytes, lane)
            out = target = new_array(program.result, block.address, block, lane)
        else:
            if lane.capture is None and current_capture() is not None:
                raise CaptureError(
                    "a call outside the capture cannot take its result from the graph's memory; "
                    "pass out=, or make the call before the capture"
                )
            out = framework.allocate(program.result)
            target = framework.adopt(out)
    addresses.append(target._address)

    block = target._block
    if not in_order or program.overwritten or not (block.sole is lane or block.is_settled(lane)):
        # Making an array without filling it is no write.
        writes = [target, *[inputs[k] for k in program.overwritten]] if program.actions else []
        with ordering(lane, inputs, writes):
            # Held until the fence that stands for a borrowed stream has been recorded.
            _scratch = queue(program, thread, lane, addresses, encoded, held, work_bytes, framework)
    else:
        if work_bytes or program.scratch_bytes:
            queue(program, thread, lane, addresses, encoded, held, work_bytes, framework)
        else:
            for action in program.actions:
                action(thread, lane, addresses, encoded, held)
        if block.sole is not lane:
            block.after_write()
        if lane.borrowed:  # Another thread has disowned it meanwhile.
            lane.mark()
    if target._lane is not lane:
        target._move_to(lane)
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


def warn(warning: Warning) -> None:
    """Blames the first caller outside numbagpu."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("numbagpu."):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


def overlap(read: Layout, written: Layout, distance: int) -> int:
    same = not distance and (read is written or read.view == written.view)
    return Overlap.SAME if same else Overlap.PARTIAL


def plan(signature: tuple[Any, ...], device: Device) -> Program:
    planner, parameters, last, *operands = signature
    layouts, overlaps = operands[::2], operands[1::2]
    out = last if isinstance(last, Layout) else None
    for layout in layouts if out is None else (*layouts, out):
        check_device(layout, device)
    if out is not None:
        check_out(out)
    builder = Builder(device, layouts, out, [o or Overlap.NONE for o in overlaps])
    planner(builder, parameters)
    return remember(signature, builder.finish())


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
    lane: Lane,
    addresses: list[int],
    encoded: bytes,
    held: Sequence[plans.Plan],
    work_bytes: int,
    framework: Framework | None,
) -> object:
    """Queues the steps with their scratch, which no other thread may use in between."""
    scratch: Any = None
    with lane.lock:
        if nbytes := program.scratch_bytes + work_bytes:
            if framework is not None and _lends_scratch(framework, lane):
                scratch, start = framework.scratch(nbytes, lane.device)
            else:
                scratch = lane.device.workspaces.get(nbytes, lane)
                start = scratch.address
            addresses += start, start + program.scratch_bytes
        for action in program.actions:
            action(thread, lane, addresses, encoded, held)
    return scratch


def _lends_scratch(framework: Framework, lane: Lane) -> bool:
    if lane.capture is not None and not lane.capture.is_pytorchs:
        return False
    return current_lane(framework.current, lane.device) is lane


@contextlib.contextmanager
def queueing(
    lane: Lane, reads: Sequence[Operand] = (), writes: Sequence[Operand] = ()
) -> Iterator[None]:
    """The same rules, for work that is not a program, such as a transfer."""
    with lane.device.activated(), ordering(lane, reads, writes):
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
