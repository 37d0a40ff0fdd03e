"""Reads the demo's input and writes its output, with Pillow."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from numbagpu import htj2k
from numbagpu.cli import files, formats
from numbagpu.cli.demo import pipeline
from numbagpu.cli.errors import CommandError, describe, taken

_SIGNATURE = "numbagpu demo"


class Input(NamedTuple):
    """JPEG 2000 bytes and, if they were encoded here, the pixels that they hold."""

    encoded: bytes
    pixels: NDArray[Any] | None


def load(path: Path | None) -> Input:
    """A JPEG 2000 file as it is. Any other picture is encoded without loss."""
    if path is not None and (encoded := _read_jpeg_2000(path)):
        return Input(encoded, None)
    pixels = sample() if path is None else read(path)
    return Input(bytes(imagecodecs.htj2k_encode(pixels)), pixels)


def _read_jpeg_2000(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
        if not content.startswith(formats.JPEG_2000_STARTS):
            return None
        htj2k.info(content)
    except htj2k.UnsupportedError:
        return None  # Pillow may read it.
    except (OSError, htj2k.DecodeError) as error:
        raise CommandError(f"cannot read {path}: {describe(error)}") from error
    return content


def sample() -> NDArray[np.uint8]:
    """A photograph that scikit-image's wheel holds, so that nothing is downloaded."""
    try:
        from skimage import data
    except ImportError as error:
        raise CommandError(
            "the default photograph comes from scikit-image; "
            "name an IMAGE, or install it with: pip install scikit-image"
        ) from error
    return np.asarray(data.astronaut(), np.uint8)


def read(path: Path) -> NDArray[np.uint8]:
    """A file's first picture, upright, as (H, W, 3) RGB."""
    try:
        with Image.open(path) as picture:
            return np.array(_to_rgb(ImageOps.exif_transpose(picture)), np.uint8)
    except UnidentifiedImageError as error:
        raise CommandError(f"cannot read {path}: it is not a picture that Pillow knows") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise CommandError(f"cannot read {path}: {describe(error)}") from error


def _to_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):  # Pillow would clip these at 255.
        picture = Image.fromarray(_to_8_bits(np.asarray(picture)))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGB")


def _to_8_bits(grey: NDArray[np.generic]) -> NDArray[np.uint8]:
    """Deep samples seldom fill their type's range, so the brightest one becomes white."""
    values = np.nan_to_num(grey.astype(np.float64), posinf=0, neginf=0)
    values -= min(values.min(), 0)
    return _quantize(values / (values.max() or 1))


def _quantize(values: NDArray[np.floating]) -> NDArray[np.uint8]:
    return np.asarray(np.rint(values.clip(0, 1) * 255), np.uint8)


def output_format(path: Path) -> str:
    """Pillow's name for the format that the path's extension asks for."""
    name = Image.registered_extensions().get(path.suffix.lower())
    if name is None or name not in Image.SAVE:
        raise CommandError(f"cannot write {path}: give it an extension such as .png or .jpg")
    return name


def is_earlier_output(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as picture:
            return bool(picture.info.get("Software") == _SIGNATURE)
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def write(path: Path, pixels: NDArray[Any], planes: NDArray[np.float32], replace: bool) -> None:
    """Saves an image to the left of its (3, H, W) result. Deep samples are stretched."""
    before = pipeline.as_rgb(pixels)
    low, high = (0, 1) if pixels.dtype == np.uint8 else (min(before.min(), 0), before.max())
    after = np.moveaxis(planes, 0, -1) - low * pipeline.TINT.sum(axis=1)
    pair = _quantize(np.hstack([before - low, after]) / (high - low or 1))
    text = PngImagePlugin.PngInfo()
    text.add_text("Software", _SIGNATURE)
    encoded = io.BytesIO()
    try:
        Image.fromarray(pair).save(encoded, output_format(path), pnginfo=text)
        files.write(path, encoded.getvalue(), replace)
    except FileExistsError as error:
        raise taken(path, "output") from error
    except (OSError, ValueError) as error:
        raise CommandError(f"cannot write {path}: {describe(error)}") from error
