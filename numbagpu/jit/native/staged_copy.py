"""The loop that passes plain bytes through two pinned slots, compiled so that it needs no GIL.

Threads that return to Python for each chunk queue for the GIL, and reach half the bus's rate.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

from numbagpu.jit.native import machine_code
from numbagpu.jit.native.machine_code import WORD

_STATUS = ir.IntType(32)


class _Arguments(NamedTuple):
    """The loop's, each one word. The driver's functions come first, so an index names each."""

    send: Any
    record: Any
    wait: Any
    copy: Any
    cursor: Any  # The address of the offset at which the next unclaimed chunk starts.
    host: Any
    device: Any
    nbytes: Any
    chunk_bytes: Any
    most_chunks: Any
    stream: Any
    even_slot: Any
    even_event: Any
    odd_slot: Any
    odd_event: Any


class _Chunk(NamedTuple):
    host: Any
    device: Any
    nbytes: Any
    slot: Any
    event: Any


class _Loop:
    """Each turn starts a chunk and finishes the one before, so none is in flight at the end.

    It returns 0, or else a driver function's status in the high half and its index in the low.
    """

    def __init__(self, uploads: bool) -> None:
        self.module, self._uploads = ir.Module(), uploads
        signature = ir.FunctionType(WORD, [WORD] * len(_Arguments._fields))
        function = ir.Function(self.module, signature, "staged_copy")
        entry, again, done = (function.append_basic_block() for _ in range(3))
        self._given = given = _Arguments(*function.args)
        self._builder = builder = ir.IRBuilder(entry)
        builder.branch(again)

        builder.position_at_end(again)
        turn, previous = builder.phi(WORD), builder.phi(WORD)
        offset, following = self._claim(turn), builder.add(turn, WORD(1))
        with builder.if_then(self._exists(offset)):
            self._start(self._chunk(offset, turn))
        with builder.if_then(self._exists(previous)):
            self._finish(self._chunk(previous, following))
        for phi, first, later in (turn, WORD(0), following), (previous, given.nbytes, offset):
            phi.add_incoming(first, entry)
            phi.add_incoming(later, builder.block)
        builder.cbranch(self._exists(offset), again, done)

        builder.position_at_end(done)
        builder.ret(WORD(0))

    def _exists(self, offset: Any) -> Any:
        return self._builder.icmp_signed("<", offset, self._given.nbytes)

    def _claim(self, turn: Any) -> Any:
        builder, given = self._builder, self._given
        may_claim = builder.icmp_signed("<", turn, given.most_chunks)
        step = builder.select(may_claim, given.chunk_bytes, WORD(0))
        cursor = builder.inttoptr(given.cursor, WORD.as_pointer())
        offset = builder.atomic_rmw("add", cursor, step, "monotonic")
        return builder.select(may_claim, offset, given.nbytes)

    def _chunk(self, offset: Any, turn: Any) -> _Chunk:
        builder, given = self._builder, self._given
        rest, is_odd = builder.sub(given.nbytes, offset), builder.trunc(turn, ir.IntType(1))
        is_short = builder.icmp_signed("<", rest, given.chunk_bytes)
        return _Chunk(
            builder.add(given.host, offset),
            builder.add(given.device, offset),
            builder.select(is_short, rest, given.chunk_bytes),
            builder.select(is_odd, given.odd_slot, given.even_slot),
            builder.select(is_odd, given.odd_event, given.even_event),
        )

    def _start(self, chunk: _Chunk) -> None:
        if self._uploads:
            self._copy(chunk.slot, chunk.host, chunk.nbytes)
        ends = (chunk.device, chunk.slot) if self._uploads else (chunk.slot, chunk.device)
        self._ask_driver("send", *ends, chunk.nbytes, self._given.stream)
        self._ask_driver("record", chunk.event, self._given.stream)

    def _finish(self, chunk: _Chunk) -> None:
        self._ask_driver("wait", chunk.event)
        if not self._uploads:
            self._copy(chunk.host, chunk.slot, chunk.nbytes)

    def _copy(self, *arguments: Any) -> None:
        machine_code.call(self._builder, self._given.copy, ir.VoidType(), arguments)

    def _ask_driver(self, field: str, *arguments: Any) -> None:
        builder, index = self._builder, _Arguments._fields.index(field)
        status = machine_code.call(builder, self._given[index], _STATUS, arguments)
        with builder.if_then(builder.icmp_signed("!=", status, _STATUS(0))):
            builder.ret(builder.or_(builder.shl(builder.zext(status, WORD), WORD(32)), WORD(index)))


@functools.cache
def loop(uploads: bool) -> Callable[..., int]:
    """It takes ``_Arguments``, and gives 0 or a failure as ``_Loop`` says."""
    signature = ctypes.CFUNCTYPE(ctypes.c_uint64, *[ctypes.c_uint64] * len(_Arguments._fields))
    return signature(*machine_code.addresses_of(_Loop(uploads).module, "staged_copy"))
