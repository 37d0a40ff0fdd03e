"""Copies between pinned memory in any layout and the device, queued with no work on the host.

The bus moves only contiguous runs of bytes. Kernels do the rearranging and the casts.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from numbagpu.arrays.creation import empty
from numbagpu.arrays.namespace import ng
from numbagpu.arrays.transfer.pinned_arrays import HostArray, copying
from numbagpu.bindings import driver
from numbagpu.core.layout import DTYPES, Ints, View, as_dtype, dense_strides, span
from numbagpu.runtime.streams.stream import Stream

MOST_RUNS = 512  # A stream's queue holds about a thousand entries, and then the host waits.
RUN_COST_BYTES = 128 << 10  # What the bus could move while one more copy is queued.
MOST_SPAN_RATIO = 8  # Up to here, sending the gaps too beats gathering the items on the host.


class _Runs(NamedTuple):
    """A host array as contiguous runs of ``nbytes``, one for each index of its outer axes."""

    address: int
    shape: Ints
    strides: Ints
    nbytes: int

    @classmethod
    def of(cls, host: HostArray) -> _Runs:
        rank, nbytes = host.ndim, host.itemsize
        while rank and (host.shape[rank - 1] == 1 or host.strides[rank - 1] == nbytes):
            rank -= 1
            nbytes *= host.shape[rank]
        return cls(host.ctypes.data, host.shape[:rank], host.strides[:rank], nbytes)

    @property
    def number(self) -> int:
        return math.prod(self.shape)

    def addresses(self) -> list[int]:
        starts = [self.address]
        for extent, stride in zip(self.shape, self.strides, strict=True):
            starts = [start + index * stride for start in starts for index in range(extent)]
        return starts


def in_host_order(host: HostArray, x: Any) -> tuple[HostArray, Any]:
    """Views of both, whose axes go from the slowest to the fastest in the host's memory."""
    if host.flags.c_contiguous:
        return host, x
    axes = View(host.shape, host.strides, host.dtype).order()
    return host.transpose(axes), x.transpose(axes)


def is_dense(x: Any) -> bool:
    return bool(x._layout.contiguity()[0])


def _is_one_copy(host: HostArray, x: Any) -> bool:
    """The usual case is told apart first, since the bus is idle until the copy is queued."""
    return bool(host.flags.c_contiguous and host.dtype == x.dtype and is_dense(x))


def _ascending(host: HostArray, x: Any) -> tuple[HostArray, Any]:
    if min(host.strides, default=0) < 0:
        flips = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in host.strides)
        host, x = host[flips], x[flips]
    return in_host_order(host, x)


def _byte_swapped(x: Any, stream: Stream) -> Any:
    """A copy in C order, with the bytes of each real number reversed."""
    parts = 2 if x.dtype.kind == "c" else 1
    width = x.itemsize // parts
    backwards = View((*x.shape, parts, width), (*x.strides, width, -1), as_dtype("u1"), width - 1)
    swapped = ng.copy(x._viewed(backwards), stream=stream)
    return swapped._viewed(View(x.shape, dense_strides(x.shape, x.itemsize), x.dtype))


def upload(host: HostArray, address: int, target: Any, stream: Stream) -> bool:
    """Says whether it queued the copy. It declines items that are thinly and finely scattered."""
    if _is_one_copy(host, target):
        with copying(host, stream, writes=(target,)):
            driver.upload(target._address, address, host.nbytes, stream.handle)
        return True
    host, target = _ascending(host, target)
    runs, strides = _Runs.of(host), dense_strides(host.shape, host.itemsize)
    if runs.number > 1:
        reach = span(host.shape, host.strides, host.itemsize)[1]
        if runs.number > MOST_RUNS or reach < host.nbytes + runs.number * RUN_COST_BYTES:
            is_sparse = reach > MOST_SPAN_RATIO * host.nbytes + MOST_RUNS * RUN_COST_BYTES
            if is_sparse and stream.capture is None:
                return False
            runs, strides = _Runs(runs.address, (), (), reach), host.strides
    is_direct = (
        host.dtype == target.dtype
        and is_dense(target)
        and strides == dense_strides(host.shape, host.itemsize)
    )
    landing = target if is_direct else empty(runs.number * runs.nbytes, np.uint8, stream=stream)
    with copying(host, stream, writes=(landing,)):
        for index, run in enumerate(runs.addresses()):
            driver.upload(landing._address + index * runs.nbytes, run, runs.nbytes, stream.handle)
    if not is_direct:
        items = landing._viewed(View(host.shape, strides, as_dtype(host.dtype.newbyteorder("="))))
        ng.copy(
            items if host.dtype.isnative else _byte_swapped(items, stream),
            out=target,
            stream=stream,
        )
    return True


def download(source: Any, host: HostArray, address: int, stream: Stream) -> bool:
    """Says whether it queued the copy. Gaps in ``host`` must stay intact, so each run is a copy."""
    if _is_one_copy(host, source):
        with copying(host, stream, reads=(source,)):
            driver.download(address, source._address, host.nbytes, stream.handle)
        return True
    host, source = _ascending(host, source)
    runs, dtype = _Runs.of(host), DTYPES.get(host.dtype.newbyteorder("="))
    if runs.number > MOST_RUNS or dtype is None:
        return False
    if source.dtype != dtype or not is_dense(source):
        source = ng._astype(source, dtype, "C", stream)
    if not host.dtype.isnative:
        source = _byte_swapped(source, stream)
    with copying(host, stream, reads=(source,)):
        for index, run in enumerate(runs.addresses()):
            driver.download(run, source._address + index * runs.nbytes, runs.nbytes, stream.handle)
    return True
