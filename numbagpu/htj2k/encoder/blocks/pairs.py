"""What one pair of quads adds to the three streams of the cleanup pass (ITU-T T.814, Annex F).

An encoder knows every neighbour from the start, so the pairs of a block are independent.
"""

from __future__ import annotations

from typing import Any

from numba import int64

from numbagpu.htj2k.encoder.blocks.codewords import LATER_START
from numbagpu.jit.intrinsics.words import (
    as_float32,
    bit_length,
    i32,
    larger,
    low_bits,
    shift_left,
    shift_right,
    smaller,
    u32,
)
from numbagpu.jit.portable import items_at, portable

_PREFIXES = 0x044210  # A digit for each u up to 5.


@portable
def block_of(job: Any, arena: int) -> Any:
    """A BLOCK_JOB in registers: its address, pitch, width, height, scale, shift and planes."""
    width, height, shift, planes = i32(job.width), i32(job.height), i32(job.shift), i32(job.planes)
    return arena + 4 * job.source, job.pitch, width, height, job.scale, shift, planes


@portable
def address_in(block: Any, x: int, y: int) -> int:
    return block[0] + 4 * (int64(i32(y)) * block[1] + i32(x))


@portable
def word_at(block: Any, x: int, y: int) -> int:
    """Zero outside the block."""
    if (u32(x) < u32(block[2])) & (u32(y) < u32(block[3])):
        return items_at(address_in(block, x, y), 1, i32)[0]
    return i32(0)


@portable
def four_words(block: Any, x: int, y: int) -> Any:
    a, b = word_at(block, x + 0, y + 0), word_at(block, x + 1, y + 0)
    return a, b, word_at(block, x + 2, y + 0), word_at(block, x + 3, y + 0)


@portable
def _largest(block: Any, a: int, b: int) -> int:
    """The greater magnitude of two words, quantised. The bits of floats sort as integers do."""
    if block[4]:
        return i32(as_float32(larger(a & 0x7FFFFFFF, b & 0x7FFFFFFF)) * block[4])
    return shift_right(larger(abs(a), abs(b)), block[5])


@portable
def _magnitudes(block: Any, words: Any) -> Any:
    a, b, c, d = words
    return (
        _largest(block, a, a),
        _largest(block, b, b),
        _largest(block, c, c),
        _largest(block, d, d),
    )


@portable
def _pattern(sizes: Any, floor: int) -> int:
    a, b, c, d = sizes
    return i32(i32(a > floor) | i32(b > floor) << 1 | i32(c > floor) << 2 | i32(d > floor) << 3)


@portable
def _exponent(size: int) -> int:
    return i32(bit_length(u32(larger(2 * size - 1, 0))))


@portable
def _code_quad(sizes: Any, rho: int, above: int, context: int, table: Any) -> Any:
    """Its entry of the table, U and u. ``above`` is the largest of the four magnitudes over it."""
    kappa = larger(_exponent(above) - 1, 1) if rho & rho - 1 else i32(1)
    largest = larger(larger(sizes[0], sizes[1]), larger(sizes[2], sizes[3]))
    bound = larger(_exponent(largest), kappa)
    top = _pattern(sizes, shift_left(1, bound - 2)) if bound > kappa else i32(0)
    return i32(table[u32(context + 16 * rho + top)]), bound, i32(bound - kappa)


@portable
def _sample_field(word: int, size: int, bound: int, known: int) -> Any:
    count = i32(bound - (known & 1)) if size else i32(0)
    return low_bits(2 * size - 2 + shift_right(word, 31), count), count


@portable
def _sample_fields(words: Any, sizes: Any, bound: int, entry: int) -> Any:
    return (
        _sample_field(words[0], sizes[0], bound, entry),
        _sample_field(words[1], sizes[1], bound, shift_right(entry, 1)),
        _sample_field(words[2], sizes[2], bound, shift_right(entry, 2)),
        _sample_field(words[3], sizes[3], bound, shift_right(entry, 3)),
    )


@portable
def _joined(first: Any, second: Any) -> Any:
    return i32(first[0] | shift_left(second[0], first[1])), i32(first[1] + second[1])


@portable
def _codeword(entry: int) -> Any:
    return shift_right(entry, 8), i32(entry >> 4 & 7)


