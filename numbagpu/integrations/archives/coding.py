"""Turns pictures and classic streams into HTJ2K, and decodes each result again to check it."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbagpu import htj2k
from numbagpu.arrays.transfer.download import to_host
from numbagpu.arrays.transfer.upload import to_device
from numbagpu.htj2k.options import ordinal_of

# A coefficient is off by less than a step, and the inverse colour transform can double that.
_MOST_RMS_STEPS = 2.5
_PLACE_IN_BATCH = re.compile(r"^image \d+: ")


class Settings(NamedTuple):
    """Options of ``htj2k.encode``."""

    bits: int | None = None
    levels: int = 5
    colour_transform: bool | None = None
    step: float | None = None
    container: str | None = None


class Picture(NamedTuple):
    """Pixels on the host, to be encoded."""

    pixels: NDArray[Any]
    settings: Settings

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes


class Stream(NamedTuple):
    """JPEG 2000 to be transcoded, or if ``is_final`` only checked. ``nbytes`` is when decoded."""

    data: bytes
    nbytes: int
    is_final: bool = False


def stream_on(device: str, stream: Any = None) -> Any:
    """The stream that ``htj2k`` would choose, or None for the CPU. It raises if there is no GPU."""
    if device == "cpu":
        return None
    ordinal = ordinal_of(device)
    from numbagpu.htj2k.pipeline import device_engine  # It imports numba.cuda.

    device_engine.require_device()
    return device_engine.stream_for(ordinal, None, stream)


def code(items: Sequence[Picture | Stream], device: str) -> list[bytes | Exception]:
    """For each item, HTJ2K that has been checked, or what was wrong."""
    groups: dict[Any, list[int]] = collections.defaultdict(list)
    for index, item in enumerate(items):
        if isinstance(item, Picture):
            groups[_encode, (item.settings, item.pixels.dtype)].append(index)
        else:
            groups[_transcode, item.is_final].append(index)
    results: dict[int, bytes | Exception] = {}
    for (function, _), indices in groups.items():
        coded = _isolating(function, [items[k] for k in indices], device)
        results.update(zip(indices, coded, strict=True))
    return [results[k] for k in range(len(items))]


def _isolating(
    function: Callable[[Any, str], list[bytes]], items: list[Any], device: str
) -> list[bytes | Exception]:
    """Halves a batch that fails, until it fits in memory or the bad item is alone."""
    try:
        return [*function(items, device)]
    except (ValueError, MemoryError) as error:
        if len(items) == 1:
            kind = MemoryError if isinstance(error, MemoryError) else ValueError
            return [kind(_PLACE_IN_BATCH.sub("", str(error)))]
    half = len(items) // 2
    return _isolating(function, items[:half], device) + _isolating(function, items[half:], device)


def _encode(pictures: list[Picture], device: str) -> list[bytes]:
    settings, stream = pictures[0].settings, stream_on(device)
    originals = [picture.pixels for picture in pictures]
    images = originals if stream is None else [to_device(x, stream=stream) for x in originals]
    results = htj2k.encode_batch(images, device=device, **settings._asdict())
    _check(results, originals, device, settings.step)
    return results


def _transcode(streams: list[Stream], device: str) -> list[bytes]:
    sources = [stream.data for stream in streams]
    if streams[0].is_final:
        htj2k.decode_batch(sources, device=device)
        return sources
    originals = _decoded(sources, device)
    results = htj2k.transcode_batch(sources, device=device)
    _check(results, originals, device, None)
    return results


def _decoded(sources: list[bytes], device: str) -> list[NDArray[Any]]:
    images = htj2k.decode_batch(sources, device=device)
    return images if device == "cpu" else list(map(to_host, images))


def _check(
    results: list[bytes], originals: list[NDArray[Any]], device: str, step: float | None
) -> None:
    try:
        pairs = zip(_decoded(results, device), originals, strict=True)
    except htj2k.DecodeError as error:
        raise _unfaithful(f"cannot be decoded ({_PLACE_IN_BATCH.sub('', str(error))})") from error
    if not all(_agree(decoded, original, step) for decoded, original in pairs):
        raise _unfaithful("does not decode to the source's samples")


def _agree(decoded: NDArray[Any], original: NDArray[Any], step: float | None) -> bool:
    if step is None or decoded.shape != original.shape:
        return np.array_equal(decoded, original)
    squares = np.square(np.subtract(decoded, original, dtype=np.float32))
    return bool(np.sqrt(squares.mean()) <= _MOST_RMS_STEPS * step + 1)


def _unfaithful(fault: str) -> ValueError:
    return ValueError(f"the result {fault}, so it was discarded; keep the source, and report this")
