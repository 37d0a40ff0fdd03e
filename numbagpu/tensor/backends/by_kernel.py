"""The contraction of one or two aligned views by our own kernels, which take any dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numbagpu.core.layout import Axis, DType, Ints, View, coalesce
from numbagpu.jit.intrinsics.indexing import divisor, loop_table
from numbagpu.jit.intrinsics.warps import WARP
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.tensor import factors
from numbagpu.tensor.backends import kernels
from numbagpu.tensor.backends.kernels import PIECE, THREAD_BITS, THREADS, TILE, Dtypes
from numbagpu.tensor.dtypes import accumulator
from numbagpu.tensor.pairs import Labelled, volume

_BLOCKS_PER_MULTIPROCESSOR = 16  # Two waves of resident blocks.
_PIECES_PER_THREAD = 4  # With fewer, adding up the threads' sums takes longer than making them.
_NARROWEST_TILE = 16
_LONGEST_UNSPLIT_SUM = 4096
_SHORT_TABLE = len(loop_table([]))


class _Sum(NamedTuple):
    """Loops with byte strides: ``outputs`` in lhs, rhs and out, and ``terms`` in lhs and rhs."""

    operands: Sequence[View]
    out: View
    outputs: list[Axis]
    terms: list[Axis]
    flags: int


def add(builder: Builder, operands: Sequence[Labelled], out: Labelled, reads_out: bool) -> None:
    """``out = alpha * sum + beta * out``, over every label that ``out`` lacks."""
    operands = sorted(operands, key=lambda x: -x.view.size)  # The larger decides the order.
    lhs, rhs = operands[0], operands[-1]
    extents, strides = lhs.extents() | rhs.extents(), [x.strides() for x in (lhs, rhs, out)]

    def loops(labels: Sequence[int], sides: int) -> list[Axis]:
        return coalesce(
            Axis(extents[label], tuple(own.get(label, 0) for own in strides[:sides]))
            for label in labels
        )

    terms = sorted(loops([label for label in extents if label not in out.labels], 2), key=_pace)
    flags = (
        kernels.CONJUGATE_LHS * lhs.conjugate
        | kernels.CONJUGATE_RHS * rhs.conjugate
        | kernels.READS_OUT * reads_out
    )
    work = _Sum([x.view for x in operands], out.view, loops(out.labels, 3), terms, flags)
    if tiled := _tiles(work, builder.device.multiprocessors):
        builder.steps.append(tiled)
    else:
        _add_sums(builder, work)


def _pace(axis: Axis) -> float:
    """How far a loop steps in the first operand that it moves in."""
    return abs(axis.strides[0]) or abs(axis.strides[1]) or math.inf


def _carrier(dtype: DType) -> str:
    return np.dtype(f"u{dtype.itemsize}").name if dtype.kind == "i" else dtype.name


def _launch(kernel: Kernel, blocks: int, work: _Sum, *constants: object) -> Launch:
    views = (work.operands[0], work.operands[-1], work.out)
    return Launch(kernel, blocks, views, (work.flags, *constants), True, (), factors.NBYTES)


def _dtypes(work: _Sum) -> Dtypes:
    source, target = work.operands[0].dtype, work.out.dtype
    return Dtypes(_carrier(source), accumulator(source).name, _carrier(target))


def _table(axes: Sequence[Axis], length: int, sides: int) -> tuple[Ints, ...]:
    rows = loop_table(axes)[: len(axes)]
    return (*rows, *[(0,) * (3 + sides)] * (length - len(rows)))


def _tiles(work: _Sum, multiprocessors: int) -> Launch | None:
    rows, columns, batch = [], [], []
    for axis in work.outputs:
        lhs, rhs, out = axis.strides
        if lhs and not rhs:
            rows.append(Axis(axis.extent, (lhs, out)))
        elif rhs and not lhs:
            columns.append(Axis(axis.extent, (rhs, out)))
        else:
            batch.append(axis)
    height, width, terms = volume(rows), volume(columns), volume(work.terms)
    down, across = -(-height // TILE), -(-width // TILE)
    blocks = down * across * volume(batch)
    if (
        min(height, width) < _NARROWEST_TILE
        or terms < PIECE
        or max(map(len, (rows, columns, batch, work.terms))) > _SHORT_TABLE
        or (terms > _LONGEST_UNSPLIT_SUM and 8 * blocks < multiprocessors)
    ):
        return None
    flags = work.flags
    for side, lines, flag in (0, rows, kernels.LHS_ALONG_SUM), (1, columns, kernels.RHS_ALONG_SUM):
        flags |= flag * (abs(work.terms[0].strides[side]) < abs(lines[0].strides[0]))
    return _launch(
        Kernel(kernels.tiles, (_dtypes(work),), THREADS),
        blocks,
        work._replace(flags=flags),
        terms,
        (*divisor(down), height),
        (*divisor(across), width),
        *map(loop_table, (rows, columns, work.terms)),
        _table(batch, _SHORT_TABLE, 3),
    )


class _Shape(NamedTuple):
    """How ``kernels.sums`` spreads its work. ``parts`` blocks share each output."""

    run: Axis
    pieces: int
    team: Ints
    blocks: int
    parts: int


def _bits(count: int) -> int:
    return (max(count, 1) - 1).bit_length()


def _shape(work: _Sum, wanted_blocks: int) -> _Shape:
    run = work.terms[0] if work.terms else Axis(1, (0, 0))
    pieces, outputs = -(-run.extent // PIECE) * volume(work.terms[1:]), volume(work.outputs)
    useful = _bits(pieces // _PIECES_PER_THREAD)
    if work.outputs and _pace(work.outputs[0]) < _pace(run):  # Neighbours take adjacent outputs.
        to_fill_device = _bits(wanted_blocks * THREADS // outputs)
        bits = min(useful, to_fill_device, THREAD_BITS - _bits(min(outputs, WARP)))
        team = (bits, THREAD_BITS - bits, 0)
    else:
        bits = min(max(useful, _bits(min(pieces, WARP))), THREAD_BITS)
        team = (bits, 0, bits)
    blocks = -(-outputs // (THREADS >> bits))
    parts = min(wanted_blocks // blocks, (pieces >> bits) // _PIECES_PER_THREAD)
    return _Shape(run, pieces, team, blocks, max(parts, 1))


def _add_sums(builder: Builder, work: _Sum) -> None:
    if volume(work.terms) >= PIECE:  # Reads outweigh writes.
        work = work._replace(outputs=sorted(work.outputs, key=_pace))
    shape = _shape(work, _BLOCKS_PER_MULTIPROCESSOR * builder.device.multiprocessors)
    if shape.parts == 1:
        builder.steps.append(_sums(work, shape, 0))
        return
    # Two passes, where atomic additions would make the order of a sum vary from run to run.
    extents = [axis.extent for axis in work.outputs]
    partial = builder.temporary((shape.parts, *extents[::-1]), accumulator(work.out.dtype))
    between, strides = partial.strides[0], partial.strides[:0:-1]
    paired = list(zip(work.outputs, strides, strict=True))
    first = work._replace(
        out=partial,
        outputs=[Axis(axis.extent, (*axis.strides[:2], stride)) for axis, stride in paired],
        flags=work.flags & ~kernels.READS_OUT,
    )
    with factors.unscaled(builder, partial.dtype):
        builder.steps.append(_sums(first, shape, between))
    outputs = [Axis(axis.extent, (stride, 0, axis.strides[2])) for axis, stride in paired]
    terms = [Axis(shape.parts, (between, 0))]
    second = _Sum([partial], work.out, outputs, terms, work.flags & kernels.READS_OUT)
    builder.steps.append(_sums(second, _shape(second, shape.blocks)._replace(parts=1), 0))


def _sums(work: _Sum, shape: _Shape, between_parts: int) -> Launch:
    outer = work.terms[1:]
    length = max(len(loop_table(work.outputs)), len(loop_table(outer)))
    return _launch(
        Kernel(kernels.sums, (_dtypes(work), len(work.operands), length), THREADS),
        shape.blocks * shape.parts,
        work,
        volume(work.outputs),
        shape.pieces,
        shape.team,
        (*divisor(shape.parts), between_parts),
        (*divisor(-(-shape.run.extent // PIECE)), shape.run.extent, *shape.run.strides),
        _table(work.outputs, length, 3),
        _table(outer, length, 2),
    )
