"""Describes a transform between two views in cuFFT's terms, where that is possible."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numbagpu.bindings import cufft
from numbagpu.bindings.cufft import Side, Transform
from numbagpu.core.layout import Axis, View, axes_of, coalesce
from numbagpu.fft.rules import C2C, C2R, R2C, Stage
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.programs import Action, Place
from numbagpu.runtime.memory.plans import Plan
from numbagpu.runtime.streams.stream import Stream

MOST_AXES = 3
_DOUBLE_KINDS = {C2C: "Z2Z", R2C: "D2Z", C2R: "Z2D"}
# cuFFT has one batch stride. Further ones take an execution each, which beats a copy if they are
# this few, or each this large.
_FEW_EXECUTIONS = 2
_LARGE_EXECUTION = 1 << 20
# Larger batches go in parts, since beyond 2^32 items cuFFT refuses many lengths.
_MOST_ITEMS = 1 << 30
PLAN_BYTES = 512 << 10  # An estimate, since cuFFT does not say what a plan holds.


class Batch(NamedTuple):
    """One execution. The views only give the first items' places."""

    transform: Transform
    source: View
    target: View


def _side(view: View, stages: Sequence[Stage], distance: int | None) -> Side | None:
    itemsize = view.dtype.itemsize
    extents = [view.shape[stage.axis] for stage in stages]
    strides = [view.strides[stage.axis] // itemsize for stage in stages]
    if min(strides) <= 0:
        return None
    embed = [extents[0]]
    for (outer, inner), extent in zip(itertools.pairwise(strides), extents[1:], strict=True):
        if outer % inner or outer // inner < extent:
            return None
        embed.append(outer // inner)
    return Side(
        tuple(embed), strides[-1], distance // itemsize if distance else strides[0] * embed[0]
    )


def describe(source: View, target: View, stages: Sequence[Stage]) -> list[Batch] | None:
    """The executions for these stages, listed slowest first, or None if a copy is needed."""
    kind, complex_size = stages[-1].kind, max(source.dtype.itemsize, target.dtype.itemsize)
    transformed = {stage.axis for stage in stages}
    loops = coalesce(a for k, a in enumerate(axes_of(source, target)) if k not in transformed)
    forwards = [axis for axis in loops if min(axis.strides) > 0]
    batch = max(forwards, key=lambda axis: axis.extent, default=Axis(1, (0, 0)))
    if forwards:
        loops.remove(batch)
    lengths = tuple(stage.n for stage in stages)
    items, executions = math.prod(lengths), math.prod(axis.extent for axis in loops)
    if executions > _FEW_EXECUTIONS and items * batch.extent < _LARGE_EXECUTION:
        return None

    # Both pointers of every execution, the real one too, need the alignment of a complex item.
    steps = [stride for axis in loops for stride in axis.strides]
    if math.gcd(source.start, target.start, *steps) % complex_size or not (
        source.is_aligned() and target.is_aligned()
    ):
        return None
    from_side, to_side = (
        _side(source, stages, batch.strides[0]),
        _side(target, stages, batch.strides[1]),
    )
    if from_side is None or to_side is None:
        return None

    name = _DOUBLE_KINDS[kind] if complex_size == 16 else kind
    part = max(2, _MOST_ITEMS // items // 2 * 2)  # Even, which keeps real rows aligned.
    starts = [(source.offset, target.offset)]
    for extent, (read, written) in loops:
        starts = [(a + k * read, b + k * written) for a, b in starts for k in range(extent)]
    batches, (read, written) = [], batch.strides
    for a, b in starts:
        for first in range(0, batch.extent, part):
            transform = Transform(
                name, lengths, min(part, batch.extent - first), from_side, to_side
            )
            views = _at(source, a + first * read), _at(target, b + first * written)
            batches.append(Batch(transform, *views))
    return batches


def _at(view: View, offset: int) -> View:
    return view if offset == view.offset else view._replace(offset=offset)


def build_plan(_: Device, transform: Transform) -> tuple[Any, int]:
    return cufft.NativePlan(transform), PLAN_BYTES


class Execution(NamedTuple):
    """A program's step. ``views`` are the input, the output, and any that callbacks use."""

    plan: int
    inverse: bool
    views: tuple[View, ...]

    def bind(self, device: Device, places: Sequence[Place]) -> Action:
        (source, source_offset), (target, target_offset) = places[:2]
        index, inverse = self.plan, self.inverse

        def action(
            _: Any, stream: Stream, addresses: list[int], __: bytes, plans: Sequence[Plan]
        ) -> None:
            plan = plans[index]
            with plan.lock:
                if plan.stream is not stream:
                    plan.stream = None  # Until both of these have succeeded.
                    plan.native.set_stream(stream.handle)
                    plan.move_to(stream)
                start, result = addresses[source] + source_offset, addresses[target] + target_offset
                plan.native.execute(start, result, inverse, addresses[-1])

        return action
