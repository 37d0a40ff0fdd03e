"""Records a loss that only the former transfer syntax told of (PS3.3 C.7.6.1.1.5)."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numbagpu.integrations.dicom import syntaxes
from numbagpu.integrations.dicom.frames import Frame
from numbagpu.integrations.dicom.pixels import host
from numbagpu.integrations.dicom.writing.elements import DataSet

JPEG, JPEG_LS, JPEG_2000 = "ISO_10918_1", "ISO_14495_1", "ISO_15444_1"
_METHOD, _RATIO = "LossyImageCompressionMethod", "LossyImageCompressionRatio"


def lossy_method(frames: Sequence[Frame]) -> str | None:
    """For frames that are not JPEG 2000."""
    syntax = frames[0].transfer_syntax
    if syntax in syntaxes.JPEG_LS and any(host.is_near_lossless(f.codestream) for f in frames):
        return JPEG_LS
    return JPEG if syntax in syntaxes.LOSSY_JPEG else None


def record(data_set: DataSet, method: str, frames: Sequence[Frame]) -> None:
    """What is there already stays. The SOP Instance UID does too, since nothing more is lost."""
    data_set.put("LossyImageCompression", "01")
    methods, ratios = data_set.text(_METHOD), data_set.text(_RATIO)
    if "\\" in methods + ratios:  # The two lists must match, and we know only the last step.
        return
    stated = frames[0].format
    decoded = len(frames) * math.prod(stated.shape) * stated.dtype.itemsize
    if not methods:
        data_set.put(_METHOD, method)
    if not ratios:
        data_set.put(_RATIO, f"{decoded / sum(len(frame.codestream) for frame in frames):.4g}")
