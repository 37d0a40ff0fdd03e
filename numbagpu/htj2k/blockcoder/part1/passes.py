"""The coding passes of ITU-T T.800, Annex D. They are serial, so a thread takes a whole block.

A *window* is a group's shifted mask with the nearest column of the group on each side. The sample
at bit ``at`` of a mask has its neighbourhood from bit ``at`` of the window on.
"""

from __future__ import annotations

from typing import Any

from numba import int64

from numbagpu.htj2k.blockcoder.part1.contexts import (
    FIRST_REFINEMENT,
    LATER_REFINEMENT,
    RAW,
    RAW_SIGNIFICANCE,
    RAW_SIGNS,
    RUN,
    SIGNS,
    TABLE_BYTES,
    UNIFORM,
)
from numbagpu.htj2k.blockcoder.part1.groups import (
    FIRST_ROW,
    SHIFT,
    addresses_of,
    group_at,
    group_count,
    plane_count,
    shape_of,
)
from numbagpu.htj2k.blockcoder.part1.mq import decide, fill, reset_contexts, start
from numbagpu.htj2k.blockcoder.status import BAD_SEGMENTATION, OK
from numbagpu.htj2k.styles import (
    CAUSAL,
    CLEANUP,
    PROPAGATION,
    REFINEMENT,
    RESET,
    SEGMENTATION,
    is_raw,
    segment_of,
)
from numbagpu.jit.intrinsics.words import i32, low_bits, smaller, trailing_zeros, u32
from numbagpu.jit.portable import items_at, portable

_OWN = (1 << 48) - 1 << 6  # The part of a window that is the group's.
_NEIGHBOURHOOD, _CROSS = 0o70707, 0o20502
_COLUMN_NEIGHBOURHOOD = 0o777777
_LATER_NEIGHBOURS = 0o342  # The sample below, and the three to the right.
_SEGMENTATION_SYMBOLS = 0b1010
_FILL_BELOW = 24  # Lanes that fill together at a group's start seldom stop to do it alone.


@portable
def _window(before: int, own: int, after: int) -> int:
    return before >> 48 | own | after << 48


@portable
def _beside(window: int) -> int:
    """The mask of the samples that have a neighbour in a window."""
    vertical = window | window >> 2
    columns = vertical | window >> 1
    return columns | vertical >> 6 | columns >> 12


@portable
def _fold(bits: int) -> int:
    """Moves the right column into the gap between the other two, which leaves nine bits."""
    return i32((bits | bits >> 9) & 511)


@portable
def _read_symbols(coder: Any, count: int, model: Any) -> tuple[int, Any]:
    value = i32(0)
    for _ in range(count):
        bit, coder = decide(coder, i32(UNIFORM), model)
        value = i32(2 * value + bit)
    return value, coder


@portable
def _find_significant(
    coder: Any, model: Any, tables: Any, todo: int, unknown: int, significant: int, negative: int
) -> tuple[Any, int, int, int]:
    """A group's SigProp or cleanup pass. Returns the coder, the samples visited, and both windows.

    It visits ``todo``, and those of ``unknown`` that gain a neighbour on the way. One loop serves
    both passes, since no sample of the first can be in a run.
    """
    neighbours, visited = model[1], todo
    while todo:
        at = trailing_zeros(todo)
        near = i32(significant >> at)
        in_run = (i32(todo >> at) & 15 == 15) & (near & _COLUMN_NEIGHBOURHOOD == 0)
        context = i32(neighbours[u32(tables[0] + _fold(i32(near & _NEIGHBOURHOOD)))])
        bit, coder = decide(coder, i32(RUN if in_run else context), model)
        todo ^= (15 if in_run else 1) << at
        if bit:
            if in_run:  # The rows below the one that ends it follow the ordinary rule.
                row, coder = _read_symbols(coder, 2, model)
                todo |= (14 << row & 15) << at
                at = i32(at + row)
                near = i32(0)
            signs = i32(near & _CROSS | i32(negative >> at) >> 1 & _CROSS >> 1)
            entry = i32(neighbours[u32(tables[1] + _fold(signs))])
            bit, coder = decide(coder, i32(entry >> 1), model)
            significant |= 1 << SHIFT << at
            negative |= int64(i32((bit ^ entry & 1) << SHIFT)) << at
            todo |= _LATER_NEIGHBOURS << at & unknown
            visited |= todo
    return coder, visited, significant, negative


@portable
def _refine(coder: Any, model: Any, raw: bool, todo: int, refined: int, beside: int) -> Any:
    """A group's MagRef pass. Returns the coder, and the mask of the new bits."""
    bits = 0
    while todo:
        sample = todo & -todo
        todo ^= sample
        context = (
            LATER_REFINEMENT if sample & refined else FIRST_REFINEMENT + (sample & beside != 0)
        )
        bit, coder = decide(coder, i32(RAW if raw else context), model)
        bits |= sample if bit else 0
    return coder, bits


