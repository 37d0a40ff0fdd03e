"""numbagpu's functions on NumPy arrays, written plainly.

``import numbagpu.reference as ng`` runs a script without a GPU, and the tests compare the device's
results with these. Nothing but the exception classes, the circle functions' argument rules and the
fast lengths is shared with the GPU code. Every ``stream`` argument is ignored.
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
from numbagpu.reference.einstein import Contraction, einsum, matmul, tensordot, transpose
from numbagpu.reference.elementwise import bit_reverse, copy, fill, scale
from numbagpu.reference.runtime import is_available, stream, synchronize
from numbagpu.reference.tensor import dot_general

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
