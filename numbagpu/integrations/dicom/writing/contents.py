"""A whole file: its preamble, its meta group and its data set (PS3.10 7.1)."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
from pydicom.encaps import encapsulate, encapsulate_extended

from numbagpu.integrations.archives.signatures import (
    DICOM_PREAMBLE,
    DICOM_PREFIX,
    TIFF_STARTS,
    has_dicom_prefix,
)
from numbagpu.integrations.dicom.errors import damaged
from numbagpu.integrations.dicom.files.extents import as_bytes
from numbagpu.integrations.dicom.files.headers import Header, read_headers
from numbagpu.integrations.dicom.files.inflating import Deflated, Inflater
from numbagpu.integrations.dicom.files.slices import slices_of
from numbagpu.integrations.dicom.files.sources import Source
from numbagpu.integrations.dicom.frames import Frame
from numbagpu.integrations.dicom.parser.data_sets import PIXEL_DATA
from numbagpu.integrations.dicom.parser.reader import MEMORY
from numbagpu.integrations.dicom.writing.elements import DataSet, Element, Reader, encoded

NAME = "the file"  # In messages, which follow its path.
# They name no version, so that a later release still recognises an earlier one's results.
_IMPLEMENTATION_UID = "2.25.8231702349701504363741146308070326537"
_IMPLEMENTATION_NAME = "NUMBAGPU"

_INFLATED_AT_ONCE = 16 << 20
_MOST_BASIC_OFFSET = (1 << 32) - 1


class Contents(NamedTuple):
    preamble: bytes
    meta: DataSet
    data_set: DataSet


def header_of(data: bytes, name: str = NAME) -> Header:
    return next(read_headers([Source(name, MEMORY, np.frombuffer(data, np.uint8))]))


def frames_of(header: Header) -> list[Frame]:
    if header.error:
        raise header.error
    slices = slices_of(header)
    streams = as_bytes([each.extent for each in slices])
    return [
        Frame(frame.name, data, frame.format, transfer_syntax=frame.transfer_syntax)
        for (frame, *_), data in zip(slices, streams, strict=True)
    ]


def read(data: bytes, header: Header) -> Contents:
    has_preamble = has_dicom_prefix(data)
    start = DICOM_PREAMBLE if has_preamble else 0
    reader = Reader(data, start + len(DICOM_PREFIX) * data.startswith(DICOM_PREFIX, start))
    inflated = _inflated(header.content) if isinstance(header.content, Deflated) else None
    try:
        meta = reader.meta_group()
        data_set = (Reader(inflated) if inflated else reader).rest(header.facts.is_big_endian)
    except ValueError as error:
        raise damaged(NAME, error) from error
    # A preamble that makes the file a TIFF too has the offsets of the former pixels.
    is_kept = has_preamble and not data.startswith(TIFF_STARTS)
    return Contents(data[:DICOM_PREAMBLE] if is_kept else b"", meta, data_set)


def _inflated(deflated: Deflated) -> bytes:
    inflater = Inflater(deflated)
    pieces = (inflater.read(at, _INFLATED_AT_ONCE) for at in itertools.count(0, _INFLATED_AT_ONCE))
    return b"".join(itertools.takewhile(bool, pieces))


def put_frames(data_set: DataSet, codestreams: list[bytes]) -> None:
    """One fragment each, of even length, with the kind of offset table that the file had."""
    last_offset = sum(8 + len(each) for each in codestreams[:-1])
    if data_set.raw("ExtendedOffsetTable") or last_offset > _MOST_BASIC_OFFSET:
        value, offsets, lengths = encapsulate_extended(codestreams)
        data_set.put("ExtendedOffsetTable", offsets)
        data_set.put("ExtendedOffsetTableLengths", lengths)
    else:
        value = encapsulate(codestreams)
        data_set.remove("ExtendedOffsetTable")
        data_set.remove("ExtendedOffsetTableLengths")
    data_set[PIXEL_DATA] = Element("OB", value, True)
    if data_set.raw(total := "EncapsulatedPixelDataValueTotalLength"):
        data_set.put(total, sum(map(len, codestreams)).to_bytes(8, "little"))


def written(contents: Contents, syntax: str) -> bytes:
    preamble, meta, data_set = contents.preamble, DataSet(contents.meta), contents.data_set
    meta.put("FileMetaInformationGroupLength", bytes(4))
    meta.put("FileMetaInformationVersion", b"\0\1")
    for keyword in ("SOPClassUID", "SOPInstanceUID"):
        if not meta.text(f"MediaStorage{keyword}"):
            meta.put(f"MediaStorage{keyword}", data_set.text(keyword))
    meta.put("TransferSyntaxUID", syntax)
    meta.put("ImplementationClassUID", _IMPLEMENTATION_UID)
    meta.put("ImplementationVersionName", _IMPLEMENTATION_NAME)
    return b"".join(
        [preamble.ljust(DICOM_PREAMBLE, b"\0"), DICOM_PREFIX, *encoded(meta), *encoded(data_set)]
    )
