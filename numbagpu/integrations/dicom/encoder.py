"""The encoding plug-in that pydicom knows as "numbagpu". It is lossless in every syntax."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.uid import ExplicitVRBigEndian

from numbagpu.integrations.archives import coding
from numbagpu.integrations.dicom import plugin
from numbagpu.integrations.dicom.errors import DicomError
from numbagpu.integrations.dicom.frames import PixelFormat, integer_dtype
from numbagpu.integrations.dicom.syntaxes import HIGH_THROUGHPUT, HTJ2K
from numbagpu.integrations.dicom.writing import samples

ENCODER_DEPENDENCIES = dict.fromkeys(HIGH_THROUGHPUT, ("numbagpu",))  # pydicom looks for this name.

_LABELS = {1: ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR"), 3: ("RGB", "YBR_RCT", "YBR_FULL")}
_CHECKED_OPTION = "numbagpu_high_bytes_checked"


def is_available(syntax: str) -> bool:
    return syntax in HIGH_THROUGHPUT


def encode_frame(src: bytes, runner: Any) -> bytes:
    """pydicom leaves the header as it is, so the codestream has to agree with it."""
    stated = plugin.stated_format(runner)
    samples.check_samples(stated)
    samples.check_depth(stated)
    if stated.photometric not in _LABELS[stated.samples_per_pixel]:
        raise _beyond_pydicom(f"PhotometricInterpretation {stated.photometric}")
    if stated.photometric == "PALETTE COLOR" and runner.transfer_syntax == HTJ2K:
        raise DicomError("DICOM allows PALETTE COLOR only the lossless syntaxes; use HTJ2KLossless")
    if stated.samples_per_pixel > 1 and runner.planar_configuration:
        raise _beyond_pydicom("PlanarConfiguration 1")
    if stated.bits_allocated == 1:
        raise _beyond_pydicom("BitsAllocated 1")
    _check_byte_order(runner, stated)
    _check_high_bytes(runner, stated)
    pixels = np.frombuffer(src, integer_dtype(stated.bits_stored, stated.signed))
    pixels = samples.within_bits(pixels.reshape(stated.shape), stated.bits_stored)
    picture = samples.picture(pixels, stated, transforms=stated.photometric == "YBR_RCT")
    with plugin.device_of(runner) as device:
        (result,) = coding.code([picture], device)
    if isinstance(result, Exception):
        raise result
    return result


def _check_byte_order(runner: Any, stated: PixelFormat) -> None:
    """pydicom passes on a big-endian data set's bytes as if they were little-endian."""
    if (dataset := _dataset_of(runner)) is None:
        return
    syntax = getattr(dataset, "file_meta", {}).get("TransferSyntaxUID")
    has_words = stated.bits_allocated > 8 or dataset["PixelData"].VR == "OW"
    if syntax == ExplicitVRBigEndian and has_words:
        raise DicomError(
            "pydicom does not swap the bytes of a big-endian data set; pass "
            "arr=dataset.pixel_array, or use numbagpu.integrations.dicom.transcode on its file"
        )


def _dataset_of(runner: Any) -> Dataset | None:
    """The runner keeps only the bytes, so the data set is sought in the call that made it."""
    frame = inspect.currentframe() if runner.is_dataset else None
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith("pydicom."):
            for each in frame.f_locals.values():
                if isinstance(each, Dataset) and each.get("PixelData") is runner.src:
                    return each
    return None


def _check_high_bytes(runner: Any, stated: PixelFormat) -> None:
    """pydicom cuts them off each frame unseen, so this looks at all of its source, once."""
    is_cut = stated.bits_stored <= 8 < stated.bits_allocated and not runner.is_array
    if is_cut and not runner.get_option(_CHECKED_OPTION):
        whole = np.frombuffer(runner.src, stated.dtype, len(runner.src) // 2)
        samples.within_bits(whole, stated.bits_stored)
        runner.set_option(_CHECKED_OPTION, True)


def _beyond_pydicom(what: str) -> DicomError:
    return DicomError(
        f"{what} cannot be encoded through pydicom; save the file, and use "
        "numbagpu.integrations.dicom.transcode"
    )
