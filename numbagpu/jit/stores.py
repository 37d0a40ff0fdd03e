"""Finds out from a kernel's PTX which of its arrays it may write."""

from __future__ import annotations

import re
import sys
import traceback
import weakref
from collections.abc import Sequence
from typing import Any

from numbagpu.jit.language import types

_ADDRESS = 4  # Its place among the machine parameters of an array.
_COMMENT = re.compile(r"//.*")
_INSTRUCTION = re.compile(r"(?:@!?[%\w]+\s+)?(?<![.\w$%])([a-z][\w.:]*)\s+([^;]*);")
_NAME = re.compile(r"[%A-Za-z_$][\w$]*")
_written_by: weakref.WeakKeyDictionary[Any, set[int]] = weakref.WeakKeyDictionary()


def plain_launch_may_write() -> bool:
    """Whether the plain launch that is under way may write the array that it is preparing.

    Numba shows an argument neither the kernel nor its own place, so both come from Numba's frame.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_qualname == "_Kernel._prepare_args":
            kernel, earlier = frame.f_locals["self"], frame.f_locals["kernelargs"]
            if kernel not in _written_by:
                _written_by[kernel] = _written_parameters(str(kernel.inspect_asm(None)))
            return len(earlier) + _ADDRESS in _written_by[kernel]
    return True


def arrays_only_read(ptx: str, parameters: Sequence[Any]) -> set[int]:
    """Their numbers among the arrays of a kernel whose arguments have these Numba types."""
    written = _written_parameters(ptx)
    return {k for k, address in enumerate(_array_parameters(parameters)) if address not in written}


def _array_parameters(parameters: Sequence[Any]) -> list[int]:
    """For each array among the leaves, the number of the machine parameter that is its address."""
    numbers, count, pending = [], 0, list(parameters)
    while pending:
        parameter = pending.pop(0)
        if isinstance(parameter, types.BaseTuple):
            pending[:0] = parameter.types
        elif isinstance(parameter, types.Array):
            numbers.append(count + _ADDRESS)
            count += 5 + 2 * parameter.ndim
        else:
            count += 2 if isinstance(parameter, types.Complex) else 1
    return numbers


def _written_parameters(ptx: str) -> set[int]:
    """Their numbers. One counts if a value derived from it takes part in any access but a load.

    That includes storing the pointer itself and passing it to a function, so no write is missed.
    """
    entry = re.search(r"\.entry\s+([\w$]+)", ptx)
    assert entry is not None
    body = _COMMENT.sub("", ptx[ptx.index("{", entry.end()) :])
    feeds: dict[str, set[str]] = {}  # For each register, the names that it is computed from.
    pending: set[str] = set()
    for opcode, operands in _INSTRUCTION.findall(body):
        if opcode.startswith(("ld.", "ldu.", "prefetch", "setp")) and "ld.param" not in opcode:
            continue
        if "[" in operands and "ld.param" not in opcode:
            pending.update(_NAME.findall(operands))
            continue
        results, _, sources = operands.partition("}" if operands.startswith("{") else ",")
        for result in _NAME.findall(results):
            feeds.setdefault(result, set()).update(_NAME.findall(sources))
    reached: set[str] = set()
    while pending:
        reached |= pending
        pending = {source for name in pending for source in feeds.get(name, ())} - reached
    prefix = f"{entry[1]}_param_"
    return {int(name.removeprefix(prefix)) for name in reached if name.startswith(prefix)}
