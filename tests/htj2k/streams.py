"""Writes codestreams and containers with any structure, plainly and from the standards' rules.

Blocks hold whatever bytes they are given, so this tests parsing without needing a block encoder.
"""

import dataclasses
import itertools
import random
import struct
from typing import NamedTuple

LRCP, RLCP, RPCL, PCRL, CPRL = range(5)
EOC = b"\xff\xd9"
BYPASS, RESET, RESTART, CAUSAL, PREDICTABLE, SEGMENTATION, HT, MIXED = (1 << k for k in range(8))

# A 5 x 3 block with S = 6, and its samples without and with the refinement passes.
CLEANUP = bytes.fromhex("50 D0 08 FD 46 78 7C 72 94 77 00")
REFINEMENT = bytes.fromhex("92 02 4D")
SAMPLES = [[9, -3, 0, 3, 0], [0, 5, -2, 0, 0], [1, -7, 0, 0, -2]]
REFINED_SAMPLES = [[19, -7, 1, 7, -1], [0, 11, -4, 0, 0], [2, -14, 0, 1, -4]]


def up(value, divisor):
    return -(-value // divisor)


def segment(code, content=b""):
    return struct.pack(">BBH", 0xFF, code, len(content) + 2) + content


def box(kind, content=b""):
    return struct.pack(">I4s", len(content) + 8, kind) + content


def container(codestream, *header_boxes, last=None):
    """``last`` replaces the jp2c box's header."""
    start = box(b"jP  ", b"\r\n\x87\n") + box(b"ftyp", b"jph \0\0\0\0jph ")
    ending = box(b"jp2c", codestream) if last is None else last + codestream
    return start + box(b"jp2h", b"".join(header_boxes)) + ending


class Coding(NamedTuple):
    """Sizes are exponents, x first."""

    levels: int = 0
    block: tuple = (6, 6)
    precincts: tuple = ()
    reversible: bool = True
    style: int = HT

    def parameters(self):
        fixed = [self.levels, self.block[0] - 2, self.block[1] - 2, self.style, self.reversible]
        return bytes(fixed + [x | y << 4 for x, y in self.precincts])


class Place(NamedTuple):
    tile: int
    component: int
    resolution: int
    band: int  # LL, HL, LH, HH.
    x: int
    y: int
    width: int
    height: int


class Block(NamedTuple):
    missing: int
    passes: list  # The bytes of each, counting placeholders.
    counts: list  # How many passes each layer has.
    style: int = HT  # For a mixed stream, it has both bits if the block is HT, and neither if not.

    def decodable(self):
        """S, the number of passes, and the two segments; or None for a block of zeros."""
        sets = [self.passes[start : start + 3] for start in range(0, len(self.passes), 3)]
        for number, (cleanup, *rest) in reversed(list(enumerate(sets))):
            if cleanup:
                refinement = b"".join(rest)
                return self.missing + number, 1 + len(rest) * bool(refinement), cleanup, refinement
        return None


def random_block(place, layers):
    """With placeholders, several sets, empty sets and passes shared out over the layers."""
    chance = random.Random(repr(place))
    passes = [b""] * 3 * chance.choice([0, 0, 1, 2, 13])
    for number in range(chance.choice([0, 1, 1, 1, 2, 3])):
        sizes = [chance.choice([2, 9, 255, 300]), chance.choice([0, 1, 7]), chance.choice([0, 5])]
        if number and chance.random() < 0.3:
            sizes = [0, 0, 0]
        passes += [bytes(chance.choices(range(255), k=size)) for size in sizes]
    del passes[max(len(passes) - chance.randrange(3), 0) :]
    cuts = sorted(chance.randint(0, len(passes)) for _ in range(layers - 1))
    cuts = [0, *cuts, len(passes)]
    # The packet with a block's first bytes may hold no later set.
    real = next((i for i, data in enumerate(passes) if data), len(passes))
    for layer in [i for i, cut in enumerate(cuts) if cut > real][:1]:
        cuts[layer] = min(cuts[layer], real + 3)
    counts = [stop - start for start, stop in itertools.pairwise(cuts)]
    return Block(chance.randrange(6), passes[: cuts[-1]], counts)


def part1_content(style, planes=26, coded=7, sizes=(0, 1, 3, 20)):
    """Makes Part 1 blocks of noise, which always decodes, in up to ``coded`` bit-planes."""

    def content(place, layers):
        chance = random.Random(repr(place))
        own = chance.randint(1, coded)
        count = chance.choice([0, chance.randint(1, 3 * own - 2), 3 * own - 2, 3 * own - 2])
        data = chance.choices([*range(256), *[0xFF] * 8], k=count * max(sizes))
        for at in range(1, len(data)):
            data[at] &= 0x7F if data[at - 1] == 0xFF else 0xFF
        # No segment ends in FF, since the next could then start what looks like a marker.
        passes = [bytes(data[k * max(sizes) :][: chance.choice(sizes)]) for k in range(count)]
        cuts = [0, *sorted(chance.randint(0, count) for _ in range(layers - 1)), count]
        counts = [stop - start for start, stop in itertools.pairwise(cuts)]
        return Block(planes - own, [each.rstrip(b"\xff") for each in passes], counts, style)

    return content


class _TagTree:
    def __init__(self, leaves):
        self.values, self.bounds, self.told = {}, {}, set()
        self.top = max((max(leaf) for leaf in leaves), default=0).bit_length()
        for ((i, j), value), height in itertools.product(leaves.items(), range(self.top + 1)):
            node = height, i >> height, j >> height
            self.values[node] = min(value, self.values.get(node, value))

    def bits(self, i, j, threshold):
        bits, bound = "", 0
        for node in ((height, i >> height, j >> height) for height in range(self.top, -1, -1)):
            bound = max(bound, self.bounds.get(node, 0))
            while node not in self.told and bound <= threshold:
                if bound == self.values[node]:
                    self.told.add(node)
                bits += "1" if node in self.told else "0"
                bound += node not in self.told
            self.bounds[node] = bound
        return bits


def _pass_count_bits(n):
    if n < 3:
        return ("0", "10")[n - 1]
    if n < 6:
        return f"11{n - 3:02b}"
    return f"1111{n - 6:05b}" if n < 37 else f"{'1' * 9}{n - 37:07b}"


def _length_fields(block, first, stop):
    """Each field's value, and the number of passes that it covers."""
    real = next((i for i, data in enumerate(block.passes) if data), stop)
    if block.style & HT:
        starts = [i for i in range(max(first, real) + 1, stop) if i % 3 != 2]
    elif block.style & RESTART:
        starts = range(first + 1, stop)
    else:
        starts = [i for i in range(max(first + 1, 10), stop) if i % 3 != 2 and block.style & BYPASS]
    spans = itertools.pairwise([first, *starts, stop])
    return [(len(b"".join(block.passes[a:b])), b - a) for a, b in spans]


def _stuffed(bits):
    data = bytearray()
    while bits or data[-1] == 0xFF:
        width = 7 if data[-1:] == b"\xff" else 8
        data.append(int(bits[:width].ljust(width, "0"), 2))
        bits = bits[width:]
    return bytes(data)


def _packets(shares, layers):
    """A precinct's header and body for each layer. A share maps (i, j) to its Block."""
    bits, bodies = [""] * layers, [b""] * layers
    for share in shares:
        starts = {
            leaf: next((layer for layer, n in enumerate(block.counts) if n), layers)
            for leaf, block in share.items()
        }
        inclusion = _TagTree(starts)
        missing = _TagTree({leaf: block.missing for leaf, block in share.items()})
        widths = dict.fromkeys(share, 3)
        for layer, (leaf, block) in itertools.product(range(layers), share.items()):
            first, n = sum(block.counts[:layer]), block.counts[layer]
            bits[layer] += str(min(n, 1)) if first else inclusion.bits(*leaf, layer)
            if not n:
                continue
            fields = _length_fields(block, first, first + n)
            width = max(widths[leaf], *(v.bit_length() - m.bit_length() + 1 for v, m in fields))
            if block.style & MIXED and any(v for v, _ in fields):  # A spare bit shows it to be HT.
                width += 1
            bits[layer] += "" if first else missing.bits(*leaf, 1000)
            bits[layer] += _pass_count_bits(n) + "1" * (width - widths[leaf]) + "0"
            bits[layer] += "".join(f"{v:0{width + m.bit_length() - 1}b}" for v, m in fields)
            bodies[layer] += b"".join(block.passes[first : first + n])
            widths[leaf] = width
    return list(zip((_stuffed("1" + each if each else "0") for each in bits), bodies, strict=True))


def _cells(start, stop, size):
    if start >= stop:
        return []
    edges = [start, *range(start // size * size + size, stop, size), stop]
    return list(itertools.pairwise(edges))


@dataclasses.dataclass
class Stream:
    """Pairs are x first. ``bytes(stream)`` writes it, and fills ``blocks``."""

    size: tuple = (5, 3)
    offset: tuple = (0, 0)
    tile: tuple = (1 << 20, 1 << 20)
    tile_offset: tuple = (0, 0)
    components: tuple = ((8, True, 1, 1),)  # Depth, signed, dx, dy.
    coding: Coding = dataclasses.field(default_factory=Coding)
    # Codings by (tile, component), where None is the main header or all components.
    overrides: dict = dataclasses.field(default_factory=dict)
    layers: int = 1
    order: int = LRCP
    changes: dict = dataclasses.field(default_factory=dict)  # POC entries by tile, or None.
    colour_transform: bool = False
    steps: bytes = b"\x20" + bytes([26 << 3]) * 97
    sop: bool = False
    eph: bool = False
    packed: str = ""  # PPM or PPT.
    parts: int = 1  # For each tile; the tiles take turns.
    declare_parts: bool = True
    open_ended: bool = False  # Whether the last Psot is 0.
    most_packets: int | None = None  # In a tile.
    main_extra: bytes = b""
    tile_extra: bytes = b""
    content: object = random_block
    blocks: dict = dataclasses.field(default_factory=dict, repr=False)

    def tiles(self):
        """The x range and y range of each."""
        columns, rows = (
            [(a + origin, b + origin) for a, b in _cells(start - origin, start + n - origin, size)]
            for start, n, origin, size in zip(
                self.offset, self.size, self.tile_offset, self.tile, strict=True
            )
        )
        return [(column, row) for row in rows for column in columns]

    def coding_of(self, tile, component):
        keys = (tile, component), (tile, None), (None, component)
        return next((self.overrides[key] for key in keys if key in self.overrides), self.coding)

    def _share(self, where, ranges, cells, sizes):
        _, _, r, band = where
        sides = []
        for (start, stop), odd, cell, (precinct, block) in zip(
            ranges, (band & 1, band >> 1), cells, sizes, strict=True
        ):
            if r:
                start, stop, precinct = up(start - odd, 2), up(stop - odd, 2), precinct - 1
            start, stop = max(start, cell << precinct), min(stop, cell + 1 << precinct)
            sides.append(list(enumerate(_cells(start, stop, 1 << min(block, precinct)))))
        share = {}
        for (j, (y0, y1)), (i, (x0, x1)) in itertools.product(*reversed(sides)):
            place = Place(*where, x0, y0, x1 - x0, y1 - y0)
            share[i, j] = self.blocks[place] = self.content(place, self.layers)
        return share

    def _precincts(self, tile, extent, c):
        coding, spacing = self.coding_of(tile, c), self.components[c][2:]
        for r in range(coding.levels + 1):
            exponents = coding.precincts[r] if coding.precincts else (15, 15)
            scales = [step << coding.levels - r for step in spacing]
            ranges = [(up(a, s), up(b, s)) for (a, b), s in zip(extent, scales, strict=True)]
            columns, rows = (
                [start >> e for start, _ in _cells(*each, 1 << e)]
                for each, e in zip(ranges, exponents, strict=True)
            )
            sizes = list(zip(exponents, coding.block, strict=True))
            for row, column in itertools.product(rows, columns):
                bands = (1, 2, 3) if r else (0,)
                shares = [self._share((tile, c, r, b), ranges, (column, row), sizes) for b in bands]
                x = max(extent[0][0], (column << exponents[0]) * scales[0])
                y = max(extent[1][0], (row << exponents[1]) * scales[1])
                yield r, (y, x), _packets(shares, self.layers)

    def _ordered_packets(self, tile, extent):
        left = {
            (layer, r, c, at): packet
            for c in range(len(self.components))
            for r, at, packets in self._precincts(tile, extent, c)
            for layer, packet in enumerate(packets)
        }
        whole = [(0, 0, self.layers, 33, len(self.components), self.order)]
        for r0, c0, layers, r1, c1, order in self.changes.get(tile, self.changes.get(None, whole)):
            ranks = [(0, 1, 2, 3), (1, 0, 2, 3), (1, 3, 2, 0), (3, 2, 1, 0), (2, 3, 1, 0)][order]
            chosen = [k for k in left if k[0] < layers and r0 <= k[1] < r1 and c0 <= k[2] < c1]
            yield from map(left.pop, sorted(chosen, key=lambda k: [k[rank] for rank in ranks]))

    def _parameters(self, tile):
        index = "B" if len(self.components) <= 256 else "H"
        markers = b""
        for (owner, c), coding in self.overrides.items():  # COC first: its rank must protect it.
            if owner == tile and c is not None:
                start = struct.pack(f">{index}B", c, bool(coding.precincts))
                markers += segment(0x53, start + coding.parameters())
        if coding := self.coding if tile is None else self.overrides.get((tile, None)):
            flags = bool(coding.precincts) | self.sop << 1 | self.eph << 2
            start = struct.pack(">BBHB", flags, self.order, self.layers, self.colour_transform)
            markers += segment(0x52, start + coding.parameters())
        for entry in self.changes.get(tile, ()):
            markers += segment(0x5F, struct.pack(f">B{index}HB{index}B", *entry))
        return markers

    def _tile_parts(self, tile, extent):
        """Each part's markers, packed headers and data."""
        packets = list(enumerate(self._ordered_packets(tile, extent)))[: self.most_packets]
        for part in range(self.parts):
            start, stop = (len(packets) * each // self.parts for each in (part, part + 1))
            headers = data = b""
            for number, (header, body) in packets[start:stop]:
                header += b"\xff\x92" * self.eph
                data += segment(0x91, struct.pack(">H", number)) * self.sop
                data += body if self.packed else header + body
                headers += header
            markers = b"" if part else self._parameters(tile) + self.tile_extra
            markers += _packed(0x61, headers) if self.packed == "PPT" else b""
            yield tile, part, markers, headers, data

    def __bytes__(self):
        ends = [start + size for start, size in zip(self.offset, self.size, strict=True)]
        is_ht = any(coding.style & HT for coding in (self.coding, *self.overrides.values()))
        grid = (*ends, *self.offset, *self.tile, *self.tile_offset)
        size = struct.pack(">H8IH", 0x4000 * is_ht, *grid, len(self.components))
        size += b"".join(bytes([d - 1 | s << 7, dx, dy]) for d, s, dx, dy in self.components)
        data = b"\xff\x4f" + segment(0x51, size) + segment(0x50, b"\0\2\0\0\0\0") * is_ht
        data += self._parameters(None) + segment(0x5C, self.steps) + self.main_extra
        parts = [part for each in enumerate(self.tiles()) for part in self._tile_parts(*each)]
        parts.sort(key=lambda part: part[1])
        if self.packed == "PPM":
            data += _packed(0x60, b"".join(struct.pack(">I", len(p[3])) + p[3] for p in parts))
        for index, (tile, part, markers, _, body) in enumerate(parts, 1):
            length = 0 if self.open_ended and index == len(parts) else 14 + len(markers + body)
            start = struct.pack(">HIBB", tile, length, part, self.parts * self.declare_parts)
            data += segment(0x90, start) + markers + b"\xff\x93" + body
        return data + EOC


def _packed(code, payload):
    """In several markers, the last first."""
    size = max(7, up(len(payload), 200))
    pieces = [payload[start : start + size] for start in range(0, len(payload) or 1, size)]
    return b"".join(segment(code, bytes([i]) + p) for i, p in reversed(list(enumerate(pieces))))


def example(passes=(CLEANUP,), counts=None, missing=6, planes=7, **options):
    """The 5 x 3 picture, in a sub-band of ``planes`` bit-planes."""
    block = Block(missing, list(passes), counts or [len(passes)])
    options = {"steps": bytes([0x20, planes << 3]), "content": lambda *_: block, **options}
    return bytes(Stream(layers=len(block.counts), **options))
