"""The kernel for middling products of 8-bit integers, on tensor cores, in one launch.

A block computes 32 x 32 results, and its warps take turns along the sum. Each lane reads its
fragments, 16 terms of 4 neighbouring lines of each operand, straight from memory. That is not the
order of the instruction's rows and terms, but a sum allows any that both operands share.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from numbagpu.core.layout import Axis, View, alignment
from numbagpu.jit import symbolic
from numbagpu.jit.intrinsics.indexing import WARP
from numbagpu.jit.symbolic import Item, Variable, only_if, permute_bytes, select
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.tensor.backends import scaling
from numbagpu.tensor.backends.kernels import common
from numbagpu.tensor.backends.kernels.common import Dtypes, LoopNest

_TILE, _WARPS = 32, 4
_LINES, _TERMS = 4, 16  # Of a lane.
_DEPTH = 4 * _TERMS  # Of a warp.
_PITCH = WARP + 4  # Between a lane's totals in shared memory. A row then has every bank once.
_NARROWEST = 4
# These take 20 to 30 µs on an H200, which is what cuBLAS and its copies cost the host.
LONGEST_SUM, MOST_PRODUCTS = 1 << 14, 1 << 31
_ONCE = Axis(1, (0, 0, 0))


class _Access(NamedTuple):
    """A load takes so many bytes: neighbours along the sum, or else one term of four lines."""

    nbytes: int
    is_along_sum: bool


def launch_for(work: LoopNest, device: Device) -> Launch | None:
    """None for other dtypes, sizes or cards, or if rows, columns, batch or sum has several loops.

    uint8 can be taken as int8 if only the low byte of a result is kept.
    """
    source, _, target = work.dtypes
    if not (source == "int8" or source == target == "uint8") or device.compute_capability < (8, 0):
        return None
    groups = [*work.grouped_outputs(), work.terms]
    if max(map(len, groups)) > 1:
        return None
    *lines, batch, terms = (group[0] if group else _ONCE for group in groups)
    # Neighbouring threads write along the second operand's lines.
    order = sorted((0, 1), key=lambda k: -abs(lines[k].strides[-1]))
    down, across = (-(-lines[k].extent // _TILE) for k in order)
    blocks, depth = batch.extent * down * across, terms.extent + -terms.extent % (_WARPS * _DEPTH)
    if min(each.extent for each in lines) < _NARROWEST:
        return None
    words, accesses = [terms.extent, down, across, batch.strides[-1]], []
    for k in order:
        words += lines[k].extent, *lines[k].strides, terms.strides[k], batch.strides[k]
        along = Axis(terms.extent, (terms.strides[k],))
        accesses.append(_access(work.operands[k], lines[k], along, batch.strides[k]))
    slowness = 2 if any(access.nbytes == 1 for access in accesses) else 1
    if slowness * depth > LONGEST_SUM or slowness * blocks * _TILE**2 * depth > MOST_PRODUCTS:
        return None
    form = work.dtypes, tuple(accesses), bool(work.flags & common.READS_OUT)
    kernel, views = Kernel(fragments, form, _WARPS * WARP), [work.operands[k] for k in order]
    return Launch(kernel, blocks, (*views, work.out), (*words,), True, scaling.NBYTES, True)


def _access(view: View, lines: Axis, terms: Axis, step: int) -> _Access:
    for along, other in (terms, lines), (lines, terms):
        nbytes = alignment(view.start, along.extent, other.strides[0], step)
        if along.strides[0] == 1 and nbytes >= 4:
            return _Access(nbytes, True) if along is terms else _Access(_LINES, False)
    return _Access(1, True)


def fragments(
    dtypes: Dtypes, accesses: tuple[_Access, ...], reads_out: bool
) -> Callable[..., None]:
    def multiply_fragments(words: Iterator[Item]) -> None:
        *starts, out = itertools.islice(words, 3)
        alpha, beta = (symbolic.unpack((next(words), next(words)), dtypes.work) for _ in range(2))
        terms, down, across = (next(words).to("uint32") for _ in range(3))
        block, thread = symbolic.block_index(), symbolic.thread_index()
        batch, warp, lane = (block // across // down).to("int64"), thread // WARP, thread % WARP
        out += batch * next(words)
        tiles = block // across % down, block % across
        a, b = (_Operand(*x, batch, words) for x in zip(starts, accesses, tiles, strict=True))

        shared = symbolic.SharedArray("int32", _WARPS * _TILE * _PITCH)
        for k, total in enumerate(_totals(a, b, terms)):
            shared[(warp * _TILE + k) * _PITCH + lane] = total
        symbolic.syncthreads()
        cell, column = (warp * 8 + lane % 8) * _PITCH + lane // 8, b.first + lane
        for row in range(0, _TILE, _WARPS):
            own, *others = (shared[cell + (k * _TILE * _PITCH + row)] for k in range(_WARPS))
            value, line = alpha * sum(others, own).to(dtypes.work), a.first + warp + row
            address = out + line.to("int64") * a.in_out + column.to("int64") * b.in_out
            with only_if((line < a.count) & (column < b.count)):
                if reads_out:
                    value += beta * symbolic.load(address, dtypes.target)[0].to(dtypes.work)
                symbolic.store(address, [value.to(dtypes.target)])

    return symbolic.kernel_of(multiply_fragments)


def _totals(a: _Operand, b: _Operand, terms: Item) -> list[Item]:
    """A warp's own sums. Lane ``4 g + t`` has rows from ``4 g`` and columns from ``8 t``."""
    thread = symbolic.thread_index()
    totals = [[Variable(symbolic.constant(0, "int32")) for _ in range(8)] for _ in range(_LINES)]
    first = Variable(thread // WARP * _DEPTH)
    with symbolic.loop_while(lambda: first.value < terms):
        own = first.value + thread % 4 * _TERMS
        left, right = a.read(own, terms, True), b.read(own, terms, False)
        for k, i, j in itertools.product((0, 2), (0, 2), range(_LINES)):
            sums = [totals[i + row][j + 4 * column] for row in (0, 1) for column in (0, 1)]
            rows = [left[i + row][k + half] for half in (0, 1) for row in (0, 1)]
            found = symbolic.add_int8_products(rows, right[j][k : k + 2], [x.value for x in sums])
            for each, value in zip(sums, found, strict=True):
                each.value = value
        first.value += _WARPS * _DEPTH
    return [total.value for row in totals for total in row]


class _Operand:
    """Lines beyond the edge repeat the last ones. Their results are not written."""

    def __init__(
        self, start: Item, access: _Access, tile: Item, batch: Item, words: Iterator[Item]
    ) -> None:
        count, stride, self.in_out, term_stride, step = itertools.islice(words, 5)
        self.first, self.count, self._access = tile * _TILE, count.to("uint32"), access
        self._term_stride = 1 if access.is_along_sum and access.nbytes > 1 else term_stride
        own = self.first + symbolic.thread_index() % WARP // 4 * _LINES
        together = 1 if access.is_along_sum else _LINES
        lines = (own + k for k in range(0, _LINES, together))
        lines = (select(line < self.count, line, self.count - together) for line in lines)
        self._lines = [start + batch * step + line.to("int64") * stride for line in lines]

    def read(self, first: Item, terms: Item, pads: bool) -> list[list[Item]]:
        """Four words for each line. It is enough that one operand ``pads`` the sum with zeros."""
        (nbytes, is_along_sum), found = self._access, [list[Item]() for _ in self._lines]
        for k in range(0, _TERMS, nbytes if is_along_sum else 1):
            exists = first + k < terms
            offset = select(exists, first + k, 0).to("int64") * self._term_stride
            for line, items in zip(self._lines, found, strict=True):
                kind = ("uint32", nbytes // 4) if nbytes > 1 else ("uint8", 1)
                loaded = (x.to("uint32") for x in symbolic.load(line + offset, *kind))
                items += (select(exists, x, 0) if pads else x for x in loaded)
        if nbytes == 1:
            return [[_transposed(*fours)[0] for fours in _fours(items)] for items in found]
        if is_along_sum:
            return found
        return [*map(list, zip(*(_transposed(*x) for x in _fours(found[0])), strict=True))]


def _fours(items: list[Item]) -> Iterator[list[Item]]:
    return (items[k : k + 4] for k in range(0, len(items), 4))


def _transposed(a: Item, b: Item, c: Item, d: Item) -> list[Item]:
    """Word ``k`` has byte ``k`` of each."""
    pairs = [(permute_bytes(a, b, x), permute_bytes(c, d, x)) for x in (0x5140, 0x7362)]
    return [permute_bytes(*pair, x) for pair in pairs for x in (0x5410, 0x7632)]
