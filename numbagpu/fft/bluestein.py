"""A transform of any length as a filter of a convenient one, between two products with a chirp.

This is Bluestein's algorithm for what a thread block does not take. cuFFT has its own, but waits
for the device while it plans one, which no capture survives.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbagpu.core.fast_lengths import next_smooth
from numbagpu.core.layout import View, real_dtype
from numbagpu.fft import rules
from numbagpu.fft.block import four_step, rows
from numbagpu.fft.block.stockham.butterflies import chirp, chirp_response
from numbagpu.fft.cufft import planner as cufft
from numbagpu.fft.host_tables import add_table
from numbagpu.fft.operands import with_last
from numbagpu.fft.rules import C2R, Problem, Stage
from numbagpu.ops.engine.expressions import apply, cast, item, scalar
from numbagpu.ops.engine.loops import ceiling_power
from numbagpu.ops.steps import add_fill, add_map, add_product
from numbagpu.runtime.dispatch.programs import Builder

Form = tuple[int, bool, int, int, int]


def add_stage(
    builder: Builder, problem: Problem, stage: Stage, source: View, target: View, factor: float
) -> None:
    """As ``block.planner.add_stage``. Only half of a real signal's bins are made or read."""
    source, target = with_last(source, stage.axis), with_last(target, stage.axis)
    work, batch, last = problem.work, source.shape[:-1], len(source.shape) - 1
    inputs, outputs, inverse = source.shape[-1], target.shape[-1], problem.is_backward
    least = max(inputs + outputs - 1, rows.SHORTEST)
    group = rows.group_for(ceiling_power(least), work, builder.device)
    matrix = None if group else four_step.matrix_for(least, work, builder.device)
    length = group.n if group else matrix.length if matrix else next_smooth(least, (3, 5, 7))
    padded = builder.temporary((*batch, length), work)
    before = add_table(builder, _factors, (stage.n, inverse, stage.kind == C2R), stage.n, work)
    for start, stop, is_real in _runs(stage, inputs):
        part, factors, into = (
            x.narrow(len(x.shape) - 1, start, stop) for x in (source, before, padded)
        )
        add_product(builder, part.real() if is_real else part, factors, work, into)
    form = stage.n, inverse, inputs, outputs, length
    if matrix:
        table = add_table(builder, _table, (form, matrix), math.prod(matrix.table_shape), work)
        four_step.add_filter(builder, matrix, padded, table, inputs, outputs)
    else:
        _add_filter(builder, padded, inputs, add_table(builder, _response, form, length, work))
    after = add_table(builder, _factors, (stage.n, inverse, False), stage.n, work)
    value = apply("multiply", item(0, work), item(1, work))
    value = apply("multiply_parts", value, scalar(0, work))
    operands = (
        padded.narrow(last, 0, outputs),
        after.narrow(0, 0, outputs).broadcast_to(target.shape),
    )
    kept = cast(value, real_dtype(work)) if stage.kind == C2R else value
    add_map(builder, kept, operands, target, np.array(complex(factor, factor), work).tobytes())


def _runs(stage: Stage, inputs: int) -> list[tuple[int, int, bool]]:
    """Ranges of the input, and whether each is of bins whose imaginary parts are to be ignored."""
    if stage.kind != C2R:
        return [(0, inputs, False)]
    middle = min(inputs, (stage.n + 1) // 2)
    return [(0, 1, True), (1, middle, False), (middle, inputs, True)]


def _add_filter(builder: Builder, padded: View, inputs: int, response: View) -> None:
    """In place. Only the first ``inputs`` items of each row have been written."""
    last, length, work = len(padded.shape) - 1, response.size, padded.dtype
    response, source = response.broadcast_to(padded.shape), padded.narrow(last, 0, inputs)
    if group := rows.group_for(length, work, builder.device):
        rows.add_rows(builder, "filter", group, (source, response, padded), 1 / length)
        return
    add_fill(builder, padded.narrow(last, inputs, length))
    forward, backward = (
        rules.problem_of(name, padded.shape, work, None, (last,), None)._replace(factor=1.0)
        for name in ("fft", "ifft")
    )
    cufft.add_problem(builder, forward, padded, True, padded)
    add_product(builder, padded, response, work, padded, factor=1 / length)
    cufft.add_problem(builder, backward, padded, True, padded)


def _factors(form: tuple[int, bool, bool]) -> NDArray[Any]:
    """The chirp. Before the inverse of a half spectrum, it counts each mirrored bin twice."""
    n, inverse, is_half = form
    factors = chirp(n).conj() if inverse else chirp(n)
    factors[1 : (n + 1) // 2] *= 1 + is_half
    return factors


def _response(form: Form) -> NDArray[Any]:
    return chirp_response(_factors((*form[:2], False)), *form[2:])


def _table(form: tuple[Form, four_step.Matrix]) -> NDArray[Any]:
    return four_step.table_of(_response(form[0]), form[1])
