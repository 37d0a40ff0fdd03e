"""Our own kernels, which take any dtype and any strides. The order of every sum is fixed.

``sums`` reads its operands straight from memory, and suits work that reads each item about once.
``tiles`` shares them through shared memory, and suits matrix products. ``fragments`` takes those of
8-bit integers to the tensor cores.
"""

from __future__ import annotations

from collections.abc import Sequence

from numbagpu.ops.steps import add_copy
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.tensor.backends.kernels import fragments
from numbagpu.tensor.backends.kernels.common import LoopNest
from numbagpu.tensor.backends.kernels.sums import add_sums, add_unrolled_sums
from numbagpu.tensor.backends.kernels.tiles import tiled_launch
from numbagpu.tensor.backends.pairs import Labelled, volume

# Up to here the operands stay in the cache, and a launch's latency is all that counts. Tiles would
# leave the work to a few blocks.
FEW_PRODUCTS = 1 << 21
_LONGEST_UNROLLED_SUM = 8
_MOST_UNROLLED_LOOPS = 8  # Each term adds strides in every loop to the launch's arguments.
_FEWEST_USES_TO_COPY = 4


def add(builder: Builder, operands: Sequence[Labelled], out: Labelled, reads_out: bool) -> None:
    """``out = alpha * sum + beta * out`` for one or two aligned views, over the labels it lacks."""
    work = LoopNest.of(operands, out, reads_out)
    terms = volume(work.terms)
    if terms == 1 or len(operands) == 1 or terms * out.view.size <= FEW_PRODUCTS:
        add_sums(builder, work)
    elif not work.is_matrix_product:
        vector, matrix = sorted(operands, key=lambda x: x.view.size)
        vector = _coalesced(builder, vector, matrix)
        add_sums(builder, LoopNest.of((matrix, vector), out, reads_out))
    elif on_tensor_cores := fragments.launch_for(work, builder.device):
        builder.steps.append(on_tensor_cores)
    elif tiled := tiled_launch(work, builder.device.multiprocessors):
        builder.steps.append(tiled)
    elif terms <= _LONGEST_UNROLLED_SUM and len(work.outputs) <= _MOST_UNROLLED_LOOPS:
        add_unrolled_sums(builder, work)
    else:
        add_sums(builder, work)


def _coalesced(builder: Builder, vector: Labelled, matrix: Labelled) -> Labelled:
    """The vector, or a copy whose items are adjacent along the axis that the threads follow.

    Each row of the matrix would otherwise fetch a whole sector for each item of the vector.
    """
    view, order = vector.view, matrix.in_memory_order()
    is_reused = matrix.view.size >= _FEWEST_USES_TO_COPY * view.size
    if not is_reused or vector.strides().get(order[-1], 0) in (0, view.dtype.itemsize):
        return vector
    ranks = [order.index(label) if label in order else -1 for label in vector.labels]
    copy = builder.temporary(
        view.shape, view.dtype, sorted(range(len(ranks)), key=ranks.__getitem__)
    )
    add_copy(builder, view, copy)
    return vector._replace(view=copy)
