"""The attributes of a CUlaunchConfig."""

from __future__ import annotations

import functools
import struct

from numbagpu.bindings import headers
from numbagpu.core.layout import Ints

PORTABLE_CLUSTER = 8
_COOPERATIVE, _CLUSTER_DIMENSION = 2, 4  # Of CUlaunchAttributeID.
_ATTRIBUTE = struct.Struct("I4x3I52x")


@functools.cache  # Which also keeps the memory alive.
def attributes(cluster: Ints | None, is_cooperative: bool) -> tuple[int, int, object]:
    """The address and length of an array of CUlaunchAttribute, and its owner."""
    rows = [(_COOPERATIVE, 1, 0, 0)] * is_cooperative + (
        [(_CLUSTER_DIMENSION, *cluster)] if cluster else []
    )
    ffi = headers.declarations("cuda")
    memory = ffi.new("char[]", b"".join(_ATTRIBUTE.pack(*row) for row in rows))
    return int(ffi.cast("uintptr_t", memory)), len(rows), memory
