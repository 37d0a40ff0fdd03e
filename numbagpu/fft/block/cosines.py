"""The operations for cosine and sine transforms of types 2 and 3, of ``N`` samples and terms.

A sine transform negates the odd samples and reverses the terms. The imaginary part of ``factors``
is a further factor for the constant term.
"""

from __future__ import annotations

import functools
import math

from numbagpu.fft.block.access import Output
from numbagpu.fft.block.operations import (
    Operation,
    Work,
    by_halves,
    either,
    half_spectrum,
    in_order,
    mirrors_of,
    scaled,
)
from numbagpu.fft.block.stockham.exchanges import Index
from numbagpu.fft.block.stockham.member import Member
from numbagpu.jit.symbolic import Complex, Item, select


def _term(member: Member, number: Index, is_sine: bool) -> Index:
    return number.back_from(member.group.samples - 1) if is_sine else number


def _sample(member: Member, index: Index, part: int) -> tuple[Index, Item | bool]:
    """Where an item's part lies in Makhoul's order, which has the even samples and then the odd ones
    backwards; and whether it is even."""
    group = member.group
    width, evens = 1 + group.is_paired, (group.samples + 1) // 2
    twice = index.scaled(2 * width).plus(2 * part)
    split = -((part - evens) // width)
    return by_halves(member, index, split, twice, twice.back_from(2 * group.samples - 1))


def _type_2(is_sine: bool, work: Work) -> list[Output]:
    """By Makhoul's real FFT. Bin ``m``, turned by a quarter sample, holds terms ``m`` and ``N - m``."""
    member, source, _, factors = work
    group, is_first = member.group, member.thread == 0

    def part_of(index: Index, part: int) -> Item:
        place, is_even = _sample(member, index, part)
        value = source.read(place)
        return either(is_even, value, -value) if is_sine else value  # type: ignore[no-any-return]

    items = [
        Complex(real, part_of(index, 1)) if group.is_paired else real.to(group.dtype)
        for index in member.indices
        for real in [part_of(index, 0)]
    ]
    bins, factor = half_spectrum(member, items)
    terms = []
    for (index, item, exists), w in zip(bins, member.twiddles(4 * group.samples), strict=False):
        turned, has_mirror = item * w, exists
        real = turned.real
        if not index.offset:
            real = select(is_first, item.real * factors.imag, real)
            has_mirror = ~is_first if exists is None else ~is_first & exists
        terms += [(index, real, exists), (index.back_from(group.samples), -turned.imag, has_mirror)]
    if group.is_paired:
        terms.append((bins[-1].index, bins[-1].value.real * math.sqrt(0.5), is_first))
    outputs = [Output(_term(member, number, is_sine), *rest) for number, *rest in terms]
    return scaled(outputs, factors.real * (2 * factor))


def _type_3(is_sine: bool, work: Work) -> list[Output]:
    """Terms ``m`` and ``N - m`` are turned together, which undoes the last step of type 2."""
    member, source, _, factors = work
    group, is_first = member.group, member.thread == 0
    twiddles = member.twiddles(-4 * group.samples, 1 - 1j if group.is_paired else 1)
    items = []
    for index, w in zip(member.indices, twiddles, strict=True):
        mirror = index.back_from(group.samples)
        if not index.offset:  # Term 0 has no mirror, and term N / 2 is its own.
            mirror = Index(select(is_first, group.samples // 2, mirror.value))
        low, high = (source.read(_term(member, at, is_sine)) for at in (index, mirror))
        item = Complex(low, high if group.is_paired else -high) * w
        if not index.offset:
            middle = high * math.sqrt(2) if group.is_paired else high.like(0)
            item = select(is_first, Complex(low * factors.imag, middle), item)
        items.append(item)
    finish = _paired_samples if group.is_paired else _single_samples
    return scaled(finish(member, items, is_sine), factors.real)


def _single_samples(member: Member, items: list[Complex], is_sine: bool) -> list[Output]:
    outputs = []
    for index, item, exists in in_order(member, member.fft(items, inverse=True)):
        place, is_even = _sample(member, index, 0)
        value = either(is_even, item.real, -item.real) if is_sine else item.real
        outputs.append(Output(place, value, exists))
    return outputs


def _paired_samples(member: Member, items: list[Complex], is_sine: bool) -> list[Output]:
    """By one complex FFT of ``n = N / 2`` items, with no real FFT's recombination.

    Item ``n - m`` takes the imaginary part of item ``m``. The inverse FFT at ``j + 1/4`` is then
    P + iQ, and samples ``4j`` and ``4j + 1`` are P + Q and P - Q. Past the end they come back
    mirrored, which gives the samples between.
    """
    mirrors = mirrors_of(member, member.share(items))
    items = [Complex(own.real, mirror.imag) for own, mirror in zip(items, mirrors, strict=True)]
    # Stores straight from the items are a quarter slower.
    shared, pairs = member.share(member.fft(items, inverse=True, shift=0.25)), []
    for own, offset in member.indices:
        number = own + offset % 2
        near, is_odd = Index(number >> 1, offset // 2), number & 1 != 0
        far = near.back_from(member.group.n - 1)
        value = shared.read(Index(select(is_odd, far.value, near.value)))
        p, q = value.real, select(is_odd, -value.imag, value.imag)
        pairs.append(Complex(p + q, q - p if is_sine else p - q))
    return in_order(member, pairs)


OPERATIONS: dict[str, Operation] = {
    f"{kind}{type}": functools.partial(operation, kind == "dst")
    for kind in ("dct", "dst")
    for type, operation in ((2, _type_2), (3, _type_3))
}
