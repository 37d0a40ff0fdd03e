"""An array's text, as NumPy would print it. Only the items that are shown are downloaded."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagpu.arrays.namespace import ng

_PREFIX = "Array("
_IMPLIED_DTYPES = ("bool", "int64", "float64", "complex128")


def _shown(x: Any) -> tuple[Any, bool]:
    """A host array that prints as ``x`` would, and whether it is to be summarised."""
    options = np.get_printoptions()
    if x.size <= options["threshold"] or not x.ndim:
        return ng.to_host(x), False
    edge, view = max(options["edgeitems"], 1), x._layout.view
    shape: list[int] = []
    strides: list[int] = []
    for extent, stride in zip(x.shape, x.strides, strict=True):
        shape += (2, edge) if extent > 2 * edge else (extent,)
        strides += ((extent - edge) * stride, stride) if extent > 2 * edge else (stride,)
    edges = ng.to_host(x._viewed(view._replace(shape=tuple(shape), strides=tuple(strides))))
    host = edges.reshape([min(extent, 2 * edge) for extent in x.shape])
    for axis, extent in enumerate(x.shape):
        if extent > 2 * edge:  # NumPy prints its dots in place of this one.
            host = host.take([*range(edge), 0, *range(edge, 2 * edge)], axis)
    return host, True


def text_of(x: Any, is_repr: bool) -> str:
    """Debuggers and tracebacks call it in any state, so it describes what it cannot read."""
    try:
        host, is_summary = _shown(x)
    except Exception:
        return f"{_PREFIX}shape={x.shape}, dtype={x.dtype}, device={x.device.ordinal})"
    threshold = 0 if is_summary else None
    if not is_repr:
        return np.array2string(host, threshold=threshold) if x.ndim else str(host)
    text = _PREFIX + np.array2string(
        host, separator=", ", prefix=_PREFIX, suffix=")", threshold=threshold
    )
    extras = []
    if is_summary or (not x.size and x.ndim > 1):
        extras.append(f"shape={x.shape}")
    if not x.size or x.dtype.name not in _IMPLIED_DTYPES:
        extras.append(f"dtype={x.dtype}")
    if not extras:
        return f"{text})"
    ending = ", ".join(extras) + ")"
    fits = len(text.rpartition("\n")[2]) + len(ending) + 2 <= np.get_printoptions()["linewidth"]
    return text + (", " if fits else ",\n" + " " * len(_PREFIX)) + ending
