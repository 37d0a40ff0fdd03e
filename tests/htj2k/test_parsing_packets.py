"""Passes, steps, early ends and damage within tiles."""

import struct

import pytest

from numbagpu.htj2k import DecodeError, UnsupportedError, decode
from tests.htj2k import streams
from tests.htj2k.streams import CLEANUP, REFINEMENT, Block, Coding, Stream, example, segment
from tests.htj2k.test_parsing import GREY, Parsed, varied

REFINED = (CLEANUP, REFINEMENT[:1], REFINEMENT[1:])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, streams.SAMPLES),
        ({"passes": [b""] * 6 + [CLEANUP], "missing": 4, "counts": [2, 0, 5]}, streams.SAMPLES),
        ({"passes": [CLEANUP, b"", b"", b"", b""], "counts": [1, 4]}, streams.SAMPLES),
        ({"passes": REFINED, "planes": 8}, streams.REFINED_SAMPLES),
        ({"passes": REFINED, "planes": 8, "counts": [2, 1]}, streams.REFINED_SAMPLES),
        (
            {"passes": (b"ab", b"c", b"d", *REFINED), "missing": 5, "planes": 8, "counts": [2, 4]},
            streams.REFINED_SAMPLES,
        ),
    ],
    ids=["plain", "placeholders", "empty set", "refined", "split refinement", "second set"],
)
def test_the_example_decodes(options, expected):
    assert decode(example(**options), device="cpu").tolist() == expected


def test_the_builder_writes_the_known_packet_headers():
    assert b"\xff\x93\xc0\xab" + CLEANUP in example()
    assert b"\xff\x93\xc0\xe5\x63" + CLEANUP + REFINEMENT in example(REFINED, planes=8)


def _steps(style, *entries):
    return bytes([2 << 5 | style]) + b"".join(struct.pack(">H", e << 11 | f) for e, f in entries)


def _one_pass(*_):
    return Block(2, [b"ab"], [1])


def test_derived_steps():
    coding = Coding(2, reversible=False)
    stream = Stream(size=(8, 8), coding=coding, steps=_steps(1, (9, 512)), content=_one_pass)
    blocks = Parsed(stream).tables.blocks
    assert (blocks["step"] / 1.25).tolist() == [0.5, 1, 1, 2, 2, 2, 4]
    assert blocks["plane"].tolist() == [7, 7, 7, 7, 6, 6, 6]


def test_the_precedence_of_steps_and_region_shifts():
    def planes(main, tile):
        options = {"components": (GREY,) * 2, "steps": _steps(2, (5, 0)), "content": _one_pass}
        parsed = Parsed(Stream(main_extra=main, tile_extra=tile, **options))
        return parsed.tables.blocks[["plane", "region_shift"]].tolist()

    main_qcc, tile_qcc = (segment(0x5D, b"\1" + _steps(2, (e, 0))) for e in (6, 8))
    tile_qcd = segment(0x5C, _steps(2, (7, 0)))
    assert planes(main_qcc, b"") == [(3, 0), (4, 0)]
    assert planes(main_qcc, tile_qcd) == [(5, 0), (5, 0)]
    assert planes(main_qcc, tile_qcc + tile_qcd) == [(5, 0), (6, 0)]
    assert planes(segment(0x5E, b"\1\0\7"), b"") == [(3, 0), (10, 7)]
    assert planes(segment(0x5E, b"\1\0\7"), segment(0x5E, b"\1\0\2")) == [(3, 0), (5, 2)]


@pytest.mark.parametrize("open_ended", [False, True])
@pytest.mark.parametrize("declare_parts", [False, True])
@pytest.mark.parametrize("packed", ["", "PPM", "PPT"])
def test_a_cut_is_an_error_unless_all_that_is_needed_precedes_it(open_ended, declare_parts, packed):
    def content(place, _):
        return Block(1, [b"band%d" % place.band, b"end%d" % place.resolution], [1, 1])

    options = {"open_ended": open_ended, "declare_parts": declare_parts, "packed": packed}
    options |= {"coding": Coding(2), "layers": 2, "order": streams.RLCP, "content": content}
    data = bytes(Stream(size=(8, 8), parts=2, sop=True, eph=True, **options))
    for reduce in range(3):
        enough = data.rindex(b"end%d" % (2 - reduce)) + 4
        cuts = Parsed(*(data[:length] for length in range(len(data))), reduce=reduce)
        assert set(cuts.errors) == set(range(enough))
        for error in cuts.errors.values():
            assert type(error) is DecodeError and "truncated" in str(error) and "byte" in str(error)
        assert (
            Parsed(data[:enough], reduce=reduce).contents()
            == Parsed(data, reduce=reduce).contents()
        )


