"""Turns a file's header into its frames, each with the place of its bytes, which are not read."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from numbagpu.integrations.dicom import syntaxes
from numbagpu.integrations.dicom.errors import DicomError, check_size, damaged
from numbagpu.integrations.dicom.files import positions
from numbagpu.integrations.dicom.files.extents import Extent
from numbagpu.integrations.dicom.files.fragments import Fragments
from numbagpu.integrations.dicom.files.headers import Header, frame_elements
from numbagpu.integrations.dicom.files.inflating import Deflated
from numbagpu.integrations.dicom.frames import Frame, PixelFormat, is_subsampled, stored_bits
from numbagpu.integrations.dicom.parser.data_sets import DOUBLE_PIXEL_DATA, PIXEL_DATA
from numbagpu.integrations.dicom.parser.elements import SHARED_BYTES, Elements, coefficient

_BOOKKEEPING_BYTES = 8 << 10  # What a frame takes at most, apart from its pixels.
_JPEG_2000_STARTS = (b"\xff\x4f\xff\x51", b"\0\0\0\x0c")


class Slice(NamedTuple):
    """``frame`` has no codestream yet. ``depth`` orders the frames of a file with no position."""

    frame: Frame
    extent: Extent
    elements: Elements
    depth: float = 0.0
    time_slot: int | None = None


class _Shared(NamedTuple):
    """What most frames of a series have in common, which is worked out once."""

    format: PixelFormat
    syntax: str
    frames: int | None
    has_modality_lut: bool
    series_uid: str
    orientation: tuple[float, ...] | None
    pixel_spacing: tuple[float, ...] | None
    spacing_between_slices: float | None
    thickness: float | None


def slices_of_each(
    headers: Iterable[Header], wanted: Sequence[int] | None = None
) -> list[list[Slice]]:
    """For all the files of a call, whose frames are counted together."""
    files, count, size = [], 0, 0
    for header in headers:
        files.append(slices := slices_of(header, wanted))
        if len(slices) > 1 and wanted is None:
            count, size = count + len(slices), size + _size(header)
            check_size(header.source.name, count * _BOOKKEEPING_BYTES, size, whole_call=True)
    return files


def _size(header: Header) -> int:
    return header.content.size if isinstance(header.content, Deflated) else header.content.size()


def slices_of(header: Header, wanted: Sequence[int] | None = None) -> list[Slice]:
    """All of an image's frames, or those whose numbers from 0 are wanted."""
    try:
        return _slices(header, wanted)
    except ValueError as error:
        if type(error) is not ValueError:  # It has the name already.
            raise
        raise damaged(header.source.name, error) from error


def _slices(header: Header, wanted: Sequence[int] | None) -> list[Slice]:
    source, _, facts, elements, _ = header
    shared = _shared(elements[:SHARED_BYTES], facts.last_tag)
    if not shared.syntax:
        shared = shared._replace(syntax=_evident_syntax(header))
    is_native = shared.syntax in syntaxes.UNCOMPRESSED and not _is_in_items(header, shared.syntax)
    count, extents = (_native if is_native else _encapsulated)(header, shared, wanted)
    if count == 1 and not facts.groups and wanted is None:
        position = elements.numbers("ImagePositionPatient", 3)
        return [Slice(_frame(source.name, shared, elements, position), extents[0], elements)]
    return _of_many(header, shared, count, range(count) if wanted is None else wanted, extents)


@functools.lru_cache(64)
def _shared(row: bytes, pixel_tag: int) -> _Shared:
    elements = Elements(row)
    (count,) = elements.numbers("NumberOfFrames", 1) or (0,)
    if count < 0 or count != int(count):
        raise ValueError(f"NumberOfFrames is {count:g}")
    orientation = elements.numbers("ImageOrientationPatient", 6)
    spacings = map(elements.lenient_numbers, ("PixelSpacing", "ImagerPixelSpacing"))
    spacing, at_detector = (each if len(each) == 2 and min(each) > 0 else None for each in spacings)
    has_many_views = count > 1 and positions.is_projection(elements)
    return _Shared(  # Radiographs often have zeros for an orientation or a spacing that they lack.
        _format(elements, pixel_tag),
        elements.text("TransferSyntaxUID"),
        int(count) or None,
        elements.has("ModalityLUTSequence"),
        elements.text("SeriesInstanceUID"),
        orientation if any(orientation or ()) and not has_many_views else None,
        spacing if elements.text("PixelSpacing").strip("0.,\\ ") else at_detector,
        next(iter(elements.lenient_numbers("SpacingBetweenSlices")), None),
        next(iter(elements.lenient_numbers("SliceThickness")), None),
    )


