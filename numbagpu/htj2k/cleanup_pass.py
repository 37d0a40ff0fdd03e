"""The batched cleanup pass, for callers who parse codestreams themselves."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from numbagpu.arrays.creation import empty
from numbagpu.arrays.transfer.download import to_host
from numbagpu.htj2k.blockcoder.lookup import TABLE
from numbagpu.htj2k.blockcoder.status import explain
from numbagpu.htj2k.blockcoder.work import BlockWork
from numbagpu.htj2k.errors import DecodeError
from numbagpu.htj2k.jobs import JOB_DTYPE, Plane, check_targets, table_of
from numbagpu.htj2k.pipeline.joining import join
from numbagpu.htj2k.pipeline.uploads import Upload, segments_of
from numbagpu.htj2k.tables import STORE, SYNTHESIS, Tables
from numbagpu.ops.copies import copy
from numbagpu.runtime.dispatch.call import queueing
from numbagpu.runtime.dispatch.foreign import adopt, adopt_input
from numbagpu.runtime.dispatch.stream_choice import choose_stream
from numbagpu.runtime.memory.device_memory import workspaces_of
from numbagpu.runtime.memory.operands import check_device, check_out
from numbagpu.runtime.streams.events import Event
from numbagpu.runtime.streams.stream import Stream

__all__ = ["CleanupStatistics", "Dispatch", "cleanup", "finish_all"]


@dataclasses.dataclass(frozen=True)
class CleanupStatistics:
    """What one call of `cleanup` did.

    Attributes
    ----------
    launches : int
        The kernels that were launched.
    blocks : int
        The code-blocks, one for each job.
    bytes : int
        The length of their segments together.

    Examples
    --------
    >>> job = np.zeros(1, ng.htj2k.JOB_DTYPE)  # A segment of no bytes is a block of zeros.
    >>> job["width"] = job["height"] = 4
    >>> payload, plane = ng.zeros(16, "uint8"), ng.empty((4, 4), "int32")
    >>> done = ng.htj2k.cleanup(payload, job, [plane]).finish()
    >>> done.blocks, done.bytes
    (1, 0)
    """

    launches: int
    blocks: int
    bytes: int


class Dispatch:
    """A pass that `cleanup` has queued. Dropping it is safe: its memory outlives the work.

    Examples
    --------
    >>> job = np.zeros(1, ng.htj2k.JOB_DTYPE)  # A segment of no bytes is a block of zeros.
    >>> job["width"] = job["height"] = 4
    >>> payload, plane = ng.zeros(16, "uint8"), ng.empty((4, 4), "int32")
    >>> dispatch = ng.htj2k.cleanup(payload, job, [plane])
    >>> dispatch.finish().blocks
    1
    """

    def __init__(self, statistics: CleanupStatistics, statuses: Any) -> None:
        self._statistics = statistics
        self._statuses = statuses  # On the device, until they have been read.
        self._damage: str | None = None

    def finish(self) -> CleanupStatistics:
        """Waits for the pass, and checks every block. Later calls give the same answer.

        Returns
        -------
        CleanupStatistics
            What the pass did.

        Raises
        ------
        DecodeError
            For the first damaged block. All such blocks are written as zeros.
        """
        if self._statuses is not None:
            self._receive(to_host(self._statuses))
        if self._damage is not None:
            raise DecodeError(self._damage)
        return self._statistics

    def _receive(self, statuses: Any) -> None:
        bad = np.flatnonzero(statuses)
        if bad.size:
            reason = explain(int(statuses[bad[0]]))
            self._damage = f"job {bad[0]} is damaged: {reason} ({bad.size} bad of {statuses.size})"
        self._statuses = None


def finish_all(dispatches: Iterable[Dispatch]) -> list[CleanupStatistics]:
    """Finishes several dispatches, with one transfer of statuses for each device.

    Parameters
    ----------
    dispatches : iterable of Dispatch
        What `cleanup` has returned, on any streams and devices.

    Returns
    -------
    list of CleanupStatistics
        One for each, in order.

    Raises
    ------
    DecodeError
        For the first dispatch that has a damaged block.

    Examples
    --------
    >>> job = np.zeros(1, ng.htj2k.JOB_DTYPE)  # A segment of no bytes is a block of zeros.
    >>> job["width"] = job["height"] = 4
    >>> payload, plane = ng.zeros(16, "uint8"), ng.empty((4, 4), "int32")
    >>> dispatches = [ng.htj2k.cleanup(payload, job, [plane]) for _ in range(2)]
    >>> [done.blocks for done in ng.htj2k.finish_all(dispatches)]
    [1, 1]
    """
    dispatches = list(dispatches)
    by_device: dict[Any, list[Dispatch]] = {}
    for dispatch in dict.fromkeys(dispatches):
        if dispatch._statuses is not None:
            by_device.setdefault(dispatch._statuses._layout.device, []).append(dispatch)
    for device, waiting in by_device.items():
        with device.activated():
            _read_together(waiting)
    results = []
    for number, dispatch in enumerate(dispatches):
        if dispatch._damage is not None:
            raise DecodeError(f"dispatch {number}: {dispatch._damage}")
        results.append(dispatch.finish())
    return results


def _read_together(dispatches: list[Dispatch]) -> None:
    ends = list(itertools.accumulate((each._statuses.size for each in dispatches), initial=0))
    shares = [slice(*pair) for pair in itertools.pairwise(ends)]
    joined = empty(ends[-1], np.uint8, stream=dispatches[-1]._statuses.stream)
    for dispatch, share in zip(dispatches, shares, strict=True):
        copy(dispatch._statuses, out=joined[share], stream=joined.stream)
    statuses = to_host(joined)
    for dispatch, share in zip(dispatches, shares, strict=True):
        dispatch._receive(statuses[share])


def cleanup(payload: Any, jobs: Any, targets: Sequence[Any], *, stream: Any = None) -> Dispatch:
    """Queues the HT cleanup pass of many code-blocks on the GPU, and returns at once.

    Parameters
    ----------
    payload : CUDA array
        The cleanup segments, as contiguous 1-D uint8.
    jobs : numpy.ndarray
        A row of `JOB_DTYPE` for each block: its segment, its place in a target, and its bit-planes.
    targets : list of CUDA arrays
        2-D, with contiguous rows. An int32 one receives the integer coefficients, and a float32 one
        those times each job's ``step``.
    stream : stream, optional
        Where the work is queued, by default on the stream of `payload`.

    Returns
    -------
    Dispatch
        Its ``finish()`` waits, and reports damaged blocks.

    Raises
    ------
    TypeError
        If an argument has another type or dtype.
    ValueError
        If a job reaches outside the payload or its target, or if jobs or arrays overlap.
    CaptureError
        If a graph is being captured.

    Notes
    -----
    A row of `jobs` has these fields:

    - ``offset`` and ``length`` locate the segment in the payload. A length of 0 writes zeros.
    - ``target`` is the index of a target, and ``x`` and ``y`` are the block's top left in it.
    - ``width`` and ``height`` are each from 1 to 1024, with at most 4096 samples in all.
    - ``skipped_planes`` is the number of missing bit-planes, plus the number of the HT set.
    - ``magnitude_planes`` is the sub-band's Mb, which is over ``skipped_planes`` and at most 31.
    - ``step`` is the quantiser's step, for a float32 target.

    The jobs are checked before anything is launched, and all arrays must be on one device. With no
    jobs, nothing is launched. `finish_all` finishes several passes with one transfer.

    Examples
    --------
    >>> job = np.zeros(1, ng.htj2k.JOB_DTYPE)  # A segment of no bytes is a block of zeros.
    >>> job["width"] = job["height"] = 4
    >>> payload, plane = ng.zeros(16, "uint8"), ng.empty((4, 4), "int32")
    >>> _ = ng.htj2k.cleanup(payload, job, [plane]).finish()
    >>> ng.to_host(plane[0]).tolist()
    [0, 0, 0, 0]
    """
    payload = adopt_input(payload)
    if payload.dtype != np.uint8:
        raise TypeError(f"the payload must be uint8, not {payload.dtype}; use view")
    if payload.ndim != 1 or not payload.flags["C"]:
        raise ValueError(f"the payload must be 1-D and contiguous, not {payload.shape}")
    if not isinstance(jobs, np.ndarray) or jobs.dtype != JOB_DTYPE or jobs.ndim != 1:
        raise TypeError("jobs must be a 1-D NumPy array of htj2k.JOB_DTYPE")
    if not isinstance(targets, list | tuple):
        raise TypeError("targets must be a list of CUDA arrays; put a single one in a list")
    targets = [adopt(target) for target in targets]
    chosen = choose_stream(stream, payload._stream)
    chosen.refuse_capture("HTJ2K decoding")
    planes = [_plane(index, target, chosen) for index, target in enumerate(targets)]
    check_targets(planes, range(payload._address, payload._address + payload.size))
    if not jobs.size:
        return Dispatch(CleanupStatistics(0, 0, 0), None)

    blocks = table_of(jobs, payload.size, planes)
    with chosen.device.activated():
        statuses = empty(jobs.size, np.uint8, stream=chosen)
    with queueing(chosen, (payload,), (*targets, statuses)):
        launches = _queue(blocks, chosen, payload._address, statuses._address)
    for target in targets:
        target._move_to(chosen)
    return Dispatch(CleanupStatistics(launches, jobs.size, int(jobs["length"].sum())), statuses)


def _plane(index: int, target: Any, stream: Stream) -> Plane:
    view = target._layout.view
    check_device(target._layout, stream.device)
    if view.dtype not in (np.int32, np.float32):
        raise TypeError(f"target {index} has dtype {view.dtype}; it must be int32 or float32")
    if len(view.shape) != 2:
        raise ValueError(f"target {index} has shape {view.shape}; it must be 2-D")
    check_out(target._layout)
    height, width = view.shape
    pitch = view.strides[0] // 4 if height > 1 else width
    rows_fit = (width <= 1 or view.strides[1] == 4) and width <= pitch < 1 << 31
    if view.size and not (rows_fit and view.is_aligned()):
        raise ValueError(f"target {index} has strides {view.strides}; its rows must be contiguous")
    return Plane(target._address, height, width, pitch, view.dtype.kind == "f")


def _queue(blocks: Any, stream: Stream, payload: int, statuses: int) -> int:
    device = stream.device
    others = np.empty(0, SYNTHESIS), np.empty(0, STORE), np.empty(0, np.uint8)
    tables, totals = join([Tables(blocks, *others, 0, 0, {})], 0)
    segments, offsets, size = segments_of([tables.blocks, TABLE])
    upload = Upload(size, stream)
    work = BlockWork(tables.blocks, totals, device)
    with stream.lock:
        scratch = workspaces_of(device).get(work.scratch_bytes + 1, stream)
        try:
            upload.send(segments, size)
            addresses = [upload.address + offset for offset in offsets]
            return work.queue(stream, addresses, payload, 0, scratch.address, statuses)
        finally:
            upload.host.events = (Event(device.spare_events, stream.handle),)
            stream.mark()  # While the memory is still held.
