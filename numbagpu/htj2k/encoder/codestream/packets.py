"""Writes a packet's header, and lists it and its blocks' segments among the pieces of a stream."""

from __future__ import annotations

from typing import Any

from numba import int64, uint8, uint32

from numbagpu.htj2k.codestream.state import integers
from numbagpu.htj2k.encoder.tables import SEGMENTS, segments_at
from numbagpu.jit.intrinsics.words import bit_length
from numbagpu.jit.portable import items_at, portable, record_reader, subroutine

# A stream is the concatenation of its pieces, which lie anywhere on the host.
PIECE = integers("address length")
piece_at = record_reader(PIECE)

# Two tag trees of 15 levels, 31 planes, the passes, Lblock and two lengths, at 7 bits a byte.
HEADER_BYTES_A_BLOCK = 20
HEADER_BYTES_A_PACKET = 2
_SEGMENTS_BYTES = SEGMENTS.itemsize
_ABSENT, _WRITTEN = 0x7F, 0x80  # A node is the least P of the coded blocks under it, and a flag.


def node_bytes(blocks: int) -> int:
    """The room for the tag tree of so many blocks."""
    return 3 * blocks + 32


@portable
def add_piece(stream: Any, address: int, length: int) -> Any:
    piece = piece_at(stream.pieces, stream.piece_count)
    piece.address, piece.length = address, length
    stream.piece_count += 1
    stream.length += length
    return piece


@subroutine
def _put(stream: Any, value: int, count: int) -> None:
    bits, count, width = stream.bits << count | value, stream.bit_count + count, stream.byte_width
    while count >= width:
        count -= width
        byte = bits >> count & (1 << width) - 1
        items_at(stream.headers, 1, uint8)[0] = byte
        stream.headers, width = stream.headers + 1, 7 if byte == 0xFF else 8
    stream.bits, stream.bit_count, stream.byte_width = bits & (1 << count) - 1, count, width


@portable
def _row_length(across: int, height: int) -> int:
    return (across - 1 >> height) + 1


@subroutine
def _build_tree(stream: Any, blocks: int, across: int, down: int) -> tuple[int, int]:
    """Lays the nodes out from the leaves up. Returns the root's height and index."""
    nodes = items_at(stream.nodes, 3 * across * down + 32, uint8)
    for k in range(across * down):
        block = segments_at(blocks, k)
        nodes[k] = block.skipped_planes if block.cleanup_length > 0 else _ABSENT
    height = start = 0
    while across > 1 or down > 1:
        parents, half_across, half_down = start + across * down, across + 1 >> 1, down + 1 >> 1
        for k in range(half_across * half_down):
            nodes[parents + k] = _ABSENT
        for j in range(down):
            for i in range(across):
                parent = parents + (j >> 1) * half_across + (i >> 1)
                nodes[parent] = min(nodes[parent], nodes[start + j * across + i])
        height, start, across, down = height + 1, parents, half_across, half_down
    return height, start


@portable
def _put_tags(stream: Any, across: int, down: int, root: tuple[int, int], i: int, j: int) -> bool:
    """A block's inclusion, and its P if it is included, which is the result.

    One tree serves both, since with one layer a node is included if any block under it has a P.
    """
    nodes = items_at(stream.nodes, 3 * across * down + 32, uint8)
    height, start = root
    inclusion = inclusion_count = planes = planes_count = bound = 0
    is_included = segments_at(stream.blocks, j * across + i).cleanup_length > 0
    while True:
        index = start + (j >> height) * _row_length(across, height) + (i >> height)
        node = int64(nodes[index])
        if not (i | j) & (1 << height) - 1:  # This is the node's first block.
            inclusion, inclusion_count = (
                inclusion << 1 | int64(node != _ABSENT),
                inclusion_count + 1,
            )
        if is_included and node < _WRITTEN:
            planes, planes_count = planes << node - bound + 1 | 1, planes_count + node - bound + 1
            nodes[index] = node | _WRITTEN
        if node == _ABSENT or not height:
            break
        bound, height = node & _ABSENT, height - 1
        start -= _row_length(across, height) * _row_length(down, height)
    _put(stream, inclusion, inclusion_count)
    _put(stream, planes, planes_count)
    return bool(is_included)


@portable
def _put_lengths(stream: Any, block: Any) -> None:
    passes, cleanup, refinement = (
        int64(block.passes),
        int64(block.cleanup_length),
        int64(block.refinement_length),
    )
    extra = int64(passes == 3)
    width = max(3, int64(bit_length(uint32(cleanup | refinement >> extra))))
    code, count = (0, 1) if passes == 1 else (0b10, 2) if passes == 2 else (0b1100, 4)
    _put(stream, code << width - 2 | (1 << width - 2) - 2, count + width - 2)
    _put(stream, cleanup, width)
    add_piece(stream, stream.output + block.cleanup, cleanup)
    if passes > 1:
        _put(stream, refinement, width + extra)
        add_piece(stream, stream.output + block.refinement, refinement)


@subroutine
def write_packet(stream: Any, packet: Any) -> None:
    number, count = stream.first_block + packet.first_block, 0
    for band in range(3):
        count += int64(packet.across[band]) * packet.down[band]
    has_blocks = 0
    for k in range(number, number + count):
        has_blocks |= int64(segments_at(stream.segments, k).cleanup_length > 0)
    header = add_piece(stream, stream.headers, 0)
    stream.bits, stream.bit_count, stream.byte_width = has_blocks, 1, 8
    for band in range(3 * has_blocks):
        across, down = int64(packet.across[band]), int64(packet.down[band])
        if not across:
            continue
        stream.blocks = stream.segments + number * _SEGMENTS_BYTES
        root = _build_tree(stream, stream.blocks, across, down)
        for j in range(down):
            for i in range(across):
                if _put_tags(stream, across, down, root, i, j):
                    _put_lengths(stream, segments_at(stream.blocks, j * across + i))
        number += across * down
    if stream.bit_count or stream.byte_width == 7:  # A header may not end in FF.
        _put(stream, int64(0), stream.byte_width - stream.bit_count)
    header.length = stream.headers - header.address
    stream.length += header.length
