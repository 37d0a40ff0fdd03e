"""Classic JPEG 2000 from host bytes to finished pixels, beside nvImageCodec and OpenJPEG."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import imagecodecs

from bench.cases.support import htj2k_streams
from bench.cases.support.decoding_rows import (
    ALONE,
    Peer,
    beside_nvidia,
    decode_one,
    on_the_cpu,
    singly,
    size,
)
from bench.cases.support.htj2k_streams import PART1
from bench.harness.rows import Row
from numbagpu import htj2k

SLICES, TILES, FRAMES = 512, 1024, 8
THREADS = 16
FEW_ROUNDS = 3  # Where the peer takes about a second.


def rows() -> Iterator[Row]:
    batch, slices = htj2k.decode_batch, htj2k_streams.slices(SLICES, PART1)
    yield beside_nvidia(f"{SLICES} CT slices, lossless", batch, [slices], 8, FEW_ROUNDS)
    yield beside_nvidia(f"one CT slice, {size(slices)}", decode_one, singly(slices), 1)
    for threads in (1, THREADS):
        yield on_the_cpu("one CT slice", slices[:ALONE], _openjpeg(threads), threads, FEW_ROUNDS)
    for kind, lossy in (("lossless", False), ("lossy", True)):
        tiles = htj2k_streams.tiles(TILES, PART1, lossy=lossy)
        label = f"{TILES:,} RGB tiles, {kind}, {size(tiles)}"
        yield beside_nvidia(label, batch, [tiles], 15, FEW_ROUNDS)
        frames = htj2k_streams.frames(FRAMES, PART1, lossy=lossy)
        yield beside_nvidia(f"{FRAMES} 4K frames, {kind}, {size(frames)}", batch, [frames], 1.2)
        yield beside_nvidia(f"one 4K frame, {kind}", decode_one, singly(frames), 1)
        yield on_the_cpu(
            f"one 4K frame, {kind}", frames[:1], _openjpeg(THREADS), THREADS, FEW_ROUNDS
        )


def _openjpeg(threads: int) -> Peer:
    return Peer("OpenJPEG", functools.partial(imagecodecs.jpeg2k_decode, numthreads=threads), 0.7)
