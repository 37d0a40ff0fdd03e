"""cuFFT's callbacks. In place of LTO-IR, a kernel that calls the function for a list of offsets."""

import struct
import types

import numba
import numpy as np
from llvmlite import ir

from numbagpu.jit import ltoir
from numbagpu.jit.cache import notices
from numbagpu.jit.language import cuda, device_function, intrinsic
from tests.emulator.faults import require
from tests.emulator.kernels import images

real_compile_function = ltoir.compile_function

_THREADS = 64
_TYPES = {
    "complex64": ("COMPLEX", "Complex"),
    "complex128": ("COMPLEX_DOUBLE", "DoubleComplex"),
    "float32": ("REAL", "Real"),
    "float64": ("REAL_DOUBLE", "DoubleReal"),
}


@intrinsic
def _pointer(_, address):
    def codegen(context, builder, signature, args):
        return builder.inttoptr(args[0], ir.IntType(8).as_pointer())

    return numba.types.voidptr(numba.int64), codegen


@notices.compiling("callbacks for cuFFT", is_kept=False)
def compile_function(function, signature, symbol, cc):
    callback, word = device_function(function), numba.uint64

    def loads(buffer, offsets, values, count):
        k = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
        if k < count:
            values[k] = callback(_pointer(buffer), offsets[k], _pointer(0), _pointer(0))

    def stores(buffer, offsets, values, count):
        k = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
        if k < count:
            callback(_pointer(buffer), offsets[k], values[k], _pointer(0), _pointer(0))

    is_store = len(signature.args) == 5
    item = signature.args[2] if is_store else signature.return_type
    arguments = (numba.int64, numba.types.CPointer(word), numba.types.CPointer(item), numba.int64)
    binary = images.compile_kernel(stores if is_store else loads, arguments, cc, _THREADS)
    return symbol.encode() + b"\0" + binary.image


class Linked:
    def __init__(self, kernel):
        self._kernel = kernel

    def run(self, memory, ordinal, address, layout, stored=None):
        """Calls the function for each item of the layout, and returns what it loaded."""
        offsets = np.tensordot(layout.strides, np.indices(layout.shape), 1).astype("u8", order="C")
        values = np.zeros(layout.shape, layout.dtype)
        if stored is not None:
            values[...] = stored
        own = [(a.ctypes.data, a.ctypes.data + a.nbytes) for a in (offsets, values)]
        reach = types.SimpleNamespace(
            bounds=lambda ordinal, more: memory.bounds(ordinal, [*own, *more]),
            describe=memory.describe,
        )
        arguments = struct.pack("4Q", address, own[0][0], own[1][0], values.size)
        grid = (-(-values.size // _THREADS), 1, 1)
        self._kernel.run(grid, (_THREADS, 1, 1), 0, arguments, reach, ordinal)
        return values


def link(lent, side, dtype):
    """Takes from ``lent`` the callback for this side and dtype, if it has one."""
    kind, suffix = _TYPES[dtype.name]
    code = lent.pop(f"CUFFT_CB_{side}_{kind}", None)
    if code is None:
        return None
    symbol, image = code[:].split(b"\0", 1)
    wanted = f"cufftJITCallback{'Load' if side == 'LD' else 'Store'}{suffix}Pv"
    require(wanted.encode() in symbol, f"{wanted} is not defined", "NVJITLINK_FAILURE")
    return Linked(images.load(image))
