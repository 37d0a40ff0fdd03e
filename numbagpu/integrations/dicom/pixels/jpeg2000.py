"""Decodes JPEG 2000 frames, of Part 1 or HT, as one batch of ``htj2k``.

The codestream knows its depth and whether it has a colour transform. The DICOM header says only
whether the samples are signed, and what the components are if the codestream leaves them alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu import htj2k
from numbagpu.arrays.transfer import recycling
from numbagpu.core.layout import DType
from numbagpu.htj2k.codestream.boxes import SYCC
from numbagpu.htj2k.codestream.headers import read_headers
from numbagpu.htj2k.info import headers_of
from numbagpu.htj2k.transform.outputs import describe
from numbagpu.integrations.dicom.errors import DicomError
from numbagpu.integrations.dicom.files.extents import Extent, loaded, room_for
from numbagpu.integrations.dicom.frames import FULL_YBR, Frame, integer_dtype
from numbagpu.integrations.dicom.parser.reader import MEMORY
from numbagpu.integrations.dicom.pixels.batches import Batch, Decoded, untransformed
from numbagpu.integrations.dicom.pixels.conversion import convert, integer_rule

_SOC = b"\xff\x4f"


class _Codestream(np.ndarray[Any, Any]):
    """Bytes with a name, which the decoder puts in its errors."""

    name: str


class Coded(NamedTuple):
    """What a codestream decodes to. ``bits`` and ``signed`` cover all its components."""

    shape: tuple[int, ...]
    bits: int
    signed: bool
    is_lossy: bool
    is_rgb: bool  # By its colour transform, or by order of a JP2 container.
    is_uniform: bool  # All components have one depth and sign.
    is_plain: bool  # Uniform, with no sub-sampling, and no box that changes the samples.
    levels: int


class _Conversion(NamedTuple):
    """What one kind of frame needs. ``rule`` is the integers of its RULE."""

    rule: tuple[int, ...]
    dtype: DType
    changes_nothing: bool
    is_a_cast: bool  # To ``dtype``, which wraps.


def decode(batch: Batch, reduce: int) -> Decoded:
    codestreams = _codestreams(batch.frames, batch.extents)
    known: dict[Any, _Conversion] = {}
    integers, doubts = [], list[str]()
    for frame, coded in zip(batch.frames, summaries(codestreams, batch.frames), strict=True):
        if (conversion := known.get(key := (frame.format, coded))) is None:
            conversion = known[key] = _conversion(frame, coded, doubts)
        integers.append(conversion.rule)
    decoded = np.result_type(*(each.dtype for each in known.values()))
    if decoded.kind == "f":
        decoded = np.dtype(np.int64)  # No sample has over 32 bits.
    result, rules = decoded if batch.lines is None else np.dtype(np.float32), None
    if set(batch.lines or ()) <= {(1, 0)} and all(
        each.changes_nothing or (each.is_a_cast and each.dtype == result) for each in known.values()
    ):
        decoded = result
    else:
        rules = batch.rules(integers)
    options = {"reduce": reduce, "device": batch.device, "stream": batch.stream}
    decoding = htj2k.submit(codestreams, stack=True, dtype=decoded, **options)
    # Queued now, since by the time of ``finish`` the next batch would be ahead of it.
    pixels = decoding._placement.result
    if rules is not None and pixels is not None:
        pixels = convert(pixels, rules, result)
    return Decoded(pixels, decoding, doubts)


def _codestreams(frames: Sequence[Frame], extents: Sequence[Extent]) -> list[_Codestream]:
    if all(each.content.kind == MEMORY and not each.has_items for each in extents):
        views = [np.frombuffer(each.content.data, np.uint8) for each in extents]
    else:
        views = loaded(extents, recycling.empty((room_for(extents),), np.dtype(np.uint8), "C"))
    codestreams = [view.view(_Codestream) for view in views]
    for codestream, frame in zip(codestreams, frames, strict=True):
        codestream.name = frame.name
    return codestreams


def summaries(codestreams: list[Any], frames: Sequence[Frame]) -> Iterator[Coded]:
    """As ``htj2k.info``, but in one compiled call."""
    headers, _ = read_headers(codestreams)
    if headers.errors:
        index = min(headers.errors)
        raise type(error := headers.errors[index])(f"{frames[index].name}: {error}")
    images, outputs, firsts = headers.images, describe(headers), headers.images["first_component"]
    depths, signs = headers.components["depth"], headers.components["signed"] != 0
    signed = np.logical_or.reduceat(signs, firsts)
    needs_sign_bit = signed[headers.components["image"]] & ~signs
    bits = np.maximum.reduceat(depths + needs_sign_bit, firsts)
    is_uniform = np.minimum.reduceat(depths, firsts) == bits
    for index in np.flatnonzero(images["has_mapping"]).tolist():  # A palette has its own depths.
        channels = headers.mapping(index).channels
        signed[index] = any(each.signed for each in channels)
        bits[index] = max(each.depth + (signed[index] and not each.signed) for each in channels)
    ranked = zip(outputs.shapes.tolist(), outputs.ranks.tolist(), strict=True)
    shapes = [tuple(shape[:rank]) for shape, rank in ranked]
    is_rgb = (images["colour_transform"] != 0) | (images["colorspace"] == SYCC)
    is_subsampled = headers.components["dx"] * headers.components["dy"] > 1
    is_plain = is_uniform & ~np.logical_or.reduceat(is_subsampled | needs_sign_bit, firsts)
    is_plain &= (images["has_mapping"] == 0) & (images["colorspace"] != SYCC)
    is_lossy = images["reversible"] == 0
    columns = (bits, signed, is_lossy, is_rgb, is_uniform, is_plain, images["levels"])
    return map(Coded, shapes, *(column.tolist() for column in columns))


def without_boxes(data: bytes) -> bytes:
    """DICOM forbids a JP2 container, but some writers leave it in."""
    if data.startswith(_SOC):
        return data
    image = headers_of(data).images[0]
    return data[image["start"] :][: image["length"]]


def check_shape(frame: Frame, coded: Coded) -> None:
    stated = frame.format
    if coded.shape != stated.shape:
        raise DicomError(
            f"{frame.name}: Rows, Columns and SamplesPerPixel give the shape {stated.shape}, "
            f"but the codestream has {coded.shape}; correct the header, or export the file again"
        )


def _conversion(frame: Frame, coded: Coded, doubts: list[str]) -> _Conversion:
    stated = frame.format
    check_shape(frame, coded)
    left_as = stated.photometric if coded.shape[2:] == (3,) and not coded.is_rgb else ""
    if left_as == "YBR_RCT":  # Its chroma would need a bit more than its luma.
        if not coded.is_uniform:
            raise DicomError(
                f"{frame.name} holds YBR_RCT components that its codestream does not transform, "
                "which DICOM forbids; decode it with numbagpu.htj2k, or export the file again"
            )
        doubts.append(untransformed(frame))
    is_ybr = left_as in (*FULL_YBR, "YBR_ICT")
    dtype = integer_dtype(max(coded.bits, stated.bits_allocated), stated.signed)
    mask, sign, low, high, _ = integer_rule(coded.bits, stated.signed)
    # Lossy coding undershoots, and wrapping that round would turn black into white.
    saturates = coded.is_lossy and coded.signed > stated.signed and coded.bits > stated.bits_stored
    if saturates:
        sign = 1 << coded.bits - 1
    if is_ybr:  # The neutral chroma is half-way up the stated range.
        low, high = integer_rule(min(coded.bits, stated.bits_stored), stated.signed)[2:4]
    return _Conversion(
        (mask, sign, low, high, is_ybr),
        dtype,
        changes_nothing=coded.signed == stated.signed and not is_ybr,
        is_a_cast=coded.bits == 8 * dtype.itemsize and not saturates and not is_ybr,
    )
