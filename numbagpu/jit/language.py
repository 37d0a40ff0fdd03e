"""What kernels are written with. Without numba-cuda they can be defined, but not compiled."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from numba import types

from numbagpu.jit.availability import HAVE_NUMBA_CUDA

__all__ = ["GLOBAL", "cuda", "device_function", "intrinsic", "types"]

GLOBAL = 1  # NVVM's address space for device memory.

cuda: Any = importlib.import_module("numba.cuda") if HAVE_NUMBA_CUDA else None
if HAVE_NUMBA_CUDA:
    from numba.cuda.extending import intrinsic as _intrinsic


def device_function(function: Callable[..., Any]) -> Any:
    return cuda.jit(device=True, forceinline=True)(function) if HAVE_NUMBA_CUDA else function


def intrinsic(definition: Callable[..., Any]) -> Any:
    return _intrinsic(definition) if HAVE_NUMBA_CUDA else definition
