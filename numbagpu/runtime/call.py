"""Applies the rules of every call: operands, ``out``, overlap, streams, ordering and lifetimes.

A family supplies a *planner*, ``planner(builder, parameters)``, which validates a signature and
writes its steps. It runs once; later calls with that signature only replay the steps.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from numbagpu.runtime import plans
from numbagpu.runtime.devices import Device
from numbagpu.runtime.foreign import adopt, adopt_input
from numbagpu.runtime.lanes import Lane
from numbagpu.runtime.operands import Layout, Operand, new_array
from numbagpu.runtime.programs import Builder, Overlap, Program
from numbagpu.runtime.streams import choose_lane, enclosing
from numbagpu.runtime.thread_state import ThreadState, thread_state

Planner = Callable[[Builder, Any], None]

_MOST_PROGRAMS = 2048
_programs: dict[tuple[Any, ...], Program] = {}


def run(
    planner: Planner,
    parameters: Hashable,
    inputs: Sequence[Any],
    out: Any,
    stream: Any,
    scalars: Any = None,
    keep: dict[plans.PlanKey, plans.Plan] | None = None,
) -> Any:
    """Queues one call and returns its result. ``keep`` collects the vendor plans that it used.

    Every call pays for this function, so its common case is written out in line.
    """
    ours = Operand.concrete
    for x in inputs:
        if type(x) is not ours:
            inputs = [adopt_input(x) for x in inputs]
            break
    target = out if out is None or type(out) is ours else adopt(out)

    lane = inputs[0]._lane if inputs else None if target is None else target._lane
    if stream is not None or lane is None or lane.borrowed or enclosing.get() is not None:
        lane = choose_lane(stream, lane)
    device, thread = lane.device, thread_state()
    if thread.context_id() != device.context_id:
        with device.activated():
            return run(planner, parameters, inputs, out, stream, scalars, keep)

    # The signature: each input's layout and overlap, then out's layout or else the device.
    key: list[Any] = [planner, parameters]
    addresses = []
    in_order = not lane.borrowed
    for x in inputs:
        key += x._layout, None if target is None else _overlap(x, target)
        addresses.append(x._address)
        if x._block.sole is not lane:
            in_order = False
    key.append(device if target is None else target._layout)
    program = _programs.get(signature := tuple(key)) or _plan(signature, device)

    if program.warning is not None:
        warnings.warn(program.warning, stacklevel=3)
    encoded = b"" if program.encode is None else program.encode(scalars)
    held: Sequence[plans.Plan] = ()
    work_bytes = 0
    if program.plans:
        held, work_bytes = _fetch_plans(program, keep)
    if target is None:
        block = device.pool.allocate(program.result_bytes, lane)
        out = target = new_array(program.result, block.address, block, lane)
    addresses.append(target._address)

    if in_order and target._block.sole is lane:
        if work_bytes or program.scratch_bytes:
            _queue(program, thread, lane, addresses, encoded, held, work_bytes)
        else:
            for action in program.actions:
                action(thread, lane, addresses, encoded, held)
    else:
        with _Ordered(lane, inputs, [target, *[inputs[k] for k in program.overwritten]]):
            # Held until the fence that stands for a borrowed stream has been recorded.
            _scratch = _queue(program, thread, lane, addresses, encoded, held, work_bytes)
    if out is target:
        target._lane = lane
    return out


def _overlap(x: Operand, target: Operand) -> Overlap | None:
    distance, source, out = x._address - target._address, x._layout, target._layout
    if distance + source.low >= out.high or distance + source.high <= out.low:
        return None
    return Overlap.SAME if not distance and source.view == out.view else Overlap.PARTIAL


def _plan(signature: tuple[Any, ...], device: Device) -> Program:
    planner, parameters, *operands, last = signature
    layouts, overlaps = operands[::2], operands[1::2]
    out = last if isinstance(last, Layout) else None
    for layout in layouts if out is None else (*layouts, out):
        _check_device(layout, device)
    if out is not None:
        _check_out(out)
    builder = Builder(device, layouts, out, [o or Overlap.NONE for o in overlaps])
    planner(builder, parameters)
    program = builder.finish()
    if len(_programs) >= _MOST_PROGRAMS:
        for oldest in list(_programs)[: _MOST_PROGRAMS // 4]:
            _programs.pop(oldest, None)
    _programs[signature] = program
    return program


def _check_device(layout: Layout, device: Device) -> None:
    if layout.device is not device:
        with layout.device.activated():  # Raises if that device has been reset.
            raise ValueError(
                f"the arrays are on different devices, {device.ordinal} and "
                f"{layout.device.ordinal}; move them to one device first"
            )


def _check_out(out: Layout) -> None:
    if not out.writeable:
        raise ValueError(
            "out is read-only (as are JAX arrays, and tensors that require gradients); "
            "pass a writeable array, or leave out unset"
        )
    if out.view.may_overlap_itself():
        raise ValueError(
            f"out, with shape {out.view.shape} and strides {out.view.strides}, may overlap itself; "
            "pass an array that is not broadcast"
        )


def _fetch_plans(
    program: Program, keep: dict[plans.PlanKey, plans.Plan] | None
) -> tuple[list[plans.Plan], int]:
    """The program's plans, and the largest work area that one needs."""
    held = []
    work_bytes = 0
    for key in program.plans:
        plan = plans.cache.get(key)
        held.append(plan)
        if plan.workspace_bytes > work_bytes:
            work_bytes = plan.workspace_bytes
        if keep is not None:
            keep[key] = plan
    return held, work_bytes


def _queue(
    program: Program,
    thread: ThreadState,
    lane: Lane,
    addresses: list[int],
    encoded: bytes,
    held: Sequence[plans.Plan],
    work_bytes: int,
) -> object:
    """Queues the steps with the stream's scratch, which no other thread may use in between."""
    scratch = None
    with lane.lock:
        if nbytes := program.scratch_bytes + work_bytes:
            scratch = lane.device.workspaces.get(nbytes, lane)
            addresses += scratch.address, scratch.address + program.scratch_bytes
        for action in program.actions:
            action(thread, lane, addresses, encoded, held)
    return scratch


class _Ordered:
    """Orders the work queued within it against other streams' use of the same memory."""

    __slots__ = ("_lane", "_reads", "_writes")

    def __init__(self, lane: Lane, reads: Sequence[Operand], writes: Sequence[Operand]) -> None:
        self._lane = lane
        self._reads = [x._block for x in reads if x._block.sole is not lane]
        self._writes = [x._block for x in writes if x._block.sole is not lane]

    def __enter__(self) -> None:
        for block in self._reads:
            block.before_read(self._lane)
        for block in self._writes:
            block.before_write(self._lane)

    def __exit__(self, *_: object) -> None:
        self._lane.mark()
        for block in self._reads + self._writes:
            block.after_use(self._lane)


@contextlib.contextmanager
def queueing(
    lane: Lane, reads: Sequence[Operand] = (), writes: Sequence[Operand] = ()
) -> Iterator[None]:
    """The same rules, for work that is not a program, such as a transfer."""
    with lane.device.activated(), _Ordered(lane, reads, writes):
        yield


def prepare(
    planner: Planner, parameters: Hashable, layout: Layout, keep: dict[plans.PlanKey, plans.Plan]
) -> Layout:
    """Does the planning of a one-input call ahead of time, and returns its result's layout."""
    with layout.device.activated():
        signature = (planner, parameters, layout, None, layout.device)
        program = _programs.get(signature) or _plan(signature, layout.device)
        _fetch_plans(program, keep)
    return program.result


def forget_programs() -> None:
    _programs.clear()