def _format(elements: Elements, pixel_tag: int) -> PixelFormat:
    rows, columns, samples = map(elements.short, ("Rows", "Columns", "SamplesPerPixel"))
    if not rows * columns * samples:
        raise ValueError(f"Rows, Columns and SamplesPerPixel are {rows}, {columns} and {samples}")
    photometric = elements.text("PhotometricInterpretation")
    is_planar = samples > 1 and any(elements.raw("PlanarConfiguration"))
    if pixel_tag != PIXEL_DATA:
        bits = 64 if pixel_tag == DOUBLE_PIXEL_DATA else 32
        return PixelFormat(rows, columns, samples, bits, bits, True, photometric, is_planar, True)
    allocated, stored = elements.short("BitsAllocated"), elements.short("BitsStored")
    if not 1 <= stored <= allocated <= 64:
        raise ValueError(f"BitsStored is {stored} and BitsAllocated is {allocated}")
    signed = bool(elements.short("PixelRepresentation"))
    return PixelFormat(rows, columns, samples, allocated, stored, signed, photometric, is_planar)


def _evident_syntax(header: Header) -> str:
    """That of a bare data set. Only uncompressed pixels and JPEG 2000 leave no doubt."""
    facts = header.facts
    if facts.pixel_bytes >= 0:
        return syntaxes.BIG_ENDIAN if facts.is_big_endian else syntaxes.LITTLE_ENDIAN
    start = int(Fragments(header).bounds(None)[0, 0])
    if header.content.read(start + 8, 4) in _JPEG_2000_STARTS:
        return syntaxes.PART_1
    raise DicomError(
        f"{header.source.name} has compressed pixels but no TransferSyntaxUID to say how; read it "
        "with pydicom's force=True, and save it with one in its file_meta"
    )


def _is_in_items(header: Header, syntax: str) -> bool:
    if header.facts.pixel_bytes < 0 and syntax != syntaxes.ENCAPSULATED_UNCOMPRESSED:
        raise DicomError(
            f"{header.source.name} has compressed pixels, but the transfer syntax "
            f"'{syntaxes.uid_name(syntax)}'; correct the header, or export the file again"
        )
    return bool(header.facts.pixel_bytes < 0)


def _numbers(header: Header, count: int, wanted: Sequence[int] | None) -> Sequence[int]:
    name = header.source.name
    if wanted is None:
        if count > 1:
            check_size(name, count * _BOOKKEEPING_BYTES, _size(header))
        return range(count)
    if outside := [number for number in wanted if not 0 <= number < count]:
        raise DicomError(
            f"{name} has no frame {outside[0]}; frames are numbered from 0, and it has {count}"
        )
    return wanted


