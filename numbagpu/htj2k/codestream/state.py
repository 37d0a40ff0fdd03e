"""What all compiled parsing shares: its state, records and buffers, and its ways to give up.

Compiled code allocates nothing. It raises one of the exceptions below, and ``workspace`` either
enlarges a buffer and repeats the image, or words an error from the state and goes on to the next.
"""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from numba import int64, uint8, uint64

from numbagpu.htj2k.large_files import IN_FILE, UNREADABLE, read_exactly
from numbagpu.jit.portable import items_at, portable, row_reader, subroutine


class Damaged(Exception):
    """Its text, like that of the next three, may name fields of the state in braces."""


class Unsupported(Exception):
    pass


class BadRequest(Exception):
    """The caller's arguments do not suit the stream."""


class Unreadable(Exception):
    """A file has not given the bytes that it had when it was opened."""


class OverLimit(Exception):
    """Its text is the limit's name, and the state's ``value`` is what the stream claims."""


class NoRoom(Exception):
    """A buffer's ``used`` has passed its ``capacity``, or decoding its ``max_words``."""


def integers(names: str, align: bool = False) -> np.dtype[Any]:
    """A record of 64-bit integers. Without ``align``, a kernel reads its fields byte by byte."""
    return np.dtype([(name, "i8") for name in names.split()], align=align)


LIMITS = "tiles components precincts packets blocks parsing_steps"
# Beyond any memory, yet its product with a 16-bit field does not overflow.
LARGEST_COUNT = 1 << 46

STATE = integers(
    " ".join(f"max_{name}" for name in LIMITS.split()) + """
    precincts_seen packets_seen blocks_seen steps bytes_seen
    share shares buffers image mapped_images lists_packets
    """
    # The words of the arena and of the Part 1 blocks' scratch, and the most that both may come to.
    "arena_words arena_mark part1_words part1_mark max_words "
    # The bytes being read, and where they start in the source.
    "data length start "
    # If they are in a file: its descriptor, the C function, and the pages that were read last.
    "descriptor pread pages "
    # For messages. All but the last two are -1 where they do not apply.
    "tile component resolution layer at value "
    # The image.
    "components component_count reduce payload_offset windows main_styles main_coding "
    "main_orders main_order_count has_packed "
    # Its tile-parts.
    "tiles tile_count parts part_count parts_end has_end_marker packed packed_length "
    # Its index and the tile's packets in that, or 0; and the image whose index has failed it.
    "index packet_starts packet_count packet_end unindexed_image "
    # The tile's precincts from an earlier parse, or 0; and the tile to parse for later, or -1.
    "parsed_precincts kept_tile "
    # The tile.
    "x0 y0 x1 y1 styles coding orders order_count resolutions resolution_count "
    "precincts precinct_count layers most_levels packets_needed "
    # Its packets: the current tile-part's bytes, and the reader of headers.
    "part position part_end is_packed has_eph header header_length header_start header_position "
    "bits bit_count body_length"
)
State = Annotated[Any, STATE]

# Headers are short and far apart. Each page has one slot, and the slots follow their pages' starts.
_PAGE_BYTES, _SLOTS = 1024, 32
PAGES_BYTES = _SLOTS * (8 + _PAGE_BYTES)

# ``mark`` is how much was used when the image began.
BUFFER = integers("address capacity used mark")
SCRATCH, COMPONENTS, BLOCKS, SYNTHESES, STORES, SPILL, PACKETS = range(7)
BUFFER_COUNT = 7

state_at = row_reader(STATE)
_buffer_at = row_reader(BUFFER)

# What parsing keeps about images, and in scratch about the tile at hand.
IMAGE = integers(
    "address length descriptor x0 y0 x1 y1 first_component component_count tiles levels reversible "
    "colour_transform colorspace has_mapping "
    # The grid of tiles, where the codestream starts in its source, and its first SOT marker.
    "tile_x0 tile_y0 tile_width tile_height tiles_across start header_end "
    # Where the contents of the pclr, cmap and cdef boxes lie in the source; 0 if absent.
    "palette palette_end component_map component_map_end definitions definitions_end "
    # The addresses, or 0, of an INDEXED_TILE row and of a ``parsed_precincts`` for each tile.
    "index parsed_tiles "
    # What the image was last planned with, so that a block's row can be traced back.
    "reduce payload_offset"
)
COMPONENT = integers("image depth signed dx dy")
WINDOW = integers("x0 y0 x1 y1")

# How a component is coded. Each group of positions has the rank of the marker that set it.
STYLE = integers(
    "coding has_precincts coding_rank steps steps_end steps_rank region_shift "
    "levels reversible block_style first_resolution"
)
# One entry of a POC marker, or the whole progression.
ORDER = integers("first_resolution first_component end_layer end_resolution end_component kind")
LRCP, RLCP, RPCL, PCRL, CPRL = range(5)

TILE = integers("first_part last_part part_count declared_parts")
# ``next`` is -1 in a tile's last part. ``packed`` is its place in the joined PPM markers.
PART = integers("header body end is_cut next packed packed_length")
# Addresses and counts of positions: of a tile's SOT markers, and of its packets and their end.
INDEXED_TILE = integers("part_starts part_count packet_starts packet_count")

