"""What a thread does to the words in its registers: loads, butterflies, exchanges and stores.

This is straight-line code, because every index must be a constant for the words to stay in
registers. Word ``k`` of a thread is the one whose register bits spell ``k``; see ``stages``.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numbagpu.circle import arithmetic
from numbagpu.circle.fft.stages import (
    COLUMN,
    VECTOR_BITS,
    Placement,
    Stage,
    Weights,
    exchange_weights,
    twiddle_weights,
    vector_of,
)
from numbagpu.core.circle_rules import P
from numbagpu.jit.straight_line import (
    Int32,
    Int64,
    Pointer,
    UInt32,
    global_pointer,
    only_if,
    select,
    straight_line,
    syncthreads,
)

Words = Pointer[UInt32]
_Guard = Callable[[int], contextlib.AbstractContextManager[None]]


def _register_offsets(stage: Stage, weights: Weights) -> list[int]:
    """What its register bits add to the place of each of a thread's words."""
    offsets = [0]
    for bit in stage.registers:
        offsets += [offset + weights[bit] for offset in offsets]
    return offsets


def _thread_offset(thread: UInt32, stage: Stage, weights: Weights) -> UInt32:
    """What the bits of the thread's number add. Bits whose weights keep doubling move together."""
    total, start, own = UInt32(0), 0, [weights[bit] for bit in stage.threads]
    for stop in range(1, len(own) + 1):
        if stop == len(own) or own[stop] != 2 * own[stop - 1]:
            total += (thread >> start & (1 << stop - start) - 1) * own[start]
            start = stop
    return total


def _accesses(stage: Stage, weights: Weights, most: int) -> Iterator[tuple[int, list[list[int]]]]:
    """Each access's offset, and for each of its up to 2^most words the registers that hold it."""
    width, holders = 1 << len(vector_of(stage, weights, most)), dict[int, list[int]]()
    for k, offset in enumerate(_register_offsets(stage, weights)):
        holders.setdefault(offset, []).append(k)
    for start in sorted(holders)[::width]:
        yield start, [holders[start + k] for k in range(width)]


def _read(base: Words, offset: int, holders: list[list[int]]) -> dict[int, UInt32]:
    """The words of one access, by register."""
    words = base.read(offset, len(holders))
    return {k: word for word, ks in zip(words, holders, strict=True) for k in ks}


def _gather(base: Words, stage: Stage, weights: Weights, most: int) -> list[UInt32]:
    found: dict[int, UInt32] = {}
    for access in _accesses(stage, weights, most):
        found |= _read(base, *access)
    return [found[k] for k in sorted(found)]


def _column_guard(thread: UInt32, stage: Stage, columns: Int32) -> _Guard:
    """``with guard(k)`` skips word ``k`` if its column lies past the end of the batch."""
    bits = stage.registers + stage.threads
    if max(bits) < COLUMN:
        return lambda _: contextlib.nullcontext()
    weights = {bit: 1 << bit - COLUMN if bit >= COLUMN else 0 for bit in bits}
    left = columns - Int32(_thread_offset(thread, stage, weights))
    offsets = _register_offsets(stage, weights)
    return lambda k: only_if(left > offsets[k])


def loader(stage: Stage, placement: Placement, reduces: bool, divides: bool) -> Any:
    """A device function that loads the tile at ``address``, which has so many ``columns``.

    If it ``reduces`` the words, and also ``divides``, it multiplies them by ``scale`` / 2^32. That
    is no more work than reducing them, so an interpolation gets its 1/N for nothing.
    """
    weights = dict(placement.weights)

    @straight_line
    def load(words: Words, thread: UInt32, address: Int64, columns: Int32, scale: UInt32) -> None:
        base = global_pointer(UInt32, address) + _thread_offset(thread, stage, weights)
        guard = _column_guard(thread, stage, columns)
        for offset, holders in _accesses(stage, weights, placement.vector_bits):
            with guard(holders[0][0]):
                for k, word in _read(base, offset, holders).items():
                    words[k] = word
        for k in range(stage.words if reduces else 0):
            word = words[k]
            words[k] = arithmetic.half_product(word, scale) if divides else arithmetic.reduce(word)

    return load


def storer(stage: Stage, placement: Placement) -> Any:
    """A device function that stores the tile at ``address``, which has so many ``columns``."""
    weights = dict(placement.weights)

    @straight_line
    def store(words: Words, thread: UInt32, address: Int64, columns: Int32) -> None:
        base = global_pointer(UInt32, address) + _thread_offset(thread, stage, weights)
        guard = _column_guard(thread, stage, columns)
        for offset, holders in _accesses(stage, weights, placement.vector_bits):
            with guard(holders[0][0]):
                base.write(offset, [words[k] for (k,) in holders])

    return store


