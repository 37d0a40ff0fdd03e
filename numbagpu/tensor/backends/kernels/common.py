"""What the kernels share: the nest of loops that they are given, and arithmetic in each dtype.

A loop reaches a kernel as its divisor, its strides in two operands, and for outputs its stride in
the result.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numbagpu.core.layout import Axis, Ints, View, coalesce
from numbagpu.jit.intrinsics.access import from_words, loader, storer
from numbagpu.jit.intrinsics.conversions import converter, multiplier, storage
from numbagpu.jit.intrinsics.indexing import divide, loop_table
from numbagpu.jit.language import cuda, device_function
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.tensor.backends import scaling
from numbagpu.tensor.backends.pairs import Labelled
from numbagpu.tensor.dtypes import accumulator

THREAD_BITS = 8
THREADS = 1 << THREAD_BITS

# The bits of a kernel's ``flags``.
CONJUGATE_LHS, CONJUGATE_RHS, READS_OUT, LHS_ALONG_SUM, RHS_ALONG_SUM = 1, 2, 4, 8, 16


class Dtypes(NamedTuple):
    """By name: of the operands, of the sums and scalars, and of the result."""

    source: str
    work: str
    target: str


class LoopNest(NamedTuple):
    """Loops with byte strides: ``outputs`` in lhs, rhs and out, and ``terms`` in lhs and rhs."""

    operands: Sequence[View]
    out: View
    outputs: list[Axis]
    terms: list[Axis]
    flags: int

    @classmethod
    def of(cls, operands: Sequence[Labelled], out: Labelled, reads_out: bool) -> LoopNest:
        operands = sorted(operands, key=lambda x: -x.view.size)  # The larger decides the order.
        lhs, rhs = operands[0], operands[-1]
        extents = lhs.extents() | rhs.extents()

        def loops(labels: Sequence[int], *tensors: Labelled) -> list[Axis]:
            strides = [x.strides() for x in tensors]
            return coalesce(Axis(extents[a], tuple(s.get(a, 0) for s in strides)) for a in labels)

        terms = sorted(loops([a for a in extents if a not in out.labels], lhs, rhs), key=step_of)
        flags = CONJUGATE_LHS * lhs.conjugate | CONJUGATE_RHS * rhs.conjugate
        views, outputs = [x.view for x in operands], loops(out.labels, lhs, rhs, out)
        return cls(views, out.view, outputs, terms, flags | READS_OUT * reads_out)

    @property
    def dtypes(self) -> Dtypes:
        """Signed integers wrap as unsigned ones do, and so share their kernels, unless widened."""
        source, target = self.operands[0].dtype, self.out.dtype
        read, written = (f"u{x.name}" if x.kind == "i" else x.name for x in (source, target))
        if source.itemsize < target.itemsize:
            read = source.name
        return Dtypes(read, accumulator(target).name, written)

    @property
    def is_matrix_product(self) -> bool:
        """Whether each operand has results of its own, so that the other's items are reused."""
        moves = {(bool(axis.strides[0]), bool(axis.strides[1])) for axis in self.outputs}
        return moves >= {(True, False), (False, True)}

    def grouped_outputs(self) -> tuple[list[Axis], list[Axis], list[Axis]]:
        """Rows and columns, with strides in their own operand and the result, and the batch."""
        rows, columns, batch = [], [], []
        for axis in self.outputs:
            lhs, rhs, out = axis.strides
            if lhs and not rhs:
                rows.append(Axis(axis.extent, (lhs, out)))
            elif rhs and not lhs:
                columns.append(Axis(axis.extent, (rhs, out)))
            else:
                batch.append(axis)
        return rows, columns, batch

    def launch(self, kernel: Kernel, blocks: int, *constants: object) -> Launch:
        """The kernel takes lhs, rhs, out, two words each of alpha and beta, and the flags first."""
        views = (self.operands[0], self.operands[-1], self.out)
        return Launch(kernel, blocks, views, (self.flags, *constants), True, scaling.NBYTES)


def step_of(axis: Axis) -> float:
    """How far a loop steps in the first operand that it moves in."""
    return abs(axis.strides[0]) or abs(axis.strides[1]) or math.inf


def padded_table(axes: Sequence[Axis], length: int, tensors: int) -> tuple[Ints, ...]:
    """As ``loop_table``, with so many rows, and strides in so many tensors."""
    rows = loop_table(axes)[: len(axes)]
    return (*rows, *[(0,) * (3 + tensors)] * (length - len(rows)))


@device_function
def locate_output(index: int, loops: Any) -> tuple[int, int, int]:
    """As ``locate``, for two operands and the result."""
    lhs = rhs = out = 0
    for k in range(len(loops)):
        loop = loops[k]
        if not loop[1]:
            return lhs + index * loop[3], rhs + index * loop[4], out + index * loop[5]
        index, digit = divide(index, loop)
        lhs += digit * loop[3]
        rhs += digit * loop[4]
        out += digit * loop[5]
    return lhs, rhs, out


class _Arithmetic(NamedTuple):
    work: Any  # Numba's type for sums.
    read: Any  # (address, conjugate)
    add: Any
    multiply: Any
    write: Any  # (address, total, scalar words, flags)


def _adder(dtype: str) -> Any:
    item = storage(dtype)
    if dtype == "bool":
        return device_function(lambda a, b: item(a | b))
    return device_function(lambda a, b: item(a + b))


@functools.cache
def _reader(source: str, work: str) -> Any:
    item, load, widen = storage(source), loader(1), converter(source, work)
    if work.startswith("complex"):
        conjugated = device_function(lambda z, asked: complex(z.real, -z.imag if asked else z.imag))
    else:
        conjugated = device_function(lambda value, asked: value)

    @device_function
    def read(address: int, conjugate: int) -> Any:
        items = cuda.local.array(1, item)
        load(items, 0, address)
        return conjugated(widen(items[0]), conjugate)

    return read


@functools.cache
def arithmetic_for(dtypes: Dtypes) -> _Arithmetic:
    work, target, store = storage(dtypes.work), storage(dtypes.target), storer(1)
    add, multiply = _adder(dtypes.work), multiplier(dtypes.work)
    read_back, narrow = _reader(dtypes.target, dtypes.work), converter(dtypes.work, dtypes.target)
    if dtypes.work.startswith("complex"):  # Times 1 + 0j, an infinite part would make a NaN.
        scaled = device_function(lambda z, by: z if by == work(1) else multiply(z, by))
    else:
        scaled = multiply

    @device_function
    def write(address: int, total: Any, words: Any, flags: int) -> None:
        value = scaled(total, from_words(work, words[0], words[1]))
        if flags & READS_OUT:
            value = add(value, scaled(read_back(address, 0), from_words(work, words[2], words[3])))
        items = cuda.local.array(1, target)
        items[0] = narrow(value)
        store(address, items, 0)

    return _Arithmetic(work, _reader(dtypes.source, dtypes.work), add, multiply, write)
