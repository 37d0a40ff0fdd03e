"""Checks the options of encoding, and writes the marker segments that they come to."""

from __future__ import annotations

import math
import numbers
import operator
import struct
from typing import Any, NamedTuple

import numpy as np

from numbagpu.htj2k.codestream.markers import COD, QCD, SIZ
from numbagpu.htj2k.codestream.parsed_tiles import LARGE_PIXELS
from numbagpu.htj2k.codestream.state import RPCL
from numbagpu.htj2k.encoder.tables import MOST_PLANES
from numbagpu.htj2k.styles import HT

HT_CAPABILITIES = 0x4000  # Rsiz.
_MOST_LEVELS, _MOST_TILES, _MOST_CHANNELS, _LONGEST_SIDE = 32, 65535, 16384, 1 << 30
_PRECINCT_EXPONENT = 8  # Packets are then short enough for a region's read to seek them by PLT.
_UNQUANTISED, _EXPOUNDED = 0, 2
# The norms of the 9/7's low-pass and high-pass synthesis functions, from level 1 on.
_NORMS = (
    (1.4021, 2.0304, 2.9012, 4.1153, 5.8245, 8.2388),
    (0.7213, 0.9835, 1.4420, 2.0738, 2.9473, 4.1736),
)


class Settings(NamedTuple):
    step: float | None
    bits: int | None
    levels: int
    tile: tuple[int, int] | None
    block: tuple[int, int]
    layout: str
    container: str | None
    colour_transform: bool | None


class Picture(NamedTuple):
    height: int
    width: int
    channels: int
    bits: int
    is_signed: bool

    @property
    def depth_code(self) -> int:
        return self.bits - 1 | self.is_signed << 7


def make_settings(
    step: Any,
    bits: Any,
    levels: Any,
    tile: Any,
    block: Any,
    layout: str,
    container: str | None,
    colour_transform: Any,
) -> Settings:
    if step is not None:
        if isinstance(step, bool) or not isinstance(step, numbers.Real):
            raise TypeError(f"step is a number, or None for lossless coding, not {step!r}")
        if not 0 < (step := float(step)) < math.inf:
            raise ValueError(f"step must be positive and finite, not {step}; None is lossless")
    if bits is not None and not 1 <= (bits := operator.index(bits)) <= 16:
        raise ValueError(f"bits must be from 1 to 16, not {bits}")
    if not 0 <= (levels := operator.index(levels)) <= _MOST_LEVELS:
        raise ValueError(f"levels must be from 0 to {_MOST_LEVELS}, not {levels}")
    tile, block = None if tile is None else _sides("tile", tile), _sides("block", block)
    if any(side < 4 or side & side - 1 for side in block) or math.prod(block) > 4096:
        raise ValueError(
            f"block needs sides that are powers of two from 4, and up to 4096 samples, not {block}"
        )
    if layout not in ("HWC", "CHW"):
        raise ValueError(f"layout must be 'HWC' or 'CHW', not {layout!r}")
    if container not in (None, "jph"):
        raise ValueError(f"container must be None or 'jph', not {container!r}")
    if not isinstance(colour_transform, bool | np.bool_ | None):
        raise TypeError(f"colour_transform must be None, True or False, not {colour_transform!r}")
    is_joined = None if colour_transform is None else bool(colour_transform)
    return Settings(step, bits, levels, tile, block, layout, container, is_joined)


def _sides(name: str, sides: Any) -> tuple[int, int]:
    try:
        height, width = map(operator.index, sides)
    except (TypeError, ValueError):
        raise TypeError(f"{name} is two integers (height, width), not {sides!r}") from None
    if min(height, width) < 1:
        raise ValueError(f"{name} must have positive sides, not {(height, width)}")
    return height, width


def picture_of(shape: tuple[int, ...], dtype: np.dtype[Any], bits: int | None) -> Picture:
    """``shape`` is the height, width and channels."""
    height, width, channels = shape
    if dtype.kind not in "biu" or dtype.itemsize > 2:
        remedy = "scale and round them" if dtype.kind in "fc" else "check their range"
        raise TypeError(
            f"HTJ2K encoding takes integers of 8 or 16 bits, not {dtype}; {remedy}, and cast them "
            "to uint8, int8, uint16 or int16"
        )
    if not (min(shape) > 0 and max(height, width) <= _LONGEST_SIDE and channels <= _MOST_CHANNELS):
        raise ValueError(
            f"an image has sides of 1 to 2^30 and 1 to {_MOST_CHANNELS:,} channels, not {height} x "
            f"{width} with {channels}"
        )
    most = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    if bits is not None and bits > most:
        raise ValueError(f"bits={bits} is more than the {most} of {dtype}")
    return Picture(height, width, channels, bits or most, dtype.kind == "i")


