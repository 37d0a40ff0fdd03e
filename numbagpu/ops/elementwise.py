"""``zeros``, ``fill``, ``scale`` and ``copy``, and the conversions behind ``Array``'s methods."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagpu.arrays import Array, Out
from numbagpu.arrays.creation import plan_empty
from numbagpu.core.layout import DType, Ints, View, as_dtype, as_shape
from numbagpu.ops.scalars import as_scalar, encoder
from numbagpu.ops.steps import CALLS_SCALAR, add_copy, add_fill, add_multiply, add_scaled_copy
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.launcher import SCALAR_BYTES
from numbagpu.runtime.dispatch.programs import Builder


def zeros(shape: Any, dtype: Any = np.float64, order: str = "C", *, stream: Any = None) -> Array:
    """An array of zeros from the pool."""
    return run(_plan_zeros, (as_shape(shape), as_dtype(dtype), order), (), None, stream)


def _plan_zeros(builder: Builder, parameters: tuple[Ints, DType, str]) -> None:
    add_fill(builder, plan_empty(builder, parameters))


def fill(x: Out, value: Any, *, stream: Any = None) -> Out:
    """Sets every item to ``value``, converted as by ``ndarray.fill``, and returns ``x``."""
    if x is None:
        raise TypeError("fill needs a CUDA array, not None")
    # NumPy reports text and sequences here as bad values.
    return run(plan_fill, None, (), x, stream, as_scalar(value, "value", ValueError))


def plan_fill(builder: Builder, _: None) -> None:
    assert builder.out is not None
    dtype = builder.out.dtype

    def encode(value: Any) -> bytes:
        items = np.empty(SCALAR_BYTES // dtype.itemsize, dtype)
        items.fill(value)
        return items.tobytes()

    builder.encode = encode
    add_fill(builder, builder.out, CALLS_SCALAR)


def scale(x: Any, alpha: Any, *, out: Out | None = None, stream: Any = None) -> Out:
    """``numpy.multiply(x, alpha, out=out)`` for a host scalar, with NumPy 2's promotion."""
    if type(alpha) is not float:
        alpha = as_scalar(alpha, "alpha")
    return run(plan_scale, type(alpha), (x,), out, stream, alpha)


def plan_scale(builder: Builder, scalar_type: type) -> None:
    (x,) = builder.inputs
    work = as_dtype(np.result_type(x.dtype, scalar_type(0)))
    target = builder.out or builder.result(x.shape, work, x.order())
    if not np.can_cast(work, target.dtype, "same_kind"):
        raise TypeError(
            f"the product has dtype {work}, which cannot be cast to out's {target.dtype} under the "
            f"rule 'same_kind'; give an out of dtype {work}, or cast the result with astype"
        )
    builder.encode = encoder(work)
    add_multiply(builder, x.broadcast_to(target.shape), work, target, CALLS_SCALAR)


def copy(x: Any, *, out: Out | None = None, stream: Any = None) -> Out:
    """A copy in C order; or ``out[...] = x``, which broadcasts, and casts as ``astype`` does."""
    return run(plan_copy, (None, "C"), (x,), out, stream)


def _astype(x: Any, dtype: Any, order: str, stream: Any) -> Array:
    """A copy with this dtype, in the order "C", "F" or "K" (that of ``x``)."""
    return run(plan_copy, (as_dtype(dtype).name, order), (x,), None, stream)


def plan_copy(builder: Builder, parameters: tuple[str | None, str]) -> None:
    (x,), (name, order) = builder.inputs, parameters
    dtype = x.dtype if name is None else np.dtype(name)
    target = builder.out or builder.result(x.shape, dtype, _axis_order(x, order))
    builder.warning = cast_warning(x.dtype, target.dtype)
    add_copy(builder, x.broadcast_to(target.shape), target)


def _axis_order(x: View, order: str) -> tuple[int, ...]:
    if order not in ("C", "F", "K"):
        raise ValueError(f"order must be 'C', 'F' or 'K', not {order!r}")
    axes = tuple(range(len(x.shape)))
    return x.order() if order == "K" else axes[::-1] if order == "F" else axes


def cast_warning(source: DType, target: DType) -> Warning | None:
    if source.kind == "c" and target.kind not in "cb":
        return np.exceptions.ComplexWarning(
            "Casting complex values to real discards the imaginary part"
        )
    return None


def _conj(x: Any, stream: Any) -> Array:
    return run(_plan_conjugate, None, (x,), None, stream)


def _plan_conjugate(builder: Builder, _: None) -> None:
    (x,) = builder.inputs
    add_scaled_copy(builder, x, x.dtype, builder.result(x.shape, x.dtype, x.order()), 1, True)
