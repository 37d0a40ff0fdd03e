"""The launches that take a part's decoded sub-bands to its outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagpu.htj2k.transform import store_kernel, viewer, wavelet_jobs, wavelet_kernel
from numbagpu.htj2k.transform.tiling import Tiling
from numbagpu.htj2k.transform.work import Reconstruction
from numbagpu.jit.intrinsics.indexing import WARP, block_index, thread_index
from numbagpu.runtime.dispatch.launcher import Kernel, launch
from numbagpu.runtime.streams.stream import Stream

_VIEW_WARPS = 4
_VIEW_TILING = Tiling(WARP, least_height=2, most_height=32, wanted=16384)


def _viewing() -> Callable[..., None]:
    """A lane takes one column of its warp's tile."""

    def view(scratch: int, palettes: int, jobs: int, count: int, tiles: int, height: int) -> None:
        tile, lane = block_index() * _VIEW_WARPS + (thread_index() >> 5), thread_index() & WARP - 1
        if tile >= tiles:
            return
        row, across, down = viewer.find_tile(jobs, count, tile)
        job, x = viewer.read_job(jobs, row), across * WARP + lane
        if x < job.width:
            for y in range(down * height, min((down + 1) * height, job.height)):
                viewer.view_pixel(jobs, row, scratch, palettes, x, y)

    return view


SYNTHESES = [Kernel(wavelet_kernel.synthesis, (k,), WARP * wavelet_kernel.WARPS) for k in (0, 1)]
STORE = Kernel(store_kernel.storing, (), WARP * store_kernel.WARPS)
VIEW = Kernel(_viewing, (), WARP * _VIEW_WARPS)

_WAVELET_JOB_BYTES = wavelet_jobs.WAVELET_JOB.itemsize


class DeviceReconstruction(Reconstruction):
    def list_tables(self) -> list[np.ndarray[Any, Any]]:
        """The tables that ``queue`` needs on the device. Some may be empty."""
        syntheses, self._stages = wavelet_jobs.list_jobs(
            self._tables.syntheses, wavelet_kernel.TILING
        )
        stores, tiles, height, _, _ = self._list_stores(store_kernel.TILING)
        self._store_words = len(stores), tiles, height
        if not self._viewer:
            return [syntheses, stores]
        views, tiles, height, _ = self._viewer.list_jobs(
            self._addresses, self._strides, _VIEW_TILING
        )
        self._view_words = len(views), tiles, height
        return [syntheses, stores, views, self._viewer.palettes]

    def queue(
        self,
        stream: Stream,
        upload_addresses: Sequence[int],
        arena_address: int,
        scratch_address: int,
    ) -> int:
        """Returns the number of launches. See ``call.queueing``."""
        syntheses, stores, *rest = upload_addresses
        for reversible, first, count, tiles, height, _ in self._stages:
            jobs = syntheses + first * _WAVELET_JOB_BYTES
            _launch(SYNTHESES[reversible], stream, arena_address, jobs, count, tiles, height)
        launches = len(self._stages)
        launches += _launch(
            STORE, stream, arena_address, scratch_address, stores, *self._store_words
        )
        if self._viewer:
            views, palettes = rest
            launches += _launch(VIEW, stream, scratch_address, palettes, views, *self._view_words)
        return launches


def _launch(kernel: Kernel, stream: Stream, *words: int) -> int:
    """A warp for each tile. Every kernel's last two words are the tiles' number and height."""
    tiles = words[-2]
    if tiles:
        launch(kernel, stream, -(-tiles * WARP // kernel.threads), *words)
    return 1 if tiles else 0
