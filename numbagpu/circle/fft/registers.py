"""What a thread does to all the words that it holds, written out one instruction after another.

These are intrinsics because every index must be a constant for the words to stay in registers,
and Numba would take many seconds to type the same code as straight Python. Word ``k`` of the local
array is the one whose register bits spell ``k``. ``thread`` is the thread's number.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from numbagpu.circle import arithmetic
from numbagpu.circle.arithmetic import WIDE, WORD, Word
from numbagpu.circle.fft.schedule import (
    COLUMN,
    VECTOR_BITS,
    Side,
    Stage,
    Weights,
    twiddle_weights,
    vector_of,
)
from numbagpu.jit.language import GLOBAL, intrinsic, types

_Guard = Callable[[int], contextlib.AbstractContextManager[Any]]


def _offsets(stage: Stage, weights: Weights) -> list[int]:
    """What its register bits add to the place of each of a thread's words."""
    offsets = [0]
    for bit in stage.registers:
        offsets += [offset + weights[bit] for offset in offsets]
    return offsets


def _spread(builder: Any, thread: Word, stage: Stage, weights: Weights) -> Word:
    """What the thread's own bits add. Bits whose weights keep doubling move together."""
    total, start, own = WORD(0), 0, [weights[bit] for bit in stage.threads]
    for stop in range(1, len(own) + 1):
        if stop == len(own) or own[stop] != 2 * own[stop - 1]:
            field = builder.and_(builder.lshr(thread, WORD(start)), WORD((1 << stop - start) - 1))
            total, start = builder.add(total, builder.mul(field, WORD(own[start]))), stop
    return total


def _slots(context: Any, builder: Any, kind: Any, words: Any, stage: Stage) -> list[Any]:
    data = context.make_array(kind)(context, builder, words).data
    return [builder.gep(data, [WORD(k)]) for k in range(1 << len(stage.registers))]


def _vector_at(builder: Any, base: Any, offset: int, width: int) -> Any:
    kind = ir.VectorType(WORD, width) if width > 1 else WORD
    return builder.bitcast(builder.gep(base, [WIDE(offset)]), kind.as_pointer(base.type.addrspace))


def _read(builder: Any, base: Any, offset: int, width: int) -> list[Word]:
    value = builder.load(_vector_at(builder, base, offset, width), align=4 * width)
    return [builder.extract_element(value, WORD(k)) for k in range(width)] if width > 1 else [value]


def _write(builder: Any, base: Any, offset: int, words: Sequence[Word]) -> None:
    value = words[0]
    if len(words) > 1:
        value = ir.VectorType(WORD, len(words))(ir.Undefined)
        for k, word in enumerate(words):
            value = builder.insert_element(value, word, WORD(k))
    builder.store(value, _vector_at(builder, base, offset, len(words)), align=4 * len(words))


def _accesses(stage: Stage, weights: Weights, most: int) -> Iterator[tuple[int, list[list[int]]]]:
    """Each access's offset, and for each word of it the registers that hold that word."""
    width, holders = 1 << len(vector_of(stage, weights, most)), dict[int, list[int]]()
    for k, offset in enumerate(_offsets(stage, weights)):
        holders.setdefault(offset, []).append(k)
    for start in sorted(holders)[::width]:
        yield start, [holders[start + k] for k in range(width)]


def _move(
    builder: Any,
    slots: list[Any],
    base: Any,
    accesses: Iterator[tuple[int, list[list[int]]]],
    stores: bool,
    guard: _Guard = lambda _: contextlib.nullcontext(),
) -> None:
    for offset, holders in accesses:
        with guard(holders[0][0]):
            if stores:
                _write(builder, base, offset, [builder.load(slots[k]) for (k,) in holders])
                continue
            for word, ks in zip(_read(builder, base, offset, len(holders)), holders, strict=True):
                for k in ks:
                    builder.store(word, slots[k])


def _global_words(builder: Any, address: Any, index: Word) -> Any:
    return builder.gep(
        builder.inttoptr(address, WORD.as_pointer(GLOBAL)), [builder.zext(index, WIDE)]
    )


def _column_guard(builder: Any, thread: Word, stage: Stage, columns: Word) -> _Guard:
    """Skips the words of columns that lie past the end of the batch."""
    bits = stage.registers + stage.threads
    if max(bits) < COLUMN:
        return lambda _: contextlib.nullcontext()
    weights = {bit: 1 << bit - COLUMN if bit >= COLUMN else 0 for bit in bits}
    left = builder.sub(columns, _spread(builder, thread, stage, weights))
    offsets = _offsets(stage, weights)
    return lambda k: builder.if_then(builder.icmp_signed("<", WORD(offsets[k]), left), likely=True)


