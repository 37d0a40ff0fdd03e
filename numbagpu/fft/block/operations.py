"""What a thread group does with one row: the Fourier transforms, and the filters.

A real signal of even length is transformed as half as many complex items, each a pair of samples.
One of odd length is transformed as it is, with no imaginary parts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from numbagpu.fft.block.access import Output, Row
from numbagpu.fft.block.stockham.exchanges import Index
from numbagpu.fft.block.stockham.member import Condition, Items, Member, SharedRow
from numbagpu.jit.symbolic import Complex, Item, Value, select

Source = Row | SharedRow


class Work(NamedTuple):
    """``factors`` is a complex scalar, whose real part multiplies the result. An operation may give
    the imaginary part a meaning of its own."""

    member: Member
    source: Source
    response: Row | None
    factors: Complex


Operation = Callable[[Work], list[Output]]


def samples_of(member: Member, source: Source) -> Items:
    """The thread's items of a signal."""
    group = member.group
    return [x.to(group.dtype) for x in source.read_all(member.indices, group.n, group.is_paired)]


def in_order(member: Member, values: list[Value]) -> list[Output]:
    return [*map(Output, member.indices, values, member.exists)]


def scaled(outputs: list[Output], factor: Item) -> list[Output]:
    return [each._replace(value=times(each.value, factor)) for each in outputs]


def times(a: Value, b: Value) -> Value:
    """A real factor keeps the parts apart, so that an infinity makes no NaN."""
    return a.scaled(b) if isinstance(a, Complex) and isinstance(b, Item) else a * b


def real_at_first(member: Member, item: Complex) -> Complex:
    """The inverse ignores the imaginary parts of the first bin and of a last one like it."""
    return Complex(item.real, select(member.thread == 0, 0, item.imag))


def by_halves(
    member: Member, index: Index, split: int, low: Index, high: Index
) -> tuple[Index, Item | bool]:
    """``low`` if the index is below ``split``, and else ``high``; and whether it is the former."""
    if index.offset >= split:
        return high, False
    if index.offset + member.group.threads <= split:
        return low, True
    is_low = index.value < split
    return Index(select(is_low, low.value, high.value)), is_low


def either(is_first: Item | bool, first: Value, second: Value) -> Value:
    return (
        select(is_first, first, second) if isinstance(is_first, Item) else (second, first)[is_first]
    )


