"""Views with labelled axes, and the contraction of two of them, as plain data."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from numbagpu.core.layout import Axis, DType, Ints, View, alignment, coalesce, diagonal_shape

LHS, RHS, OUT = range(3)  # Their places in ``Pair.tensors``, and among a loop's strides.


class Labelled(NamedTuple):
    """A view with a distinct label for each axis."""

    view: View
    labels: Ints
    conjugate: bool = False

    @classmethod
    def diagonal(cls, view: View, labels: Ints, conjugate: bool = False) -> Labelled:
        """Makes one axis of those that share a label."""
        distinct = tuple(dict.fromkeys(labels))
        if len(distinct) == len(labels):
            return cls(view, labels, conjugate)
        shape, strides = diagonal_shape(view.shape, view.strides, [*map(distinct.index, labels)])
        return cls(view._replace(shape=shape, strides=strides), distinct, conjugate)

    def arranged(self, labels: Ints) -> View:
        return self.view.permute([self.labels.index(label) for label in labels])

    def extents(self) -> dict[int, int]:
        return dict(zip(self.labels, self.view.shape, strict=True))

    def strides(self) -> dict[int, int]:
        return dict(zip(self.labels, self.view.strides, strict=True))

    def in_memory_order(self) -> Ints:
        """The labels from slowest to fastest."""
        return tuple(self.labels[axis] for axis in self.view.order())

    def without(self, dropped: Collection[int]) -> Labelled:
        """The items at index 0 of these axes."""
        labels = tuple(label for label in self.labels if label not in dropped)
        return self._replace(view=self.arranged(labels), labels=labels)

    def narrowed(self, label: int, start: int, stop: int) -> Labelled:
        """A part of this label's axis. A tensor without it, or with one item along it, is whole."""
        if self.extents().get(label, 1) == 1:
            return self
        return self._replace(view=self.view.narrow(self.labels.index(label), start, stop))

    def squeezed(self) -> Labelled:
        if 1 not in self.view.shape:
            return self
        return self.without([label for label, extent in self.extents().items() if extent == 1])

    def alignment(self) -> int:
        """Of the first item. A phase tells nothing of the powers of two between 16 and 256."""
        known = alignment(self.view.phase, self.view.offset, limit=256)
        return known if known == 256 else alignment(self.view.start)


class Groups(NamedTuple):
    """A contraction's loops by their role, with strides in items of lhs, rhs and out."""

    batch: list[Axis]
    rows: list[Axis]
    columns: list[Axis]
    summed: list[Axis]


@dataclasses.dataclass(eq=False)
class Pair:
    """``out = alpha * lhs . rhs + beta * out``, with nothing empty.

    All three have one dtype, except that int8 operands may have a result of any integer dtype.
    Every label occurs in two or three of the tensors. ``compute`` is from ``compute_type``,
    ``reads_out`` is whether beta is other than zero, and ``scales`` whether alpha may be other than
    1. It is never changed, so what is worked out from it can be kept.
    """

    lhs: Labelled
    rhs: Labelled
    out: Labelled
    compute: str
    reads_out: bool
    scales: bool

    @property
    def tensors(self) -> tuple[Labelled, Labelled, Labelled]:
        return self.lhs, self.rhs, self.out

    @property
    def dtype(self) -> DType:
        return self.out.view.dtype

    def with_tensors(self, lhs: Labelled, rhs: Labelled, out: Labelled) -> Pair:
        return Pair(lhs, rhs, out, self.compute, self.reads_out, self.scales)

    @functools.cached_property
    def modes(self) -> list[Axis]:
        """The fewest loops, with strides in items, so that equal work looks the same."""
        loops: dict[int, tuple[int, list[int]]] = {}
        for tensor, (view, labels, _) in enumerate(self.tensors):
            itemsize = view.dtype.itemsize
            for label, extent, stride in zip(labels, view.shape, view.strides, strict=True):
                loops.setdefault(label, (extent, [0, 0, 0]))[1][tensor] = stride // itemsize
        return coalesce([Axis(extent, tuple(strides)) for extent, strides in loops.values()])

    @functools.cached_property
    def groups(self) -> Groups:
        groups = Groups([], [], [], [])
        for mode in self.modes:
            in_lhs, in_rhs, in_out = map(bool, mode.strides)
            if not in_out:
                groups.summed.append(mode)
            elif in_lhs == in_rhs:
                groups.batch.append(mode)
            else:
                (groups.rows if in_lhs else groups.columns).append(mode)
        return groups


def without_broadcasts(operands: Sequence[Labelled], among: Collection[int]) -> list[Labelled]:
    """An operand that is constant along one of these axes leaves it to another that has it."""
    found = list(operands)
    for k, x in enumerate(found):
        if 0 in x.view.strides:
            constant = {a for a, stride in x.strides().items() if not stride and a in among}
            others = found[:k] + found[k + 1 :]
            found[k] = x.without(constant & {a for other in others for a in other.labels})
    return found


def volume(axes: Iterable[Axis]) -> int:
    return math.prod([axis.extent for axis in axes])
