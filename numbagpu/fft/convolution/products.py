"""Products of two broadcast views, as steps of a program."""

from __future__ import annotations

import math

import numpy as np

from numbagpu.core.layout import Axis, DType, View, axes_of, coalesce, real_dtype
from numbagpu.fft.convolution import product_kernels
from numbagpu.fft.convolution.product_kernels import REPEATS, THREADS, group_width
from numbagpu.jit.intrinsics.access import WIDEST
from numbagpu.jit.intrinsics.indexing import divisor, loop_table
from numbagpu.ops.steps import add_copy
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder, Overlap

_CACHE_LINE = 128


def is_dense(view: View) -> bool:
    """Whether the items, in some order of the axes, run on from an address fit for wide access."""
    strides = [axis.strides for axis in coalesce(axes_of(view))]
    return strides in ([], [(view.dtype.itemsize,)]) and view.start % WIDEST == 0


def add_product_in_place(builder: Builder, spectrum: View, response: View, factor: float) -> None:
    """``spectrum *= factor * response``. The spectrum is complex, dense and apart from it."""
    response, axes = _gatherable(builder, response, spectrum)
    work, count, loops = spectrum.dtype, spectrum.size, loop_table(axes)
    if axes and not axes[-1].strides[0]:
        axes = axes[:-1]
    # Any multiple of the response's period is one too. Whole lines keep every warp aligned.
    period = math.lcm(math.prod(axis.extent for axis in axes), _CACHE_LINE // work.itemsize)
    groups = -(-min(period, count) // group_width(work.name))
    blocks = -(-groups * -(-count // (period * REPEATS)) // THREADS)
    kernel = Kernel(product_kernels.in_place, (response.dtype.name, work.name, len(loops)), THREADS)
    constants = (count, divisor(groups), loops)
    scalar = _factors(work, factor, conjugate=False)
    builder.steps.append(Launch(kernel, blocks, (response, spectrum), constants, scalar))


def add_product(
    builder: Builder,
    left: View,
    right: View,
    work: DType,
    target: View,
    *,
    factor: float = 1.0,
    conjugate: bool = False,
) -> None:
    """``target = left * right`` in ``work``. If that is complex, ``right`` may be scaled and
    conjugated on the way.
    """
    home = target
    is_apart = all(builder.overlap(view, target) is Overlap.NONE for view in (left, right))
    if not (is_apart and is_dense(target) and target.dtype == work):
        home = builder.temporary(target.shape, work, target.order())
    left, left_axes = _gatherable(builder, left, home)
    right, right_axes = _gatherable(builder, right, home)
    tables = loop_table(left_axes), loop_table(right_axes)
    specialization = (left.dtype.name, right.dtype.name, work.name, *map(len, tables))
    kernel = Kernel(product_kernels.outer, specialization, THREADS)
    blocks = -(-home.size // (THREADS * group_width(work.name)))
    scalar = _factors(work, factor, conjugate)
    builder.steps.append(Launch(kernel, blocks, (left, right, home), (home.size, *tables), scalar))
    add_copy(builder, home, target)


def _factors(work: DType, factor: float, conjugate: bool) -> bytes:
    if work.kind != "c":
        return b""
    return np.array([factor, -factor if conjugate else factor], real_dtype(work)).tobytes()


def _gatherable(builder: Builder, operand: View, target: View) -> tuple[View, list[Axis]]:
    """The operand and its loops, once it is aligned and its axes are in the target's order."""
    distinct = operand.without_repeats()
    strides = [abs(distinct.strides[a]) for a in target.order() if distinct.shape[a] > 1]
    if not distinct.is_aligned() or (strides and strides[-1] > min(strides)):
        operand = builder.temporary(distinct.shape, operand.dtype, target.order())
        add_copy(builder, distinct, operand)
    operand = operand.broadcast_to(target.shape)
    return operand, coalesce(axes_of(operand, target))
