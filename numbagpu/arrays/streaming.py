"""Host copies whose stores pass the cache by.

An ordinary store first reads its cache line from memory, which is half as much traffic again. The
C library avoids that only in copies far larger than a staged chunk. The loop is given to LLVM
directly, since Numba takes many times as long even to load it from a cache.
"""

from __future__ import annotations

import ctypes
import functools
import platform
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from numbagpu.arrays.pinned_arrays import HostArray
from numbagpu.compat import machine_code

Copy = Callable[[HostArray, HostArray], None]

IS_AVAILABLE = platform.machine().lower() in ("x86_64", "amd64")
SMALLEST_BYTES = 64 << 10  # Below it, the dearer call outweighs the gain.
_LINE = 64


def _move_line(builder: Any, target: Any, source: Any, offset: Any, align: int = 1) -> Any:
    kind = ir.VectorType(offset.type, _LINE // 8).as_pointer()
    to, origin = (builder.inttoptr(builder.add(base, offset), kind) for base in (target, source))
    return builder.store(builder.load(origin, align=1), to, align=align)


def _loop() -> ir.Module:
    """For two lines or more. Ordinary stores cover the ends, and overlap the lines between."""
    module, word = ir.Module(), ir.IntType(64)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [word] * 3), "stream")
    target, source, nbytes = function.args
    ends, lines, done = (function.append_basic_block() for _ in range(3))
    builder = ir.IRBuilder(ends)
    last = builder.sub(nbytes, word(_LINE))
    for end in word(0), last:
        _move_line(builder, target, source, end)
    first = builder.and_(builder.neg(target), word(_LINE - 1))
    builder.branch(lines)

    builder.position_at_end(lines)
    offset = builder.phi(word)
    store = _move_line(builder, target, source, offset, _LINE)
    store.set_metadata("nontemporal", module.add_metadata([ir.IntType(32)(1)]))
    following = builder.add(offset, word(_LINE))
    offset.add_incoming(first, ends)
    offset.add_incoming(following, lines)
    builder.cbranch(builder.icmp_unsigned("<", following, last), lines, done)

    builder.position_at_end(done)
    builder.call(ir.Function(module, ir.FunctionType(ir.VoidType(), []), "llvm.x86.sse.sfence"), [])
    builder.ret_void()
    return module


@functools.cache
def copier() -> Copy:
    """Like ``numpy.copyto``, for arrays of one shape that share no memory. It releases the GIL."""
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    stream = signature(machine_code.address_of("stream", _loop()))

    def copy(target: HostArray, source: HostArray) -> None:
        is_dense = target.flags.c_contiguous and source.flags.c_contiguous
        if is_dense and target.dtype == source.dtype and target.nbytes >= SMALLEST_BYTES:
            stream(target.ctypes.data, source.ctypes.data, target.nbytes)
        else:
            np.copyto(target, source)

    return copy
