"""The decoding table: CxtVLC for the first row, CxtVLC for later rows, then the U-VLC prefixes.

A CxtVLC entry, at ``128 * context + the next 7 bits``, has these fields from bit 0:

- 8 bits that say what is known of the samples. The high four are e_k. The low four are e_1 where
  e_k is set and rho elsewhere, so that rho is the union of the two and e_1 their intersection.
- 3 bits of length, 1 of u_off, 3 that the next quad's context takes, and 2 for the lower samples'
  significance.

A U-VLC entry, at ``64 * mode + the next 6 bits``, has 4 bits each for: the length of both prefixes,
the two suffix lengths, and the two prefix values.
"""

from __future__ import annotations

import numpy as np

from numbagpu.htj2k.blockcoder.codes import FIRST_ROW, LATER_ROWS

LATER_START = 1024
U_START = 2048
# Modes 0 to 3 are u_off of A plus twice that of B. In the first row, 3 becomes 4 plus a MEL symbol.
FIRST_ROW_MODE = 4
TABLE_WORDS = U_START + 64 * 6


def _context_entries(codes: str, is_first_row: bool) -> list[int]:
    entries = [0] * 128
    for code in codes.split():
        rho, known, ones, flag_and_length = (int(digit, 16) for digit in code[:4])
        length = flag_and_length & 7
        context = rho >> 1 | rho & 1 if is_first_row else 2 * (rho > 3)
        lower = rho >> 1 & 1 | rho >> 2 & 2
        entry = (
            rho & ~known | ones | known << 4 | flag_and_length << 8 | context << 12 | lower << 15
        )
        entries[int(code[4:], 16) :: 1 << length] = [entry] * (128 >> length)
    return entries


def _prefix(bits: int) -> tuple[int, int, int]:
    """A prefix's length, its value, and the length of its suffix."""
    return (
        (1, 1, 0) if bits & 1 else (2, 2, 0) if bits & 2 else (3, 3, 1) if bits & 4 else (3, 5, 5)
    )


def _u_entry(mode: int, bits: int) -> int:
    has_a, has_b = mode not in (0, 2), mode not in (0, 1)
    length_a, a, suffix_a = _prefix(bits) if has_a else (0, 0, 0)
    length_b, b, suffix_b = _prefix(bits >> length_a) if has_b else (0, 0, 0)
    if mode == FIRST_ROW_MODE and a > 2:
        length_b, b, suffix_b = 1, 1 + (bits >> length_a & 1), 0
    if mode == FIRST_ROW_MODE + 1:
        a, b = a + 2, b + 2
    return length_a + length_b | suffix_a << 4 | suffix_b << 8 | a << 12 | b << 16


TABLE = np.array(
    [
        *(entry for codes in FIRST_ROW for entry in _context_entries(codes, True)),
        *(entry for codes in LATER_ROWS for entry in _context_entries(codes, False)),
        *(_u_entry(mode, bits) for mode in range(6) for bits in range(64)),
    ],
    np.int32,
)
