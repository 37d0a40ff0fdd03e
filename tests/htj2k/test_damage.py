"""Cut and corrupted streams give pixels or a DecodeError, and never an access out of bounds.

The emulator checks every access of a kernel; on the host, NUMBA_BOUNDSCHECK=1 does that.
NUMBAGPU_FUZZ_ROUNDS lengthens the corruption tests, and NUMBAGPU_FUZZ_SEED varies them.
"""

import collections
import os
import struct

import numpy as np
import pytest

from bench.soak.levels import held_arrays
from numbagpu import htj2k
from numbagpu.htj2k.blockcoder.host import decode_blocks
from numbagpu.htj2k.blockcoder.status import EXPONENT_TOO_LARGE, OK
from numbagpu.htj2k.tables import BLOCK
from numbagpu.jit import host
from tests.htj2k.end_to_end import (
    DATA,
    MANIFEST,
    assert_pixels,
    assert_same_outcomes,
    encode,
    fetch,
    if_supported,
    limited,
    on_both,
    picture,
    sample_count,
)
from tests.test_imports import run

ROUNDS = int(os.environ.get("NUMBAGPU_FUZZ_ROUNDS", "1"))
SEED = int(os.environ.get("NUMBAGPU_FUZZ_SEED", "0"))
PIXELS = picture((37, 45, 3))


def originals():
    """Ours, and the small outside files, which add layers, refinement, containers and the rest."""
    yield encode(PIXELS, tile=(24, 20), resolutions=3, **if_supported(block_size=(16, 8)))
    yield encode(PIXELS, level=0.01, reversible=False, **if_supported(prog_order="CPRL"))
    yield encode(picture((20, 140), "int16"), resolutions=2, **if_supported(block_size=(128, 8)))
    for entry in MANIFEST:
        if sample_count(entry) <= 17_000:
            yield (DATA / entry["file"]).read_bytes()


def corrupted(stream, random):
    data = bytearray(stream)
    for _ in range(random.choice([1, 1, 2, 8])):
        # Headers are few of the bytes but most of the decisions.
        at = int(random.integers(min(len(data), random.choice([160, 400, len(data)]))))
        kind, span = random.integers(6), int(random.integers(1, 9))
        if kind < 2:
            data[at] ^= 1 << int(random.integers(8))
        elif kind == 2:
            data[at] = random.choice([0, 1, 0x7F, 0x80, 0xFF])
        elif kind == 3:
            data[at : at + span] = random.bytes(span)
        elif kind == 4:
            data[at:at] = random.bytes(span)
        else:
            del data[at : at + span]
    return bytes(data)


