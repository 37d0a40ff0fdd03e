"""The public decoding functions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from numbagpu.htj2k.options import Options, make_options, ordinal_of, region_table
from numbagpu.htj2k.pipeline.batch import Decoding, Engine, decode_one, start
from numbagpu.htj2k.pipeline.device_engine import DeviceEngine
from numbagpu.htj2k.pipeline.host_engine import HostEngine
from numbagpu.htj2k.pipeline.loading import is_path
from numbagpu.htj2k.pipeline.placement import Separate, Single, Stacked


def decode(
    source: Any,
    *,
    region: Any = None,
    out: Any = None,
    reduce: int = 0,
    dtype: Any = None,
    layout: str = "HWC",
    device: str = "gpu",
    stream: Any = None,
) -> Any:
    """The picture as a viewer would show it, complete and checked on return.

    ``source`` is a path, a bytes-like object or a binary file. The result is (H, W) if it has one
    channel, and otherwise (H, W, C), or (C, H, W) with ``layout="CHW"``. ``reduce`` halves the size
    that many times. ``region`` is (y0, x0, y1, x1), half-open, in the reduced image. ``dtype`` is a
    cast with no rescaling; the default is the smallest that holds the samples, or else that of
    ``out``. ``device`` is "gpu", "cuda:N", or "cpu", which takes and gives NumPy arrays.
    """
    options = make_options(reduce, dtype, layout, "raise")
    regions = None if region is None else region_table([region], 1)
    engine = _engine(device, out, stream)
    placement = Single() if out is None else Stacked(None, out, engine.described)
    return decode_one(engine, source, regions, options, placement)


def decode_components(
    source: Any, *, reduce: int = 0, device: str = "gpu", stream: Any = None
) -> list[Any]:
    """The codestream's planes, each at its own size, with nothing of the container applied."""
    options = make_options(reduce, None, "HWC", "raise", raw=True)
    planes: list[Any] = decode_one(_engine(device, None, stream), source, None, options, Separate())
    return planes


def decode_batch(
    sources: Iterable[Any],
    *,
    regions: Any = None,
    errors: str = "raise",
    reduce: int = 0,
    dtype: Any = None,
    layout: str = "HWC",
    device: str = "gpu",
    stream: Any = None,
) -> list[Any]:
    """As ``decode``, for images of any sizes and kinds. ``regions`` has a region or None for each.

    With ``errors="return"``, the exception of a bad image takes its place in the list. On the GPU
    small images share allocations of up to 32 MiB, so copy one that is to outlive the others.
    """
    options = make_options(reduce, dtype, layout, errors)
    images: list[Any] = _start(sources, False, regions, None, options, device, stream).finish()
    return images


def decode_stack(
    sources: Iterable[Any],
    *,
    regions: Any = None,
    out: Any = None,
    reduce: int = 0,
    dtype: Any = None,
    layout: str = "HWC",
    device: str = "gpu",
    stream: Any = None,
) -> Any:
    """As ``decode_batch``, into one array of (N, ...). The results must all be alike."""
    options = make_options(reduce, dtype, layout, "raise")
    return _start(sources, True, regions, out, options, device, stream).finish()


def submit(
    sources: Iterable[Any],
    *,
    stack: bool = False,
    regions: Any = None,
    out: Any = None,
    errors: str = "raise",
    reduce: int = 0,
    dtype: Any = None,
    layout: str = "HWC",
    device: str = "gpu",
    stream: Any = None,
) -> Decoding:
    """Queues ``decode_batch``, or ``decode_stack``; ``finish()`` checks and returns the result.

    Bad arguments and unreadable files are raised here, and bad streams by ``finish``. It waits for
    the device only if the batch's codestreams exceed a memory budget.
    """
    options = make_options(reduce, dtype, layout, errors)
    if stack and not options.strict:
        raise ValueError("a stack has no place for an error; errors='return' needs stack=False")
    if out is not None and not stack:
        raise ValueError("out holds one array, so it needs stack=True")
    return _start(sources, stack, regions, out, options, device, stream, patient=False)


def _engine(device: str, out: Any, stream: Any) -> Engine:
    return HostEngine(out) if device == "cpu" else DeviceEngine(ordinal_of(device), out, stream)


def _start(
    sources: Iterable[Any],
    stack: bool,
    regions: Any,
    out: Any,
    options: Options,
    device: str,
    stream: Any,
    patient: bool = True,
) -> Decoding:
    single = isinstance(sources, bytes | bytearray | memoryview) or hasattr(sources, "read")
    if single or is_path(sources):
        raise TypeError("sources must be a list of sources; for a single one, use decode")
    listed = list(sources)
    if stack and not listed:
        raise ValueError("need at least one image to stack")
    table = region_table(regions, len(listed))
    engine = _engine(device, out, stream)
    placement = Stacked(len(listed), out, engine.described) if stack else Separate()
    return start(engine, listed, table, options, placement, patient)
