"""Parses many files' headers on the host's threads, and says what is wrong with each."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from pydicom import uid

from numbagpu.htj2k.addresses import address_of
from numbagpu.htj2k.errors import DecodeError
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.integrations.dicom.errors import (
    DicomError,
    NotAnImageError,
    PerhapsAnImageError,
    damaged,
)
from numbagpu.integrations.dicom.files.inflating import Deflated, Inflater
from numbagpu.integrations.dicom.files.sources import Source, source_table
from numbagpu.integrations.dicom.parser import data_sets
from numbagpu.integrations.dicom.parser.data_sets import FILE, parse_files
from numbagpu.integrations.dicom.parser.elements import ROW_BYTES, Elements
from numbagpu.integrations.dicom.parser.reader import CALLBACK, MEMORY, OPEN, run_readers
from numbagpu.integrations.dicom.syntaxes import UNCOMPRESSED, uid_name

Facts = collections.namedtuple("Facts", FILE.names or ())  # type: ignore[misc]

_BATCH_FILES = 1024  # Between batches, an interrupt is noticed.
_FILES_A_THREAD = 8
_ROWS = 0x0028_0010
# Parts of the names of the standard's classes that always have pixels.
_IMAGES = (
    "Image Storage",
    "Enhanced US Volume",
    "Parametric Map",
    "Ophthalmic Thickness Map",
    "Corneal Topography Map",
    "B-scan Volume Analysis",
)
_DAMAGE = {
    data_sets.CUT: "it ends within an element",
    data_sets.NO_ITEM: "there is no item at byte {}",
    data_sets.TOO_DEEP: "its sequences are nested too deeply at byte {}",
}


class Header(NamedTuple):
    """A file that has no sound pixels has an ``error``, and the elements that came before it.

    ``facts`` is its row of FILE, whose offsets are those of ``content``.
    """

    source: Source
    content: Source | Deflated
    facts: Any
    elements: Elements
    error: Exception | None


def read_headers(sources: Iterable[Source]) -> Iterator[Header]:
    remaining = iter(sources)
    while batch := list(itertools.islice(remaining, _BATCH_FILES)):
        table, _held = source_table(batch, FILE)
        rows = np.zeros((len(batch), ROW_BYTES), np.uint8)
        table["row"] = address_of(rows) + ROW_BYTES * np.arange(len(batch))
        _parse(table)
        with contextlib.ExitStack() as left_open:
            for descriptor in table["descriptor"][table["descriptor"] >= 0].tolist():
                left_open.callback(os.close, descriptor)
            found = zip(batch, map(Facts._make, table.tolist()), _elements(rows), strict=True)
            headers = [_header(*each) for each in found]
        yield from headers


def _elements(rows: np.ndarray[Any, Any]) -> list[Elements]:
    return list(map(Elements, rows.view(f"V{ROW_BYTES}").ravel().tolist()))


def _parse(table: np.ndarray[Any, Any]) -> None:
    cursor = np.zeros(1, np.int64)
    threads = min(map_tasks.threads, 1 + len(table) // _FILES_A_THREAD)
    run_readers(parse_files, threads, (address_of(table), len(table), address_of(cursor)))


def _header(source: Source, facts: Any, elements: Elements) -> Header:
    if facts.status == data_sets.IMAGE:
        return Header(source, source, facts, elements, None)
    row = np.frombuffer(elements, np.uint8).copy()
    try:
        if facts.status == data_sets.UNREADABLE:
            return next(read_headers([_in_memory(source, facts.descriptor)]))
        content: Source | Deflated = source
        if facts.status == data_sets.DEFLATED:
            content = Deflated(source, facts.at, source.size() - facts.at)
            facts = _parse_one(content, row)
    except (OSError, DicomError, DecodeError) as error:
        return Header(source, source, facts, Elements(row.tobytes()), error)
    elements = Elements(row.tobytes())
    return Header(source, content, facts, elements, _error(source, facts, elements))


def _in_memory(source: Source, descriptor: int) -> Source:
    """Python's ``open`` reads a pipe, and for anything else raises the error with its cause."""
    if source.kind == OPEN:
        return source._replace(kind=MEMORY, data=source.data[:])
    if descriptor >= 0 and not os.path.isdir(source.name):
        with open(descriptor, "rb", closefd=False) as file:
            return source._replace(kind=MEMORY, data=file.read())
    with open(source.name, "rb") as file:
        return source._replace(kind=MEMORY, data=file.read())


