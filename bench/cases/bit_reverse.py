"""``bit_reverse`` beside a device copy, and beside a gather, since no peer has the operation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch

import numbagpu as ng
from bench.harness import checks, peers
from bench.harness.device_time import require_writes, timed_row
from bench.harness.rows import COPY, OURS, TORCH, Row, Target, ratio_at_most

WORDS = 2**28
WORD = torch.int32  # PyTorch does little with uint32, so only our side views the words as such.


def rows() -> Iterator[Row]:
    with peers.on_shared_stream() as stream, ng.stream(stream):
        yield _out_of_place("2^28 uint32", (WORDS,), WORD, targets=[ratio_at_most(1.2, COPY)])
        yield _in_place("2^28 uint32, in place", (WORDS,), [ratio_at_most(1.35, COPY)])
        yield _out_of_place("2^28 uint8", (WORDS,), torch.uint8)
        yield _out_of_place("2^27 int64", (WORDS // 2,), torch.int64)
        yield _out_of_place("2^26 complex128", (WORDS // 4,), torch.complex128)
        for log_n in (8, 10, 16):
            label = f"2^{28 - log_n} rows of 2^{log_n} uint32"
            yield _out_of_place(label, (WORDS >> log_n, 1 << log_n), WORD, axis=1)
        yield _out_of_place("axis 0 of 2^20 x 2^8 uint32", (WORDS >> 8, 1 << 8), WORD)


def _out_of_place(
    label: str,
    shape: Sequence[int],
    dtype: torch.dtype,
    axis: int = 0,
    targets: Sequence[Target] = (),
) -> Row:
    x = peers.random(shape, dtype)
    out = torch.empty_like(x)
    our_x, our_out = _as_ours(x), _as_ours(out)
    indices = _gather_indices(shape[axis])
    calls = {
        OURS: lambda: ng.bit_reverse(our_x, axis, out=our_out),
        TORCH: lambda: torch.index_select(x, axis, indices, out=out),
    }
    require_writes(label, calls, out, _reference(x, axis))
    return timed_row(label, calls, 2 * x.nbytes, targets)


def _in_place(label: str, shape: Sequence[int], targets: Sequence[Target]) -> Row:
    x = peers.random(shape, WORD)
    ours = _as_ours(x)
    expected = _reference(x, 0)
    calls = {OURS: lambda: ng.bit_reverse(ours, 0, out=ours)}
    calls[OURS]()
    checks.require_equal(f"{label}, {OURS}", x, expected)
    return timed_row(label, calls, 2 * x.nbytes, targets)


def _as_ours(tensor: torch.Tensor) -> ng.Array:
    array: ng.Array = ng.asarray(tensor)
    return array.view(np.uint32) if tensor.dtype == WORD else array


def _gather_indices(n: int) -> torch.Tensor:
    indices = torch.zeros(1, dtype=torch.int32, device="cuda")
    while len(indices) < n:
        indices = torch.cat([2 * indices, 2 * indices + 1])
    return indices


def _reference(x: torch.Tensor, axis: int) -> torch.Tensor:
    """Reverses each half of an index's bits, then exchanges the halves."""
    log_n = x.shape[axis].bit_length() - 1
    high, low = log_n // 2, log_n - log_n // 2
    split = x.movedim(axis, 0).unflatten(0, (1 << high, 1 << low))
    halves_reversed = split[_reversals(high)][:, _reversals(low)]
    return halves_reversed.transpose(0, 1).flatten(0, 1).movedim(0, axis)


def _reversals(bits: int) -> torch.Tensor:
    return torch.tensor([int(f"{i:0{bits}b}"[::-1], 2) for i in range(1 << bits)], device="cuda")
