"""What a kernel sees in place of ``numba.cuda``, its arrays and ``math``."""

from __future__ import annotations

import math
import operator
import sys
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from numbagpu.core.layout import Ints
from numbagpu.reference.blocks import Block


def _widened(x: Any) -> Any:
    """Numba computes with integers of 64 bits, whatever it has loaded."""
    return np.int64(x) if isinstance(x, np.integer) and x.itemsize < 8 else x


class KernelArray(np.ndarray[Any, Any]):
    def __getitem__(self, key: Any) -> Any:
        return _widened(super().__getitem__(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        wraps = self.dtype.kind in "iu"
        super().__setitem__(key, np.asarray(value).astype(self.dtype) if wraps else value)


class Cast:
    """A scalar type of Numba or NumPy. It wraps a value that does not fit."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = np.dtype(dtype)

    def __call__(self, x: Any) -> Any:
        return _widened(np.asarray(x).astype(self.dtype)[()])


def quiet(function: Any) -> Any:
    """A function of ``math`` that gives NaN or infinity where Python's would raise."""

    def call(*args: Any) -> Any:
        try:
            result = function(*args)
        except (ValueError, OverflowError):
            result = getattr(np, function.__name__, lambda *_: math.nan)(*map(np.float64, args))
        if not isinstance(result, float):
            return result
        return (np.float32 if all(type(x) is np.float32 for x in args) else np.float64)(result)

    return call


def _atomic(update: Callable[..., Any]) -> Callable[..., Any]:
    def call(array: Any, index: Any, *values: Any) -> Any:
        old = array[index]
        array[index] = update(old, *values)
        return old

    return call


_UPDATES: dict[str, Any] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "and_", "or_", "xor")},
    "max": max,
    "min": min,
    "nanmax": np.fmax,
    "nanmin": np.fmin,
    "exch": lambda old, new: new,
    "inc": lambda old, limit: 0 if old >= limit else old + 1,
    "dec": lambda old, limit: limit if old == 0 or old > limit else old - 1,
    "cas": lambda old, expected, new: new if old == expected else old,
}
_ATOMIC = SimpleNamespace(**{name: _atomic(update) for name, update in _UPDATES.items()})
_ATOMIC.compare_and_swap = lambda array, old, new: _ATOMIC.cas(array, 0, old, new)


def _allocated(shape: Any, dtype: Any, alignment: Any = None) -> Any:
    return np.zeros(shape, dtype).view(KernelArray)


class Cuda:
    """One launch's ``numba.cuda``."""

    atomic, warpsize = _ATOMIC, 32
    local, const = SimpleNamespace(array=_allocated), SimpleNamespace(array_like=lambda x: x)
    threadfence = threadfence_block = threadfence_system = staticmethod(lambda: None)
    selp = staticmethod(lambda condition, a, b: a if condition else b)
    fma = staticmethod(lambda a, b, c: a * b + c)
    cbrt = staticmethod(np.cbrt)

    def __init__(self, grid: Ints, block: Ints, shared_bytes: int) -> None:
        self.gridDim, self.blockDim = (SimpleNamespace(x=x, y=y, z=z) for x, y, z in (grid, block))
        self.blockIdx, self.threadIdx = SimpleNamespace(), threading.local()
        self.shared = SimpleNamespace(array=self._shared_array)
        self.block, self._shared_bytes = Block(0), shared_bytes

    def __getattr__(self, name: str) -> Any:
        raise NotImplementedError(
            f"numbagpu.reference cannot run a kernel that uses cuda.{name}; run this one on a GPU"
        )

    def _shared_array(self, shape: Any, dtype: Any, alignment: Any = None) -> Any:
        """Each call in the source has one array, and all dynamic ones start at the same byte."""
        caller, arrays = sys._getframe(1), self.block.shared
        if np.ndim(shape) == 0 and shape == 0:
            room = arrays.setdefault(None, _allocated(self._shared_bytes, np.uint8))
            return room[: room.size - room.size % np.dtype(dtype).itemsize].view(np.dtype(dtype))
        if (site := (id(caller.f_globals), caller.f_code, caller.f_lasti)) not in arrays:
            arrays[site] = _allocated(shape, dtype)
        return arrays[site]

    def _along(self, ndim: int, value: Callable[[str], int]) -> Any:
        return (
            np.int64(value("x")) if ndim == 1 else tuple(np.int64(value(k)) for k in "xyz"[:ndim])
        )

    def grid(self, ndim: int) -> Any:
        block, size, thread = vars(self.blockIdx), vars(self.blockDim), vars(self.threadIdx)
        return self._along(ndim, lambda k: block[k] * size[k] + thread[k])

    def gridsize(self, ndim: int) -> Any:
        return self._along(ndim, lambda k: vars(self.gridDim)[k] * vars(self.blockDim)[k])

    @property
    def laneid(self) -> int:
        return int(self.threadIdx.rank % 32)

    def _votes(self, predicate: Any) -> list[bool]:
        met = self.block.meet(self.threadIdx.rank, range(self.block.size), bool(predicate))
        return list(met.values())

    def syncthreads(self) -> None:
        self._votes(False)

    def syncthreads_count(self, predicate: Any) -> int:
        return sum(self._votes(predicate))

    def syncthreads_and(self, predicate: Any) -> int:
        return int(all(self._votes(predicate)))

    def syncthreads_or(self, predicate: Any) -> int:
        return int(any(self._votes(predicate)))

    def _lanes(self, mask: int, value: Any) -> dict[int, Any]:
        first = (rank := self.threadIdx.rank) - self.laneid
        met = self.block.meet(rank, (first + k for k in range(32) if int(mask) >> k & 1), value)
        return {other - first: x for other, x in met.items()}

    def syncwarp(self, mask: int = -1) -> None:
        self._lanes(mask, None)

    def shfl_sync(self, mask: int, value: Any, src_lane: int) -> Any:
        return self._lanes(mask, value).get(src_lane % 32, value)

    def shfl_up_sync(self, mask: int, value: Any, delta: int) -> Any:
        return self._lanes(mask, value).get(self.laneid - delta, value)

    def shfl_down_sync(self, mask: int, value: Any, delta: int) -> Any:
        return self._lanes(mask, value).get(self.laneid + delta, value)

    def shfl_xor_sync(self, mask: int, value: Any, lane_mask: int) -> Any:
        return self._lanes(mask, value).get(self.laneid ^ lane_mask, value)

    def ballot_sync(self, mask: int, predicate: Any) -> int:
        return sum(1 << lane for lane, x in self._lanes(mask, predicate).items() if x)

    def all_sync(self, mask: int, predicate: Any) -> bool:
        return all(self._lanes(mask, predicate).values())

    def any_sync(self, mask: int, predicate: Any) -> bool:
        return any(self._lanes(mask, predicate).values())
