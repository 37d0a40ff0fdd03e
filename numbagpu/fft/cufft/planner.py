"""Turns a transform into cuFFT executions, with as few copies between them as the layouts allow."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numbagpu.core.layout import DType, Ints, View, dense_strides, real_dtype, resized
from numbagpu.fft import rules
from numbagpu.fft.cufft import linking
from numbagpu.fft.cufft.batches import (
    MOST_AXES,
    Batch,
    Execution,
    build_plan,
    describe,
)
from numbagpu.fft.cufft.callback_kernels import CallbackSpec
from numbagpu.fft.cufft.callback_steps import Callback, add_fused, is_flat
from numbagpu.fft.operands import add_padded_copy, cropped, with_fastest
from numbagpu.fft.rules import C2C, C2R, Problem, Stage
from numbagpu.ops.steps import add_fill, add_scaled_copy
from numbagpu.runtime.dispatch.programs import Builder, Overlap

# From this length, a pass that both reads and writes at a stride is far slower than one that
# writes contiguously (measured on an H200: by 1.4 to 2.8 times).
LONG_COLUMN = 1024
# For powers of two up to this, one transposing pass is a single kernel, where a 2-D plan takes two.
_LONGEST_ONE_KERNEL = 8192
# Other long columns take 5 to 16 copies' time at a stride, and under 4 with two transpositions.
_LONGEST_QUICK_COLUMN = 4096
_TRANSPOSED_BYTES = 8 << 20  # Below this, their two launches cost the host more than that saves.
# Below this, a pass over an array takes no longer than its launch.
_LARGE_BYTES = 1 << 20


def add_call(builder: Builder, problem: Problem, may_overwrite: bool, may_link: bool) -> None:
    """The whole of a call, whose input is not empty.

    With ``may_link``, callbacks replace the pass that normalises and the copy that protects the
    input of ``irfft``. Linking one takes about a second, so only a ``Plan`` asks for that.
    """
    (x,), shape, dtype = builder.inputs, problem.shape, problem.dtype
    if may_link and not may_overwrite and _can_load_half_spectrum(builder, problem):
        result = builder.result(shape, dtype)
        add_fused(builder, problem, x.shape, Callback(None, x), Callback(None, result))
        return
    order = x.order()
    planner = _Planner(builder, problem, x, builder.out, may_overwrite, order)
    data = planner.transform(may_link)
    is_result = data.dtype == dtype and _has_order(data, order) and builder.promote(data)
    planner.finish(data if is_result else builder.result(shape, dtype, order))


def add_problem(
    builder: Builder, problem: Problem, source: View, may_overwrite: bool, target: View | None
) -> View:
    """As ``fft.planner.add_transform``, for lengths with no large prime."""
    planner = _Planner(builder, problem, source, target, may_overwrite)
    data = planner.transform()
    if target is None:
        is_free = planner.may_overwrite and data.dtype == problem.dtype
        target = data if is_free else builder.temporary(problem.shape, problem.dtype, data.order())
    planner.finish(target)
    return target


def _is_large(view: View) -> bool:
    return view.size * view.dtype.itemsize >= _LARGE_BYTES


def _can_load_half_spectrum(builder: Builder, problem: Problem) -> bool:
    """Whether a load callback can do the work of the copy that protects the input of ``irfft``."""
    (x,), out, alignment = builder.inputs, builder.out, problem.work.itemsize
    if out and (not is_flat(out, alignment) or builder.overlap(x, out) is not Overlap.NONE):
        return False
    return (
        problem.name == "irfft"
        and _is_large(x)
        and is_flat(x, alignment)
        and (x.dtype, out.dtype if out else problem.dtype) == problem.item_dtypes()
        and linking.fusible_transform(problem, x.shape) is not None
    )


def _has_order(view: View, order: Ints) -> bool:
    dense = dense_strides(view.shape, view.dtype.itemsize, order)
    return (
        view.strides == dense
        or view.moving_strides() == view._replace(strides=dense).moving_strides()
    )


def _commuting_runs(stages: Sequence[Stage]) -> Iterator[list[Stage]]:
    """C2R goes alone, as the imaginary parts that it must ignore are cleared just before."""
    run: list[Stage] = []
    for stage in stages:
        if run and (stage.kind == C2R or any(stage.axis == other.axis for other in run)):
            yield run
            run = []
        run.append(stage)
    if run:
        yield run


def _slowest_first(view: View, stages: list[Stage]) -> list[Stage]:
    """A real stage comes last whatever its stride, since cuFFT halves its innermost axis."""
    return sorted(stages, key=lambda stage: (stage.kind == C2C, abs(view.strides[stage.axis])))[
        ::-1
    ]


def _is_long_and_strided(view: View, pending: list[Stage]) -> bool:
    stage = pending[0]
    if len(pending) > 1 or stage.kind != C2C or stage.n < LONG_COLUMN:
        return False
    return any(0 < abs(stride) < abs(view.strides[stage.axis]) for stride in view.moving_strides())


def _is_worth_transposing(view: View, pending: list[Stage]) -> bool:
    """Whether cuFFT's kernels at a stride would take longer than two copies."""
    n, is_alone = pending[0].n, len(pending) == 1 and pending[0].kind == C2C
    is_quick = n < LONG_COLUMN or (n.bit_count() == 1 and n <= _LONGEST_QUICK_COLUMN)
    is_quick |= n <= _LONGEST_ONE_KERNEL and view.size * view.dtype.itemsize < _TRANSPOSED_BYTES
    if not _is_large(view) or (is_alone and is_quick):
        return False
    nearest = min(abs(view.strides[stage.axis]) for stage in pending)
    return any(0 < abs(stride) < nearest for stride in view.moving_strides())


