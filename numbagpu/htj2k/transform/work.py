"""Takes a part's decoded sub-bands to its outputs, on the host's threads.

A large rectangle takes its last level and its store together, in *strips* of one tile. A thread
puts each of its strips where its first was, so that the rest of those planes costs no page faults.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.htj2k.tables import Tables
from numbagpu.htj2k.transform import store_jobs, viewer, wavelet_jobs
from numbagpu.htj2k.transform.outputs import Outputs
from numbagpu.htj2k.transform.store_host import line_words, store_tiles
from numbagpu.htj2k.transform.tiling import HOST_LINES, HOST_TILING, Tiling
from numbagpu.htj2k.transform.viewer import Viewer
from numbagpu.htj2k.transform.wavelet_host import SYNTHESISERS, ring_words

_NO_PLANES = np.empty((0, 2), np.int64)
_SAMPLES_A_TASK = 1 << 17  # Fewer would not repay waking a thread, or a strip's calls.
_TASKS_A_THREAD = 4


class Reconstruction:
    """For images [first, stop) of a batch, whose rows ``tables`` holds.

    ``addresses`` and ``strides`` (in bytes, for H, W and C) are indexed as the batch's outputs.
    The scratch is aligned to 16 bytes.
    """

    def __init__(
        self,
        headers: Any,
        outputs: Outputs,
        tables: Tables,
        first: int,
        stop: int,
        addresses: np.ndarray[Any, Any],
        strides: np.ndarray[Any, Any],
    ) -> None:
        self._headers, self._outputs, self._tables = headers, outputs, tables
        self._addresses, self._strides = addresses, strides
        self._viewer = None
        if outputs.any_viewed and len(chosen := _viewed(outputs, tables, first, stop)):
            self._viewer = Viewer(headers, outputs, chosen)
        self.scratch_bytes = self._viewer.scratch_bytes if self._viewer else 0

    def _list_stores(self, tiling: Tiling) -> tuple[Any, ...]:
        headers, outputs, stores = self._headers, self._outputs, self._tables.stores
        jobs = np.zeros(len(stores), store_jobs.STORE_JOB)
        return jobs, *store_jobs.list_jobs(
            stores,
            jobs,
            headers.images,
            headers.components,
            outputs.raw,
            outputs.windows,
            outputs.first_output,
            outputs.dtypes,
            self._addresses,
            self._strides,
            self._viewer.planes if self._viewer else _NO_PLANES,
            *tiling,
        )

    def run_on_host(self, arena_address: int, scratch_address: int, map_tasks: Any) -> None:
        """``map_tasks(function, count)`` calls ``function`` with each number below ``count``."""
        syntheses, stores = self._tables.syntheses, self._list_stores(HOST_TILING)
        _synthesise_and_store(syntheses, stores, arena_address, scratch_address, map_tasks)
        if self._viewer:
            jobs, tiles, height, samples = self._viewer.list_jobs(
                self._addresses, self._strides, HOST_TILING
            )
            palettes = self._viewer.palettes.ctypes.data
            arguments = (scratch_address, palettes, jobs.ctypes.data, len(jobs), height)
            _share(map_tasks, tiles, samples, viewer.view_tiles, arguments)


def _viewed(outputs: Outputs, tables: Tables, first: int, stop: int) -> Any:
    """The part's sound images that have pixels and need the viewer's stage."""
    wanted = (outputs.pictures["viewed"][first:stop] != 0) & outputs.shapes[first:stop].all(axis=1)
    wanted[[i - first for i in tables.errors if first <= i < stop]] = False
    # An image that was left out of the plan has no rows, but nor has one without any samples.
    planned = outputs.pictures["samples"][first:stop] == 0
    planned[tables.stores["image"] - first] = True
    return first + np.flatnonzero(wanted & planned)


def _synthesise_and_store(
    syntheses: Any, listed_stores: tuple[Any, ...], arena: int, scratch: int, map_tasks: Any
) -> None:
    stores, tiles, _, samples, widest = listed_stores
    jobs, stages = wavelet_jobs.list_jobs(syntheses, HOST_TILING)
    table, ring = jobs.ctypes.data, ring_words(int(jobs["width"].max(initial=0)))
    strip_jobs = None
    if stages and samples >= tiles * _SAMPLES_A_TASK:
        strip_jobs = _jobs_of_strips(stores, jobs, stages[-1], map_tasks.threads)
    for reversible, first, count, stage_tiles, _, stage_samples in stages[
        : -1 if strip_jobs else None
    ]:
        words = (arena, arena, table + first * jobs.itemsize, count)
        _share(map_tasks, stage_tiles, stage_samples, SYNTHESISERS[reversible], words, ring)
    if strip_jobs:
        for row, rows in enumerate(strip_jobs):
            _run_strips(stores[row : row + 1], jobs[rows], arena, scratch, map_tasks)
    else:
        words = (arena, scratch, stores.ctypes.data, len(stores))
        _share(map_tasks, tiles, samples, store_tiles, words, line_words(widest))


def _share(
    map_tasks: Any,
    tiles: int,
    samples: int,
    function: Callable[..., None],
    arguments: tuple[int, ...],
    work_words: int = 0,
) -> None:
    """Calls ``function(*arguments, [work,] first, stop)`` on ranges that cover the tiles."""
    most = _TASKS_A_THREAD * map_tasks.threads if map_tasks.threads > 1 else 1
    tasks = min(tiles, most, samples // _SAMPLES_A_TASK + 1)

    def run(task: int) -> None:
        work = (np.zeros(work_words, np.int32),) if work_words else ()
        function(*arguments, *work, tiles * task // tasks, tiles * (task + 1) // tasks)

    if tasks > 1:
        map_tasks(run, tasks)
    elif tasks:
        run(0)


def _jobs_of_strips(
    stores: Any, jobs: Any, last_stage: list[int], threads: int
) -> list[list[int]] | None:
    """For each store, the jobs that make its sources; or None if strips do not suit them all."""
    _, first, count, *_ = last_stage
    if count != stores["count"].sum() or stores["height"].min() <= 2 * threads * HOST_LINES:
        return None
    targets = jobs["target"][first : first + count].tolist()
    rows = {target: row for row, target in enumerate(targets, first)}
    sources = [store["sources"][: store["count"]].tolist() for store in stores]
    if {word for words in sources for word in words} != rows.keys():
        return None
    return [[rows[word] for word in words] for words in sources]


def _run_strips(store: Any, jobs: Any, arena: int, scratch: int, map_tasks: Any) -> None:
    """``store`` is a table of one row. The planes that ``jobs`` make for it share a pitch."""
    width, height, reversible, first_tile = store[
        ["width", "height", "reversible", "first_tile"]
    ].item()
    synthesise, tasks = SYNTHESISERS[reversible], map_tasks.threads
    strips = -(-height // HOST_LINES)
    strip_bytes, job_tiles = 4 * HOST_LINES * int(jobs["pitch"][0]), jobs["first_tile"].tolist()
    job_table, store_table = jobs.ctypes.data, store.ctypes.data

    def run(task: int) -> None:
        ring, line = np.zeros(ring_words(width), np.int32), np.zeros(line_words(width), np.int32)
        first = strips * task // tasks
        for strip in range(first, strips * (task + 1) // tasks):
            moved = arena - (strip - first) * strip_bytes
            for row, tile in enumerate(job_tiles):
                job = job_table + row * jobs.itemsize
                synthesise(arena, moved, job, 1, ring, tile + strip, tile + strip + 1)
            tile = first_tile + strip
            store_tiles(moved, scratch, store_table, 1, line, tile, tile + 1)

    map_tasks(run, tasks)
