"""Decoding of High-Throughput and classic JPEG 2000, on the GPU or on the host."""

import importlib
from typing import TYPE_CHECKING, Any

from numbagpu.core import publishing as _publishing
from numbagpu.htj2k.decoding import decode, decode_batch, decode_components, decode_stack, submit
from numbagpu.htj2k.errors import DecodeError, UnsupportedError
from numbagpu.htj2k.image import Image, open
from numbagpu.htj2k.info import Info, info
from numbagpu.htj2k.jobs import JOB_DTYPE
from numbagpu.htj2k.limits import Limits, limits, set_limits
from numbagpu.htj2k.pipeline.batch import BatchStatistics, Decoding
from numbagpu.htj2k.pipeline.threads import set_threads

if TYPE_CHECKING:
    from numbagpu.htj2k.cleanup_pass import CleanupStatistics, Dispatch, cleanup, finish_all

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
    "finish_all",
    "info",
    "limits",
    "open",
    "set_limits",
    "set_threads",
    "submit",
]


def _load(name: str) -> Any:
    """The cleanup pass loads on first use, so that decoding on the CPU imports no numba.cuda."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.cleanup_pass"), name)
    _publishing.publish(globals())
    return value


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.
    __getattr__ = _load


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_publishing.publish(globals())
