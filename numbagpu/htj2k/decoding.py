"""The public decoding functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from numbagpu.htj2k.options import Options, make_options, ordinal_of, region_table
from numbagpu.htj2k.pipeline.batch import Decoding, Engine, decode_one, start
from numbagpu.htj2k.pipeline.host_engine import HostEngine
from numbagpu.htj2k.pipeline.placement import Separate, Single, Stacked
from numbagpu.htj2k.sources import is_one_source, list_sources

__all__ = ["decode", "decode_batch", "decode_components", "decode_stack", "submit"]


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
    """Decodes one picture as a viewer would show it. It is complete and checked on return.

    Sub-sampled components are repeated, and the container's palette, channel order and sYCC are
    applied. Samples are never rescaled.

    Parameters
    ----------
    source : path, bytes-like object or binary file
        A raw codestream, or a JPH or JP2 file, of HTJ2K, classic JPEG 2000 or a mixture. An open
        file is read from its current position.
    region : tuple of int, optional
        ``(y0, x0, y1, x1)``, half-open, in the pixels of the reduced picture. Only what it needs of
        a large file is read; for many regions of one file, `open` is quicker.
    out : array, optional
        Receives the picture, at any strides. An error may leave it partly written.
    reduce : int, default 0
        Halves the size this many times, up to the stream's ``levels``.
    dtype : dtype_like, optional
        An integer or float type, to which the samples are cast with no rescaling. The default is
        that of `out`, or else the smallest that holds them.
    layout : {"HWC", "CHW"}, default "HWC"
        Whether the channels are the last axis of a picture or its first.
    device : str, default "gpu"
        "gpu", "cuda:N", or "cpu", which takes and gives NumPy arrays and needs no CUDA package.
    stream : stream, optional
        Where the GPU's work is queued.

    Returns
    -------
    Array or numpy.ndarray
        `out`, or else a new array. It is (H, W) for one channel, and otherwise as `layout` says.

    Raises
    ------
    DecodeError
        If a stream is damaged, cut short, over a limit, or needs a feature that is not supported.
    OSError
        If a path cannot be read.
    ValueError
        If `region`, `reduce` or `out` does not fit the picture.

    Examples
    --------
    >>> from imagecodecs import htj2k_encode
    >>> data = htj2k_encode(np.arange(64, dtype="uint8").reshape(8, 8))
    >>> ng.to_host(ng.htj2k.decode(data, region=(1, 0, 3, 2))).tolist()
    [[8, 9], [16, 17]]
    """
    options = make_options(reduce, dtype, layout, "raise")
    regions = None if region is None else region_table([region], 1)
    engine = _engine(device, out, stream)
    placement = Single() if out is None else Stacked(None, out, engine.described)
    return decode_one(engine, source, regions, options, placement)


def decode_components(
    source: Any, *, reduce: int = 0, device: str = "gpu", stream: Any = None
) -> list[Any]:
    """Decodes the codestream's planes, with nothing of the container applied.

    The colour transform and the level shift are undone. The planes are complete on return.

    Parameters
    ----------
    source : path, bytes-like object or binary file
        A raw codestream, or a JPH or JP2 file, of HTJ2K, classic JPEG 2000 or a mixture. An open
        file is read from its current position.
    reduce : int, default 0
        Halves the size this many times, up to the stream's ``levels``.
    device : str, default "gpu"
        "gpu", "cuda:N", or "cpu", which takes and gives NumPy arrays and needs no CUDA package.
    stream : stream, optional
        Where the GPU's work is queued.

    Returns
    -------
    list of Array or of numpy.ndarray
        A 2-D array for each component, at its own size and in the smallest dtype that holds it.

    Raises
    ------
    DecodeError
        If a stream is damaged, cut short, over a limit, or needs a feature that is not supported.
    OSError
        If a path cannot be read.
    ValueError
        If `reduce` exceeds the stream's levels.

    Examples
    --------
    >>> from imagecodecs import htj2k_encode
    >>> data = htj2k_encode(np.zeros((8, 16, 3), "uint8"))
    >>> [plane.shape for plane in ng.htj2k.decode_components(data)]
    [(8, 16), (8, 16), (8, 16)]
    """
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
    """Decodes pictures of any sizes and kinds together. They are complete and checked on return.

    Parameters
    ----------
    sources : iterable
        Paths, bytes-like objects, binary files or what `open` returns. HTJ2K and classic JPEG 2000
        may be in one batch.
    regions : sequence, optional
        For each source, ``(y0, x0, y1, x1)`` as in `decode`, or None for the whole picture.
    errors : {"raise", "return"}, default "raise"
        With "return", the exception of a bad image takes its place in the list.
    reduce : int, default 0
        Halves the size this many times, up to the stream's ``levels``.
    dtype : dtype_like, optional
        An integer or float type, to which the samples are cast with no rescaling. The default is
        the smallest that holds each picture's.
    layout : {"HWC", "CHW"}, default "HWC"
        Whether the channels are the last axis of a picture or its first.
    device : str, default "gpu"
        "gpu", "cuda:N", or "cpu", which takes and gives NumPy arrays and needs no CUDA package.
    stream : stream, optional
        Where the GPU's work is queued.

    Returns
    -------
    list
        What `decode` gives for each source. On the GPU small pictures share allocations, so one
        that is kept alone holds up to about 16 times its size.

    Raises
    ------
    DecodeError
        If a stream is damaged, cut short, over a limit, or needs a feature that is not supported.
    OSError
        If a path cannot be read.
    ValueError
        If a region or `reduce` does not fit its picture.

    Examples
    --------
    >>> from imagecodecs import htj2k_encode
    >>> data = htj2k_encode(np.arange(64, dtype="uint8").reshape(8, 8))
    >>> good, bad = ng.htj2k.decode_batch([data, data[:20]], errors="return")
    >>> good.shape, isinstance(bad, ng.htj2k.DecodeError)
    ((8, 8), True)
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
    """Decodes pictures that are all alike into one array. It is complete and checked on return.

    Parameters
    ----------
    sources : iterable
        Paths, bytes-like objects, binary files or what `open` returns. HTJ2K and classic JPEG 2000
        may be in one batch.
    regions : sequence, optional
        For each source, ``(y0, x0, y1, x1)`` as in `decode`, or None for the whole picture.
    out : array, optional
        Receives the stack, at any strides. An error may leave it partly written.
    reduce : int, default 0
        Halves the size this many times, up to the stream's ``levels``.
    dtype : dtype_like, optional
        An integer or float type, to which the samples are cast with no rescaling. The default is
        that of `out`, or else the smallest that holds them.
    layout : {"HWC", "CHW"}, default "HWC"
        Whether the channels are the last axis of a picture or its first.
    device : str, default "gpu"
        "gpu", "cuda:N", or "cpu", which takes and gives NumPy arrays and needs no CUDA package.
    stream : stream, optional
        Where the GPU's work is queued.

    Returns
    -------
    Array or numpy.ndarray
        `out`, or else a new array, with one picture at each index of its first axis.

    Raises
    ------
    DecodeError
        If a stream is damaged, cut short, over a limit, or needs a feature that is not supported.
    OSError
        If a path cannot be read.
    ValueError
        If there are no sources, the pictures differ, or an argument does not fit them.

    Examples
    --------
    >>> from imagecodecs import htj2k_encode
    >>> data = htj2k_encode(np.arange(64, dtype="uint8").reshape(8, 8))
    >>> ng.htj2k.decode_stack([data, data], reduce=1).shape
    (2, 4, 4)
    """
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
    """Parses and queues `decode_batch` or `decode_stack`, and leaves the wait for later.

    It waits for the device only if the batch's codestreams exceed a memory budget.

    Parameters
    ----------
    sources : iterable
        Paths, bytes-like objects, binary files or what `open` returns. HTJ2K and classic JPEG 2000
        may be in one batch.
    stack : bool, default False
        Whether the result is one array, rather than a list.
    regions : sequence, optional
        For each source, ``(y0, x0, y1, x1)`` as in `decode`, or None for the whole picture.
    out : array, optional
        Receives the stack, and needs ``stack=True``.
    errors : {"raise", "return"}, default "raise"
        With "return", the exception of a bad image takes its place in the list.
    reduce : int, default 0
        Halves the size this many times, up to the stream's ``levels``.
    dtype : dtype_like, optional
        An integer or float type, to which the samples are cast with no rescaling. The default is
        that of `out`, or else the smallest that holds them.
    layout : {"HWC", "CHW"}, default "HWC"
        Whether the channels are the last axis of a picture or its first.
    device : str, default "gpu"
        "gpu", "cuda:N", or "cpu", which takes and gives NumPy arrays and needs no CUDA package.
    stream : stream, optional
        Where the GPU's work is queued.

    Returns
    -------
    Decoding
        Its ``finish()`` returns the result, or raises the `DecodeError` of a bad stream.

    Raises
    ------
    OSError
        If a path cannot be read.
    ValueError
        If an argument does not fit the pictures, or a stack is asked to return errors.

    Examples
    --------
    >>> from imagecodecs import htj2k_encode
    >>> data = htj2k_encode(np.arange(64, dtype="uint8").reshape(8, 8))
    >>> pending = ng.htj2k.submit([data, data], stack=True)
    >>> pending.finish().shape
    (2, 8, 8)
    """
    options = make_options(reduce, dtype, layout, errors)
    if stack and not options.strict:
        raise ValueError("a stack has no place for an error; errors='return' needs stack=False")
    if out is not None and not stack:
        raise ValueError("out holds one array, so it needs stack=True")
    return _start(sources, stack, regions, out, options, device, stream, patient=False)


def _engine(device: str, out: Any, stream: Any) -> Engine:
    return HostEngine(out) if device == "cpu" else _device_engine()(ordinal_of(device), out, stream)


@functools.cache
def _device_engine() -> Callable[..., Engine]:
    """It imports numba.cuda, which takes longer than a whole warm start on the CPU."""
    from numbagpu.htj2k.pipeline.device_engine import DeviceEngine

    return DeviceEngine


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
    if is_one_source(sources):
        raise TypeError("sources must be a list of sources; for a single one, use decode")
    listed = list_sources(sources, partly=bool(options.reduce) or regions is not None)
    if stack and not listed:
        raise ValueError("need at least one image to stack")
    table = region_table(regions, len(listed))
    engine = _engine(device, out, stream)
    placement = Stacked(len(listed), out, engine.described) if stack else Separate()
    return start(engine, listed, table, options, placement, patient)
