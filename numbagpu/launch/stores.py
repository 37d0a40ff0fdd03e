"""Finds out from a kernel's PTX which of its parameters it may write through."""

from __future__ import annotations

import re

_COMMENT = re.compile(r"//.*")
_INSTRUCTION = re.compile(r"(?:@!?[%\w]+\s+)?(?<![.\w$%])([a-z][\w.:]*)\s+([^;]*);")
_NAME = re.compile(r"[%A-Za-z_$][\w$]*")


def written_parameters(ptx: str) -> set[int]:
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
