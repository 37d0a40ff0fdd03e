"""Streams and availability, for a host on which every call finishes before it returns."""

from __future__ import annotations

import contextlib
from typing import Any

__all__ = ["is_available", "stream", "synchronize"]


def is_available() -> bool:
    """True, since the reference runs anywhere. Its twin looks for a GPU.

    See Also
    --------
    numbagpu.is_available

    Examples
    --------
    >>> ng.reference.is_available()
    True
    """
    return True


def stream(stream: Any) -> contextlib.AbstractContextManager[Any]:
    """A ``with`` block that changes nothing.

    See Also
    --------
    numbagpu.stream

    Examples
    --------
    >>> with ng.reference.stream(None):
    ...     print(ng.reference.zeros(2))
    [0. 0.]
    """
    return contextlib.nullcontext(stream)


def synchronize(stream: Any = None) -> None:
    """Returns at once, since no work is ever pending.

    See Also
    --------
    numbagpu.synchronize

    Examples
    --------
    >>> x = ng.reference.zeros(2)
    >>> ng.reference.synchronize()
    """
