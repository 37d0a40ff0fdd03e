"""Reads the bytes of the code-blocks that the parser found in large files."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from numba import int64

from numbagpu.htj2k.addresses import address_of
from numbagpu.htj2k.codestream.state import Images, integers
from numbagpu.htj2k.large_files import IN_FILE, PREAD, UNREADABLE, read_exactly
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.htj2k.tables import BLOCK, PIECE, Table, Tables
from numbagpu.jit.host import host_function
from numbagpu.jit.portable import row_reader, subroutine

_READ = integers("image address length target has_failed")
_GAP_BYTES = 128  # Blocks as near as this are read together, over the packet header between them.
_BYTES_A_READ = 1 << 20  # Blocks are not joined beyond this, so that threads can share the reads.
_PIECE_BYTES = PIECE.itemsize
_piece_at = row_reader(PIECE)

Reads = Annotated[Any, _READ, 1]


def read_blocks(tables: Tables, images: Table) -> tuple[Table, Table]:
    """A copy of the blocks whose addresses are all in memory, and the memory that was read into.

    The lists of pieces are changed in place, and an image that cannot be read gains an error.
    """
    blocks = tables.blocks.copy()
    room = _most_bytes(blocks)
    memory = np.empty(room, np.uint8)
    reads = np.zeros(1 + 2 * len(blocks) + tables.spill.size // _PIECE_BYTES, _READ)
    reads = reads[1 : _list_reads(blocks, reads, address_of(memory)) + 1]
    tasks = min(map_tasks.threads, 1 + room // _BYTES_A_READ)

    def read(task: int) -> None:
        _read(reads[len(reads) * task // tasks : len(reads) * (task + 1) // tasks], images, PREAD)

    map_tasks(read, tasks)
    for image in set(reads["image"][reads["has_failed"] != 0].tolist()):
        tables.errors[image] = OSError(UNREADABLE)
    return blocks, memory


@host_function
def _most_bytes(blocks: Annotated[Any, BLOCK, 1]) -> int:
    total = 1
    for block in blocks:
        if block.cleanup >= IN_FILE:
            length = int64(block.refinement_length)
            if block.part1_passes:
                total += block.cleanup_length + length // _PIECE_BYTES * _GAP_BYTES
            else:
                total += block.cleanup_length + length + (1 + (length > 0)) * _GAP_BYTES
    return total


@host_function
def _list_reads(blocks: Annotated[Any, BLOCK, 1], reads: Reads, target: int) -> int:
    """Fills ``reads`` from its second row, and gives their number. Addresses become targets."""
    reads[0].image, reads[0].target, last = -1, target, int64(0)
    for block in blocks:
        image = int64(block.image)
        if block.part1_passes:
            count = block.refinement_length // _PIECE_BYTES
            for index in range(count):
                piece = _piece_at(block.refinement, count, index)
                last, piece.start = _add(reads, last, image, piece.start, int64(piece.length))
            block.cleanup = _piece_at(block.refinement, count, 0).start
        else:
            length = int64(block.cleanup_length)
            last, block.cleanup = _add(reads, last, image, block.cleanup, length)
            length = int64(block.refinement_length)
            last, block.refinement = _add(reads, last, image, block.refinement, length)
    return int(last)


@subroutine
def _add(reads: Any, last: int, image: int, address: int, length: int) -> tuple[int, int]:
    """The number of the last read, and where the bytes will be."""
    read = reads[last]
    if address < IN_FILE:
        return last, address
    if not length:
        return last, read.target
    gap = address - read.address - read.length
    if read.image != image or not 0 <= gap <= _GAP_BYTES or read.length > _BYTES_A_READ:
        last, target = last + 1, read.target + read.length
        read = reads[last]
        read.image, read.address, read.target = image, address, target
    read.length = address + length - read.address
    return last, read.target + address - read.address


@host_function
def _read(reads: Reads, images: Images, pread: int) -> None:
    for read in reads:
        descriptor, position = images[read.image].descriptor, read.address - IN_FILE
        read.has_failed = not read_exactly(pread, descriptor, position, read.length, read.target)
