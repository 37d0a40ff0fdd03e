"""Sources, containers, main headers, ``info`` and the limits."""

import contextlib
import io
import struct
import tracemalloc

import numpy as np
import pytest

from numbagpu.htj2k import DecodeError, UnsupportedError, decode, limits, set_limits
from numbagpu.htj2k.codestream.boxes import Channel
from numbagpu.htj2k.info import Component, Info, info
from numbagpu.htj2k.sources import read_source
from tests.htj2k.streams import SAMPLES, Coding, Stream, box, container, example, segment
from tests.htj2k.test_parsing import GREY, Parsed, varied

EXAMPLE = example()
PALETTE = box(b"pclr", b"\0\2\2\x07\x8b" + b"\x0a\x0f\xff" + b"\xf0\x01\x02")
MAP = box(b"cmap", b"\0\0\1\1" + b"\0\0\1\0" + b"\0\0\0\0")


@contextlib.contextmanager
def limited(**changes):
    previous = set_limits(**changes)
    try:
        yield
    finally:
        set_limits(**previous._asdict())


def patched(position, layout, *values, data=EXAMPLE):
    data = bytearray(data)
    struct.pack_into(layout, data, position, *values)
    return bytes(data)


def colour(space):
    return box(b"colr", struct.pack(">BxxI", 1, space))


def definitions(*entries):
    content = b"".join(struct.pack(">3H", *entry) for entry in entries)
    return box(b"cdef", struct.pack(">H", len(entries)) + content)


def by_message(value):
    return value if isinstance(value, str) else ""


def test_every_kind_of_source(tmp_path):
    path = tmp_path / "example.j2c"
    path.write_bytes(EXAMPLE)
    strided = np.frombuffer(EXAMPLE, np.uint8).repeat(2)[::2]
    words = np.frombuffer(EXAMPLE, np.uint16).reshape(2, -1)
    with path.open("rb") as file:
        for source in (path, str(path), file, io.BytesIO(EXAMPLE), strided, words):
            data = read_source(source)
            assert bytes(data) == EXAMPLE and len(data) == len(EXAMPLE)
    with path.open() as text, pytest.raises(TypeError, match="'rb'"):
        read_source(text)
    with pytest.raises(TypeError, match="not int"):
        read_source(3)


def test_buffers_are_not_copied():
    assert read_source(EXAMPLE) is EXAMPLE
    mutable = bytearray(EXAMPLE)
    assert read_source(mutable).obj is mutable


def test_info():
    assert info(container(bytes(varied()), colour(16))) == Info(
        shape=(38, 45, 4),
        dtype=np.dtype("int16"),
        components=(
            *[Component(38, 45, 8, False, (1, 1))] * 3,
            Component(13, 22, 12, True, (3, 2)),
        ),
        levels=2,
        tiles=4,
        reversible=False,
        colorspace="sRGB",
    )
    assert (info(EXAMPLE).shape, info(container(EXAMPLE, PALETTE, MAP)).shape) == (
        (3, 5),
        (3, 5, 3),
    )


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        ([], None),
        ([colour(17)], "grey"),
        ([colour(18), colour(16)], "sYCC"),
        ([colour(12)], None),
        ([box(b"colr", b"\2\0\0profile")], "ICC"),
    ],
)
def test_colorspaces(boxes, expected):
    assert info(container(EXAMPLE, *boxes)).colorspace == expected


@pytest.mark.parametrize(
    "data",
    [
        container(EXAMPLE, box(b"odd ", b"?"), box(b"res ", box(b"resc", bytes(10)))),
        container(EXAMPLE, last=b"\0\0\0\0jp2c"),
        container(EXAMPLE, last=struct.pack(">I4sQ", 1, b"jp2c", 16 + len(EXAMPLE))),
        container(EXAMPLE, last=box(b"xml ", b"<a/>") + b"\0\0\0\0jp2c"),
        container(EXAMPLE) + box(b"jp2c", b"a second one") + b"\0",
        example(main_extra=segment(0x64, b"\0\1\xff\x90") + b"\xff\x30" + segment(0x6F)),
        example(tile_extra=segment(0x64, b"\0\1\xff\x93") + segment(0x58, b"\0\x0d")),
    ],
    ids=range(7),
)
def test_unusual_boxes_and_markers(data):
    assert decode(data, device="cpu").tolist() == SAMPLES


