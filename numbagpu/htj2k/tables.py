"""The flat tables that parsing hands to decoding. One set serves any number of images.

Samples live in an *arena* of 32-bit words: int32 with the 5/3 wavelet, float32 with the 9/7. A
*plane* in it is the index of its first word and its pitch in words, both multiples of 4. Rectangles
are half-open and in the absolute coordinates of their sub-band or resolution, which fit 32 bits
unsigned.
"""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import numpy as np

MOST_PART1_PLANES = 62  # That a block's passes may code.

# A Part 1 block has no ``passes``. Its ``refinement`` is its list of PIECEs, ``cleanup`` is where
# the first starts, ``cleanup_length`` is the sum of their lengths, and ``plane`` is its highest.
BLOCK = np.dtype(
    [
        ("cleanup", "i8"),  # Where the cleanup segment starts in the payload.
        ("refinement", "i8"),  # The same for the refinement segment, which is in one piece.
        ("target", "i8"),  # The arena's word for the block's top left sample.
        ("quads", "i8"),  # Left to the decoder, for its scratch.
        ("pitch", "i4"),
        ("cleanup_length", "i4"),
        ("refinement_length", "i4"),
        ("step", "f4"),  # The quantiser's step for the 9/7; 0 for the 5/3.
        ("image", "i4"),
        ("width", "u2"),
        ("height", "u2"),
        ("passes", "u1"),  # 1 to 3; or 0 for a block of zeros, which is still written.
        ("skipped_planes", "u1"),  # S, at most 30.
        ("plane", "u1"),  # p. S + 1 + p, less the region's shift, is at most 31.
        ("region_shift", "u1"),
        ("style", "u1"),  # The flags of COD or COC.
        ("part1_passes", "u1"),
        ("band", "u1"),  # LL, HL, LH or HH.
    ],
    align=True,
)

# The bytes that one packet adds to one segment of a Part 1 block; never none. ``segment`` is the
# number of the segment's first pass, or CONTINUED if the piece before is of the same one. A list
# ends with NO_SEGMENT. Following it costs the decoder less than joining the bytes costs the host.
PIECE = np.dtype([("start", "i8"), ("length", "i4"), ("segment", "i4")], align=True)
CONTINUED, NO_SEGMENT = -1, 1 << 30

# One level of one tile-component. The sub-band arrays are indexed LL, HL, LH, HH.
SYNTHESIS = np.dtype(
    [
        ("x0", "i8"),  # The window to compute, never empty. Its top left goes to ``target``.
        ("y0", "i8"),
        ("x1", "i8"),
        ("y1", "i8"),
        ("left", "i8"),  # The whole resolution, at whose edges the lines are mirrored.
        ("top", "i8"),
        ("right", "i8"),
        ("bottom", "i8"),
        ("target", "i8"),
        # Sub-band sample (i, j) is the word bands[b] + j * band_pitches[b] + i. Only those that
        # lie within 2 (5/3) or 4 (9/7) positions of the window, and in the resolution, exist.
        ("bands", "i8", (4,)),
        ("band_pitches", "i8", (4,)),
        ("pitch", "i4"),
        ("image", "i4"),
        ("level", "u1"),  # 0 for the last to run, 1 for the one before, and so on.
        ("reversible", "u1"),
    ],
    align=True,
)

# The finished samples of one tile-component, or of the three that a colour transform joins.
STORE = np.dtype(
    [
        ("x0", "i8"),  # Never empty, and within the component's wanted window.
        ("y0", "i8"),
        ("x1", "i8"),
        ("y1", "i8"),
        ("sources", "i8", (3,)),  # The word of sample (x0, y0); in no way aligned.
        ("pitches", "i4", (3,)),
        ("image", "i4"),
        ("component", "i4"),  # The first one's row in the batch's table of components.
        ("count", "u1"),  # 1 or 3.
        ("reversible", "u1"),
    ],
    align=True,
)

# Annotations that give a host function its signature ahead of its first call.
Block = Annotated[Any, BLOCK]
Syntheses = Annotated[Any, SYNTHESIS, 1]
Stores = Annotated[Any, STORE, 1]
Words = Annotated[Any, np.int32, 1]
Vector = Annotated[Any, np.int64, 1]
Table = np.ndarray[Any, Any]
Matrix = Annotated[Any, np.int64, 2]


class Tables(NamedTuple):
    """``spill`` holds the lists of PIECEs, and the refinement segments that came in two, joined.

    Each starts at a multiple of 16 bytes. It belongs in the payload at ``spill_start``. An image
    with an error has no rows.
    """

    blocks: np.ndarray[Any, Any]
    syntheses: np.ndarray[Any, Any]
    stores: np.ndarray[Any, Any]
    spill: np.ndarray[Any, Any]
    spill_start: int
    arena_words: int
    errors: dict[int, Exception]
