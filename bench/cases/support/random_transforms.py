"""Seeded random transforms and convolutions, as plain data, so that any process can compile them."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import numbagpu as ng

_LOG_BYTES = (21, 27)  # Of the input. On less, a call's time is the host's.
_FUNCTIONS = ("fft", "ifft", "rfft", "irfft")


class Case(NamedTuple):
    """``shapes`` and ``dtype`` are the operands'. ``options`` follow them in every library's call."""

    function: str
    shapes: tuple[tuple[int, ...], ...]
    dtype: str
    options: tuple[Any, ...]

    @property
    def label(self) -> str:
        shapes = " with ".join(" x ".join(map(str, shape)) for shape in self.shapes)
        return f"{self.function}, {shapes} {self.dtype}, {', '.join(map(str, self.options))}"


def _length(rng: random.Random, most_bits: float) -> int:
    """A power of two, a length with small factors, or any number, spread by its logarithm."""
    bits = rng.uniform(3, most_bits)
    exact = round(2**bits)
    return rng.choice([1 << int(bits), ng.fft.prev_fast_len(exact, real=True), exact])


def _shape(rng: random.Random, rank: int, dtype: str) -> tuple[list[int], int]:
    """The lengths of so many transformed axes, and the number of such transforms."""
    bits = rng.uniform(*_LOG_BYTES) - math.log2(np.dtype(dtype).itemsize)
    lengths = [_length(rng, min(bits / rank + (rank > 1), 20)) for _ in range(rank)]
    return lengths, max(round(2**bits / math.prod(lengths)), 1)


def _with_batch(
    rng: random.Random, lengths: Sequence[int], count: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The batch comes first, or last, or on both sides. Gives the shape and the transformed axes."""
    after = rng.choice([1, 1, 1, count, round(count ** rng.random())])
    shape = (max(count // after, 1), *lengths, *[after] * (after > 1))
    return shape, tuple(range(1, len(lengths) + 1))


def transform(rng: random.Random) -> Case:
    name, rank, is_double = (
        rng.choice(_FUNCTIONS),
        rng.choice([1, 1, 1, 2, 2, 3]),
        rng.random() < 0.25,
    )
    dtype = f"float{32 << is_double}" if name == "rfft" else f"complex{64 << is_double}"
    lengths, count = _shape(rng, rank, dtype)
    stored = [*lengths[:-1], lengths[-1] // 2 + 1 if name == "irfft" else lengths[-1]]
    shape, axes = _with_batch(rng, stored, count)
    return Case(f"{name}n", (shape,), dtype, (tuple(lengths), axes))


def convolution(rng: random.Random) -> Case:
    rank, dtype = (
        rng.choice([1, 1, 2, 2, 2, 3]),
        rng.choice(["float32"] * 3 + ["float64", "complex64"]),
    )
    lengths, count = _shape(rng, rank, dtype)
    taps = [max(round(n ** rng.uniform(0.15, 0.9)), 2) for n in lengths]
    shape, axes = _with_batch(rng, lengths, count)
    both = shape, (1, *taps, *[1] * (len(shape) - rank - 1))
    return Case("convolve", both, dtype, (rng.choice(["full", "same", "valid"]), axes))


def cases(draw: Callable[[random.Random], Case], count: int, seed: int) -> list[Case]:
    rng = random.Random(seed)
    return [draw(rng) for _ in range(count)]


def compile_for(case: Case) -> None:
    """Leaves the case's kernels in the disk cache."""
    getattr(ng.fft, case.function)(*(ng.zeros(s, case.dtype) for s in case.shapes), *case.options)
    ng.synchronize()
