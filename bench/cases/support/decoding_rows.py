"""The kinds of row that the HTJ2K and Part 1 groups share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numbagpu as ng
from bench.cases.support import htj2k_streams, nvimagecodec
from bench.cases.support.htj2k_streams import Stream, require_pixels
from bench.harness import wall_time
from bench.harness.rows import OURS, Row, speed_at_least
from numbagpu import htj2k

NVIDIA = "nvImageCodec"
ALONE = 4  # How many distinct images take turns in a row for one image.
ROUNDS = 9

Decode = Callable[[list[bytes]], Any]


class Peer(NamedTuple):
    """A decoder for the CPU, and our target for its speed."""

    name: str
    decode: Callable[[bytes], Any]
    speed: float


def beside_nvidia(
    label: str,
    decode: Decode,
    batches: Sequence[Sequence[Stream]],
    speed: float,
    rounds: int = ROUNDS,
) -> Row:
    contenders = {OURS: checked_calls(label, decode, batches)}
    note = htj2k_streams.origin()
    try:
        contenders[NVIDIA] = nvimagecodec.best_calls(batches)
    except Exception as error:  # Our own time is worth having without the peer's.
        note = f"{NVIDIA} is left out, so the target is not judged: {error!r}. {note}".strip()
    targets = [speed_at_least(speed, NVIDIA)] if NVIDIA in contenders else []
    return Row(label, wall_time.medians(contenders, rounds), targets, note=note)


def on_the_cpu(work: str, streams: Sequence[Stream], peer: Peer, threads: int, rounds: int) -> Row:
    """The images are decoded one after another."""
    label = f"CPU, {'one thread' if threads == 1 else f'{threads} threads'}: {work}"
    ours: Callable[[bytes], Any] = functools.partial(htj2k.decode, device="cpu")
    functions = {OURS: ours, peer.name: peer.decode}
    sources, before = [stream.encoded for stream in streams], htj2k.set_threads(threads)
    try:
        for name, function in functions.items():
            if name == OURS or not streams[0].lossy:  # Otherwise it is the reference.
                require_pixels(f"{label}, {name}", [*map(function, sources)], streams)
        contenders = {
            name: [functools.partial(function, source) for source in sources]
            for name, function in functions.items()
        }
        times = wall_time.medians(contenders, rounds)
        return Row(label, times, [speed_at_least(peer.speed, peer.name)])
    finally:
        htj2k.set_threads(before)


def checked_calls(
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


def decode_one(sources: list[bytes]) -> list[Any]:
    return [htj2k.decode(sources[0])]


def singly(streams: Sequence[Stream]) -> list[list[Stream]]:
    return [[stream] for stream in streams[:ALONE]]


def size(streams: Sequence[Stream]) -> str:
    mean = sum(len(stream.encoded) for stream in streams) / len(streams)
    return f"{mean / 1e6:.1f} MB" if mean >= 1e6 else f"{mean / 1e3:.0f} kB"
