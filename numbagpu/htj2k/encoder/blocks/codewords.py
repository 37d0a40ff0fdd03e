"""The encoding table: CxtVLC for the first row of quads, and then for later rows.

An entry is at ``256 * context + 16 * rho + top``, where ``top`` marks the samples whose exponent is
the quad's bound, or is 0 if u is. From bit 0 it has 4 bits of e_k, 4 of length, and the codeword.
"""

from __future__ import annotations

import numpy as np

from numbagpu.htj2k.blockcoder.codes import FIRST_ROW, LATER_ROWS

LATER_START = 2048
ENTRIES = 2 * LATER_START


def _context_entries(codes: str) -> list[int]:
    entries = [0] * 256
    # Where two codes fit, the one that knows more bits leaves fewer to MagSgn.
    for code in sorted(codes.split(), key=lambda code: int(code[1], 16).bit_count()):
        rho, known, ones, flag_and_length = (int(digit, 16) for digit in code[:4])
        for top in range(1, 16) if flag_and_length & 8 else [0]:
            if top & known == ones:
                entries[16 * rho + top] = (
                    known | (flag_and_length & 7) << 4 | int(code[4:], 16) << 8
                )
    return entries


CODEWORDS = np.array([*map(_context_entries, (*FIRST_ROW, *LATER_ROWS))], np.uint16).ravel()
