"""GPU kernels, FFTs and tensor contractions on Numba arrays and streams."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from numbagpu.core.errors import (
    CaptureError,
    Error,
    MissingLibraryError,
    NoDeviceError,
    OutOfMemoryError,
    VendorError,
)
from numbagpu.jit import numpy25 as _numpy25

if TYPE_CHECKING:
    from numbagpu import cache, circle, clusters, fft, htj2k, memory, reference
    from numbagpu.arrays.array import Array
    from numbagpu.arrays.creation import asarray, empty
    from numbagpu.arrays.transfer.download import to_host
    from numbagpu.arrays.transfer.pinned_arrays import pinned_empty
    from numbagpu.arrays.transfer.upload import to_device
    from numbagpu.graphs.graph import Graph
    from numbagpu.graphs.graphed import graphed
    from numbagpu.launch.interop import device_pointer, raw_stream, workspace
    from numbagpu.launch.kernels import launch
    from numbagpu.launch.shapes import launch_dims
    from numbagpu.ops.bit_reversal import bit_reverse
    from numbagpu.ops.elementwise import copy, fill, scale, zeros
    from numbagpu.profiling import enable_nvtx
    from numbagpu.runtime.dispatch.stream_choice import stream, synchronize
    from numbagpu.runtime.info import device_info, is_available
    from numbagpu.tensor.contraction import Contraction
    from numbagpu.tensor.dot_general import dot_general
    from numbagpu.tensor.einsum import einsum
    from numbagpu.tensor.products import matmul, tensordot, transpose

__version__ = "0.1.0"

__all__ = [
    "Array",
    "CaptureError",
    "Contraction",
    "Error",
    "Graph",
    "MissingLibraryError",
    "NoDeviceError",
    "OutOfMemoryError",
    "VendorError",
    "asarray",
    "bit_reverse",
    "cache",
    "circle",
    "clusters",
    "copy",
    "device_info",
    "device_pointer",
    "dot_general",
    "einsum",
    "empty",
    "enable_nvtx",
    "fft",
    "fill",
    "graphed",
    "htj2k",
    "is_available",
    "launch",
    "launch_dims",
    "matmul",
    "memory",
    "pinned_empty",
    "raw_stream",
    "reference",
    "scale",
    "stream",
    "synchronize",
    "tensordot",
    "to_device",
    "to_host",
    "transpose",
    "workspace",
    "zeros",
]

# Names load on first use, because importing numba.cuda takes a second and may load the driver.
_SUBMODULES = ("cache", "circle", "clusters", "fft", "htj2k", "memory", "reference")
_HOMES = {
    "arrays.array": ("Array",),
    "ops.bit_reversal": ("bit_reverse",),
    "arrays.creation": ("asarray", "empty"),
    "arrays.transfer.download": ("to_host",),
    "ops.elementwise": ("copy", "fill", "scale", "zeros", "_astype", "_conj"),
    "launch.interop": ("device_pointer", "raw_stream", "workspace"),
    "launch.kernels": ("launch",),
    "launch.shapes": ("launch_dims",),
    "graphs.graph": ("Graph",),
    "graphs.graphed": ("graphed",),
    "arrays.transfer.pinned_arrays": ("pinned_empty",),
    "arrays.transfer.upload": ("to_device",),
    "profiling": ("enable_nvtx",),
    "runtime.info": ("device_info", "is_available"),
    "runtime.dispatch.stream_choice": ("stream", "synchronize"),
    "tensor.dot_general": ("dot_general",),
    "tensor.einsum": ("einsum",),
    "tensor.contraction": ("Contraction",),
    "tensor.products": ("matmul", "tensordot", "transpose"),
}


def _load(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    for home, names in _HOMES.items():
        if name in names:
            value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.
    __getattr__ = _load


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# Importing the subpackage ``launch`` binds its name here, once. The function is to have that name.
importlib.import_module("numbagpu.launch")
del globals()["launch"]
_numpy25.install()
if os.environ.get("NUMBAGPU_NVTX", "0") not in ("", "0"):
    _load("enable_nvtx")()
