"""The frequencies and times that come back beside a result, as arrays of the signal's library."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from numbagpu.ops.engine.expressions import address, apply, cast, item, scalar
from numbagpu.ops.engine.loops import counter
from numbagpu.ops.ramps import BIN_NUMBER, add_bins
from numbagpu.ops.scalars import packed
from numbagpu.ops.steps import add_map, readable
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.signal.terms import times, total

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
    builder.encode = lambda numbers: _NUMBERS.pack(*numbers)
    value = total(scalar(0, _DOUBLE), times(scalar(1, _DOUBLE), BIN_NUMBER))
    add_bins(builder, apply("divide", value, scalar(2, _DOUBLE)), *counts, _DOUBLE)


def plan_respaced(builder: Builder, parameters: tuple[int, float]) -> None:
    """So many times from the first of the last input's, at that multiple of their spacing."""
    (count, ratio), t = parameters, readable(builder, builder.inputs[-1].narrow(0, 0, 2))
    first, second = (cast(item(k, t.dtype), _DOUBLE) for k in range(2))
    step = times(apply("subtract", second, first), scalar(0, _DOUBLE))
    views = [*(t.narrow(0, k, k + 1).broadcast_to((count,)) for k in range(2))]
    views.append(counter((count,), (1,)))
    value, target = total(first, times(step, address(2))), builder.result((count,), _DOUBLE)
    add_map(builder, value, views, target, packed(_DOUBLE, ratio))
