"""Cosine and sine transforms of types 2 and 3, between ``N`` samples and ``N`` terms.

A sine transform negates the odd samples and reverses the terms.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.fft.block import complex_fft, real_fft, rows
from numbagpu.fft.block.recipes import Parts, Work, without_response
from numbagpu.fft.block.rows import scaled
from numbagpu.fft.block.values import shared_item
from numbagpu.jit.intrinsics.conversions import complex_product
from numbagpu.jit.intrinsics.unrolling import unrolled
from numbagpu.jit.language import device_function


def _of_terms(work: Work, access: Any) -> Any:
    """``access`` by the number of a term."""
    last = 2 * work.team.n - 1
    if work.name.startswith("dct"):
        return access
    return device_function(lambda row, own, offset, *rest: access(row, -own, last - offset, *rest))


def _type_2(work: Work) -> Parts:
    """By Makhoul's real FFT of the even samples and then the odd ones backwards. Bin ``m``, turned
    by a quarter sample, holds terms ``m`` and ``N - m``."""
    team, is_sine = work.team, work.name == "dst2"
    n, threads, half = team.n, team.threads, team.held // 2
    read = rows.reader(work.real, work.is_whole)
    write = _of_terms(work, rows.writer(work.real, work.is_whole))
    rotate = complex_fft.rotation(team, 8 * n)
    root_half = np.dtype(work.real).type(math.sqrt(0.5))

    @device_function
    def load_samples(k: int, items: Any, thread: int, row: Any, _: complex) -> None:
        own, first, last = 4 * thread, 4 * k * threads, 4 * (n - k * threads) - 1
        if k < half:
            items[k] = complex(read(row, own, first), read(row, own, first + 2))
        else:
            value = complex(read(row, -own, last), read(row, -own, last - 2))
            items[k] = complex(-value.real, -value.imag) if is_sine else value

    @device_function
    def store_terms(k: int, items: Any, _: Any, thread: int, row: Any, factors: complex) -> None:
        if k or thread:
            value = scaled(complex_product(items[k], rotate(k, thread)), factors.real)
            write(row, thread, k * threads, value.real)
            write(row, -thread, 2 * n - k * threads, -value.imag)
        else:
            write(row, 0, 0, items[k].real * (factors.real * factors.imag))
            write(row, 0, n, items[k].imag * (factors.real * root_half))

    return Parts(load_samples, without_response(real_fft.doubled_rfft(team)), store_terms)


def _type_3(work: Work) -> Parts:
    """By one complex FFT of ``n = N / 2`` items, with no real FFT's mixing step.

    Terms ``m`` and ``N - m`` are turned together, and item ``n - m`` takes the imaginary part. The
    inverse FFT at ``j + 1/4`` is then P + iQ, and samples ``4j`` and ``4j + 1`` are P + Q and
    P - Q. Past the end they come back mirrored, which gives the samples between.
    """
    team, is_sine = work.team, work.name == "dst3"
    n, threads = team.n, team.threads
    read = _of_terms(work, rows.reader(work.real, work.is_whole))
    write = rows.pair_writer(team.dtype, work.is_whole)
    rotate = complex_fft.rotation(team, -8 * n, 1 - 1j)
    ifft, publish = complex_fft.transform(team, True, 0.25), complex_fft.publisher(team)
    root_two = np.dtype(work.real).type(math.sqrt(2))

    @device_function
    def load_terms(k: int, items: Any, thread: int, row: Any, factors: complex) -> None:
        low = read(row, thread, k * threads)
        high = read(row, -thread if k or thread else -n, 2 * n - k * threads)
        value = complex_product(complex(low, high), rotate(k, thread))
        items[k] = value if k or thread else complex(low * factors.imag, high * root_two)

    @device_function
    def trade(k: int, items: Any, shared: Any, thread: int) -> None:
        items[k] = complex(items[k].real, shared_item(shared, n - k * threads - thread).imag)

    trade_all = unrolled(team.held, trade)

    @device_function
    def compute(items: Any, shared: Any, thread: int, _: Any) -> None:
        publish(items, shared, thread)
        trade_all((items, shared, thread))
        ifft(items, shared, thread)
        publish(items, shared, thread)  # Stores straight from the items are a quarter slower.

    @device_function
    def store_samples(k: int, _: Any, shared: Any, thread: int, row: Any, factors: complex) -> None:
        near = (thread >> 1) + k * (threads >> 1)
        value = shared_item(shared, n - 1 - near if thread & 1 else near)
        p, q = value.real, -value.imag if thread & 1 else value.imag
        pair = complex(p + q, q - p if is_sine else p - q)
        write(row, thread, k * threads, scaled(pair, factors.real))

    return Parts(load_terms, compute, store_samples)


RECIPES: dict[str, Callable[[Work], Parts]] = {
    "dct2": _type_2,
    "dst2": _type_2,
    "dct3": _type_3,
    "dst3": _type_3,
}
