"""What a stream can be refused with."""

from __future__ import annotations

from numbagpu.core.errors import Error

__all__ = ["DecodeError", "UnsupportedError"]


class DecodeError(Error, ValueError):
    """The stream is damaged, cut short or over a limit. It is a `ValueError` that says where.

    Examples
    --------
    >>> ng.htj2k.info(b"not an image")
    Traceback (most recent call last):
    numbagpu.htj2k.DecodeError: ...
    """

    __module__ = "numbagpu.htj2k"


class UnsupportedError(DecodeError):
    """The stream may be valid, but needs a feature that the message names. It is a `DecodeError`.

    Examples
    --------
    >>> from imagecodecs import htj2k_encode
    >>> data = bytearray(htj2k_encode(np.zeros((8, 8), "uint8")))
    >>> data[42] = 37  # The header now claims samples of 38 bits.
    >>> ng.htj2k.decode(data)
    Traceback (most recent call last):
    numbagpu.htj2k.UnsupportedError: ...
    """

    __module__ = "numbagpu.htj2k"
