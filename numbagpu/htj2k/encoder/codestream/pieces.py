"""Lists the pieces of whole streams, writing their headers on the way, and copies them together."""

from __future__ import annotations

from typing import Any

from numba import int64, uint8

from numbagpu.htj2k.codestream.markers import EOC, PLT, SOD, SOT
from numbagpu.htj2k.codestream.packet_rows import packet_at
from numbagpu.htj2k.codestream.state import integers
from numbagpu.htj2k.encoder.codestream.outlines import TILE_PART
from numbagpu.htj2k.encoder.codestream.packets import add_piece, piece_at, write_packet
from numbagpu.jit.host import host_function
from numbagpu.jit.intrinsics.host_calls import copy_bytes
from numbagpu.jit.portable import items_at, record_reader, subroutine

# The fields of a STREAM that its frame fixes. The last four start as the sizes of its scratch, and
# become the addresses at which it writes markers, packet headers, tag trees and pieces.
FRAME_FIELDS = (
    "before before_length comments comments_length after after_length "
    "outline header_length parts part_count packets markers headers nodes pieces"
)
SCRATCH_FIELDS = 4
STREAM = integers(
    f"{FRAME_FIELDS} first_block segments output target length piece_count is_too_long "
    "blocks bits bit_count byte_width"
)

PIECES_A_STREAM = 6  # Boxes, the codestream's own, the main header, comments, EOC and boxes again.
MARKER_BYTES_A_STREAM = 18
MARKER_BYTES_A_PART = 19
MARKER_BYTES_A_PACKET = 7  # Its length in PLT, and its share of further PLT markers.

_JP2C = int.from_bytes(b"jp2c", "big")
_LONGEST = (1 << 32) - 1
_LONGEST_MARKER = 2 + 0xFFFF
_MOST_LISTED_PACKETS = 256 * (_LONGEST_MARKER // 5 - 2)  # A tile-part has up to 256 PLT markers.

_stream_at, _part_at = record_reader(STREAM), record_reader(TILE_PART)


@subroutine
def _set(address: int, value: int, size: int) -> None:
    data = items_at(address, size, uint8)
    for k in range(size):
        data[k] = value >> 8 * (size - 1 - k)


@subroutine
def _append(stream: Any, value: int, size: int) -> None:
    _set(stream.markers, value, size)
    stream.markers += size


@subroutine
def _list_length(stream: Any, marker: int, length: int) -> int:
    """Adds to the PLT marker at an address, or to a further one. Returns the one that it used."""
    groups = 1
    while length >> 7 * groups:
        groups += 1
    if not marker or stream.markers + groups - marker > _LONGEST_MARKER:
        index = int64(items_at(marker, 5, uint8)[4]) + 1 if marker else 0
        marker = stream.markers
        _append(stream, PLT << 24 | index, int64(5))
    for k in range(groups - 1, -1, -1):
        _append(stream, length >> 7 * k & 0x7F | (0x80 if k else 0), int64(1))
    _set(marker + 2, stream.markers - marker - 2, int64(2))
    return marker


@subroutine
def _write_tile_part(stream: Any, part: Any, main_header: int) -> None:
    start, header = stream.length, add_piece(stream, stream.markers, int64(0))
    _append(stream, SOT << 32 | 10 << 16 | part.tile, int64(6))
    _append(stream, part.number << 8 | part.count, int64(6))
    copy_bytes(stream.markers, stream.outline + part.markers, part.markers_end - part.markers)
    stream.markers += part.markers_end - part.markers
    marker = int64(0)
    for index in range(part.first_packet, part.stop_packet):
        before = stream.length
        write_packet(stream, packet_at(stream.packets, part.stop_packet, index))
        if part.stop_packet - part.first_packet <= _MOST_LISTED_PACKETS:
            marker = _list_length(stream, marker, stream.length - before)
    _append(stream, int64(SOD), int64(2))
    header.length = stream.markers - header.address
    stream.length += header.length
    stream.is_too_long |= stream.length - start > _LONGEST
    _set(header.address + 6, stream.length - start, int64(4))
    _set(main_header + part.entry, stream.length - start, int64(4))


@host_function
def list_pieces(first: int, stop: int, streams: int) -> None:
    for index in range(first, stop):
        stream = _stream_at(streams, index)
        add_piece(stream, stream.before, stream.before_length)
        box = add_piece(stream, 0, 0)
        main_header = add_piece(stream, stream.markers, stream.header_length).address
        copy_bytes(main_header, stream.outline, stream.header_length)
        stream.markers += stream.header_length
        add_piece(stream, stream.comments, stream.comments_length)
        for number in range(stream.part_count):
            _write_tile_part(stream, _part_at(stream.parts, number), main_header)
        add_piece(stream, stream.markers, 2)
        _append(stream, int64(EOC), int64(2))
        if stream.before_length:
            box.address, size = stream.markers, stream.length - stream.before_length + 8
            _append(stream, (size if size <= _LONGEST else 1) << 32 | _JP2C, int64(8))
            if size > _LONGEST:
                _append(stream, size + 8, int64(8))
            box.length = stream.markers - box.address
            stream.length += box.length
        add_piece(stream, stream.after, stream.after_length)


@host_function
def copy_pieces(first: int, skipped: int, size: int, streams: int) -> None:
    """Fills ``size`` bytes of the targets, from ``skipped`` bytes into stream ``first`` on."""
    low, high = skipped, skipped + size
    while high > 0:
        stream, position = _stream_at(streams, first), 0
        for index in range(stream.piece_count):
            piece = piece_at(stream.pieces, index)
            start, stop = max(position, low), min(position + piece.length, high)
            if start < stop:
                copy_bytes(stream.target + start, piece.address + start - position, stop - start)
            position += piece.length
            if position >= high:
                break
        first, low, high = first + 1, low - stream.length, high - stream.length
