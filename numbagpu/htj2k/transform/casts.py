"""Writes finished samples as items of an output's dtype, given by its code at run time."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import float32, float64, int16, int32, int64, uint8

from numbagpu.htj2k.transform.arithmetic import half_bits
from numbagpu.htj2k.transform.outputs import DTYPES
from numbagpu.jit.portable import as_int32, items_at, portable

INT32, FLOAT16, FLOAT64 = (DTYPES.index(np.dtype(n)) for n in ("i4", "f2", "f8"))

# Where a channel's samples go, and the range that they are clamped to on the way.
TARGET_FIELDS = [
    ("address", "i8"),
    ("line_stride", "i8"),
    ("stride", "i8"),
    ("shift", "i8"),  # Added after clamping.
    ("high", "i4"),  # The greatest value before that.
    ("code", "i4"),
]


@portable
def item_size(code: int) -> int:
    return 1 << (code >> 1) if code < FLOAT16 else 2 << code - FLOAT16


@portable
def sample_range(depth: int, signed: int) -> tuple[int, int]:
    """A channel's ``high`` and ``shift``."""
    return (1 << min(depth, 32) - 1) - 1, 0 if signed else 1 << depth - 1


@portable
def real_bits(value: float, code: int) -> Any:
    return half_bits(value) if code == FLOAT16 else as_int32(value)


@portable
def put(address: int, value: int, code: int) -> None:
    """Casts as ``astype`` does: integers wrap."""
    size = item_size(code)
    if code == FLOAT64:
        items_at(address, 1, float64)[0] = value
        return
    if code >= FLOAT16:
        value = int64(real_bits(float32(value), code))
    if size == 1:
        items_at(address, 1, uint8)[0] = value
    elif size == 2:
        items_at(address, 1, int16)[0] = value
    elif size == 4:
        items_at(address, 1, int32)[0] = value
    else:
        items_at(address, 1, int64)[0] = value
