"""The decoding plug-in that pydicom knows as "numbagpu"."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

from pydicom.pixels import get_decoder

from numbagpu import htj2k
from numbagpu.arrays.transfer.download import to_host
from numbagpu.core import forks
from numbagpu.core.errors import NoDeviceError
from numbagpu.htj2k.options import ordinal_of
from numbagpu.integrations.dicom.decoding import submit
from numbagpu.integrations.dicom.files import SYNTAXES
from numbagpu.integrations.dicom.frames import FULL_YBR, Frame, PixelFormat

__all__ = ["register"]

LABEL = "numbagpu"
DECODER_DEPENDENCIES = dict.fromkeys(SYNTAXES, ("numbagpu",))  # pydicom looks for this name.

_CODESTREAM_START = b"\xff\x4f"
_device = "gpu"
_lock = forks.lock()


def register(device: str | None = None, *, exclusive: bool = False) -> None:
    """Adds the plug-in to pydicom's HTJ2K decoders, as importing did. Calling it again is safe.

    Parameters
    ----------
    device : str, optional
        Where it decodes from now on: "gpu", as at first, "cuda:N" or "cpu". By default that stays.
    exclusive : bool, default False
        Removes the other plug-ins from the three syntaxes, since pydicom tries older ones first.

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
        for decoder in map(get_decoder, SYNTAXES):
            if LABEL not in decoder.available_plugins:
                decoder.add_plugin(LABEL, (__name__, decode_frame.__name__))
            if exclusive:
                for other in set(decoder.available_plugins) - {LABEL}:
                    decoder.remove_plugin(other)


def is_available(syntax: str) -> bool:
    """Whether or not there is a GPU, so that the lack of one is an error that says so."""
    return syntax in SYNTAXES


def decode_frame(src: bytes, runner: Any) -> bytearray:
    """One frame's samples, pixel by pixel. ``runner`` is told what they have become."""
    stated = PixelFormat(
        runner.rows,
        runner.columns,
        runner.samples_per_pixel,
        runner.bits_allocated,
        runner.bits_stored,
        bool(runner.pixel_representation),
        str(runner.photometric_interpretation),
    )
    device = runner.get_option("numbagpu_device", _device)
    try:
        pixels = _decode(src, stated, device, runner.get_option("apply_j2k_sign_correction", True))
    except NoDeviceError as error:
        raise NoDeviceError(
            f"{error}. Through pydicom, that is the option numbagpu_device='cpu', or for all calls "
            "numbagpu.integrations.dicom.register('cpu')"
        ) from error
    describe = _describer(runner)
    if stated.photometric not in FULL_YBR or _is_converted_by_container(src):
        describe("photometric_interpretation", stated.decoded_photometric)
    describe("decoding_plugin", LABEL)
    describe("planar_configuration", 0)
    describe("bits_allocated", 8 * stated.dtype.itemsize)
    describe("j2k_is_signed", stated.signed)  # Or pydicom would correct them again.
    return bytearray((pixels if device == "cpu" else to_host(pixels)).data)


def _describer(runner: Any) -> Callable[[str, object], None]:
    """What sets a property of the decoded frame. Before pydicom 3.1, all frames share them."""
    if hasattr(runner, "set_frame_option"):
        return functools.partial(runner.set_frame_option, runner.index)
    return cast("Callable[[str, object], None]", runner.set_option)


def _decode(src: bytes, stated: PixelFormat, device: str, corrects: bool) -> Any:
    if not corrects:
        return htj2k.decode(src, dtype=stated.dtype, device=device)
    # pydicom converts YBR_FULL itself, unless it is asked not to.
    frame = Frame("the frame", bytes(src), stated._replace(photometric=""))
    return submit([frame], device=device).finish()


def _is_converted_by_container(src: bytes) -> bool:
    return src[:2] != _CODESTREAM_START and htj2k.info(src).colorspace == "sYCC"
