"""The frequencies and times that come back beside a result, as arrays of the signal's library."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from numbagpu.core.layout import Ints
from numbagpu.ops.engine.expressions import (
    BOOL,
    INT64,
    address,
    apply,
    cast,
    constant,
    item,
    node,
    scalar,
)
from numbagpu.ops.engine.loops import counter
from numbagpu.ops.steps import CALLS_SCALAR, add_map, readable
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.signal.terms import packed, times, total

_DOUBLE = np.dtype("float64")
_NUMBERS = struct.Struct("d8x" * 3)


def frequencies(like: Any, nfft: int, is_onesided: bool, fs: float, stream: Any) -> Any:
    counts = (nfft // 2 + 1,) * 2 if is_onesided else (nfft, (nfft + 1) // 2)
    step = 1 / (nfft * (1 / fs))  # Rounded as in ``fftfreq``.
    return run(_plan_grid, counts, (like,), None, stream, (0, step, 1))


def sample_times(like: Any, count: int, first: float, step: float, fs: float, stream: Any) -> Any:
    """``first`` and ``step`` are in samples."""
    return run(_plan_grid, (count, count), (like,), None, stream, (first, step, fs))


def _plan_grid(builder: Builder, counts: tuple[int, int]) -> None:
    """``(first + k step) / divisor``, where k rises from zero for so many items, and is negative
    for the rest. The input only says where the result is to be."""
    count, rising = counts
    builder.encode = lambda numbers: _NUMBERS.pack(*numbers)
    is_rising = node("less", BOOL, address(1), constant(0, INT64))
    k = apply("where", is_rising, address(0), address(2))
    value = total(scalar(0, _DOUBLE), times(scalar(1, _DOUBLE), k))
    counters = [counter((count,), (1,), start) for start in (0, -rising, -count)]
    target = builder.result((count,), _DOUBLE)
    add_map(builder, apply("divide", value, scalar(2, _DOUBLE)), counters, target, CALLS_SCALAR)


def plan_respaced(builder: Builder, parameters: tuple[int, float]) -> None:
    """So many times from the first of the last input's, at that multiple of their spacing."""
    (count, ratio), t = parameters, readable(builder, builder.inputs[-1].narrow(0, 0, 2))
    first, second = (cast(item(k, t.dtype), _DOUBLE) for k in range(2))
    step = times(apply("subtract", second, first), scalar(0, _DOUBLE))
    views = [*(t.narrow(0, k, k + 1).broadcast_to((count,)) for k in range(2))]
    views.append(counter((count,), (1,)))
    value, target = total(first, times(step, address(2))), builder.result((count,), _DOUBLE)
    add_map(builder, value, views, target, packed(_DOUBLE, ratio))


def plan_empty(builder: Builder, shape: Ints) -> None:
    builder.result(shape, _DOUBLE)
