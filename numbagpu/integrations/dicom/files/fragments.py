"""Finds the frames among the fragments of encapsulated pixels.

An offset table is a short cut to a few frames of many, and is believed only if it leads to whole
frames. Otherwise the fragments say where frames start, and it helps to find a damaged one.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.htj2k.addresses import address_of
from numbagpu.integrations.dicom.files.extents import Extent
from numbagpu.integrations.dicom.files.headers import Header
from numbagpu.integrations.dicom.files.sources import Source, source_table
from numbagpu.integrations.dicom.parser import items
from numbagpu.integrations.dicom.parser.items import FAR, FRAGMENT, ITEM_HEADER, STARTS, WALK
from numbagpu.integrations.dicom.parser.reader import run_readers

_ITEM = b"\xfe\xff\x00\xe0"
_MOST_ROOM_AT_FIRST = 1 << 20


class _Table(NamedTuple):
    """An offset table's place in its file, its number of entries, and their dtype."""

    at: int
    length: int
    dtype: np.dtype[Any]

    def read(self, source: Source, first: int, stop: int) -> np.ndarray[Any, Any]:
        size = self.dtype.itemsize
        data = source.read(self.at + first * size, (min(stop, self.length) - first) * size)
        return np.frombuffer(data, self.dtype, len(data) // size).astype(np.int64)


class Fragments:
    """Bytes that make no sense raise ``ValueError``."""

    def __init__(self, header: Header) -> None:
        facts, self._source = header.facts, header.source
        start = header.content.read(facts.pixels, ITEM_HEADER)
        if header.content is not header.source or len(start) < ITEM_HEADER or start[:4] != _ITEM:
            raise ValueError("PixelData is not a series of fragments, as its transfer syntax says")
        (basic_bytes,) = struct.unpack("<4xI", start)
        self._first = facts.pixels + ITEM_HEADER + basic_bytes
        self._stop = FAR if facts.pixel_bytes < 0 else facts.pixels + facts.pixel_bytes
        at, extended_bytes = header.elements.span("ExtendedOffsetTable")
        self._table = (
            _Table(at, extended_bytes // 8, np.dtype("<i8"))
            if extended_bytes
            else _Table(facts.pixels + ITEM_HEADER, basic_bytes // 4, np.dtype("<u4"))
        )

    def extent(self, start: int, stop: int) -> Extent:
        return Extent(self._source, start, stop, True)

    def by_table(self, count: int, numbers: Sequence[int]) -> list[Extent] | None:
        """Those frames of ``count``, or None if the table is missing or wrong."""
        if self._table.length != count or self._table.read(self._source, 0, 1).tolist() != [0]:
            return None
        found = []
        for number in numbers:
            offsets = self._table.read(self._source, number, number + 2).tolist()
            if not offsets or not all(0 <= each < FAR for each in offsets):
                return None
            start, stop, *_ = [*(self._first + each for each in offsets), self._stop]
            fragments, walk = self._walk(start, stop, 16)
            roles = fragments["role"].tolist()
            is_one = roles[:1] == [STARTS] and not any(roles[1:]) and walk["ends_frame"]
            if not is_one or walk["ending"] > items.UNDELIMITED:
                return None
            found.append(self.extent(start, int(fragments["stop"][-1])))
        return found

    def bounds(self, count: int | None) -> np.ndarray[Any, Any]:
        """The start and the stop of every frame. ``count`` is NumberOfFrames, if there is one."""
        room = min(max(count or 0, self._table.length, 256), _MOST_ROOM_AT_FIRST)
        fragments, walk = self._walk(self._first, self._stop, room)
        if walk["ending"] == items.CUT:
            raise ValueError("it ends within its pixels")
        if walk["ending"] == items.NO_ITEM:
            raise ValueError(f"there is no item at byte {walk['at']}")
        if not len(fragments):
            raise ValueError("PixelData has no fragments")
        offsets = self._table.read(self._source, 0, self._table.length)
        is_listed = np.isin(fragments["start"] - self._first, offsets)
        starts = (fragments["role"] == STARTS) | (fragments["role"] == items.MAY_START) & is_listed
        starts[0] = True
        found = int(starts.sum())
        if count is None and walk["ending"] == items.UNDELIMITED and len(offsets) > found:
            raise ValueError(f"its offset table lists {len(offsets)} frames, but it has {found}")
        if count is not None and found != count:
            if found < count == len(fragments) and walk["ending"] == items.DELIMITED:
                starts[:] = True  # The decoder names those that are damaged.
            elif found == 1 and fragments["role"][0] != STARTS and is_listed[1:].sum() == count - 1:
                starts |= is_listed  # In a syntax whose first bytes we do not know.
            else:
                raise ValueError(f"NumberOfFrames is {count}, but PixelData holds {found}")
        return np.stack([fragments["start"][starts], fragments["stop"][np.roll(starts, -1)]], 1)

    def _walk(self, start: int, stop: int, room: int) -> tuple[np.ndarray[Any, Any], Any]:
        walks, _held = source_table([self._source], WALK)
        while True:
            fragments, walk = np.empty(room, FRAGMENT), walks[0]
            walk["at"], walk["stop"], walk["room"] = start, stop, room
            walk["table"] = address_of(fragments)
            run_readers(items.list_fragments, 1, (address_of(walks),))
            if walk["ending"] != items.FULL:
                return fragments[: walk["count"]], walk
            room *= 8
