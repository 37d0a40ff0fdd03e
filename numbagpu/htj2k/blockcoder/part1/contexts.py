"""The tables of the Part 1 block coder: the MQ coder's states, and the contexts of a sample.

A state is one word. Its high half is the estimate Q, and bit 0 is the likely symbol. Bits 1 to 7
and 9 to 15 number the states that follow the likely and the unlikely symbol.

A table of contexts is indexed by the nine bits that ``passes`` folds a neighbourhood into. Those of
a sign hold twice the context, plus the flip.
"""

from __future__ import annotations

import numpy as np

FIRST_REFINEMENT, LATER_REFINEMENT, RUN, UNIFORM = 14, 16, 17, 18
# A raw bit is exactly a decision with Q = 4000 that never adapts, so it is one more context.
RAW = 19
CONTEXTS = 20

# The data of ITU-T T.800, Table C.2, and then the state of a raw bit.
_ESTIMATES = """
    5601 3401 1801 0AC1 0521 0221 5601 5401 4801 3801 3001 2401 1C01 1601 5601 5401
    5101 4801 3801 3401 3001 2801 2401 2201 1C01 1801 1601 1401 1201 1101 0AC1 09C1
    08A1 0521 0441 02A1 0221 0141 0111 0085 0049 0025 0015 0009 0005 0001 5601 4000
"""
_AFTER_LIKELY = (1, 2, 3, 4, 5, 38, *range(7, 14), 29, *range(15, 46), 45, 46, 47)
_AFTER_UNLIKELY = [1, 6, 9, 12, 29, 33, 6, 14, 14, 14, 17, 18, 20, 21, 14, 14, 15, 16, 17, 18, 19]
_AFTER_UNLIKELY += [*range(19, 44), 46, 47]
_SWITCHING = (0, 6, 14)


def _state(k: int, symbol: int) -> int:
    estimate = int(_ESTIMATES.split()[k], 16)
    likely = 2 * _AFTER_LIKELY[k] + symbol
    unlikely = 2 * _AFTER_UNLIKELY[k] + (symbol ^ (k in _SWITCHING))
    return estimate << 16 | unlikely << 9 | likely << 1 | symbol


_STATES = [_state(k, symbol) for k in range(len(_AFTER_LIKELY)) for symbol in (0, 1)]
_FIRST = {0: _state(4, 0), RUN: _state(3, 0), UNIFORM: _state(46, 0), RAW: _state(47, 1)}
INITIAL = len(_STATES)  # Where the contexts' first states start.
STATES = np.array([*_STATES, *(_FIRST.get(c, _STATES[0]) for c in range(CONTEXTS))], np.int32)
STATE_WORDS = len(STATES)


def _significance_context(band: int, near: int) -> int:
    """``near`` has the left, right and middle columns, each from the top."""
    h, v, d = ((near & mask).bit_count() for mask in (0o022, 0o500, 0o055))
    if band == 3:
        return (min(h + v, 2), 3 + min(h + v, 2), 6 + min(h + v, 1), 8, 8)[d]
    if band == 1:
        h, v = v, h
    return (2 + v if v else min(d, 2), 7 if v else 5 + min(d, 1), 8)[h]


def _sign_context(near: int) -> int:
    """``near`` has two bits for each neighbour: whether it is negative, then significant."""
    left, right, above, below = ((0, 0, 1, -1)[near >> at & 3] for at in (0, 3, 5, 7))
    total = 3 * max(-1, min(left + right, 1)) + max(-1, min(above + below, 1))
    return 2 * (9 + abs(total)) + (total < 0)


TABLE_BYTES = 512
# The tables for significance come first, in the order of the sub-bands: LL, HL, LH, HH.
RAW_SIGNIFICANCE, SIGNS, RAW_SIGNS = (number * TABLE_BYTES for number in (4, 5, 6))
_NEIGHBOURHOODS = range(TABLE_BYTES)
NEIGHBOURS = np.array(
    [
        *([_significance_context(band, near) for near in _NEIGHBOURHOODS] for band in range(4)),
        [RAW] * TABLE_BYTES,
        [_sign_context(near) for near in _NEIGHBOURHOODS],
        [2 * RAW] * TABLE_BYTES,
    ],
    np.uint8,
).ravel()
NEIGHBOUR_BYTES = len(NEIGHBOURS)
