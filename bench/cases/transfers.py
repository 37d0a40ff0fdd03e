"""Uploads and downloads of 256 MiB, from pageable and from pinned memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import cupy
import numpy as np
import torch
from numba import cuda

import numbagpu as ng
from bench.harness import checks, peers, wall_time
from bench.harness.rows import CUPY, MIB, NUMBA, OURS, TORCH, Row, Target, speed_at_least

NBYTES = 256 * MIB
ITEMS = NBYTES // 4
CALLS = 3  # in one timing
ROUNDS = 7

PAGEABLE = [speed_at_least(3, TORCH)]
PINNED = [speed_at_least(0.97, TORCH)]

Calls = Mapping[str, Callable[[], Any]]


def rows() -> Iterator[Row]:
    values = _random(ITEMS)
    with peers.on_shared_stream() as stream, ng.stream(stream):
        yield _upload("pageable upload", values, PAGEABLE)
        yield _download(values)
        yield _download_into("pageable download, out=", values, np.empty_like(values), PAGEABLE)
        yield _pinned_upload(values)
        yield _download_into("pinned download", values, ng.pinned_empty(ITEMS, np.float32), PINNED)
        yield _upload("pageable upload, every other item", _random(2 * ITEMS)[::2])
        yield _upload("pageable upload, byte-swapped", values.astype(values.dtype.newbyteorder()))


def _random(count: int) -> np.ndarray:
    return np.random.default_rng().random(count, np.float32)


def _timed(label: str, calls: Calls, targets: Sequence[Target], note: str = "") -> Row:
    times = wall_time.medians({name: [call] * CALLS for name, call in calls.items()}, ROUNDS)
    return Row(label, times, targets, bytes_moved=NBYTES, note=note)


def _on_device(values: np.ndarray) -> dict[str, Any]:
    """A copy for each library, in its own kind of array."""
    return {
        OURS: ng.to_device(values),
        TORCH: torch.from_numpy(values).cuda(),
        CUPY: cupy.asarray(values),
        NUMBA: cuda.to_device(values, stream=peers.stream()),
    }


def _require_uploaded(what: str, array: Any, expected: np.ndarray) -> None:
    """It also spoils the array, so that a call which is handed its memory next finds no answer."""
    torch.cuda.synchronize()
    found = ng.to_host(array) if isinstance(array, ng.Array) else peers.as_tensor(array).cpu()
    checks.require_equal(what, np.asarray(found), expected)
    peers.poison_result(array)
    torch.cuda.synchronize()


def _upload(label: str, host: np.ndarray, targets: Sequence[Target] = ()) -> Row:
    def native() -> np.ndarray:
        return host.astype(np.float32, copy=False)

    def dense() -> np.ndarray:
        return np.ascontiguousarray(host, np.float32)

    calls: Calls = {
        OURS: lambda: ng.to_device(host),
        TORCH: lambda: torch.from_numpy(native()).cuda(),
        CUPY: lambda: cupy.asarray(native()),
        NUMBA: lambda: cuda.to_device(dense(), stream=peers.stream()),
    }
    for name, call in calls.items():
        peers.poison_result(call())
        torch.cuda.synchronize()
        _require_uploaded(f"{label}, {name}", call(), host)
    note = "" if targets else "NumPy first converts what a peer does not take, on the clock."
    return _timed(label, calls, targets, note)


def _pinned_upload(values: np.ndarray) -> Row:
    label, host = "pinned upload", ng.pinned_empty(ITEMS, np.float32)
    host[:] = values
    tensor, out = torch.from_numpy(values).pin_memory(), _on_device(np.zeros_like(values))
    calls: Calls = {
        OURS: lambda: ng.to_device(host, out=out[OURS]),
        TORCH: lambda: out[TORCH].copy_(tensor, non_blocking=True),
        CUPY: lambda: out[CUPY].set(host, stream=cupy.cuda.get_current_stream()),
        NUMBA: lambda: out[NUMBA].copy_to_device(host, stream=peers.stream()),
    }
    for name, call in calls.items():
        peers.poison_result(out[name])
        torch.cuda.synchronize()
        call()
        _require_uploaded(f"{label}, {name}", out[name], values)
    return _timed(label, calls, PINNED)


def _download(values: np.ndarray) -> Row:
    label, x = "pageable download, allocating", _on_device(values)
    calls: Calls = {
        OURS: lambda: ng.to_host(x[OURS]),
        TORCH: lambda: x[TORCH].cpu().numpy(),
        CUPY: lambda: x[CUPY].get(),
        NUMBA: lambda: x[NUMBA].copy_to_host(stream=peers.stream()),
    }
    for name, call in calls.items():
        for _ in range(2):  # The second may be handed the spoilt memory of the first.
            result = call()
            torch.cuda.synchronize()
            checks.require_equal(f"{label}, {name}", result, values)
            result.fill(np.nan)
            del result
    note = "Each result is dropped before the next call, so numbagpu reuses its pages."
    return _timed(label, calls, PAGEABLE, note)


def _download_into(
    label: str, values: np.ndarray, out: np.ndarray, targets: Sequence[Target]
) -> Row:
    x, tensor = _on_device(values), torch.from_numpy(out)
    calls: Calls = {
        OURS: lambda: ng.to_host(x[OURS], out=out),
        TORCH: lambda: tensor.copy_(x[TORCH], non_blocking=True),
        CUPY: lambda: x[CUPY].get(out=out),
        NUMBA: lambda: x[NUMBA].copy_to_host(out, stream=peers.stream()),
    }
    for name, call in calls.items():
        out.fill(np.nan)
        call()
        torch.cuda.synchronize()
        checks.require_equal(f"{label}, {name}", out, values)
    return _timed(label, calls, targets)
