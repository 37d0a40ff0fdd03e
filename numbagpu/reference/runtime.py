"""Streams and availability, for a host on which every call finishes before it returns."""

from __future__ import annotations

import contextlib
from typing import Any


def is_available() -> bool:
    """True: this module's functions run anywhere. ``numbagpu.is_available`` looks for a GPU."""
    return True


def stream(stream: Any) -> contextlib.AbstractContextManager[Any]:
    """A ``with`` block that changes nothing."""
    return contextlib.nullcontext(stream)


def synchronize(stream: Any = None) -> None:
    """Returns at once, since no work is ever pending."""
