"""What a stream can be refused with."""

from __future__ import annotations

from numbagpu.core.errors import Error


class DecodeError(Error, ValueError):
    """The stream is damaged, cut short or over a limit. The message says where."""


class UnsupportedError(DecodeError):
    """The stream may be valid, but needs a feature that the message names."""
