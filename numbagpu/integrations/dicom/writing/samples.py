"""A frame's samples as they are stored, and what HTJ2K in DICOM can hold of them (PS3.5 8.2.14)."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbagpu.arrays.transfer.download import to_host
from numbagpu.integrations.archives.coding import Picture, Settings
from numbagpu.integrations.dicom import syntaxes
from numbagpu.integrations.dicom.decoding import submit
from numbagpu.integrations.dicom.errors import DicomError
from numbagpu.integrations.dicom.frames import FULL_YBR, Frame, PixelFormat
from numbagpu.integrations.dicom.pixels import host, jpeg2000

KEEP = "keep the file as it is"
_USUAL_LEVELS = 5
_MOST_BASE_SIDE = 64


def levels_for(stated: PixelFormat) -> int:
    """The fewest that leave the lowest resolution as small as the RPCL transfer syntax demands."""
    return ((max(stated.rows, stated.columns) - 1) // _MOST_BASE_SIDE).bit_length()


def check_samples(stated: PixelFormat) -> None:
    if stated.is_float:
        raise DicomError(f"its pixels are floating-point, which DICOM cannot compress; {KEEP}")
    if stated.samples_per_pixel not in (1, 3):
        raise DicomError(
            f"it has {stated.samples_per_pixel} samples a pixel, but DICOM allows HTJ2K only one "
            f"or three; {KEEP}"
        )
    if stated.samples_per_pixel == 3 and stated.signed:
        raise DicomError(f"its colours are signed, which DICOM does not allow HTJ2K; {KEEP}")


def check_depth(stated: PixelFormat) -> None:
    if stated.bits_allocated not in (1, 8, 16):
        raise DicomError(
            f"BitsAllocated is {stated.bits_allocated}, but only 1, 8 and 16 are encoded; {KEEP}"
        )


def colours(label: str) -> str:
    """RGB or YBR_FULL, for three full-sized components that have this label and no transform."""
    if label not in ("RGB", *FULL_YBR):
        raise DicomError(
            f"its colours are labelled {label!r} with no colour transform, but DICOM allows such "
            "HTJ2K only RGB and YBR_FULL; correct PhotometricInterpretation if it is wrong"
        )
    return "RGB" if label == "RGB" else "YBR_FULL"


def jpeg_2000_colours(stated: PixelFormat, coded: jpeg2000.Coded) -> str:
    """What the samples are once decoded. As in reading, the codestream outranks the header."""
    if stated.samples_per_pixel != 3:
        return stated.photometric
    if coded.is_rgb:
        return "RGB"
    return "YBR_FULL" if stated.photometric == "YBR_ICT" else colours(stated.photometric)


def depth(frame: Frame) -> int:
    """The bits that a sample has in the file. A decoder fills any higher ones with its sign."""
    if frame.transfer_syntax in syntaxes.JPEG_2000:
        return next(jpeg2000.summaries([frame.codestream], [frame])).bits
    if frame.transfer_syntax in syntaxes.JPEG | syntaxes.JPEG_LS:
        return host.precision(frame.codestream)
    return frame.format.bits_allocated


def stored(frame: Frame, device: str) -> tuple[NDArray[Any], str]:
    """With all their bits and no conversion of colours, and their photometric interpretation."""
    stated = frame.format
    if frame.transfer_syntax in syntaxes.JPEG_2000:
        (coded,) = jpeg2000.summaries([frame.codestream], [frame])
        unlabelled = dataclasses.replace(frame, format=stated._replace(photometric=""))
        device = "cpu" if coded.is_lossy else device  # Devices round the 9/7 differently.
        pixels = submit([unlabelled], device=device).finish()
        return (pixels if device == "cpu" else to_host(pixels))[0], jpeg_2000_colours(stated, coded)
    host.check_length(frame, len(frame.codestream))
    pixels, found = host.decode_raw(frame)
    if stated.samples_per_pixel != 3:
        return pixels, stated.photometric
    if (label := colours(host.photometric(frame))) != colours(found):
        raise DicomError(
            f"PhotometricInterpretation is {stated.photometric}, but its JPEG markers say {found}, "
            f"and readers differ on which to believe; correct whichever is wrong, or {KEEP}"
        )
    return pixels, label


def within_bits(pixels: NDArray[Any], bits: int, overlay_mask: int = 0) -> NDArray[Any]:
    """Cut to so many bits, and sign-extended. It refuses if that would lose anything."""
    if not (spare := 8 * pixels.itemsize - bits):
        return pixels
    cut: NDArray[Any] = pixels << spare >> spare
    if np.array_equal(cut, pixels):
        return cut
    unsigned = np.dtype(f"u{pixels.itemsize}")
    high = unsigned.type(np.iinfo(unsigned).max >> bits << bits & ~overlay_mask)
    found = pixels.view(unsigned) & high
    # Some writers extend the sign, and others leave zeros.
    if found.any() and not np.array_equal(found, cut.view(unsigned) & high):
        raise DicomError(
            f"its samples, from {pixels.min()} to {pixels.max()}, use bits beyond the {bits} of "
            f"BitsStored, which HTJ2K would lose; correct BitsStored, or {KEEP}"
        )
    return cut


def picture(pixels: NDArray[Any], stated: PixelFormat, *, transforms: bool) -> Picture:
    levels = max(_USUAL_LEVELS, levels_for(stated))
    return Picture(pixels, Settings(stated.bits_stored, levels, colour_transform=transforms))
