"""Decoding of High-Throughput and classic JPEG 2000, and HTJ2K encoding, on the GPU or the host."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from numbagpu.core import publishing as _publishing
from numbagpu.htj2k.decoding import decode, decode_batch, decode_components, decode_stack, submit
from numbagpu.htj2k.errors import DecodeError, UnsupportedError
from numbagpu.htj2k.image import Image, open
from numbagpu.htj2k.info import Component, Info, info
from numbagpu.htj2k.jobs import JOB_DTYPE
from numbagpu.htj2k.limits import Limits, limits, set_limits
from numbagpu.htj2k.pipeline.batch import BatchStatistics, Decoding
from numbagpu.htj2k.pipeline.threads import set_threads

if TYPE_CHECKING:
    from numbagpu.htj2k.cleanup_pass import CleanupStatistics, Dispatch, cleanup, finish_all
    from numbagpu.htj2k.encoding import encode, encode_batch, transcode, transcode_batch

__all__ = [
    "JOB_DTYPE",
    "BatchStatistics",
    "CleanupStatistics",
    "DecodeError",
    "Decoding",
    "Dispatch",
    "Image",
    "Info",
    "Limits",
    "UnsupportedError",
    "cleanup",
    "decode",
    "decode_batch",
    "decode_components",
    "decode_stack",
    "encode",
    "encode_batch",
    "finish_all",
    "info",
    "limits",
    "open",
    "set_limits",
    "set_threads",
    "submit",
    "transcode",
    "transcode_batch",
]
_ENCODING = ("encode", "encode_batch", "transcode", "transcode_batch")


def _load(name: str) -> Any:
    """The encoder loads on first use. So does the cleanup pass, which imports numba.cuda."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "encoding" if name in _ENCODING else "cleanup_pass"
    module = importlib.import_module(f"{__name__}.{home}")
    globals().update({each: getattr(module, each) for each in __all__ if each in module.__all__})
    _publishing.publish(globals())  # With the classes that its functions return.
    return globals()[name]


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.
    __getattr__ = _load


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_publishing.publish(globals(), Component)
# Pickles of format 1 look for the two classes of statistics there.
sys.modules[f"{__name__}.batch"] = sys.modules[f"{__name__}.cleanup"] = sys.modules[__name__]
