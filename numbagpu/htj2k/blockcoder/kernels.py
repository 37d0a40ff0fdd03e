"""Decodes blocks on the GPU.

MEL, VLC and the refinement streams are serial, so a thread takes a whole block. MagSgn is parallel
within a row of quads, so a warp takes a block, with a lane for each quad.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagpu.htj2k.blockcoder.lookup import TABLE_WORDS
from numbagpu.htj2k.blockcoder.magnitudes import (
    LINE_QUADS,
    RING_WORDS,
    coding_of,
    exponent_bound,
    plain_samples,
    plane_step,
    quad_length,
    read_quad,
    refined_samples,
    ring_index,
    stream_bytes,
    stream_word,
    unstuffed,
)
from numbagpu.htj2k.blockcoder.quads import decode_quads, pair_count, quad_words, suffix_length
from numbagpu.htj2k.blockcoder.refinement import decode_refinements, refinement_of
from numbagpu.htj2k.blockcoder.status import EXPONENT_TOO_LARGE, OK
from numbagpu.htj2k.tables import BLOCK
from numbagpu.jit.intrinsics.access import storer
from numbagpu.jit.intrinsics.indexing import (
    WARP,
    WHOLE_WARP,
    block_index,
    inclusive_sum,
    thread_index,
)
from numbagpu.jit.intrinsics.words import i32, larger, shift_left, shift_right, smaller, u32
from numbagpu.jit.language import cuda, device_function, types
from numbagpu.jit.portable import items_at, record_reader

WARPS = 4
THREADS = WARPS * WARP
_TWO_LINES = 2 * LINE_QUADS

_block_at = record_reader(BLOCK)
_store_two = storer(2)


@device_function
def _serial_row(lanes: int, count: int) -> int:
    """The block of a thread, or -1. Using few ``lanes`` of each warp spreads a small job out."""
    lane, warp = thread_index() & WARP - 1, block_index() * WARPS + (thread_index() >> 5)
    row = warp * lanes + lane
    return row if lane < lanes and row < count else -1


@device_function
def _quads_of(block: Any, scratch: int) -> tuple[Any, Any]:
    start = scratch + 4 * block.quads
    return items_at(start, 0, i32), items_at(
        start + 4 * quad_words(block.width, block.height), 0, i32
    )


def quads() -> Callable[..., None]:
    def ht_quads(
        blocks: int, count: int, lanes: int, payload: int, lookup: int, scratch: int, statuses: int
    ) -> None:
        table = cuda.shared.array(TABLE_WORDS, i32)
        for k in range(TABLE_WORDS // THREADS):
            index = k * THREADS + thread_index()
            table[index] = items_at(lookup, TABLE_WORDS, i32)[index]
        cuda.syncthreads()
        row = _serial_row(lanes, count)
        if row < 0:
            return
        block, status = _block_at(blocks, row), OK
        if block.passes:
            data = items_at(payload + block.cleanup, 0, types.uint8)
            width, height, words = i32(block.width), i32(block.height), _quads_of(block, scratch)[0]
            status = decode_quads(data, block.cleanup_length, width, height, table, words)
        items_at(statuses, count, types.uint8)[row] = status

    return ht_quads


def refinements() -> Callable[..., None]:
    def ht_refinements(
        blocks: int, count: int, lanes: int, payload: int, scratch: int, statuses: int
    ) -> None:
        row = _serial_row(lanes, count)
        if row < 0:
            return
        block = _block_at(blocks, row)
        if block.passes > 1 and items_at(statuses, count, types.uint8)[row] == OK:
            words, groups = _quads_of(block, scratch)
            data = items_at(payload + block.refinement, 0, types.uint8)
            decode_refinements(block, data, words, groups)

    return ht_refinements


@device_function
def _fill_ring(data: Any, length: int, ring: Any, lane: int, writer: Any) -> Any:
    """Adds four bytes for each lane.

    A writer is the lane's position in bytes, the ring's end in bits, the byte before the warp's,
    and the lane's bytes, read ahead.
    """
    position, end, last, ahead = writer
    word, position = stream_word(ahead, position, length), i32(position + 4 * WARP)
    ahead = stream_bytes(data, position, length)
    top = shift_right(word, 24)
    before = i32(cuda.shfl_sync(WHOLE_WARP, top, i32(lane - 1 & WARP - 1)))
    bits, count = unstuffed(word, before if lane else last)
    total = inclusive_sum(count, lane)
    start = i32(end + total - count)
    ring[ring_index(end, lane + 1)] = 0
    cuda.syncwarp()
    cuda.atomic.or_(ring, ring_index(start, 0), shift_left(bits, start))
    cuda.atomic.or_(ring, ring_index(start, 1), shift_right(shift_right(bits, 1), ~start))
    cuda.syncwarp()
    return position, i32(end + cuda.shfl_sync(WHOLE_WARP, total, WARP - 1)), before, ahead


@device_function
def _store_row(address: int, left: int, right: int, has_right: bool) -> None:
    if has_right and not address & 7:
        both = cuda.local.array(2, i32)
        both[0], both[1] = left, right
        _store_two(address, both, 0)
    else:
        row = items_at(address, 2, i32)
        row[0] = left
        if has_right:
            row[1] = right


@device_function
def clear(target: int, pitch: int, width: int, height: int, lane: int) -> None:
    for y in range(height):
        for x in range(lane, width, WARP):
            items_at(target + y * pitch, width, i32)[x] = 0


@device_function
def _quad_at(words: Any, pairs: int, x: int, y: int, columns: int, rows: int) -> int:
    return i32(words[u32(2 * y * pairs + x)]) if x < columns and y < rows else i32(0)


@device_function
def _read_row(
    data: Any, length: int, ring: Any, lane: int, quad: int, bound: int, reader: Any
) -> Any:
    """A warp's quads, as ``read_quad`` gives them. A reader is a position in bits, and a writer."""
    position, writer = reader
    own = quad_length(quad, bound)
    total = inclusive_sum(own, lane)
    end = i32(position + cuda.shfl_sync(WHOLE_WARP, total, WARP - 1))
    while writer[1] < end:
        writer = _fill_ring(data, length, ring, lane, writer)
    v, lower = read_quad(ring, i32(position + total - own), quad, bound)
    return v, lower, (end, writer)


