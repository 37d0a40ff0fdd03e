"""Real block FFTs, by a complex one of half the length.

Item ``m`` of a signal is ``x[2m] + i x[2m + 1]``. Item ``m`` of a spectrum is bin ``m``, but item 0
has bin 0 as its real part and the last bin as its imaginary part.
"""

from __future__ import annotations

import functools
from typing import Any

from numbagpu.fft.block.complex_fft import Team, publisher, rotation, transform
from numbagpu.fft.block.values import shared_item
from numbagpu.jit.intrinsics.conversions import complex_product
from numbagpu.jit.intrinsics.unrolling import unrolled
from numbagpu.jit.language import device_function


@device_function
def _mixed(own: complex, mirror: complex, turn: complex) -> Any:
    """(z + m*) + turn (z - m*): the halves' spectra parted, or joined, given -i w or i w*."""
    difference = complex(own.real - mirror.real, own.imag + mirror.imag)
    return complex(own.real + mirror.real, own.imag - mirror.imag) + complex_product(
        turn, difference
    )


@functools.cache
def _mixer(team: Team, inverse: bool) -> Any:
    """Between the complex transform and the real one. Forwards, it doubles the bins."""
    n, threads, publish = team.n, team.threads, publisher(team)
    rotate = rotation(team, 2 * team.n)

    @device_function
    def mix_one(k: int, items: Any, shared: Any, thread: int) -> None:
        own, w = items[k], rotate(k, thread)
        turn = complex(w.imag, w.real if inverse else -w.real)
        items[k] = _mixed(own, shared_item(shared, n - k * threads - thread), turn)
        if not k and not thread:
            ends = complex(own.real + own.imag, own.real - own.imag)
            items[k] = ends if inverse else ends + ends

    mix_all = unrolled(team.held, mix_one)

    @device_function
    def mix(items: Any, shared: Any, thread: int) -> None:
        publish(items, shared, thread)
        mix_all((items, shared, thread))

    return mix


@functools.cache
def doubled_rfft(team: Team) -> Any:
    """Twice the spectrum, since every caller has a factor of its own to apply."""
    fft, mix = transform(team, False), _mixer(team, False)

    @device_function
    def rfft(items: Any, shared: Any, thread: int) -> None:
        fft(items, shared, thread)
        mix(items, shared, thread)

    return rfft


@functools.cache
def irfft(team: Team) -> Any:
    """Unnormalised: the signal times its length."""
    mix, ifft = _mixer(team, True), transform(team, True)

    @device_function
    def inverse_rfft(items: Any, shared: Any, thread: int) -> None:
        mix(items, shared, thread)
        ifft(items, shared, thread)

    return inverse_rfft
