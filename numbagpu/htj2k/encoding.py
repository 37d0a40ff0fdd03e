"""The public encoding and transcoding functions."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from numbagpu.htj2k.encoder.codestream.parameters import make_settings
from numbagpu.htj2k.encoder.engines import Engine
from numbagpu.htj2k.encoder.from_pixels import encode_images
from numbagpu.htj2k.encoder.from_streams import transcode_sources
from numbagpu.htj2k.encoder.host_engine import HostEngine
from numbagpu.htj2k.options import make_options, ordinal_of
from numbagpu.htj2k.pipeline.batch import named
from numbagpu.htj2k.sources import is_one_source, list_sources

__all__ = ["encode", "encode_batch", "transcode", "transcode_batch"]


def encode(
    pixels: Any,
    *,
    step: float | None = None,
    bits: int | None = None,
    levels: int = 5,
    tile: tuple[int, int] | None = None,
    block: tuple[int, int] = (64, 64),
    layout: str = "HWC",
    container: str | None = None,
    colour_transform: bool | None = None,
    device: str = "gpu",
    stream: Any = None,
) -> bytes:
    """Encodes one picture as HTJ2K. It waits for the device.

    The stream has one layer in RPCL order, with TLM and PLT markers. A lossless one has the same
    bytes on the GPU and on the CPU.

    Parameters
    ----------
    pixels : array
        (H, W), or with channels as `layout` says, at any strides. It is uint8, int8, uint16, int16
        or bool: a CUDA array, or with ``device="cpu"`` a NumPy array.
    step : float, optional
        The quantiser's base step for lossy coding, in the units of the samples. None is lossless.
    bits : int, optional
        The depth of a sample, from 1 to that of the dtype, which is the default.
    levels : int, default 5
        The levels of the wavelet, from 0 to 32. A decoder can halve the size this many times.
    tile : tuple of int, optional
        The height and width of the tiles. The default is one tile.
    block : tuple of int, default (64, 64)
        The height and width of the code-blocks: powers of two from 4, with at most 4096 samples.
    layout : {"HWC", "CHW"}, default "HWC"
        Whether the channels are the last axis of a picture or its first.
    container : {None, "jph"}, default None
        None gives a raw codestream, and "jph" a JPH file.
    colour_transform : bool, optional
        Whether the first three channels are coded as luma and chroma, which suits RGB. By default
        they are if there are three or four, and they are unsigned. Decoding undoes it.
    device : str, default "gpu"
        "gpu", "cuda:N", or "cpu", which takes NumPy arrays and needs no CUDA package.
    stream : stream, optional
        Where the GPU's work is queued.

    Returns
    -------
    bytes
        The codestream or the file.

    Raises
    ------
    TypeError
        If the pixels are floats, are wider than 16 bits, or are not where `device` says.
    ValueError
        If a sample is beyond `bits`, the format cannot signal `step`, or an option is out of range.

    Examples
    --------
    >>> pixels = ng.to_device(np.arange(64, dtype="uint16").reshape(8, 8))
    >>> data = ng.htj2k.encode(pixels, bits=12)
    >>> ng.htj2k.decode(data, device="cpu")[1].tolist()
    [8, 9, 10, 11, 12, 13, 14, 15]
    """
    settings = make_settings(step, bits, levels, tile, block, layout, container, colour_transform)
    engine = _engine([pixels], device, stream)
    return encode_images(engine, settings, is_stack=False, is_batch=False)[0]


def encode_batch(
    images: Any,
    *,
    step: float | None = None,
    bits: int | None = None,
    levels: int = 5,
    tile: tuple[int, int] | None = None,
    block: tuple[int, int] = (64, 64),
    layout: str = "HWC",
    container: str | None = None,
    colour_transform: bool | None = None,
    device: str = "gpu",
    stream: Any = None,
) -> list[bytes]:
    """Encodes many pictures together, each as `encode` would. It waits for the device.

    Parameters
    ----------
    images : array or iterable of arrays
        One array with a picture at each index of its first axis, or pictures that may differ in
        size, channels and dtype. All are read after the last has been yielded, so a generator must
        not refill one array, which raises ValueError.
    step : float, optional
        The quantiser's base step for lossy coding, in the units of the samples. None is lossless.
    bits : int, optional
        The depth of a sample, from 1 to that of the dtype, which is the default.
    levels : int, default 5
        The levels of the wavelet, from 0 to 32.
    tile : tuple of int, optional
        The height and width of the tiles. The default is one tile.
    block : tuple of int, default (64, 64)
        The height and width of the code-blocks.
    layout : {"HWC", "CHW"}, default "HWC"
        Whether the channels are the last axis of a picture or its first.
    container : {None, "jph"}, default None
        None gives raw codestreams, and "jph" JPH files.
    colour_transform : bool, optional
        As in `encode`.
    device : str, default "gpu"
        "gpu", "cuda:N", or "cpu", which takes NumPy arrays and needs no CUDA package.
    stream : stream, optional
        Where the GPU's work is queued.

    Returns
    -------
    list of bytes
        A codestream or a file for each picture.

    Raises
    ------
    TypeError
        If the pixels are floats, are wider than 16 bits, or are not where `device` says.
    ValueError
        If a sample is beyond `bits`, the format cannot signal `step`, or an option is out of range.

    Examples
    --------
    >>> volume = ng.to_device(np.zeros((3, 16, 16), "int16"))
    >>> streams = ng.htj2k.encode_batch(volume)
    >>> ng.htj2k.decode_stack(streams, device="cpu").shape
    (3, 16, 16)
    """
    settings = make_settings(step, bits, levels, tile, block, layout, container, colour_transform)
    is_stack = _is_array(images)
    engine = _engine([images] if is_stack else list(images), device, stream)
    if isinstance(images, Iterator) and len({*engine.addresses}) < len(engine.addresses):
        raise ValueError(
            "the iterator yielded the same memory twice, and may have refilled it meanwhile; "
            "yield copies, or pass a list"
        )
    return encode_images(engine, settings, is_stack=is_stack, is_batch=True)


def transcode(source: Any, *, device: str = "gpu", stream: Any = None) -> bytes:
    """Converts classic JPEG 2000 to HTJ2K that decodes to the same samples, even if it is lossy.

    Tiles, levels, quantisation and comments stay, and quality layers merge into one. A codestream
    gives a codestream, and a JP2 file gives a JPH file with its boxes. Code-blocks that are HT
    already are checked and copied. It waits for the device.

    Parameters
    ----------
    source : path, bytes-like object or binary file
        Whatever `decode` takes.
    device : str, default "gpu"
        "gpu", "cuda:N", or "cpu", which needs no CUDA package. All give the same bytes.
    stream : stream, optional
        Where the GPU's work is queued.

    Returns
    -------
    bytes
        The codestream or the file.

    Raises
    ------
    DecodeError
        If the stream is damaged, cut short, over a limit, or needs a feature that is not supported.
    OSError
        If the path cannot be read.

    Examples
    --------
    >>> from imagecodecs import jpeg2k_encode
    >>> classic = jpeg2k_encode(np.arange(64, dtype="uint8").reshape(8, 8))
    >>> ng.htj2k.decode(ng.htj2k.transcode(classic), device="cpu")[1].tolist()
    [8, 9, 10, 11, 12, 13, 14, 15]
    """
    options = make_options(0, None, "HWC", "raise", raw=True)
    (result,) = transcode_sources(_engine([], device, stream), [source], options)
    if isinstance(result, Exception):
        raise copy.copy(named(result, source))
    return bytes(result)


def transcode_batch(
    sources: Iterable[Any], *, errors: str = "raise", device: str = "gpu", stream: Any = None
) -> list[Any]:
    """Converts many streams together, each as `transcode` would. It waits for the device.

    Parameters
    ----------
    sources : iterable
        Paths, bytes-like objects, binary files or what `open` returns.
    errors : {"raise", "return"}, default "raise"
        With "return", the exception of a bad stream takes its place in the list.
    device : str, default "gpu"
        "gpu", "cuda:N", or "cpu", which needs no CUDA package. All give the same bytes.
    stream : stream, optional
        Where the GPU's work is queued.

    Returns
    -------
    list
        The bytes that `transcode` gives for each source.

    Raises
    ------
    DecodeError
        If a stream is damaged, cut short, over a limit, or needs a feature that is not supported.
    OSError
        If a path cannot be read.

    Examples
    --------
    >>> from imagecodecs import jpeg2k_encode
    >>> classic = jpeg2k_encode(np.arange(64, dtype="uint8").reshape(8, 8))
    >>> good, bad = ng.htj2k.transcode_batch([classic, classic[:20]], errors="return")
    >>> type(good), isinstance(bad, ng.htj2k.DecodeError)
    (<class 'bytes'>, True)
    """
    options = make_options(0, None, "HWC", errors, raw=True)
    if is_one_source(sources):
        raise TypeError("sources must be a list of sources; for a single one, use transcode")
    listed = list_sources(sources, partly=False)
    results = transcode_sources(_engine([], device, stream), listed, options)
    for index, result in enumerate(results):
        if isinstance(result, Exception):
            results[index] = named(result, listed[index], index)
            if options.strict:
                raise copy.copy(results[index])
    return results


def _is_array(images: Any) -> bool:
    if isinstance(images, np.ndarray):
        return bool(images.dtype.kind != "O")
    # Asking the object itself for an interface would export it.
    return (
        hasattr(images, "shape")
        or hasattr(type(images), "__dlpack__")
        or ("__cuda_array_interface__" in dir(images))
    )


def _engine(arrays: list[Any], device: str, stream: Any) -> Engine:
    if device == "cpu":
        return HostEngine(arrays)
    ordinal = ordinal_of(device)
    # It imports numba.cuda, which takes longer than a whole warm start on the CPU.
    from numbagpu.htj2k.encoder.device_engine import DeviceEngine

    return DeviceEngine(arrays, ordinal, stream)
