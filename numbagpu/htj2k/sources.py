"""Gets at the bytes of whatever the caller passed."""

from __future__ import annotations

import io
import os
from typing import Any


def read_source(source: Any) -> bytes | memoryview:
    """A path's or binary file's bytes, or a flat view of a bytes-like object.

    A file is read from its current position. Only a strided buffer is copied.
    """
    if type(source) is bytes:
        return source
    if isinstance(source, (str, os.PathLike)):
        with open(source, "rb", buffering=0) as file:
            return file.readall()
    try:
        view = memoryview(source)
    except TypeError:
        return _read_file(source)
    return view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()


def _read_file(source: Any) -> bytes:
    if not hasattr(source, "read"):
        raise TypeError(
            f"a source is a path, a bytes-like object or a binary file, not {type(source).__name__}"
        )
    if isinstance(source, io.TextIOBase) or isinstance(data := source.read(), str):
        raise TypeError("the file is open as text: open it with mode 'rb'")
    return bytes(data)
