"""Turns a formula into as few kernels as it can.

A view costs nothing: it is passed down to the arrays that are read. So is a view of a reduction,
which then computes only the results that are wanted. A reduction gets a kernel of its own if it is
broadcast, lies within another, or differs in its extents from another in the same kernel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numbagpu.core.layout import Ints, View
from numbagpu.ops import functions
from numbagpu.ops.engine.expressions import Node, address, cast, item, store
from numbagpu.ops.engine.loops import SHORT
from numbagpu.ops.engine.maps import map_launch
from numbagpu.ops.engine.monoids import Term
from numbagpu.ops.engine.reductions import add_reduction
from numbagpu.ops.fusion.formulas import Formula, dense_form
from numbagpu.ops.statistics import is_in_order
from numbagpu.ops.steps import CALLS_SCALAR, add_copy, readable, writable
from numbagpu.runtime.dispatch.launcher import Launch
from numbagpu.runtime.dispatch.programs import Builder

# For one kernel. Each level of a repeated stencil would multiply both.
_MOST_READS, _MOST_OPERATIONS = 24, 256
_MOST_STATE_BYTES = 128  # Of its reductions, which each thread also has in shared memory.

# What lies between a step and the kernel's loop, innermost first: a shape that it is broadcast to,
# or the number of a step that is a view or a reduction.
_Path = tuple[Ints | int, ...]
_Work = frozenset[tuple[int, _Path]]


class _NeedsCopy(Exception):
    """Of the step whose number it carries, a view that these strides cannot have."""


def plan_formula(builder: Builder, formula: Formula) -> None:
    schedule = _Schedule(builder, formula)
    first = schedule.forms[formula.results[0]]
    targets = [builder.out or builder.result(first.shape, first.dtype, first.order())]
    for extra in builder.inputs[formula.inputs :]:
        builder.declare_output(extra.slot)
        targets.append(extra)
    schedule.add_results(sorted(zip(formula.results, targets, strict=True), key=lambda x: x[0]))
    builder.encode = schedule.scalars.encoder()


def plan_room(builder: Builder, parameters: tuple[Formula, int]) -> None:
    """An empty array for one of a formula's steps."""
    form = parameters[0].forms(builder.inputs)[parameters[1]]
    builder.result(form.shape, form.dtype, form.order())


class _Schedule:
    """``stored`` has the steps whose items are in memory."""

    def __init__(self, builder: Builder, formula: Formula) -> None:
        self.builder, self.steps = builder, formula.steps
        self.forms, self.scalars = formula.forms(builder.inputs), functions.Scalars()
        self.stored: dict[int, View] = {
            k: builder.inputs[x.detail] for k, x in enumerate(self.steps) if x.kind == "input"
        }
        self._work: list[_Work] = []
        for k, step in enumerate(self.steps):
            while self._is_too_much(work := self._work_of(k)):
                self.in_memory(largest := max(step.arguments, key=lambda j: len(self._work[j])))
                self._work[largest] = frozenset([(largest, ())])
            self._work.append(work)

    def _work_of(self, k: int) -> _Work:
        """What a kernel computes for this step: each step beneath, once for each view of it."""
        step = self.steps[k]
        found = frozenset().union(*(self._work[j] for j in step.arguments))
        if step.kind == "view":
            found = frozenset((j, (*path, k)) for j, path in found)
        return found | {(k, ())}

    def _is_too_much(self, work: _Work) -> bool:
        return len(work) > _MOST_OPERATIONS or sum(k in self.stored for k, _ in work) > _MOST_READS

    def add_results(self, results: list[tuple[int, View]]) -> None:
        """Those of one shape share a kernel."""
        while results:
            together: list[tuple[int, View]] = []
            shape, work, others = results[0][1].shape, _Work(), []
            for k, target in results:
                fits = not (together and self._is_too_much(work | self._work[k]))
                if target.shape == shape and fits:
                    together.append((k, target))
                    work |= self._work[k]
                else:
                    others.append((k, target))
            self._add_kernel(together)
            self.stored |= {k: x for k, x in together if k not in self.stored and others}
            results = others

    def in_memory(self, k: int, order: Ints | None = None) -> View:
        if k not in self.stored or order is not None:
            form = self.forms[k]
            target = self.builder.temporary(form.shape, form.dtype, order or form.order())
            self._add_kernel([(k, target)])
            self.stored[k] = target
        return self.stored[k]

    def _add_kernel(self, results: Sequence[tuple[int, View]]) -> None:
        """Or several, if one would have more arguments than a launch has room for."""
        kernel, steps = self._kernel(results), self.builder.steps
        first = len(steps)
        kernel.add()
        if all(step.fits() for step in steps[first:] if isinstance(step, Launch)):
            return
        if half := len(results) // 2:
            del steps[first:]
            self._add_kernel(results[:half])
            self._add_kernel(results[half:])
        elif inner := kernel.steps() - self.stored.keys() - {results[0][0]}:
            del steps[first:]
            middle = len(self._work[results[0][0]]) // 2
            self.in_memory(min(inner, key=lambda k: abs(len(self._work[k]) - middle)))
            self._add_kernel(results)

    def _kernel(self, results: Sequence[tuple[int, View]]) -> _Kernel:
        while True:
            try:
                return _Kernel(self, results)
            except _NeedsCopy as error:
                (k,) = error.args
            (source,), (rule, arguments) = self.steps[k].arguments, self.steps[k].detail
            dense = self.in_memory(source, tuple(range(len(self.forms[source].shape))))
            self.stored[k] = rule(dense, *arguments)


