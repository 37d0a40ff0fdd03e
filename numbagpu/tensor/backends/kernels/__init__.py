"""Our own kernels, which take any dtype and any strides. The order of every sum is fixed.

``sums`` reads its operands straight from memory, and suits work that reads each item about once.
``tiles`` shares them through shared memory, and suits matrix products.
"""

from __future__ import annotations

from collections.abc import Sequence

from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.tensor.backends.kernels.common import LoopNest
from numbagpu.tensor.backends.kernels.sums import add_sums
from numbagpu.tensor.backends.kernels.tiles import tiled_launch
from numbagpu.tensor.backends.pairs import Labelled


def add(builder: Builder, operands: Sequence[Labelled], out: Labelled, reads_out: bool) -> None:
    """``out = alpha * sum + beta * out`` for one or two aligned views, over the labels it lacks."""
    work = LoopNest.of(operands, out, reads_out)
    if tiled := tiled_launch(work, builder.device.multiprocessors):
        builder.steps.append(tiled)
    else:
        add_sums(builder, work)
