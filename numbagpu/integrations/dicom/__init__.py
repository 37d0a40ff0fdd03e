"""DICOM: a series as one volume, batches of frames, transcoding to HTJ2K, and pydicom plug-ins.

Importing this registers the plug-ins. It does not touch the GPU.
"""

import sys

try:
    import pydicom.pixels  # noqa: F401  New in pydicom 3.
except ImportError as error:
    raise ImportError(
        "numbagpu.integrations.dicom needs pydicom 3 or later, the 'dicom' extra; "
        'install it with: pip install "pydicom>=3"',
        name="pydicom",
    ) from error

from numbagpu import profiling
from numbagpu.core import publishing as _publishing
from numbagpu.integrations.archives.outcomes import Outcome
from numbagpu.integrations.dicom.decoding import Decoding, submit
from numbagpu.integrations.dicom.errors import DicomError, NotAnImageError
from numbagpu.integrations.dicom.frames import Frame, PixelFormat
from numbagpu.integrations.dicom.plugin import register
from numbagpu.integrations.dicom.reading import read_frames
from numbagpu.integrations.dicom.scanning import SeriesFiles, scan
from numbagpu.integrations.dicom.series import Series, read_series
from numbagpu.integrations.dicom.transcoding import transcode

__all__ = [
    "Decoding",
    "DicomError",
    "Frame",
    "NotAnImageError",
    "Outcome",
    "PixelFormat",
    "Series",
    "SeriesFiles",
    "read_frames",
    "read_series",
    "register",
    "scan",
    "submit",
    "transcode",
]

register()
profiling.cover(
    (sys.modules[__name__], name, f"dicom.{name}")
    for name in ("read_frames", "read_series", "scan", "submit", "transcode")
)

_publishing.publish(globals())
