"""``evaluate``, ``interpolate`` and ``lde``."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from numbagpu.arrays import Out
from numbagpu.circle import words
from numbagpu.circle.fft import planner
from numbagpu.core import circle_rules as rules
from numbagpu.core.layout import Ints, View
from numbagpu.ops.steps import dense_copy
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt, adopt_input
from numbagpu.runtime.dispatch.programs import Builder, Overlap
from numbagpu.runtime.memory.operands import check_out


def evaluate(
    coefficients: Any,
    log_blowup: int = 0,
    *,
    out: Out | None = None,
    order: str = "storage",
    check: bool = False,
    stream: Any = None,
) -> Out:
    """Each column's polynomial on the domain that is 2^log_blowup times as long as the column.

    ``order`` is that of the values, "storage" or "natural". A word of P or more counts as its
    residue; ``check=True`` waits for the device and refuses any above P. ``out`` may overlap the
    coefficients in any way.
    """
    parameters = (rules.integer("log_blowup", log_blowup), _is_natural(order))
    if check:
        x = adopt_input(coefficients)
        words.check_outputs(x, stream, out=(out, _evaluated_shape(x._layout.view, log_blowup)))
        words.check("coefficients", x, stream)
    return run(_plan_evaluate, parameters, (coefficients,), out, stream)


def interpolate(
    values: Any,
    *,
    out: Out | None = None,
    order: str = "storage",
    check: bool = False,
    stream: Any = None,
) -> Out:
    """The coefficients of each column: the inverse of ``evaluate``, with the same options."""
    natural = _is_natural(order)
    if check:
        x = adopt_input(values)
        words.check_outputs(x, stream, out=(out, _extended_shape(x._layout.view, 0)))
        words.check("values", x, stream)
    return run(_plan_interpolate, natural, (values,), out, stream)


def lde(
    values: Any,
    log_blowup: int,
    *,
    out: Out | None = None,
    coefficients_out: Any = None,
    order: str = "storage",
    check: bool = False,
    stream: Any = None,
) -> Out:
    """The low-degree extension: ``evaluate(interpolate(values), log_blowup)``, in fewer passes.

    ``order`` is that of the values and of the result. ``coefficients_out`` also receives the
    coefficients. It may be ``values``, but may not overlap ``out``.
    """
    parameters = (rules.integer("log_blowup", log_blowup), _is_natural(order))
    x: Any = adopt_input(values) if check or coefficients_out is not None else None
    if check:
        shape = _extended_shape(x._layout.view, log_blowup)
        words.check_outputs(
            x, stream, out=(out, shape), coefficients_out=(coefficients_out, x.shape)
        )
    inputs: tuple[Any, ...] = (values,)
    overlap = None
    if coefficients_out is not None:
        kept = adopt(coefficients_out)
        check_out(kept._layout, "coefficients_out")
        if out is not None and _overlap(kept, adopt(out)) is not Overlap.NONE:
            raise rules.overlapping_outputs()
        inputs, overlap = (values, kept), _overlap(x, kept)
    if check:
        words.check("values", x, stream)
    return run(_plan_lde, (*parameters, overlap), inputs, out, stream)


def _is_natural(order: str) -> bool:
    rules.check_order(order)
    return order == "natural"


def _overlap(a: Any, b: Any) -> Overlap:
    """Exactly, since slices of one buffer's columns interleave."""
    first, second, distance = a._layout, b._layout, a._address - b._address
    if distance + first.low >= second.high or distance + first.high <= second.low:
        return Overlap.NONE
    if not distance and first.view[:2] == second.view[:2]:
        return Overlap.SAME
    return Overlap.PARTIAL if np.shares_memory(_phantom(a), _phantom(b)) else Overlap.NONE


def _phantom(x: Any) -> Any:
    """A NumPy array at the device's addresses. It must never be read."""
    interface = {"shape": x.shape, "strides": x.strides, "typestr": x.dtype.str, "version": 3}
    return np.asarray(
        types.SimpleNamespace(__array_interface__=interface | {"data": (x._address, True)})
    )


def _evaluated_shape(source: View, log_blowup: int) -> Ints:
    log_n = rules.column_log_size("coefficients", source.shape, source.dtype, allow_one_word=True)
    return (*source.shape[:-1], 1 << rules.extended_log_size(log_n, log_blowup))


def _extended_shape(source: View, log_blowup: int) -> Ints:
    log_n = rules.column_log_size("values", source.shape, source.dtype)
    return (*source.shape[:-1], 1 << rules.extended_log_size(log_n, log_blowup))


def _plan_evaluate(builder: Builder, parameters: tuple[int, bool]) -> None:
    (source,), (log_blowup, natural) = builder.inputs, parameters
    target = words.result(builder, _evaluated_shape(source, log_blowup), source)
    planner.add_evaluate(builder, source, target, natural)


def _plan_interpolate(builder: Builder, natural: bool) -> None:
    (source,) = builder.inputs
    rules.column_log_size("values", source.shape, source.dtype)
    planner.add_interpolate(builder, source, words.result(builder, source.shape, source), natural)


def _plan_lde(builder: Builder, parameters: tuple[int, bool, Overlap | None]) -> None:
    source, (log_blowup, natural, overlap) = builder.inputs[0], parameters
    target = words.result(builder, _extended_shape(source, log_blowup), source)
    if overlap is None:
        planner.add_extension(builder, source, target, None, natural)
        return
    kept = builder.inputs[1]
    rules.check_out("coefficients_out", kept.shape, kept.dtype, source.shape)
    builder.declare_output(1)
    if overlap is Overlap.PARTIAL:
        source = dense_copy(builder, source)
    planner.add_extension(
        builder, source, target, source if overlap is Overlap.SAME else kept, natural
    )
