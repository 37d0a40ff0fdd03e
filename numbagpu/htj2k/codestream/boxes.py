"""The boxes of a JP2 or JPH file: where its codestream is, its palette and its channel order."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np

from numbagpu.htj2k.codestream.state import Damaged, byte, number
from numbagpu.htj2k.errors import DecodeError, UnsupportedError
from numbagpu.htj2k.large_files import Data
from numbagpu.htj2k.limits import limits, over_limit
from numbagpu.jit.portable import subroutine

_SIGNATURE_BOX, _SIGNATURE = 0x0000000C_6A502020, 0x0D0A870A
_JP2H, _JP2C, _COLR, _PCLR, _CMAP, _CDEF = (
    int.from_bytes(name, "big") for name in (b"jp2h", b"jp2c", b"colr", b"pclr", b"cmap", b"cdef")
)
ICC, SRGB, GREY, SYCC = -1, 16, 17, 18
_COLOUR, _UNASSOCIATED = 0, 0xFFFF
_MOST_ENTRIES = 1024


@subroutine
def find_codestream(state: Any, image: Any) -> None:
    """Narrows the state's bytes to the codestream, if they are a container."""
    if state.length < 12 or number(state, 0, 8) != _SIGNATURE_BOX:
        return
    if number(state, 8, 4) != _SIGNATURE:
        raise Damaged("the signature box is damaged, as by a transfer in text mode")
    position = 12
    while position < state.length:
        kind, content, end = _read_box(state, position, state.length)
        if kind == _JP2C:
            state.data += content
            state.start, state.length, state.at = content, end - content, 0
            return
        position = content if kind == _JP2H else end
        while position < end:
            kind, content, position = _read_box(state, position, end)
            _note_box(state, image, kind, content, position)
    state.at = state.length
    raise Damaged("the file is truncated or holds no codestream: it ends without a jp2c box")


@subroutine
def _read_box(state: Any, position: int, stop: int) -> tuple[int, int, int]:
    """Its type, and where its content starts and ends."""
    state.at = position
    content = position + 8
    if content > stop:
        raise Damaged("a box's header is truncated")
    size, kind = number(state, position, 4), number(state, position + 4, 4)
    if size == 1:
        content += 8
        if content > stop:
            raise Damaged("a box's header is truncated")
        size = number(state, position + 8, 8)
    elif size == 0:
        size = stop - position
    if size < content - position:
        raise Damaged("a box is shorter than its own header")
    # What is left of a codestream may still hold a reduced picture.
    if size > stop - position and kind != _JP2C:
        raise Damaged("a box is truncated, or its length is damaged")
    return kind, content, position + min(size, stop - position)


@subroutine
def _note_box(state: Any, image: Any, kind: int, content: int, end: int) -> None:
    if kind == _COLR and image.colorspace == 0 and end - content >= 3:
        method = byte(state, content)
        if method == 1 and end - content >= 7:
            space = number(state, content + 3, 4)
            image.colorspace = space if SRGB <= space <= SYCC else 0
        elif 2 <= method <= 3:
            image.colorspace = ICC
    elif kind == _PCLR:
        image.palette, image.palette_end, image.has_mapping = content, end, 1
    elif kind == _CMAP:
        image.component_map, image.component_map_end = content, end
    elif kind == _CDEF:
        count = number(state, content, 2) if end - content >= 2 else 0
        image.definitions, image.definitions_end = content + 2, content + 2 + 6 * count
        if image.definitions_end > end:
            raise Damaged("the cdef box is too short for its channels")
        for entry in range(image.definitions, image.definitions_end, 6):
            colour = number(state, entry + 2, 4)  # With any other type, this exceeds 16 bits.
            if 0 < colour < 0xFFFF and colour != number(state, entry, 2) + 1:
                image.has_mapping = 1


class Channel(NamedTuple):
    """``column`` is that of the palette, which the component indexes, or -1 to use it as it is."""

    component: int
    column: int
    depth: int
    signed: bool


class Mapping(NamedTuple):
    """``palette`` is (entries, columns). ``channels`` are in the order of display."""

    palette: np.ndarray[Any, Any] | None
    channels: list[Channel]


def read_mapping(source: Data, image: Any, components: np.ndarray[Any, Any]) -> Mapping:
    """``components`` are the image's own rows."""
    formats = [(int(each["depth"]), bool(each["signed"])) for each in components]
    palette, channels = None, [Channel(index, -1, *each) for index, each in enumerate(formats)]
    if image["palette"]:
        palette, columns = _read_palette(_content(source, image, "palette"), image["palette"])
        channels = _map_components(source, image, formats, columns)
        if len(channels) > limits().components:
            raise over_limit("components", len(channels))
    return Mapping(palette, _in_display_order(source, image, channels))


def _content(source: Data, image: Any, box: str) -> bytes:
    return bytes(source[image[box] : image[f"{box}_end"]])


def _read_palette(box: bytes, at: int) -> tuple[np.ndarray[Any, Any], list[tuple[int, bool]]]:
    entries, count = int.from_bytes(box[:2], "big"), int.from_bytes(box[2:3], "big")
    columns = [((code & 127) + 1, code > 127) for code in box[3 : 3 + count]]
    row_bytes = sum((depth + 7) // 8 for depth, _ in columns)
    if not count or not 0 < entries <= _MOST_ENTRIES or len(box) < 3 + count + entries * row_bytes:
        raise DecodeError(f"the pclr box does not hold the palette that it declares (byte {at})")
    if max(columns)[0] > 32:
        raise UnsupportedError(f"a palette of more than 32 bits is not supported (byte {at})")
    rows = np.frombuffer(box, np.uint8, entries * row_bytes, 3 + count).reshape(entries, -1)
    planes = iter(rows.T)
    palette = np.zeros((entries, count), np.int64)
    for values, (depth, signed) in zip(palette.T, columns, strict=True):
        for _ in range((depth + 7) // 8):
            values[:] = values << 8 | next(planes)
        values &= (1 << depth) - 1
        if signed:
            values -= values >> (depth - 1) << depth
    return palette, columns


def _map_components(
    source: Data, image: Any, formats: list[tuple[int, bool]], columns: list[tuple[int, bool]]
) -> list[Channel]:
    box, at = _content(source, image, "component_map"), image["component_map"] or image["palette"]
    if not box or len(box) % 4:
        raise DecodeError(f"the palette's cmap box is missing or incomplete (byte {at})")
    channels = []
    for component, kind, column in struct.iter_unpack(">HBB", box):
        if component >= len(formats) or kind > 1 or (kind and column >= len(columns)):
            raise DecodeError(f"the cmap box names a missing component or column (byte {at})")
        depth, signed = columns[column] if kind else formats[component]
        channels.append(Channel(component, column if kind else -1, depth, signed))
    return channels


def _in_display_order(source: Data, image: Any, channels: list[Channel]) -> list[Channel]:
    """Colours by their numbers, and then the rest, such as opacity."""
    places = [_UNASSOCIATED] * len(channels)
    for channel, kind, colour in struct.iter_unpack(">HHH", _content(source, image, "definitions")):
        if channel >= len(channels):
            raise DecodeError(
                f"the cdef box names channel {channel} of {len(channels)} "
                f"(byte {image['definitions']})"
            )
        if kind == _COLOUR and colour:
            places[channel] = colour
    return [channels[index] for index in sorted(range(len(channels)), key=places.__getitem__)]
