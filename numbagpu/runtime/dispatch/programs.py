"""A program is one call's work, planned once for a signature and replayed for new addresses."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from numbagpu.core.layout import DType, Ints, View, dense_strides
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.plan_cache import PlanKey, PlanRequest
from numbagpu.runtime.memory.operands import Layout, layout_of
from numbagpu.runtime.memory.plans import Plan
from numbagpu.runtime.memory.pool import size_class
from numbagpu.runtime.streams.stream import Stream
from numbagpu.runtime.thread_state import ThreadState

SCRATCH_ALIGNMENT = 256
_FIRST_TABLE = -2  # The slots of tables count down from here, by their plans.

# An index into a call's addresses, and a byte offset. The addresses are those of the inputs, the
# result, the scratch that holds temporaries, and the vendors' work area.
Place = tuple[int, int]
Action = Callable[[ThreadState, Stream, list[int], bytes, Sequence[Plan]], None]

# For another extent of an axis: a launch's blocks and constants, or None if more would differ.
Sizer = Callable[[int], tuple[int, Sequence[int]] | None]


class Overlap(enum.IntEnum):
    """How an input lies in relation to ``out``. Integers, because they hash quickly."""

    NONE = enum.auto()
    SAME = enum.auto()
    PARTIAL = enum.auto()


class Step(Protocol):
    @property
    def views(self) -> Sequence[View]: ...

    def bind(self, device: Device, places: Sequence[Place]) -> Action:
        """The function that queues this step. ``places`` correspond to ``views``."""


class Program:
    __slots__ = (
        "actions",
        "encode",
        "overwritten",
        "plans",
        "report",
        "result",
        "result_bytes",
        "scratch_bytes",
        "warning",
    )

    actions: tuple[Action, ...]
    encode: Callable[[Any], bytes] | None
    overwritten: tuple[int, ...]
    plans: tuple[PlanRequest, ...]
    report: Any
    result: Layout
    result_bytes: int
    scratch_bytes: int
    warning: Warning | None


class Template:
    """A program of one launch, for other lengths of the operands' first axis.

    That is what most often changes from call to call, and this takes a fifth of a planner's time.
    ``varying`` says which operands have that axis. The result, or ``out``, is the last of them.
    """

    def __init__(
        self,
        program: Program,
        bind: Callable[[int, Sequence[int]], Action],
        sizer: Sizer,
        varying: Sequence[bool],
        layouts: Sequence[Layout],
    ) -> None:
        self._program, self._bind, self._sizer = program, bind, sizer
        self._varying, self._layouts, self._first = varying, layouts, varying.index(True)

    def resized(self, layouts: Sequence[Layout]) -> Program | None:
        """For operands with the same outlines. It is the program that the planner would make."""
        extent = layouts[self._first].view.shape[0]
        for layout, old, varies in zip(layouts, self._layouts, self._varying, strict=False):
            if layout.view.shape[0] != extent if varies else layout.view.shape != old.view.shape:
                return None
        if extent < 2 or (sized := self._sizer(extent)) is None:
            return None
        old_program, program = self._program, Program()
        program.actions, program.encode = (self._bind(*sized),), old_program.encode
        program.overwritten = program.plans = ()
        program.report, program.scratch_bytes, program.warning = None, 0, old_program.warning
        result = old_program.result
        if self._varying[-1]:
            shape, strides, dtype = result.view[:3]
            result = layout_of((extent, *shape[1:]), strides, dtype, 0, result.device)
        program.result = result
        program.result_bytes = size_class(result.size * result.view.dtype.itemsize)
        return program


class Builder:
    """What a planner reads its operands from and writes its steps to. It touches no device."""

    def __init__(
        self,
        device: Device,
        inputs: Sequence[Layout],
        out: Layout | None,
        overlaps: Sequence[Overlap],
    ) -> None:
        self.device = device
        self.inputs = tuple([x.view.in_slot(slot) for slot, x in enumerate(inputs)])
        self.out = None if out is None else out.view.in_slot(len(inputs))
        self.encode: Callable[[Any], bytes] | None = None  # Turns the call's scalars into bytes.
        self.warning: Warning | None = None  # Issued by every call.
        self.report: Any = None  # What the planner has to say of its work. The program keeps it.
        self.steps: list[Step] = []
        self.template: Template | None = None  # From ``finish``, after ``allow_resizing``.
        self._resizing: tuple[int, Sequence[bool]] | None = None
        self._layouts = inputs
        self._overlaps = overlaps
        self._claimed: list[int] = []
        self._plans: list[PlanKey] = []
        self._temporaries: dict[int, View] = {}
        self._result = self.out

    def overlap(self, source: View, target: View) -> Overlap:
        """How two views lie, given that only ``out`` can share memory with an input."""
        if source.slot == target.slot:
            return Overlap.SAME if source.has_items_of(target) else Overlap.PARTIAL
        if self.out is None or target.slot != self.out.slot:
            return Overlap.NONE
        if not 0 <= source.slot < len(self.inputs):
            return Overlap.NONE
        whole = self._overlaps[source.slot]
        if whole is Overlap.SAME and not source.has_items_of(target):
            return Overlap.PARTIAL
        return whole

    def claim_input(self, slot: int) -> bool:
        """Takes an input that the caller has given up as scratch, if it is safe to write."""
        x = self._layouts[slot]
        safe = (
            x.writeable and self._overlaps[slot] is Overlap.NONE and not x.view.may_overlap_itself()
        )
        if safe:
            self._claimed.append(slot)
        return safe

    def declare_output(self, slot: int) -> None:
        """Has an input ordered as one that is written: a call's second result."""
        self._claimed.append(slot)

    def allow_resizing(self, axis: int, varying: Sequence[bool]) -> None:
        """Says that the first axis of those operands, which is ``axis`` of the steps' views, has
        decided nothing but the size of the work. See ``Template``.
        """
        self._resizing = axis, varying

    def temporary(self, shape: Ints, dtype: DType, order: Sequence[int] | None = None) -> View:
        slot = len(self.inputs) + 1 + len(self._temporaries)
        view = View(shape, dense_strides(shape, dtype.itemsize, order), dtype, 0, slot)
        self._temporaries[slot] = view
        return view

    def is_temporary(self, view: View) -> bool:
        return view.slot in self._temporaries

    def promote(self, view: View) -> bool:
        """Makes a whole temporary the call's result, if it has none."""
        promoted = self._result is None and self._temporaries.get(view.slot) == view
        if promoted:
            self._result = view
        return promoted

    def result(self, shape: Ints, dtype: DType, order: Sequence[int] | None = None) -> View:
        """``out``, which must have this shape, or else a new array."""
        self.check_out_shape(shape)
        if self._result is None:
            self._result = self.temporary(shape, dtype, order)
        return self._result

    def check_out_shape(self, shape: Ints) -> None:
        if self.out is not None and self.out.shape != shape:
            raise ValueError(f"out has shape {self.out.shape}, but the result has shape {shape}")

    def plan(self, build: Callable[[Device, Any], tuple[Any, int]], description: Any) -> int:
        """Asks for a cached plan, and returns its index among those given to the actions."""
        key = PlanKey(build, self.device, description)
        if key not in self._plans:
            self._plans.append(key)
        return self._plans.index(key)

    def table(
        self,
        build: Callable[[Device, Any], tuple[Any, int]],
        description: Any,
        size: int,
        dtype: DType,
    ) -> View:
        """The items of a cached ``Table``, for launches to read."""
        return View(
            (size,), (dtype.itemsize,), dtype, 0, _FIRST_TABLE - self.plan(build, description)
        )

    def finish(self) -> Program:
        assert self._result is not None, "the planner declared no result"
        result, program = self._result, Program()
        offsets: dict[int, int] = {}
        last, program.scratch_bytes = len(self.inputs), 0
        if len(self._temporaries) > (self.out is None):
            offsets, program.scratch_bytes = self._lay_out_scratch(result.slot)
        actions = []
        for step in self.steps:
            places = [
                (last + 1, offsets[x.slot] + x.offset)
                if x.slot in offsets
                else (x.slot if x.slot < last else last, x.offset)
                for x in step.views
            ]
            actions.append(_bind(step, self.device, places))
        program.actions = tuple(actions)
        program.encode, program.warning, program.report = self.encode, self.warning, self.report
        program.overwritten = tuple(self._claimed)
        program.plans = tuple(map(PlanRequest, self._plans))
        program.result = layout_of(result.shape, result.strides, result.dtype, 0, self.device)
        program.result_bytes = size_class(program.result.size * result.dtype.itemsize)
        if self._resizing and len(self.steps) == 1 and not (program.scratch_bytes or self._plans):
            launch: Any = self.steps[0]
            axis, varying = self._resizing
            if launch.sizer and (sizer := launch.sizer(axis)):
                bind = launch.binder(self.device, places, len(launch.constants))
                layouts = [*self._layouts, program.result]
                self.template = Template(program, bind, sizer, varying, layouts)
        return program

    def _lay_out_scratch(self, result_slot: int) -> tuple[dict[int, int], int]:
        """Offsets at which no two temporaries that are needed at once collide, and the total."""
        first: dict[int, int] = {}
        last: dict[int, int] = {}
        for number, step in enumerate(self.steps):
            for view in step.views:
                if self.is_temporary(view) and view.slot != result_slot:
                    first.setdefault(view.slot, number)
                    last[view.slot] = number
        ranges: dict[int, tuple[int, int]] = {}
        live: list[int] = []
        for slot in first:
            nbytes = -(-_nbytes(self._temporaries[slot]) // SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT
            live = [other for other in live if last[other] >= first[slot]]
            taken = sorted(ranges[other] for other in live)
            gaps = itertools.pairwise([(0, 0), *taken, (1 << 80, 0)])
            start = next(left[1] for left, right in gaps if right[0] - left[1] >= nbytes)
            ranges[slot] = (start, start + nbytes)
            live.append(slot)
        # Even empty temporaries need an address.
        total = max((stop or SCRATCH_ALIGNMENT for _, stop in ranges.values()), default=0)
        return {slot: start for slot, (start, _) in ranges.items()}, total


def _bind(step: Step, device: Device, places: list[Place]) -> Action:
    """The addresses of any tables follow the call's own."""
    tables = [slot for slot, _ in places if slot <= _FIRST_TABLE]
    if not tables:
        return step.bind(device, places)
    ends = {slot: k for k, slot in enumerate(tables, -len(tables))}
    queue = step.bind(device, [(ends.get(slot, slot), offset) for slot, offset in places])

    def action(
        thread: ThreadState, stream: Stream, addresses: list[int], scalar: bytes, held: Any
    ) -> None:
        found = [held[_FIRST_TABLE - slot].address_for(stream) for slot in tables]
        queue(thread, stream, addresses + found, scalar, held)

    return action


def _nbytes(view: View) -> int:
    return math.prod(view.shape) * view.dtype.itemsize
