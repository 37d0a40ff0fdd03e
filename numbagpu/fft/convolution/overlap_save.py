"""Overlap-save in one kernel, for short taps along one axis or two.

The block FFTs pad in their loads and crop in their stores.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from numbagpu.fft.block import columns, rows, tiles
from numbagpu.fft.block.access import Segments
from numbagpu.fft.block.rows import add_rows, readable
from numbagpu.fft.block.tiling import Tiling, tiling_for
from numbagpu.fft.convolution.rules import Convolution
from numbagpu.fft.convolution.tilings import AxisTiling, divided, overlapping
from numbagpu.fft.operands import with_fastest, with_last
from numbagpu.fft.rules import complex_dtype
from numbagpu.ops.steps import add_copy, add_scaled_copy
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.programs import Builder, Overlap

# Overlap-save wastes a filter's length of each segment, and short segments run a little faster.
_SEGMENT_OVER_TAPS = 8
_USUAL_SEGMENTS = (1024, 4096)
_TILE_SIDES = (32, 64, 128, 256)
_TILE_SLOWNESS = 2  # On an H100; and more as tiles grow, since fewer then share a multiprocessor.


def add_in_one_kernel(builder: Builder, convolution: Convolution) -> bool:
    """Adds nothing, and returns False, for several axes or for taps too long for one block."""
    *views, axes, _, dtype, conjugate_signal, conjugate_taps = convolution
    extents, is_real = convolution.extents()[0], dtype.kind == "f"
    n = _segment_length(extents.taps, extents.results)
    group = rows.group_for(n, dtype, builder.device)
    if len(axes) > 1 or not group:
        return False
    must_copy = builder.overlap(convolution.signal, convolution.target) is not Overlap.NONE
    signal, taps, target = (with_last(view, axes[0]) for view in views)
    taps = readable(builder, rows.distinct_rows(taps), dtype, conjugate=conjugate_taps)
    response = builder.temporary((*taps.shape[:-1], group.n + is_real), complex_dtype(dtype))
    add_rows(builder, "rfft" if is_real else "fft", group, (taps, None, response), 1)
    signal = readable(builder, signal, dtype, must_copy, conjugate_signal)
    response = response.broadcast_to((*target.shape[:-1], response.shape[-1]))
    operation = "real filter" if is_real else "filter"
    add_rows(builder, operation, group, (signal, response, target), 1 / n, overlapping(extents, n))
    return True


def _segment_length(taps: int, results: int) -> int:
    shortest, longest = _USUAL_SEGMENTS
    ample = max(min(max(_SEGMENT_OVER_TAPS * (taps - 1), shortest), longest), 2 * taps)
    return max(rows.SHORTEST, 1 << (min(ample, results + taps - 1) - 1).bit_length())


class Tile(NamedTuple):
    """One that a block filters whole. Its ``cost`` is in copies of the result."""

    cost: float
    tiling: Tiling
    axes: tuple[AxisTiling, ...]


def cheapest_tile(convolution: Convolution, device: Device) -> Tile | None:
    """For two axes, along which the signal and the target have columns side by side."""
    order = with_fastest(range(len(convolution.target.shape)), convolution.axes)
    views = (view.permute(order) for view in (convolution.signal, convolution.target))
    if len(convolution.axes) != 2 or not all(columns.has_columns(v, len(order) - 2) for v in views):
        return None
    extents, dtype, found = convolution.extents(), convolution.dtype, []
    for height, width in itertools.product(_TILE_SIDES, repeat=2):
        axes = tuple(filter(None, map(divided, extents, (height, width))))
        # With their overlaps, tiles that need a cluster measure slower than passes.
        if (
            len(axes) == 2
            and (tiling := tiling_for(height, width, dtype, device))
            and tiling.blocks == 1
        ):
            area = math.prod(
                a.n * a.signal.segments / e.results for a, e in zip(axes, extents, strict=True)
            )
            slowness = _TILE_SLOWNESS + tiling.shared_bytes / device.shared_bytes
            found.append(Tile(area * slowness, tiling, axes))
    return min(found, key=lambda tile: tile.cost, default=None)


def add_in_tiles(builder: Builder, convolution: Convolution, tile: Tile) -> None:
    """One kernel transforms the taps, and another filters every tile."""
    order, dtype = (
        with_fastest(range(len(convolution.target.shape)), convolution.axes),
        convolution.dtype,
    )
    signal, taps, target = (view.permute(order) for view in convolution[:3])
    (_, tiling, axes), is_real, rank = tile, dtype.kind == "f", len(order)
    taps = taps.without_repeats((rank - 2, rank - 1))
    if convolution.conjugate_taps or not columns.has_columns(taps, rank - 2):
        add_scaled_copy(
            builder,
            taps,
            dtype,
            taps := builder.temporary(taps.shape, dtype),
            1,
            convolution.conjugate_taps,
        )
    response = builder.temporary(
        (*taps.shape[:-2], tiling.height, tiling.width), complex_dtype(dtype)
    )
    name, device = "rfft" if is_real else "fft", builder.device
    builder.steps.append(tiles.launch_for(name, tiling, (taps, None, response), 1, device))
    signal = readable(builder, signal, dtype, conjugate=convolution.conjugate_signal)
    written = target
    if builder.overlap(signal, target) is not Overlap.NONE or target.dtype.kind != dtype.kind:
        written = builder.temporary(target.shape, dtype)
    views = signal, response.broadcast_to((*target.shape[:-2], *response.shape[-2:])), written
    down, across = (Segments(a.signal.segments, a.signal.framing, a.result.framing) for a in axes)
    name, factor = "real filter" if is_real else "filter", 1 / (axes[0].n * axes[1].n)
    builder.steps.append(tiles.launch_for(name, tiling, views, factor, device, (down, across)))
    add_copy(builder, written, target)
