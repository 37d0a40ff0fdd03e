"""The arithmetic of T.800's forward transforms, on the arena's words, for any processor."""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import float32, int32

from numbagpu.htj2k.transform.arithmetic import WAVELETS, Wavelet, mirror
from numbagpu.jit.intrinsics.words import as_float32, as_int32, fma, low_bits, shift_left, smaller
from numbagpu.jit.portable import portable


class Analysis(NamedTuple):
    """The decoder's wavelet, run backwards.

    ``lift(step, centre, before, after)`` changes the odd positions in even steps, and the even ones
    in odd steps. Then ``finish(even, odd, is_lone)`` gives a low-pass and a high-pass coefficient.

    ``lift_column(state, k, pitch, odd, even)`` does all the steps down a column. It takes an odd
    line's word and the next, and gives those of ``steps`` lines further up. Between calls it keeps
    a word for each step, ``pitch`` apart from ``state[k]`` on.

    ``to_word(sample)`` and ``to_colours(red, green, blue)`` make the first level's words.
    """

    steps: int
    lift: Any
    finish: Any
    lift_column: Any
    to_word: Any
    to_colours: Any


@portable
def _times_integer(word: int, factor: int) -> Any:
    return int32(factor * word)


@portable
def _times_real(word: int, factor: int) -> Any:
    return as_int32(float32(factor) * as_float32(word))


@portable
def _integer_word(sample: int) -> Any:
    return sample


@portable
def _real_word(sample: int) -> Any:
    return as_int32(float32(sample))


@portable
def _rct(red: int, green: int, blue: int) -> Any:
    return int32(int32(red + 2 * green + blue) >> 2), int32(blue - green), int32(red - green)


@portable
def _ict(red: int, green: int, blue: int) -> Any:
    r, g, b = float32(red), float32(green), float32(blue)
    y = fma(float32(0.299), r, fma(float32(0.587), g, float32(0.114) * b))
    cb, cr = (b - y) * float32(1 / 1.772), (r - y) * float32(1 / 1.402)
    return as_int32(y), as_int32(cb), as_int32(cr)


def _reversed(wavelet: Wavelet, times: Any, to_word: Any, to_colours: Any) -> Analysis:
    steps, scale, inverse_lift = wavelet

    @portable
    def lift(step: int, centre: int, before: int, after: int) -> Any:
        """It subtracts what the decoder's step adds."""
        return times(inverse_lift(steps - 1 - step, times(centre, -1), before, after), -1)

    @portable
    def finish(even: int, odd: int, is_lone: bool) -> Any:
        """A line of one sample is extended as a constant, and at an odd position it is doubled."""
        low = scale(even, 1)
        return low, times(low, 2) if is_lone else scale(odd, 0)

    @portable
    def lift_column(state: Any, k: int, pitch: int, odd: int, even: int) -> Any:
        centre, after = odd, even
        for step in range(steps):
            before, state[step * pitch + k] = state[step * pitch + k], after
            centre, after = before, lift(step, centre, before, after)
        return centre, after

    return Analysis(steps, lift, finish, lift_column, to_word, to_colours)


# Indexed by whether the wavelet is reversible.
ANALYSES = (
    _reversed(WAVELETS[0], _times_real, _real_word, _ict),
    _reversed(WAVELETS[1], _times_integer, _integer_word, _rct),
)


@portable
def extended(position: int, first: int, last: int) -> Any:
    """How far from ``first`` the sample lies that stands for a position."""
    return int32(smaller(mirror(int32(position), first, last), last) - first)


@portable
def centred(item: int, form: Any) -> Any:
    """A sample after the level shift, and a number that is below 2^bits if the sample is valid.

    ``form`` is the ``size``, ``bias`` and ``bits`` of its SOURCE. An invalid sample loses its high
    bits, so that later stages stay within their bounds until the error is raised.
    """
    size, bias, bits = form
    unsigned = low_bits(item + bias, 8 * size)
    return int32(low_bits(unsigned, bits) - shift_left(1, bits - 1)), unsigned
