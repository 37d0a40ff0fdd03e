"""Kernels, their branches and loops, and the variables that outlast those."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

from numbagpu.jit.language import intrinsic, types
from numbagpu.jit.symbolic.items import Complex, Item, Value, builder, declared, emitting


def kernel_of(body: Callable[[Iterator[Item]], None]) -> Callable[..., None]:
    """The kernel that ``body(words)`` writes. Its one parameter is a tuple of those int64."""

    def definition(_: Any, words: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
            items = [Item("int64", builder.extract_value(args[0], k)) for k in range(len(words))]
            token = emitting.set((context, builder))
            try:
                body(unread := iter(items))
            finally:
                emitting.reset(token)
            assert next(unread, None) is None, "the launch has more words than the kernel reads"

        return types.void(words), codegen

    write_body = intrinsic(definition)

    def kernel(words: Any) -> None:
        write_body(words)

    kernel.__name__ = kernel.__qualname__ = body.__name__  # For profilers.
    return kernel


def _register(name: str) -> Item:
    read = declared(f"llvm.nvvm.read.ptx.sreg.{name}", ir.IntType(32))
    return Item("uint32", builder().call(read, ()))


def thread_index() -> Item:
    return _register("tid.x")


def block_index() -> Item:
    return _register("ctaid.x")


class Variable:
    """A register. A value that is made within a branch or a loop can leave it only in one."""

    def __init__(self, first: Value) -> None:
        self._dtypes = [part.dtype for part in _parts(first)]
        with builder().goto_entry_block():
            self._slots = [builder().alloca(part.llvm.type) for part in _parts(first)]
        self.value = first

    @property
    def value(self) -> Value:
        parts = list(map(Item, self._dtypes, map(builder().load, self._slots)))
        return Complex(*parts) if len(parts) == 2 else parts[0]

    @value.setter
    def value(self, new: Value) -> None:
        for part, slot in zip(_parts(new), self._slots, strict=True):
            builder().store(part.llvm, slot)


def _parts(value: Value) -> tuple[Item, ...]:
    return (value.real, value.imag) if isinstance(value, Complex) else (value,)


def only_if(condition: Item) -> contextlib.AbstractContextManager[None]:
    """Skips the ``with`` block unless the condition holds."""
    return builder().if_then(condition.llvm)  # type: ignore[no-any-return]


def branches(condition: Item) -> contextlib.AbstractContextManager[tuple[Any, Any]]:
    """Gives two context managers, for the blocks of an ``if`` and its ``else``."""
    return builder().if_else(condition.llvm)  # type: ignore[no-any-return]


@contextlib.contextmanager
def loop_while(condition: Callable[[], Item]) -> Iterator[None]:
    """Repeats the ``with`` block for as long as the condition holds. It is never unrolled."""
    emit = builder()
    test, body, after = (emit.append_basic_block() for _ in range(3))
    emit.branch(test)
    emit.position_at_end(test)
    emit.cbranch(condition().llvm, body, after)
    emit.position_at_end(body)
    yield
    # LLVM knows a loop's properties by a node that begins with itself.
    properties = ir.MDValue(emit.module, (), str(len(emit.module.metadata)))
    properties.operands = properties, emit.module.add_metadata(["llvm.loop.unroll.disable"])
    emit.branch(test).set_metadata("llvm.loop", properties)
    emit.position_at_end(after)
