"""A region gets the same blocks through TLM and PLT as without them, whatever those markers say."""

import contextlib
import dataclasses
import itertools
import os
import random
import re
import struct
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from bench.cases.support.large_images import length_code
from numbagpu import htj2k
from numbagpu.htj2k.codestream import index, parsed_tiles
from numbagpu.htj2k.codestream.workspace import Workspace
from numbagpu.htj2k.options import make_options, region_table
from numbagpu.htj2k.pipeline.loading import load_one
from numbagpu.htj2k.pipeline.parts import Part
from tests.htj2k.end_to_end import limited
from tests.htj2k.streams import Coding, Stream, container, segment
from tests.htj2k.test_parsing import BUSY, GREY, any_streams
from tests.test_imports import run

ROUNDS = int(os.environ.get("NUMBAGPU_FUZZ_ROUNDS", "1"))
SEED = int(os.environ.get("NUMBAGPU_FUZZ_SEED", "0"))


@dataclasses.dataclass
class Marked(Stream):
    """With TLM and PLT markers. The two functions may alter each list before it is written."""

    tlm_style: int | None = 0x60
    alter_parts: object = list
    alter_packets: object = list

    def _tile_parts(self, tile, extent):
        lengths = [
            6 * self.sop + len(body) + (0 if self.packed else len(header) + 2 * self.eph)
            for header, body in self._ordered_packets(tile, extent)
        ][: self.most_packets]
        for _, part, markers, *rest in super()._tile_parts(tile, extent):
            start, stop = (len(lengths) * each // self.parts for each in (part, part + 1))
            codes = [length_code(n or 1) for n in self.alter_packets(lengths[start:stop])]
            for k, first in enumerate(range(0, len(codes), 20)):
                markers += segment(0x58, bytes([k & 255]) + b"".join(codes[first : first + 20]))
            yield tile, part, markers, *rest

    def __bytes__(self):
        data = super().__bytes__()
        if self.tlm_style is None:
            return data
        first, parts = 2, []
        while not data.startswith(b"\xff\x90", first):
            first += 2 + int.from_bytes(data[first + 2 : first + 4], "big")
        at = first
        while at < len(data) - 2:
            tile, length = struct.unpack_from(">HI", data, at + 4)
            parts.append((tile, length or len(data) - 2 - at))
            at += parts[-1][1]
        sizes = self.tlm_style >> 4 & 3, 4 if self.tlm_style & 0x40 else 2
        entries = [
            b"".join((n % 256**size).to_bytes(size) for n, size in zip(part, sizes, strict=True))
            for part in self.alter_parts(parts)
        ]
        markers = [
            segment(0x55, bytes([k // 3, self.tlm_style]) + b"".join(entries[k : k + 3]))
            for k in range(0, len(entries), 3)
        ]
        return data[:first] + b"".join(reversed(markers)) + data[first:]


def marked(stream=BUSY, **changes):
    return Marked(**{**vars(stream), "blocks": {}, **changes})


@contextlib.contextmanager
def indexing():
    """Even small streams are indexed. Gives the list of the parser's faults."""
    faults, explain = [], Workspace._explain

    def noting(workspace, fault):
        faults.append(fault)
        return explain(workspace, fault)

    with (
        mock.patch.multiple(index, INDEXED_BYTES=0, SEEKING_BYTES=0),
        mock.patch.object(Workspace, "_explain", noting),
    ):
        yield faults


def blocks(data, region, reduce=0, source=None):
    """The place and bytes of each block that a region needs, or its error."""
    options = make_options(reduce, None, "HWC", "raise")
    load = load_one(source or data, region_table([region], 1), options)
    (part := Part(load, 0, 1)).parse_in_place()
    if errors := load.errors or part.tables.errors:
        return errors[0]
    start = np.frombuffer(data, np.uint8).ctypes.data
    fields = [
        "target",
        "passes",
        "skipped_planes",
        "refinement_length",
        "cleanup",
        "cleanup_length",
    ]
    return [
        (*place, data[at - start : at - start + length])
        for *place, at, length in part.tables.blocks[fields].tolist()
    ]


@settings(max_examples=2 * settings().max_examples)
@given(any_streams(), st.sampled_from([None, 0x10, 0x50, 0x20, 0x60]), st.booleans(), st.data())
def test_an_index_finds_the_blocks_that_were_written(stream, tlm_style, is_plain, data):
    changes = {"changes": {}, "packed": ""} if is_plain or data.draw(st.booleans()) else {}
    stream = marked(stream, tlm_style=tlm_style, **changes)
    coded = container(bytes(stream)) if is_plain else bytes(stream)
    levels = min(coding.levels for coding in (stream.coding, *stream.overrides.values()))
    reduce = data.draw(st.integers(0, min(levels, 1)))
    load = load_one(coded, None, make_options(reduce, None, "HWC", "raise"))
    height, width, _ = load.outputs.shapes[0].tolist()
    assume(height and width)
    y, x = data.draw(st.integers(0, height - 1)), data.draw(st.integers(0, width - 1))
    size = data.draw(st.integers(1, 9))
    region = y, x, min(y + size, height), min(x + size, width)
    with indexing() as faults:
        found = blocks(coded, region, reduce)
        with mock.patch.object(parsed_tiles, "LARGE_PIXELS", 0), htj2k.open(coded) as image:
            blocks(coded, (0, 0, 1, 1), reduce, image)
            assert found == blocks(coded, region, reduce, image)
    assert not faults
    assert found == blocks(coded, region, reduce)
    written = {each[2] for block in stream.blocks.values() if (each := block.decodable())}
    assert {block[-1] for block in found} <= {b"", *written}


@pytest.mark.parametrize("order", range(5))
def test_packets_that_are_skipped_are_not_read(order):
    coding = Coding(2, (2, 2), ((2, 2), (3, 3), (3, 4)))
    components, region = (GREY, (8, False, 2, 3)), (41, 50, 44, 53)
    stream = Marked((64, 48), (5, 3), components=components, coding=coding, layers=2, order=order)
    data = bytes(stream)
    body = data.index(b"\xff\x93", data.rindex(b"\xff\x58\0")) + 2
    spoilt = data[:body] + b"\xfe" * 8 + data[body + 8 :]
    assert blocks(spoilt, region) != blocks(data, region)
    with indexing():
        found = blocks(spoilt, region)
    assert found == blocks(data, region)


@pytest.mark.parametrize("tlm_style", [0x00, 0x40, 0x10, 0x60])
def test_tiles_that_tlm_skips_are_not_read(tlm_style):
    data, region = bytes(Marked((40, 16), tile=(8, 8), tlm_style=tlm_style)), (9, 30, 12, 35)
    spoilt = data.replace(b"\xff\x90\0\x0a\0\1", bytes(6))
    assert "tile is missing" in str(blocks(spoilt, region))
    with indexing():
        found = blocks(spoilt, region)
    assert found == blocks(data, region)


def test_a_fault_is_worded_as_without_an_index():
    data, region = bytes(marked())[:-700], (30, 35, 38, 45)
    with indexing():
        error = blocks(data, region)
    assert isinstance(error, htj2k.DecodeError) and str(error) == str(blocks(data, region))


def test_a_part_that_tlm_gives_to_another_tile_is_not_taken_for_absent():
    def misnumbered(parts):
        return [*parts[:2], (1, parts[2][1]), *parts[3:]]

    options = {"tile": (8, 8), "layers": 2, "parts": 2, "declare_parts": False}
    data = bytes(Marked((16, 8), coding=Coding(1), alter_parts=misnumbered, **options))
    with indexing() as faults:
        found = blocks(data, (0, 0, 8, 8))
    assert faults and found == blocks(data, (0, 0, 8, 8))


@pytest.mark.parametrize("order", range(5))
@pytest.mark.parametrize(
    "alter",
    [
        lambda n: n[::-1],
        lambda n: [*n[1:], n[0]],
        sorted,
        lambda n: [n[-1], *n[1:-1], n[0]],
        lambda n: [n[0] + n[-1] - 1, *n[1:-1], 1],
        lambda n: [n[0] + n[1], *n[2:]],
        lambda n: [length + 1 for length in n],
    ],
    ids=["reversed", "rotated", "sorted", "swapped", "shifted", "joined", "longer"],
)
def test_wrong_packet_lengths_give_the_right_blocks(alter, order):
    coding = Coding(1, (2, 2), ((2, 2), (3, 3)))
    data = bytes(Marked((64, 48), coding=coding, layers=2, order=order, alter_packets=alter))
    for y, x in itertools.product(range(0, 48, 11), range(0, 64, 15)):
        with indexing():
            found = blocks(data, (y, x, y + 2, x + 2))
        assert type(found) is list and found == blocks(data, (y, x, y + 2, x + 2))


def lying(chance, change):
    """Alters a list. Some of the changes keep its length and its sum."""

    def alter(items):
        items, kind = list(items), chance.randrange(6)
        if len(items) < 2:
            return items
        a, b = chance.sample(range(len(items)), 2)
        step = chance.choice([1, 2, 14, 300, 1 << 30])
        if kind == 0:
            items[a], items[b] = items[b], items[a]
        elif kind == 1:
            del items[a]
        elif kind == 2:
            items.insert(a, items[b])
        elif kind < 5:
            items[a] = change(items[a], step)
            items[b] = change(items[b], -step * (kind == 3))
        return items

    return alter


def untrue_streams(chance):
    def change_part(part, step):
        return chance.choice([(part[0], part[1] + step), (part[0] + step, part[1])])

    for order, parts in itertools.product(range(5), (1, 2)):
        options = {"order": order, "parts": parts, "layers": parts, "sop": order == 3}
        options |= {"size": (36, 24), "declare_parts": bool(order & 1), "overrides": {}}
        options |= {"components": (GREY,) * 2, "colour_transform": False}
        sound = bytes(marked(**options))
        yield bytes(marked(alter_parts=lying(chance, change_part), **options))
        yield bytes(marked(alter_packets=lying(chance, lambda n, k: max(n + k, 1)), **options))
        contents = [
            at
            for match in re.finditer(rb"\xff[\x55\x58]\0", sound)
            for at in range(match.start() + 4, match.start() + 2 + sound[match.start() + 3])
        ]
        for _ in range(12):
            data = bytearray(sound)
            for at in chance.sample(contents, chance.choice([1, 1, 3])):
                data[at] = chance.choice([data[at] ^ 1 << chance.randrange(8), 0, 0x80, 0xFF])
            yield bytes(data)


def fuzz():
    """Returns how many regions were read, and how many of them the index failed."""
    chance, reads, failures = random.Random(SEED), 0, 0
    for data in itertools.chain.from_iterable(untrue_streams(chance) for _ in range(ROUNDS)):
        for _ in range(3):
            y, x = chance.randrange(21), chance.randrange(33)
            with indexing() as faults:
                found = blocks(data, (y, x, y + 3, x + 3))
            assert type(found) is list and found == blocks(data, (y, x, y + 3, x + 3))
            reads, failures = reads + 1, failures + bool(faults)
        # Damage anywhere else may change the blocks, but it must not lead the index astray.
        at = chance.randrange(chance.choice([200, len(data)]))
        with indexing(), limited(image_bytes=1 << 24, expansion=1):
            for spoilt in data[:at], data[:at] + chance.randbytes(2) + data[at + 2 :]:
                assert isinstance(blocks(spoilt, (9, 20, 12, 30)), list | ValueError)
    return reads, failures


def test_untrue_markers_change_nothing_and_stay_in_bounds(monkeypatch):
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    script = "from tests.htj2k.test_indexing import fuzz; print(*fuzz())"
    reads, failures = map(int, run(script).split())
    assert reads > 400 and failures > 5