def _parse_one(content: Source | Deflated, row: Any, **fields: int) -> Any:
    with contextlib.ExitStack() as stack:
        if isinstance(content, Deflated):
            table = np.zeros(1, FILE)
            fields |= {
                "kind": CALLBACK,
                "address": stack.enter_context(Inflater(content).as_pread()),
            }
        else:
            table, _held = source_table([content], FILE)
        for name, value in {"row": address_of(row), **fields}.items():
            table[name] = value
        _parse(table)
    facts: Any = Facts._make(table.item())
    if facts.descriptor >= 0:
        os.close(facts.descriptor)
    return facts


def frame_elements(header: Header, numbers: Sequence[int]) -> list[Elements]:
    """The file's elements under each frame's functional groups. The numbers ascend."""
    wanted, row = np.array(numbers, np.int64), np.zeros(ROW_BYTES, np.uint8)
    rows = np.empty((len(wanted), ROW_BYTES), np.uint8)
    fields = {"wanted": address_of(wanted), "wanted_rows": address_of(rows)}
    facts = _parse_one(header.content, row, wanted_count=len(wanted), **fields)
    if facts.status != data_sets.IMAGE or facts.groups_read != len(wanted):
        raise ValueError(
            _DAMAGE.get(facts.status, "it has changed since it was opened").format(facts.at)
        )
    return _elements(rows)


def _error(source: Source, facts: Any, elements: Elements) -> Exception | None:
    name, status = source.name, facts.status
    if status == data_sets.IMAGE:
        return None
    if source.position and not facts.has_meta and not elements.has("SOPClassUID"):
        place = "where no DICOM file starts" if len(source.data) else "which is its end"
        return DicomError(
            f"{name} was read from byte {source.position}, {place}; call its seek(0) first"
        )
    if status == data_sets.NO_PIXELS or status in _DAMAGE:
        return _missing_pixels(name, facts, elements)
    if status == data_sets.REMNANT:
        size = source.size()
        what = "starts with nothing but zeros" if size >= 132 else f"is truncated to {size} bytes"
        return PerhapsAnImageError(f"{name} {what}; copy or export it again, or leave it out")
    kind = PerhapsAnImageError if name.lower().endswith(".dcm") else NotAnImageError
    return kind(
        f"{name} is not a DICOM file, having neither 'DICM' nor an element to start with; "
        "leave it out"
    )


def _missing_pixels(name: str, facts: Any, elements: Elements) -> DicomError:
    """Tells an image that has lost its pixels from an object that never had any."""
    sop_class = elements.text("MediaStorageSOPClassUID") or elements.text("SOPClassUID")
    syntax, kind = elements.text("TransferSyntaxUID"), uid_name(sop_class)
    is_compressed, has_rows = syntax not in {"", *UNCOMPRESSED}, any(elements.raw("Rows"))
    is_image = sop_class == uid.SegmentationStorage or any(part in kind for part in _IMAGES)
    # A dose may be only histograms, and a class that pydicom cannot name may be anything.
    is_undecided = sop_class == uid.RTDoseStorage or kind == sop_class or "AIT Storage" in kind
    seems_cut = is_undecided and (has_rows or facts.last_tag <= _ROWS)
    is_damaged = facts.status in _DAMAGE and (has_rows or (is_undecided and facts.has_meta))
    is_image |= facts.pixels != 0
    if is_image or is_damaged or (is_compressed and (has_rows or seems_cut)):
        cause = _DAMAGE.get(facts.status, "it ends before its pixels")
        return damaged(name, cause.format(facts.at))
    if seems_cut or (is_undecided and is_compressed):
        return PerhapsAnImageError(
            f"{name} ({kind or 'of no class'}) has no pixels, and may be truncated; "
            "restore it or leave it out"
        )
    return NotAnImageError(f"{name} ({kind}) has no pixels; leave it out")
