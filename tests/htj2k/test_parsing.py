"""Geometry and packets: the tables against what the builder put into a stream."""

import dataclasses
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numbagpu.htj2k.codestream.headers import read_headers
from numbagpu.htj2k.codestream.planning import locate_block, plan
from numbagpu.htj2k.pipeline.admission import refusals
from numbagpu.htj2k.pipeline.joining import join
from numbagpu.htj2k.tables import NO_SEGMENT, PIECE
from numbagpu.htj2k.transform.outputs import describe
from tests.htj2k import streams
from tests.htj2k.streams import Block, Coding, Stream, example

GREY = (8, False, 1, 1)
BUSY = Stream(
    size=(45, 38),
    offset=(7, 3),
    tile=(32, 24),
    tile_offset=(2, 1),
    components=(GREY, GREY, GREY, (12, True, 2, 3)),
    coding=Coding(2, (2, 3), ((2, 2), (3, 4), (4, 3))),
    overrides={(None, 3): Coding(3, (3, 2), reversible=False), (1, None): Coding(2, (4, 2))},
    layers=3,
    order=streams.RPCL,
    colour_transform=True,
    parts=2,
)


class Parsed:
    """A batch planned as one payload, with the spill at its end."""

    def __init__(self, *sources, reduce=0, regions=None, cuts=()):
        self.sources = [np.frombuffer(bytes(source), np.uint8) for source in sources]
        lengths = np.array([source.size for source in self.sources])
        self.headers, _ = read_headers(self.sources)
        self.offsets = np.cumsum(lengths) - lengths + self.headers.images["start"]
        regions = None if regions is None else np.array(regions)
        outputs = describe(self.headers, reduce=reduce, regions=regions, raw=regions is None)
        self.windows = outputs.windows
        self.errors = refusals(self.headers, outputs) | self.headers.errors | outputs.errors
        parts = [
            plan(self.headers, first, stop, reduce, self.windows, self.offsets, self.errors)
            for first, stop in zip((0, *cuts), (*cuts, len(sources)), strict=True)
        ]
        self.tables, _ = join(parts, int(lengths.sum()))
        self.errors |= self.tables.errors
        self.payload = b"".join([*self.sources, self.tables.spill])

    def content(self, row):
        if not row["passes"]:
            return None
        cleanup, refinement = (
            self.payload[row[name] : row[name] + row[f"{name}_length"]]
            for name in ("cleanup", "refinement")
        )
        return row["skipped_planes"], row["passes"], cleanup, refinement

    def contents(self):
        assert not self.errors
        return [self.content(row) for row in self.tables.blocks]


def _paint(owners, first, pitch, width, height, owner):
    """Checks that a rectangle lies in the arena, and that nothing else wrote there."""
    words = _words(owners, first, pitch, width, height)
    assert (owners[words] == 0).all()
    owners[words] = owner


def _words(owners, first, pitch, width, height):
    assert 0 < width <= pitch and height > 0 and pitch % 4 == 0
    assert first >= 0 and first + (height - 1) * pitch + width <= len(owners)
    return first + np.arange(height)[:, None] * pitch + np.arange(width)


