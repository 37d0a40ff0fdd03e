"""Takes a part's decoded sub-bands to its outputs, on the host or on a device."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagpu.htj2k.tables import Tables
from numbagpu.htj2k.transform import store_jobs, store_kernel, viewer, wavelet_jobs, wavelet_kernel
from numbagpu.htj2k.transform.host_work import share, synthesise_and_store
from numbagpu.htj2k.transform.outputs import Outputs
from numbagpu.htj2k.transform.tiling import HOST_TILING, Tiling
from numbagpu.htj2k.transform.viewer_jobs import Viewer
from numbagpu.jit.intrinsics.warps import WARP
from numbagpu.runtime.dispatch.launcher import Kernel, launch
from numbagpu.runtime.streams.stream import Stream

SYNTHESES = [Kernel(wavelet_kernel.synthesis, (k,), WARP * wavelet_kernel.WARPS) for k in (0, 1)]
STORE = Kernel(store_kernel.storing, (), WARP * store_kernel.WARPS)
VIEW = Kernel(viewer.viewing, (), WARP * viewer.WARPS)

_WAVELET_JOB_BYTES = wavelet_jobs.WAVELET_JOB.itemsize
_NO_PLANES = np.empty((0, 2), np.int64)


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

    @functools.cached_property
    def uploads(self) -> list[np.ndarray[Any, Any]]:
        """The tables that ``queue`` needs on the device. Some may be empty."""
        syntheses, self._stages = wavelet_jobs.list_jobs(
            self._tables.syntheses, wavelet_kernel.TILING
        )
        stores, tiles, height, _, _ = self._list_stores(store_kernel.TILING)
        self._store_words = len(stores), tiles, height
        if not self._viewer:
            return [syntheses, stores]
        views, tiles, height, _ = self._viewer.list_jobs(
            self._addresses, self._strides, viewer.TILING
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

    def run_on_host(self, arena_address: int, scratch_address: int, map_tasks: Any) -> None:
        """``map_tasks(function, count)`` calls ``function`` with each number below ``count``."""
        syntheses, stores = self._tables.syntheses, self._list_stores(HOST_TILING)
        synthesise_and_store(syntheses, stores, arena_address, scratch_address, map_tasks)
        if self._viewer:
            jobs, tiles, height, samples = self._viewer.list_jobs(
                self._addresses, self._strides, HOST_TILING
            )
            palettes = self._viewer.palettes.ctypes.data
            arguments = (scratch_address, palettes, jobs.ctypes.data, len(jobs), height)
            share(map_tasks, tiles, samples, viewer.view_tiles, arguments)


def _viewed(outputs: Outputs, tables: Tables, first: int, stop: int) -> Any:
    """The part's sound images that have pixels and need the viewer's stage."""
    wanted = (outputs.pictures["viewed"][first:stop] != 0) & outputs.shapes[first:stop].all(axis=1)
    wanted[[i - first for i in tables.errors if first <= i < stop]] = False
    # An image that was left out of the plan has no rows, but nor has one without any samples.
    planned = outputs.pictures["samples"][first:stop] == 0
    planned[tables.stores["image"] - first] = True
    return first + np.flatnonzero(wanted & planned)


def _launch(kernel: Kernel, stream: Stream, *words: int) -> int:
    """A warp for each tile. Every kernel's last two words are the tiles' number and height."""
    tiles = words[-2]
    if tiles:
        launch(kernel, stream, -(-tiles * WARP // kernel.threads), *words)
    return 1 if tiles else 0
