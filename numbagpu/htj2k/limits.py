"""Bounds on what an image and a call may claim, and on the memory of one part of a batch."""

from __future__ import annotations

import operator
from typing import NamedTuple

from numbagpu.core import forks
from numbagpu.htj2k.errors import DecodeError

__all__ = ["Limits", "limits", "set_limits"]


class Limits(NamedTuple):
    """The bounds that `limits` reports and `set_limits` changes.

    All but `host_bytes` and `device_bytes` refuse what exceeds them, with a `DecodeError`.

    Attributes
    ----------
    pixels : int
        Width times height of what is decoded of one image, after ``region`` and ``reduce``.
    samples : int
        Likewise for all its components, and for the result.
    tiles : int
        The tiles of the whole image.
    components : int
        Components, or a palette's channels.
    precincts, packets, blocks : int
        Those that are decoded of one image. A resolution counts as at least one precinct.
    parsing_steps : int
        Visits to packets and blocks, which layers and progression changes multiply.
    host_bytes, device_bytes : int
        Approximate budgets for working memory. A batch that needs more is decoded in parts.
    image_bytes : int
        The result and working memory that one image may take, however short its stream is.
    call_bytes : int
        The results that one call may allocate, however short its streams are.
    expansion : int
        The bytes that each byte of input adds to `image_bytes` and to `call_bytes`.

    Notes
    -----
    The defaults are 2^31 pixels, 2^32 samples, 65,535 tiles, 4,096 components, 2^22 precincts,
    2^24 packets, 2^23 blocks and 2^28 parsing steps.

    Working memory is about 10 bytes a sample. Classic code-blocks add about 1.3 bytes a sample, and
    a bit for each bit-plane. `host_bytes` and `device_bytes` do not count the results, and never
    split a single image. A part of classic streams may take up to twice `device_bytes`.

    The limits bound time only loosely. A forged stream of classic code-blocks can take a few tenths
    of a millisecond of one core for each of its bytes.

    Examples
    --------
    >>> ng.htj2k.Limits().pixels == 2**31  # The defaults
    True
    """

    pixels: int = 1 << 31  # Width times height.
    samples: int = 1 << 32  # Of all components.
    tiles: int = 65535
    components: int = 4096
    precincts: int = 1 << 22
    packets: int = 1 << 24
    blocks: int = 1 << 23
    parsing_steps: int = 1 << 28  # Visits to packets and blocks, which layers and POC multiply.
    host_bytes: int = 1 << 30  # A batch that needs more than these is decoded in parts.
    device_bytes: int = 4 << 30
    image_bytes: int = 2 << 30  # A blank 8-bit image of 14,000 x 14,000, with its working memory.
    call_bytes: int = 4 << 30
    expansion: int = 4096  # About that of a blank 16-bit frame of 512 x 512.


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


def over_limit(name: str, claimed: int) -> DecodeError:
    return DecodeError(
        f"the image claims at least {claimed:,} {name.replace('_', ' ')}, over the limit of "
        f"{getattr(_current, name):,}. {_remedy(name)}"
    )


def most_bytes(coded: int, *, whole_call: bool) -> int:
    """What an image or a call may take for `coded` bytes of input."""
    floor = _current.call_bytes if whole_call else _current.image_bytes
    return floor + _current.expansion * coded


def over_decoded_bytes(decoded: int, coded: int, *, whole_call: bool) -> DecodeError | None:
    """The error that `check_decoded_bytes` would raise, if any."""
    if decoded <= most_bytes(coded, whole_call=whole_call):
        return None
    name, subject = ("call_bytes", "the call") if whole_call else ("image_bytes", "the image")
    return DecodeError(
        f"{subject} would take at least {decoded:,} bytes of memory for {coded:,} bytes of input, "
        f"over the limit of {getattr(_current, name):,} ({name}) and {_current.expansion:,} for "
        f"each byte of input (expansion). {_remedy(name)}, or decode less at a time"
    )


def check_decoded_bytes(decoded: int, coded: int, *, whole_call: bool) -> None:
    """Refuses to make `decoded` bytes from `coded`, for one image or for all those of a call."""
    if error := over_decoded_bytes(int(decoded), int(coded), whole_call=whole_call):
        raise error


def _remedy(name: str) -> str:
    return f"If it is to be trusted, raise the limit with numbagpu.htj2k.set_limits({name}=...)"
