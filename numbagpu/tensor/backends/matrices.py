"""Sees a contraction as matrix products, either as its tensors lie or once some are permuted."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from numbagpu.bindings.cublas import LARGEST, Gemm, Matrix
from numbagpu.core.layout import Axis, Ints, dense_strides
from numbagpu.tensor.pairs import OUT, Labelled, Pair, volume

_MOST_CALLS = 16
_UNIT = Axis(1, (0, 0, 0))


class Products(NamedTuple):
    """One ``gemm`` for each step of ``loops``. ``sides`` are A, B and C among a pair's tensors."""

    gemm: Gemm
    sides: Ints
    loops: list[Axis]


def as_products(pair: Pair) -> Products | None:
    """The largest matrices that the tensors hold as they lie. Other axes make the batch."""
    groups = pair.groups()
    is_misaligned_half = pair.dtype.itemsize == 2 and any(x.alignment() < 16 for x in pair.tensors)
    if len(groups.summed) > 1 or is_misaligned_half:
        return None
    found = _arrangements(pair, groups.rows, groups.columns, (groups.summed or [_UNIT])[0])
    return max(found, key=lambda products: products.gemm.m * products.gemm.n, default=None)


def _arrangements(pair: Pair, rows: list[Axis], columns: list[Axis], k: Axis) -> Iterator[Products]:
    modes = pair.modes()
    for row, column in itertools.product(rows or [_UNIT], columns or [_UNIT]):
        others = (mode for mode in modes if mode not in (row, column, k))
        *loops, batch = sorted(others, key=lambda mode: mode.extent) or [_UNIT]
        if volume(loops) > _MOST_CALLS or max(x.extent for x in (row, column, k, batch)) > LARGEST:
            continue
        # A row-major result is the column-major product of the operands the other way round.
        for m, n, first, second in (row, column, 0, 1), (column, row, 1, 0):
            a = _operand(pair.tensors[first], first, m, k, batch)
            b = _operand(pair.tensors[second], second, k, n, batch)
            if a and b and (leading := _leading(OUT, m, n)):
                c = Matrix("N", leading, batch.strides[OUT])
                sizes = (m.extent, n.extent, k.extent, batch.extent)
                gemm = Gemm(pair.dtype.name, pair.compute, *sizes, a, b, c)
                yield Products(gemm, (first, second, OUT), loops)


def _operand(x: Labelled, side: int, rows: Axis, columns: Axis, batch: Axis) -> Matrix | None:
    """cuBLAS conjugates only what it also transposes."""
    if not x.conjugate and (leading := _leading(side, rows, columns)):
        return Matrix("N", leading, batch.strides[side])
    if leading := _leading(side, columns, rows):
        return Matrix("C" if x.conjugate else "T", leading, batch.strides[side])
    return None


def _leading(side: int, fast: Axis, slow: Axis) -> int | None:
    """The leading dimension, if these two axes make a column-major matrix."""
    leading = slow.strides[side] if slow.extent > 1 else fast.extent
    is_dense = fast.extent == 1 or fast.strides[side] == 1
    return leading if is_dense and fast.extent <= leading <= LARGEST else None


def permuted(pair: Pair, copied: Ints) -> Pair:
    """The pair with these of its tensors laid out anew, as dense stacks of matrices.

    The axes of each role keep the order that they have in a tensor that stays, else the largest.
    """
    tensors = pair.tensors
    leaders = sorted(range(3), key=lambda side: (side in copied, -tensors[side].view.size))
    ranked = list(dict.fromkeys(a for side in leaders for a in tensors[side].in_memory_order()))
    roles = {label: tuple(label in x.labels for x in tensors) for label in ranked}

    def laid_out(x: Labelled) -> Labelled:
        # A copy is quickest if its fastest axes stay the fastest.
        fastest = next((roles[a] for a in x.in_memory_order()[::-1] if not all(roles[a])), None)
        order = sorted(
            x.labels, key=lambda a: (not all(roles[a]), roles[a] == fastest, ranked.index(a))
        )
        axes = [x.labels.index(label) for label in order]
        strides = dense_strides(x.view.shape, x.view.dtype.itemsize, axes)
        return Labelled(x.view._replace(strides=strides, offset=0, phase=0), x.labels)

    lhs, rhs, out = (laid_out(x) if side in copied else x for side, x in enumerate(tensors))
    return pair._replace(lhs=lhs, rhs=rhs, out=out)
