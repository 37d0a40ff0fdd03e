"""Bounds on what one image may claim, and on the memory that one part of a batch may take."""

from __future__ import annotations

import operator
from typing import NamedTuple

from numbagpu.core import forks


class Limits(NamedTuple):
    """All but the last two are for one image, which is refused if it exceeds one.

    Precincts, packets and blocks are counted over the tiles that a call needs.
    """

    pixels: int = 1 << 31  # Width times height.
    samples: int = 1 << 32  # Of all components.
    tiles: int = 65535
    components: int = 4096
    precincts: int = 1 << 22  # An empty resolution counts as one.
    packets: int = 1 << 24
    blocks: int = 1 << 23
    parsing_steps: int = 1 << 28  # Visits to packets and blocks, which layers and POC multiply.
    host_bytes: int = 1 << 30  # A batch that needs more than these is decoded in parts.
    device_bytes: int = 4 << 30


_current = Limits()
_lock = forks.lock()


def limits() -> Limits:
    """The limits in force, for all threads."""
    return _current


def set_limits(**changes: int) -> Limits:
    """Changes the named limits, and returns the previous ones."""
    global _current
    for name, value in changes.items():
        if name not in Limits._fields:
            raise TypeError(f"{name!r} is not a limit: choose from {', '.join(Limits._fields)}")
        if operator.index(value) < 1:
            raise ValueError(f"the limit on {name} must be positive, not {value}")
    with _lock:
        previous = _current
        _current = previous._replace(**{name: int(value) for name, value in changes.items()})
    return previous
