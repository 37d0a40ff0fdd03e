"""HTJ2K decoding from host bytes to finished pixels, beside nvImageCodec and OpenJPH."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import imagecodecs

import numbagpu as ng
from bench.cases.support import htj2k_streams, nvimagecodec
from bench.cases.support.htj2k_streams import Stream, require_pixels
from bench.harness import wall_time
from bench.harness.rows import OURS, Row, Target, ratio_at_most, speed_at_least
from numbagpu import htj2k

NVIDIA = "nvImageCodec"
OPENJPH = "OpenJPH"
BASELINE = "our baseline"

SLICES = 512
FRAMES = 32
ALONE = 4  # How many distinct images take turns in a row for one image.
ROUNDS = 9

Decode = Callable[[list[bytes]], Any]


def rows() -> Iterator[Row]:
    many = htj2k_streams.slices(10 * SLICES)
    slices, lossless = many[:SLICES], htj2k_streams.frames(FRAMES)
    lossy = htj2k_streams.frames(FRAMES, lossy=True)
    for decode in (htj2k.decode_batch, htj2k.decode_stack):
        yield _beside_nvidia(f"{SLICES} CT slices, {decode.__name__}", decode, [slices], 4)
    kinds = {
        f"lossless, {_size(lossless)}": lossless,
        f"lossy, {_size(lossy)}": lossy,
    }
    for kind, frames in kinds.items():
        yield _beside_nvidia(f"{FRAMES} 4K frames, {kind}", htj2k.decode_batch, [frames], 1.5)
    for kind, frames in kinds.items():
        yield _beside_nvidia(f"one 4K frame, {kind}", _decode_one, _singly(frames), 1.5)
    yield _beside_nvidia(f"one CT slice, {_size(slices)}", _decode_one, _singly(slices), 1)
    yield _tiled(lossless)
    yield _on_one_thread("one CT slice", slices[:ALONE], ROUNDS)
    for kind, frames in kinds.items():
        yield _on_one_thread(f"one 4K frame, {kind}", frames[:1], 3)
    yield from _ten_times(slices, many)


def _beside_nvidia(
    label: str, decode: Decode, batches: Sequence[Sequence[Stream]], speed: float
) -> Row:
    contenders = {OURS: _checked_calls(label, decode, batches)}
    note = htj2k_streams.origin()
    try:
        contenders[NVIDIA] = nvimagecodec.best_calls(batches)
    except Exception as error:  # Our own time is worth having without the peer's.
        note = f"{NVIDIA} is left out, so the target is not judged: {error!r}. {note}".strip()
    targets = [speed_at_least(speed, NVIDIA)] if NVIDIA in contenders else []
    return Row(label, wall_time.medians(contenders, ROUNDS), targets, note=note)


def _tiled(untiled: Sequence[Stream]) -> Row:
    label = "one 4K frame, lossless, in 256 x 256 tiles"
    tiled = htj2k_streams.frames(ALONE, tile=(256, 256))
    contenders = {
        OURS: _checked_calls(label, _decode_one, _singly(tiled)),
        BASELINE: _checked_calls(label, _decode_one, _singly(untiled)),
    }
    note = "The baseline is the same picture in one tile."
    times = wall_time.medians(contenders, ROUNDS)
    return Row(label, times, [ratio_at_most(1.3, BASELINE)], note=note)


def _on_one_thread(work: str, streams: Sequence[Stream], rounds: int) -> Row:
    label, decode = f"CPU, one thread: {work}", functools.partial(htj2k.decode, device="cpu")
    sources = [stream.encoded for stream in streams]
    threads = htj2k.set_threads(1)
    try:
        require_pixels(f"{label}, {OURS}", [decode(source) for source in sources], streams)
        if not streams[0].lossy:  # Otherwise it is the reference.
            theirs = [imagecodecs.htj2k_decode(source) for source in sources]
            require_pixels(f"{label}, {OPENJPH}", theirs, streams)
        contenders = {
            name: [functools.partial(function, source) for source in sources]
            for name, function in ((OURS, decode), (OPENJPH, imagecodecs.htj2k_decode))
        }
        return Row(label, wall_time.medians(contenders, rounds), [speed_at_least(0.5, OPENJPH)])
    finally:
        htj2k.set_threads(threads)


def _ten_times(few: Sequence[Stream], many: Sequence[Stream]) -> Iterator[Row]:
    label, note = f"{len(many):,} CT slices", f"The baseline is {len(few)} slices."
    targets: list[Target] = [ratio_at_most(10, BASELINE)]
    contenders = {
        name: _checked_calls(label, htj2k.decode_stack, [streams])
        for name, streams in ((OURS, many), (BASELINE, few))
    }
    yield Row(f"{label}, decode_stack", wall_time.medians(contenders, 5), targets, note=note)
    peaks = {name: _peak_bytes(call) for name, (call,) in contenders.items()}
    yield Row(f"{label}, peak device memory", peaks, targets, unit="bytes", note=note)


def _checked_calls(
    label: str, decode: Decode, batches: Sequence[Sequence[Stream]]
) -> wall_time.Calls:
    calls = []
    for batch in batches:
        call = functools.partial(decode, [stream.encoded for stream in batch])
        require_pixels(f"{label}, {OURS}", _take(call()), batch)
        calls.append(call)
    return calls


def _take(result: Any) -> Any:
    """Copies pixels to the host and erases them, so that a later call finds no answer."""
    if isinstance(result, list):
        return [_take(image) for image in result]
    pixels = ng.to_host(result)
    ng.fill(result, 0)
    return pixels


def _peak_bytes(call: Callable[[], Any]) -> float:
    ng.memory.trim()
    ng.memory.reset_peak()
    before = ng.memory.stats().peak
    call()
    return ng.memory.stats().peak - before


def _decode_one(sources: list[bytes]) -> list[Any]:
    return [htj2k.decode(sources[0])]


def _singly(streams: Sequence[Stream]) -> list[list[Stream]]:
    return [[stream] for stream in streams[:ALONE]]


def _size(streams: Sequence[Stream]) -> str:
    mean = sum(len(stream.encoded) for stream in streams) / len(streams)
    return f"{mean / 1e6:.1f} MB" if mean >= 1e6 else f"{mean / 1e3:.0f} kB"