@portable
def _share_row(group: Any, significant: int, negative: int) -> None:
    if significant:
        group.significant |= significant
        group.negative |= negative


@portable
def _significance_pass(
    coder: Any, model: Any, coding: Any, around: Any, todo: int, unknown: int, window: int
) -> tuple[Any, int]:
    """Returns the coder and the new samples, shifted. It tells the groups above and below."""
    above, before, group, after, below = around
    signs = _window(before.negative, group.negative, after.negative)
    coder, group.visited, grown, signs = _find_significant(
        coder, model, coding, todo, unknown, window, signs
    )
    found = grown ^ window
    group.significant, group.negative = grown & _OWN, signs & _OWN
    top, bottom = found & coding[2], found & FIRST_ROW << SHIFT + 3
    _share_row(above, top << 4, (top & signs) << 4)
    _share_row(below, bottom >> 4, (bottom & signs) >> 4)
    return coder, found


@portable
def _run_pass(coder: Any, model: Any, block: Any, number: int, groups: int, plane: Any) -> Any:
    """Its loops count in 32 bits, since a sparse pass does little else."""
    stripes, across = shape_of(block)
    style, count, pitch = int64(block.style), group_count(stripes, across), i32(across + 1)
    kind, raw = i32(number % 3), is_raw(number, style)
    # The tables of significance and of signs, and the samples that the stripe above may see.
    coding = (
        i32(RAW_SIGNIFICANCE if raw else block.band * TABLE_BYTES),
        i32(RAW_SIGNS if raw else SIGNS),
        0 if style & CAUSAL else FIRST_ROW << SHIFT,
    )
    index, place, width, rows_left = pitch, u32(0), i32(block.width), i32(block.height)
    while rows_left > 0:
        rows, columns_left = FIRST_ROW * low_bits(15, smaller(rows_left, 4)), width
        before, own = 0, group_at(groups, count, index).significant
        while columns_left > 0:
            group, following = group_at(groups, count, index), group_at(groups, count, index + 1)
            after, visited, bits = following.significant, group.visited, plane[place]
            window = _window(before, own, after)
            inside = rows & ~(-1 << i32(6 * smaller(columns_left, 8)))
            unknown, beside = inside & ~(own >> SHIFT), _beside(window)
            others = unknown if kind == CLEANUP else inside ^ unknown
            todo = unknown & beside if kind == PROPAGATION else others & ~visited
            if todo:
                if coder[2] < _FILL_BELOW:
                    coder = fill(coder, model[5])
                if kind == REFINEMENT:
                    coder, new = _refine(coder, model, raw, todo, group.refined, beside)
                    group.refined = todo
                else:
                    around = (
                        group_at(groups, count, index - pitch),
                        group_at(groups, count, index - 1),
                        group,
                        following,
                        group_at(groups, count, index + pitch),
                    )
                    unknown = unknown if kind == PROPAGATION else 0
                    coder, found = _significance_pass(
                        coder, model, coding, around, todo, unknown, window
                    )
                    own, new = own | found, found >> SHIFT
                plane[place] = bits | new
            elif kind == PROPAGATION and visited:
                group.visited = 0
            before, own = own, after
            index, place, columns_left = i32(index + 1), u32(place + 1), i32(columns_left - 8)
        index, rows_left = i32(index + 1), i32(rows_left - 4)
    return coder


@portable
def decode_passes(block: Any, model: Any, scratch: int) -> int:
    """Fills in the block's own scratch, and returns its status."""
    stripes, across = shape_of(block)
    groups, planes = addresses_of(block, scratch)
    size, passes, style = stripes * across, int64(block.part1_passes), int64(block.style)
    count = (planes - groups >> 3) + size * plane_count(block)
    words = items_at(groups, count, int64)
    while count:
        count -= 1
        words[count] = 0
    payload = model[5]
    coder = (u32(0), 0, i32(0), (i32(0), payload, i32(0), payload + block.refinement))
    for number in range(passes):
        if number == 0 or style & RESET:
            reset_contexts(model)
        if segment_of(number, style) == number:
            coder = start(coder[3][3], number, payload)
        plane = items_at(planes + 8 * size * ((number + 2) // 3), size, int64)
        coder = _run_pass(coder, model, block, number, groups, plane)
        # Those of the last pass can be wrong in a sound stream that OpenJPEG has truncated.
        if style & SEGMENTATION and number % 3 == CLEANUP and number + 1 < passes:
            symbols, coder = _read_symbols(coder, 4, model)
            if symbols != _SEGMENTATION_SYMBOLS:
                return BAD_SEGMENTATION
    return OK
