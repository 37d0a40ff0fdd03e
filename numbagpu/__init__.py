"""GPU kernels, FFTs and tensor contractions on Numba arrays and streams."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from numbagpu.core import publishing as _publishing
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
    from numbagpu import cache, circle, clusters, fft, htj2k, memory, reference, signal
    from numbagpu.arrays.array import Array
    from numbagpu.arrays.creation import asarray, empty
    from numbagpu.arrays.transfer.download import to_host
    from numbagpu.arrays.transfer.pinned_arrays import pinned_empty
    from numbagpu.arrays.transfer.upload import to_device
    from numbagpu.graphs.graph import Graph
    from numbagpu.graphs.graphed import GraphedStats as GraphedStats
    from numbagpu.graphs.graphed import graphed
    from numbagpu.launch.interop import device_pointer, raw_stream, workspace
    from numbagpu.launch.kernels import launch
    from numbagpu.launch.shapes import launch_dims
    from numbagpu.ops.bit_reversal import bit_reverse
    from numbagpu.ops.copies import copy, fill, scale, zeros
    from numbagpu.ops.namespace import *  # noqa: F403
    from numbagpu.ops.namespace.inspection import (
        __array_namespace_info__ as __array_namespace_info__,
    )
    from numbagpu.profiling import enable_nvtx
    from numbagpu.runtime.dispatch.stream_choice import stream, synchronize
    from numbagpu.runtime.info import DeviceInfo as DeviceInfo
    from numbagpu.runtime.info import device_info, is_available
    from numbagpu.tensor.contraction import Contraction
    from numbagpu.tensor.dot_general import dot_general
    from numbagpu.tensor.einsum import einsum
    from numbagpu.tensor.products import matmul, tensordot, transpose

__version__ = "0.2.0"
__array_api_version__ = "2024.12"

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
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "angle",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asarray",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "bit_reverse",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "bool",
    "broadcast_arrays",
    "broadcast_to",
    "cache",
    "can_cast",
    "ceil",
    "circle",
    "clip",
    "clusters",
    "complex64",
    "complex128",
    "concat",
    "conj",
    "copy",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cumulative_prod",
    "cumulative_sum",
    "device_info",
    "device_pointer",
    "diff",
    "divide",
    "dot_general",
    "e",
    "einsum",
    "empty",
    "empty_like",
    "enable_nvtx",
    "equal",
    "exp",
    "expand_dims",
    "expm1",
    "eye",
    "fft",
    "fill",
    "finfo",
    "flip",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "from_dlpack",
    "full",
    "full_like",
    "fuse",
    "graphed",
    "greater",
    "greater_equal",
    "htj2k",
    "hypot",
    "iinfo",
    "imag",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_available",
    "isdtype",
    "isfinite",
    "isinf",
    "isnan",
    "launch",
    "launch_dims",
    "less",
    "less_equal",
    "linspace",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "mean",
    "memory",
    "meshgrid",
    "min",
    "minimum",
    "moveaxis",
    "multiply",
    "nan",
    "negative",
    "newaxis",
    "nextafter",
    "nonzero",
    "not_equal",
    "ones",
    "ones_like",
    "permute_dims",
    "pi",
    "pinned_empty",
    "positive",
    "pow",
    "prod",
    "raw_stream",
    "real",
    "reciprocal",
    "reference",
    "remainder",
    "repeat",
    "reshape",
    "result_type",
    "roll",
    "round",
    "scale",
    "searchsorted",
    "sign",
    "signal",
    "signbit",
    "sin",
    "sinh",
    "sort",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "stream",
    "subtract",
    "sum",
    "synchronize",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "to_device",
    "to_host",
    "transpose",
    "tril",
    "triu",
    "trunc",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unstack",
    "var",
    "vecdot",
    "vectorize",
    "where",
    "workspace",
    "zeros",
    "zeros_like",
]  # fmt: skip

# Names load on first use, because importing numba.cuda takes a second and may load the driver.
_SUBMODULES = ("cache", "circle", "clusters", "fft", "htj2k", "memory", "reference", "signal")
_HOMES = {
    "arrays.array": ("Array", "Flags"),
    "arrays.placement": ("CudaDevice",),
    "ops.namespace": (
        "UniqueAllResult",
        "UniqueCountsResult",
        "UniqueInverseResult",
        "__array_namespace_info__",
    ),
    "ops.bit_reversal": ("bit_reverse",),
    "arrays.creation": ("asarray", "empty"),
    "arrays.transfer.download": ("to_host",),
    "ops.copies": ("copy", "fill", "scale", "zeros", "_astype"),
    "ops.namespace._keys": ("_assign", "_getitem", "_setitem"),
    "launch.interop": ("device_pointer", "raw_stream", "workspace"),
    "launch.kernels": ("launch",),
    "launch.shapes": ("launch_dims",),
    "graphs.graph": ("Graph",),
    "graphs.graphed": ("GraphedStats", "graphed"),
    "arrays.transfer.pinned_arrays": ("pinned_empty",),
    "arrays.transfer.upload": ("to_device",),
    "profiling": ("enable_nvtx",),
    "runtime.info": ("DeviceInfo", "device_info", "is_available"),
    "runtime.dispatch.stream_choice": ("stream", "synchronize"),
    "tensor.dot_general": ("dot_general",),
    "tensor.einsum": ("einsum",),
    "tensor.contraction": ("Contraction",),
    "tensor.products": ("matmul", "tensordot", "transpose"),
}

# The Array API's names are all in ``ops.namespace``.
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}


def _load(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    home = _HOME_OF.get(name) or (name in __all__ and "ops.namespace")
    if not home:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
    _publishing.publish(globals())
    return value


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
