"""One stage of a Stockham FFT, written out one instruction after another.

Thread ``t`` of ``T`` holds the items ``t + k T``, before and after the whole transform. A stage
joins ``radix`` transforms of length ``done`` into one, by radix-2 layers in registers. Each
butterfly takes its own whole twiddle from a table, and so costs six fused multiply-adds, or eight
in a shifted transform.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from numbagpu.fft.block import values
from numbagpu.fft.block.values import INDEX, Pair
from numbagpu.jit.language import intrinsic, types

# For the length of a layer's transforms and a butterfly of their first quarter; None stands for 1.
_Twiddles = Callable[[int, int], Pair | None]


class Stage(NamedTuple):
    """With a ``shift``, bin ``j`` of the whole transform has the frequency ``j + shift``."""

    n: int
    held: int
    done: int
    radix: int
    dtype: str
    shift: float = 0.0

    @property
    def threads(self) -> int:
        return self.n // self.held

    @property
    def groups(self) -> int:
        """A thread's group ``g`` is its items ``g + q groups``."""
        return self.held // self.radix

    def twiddle_keys(self) -> list[tuple[int, int]]:
        """A layer's other twiddles are these times -i."""
        sizes = (2 << level for level in range(self.radix.bit_length() - 1))
        return [(size, k) for size in sizes for k in range(max(size // 4, 1))]

    def padded(self, index: int) -> int:
        """The first stage's threads write far apart, so a gap spreads them over the banks."""
        return index + index // self.held if self.done == 1 else index


def stages_of(n: int, held: int, dtype: str, shift: float = 0.0) -> list[Stage]:
    """A smaller radix comes second, where a thread's groups share their twiddles."""
    whole, rest = divmod(n.bit_length() - 1, held.bit_length() - 1)
    stages, done = [], 1
    for radix in (held, *[1 << rest] * bool(rest), *[held] * (whole - 1)):
        stages.append(Stage(n, held, done, radix, dtype, shift))
        done *= radix
    return stages


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    kind = ir.FunctionType(a.type, [a.type] * 3)
    return builder.call(builder.module.declare_intrinsic("llvm.fma", [a.type], kind), (a, b, c))


def _negated(builder: Any, part: Any) -> Any:
    return builder.fsub(part.type(-0.0), part)


def _plus_product(builder: Any, a: Pair, b: Pair, w: Pair) -> Pair:
    real = _fma(builder, _negated(builder, w.imag), b.imag, _fma(builder, w.real, b.real, a.real))
    return Pair(real, _fma(builder, w.imag, b.real, _fma(builder, w.real, b.imag, a.imag)))


def _butterfly(builder: Any, a: Pair, b: Pair, w: Pair | None) -> tuple[Pair, Pair]:
    """(a + w b, a - w b). The second is 2a less the first."""
    if w is None:
        return Pair(*map(builder.fadd, a, b)), Pair(*map(builder.fsub, a, b))
    first, two = _plus_product(builder, a, b, w), a.real.type(2.0)
    other = (
        _fma(builder, two, old, _negated(builder, new)) for old, new in zip(a, first, strict=True)
    )
    return first, Pair(*other)


def _careful_butterfly(builder: Any, a: Pair, b: Pair, w: Pair) -> tuple[Pair, Pair]:
    """Two more instructions keep the first result's error out of the second. That makes up for
    what a shifted transform loses by having no twiddle of 1."""
    opposite = Pair(*(_negated(builder, part) for part in w))
    return _plus_product(builder, a, b, w), _plus_product(builder, a, b, opposite)


def _transformed(
    builder: Any, items: Sequence[Pair], twiddles: _Twiddles, butterfly: Any
) -> list[Pair]:
    size = len(items)
    if size == 1:
        return list(items)
    even, odd = (_transformed(builder, items[start::2], twiddles, butterfly) for start in (0, 1))
    pairs, quarter = [], max(size // 4, 1)
    for k, (a, b) in enumerate(zip(even, odd, strict=True)):
        turned = Pair(b.imag, _negated(builder, b.real)) if k >= quarter else b
        pairs.append(butterfly(builder, a, turned, twiddles(size, k % quarter)))
    return [pair[half] for half in (0, 1) for pair in pairs]


def _constant_twiddles(part: Any, shift: float) -> _Twiddles:
    def twiddle(size: int, k: int) -> Pair | None:
        root = complex(values.roots(k + shift, size))
        return Pair(part(root.real), part(root.imag)) if k + shift else None

    return twiddle


def _loaded_twiddles(builder: Any, stage: Stage, place: Any) -> _Twiddles:
    """The table has 16 bytes of twiddles for each place, and then the next 16."""
    keys, places = stage.twiddle_keys(), np.arange(stage.done) + stage.shift
    width = min(len(keys), 16 // np.dtype(stage.dtype).itemsize)
    rows = np.array([values.roots(places + k * stage.done, size * stage.done) for size, k in keys])
    table = rows.reshape(-1, width, stage.done).transpose(0, 2, 1).astype(stage.dtype)
    base = values.advanced(builder, values.table(builder, table), builder.mul(place, INDEX(width)))
    starts = range(0, len(keys) * stage.done, width * stage.done)
    loaded = [twiddle for start in starts for twiddle in values.read(builder, base, start, width)]
    return lambda size, k: loaded[keys.index((size, k))]


def _slots(context: Any, builder: Any, kind: Any, items: Any, stage: Stage) -> list[Pair]:
    base = values.parts_of(context, builder, kind, items)
    return [
        Pair(*(builder.gep(base, [INDEX(2 * k + j)]) for j in (0, 1))) for k in range(stage.held)
    ]


def butterflies(stage: Stage, inverse: bool) -> Any:
    """``join(items, thread)``. The inverse is the same with real and imaginary parts exchanged."""
    butterfly = _careful_butterfly if stage.shift else _butterfly

    def join(_: Any, items: Any, thread: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
            slots = _slots(context, builder, items, args[0], stage)
            slots = [Pair(slot.imag, slot.real) if inverse else slot for slot in slots]
            twiddles = _constant_twiddles(slots[0].real.type.pointee, stage.shift)
            for group in range(stage.groups):
                if stage.done > 1 and (not group or stage.done > stage.threads):
                    number = builder.add(args[1], INDEX(group * stage.threads))
                    twiddles = _loaded_twiddles(
                        builder, stage, builder.and_(number, INDEX(stage.done - 1))
                    )
                own = slots[group :: stage.groups]
                results = _transformed(
                    builder, [Pair(*map(builder.load, slot)) for slot in own], twiddles, butterfly
                )
                for result, slot in zip(results, own, strict=True):
                    builder.store(result.real, slot.real)
                    builder.store(result.imag, slot.imag)

        return types.void(items, types.int32), codegen

    return intrinsic(join)


def _padded(builder: Any, stage: Stage, index: Any) -> Any:
    return builder.add(index, builder.udiv(index, INDEX(stage.held))) if stage.done == 1 else index


def scatterer(stage: Stage) -> Any:
    """``give(items, shared, thread)`` writes the stage's results where they belong in order."""

    def give(_: Any, items: Any, shared: Any, thread: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
            within = builder.and_(args[2], INDEX(stage.done - 1))
            first = builder.add(
                builder.mul(builder.sub(args[2], within), INDEX(stage.radix)), within
            )
            base = values.parts_of(context, builder, shared, args[1])
            base = values.advanced(builder, base, _padded(builder, stage, first))
            for k, slot in enumerate(_slots(context, builder, items, args[0], stage)):
                q, group = divmod(k, stage.groups)
                offset = stage.padded(group * stage.threads * stage.radix + q * stage.done)
                values.write(builder, base, offset, Pair(*map(builder.load, slot)))

        return types.void(items, shared, types.int32), codegen

    return intrinsic(give)


def gatherer(stage: Stage) -> Any:
    """``take(items, shared, thread)`` reads the thread's items after that stage's ``give``."""

    def take(_: Any, items: Any, shared: Any, thread: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
            base = values.parts_of(context, builder, shared, args[1])
            base = values.advanced(builder, base, _padded(builder, stage, args[2]))
            for k, slot in enumerate(_slots(context, builder, items, args[0], stage)):
                (value,) = values.read(builder, base, stage.padded(k * stage.threads))
                builder.store(value.real, slot.real)
                builder.store(value.imag, slot.imag)

        return types.void(items, shared, types.int32), codegen

    return intrinsic(take)
