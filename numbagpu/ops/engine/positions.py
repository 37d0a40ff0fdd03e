"""The kernel's side of the loop: it finds a position's addresses, and computes there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from numbagpu.jit import symbolic
from numbagpu.jit.symbolic import HALVES, Item, Value, cast, only_if, select
from numbagpu.ops.engine.arithmetic import ON_BITS, function_for
from numbagpu.ops.engine.expressions import Node, beneath
from numbagpu.ops.engine.keys import bisect
from numbagpu.ops.engine.loops import COUNTED, REPEATED, WIDE, Form

Words = Iterator[Item]
Addresses = Sequence[Item]


class Frame:
    """The words with which every launch begins: the operands' ``starts``, and the scalars."""

    def __init__(self, form: Form, words: Words) -> None:
        self.accesses, self._words = form.accesses, words
        self.index = "uint32" if form.is_short else "int64"
        self._stride = "int32" if form.is_short else "int64"
        starts = {k: next(words) for k, access in enumerate(form.accesses) if access != COUNTED}
        self.scalars = [(next(words), next(words)) for _ in range(form.scalars)]
        self.starts = [starts[k] if k in starts else next(words) for k in range(len(self.accesses))]

    def word(self, dtype: str | None = None) -> Value:
        """The next one, by default as an index."""
        return cast(next(self._words), dtype or self.index)

    def strides(self) -> list[Item]:
        """The next word for each operand."""
        return [self.word(self._stride).to("int64") for _ in self.accesses]

    def moved(self, addresses: Addresses, count: Item, strides: Addresses) -> list[Item]:
        pairs, count = zip(addresses, strides, strict=True), count.to(self._stride)
        if self._stride == "int64":
            return [start + count * stride for start, stride in pairs]
        return [symbolic.add_wide_product(count, step.to("int32"), start) for start, step in pairs]


class Divisor:
    """A division proper takes twenty instructions in 32 bits, and a hundred in 64."""

    def __init__(self, frame: Frame) -> None:
        self.extent, self._multiplier, self._shift = frame.word(), frame.word(), frame.word()

    def divide(self, index: Item) -> tuple[Item, Item]:
        """The quotient and the remainder."""
        if index.dtype == "uint32":
            product = index.to("uint64") * self._multiplier.to("uint64")
            quotient = (product >> self._shift.to("uint64")).to("uint32")
        else:
            high = symbolic.high_product(index, self._multiplier)
            quotient = select(self._multiplier == 0, index, high >> self._shift)
        return quotient, index - quotient * self.extent


class Nest:
    """So many loops, the fastest first."""

    def __init__(self, frame: Frame, length: int) -> None:
        self._frame = frame
        self._inner = [(Divisor(frame), frame.strides()) for _ in range(length - 1)]
        self._last = frame.strides()

    def locate(self, addresses: Addresses, index: Item) -> list[Item]:
        for divisor, strides in self._inner:
            index, digit = divisor.divide(index)
            addresses = self._frame.moved(addresses, digit, strides)
        return self._frame.moved(addresses, index, self._last)


class Group:
    """``width`` positions from these addresses on, ``steps`` apart.

    ``values`` has, for each node so far, its value at each position. Those of ``combined`` nodes
    must be put there.
    """

    def __init__(
        self, frame: Frame, addresses: Addresses, width: int = 1, steps: Addresses = ()
    ) -> None:
        self._frame, self._addresses, self._width, self._steps = frame, addresses, width, steps
        self.values: dict[Node, list[Value]] = {}

    def load(self, roots: Iterable[Node]) -> None:
        """Reads the items that these need. Loads that stand together are in flight together."""
        self.compute(x for x in beneath(roots) if x.operation == "item")

    def compute(self, roots: Iterable[Node]) -> None:
        """All but the effects of these nodes."""
        for x in beneath(roots):
            if x not in self.values:
                self.values[x] = self._values_of(x)

    def perform(self, effects: Sequence[Node]) -> None:
        self.compute(effects)
        for x in effects:
            columns = [self.values[argument] for argument in x.arguments]
            if x.operation == "store" and self._frame.accesses[x.detail] == WIDE:
                symbolic.store(self._addresses[x.detail], columns[0])
                continue
            for j, given in enumerate(zip(*columns, strict=True)):
                if x.operation == "store":
                    symbolic.store(self._address(x.detail, j), given)
                elif x.operation == "raise_to":
                    symbolic.raise_to(*given)
                else:
                    with only_if(given[2]):
                        symbolic.store(given[0], given[1:2])

    def _address(self, operand: int, j: int) -> Item:
        if not j or self._frame.accesses[operand] == REPEATED:
            return self._addresses[operand]
        return self._addresses[operand] + j * self._steps[operand]

    def _values_of(self, x: Node) -> list[Value]:
        dtype, positions = x.dtype.name, range(self._width)
        columns = [self.values[argument] for argument in x.arguments]
        match x.operation:
            case "item" if self._frame.accesses[x.detail] == WIDE:
                return symbolic.load(self._addresses[x.detail], dtype, self._width)
            case "item" if self._frame.accesses[x.detail] == REPEATED:
                return symbolic.load(self._addresses[x.detail], dtype) * self._width
            case "item":
                return [symbolic.load(self._address(x.detail, j), dtype)[0] for j in positions]
            case "address":
                return [self._address(x.detail, j) for j in positions]
            case "scalar":
                return [symbolic.unpack(self._frame.scalars[x.detail], dtype)] * self._width
            case "constant":
                return [symbolic.constant(np.frombuffer(x.detail, x.dtype)[0], dtype)] * self._width
            case "cast":
                return [cast(value, dtype) for value in columns[0]]
            case "read":
                return [symbolic.load(place, dtype)[0] for place in columns[0]]
            case "search":
                (start, *_), (extent, *_), (stride, *_), values = columns
                return bisect(start, extent, stride, x.detail[0], values, x.detail[1])
            case "store" | "write" | "raise_to":
                return []
        return [_applied(x, given) for given in zip(*columns, strict=True)]


def _applied(x: Node, operands: Sequence[Value]) -> Value:
    """As in NumPy, halves are computed in float32 and rounded after each operation."""
    if x.operation not in ON_BITS:
        operands = [cast(each, "float32") if each.dtype in HALVES else each for each in operands]
    function = x.detail.emit if x.operation == "call" else function_for(x.operation, *operands)
    return cast(function(*operands), x.dtype.name)