class _Kernel:
    """An operand is a view in the results' shape, and its strides along the reduced ``extents``."""

    def __init__(self, schedule: _Schedule, results: Sequence[tuple[int, View]]) -> None:
        self._schedule, self._shape = schedule, results[0][1].shape
        self._operands: dict[tuple[View, Ints], int] = {}
        self._terms: list[Term] = []
        self._extents: Ints | None = None
        self._known: dict[tuple[int, _Path], Node] = {}
        self._targets = [target for _, target in results]
        self._values = [self._value(k, self._broadcast(k, self._shape, ())) for k, _ in results]

    def steps(self) -> set[int]:
        """Those that it reads or computes."""
        return {k for k, _ in self._known}

    def _broadcast(self, k: int, shape: Ints, path: _Path) -> _Path:
        return path if self._schedule.forms[k].shape == shape else (shape, *path)

    def _placed(self, view: View, path: _Path) -> tuple[View, Ints]:
        reduced_strides: Ints = ()
        for part in path:
            if isinstance(part, tuple):
                view = view.broadcast_to(part)
            elif (step := self._schedule.steps[part]).kind == "reduction":
                kept, reduced = step.detail.split(view.shape)
                reduced_strides = view.permute(reduced).strides
                shape = self._schedule.forms[part].shape
                view = view._replace(shape=shape) if step.detail.keepdims else view.permute(kept)
            elif (viewed := step.detail[0](view, *step.detail[1])) is None:
                raise _NeedsCopy(part)
            else:
                view = viewed
        return view, reduced_strides

    def _number_of(self, view: View, reduced_strides: Ints) -> int:
        return self._operands.setdefault((view, reduced_strides), len(self._operands))

    def _value(self, k: int, path: _Path) -> Node:
        if (k, path) not in self._known:
            self._known[k, path] = self._computed(k, path)
        return self._known[k, path]

    def _computed(self, k: int, path: _Path) -> Node:
        schedule = self._schedule
        kind, detail, arguments, numbers = schedule.steps[k]
        form = schedule.forms[k]
        if k in schedule.stored or (kind == "reduction" and not self._can_reduce(k, path)):
            view = readable(schedule.builder, schedule.in_memory(k))
            return item(self._number_of(*self._placed(view, path)), form.dtype)
        if kind == "view":
            return self._value(arguments[0], (k, *path))
        if kind in ("cast", "write"):
            source = arguments[-1]
            return cast(self._value(source, self._broadcast(source, form.shape, path)), form.dtype)
        if kind == "reduction":
            return self._reduced(k, path)
        values = [self._value(j, self._broadcast(j, form.shape, path)) for j in arguments]
        given = map(functions.Number, numbers, filter(None, detail[1]))
        operands = functions.operands_of(detail[1], values, given)
        return functions.typed(detail[0], operands, schedule.scalars)

    def _extents_of(self, k: int) -> Ints:
        step = self._schedule.steps[k]
        shape = self._schedule.forms[step.arguments[0]].shape
        return tuple(shape[axis] for axis in step.detail.split(shape)[1])

    def _can_reduce(self, k: int, path: _Path) -> bool:
        steps, form = self._schedule.steps, self._schedule.forms[k]
        if any(isinstance(part, int) and steps[part].kind == "reduction" for part in path):
            return False
        if sum(x.dtype.itemsize for term in self._terms for x in term.state) > _MOST_STATE_BYTES:
            return False
        view, _ = self._placed(dense_form(form.shape, form.dtype), path)
        return 0 not in view.moving_strides() and self._extents in (None, self._extents_of(k))

    def _reduced(self, k: int, path: _Path) -> Node:
        step, rank = self._schedule.steps[k], len(self._shape)
        extents = self._extents = self._extents_of(k)
        value, number = self._value(step.arguments[0], (k, *path)), -1
        if counter := step.detail.counter(self._shape, extents):
            number = self._number_of(counter.permute(range(rank)), counter.strides[rank:])
        is_long = math.prod(extents) >= SHORT
        terms, result = step.detail.typed(value, address(number), len(self._terms), is_long, False)
        self._terms += terms
        return result  # type: ignore[no-any-return]

    def add(self) -> None:
        builder, extents, rank = self._schedule.builder, self._extents or (), len(self._shape)
        if 0 in self._shape:
            return

        def whole(view: View, strides: Any = ()) -> View:
            steps = view.strides + (strides or (0,) * len(extents))
            return View(self._shape + extents, steps, *view[2:])

        views = [whole(*operand) for operand in self._operands]
        if not self._terms:
            views = [readable(builder, view, self._targets[0]) for view in views]
        written = [writable(builder, x, views if self._terms else ()) for x in self._targets]
        effects = tuple(
            store(number, cast(value, x.dtype))
            for number, (value, x) in enumerate(zip(self._values, written, strict=True), len(views))
        )
        if self._terms:
            is_ordered = is_in_order([view for view in views if any(view.strides[rank:])], rank)
            terms = tuple(term._replace(is_ordered=is_ordered) for term in self._terms)
            operands = [*views, *map(whole, written)]
            add_reduction(builder, terms, effects, operands, rank, CALLS_SCALAR)
        else:
            builder.steps.append(map_launch(effects, [*views, *written], CALLS_SCALAR))
        for view, target in zip(written, self._targets, strict=True):
            if view is not target:
                add_copy(builder, view, target)
