"""Bounds on what one image may claim, and on the memory that one part of a batch may take."""

from __future__ import annotations

import operator
from typing import NamedTuple

from numbagpu.core import forks

__all__ = ["Limits", "limits", "set_limits"]


class Limits(NamedTuple):
    """The bounds that `limits` reports and `set_limits` changes.

    All but the last two are for one image, which is refused with a `DecodeError` if it exceeds one.

    Attributes
    ----------
    pixels : int
        Width times height.
    samples : int
        Those of all components, and those of the result.
    tiles : int
        The tiles of the whole image.
    components : int
        Components, or a palette's channels.
    precincts, packets, blocks : int
        Those of the tiles that a call needs. An empty resolution counts as one precinct.
    parsing_steps : int
        Visits to packets and blocks, which layers and progression changes multiply.
    host_bytes, device_bytes : int
        Approximate budgets for working memory. A batch that needs more is decoded in parts.

    Examples
    --------
    >>> ng.htj2k.Limits().pixels == 2**31  # The defaults
    True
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
    """The limits in force, for all threads.

    Returns
    -------
    Limits
        A named tuple, which later changes do not affect.

    Examples
    --------
    >>> ng.htj2k.limits().tiles
    65535
    """
    return _current


def set_limits(**changes: int) -> Limits:
    """Changes some of the limits, for all threads.

    Parameters
    ----------
    **changes : int
        A positive value for any of the fields of `Limits`.

    Returns
    -------
    Limits
        The previous ones.

    Raises
    ------
    TypeError
        If a name is not that of a limit.
    ValueError
        If a value is not positive.

    Examples
    --------
    >>> before = ng.htj2k.set_limits(pixels=10**8)
    >>> ng.htj2k.set_limits(**before._asdict()).pixels
    100000000
    """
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
