"""Turns a recipe into cuFFT executions, with as few copies between them as their layouts allow."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from numbagpu.core.layout import DType, Ints, View, dense_strides, real_dtype, resized
from numbagpu.fft import rules
from numbagpu.fft.block import planner as fused
from numbagpu.fft.cufft import norms
from numbagpu.fft.cufft.batches import (
    MOST_AXES,
    Batch,
    Execution,
    build_plan,
    describe,
    device_wait,
)
from numbagpu.fft.rules import C2C, C2R, R2C, Lengths, Recipe, Stage
from numbagpu.ops.steps import add_fill, add_scaled_copy
from numbagpu.runtime.dispatch.programs import Builder, Overlap

# The name, s, axes, norm and overwrite_x. A plain tuple, since every call makes one.
Request = tuple[str, Lengths | None, Ints | None, str | None, bool]

# From this length, a pass that both reads and writes at a stride is far slower than one that
# writes contiguously (measured on an H200: by 1.4 to 2.8 times).
_LONG = 1024
# For powers of two up to this, one transposing pass is a single kernel, where a 2-D plan takes two.
_LONGEST_SINGLE_KERNEL = 8192


def plan_transform(builder: Builder, request: Request, may_link: bool = False) -> None:
    """With ``may_link``, callbacks replace the passes that normalise and that protect the input."""
    (x,), (name, s, axes, norm, overwrite) = builder.inputs, request
    recipe = rules.recipe(name, x.shape, x.dtype, s, axes, norm)
    check_result(builder, recipe)
    if not x.size:  # Any items of the result come from padding alone.
        add_fill(builder, builder.result(recipe.shape, recipe.dtype))
        return
    if fused.add_transform(builder, name, recipe):
        return
    may_overwrite = overwrite and builder.claim_input(0)
    is_protected = name == "irfft" and not may_overwrite
    if may_link and is_protected and norms.add_irfft_without_copy(builder, recipe):
        return
    order = x.order()
    chain = _Chain(builder, recipe, name, x, builder.out, may_overwrite, order)
    chain.transform_all(may_link)
    data = chain.data
    if data.dtype == recipe.dtype and _has_order(data, order) and builder.promote(data):
        chain.deliver(data)
    else:
        chain.deliver(builder.result(recipe.shape, recipe.dtype, order))


def _has_order(view: View, order: Ints) -> bool:
    dense = view._replace(strides=dense_strides(view.shape, view.dtype.itemsize, order))
    return view.moving_strides() == dense.moving_strides()


def check_result(builder: Builder, recipe: Recipe) -> None:
    builder.check_out_shape(recipe.shape)
    if builder.out and not np.can_cast(recipe.dtype, builder.out.dtype, "same_kind"):
        raise TypeError(
            f"the result has dtype {recipe.dtype}, which cannot be cast to out's "
            f"{builder.out.dtype} under the rule 'same_kind'"
        )


def add_transform(
    builder: Builder,
    name: str,
    source: View,
    s: Lengths | None,
    axes: Ints,
    *,
    factor: float = 1.0,
    may_overwrite: bool = False,
    target: View | None = None,
) -> View:
    """A step of a larger program: ``factor`` times the unnormalised transform of a view.

    ``name`` is that of the 1-D function, and ``source`` is not empty. The result is ``target``, or
    else a temporary, or with ``may_overwrite`` perhaps ``source``.
    """
    recipe = rules.recipe(name, source.shape, source.dtype, s, axes, None)._replace(factor=factor)
    chain = _Chain(builder, recipe, name, source, target, may_overwrite)
    chain.transform_all()
    data = chain.data
    if target is None:
        is_free = chain.may_overwrite and data.dtype == recipe.dtype
        target = data if is_free else builder.temporary(recipe.shape, recipe.dtype, data.order())
    chain.deliver(target)
    return target


def _rounds(stages: Sequence[Stage]) -> Iterator[list[Stage]]:
    """Runs of stages that commute. C2R goes alone, as its input must be cleaned just before."""
    run: list[Stage] = []
    for stage in stages:
        if run and (stage.kind == C2R or any(stage.axis == other.axis for other in run)):
            yield run
            run = []
        run.append(stage)
    if run:
        yield run


def _with_fastest(order: Ints, stages: Sequence[Stage]) -> Ints:
    """``order``, with the stages' axes moved to its end, the first stage's last."""
    last = [stage.axis for stage in reversed(stages)]
    return (*(axis for axis in order if axis not in last), *last)


def _is_long_and_strided(view: View, pending: list[Stage]) -> bool:
    stage = pending[0]
    if len(pending) > 1 or stage.kind != C2C or stage.n < _LONG:
        return False
    return any(0 < abs(stride) < abs(view.strides[stage.axis]) for stride in view.moving_strides())


def _is_worth_reordering(view: View, recipe: Recipe) -> bool:
    """cuFFT takes the fastest axis first, so its roundings depend on the layout, and the more so
    the more axes there are. A copy into C order ends that, and for a small array costs a launch."""
    stages = [stage for stage in recipe.stages if stage.n > 1]
    if len(stages) < MOST_AXES or any(stage.kind != C2C for stage in stages):
        return False
    is_small = math.prod(recipe.shape) * recipe.work.itemsize < norms.SMALLEST_BYTES
    return is_small and list(view.order()) != sorted(view.order())


class _Route(NamedTuple):
    stages: list[Stage]
    target: View
    batches: list[Batch]


class _Chain:
    """Follows the data from the input to the result. Scaling rides on a copy if there is one.

    ``order`` is that of the result's axes in memory, if there is no ``out`` and it is not free.
    """

    def __init__(
        self,
        builder: Builder,
        recipe: Recipe,
        name: str,
        data: View,
        out: View | None,
        may_overwrite: bool,
        order: Ints | None = None,
    ) -> None:
        self.builder = builder
        self.recipe = recipe
        self.data = data
        self.out = out
        self.order = order if out is None else out.order()
        self.may_overwrite = may_overwrite
        self.factor = recipe.factor
        self.inverse = name in ("ifft", "irfft", "hfft")
        self.conjugate_first = name == "hfft" and self.data.dtype.kind == "c"
        self.conjugate_last = name == "ihfft"
        self.reorder_first = out is None and _is_worth_reordering(data, recipe)

    def transform_all(self, may_link: bool = False) -> None:
        """With ``may_link``, the factor may ride on a callback of the last execution."""
        rounds = list(_rounds(self.recipe.stages))
        for stages in rounds:
            self._transform(stages, may_link and stages is rounds[-1])

    def _transform(self, stages: list[Stage], may_link: bool) -> None:
        shape = resized(self.data.shape, {stage.axis: stage.input_length for stage in stages})
        for axis, extent in enumerate(shape):
            self.data = self.data.narrow(axis, 0, min(extent, self.data.shape[axis]))
        if stages[0].kind == C2R and stages[0].n == 1:
            self.data = self.data.real()
        pending = [stage for stage in stages if stage.n > 1]
        while pending:
            route = self._direct_route(pending, shape) or self._route_through_copy(pending, shape)
            if route.stages[0].kind == C2R:
                self._clear_ignored_parts(route.stages[0])
            plans = self._plans(route, may_link and len(route.stages) == len(pending))
            for plan, batch in zip(plans, route.batches, strict=True):
                self.builder.steps.append(
                    Execution(plan, self.inverse, (batch.source, batch.target))
                )
            self.data, self.may_overwrite, shape = route.target, True, route.target.shape
            pending = [stage for stage in pending if stage not in route.stages]

    def _plans(self, route: _Route, may_link: bool) -> list[int]:
        builder, target = self.builder, route.target
        is_result = target == self.out if self.out else target.dtype == self.recipe.dtype
        spares_pass = may_link and is_result and not self.conjugate_last
        if spares_pass and (
            linked := norms.scaling_plans(builder, route.batches, target, self.factor)
        ):
            self.factor = 1.0
            return linked
        transforms = [batch.transform for batch in route.batches]
        return [builder.plan(build_plan, each, device_wait(each)) for each in transforms]

    def deliver(self, result: View) -> None:
        data, recipe = self.data, self.recipe
        work = recipe.work if recipe.dtype.kind == "c" else real_dtype(recipe.work)
        add_scaled_copy(self.builder, data, work, result, self.factor, self.conjugate_last)

    def _dtypes(self, kind: str) -> tuple[DType, DType]:
        work, real = self.recipe.work, real_dtype(self.recipe.work)
        return real if kind == R2C else work, real if kind == C2R else work

    def _direct_route(self, pending: list[Stage], shape: Ints) -> _Route | None:
        kind = pending[0].kind
        as_needed = self.data.shape == shape and self.data.dtype == self._dtypes(kind)[0]
        needs_copy = self.conjugate_first or self.reorder_first
        if not as_needed or needs_copy or (kind == C2R and not self.may_overwrite):
            return None
        return self._route(self.data, pending, self.may_overwrite)

    def _precedes_c2r(self, pending: list[Stage]) -> bool:
        return len(pending) == 1 and pending[0].kind == C2C and self.recipe.stages[-1].kind == C2R

    def _route_through_copy(self, pending: list[Stage], shape: Ints) -> _Route:
        dtype = self._dtypes(pending[0].kind)[0]
        order = tuple(range(len(shape))) if self.reorder_first else self.data.order()
        packed = _with_fastest(order, self._fastest_first(self.data, pending))
        orders = [packed] if _is_long_and_strided(self.data, pending) else [order, packed]
        homes = [self.builder.temporary(shape, dtype, each) for each in orders]
        if out := self._out_for(self.data, shape, dtype):
            homes.insert(0, out)
        routes = ((home, self._route(home, pending, True)) for home in homes)
        home, route = next((home, route) for home, route in routes if route)  # Packed always works.
        self._copy_into(home)
        return route

    def _copy_into(self, home: View) -> None:
        """Casts, scales, conjugates and pads with zeros."""
        data, corner = self.data, home
        for axis, extent in enumerate(data.shape):
            add_fill(self.builder, corner.narrow(axis, extent, home.shape[axis]))
            corner = corner.narrow(axis, 0, extent)
        # Whole numbers that are made complex are not rounded first, so that they cancel exactly.
        would_round = data.dtype.kind != home.dtype.kind and math.frexp(self.factor)[0] != 0.5
        now, later = (1.0, self.factor) if would_round else (self.factor, 1.0)
        add_scaled_copy(self.builder, data, home.dtype, corner, now, self.conjugate_first)
        self.data, self.factor = home, later
        self.conjugate_first = self.reorder_first = False

    def _clear_ignored_parts(self, stage: Stage) -> None:
        """NumPy ignores the imaginary parts of bin 0 and the Nyquist bin. cuFFT does not."""
        ends, axis = self.data.imag().narrow(stage.axis, 0, 2 - stage.n % 2), stage.axis
        strides = resized(ends.strides, {axis: ends.strides[axis] * (stage.n // 2)})
        add_fill(self.builder, ends._replace(strides=strides))

    def _out_for(self, source: View, shape: Ints, dtype: DType) -> View | None:
        """``out``, if data of this shape and dtype can go there from ``source``."""
        out = self.out
        if out is None or (out.shape, out.dtype) != (shape, dtype):
            return None
        return None if self.builder.overlap(source, out) is Overlap.PARTIAL else out

    @staticmethod
    def _fastest_first(view: View, pending: list[Stage]) -> list[Stage]:
        """A real stage leads whatever its stride, since cuFFT halves its innermost axis."""
        return sorted(pending, key=lambda stage: (stage.kind == C2C, abs(view.strides[stage.axis])))

    def _better_order(self, source: View, pending: list[Stage]) -> Ints | None:
        """An order for the target, if it is worth departing from the source's."""
        if self._precedes_c2r(pending):
            order = _with_fastest(source.order(), self.recipe.stages[-1:])
            return None if order == source.order() else order
        if self.out is not None:
            return None
        if self.order is None:
            is_slow = _is_long_and_strided(source, pending)
            return _with_fastest(source.order(), pending) if is_slow else None
        # A last pass that writes in the result's order spares a copy.
        is_last = len(pending) == 1 and (pending[0].kind == C2R or len(self.recipe.stages) == 1)
        return self.order if is_last and source.order() != self.order else None

    def _is_better_apart(self, source: View, pending: list[Stage]) -> bool:
        """Whether one real matrix goes faster by rows and then, transposing, by columns."""
        if pending[0].kind != R2C or len(pending) != 2:
            return False
        if self.order is not None and self.order != _with_fastest(self.order, pending[1:]):
            return False
        n = pending[1].n
        is_alone = source.size == pending[0].n * n and n.bit_count() == 1
        return (
            is_alone and n <= _LONGEST_SINGLE_KERNEL and _is_long_and_strided(source, pending[1:])
        )

    def _route(self, source: View, pending: list[Stage], may_overwrite: bool) -> _Route | None:
        """The best target for ``source``, and as many stages as one plan can take there."""
        first = pending[0]
        shape = resized(source.shape, {first.axis: first.output_length})
        dtype = self._dtypes(first.kind)[1]
        better_order = self._better_order(source, pending)
        is_apart = self._is_better_apart(source, pending)
        targets = [
            None if is_apart else self._out_for(source, shape, dtype),
            self.builder.temporary(shape, dtype, better_order) if better_order else None,
            source if may_overwrite and first.kind == C2C else None,
            self.builder.temporary(shape, dtype, source.order()),
        ]
        ordered = self._fastest_first(source, pending)
        most = 1 if is_apart else min(MOST_AXES, len(ordered))
        for target in filter(None, targets):
            for count in range(most, 0, -1):
                stages = ordered[:count][::-1]
                if batches := describe(source, target, stages):
                    return _Route(stages, target, batches)
        return None