def _native(
    header: Header, shared: _Shared, wanted: Sequence[int] | None
) -> tuple[int, list[Extent]]:
    facts, stated = header.facts, shared.format
    bits = stored_bits(stated)
    count = shared.frames or 1
    if (needed := -(-count * bits // 8)) != facts.pixel_bytes:
        count = _frames_held(shared, needed, facts.pixel_bytes)
    # Such samples were packed into words, whose bytes were then swapped.
    is_swapped = bool(facts.is_big_endian and facts.is_words and stated.bits_allocated < 16)
    unit, extents = 16 if is_swapped else 8, []
    for number in _numbers(header, count, wanted):
        first, skipped = divmod(number * bits, unit)
        start = facts.pixels + first * unit // 8
        stop = start + -(-(skipped + bits) // unit) * unit // 8
        odd_bits = bits if is_swapped or bits % 8 else 0
        extents.append(Extent(header.content, start, stop, False, odd_bits, skipped, is_swapped))
    return count, extents


def _frames_held(shared: _Shared, needed: int, held: int) -> int:
    """Less than a frame too much is padding."""
    if held < needed:
        raise ValueError(f"its header describes {needed:,} bytes of pixels, but it has {held:,}")
    count = shared.frames or 1
    if held <= needed + needed % 2:
        return count
    if is_subsampled(shared.format) and 0 <= held - needed * 3 // 2 <= 1:
        raise ValueError("it is labelled YBR_FULL_422, but has three samples for every pixel")
    whole = 8 * held // stored_bits(shared.format)
    if shared.frames and whole > count:
        raise ValueError(f"NumberOfFrames is {count}, but PixelData holds {whole}")
    return whole


def _encapsulated(
    header: Header, shared: _Shared, wanted: Sequence[int] | None
) -> tuple[int, list[Extent]]:
    facts, count = header.facts, shared.frames
    if facts.frame_stop and count in (None, 1):
        extent = Extent(header.source, facts.frame_start, facts.frame_stop, True)
        return 1, [extent] * len(_numbers(header, 1, wanted))
    fragments = Fragments(header)
    if count and wanted is not None:
        extents = fragments.by_table(count, _numbers(header, count, wanted))
        if extents is not None:
            return count, extents
    bounds = fragments.bounds(count)
    numbers = list(_numbers(header, len(bounds), wanted))
    return len(bounds), [fragments.extent(*each) for each in bounds[numbers].tolist()]


def _of_many(
    header: Header, shared: _Shared, count: int, numbers: Sequence[int], extents: list[Extent]
) -> list[Slice]:
    facts, views = header.facts, [header.elements] * len(numbers)
    is_whole = facts.pixel_bytes >= 0 or facts.frame_stop  # Fragments need their delimiter.
    if facts.groups > count == 1 and shared.frames is None and is_whole:
        return [_extracted(header, shared, extent) for extent in extents]
    if facts.groups and numbers:
        if facts.groups != count:
            raise ValueError(f"it has {count} frames, but functional groups for {facts.groups}")
        distinct = sorted(set(numbers))
        by_number = dict(zip(distinct, frame_elements(header, distinct), strict=True))
        views = [by_number[number] for number in numbers]
    places, depths = _places(header, shared, count, numbers, views)
    slots = positions.frame_vector(header, "TimeSlotVector", count)
    slices = []
    for number, extent, view, place, depth in zip(
        numbers, extents, views, places, depths, strict=True
    ):
        name = header.source.name + (f", frame {number + 1}" if count > 1 else "")
        own = _shared(view[:SHARED_BYTES], facts.last_tag) if facts.groups else shared
        own = own._replace(format=shared.format, syntax=shared.syntax)
        slot = None if slots is None else int(slots[number])
        slices.append(Slice(_frame(name, own, view, place), extent, view, depth, slot))
    return slices


def _extracted(header: Header, shared: _Shared, extent: Extent) -> Slice:
    """One frame that was saved with the functional groups of all. Only what they agree on holds."""
    views = frame_elements(header, _numbers(header, header.facts.groups, None))
    frames = [_frame(header.source.name, shared, view, None) for view in views]
    is_alike = all(frame == frames[0] for frame in frames)
    frame = frames[0] if is_alike else dataclasses.replace(frames[0], slope=math.nan)
    return Slice(frame, extent, header.elements)


def _places(
    header: Header, shared: _Shared, count: int, numbers: Sequence[int], views: list[Elements]
) -> tuple[Sequence[Any], list[float]]:
    """Outside a frame's own functional groups, a position is that of the first frame alone."""
    level = [0.0] * len(numbers)
    if header.facts.groups:
        places = [view.numbers("ImagePositionPatient", 3) for view in views]
        if any(places):
            return places, level
    origin = header.elements.numbers("ImagePositionPatient", 3)
    if count == 1:
        return [origin] * len(numbers), level
    if shared.orientation is None or (depths := positions.depths(header, count)) is None:
        return [None] * len(numbers), level
    depths = depths[list(numbers)]
    if origin is None:
        return [None] * len(numbers), depths.tolist()
    return positions.along_normal(origin, shared.orientation, depths), level


def _frame(
    name: str, shared: _Shared, elements: Elements, position: tuple[float, ...] | None
) -> Frame:
    return Frame(
        name,
        b"",
        shared.format,
        coefficient(elements.raw("RescaleSlope"), 1.0),
        coefficient(elements.raw("RescaleIntercept"), 0.0),
        shared.has_modality_lut,
        shared.series_uid,
        position,
        shared.orientation,
        shared.pixel_spacing,
        shared.spacing_between_slices,
        shared.thickness,
        shared.syntax,
    )
