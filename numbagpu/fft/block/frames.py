"""The kernel that takes a signal's overlapping frames to their spectra, and never stores a frame.

A thread group loads a frame, removes its trend, applies the window and transforms it. For a mean it
takes several frames in turn, and keeps the sums of their powers in registers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from numbagpu.core.layout import View, real_dtype
from numbagpu.fft.block import launches, planner, rows
from numbagpu.fft.block.access import Bounds, Framing, LongAxis, Output, Row, clamped, is_whole
from numbagpu.fft.block.launches import Batch, Operands, Start
from numbagpu.fft.block.operations import half_spectrum, places_of, samples_of, times
from numbagpu.fft.block.stockham.exchanges import Index
from numbagpu.fft.block.stockham.groups import ThreadGroup
from numbagpu.fft.block.stockham.member import Condition, Items, Member, sum_of
from numbagpu.fft.rules import complex_dtype
from numbagpu.jit import symbolic
from numbagpu.jit.symbolic import PARTS, Complex, Item, Value, Variable, select
from numbagpu.ops.engine.positions import Divisor, Words
from numbagpu.ops.steps import add_copy, add_sum, dense_copy
from numbagpu.runtime.dispatch.programs import Builder, Overlap

_MOST_IN_TURN = 64  # More would let the rounding errors of a running sum grow.
_THREADS_TO_FILL = 4096  # For each multiprocessor: a few waves, so that the last matters little.


class Frames(NamedTuple):
    """Samples outside a row are zeros, and ``start`` may be negative.

    ``detrend`` is None, "constant" or "linear". ``result`` is "spectrum", "magnitude", "power" or
    "mean power", and ``factor`` multiplies it. ``doubles`` is for the bins of a one-sided result
    that have a mirror image.
    """

    count: int  # type: ignore[assignment]
    hop: int
    start: int
    nfft: int
    detrend: str | None
    result: str
    factor: float
    doubles: bool


class Variant(NamedTuple):
    """``length`` is the window's."""

    group: ThreadGroup
    operands: Operands
    length: int
    is_real: bool
    detrend: str | None
    result: str
    doubles: bool