def _is_worth_reordering(view: View, problem: Problem) -> bool:
    """cuFFT takes the fastest axis first, so its roundings depend on the layout, and the more so
    the more axes there are. A copy into C order ends that, and for a small array costs a launch."""
    stages = [stage for stage in problem.stages if stage.n > 1]
    if len(stages) < MOST_AXES or any(stage.kind != C2C for stage in stages):
        return False
    is_small = math.prod(problem.shape) * problem.work.itemsize < _LARGE_BYTES
    return is_small and list(view.order()) != sorted(view.order())


class _Pass(NamedTuple):
    """The stages that one cuFFT plan does, where it writes, and its executions."""

    stages: list[Stage]
    target: View
    batches: list[Batch]


class _Planner:
    """Follows the data from the input to the result, adding a pass or a copy at a time.

    ``factor`` is what is still to be applied, and is folded into a copy if there is one. ``order``
    is that of the result's axes in memory, if there is no ``out`` and it is not free.
    """

    def __init__(
        self,
        builder: Builder,
        problem: Problem,
        data: View,
        out: View | None,
        may_overwrite: bool,
        order: Ints | None = None,
    ) -> None:
        self.builder, self.problem, self.data, self.out = builder, problem, data, out
        self.may_overwrite, self.order, self.factor = may_overwrite, order, problem.factor
        self.conjugate_first = problem.name == "hfft" and data.dtype.kind == "c"
        self.reorder_first = out is None and _is_worth_reordering(data, problem)

    def transform(self, may_link: bool = False) -> View:
        """With ``may_link``, a callback of the last pass may apply the factor."""
        runs = list(_commuting_runs(self.problem.stages))
        for stages in runs:
            self._add_run(stages, may_link and stages is runs[-1])
        return self.data

    def finish(self, result: View) -> None:
        """Moves the data to the result, unless it is there and needs no factor or conjugation."""
        problem = self.problem
        work = problem.work if problem.dtype.kind == "c" else real_dtype(problem.work)
        add_scaled_copy(self.builder, self.data, work, result, self.factor, problem.name == "ihfft")

    def _add_run(self, stages: list[Stage], may_link: bool) -> None:
        shape = resized(self.data.shape, {stage.axis: stage.input_length for stage in stages})
        self.data = cropped(self.data, shape)
        if stages[0].kind == C2R and stages[0].n == 1:
            self.data = self.data.real()
        pending = [stage for stage in stages if stage.n > 1]
        while pending:
            done, target, batches = self._next_pass(pending, shape)
            if done[0].kind == C2R:
                self._clear_ignored_parts(done[0])
            pending = [stage for stage in pending if stage not in done]
            plans = self._plans(batches, target, may_link and not pending)
            for plan, (_, *views) in zip(plans, batches, strict=True):
                self.builder.steps.append(Execution(plan, self.problem.is_backward, (*views,)))
            self.data, self.may_overwrite, shape = target, True, target.shape

    def _plans(self, batches: list[Batch], target: View, may_link: bool) -> list[int]:
        transforms = [batch.transform for batch in batches]
        is_result = target == self.out if self.out else target.dtype == self.problem.dtype
        spares_pass = may_link and is_result and self.factor != 1 and _is_large(target)
        if spares_pass and linking.can_link():
            scaling, self.factor = CallbackSpec(True, target.dtype, target.dtype, self.factor), 1.0
            return [linking.add_plan(self.builder, each, (scaling,)) for each in transforms]
        return [self.builder.plan(build_plan, each) for each in transforms]

    def _next_pass(self, pending: list[Stage], shape: Ints) -> _Pass:
        """From the data as it lies if cuFFT can read that, and otherwise from a copy."""
        data, kind = self.data, pending[0].kind
        dtype, _ = rules.item_dtypes(kind, self.problem.work)
        needs_copy = self.conjugate_first or self.reorder_first
        needs_copy |= kind == C2R and not self.may_overwrite  # cuFFT destroys a C2R's input.
        is_ready = (data.shape, data.dtype) == (shape, dtype) and not needs_copy
        if is_ready and (direct := self._pass_from(data, pending, self.may_overwrite)):
            return direct
        order = tuple(range(len(shape))) if self.reorder_first else data.order()
        packed = with_fastest(order, [stage.axis for stage in _slowest_first(data, pending)])
        orders = [packed] if _is_long_and_strided(data, pending) else [order, packed]
        copies = [self.builder.temporary(shape, dtype, each) for each in orders]
        for copy in filter(None, (self._out_for(data, shape, dtype), *copies)):
            if found := self._pass_from(copy, pending, True):
                self._copy_into(copy)
                return found
        raise AssertionError("cuFFT can read any copy whose transformed axes are the fastest")

    def _copy_into(self, copy: View) -> None:
        # Whole numbers that are made complex are not rounded first, so that they cancel exactly.
        would_round = self.data.dtype.kind != copy.dtype.kind and math.frexp(self.factor)[0] != 0.5
        now, later = (1.0, self.factor) if would_round else (self.factor, 1.0)
        add_padded_copy(self.builder, self.data, copy, now, self.conjugate_first)
        self.data, self.factor = copy, later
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

    def _better_order(self, source: View, pending: list[Stage]) -> Ints | None:
        """An order for the target, if it is worth departing from the source's."""
        first, last, order = pending[0], self.problem.stages[-1], source.order()
        if len(pending) == 1 and first.kind == C2C and last.kind == C2R:
            better = with_fastest(order, (last.axis,))  # For the C2R that follows.
            return None if better == order else better
        if self.out is not None:
            return None
        if self.order is None:
            is_slow = _is_long_and_strided(source, pending)
            return with_fastest(order, (first.axis,)) if is_slow else None
        # A last pass that writes in the result's order spares a copy.
        is_last = len(pending) == 1 and (first.kind == C2R or len(self.problem.stages) == 1)
        return self.order if is_last and order != self.order else None

    def _is_better_apart(self, source: View, pending: list[Stage]) -> bool:
        """Whether one real matrix goes faster by rows and then, transposing, by columns."""
        if pending[0].kind != rules.R2C or len(pending) != 2:
            return False
        if self.order is not None and self.order != with_fastest(self.order, (pending[1].axis,)):
            return False
        n = pending[1].n
        is_alone = source.size == pending[0].n * n and n.bit_count() == 1
        return is_alone and n <= _LONGEST_ONE_KERNEL and _is_long_and_strided(source, pending[1:])

    def _pass_from(self, source: View, pending: list[Stage], may_overwrite: bool) -> _Pass | None:
        """The best target for ``source``, and as many stages as one plan can take there."""
        if _is_worth_transposing(source, pending):
            return None
        first = pending[0]
        shape = resized(source.shape, {first.axis: first.output_length})
        _, dtype = rules.item_dtypes(first.kind, self.problem.work)
        better_order = self._better_order(source, pending)
        is_apart = self._is_better_apart(source, pending)
        targets = [
            None if is_apart else self._out_for(source, shape, dtype),
            self.builder.temporary(shape, dtype, better_order) if better_order else None,
            source if may_overwrite and first.kind == C2C else None,
            self.builder.temporary(shape, dtype, source.order()),
        ]
        stages = _slowest_first(source, pending)[-1 if is_apart else -MOST_AXES :]
        for target in (x for x in targets if x and not _is_worth_transposing(x, pending)):
            for start in range(len(stages)):
                if batches := describe(source, target, stages[start:]):
                    return _Pass(stages[start:], target, batches)
        return None
