"""Writes the SigProp pass of a block whose Part 1 code stopped after one.

Such a block has samples on two bit-planes, and a cleanup pass has only one. The samples that the
last pass made significant are its coefficients of 1 and -1. Masks are as in the decoder's pass.
"""

from __future__ import annotations

from typing import Any

from numba import int64, uint8

from numbagpu.htj2k.blockcoder.refinement import neighbours
from numbagpu.htj2k.encoder.blocks.pairs import block_of, word_at
from numbagpu.jit.portable import items_at, portable

_COLUMNS = 0x01010101


def most_sigprop_bytes(width: Any, height: Any) -> Any:
    """A bit and a sign for each sample, and at least seven of them in a byte."""
    return 2 * width * height // 7 + 2


@portable
def _read_group(block: Any, x: int, y: int, is_causal: int) -> tuple[int, int, int]:
    """The samples that are significant when the pass comes, those that it finds, and the signs."""
    earlier = ones = negative = 0
    for column in range(4):
        for row in range(6):
            word, bit = word_at(block, x + column, y + row - 1), 8 * column + row
            earlier |= int64(abs(word) > 1) << bit
            ones |= int64(abs(word) == 1) << bit
            negative |= int64(word < 0) << bit
    if is_causal:
        earlier &= 0x1F * _COLUMNS
    return earlier | ones & _COLUMNS, ones & 0x1E * _COLUMNS, negative


@portable
def _put(address: int, writer: Any, bit: bool) -> Any:
    """A writer is the length, the unfinished byte, its bits in use, and the most that it takes."""
    length, byte, count, width = writer
    byte |= int64(bit) << count
    if count + 1 < width:
        return length, byte, count + 1, width
    items_at(address + length, 1, uint8)[0] = byte
    return length + 1, 0, 0, 7 if byte == 0xFF else 8


@portable
def add_sigprop(job: Any, arena: int, output: int, segments: Any) -> None:
    """Follows the cleanup pass of a job with a ``shift``. One that finds nothing is left out."""
    block, address = block_of(job, arena), output + job.refinement
    width, height = int64(job.width), int64(job.height)
    writer, any_found = (0, 0, 0, 8), 0
    for y in range(0, height, 4):
        rows = (1 << min(height - y, 4)) - 1 << 1
        before, group = 0, (0, 0, 0)
        for x in range(-4, width, 4):
            here, found, negative = group
            group = _read_group(block, x + 4, y, job.is_causal)
            if x < 0:
                continue
            waiting = rows * _COLUMNS & (1 << 8 * min(width - x, 4)) - 1 & ~here
            reached = neighbours(before >> 24 | here << 8 | (group[0] & 0xFF) << 40) >> 8
            while reached & waiting:
                sample = reached & waiting & -(reached & waiting)
                waiting &= -2 * sample
                writer = _put(address, writer, found & sample != 0)
                reached |= neighbours(found & sample)
            before, any_found = here | found, any_found | found
            while found:
                writer = _put(address, writer, negative & found & -found != 0)
                found &= found - 1
    length, byte, count, last_width = writer
    if count or last_width == 7:  # A segment may not end in FF.
        items_at(address + length, 1, uint8)[0] = byte
        length += 1
    if any_found:
        segments.refinement, segments.refinement_length, segments.passes = job.refinement, length, 2