def _check_blocks(parsed):
    blocks = parsed.tables.blocks
    width, height = blocks["width"].astype(int), blocks["height"].astype(int)
    assert ((np.maximum(width, height) <= 1024) & (width * height <= 4096)).all()
    assert (blocks["passes"] <= 3).all() and (blocks["skipped_planes"] <= 30).all()
    assert (np.isfinite(blocks["step"]) & (blocks["step"] >= 0)).all()
    coded = blocks[blocks["passes"] > 0]
    planes = coded["skipped_planes"].astype(int) + 1 + coded["plane"] - coded["region_shift"]
    assert (planes <= 31).all() and (coded["cleanup_length"] > 0).all()
    assert ((coded["passes"] > 1) == (coded["refinement_length"] > 0)).all()
    assert (coded["plane"][coded["passes"] > 1] > 0).all()
    start = parsed.offsets[blocks["image"]]
    stop = start + parsed.headers.images["length"][blocks["image"]]
    is_ht = blocks["part1_passes"] == 0
    for row, low, high in zip(blocks[~is_ht], start[~is_ht], stop[~is_ht], strict=True):
        assert not row["passes"] and row["part1_passes"] <= 3 * min(int(row["plane"]) + 1, 62) - 2
        listed = parsed.payload[row["refinement"] :][: row["refinement_length"]]
        *pieces, last = np.frombuffer(listed, PIECE).tolist()
        assert last[2] == NO_SEGMENT
        assert all(low <= at < at + length <= high for at, length, _ in pieces)
    for name in ("cleanup", "refinement"):
        end = blocks[name] + blocks[f"{name}_length"] * ((name != "cleanup") | is_ht)
        spilled = (blocks[name] >= parsed.tables.spill_start) & (end <= len(parsed.payload))
        assert (((blocks[name] >= start) & (end <= stop)) | spilled & (name != "cleanup")).all()


def check_promises(parsed):
    """All that tables.py says. Every word that is read was written once, for the same image."""
    _check_blocks(parsed)
    tables = parsed.tables
    owners = np.zeros(tables.arena_words, np.int32)
    for *rectangle, image in tables.blocks[
        ["target", "pitch", "width", "height", "image"]
    ].tolist():
        assert image not in parsed.errors
        _paint(owners, *rectangle, image + 1)
    for row in tables.syntheses[np.argsort(-tables.syntheses["level"].astype(int))]:
        x0, y0, x1, y1, left, top, right, bottom = row.tolist()[:8]
        assert left <= x0 < x1 <= right and top <= y0 < y1 <= bottom and row["target"] % 4 == 0
        reach = 2 if row["reversible"] else 4
        xs = np.arange(max(x0 - reach, left), min(x1 + reach, right))
        ys = np.arange(max(y0 - reach, top), min(y1 + reach, bottom))[:, None]
        band = (xs & 1) + 2 * (ys & 1)
        words = row["bands"][band] + (ys >> 1) * row["band_pitches"][band] + (xs >> 1)
        assert words.min() >= 0 and (owners[words] == row["image"] + 1).all()
        _paint(owners, row["target"], row["pitch"], x1 - x0, y1 - y0, row["image"] + 1)
    covered = np.zeros(len(parsed.windows), int)
    for row in tables.stores:
        x0, y0, x1, y1 = row.tolist()[:4]
        for slot in range(row["count"]):
            left, top, right, bottom = parsed.windows[row["component"] + slot]
            assert left <= x0 < x1 <= right and top <= y0 < y1 <= bottom
            words = _words(owners, row["sources"][slot], row["pitches"][slot], x1 - x0, y1 - y0)
            assert (owners[words] == row["image"] + 1).all()
            covered[row["component"] + slot] += words.size
    sound = ~np.isin(parsed.headers.components["image"], list(parsed.errors))
    assert (covered == sound * (parsed.windows[:, 2:] - parsed.windows[:, :2]).prod(axis=1)).all()


def _target(parsed, stream, place, reduce):
    """The word where the tables expect a block of a whole image, following them from its store."""
    extent, spacing = stream.tiles()[place.tile], stream.components[place.component][2:]
    x0, y0 = (streams.up(a, s << reduce) for (a, _), s in zip(extent, spacing, strict=True))
    stores, syntheses = parsed.tables.stores, parsed.tables.syntheses
    slots = place.component - stores["component"]
    is_here = (stores["x0"] == x0) & (stores["y0"] == y0)
    (index,) = np.flatnonzero(is_here & (slots >= 0) & (slots < stores["count"]))
    word, pitch = (int(stores[name][index, slots[index]]) for name in ("sources", "pitches"))
    origin = word - y0 * pitch - x0
    top = stream.coding_of(place.tile, place.component).levels - reduce
    for r in range(top, max(place.resolution - 1, 0), -1):
        (row,) = syntheses[syntheses["target"] == word]
        band = place.band if r == place.resolution else 0
        origin, pitch = row["bands"][band], row["band_pitches"][band]
        word = origin + streams.up(row["y0"], 2) * pitch + streams.up(row["x0"], 2)
    return origin + place.y * pitch + place.x


