"""Decodes a frame with pydicom: by its plug-ins, or by unpacking an unusual uncompressed layout."""

from __future__ import annotations

import itertools
import re
import struct
from typing import Any

import numpy as np
from pydicom import config, uid
from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder

from numbagpu.integrations.dicom import syntaxes
from numbagpu.integrations.dicom.errors import DicomError, damaged
from numbagpu.integrations.dicom.frames import FULL_YBR, Frame, stored_bits

_FLOAT_KEYWORDS = {32: "FloatPixelData", 64: "DoubleFloatPixelData"}
_MARKER = re.compile(rb"\xff([\x02-\xcf\xda-\xfe])(..)", re.DOTALL)  # Those that have a length.
_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xDE, 0xF7} - {0xC4, 0xC8, 0xCC}  # SOFn, DHP and SOF55.
_START_OF_SCAN, _ADOBE = 0xDA, 0xEE
_MOST_RLE_RATIO = 64  # Two bytes make a run of 128.
_FRAME_HEADER = struct.Struct(">BHHB")
_RLE_HEADER = struct.Struct("<16I")


def decoder_for(frame: Frame) -> Any:
    """It raises if no plug-in is installed for the frame's syntax."""
    syntax = frame.transfer_syntax
    if syntax in syntaxes.UNCOMPRESSED and syntax != syntaxes.BIG_ENDIAN:
        syntax = syntaxes.LITTLE_ENDIAN
    subject = f"{frame.name} has the transfer syntax '{syntaxes.uid_name(syntax)}'"
    try:
        decoder = get_decoder(uid.UID(syntax, config.IGNORE))
    except NotImplementedError:
        raise DicomError(
            f"{subject}, which neither numbagpu nor pydicom decodes; export it in another"
        ) from None
    if not decoder.is_available:
        raise DicomError(f"{subject}, which needs a plug-in of pydicom; {_installing(decoder)}")
    return decoder


def _installing(decoder: Any) -> str:
    if decoder.UID in syntaxes.JPEG_LS:
        return "install one with: pip install pyjpegls"
    if decoder.UID in syntaxes.JPEG:
        return "install one with: pip install pylibjpeg pylibjpeg-libjpeg"
    return f"install one of these: {'; '.join(decoder.missing_dependencies)}"


def check_length(frame: Frame, size: int) -> None:
    """Refuses what is plainly too short for its header, before room is made for it."""
    is_rle, needed = frame.transfer_syntax == uid.RLELossless, stored_bits(frame.format) // 8
    if (is_rle or frame.transfer_syntax in syntaxes.UNCOMPRESSED) and (
        size * (_MOST_RLE_RATIO if is_rle else 1) < needed
    ):
        raise damaged(frame.name, f"its {size:,} bytes cannot hold {needed:,} bytes of pixels")


def photometric(frame: Frame) -> str:
    """What the samples are as they come from the decoder."""
    label = frame.format.photometric
    is_converted = label in ("YBR_ICT", "YBR_RCT") and frame.transfer_syntax in syntaxes.LOSSY_JPEG
    return "YBR_FULL" if is_converted else label  # JPEG has no other kind of YCbCr.


def leaves_ybr(frame: Frame) -> bool:
    """pydicom converts only 8-bit samples to RGB."""
    stated = frame.format
    is_ybr = photometric(frame) in FULL_YBR and stated.samples_per_pixel == 3
    return is_ybr and stated.dtype != np.uint8


def decode(frame: Frame, data: bytes, decoder: Any) -> np.ndarray[Any, Any]:
    return _decode(frame, data, decoder, raw=leaves_ybr(frame))[0]


def decode_raw(frame: Frame) -> tuple[np.ndarray[Any, Any], str]:
    """The samples with their unused bits, and the colours that pydicom takes them to be in."""
    data, decoder = frame.codestream, decoder_for(frame)
    is_ybr_jpeg = decoder.UID in syntaxes.LOSSY_JPEG and photometric(frame) in FULL_YBR
    if is_ybr_jpeg and "pylibjpeg" not in decoder.available_plugins and _segment(data, {_ADOBE}):
        raise DicomError(
            f"{frame.name} has an Adobe marker, for which some of pydicom's plug-ins convert the "
            f"colours without saying so; pylibjpeg does not, so {_installing(decoder)}"
        )
    pixels, found = _decode(frame, data, decoder, raw=True, correct_unused_bits=False)
    pixels = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))
    return pixels, found["photometric_interpretation"]


