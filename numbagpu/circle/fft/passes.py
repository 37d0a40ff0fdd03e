"""Turns one pass over some views into a launch."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from numbagpu.circle import words
from numbagpu.circle.fft import pass_kernel, tables
from numbagpu.circle.fft.pass_kernel import Pass
from numbagpu.circle.fft.schedule import COLUMN, VECTOR_BITS, Side
from numbagpu.circle.fft.splitting import Share
from numbagpu.core.layout import Axis, Ints, View
from numbagpu.jit.intrinsics.access import WIDEST
from numbagpu.jit.intrinsics.indexing import divisor, loop_table
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder

_FIELDS = 4
_NEIGHBOUR_BITS = 3


class Job(NamedTuple):
    """A pass, and the log lengths of the columns that it reads and writes."""

    share: Share
    log_source: int
    log_target: int
    interpolates: bool
    evaluates: bool
    natural: bool

    @property
    def log_tiled(self) -> int:
        """The log length of what is cut into tiles. A block that extends makes all the copies."""
        return self.log_source if self.interpolates else self.log_target

    @property
    def is_packed(self) -> bool:
        """Whether a tile holds several columns."""
        return self.log_tiled < self.share.tile_bits

    @property
    def can_work_in_place(self) -> bool:
        """Whether no block writes where another reads, if the source begins the target."""
        is_whole = self.log_tiled <= self.share.tile_bits
        if self.log_source != self.log_target:
            return self.interpolates and not self.is_packed
        return is_whole or not self.natural

    def accepts(self, view: View) -> bool:
        """Whether the kernel can read or write the view as it lies."""
        if self.is_packed or view.shape[-1] < WIDEST // 4:
            return words.is_dense(view)
        return words.is_aligned_to(view, WIDEST)

    def tile(self) -> Ints:
        """The bits of its layers, and then those that make the longest runs in memory."""
        positions = range(self.log_tiled)[:: -1 if self.natural else 1]
        wanted = dict.fromkeys((*self.share.layers, *positions, *range(COLUMN, 2 * COLUMN)))
        return tuple(sorted(itertools.islice(wanted, self.share.tile_bits)))

    def side(self, log_size: int, natural: bool) -> Side:
        def weight(bit: int) -> int:
            if bit >= COLUMN:
                return 1 << log_size + bit - COLUMN
            return 0 if bit >= log_size else 1 << (log_size - 1 - bit if natural else bit)

        weights = tuple((bit, weight(bit)) for bit in self.tile())
        return Side(weights, min(VECTOR_BITS, log_size), natural)


def add_pass(
    builder: Builder, job: Job, source: View, target: View, kept: View | None, is_first: bool
) -> None:
    """The job accepts the views. ``kept`` receives the coefficients, in a pass that extends."""
    spec = Pass(
        layers=tuple(job.share.layers),
        register_bits=job.share.register_bits,
        source=job.side(job.log_source, job.natural and job.interpolates),
        target=job.side(job.log_target, job.natural and job.evaluates),
        kept=kept and job.side(job.log_source, False),
        interpolates=job.interpolates,
        evaluates=job.evaluates,
        is_first=is_first,
    )
    extends = job.interpolates and job.evaluates
    views = (source, target, kept or target) if extends else (source, target)
    count = math.prod(source.shape[:-1])
    groups, tiles = -(-count >> spec.column_bits), 1 << max(job.log_tiled - len(spec.bits), 0)
    loops = _loops(views, spec.column_bits)
    grid = divisor(groups if spec.is_column_first else tiles)
    constants = ((job.log_source, job.log_target), grid, _fields(job), count, *loops)
    directions = [(job.log_source, True)] * job.interpolates + [
        (job.log_target, False)
    ] * job.evaluates
    twiddles = tuple(tables.request(builder, *direction) for direction in directions)
    kernel = _kernel(spec, len(loops[0]), builder.device)
    builder.steps.append(Launch(kernel, groups * tiles, views, constants, tables=twiddles))


def _kernel(spec: Pass, table_length: int, device: Device) -> Kernel:
    extends = spec.interpolates and spec.evaluates
    threads, shared_bytes = 1 << len(spec.bits) - spec.register_bits, spec.shared_bytes()
    resident = device.resident_blocks(threads, _registers(spec), shared_bytes)
    make = pass_kernel.extend if extends else pass_kernel.transform
    return Kernel(make, (spec, table_length), threads, shared_bytes, resident)


def _registers(spec: Pass) -> int:
    """How many a thread needs, so as not to spill."""
    held = (spec.interpolates + spec.evaluates) << spec.register_bits
    # Gathering reversed words from several columns takes guards and addresses besides.
    gathers = spec.source.is_natural and spec.column_bits > 0
    return max(64, 2 * held + 16 * gathers)


def _loops(views: Sequence[View], column_bits: int) -> list[tuple[Ints, ...]]:
    """For each view after the source, a table that locates a tile's columns in the two."""
    if column_bits:
        axes = [Axis(1, tuple(4 * view.shape[-1] << column_bits for view in views))]
    else:
        axes = words.columns_of(*views)
    return [
        loop_table(
            [Axis(extent, (strides[0], strides[k])) for extent, strides in axes], allow_single=True
        )
        for k in range(1, len(views))
    ]


def _fields(job: Job) -> tuple[Ints, ...]:
    """Where the bits of a tile's number go in its position; see ``pass_kernel._find_tile``.

    The copies of a blow-up come early, so that they find their coefficients in the cache.
    """
    tile = job.tile()
    rest = [bit for bit in range(job.log_tiled) if bit not in tile]
    copies = [bit for bit in rest if bit >= job.log_source]
    order = list(dict.fromkeys((*rest[:_NEIGHBOUR_BITS], *copies, *rest)))
    fields = []
    for _, pairs in itertools.groupby(enumerate(order), key=lambda pair: pair[1] - pair[0]):
        (first, bit), *others = pairs
        fields.append(((2 << len(others)) - 1, first, bit))
    return (*fields, *[(0, 0, 0)] * (_FIELDS - len(fields)))