def fuzz(device, copies, most_pixels):
    """Counts the outcomes of batches of corrupted streams, each with a sound one among them."""
    random, outcomes = np.random.default_rng(SEED), collections.Counter()
    sound = encode(PIXELS)
    for stream in list(originals()) * ROUNDS:
        batch = [corrupted(stream, random) for _ in range(copies)]
        batch.insert(copies // 2, sound)
        reduce = int(random.integers(3) == 0)
        with limited(pixels=most_pixels, samples=4 * most_pixels):
            results = htj2k.decode_batch(batch, errors="return", reduce=reduce, device=device)
        expected = htj2k.decode(sound, reduce=reduce, device="cpu")
        assert_pixels(results.pop(copies // 2), expected)
        for result in results:
            if isinstance(result, htj2k.DecodeError):
                outcomes["block" if "damaged code-block" in str(result) else "stream"] += 1
            elif isinstance(result, Exception):  # The damage may leave nothing to reduce.
                assert reduce and type(result) is ValueError, repr(result)
            else:
                outcomes["pixels"] += 1
    assert set(outcomes) == {"block", "stream", "pixels"}
    return outcomes


def check_longest_streams():
    """Blocks of the extreme shapes, whose bytes are noise and more than any block can need."""
    random, shapes = np.random.default_rng(SEED), [(1024, 4), (4, 1024), (1, 1024), (64, 64)]
    blocks, arena = np.zeros(100 * len(shapes), BLOCK), np.zeros(4096, np.int32)
    payload = random.integers(256, size=(len(blocks), 22_000), dtype=np.uint8)
    payload[:, -1] = random.integers(1, 254, len(blocks))
    blocks["width"], blocks["height"] = np.tile(shapes, (100, 1)).T
    blocks["cleanup"], blocks["cleanup_length"] = 22_000 * np.arange(len(blocks)), 22_000
    blocks["pitch"], blocks["passes"], blocks["skipped_planes"] = blocks["width"], 1, 30
    statuses = np.zeros(len(blocks), np.uint8)
    decode_blocks(blocks, payload.ctypes.data, arena.ctypes.data, statuses)
    assert set(statuses) <= {OK, EXPONENT_TOO_LARGE} and EXPONENT_TOO_LARGE in statuses


def check_truncations(device, count):
    for stream in originals():
        # Only the end marker is dispensable.
        end = stream.rindex(b"\xff\xd9")
        lengths = {*range(0, 200, 1 + 200 // count), *range(end - 1, 0, -1 - end // count)}
        cut = [stream[:length] for length in sorted(lengths) if length < end]
        results = htj2k.decode_batch([*cut, stream], errors="return", device=device)
        whole = fetch(results.pop())
        for result in results:
            if not isinstance(result, htj2k.DecodeError):  # Only empty packets may have been lost.
                assert_pixels(result, whole)
        assert sum(isinstance(result, htj2k.DecodeError) for result in results) >= len(cut) - 1


@on_both
def test_truncation_is_noticed(device):
    check_truncations(device, 200)


@pytest.mark.parametrize(("device", "copies"), [("cpu", 200), ("gpu", 8)])
def test_corruption_gives_pixels_or_a_decode_error_and_leaks_nothing(device, copies):
    htj2k.decode(encode(PIXELS), device=device)
    for symbol in host._on_demand:  # Meeting one raises too, but only the first time.
        host._pointer_for(symbol).value = None
    before = held_arrays()
    fuzz(device, copies, 1 << (20 if device == "cpu" else 15))
    with pytest.raises(htj2k.DecodeError):
        htj2k.info(encode(PIXELS)[:30])
    assert held_arrays() == before


def test_the_host_stays_in_bounds(monkeypatch):
    pytest.importorskip("imagecodecs")
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    script = """
import numba
from tests.htj2k import test_damage
assert numba.config.BOUNDSCHECK
test_damage.check_truncations("cpu", 100)
test_damage.check_longest_streams()
print(test_damage.fuzz("cpu", 200, 1 << 20).total())
"""
    assert int(run(script)) > 500


def test_both_devices_find_the_same_damage():
    random, stream = (
        np.random.default_rng(SEED),
        encode(PIXELS, **if_supported(block_size=(16, 16))),
    )
    batch = []
    for at in random.integers(200, len(stream) - 2, 40 * ROUNDS).tolist():
        batch.append(stream[:at] + random.bytes(2) + stream[at + 2 :])
    on_host, on_device = (
        htj2k.decode_batch(batch, errors="return", device=d) for d in ("cpu", "gpu")
    )
    assert 0 < sum(isinstance(result, Exception) for result in on_host) < len(batch)
    assert_same_outcomes(on_device, on_host)


@on_both
def test_the_end_of_a_stream_may_be_untidy(device):
    stream = encode(PIXELS)
    for image in htj2k.decode_batch([stream[:-2], stream + b"\0", stream * 2], device=device):
        assert_pixels(image, PIXELS)


@on_both
def test_a_short_file_still_gives_the_reduced_picture(device):
    stream = encode(picture((128, 128)), **if_supported(prog_order="RPCL"))
    short = stream[: len(stream) // 2]
    expected = fetch(htj2k.decode(stream, reduce=1, device=device))
    assert_pixels(htj2k.decode(short, reduce=1, device=device), expected)
    with pytest.raises(htj2k.DecodeError, match="truncated"):
        htj2k.decode(short, device=device)


@on_both
def test_a_small_file_cannot_claim_a_huge_image(device):
    stream = bytearray(encode(PIXELS))
    for position in (8, 24):  # The sizes of the image and of its tile.
        struct.pack_into(">2I", stream, position, 1 << 30, 1 << 30)
    with pytest.raises(htj2k.DecodeError, match="limit"):
        htj2k.decode(stream, device=device)


def claiming(side, components):
    """The first bytes of a stream, with a SIZ marker for a far larger picture."""
    stream = encode(PIXELS[..., 0])
    sizes = struct.pack(">8IH", side, side, 0, 0, side, side, 0, 0, len(components))
    marker = struct.pack(">H", 38 + 3 * len(components)) + stream[6:8] + sizes
    return stream[:4] + marker + b"".join(map(bytes, components)) + stream[45:200]


@on_both
@pytest.mark.parametrize(
    ("side", "components", "message"),
    [(40000, [(7, 1, 1)] + [(7, 255, 255)] * 100, "samples"), (46000, [(15, 1, 1)] * 2, "byte")],
)
def test_nothing_is_allocated_for_a_huge_claim(device, side, components, message):
    sound = encode(PIXELS)
    batch = [sound, claiming(side, components), "a\0b", sound]
    first, huge, unnamed, last = htj2k.decode_batch(
        batch, errors="return", dtype="f8", device=device
    )
    assert isinstance(huge, htj2k.DecodeError) and message in str(huge)
    assert isinstance(unnamed, ValueError) and "image 2" in str(unnamed)
    assert (fetch(first) == PIXELS).all() and (fetch(last) == PIXELS).all()