@device_function
def _store_quad(
    target: int, pitch: int, x: int, y: int, width: int, height: int, samples: Any
) -> None:
    address, has_right = target + 2 * y * pitch + 8 * x, i32(2 * x + 1) < width
    _store_row(address, samples[0], samples[2], has_right)
    if i32(2 * y + 1) < height:
        _store_row(address + pitch, samples[1], samples[3], has_right)


def magnitudes(refined: bool) -> Callable[..., None]:
    """``refined`` is whether any block has refinement passes or a region of interest."""

    @device_function
    def decode(
        block: Any, data: Any, scratch: int, target: int, ring: Any, lines: Any, lane: int
    ) -> bool:
        """Returns whether this lane met an exponent that is too large."""
        width, height, pitch = i32(block.width), i32(block.height), 4 * block.pitch
        columns, rows, pairs = i32(width + 1 >> 1), i32(height + 1 >> 1), pair_count(width)
        words = items_at(scratch + 4 * block.quads, 0, types.uint16)
        groups = _quads_of(block, scratch)[1]
        length = i32(block.cleanup_length - suffix_length(data, block.cleanup_length))
        most, plane = i32(block.skipped_planes + 2), i32(block.plane)
        step, coding = plane_step(block), coding_of(block)
        reader = (i32(0), (i32(4 * lane), i32(0), i32(0), stream_bytes(data, 4 * lane, length)))
        x, y, excess = lane, i32(0), i32(0)
        ahead = _quad_at(words, pairs, x, y, columns, rows)
        while y < rows:
            row_ends = i32(x - lane + WARP) >= columns
            next_x, next_y = (lane, i32(y + 1)) if row_ends else (i32(x + WARP), y)
            quad, ahead = ahead, _quad_at(words, pairs, next_x, next_y, columns, rows)
            samples, lower = (i32(0), i32(0), i32(0), i32(0)), i32(0)
            if refined or cuda.any_sync(
                WHOLE_WARP, quad != 0
            ):  # Lossy blocks have many empty rows.
                above = i32((y & 1) * LINE_QUADS + x)
                bound = exponent_bound(
                    quad, lines[u32(above)], lines[u32(above + 1)], lines[u32(above + 2)]
                )
                excess = larger(excess, bound - most)
                v, lower, reader = _read_row(
                    data, length, ring, lane, quad, smaller(bound, most), reader
                )
                if refined:
                    has_passes = coding[0] > 1 and x < columns
                    refinement = refinement_of(groups, pairs, x, y) if has_passes else i32(0)
                    samples = refined_samples(v, refinement, coding)
                else:
                    samples = plain_samples(v, plane, step)
            lines[u32((~y & 1) * LINE_QUADS + x + 1)] = lower
            if x < columns:
                _store_quad(target, pitch, x, y, width, height, samples)
            x, y = next_x, next_y
            cuda.syncwarp()
        return bool(excess)

    def ht_magnitudes(
        blocks: int, count: int, payload: int, scratch: int, arena: int, statuses: int
    ) -> None:
        rings = cuda.shared.array((WARPS, RING_WORDS), i32)
        # The exponents of two rows of quads: the one above, and the one being written.
        lines = cuda.shared.array((WARPS, _TWO_LINES), types.uint16)
        lane, warp = i32(thread_index() & WARP - 1), thread_index() >> 5
        row = block_index() * WARPS + warp
        if row >= count:
            return
        block, status = _block_at(blocks, row), items_at(statuses, count, types.uint8)
        target, is_bad = arena + 4 * block.target, False
        is_empty = block.passes == 0 or status[row] != OK
        if not is_empty:
            for x in range(lane, min((block.width + 63 >> 6 << 5) + 2, LINE_QUADS), WARP):
                lines[warp, x] = lines[warp, LINE_QUADS + x] = 0
            if lane == 0:
                rings[warp, 0] = 0
            cuda.syncwarp()
            data = items_at(payload + block.cleanup, 0, types.uint8)
            is_bad = decode(block, data, scratch, target, rings[warp], lines[warp], lane)
            is_bad = cuda.any_sync(WHOLE_WARP, is_bad)
        if is_bad and lane == 0:
            status[row] = EXPONENT_TOO_LARGE
        if is_empty or is_bad:
            clear(target, 4 * block.pitch, block.width, block.height, lane)

    return ht_magnitudes
