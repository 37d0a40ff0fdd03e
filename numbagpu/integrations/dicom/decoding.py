"""Decodes frames into one array of their stored or rescaled values.

Each frame's DICOM header is compared with its codestream's, to see what decoding leaves to do.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu import htj2k
from numbagpu.core.layout import DType
from numbagpu.htj2k.addresses import hold
from numbagpu.htj2k.codestream.boxes import SYCC
from numbagpu.htj2k.codestream.headers import read_headers
from numbagpu.htj2k.transform.outputs import describe
from numbagpu.integrations.dicom.conversion import RULE, convert
from numbagpu.integrations.dicom.errors import DicomError
from numbagpu.integrations.dicom.frames import FULL_YBR, Frame, PixelFormat, integer_dtype

__all__ = ["Decoding", "submit"]


class Decoding:
    """Frames that `submit` has queued. Dropping it is safe.

    Examples
    --------
    >>> from imagecodecs import htj2k_encode
    >>> from numbagpu.integrations import dicom
    >>> stated = dicom.PixelFormat(8, 8, 1, 16, 16, False, "MONOCHROME2")
    >>> data = htj2k_encode(np.full((8, 8), 1000, "uint16"))
    >>> frame = dicom.Frame("water", data, stated, intercept=-1000)
    >>> pending = dicom.submit([frame])
    >>> pending.finish() is pending.finish()
    True
    """

    def __init__(self, decoding: htj2k.Decoding, pixels: Any) -> None:
        self._decoding, self._pixels = decoding, pixels

    def finish(self) -> Any:
        """Waits for the decoder, and checks every block. Later calls give the same answer.

        The samples' conversion may still be queued on their stream, like any other call's work.

        Returns
        -------
        Array or numpy.ndarray
            (frames, rows, columns), and then samples if there are several.

        Raises
        ------
        numbagpu.htj2k.DecodeError
            If a codestream is damaged.
        """
        self._decoding.finish()
        return self._pixels


class _NamedCodestream:
    """A file as far as the decoder is concerned, so that its errors have the name."""

    def __init__(self, frame: Frame) -> None:
        self.name, self._codestream = frame.name, frame.codestream

    def read(self) -> bytes:
        return self._codestream


def submit(
    frames: Iterable[Frame], *, rescale: bool = False, device: str = "gpu", stream: Any = None
) -> Decoding:
    """Queues the decoding of frames into one array, and does not wait for the GPU.

    Parameters
    ----------
    frames : iterable of Frame
        Frames of one shape, from any series, in the order that the result is to have.
    rescale : bool, default False
        Applies each frame's own slope and intercept in float64, and gives float32.
    device : str, default "gpu"
        "gpu", "cuda:N", or "cpu", which gives a NumPy array.
    stream : stream, optional
        Where the GPU's work is queued.

    Returns
    -------
    Decoding
        Its ``finish()`` returns the pixels, or raises for damage beyond the headers.

    Raises
    ------
    DicomError
        If the shapes differ, a header disagrees with its codestream, or a frame cannot be rescaled.
    numbagpu.htj2k.DecodeError
        If a codestream's headers are damaged.
    TypeError
        If an item is not a `Frame`.
    ValueError
        If there are no frames.

    Examples
    --------
    >>> from imagecodecs import htj2k_encode
    >>> from numbagpu.integrations import dicom
    >>> stated = dicom.PixelFormat(8, 8, 1, 16, 16, False, "MONOCHROME2")
    >>> data = htj2k_encode(np.full((8, 8), 1000, "uint16"))
    >>> frame = dicom.Frame("water", data, stated, intercept=-1000)
    >>> pixels = dicom.submit([frame, frame], rescale=True).finish()
    >>> ng.to_host(pixels[:, 0, 0])
    array([0., 0.], dtype=float32)
    """
    listed = list(frames)
    if not listed:
        raise ValueError("need at least one frame to decode")
    for frame in listed:
        if not isinstance(frame, Frame):
            raise TypeError(
                f"frames must be one flat list of what read_frames gives, but it holds a "
                f"{type(frame).__name__}"
            )
    decoded, result, rules = _plan_conversion(listed, rescale)
    sources = map(_NamedCodestream, listed)
    decoding = htj2k.submit(sources, stack=True, dtype=decoded, device=device, stream=stream)
    # Queued now, since by the time of ``finish`` the next batch would be ahead of it.
    pixels = decoding._placement.result
    if rules is not None and pixels is not None:
        pixels = convert(pixels, rules, result)
    return Decoding(decoding, pixels)


class _Coded(NamedTuple):
    """What a codestream decodes to. ``bits`` and ``signed`` cover all its components."""

    shape: tuple[int, ...]
    bits: int
    signed: bool
    is_lossy: bool
    is_converted: bool  # To RGB, by order of a JP2 container.


class _Conversion(NamedTuple):
    """What one kind of frame needs. ``rule`` is the integers of its RULE."""

    rule: tuple[int, ...]
    decoded: DType
    result: DType
    changes_nothing: bool
    is_a_cast: bool  # To ``result``, which wraps.


def _plan_conversion(frames: Sequence[Frame], rescale: bool) -> tuple[DType, DType, Any]:
    """The dtypes to decode and to convert to, and each frame's RULE; or None if a cast will do."""
    known: dict[tuple[PixelFormat, _Coded], _Conversion] = {}
    rows = []
    for frame, coded in zip(frames, _coded(frames), strict=True):
        if (key := (frame.format, coded)) not in known:
            _check_shape(frame, coded, frames[0])
            known[key] = _conversion(*key)
        rows.append((*known[key].rule, *(_rescaling(frame) if rescale else (1.0, 0.0))))
    conversions = known.values()
    result = np.dtype(np.float32) if rescale else _common([each.result for each in conversions])
    if all(row[-2:] == (1, 0) for row in rows) and all(
        each.changes_nothing or (each.is_a_cast and each.result == result) for each in conversions
    ):
        return result, result, None
    return _common([each.decoded for each in conversions]), result, np.array(rows, RULE)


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


def _conversion(stated: PixelFormat, coded: _Coded) -> _Conversion:
    width = min(stated.bits_stored, coded.bits)
    # Lossy coding overshoots, and wrapping that round would turn white into black. But unsigned
    # samples of signed pixels are bit patterns, which only wrapping makes sense of.
    saturates = coded.is_lossy and coded.bits > width and (coded.signed or not stated.signed)
    bits, signed = (coded.bits, coded.signed) if saturates else (width, stated.signed)
    low = -(1 << width - 1) if stated.signed else 0
    is_ybr = stated.photometric in FULL_YBR and coded.shape[2:] == (3,) and not coded.is_converted
    rule = ((1 << bits) - 1, signed << bits - 1, low, low + (1 << width) - 1, is_ybr)
    return _Conversion(
        rule,
        decoded=integer_dtype(max(bits, stated.bits_allocated), stated.signed),
        result=stated.dtype,
        changes_nothing=(coded.bits, coded.signed) == (width, stated.signed) and not is_ybr,
        is_a_cast=width == 8 * stated.dtype.itemsize and not saturates and not is_ybr,
    )


def _rescaling(frame: Frame) -> tuple[float, float]:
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
