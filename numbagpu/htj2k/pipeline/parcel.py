"""Packs a small part's codestreams and all its tables for one upload, in one compiled call.

A small part takes the device less time than Python would spend on its tables one by one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagpu.htj2k.blockcoder.lookup import TABLE
from numbagpu.htj2k.blockcoder.work import lay_out_scratch
from numbagpu.htj2k.pipeline.parts import ALIGNMENT
from numbagpu.htj2k.pipeline.staging import MARGIN, copy_bytes
from numbagpu.htj2k.tables import Tables
from numbagpu.htj2k.transform import store_jobs, store_kernel, wavelet_jobs, wavelet_kernel
from numbagpu.htj2k.transform.store_jobs import STORE_JOB
from numbagpu.htj2k.transform.wavelet_jobs import WAVELET_JOB
from numbagpu.jit.host import host_function
from numbagpu.jit.portable import portable

_WAVELET_JOB_BYTES, _STORE_JOB_BYTES = WAVELET_JOB.itemsize, STORE_JOB.itemsize
_WAVELET_TILING, _STORE_TILING = tuple(wavelet_kernel.TILING), tuple(store_kernel.TILING)
_FIXED_BYTES = MARGIN + TABLE.nbytes + 5 * ALIGNMENT


def room_for(tables: Tables) -> int:
    """Enough bytes for the parcel, and after it a status for each block."""
    blocks, syntheses, stores, spill, spill_start, _, _ = tables
    jobs = len(syntheses) * _WAVELET_JOB_BYTES + len(stores) * _STORE_JOB_BYTES
    return spill_start + len(spill) + blocks.nbytes + jobs + len(blocks) + _FIXED_BYTES


@portable
def _after(offset: int, nbytes: int) -> int:
    return (offset + nbytes + ALIGNMENT - 1) & -ALIGNMENT


@portable
def _put(parcel: Any, offset: int, array: Any) -> Any:
    """Returns where the next table goes."""
    copy_bytes(np.int64(parcel.ctypes.data) + offset, np.int64(array.ctypes.data), array.nbytes)
    return _after(offset, array.nbytes)


@host_function
def fill(
    parcel: Any,
    first: int,
    lengths: Any,
    offsets: Any,
    blocks: Any,
    syntheses: Any,
    stores: Any,
    spill: Any,
    spill_start: int,
    images: Any,
    components: Any,
    raw: bool,
    windows: Any,
    first_output: Any,
    dtypes: Any,
    addresses: Any,
    steps: Any,
) -> Any:
    """``lengths`` and ``offsets`` start at image ``first``. No image may need the viewer.

    Returns the offsets of the blocks, the lookup table, the wavelet's jobs, the store's jobs and
    the end; ``BlockWork``'s totals; the wavelet's stages; and the store's tiles and their height.
    """
    for index in range(len(lengths)):
        target = np.int64(parcel.ctypes.data) + offsets[index]
        copy_bytes(target, images[first + index].address, lengths[index])
    _put(parcel, spill_start, spill)

    totals = lay_out_scratch(blocks)
    blocks_at = _after(spill_start, len(spill) + MARGIN)
    lookup_at = _put(parcel, blocks_at, blocks)
    wavelet_at = _put(parcel, lookup_at, TABLE)

    jobs = np.empty(len(syntheses), WAVELET_JOB)
    stages = wavelet_jobs.fill_jobs(syntheses, jobs, *_WAVELET_TILING)
    store_at = _put(parcel, wavelet_at, jobs)

    rows, planes = np.zeros(len(stores), STORE_JOB), np.empty((0, 2), np.int64)
    outputs = (raw, windows, first_output, dtypes, addresses, steps, planes)
    listed = store_jobs.list_jobs(stores, rows, images, components, *outputs, *_STORE_TILING)
    end = _put(parcel, store_at, rows)
    return (blocks_at, lookup_at, wavelet_at, store_at, end), totals, stages, listed[:2]
