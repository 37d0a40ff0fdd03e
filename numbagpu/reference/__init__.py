"""numbagpu's functions on NumPy arrays, written plainly.

``import numbagpu.reference as ng`` runs a script without a GPU, and the tests compare the device's
results with these. They share only the exception classes, the fast lengths and plain argument rules
with the GPU code. Every operand is a NumPy array or converts to one, and ``stream`` is ignored.
"""

from numbagpu.core.errors import (
    CaptureError,
    Error,
    MissingLibraryError,
    NoDeviceError,
    OutOfMemoryError,
    VendorError,
)
from numbagpu.reference import circle, fft
from numbagpu.reference.creation import asarray, empty, pinned_empty, to_device, to_host, zeros
from numbagpu.reference.elementwise import bit_reverse, copy, fill, scale
from numbagpu.reference.runtime import is_available, stream, synchronize
from numbagpu.reference.tensor import Contraction, dot_general, einsum, matmul, tensordot, transpose

__all__ = [
    "CaptureError",
    "Contraction",
    "Error",
    "MissingLibraryError",
    "NoDeviceError",
    "OutOfMemoryError",
    "VendorError",
    "asarray",
    "bit_reverse",
    "circle",
    "copy",
    "dot_general",
    "einsum",
    "empty",
    "fft",
    "fill",
    "is_available",
    "matmul",
    "pinned_empty",
    "scale",
    "stream",
    "synchronize",
    "tensordot",
    "to_device",
    "to_host",
    "transpose",
    "zeros",
]
