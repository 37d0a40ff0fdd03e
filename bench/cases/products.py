"""Matrices by vectors, int8 and narrow matrices, and one small ``dot_general``."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Iterator, Mapping

import cupy
import torch

import numbagpu as ng
from bench.cases.support import small_calls
from bench.harness import checks, device_time, peers, rounds
from bench.harness.device_time import Call
from bench.harness.rows import CUPY, OURS, TORCH, Row, Target, speed_at_least

Shape = tuple[int, ...]

ROUNDS = 5
SMALL, SMALL_ROUNDS = (3, 24, 24), 21
BATCHED = (((2,), (1,)), ((0,), (0,)))
TOLERANCES = {
    torch.float16: 2e-3,
    torch.float32: 5e-5,  # The longest sums have 2^22 terms.
    torch.float64: checks.DOUBLE,
    torch.complex64: 5e-5,
}

# Each matrix takes 256 MiB or more.
BY_VECTORS: list[tuple[Shape, Shape, torch.dtype]] = [
    *(
        case
        for dtype in TOLERANCES
        for case in (((16384, 8192), (8192,), dtype), ((16384,), (16384, 8192), dtype))
    ),
    ((10001, 10001), (10001,), torch.float32),
    ((1 << 22, 32), (32,), torch.float32),
    ((1 << 22,), (1 << 22, 32), torch.float32),
    ((32, 1 << 22), (1 << 22,), torch.float32),
    ((32,), (32, 1 << 22), torch.float32),
    ((512, 512, 512), (512, 512, 1), torch.float32),
    ((512, 1, 512), (512, 512, 512), torch.float32),
]
NARROW: list[tuple[Shape, Shape, torch.dtype]] = [
    ((1 << 26,), (1 << 26,), torch.float64),
    ((16384, 1), (1, 8192), torch.float32),
    ((16384, 8192), (8192, 8), torch.float32),
    ((16, 16384), (16384, 8192), torch.float16),
    ((1 << 20, 4, 4), (1 << 20, 4, 4), torch.float32),
]


def rows() -> Iterator[Row]:
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    os.environ["CUPY_TF32"] = "0"
    with peers.on_shared_stream() as stream:
        yield from _small_rows()  # Our calls follow their operands' stream.
        with ng.stream(stream):
            for case in BY_VECTORS:
                yield _product_row(*case, bound=0.95)
            for case in NARROW:
                yield _product_row(*case, bound=0.8)
            yield _int8_row(8192, is_transposed=True, dtype="int32")
            yield _int8_row(8192, is_transposed=True, dtype="int8")
            yield _int8_row(8192, is_transposed=False, dtype="int8")
            yield _int8_row(8191, is_transposed=False, dtype="int8")


def _against_the_faster(times: Mapping[str, float], bound: float) -> list[Target]:
    return [
        speed_at_least(bound, min((name for name in times if name != OURS), key=times.__getitem__))
    ]


def _text(shape: Shape) -> str:
    return " x ".join(f"{extent:,}" for extent in shape)


def _widened(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def _check(label: str, calls: Mapping[str, Call], a: torch.Tensor, b: torch.Tensor) -> None:
    expected = _widened(a) @ _widened(b)
    for name, call in calls.items():
        peers.poison_result(call())
        actual = _widened(peers.as_tensor(call()))
        checks.require_close(f"{label}, {name}", actual, expected, TOLERANCES[a.dtype])


def _product_row(left: Shape, right: Shape, dtype: torch.dtype, bound: float) -> Row:
    label = f"{_text(left)} by {_text(right)}, {str(dtype).removeprefix('torch.')}"
    a, b = peers.random(left, dtype), peers.random(right, dtype)
    lefts, rights = peers.views(a), peers.views(b)
    calls = {name: functools.partial(operator.matmul, x, rights[name]) for name, x in lefts.items()}
    _check(label, calls, a, b)
    times = rounds.medians(device_time.seconds, calls, ROUNDS)
    nbytes = a.nbytes + b.nbytes + calls[TORCH]().nbytes
    return Row(label, times, _against_the_faster(times, bound), bytes_moved=nbytes)


def _int8_row(n: int, is_transposed: bool, dtype: str) -> Row:
    label = f"{n:,} x {n:,} int8, {'a @ b.T' if is_transposed else 'a @ b'}, to {dtype}"
    shape = (n + -n % 16,) * 2
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8, device="cuda") for _ in range(2))
    x, y = (ng.asarray(each[:n, :n].contiguous()) for each in (a, b))
    if is_transposed:
        b, y = b.T, y.T
    calls: dict[str, Call] = {
        OURS: (lambda: x @ y) if dtype == "int8" else lambda: ng.einsum("ik,kj", x, y, dtype=dtype),
        TORCH: lambda: torch._int_mm(a, b),
    }
    for name, size, kind in (OURS, n, getattr(torch, dtype)), (TORCH, shape[0], torch.int32):
        expected = (a[:size, :size].double() @ b[:size, :size].double()).int().to(kind)
        peers.poison(peers.as_tensor(calls[name]()), expected)
        checks.require_equal(f"{label}, {name}", peers.as_tensor(calls[name]()), expected)
    times = rounds.medians(device_time.seconds, calls, ROUNDS)
    return Row(label, times, [speed_at_least(0.8, TORCH)])


def _small_rows() -> Iterator[Row]:
    label = f"dot_general, {_text(SMALL)} float32"
    a, b = (peers.random(SMALL, torch.float32) for _ in range(2))
    our_a, our_b = (ng.to_device(x.cpu().numpy(), stream=peers.stream()) for x in (a, b))
    cupy_a, cupy_b = cupy.asarray(a), cupy.asarray(b)
    ours: dict[str, Call] = {OURS: lambda: ng.dot_general(our_a, our_b, BATCHED)}
    einsums = ours | {
        TORCH: lambda: torch.einsum("bij,bjk->bik", a, b),
        CUPY: lambda: cupy.einsum("bij,bjk->bik", cupy_a, cupy_b),
    }
    matmuls = ours | {TORCH: lambda: a @ b, CUPY: lambda: cupy_a @ cupy_b}
    for function, calls in ("einsum", einsums), ("matmul", matmuls):
        _check(label, calls, a, b)
        times = rounds.medians(small_calls.seconds, calls, SMALL_ROUNDS)
        targets = _against_the_faster(times, 2.5) if calls is einsums else []
        yield Row(f"{label}, beside {function}", times, targets)