def transformer(
    stages: Sequence[Stage], inverse: bool, in_loop: bool, last_twiddle_bits: int = VECTOR_BITS
) -> Any:
    """A device function that takes ``source`` through the stages in turn, into ``target``.

    ``node`` is the tile's position plus the column's length; ``tables`` says why. ``in_loop`` is
    for a kernel that calls it again and again with one source. The last stage loads at most
    2^last_twiddle_bits twiddles at once.
    """

    @straight_line
    def transform(
        target: Words, source: Words, thread: UInt32, shared: Words, table: Int64, node: UInt32
    ) -> None:
        words = [source[k] for k in range(stages[0].words)]
        for number, stage in enumerate(stages):
            if number:
                if number > 1 or in_loop:  # Some thread may still be reading the last exchange.
                    syncthreads()
                words = _exchange(words, thread, shared, stages[number - 1], stage, inverse)
            positions = {bit: 1 << bit if bit < COLUMN else 0 for bit in stage.threads}
            own_node = node | _thread_offset(thread, stage, positions)
            most = last_twiddle_bits if number == len(stages) - 1 else VECTOR_BITS
            for layer in stage.layers if inverse else stage.layers[::-1]:
                twiddles = _twiddles(table, own_node, stage, layer, most)
                if inverse:
                    _inverse_layer(words, twiddles, stage, layer)
                else:
                    is_invariant = in_loop and not number and layer == stage.layers[-1]
                    _forward_layer(words, twiddles, stage, layer, is_invariant)
        for k, word in enumerate(words):
            target[k] = word

    return transform


def _exchange(
    words: list[UInt32], thread: UInt32, shared: Words, old: Stage, new: Stage, inverse: bool
) -> list[UInt32]:
    weights = exchange_weights(old, new) if inverse else exchange_weights(new, old)
    base = shared + Int32(_thread_offset(thread, old, weights))
    for offset, holders in _accesses(old, weights, VECTOR_BITS):
        base.write(offset, [words[k] for (k,) in holders])
    syncthreads()
    return _gather(shared + Int32(_thread_offset(thread, new, weights)), new, weights, VECTOR_BITS)


def _twiddles(
    table: Int64, node: UInt32, stage: Stage, layer: int, most: int
) -> list[tuple[UInt32, bool]]:
    """Each register's doubled twiddle, and whether it is to be negated.

    Layer 0 has no table. Its twiddle is the sibling of layer 1's, negated if bits 1 and 2 differ.
    """
    one, two = stage.mask_of(1), stage.mask_of(2)
    index = node >> layer + 1 if layer else node >> 2 ^ (0 if two else 1)
    weights = twiddle_weights(stage.registers, layer)
    found = _gather(global_pointer(UInt32, table) + index, stage, weights, most)
    if layer:
        return [(twiddle, False) for twiddle in found]
    if not (one and two):
        differ = (node ^ node >> 1).bit(1)
        found = [select(differ, -twiddle, twiddle) for twiddle in found]
    return [(found[k ^ two], bool(k & one) != bool(k & two)) for k in range(len(found))]


def _inverse_layer(
    words: list[UInt32], twiddles: list[tuple[UInt32, bool]], stage: Stage, layer: int
) -> None:
    """Each pair (a, d) becomes (a + d, (a - d) w)."""
    mask = stage.mask_of(layer)
    for k, (twiddle, is_negated) in enumerate(twiddles):
        if not k & mask:
            a, d = words[k], words[k | mask]
            difference = d - a if is_negated else a - d
            words[k] = arithmetic.add(a, d)
            words[k | mask] = arithmetic.times_doubled(difference, twiddle)


def _forward_layer(
    words: list[UInt32],
    twiddles: list[tuple[UInt32, bool]],
    stage: Stage,
    layer: int,
    is_invariant: bool,
) -> None:
    """Each pair (a, d) becomes (a + w d, a - w d), left lazy if the next layer multiplies it."""
    times = arithmetic.residue_times_doubled if is_invariant else arithmetic.times_doubled
    mask = stage.mask_of(layer)
    next_mask = stage.mask_of(layer - 1) if layer - 1 in stage.layers else 0
    for k, (twiddle, is_negated) in enumerate(twiddles):
        if not k & mask:
            a, product = words[k], times(words[k | mask], twiddle)
            if k & next_mask:
                pair = a + product - P, a - product
            else:
                pair = arithmetic.add(a, product), arithmetic.subtract(a, product)
            words[k], words[k | mask] = pair[::-1] if is_negated else pair
