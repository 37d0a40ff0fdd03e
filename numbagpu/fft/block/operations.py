"""What a thread group does with one row: the Fourier transforms, and the filters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbagpu.core.layout import real_dtype
from numbagpu.fft.block import access, complex_fft, real_fft
from numbagpu.fft.block.access import scaled
from numbagpu.fft.block.complex_fft import ThreadGroup
from numbagpu.jit.intrinsics.conversions import complex_product
from numbagpu.jit.intrinsics.items import shared_item
from numbagpu.jit.language import device_function, types


class Variant(NamedTuple):
    """What a kernel is compiled for. ``is_whole`` is for the rows of both source and target."""

    operation: str
    group: ThreadGroup
    is_whole: bool
    has_real_response: bool = False
    is_strided: bool = False

    @property
    def real(self) -> str:
        return real_dtype(np.dtype(self.group.dtype)).name

    @property
    def response_dtype(self) -> str:
        return self.real if self.has_real_response else self.group.dtype


class Operation(NamedTuple):
    """Device functions, which a kernel calls in turn. ``factors`` is a complex scalar, whose real
    part multiplies the result. An operation may give the imaginary part a meaning of its own."""

    load: Any  # ((items, thread, row, factors))
    compute: Any  # (items, shared, thread, the response's row)
    store: Any  # ((items, shared, thread, row, factors))


def without_response(function: Any) -> Any:
    return device_function(lambda items, shared, thread, _: function(items, shared, thread))


def in_order(variant: Variant, compute: Any, is_real: bool = False) -> Operation:
    """``compute``, between a plain load and store of complex items or of pairs of reals."""
    group, threads = variant.group, variant.group.threads
    form = group.dtype, variant.is_whole
    if is_real:
        read, write = access.pair_reader(*form), access.pair_writer(*form)
    else:
        read, write = (make(*form, variant.is_strided) for make in (access.reader, access.writer))

    @group.for_each_item
    def load(k: int, items: Any, thread: int, row: Any, _: complex) -> None:
        items[k] = read(row, thread, k * threads)

    @group.for_each_item
    def store(k: int, items: Any, _: Any, thread: int, row: Any, factors: complex) -> None:
        write(row, thread, k * threads, scaled(items[k], factors.real))

    return Operation(load, compute, store)


def _fft(variant: Variant) -> Operation:
    fft = complex_fft.transform(variant.group, variant.operation == "ifft")
    return in_order(variant, without_response(fft))


def _rfft(variant: Variant) -> Operation:
    """Its result is doubled, as that of ``real_fft`` is."""
    group, n, threads = variant.group, variant.group.n, variant.group.threads
    rfft, write = real_fft.transform(group, False), access.writer(group.dtype, variant.is_whole)

    @group.for_each_item
    def store_bins(k: int, items: Any, _: Any, thread: int, row: Any, factors: complex) -> None:
        value = scaled(items[k], factors.real)
        if k or thread:
            write(row, thread, k * threads, value)
        else:
            write(row, 0, 0, value.real)
            write(row, 0, n, value.imag)

    return in_order(variant, without_response(rfft), is_real=True)._replace(store=store_bins)


def _irfft(variant: Variant) -> Operation:
    group, n, threads = variant.group, variant.group.n, variant.group.threads
    irfft, read = real_fft.transform(group, True), access.reader(group.dtype, variant.is_whole)

    @group.for_each_item
    def load_bins(k: int, items: Any, thread: int, row: Any, _: complex) -> None:
        value = read(row, thread, k * threads)
        items[k] = value if k or thread else complex(value.real, read(row, 0, n).real)

    return in_order(variant, without_response(irfft), is_real=True)._replace(load=load_bins)


def _filter(variant: Variant) -> Operation:
    group, threads = variant.group, variant.group.threads
    fft, ifft = complex_fft.transform(group, False), complex_fft.transform(group, True)
    read = access.reader(variant.response_dtype, True, variant.is_strided)
    product = scaled if variant.has_real_response else complex_product

    @group.for_each_item
    def multiply(k: int, items: Any, thread: int, response: Any) -> None:
        items[k] = product(items[k], read(response, thread, k * threads))

    @device_function
    def filter_items(items: Any, shared: Any, thread: int, response: Any) -> None:
        fft(items, shared, thread)
        multiply((items, thread, response))
        ifft(items, shared, thread)

    return in_order(variant, filter_items)


@device_function
def _filtered_item(own: complex, mirror: complex, low: complex, high: complex, w: complex) -> Any:
    """All that lies between a real filter's two complex FFTs, for item ``m``: the real FFT's last
    step, the product with the response's bins ``m`` and ``n - m``, and the inverse's first step."""
    total = complex(low.real + high.real, low.imag - high.imag)
    turned_difference = complex(-low.imag - high.imag, low.real - high.real)
    blend = complex(
        w.real * mirror.real + w.imag * own.imag, -w.real * mirror.imag - w.imag * own.real
    )
    return complex_product(total, own) + complex_product(turned_difference, blend)


def _real_filter(variant: Variant) -> Operation:
    group, n, threads = variant.group, variant.group.n, variant.group.threads
    fft, ifft = complex_fft.transform(group, False), complex_fft.transform(group, True)
    share, read = complex_fft.to_shared(group), access.reader(variant.response_dtype, True)
    of_thread, of_item = complex_fft.twiddle_factors(group, 2 * n)
    item, zero = getattr(types, group.dtype), np.dtype(variant.real).type(0)

    @group.for_each_item
    def multiply(k: int, items: Any, shared: Any, thread: int, response: Any, w0: complex) -> None:
        low = item(read(response, thread, k * threads))
        high = item(read(response, -thread, n - k * threads))
        if not k and not thread:  # The inverse ignores these bins' imaginary parts.
            low, high = complex(low.real, zero), complex(high.real, zero)
        w = complex_product(w0, of_item(k))
        own, mirror = items[k], shared_item(shared, n - k * threads - thread)
        items[k] = _filtered_item(own, mirror, low, high, w)

    @device_function
    def filter_items(items: Any, shared: Any, thread: int, response: Any) -> None:
        fft(items, shared, thread)
        share(items, shared, thread)
        multiply((items, shared, thread, response, of_thread(thread)))
        ifft(items, shared, thread)

    return in_order(variant, filter_items, is_real=True)


OPERATIONS: dict[str, Callable[[Variant], Operation]] = {
    "fft": _fft,
    "ifft": _fft,
    "rfft": _rfft,
    "irfft": _irfft,
    "filter": _filter,
    "real filter": _real_filter,
}
