"""Cuts a load into parts, each of which is parsed, and then decoded, as one piece of work."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numbagpu.htj2k.addresses import address_of
from numbagpu.htj2k.blockcoder.status import explain
from numbagpu.htj2k.codestream.planning import Planning, locate_block
from numbagpu.htj2k.errors import DecodeError
from numbagpu.htj2k.pipeline.block_bytes import read_blocks
from numbagpu.htj2k.pipeline.joining import join
from numbagpu.htj2k.pipeline.loading import Load
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.htj2k.tables import Tables
from numbagpu.runtime.threads import run_compiled

ALIGNMENT = 256
ARENA_MARGIN = 64  # Bytes after the arena that a wide load may reach.

_PARSED_BYTES_A_THREAD = 1 << 20  # Less is not worth waking a thread for.


def aligned(number: int) -> int:
    return (number + ALIGNMENT - 1) & -ALIGNMENT


class Part:
    """Images ``first`` to ``stop`` of a load. An engine sets ``tables`` and ``statuses``."""

    tables: Tables
    statuses: np.ndarray[Any, Any] | None = None
    is_too_large = False  # Parsing showed it to be far over the budget, so nothing was decoded.

    def __init__(self, load: Load, first: int, stop: int) -> None:
        self.load, self.first, self.stop = load, first, stop
        self.lengths = load.headers.images["length"][first:stop].copy()
        for index in load.errors:
            if first <= index < stop:
                self.lengths[index - first] = 0
        self.nbytes: int = sum(self.lengths.tolist())
        self.staged_bytes = self.nbytes
        if load.is_partial:
            self.staged_bytes = min(self.nbytes, sum(load.staged_bytes[first:stop].tolist()))
        self.launches = 0

    def slices(self, most: int) -> list[tuple[int, int]]:
        """Ranges of images for threads to parse."""
        images = self.stop - self.first
        count = max(1, min(most, images, self.nbytes // _PARSED_BYTES_A_THREAD))
        return list(itertools.pairwise(self.first + images * k // count for k in range(count + 1)))

    def planning(
        self, images: tuple[int, int], payload_offsets: Any, share: tuple[int, int] = (0, 1)
    ) -> Planning:
        load = self.load
        reduce, windows = load.options.reduce, load.outputs.windows
        return Planning(load.headers, *images, reduce, windows, payload_offsets, load.errors, share)

    def parse_in_place(self) -> None:
        """Makes tables whose offsets are addresses, on the host or in large files."""
        addresses = self.load.headers.images["address"].astype(np.int64)
        plannings = [self.planning(images, addresses) for images in self.slices(map_tasks.threads)]
        parsed = parse(plannings)
        self._spill = spill = np.empty(sum([tables.spill.size for tables in parsed]), np.uint8)
        self.tables, _ = join(parsed, address_of(spill))
        spill[:] = self.tables.spill
        for planning in plannings:
            planning.close()

    def blocks_in_memory(self) -> tuple[np.ndarray[Any, Any], Any]:
        """Once after ``parse_in_place``: the blocks, and what holds any bytes read from files."""
        if self.load.files:
            return read_blocks(self.tables, self.load.headers.images)
        return self.tables.blocks, None

    def is_worth_decoding(self) -> bool:
        if self.tables.errors and self.load.options.strict:
            return False
        return bool(self.tables.stores.size or self.load.outputs.any_viewed)

    def is_done(self) -> bool:
        return True

    def wait(self) -> None:
        """Returns once ``statuses`` and the pixels are complete."""

    def damage(self) -> dict[int, Exception]:
        """An error for the first bad block of each image that has one."""
        if self.statuses is None or not np.count_nonzero(self.statuses):
            return {}
        rows = np.flatnonzero(self.statuses)
        images, firsts = np.unique(self.tables.blocks["image"][rows], return_index=True)
        return {
            image: DecodeError(
                f"damaged code-block ({locate_block(self.load.headers, self.tables, row)}): "
                f"{explain(int(self.statuses[row]))}"
            )
            for image, row in zip(images.tolist(), rows[firsts].tolist(), strict=True)
        }


def parse(plannings: list[Planning], results: Sequence[int | None] | None = None) -> list[Tables]:
    """Runs them side by side, unless ``results`` are those of their tasks already."""
    if results is None and len(plannings) > 1:
        results = run_compiled([planning.task() for planning in plannings], map_tasks.threads)
    for index, planning in enumerate(plannings):
        planning.run(results[index] if results else None)
    return [planning.tables() for planning in plannings]


def cut(
    load: Load, most_samples: int, most_coded: int, most_working: int
) -> Iterator[tuple[int, int]]:
    """Ranges of images within the bounds; an image that alone exceeds one is a range of its own.

    The last two bounds are in bytes: of codestreams, and of those and the arena together.
    """
    if load.count == 1:
        yield 0, 1
        return
    costs = np.zeros((3, load.count + 1), np.int64)
    costs[0, 1:], costs[1, 1:] = load.outputs.pictures["samples"], load.staged_bytes
    costs[2, 1:] = costs[1, 1:] + 4 * load.outputs.arena_words
    costs[:, [index + 1 for index in load.errors]] = 0
    samples, coded, working = totals = costs.cumsum(axis=1)
    first = 0
    while first < load.count:
        done_samples, done_coded, done_working = totals[:, first].tolist()
        # Parts of equal size, as a small last one would leave the device half idle.
        left = int(samples[-1]) - done_samples
        share = left // max(1, -(-left // most_samples))
        stop = min(
            samples.searchsorted(done_samples + share) if share < left else load.count,
            _last_within(coded, done_coded + most_coded),
            _last_within(working, done_working + most_working),
        )
        stop = max(int(stop), first + 1)
        yield first, stop
        first = stop


def _last_within(totals: np.ndarray[Any, Any], bound: int) -> int:
    return int(totals.searchsorted(min(bound, int(totals[-1])), "right")) - 1
