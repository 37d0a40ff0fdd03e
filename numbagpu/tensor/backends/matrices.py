"""A pair as matrix products: as its tensors lie, or with some permuted, a slab at a time."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from numbagpu.bindings.cublas import LARGEST, Gemm, Matrix
from numbagpu.core.layout import Axis, Ints, dense_strides, dtype_name
from numbagpu.tensor.backends.pairs import LHS, OUT, RHS, Labelled, Pair, volume

_MOST_CALLS = 16
_UNIT = Axis(1, (0, 0, 0))
SLAB_BYTES = 120 << 20  # With cuBLAS's workspace, scratch is then 128 MiB.
_MOST_SLABS = 64
_GRAIN = 8  # Slabs of so many items keep the alignment that cuBLAS's best kernels need.
_NARROWEST_CUT = 1024  # A product with fewer rows or columns than this fills too few blocks.


class Products(NamedTuple):
    """One ``gemm`` for each step of ``loops``. ``tensors`` are which of a pair's are A, B and C."""

    gemm: Gemm
    tensors: Ints
    loops: list[Axis]


@functools.lru_cache(maxsize=1)  # The choice of a route asks, and then the route itself.
def as_products(pair: Pair) -> Products | None:
    """The largest matrices that the tensors hold as they lie. Other axes make the batch."""
    groups = pair.groups
    is_misaligned_half = pair.dtype.itemsize == 2 and any(x.alignment() < 16 for x in pair.tensors)
    if len(groups.summed) > 1 or is_misaligned_half:
        return None
    found = _arrangements(pair, groups.rows, groups.columns, (groups.summed or [_UNIT])[0])
    return max(found, key=lambda products: products.gemm.m * products.gemm.n, default=None)


def _arrangements(pair: Pair, rows: list[Axis], columns: list[Axis], k: Axis) -> Iterator[Products]:
    modes = pair.modes
    for row, column in itertools.product(rows or [_UNIT], columns or [_UNIT]):
        others = [mode for mode in modes if mode not in (row, column, k)]
        *loops, batch = sorted(others, key=lambda mode: mode.extent) or [_UNIT]
        if volume(loops) > _MOST_CALLS or max(row, column, k, batch).extent > LARGEST:
            continue
        # A row-major result is the column-major product of the operands the other way round.
        for m, n, first, second in (row, column, LHS, RHS), (column, row, RHS, LHS):
            a = _operand(pair.tensors[first], first, m, k, batch)
            b = _operand(pair.tensors[second], second, k, n, batch)
            if a and b and (leading := _leading(OUT, m, n)):
                c = Matrix("N", leading, batch.strides[OUT])
                sizes = (m.extent, n.extent, k.extent, batch.extent)
                gemm = Gemm(dtype_name(pair.dtype), pair.compute, *sizes, a, b, c)
                yield Products(gemm, (first, second, OUT), loops)
                break


def _operand(x: Labelled, tensor: int, rows: Axis, columns: Axis, batch: Axis) -> Matrix | None:
    """A conjugate must be transposed too, since cuBLAS has no other way."""
    if not x.conjugate and (leading := _leading(tensor, rows, columns)):
        return Matrix("N", leading, batch.strides[tensor])
    if leading := _leading(tensor, columns, rows):
        return Matrix("C" if x.conjugate else "T", leading, batch.strides[tensor])
    return None


def _leading(tensor: int, fast: Axis, slow: Axis) -> int | None:
    """The leading dimension, if these two axes make a column-major matrix."""
    leading = slow.strides[tensor] if slow.extent > 1 else fast.extent
    is_dense = fast.extent == 1 or fast.strides[tensor] == 1
    return leading if is_dense and fast.extent <= leading <= LARGEST else None


def permuted(pair: Pair, copied: Ints) -> Pair:
    """The pair with these of its tensors laid out anew, as dense stacks of matrices.

    The axes of each role keep the order that they have in a tensor that stays, else the largest.
    """
    if not copied:
        return pair
    tensors = pair.tensors
    leaders = sorted(range(3), key=lambda k: (k in copied, -tensors[k].view.size))
    ranked = list(dict.fromkeys(a for k in leaders for a in tensors[k].in_memory_order()))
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

    lhs, rhs, out = (laid_out(x) if k in copied else x for k, x in enumerate(tensors))
    return pair.with_tensors(lhs, rhs, out)


def slabs_of(pair: Pair, copied: Ints) -> list[Pair]:
    """Cuts the pair so that its copies take bounded scratch.

    It is cut along a result's axis that the largest copy has, if one keeps the product large.
    """
    if not copied:
        return [pair]
    largest = max((pair.tensors[k] for k in copied), key=lambda x: x.view.size)
    count = min(-(-largest.view.size * pair.dtype.itemsize // SLAB_BYTES), _MOST_SLABS)
    if count > 1:
        whole = as_products(permuted(pair, copied))
        assert whole is not None
        for label in largest.in_memory_order():
            if label in pair.out.labels:
                slabs = cut_along(pair, label, count)
                if all(_is_as_good(permuted(x, copied), whole) for x in slabs):
                    return slabs
    return [pair]


def cut_along(pair: Pair, label: int, count: int) -> list[Pair]:
    """At most ``count`` slabs along one of the result's axes."""
    extent = pair.out.extents()[label]
    step = -(-extent // count)
    if step >= _GRAIN * _GRAIN:
        step += -step % _GRAIN

    def slab(start: int) -> Pair:
        stop = min(start + step, extent)
        lhs, rhs, out = (x.narrowed(label, start, stop).squeezed() for x in pair.tensors)
        return pair.with_tensors(lhs, rhs, out)

    return [slab(start) for start in range(0, extent, step)]


def _is_as_good(slab: Pair, whole: Products) -> bool:
    """Cutting an inner axis of a tensor that is not copied splits its matrices into many."""
    part = as_products(slab)
    if part is None or len(part.loops) > len(whole.loops) or part.gemm.count > whole.gemm.count:
        return False
    sizes = (sorted((x.gemm.m, x.gemm.n)) for x in (part, whole))
    return all(new >= min(old, _NARROWEST_CUT) for new, old in zip(*sizes, strict=True))