def add_frames(
    builder: Builder, signals: Sequence[View], window: View, target: View, frames: Frames
) -> bool:
    """Adds nothing, and returns False, if the length does not suit a thread block.

    There is one signal, or two of one shape for the cross spectrum conj(X) Y. Real ones give the
    one-sided bins. The window is real. The target, which is not empty, is (..., count, bins), or
    for the mean (..., bins), and has the precision of the arithmetic.
    """
    work, is_real = complex_dtype(target.dtype), all(x.dtype.kind != "c" for x in signals)
    sample, is_mean = real_dtype(work) if is_real else work, frames.result == "mean power"
    shape, last = signals[0].shape[:-1], len(signals[0].shape) - 1
    total = int(np.prod(shape)) * frames.count
    group = rows.group_for(frames.nfft, sample, builder.device)
    if not group or not planner.is_worth_compiling(
        [frames.nfft], total * frames.nfft * sample.itemsize
    ):
        return False
    signals = [
        rows.readable(
            builder,
            x,
            sample if x.dtype.kind == "c" else real_dtype(work),
            builder.overlap(x, target) is not Overlap.NONE,
        )
        for x in signals
    ]
    is_ready = (
        window.dtype == real_dtype(work) and rows.has_rows(window) and is_whole(window, 0, 0, True)
    )
    if not is_ready or builder.overlap(window, target) is not Overlap.NONE:
        window = dense_copy(builder, window, real_dtype(work))

    wanted = total * group.threads // (_THREADS_TO_FILL * builder.device.multiprocessors)
    in_turn = min(max(wanted, 1), _MOST_IN_TURN, frames.count) if is_mean else 1
    runs, written = -(-frames.count // in_turn), target
    if is_mean or not rows.has_rows(target):
        written = builder.temporary((*shape, runs, target.shape[-1]), target.dtype)
    starts = written._replace(shape=written.shape[:-1], strides=written.strides[:-1])
    batch = Batch(
        [*signals, window.broadcast_to((*shape, *window.shape)), starts],
        range(last),
        frames.count + in_turn,
    )
    variant = Variant(
        group, batch.operands, window.size, is_real, frames.detrend, frames.result, frames.doubles
    )
    groups, framing = rows.groups_in_block(group), Framing(frames.hop, frames.start, 0, window.size)
    registers = launches.registers("rfft", group, True)
    registers += group.per_thread * group.itemsize // 8 * (is_mean + 3 * (len(signals) - 1))
    shared_bytes = groups * group.shared_items * group.itemsize
    kernel = launches.kernel_for(
        over_frames,
        lambda _: (variant,),
        groups * group.threads,
        registers,
        shared_bytes,
        builder.device,
    )
    count, factor = batch.count * runs, frames.factor / (frames.count if is_mean else 1)
    factor /= (4 if "power" in frames.result else 2) ** group.is_paired
    words = (count, frames.count, in_turn, written.strides[-2], *batch.divisor(runs))
    words += (signals[0].shape[-1], 1, *framing)  # In items, since two signals' dtypes may differ.
    builder.steps.append(batch.launch(kernel, -(-count // groups), factor, work.name, words))
    if is_mean:
        add_sum(builder, written.permute((*range(last), last + 1, last)), target)
    else:
        add_copy(builder, written, target)
    return True


def over_frames(variant: Variant) -> Callable[..., None]:
    group, dtypes = variant.group, variant.operands.dtypes

    def block_fft_frames(words: Words) -> None:
        start = Start(variant.operands, group.dtype, words)
        frame, (member, own) = start.frame, rows.member_of_block(group)
        count, frames, in_turn, stride = (
            frame.word(),
            frame.word(),
            frame.word(),
            frame.word("int64"),
        )
        number = start.block * rows.groups_in_block(group) + own.to(frame.index)
        row, run = Divisor(frame).divide(clamped(number, count))
        (*signals, window, target), axis = start.locate(row), LongAxis(frame)

        def results_of(segment: Item) -> list[Value]:
            first, bounds = axis.segment(segment)
            sources = [
                Row(address + first * symbolic.item_bytes(dtype), dtype, group.dtype, bounds)
                for address, dtype in zip(signals, dtypes, strict=False)
            ]
            return _results(variant, member, sources, window)

        places = places_of(member, variant.is_real)
        if variant.result == "mean power":
            zero = symbolic.constant(0, PARTS[group.dtype] if len(signals) == 1 else group.dtype)
            values = _summed(results_of, [zero] * len(places), run * in_turn, in_turn, frames)
        else:
            values = results_of(run)
        outputs = _weighted(variant, places, values, start.factors.real)
        with symbolic.only_if(number < count):
            Row(target + run.to("int64") * stride, dtypes[-1], group.dtype).write_all(outputs)

    return symbolic.kernel_of(block_fft_frames)


def _summed(
    results_of: Callable[[Item], list[Value]],
    zeros: list[Value],
    first: Item,
    turns: Item,
    frames: Item,
) -> list[Value]:
    """Every group takes as many turns, since they share barriers."""
    turn, totals = Variable(first.like(0)), [*map(Variable, zeros)]
    with symbolic.loop_while(lambda: turn.value < turns):
        number = first + turn.value
        values = results_of(clamped(number, frames))
        with symbolic.only_if(number < frames):
            for total, value in zip(totals, values, strict=True):
                total.value += value
        turn.value += 1
    return [total.value for total in totals]


def _results(variant: Variant, member: Member, sources: list[Row], window: Item) -> list[Value]:
    """One frame's values, from bins that are doubled if its samples are paired."""
    spectra = []
    for source in sources:
        items = _detrended(variant, member, samples_of(member, source))
        items = _windowed(variant, member, items, window)
        if variant.is_real:
            spectra.append([each.value for each in half_spectrum(member, items)[0]])
        else:
            spectra.append(member.fft(items))
    if variant.result == "spectrum":
        return spectra[0]
    if variant.result == "magnitude":
        return [symbolic.libdevice("hypot", x.real, x.imag) for x in spectra[0]]
    if len(spectra) == 1:
        return [x.real * x.real + x.imag * x.imag for x in spectra[0]]
    return [x.conjugate() * y for x, y in zip(*spectra, strict=True)]


def _detrended(variant: Variant, member: Member, items: Items) -> Items:
    """The least-squares line, about the middle of the window. Padding is left to the window."""
    if variant.detrend is None:
        return items
    group, length = member.group, variant.length
    counted = [
        x if has is None else select(has, x, 0) for x, has in zip(items, member.exists, strict=True)
    ]

    def total(values: Items) -> Complex:
        found = member.total(sum_of(values))
        return (
            Complex(found.real + found.imag, found.real + found.imag) if group.is_paired else found
        )

    mean = total(counted).scaled(1 / length)
    items = [item - mean for item in items]
    if variant.detrend == "constant" or length == 1:
        return items
    own = (member.thread << group.is_paired).to(PARTS[group.dtype]) - (length - 1) / 2
    offsets = [own + (index.offset << group.is_paired) for index in member.indices]
    places = [Complex(x, x + 1 if group.is_paired else x) for x in offsets]
    # About the mean, so that a large one does not drown the slope. Padding must not count then.
    half = (length - 1) / 2
    centred = [
        Complex(select(at.real <= half, x.real, 0), select(at.imag <= half, x.imag, 0))
        if length < group.samples or has is not None
        else x
        for x, at, has in zip(items, places, member.exists, strict=True)
    ]
    slope = total([*map(_by_parts, centred, places)]).scaled(12 / (length * (length**2 - 1)))
    return [item - _by_parts(slope, at) for item, at in zip(items, places, strict=True)]


def _by_parts(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real, a.imag * b.imag)


def _windowed(variant: Variant, member: Member, items: Items, address: Item) -> Items:
    group, bounds = member.group, None
    if variant.length < group.samples:
        bounds = Bounds(*(symbolic.constant(n, "int32") for n in (0, variant.length)))
    window = Row(address, PARTS[group.dtype], group.dtype, bounds)
    weights = window.read_all(member.indices, group.n, group.is_paired)
    return [*map(_by_parts if group.is_paired else times, items, weights)]


def _weighted(
    variant: Variant, places: list[tuple[Index, Condition]], values: list[Value], factor: Item
) -> list[Output]:
    """Only the first bin, and the last of an even length, have no mirror image."""
    doubled, outputs = factor * 2 if variant.doubles and variant.is_real else factor, []
    for (index, exists), value in zip(places, values, strict=True):
        if isinstance(index.own, int):
            own = factor
        else:
            own = doubled if index.offset else select(index.own == 0, factor, doubled)
        outputs.append(Output(index, times(value, own), exists))
    return outputs
