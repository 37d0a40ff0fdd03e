"""Makes the ``bytes`` of a part's streams from their coded blocks, on the pool's threads.

Each byte is copied once, straight from the block coder's output into the object that is returned.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numbagpu.htj2k.addresses import address_of, hold
from numbagpu.htj2k.encoder.codestream import packets, pieces
from numbagpu.htj2k.encoder.codestream.outlines import Outline
from numbagpu.htj2k.encoder.tables import Coded
from numbagpu.htj2k.encoder.tasks import run_tasks, split
from numbagpu.htj2k.tables import Table

BLOCKS_A_TASK = 1024  # At least, when writing headers.
BYTES_A_TASK = 256 << 10  # At least, when copying.

_FRAME_WORDS = len(pieces.FRAME_FIELDS.split())
_SCRATCH = slice(_FRAME_WORDS - pieces.SCRATCH_FIELDS, _FRAME_WORDS)

# Given no data, this leaves the bytes unwritten, to be filled in before anyone sees the object.
# ``bytes(n)`` would clear them, and so take their page faults, on one thread.
_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


class Frame(NamedTuple):
    """All of a file but its blocks. It has boxes if there are any ``before`` the codestream."""

    outline: Outline
    before: bytes
    comments: bytes
    after: bytes

    def row(self) -> list[int]:
        """Its FRAME_FIELDS, which hold addresses."""
        markers, header_length, parts, rows, planes, most_blocks = self.outline
        texts = [np.frombuffer(text, np.uint8) for text in self[1:]]
        scratch = (
            len(markers)
            + pieces.MARKER_BYTES_A_STREAM
            + pieces.MARKER_BYTES_A_PART * len(parts)
            + pieces.MARKER_BYTES_A_PACKET * len(rows),
            packets.HEADER_BYTES_A_PACKET * len(rows) + packets.HEADER_BYTES_A_BLOCK * len(planes),
            packets.node_bytes(most_blocks),
            packets.PIECE.itemsize
            * (pieces.PIECES_A_STREAM + len(parts) + len(rows) + 2 * len(planes)),
        )
        return [
            *(word for text in texts for word in (address_of(text), len(text))),
            *(address_of(markers), header_length, address_of(parts), len(parts), address_of(rows)),
            *(nbytes + 7 & -8 for nbytes in scratch),
        ]


class Assembly:
    """Writes the headers, which need only the blocks' lengths. Their bytes may be on their way.

    Stream k has the frame ``frames[kinds[k]]``, and its blocks start at row ``first_blocks[k]``.
    """

    def __init__(
        self, frames: Sequence[Frame], kinds: Table, first_blocks: Table, coded: Coded
    ) -> None:
        if coded.segments["cleanup_length"].min(initial=0) < 0:
            raise RuntimeError(
                "a coefficient exceeds its sub-band's bit-planes; please report this"
            )
        words = np.zeros((len(kinds), pieces.STREAM.itemsize // 8), np.int64)
        words[:, :_FRAME_WORDS] = np.array([frame.row() for frame in frames], np.int64)[kinds]
        sizes = words[:, _SCRATCH].flatten()
        ends = sizes.cumsum()
        scratch = np.empty(ends[-1], np.uint8)
        words[:, _SCRATCH] = (address_of(scratch) + ends - sizes).reshape(len(kinds), -1)
        self._streams = streams = words.view(pieces.STREAM).ravel()
        streams["first_block"], streams["output"] = first_blocks, coded.output
        streams["segments"] = address_of(coded.segments)
        self._held = frames, scratch
        ranges = split(len(kinds), len(coded.segments) // BLOCKS_A_TASK)
        run_tasks(pieces.list_pieces, [(*each, address_of(streams)) for each in ranges])
        if streams["is_too_long"].any():
            raise ValueError("a tile-part would take more than 4 GiB; use smaller tiles")

    def finish(self) -> list[bytes]:
        """For when the output is complete."""
        streams, address = self._streams, address_of(self._streams)
        results = [_new_bytes(None, length) for length in streams["length"].tolist()]
        streams["target"] = hold(results)[1]
        starts = np.append(0, streams["length"].cumsum())
        low, high = np.array(split(int(starts[-1]), int(starts[-1]) // BYTES_A_TASK)).T
        firsts = starts.searchsorted(low, "right") - 1
        tasks = np.stack([firsts, low - starts[firsts], high - low], axis=1).tolist()
        run_tasks(pieces.copy_pieces, [(*task, address) for task in tasks])
        return results
