"""What a team does with one row, in three parts from which ``kernel`` makes the whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbagpu.core.layout import real_dtype
from numbagpu.fft.block import complex_fft, real_fft, rows
from numbagpu.fft.block.complex_fft import Team
from numbagpu.fft.block.rows import scaled
from numbagpu.fft.block.values import shared_item
from numbagpu.jit.intrinsics.conversions import complex_product
from numbagpu.jit.intrinsics.unrolling import unrolled
from numbagpu.jit.language import device_function


class Work(NamedTuple):
    """What a kernel is compiled for. ``is_whole`` is for the rows of both source and target."""

    name: str
    team: Team
    is_whole: bool
    has_real_response: bool = False
    is_strided: bool = False

    @property
    def real(self) -> str:
        return real_dtype(np.dtype(self.team.dtype)).name


class Parts(NamedTuple):
    """Device functions. ``factors`` is a complex scalar: the result's factor, and for a cosine
    transform the further one of its constant term."""

    load: Any  # (k, items, thread, row, factors)
    compute: Any  # (items, shared, thread, the response's row)
    store: Any  # (k, items, shared, thread, row, factors)


def _loader(team: Team, read: Any) -> Any:
    threads = team.threads

    @device_function
    def load(k: int, items: Any, thread: int, row: Any, _: complex) -> None:
        items[k] = read(row, thread, k * threads)

    return load


def _storer(team: Team, write: Any) -> Any:
    threads = team.threads

    @device_function
    def store(k: int, items: Any, _: Any, thread: int, row: Any, factors: complex) -> None:
        write(row, thread, k * threads, scaled(items[k], factors.real))

    return store


def without_response(function: Any) -> Any:
    return device_function(lambda items, shared, thread, _: function(items, shared, thread))


def complex_ends(work: Work, compute: Any) -> Parts:
    team, form = work.team, (work.team.dtype, work.is_whole, work.is_strided)
    return Parts(_loader(team, rows.reader(*form)), compute, _storer(team, rows.writer(*form)))


def _real_ends(work: Work, compute: Any) -> Parts:
    team, form = work.team, (work.team.dtype, work.is_whole)
    return Parts(
        _loader(team, rows.pair_reader(*form)), compute, _storer(team, rows.pair_writer(*form))
    )


def _fft(work: Work) -> Parts:
    return complex_ends(
        work, without_response(complex_fft.transform(work.team, work.name == "ifft"))
    )


def _rfft(work: Work) -> Parts:
    """The factor is to be half of what is wanted."""
    n, threads = work.team.n, work.team.threads
    write = rows.writer(work.team.dtype, work.is_whole)

    @device_function
    def store_bin(k: int, items: Any, _: Any, thread: int, row: Any, factors: complex) -> None:
        value = scaled(items[k], factors.real)
        if k or thread:
            write(row, thread, k * threads, value)
        else:
            write(row, 0, 0, value.real)
            write(row, 0, n, value.imag)

    return _real_ends(work, without_response(real_fft.doubled_rfft(work.team)))._replace(
        store=store_bin
    )


def _irfft(work: Work) -> Parts:
    n, threads = work.team.n, work.team.threads
    read = rows.reader(work.team.dtype, work.is_whole)

    @device_function
    def load_bin(k: int, items: Any, thread: int, row: Any, _: complex) -> None:
        value = read(row, thread, k * threads)
        items[k] = value if k or thread else complex(value.real, read(row, 0, n).real)

    return _real_ends(work, without_response(real_fft.irfft(work.team)))._replace(load=load_bin)


def _response_reader(work: Work) -> Any:
    if not work.has_real_response:
        return rows.reader(work.team.dtype, True)
    read, zero = rows.reader(work.real, True), np.dtype(work.real).type(0)
    return device_function(lambda row, own, offset: complex(read(row, own, offset), zero))


def _filter(work: Work) -> Parts:
    team, threads = work.team, work.team.threads
    fft, ifft = complex_fft.transform(team, False), complex_fft.transform(team, True)
    read = rows.reader(work.real if work.has_real_response else team.dtype, True, work.is_strided)
    product = scaled if work.has_real_response else complex_product

    @device_function
    def weigh(k: int, items: Any, thread: int, response: Any) -> None:
        items[k] = product(items[k], read(response, thread, k * threads))

    weigh_all = unrolled(team.held, weigh)

    @device_function
    def filter_items(items: Any, shared: Any, thread: int, response: Any) -> None:
        fft(items, shared, thread)
        weigh_all((items, thread, response))
        ifft(items, shared, thread)

    return complex_ends(work, filter_items)


@device_function
def _weighed_pair(own: complex, mirror: complex, low: complex, high: complex, w: complex) -> Any:
    """Parts the halves' spectra, multiplies bins m and n - m, and joins them again, all at once."""
    total = complex(low.real + high.real, low.imag - high.imag)
    turned_difference = complex(-low.imag - high.imag, low.real - high.real)
    blend = complex(
        w.real * mirror.real + w.imag * own.imag, -w.real * mirror.imag - w.imag * own.real
    )
    return complex_product(total, own) + complex_product(turned_difference, blend)


def _real_filter(work: Work) -> Parts:
    team, n, threads = work.team, work.team.n, work.team.threads
    fft, ifft = complex_fft.transform(team, False), complex_fft.transform(team, True)
    publish, read = complex_fft.publisher(team), _response_reader(work)
    (of_thread, of_item), zero = complex_fft.rotations(team, 2 * n), np.dtype(work.real).type(0)

    @device_function
    def weigh(k: int, items: Any, shared: Any, thread: int, response: Any, start: complex) -> None:
        low, high = read(response, thread, k * threads), read(response, -thread, n - k * threads)
        if not k and not thread:  # The inverse ignores these bins' imaginary parts.
            low, high = complex(low.real, zero), complex(high.real, zero)
        w = complex_product(start, of_item(k))
        items[k] = _weighed_pair(
            items[k], shared_item(shared, n - k * threads - thread), low, high, w
        )

    weigh_all = unrolled(team.held, weigh)

    @device_function
    def filter_items(items: Any, shared: Any, thread: int, response: Any) -> None:
        fft(items, shared, thread)
        publish(items, shared, thread)
        weigh_all((items, shared, thread, response, of_thread(thread)))
        ifft(items, shared, thread)

    return _real_ends(work, filter_items)


RECIPES: dict[str, Callable[[Work], Parts]] = {
    "fft": _fft,
    "ifft": _fft,
    "rfft": _rfft,
    "irfft": _irfft,
    "filter": _filter,
    "real filter": _real_filter,
}