def _whole_spectrum(member: Member, bins: Source) -> list[Value]:
    """From the half that a real signal of odd length has."""
    n, items = member.group.n, []
    for index in member.indices:
        place, is_low = by_halves(member, index, n // 2 + 1, index, index.back_from(n))
        item = bins.read(place)
        items.append(either(is_low, item, item.conjugate()) if isinstance(item, Complex) else item)
    return [real_at_first(member, items[0]), *items[1:]] if isinstance(items[0], Complex) else items


def _recombined(member: Member, items: Items, mirrors: Items, inverse: bool) -> Items:
    """(z + m*) + turn (z - m*), for item z and its mirror m. With a turn of -i w that parts the
    spectra of the even and the odd samples and joins them; i w* undoes it."""
    twiddles = member.twiddles(2 * member.group.n)
    return [
        (own + mirror.conjugate())
        + Complex(w.imag, w.real if inverse else -w.real) * (own - mirror.conjugate())
        for own, mirror, w in zip(items, mirrors, twiddles, strict=True)
    ]


def mirrors_of(member: Member, shared: SharedRow) -> Items:
    return [shared.read(index.back_from(member.group.n)) for index in member.indices]


def places_of(member: Member, is_real: bool) -> list[tuple[Index, Condition]]:
    """The bins that a thread gets of a spectrum, which for a real signal is the half."""
    (n, threads, *_), places = member.group, [*zip(member.indices, member.exists, strict=True)]
    if not is_real:
        return places
    if member.group.is_paired:
        return [*places, (Index(0, n), member.thread == 0)]
    return [
        (index, None if left >= threads else member.thread < left)
        for index in member.indices
        if (left := n // 2 + 1 - index.offset) > 0
    ]


def half_spectrum(member: Member, items: Items) -> tuple[list[Output], float]:
    """The bins of a real signal, and the factor that they still need."""
    items, factor = member.fft(items), 1.0
    if member.group.is_paired:
        last = ((items[0].real - items[0].imag) * 2).to(member.group.dtype)
        mirrors = mirrors_of(member, member.share(items))
        items, factor = [*_recombined(member, items, mirrors, False), last], 0.5
    places = places_of(member, True)
    return [Output(at, x, exists) for (at, exists), x in zip(places, items, strict=False)], factor


def real_signal(member: Member, bins: Source) -> list[Value]:
    """The inverse of ``half_spectrum``, times the length: pairs of samples, or single ones."""
    group = member.group
    if not group.is_paired:
        items = [x.to(group.dtype) for x in _whole_spectrum(member, bins)]
        return [item.real for item in member.fft(items, inverse=True)]
    items = [x.to(group.dtype) for x in bins.read_all(member.indices, group.n, False)]
    if isinstance(bins, Row):
        bins = member.share(items, bins.read(Index(0, group.n)).to(group.dtype))
    mirrors = mirrors_of(member, bins)
    items[0], mirrors[0] = real_at_first(member, items[0]), real_at_first(member, mirrors[0])
    return member.fft(_recombined(member, items, mirrors, True), inverse=True)


def _fft(work: Work, inverse: bool = False) -> list[Output]:
    member, source, _, factors = work
    return scaled(in_order(member, member.fft(samples_of(member, source), inverse)), factors.real)


def _fft_or_inverse(work: Work) -> list[Output]:
    """The imaginary part of ``factors`` is -1 for the inverse, or else 1. Conjugating both ends
    inverts the transform, which spares a first call the compilation of another kernel."""
    member, source, _, factors = work
    items = [Complex(x.real, x.imag * factors.imag) for x in samples_of(member, source)]
    real, imag = factors.real, factors.real * factors.imag
    return in_order(member, [Complex(x.real * real, x.imag * imag) for x in member.fft(items)])


def _rfft(work: Work) -> list[Output]:
    bins, factor = half_spectrum(work.member, samples_of(work.member, work.source))
    return scaled(bins, work.factors.real * factor)


def _irfft(work: Work) -> list[Output]:
    return scaled(in_order(work.member, real_signal(work.member, work.source)), work.factors.real)


def filtered(member: Member, items: Items, response: Row) -> Items:
    spectrum = zip(member.fft(items), member.indices, strict=True)
    return member.fft([times(item, response.read(index)) for item, index in spectrum], inverse=True)


def _filter(work: Work) -> list[Output]:
    member, source, response, factors = work
    assert response
    items = filtered(member, samples_of(member, source), response)
    return scaled(in_order(member, items), factors.real)


def _twiddled_filter(work: Work) -> list[Output]:
    """For a row of ``four_step``, whose twiddles follow the bins of its response."""
    member, source, response, factors = work
    assert response
    n, threads, *_ = member.group

    def twiddles() -> Items:
        own = response.read(Index(member.thread, n))
        return [own * response.read(Index(0, n + threads + k)) for k in range(len(member.indices))]

    items = [x * w for x, w in zip(samples_of(member, source), twiddles(), strict=True)]
    # Reading them again spares the registers that would hold them through both transforms.
    results = zip(filtered(member, items, response), twiddles(), strict=True)
    return scaled(in_order(member, [x * w.conjugate() for x, w in results]), factors.real)


def _filtered_item(
    own: Complex, mirror: Complex, low: Complex, high: Complex, w: Complex
) -> Complex:
    """All that lies between a real filter's two complex FFTs, for item ``m``: the real FFT's last
    step, the product with the response's bins ``m`` and ``n - m``, and the inverse's first step."""
    total = low + high.conjugate()
    turned_difference = Complex(-low.imag - high.imag, low.real - high.real)
    blend = Complex(
        w.real * mirror.real + w.imag * own.imag, -w.real * mirror.imag - w.imag * own.real
    )
    return total * own + turned_difference * blend


def _real_filter(work: Work) -> list[Output]:
    member, source, response, factors = work
    assert response
    group, items = member.group, member.fft(samples_of(member, source))
    if not group.is_paired:
        items = member.fft([*map(times, items, _whole_spectrum(member, response))], inverse=True)
        return scaled(in_order(member, [item.real for item in items]), factors.real)
    shared, twiddles = member.share(items), member.twiddles(2 * group.n, may_tabulate=False)
    for k, (index, w) in enumerate(zip(member.indices, twiddles, strict=True)):
        mirror = index.back_from(group.n)
        low, high = (response.read(place).to(group.dtype) for place in (index, mirror))
        if not k:
            low, high = real_at_first(member, low), real_at_first(member, high)
        items[k] = _filtered_item(items[k], shared.read(mirror), low, high, w)
    return scaled(in_order(member, member.fft(items, inverse=True)), factors.real)


OPERATIONS: dict[str, Operation] = {
    "fft": _fft,
    "ifft": lambda work: _fft(work, inverse=True),
    "fft or inverse": _fft_or_inverse,
    "rfft": _rfft,
    "irfft": _irfft,
    "filter": _filter,
    "twiddled filter": _twiddled_filter,
    "real filter": _real_filter,
}
