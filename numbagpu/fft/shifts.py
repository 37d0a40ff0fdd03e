"""``fftshift`` and ``ifftshift``, as copies of blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from numbagpu.arrays import Out
from numbagpu.core.layout import Ints, View, as_ints
from numbagpu.ops.elementwise import cast_warning
from numbagpu.ops.steps import add_copy, staged
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.programs import Builder, Overlap

_AXES_AT_ONCE = 4  # Each one doubles the number of blocks.


def fftshift(
    x: Any, axes: int | Sequence[int] | None = None, *, out: Out | None = None, stream: Any = None
) -> Out:
    """Moves the zero frequency to the centre of each of ``axes``; by default, of all."""
    return run(plan_shift, (None if axes is None else as_ints(axes), 1), (x,), out, stream)


def ifftshift(
    x: Any, axes: int | Sequence[int] | None = None, *, out: Out | None = None, stream: Any = None
) -> Out:
    """The inverse of ``fftshift``. They differ for odd lengths."""
    return run(plan_shift, (None if axes is None else as_ints(axes), -1), (x,), out, stream)


def plan_shift(builder: Builder, parameters: tuple[Ints | None, int]) -> None:
    (x,), (axes, direction) = builder.inputs, parameters
    rank = len(x.shape)
    axes = normalize_axis_tuple(range(rank) if axes is None else axes, rank, allow_duplicate=True)
    result = builder.result(x.shape, x.dtype, x.order())
    builder.warning = cast_warning(x.dtype, result.dtype)
    totals = ((a, direction * axes.count(a) * (n // 2) % (n or 1)) for a, n in enumerate(x.shape))
    shifts = [(axis, shift) for axis, shift in totals if shift]
    if shifts and builder.overlap(x, result) is not Overlap.NONE:
        x = staged(builder, x)
    while len(shifts) > _AXES_AT_ONCE:
        partial = builder.temporary(x.shape, x.dtype, x.order())
        _add_roll(builder, x, partial, shifts[:_AXES_AT_ONCE])
        x, shifts = partial, shifts[_AXES_AT_ONCE:]
    _add_roll(builder, x, result, shifts)


def _add_roll(builder: Builder, source: View, target: View, shifts: list[tuple[int, int]]) -> None:
    if not shifts:
        add_copy(builder, source, target)
        return
    (axis, shift), rest = shifts[0], shifts[1:]
    n = source.shape[axis]
    _add_roll(builder, source.narrow(axis, 0, n - shift), target.narrow(axis, shift, n), rest)
    _add_roll(builder, source.narrow(axis, n - shift, n), target.narrow(axis, 0, shift), rest)
