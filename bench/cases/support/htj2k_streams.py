"""Distinct HTJ2K and Part 1 streams with known pixels, encoded by imagecodecs on all cores."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import imagecodecs
import numpy as np
from numpy.typing import NDArray

import bench
from bench.harness import checks

Pixels = NDArray[Any]
Result = TypeVar("Result")

DATA = bench.DATA / "htj2k"
FRAME = (2160, 3840)
TILE = 256
LOSSY_STEP = 0.0165
LOSSY_DECIBELS = 40


class Codec(NamedTuple):
    """``encode(pixels, lossy)``, and the decoder that lossy results are checked against."""

    encode: Callable[[Pixels, bool], Any]
    decode: Callable[[bytes], Pixels]


def ht(tile: tuple[int, int] | None = None) -> Codec:
    """OpenJPH."""
    return Codec(
        lambda x, lossy: imagecodecs.htj2k_encode(x, LOSSY_STEP if lossy else None, tile=tile),
        imagecodecs.htj2k_decode,
    )


HT = ht()
PART1 = Codec(  # OpenJPEG
    lambda x, lossy: imagecodecs.jpeg2k_encode(
        x, LOSSY_DECIBELS * lossy, codecformat="j2k", reversible=not lossy
    ),
    imagecodecs.jpeg2k_decode,
)


class Stream(NamedTuple):
    """``pixels()`` makes what the bytes should decode to, since all of those would fill memory."""

    encoded: bytes
    pixels: Callable[[], Pixels]
    lossy: bool = False


def on_all_cores(function: Callable[..., Result], *arguments: Iterable[Any]) -> list[Result]:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        return list(pool.map(function, *arguments))


def origin() -> str:
    """A note for rows whose content is not the usual one."""
    return "" if DATA.is_dir() else "Without the test data, the pictures are scikit-image's."


def slices(count: int, codec: Codec = HT) -> list[Stream]:
    """Shifts and flips of a 512 x 512 CT slice."""
    return _encoded(functools.partial(_variation, _slice()), count, codec, False)


def frames(count: int, codec: Codec = HT, *, lossy: bool = False) -> list[Stream]:
    """Shifts and flips of a mosaic of photographs. Frame i shows the same in every encoding."""
    return _encoded(functools.partial(_variation, _mosaic()), count, codec, lossy)


def tiles(count: int, codec: Codec = HT, *, lossy: bool = False) -> list[Stream]:
    """Squares from all over the mosaic, of the size that whole-slide images are stored in."""
    mosaic = _mosaic()
    spare = np.maximum(np.array(mosaic.shape[:2]) - TILE, 0) + 1
    corners = np.random.default_rng(0).integers(spare, size=(count, 2)).tolist()
    squares = [mosaic[y : y + TILE, x : x + TILE] for y, x in corners]
    return _encoded(lambda number: np.ascontiguousarray(squares[number]), count, codec, lossy)


def require_pixels(
    what: str, images: Sequence[Pixels], streams: Sequence[Stream], tolerance: int = 1
) -> None:
    """Lossless streams must be exact, and lossy ones within the tolerance of the codec's result."""

    def check(number: int, image: Pixels, stream: Stream) -> None:
        expected = stream.pixels()
        if stream.lossy and image.shape == expected.shape:
            image = np.where(np.abs(image.astype(np.int16) - expected) > tolerance, image, expected)
        checks.require_equal(f"{what}, image {number}", image, expected)

    if len(images) != len(streams):
        raise checks.WrongResultError(f"{what}: {len(images)} images of {len(streams)} streams")
    on_all_cores(check, range(len(streams)), images, streams)


def _encoded(make: Callable[[int], Pixels], count: int, codec: Codec, lossy: bool) -> list[Stream]:
    def encode(number: int) -> Stream:
        pixels = functools.partial(make, number)
        encoded = bytes(codec.encode(pixels(), lossy))
        if not lossy:
            return Stream(encoded, pixels)
        decoded = saturated(codec.decode(encoded), pixels())
        return Stream(encoded, lambda: decoded, lossy=True)

    return [
        encode(0),
        *on_all_cores(encode, range(1, count)),
    ]  # The first sets up OpenJPH's tables.


def _variation(picture: Pixels, number: int) -> Pixels:
    flipped = picture[:: -1 if number & 1 else 1, :: -1 if number & 2 else 1]
    down, across = divmod(number >> 2, 40)
    return np.ascontiguousarray(np.roll(flipped, (3 * down, 3 * across), (0, 1)))


def saturated(decoded: Pixels, original: Pixels) -> Pixels:
    """Some releases of imagecodecs let an overshoot wrap round."""
    error = decoded.astype(np.int16) - original
    decoded[error > 128], decoded[error < -128] = 0, 255
    return decoded


def _slice() -> Pixels:
    if DATA.is_dir():
        return np.asarray(imagecodecs.htj2k_decode((DATA / "medical_CT1.j2c").read_bytes()))
    from skimage import data

    return np.asarray(data.camera(), np.int16) * np.int16(4)


@functools.cache
def _mosaic() -> Pixels:
    if DATA.is_dir():
        left = imagecodecs.htj2k_decode((DATA / "kakadu_rev53_64x64.jph").read_bytes())
        flower = imagecodecs.jpeg_decode((DATA / "photos" / "flower_2268x1512.jpg").read_bytes())
        right = flower[::2, ::2]  # At full size it is smoother than a camera's output.
    else:
        from skimage import data

        left, right = data.astronaut(), data.coffee()
    return np.hstack([_mirrored(photo, FRAME[0], FRAME[1] // 2) for photo in (left, right)])


def _mirrored(photo: Pixels, height: int, width: int) -> Pixels:
    photo = photo[:height, :width]
    margins = ((0, height - photo.shape[0]), (0, width - photo.shape[1]), (0, 0))
    return np.pad(photo, margins, "symmetric")
