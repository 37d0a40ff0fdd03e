"""Applies the rules of every call: operands, ``out``, overlap, streams, ordering and lifetimes.

A family supplies a *planner*, ``planner(builder, parameters)``, which validates a signature and
writes its steps. It runs once; later calls with that signature only replay the steps.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from numbagpu.runtime import plans
from numbagpu.runtime.devices import Device
from numbagpu.runtime.foreign import adopt, adopt_input
from numbagpu.runtime.lanes import Lane
from numbagpu.runtime.operands import Layout, Operand, new_array
from numbagpu.runtime.ordering import ordering
from numbagpu.runtime.programs import Builder, Overlap, Program
from numbagpu.runtime.streams import choose_lane, enclosing
from numbagpu.runtime.thread_state import ThreadState, thread_state
from numbagpu.runtime.thread_state import local as _local

Planner = Callable[[Builder, Any], None]
Remembered = TypeVar("Remembered")
Result = TypeVar("Result")

_MOST_PROGRAMS = 2048
_programs: dict[tuple[Any, ...], Any] = {}
recall: Callable[[tuple[Any, ...]], Any] = _programs.get
_NO_PLANS: tuple[Sequence[plans.Plan], int] = ((), 0)
_enclosing, _fetch = enclosing.get, plans.cache.fetch


def run(
    planner: Planner,
    parameters: Any,
    inputs: Sequence[Any],
    out: Result | None,
    stream: Any,
    scalars: Any = None,
    keep: set[plans.Plan] | None = None,
) -> Result:
    """Queues one call and returns its result. ``keep`` collects the vendor plans that it used.

    Every call pays for this function, so its common case is written out in line.
    """
    ours = Operand.concrete
    target: Any = out if out is None or type(out) is ours else adopt(out)
    for x in inputs:
        if type(x) is not ours:
            inputs = [adopt_input(x) for x in inputs]
            break

    lane = inputs[0]._lane if inputs else None if target is None else target._lane
    if stream is not None or lane is None or lane.borrowed or _enclosing() is not None:
        lane = choose_lane(stream, lane)
    device = lane.device
    try:
        thread = _local.state
    except AttributeError:
        thread = thread_state()
    if thread.get_context_id() or thread.context_number[0] != device.context_id:
        with device.activated():
            return run(planner, parameters, inputs, out, stream, scalars, keep)

    # The signature: out's layout or else the device, then each input's layout and overlap.
    addresses = []
    in_order = not lane.borrowed
    if target is None:
        signature: tuple[Any, ...] = (planner, parameters, device)
        for x in inputs:
            signature += x._layout, None
            addresses.append(x._address)
            if x._block.sole is not lane:
                in_order = False
    else:
        written, start = target._layout, target._address
        signature = (planner, parameters, written)
        for x in inputs:
            read, distance = x._layout, x._address - start
            apart = distance + read.low >= written.high or distance + read.high <= written.low
            signature += read, None if apart else _overlap(read, written, distance)
            addresses.append(x._address)
            if x._block.sole is not lane:
                in_order = False
    program: Program = _programs.get(signature) or _plan(signature, device)

    if program.warning is not None:
        warnings.warn(program.warning, stacklevel=3)
    encoded = program.encode(scalars) if program.encode else b""
    held, work_bytes = _fetch(program.plans) if program.plans else _NO_PLANS
    if keep is not None:
        keep.update(held)
    if target is None:
        block = device.pool.allocate(program.result_bytes, lane)
        out = target = new_array(program.result, block.address, block, lane)
    addresses.append(target._address)

    if not in_order or target._block.sole is not lane:
        with ordering(lane, inputs, [target, *[inputs[k] for k in program.overwritten]]):
            # Held until the fence that stands for a borrowed stream has been recorded.
            _scratch = _queue(program, thread, lane, addresses, encoded, held, work_bytes)
    elif work_bytes or program.scratch_bytes:
        _queue(program, thread, lane, addresses, encoded, held, work_bytes)
    else:
        for action in program.actions:
            action(thread, lane, addresses, encoded, held)
    if in_order and lane.borrowed:  # Another thread has disowned it meanwhile.
        lane.mark()
    if out is target:
        target._lane = lane  # type: ignore[union-attr]
    return out  # type: ignore[return-value]  # It is no longer None.


def _overlap(read: Layout, written: Layout, distance: int) -> int:
    same = not distance and (read is written or read.view == written.view)
    return Overlap.SAME if same else Overlap.PARTIAL


def _plan(signature: tuple[Any, ...], device: Device) -> Program:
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


def check_device(layout: Layout, device: Device) -> None:
    if layout.device is not device:
        with layout.device.activated():  # Raises if that device has been reset.
            raise ValueError(
                f"the arrays are on different devices, {device.ordinal} and "
                f"{layout.device.ordinal}; move them to one device first"
            )


def check_out(out: Layout, name: str = "out") -> None:
    if not out.writeable:
        raise ValueError(
            f"{name} is read-only (as are JAX arrays, and tensors that require gradients); "
            f"pass a writeable array{', or leave out unset' if name == 'out' else ''}"
        )
    out.view.check_as_out(name)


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
        program: Program = _programs.get(signature) or _plan(signature, device)
        keep.update(_fetch(program.plans)[0])
    return program


def forget_programs() -> None:
    _programs.clear()
