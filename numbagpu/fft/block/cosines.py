"""The operations for cosine and sine transforms of types 2 and 3, of ``N`` samples and terms.

A sine transform negates the odd samples and reverses the terms. The imaginary part of ``factors``
is a further factor for the constant term.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numbagpu.fft.block import access, complex_fft, real_fft
from numbagpu.fft.block.access import scaled
from numbagpu.fft.block.operations import Operation, Variant, without_response
from numbagpu.jit.intrinsics.conversions import complex_product
from numbagpu.jit.intrinsics.items import shared_item
from numbagpu.jit.language import device_function


def _of_terms(variant: Variant, move: Any) -> Any:
    """A reader or writer that takes the number of a term."""
    last = 2 * variant.group.n - 1
    if variant.operation.startswith("dct"):
        return move
    return device_function(lambda row, own, offset, *rest: move(row, -own, last - offset, *rest))


def _type_2(variant: Variant) -> Operation:
    """By Makhoul's real FFT of the even samples and then the odd ones backwards. Bin ``m``, turned
    by a quarter sample, holds terms ``m`` and ``N - m``."""
    group, is_sine = variant.group, variant.operation == "dst2"
    n, threads, half = group.n, group.threads, group.per_thread // 2
    read = access.reader(variant.real, variant.is_whole)
    write = _of_terms(variant, access.writer(variant.real, variant.is_whole))
    twiddle = complex_fft.twiddles(group, 8 * n)
    root_half = np.dtype(variant.real).type(math.sqrt(0.5))

    @group.for_each_item
    def load_samples(k: int, items: Any, thread: int, row: Any, _: complex) -> None:
        own, first, last = 4 * thread, 4 * k * threads, 4 * (n - k * threads) - 1
        if k < half:
            items[k] = complex(read(row, own, first), read(row, own, first + 2))
        else:
            value = complex(read(row, -own, last), read(row, -own, last - 2))
            items[k] = complex(-value.real, -value.imag) if is_sine else value

    @group.for_each_item
    def store_terms(k: int, items: Any, _: Any, thread: int, row: Any, factors: complex) -> None:
        if k or thread:
            value = scaled(complex_product(items[k], twiddle(k, thread)), factors.real)
            write(row, thread, k * threads, value.real)
            write(row, -thread, 2 * n - k * threads, -value.imag)
        else:
            write(row, 0, 0, items[k].real * (factors.real * factors.imag))
            write(row, 0, n, items[k].imag * (factors.real * root_half))

    return Operation(load_samples, without_response(real_fft.transform(group, False)), store_terms)


def _type_3(variant: Variant) -> Operation:
    """By one complex FFT of ``n = N / 2`` items, with no real FFT's recombination.

    Terms ``m`` and ``N - m`` are turned together, and item ``n - m`` takes the imaginary part. The
    inverse FFT at ``j + 1/4`` is then P + iQ, and samples ``4j`` and ``4j + 1`` are P + Q and
    P - Q. Past the end they come back mirrored, which gives the samples between.
    """
    group, is_sine = variant.group, variant.operation == "dst3"
    n, threads = group.n, group.threads
    read = _of_terms(variant, access.reader(variant.real, variant.is_whole))
    write = access.pair_writer(group.dtype, variant.is_whole)
    twiddle = complex_fft.twiddles(group, -8 * n, 1 - 1j)
    ifft, share = complex_fft.transform(group, True, 0.25), complex_fft.to_shared(group)
    root_two = np.dtype(variant.real).type(math.sqrt(2))

    @group.for_each_item
    def load_terms(k: int, items: Any, thread: int, row: Any, factors: complex) -> None:
        low = read(row, thread, k * threads)
        high = read(row, -thread if k or thread else -n, 2 * n - k * threads)
        value = complex_product(complex(low, high), twiddle(k, thread))
        items[k] = value if k or thread else complex(low * factors.imag, high * root_two)

    @group.for_each_item
    def swap_imaginary(k: int, items: Any, shared: Any, thread: int) -> None:
        items[k] = complex(items[k].real, shared_item(shared, n - k * threads - thread).imag)

    @device_function
    def compute(items: Any, shared: Any, thread: int, _: Any) -> None:
        share(items, shared, thread)
        swap_imaginary((items, shared, thread))
        ifft(items, shared, thread)
        share(items, shared, thread)  # Stores straight from the items are a quarter slower.

    @group.for_each_item
    def store_samples(k: int, _: Any, shared: Any, thread: int, row: Any, factors: complex) -> None:
        near = (thread >> 1) + k * (threads >> 1)
        value = shared_item(shared, n - 1 - near if thread & 1 else near)
        p, q = value.real, -value.imag if thread & 1 else value.imag
        pair = complex(p + q, q - p if is_sine else p - q)
        write(row, thread, k * threads, scaled(pair, factors.real))

    return Operation(load_terms, compute, store_samples)


OPERATIONS = {"dct2": _type_2, "dst2": _type_2, "dct3": _type_3, "dst3": _type_3}
