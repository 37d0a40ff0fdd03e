"""Samples beyond the ends of a signal, which lies along a view's last axis."""

from __future__ import annotations

from numbagpu.core.layout import DType, View
from numbagpu.fft.operands import reversed_along
from numbagpu.ops.engine.expressions import apply, cast, item
from numbagpu.ops.steps import add_copy, add_fill, add_map
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.signal.terms import total


def zero_padded(builder: Builder, x: View, start: int, stop: int) -> View:
    """Those samples, with zeros for any that ``x`` lacks. It is a copy only if there are some."""
    last, length = len(x.shape) - 1, x.shape[-1]
    if start >= 0 and stop <= length:
        return x.narrow(last, start, stop)
    low, high = (min(max(end, start), stop) for end in (0, length))
    copy = builder.temporary((*x.shape[:-1], stop - start), x.dtype)
    add_fill(builder, copy.narrow(last, 0, low - start))
    add_copy(builder, x.narrow(last, low, high), copy.narrow(last, low - start, high - start))
    add_fill(builder, copy.narrow(last, high - start, stop - start))
    return copy


def extended(builder: Builder, x: View, boundary: str, margin: int, dtype: DType) -> View:
    """A copy with an "even", "odd" or "constant" margin at each end, shorter than the signal."""
    last, length = len(x.shape) - 1, x.shape[-1]
    copy = builder.temporary((*x.shape[:-1], length + 2 * margin), dtype)
    add_copy(builder, x, copy.narrow(last, margin, margin + length))
    for source, whole in (x, copy), (reversed_along(x, (last,)), reversed_along(copy, (last,))):
        target = whole.narrow(last, 0, margin)
        end = source.narrow(last, 0, 1).broadcast_to(target.shape)
        mirrored = reversed_along(source.narrow(last, 1, margin + 1), (last,))
        if boundary == "odd":
            a, b = (cast(item(k, x.dtype), dtype) for k in range(2))
            add_map(builder, apply("subtract", total(a, a), b), [end, mirrored], target)
        else:
            add_copy(builder, mirrored if boundary == "even" else end, target)
    return copy
