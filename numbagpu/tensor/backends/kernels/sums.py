"""The kernel for sums that read each item about once: reductions, dot and elementwise products.

A group of threads takes each output, and its members take turns at the sum's *pieces*. A piece is
``_PIECE`` terms spread evenly over the sum's innermost loop, so that neighbouring pieces read
neighbouring items.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from numbagpu.core.layout import Axis, Ints
from numbagpu.jit.intrinsics.indexing import (
    WARP,
    block_index,
    divide,
    divisor,
    locate,
    loop_table,
    thread_index,
)
from numbagpu.jit.language import cuda, device_function, types
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.tensor.backends import scaling
from numbagpu.tensor.backends.kernels import common
from numbagpu.tensor.backends.kernels.common import THREADS, Dtypes, LoopNest, step_of
from numbagpu.tensor.backends.pairs import volume
from numbagpu.tensor.dtypes import accumulator

_PIECE = 8  # The terms that a thread has in flight.
_BLOCKS_PER_MULTIPROCESSOR = 16  # Two waves of resident blocks.
_PIECES_PER_THREAD = 4  # With fewer, adding up the threads' sums takes longer than making them.


class _Grid(NamedTuple):
    """How the kernel's work is spread. ``parts`` blocks share each output."""

    run: Axis
    pieces: int
    group: Ints
    blocks: int
    parts: int


def _bits(count: int) -> int:
    return (max(count, 1) - 1).bit_length()


