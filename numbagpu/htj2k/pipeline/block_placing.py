"""Joins several parsers' blocks in pinned memory, on as many threads.

Done by one thread, this copy takes longer than the parallel parsing before it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import int64

from numbagpu.htj2k.blockcoder.work import needs
from numbagpu.htj2k.codestream.planning import move_block
from numbagpu.htj2k.pipeline.crew import Job, fetch_and_add
from numbagpu.htj2k.pipeline.staging import copy_bytes
from numbagpu.htj2k.tables import BLOCK, Tables
from numbagpu.jit.host import host_function
from numbagpu.jit.portable import record_reader
from numbagpu.runtime.memory.pinned import PinnedBuffer

_BLOCK_BYTES = BLOCK.itemsize
_block_at = record_reader(BLOCK)


def place_blocks(
    parts: Sequence[Tables], spill_start: int, room: PinnedBuffer, threads: int
) -> Any:
    """Returns the blocks, which lie in ``room``, and their totals for ``BlockWork``."""
    totals = np.zeros(3, np.int64)
    start, counters = room.address, totals.ctypes.data
    tasks, rows, arena, spill = [], 0, 0, spill_start
    for part in parts:
        source, target = part.blocks.ctypes.data, start + rows * _BLOCK_BYTES
        tasks.append((_place, source, len(part.blocks), target, arena, spill, counters))
        rows, arena, spill = (
            rows + len(part.blocks),
            arena + part.arena_words,
            spill + part.spill.size,
        )
    with Job(tasks, threads, (parts, room, totals)):
        pass
    return room.array[: rows * _BLOCK_BYTES].view(BLOCK), totals.tolist()


@host_function
def _place(source: int, count: int, target: int, arena: int, spill: int, totals: int) -> None:
    words = refinements = refined = int64(0)
    for row in range(count):
        own = needs(_block_at(source, row))
        words, refinements, refined = words + own[0], refinements + own[1], refined + own[2]
    scratch = fetch_and_add(totals, words)
    fetch_and_add(totals + 8, refinements)
    fetch_and_add(totals + 16, refined)
    copy_bytes(target, source, count * _BLOCK_BYTES)
    for row in range(count):
        block = _block_at(target, row)
        move_block(block, arena, spill)
        block.quads = scratch
        scratch += needs(block)[0]
