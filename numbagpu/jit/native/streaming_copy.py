"""Host copies whose stores pass the cache by.

An ordinary store first reads its cache line from memory, which is half as much traffic again. The
C library avoids that only in copies far larger than a staged chunk. Without this, a download of
256 MiB took a tenth longer.
"""

from __future__ import annotations

import ctypes
import functools
import platform
from typing import Any

from llvmlite import ir

from numbagpu.jit.native import machine_code
from numbagpu.jit.native.machine_code import WORD

IS_AVAILABLE = platform.machine().lower() in ("x86_64", "amd64")
PLAIN_COPY = ctypes.cast(ctypes.memmove, ctypes.c_void_p).value or 0
_LINE = 64


def _move_line(builder: Any, target: Any, source: Any, offset: Any, align: int = 1) -> Any:
    kind = ir.VectorType(offset.type, _LINE // 8).as_pointer()
    to, origin = (builder.inttoptr(builder.add(base, offset), kind) for base in (target, source))
    return builder.store(builder.load(origin, align=1), to, align=align)


def _loop() -> ir.Module:
    """Ordinary stores cover the ends, and overlap the lines between."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [WORD] * 3), "stream")
    target, source, nbytes = function.args
    entry, short, ends, lines, done = (function.append_basic_block() for _ in range(5))
    builder = ir.IRBuilder(entry)
    builder.cbranch(builder.icmp_unsigned("<", nbytes, WORD(2 * _LINE)), short, ends)

    builder.position_at_end(short)
    machine_code.call(builder, WORD(PLAIN_COPY), ir.VoidType(), function.args)
    builder.ret_void()

    builder.position_at_end(ends)
    last = builder.sub(nbytes, WORD(_LINE))
    for end in WORD(0), last:
        _move_line(builder, target, source, end)
    first = builder.and_(builder.neg(target), WORD(_LINE - 1))
    builder.branch(lines)

    builder.position_at_end(lines)
    offset = builder.phi(WORD)
    store = _move_line(builder, target, source, offset, _LINE)
    store.set_metadata("nontemporal", module.add_metadata([ir.IntType(32)(1)]))
    following = builder.add(offset, WORD(_LINE))
    offset.add_incoming(first, ends)
    offset.add_incoming(following, lines)
    builder.cbranch(builder.icmp_unsigned("<", following, last), lines, done)

    builder.position_at_end(done)
    builder.call(ir.Function(module, ir.FunctionType(ir.VoidType(), []), "llvm.x86.sse.sfence"), [])
    builder.ret_void()
    return module


@functools.cache
def address() -> int:
    """That of a function like ``memcpy``, which is an ordinary copy on other processors."""
    return machine_code.addresses_of(_loop(), "stream")[0] if IS_AVAILABLE else PLAIN_COPY
