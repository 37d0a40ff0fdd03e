"""High-Throughput JPEG 2000 decoding, on the GPU or on the host."""

from numbagpu.htj2k.cleanup import CleanupStatistics, Dispatch, cleanup, finish_all
from numbagpu.htj2k.decoding import decode, decode_batch, decode_components, decode_stack, submit
from numbagpu.htj2k.errors import DecodeError, UnsupportedError
from numbagpu.htj2k.info import Info, info
from numbagpu.htj2k.jobs import JOB_DTYPE
from numbagpu.htj2k.limits import Limits, limits, set_limits
from numbagpu.htj2k.pipeline.batch import BatchStatistics, Decoding
from numbagpu.htj2k.pipeline.threads import set_threads

__all__ = [
    "JOB_DTYPE",
    "BatchStatistics",
    "CleanupStatistics",
    "DecodeError",
    "Decoding",
    "Dispatch",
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
    "set_limits",
    "set_threads",
    "submit",
]
