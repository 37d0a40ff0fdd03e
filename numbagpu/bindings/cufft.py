"""cuFFT plans that own no work area."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

from numbagpu.bindings.libraries import Library
from numbagpu.bindings.rollback import Rollback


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


@functools.cache
def library() -> Library:
    return Library("cufft", "cufftResult")


def version() -> str:
    number = library().ffi.new("int *")
    library().call("cufftGetVersion", number)
    return f"{number[0] // 1000}.{number[0] % 1000 // 100}.{number[0] % 100}"


class NativePlan:
    """One cuFFT handle. Its stream and work area are state, so callers take turns."""

    def __init__(self, transform: Transform) -> None:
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
            kind = getattr(lib, f"CUFFT_{transform.kind}")
            lengths, batch = transform.lengths, transform.batch
            cufft.call(
                "cufftMakePlanMany64", handle[0], len(lengths), lengths, *sides, kind, batch, work
            )
        self.workspace_bytes: int = work[0]
        self._handle: int = handle[0]
        self._execute = cufft.by_address("cufftXtExec")
        self._directions = (lib.CUFFT_FORWARD, lib.CUFFT_INVERSE)
        self._work_area = 0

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