@portable
def _u_fields(u: int) -> Any:
    """The prefix and the suffix."""
    prefix = i32(shift_right(_PREFIXES, 4 * smaller(u, 5)) & 7), smaller(u, 3)
    least, count = (5, 5) if u > 4 else (3, 1) if u > 2 else (int64(u), 0)
    return prefix, (i32(u - least), i32(count))


@portable
def _code_u(a: int, b: int, is_first_row: bool) -> Any:
    """The pair's U-VLC field, and the MEL symbol that it may have in the first row."""
    has_symbol = is_first_row & (a > 0) & (b > 0)
    symbol = i32(has_symbol & (a > 2) & (b > 2))
    prefix_a, suffix_a = _u_fields(i32(a - 2 * symbol))
    prefix_b, suffix_b = _u_fields(i32(b - 2 * symbol))
    if has_symbol & (a > 2) & (b <= 2):
        prefix_b = i32(b - 1), i32(1)
    field = _joined(_joined(prefix_a, prefix_b), _joined(suffix_a, suffix_b))
    return field, (symbol, i32(has_symbol))


@portable
def _symbol(context: int, rho: int, exists: bool) -> Any:
    return i32((context == 0) & (rho != 0)), i32((context == 0) & exists)


@portable
def code_pair(block: Any, x: int, y: int, lines: Any, table: Any) -> Any:
    """The fields of the pair at sample (x, y): eight for MagSgn, one for VLC and one for MEL.

    A field is bits, the first lowest, and their count. ``lines`` is ``four_words`` of the line
    above and of the pair's own two. The last result is whether a magnitude exceeds the planes.
    """
    over, upper, lower = lines
    words_a, words_b = (
        (upper[0], lower[0], upper[1], lower[1]),
        (upper[2], lower[2], upper[3], lower[3]),
    )
    a, b = _magnitudes(block, words_a), _magnitudes(block, words_b)
    left = word_at(block, x - 1, y + 0), word_at(block, x - 1, y + 1)
    before = _largest(block, word_at(block, x - 1, y - 1), over[0])
    between = _largest(block, over[1], over[2])
    after = _largest(block, over[3], word_at(block, x + 4, y - 1))
    rho_a, rho_b, has_b = _pattern(a, i32(0)), _pattern(b, i32(0)), i32(x + 2) < block[2]
    if y:
        beside = _largest(block, left[0], left[1])
        context_a = i32(i32(before > 0) | i32(beside > 0) << 1 | i32(between > 0) << 2)
        context_b = i32(i32(between > 0) | i32(rho_a > 3) << 1 | i32(after > 0) << 2)
    else:
        earlier = word_at(block, x - 2, y + 0), word_at(block, x - 2, y + 1), left[0], left[1]
        rho = _pattern(_magnitudes(block, earlier), i32(0))
        context_a, context_b = i32(rho >> 1 | rho & 1), i32(rho_a >> 1 | rho_a & 1)
    context_b = context_b if has_b else i32(0)  # With that context, an empty quad has no codeword.
    mel = _joined(_symbol(context_a, rho_a, y >= 0), _symbol(context_b, rho_b, has_b))
    is_over = shift_right(a[0] | a[1] | a[2] | a[3] | b[0] | b[1] | b[2] | b[3], block[6]) != 0
    nothing = i32(0), i32(0)
    if is_over or not rho_a | rho_b | context_a | context_b:  # Most pairs of a lossy image.
        none = nothing, nothing, nothing, nothing
        return none + none, nothing, mel, is_over
    row = LATER_START if y else 0
    entry_a, bound_a, u_a = _code_quad(
        a, rho_a, larger(before, between), row + 256 * context_a, table
    )
    entry_b, bound_b, u_b = _code_quad(
        b, rho_b, larger(between, after), row + 256 * context_b, table
    )
    u_field, u_symbol = _code_u(u_a, u_b, y == 0)
    vlc = _joined(_joined(_codeword(entry_a), _codeword(entry_b)), u_field)
    samples = _sample_fields(words_a, a, bound_a, entry_a) + _sample_fields(
        words_b, b, bound_b, entry_b
    )
    return samples, vlc, _joined(mel, u_symbol), is_over
