"""HTJ2K decoding from host bytes to finished pixels, beside nvImageCodec and OpenJPH."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import imagecodecs

import numbagpu as ng
from bench.cases.support import htj2k_streams
from bench.cases.support.decoding_rows import (
    ALONE,
    ROUNDS,
    Peer,
    beside_nvidia,
    checked_calls,
    decode_one,
    on_the_cpu,
    singly,
    size,
)
from bench.cases.support.htj2k_streams import Stream
from bench.harness import wall_time
from bench.harness.rows import OURS, Row, Target, ratio_at_most
from numbagpu import htj2k

OPENJPH = Peer("OpenJPH", imagecodecs.htj2k_decode, 0.5)
BASELINE = "our baseline"

SLICES = 512
FRAMES = 32


def rows() -> Iterator[Row]:
    many = htj2k_streams.slices(10 * SLICES)
    slices, lossless = many[:SLICES], htj2k_streams.frames(FRAMES)
    lossy = htj2k_streams.frames(FRAMES, lossy=True)
    for decode in (htj2k.decode_batch, htj2k.decode_stack):
        yield beside_nvidia(f"{SLICES} CT slices, {decode.__name__}", decode, [slices], 4)
    kinds = {
        f"lossless, {size(lossless)}": lossless,
        f"lossy, {size(lossy)}": lossy,
    }
    for kind, frames in kinds.items():
        yield beside_nvidia(f"{FRAMES} 4K frames, {kind}", htj2k.decode_batch, [frames], 1.5)
    for kind, frames in kinds.items():
        yield beside_nvidia(f"one 4K frame, {kind}", decode_one, singly(frames), 1.5)
    yield beside_nvidia(f"one CT slice, {size(slices)}", decode_one, singly(slices), 1)
    yield _tiled(lossless)
    yield on_the_cpu("one CT slice", slices[:ALONE], OPENJPH, 1, ROUNDS)
    for kind, frames in kinds.items():
        yield on_the_cpu(f"one 4K frame, {kind}", frames[:1], OPENJPH, 1, 3)
    yield from _ten_times(slices, many)


def _tiled(untiled: Sequence[Stream]) -> Row:
    label = "one 4K frame, lossless, in 256 x 256 tiles"
    tiled = htj2k_streams.frames(ALONE, htj2k_streams.ht(tile=(256, 256)))
    contenders = {
        OURS: checked_calls(label, decode_one, singly(tiled)),
        BASELINE: checked_calls(label, decode_one, singly(untiled)),
    }
    note = "The baseline is the same picture in one tile."
    times = wall_time.medians(contenders, ROUNDS)
    return Row(label, times, [ratio_at_most(1.3, BASELINE)], note=note)


def _ten_times(few: Sequence[Stream], many: Sequence[Stream]) -> Iterator[Row]:
    label, note = f"{len(many):,} CT slices", f"The baseline is {len(few)} slices."
    targets: list[Target] = [ratio_at_most(10, BASELINE)]
    contenders = {
        name: checked_calls(label, htj2k.decode_stack, [streams])
        for name, streams in ((OURS, many), (BASELINE, few))
    }
    yield Row(f"{label}, decode_stack", wall_time.medians(contenders, 5), targets, note=note)
    peaks = {name: _peak_bytes(call) for name, (call,) in contenders.items()}
    yield Row(f"{label}, peak device memory", peaks, targets, unit="bytes", note=note)


def _peak_bytes(call: Callable[[], Any]) -> float:
    ng.memory.trim()
    ng.memory.reset_peak()
    before = ng.memory.stats().peak
    call()
    return ng.memory.stats().peak - before