def check_blocks_arrive(stream, reduce=0):
    parsed = Parsed(stream, reduce=reduce)
    assert not parsed.errors
    check_promises(parsed)
    rows = {row["target"]: row for row in parsed.tables.blocks}
    for place, block in stream.blocks.items():
        if place.resolution <= stream.coding_of(place.tile, place.component).levels - reduce:
            row = rows.pop(_target(parsed, stream, place, reduce))
            assert (row["width"], row["height"]) == (place.width, place.height)
            assert parsed.content(row) == block.decodable()
    assert not rows


def varied(stream=BUSY, **changes):
    return dataclasses.replace(stream, blocks={}, **changes)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def codings(draw):
    levels = draw(st.integers(0, 4))
    precincts = st.tuples(pairs(0, 5), *[pairs(1, 5)] * levels)
    return Coding(levels, draw(pairs(2, 4)), draw(st.just(()) | precincts), draw(st.booleans()))


@st.composite
def any_streams(draw):
    count, layers = draw(st.integers(1, 3)), draw(st.integers(1, 4))
    far = draw(st.sampled_from([0, 0, 1000, 2**32 - 100]))
    offset, tile, overhang = draw(pairs(far, far + 9)), draw(pairs(10, 50)), draw(pairs(0, 9))
    orders, component = st.integers(0, 4), st.integers(0, count - 1)
    ends = st.integers(1, 5)
    entry = st.tuples(st.integers(0, 2), component, ends, ends, ends, orders)
    rest = orders.map(lambda order: [(0, 0, layers, 33, count, order)])
    entries = st.builds(list.__add__, st.lists(entry, max_size=3), rest)
    tiles = st.none() | st.integers(0, 2)
    owners = st.tuples(tiles, st.none() | component).filter(lambda key: key != (None, None))
    return Stream(
        size=draw(pairs(1, 40)),
        offset=offset,
        tile=tile,
        tile_offset=tuple(max(a - b, 0) for a, b in zip(offset, overhang, strict=True)),
        components=tuple((8, False, *draw(pairs(1, 3))) for _ in range(count)),
        coding=draw(codings()),
        overrides=draw(st.dictionaries(owners, codings(), max_size=3)),
        layers=layers,
        order=draw(orders),
        changes=draw(st.dictionaries(tiles, entries, max_size=2)),
        sop=draw(st.booleans()),
        eph=draw(st.booleans()),
        packed=draw(st.sampled_from(["", "", "PPM", "PPT"])),
        parts=draw(st.integers(1, 3)),
        declare_parts=draw(st.booleans()),
        open_ended=draw(st.booleans()),
    )


@settings(max_examples=4 * settings().max_examples)
@given(any_streams(), st.integers(0, 2))
def test_every_block_arrives_whatever_the_structure(stream, reduce):
    levels = min(coding.levels for coding in (stream.coding, *stream.overrides.values()))
    check_blocks_arrive(stream, min(reduce, levels))


@pytest.mark.parametrize("order", range(5))
@pytest.mark.parametrize("packed", ["", "PPM", "PPT"])
def test_progressions_and_packed_headers(order, packed):
    check_blocks_arrive(varied(order=order, packed=packed, sop=order & 1, eph=order > 2))


@pytest.mark.parametrize("block", [(x, y) for x in range(2, 11) for y in range(2, 13 - x)])
def test_every_block_shape(block):
    size = tuple(2 * 2**exponent + 1 for exponent in block)
    check_blocks_arrive(Stream(size=size, offset=(3, 1), coding=Coding(0, block)))


