"""Real block FFTs, by a complex one of half the length.

Item ``m`` of a signal is ``x[2m] + i x[2m + 1]``. Item ``m`` of a spectrum is bin ``m``, but item 0
has bin 0 as its real part and the last bin as its imaginary part.
"""

from __future__ import annotations

import functools
from typing import Any

from numbagpu.fft.block import complex_fft
from numbagpu.fft.block.complex_fft import ThreadGroup
from numbagpu.jit.intrinsics.conversions import complex_product
from numbagpu.jit.intrinsics.items import shared_item
from numbagpu.jit.language import device_function


@functools.cache
def transform(group: ThreadGroup, inverse: bool) -> Any:
    """``fft(items, shared, thread)``. The inverse gives the signal times its length. The forward
    one gives twice the spectrum, since every caller has a factor of its own to apply."""
    n, threads = group.n, group.threads
    fft, share = complex_fft.transform(group, inverse), complex_fft.to_shared(group)
    twiddle = complex_fft.twiddles(group, 2 * n)

    @group.for_each_item
    def recombine(k: int, items: Any, shared: Any, thread: int) -> None:
        """(z + m*) + turn (z - m*), for item z and its mirror m. With a turn of -i w that parts
        the spectra of the even and the odd samples and joins them; i w* undoes it."""
        own, w = items[k], twiddle(k, thread)
        turn = complex(w.imag, w.real if inverse else -w.real)
        mirror = shared_item(shared, n - k * threads - thread)
        difference = complex(own.real - mirror.real, own.imag + mirror.imag)
        total = complex(own.real + mirror.real, own.imag - mirror.imag)
        items[k] = total + complex_product(turn, difference)
        if not k and not thread:
            ends = complex(own.real + own.imag, own.real - own.imag)
            items[k] = ends if inverse else ends + ends

    def rfft(items: Any, shared: Any, thread: int) -> None:
        fft(items, shared, thread)
        share(items, shared, thread)
        recombine((items, shared, thread))

    def irfft(items: Any, shared: Any, thread: int) -> None:
        share(items, shared, thread)
        recombine((items, shared, thread))
        fft(items, shared, thread)

    return device_function(irfft if inverse else rfft)
