"""``fill``, ``scale`` and ``copy`` of arrays far larger than the cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import cupy
import torch

import numbagpu as ng
from bench.harness import peers
from bench.harness.device_time import require_writes, timed_row
from bench.harness.rows import CUPY, GIB, OURS, TORCH, Row, Target, speed_at_least

# Its products are exact in the wider types, so the reference rounds once, as the contenders do.
ALPHA = 3
WIDER = {
    torch.uint8: torch.int16,
    torch.float16: torch.float32,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}
AS_FAST_AS_TORCH = (speed_at_least(0.97, TORCH),)
SIDE = 2**14  # of a square of float32 that takes 1 GiB


def rows() -> Iterator[Row]:
    with peers.on_shared_stream() as stream, ng.stream(stream):
        yield _fill("fill, 1 GiB float32", _gibibyte(torch.float32), AS_FAST_AS_TORCH)
        yield _scale("scale, 1 GiB float32", _gibibyte(torch.float32), AS_FAST_AS_TORCH)
        yield _copy("copy, 1 GiB float32", _gibibyte(torch.float32), AS_FAST_AS_TORCH)
        yield from _other_scales()
        yield _cast(torch.float32, torch.float16)
        yield _cast(torch.uint8, torch.float32)
        yield from _transposes()


def _other_scales() -> Iterator[Row]:
    for dtype in (torch.uint8, torch.float16, torch.complex64):
        yield _scale(f"scale, 1 GiB {_name(dtype)}", _gibibyte(dtype))
    yield _scale("scale, misaligned x[1:] float32", _gibibyte(torch.float32)[1:])
    square = peers.random((SIDE, SIDE), torch.float32)
    yield _scale("scale, sliced rows x[:, :-384] float32", square[:, :-384])


def _transposes() -> Iterator[Row]:
    for dtype in (torch.uint8, torch.float32, torch.float64):
        matrix = _gibibyte(dtype).view(SIDE, -1)
        yield _copy(f"transpose, {SIDE} x {matrix.shape[1]} {_name(dtype)}", matrix.T)
    for dtype, side in ((torch.uint8, SIDE), (torch.float32, SIDE // 2)):
        image = peers.random((side, side, 3), dtype)
        size = f"{side} x {side} x 3 {_name(dtype)}"
        yield _copy(f"HWC to CHW, {size}", image.permute(2, 0, 1))
        yield _copy(f"CHW to HWC, {size}", image.view(3, side, side).permute(1, 2, 0))


def _fill(label: str, out: torch.Tensor, targets: Sequence[Target]) -> Row:
    outs = peers.views(out)
    calls = {
        OURS: lambda: ng.fill(outs[OURS], ALPHA),
        TORCH: lambda: out.fill_(ALPHA),
        CUPY: lambda: outs[CUPY].fill(ALPHA),
    }
    require_writes(label, calls, out, out.new_tensor(ALPHA).expand_as(out))
    return timed_row(label, calls, out.nbytes, targets)


def _scale(label: str, x: torch.Tensor, targets: Sequence[Target] = ()) -> Row:
    out = x.new_empty(x.shape)
    xs, outs = peers.views(x), peers.views(out)
    calls = {
        OURS: lambda: ng.scale(xs[OURS], ALPHA, out=outs[OURS]),
        TORCH: lambda: torch.mul(x, ALPHA, out=out),
        CUPY: lambda: cupy.multiply(xs[CUPY], ALPHA, out=outs[CUPY]),
    }
    require_writes(label, calls, out, (x.to(WIDER[x.dtype]) * ALPHA).to(x.dtype))
    return timed_row(label, calls, 2 * out.nbytes, targets)


def _copy(label: str, x: torch.Tensor, targets: Sequence[Target] = ()) -> Row:
    return _assign(label, x, expected=x.clone(), targets=targets)


def _cast(source: torch.dtype, target: torch.dtype) -> Row:
    x = peers.random((SIDE * SIDE,), source)
    label = f"cast, 2^28 {_name(source)} to {_name(target)}"
    return _assign(label, x, expected=x.to(torch.float64).to(target), targets=())


def _assign(label: str, x: torch.Tensor, expected: torch.Tensor, targets: Sequence[Target]) -> Row:
    out = expected.new_empty(x.shape)  # In C order, whatever the order of x.
    xs, outs = peers.views(x), peers.views(out)
    calls = {
        OURS: lambda: ng.copy(xs[OURS], out=outs[OURS]),
        TORCH: lambda: out.copy_(x),
        CUPY: lambda: cupy.copyto(outs[CUPY], xs[CUPY]),
    }
    require_writes(label, calls, out, expected)
    return timed_row(label, calls, x.nbytes + out.nbytes, targets)


def _gibibyte(dtype: torch.dtype) -> torch.Tensor:
    return peers.random((GIB // dtype.itemsize,), dtype)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
