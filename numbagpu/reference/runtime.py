"""Streams and facts about the device, for a host on which every call finishes before it returns."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from numbagpu.core.layout import DTYPES, MAX_RANK
from numbagpu.reference import recording
from numbagpu.reference.checks import HostArray
from numbagpu.reference.creation import empty

__all__ = [
    "DeviceInfo",
    "device_info",
    "enable_nvtx",
    "is_available",
    "stream",
    "synchronize",
    "workspace",
]


def is_available() -> bool:
    """True, since the reference runs anywhere. Its twin looks for a GPU.

    See Also
    --------
    numbagpu.is_available

    Examples
    --------
    >>> ng.reference.is_available()
    True
    """
    return True


@contextlib.contextmanager
def stream(stream: Any) -> Iterator[Any]:
    """A ``with`` block that changes nothing, unless a graph is capturing that stream.

    See Also
    --------
    numbagpu.stream

    Examples
    --------
    >>> with ng.reference.stream(None):
    ...     print(ng.reference.zeros(2))
    [0. 0.]
    """
    with recording.setting("tape", recording.tape_for(stream)):
        yield stream


def synchronize(stream: Any = None) -> None:
    """Returns at once, since no work is ever pending.

    See Also
    --------
    numbagpu.synchronize

    Examples
    --------
    >>> x = ng.reference.zeros(2)
    >>> ng.reference.synchronize()
    """
    recording.refuse("a wait", stream)


@dataclasses.dataclass(frozen=True)
class DeviceInfo:
    """What `device_info` reports: one multiprocessor, with what every card allows a kernel.

    Attributes
    ----------
    name, ordinal, compute_capability, multiprocessors, total_memory, l2_bytes
        As on the device.
    shared_memory_per_block, shared_memory_per_multiprocessor, has_clusters, has_tma, has_dpx
        As on the device.
    driver_version
        As on the device.

    See Also
    --------
    numbagpu.DeviceInfo

    Examples
    --------
    >>> ng.reference.device_info().has_clusters
    False
    """

    name: str = "NumPy on the host"
    ordinal: int = 0
    compute_capability: tuple[int, int] = (0, 0)
    multiprocessors: int = 1
    total_memory: int = 0
    l2_bytes: int = 0
    shared_memory_per_block: int = 48 << 10
    shared_memory_per_multiprocessor: int = 48 << 10
    has_clusters: bool = False
    has_tma: bool = False
    has_dpx: bool = False
    driver_version: str = "0.0"


def device_info() -> DeviceInfo:
    """Describes the host as a device with no memory and no optional feature.

    See Also
    --------
    numbagpu.device_info

    Examples
    --------
    >>> ng.reference.device_info().name
    'NumPy on the host'
    """
    return DeviceInfo()


def enable_nvtx() -> None:
    """Does nothing, since there is no device to profile.

    See Also
    --------
    numbagpu.enable_nvtx

    Examples
    --------
    >>> ng.reference.enable_nvtx()
    """


def workspace(nbytes: int, *, stream: Any = None) -> HostArray:
    """An array of bytes with arbitrary contents, aligned to 256.

    See Also
    --------
    numbagpu.workspace

    Examples
    --------
    >>> ng.reference.workspace(3).shape
    (3,)
    """
    if operator.index(nbytes) < 0:
        raise ValueError(f"a workspace cannot have {nbytes} bytes; pass 0 or more")
    room = empty(nbytes + 255, np.uint8)
    return room[-room.ctypes.data % 256 :][:nbytes]


class __array_namespace_info__:
    """What the namespace supports, under the names that the Array API gives."""

    def capabilities(self) -> dict[str, Any]:
        """Its optional features."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        """The host, as NumPy names it."""
        return "cpu"

    def devices(self) -> list[str]:
        """Only the host."""
        return ["cpu"]

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        """NumPy's."""
        kinds = {
            "real floating": "f8",
            "complex floating": "c16",
            "integral": "i8",
            "indexing": "i8",
        }
        return {kind: np.dtype(code) for kind, code in kinds.items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        """The standard's dtypes of a kind, by name. The standard has no float16."""
        standard = [dtype for dtype in DTYPES if dtype.name != "float16"]
        return {dtype.name: dtype for dtype in standard if kind is None or np.isdtype(dtype, kind)}
