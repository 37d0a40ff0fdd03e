"""Joins the tables of several parsers, for one arena and one payload."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.htj2k.tables import BLOCK, STORE, SYNTHESIS, Blocks, Stores, Syntheses, Tables
from numbagpu.jit.host import host_function
from numbagpu.runtime import threads

_BLOCKS_FOR_THREADS = 1 << 13  # From here one thread would take longer than the parsers did.


def join(
    parts: Sequence[Tables], spill_start: int, room: Any = None, scratch: Sequence[int] = ()
) -> Tables:
    """Copies results of ``plan``, which stay as they are.

    The blocks go to the buffer ``room``, if there is one. ``scratch`` is the words that each part's
    blocks need for their ``quads``, which then follow one another too.
    """
    # For each part: its first block, synthesis and store, and its spill, arena and scratch.
    starts = [(0, 0, 0, 0, 0, 0)]
    for part, words in itertools.zip_longest(parts, scratch, fillvalue=0):
        sizes = (*map(len, part[:4]), part.arena_words, words)
        starts.append(tuple(map(operator.add, starts[-1], sizes)))
    count, syntheses, stores, spilled, arena_words, _ = starts[-1]
    tables = np.ndarray(count, BLOCK, room), np.empty(syntheses, SYNTHESIS), np.empty(stores, STORE)
    spill = np.empty(spilled, np.uint8)

    def place(index: int) -> None:
        part, start = parts[index], starts[index]
        _place(*part[:3], *tables, *start, spill_start)
        if spilled:
            spill[start[3] : starts[index + 1][3]] = part.spill

    threads.map_tasks(place, len(parts), map_tasks.threads if count >= _BLOCKS_FOR_THREADS else 1)
    errors = {image: error for part in parts for image, error in part.errors.items()}
    return Tables(*tables, spill, spill_start, arena_words, errors)


@host_function
def _place(
    own_blocks: Blocks,
    own_syntheses: Syntheses,
    own_stores: Stores,
    blocks: Blocks,
    syntheses: Syntheses,
    stores: Stores,
    first_block: int,
    first_synthesis: int,
    first_store: int,
    spill: int,
    arena: int,
    scratch: int,
    spill_start: int,
) -> None:
    for row in range(len(own_blocks)):
        blocks[first_block + row] = own_blocks[row]
        block = blocks[first_block + row]
        block.target += arena
        block.quads += scratch
        if block.refinement < 0:
            block.refinement = spill_start + spill + ~block.refinement
    for row in range(len(own_syntheses)):
        syntheses[first_synthesis + row] = own_syntheses[row]
        synthesis = syntheses[first_synthesis + row]
        synthesis.target += arena
        for band in range(4):
            synthesis.bands[band] += arena
    for row in range(len(own_stores)):
        stores[first_store + row] = own_stores[row]
        store = stores[first_store + row]
        for slot in range(store.count):
            store.sources[slot] += arena
