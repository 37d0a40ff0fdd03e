"""HTJ2K from pixels on the device, or from classic streams, to bytes, beside nvImageCodec."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import imagecodecs
import numpy as np

import numbagpu as ng
from bench.cases.support import htj2k_streams, nvimagecodec
from bench.cases.support.decoding_rows import NVIDIA
from bench.cases.support.htj2k_streams import PART1, Codec, Pixels, Stream, on_all_cores
from bench.harness import checks, wall_time
from bench.harness.rows import OURS, Row, speed_at_least
from numbagpu import htj2k

SLICES, TILES, FRAMES = 512, 1024, 8
STEP = 4.0
ROUNDS = 7
FEW_ROUNDS = 3  # Where the peer takes about a second.

UNCODED = Codec(lambda pixels, lossy: b"", imagecodecs.htj2k_decode)  # For the pixels alone.

Call = Callable[[], Sequence[Any]]


def rows() -> Iterator[Row]:
    classic = htj2k_streams.slices(SLICES, PART1)
    slices = stacked(classic)
    yield _encoding(f"{SLICES} CT slices, lossless", slices, None, 5)
    tiles = stacked(htj2k_streams.tiles(TILES, UNCODED))
    yield _encoding(f"{TILES:,} RGB tiles, lossy", tiles, STEP, 8)
    yield _encoding(f"{TILES:,} RGB tiles, lossless", tiles, None, 8)
    frames = stacked(htj2k_streams.frames(FRAMES, UNCODED))
    yield _encoding(f"{FRAMES} 4K frames, lossless", frames, None, 3)
    yield _encoding(f"{FRAMES} 4K frames, lossy", frames, STEP, 1)
    yield _encoding("one 4K frame, lossless", frames[:1], None, 1.5)
    sources = [stream.encoded for stream in classic]
    ours = functools.partial(htj2k.transcode_batch, sources)
    theirs = functools.partial(nvimagecodec.transcodings, sources)
    yield _row(f"transcoding {SLICES} CT slices", ours, theirs, slices, None, 6, FEW_ROUNDS)


def stacked(streams: Sequence[Stream]) -> Pixels:
    """(N, H, W, C)."""
    return np.stack(on_all_cores(lambda stream: np.atleast_3d(stream.pixels()), streams))


def _encoding(label: str, pixels: Pixels, step: float | None, speed: float) -> Row:
    images = ng.to_device(pixels)
    ours = functools.partial(htj2k.encode_batch, images, step=step)
    theirs = functools.partial(
        nvimagecodec.encodings, [images[k] for k in range(len(pixels))], step
    )
    return _row(label, ours, theirs, pixels, step, speed, ROUNDS)


def _row(
    label: str,
    ours: Call,
    theirs: Callable[[], Sequence[Call]],
    pixels: Pixels,
    step: float | None,
    speed: float,
    rounds: int,
) -> Row:
    contenders = {OURS: [ours]}
    notes = [_checked_size(f"{label}: {OURS}", ours(), pixels, step), htj2k_streams.origin()]
    try:
        settings = {number: [call] for number, call in enumerate(theirs())}
        times = wall_time.medians(settings, 1)
        best = settings[min(times, key=times.__getitem__)]
        notes.insert(1, _checked_size(NVIDIA, best[0](), pixels, step))
        contenders[NVIDIA] = best
    except Exception as error:  # Our own time is worth having without the peer's.
        notes.insert(1, f"{NVIDIA} is left out, so the target is not judged: {error!r}.")
    targets = [speed_at_least(speed, NVIDIA)] if NVIDIA in contenders else []
    return Row(label, wall_time.medians(contenders, rounds), targets, note=" ".join(notes).strip())


def _checked_size(who: str, streams: Sequence[Any], pixels: Pixels, step: float | None) -> str:
    """OpenJPH decodes every stream."""

    def check(number: int) -> int:
        data, source = bytes(streams[number]), pixels[number]
        decoded = np.atleast_3d(imagecodecs.htj2k_decode(data, planar=False))
        if step is None or decoded.shape != source.shape:
            checks.require_equal(f"{who}, image {number}", decoded, source)
            return len(data)
        errors = htj2k_streams.saturated(decoded, source).astype(np.float32) - source
        if (error := float(np.sqrt(np.mean(errors * errors)))) >= step:
            raise checks.WrongResultError(f"{who}, image {number}: an RMS error of {error:.2f}")
        return len(data)

    if len(streams) != len(pixels):
        raise checks.WrongResultError(f"{who}: {len(streams)} streams of {len(pixels)} images")
    # The first sets up OpenJPH's tables.
    total = check(0) + sum(on_all_cores(check, range(1, len(pixels))))
    return f"{who} wrote {total / 1e6:.1f} MB."
