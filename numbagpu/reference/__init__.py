"""numbagpu's functions on NumPy arrays, written plainly.

``import numbagpu.reference as ng`` runs a script without a GPU, and the tests compare the device's
results with these. They share only the exception classes, the fast lengths, plain argument rules
and the host's part of the commitment scheme with the GPU code.

Every operand is a NumPy array or converts to one. ``device`` is ignored, and so is ``stream``
unless a graph is capturing it.
"""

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
from numbagpu.reference import cache, circle, fft, memory, signal
from numbagpu.reference.arrays import Array
from numbagpu.reference.creation import asarray, empty, pinned_empty, to_device, to_host, zeros
from numbagpu.reference.elementwise import bit_reverse, copy, fill, scale
from numbagpu.reference.fusion import fuse, vectorize
from numbagpu.reference.graphs import Graph, GraphedStats, graphed
from numbagpu.reference.kernels import launch, launch_dims
from numbagpu.reference.namespace import NAMES as _NAMES
from numbagpu.reference.runtime import (
    DeviceInfo,
    device_info,
    enable_nvtx,
    is_available,
    stream,
    synchronize,
    workspace,
)
from numbagpu.reference.runtime import __array_namespace_info__ as __array_namespace_info__
from numbagpu.reference.tensor import Contraction, dot_general, einsum, matmul, tensordot, transpose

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
    "copy",
    "device_info",
    "dot_general",
    "einsum",
    "empty",
    "enable_nvtx",
    "fft",
    "fill",
    "fuse",
    "graphed",
    "is_available",
    "launch",
    "launch_dims",
    "matmul",
    "memory",
    "pinned_empty",
    "scale",
    "signal",
    "stream",
    "synchronize",
    "tensordot",
    "to_device",
    "to_host",
    "transpose",
    "vectorize",
    "workspace",
    "zeros",
]
__all__ += list(_NAMES)
__array_api_version__ = "2024.12"
globals().update(_NAMES)

if TYPE_CHECKING:  # A type checker cannot see the names in the table.

    def __getattr__(name: str) -> Any: ...


_publishing.publish(globals(), DeviceInfo, GraphedStats, __array_namespace_info__)
