"""Plans, as plain data, how one block takes a tile of words through some layers.

A tile is a set of index bits. In each *stage* a thread holds the words that differ in a few of
them, its *register bits*, and does the layers of those bits; the others come from its own number.
Between stages the threads exchange words through shared memory. Where a word lies, in any memory,
is the sum of the *weights* of its set bits.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from numbagpu.core.layout import Ints

COLUMN = 32  # A tile of several short columns has the bits of their number from here up.
VECTOR_BITS = 2  # Four words make the widest access.
_LANE_BITS = 5
_SECTOR_BITS = 3
_LINE_WORDS = 32
_EXCHANGE_COST = 100  # Costs are roughly a warp's cycles in the load and store unit.

Weights = Mapping[int, int]


class Placement(NamedTuple):
    """Where a tile lies in an array: each bit with its weight, which is 0 if it is broadcast.

    One access covers at most ``vector_bits``. If ``is_natural``, positions are bit-reversed.
    """

    weights: tuple[tuple[int, int], ...]
    vector_bits: int
    is_natural: bool

    def run(self) -> Ints:
        """The bits that address consecutive words, the lowest first."""
        return run_of(dict(self.weights))


class Stage(NamedTuple):
    """``threads`` are the bits that the thread's number gives, its lowest first."""

    registers: Ints
    threads: Ints
    layers: Ints

    @property
    def words(self) -> int:
        """How many each thread holds."""
        return 1 << len(self.registers)

    def mask_of(self, bit: int) -> int:
        """What a bit adds to the number of a thread's word: 0 unless it is a register bit."""
        return 1 << self.registers.index(bit) if bit in self.registers else 0


def run_of(weights: Weights, among: Sequence[int] | None = None) -> Ints:
    """The bits of weights 1, 2, 4 and so on, for as long as there are such."""
    by_weight = {weights[bit]: bit for bit in (weights if among is None else among)}
    powers = (1 << k for k in itertools.count())
    return tuple(by_weight[w] for w in itertools.takewhile(by_weight.__contains__, powers))


def twiddle_weights(bits: Sequence[int], layer: int) -> dict[int, int]:
    """Where each butterfly's twiddle lies in the table. Layer 0 shares those of layer 1."""
    shift = max(layer, 1) + 1
    return {bit: 1 << bit - shift if shift <= bit < COLUMN else 0 for bit in bits}


@functools.lru_cache(maxsize=256)
def choose_stages(
    register_bits: int, layers: Ints, low: Placement, high: Placement | None
) -> tuple[Stage, ...]:
    """The cheapest stages for consecutive layers, in the order that interpolation takes them.

    The first stage reads or writes device memory at ``low``, and the last at ``high``, if given.
    """
    bits = tuple(bit for bit, _ in low.weights)

    @functools.cache
    def cheapest(group: Ints, is_first: bool, is_last: bool) -> tuple[int, Stage]:
        ends = [end for end in (low if is_first else None, high if is_last else None) if end]
        stages = _arrangements(bits, register_bits, group, ends)
        return min(((_cost(stage, ends), stage) for stage in stages), key=lambda pair: pair[0])

    def priced(groups: list[Ints]) -> tuple[int, tuple[Stage, ...]]:
        chosen = [cheapest(group, k == 0, k == len(groups) - 1) for k, group in enumerate(groups)]
        return sum(cost + _EXCHANGE_COST for cost, _ in chosen), tuple(s for _, s in chosen)

    return min(map(priced, _groupings(layers, register_bits)))[1]


def _groupings(layers: Ints, most: int) -> Iterator[list[Ints]]:
    """Ways to share layers among the fewest stages. An empty stage only coalesces an access."""
    stages = max(1, -(-len(layers) // most))
    for sizes in itertools.product(range(most + 1), repeat=stages):
        if sum(sizes) == len(layers):
            ends = itertools.accumulate(sizes, initial=0)
            groups = [layers[start:stop] for start, stop in itertools.pairwise(ends)]
            yield from (groups, [(), *groups], [*groups, ()], [(), *groups, ()])


def _arrangements(
    bits: Ints, register_bits: int, group: Ints, placements: Sequence[Placement]
) -> Iterator[Stage]:
    above = [bit for bit in bits if group and bit > group[-1]]
    for run in [placement.run() for placement in placements] or [()]:
        for vector, rest in itertools.product((run[:VECTOR_BITS], ()), (bits, bits[::-1], above)):
            wanted = dict.fromkeys((*group, *vector, *rest, *bits))
            registers = tuple(sorted(itertools.islice(wanted, register_bits)))
            threads = tuple(bit for bit in dict.fromkeys((*run, *bits)) if bit not in registers)
            yield Stage(registers, threads, group)


def _cost(stage: Stage, placements: Sequence[Placement]) -> int:
    tables = [twiddle_weights(stage.registers + stage.threads, layer) for layer in stage.layers]
    cost = sum(_access_cost(stage, weights, VECTOR_BITS) for weights in tables)
    for placement in placements:
        weights = dict(placement.weights)
        together = (*stage.threads[:_LANE_BITS], *vector_of(stage, weights, placement.vector_bits))
        splits_sectors = not set(placement.run()[:_SECTOR_BITS]) <= set(together)
        cost += _access_cost(stage, weights, placement.vector_bits) * (4 if splits_sectors else 1)
    return cost


def vector_of(stage: Stage, weights: Weights, most: int) -> Ints:
    """The register bits that one access covers."""
    return run_of(weights, stage.registers)[:most]


def _access_cost(stage: Stage, weights: Weights, vector_bits: int) -> int:
    distinct = sum(weights[bit] > 0 for bit in stage.registers)
    accesses = 1 << distinct - len(vector_of(stage, weights, vector_bits))
    lines = 1 << sum(weights[bit] >= _LINE_WORDS for bit in stage.threads[:_LANE_BITS])
    return accesses * (1 + lines)


def exchange_weights(one: Stage, other: Stage) -> dict[int, int]:
    """A layout of shared memory in which neither stage has a bank conflict.

    For that, the bits that vary within one of its transactions have the weights 1, 2, 4, 8 and 16
    modulo 32. One stage's come first; the other's come last, where padding them costs least.
    """
    vector = _shared_vector(one, other)
    first, second = (
        list(dict.fromkeys((*vector, *stage.threads)))[:_LANE_BITS] for stage in (one, other)
    )
    weights = {bit: 1 << k for k, bit in enumerate(first)}
    free = [weights[bit] for bit in first if bit not in second]
    late = dict(zip((bit for bit in second if bit not in first), free, strict=True))
    plain = sorted({*one.registers, *one.threads} - {*first, *late})
    for bit in (*plain, *late):
        weights[bit] = -(-extent(weights) // _LINE_WORDS) * _LINE_WORDS + late.get(bit, 0)
    return weights


def _shared_vector(one: Stage, other: Stage) -> Ints:
    """Bits that one stage can access together, and that the other has in registers or in lanes."""
    choices = (
        set(one.registers) & set(other.registers),
        set(one.registers) & set(other.threads[:_LANE_BITS]),
        set(other.registers) & set(one.threads[:_LANE_BITS]),
    )
    return max((tuple(sorted(bits)[:VECTOR_BITS]) for bits in choices), key=len)


def extent(weights: Weights) -> int:
    """The words from the first to the last of a tile, gaps included."""
    return 1 + sum(weights.values())
