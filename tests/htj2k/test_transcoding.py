"""Transcoding leaves every sample as it was, for our decoder and for others."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numbagpu import htj2k
from numbagpu.htj2k.codestream import index
from numbagpu.htj2k.codestream.markers import COD
from tests.htj2k import streams
from tests.htj2k.end_to_end import (
    DATA,
    MANIFEST,
    assert_pixels,
    limited,
    needs_data,
    on_both,
    picture,
    with_bad_block,
)
from tests.htj2k.streams import HT, MIXED, Block, Coding, Stream, box, part1_content, segment
from tests.htj2k.test_parsing import pairs
from tests.htj2k.test_part1 import SIGNED, STEPS, STYLES, classic, noise, one_block

imagecodecs = pytest.importorskip("imagecodecs")


def checked(source, device="cpu"):
    """The result, once it has decoded to the same components and the same picture."""
    result = htj2k.transcode(source, device=device)
    before, after = (htj2k.decode_components(each, device="cpu") for each in (source, result))
    for old, new in zip(before, after, strict=True):
        assert_pixels(new, old)
    assert_pixels(htj2k.decode(result, device="cpu"), htj2k.decode(source, device="cpu"))
    assert htj2k.info(result) == htj2k.info(source)
    data = memoryview(result)[result.index(b"\xff\x4f\xff\x51") :]
    (coding,) = (content for marker, _, content in index.marker_segments(data, 2) if marker == COD)
    assert (coding[2:4], coding[8] & ~streams.CAUSAL) == (b"\0\1", HT)
    return result


@settings(max_examples=5 * settings().max_examples)
@given(STYLES, pairs(1, 70), pairs(0, 9), st.integers(0, 2), pairs(2, 6), st.integers(1, 4))
def test_blocks_that_stop_at_any_pass(style, size, offset, levels, block, layers):
    source = noise(Coding(levels, block, style=style), size=size, offset=offset, layers=layers)
    assert_pixels(imagecodecs.jpeg2k_decode(checked(source)), imagecodecs.jpeg2k_decode(source))


@given(STYLES, pairs(1, 45), pairs(0, 9), pairs(2, 5))
def test_the_devices_agree(style, size, offset, block):
    source = noise(Coding(1, block, style=style), size=size, offset=offset)
    assert htj2k.transcode(source) == htj2k.transcode(source, device="cpu")


@settings(max_examples=2 * settings().max_examples)
@given(
    st.integers(0, 4),
    pairs(3, 40),
    pairs(1, 3),
    pairs(1, 4),
    st.sampled_from(["", "PPM", "PPT"]),
    st.booleans(),
)
def test_any_arrangement_of_packets(order, tile, factors, precinct, packed, marked):
    source = Stream(
        size=(41, 30),
        offset=(2, 1),
        tile=tile,
        components=((16, True, 1, 1), (16, True, *factors)),
        coding=Coding(2, (3, 3), (precinct,) * 3, style=0),
        overrides={(0, 1): Coding(1, (2, 4), style=0), (None, 0): Coding(0, (4, 2), style=0)},
        layers=2,
        order=order,
        steps=STEPS,
        sop=marked,
        eph=marked,
        packed=packed,
        parts=2,
        content=part1_content(0, 16, 5, (0, 1, 3)),
    )
    checked(bytes(source))


def test_more_packets_than_one_plt_marker_holds():
    coding = Coding(0, (2, 2), ((0, 0),), style=0)
    source = Stream((260, 260), components=SIGNED, coding=coding, steps=STEPS, most_packets=0,
                    content=lambda *_: Block(0, [], [0], 0))  # fmt: skip
    result = checked(bytes(source))
    assert len(index._packets_in_plt(memoryview(result), result.index(b"\xff\x90\0\x0a"))) == 260**2


@on_both
@pytest.mark.parametrize("quality", [0, 25, 38])
def test_pictures_that_openjpeg_encoded(quality, device):
    source = classic(picture((70, 90, 3)), quality, reversible=not quality)
    result, expected = checked(source, device), imagecodecs.jpeg2k_decode(source)
    assert_pixels(imagecodecs.jpeg2k_decode(result), expected)
    error = imagecodecs.htj2k_decode(result, planar=False).astype(int) - expected
    assert np.abs(error[(expected > 0) & (expected < 255)]).max() <= bool(quality)


def test_a_region_of_interest():
    marker = segment(0x5E, b"\0\0\6")
    result = checked(
        noise(Coding(0, (3, 3), style=0), 12, planes=22, size=(60, 50), main_extra=marker)
    )
    assert result[result.index(b"\xff\x50") + 8] & 0x10  # Ccap says so.


@on_both
def test_ht_blocks_are_copied(device):
    part1, ht = part1_content(0, 16, 7, (0, 0, 2, 9)), Block(15, [streams.CLEANUP], [1], HT | MIXED)
    mixed = Stream(
        (30, 6),
        tile=(5, 3),
        components=SIGNED,
        steps=STEPS,
        coding=Coding(style=HT | MIXED),
        content=lambda place, layers: part1(place, layers) if place.tile % 3 else ht,
    )
    result = checked(bytes(mixed), device)
    assert result.count(streams.CLEANUP) == 4
    assert htj2k.transcode(result, device=device) == result


def test_boxes_and_comments_are_kept():
    palette = box(b"pclr", b"\0\2\3\7\7\7" + bytes(range(6)))
    mapping = box(b"cmap", b"".join(bytes([0, 0, 1, k]) for k in range(3)))
    comment, metadata = segment(0x64, b"\0\1scanner 7"), box(b"xml ", b"<a/>")
    codestream = noise(Coding(style=0), size=(9, 9), main_extra=comment)
    result = checked(streams.container(codestream, palette, mapping) + metadata)
    assert result[16:24] == b"ftypjph "
    assert result.endswith(b"\xff\xd9" + metadata)
    assert palette + mapping in result
    assert comment in result


def test_no_codestream_is_left_out():
    one = classic(picture((9, 9)))
    length = one.index(b"\xff\x90\0\x0a") + 6
    open_ended, file = one[:length] + bytes(4) + one[length + 4 :], streams.container(one)
    assert checked(one + bytes(3)) == checked(open_ended)
    for source in (
        one + one,
        one + b"\0" + file,
        open_ended + open_ended,
        streams.container(one + one),
        file + box(b"jp2c", one),
        file + box(b"mdat", box(b"jp2c", one)) + box(b"moov", b""),
    ):
        with pytest.raises(htj2k.UnsupportedError, match="several codestreams"):
            htj2k.transcode(source, device="cpu")


@on_both
@pytest.mark.parametrize("budget", [1 << 30, 1])
def test_bad_streams_keep_their_places(budget, device, tmp_path):
    good = classic(picture((20, 20)))
    deep = one_block(Block(0, [b"\1"] * 91, [91], 0), steps=b"\x40" + bytes([30 << 3]))
    damaged = with_bad_block(htj2k.encode(picture((20, 20)), device="cpu"))
    (path := tmp_path / "good.j2k").write_bytes(good)
    sources = [good[:-30], path, deep, damaged, tmp_path / "missing", b"", io.BytesIO(good)]
    with limited(host_bytes=budget):
        results = htj2k.transcode_batch(sources, errors="return", device=device)
        with pytest.raises(htj2k.DecodeError, match="image 1: damaged code-block"):
            htj2k.transcode_batch([good, damaged, b""], device=device)
    assert results[1] == results[6] == checked(good)
    reasons = {0: "truncated", 2: "30 bit-planes", 3: "damaged", 4: "missing", 5: "not JPEG 2000"}
    for place, reason in reasons.items():
        assert reason in str(results[place])
    assert htj2k.transcode_batch([], device=device) == []
    with pytest.raises(TypeError, match="use transcode"):
        htj2k.transcode_batch(good, device=device)


@settings(max_examples=5 * settings().max_examples)
@given(st.randoms(use_true_random=False))
def test_a_damaged_stream_is_refused_or_kept_as_it_decodes(chance):
    source = bytearray(classic(picture((24, 24)), 30))
    for _ in range(chance.randint(1, 3)):
        source[chance.randrange(42, len(source))] = chance.randrange(256)
    try:
        result = htj2k.transcode(source, device="cpu")
    except htj2k.DecodeError:
        return
    assert_pixels(htj2k.decode(result, device="cpu"), htj2k.decode(source, device="cpu"))


@needs_data
@pytest.mark.parametrize(
    "name",
    [entry["file"] for entry in MANIFEST if "jpeg2000" in entry["file"] or "mixed" in str(entry)],
)
def test_other_peoples_streams(name):
    checked((DATA / name).read_bytes())


@needs_data
@pytest.mark.gpu
def test_other_peoples_streams_in_one_batch_on_the_device():
    paths = [DATA / entry["file"] for entry in MANIFEST]
    assert htj2k.transcode_batch(paths) == htj2k.transcode_batch(paths, device="cpu")
