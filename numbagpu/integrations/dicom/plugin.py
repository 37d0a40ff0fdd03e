"""The decoding plug-in that pydicom knows as "numbagpu", and the registering of both plug-ins."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
from pydicom.pixels import get_decoder, get_encoder
from pydicom.pixels.encoders import base as encoders
from pydicom.uid import UID

from numbagpu import htj2k
from numbagpu.arrays.transfer.download import to_host
from numbagpu.core import forks
from numbagpu.core.errors import NoDeviceError
from numbagpu.htj2k.options import ordinal_of
from numbagpu.integrations.dicom.decoding import submit
from numbagpu.integrations.dicom.errors import DicomError
from numbagpu.integrations.dicom.frames import FULL_YBR, Frame, PixelFormat
from numbagpu.integrations.dicom.pixels.jpeg2000 import summaries
from numbagpu.integrations.dicom.syntaxes import HIGH_THROUGHPUT, JPEG_2000

__all__ = ["register"]

LABEL = "numbagpu"
DECODER_DEPENDENCIES = dict.fromkeys(JPEG_2000, ("numbagpu",))  # pydicom looks for this name.

_LABEL_OPTION = "numbagpu_stated_photometric"
_device = "gpu"
_lock = forks.lock()


def register(device: str | None = None, *, exclusive: bool = False) -> None:
    """Adds the JPEG 2000 decoder and the HTJ2K encoder to pydicom, as importing did.

    It may be repeated.

    Parameters
    ----------
    device : str, optional
        Where they work from now on: "gpu", as at first, "cuda:N" or "cpu". By default that stays.
    exclusive : bool, default False
        Removes the other decoders from the five syntaxes, since pydicom tries older ones first.

    Raises
    ------
    ValueError
        If `device` is none of those.

    Examples
    --------
    >>> import pydicom
    >>> from numbagpu.integrations import dicom
    >>> dicom.register()
    >>> "numbagpu" in pydicom.pixels.get_decoder(pydicom.uid.HTJ2K).available_plugins
    True
    """
    global _device
    if device not in (None, "cpu"):
        ordinal_of(device)
    with _lock:
        _device = device or _device
        for decoder in map(get_decoder, JPEG_2000):
            if LABEL not in decoder.available_plugins:
                decoder.add_plugin(LABEL, (__name__, decode_frame.__name__))
            if exclusive:
                for other in set(decoder.available_plugins) - {LABEL}:
                    decoder.remove_plugin(other)
        for encoder in filter(None, map(_encoder_for, HIGH_THROUGHPUT)):
            if LABEL not in encoder.available_plugins:
                encoder.add_plugin(LABEL, (f"{__package__}.encoder", "encode_frame"))


def _encoder_for(syntax: str) -> Any:
    """pydicom 3.0 has no encoder for HTJ2K, and no public way to add one to its table."""
    if (table := getattr(encoders, "_PIXEL_DATA_ENCODERS", None)) is not None:
        table.setdefault(UID(syntax), (encoders.Encoder(UID(syntax)), "3.0"))
    try:
        return get_encoder(syntax)
    except NotImplementedError:
        return None


def is_available(syntax: str) -> bool:
    """Whether or not there is a GPU, so that the lack of one is an error that says so."""
    return syntax in JPEG_2000


def stated_format(runner: Any) -> PixelFormat:
    return PixelFormat(
        runner.rows,
        runner.columns,
        runner.samples_per_pixel,
        runner.bits_allocated,
        runner.bits_stored,
        bool(runner.pixel_representation),
        runner.get_option(_LABEL_OPTION, str(runner.photometric_interpretation)),
    )


@contextlib.contextmanager
def device_of(runner: Any) -> Iterator[str]:
    try:
        yield runner.get_option("numbagpu_device", _device)
    except NoDeviceError as error:
        raise NoDeviceError(
            f"{error}. Through pydicom, that is the option numbagpu_device='cpu', or for all calls "
            "numbagpu.integrations.dicom.register('cpu')"
        ) from error


def decode_frame(src: bytes, runner: Any) -> bytearray:
    """One frame's samples, pixel by pixel. ``runner`` is told what they have become."""
    stated = stated_format(runner)
    frame = Frame("the frame", bytes(src), stated)
    (coded,) = summaries([frame.codestream], [frame])
    # pydicom converts YBR_FULL itself, unless it is asked not to.
    stays_ybr = stated.photometric in FULL_YBR and not coded.is_rgb
    if stays_ybr:
        frame = dataclasses.replace(frame, format=stated._replace(photometric=""))
    with device_of(runner) as device:
        pixels = _decode(frame, device, runner.get_option("apply_j2k_sign_correction", True))
    describe = _describer(runner)
    colours = stated.photometric if stays_ybr else stated.decoded_photometric
    if not hasattr(runner, "set_frame_option"):
        _share_colours(runner, stated.photometric, colours)
    describe("photometric_interpretation", colours)
    describe("decoding_plugin", LABEL)
    describe("planar_configuration", 0)
    describe("bits_allocated", 8 * stated.dtype.itemsize)
    describe("j2k_is_signed", stated.signed)  # Or pydicom would correct them again.
    return bytearray(pixels.data)


def _describer(runner: Any) -> Callable[[str, object], None]:
    """What sets a property of the decoded frame. Before pydicom 3.1, all frames share them."""
    if hasattr(runner, "set_frame_option"):
        return functools.partial(runner.set_frame_option, runner.index)
    return cast("Callable[[str, object], None]", runner.set_option)


def _share_colours(runner: Any, stated: str, colours: str) -> None:
    """Keeps the header's label for the next frame, which would otherwise see this one's."""
    if runner.get_option(_LABEL_OPTION) and runner.photometric_interpretation != colours:
        raise DicomError(
            "only some of the frames have a colour transform, which pydicom cannot describe; "
            "use numbagpu.integrations.dicom.read_series"
        )
    runner.set_option(_LABEL_OPTION, stated)


def _decode(frame: Frame, device: str, corrects: bool) -> Any:
    """On the host, and in the header's dtype, since pydicom has allocated that already."""
    dtype = frame.format.dtype
    if not corrects and frame.format.samples_per_pixel == 1:
        pixels = htj2k.decode(frame.codestream, dtype=dtype, device=device)
    else:
        pixels = submit([frame], device=device).finish()
    pixels = pixels if device == "cpu" else to_host(pixels)
    if pixels.dtype != dtype and not np.array_equal(pixels, pixels.astype(dtype)):
        raise DicomError(
            f"the samples need more than the {frame.format.bits_allocated} bits of BitsAllocated; "
            "correct the header, or use numbagpu.integrations.dicom.read_series"
        )
    return pixels.astype(dtype, copy=False)
