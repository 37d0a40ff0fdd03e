"""Describes a stream from its headers alone."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from numbagpu.htj2k.codestream.boxes import GREY, ICC, SRGB, SYCC
from numbagpu.htj2k.codestream.headers import read_headers
from numbagpu.htj2k.sources import read_source
from numbagpu.htj2k.transform.outputs import DTYPES, describe

_COLORSPACES = {SRGB: "sRGB", GREY: "grey", SYCC: "sYCC", ICC: "ICC"}


@dataclasses.dataclass(frozen=True)
class Component:
    """One raw plane, as ``decode_components`` returns it."""

    height: int
    width: int
    bits: int
    signed: bool
    subsampling: tuple[int, int]
    """Down and across, like a shape."""


@dataclasses.dataclass(frozen=True)
class Info:
    shape: tuple[int, ...]
    """With ``dtype``, what ``decode`` returns by default."""
    dtype: np.dtype[Any]
    components: tuple[Component, ...]
    levels: int
    """The largest ``reduce``, unless a tile's own header has fewer levels."""
    tiles: int
    reversible: bool
    """Whether the main header gives every component the 5/3 wavelet."""
    colorspace: str | None
    """As the container declares it: "sRGB", "grey", "sYCC", "ICC", or None for any other."""


def info(source: Any) -> Info:
    """Describes a path, bytes-like object or binary file. It needs no device."""
    data = np.frombuffer(read_source(source), np.uint8)
    headers = read_headers(np.array([data.ctypes.data], np.int64), np.array([data.size], np.int64))
    if headers.errors:
        raise headers.errors.pop(0)
    image, picture = headers.images[0], describe(headers)
    sizes = describe(headers, raw=True).shapes.tolist()
    formats = headers.components[["depth", "signed", "dy", "dx"]].tolist()
    return Info(
        shape=tuple(picture.shapes[0, : picture.ranks[0]].tolist()),
        dtype=DTYPES[picture.dtypes[0]],
        components=tuple(
            Component(height, width, bits, bool(signed), (dy, dx))
            for (height, width, _), (bits, signed, dy, dx) in zip(sizes, formats, strict=True)
        ),
        levels=int(image["levels"]),
        tiles=int(image["tiles"]),
        reversible=bool(image["reversible"]),
        colorspace=_COLORSPACES.get(int(image["colorspace"])),
    )
