"""The files that ``numbagpu encode`` reads. None has a sample changed, or a picture left out."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray

from numbagpu.cli.errors import describe
from numbagpu.integrations.archives.outcomes import Foreign
from numbagpu.integrations.archives.signatures import START_BYTES, TIFF_STARTS, has_dicom_prefix

SUFFIXES = (".npy", ".png", ".tif", ".tiff")
_SEVERAL = "it holds several pictures; save each in a file of its own"


def read(path: Path) -> NDArray[Any]:
    """(H, W) or (H, W, C) integers of 8 or 16 bits. The contents decide the format."""
    with path.open("rb") as file:
        start = file.read(START_BYTES)
    if has_dicom_prefix(start):  # Its preamble may be that of a TIFF.
        raise Foreign("it is DICOM; use numbagpu transcode")
    readers = {b"\x89PNG": _png, b"\x93NUM": _npy, **dict.fromkeys(TIFF_STARTS, _tiff)}
    if (reader := readers.get(start[:4])) is None:
        is_named_so = path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
        raise (ValueError if is_named_so else Foreign)("it is not a PNG, TIFF or NumPy file")
    try:
        pixels = reader(path)
    except (OSError, ValueError, MemoryError):
        raise
    except Exception as error:  # The decoders raise many types on damaged files.
        raise ValueError(f"it is damaged ({describe(error)}); copy it again") from error
    if pixels.dtype.kind not in "biu" or pixels.itemsize > 2:
        raise ValueError(f"its samples are {pixels.dtype}; save it as integers of 8 or 16 bits")
    if pixels.ndim not in (2, 3) or not pixels.size:
        raise ValueError(f"its shape is {pixels.shape}; save it as (H, W) or (H, W, channels)")
    dtype = np.dtype(np.uint8) if pixels.dtype == bool else pixels.dtype.newbyteorder("=")
    return np.ascontiguousarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels, dtype)


def _png(path: Path) -> NDArray[Any]:
    data = path.read_bytes()
    if b"\0\0\0\x08acTL" in data[: data.find(b"IDAT")]:  # The chunk that makes it an animation.
        raise ValueError(_SEVERAL)
    return np.asarray(imagecodecs.png_decode(data))


def _npy(path: Path) -> NDArray[Any]:
    with path.open("rb") as file:
        pixels = np.asarray(np.load(file, allow_pickle=False))
        if file.read(1):  # Arrays may be saved one after another.
            raise ValueError("more data follows its array; save each array in a file of its own")
    return pixels


def _tiff(path: Path) -> NDArray[Any]:
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        if _has_several(file):
            raise ValueError(_SEVERAL)
        if not _is_whole(file):
            raise ValueError("it is truncated or damaged; copy it again")
        kind = tifffile.PHOTOMETRIC(page.photometric).name
        is_jpeg = page.compression == tifffile.COMPRESSION.JPEG
        is_decoded_to_rgb = kind == "YCBCR" and is_jpeg and page.axes == "YXS"
        if kind not in ("MINISBLACK", "RGB") and not is_decoded_to_rgb:
            raise ValueError(f"its colours are {kind}; save it as grey or RGB")
        pixels = np.asarray(page.asarray())
        return np.moveaxis(pixels, 0, -1) if page.axes == "SYX" else pixels


def _has_several(file: tifffile.TiffFile) -> bool:
    page = file.pages.first
    return bool(
        len(file.pages) > 1
        or page.subifds
        or "Z" in page.axes
        or (file.imagej_metadata or {}).get("images", 1) > 1
        or file.series[0].size > page.size
    )


def _is_whole(file: tifffile.TiffFile) -> bool:
    """tifffile only logs that a page, strip or tile is missing, and reads what is left."""
    page, handle = file.pages.first, file.filehandle
    ends = [
        start + size for start, size in zip(page.dataoffsets, page.databytecounts, strict=False)
    ]
    handle.seek(file.pages.next_page_offset or 0)
    has_lost_page = any(handle.read(file.tiff.offsetsize))
    return len(ends) >= math.prod(page.chunked) and max(ends) <= handle.size and not has_lost_page
