"""Finds the codestream in a JP2 or JPH file, and notes what the other boxes say about it."""

from __future__ import annotations

from typing import Any

from numbagpu.htj2k.codestream.state import Damaged, byte, compiled, number

_SIGNATURE_BOX, _SIGNATURE = 0x0000000C_6A502020, 0x0D0A870A
_JP2H, _JP2C, _COLR, _PCLR, _CMAP, _CDEF = (
    int.from_bytes(name, "big") for name in (b"jp2h", b"jp2c", b"colr", b"pclr", b"cmap", b"cdef")
)
ICC, SRGB, GREY, SYCC = -1, 16, 17, 18


@compiled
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


@compiled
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


@compiled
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
        if end - content < 2 or end - content < 2 + 6 * number(state, content, 2):
            raise Damaged("the cdef box is too short for its channels")
        image.definitions = content + 2
        image.definitions_end = content + 2 + 6 * number(state, content, 2)
        for entry in range(image.definitions, image.definitions_end, 6):
            colour = number(state, entry + 2, 4)  # With any other type, this exceeds 16 bits.
            if 0 < colour < 0xFFFF and colour != number(state, entry, 2) + 1:
                image.has_mapping = 1
