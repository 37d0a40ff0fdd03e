"""Moves overlays out of the pixels' unused bits, where old files keep them, into OverlayData.

A codestream has only BitsStored bits, so it has no room for them (PS3.3 C.9.2).
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbagpu.integrations.dicom.frames import Frame
from numbagpu.integrations.dicom.writing import samples
from numbagpu.integrations.dicom.writing.elements import DataSet

_GROUPS = range(0x6000_0000, 0x6020_0000, 0x2_0000)
_ROWS, _COLUMNS, _FRAMES, _FIRST_FRAME = 0x10, 0x11, 0x15, 0x51
_BITS_ALLOCATED, _BIT_POSITION, _DATA = 0x100, 0x102, 0x3000


class EmbeddedOverlays:
    """Those that cover all of every frame. ``mask`` has the bits that they occupy."""

    def __init__(self, data_set: DataSet, frames: list[Frame]) -> None:
        self._data_set, self._frames, stated = data_set, len(frames), frames[0].format
        self._positions = {
            group: position
            for group in _GROUPS
            if (position := data_set.short(group | _BIT_POSITION))
            and stated.bits_stored <= position < stated.bits_allocated
            and not data_set.raw(group | _DATA)
            and (data_set.short(group | _ROWS), data_set.short(group | _COLUMNS)) == stated.shape
            and data_set.text(group | _FRAMES) in ("", str(len(frames)))
            and any(position < samples.depth(frame) for frame in frames)
        }
        self._planes: dict[int, list[NDArray[np.bool_]]] = {each: [] for each in self._positions}
        self.mask = sum({1 << position for position in self._positions.values()})

    def collect(self, pixels: NDArray[Any]) -> None:
        """From the next frame."""
        for group, position in self._positions.items():
            self._planes[group].append((pixels >> position & 1).astype(bool))

    def store(self) -> None:
        for group, planes in self._planes.items():
            self._data_set.put(group | _DATA, np.packbits(planes, bitorder="little").tobytes())
            self._data_set.put(group | _BITS_ALLOCATED, 1)
            self._data_set.put(group | _BIT_POSITION, 0)
            if self._frames > 1:
                self._data_set.put(group | _FRAMES, str(self._frames))
                self._data_set.put(group | _FIRST_FRAME, 1)
