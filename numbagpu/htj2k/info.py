"""Describes a stream from its headers alone."""

# Annotations are not postponed, since ``get_type_hints`` would evaluate them in the public module.

import dataclasses
from typing import Any

import numpy as np

from numbagpu.htj2k.codestream.boxes import GREY, ICC, SRGB, SYCC
from numbagpu.htj2k.codestream.headers import Headers, read_headers
from numbagpu.htj2k.large_files import Data, check_unchanged
from numbagpu.htj2k.sources import take_source
from numbagpu.htj2k.transform.outputs import DTYPES, describe

__all__ = ["Component", "Info", "info"]

_COLORSPACES = {SRGB: "sRGB", GREY: "grey", SYCC: "sYCC", ICC: "ICC"}


@dataclasses.dataclass(frozen=True)
class Component:
    """One raw plane, as `decode_components` returns it.

    Attributes
    ----------
    height, width : int
        Its own size, which sub-sampling makes smaller than the picture's.
    bits : int
        The depth of a sample.
    signed : bool
        Whether samples may be negative.
    subsampling : tuple of int
        The factors down and across, like a shape.

    Examples
    --------
    >>> from imagecodecs import htj2k_encode
    >>> data = htj2k_encode(np.arange(64, dtype="uint8").reshape(8, 8))
    >>> ng.htj2k.info(data).components
    (Component(height=8, width=8, bits=8, signed=False, subsampling=(1, 1)),)
    """

    height: int
    width: int
    bits: int
    signed: bool
    subsampling: tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Info:
    """What `info` reads from a stream's headers.

    Attributes
    ----------
    shape : tuple of int
        That of the picture which `decode` returns by default.
    dtype : numpy.dtype
        Likewise.
    components : tuple of Component
        The size, depth, sign and sub-sampling of each raw plane.
    levels : int
        The largest ``reduce``, unless a tile's own header has fewer levels.
    tiles : int
        The number of tiles.
    reversible : bool
        Whether the main header gives every component the 5/3 wavelet.
    colorspace : str or None
        As the container declares it: "sRGB", "grey", "sYCC", "ICC", or None for any other.

    Examples
    --------
    >>> from imagecodecs import htj2k_encode
    >>> data = htj2k_encode(np.arange(64, dtype="uint8").reshape(8, 8))
    >>> found = ng.htj2k.info(data)
    >>> found.tiles, found.reversible
    (1, True)
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    components: tuple[Component, ...]
    levels: int
    tiles: int
    reversible: bool
    colorspace: str | None


def info(source: Any) -> Info:
    """Describes a stream from its headers. It decodes nothing, and needs no device.

    Parameters
    ----------
    source : path, bytes-like object or binary file
        A raw codestream, or a JPH or JP2 file, of HTJ2K, classic JPEG 2000 or a mixture. An open
        file is read from its current position.

    Returns
    -------
    Info
        The picture's shape and dtype, and how it is coded.

    Raises
    ------
    DecodeError
        If the headers are damaged, over a limit, or need a feature that is not supported.
    OSError
        If the path cannot be read.

    Examples
    --------
    >>> from imagecodecs import htj2k_encode
    >>> data = htj2k_encode(np.arange(64, dtype="uint8").reshape(8, 8))
    >>> ng.htj2k.info(data).shape
    (8, 8)
    """
    return summarise(headers_of(take_source(source, partly=True)))


def headers_of(data: Data) -> Headers:
    """It leaves any error to ``summarise``, since a traceback from here would hold the source."""
    headers, _ = read_headers([data])
    check_unchanged(data)
    return headers


def summarise(headers: Headers) -> Info:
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
