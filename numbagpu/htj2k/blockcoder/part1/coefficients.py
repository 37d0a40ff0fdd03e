"""Puts a Part 1 block's coefficients together from the masks that its passes left."""

from __future__ import annotations

from typing import Any

from numba import int64

from numbagpu.htj2k.blockcoder.magnitudes import coefficient
from numbagpu.htj2k.blockcoder.part1.groups import (
    SHIFT,
    addresses_of,
    group_at,
    group_count,
    group_index,
    plane_count,
    shape_of,
)
from numbagpu.htj2k.styles import PROPAGATION
from numbagpu.jit.intrinsics.words import i32
from numbagpu.jit.portable import items_at, portable


@portable
def store_column(block: Any, scratch: int, target: int, stripe: int, x: int) -> None:
    """Writes the samples of one column of a stripe. ``scratch`` is the block's own."""
    stripes, across = shape_of(block)
    groups, planes = addresses_of(block, scratch)
    group = group_at(groups, group_count(stripes, across), group_index(stripe, x >> 3, across))
    at, count, size = 6 * (x & 7), plane_count(block), stripes * across
    magnitudes, negative, visited = (0, 0, 0, 0), group.negative >> SHIFT + at, group.visited >> at
    if group.significant >> SHIFT + at & 15:
        masks = items_at(planes, count * size, int64)
        for plane in range(count):
            bits = masks[plane * size + stripe * across + (x >> 3)] >> at
            a, b, c, d = magnitudes
            upper = 2 * a | bits & 1, 2 * b | bits >> 1 & 1
            magnitudes = upper[0], upper[1], 2 * c | bits >> 2 & 1, 2 * d | bits >> 3 & 1
    # After a SigProp pass, only the samples that it visited have the last plane's bit.
    behind = ~visited if (block.part1_passes - 1) % 3 == PROPAGATION else 0
    last, pitch = int64(block.plane) + 1 - count, int64(block.pitch)
    shift, step, rows = int64(block.region_shift), block.step, int64(block.height) - 4 * stripe
    for row in range(4):
        if row < rows:
            lag, value = behind >> row & 1, i32(0)
            if magnitudes[0]:
                value = coefficient(
                    magnitudes[0] >> lag, negative >> row & 1, last + lag, shift, step
                )
            items_at(target + 4 * ((4 * stripe + row) * pitch + x), 1, i32)[0] = value
        magnitudes = magnitudes[1], magnitudes[2], magnitudes[3], 0
