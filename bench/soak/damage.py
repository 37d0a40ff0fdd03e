"""Ways to damage an HTJ2K codestream."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_AFTER_SIZ = 64  # Damage to the picture's size would test the limits, not the decoder.
_SOT, _QCD, _COM, _EOC = b"\xff\x90\x00\x0a", b"\xff\x5c", b"\xff\x64", b"\xff\xd9"
# Ends of a cleanup segment. Their last 12 bits are Scup, the length of the MEL and VLC streams.
_NO_SUFFIX = bytes.fromhex("0000")
_HUGE_EXPONENT = bytes.fromhex("00000f813600")  # The first quad's is over 32, in any block.


class Fatal(NamedTuple):
    """Damage that leaves no valid stream, and words of the error that it must be refused with."""

    name: str
    inflict: Callable[[bytes], bytes]
    reason: str


def at_random(rng: np.random.Generator, stream: bytes) -> bytes:
    """The result is often a valid stream, of another picture."""
    data, span = bytearray(stream), int(rng.choice([1, 4, 256]))
    end = int(rng.choice([200, len(data) - span]))  # Headers are few bytes but most decisions.
    at = int(rng.integers(_AFTER_SIZ, end))
    data[at : at + span] = (byte ^ int(rng.integers(1, 256)) for byte in data[at : at + span])
    return bytes(data)


def _hide_quantisation(stream: bytes) -> bytes:
    return stream.replace(_QCD, _COM, 1)


def _misnumber_tile(stream: bytes) -> bytes:
    return stream.replace(_SOT + b"\x00\x00", _SOT + b"\x7f\x00", 1)


def _end_last_block(ending: bytes) -> Callable[[bytes], bytes]:
    """Lossless noise has no empty block and no refinement, so a cleanup segment comes last.

    Every header and length stays as it was, which leaves the parser nothing to find.
    """
    return lambda stream: stream[: stream.rindex(_EOC) - len(ending)] + ending + _EOC


# The last two are found on the device, each by a different kernel.
FATAL = (
    Fatal("no quantisation", _hide_quantisation, "no QCD marker"),
    Fatal("a stray tile", _misnumber_tile, "names a tile beyond"),
    Fatal("a block with no suffix", _end_last_block(_NO_SUFFIX), "(Scup)"),
    Fatal("a block with a huge exponent", _end_last_block(_HUGE_EXPONENT), "exponent bound"),
)
