"""Puts numbagpu, PyTorch and CuPy on one stream, and passes arrays between them."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import cupy
import torch
from numba import cuda

import numbagpu as ng
from bench.harness.rows import CUPY, OURS, TORCH


@functools.cache
def stream() -> Any:
    """The shared stream. It lasts as long as the process, because the peers' pools remember it."""
    return cuda.stream()


@contextlib.contextmanager
def on_shared_stream() -> Iterator[Any]:
    """Makes the shared stream PyTorch's and CuPy's current one, and yields it."""
    handle = int(stream())
    with torch.cuda.stream(torch.cuda.ExternalStream(handle)), cupy.cuda.ExternalStream(handle):
        yield stream()
    cupy.fft.config.get_plan_cache().clear()  # Each of its plans owns a workspace.
    release_memory()


def release_memory() -> None:
    torch.cuda.synchronize()
    ng.memory.trim()
    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()


def random(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    tensor = torch.empty(shape, dtype=dtype, device="cuda")
    return tensor.normal_() if _has_nan(tensor) else tensor.random_()


def views(tensor: torch.Tensor) -> dict[str, Any]:
    """The same memory as each library's own kind of array."""
    return {OURS: ng.asarray(tensor), TORCH: tensor, CUPY: cupy.asarray(tensor)}


def as_tensor(array: Any) -> torch.Tensor:
    if getattr(array, "dtype", None) == "bfloat16":  # The CUDA Array Interface cannot name it.
        return torch.from_dlpack(array)
    return torch.as_tensor(array, device="cuda")


def poison(out: torch.Tensor, expected: torch.Tensor) -> None:
    """Makes every element of ``out`` wrong."""
    if _has_nan(out):
        out.fill_(math.nan)
    else:
        torch.bitwise_not(expected, out=out)


def poison_result(array: Any) -> None:
    """Fills a result with NaN, so that a call which is handed its block next finds no answer."""
    if isinstance(array, ng.Array):
        ng.fill(array, math.nan)  # Exporting the block would delay its reuse.
    else:
        as_tensor(array).fill_(math.nan)


def _has_nan(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())