def is_near_lossless(data: bytes) -> bool:
    """Whether the first scan of a JPEG-LS codestream allows any error (T.87 C.2.3)."""
    scan = _segment(data, {_START_OF_SCAN})
    return bool(scan) and any(scan[1 + 2 * scan[0] :][:1])


def precision(data: bytes) -> int:
    """That of a JPEG or JPEG-LS codestream, or 0 if it has no frame header."""
    return int.from_bytes(_segment(data, _FRAME_MARKERS)[:1])


def longest_rle_segment(data: bytes) -> int:
    """In decoded bytes (PS3.5 G.3). pydicom cuts a segment to the size that the header gives."""
    count, *starts = _RLE_HEADER.unpack_from(data.ljust(_RLE_HEADER.size, b"\0"))
    longest = 0
    for at, stop in itertools.pairwise([*starts[:count], len(data)]):
        length, stop = 0, min(stop, len(data))
        while at + 1 < stop:
            if (code := data[at]) < 128:
                length, at = length + min(code + 1, stop - at - 1), at + code + 2
            elif code > 128:
                length, at = length + 257 - code, at + 2
            else:
                at += 1
        longest = max(longest, length)
    return longest


def _decode(
    frame: Frame, data: bytes, decoder: Any, **choices: bool
) -> tuple[np.ndarray[Any, Any], dict[str, Any]]:
    stated, is_native = frame.format, decoder.is_native
    if is_native and not 0 <= len(data) - (needed := -(-stored_bits(stated) // 8)) <= 1:
        raise damaged(frame.name, f"it needs {needed:,} bytes of pixels, but has {len(data):,}")
    if decoder.UID in syntaxes.JPEG | syntaxes.JPEG_LS:
        _check_jpeg(frame, data)
    # pydicom refuses a label that it does not know, though a monochrome image needs none.
    label = photometric(frame) if stated.samples_per_pixel > 1 else "MONOCHROME2"
    options = {
        "rows": stated.rows,
        "columns": stated.columns,
        "samples_per_pixel": stated.samples_per_pixel,
        "bits_allocated": stated.bits_allocated,
        "bits_stored": stated.bits_stored,
        "pixel_representation": int(stated.signed),
        "photometric_interpretation": label,
        "planar_configuration": int(stated.is_planar and is_native),  # A codec has its own order.
        "number_of_frames": 1,
        "pixel_keyword": _FLOAT_KEYWORDS[stated.bits_allocated] if stated.is_float else "PixelData",
        "pixel_vr": "OB",
        "allow_excess_frames": False,
    }
    try:
        source = data if is_native else encapsulate([data])
        pixels, found = decoder.as_array(source, index=0, **choices, **options)
    except (KeyboardInterrupt, MemoryError, SystemExit):
        raise
    except BaseException as error:  # The panic of a plug-in in Rust is not an Exception.
        cause = " ".join(str(error).split())
        lacks_best = decoder.UID in syntaxes.JPEG and "pylibjpeg" not in decoder.available_plugins
        remedy = f"another plug-in may, so {_installing(decoder)}" if lacks_best else ""
        raise DicomError(
            f"{frame.name}: pydicom could not decode it ({cause}); "
            f"{remedy or 'copy or export the file again'}"
        ) from error
    return pixels, found


def _segment(data: bytes, markers: set[int]) -> bytes:
    """The contents of the first segment that has one of these markers, or nothing."""
    at = 0
    while match := _MARKER.search(data, at):
        at = match.start(2) + int.from_bytes(match[2])
        if match[1][0] in markers:
            return data[match.end() : at]
    return b""


def _check_jpeg(frame: Frame, data: bytes) -> None:
    """A plug-in allocates what the codestream claims, which our limits would not have seen.

    Some also fill in the rest of a frame that has been cut short.
    """
    if b"\xff\xd9" not in data[data.rfind(b"\xff\xda") + 1 :]:
        raise damaged(frame.name, "its codestream has no end marker")
    stated, header = frame.format, _segment(data, _FRAME_MARKERS)
    if len(header) < _FRAME_HEADER.size:
        raise damaged(frame.name, "its codestream has no frame header")
    bits, rows, *rest = _FRAME_HEADER.unpack_from(header)
    coded = (rows or stated.rows, *rest)  # A later marker may give the number of rows.
    if coded != stated[:3] or bits > 8 * stated.dtype.itemsize:
        raise DicomError(
            f"{frame.name}: Rows, Columns, SamplesPerPixel and BitsAllocated are {stated[:4]}, but "
            f"the codestream has {(*coded, bits)}; correct the header, or export the file again"
        )
