"""Reads the demo's input and writes its output, with Pillow."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from numbagpu.cli.errors import CommandError

_SIGNATURE = "numbagpu demo"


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
        raise CommandError(f"cannot read {path}: {_describe(error)}") from error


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


def write(path: Path, before: NDArray[np.uint8], planes: NDArray[np.float32]) -> None:
    """Saves an (H, W, 3) image to the left of a (3, H, W) result that lies between 0 and 1."""
    pair = np.hstack([before, _quantize(np.moveaxis(planes, 0, -1))])
    text = PngImagePlugin.PngInfo()
    text.add_text("Software", _SIGNATURE)
    encoded = io.BytesIO()  # An encoder that fails must not leave half a file.
    try:
        Image.fromarray(pair).save(encoded, output_format(path), pnginfo=text)
        path.write_bytes(encoded.getvalue())
    except (OSError, ValueError) as error:
        raise CommandError(f"cannot write {path}: {_describe(error)}") from error


def _describe(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
