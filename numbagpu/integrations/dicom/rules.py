"""Compares each frame's DICOM header with its codestream's, and says what decoding leaves to do."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.core.layout import DType
from numbagpu.htj2k.addresses import hold
from numbagpu.htj2k.codestream.boxes import SYCC
from numbagpu.htj2k.codestream.headers import read_headers
from numbagpu.htj2k.transform.outputs import describe
from numbagpu.integrations.dicom.errors import DicomError
from numbagpu.integrations.dicom.frames import FULL_YBR, Frame, PixelFormat, integer_dtype

# A sample is cut to the bits of ``mask``, extended from the bit ``sign`` unless that is 0, clamped,
# converted from YBR_FULL, and rescaled.
RULE = np.dtype(
    [(name, "i8") for name in ("mask", "sign", "low", "high", "is_ybr")]
    + [("slope", "f8"), ("intercept", "f8")]
)
_FLOAT32 = np.dtype(np.float32)


class Conversion(NamedTuple):
    """``rules`` has a RULE for each frame, or is None if the decoder's own cast is enough."""

    decoded: DType
    result: DType
    rules: np.ndarray[Any, Any] | None


class _Coded(NamedTuple):
    """What a codestream decodes to. ``bits`` and ``signed`` cover all its components."""

    shape: tuple[int, ...]
    bits: int
    signed: bool
    is_lossy: bool
    is_converted: bool  # To RGB, by order of a JP2 container.


class _Treatment(NamedTuple):
    """``rule`` is the integers of a RULE."""

    rule: tuple[int, ...]
    decoded: DType
    result: DType
    changes_nothing: bool
    is_a_cast: bool  # To ``result``, which wraps.


def plan_conversion(frames: Sequence[Frame], rescale: bool) -> Conversion:
    known: dict[tuple[PixelFormat, _Coded], _Treatment] = {}
    rows = []
    for frame, coded in zip(frames, _coded(frames), strict=True):
        if (key := (frame.format, coded)) not in known:
            _check_shape(frame, coded, frames[0])
            known[key] = _treatment(*key)
        rows.append((*known[key].rule, *(_line(frame) if rescale else (1.0, 0.0))))
    treatments = known.values()
    result = _FLOAT32 if rescale else _common([each.result for each in treatments])
    if all(row[-2:] == (1, 0) for row in rows) and all(
        each.changes_nothing or (each.is_a_cast and each.result == result) for each in treatments
    ):
        return Conversion(result, result, None)
    return Conversion(_common([each.decoded for each in treatments]), result, np.array(rows, RULE))


def _common(dtypes: list[DType]) -> DType:
    common: DType = np.result_type(*dtypes)
    return np.dtype(np.int64) if common.kind == "f" else common  # No sample has over 32 bits.


def _coded(frames: Sequence[Frame]) -> Iterator[_Coded]:
    """As ``htj2k.info``, but in one compiled call."""
    _held, addresses, lengths = hold([frame.codestream for frame in frames])
    headers = read_headers(addresses, lengths)
    if headers.errors:
        index = min(headers.errors)
        raise type(error := headers.errors[index])(f"{frames[index].name}: {error}")
    images, outputs = headers.images, describe(headers)
    depths, signs = headers.components["depth"], headers.components["signed"] != 0
    signed = np.logical_or.reduceat(signs, images["first_component"])
    needs_sign_bit = signed[headers.components["image"]] & ~signs
    bits = np.maximum.reduceat(depths + needs_sign_bit, images["first_component"])
    for index in np.flatnonzero(images["has_mapping"]).tolist():  # A palette has its own depths.
        channels = headers.mapping(index).channels
        signed[index] = any(each.signed for each in channels)
        bits[index] = max(each.depth + (signed[index] and not each.signed) for each in channels)
    ranked = zip(outputs.shapes.tolist(), outputs.ranks.tolist(), strict=True)
    shapes = [tuple(shape[:rank]) for shape, rank in ranked]
    flags = (images["reversible"] == 0, images["colorspace"] == SYCC)
    return map(_Coded, shapes, *(column.tolist() for column in (bits, signed, *flags)))


def _check_shape(frame: Frame, coded: _Coded, first: Frame) -> None:
    if coded.shape != frame.format.shape:
        raise DicomError(
            f"{frame.name}: Rows, Columns and SamplesPerPixel give the shape {frame.format.shape}, "
            f"but the codestream has {coded.shape}; correct the header, or export the file again"
        )
    if coded.shape != first.format.shape:
        raise DicomError(
            f"{frame.name} has the shape {coded.shape}, but {first.name} has "
            f"{first.format.shape}; pass only files of one size"
        )


def _treatment(stated: PixelFormat, coded: _Coded) -> _Treatment:
    width = min(stated.bits_stored, coded.bits)
    # Lossy coding overshoots, and wrapping that round would turn white into black. But unsigned
    # samples of signed pixels are bit patterns, which only wrapping makes sense of.
    saturates = coded.is_lossy and coded.bits > width and (coded.signed or not stated.signed)
    bits, signed = (coded.bits, coded.signed) if saturates else (width, stated.signed)
    low = -(1 << width - 1) if stated.signed else 0
    is_ybr = stated.photometric in FULL_YBR and coded.shape[2:] == (3,) and not coded.is_converted
    rule = ((1 << bits) - 1, signed << bits - 1, low, low + (1 << width) - 1, is_ybr)
    return _Treatment(
        rule,
        decoded=integer_dtype(max(bits, stated.bits_allocated), stated.signed),
        result=stated.dtype,
        changes_nothing=(coded.bits, coded.signed) == (width, stated.signed) and not is_ybr,
        is_a_cast=width == 8 * stated.dtype.itemsize and not saturates and not is_ybr,
    )


def _line(frame: Frame) -> tuple[float, float]:
    if frame.has_modality_lut:
        raise DicomError(
            f"{frame.name} has a Modality LUT in place of a slope and an intercept; pass "
            "rescale=False, and use pydicom.pixels.apply_modality_lut"
        )
    if math.isnan(frame.slope + frame.intercept):
        raise DicomError(
            f"{frame.name} has a RescaleSlope or RescaleIntercept that is not one number; correct "
            "the header, or pass rescale=False"
        )
    return frame.slope, frame.intercept
