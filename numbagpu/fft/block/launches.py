"""What the block FFTs' kernels share: which groups they can hold, and their launches' first words."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.core.layout import DType, Ints, View
from numbagpu.fft.block import cosines, operations
from numbagpu.fft.block.stockham.groups import ThreadGroup, group_of
from numbagpu.fft.block.stockham.member import MOST_TABULATED
from numbagpu.fft.rules import complex_dtype
from numbagpu.jit import symbolic
from numbagpu.jit.symbolic import Complex
from numbagpu.ops.engine import loops
from numbagpu.ops.engine.positions import Frame, Nest, Words
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import Kernel, Launch

OPERATIONS = operations.OPERATIONS | cosines.OPERATIONS
_MOST_REGISTERS = 255
# How far ahead, in waves of blocks. On an H200 half saves a tenth of the time; one saves less.
_PREFETCH_WAVES = 0.5
# Too few such blocks fit a multiprocessor for one's loads to hide behind another's arithmetic.
_FEWEST_PREFETCHED_ITEMS = 8192


def group_for_samples(n: int, dtype: DType) -> ThreadGroup | None:
    """The group for ``n`` samples of a real or a complex dtype."""
    is_paired = dtype.kind == "f" and n % 2 == 0
    group = group_of(n >> is_paired, complex_dtype(dtype).name)
    return group and group._replace(is_paired=is_paired)


def registers(operation: str, group: ThreadGroup, is_whole: bool) -> int:
    """About twice what a thread's items take: the fewest at which nothing spills."""
    words = group.most_held * group.itemsize // 4
    is_plain = "fft" in operation and "rfft" not in operation and not group.is_padded
    if words <= 32:
        if operation in ("dct3", "dst3"):
            return 96 if is_whole else 128
        return 64 if is_plain else 80
    if words <= 48:
        return 96 if is_plain else 128
    if "filter" in operation:
        return 168 if operation == "real filter" and group.dtype == "complex128" else 128
    return 128 if is_plain or group.n > MOST_TABULATED else 168


def blocks_ahead(items: int, resident: int, device: Device) -> int:
    """How much later the block is whose source a block of so many items prefetches, or 0."""
    if items < _FEWEST_PREFETCHED_ITEMS or device.compute_capability < (9, 0):
        return 0
    return int(_PREFETCH_WAVES * resident * device.multiprocessors)


class Operands(NamedTuple):
    """What a kernel knows of its views when it is compiled."""

    dtypes: tuple[str, ...]
    loops: int
    is_short: bool


class Batch:
    """The loops over some axes of views, which have one shape there. The last view leads."""

    def __init__(self, views: Sequence[View], axes: Iterable[int], per_item: int = 1) -> None:
        """``per_item`` is the most that a kernel multiplies its count by."""
        self._views, self.axes = views, loops.merged(views, axes, len(views) - 1)
        self.count = loops.volume(self.axes)
        is_short = loops.is_short(self.axes) and self.count * per_item < loops.SHORT
        self.operands = Operands(tuple(v.dtype.name for v in views), len(self.axes), is_short)

    def divisor(self, extent: int) -> Ints:
        return loops.divisor_words(extent, self.operands.is_short)

    def launch(
        self, kernel: Kernel, blocks: int, factors: complex, dtype: str, words: Iterable[int]
    ) -> Launch:
        """The kernel reads a ``Start``, and then the words."""
        constants = (*loops.nest_words(self.axes, self.operands.is_short), *words)
        scalar = np.array(factors, dtype).tobytes()
        return Launch(kernel, blocks, self._views, constants, scalar, is_flat=True)


class Start:
    """The words with which each of these kernels begins."""

    def __init__(self, operands: Operands, dtype: str, words: Words) -> None:
        form = loops.Form(loops.STEPPED * len(operands.dtypes), 1, operands.is_short)
        self.frame = Frame(form, words)
        self._nest = Nest(self.frame, operands.loops)
        self.factors: Complex = symbolic.unpack(self.frame.scalars[0], dtype)
        self.block = symbolic.block_index().to(self.frame.index)

    def locate(self, number: symbolic.Item) -> list[symbolic.Item]:
        """Each view's address, for an item of the batch."""
        return self._nest.locate(self.frame.starts, number)


def kernel_for(
    make: Callable[..., Callable[..., None]],
    form: Callable[[int], tuple[Any, ...]],
    threads: int,
    wanted_registers: int,
    shared_bytes: int,
    device: Device,
) -> Kernel:
    """``form`` gives the specialization, for the number of blocks that a multiprocessor holds."""
    whole_warps = -(-threads // 32) * 32
    resident = device.resident_blocks(
        whole_warps, min(wanted_registers, _MOST_REGISTERS), shared_bytes
    )
    return Kernel(make, form(resident), threads, shared_bytes, resident)