def global_mover(stage: Stage, side: Side, stores: bool) -> Any:
    """``move(words, thread, address, columns)``: the tile is at ``address``, and of its columns
    only the first ``columns`` exist."""
    weights = dict(side.weights)

    def move(_: Any, words: Any, thread: Any, address: Any, columns: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
            base = _global_words(builder, args[2], _spread(builder, args[1], stage, weights))
            slots = _slots(context, builder, words, args[0], stage)
            guard = _column_guard(builder, args[1], stage, args[3])
            _move(builder, slots, base, _accesses(stage, weights, side.vector_bits), stores, guard)

        return types.void(words, types.uint32, types.int64, types.int32), codegen

    return intrinsic(move)


def shared_mover(stage: Stage, weights: Weights, stores: bool) -> Any:
    """``move(words, thread, tile)``, for a shared array."""

    def move(_: Any, words: Any, thread: Any, tile: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
            data = context.make_array(tile)(context, builder, args[2]).data
            base = builder.gep(data, [_spread(builder, args[1], stage, weights)])
            slots = _slots(context, builder, words, args[0], stage)
            _move(builder, slots, base, _accesses(stage, weights, VECTOR_BITS), stores)

        return types.void(words, types.uint32, tile), codegen

    return intrinsic(move)


def mapper(stage: Stage, emit: Callable[[Any, Word, Word], Word]) -> Any:
    """``apply(target, source, operand)`` sets each word to ``emit(builder, word, operand)``."""

    def apply(_: Any, target: Any, source: Any, operand: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
            slots = [_slots(context, builder, target, words, stage) for words in args[:2]]
            for written, read in zip(*slots, strict=True):
                builder.store(emit(builder, builder.load(read), args[2]), written)

        return types.void(target, source, types.uint32), codegen

    return intrinsic(apply)


def _factors(
    builder: Any, table: Any, index: Word, stage: Stage, layer: int, most: int
) -> list[Word]:
    """For each register, the table's entry at ``index`` plus what its bits add."""
    weights = twiddle_weights(stage.registers, layer)
    base, found = _global_words(builder, table, index), {}
    for offset, holders in _accesses(stage, weights, most):
        for word, ks in zip(_read(builder, base, offset, len(holders)), holders, strict=True):
            found.update(dict.fromkeys(ks, word))
    return [found[k] for k in sorted(found)]


def _twiddles(
    builder: Any, table: Any, node: Word, stage: Stage, layer: int, most: int
) -> list[tuple[Word, bool]]:
    """Each register's factor, and whether it is to be negated.

    Layer 0 has no table. Its twiddle is the sibling of layer 1's, negated if bits 1 and 2 differ.
    """
    if layer:
        index = builder.lshr(node, WORD(layer + 1))
        return [(factor, False) for factor in _factors(builder, table, index, stage, layer, most)]
    one, two = (1 << stage.registers.index(b) if b in stage.registers else 0 for b in (1, 2))
    index = builder.xor(builder.lshr(node, WORD(2)), WORD(0 if two else 1))
    factors = _factors(builder, table, index, stage, layer, most)
    if not (one and two):
        differ = builder.lshr(builder.xor(node, builder.lshr(node, WORD(1))), WORD(1))
        is_negated = builder.trunc(differ, ir.IntType(1))
        factors = [builder.select(is_negated, builder.neg(word), word) for word in factors]
    return [(factors[k ^ two], bool(k & one) != bool(k & two)) for k in range(len(factors))]


def layers(stage: Stage, inverse: bool, twiddle_bits: int, is_repeated: bool) -> Any:
    """``transform(words, thread, table, node)`` does the stage's layers.

    ``node`` is the tile's position plus the column's length. See ``tables`` for why. One load
    takes at most 2^twiddle_bits twiddles. If ``is_repeated``, a loop keeps passing the same words.
    """
    order = stage.layers if inverse else stage.layers[::-1]
    positions = {bit: 1 << bit if bit < COLUMN else 0 for bit in stage.threads}
    masks = [1 << stage.registers.index(layer) for layer in order]

    def emit(builder: Any, words: list[Word], table: Any, node: Word) -> None:
        for layer, mask, following in zip(order, masks, [*masks[1:], 0], strict=False):
            twiddles = _twiddles(builder, table, node, stage, layer, twiddle_bits)
            is_invariant = is_repeated and layer == order[0]
            times = arithmetic.residue_times_factor if is_invariant else arithmetic.times_factor
            for k, twiddle in enumerate(twiddles):
                if k & mask:
                    continue
                pair = words[k], words[k | mask]
                if inverse:
                    pair = arithmetic.inverse_butterfly(builder, *pair, *twiddle)
                else:
                    pair = arithmetic.butterfly(
                        builder, *pair, *twiddle, bool(k & following), times
                    )
                words[k], words[k | mask] = pair

    def transform(_: Any, words: Any, thread: Any, table: Any, node: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
            slots = _slots(context, builder, words, args[0], stage)
            held = [builder.load(slot) for slot in slots]
            own_node = builder.or_(args[3], _spread(builder, args[1], stage, positions))
            emit(builder, held, args[2], own_node)
            for word, slot in zip(held, slots, strict=True):
                builder.store(word, slot)

        return types.void(words, types.uint32, types.int64, types.uint32), codegen

    return intrinsic(transform)