# Sizes are exponents. A precinct is 2^blocks_x blocks across in each sub-band. Those from
# ``first_column`` and ``first_row`` are listed, and the ``wanted`` ones are needed.
RESOLUTION = integers(
    "x0 y0 x1 y1 component number precinct_x precinct_y block_x block_y blocks_x blocks_y "
    "first_column first_row across down first_precinct bands band_count "
    "wanted_i0 wanted_j0 wanted_i1 wanted_j1"
)
# Blocks are numbered on the grid anchored at 0: [i0, i1) exist, and [wanted_i0, wanted_i1) are
# needed. ``origin`` is the arena's word for sample (0, 0), and ``step`` the bits of a float32.
BAND = integers(
    "x0 y0 x1 y1 i0 j0 i1 j1 wanted_i0 wanted_j0 wanted_i1 wanted_j1 origin pitch planes step"
)
# ``bands`` is 0 until it is opened. ``bodies`` has the position of each layer's packet body.
PRECINCT = integers("resolution column row next_layer is_needed bands bodies")
# The grid of a precinct's blocks in one sub-band, and its two tag trees of ``node_count`` nodes.
PRECINCT_BAND = integers("i0 j0 across down blocks trees node_count")

Images = Annotated[Any, IMAGE, 1]
Components = Annotated[Any, COMPONENT, 1]
Tile = Annotated[Any, TILE]
Precinct = Annotated[Any, PRECINCT]

image_at = row_reader(IMAGE)
component_at = row_reader(COMPONENT)
window_at = row_reader(WINDOW)
style_at = row_reader(STYLE)
order_at = row_reader(ORDER)
tile_at = row_reader(TILE)
part_at = row_reader(PART)
indexed_tile_at = row_reader(INDEXED_TILE)
resolution_at = row_reader(RESOLUTION)
band_at = row_reader(BAND)
precinct_at = row_reader(PRECINCT)
precinct_band_at = row_reader(PRECINCT_BAND)


@portable
def buffer(state: Any, which: int) -> Any:
    return _buffer_at(state.buffers, BUFFER_COUNT, which)


@portable
def reserve(state: Any, which: int, size: int) -> Any:
    """The address of the buffer's next ``size`` bytes."""
    chosen = _buffer_at(state.buffers, BUFFER_COUNT, which)
    chosen.used += size
    if chosen.used > chosen.capacity:
        raise NoRoom
    return chosen.address + chosen.used - size


@subroutine
def zeroed(state: Any, size: int) -> Any:
    """The address of new scratch, which is always taken in whole 64-bit words."""
    count = (size + 7) >> 3
    address = reserve(state, SCRATCH, 8 * count)
    words = items_at(address, count, int64)
    for index in range(count):
        words[index] = 0
    return address


@subroutine
def begin_image(state: Any, image: Any) -> None:
    state.data, state.length, state.descriptor = image.address, image.length, image.descriptor
    if state.data >= IN_FILE:
        for slot in range(_SLOTS):
            items_at(state.pages, _SLOTS, int64)[slot] = -1
    state.start = state.at = state.index = 0
    state.tile = state.component = state.resolution = state.layer = -1
    state.precincts_seen = state.packets_seen = state.blocks_seen = state.steps = 0
    state.arena_mark, state.part1_mark = state.arena_words, state.part1_words
    buffer(state, SCRATCH).used = 0
    for which in range(BUFFER_COUNT):
        each = buffer(state, which)
        each.mark = each.used


@portable
def check_again(holds: bool) -> None:
    """For bytes that are read after they were checked, since a file or a buffer may change."""
    if not holds:
        raise Damaged("the stream changed while it was being read")


@portable
def check_words(state: Any) -> None:
    if state.arena_words + state.part1_words > state.max_words:
        raise NoRoom


@portable
def count_steps(state: Any, steps: int) -> None:
    """For every loop whose length a stream sets without paying for it in bytes."""
    state.steps += steps
    if state.steps > state.max_parsing_steps:
        state.value = state.steps
        raise OverLimit("parsing_steps")


@subroutine
def _number_in_file(state: Any, address: int, size: int) -> Any:
    starts, value = items_at(state.pages, _SLOTS, int64), 0
    for position in range(address - IN_FILE, address - IN_FILE + size):
        first = position & -_PAGE_BYTES
        slot = first // _PAGE_BYTES % _SLOTS
        page = state.pages + 8 * _SLOTS + slot * _PAGE_BYTES
        if starts[slot] != first:
            count = min(state.data - IN_FILE + state.length - first, _PAGE_BYTES)
            if not read_exactly(state.pread, state.descriptor, first, count, page):
                raise Unreadable(UNREADABLE)
            starts[slot] = first
        value = value << 8 | int64(items_at(page, _PAGE_BYTES, uint8)[position - first])
    return value


@portable
def byte_at(state: Any, address: int, length: int, position: int) -> Any:
    """One of ``length`` bytes, which are in memory or in the state's file."""
    if address >= IN_FILE:
        return _number_in_file(state, address + position, int64(1))
    # An unsigned index does not wrap round, so a bounds check catches negative ones too.
    return int64(items_at(address, length, uint8)[uint64(position)])


@portable
def byte(state: Any, position: int) -> Any:
    return byte_at(state, state.data, state.length, int64(position))


@portable
def number(state: Any, position: int, size: int) -> Any:
    """Unsigned and big-endian."""
    if state.data >= IN_FILE:
        return _number_in_file(state, state.data + position, int64(size))
    data = items_at(state.data, state.length, uint8)
    value = 0
    for index in range(size):
        value = value << 8 | int64(data[uint64(position + index)])
    return value


@subroutine
def copy_bytes(state: Any, source: int, length: int, start: int, size: int, target: int) -> None:
    new = items_at(target, size, uint8)
    for index in range(size):
        new[index] = byte_at(state, source, length, start + index)


@portable
def divide_up(value: int, divisor: int) -> int:
    return value if divisor == 1 else (value + divisor - 1) // divisor


@portable
def shift_up(value: int, bits: int) -> int:
    return -(-value >> bits)


@portable
def area(width: int, height: int) -> Any:
    """The product, or ``LARGEST_COUNT`` if that is less. Two sides of 32 bits may overflow."""
    return int64(min(float(width) * height, LARGEST_COUNT))