def test_thirty_two_levels():
    check_blocks_arrive(Stream(size=(9, 7), offset=(5, 2), coding=Coding(32), order=streams.PCRL))


def test_component_indices_of_two_bytes():
    changes = {None: [(0, 256, 1, 33, 300, streams.CPRL), (0, 0, 1, 33, 256, streams.RLCP)]}
    overrides = {(None, 299): Coding(1), (0, 257): Coding(2)}
    check_blocks_arrive(Stream(components=(GREY,) * 300, overrides=overrides, changes=changes))


def test_tables_that_outgrow_the_first_buffers():
    def content(place, _):
        return Block(3, [struct.pack(">BBB", place.tile, place.x, place.y)], [1])

    stream = Stream(size=(250, 250), coding=Coding(0, (2, 2)), content=content)
    batch = Parsed(*[bytes(stream)] * 4)
    assert batch.contents() == 4 * [block.decodable() for block in stream.blocks.values()]


@given(any_streams(), st.data())
def test_a_region_gets_all_that_it_needs(stream, data):
    height, width = describe(Parsed(stream).headers).shapes[0, :2].tolist()
    if height and width:
        y0, x0 = data.draw(st.integers(0, height - 1)), data.draw(st.integers(0, width - 1))
        y1, x1 = data.draw(st.integers(y0 + 1, height)), data.draw(st.integers(x0 + 1, width))
        parsed = Parsed(stream, regions=[(y0, x0, y1, x1)])
        check_promises(parsed)
        assert set(parsed.contents()) <= {block.decodable() for block in stream.blocks.values()}


def test_a_region_skips_tiles_and_blocks():
    stream = Stream(size=(256, 128), tile=(128, 128), coding=Coding(1, (4, 4)))
    data = bytes(stream)
    first_tile = data[: data.index(b"\xff\x90\0\x0a\0\1")]
    assert len(Parsed(first_tile, regions=[(40, 40, 50, 50)]).contents()) == 4
    assert "tile is missing" in str(Parsed(first_tile, regions=[(40, 120, 50, 130)]).errors[0])


def test_one_transformed_component_brings_the_other_two():
    whole = Parsed(varied())
    whole.windows[[0, 2, 3]] = 0
    stores = plan(whole.headers, 0, 1, 0, whole.windows, whole.offsets, {}).stores
    assert stores[["component", "count"]].tolist() == [(0, 3)] * 4


def test_joined_parts_equal_one_plan():
    batch = [varied(), b"nothing", varied(layers=4), bytes(varied())[:-900], example()]
    whole, joined = Parsed(*batch), Parsed(*batch, cuts=(1, 1, 4))
    assert set(whole.errors) == set(joined.errors) == {1, 3} and len(joined.tables.spill)
    check_promises(whole)
    check_promises(joined)
    contents = [[each.content(row) for row in each.tables.blocks] for each in (whole, joined)]
    assert contents[0] == contents[1]


@pytest.mark.parametrize("reduce", [0, 1, 2])
def test_blocks_are_located(reduce):
    stream = varied()
    parsed = Parsed(stream, reduce=reduce)
    rows = {target: row for row, target in enumerate(parsed.tables.blocks["target"])}
    for place, block in list(stream.blocks.items())[::3]:
        level = stream.coding_of(place.tile, place.component).levels - max(place.resolution - 1, 0)
        if level - bool(place.band) >= reduce and block.decodable():
            row = rows[_target(parsed, stream, place, reduce)]
            where, at = locate_block(parsed.headers, parsed.tables, row).split(", byte ")
            band = ("LL", "HL", "LH", "HH")[place.band]
            expected = f"tile {place.tile}, component {place.component}, sub-band {band}"
            assert where == f"{expected} of level {level}"
            assert parsed.payload.startswith(block.decodable()[2], int(at))