def test_a_palette():
    mapping = Parsed(container(EXAMPLE, PALETTE, MAP)).headers.mapping(0)
    assert mapping.palette.tolist() == [[10, -1], [240, 258]]
    assert mapping.channels == [(0, 1, 12, True), (0, 0, 8, False), (0, -1, 8, True)]


def test_only_definitions_that_reorder_are_a_mapping():
    stream = example(components=(GREY,) * 4)
    rgba = definitions((0, 0, 1), (1, 0, 2), (2, 0, 3), (3, 1, 0))
    abgr = definitions((0, 1, 0), (1, 0, 3), (2, 0, 2), (3, 0, 1))
    headers = Parsed(container(stream, rgba), container(stream, abgr)).headers
    assert headers.images["has_mapping"].tolist() == [0, 1]
    assert headers.mapping(1) == (None, [Channel(c, -1, 8, False) for c in (3, 2, 1, 0)])


def test_failed_images_have_no_components():
    three = example(components=(GREY,) * 3)
    headers = Parsed(three, container(three, PALETTE), three[:60], b"", EXAMPLE).headers
    assert set(headers.errors) == {1, 2, 3}
    assert headers.components["image"].tolist() == [0, 0, 0, 4]
    counts = headers.images[["first_component", "component_count"]].tolist()
    assert counts == [(0, 3), (3, 0), (3, 0), (3, 0), (3, 1)]


SOT = EXAMPLE.index(b"\xff\x90")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not JPEG 2000"),
        (b"\x89PNG" + bytes(99), "not JPEG 2000"),
        (container(EXAMPLE).replace(b"\r\n", b"\n\n", 1), "signature"),
        (container(b"", last=b""), "without a jp2c box"),
        (container(EXAMPLE, last=b"\0\0\0\4jp2c"), "shorter than its own header"),
        (container(EXAMPLE, b"\0\0\1\0colr"), "box is truncated"),
        (container(EXAMPLE, PALETTE), "cmap box is missing"),
        (container(EXAMPLE, box(b"pclr", b"\0\2\1\7\0"), MAP), "pclr"),
        (container(EXAMPLE, PALETTE, box(b"cmap", b"\0\0\1\2")), "missing component or column"),
        (container(EXAMPLE, definitions((1, 0, 1))), "channel 1 of 1"),
        (container(EXAMPLE, box(b"cdef", b"\0\1")), "cdef box is too short"),
        (patched(8, ">I", 0), "empty image"),
        (patched(24, ">I", 0), "first tile"),
        (patched(40, ">H", 2), "cannot hold 2 components"),
        (patched(43, "B", 0), "sub-sampling"),
        (EXAMPLE.replace(b"\xff\x52", b"\xff\x64"), "no COD"),
        (EXAMPLE.replace(b"\xff\x5c", b"\xff\x64"), "no QCD"),
        (example(main_extra=b"\0\0"), "has 0000 where"),
        (example(main_extra=segment(0x5D, b"\1\0\0")), "component 1 of 1"),
        (example(main_extra=segment(0x5F, bytes(6))), "whole entries"),
        (example(main_extra=segment(0x60, b"\0\0\0\0\x09")), "PPM markers end"),
        (example(main_extra=segment(0x60, b"\0") * 2), "repeated"),
        (example(packed="PPM", tile_extra=segment(0x61, b"\0")), "both PPM and PPT"),
        (example(coding=Coding(33)), "33 levels"),
        (example(coding=Coding(0, (7, 6))), "4096 samples"),
        (
            example(coding=Coding(1, precincts=((0, 0), (1, 1)))).replace(b"\0\x11", b"\0\x10"),
            "size 1",
        ),
        (patched(SOT + 4, ">H", 1), "tile beyond"),
        (patched(SOT + 6, ">I", 5), "impossible length"),
        (patched(SOT + 10, "B", 1), "out of turn"),
    ],
    ids=by_message,
)
def test_damaged_headers(data, message):
    with pytest.raises(DecodeError, match=rf"{message}.*byte \d+") as raised:
        decode(data, device="cpu")
    assert raised.type is DecodeError


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (example(coding=Coding(style=0xC1)), "mixed"),
        (example(coding=Coding(style=0xC4)), "mixed"),
        (patched(6, ">H", 0xC000), "Part 2"),
        (example(coding=Coding(reversible=2)), "Part 2 wavelets"),
        (example(colour_transform=2), "Part 2 multi-component"),
        (example(main_extra=segment(0x74, b"\0")), "Part 2.*FF74"),
        (example(components=((33, True, 1, 1),)), "33 bits"),
    ],
    ids=by_message,
)
def test_unsupported_features_are_named(data, message):
    with pytest.raises(UnsupportedError, match=message):
        info(data)


