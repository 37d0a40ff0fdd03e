"""How a block FFT reads and writes a row of global memory.

Items outside a row's bounds read as zero and are not written, which is how padding and cropping
cost nothing. A row that has a stride is a column.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.core.layout import Ints, View
from numbagpu.fft.block.stockham.exchanges import Index
from numbagpu.fft.block.stockham.member import Condition, guarded, when
from numbagpu.jit import symbolic
from numbagpu.jit.symbolic import PARTS, Complex, Item, Value, Variable, select
from numbagpu.ops.engine.positions import Frame

_UNBOUNDED = 1 << 20  # Beyond any segment, yet small enough for bounds to fit 32 bits.
MOST_STRIDE = 1 << 32  # In items. With 32 bits, each further address is one instruction.


class Framing(NamedTuple):
    """Item ``i`` of segment ``s`` is item ``s hop + shift + i`` of a long row. It is read or
    written only if the row has that item, and ``first <= i < stop``."""

    hop: int = 0
    shift: int = 0
    first: int = 0
    stop: int = _UNBOUNDED


class Segments(NamedTuple):
    """How many transforms each row takes, and where they lie in the source and in the target."""

    per_row: int = 1
    source: Framing = Framing()
    target: Framing = Framing()


UNSEGMENTED = Segments()


class Bounds(NamedTuple):
    """Both are int32."""

    first: Item
    count: Item  # type: ignore[assignment]

    def has(self, index: Index) -> Value:
        place = Index(index.own - self.first, index.offset).value
        return place.to("uint32") < self.count.to("uint32")


class Output(NamedTuple):
    """A value for a row. A complex one for a real row is a pair, and its index counts pairs."""

    index: Index  # type: ignore[assignment]
    value: Value
    condition: Condition = None


class Row:
    """Items of any dtype, which are read in the precision of the complex ``work``.

    Without bounds it has every item that is asked for, and its pairs of reals are aligned.
    """

    def __init__(
        self,
        address: Item,
        dtype: str,
        work: str,
        bounds: Bounds | None = None,
        stride: Item | None = None,
    ) -> None:
        self._address, self._dtype, self._bounds, self._stride = address, dtype, bounds, stride
        self._size, self.is_real = symbolic.item_bytes(dtype), dtype not in PARTS
        self._work = PARTS[work] if self.is_real else work

    def _address_of(self, index: Index) -> Value:
        own = index.own if isinstance(index.own, int) else index.own.to("int64")
        if self._stride is None:
            return symbolic.opaque(self._address + own * self._size) + index.offset * self._size
        items = symbolic.opaque(self._stride // self._size).to("uint32").to("int64")
        start = symbolic.opaque(self._address + self._stride * own)
        return start + items * (index.offset * self._size)

    def _load(self, index: Index, count: int) -> list[Value]:
        return [
            x.to(self._work) for x in symbolic.load(self._address_of(index), self._dtype, count)
        ]

    def read(self, index: Index) -> Value:
        has = None if self._bounds is None else self._bounds.has(index)
        return guarded(has, lambda: self._load(index, 1), [symbolic.constant(0, self._work)])[0]

    def _read_pair(self, index: Index) -> Complex:
        if self._bounds is None:
            return Complex(*self._load(index.scaled(2), 2))
        return Complex(self.read(index.scaled(2)), self.read(index.scaled(2).plus(1)))

    def _read_each(self, indices: Sequence[Index], is_paired: bool) -> list[Value]:
        return [*map(self._read_pair if is_paired else self.read, indices)]

    def read_all(self, indices: Sequence[Index], count: int, is_paired: bool) -> list[Value]:
        """At indices below ``count``. Most segments lie inside their row, and skip the tests."""
        if self._bounds is None or self._stride is not None:
            return self._read_each(indices, is_paired)
        is_inside = (self._bounds.first == 0) & (self._bounds.count >= count << is_paired)
        is_inside &= self._address & (self._size << is_paired) - 1 == 0
        zero = symbolic.constant(0, self._work)
        variables = [Variable(Complex(zero, zero) if is_paired else zero) for _ in indices]
        whole = self.with_bounds(None)
        with symbolic.branches(is_inside) as blocks:
            for block, row in zip(blocks, (whole, self), strict=True):
                with block:
                    for variable, value in zip(
                        variables, row._read_each(indices, is_paired), strict=True
                    ):
                        variable.value = value
        return [variable.value for variable in variables]

    def with_bounds(self, bounds: Bounds | None) -> Row:
        row = object.__new__(Row)
        vars(row).update(vars(self), _bounds=bounds)
        return row

    def write(self, index: Index, value: Value) -> None:
        if self.is_real and isinstance(value, Complex):
            index, parts = index.scaled(2), (value.real, value.imag)
            if self._bounds is None:
                symbolic.store(self._address_of(index), [x.to(self._dtype) for x in parts])
            else:
                self.write(index, parts[0])
                self.write(index.plus(1), parts[1])
            return
        address = self._address_of(index)
        with when(None if self._bounds is None else self._bounds.has(index)):
            symbolic.store(address, [value.to(self._dtype)])

    def write_all(self, outputs: Sequence[Output]) -> None:
        for index, value, condition in outputs:
            with when(condition):
                self.write(index, value)


def axis_words(view: View, axis: int, framing: Framing) -> Ints:
    """Those of a ``LongAxis``.

    An axis of one item may have any stride. A segment can start before that item, and must then
    reach it by the steps that a ``Row`` takes.
    """
    length = view.shape[axis]
    return length, view.strides[axis] if length > 1 else view.dtype.itemsize, *framing


class LongAxis:
    """An axis that is cut into segments by a framing."""

    def __init__(self, frame: Frame) -> None:
        self._length, self.stride, *self._framing = (frame.word("int64") for _ in range(6))

    def segment(self, number: Any) -> tuple[Item, Bounds]:
        """Its offset in bytes, and the bounds of its items."""
        hop, shift, first, stop = self._framing
        start = (number if isinstance(number, int) else number.to("int64")) * hop + shift
        first = _least(_most(first, -start), _UNBOUNDED)
        count = _most(_least(self._length - start, stop) - first, 0)
        return start * self.stride, Bounds(first.to("int32"), count.to("int32"))


def _least(a: Item, b: Any) -> Item:
    return select(a < b, a, b)  # type: ignore[no-any-return]


def _most(a: Item, b: Any) -> Item:
    return select(a > b, a, b)  # type: ignore[no-any-return]


def clamped(number: Item, count: Any) -> Item:
    """Spare groups repeat the last one's work, so that they still meet the others at barriers."""
    return _least(number, count - 1)


def is_whole(view: View, axis: int, items: int, is_paired: bool) -> bool:
    """Whether its rows along an axis need no bounds."""
    size = view.dtype.itemsize << (is_paired and view.dtype.kind != "c")
    starts = view.narrow(axis, 0, 1)
    return (
        view.shape[axis] >= items
        and not np.gcd.reduce([view.start, *starts.moving_strides()]) % size
    )
