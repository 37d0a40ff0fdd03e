"""``fftfreq`` and ``rfftfreq``, computed on the device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.arrays import Array
from numbagpu.core.layout import DType, as_dtype
from numbagpu.jit.intrinsics.access import from_words, storer
from numbagpu.jit.intrinsics.indexing import block_index, thread_index
from numbagpu.jit.language import cuda, types
from numbagpu.ops.scalars import as_scalar, encoder
from numbagpu.ops.steps import CALLS_SCALAR, add_copy
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder

_THREADS = 256
_DOUBLE = np.dtype(np.float64)


def fftfreq(n: int, d: float = 1.0, dtype: Any = np.float64, *, stream: Any = None) -> Array:
    """The frequency of each bin of ``fft``, for ``n`` samples ``d`` apart."""
    return _frequencies(n, d, dtype, False, stream)


def rfftfreq(n: int, d: float = 1.0, dtype: Any = np.float64, *, stream: Any = None) -> Array:
    """The frequency of each bin of ``rfft``, for ``n`` samples ``d`` apart."""
    return _frequencies(n, d, dtype, True, stream)


def _frequencies(n: int, d: float, dtype: Any, half: bool, stream: Any) -> Array:
    if not isinstance(n, int | np.integer) or n < 0:
        raise ValueError(f"n should be a positive integer, not {n!r}")
    step = 1.0 / (n * as_scalar(d, "d"))
    if np.iscomplexobj(step):
        raise TypeError(f"d must be real, not {d!r}")
    return run(_plan, (int(n), as_dtype(dtype), half), (), None, stream, step)


def _plan(builder: Builder, parameters: tuple[int, DType, bool]) -> None:
    n, dtype, half = parameters
    if dtype.kind != "f":
        raise TypeError(f"frequencies need a real floating-point dtype, not {dtype}")
    count = n // 2 + 1 if half else n
    result = builder.result((count,), dtype)
    # In double precision, so that a narrower dtype gets NumPy's values correctly rounded.
    exact = result if dtype == _DOUBLE else builder.temporary((count,), _DOUBLE)
    builder.encode = encoder(_DOUBLE)
    if count:
        constants = (count, count if half else (n + 1) // 2)
        kernel, blocks = Kernel(ramp, (), _THREADS), -(-count // _THREADS)
        builder.steps.append(Launch(kernel, blocks, (exact,), constants, CALLS_SCALAR))
        add_copy(builder, exact, result)


def ramp() -> Callable[..., None]:
    """Multiples of the scalar: ``rising`` of them from zero, then the negative ones."""
    store = storer(1)

    def frequency_ramp(target: int, low: int, high: int, count: int, rising: int) -> None:
        value = cuda.local.array(1, types.float64)
        index = block_index() * _THREADS + thread_index()
        if index < count:
            value[0] = (index if index < rising else index - count) * from_words(
                types.float64, low, high
            )
            store(target + 8 * index, value, 0)

    return frequency_ramp
