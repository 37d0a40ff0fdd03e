"""Plans cosine and sine transforms by SciPy's rules, an axis at a time."""

from __future__ import annotations

import math

from numbagpu.core.layout import DType, Ints, View, resized
from numbagpu.fft import rules, scipy_rules
from numbagpu.fft.dct.axis import Scaling, add_axis
from numbagpu.fft.operands import cropped, declare_result
from numbagpu.ops.steps import add_copy, add_fill
from numbagpu.runtime.dispatch.programs import Builder, Overlap

# The kind ("dct" or "dst"), whether it is inverted, type, s, axes, norm and orthogonalize.
Request = tuple[str, bool, int, Ints | None, Ints | None, str | None, bool | None]

_INVERSE_TYPES = {1: 1, 2: 3, 3: 2, 4: 4}
_UP, _DOWN = math.sqrt(2), math.sqrt(0.5)
_ORTHOGONAL = {
    ("dct", 1): Scaling(1.0, _UP, _UP, _DOWN, _DOWN),
    ("dct", 2): Scaling(first_output=_DOWN),
    ("dst", 2): Scaling(last_output=_DOWN),
    ("dct", 3): Scaling(first_input=_UP),
    ("dst", 3): Scaling(last_input=_UP),
}


def plan_cosines(builder: Builder, request: Request) -> None:
    (x,), (kind, inverse, type, s, axes, norm, orthogonalize) = builder.inputs, request
    lengths, axes = scipy_rules.lengths_and_axes(x.shape, s, axes)
    _check(kind, type, lengths)
    power = rules.norm_power(norm, inverse)
    shape = resized(x.shape, dict(zip(axes, lengths, strict=True)))
    dtype = scipy_rules.floating(x.dtype) if axes else x.dtype
    result = declare_result(builder, shape, dtype, x.order())
    if not x.size:  # Any items of the result come from padding alone.
        add_fill(builder, result)
        return

    type = _INVERSE_TYPES[type] if inverse else type
    is_orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
    ends = _ORTHOGONAL.get((kind, type), Scaling()) if is_orthogonal else Scaling()
    data = _readable(builder, cropped(x, shape), dtype, result)
    # Axes that grow go last, so that no other transform runs over their zeros.
    for axis in sorted(axes, key=lambda axis: shape[axis] / data.shape[axis]):
        n = shape[axis]
        target = _next_target(builder, data, data.narrow(axis, 0, n).shape, result)
        scaling = ends._replace(factor=_period(kind, type, n) ** -power)
        add_axis(builder, kind, type, _as_reals(data), _as_reals(target), axis, scaling)
        data = target
    add_copy(builder, data, result)


def _check(kind: str, type: int, lengths: Ints) -> None:
    if type not in _INVERSE_TYPES:
        raise ValueError(f"invalid {kind.upper()} type {type}; it must be 1, 2, 3 or 4")
    if (kind, type) == ("dct", 1) and 1 in lengths:
        raise ValueError("a DCT of type 1 needs at least 2 points; pad the axis, or leave it out")


def _period(kind: str, type: int, n: int) -> float:
    """The factor by which a transform and its unnormalised inverse multiply a signal."""
    return 2.0 * (n if type != 1 else n - 1 if kind == "dct" else n + 1)


def _readable(builder: Builder, x: View, dtype: DType, result: View) -> View:
    is_clear = builder.overlap(x, result) is not Overlap.PARTIAL
    if x.dtype == dtype and _as_reals(x).is_aligned() and is_clear:
        return x
    copy = builder.temporary(x.shape, dtype, x.order())
    add_copy(builder, x, copy)
    return copy


def _next_target(builder: Builder, data: View, shape: Ints, result: View) -> View:
    if (result.shape, result.dtype) == (shape, data.dtype) and _as_reals(result).is_aligned():
        return result
    if data.shape == shape and builder.is_temporary(data):
        return data
    return builder.temporary(shape, data.dtype, data.order())


def _as_reals(view: View) -> View:
    """The parts of complex items are transformed separately, as one more axis of the batch."""
    if view.dtype.kind != "c":
        return view
    parts = view.real()
    return parts._replace(shape=(*view.shape, 2), strides=(*view.strides, parts.dtype.itemsize))