def marker_segment(marker: int, content: bytes) -> bytes:
    return struct.pack(">HH", marker, len(content) + 2) + content


def main_markers(picture: Picture, settings: Settings) -> bytes:
    """SIZ, COD and QCD."""
    height, width, channels, bits, is_signed = picture
    tile_height, tile_width = map(min, settings.tile or (height, width), (height, width))
    if (tiles := -(-height // tile_height) * -(-width // tile_width)) > _MOST_TILES:
        raise ValueError(f"tile={settings.tile} makes {tiles:,} tiles; the most is {_MOST_TILES:,}")
    is_joined = settings.colour_transform
    if is_joined is None:
        is_joined = channels in (3, 4) and not is_signed
    elif is_joined and channels < 3:
        raise ValueError(f"a colour transform needs three channels, and the image has {channels}")
    grid = (width, height, 0, 0, tile_width, tile_height, 0, 0)
    size = struct.pack(">H8IH", HT_CAPABILITIES, *grid, channels)
    size += bytes((picture.depth_code, 1, 1)) * channels

    step, levels = settings.step, settings.levels
    y, x = (side.bit_length() - 1 for side in settings.block)
    has_precincts = tile_height * tile_width > LARGE_PIXELS
    coding = struct.pack(">BBH?", has_precincts, RPCL, 1, is_joined)
    coding += bytes((levels, x - 2, y - 2, HT, step is None))
    if has_precincts:
        coding += bytes([max(y + 1, _PRECINCT_EXPONENT) << 4 | max(x + 1, _PRECINCT_EXPONENT)]) * (
            levels + 1
        )
    steps = _ranges(bits, levels, is_joined) if step is None else _steps(bits, levels, step)
    return marker_segment(SIZ, size) + marker_segment(COD, coding) + marker_segment(QCD, steps)


def _bands(levels: int) -> list[tuple[int, int, int]]:
    """In the order of QCD: each one's level, and whether it is high-pass across and down."""
    details = ((1, 0), (0, 1), (1, 1))
    return [(levels, 0, 0), *((level, *kind) for level in range(levels, 0, -1) for kind in details)]


def _ranges(bits: int, levels: int, is_joined: bool) -> bytes:
    """Two guard bits hold the 5/3's gain. With few bits, its rounding needs a third."""
    guard_bits = 3 if bits < 4 else 2
    exponents = (bits + int(is_joined) + x + y for _, x, y in _bands(levels))
    return bytes((guard_bits << 5 | _UNQUANTISED, *(exponent << 3 for exponent in exponents)))


def _norm(level: int, is_high: int) -> float:
    norms = _NORMS[is_high]
    beyond = max(level - len(norms), 0)
    return norms[level - beyond - 1] * math.sqrt(2) ** beyond if level else 1.0


def _steps(bits: int, levels: int, step: float) -> bytes:
    """Each sub-band's is such that all add the same error. One guard bit holds the 9/7's gain."""
    units = [
        _norm(level, x) * _norm(level, y) * 2 ** (bits + x + y) for level, x, y in _bands(levels)
    ]
    least, most = max(units) / 2**MOST_PLANES, min(units) * (1 + 2047 / 2048)
    if not least <= step <= most:
        steps = (
            f"steps from {1.001 * least:.4g} to {most / 1.001:.4g}" if least < most else "no step"
        )
        raise ValueError(
            f"step={step:g} cannot be signalled: {bits} bits and {levels} levels allow {steps}. "
            "Fewer levels allow finer steps, and step=None is lossless"
        )
    entries = []
    for unit in units:
        fraction, power = math.frexp(step / unit)
        carry, mantissa = divmod(round((2 * fraction - 1) * 2048), 2048)
        entries.append(1 - power - carry << 11 | mantissa)
    return struct.pack(f">B{len(entries)}H", 1 << 5 | _EXPOUNDED, *entries)
