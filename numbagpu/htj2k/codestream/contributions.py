"""What packets have said about each code-block."""

from __future__ import annotations

import numpy as np

from numbagpu.jit.portable import row_reader

# What packets have said about a block. A segment's place is its layer, shifted by LAYER_SHIFT,
# plus its offset in that packet's body, whose position is unknown until the header ends.
LAYER_SHIFT = 44
CODED = np.dtype(
    [
        ("cleanup", "i8"),
        ("head", "i8"),  # The refinement segment's two pieces.
        ("tail", "i8"),
        ("cleanup_length", "i4"),
        ("head_length", "i4"),
        ("tail_length", "i4"),
        ("passes", "i4"),
        ("last_set", "i4"),  # The last with a cleanup segment, to which the above belong.
        ("length_bits", "i2"),
        ("missing_planes", "i2"),
    ]
)

coded_at = row_reader(CODED)
