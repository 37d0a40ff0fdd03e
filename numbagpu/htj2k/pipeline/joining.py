"""Joins the tables of several parsers, for one arena, one payload and one scratch."""

from __future__ import annotations

import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import int64

from numbagpu.htj2k.addresses import address_of
from numbagpu.htj2k.blockcoder.magnitudes import is_plain
from numbagpu.htj2k.blockcoder.part1.groups import scratch_words
from numbagpu.htj2k.blockcoder.quads import quad_words
from numbagpu.htj2k.blockcoder.refinement import group_words
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.htj2k.tables import BLOCK, STORE, SYNTHESIS, Tables
from numbagpu.jit.host import host_function, native_address
from numbagpu.jit.intrinsics.host_calls import copy_bytes, fetch_and_add
from numbagpu.jit.portable import portable, record_reader
from numbagpu.runtime.threads import run_compiled

_BLOCK_BYTES, _SYNTHESIS_BYTES, _STORE_BYTES = BLOCK.itemsize, SYNTHESIS.itemsize, STORE.itemsize
_block_at, _synthesis_at, _store_at = map(record_reader, (BLOCK, SYNTHESIS, STORE))


def join(parts: Sequence[Tables], spill_start: int, room: Any = None) -> tuple[Tables, Any]:
    """Copies results of ``plan``, which stay as they are. The blocks go to ``room``, if given.

    Each block's ``quads`` becomes its place in the device's scratch. The second result is the words
    of that scratch, and the numbers of HT blocks, of those that have refinement passes and that are
    not plain, and of Part 1 blocks.
    """
    blocks = syntheses = stores = 0
    for part in parts:
        blocks += len(part.blocks)
        syntheses += len(part.syntheses)
        stores += len(part.stores)
    joined = (
        np.ndarray(blocks, BLOCK, room),
        np.empty(syntheses, SYNTHESIS),
        np.empty(stores, STORE),
    )
    blocks, syntheses, stores = map(address_of, joined)
    totals, spill, arena, tasks = array.array("q", (0,) * 5), bytearray(), 0, []
    errors: dict[int, Exception] = {}
    for own_blocks, own_syntheses, own_stores, own_spill, _, arena_words, own_errors in parts:
        tasks.append((
            address_of(own_blocks), len(own_blocks), blocks,
            address_of(own_syntheses), len(own_syntheses), syntheses,
            address_of(own_stores), len(own_stores), stores,
            arena, spill_start + len(spill), totals.buffer_info()[0],
        ))  # fmt: skip
        blocks += own_blocks.nbytes
        syntheses += own_syntheses.nbytes
        stores += own_stores.nbytes
        arena += arena_words
        spill.extend(own_spill)
        errors |= own_errors
    if len(tasks) == 1:
        _place(*tasks[0])
    else:  # One thread would take longer over this than all the parsers did.
        run_compiled([(native_address(_place), *task) for task in tasks], map_tasks.threads)
    return Tables(*joined, np.frombuffer(spill, np.uint8), spill_start, arena, errors), totals


@portable
def _scratch_words(block: Any) -> Any:
    if not block.passes:
        return scratch_words(block) if block.part1_passes else 0
    words = int64(quad_words(block.width, block.height))
    return words + (int64(group_words(block.width, block.height)) if block.passes > 1 else 0)


@host_function
def _place(
    own_blocks: int,
    block_count: int,
    blocks: int,
    own_syntheses: int,
    synthesis_count: int,
    syntheses: int,
    own_stores: int,
    store_count: int,
    stores: int,
    arena: int,
    spill: int,
    totals: int,
) -> None:
    words = ht = refinements = refined = part1 = 0
    for row in range(block_count):
        block = _block_at(own_blocks, row)
        words += _scratch_words(block)
        ht += block.passes > 0
        part1 += block.part1_passes > 0
        refinements += block.passes > 1
        refined += block.passes > 0 and not is_plain(block)
    scratch = fetch_and_add(totals, words)
    fetch_and_add(totals + 8, ht)
    fetch_and_add(totals + 16, refinements)
    fetch_and_add(totals + 24, refined)
    fetch_and_add(totals + 32, part1)

    copy_bytes(blocks, own_blocks, block_count * _BLOCK_BYTES)
    for row in range(block_count):
        block = _block_at(blocks, row)
        block.target += arena
        block.quads = scratch
        scratch += _scratch_words(block)
        if block.refinement < 0:
            block.refinement = spill + ~block.refinement
    copy_bytes(syntheses, own_syntheses, synthesis_count * _SYNTHESIS_BYTES)
    for row in range(synthesis_count):
        synthesis = _synthesis_at(syntheses, row)
        synthesis.target += arena
        for band in range(4):
            synthesis.bands[band] += arena
    copy_bytes(stores, own_stores, store_count * _STORE_BYTES)
    for row in range(store_count):
        store = _store_at(stores, row)
        for slot in range(store.count):
            store.sources[slot] += arena
