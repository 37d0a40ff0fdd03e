"""Decodes frames into one array of their stored or rescaled values."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import math
import operator
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from numbagpu import htj2k
from numbagpu.arrays.creation import empty
from numbagpu.core.layout import DType
from numbagpu.integrations.dicom.errors import DicomError, check_size
from numbagpu.integrations.dicom.files.extents import Extent, coded_bytes, in_memory
from numbagpu.integrations.dicom.frames import Frame
from numbagpu.integrations.dicom.pixels import jpeg2000, uploads
from numbagpu.integrations.dicom.pixels.batches import Batch, Decoded
from numbagpu.integrations.dicom.syntaxes import JPEG_2000, uid_name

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

    def __init__(self, decoding: htj2k.Decoding | None, pixels: Any) -> None:
        self._decoding, self._pixels = decoding, pixels

    def finish(self) -> Any:
        """Waits for the decoder, and checks every block. Later calls give the same answer.

        Uploads and conversions may still be queued on their stream, like any other call's work.

        Returns
        -------
        Array or numpy.ndarray
            (frames, rows, columns), and then samples if there are several.

        Raises
        ------
        numbagpu.htj2k.DecodeError
            If a codestream is damaged.
        """
        if self._decoding is not None:
            self._decoding.finish()
        return self._pixels


def submit(
    frames: Iterable[Frame],
    *,
    rescale: bool = False,
    reduce: int = 0,
    device: str = "gpu",
    stream: Any = None,
) -> Decoding:
    """Queues the decoding of frames into one array, and does not wait for the GPU.

    Frames that need one of pydicom's plug-ins are decoded on the host before it returns.

    Parameters
    ----------
    frames : iterable of Frame
        Frames of one shape, from any series and syntax, in the order that the result is to have.
    rescale : bool, default False
        Applies each frame's own slope and intercept in float64, and gives float32.
    reduce : int, default 0
        Halves the rows and the columns this many times. Every frame must be JPEG 2000.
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
        If the shapes differ, a header disagrees with its codestream, a frame cannot be rescaled or
        reduced, or a plug-in is missing or fails.
    numbagpu.htj2k.DecodeError
        If a JPEG 2000 codestream's headers are damaged, or the result is over a limit.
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
    listed = list(map(_steady, frames))
    if not listed:
        raise ValueError("need at least one frame to decode")
    extents = [in_memory(frame.name, frame.codestream) for frame in listed]
    return decode(listed, extents, rescale, reduce, device, stream)


def _steady(frame: Frame) -> Frame:
    """An iterator may fill the same buffer again before this frame has been decoded."""
    if not isinstance(frame, Frame):
        raise TypeError(
            f"frames must be one flat list of what read_frames gives, but it holds a "
            f"{type(frame).__name__}"
        )
    if isinstance(frame.codestream, bytes):
        return frame
    return dataclasses.replace(frame, codestream=bytes(memoryview(frame.codestream)))


def decode(
    frames: Sequence[Frame],
    extents: Sequence[Extent],
    rescale: bool,
    reduce: int,
    device: str,
    stream: Any,
) -> Decoding:
    """As ``submit``, but the frames' bytes are in ``extents``, and perhaps still in their files."""
    if operator.index(reduce) < 0:
        raise ValueError(f"reduce cannot be negative, got {reduce}")
    routes = _routes(frames, extents, rescale, reduce)
    lines = list(map(_rescaling, frames)) if rescale else None
    parts = []
    for dtype, indices in routes.items():
        batch = Batch(
            [frames[k] for k in indices],
            [extents[k] for k in indices],
            lines and [lines[k] for k in indices],
            device,
            stream,
        )
        parts.append(jpeg2000.decode(batch, reduce) if dtype is None else uploads.load(batch))
    for doubt in (doubt for part in parts for doubt in part.doubts[:1]):
        warnings.warn(doubt, stacklevel=3)
    decoding = next((part.decoding for part in parts if part.decoding), None)
    return Decoding(decoding, _joined(parts, list(routes.values())))


def _routes(
    frames: Sequence[Frame], extents: Sequence[Extent], rescale: bool, reduce: int
) -> dict[str | None, list[int]]:
    """The numbers of the JPEG 2000 frames under None, and of the others under their dtypes.

    It checks their shapes and sizes, before anything is allocated.
    """
    kinds = collections.defaultdict(list)
    for index, frame in enumerate(frames):
        kinds[frame.format, frame.transfer_syntax].append(index)
    routes: dict[str | None, list[int]] = collections.defaultdict(list)
    first, itemsize = frames[0], 4 if rescale else 1
    samples = math.prod(first.format.shape) >> min(2 * reduce, 64)
    for (stated, syntax), indices in kinds.items():
        name = frames[indices[0]].name
        if stated.shape != first.format.shape:
            raise DicomError(
                f"{name} has the shape {stated.shape}, but {first.name} has "
                f"{first.format.shape}; pass only files of one size"
            )
        if reduce and syntax not in JPEG_2000:
            raise DicomError(
                f"{name} has the transfer syntax '{uid_name(syntax)}', but reduce needs JPEG 2000; "
                "read it whole, and slice the result"
            )
        itemsize = max(itemsize, stated.dtype.itemsize)
        routes[None if syntax in JPEG_2000 else stated.dtype.name] += indices
    shortest = min(range(len(frames)), key=lambda k: extents[k].stop - extents[k].start)
    check_size(frames[shortest].name, samples * itemsize, coded_bytes([extents[shortest]]))
    subject = f"{first.name} and {len(frames) - 1} more"
    check_size(subject, len(frames) * samples * itemsize, coded_bytes(extents), whole_call=True)
    return {route: sorted(indices) for route, indices in routes.items()}


def _joined(parts: list[Decoded], places: list[list[int]]) -> Any:
    if any(part.pixels is None for part in parts):  # Then ``finish`` raises.
        return None
    first = parts[0].pixels
    if len(parts) == 1:
        return first
    shape = (sum(map(len, places)), *first.shape[1:])
    dtype = _common([part.pixels.dtype for part in parts])
    is_host = isinstance(first, np.ndarray)
    whole: Any = np.empty(shape, dtype) if is_host else empty(shape, dtype, stream=first._stream)
    for part, indices in zip(parts, places, strict=True):
        # Run by run, since uploading an index would wait for the stream.
        breaks = np.flatnonzero(np.diff(indices, prepend=-2, append=-2) != 1).tolist()
        for start, stop in itertools.pairwise(breaks):
            whole[indices[start] : indices[stop - 1] + 1] = part.pixels[start:stop]
    return whole


def _common(dtypes: list[DType]) -> DType:
    common: DType = np.result_type(*dtypes)
    if common.kind == "f" and any(each.kind != "f" and each.itemsize == 8 for each in dtypes):
        listed = " and ".join(sorted({each.name for each in dtypes}))
        raise DicomError(f"no dtype holds frames of {listed}; decode them apart, or rescale them")
    return common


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
