"""Reads the containers and main headers of a whole batch in one compiled call."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagpu.htj2k.addresses import address_of, hold
from numbagpu.htj2k.codestream.boxes import Mapping, find_codestream, read_mapping
from numbagpu.htj2k.codestream.markers import (
    FIRST_COMPONENT,
    SIZ,
    SOC,
    has_colour_transform,
    read_main_header,
    settle_style,
)
from numbagpu.htj2k.codestream.state import (
    COMPONENT,
    COMPONENTS,
    IMAGE,
    Damaged,
    OverLimit,
    Unsupported,
    area,
    begin_image,
    buffer,
    byte,
    component_at,
    divide_up,
    image_at,
    number,
    reserve,
    state_at,
    style_at,
)
from numbagpu.htj2k.codestream.workspace import Workspace
from numbagpu.htj2k.errors import DecodeError
from numbagpu.htj2k.large_files import IN_FILE, Data, files_among
from numbagpu.jit.host import host_function
from numbagpu.jit.portable import subroutine

_FIRST_MARKERS = SOC << 16 | SIZ
_COMPONENT_BYTES = COMPONENT.itemsize


class Headers:
    """``images`` and ``components`` are tables of IMAGE and COMPONENT rows.

    An image in ``errors`` has no components, and a row of zeros but for ``first_component``. The
    rows hold addresses, so the sources must outlive every ``plan`` made from them.
    """

    __slots__ = ("_mappings", "components", "errors", "images")

    def __init__(
        self,
        images: np.ndarray[Any, Any],
        components: np.ndarray[Any, Any],
        errors: dict[int, Exception],
    ) -> None:
        self.images, self.components, self.errors = images, components, errors
        self._mappings: dict[int, Mapping] = {}

    def mapping(self, image: int) -> Mapping:
        """For an image whose ``has_mapping`` is set."""
        return self._mappings[image]

    def _read_mappings(self, sources: list[Data]) -> None:
        for index in np.flatnonzero(self.images["has_mapping"]).tolist():
            if index not in self.errors:
                image = self.images[index]
                own = self.components[image["first_component"] :][: image["component_count"]]
                try:
                    self._mappings[index] = read_mapping(sources[index], image, own)
                except (DecodeError, OSError) as error:
                    self.errors[index] = error.with_traceback(None)

    def _clear_failed(self) -> None:
        failed = list(self.errors)
        self.images[failed] = 0
        self.components = self.components[~np.isin(self.components["image"], failed)]
        counts = self.images["component_count"]
        self.images["first_component"] = np.cumsum(counts) - counts


def read_headers(sources: list[Data]) -> tuple[Headers, list[Any]]:
    """With them comes what keeps each source from being freed, resized or closed."""
    images, files = np.zeros(len(sources), IMAGE), files_among(sources)
    buffers = [b"" if k in files else each for k, each in enumerate(sources)] if files else sources
    held, images["address"], images["length"] = hold(buffers)
    for index, file in files.items():
        held[index], row = file, images[index]
        row["address"], row["length"] = IN_FILE + file.start, len(file)
        row["descriptor"] = file.descriptor
    workspace = Workspace.borrow()
    errors = workspace.run(_read_images, ((0, len(images)),), address_of(images))
    headers = Headers(images, workspace.rows(COMPONENTS, COMPONENT), errors)
    if workspace["mapped_images"]:
        headers._read_mappings(sources)
    workspace.give_back()
    if errors:
        headers._clear_failed()
    return headers, held


@host_function
def _read_images(state_address: int, first: int, stop: int, images: int) -> None:
    state = state_at(state_address, 1, 0)
    for index in range(first, stop):
        state.image = index
        image = image_at(images, stop, index)
        begin_image(state, image)
        find_codestream(state, image)
        _read_grid(state, image)
        _read_components(state, image)
        image.header_end = read_main_header(state)
        _summarise_styles(state, image)
        # Only now, since an image starts again whenever a buffer has to grow.
        image.address, image.length, image.start = state.data, state.length, state.start
        state.mapped_images += image.has_mapping


@subroutine
def _read_grid(state: Any, image: Any) -> None:
    if state.length < 4 or number(state, 0, 4) != _FIRST_MARKERS:
        raise Damaged(
            "not JPEG 2000, or truncated, or an open file that needs seek(0): "
            "no codestream or JP2 signature starts here"
        )
    state.at = 2
    if state.length < FIRST_COMPONENT or state.length < 4 + number(state, 4, 2):
        raise Damaged("the stream is truncated in its SIZ marker")
    if byte(state, 6) & 0x80:
        raise Unsupported("JPEG 2000 Part 2 extensions are not supported")
    image.x1, image.y1 = number(state, 8, 4), number(state, 12, 4)
    image.x0, image.y0 = number(state, 16, 4), number(state, 20, 4)
    image.tile_width, image.tile_height = number(state, 24, 4), number(state, 28, 4)
    image.tile_x0, image.tile_y0 = number(state, 32, 4), number(state, 36, 4)
    if image.x1 <= image.x0 or image.y1 <= image.y0:
        raise Damaged("the SIZ marker declares an empty image")
    if not (
        image.tile_x0 <= image.x0 < image.tile_x0 + image.tile_width
        and image.tile_y0 <= image.y0 < image.tile_y0 + image.tile_height
    ):
        raise Damaged("the SIZ marker's first tile misses the image")
    image.tiles_across = divide_up(image.x1 - image.tile_x0, image.tile_width)
    image.tiles = area(image.tiles_across, divide_up(image.y1 - image.tile_y0, image.tile_height))
    state.value = image.tiles
    if image.tiles > state.max_tiles:
        raise OverLimit("tiles")
    if image.tiles > 65535:
        raise Damaged("the SIZ marker declares {value} tiles, more than can be numbered")


@subroutine
def _read_components(state: Any, image: Any) -> None:
    state.value = count = number(state, FIRST_COMPONENT - 2, 2)
    if not 0 < count <= 16384 or number(state, 4, 2) != 38 + 3 * count:
        raise Damaged("the SIZ marker cannot hold {value} components")
    if count > state.max_components:
        raise OverLimit("components")
    image.first_component = buffer(state, COMPONENTS).used // _COMPONENT_BYTES
    image.component_count = state.component_count = count
    rows = reserve(state, COMPONENTS, count * _COMPONENT_BYTES)
    for index in range(count):
        state.at = position = FIRST_COMPONENT + 3 * index
        row = component_at(rows, count, index)
        row.image = state.image
        row.depth, row.signed = (byte(state, position) & 127) + 1, byte(state, position) >> 7
        row.dx, row.dy = byte(state, position + 1), byte(state, position + 2)
        if row.depth > 38 or not row.dx or not row.dy:
            raise Damaged("a component has an impossible depth or sub-sampling")
        if row.depth > 32:
            state.value = row.depth
            raise Unsupported("a precision of {value} bits needs more than 32-bit coefficients")


@subroutine
def _summarise_styles(state: Any, image: Any) -> None:
    image.levels, image.reversible = 32, 1
    for index in range(state.component_count):
        style = style_at(state.styles, state.component_count, index)
        settle_style(state, style)
        image.levels = min(image.levels, style.levels)
        image.reversible &= style.reversible
    image.colour_transform = has_colour_transform(state)
