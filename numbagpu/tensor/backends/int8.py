"""Products of 8-bit integers on tensor cores, through cuBLAS's int8 GEMM with int32 sums.

cuBLAS takes them only as "TN", in which both operands have the summed axis fastest, and only in
aligned sizes. An operand that lies otherwise is copied and padded with zeros. A last pass scales
the sums and casts them to the result's dtype. It also serves uint8 with an 8-bit result, since the
low byte of a product does not depend on the signs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numbagpu.bindings.cublas import LARGEST, Gemm, Matrix
from numbagpu.core.layout import Axis, Ints, View
from numbagpu.ops.steps import add_copy, add_fill
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.tensor.backends import cublas, kernels, matrices, scaling
from numbagpu.tensor.backends.pairs import LHS, OUT, RHS, Labelled, Pair, volume

LONGEST_SIDE = LARGEST // 2  # It leaves room for the padding.
_INT32 = np.dtype("int32")
_ALIGNMENT = 16  # Bytes. cuBLAS requires 4, and its fastest kernels 16.
# A longer sum could leave int32, and cuBLAS does not say whether it would wrap or saturate.
_LONGEST_SUM = (1 << 31) // 128**2 - _ALIGNMENT
_SLAB_BYTES = 512 << 20  # Of int32 sums.


class _Stack(NamedTuple):
    """Matrices from the start of ``view``, with ``leading`` items to a line and ``step`` apart."""

    view: View
    leading: int
    step: int


def add(builder: Builder, pair: Pair) -> None:
    """The operands are int8, or else uint8 with an 8-bit result. Any strides will do."""
    batch, rows, columns, summed = pair.groups
    # cuBLAS is column-major, so its A is the operand that has the result's faster axis.
    (first, fast), (second, slow) = sorted(
        [(LHS, rows), (RHS, columns)],
        key=lambda side: abs(side[1][0].strides[OUT]) if side[1] else 0,
    )
    parts = -(-volume(summed) // _LONGEST_SUM)
    m = _rounded_up(volume(fast), _ALIGNMENT // _INT32.itemsize)
    n, k, count = volume(slow), _rounded_up(volume(summed), parts * _ALIGNMENT), volume(batch)

    is_sum = parts == 1 and pair.dtype.itemsize == _INT32.itemsize
    is_final = is_sum and not (pair.scales or pair.reads_out)
    out = _in_place(pair, OUT, (batch, slow, fast), (count, n, m)) if is_final else None
    nbytes = parts * count * n * m * _INT32.itemsize
    if out is None and nbytes > _SLAB_BYTES and pair.out.labels:
        label = pair.out.in_memory_order()[0]
        for slab in matrices.cut_along(pair, label, -(-nbytes // _SLAB_BYTES)):
            add(builder, slab)
        return

    a = _operand(builder, pair, first, (batch, fast, summed), (count, m, k))
    b = _operand(builder, pair, second, (batch, slow, summed), (count, n, k))
    c = out or _Stack(builder.temporary((parts, count, n, m), _INT32), m, n * m)
    between_parts = Axis(parts, (k // parts, k // parts, count * n * m))
    loop, stacked = sorted([between_parts, Axis(count, (a.step, b.step, c.step))])
    described = map(Matrix, "TNN", (a.leading, b.leading, c.leading), stacked.strides)
    gemm = Gemm("int8", pair.compute, m, n, k // parts, stacked.extent, *described)
    with scaling.unscaled(builder, _INT32):
        products = matrices.Products(gemm, (0, 1, 2), [loop])
        cublas.add_products(builder, products, (a.view, b.view, c.view))
    if out is None:
        target = _over(pair, OUT, (batch, slow, fast))
        sums = _split(c.view, ([between_parts], batch, slow, fast))
        labels = tuple(range(len(sums.shape)))
        kernels.add(builder, [Labelled(sums, labels)], Labelled(target, labels[1:]), pair.reads_out)


def _rounded_up(extent: int, multiple: int) -> int:
    return extent + -extent % multiple


def _in_place(pair: Pair, tensor: int, groups: Sequence[list[Axis]], shape: Ints) -> _Stack | None:
    """The tensor as it lies, if each group is one axis of that extent which cuBLAS can step."""
    x = pair.tensors[tensor]
    if max(map(len, groups)) > 1 or tuple(map(volume, groups)) != shape:
        return None
    step, leading, unit = (group[0].strides[tensor] if group else 0 for group in groups)
    grain = _ALIGNMENT // x.view.dtype.itemsize
    is_aligned = x.alignment() >= _ALIGNMENT and not (step % grain or leading % grain)
    is_matrix = unit == 1 and shape[2] <= leading <= LARGEST and step >= 0
    return _Stack(x.view, leading, step) if is_aligned and is_matrix else None


def _operand(
    builder: Builder, pair: Pair, tensor: int, groups: Sequence[list[Axis]], shape: Ints
) -> _Stack:
    """The operand as it lies, or a copy that zeros pad to ``shape``."""
    if found := _in_place(pair, tensor, groups, shape):
        return found
    source = _over(pair, tensor, groups)
    copy = builder.temporary(shape, source.dtype)
    for axis in 1, 2:
        add_fill(builder, copy.narrow(axis, volume(groups[axis]), shape[axis]))
    add_copy(builder, source, _split(copy, groups))
    return _Stack(copy, shape[2], shape[1] * shape[2])


def _over(pair: Pair, tensor: int, groups: Sequence[list[Axis]]) -> View:
    """The tensor with those loops as its axes. A group's loops are listed fastest first."""
    view, loops = pair.tensors[tensor].view, [axis for group in groups for axis in group[::-1]]
    strides = tuple(axis.strides[tensor] * view.dtype.itemsize for axis in loops)
    return view._replace(shape=tuple(axis.extent for axis in loops), strides=strides)


def _split(view: View, groups: Sequence[list[Axis]]) -> View:
    """The start of each axis, as that group's loops in the order of ``_over``."""
    shape, strides = [], []
    for stride, group in zip(view.strides, groups, strict=True):
        for k in reversed(range(len(group))):
            shape.append(group[k].extent)
            strides.append(stride * volume(group[:k]))
    return view._replace(shape=tuple(shape), strides=tuple(strides))