def _grid(work: LoopNest, wanted_blocks: int) -> _Grid:
    run = work.terms[0] if work.terms else Axis(1, (0, 0))
    pieces, outputs = -(-run.extent // _PIECE) * volume(work.terms[1:]), volume(work.outputs)
    useful = _bits(pieces // _PIECES_PER_THREAD)
    if work.outputs and step_of(work.outputs[0]) < step_of(run):
        # Outputs lie closer together than terms, so neighbouring threads take different outputs.
        to_fill_device = _bits(wanted_blocks * THREADS // outputs)
        bits = min(useful, to_fill_device, common.THREAD_BITS - _bits(min(outputs, WARP)))
        group = (bits, common.THREAD_BITS - bits, 0)
    else:
        bits = min(max(useful, _bits(min(pieces, WARP))), common.THREAD_BITS)
        group = (bits, 0, bits)
    blocks = -(-outputs // (THREADS >> bits))
    parts = min(wanted_blocks // blocks, (pieces >> bits) // _PIECES_PER_THREAD)
    return _Grid(run, pieces, group, blocks, max(parts, 1))


def add_sums(builder: Builder, work: LoopNest) -> None:
    if volume(work.terms) >= _PIECE:  # Reads outweigh writes.
        work = work._replace(outputs=sorted(work.outputs, key=step_of))
    grid = _grid(work, _BLOCKS_PER_MULTIPROCESSOR * builder.device.multiprocessors)
    if grid.parts == 1:
        builder.steps.append(_launch(work, grid, 0))
        return
    # Two passes, where atomic additions would make the order of a sum vary from run to run.
    extents = [axis.extent for axis in work.outputs]
    partial = builder.temporary((grid.parts, *extents[::-1]), accumulator(work.out.dtype))
    between, strides = partial.strides[0], partial.strides[:0:-1]
    paired = list(zip(work.outputs, strides, strict=True))
    first = work._replace(
        out=partial,
        outputs=[Axis(axis.extent, (*axis.strides[:2], stride)) for axis, stride in paired],
        flags=work.flags & ~common.READS_OUT,
    )
    with scaling.unscaled(builder, partial.dtype):
        builder.steps.append(_launch(first, grid, between))
    outputs = [Axis(axis.extent, (stride, 0, axis.strides[2])) for axis, stride in paired]
    terms = [Axis(grid.parts, (between, 0))]
    second = LoopNest([partial], work.out, outputs, terms, work.flags & common.READS_OUT)
    builder.steps.append(_launch(second, _grid(second, grid.blocks)._replace(parts=1), 0))


def _launch(work: LoopNest, grid: _Grid, between_parts: int) -> Launch:
    outer = work.terms[1:]
    length = max(len(loop_table(work.outputs)), len(loop_table(outer)))
    return work.launch(
        Kernel(sums, (work.dtypes, len(work.operands), length), THREADS),
        grid.blocks * grid.parts,
        volume(work.outputs),
        grid.pieces,
        grid.group,
        (*divisor(grid.parts), between_parts),
        (*divisor(-(-grid.run.extent // _PIECE)), grid.run.extent, *grid.run.strides),
        common.padded_table(work.outputs, length, 3),
        common.padded_table(outer, length, 2),
    )


def sums(dtypes: Dtypes, operands: int, table_length: int) -> Callable[..., None]:
    """``run`` is the divisor for the innermost loop's pieces, then its extent and two strides.

    ``group`` is log2 of a group's size, then the shifts that give a thread's place in its group and
    its group's in the block. ``split`` is the divisor for the blocks that share an output, then the
    distance between their partial results.
    """
    work, read, add, multiply, write = common.arithmetic_for(dtypes)
    if operands == 1:
        term = device_function(lambda lhs, rhs, flags: read(lhs, flags & common.CONJUGATE_LHS))
    else:
        term = device_function(
            lambda lhs, rhs, flags: multiply(
                read(lhs, flags & common.CONJUGATE_LHS), read(rhs, flags & common.CONJUGATE_RHS)
            )
        )

    @device_function
    def sum_of_piece(lhs: int, rhs: int, piece: int, run: Any, loops: Any, flags: int) -> Any:
        rest, first = divide(piece, run)
        lhs_offset, rhs_offset = locate(rest, loops)
        lhs += lhs_offset + first * run[4]
        rhs += rhs_offset + first * run[5]
        lhs_step, rhs_step, total = run[0] * run[4], run[0] * run[5], work(0)
        if first + (_PIECE - 1) * run[0] < run[3]:  # With no test between them, the loads overlap.
            for k in range(_PIECE):
                total = add(total, term(lhs + k * lhs_step, rhs + k * rhs_step, flags))
            return total
        while first < run[3]:
            total = add(total, term(lhs, rhs, flags))
            first, lhs, rhs = first + run[0], lhs + lhs_step, rhs + rhs_step
        return total

    @device_function
    def sum_of_group(cells: Any, total: Any, member: int, group: Any) -> Any:
        """Valid in the group's first thread."""
        own, half = types.uint32(thread_index()), 1 << group[0] >> 1
        while half:
            if half <= member < 2 * half:
                cells[own] = total
            cuda.syncthreads()
            if member < half:
                total = add(total, cells[types.uint32(own + (half << group[1]))])
            half >>= 1
        return total

    def sum_products(
        lhs: int, rhs: int, out: int, alpha_0: int, alpha_1: int, beta_0: int, beta_1: int,
        flags: int, outputs: int, pieces: int, group: Any, split: Any, run: Any,
        output_loops: Any, sum_loops: Any,
    ) -> None:  # fmt: skip
        cells = cuda.shared.array(THREADS, work)
        size, groups = 1 << group[0], THREADS >> group[0]
        member = thread_index() >> group[1] & size - 1
        block, part = divide(block_index(), split)
        output = block * groups + (thread_index() >> group[2] & groups - 1)
        lhs_offset, rhs_offset, out_offset = common.locate_output(output, output_loops)
        total, piece = work(0), part * size + member if output < outputs else pieces
        while piece < pieces:
            partial = sum_of_piece(lhs + lhs_offset, rhs + rhs_offset, piece, run, sum_loops, flags)
            total = add(total, partial)
            piece += split[0] * size
        total = sum_of_group(cells, total, member, group)
        if member == 0 and output < outputs:
            address = out + out_offset + part * split[3]
            write(address, total, (alpha_0, alpha_1, beta_0, beta_1), flags)

    return sum_products