def claiming(side, tile=1 << 31, layers=1, **options):
    data = patched(8, ">2I", side, side, data=example(**options))
    data = patched(data.index(b"\xff\x52") + 6, ">H", layers, data=data)
    return patched(24, ">2I", tile, tile, data=data)


@pytest.mark.parametrize(
    ("data", "limit"),
    [
        (claiming(2**32 - 1, 2**32 - 1), "pixels"),
        (claiming(40_000, components=(GREY,) * 3), "samples"),
        (claiming(1000, tile=1), "tiles"),
        (example(components=(GREY,) * 5000, most_packets=0), "components"),
        (claiming(40_000), "image_bytes"),
        (claiming(2500, coding=Coding(precincts=((0, 0),))), "precincts"),
        (claiming(1000, layers=65535, coding=Coding(precincts=((1, 1),))), "packets"),
        (claiming(12_000, coding=Coding(block=(2, 2))), "blocks"),
    ],
    ids=by_message,
)
def test_a_huge_claim_is_refused_before_memory_is_taken(data, limit):
    Parsed(EXAMPLE)  # Compiling takes memory too.
    tracemalloc.start()
    try:
        error = Parsed(data).errors[0]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert type(error) is DecodeError and peak < 4 << 20
    assert f"limit of {getattr(limits(), limit):,}" in str(error)
    assert f"set_limits({limit}=" in str(error)


def test_info_describes_a_picture_of_any_size():
    side = 2**32 - 1
    assert info(claiming(side, side)).shape == (side, side)


def test_layers_cannot_multiply_the_work_without_limit():
    data = claiming(1000, layers=65535, coding=Coding(block=(2, 2)), open_ended=True)
    # Each byte says that a packet is not empty, and that none of 62,500 blocks is in it.
    data = data[: data.index(b"\xff\x93") + 2] + b"\x80" * 65535
    with limited(parsing_steps=10**6):
        assert "parsing steps" in str(Parsed(data).errors[0])


@pytest.mark.parametrize(
    ("limit", "needed"),
    [
        ("pixels", 128),
        ("samples", 256),
        ("tiles", 2),
        ("components", 2),
        ("precincts", 8),
        ("packets", 24),
        ("blocks", 16),
    ],
)
def test_limits_are_exact_and_for_each_image(limit, needed):
    stream = Stream(size=(16, 8), tile=(8, 8), components=(GREY,) * 2, coding=Coding(1), layers=3)
    with limited(**{limit: needed}):
        assert not Parsed(stream, stream).errors
    with limited(**{limit: needed - 1}):
        assert f"{needed} {limit}" in str(Parsed(stream).errors[0])


def test_setting_limits():
    before = limits()
    with limited(pixels=10**30):
        assert limits() == before._replace(pixels=10**30)
    for changes, kind in [({"pixel": 1}, TypeError), ({"tiles": 1.5}, TypeError)]:
        with pytest.raises(kind):
            set_limits(**changes)
    with pytest.raises(ValueError, match="positive"):
        set_limits(pixels=5, tiles=0)
    assert limits() == before
