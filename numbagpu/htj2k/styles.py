"""The flags of a code-block's style, and how they cut a Part 1 block's passes into segments."""

from __future__ import annotations

from numbagpu.jit.portable import portable

BYPASS, RESET, RESTART, CAUSAL, _PREDICTABLE, SEGMENTATION, HT, MIXED = (1 << k for k in range(8))
CLEANUP, PROPAGATION, REFINEMENT = range(3)  # A pass's number, modulo 3.
_FIRST_RAW = 10


@portable
def is_raw(number: int, style: int) -> bool:
    return (style & BYPASS != 0) & (number >= _FIRST_RAW) & (number % 3 != CLEANUP)


@portable
def segment_of(number: int, style: int) -> int:
    """The first pass of the segment that holds a pass."""
    if style & RESTART:
        return number
    if style & BYPASS and number >= _FIRST_RAW:
        return number - (number % 3 == REFINEMENT)
    return 0
