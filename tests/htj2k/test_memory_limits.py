"""Short streams cannot take the machine's memory, and real, very compressible ones still decode."""

import sys

import numpy as np
import pytest

from numbagpu import htj2k
from numbagpu.htj2k.limits import check_decoded_bytes
from numbagpu.htj2k.pipeline import device_part, host_engine
from tests.htj2k.end_to_end import assert_pixels, encode, limited, on_both, picture, threads
from tests.htj2k.streams import Block, Coding, Stream, container
from tests.htj2k.test_parsing import GREY
from tests.htj2k.test_parsing_headers import MAP, PALETTE, claiming
from tests.test_imports import run

PIXEL = {"region": (1 << 19, 1 << 19, (1 << 19) + 1, (1 << 19) + 1)}


def blank(side, **options):
    """A valid stream of about 200 bytes, which has no packets."""
    return claiming(side, most_packets=0, **options)


def claims():
    """Each call, with the limit that it exceeds."""
    wide = Coding(12, (6, 6))  # The blocks of each level reach far beyond a window.
    frames = [blank(13_000)] * 30
    yield "image_bytes", lambda: htj2k.decode(blank(46_000), device="cpu")
    yield "image_bytes", lambda: htj2k.decode_components(blank(46_000), device="cpu")
    yield "image_bytes", lambda: htj2k.decode(blank(13_000), dtype="f8", device="cpu")
    yield "image_bytes", lambda: htj2k.decode(container(blank(13_000), PALETTE, MAP), device="cpu")
    for data in (
        blank(1 << 20, components=(GREY,) * 3000, coding=wide, steps=b"\x20" + b"\x50" * 37),
        blank(1 << 31, coding=Coding(precincts=((0, 0),))),
        blank(1 << 20, coding=Coding(block=(2, 2))),
    ):
        yield "image_bytes", lambda data=data: htj2k.open(data).read(**PIXEL, device="cpu")
    yield "call_bytes", lambda: htj2k.decode_batch(frames, device="cpu")
    yield "call_bytes", lambda: htj2k.decode_stack(frames, device="cpu")
    yield "call_bytes", lambda: htj2k.open(frames[0]).read_regions([None] * 30, device="cpu")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_claims_are_refused_quickly_under_a_memory_cap():
    script = """
import resource, time, pytest
from numbagpu import htj2k
from tests.htj2k.test_memory_limits import blank, claims

assert not htj2k.open(blank(3000)).read((0, 0, 9, 9), device="cpu").any()  # It compiles.
with open("/proc/self/statm") as file:
    cap = int(file.read().split()[0]) * resource.getpagesize() + (400 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
calls, start = list(claims()), time.process_time()
for limit, call in calls:
    with pytest.raises(htj2k.DecodeError, match=rf"over the limit.*set_limits\\({limit}="):
        call()
print(time.process_time() - start)
"""
    assert float(run(script)) < 2


@pytest.mark.parametrize(
    ("shape", "dtype", "count"),
    [((512, 512), "u2", 20_000), ((256, 256, 3), "u1", 100_000), ((8192, 8192), "u1", 50)],
)
def test_real_blank_images_are_within_the_defaults(shape, dtype, count, monkeypatch):
    class AdmittedError(Exception):
        pass

    def allocate(*_):
        raise AdmittedError

    stream = encode(np.zeros(shape, dtype))
    assert not htj2k.decode(stream, device="cpu").any()
    monkeypatch.setattr(host_engine.HostEngine, "allocate", allocate)
    with pytest.raises(AdmittedError):
        htj2k.decode_stack([stream] * count, device="cpu")


@pytest.mark.parametrize(("name", "whole_call"), [("image_bytes", False), ("call_bytes", True)])
def test_the_limit_is_a_floor_and_a_share_of_the_input(name, whole_call):
    with limited(**{name: 1000}, expansion=7):
        check_decoded_bytes(1070, 10, whole_call=whole_call)
        with pytest.raises(htj2k.DecodeError, match=rf"1,071 bytes.*set_limits\({name}="):
            check_decoded_bytes(1071, 10, whole_call=whole_call)


@on_both
def test_only_the_images_out_of_proportion_are_refused(device):
    pixels = picture((40, 40))
    sources = [blank(200), encode(pixels), blank(200)]
    with limited(call_bytes=50_000, expansion=10):
        first, image, last = htj2k.decode_batch(sources, errors="return", device=device)
        assert len(htj2k.decode_batch(sources[:2], device=device)) == 2
    assert_pixels(image, pixels)
    assert "image 0: the call would" in str(first) and "image 2: the call would" in str(last)


@pytest.mark.parametrize("function", [htj2k.decode_batch, htj2k.decode_stack])
def test_a_call_is_counted_across_its_loads(function, tmp_path):
    paths = [tmp_path / f"{number}" for number in range(5)]
    for path in paths:
        path.write_bytes(blank(100))
    needed = 5 * (100 * 100 - len(blank(100)))
    with limited(call_bytes=needed, expansion=1, host_bytes=1):
        assert len(function(paths, device="cpu")) == 5
    with limited(call_bytes=needed - 1, expansion=1, host_bytes=1):
        with pytest.raises(htj2k.DecodeError, match="call_bytes"):
            function(paths, device="cpu")


def test_the_callers_own_array_is_not_counted():
    out = np.ones((5, 100, 100), "i1")
    with limited(call_bytes=1, expansion=1):
        htj2k.decode_stack([blank(100)] * 5, out=out, device="cpu")
    assert not out.any()


def test_the_tables_of_many_images_are_counted_together():
    sources = [blank(300, coding=Coding(precincts=((0, 0),)))] * 10
    with limited(call_bytes=10 << 20), pytest.raises(htj2k.DecodeError, match="call_bytes"):
        htj2k.decode_batch(sources, device="cpu")


def classic_strips(passes, **options):
    """Part 1 blocks of one row, with passes and no bytes. Their scratch is far above the arena."""
    block, coding = Block(0, [b""] * passes, [passes], 0), Coding(0, (6, 2), ((15, 0),), style=0)
    options |= {"coding": coding, "steps": bytes([0x20, 31 << 3]), "content": lambda *_: block}
    return bytes(Stream((64, 64), **options))


@on_both
def test_the_scratch_of_classic_blocks_is_counted(device):
    with limited(image_bytes=150_000, expansion=1):
        htj2k.decode(classic_strips(1), device=device)
        with pytest.raises(htj2k.DecodeError, match="image_bytes"):
            htj2k.decode(classic_strips(91), device=device)


def test_parsers_that_share_an_image_share_its_limit(monkeypatch):
    monkeypatch.setattr(device_part, "SMALL_BYTES", 0)
    with threads(4), limited(image_bytes=150_000, expansion=1):
        with pytest.raises(htj2k.DecodeError, match="image_bytes"):
            htj2k.decode(classic_strips(91, tile=(64, 1)))


def test_a_part_whose_scratch_is_far_over_the_budget_is_cut_again():
    sources = [classic_strips(passes) for passes in (85, 88, 91)]
    with limited(device_bytes=150_000):
        assert htj2k.submit([classic_strips(1)] * 3).statistics.parts == 1
        decoding = htj2k.submit(sources, stack=True)
    assert decoding.statistics.parts == 3
    assert_pixels(decoding.finish(), htj2k.decode_stack(sources, device="cpu"))
