"""``bit_reverse``."""

from __future__ import annotations

import math
import operator
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from numbagpu.arrays import Out
from numbagpu.core.layout import Axis, View
from numbagpu.jit.intrinsics.indexing import divisor, loop_table
from numbagpu.ops import reversal_kernels
from numbagpu.ops.reversal_kernels import THREADS, side_bits
from numbagpu.ops.steps import add_copy, staged
from numbagpu.ops.traversal import Walk
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder, Overlap

__all__ = ["bit_reverse"]


def bit_reverse(x: Any, axis: int = -1, *, out: Out | None = None, stream: Any = None) -> Out:
    """Moves item ``j`` along an axis to the index whose bits are those of ``j`` backwards.

    Parameters
    ----------
    x : CUDA array
        Of any dtype and strides.
    axis : int, default -1
        An axis whose length is a power of two.
    out : CUDA array, optional
        Receives the result, and has the shape and dtype of `x`. It may overlap `x`; ``out=x`` works
        in place, with no scratch.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`. The call does not wait.

    Returns
    -------
    CUDA array
        `out`, or else a new array with the layout of `x`.

    Raises
    ------
    TypeError
        If `out` has another dtype.
    ValueError
        If the length is not a power of two, or `out` has another shape.

    Examples
    --------
    >>> ng.to_host(ng.bit_reverse(ng.to_device(np.arange(8))))
    array([0, 4, 2, 6, 1, 5, 3, 7])
    """
    return run(plan_bit_reverse, operator.index(axis), (x,), out, stream)


def plan_bit_reverse(builder: Builder, axis: int) -> None:
    (x,) = builder.inputs
    axis = normalize_axis_index(axis, len(x.shape))
    length = x.shape[axis]
    if length.bit_count() != 1:
        raise ValueError(
            f"axis {axis} has length {length}, which is not a power of two; "
            f"pad it to {1 << length.bit_length()}"
        )
    target = builder.result(x.shape, x.dtype, x.order())
    if target.dtype != x.dtype:
        raise TypeError(f"out has dtype {target.dtype}, but x has {x.dtype}; they must match")
    if length <= 2 or not x.size:
        add_copy(builder, x, target)
        return
    overlap = builder.overlap(x, target)
    source = staged(builder, x) if overlap is Overlap.PARTIAL else x
    builder.steps.append(_launch(source, target, axis, in_place=overlap is Overlap.SAME))


def _launch(source: View, target: View, axis: int, in_place: bool) -> Launch:
    length, strides = source.shape[axis], (source.strides[axis], target.strides[axis])
    bits = length.bit_length() - 1
    walk = Walk.over(source.narrow(axis, 0, 1), target.narrow(axis, 0, 1)).in_widest_items(*strides)
    views, carrier, size = (walk.source, walk.target), walk.target.dtype.name, walk.itemsizes[0]
    batch, loops = math.prod(other.extent for other in walk.axes), loop_table(walk.axes)
    inner = math.prod(other.extent for other in walk.axes if other.strides[1] < abs(strides[1]))
    tile_bits, count = 2 * side_bits(size), batch * length

    if inner == 1 and bits >= tile_bits:
        kernel = Kernel(reversal_kernels.tiles, (carrier, in_place, len(loops)), THREADS)
        return Launch(kernel, count >> tile_bits, views, ((bits, *strides), loops))
    if strides == (size, size) and walk.axes in ([], [Axis(batch, (length * size,) * 2)]):
        kernel = Kernel(reversal_kernels.rows, (carrier,), THREADS)
        return Launch(kernel, -(-count >> tile_bits), views, (bits, count))
    kernel = Kernel(reversal_kernels.gather, (carrier, in_place, len(loops)), THREADS)
    constants = ((bits, *strides), count, divisor(inner), loops)
    return Launch(kernel, -(-count // THREADS), views, constants)
