"""Where frames' bytes lie, and their copying into memory on the host's threads."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.htj2k.addresses import address_of
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.integrations.dicom.errors import damaged
from numbagpu.integrations.dicom.files.inflating import Deflated, Inflater
from numbagpu.integrations.dicom.files.sources import Source, source_table
from numbagpu.integrations.dicom.parser.items import COPY, copy_frames
from numbagpu.integrations.dicom.parser.reader import MEMORY, run_readers

BATCH_BYTES = 32 << 20  # Enough for all the threads, yet the bus soon has something to move.
_BYTES_A_THREAD = 256 << 10


class Extent(NamedTuple):
    """A frame's bytes, which may be within items.

    A frame of single bits may start within a byte, and the bytes of a big-endian file's words may
    have to be swapped. Either has ``bits``, and follows ``skipped_bits`` of the frame before.
    """

    content: Any  # A Source, or until ``plain`` has been applied, a Deflated.
    start: int
    stop: int
    has_items: bool = False
    bits: int = 0
    skipped_bits: int = 0
    is_swapped: bool = False


def in_memory(name: str, data: Any) -> Extent:
    return Extent(Source(name, MEMORY, data), 0, memoryview(data).nbytes)


def coded_bytes(extents: Sequence[Extent]) -> int:
    """How much input they stand for."""
    deflated = {each.content for each in extents if type(each.content) is Deflated}
    stored = (each.stop - each.start for each in extents if type(each.content) is not Deflated)
    return sum(stored) + sum(each.size for each in deflated)


def plain(extents: Sequence[Extent]) -> list[Extent]:
    """The same frames as bytes that need only be copied. The others are brought into memory."""
    result, by_content = list(extents), collections.defaultdict(list)
    for index, extent in enumerate(extents):
        if extent.bits or type(extent.content) is Deflated:
            by_content[id(extent.content)].append(index)
    groups = list(by_content.values())

    def load(group: int) -> None:
        content = extents[groups[group][0]].content
        is_deflated = type(content) is Deflated
        name = content.source.name if is_deflated else content.name
        read = Inflater(content).read if is_deflated else content.read
        for index in sorted(groups[group], key=lambda k: extents[k].start):
            extent = extents[index]
            if (
                len(data := read(extent.start, extent.stop - extent.start))
                < extent.stop - extent.start
            ):
                raise damaged(name, "it ends within its pixels")
            result[index] = in_memory(name, _aligned(data, extent) if extent.bits else data)

    map_tasks(load, len(groups))
    return result


def _aligned(data: bytes, extent: Extent) -> bytes:
    if extent.is_swapped:
        data = np.frombuffer(data, np.uint16).byteswap().tobytes()
    if extent.skipped_bits % 8 == extent.bits % 8 == 0:
        return data[extent.skipped_bits // 8 :][: extent.bits // 8]
    bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")
    return np.packbits(bits[extent.skipped_bits :][: extent.bits], bitorder="little").tobytes()


def batches(extents: Sequence[Extent]) -> Iterator[slice]:
    """Runs of about ``BATCH_BYTES``."""
    first = total = 0
    for index, extent in enumerate(extents, 1):
        total += extent.stop - extent.start
        if total >= BATCH_BYTES or index == len(extents):
            yield slice(first, index)
            first, total = index, 0


def copy_into(extents: Sequence[Extent], targets: np.ndarray[Any, Any]) -> list[int]:
    """Copies plain extents to their addresses, and gives the number of bytes of each."""
    sources, starts, stops, has_items, *_ = zip(*extents, strict=True)
    table, _held = source_table(sources, COPY)
    table["start"], table["stop"], table["has_items"] = starts, stops, has_items
    table["target"], cursor = targets, np.zeros(1, np.int64)
    worth = 1 + (sum(stops) - sum(starts)) // _BYTES_A_THREAD
    threads = min(map_tasks.threads, len(table), worth)
    run_readers(copy_frames, threads, (address_of(table), len(table), address_of(cursor)))
    if -1 in (copied := table["copied"].tolist()):
        (source := sources[copied.index(-1)]).read(0, 1)  # It raises if the file has gone.
        raise damaged(source.name, "it ends within its pixels, or has changed since it was opened")
    return copied  # type: ignore[no-any-return]


def loaded(extents: Sequence[Extent], memory: np.ndarray[Any, Any]) -> list[Any]:
    """Plain extents' bytes as views of ``memory``, which has ``room_for`` them."""
    starts = np.cumsum([0, *(each.stop - each.start for each in extents)])[:-1]
    targets = address_of(memory) + starts
    sizes = [size for run in batches(extents) for size in copy_into(extents[run], targets[run])]
    return [memory[at : at + size] for at, size in zip(starts.tolist(), sizes, strict=True)]


def room_for(extents: Sequence[Extent]) -> int:
    return sum(each.stop - each.start for each in extents)


def as_bytes(extents: Sequence[Extent]) -> list[bytes]:
    """Any extents' bytes, with little more memory than they take."""
    extents = plain(extents)
    runs = [extents[run] for run in batches(extents)]
    memory = np.empty(max(map(room_for, runs), default=0), np.uint8)
    return [view.tobytes() for run in runs for view in loaded(run, memory)]