@pytest.mark.parametrize("packed", ["", "PPT"])
def test_a_tile_may_end_early(packed):
    options = {"size": (8, 8), "coding": Coding(1), "content": _one_pass, "most_packets": 1}
    for changes in ({}, {"open_ended": True}, {"declare_parts": False}):
        contents = Parsed(Stream(packed=packed, **options, **changes)).contents()
        assert contents == [(2, 1, b"ab", b""), None, None, None]


def test_a_damaged_length_is_not_an_early_end():
    data = bytearray(example())
    data[data.index(b"\xff\x90") + 9] = 14
    with pytest.raises(DecodeError, match="stops before a needed packet"):
        decode(data, device="cpu")


def test_a_lost_tile_part_is_not_an_early_end():
    data = bytes(Stream(size=(8, 8), coding=Coding(1), content=_one_pass, parts=2))
    with pytest.raises(DecodeError, match="stops before a needed packet .tile 0"):
        decode(data[: data.rindex(b"\xff\x90")] + streams.EOC, device="cpu")


@pytest.mark.parametrize("open_ended", [False, True])
@pytest.mark.parametrize("ending", [b"", streams.EOC + b"\0", streams.EOC + b"\xff" * 9, b"\0\0\0"])
def test_untidy_endings(open_ended, ending):
    data = example(open_ended=open_ended)[:-2] + ending
    assert decode(data, device="cpu").tolist() == streams.SAMPLES


def test_reducing_beyond_one_tiles_levels():
    stream = Stream(size=(16, 8), tile=(8, 8), coding=Coding(2), overrides={(1, None): Coding(1)})
    error = Parsed(stream, reduce=2).errors[0]
    assert type(error) is ValueError and "reduce=2" in str(error) and "tile 1" in str(error)


def _with_header(header, **options):
    data = example(open_ended=True, **options)
    return data[: data.index(b"\xff\x93") + 2] + bytes.fromhex(header) + CLEANUP + streams.EOC


@pytest.mark.parametrize(
    ("data", "kind", "message"),
    [
        (example(missing=7), DecodeError, "more bit-planes than its sub-band"),
        (example(REFINED), DecodeError, "more bit-planes than its sub-band"),
        (example(missing=80), DecodeError, "more missing bit-planes"),
        (example([CLEANUP, b"", b"", b"", b"x"], [1, 4]), DecodeError, "no cleanup segment"),
        (example([b"", b"x"], [1, 1]), DecodeError, "placeholder passes have bytes"),
        (example([bytes(70_000)]), DecodeError, "longer than any can be"),
        (_with_header("C0 AF"), DecodeError, "body overruns its tile-part"),
        (_with_header("C0 BF FF 7F FF 7F"), DecodeError, "wider than 32 bits"),
        (_with_header("C0 AB", eph=True), DecodeError, "no EPH"),
        (_with_header("FF 91 00 05 00 00 C0 AB"), DecodeError, "SOP"),
        (example(coding=Coding(1)), DecodeError, "too few steps"),
        (varied(components=(GREY, GREY, (8, 0, 2, 1), GREY)), DecodeError, "different sizes"),
        (varied(overrides={(2, 1): Coding(reversible=False)}), DecodeError, "different wavelets"),
        (example(steps=b"\x40\xf8"), UnsupportedError, "32 bit-planes"),
        (example(missing=31, main_extra=segment(0x5E, b"\0\0\x1e")), UnsupportedError, "32-bit"),
        (example(overrides={(0, 0): Coding(style=0xC1)}), UnsupportedError, "mixed"),
        (example(tile_extra=segment(0x76, b"\0")), UnsupportedError, "Part 2.*FF76"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_tiles_are_refused(data, kind, message):
    with pytest.raises(DecodeError, match=rf"{message}.* \(tile \d.*byte \d+\)") as raised:
        decode(bytes(data), device="cpu")
    assert raised.type is kind
