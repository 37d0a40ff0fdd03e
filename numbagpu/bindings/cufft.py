"""cuFFT plans that own no work area."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numbagpu.bindings.headers import Library
from numbagpu.bindings.rollback import Rollback
from numbagpu.core.libraries import locate
from numbagpu.jit.native import trampoline

# For each dtype: the end of its cufftXtCallbackType, that of its default symbol, and its mangling.
_CALLBACK_NAMES = {
    "complex64": ("COMPLEX", "Complex", "6float2"),
    "complex128": ("COMPLEX_DOUBLE", "DoubleComplex", "7double2"),
    "float32": ("REAL", "Real", "f"),
    "float64": ("REAL_DOUBLE", "DoubleReal", "d"),
}


class Side(NamedTuple):
    """cuFFT's advanced layout of the input or output, in that side's items."""

    embed: tuple[int, ...]
    stride: int
    distance: int


class Transform(NamedTuple):
    """All that defines a cuFFT plan. ``kind`` is a ``cufftType`` without its prefix, as "C2C"."""

    kind: str
    lengths: tuple[int, ...]
    batch: int
    source: Side
    target: Side

    def is_packed(self) -> bool:
        half = (*self.lengths[:-1], self.lengths[-1] // 2 + 1)
        source = half if self.kind in ("C2R", "Z2D") else self.lengths
        target = half if self.kind in ("R2C", "D2Z") else self.lengths
        return (self.source, self.target) == tuple(
            Side(s, 1, math.prod(s)) for s in (source, target)
        )


class Callback(NamedTuple):
    """``code`` is LTO-IR that defines ``callback_symbol(is_store, dtype)``."""

    is_store: bool
    dtype: str
    code: bytes


def callback_symbol(is_store: bool, dtype: str) -> str:
    """The C++ function that cuFFT's kernels call when they are given no other name."""
    _, suffix, item = _CALLBACK_NAMES[dtype]
    name = f"cufftJITCallback{'Store' if is_store else 'Load'}{suffix}"
    return f"_Z{len(name)}{name}Pvy{item if is_store else ''}S_S_"


@functools.cache
def library() -> Library:
    return Library("cufft", "cufftResult")


def version_number() -> int:
    number = library().ffi.new("int *")
    library().call("cufftGetVersion", number)
    return int(number[0])


def version() -> str:
    number = version_number()
    return f"{number // 1000}.{number % 1000 // 100}.{number % 100}"


def _callback_setter() -> Any:
    """CUDA 12 exports this prototype under a versioned name."""
    if version_number() >= 12000:
        return library().lib.cufftXtSetJITCallback
    function = ctypes.CDLL(locate("cufft"))["__cufftXtSetJITCallback_12_7"]
    prototype = "int(*)(int, const char *, const void *, size_t, int, void **)"
    return library().ffi.cast(prototype, ctypes.cast(function, ctypes.c_void_p).value)


class NativePlan:
    """One cuFFT handle. Its stream and work area are state, so callers take turns."""

    def __init__(self, transform: Transform, callbacks: Sequence[Callback] = ()) -> None:
        self._cufft = cufft = library()
        ffi, lib = cufft.ffi, cufft.lib
        handle, work = ffi.new("cufftHandle *"), ffi.new("size_t *")
        sides: tuple[Any, ...] = (*transform.source, *transform.target)
        if transform.is_packed():  # Without a layout, cuFFT may choose from all of its kernels.
            sides = (ffi.NULL, *transform.source[1:], ffi.NULL, *transform.target[1:])
        with Rollback() as undo:
            cufft.call("cufftCreate", handle)
            undo.on_failure(cufft.call, "cufftDestroy", handle[0])
            cufft.call("cufftSetAutoAllocation", handle[0], 0)
            self._lent = [self._set_callback(handle[0], callback) for callback in callbacks]
            kind = getattr(lib, f"CUFFT_{transform.kind}")
            lengths, batch = transform.lengths, transform.batch
            cufft.call(
                "cufftMakePlanMany64", handle[0], len(lengths), lengths, *sides, kind, batch, work
            )
        self.workspace_bytes: int = work[0]
        self._handle: int = handle[0]
        self._execute = trampoline.function_at(cufft.address_of("cufftXtExec"))
        self._directions = (lib.CUFFT_FORWARD, lib.CUFFT_INVERSE)
        self._work_area = 0

    def _set_callback(self, handle: int, callback: Callback) -> object:
        """Returns the buffers, which cuFFT does not copy."""
        ffi, side = self._cufft.ffi, "ST" if callback.is_store else "LD"
        kind = getattr(self._cufft.lib, f"CUFFT_CB_{side}_{_CALLBACK_NAMES[callback.dtype][0]}")
        code, info = ffi.new("char[]", callback.code), ffi.new("void *[1]")
        if status := _callback_setter()(handle, ffi.NULL, code, len(callback.code), kind, info):
            raise self._cufft.error("cufftXtSetJITCallback", status)
        return code, info

    def set_stream(self, stream: int) -> None:
        self._cufft.call("cufftSetStream", self._handle, self._cufft.ffi.cast("void *", stream))

    def execute(self, source: int, target: int, inverse: bool, work_area: int) -> None:
        if self.workspace_bytes and work_area != self._work_area:
            cufft = self._cufft
            cufft.call("cufftSetWorkArea", self._handle, cufft.ffi.cast("void *", work_area))
            self._work_area = work_area
        if status := self._execute(self._handle, source, target, self._directions[inverse]):
            raise self._cufft.error("cufftXtExec", status)

    def destroy(self) -> None:
        self._cufft.call("cufftDestroy", self._handle)
