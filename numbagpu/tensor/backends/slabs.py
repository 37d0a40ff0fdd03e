"""Cuts a pair into slabs, so that the copies made for cuBLAS take bounded scratch."""

from __future__ import annotations

from numbagpu.core.layout import Ints
from numbagpu.tensor.backends import matrices
from numbagpu.tensor.pairs import Pair

SLAB_BYTES = 120 << 20  # With cuBLAS's workspace, scratch is then 128 MiB.
_MOST_SLABS = 64
_GRAIN = 8  # Slabs of so many items keep the alignment that cuBLAS's best kernels need.
_NARROWEST_CUT = 1024  # A side of the product that is cut shorter fills too few blocks.


def cut(pair: Pair, copied: Ints) -> list[Pair]:
    """Along an axis of the result that the largest copy has, if one leaves the product large."""
    if not copied:
        return [pair]
    largest = max((pair.tensors[side] for side in copied), key=lambda x: x.view.size)
    count = min(-(-largest.view.size * pair.dtype.itemsize // SLAB_BYTES), _MOST_SLABS)
    if count > 1:
        whole = matrices.as_products(matrices.permuted(pair, copied))
        assert whole is not None
        for label in largest.in_memory_order():
            if label in pair.out.labels:
                slabs = _along(pair, label, count)
                if all(_is_as_good(matrices.permuted(x, copied), whole) for x in slabs):
                    return slabs
    return [pair]


def _along(pair: Pair, label: int, count: int) -> list[Pair]:
    extent = pair.out.extents()[label]
    step = -(-extent // count)
    if step >= _GRAIN * _GRAIN:
        step += -step % _GRAIN

    def slab(start: int) -> Pair:
        stop = min(start + step, extent)
        lhs, rhs, out = (x.narrowed(label, start, stop).squeezed() for x in pair.tensors)
        return pair._replace(lhs=lhs, rhs=rhs, out=out)

    return [slab(start) for start in range(0, extent, step)]


def _is_as_good(slab: Pair, whole: matrices.Products) -> bool:
    """Cutting an inner axis of a tensor that is not copied splits its matrices into many."""
    part = matrices.as_products(slab)
    if part is None or len(part.loops) > len(whole.loops) or part.gemm.count > whole.gemm.count:
        return False
    sides = (sorted((x.gemm.m, x.gemm.n)) for x in (part, whole))
    return all(new >= min(old, _NARROWEST_CUT) for new, old in zip(*sides, strict=True))
