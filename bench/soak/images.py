"""JPEG 2000: decoding of sound and of damaged streams, and encoding."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import imagecodecs
import numpy as np

import numbagpu as ng
from bench.harness.checks import WrongResultError
from bench.soak import damage
from bench.soak.cases import VARIANTS, Case, Host, Queued, Samples, Turn, computed
from numbagpu import htj2k

_DAMAGED_STREAMS = 24


def _pictures(samples: Samples) -> tuple[list[Host], list[Host]]:
    """Grey ones of 12 bits, and RGB ones."""
    height = 20 + samples.rows
    grey = [x >> 4 for x in samples("uint16", height, height + 9)]
    return grey, samples("uint8", height - 3, height + 20, 3)


def _classic(picture: Host) -> bytes:
    return bytes(imagecodecs.jpeg2k_encode(picture, codecformat="j2k", reversible=True))


def cases(samples: Samples) -> Iterator[Case]:
    grey, colour = _pictures(samples)
    height, classics = len(grey[0]), [*map(_classic, grey)]
    greys = [bytes(imagecodecs.htj2k_encode(x)) for x in grey]
    colours = [bytes(imagecodecs.htj2k_encode(x, tile=(128, 128))) for x in colour]

    def decode(turn: Turn) -> Queued:
        turn.delay()
        image = htj2k.decode(colours[turn.variant], region=(2, 3, height - 5, height))
        return Queued(lambda: [image], [colour[turn.variant][2 : height - 5, 3:height]])

    def batch(turn: Turn) -> Queued:
        images = htj2k.decode_batch([greys[turn.variant], colours[turn.variant]])
        return Queued(lambda: images, [grey[turn.variant], colour[turn.variant]])

    def mixed(turn: Turn) -> Queued:
        turn.delay()
        decoding = htj2k.submit([classics[turn.variant], colours[turn.variant]])
        return Queued(decoding.finish, [grey[turn.variant], colour[turn.variant]])

    orders = [np.roll(np.arange(8) % VARIANTS, shift) for shift in range(VARIANTS)]
    stacks = [np.stack([grey[k] for k in order]) for order in orders]

    def submit(turn: Turn) -> Queued:
        turn.delay()
        htj2k.submit(colours)  # Never finished.
        decoding = htj2k.submit([greys[k] for k in orders[turn.variant]], stack=True)
        return Queued(lambda: [decoding.finish()], [stacks[turn.variant]])

    yield Case("decode", decode)
    yield Case("decode_batch", batch)
    yield Case("submit", submit)
    yield Case("Part 1 beside HTJ2K", mixed)
    yield _truncated(greys)
    yield _corrupted(samples.rng, greys, grey)
    yield from (_ruined(fatal, greys, grey) for fatal in damage.FATAL)


def encodings(samples: Samples) -> Iterator[Case]:
    """OpenJPH must decode each stream to the picture."""
    grey, colour = _pictures(samples)
    classics = [*map(_classic, grey)]
    decoded = functools.cache(imagecodecs.htj2k_decode)  # The same few streams come every time.

    def encode_batch(_: Any, stack: Any) -> Host:
        return np.stack([*map(decoded, htj2k.encode_batch(stack))])

    def transcode(turn: Turn) -> Queued:
        turn.delay()
        stream = htj2k.transcode(classics[turn.variant])
        return Queued(lambda: [decoded(stream)], [grey[turn.variant]])

    yield computed("encode", lambda _, x: decoded(htj2k.encode(x)), colour, on_host=np.asarray)
    stacks = [np.stack([x, x[::-1]]) for x in grey]
    yield computed("encode_batch", encode_batch, stacks, on_host=np.asarray)
    yield Case("transcode", transcode, weight=2)


def _truncated(streams: list[bytes]) -> Case:
    def start(turn: Turn) -> Queued:
        stream = streams[turn.variant]
        length = turn.random.randrange(len(stream) - 2)  # Only the end marker is dispensable.
        try:
            htj2k.decode(stream[:length])
        except htj2k.DecodeError:
            turn.note("HTJ2K cut short, refused")
            return Queued(list, [])
        raise WrongResultError(f"{length} of a stream's {len(stream)} bytes were decoded")

    return Case("truncated", start, weight=2)


def _corrupted(rng: np.random.Generator, streams: list[bytes], pictures: list[Host]) -> Case:
    """A fixed set, so that the warm-up meets every kernel that the damage calls for."""
    damaged = [damage.at_random(rng, streams[k % VARIANTS]) for k in range(_DAMAGED_STREAMS)]

    def start(turn: Turn) -> Queued:
        def count(victim: Any) -> None:
            is_valid = isinstance(victim, ng.Array)
            turn.note(f"HTJ2K corrupted, {'still valid' if is_valid else 'refused'}")

        return Queued(_submit_among(streams, damaged[turn.variant], turn, count), pictures)

    return Case("corrupted", start, variants=len(damaged))


def _ruined(fatal: damage.Fatal, streams: list[bytes], pictures: list[Host]) -> Case:
    """It must be refused alone and in a batch, which report damage by different paths."""
    damaged = [fatal.inflict(stream) for stream in streams]

    def start(turn: Turn) -> Queued:
        def require_refusal(victim: Any) -> None:
            if not (isinstance(victim, htj2k.DecodeError) and fatal.reason in str(victim)):
                raise WrongResultError(f"a stream with {fatal.name} gave {victim!r}")
            turn.note("HTJ2K certainly invalid, refused")

        stream = damaged[turn.variant]
        require_refusal(_decode_alone(stream))
        return Queued(_submit_among(streams, stream, turn, require_refusal), pictures)

    return Case(fatal.name, start, weight=1)


def _decode_alone(stream: bytes) -> Any:
    try:
        return htj2k.decode(stream)
    except htj2k.DecodeError as error:
        return error


def _submit_among(
    streams: list[bytes], damaged: bytes, turn: Turn, judge: Callable[[Any], None]
) -> Callable[[], list[Any]]:
    """Returns what collects the sound images, and shows ``judge`` the damaged one or its error."""
    sources, place = list(streams), turn.random.randrange(len(streams) + 1)
    sources.insert(place, damaged)
    turn.delay()
    decoding = htj2k.submit(sources, errors="return")

    def collect() -> list[Any]:
        results: list[Any] = decoding.finish()
        victim = results.pop(place)
        if not isinstance(victim, htj2k.DecodeError | ng.Array):
            raise victim
        judge(victim)
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    return collect
