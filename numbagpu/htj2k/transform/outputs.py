"""What a batch decodes to: each output's shape and dtype, and the samples that it needs."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import numpy as np

from numbagpu.htj2k.codestream.boxes import SYCC
from numbagpu.htj2k.codestream.state import LARGEST_COUNT, Components, Images, area
from numbagpu.htj2k.tables import Matrix, Vector
from numbagpu.jit.host import host_function
from numbagpu.jit.portable import portable

# An integer's code is twice log2 of its size, plus one if it is signed.
DTYPES = tuple(map(np.dtype, ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8")))

# An image as a viewer shows it. Its grid is that of the most finely sampled component.
PICTURE = np.dtype(
    [
        ("x0", "i8"),  # The region's top left on that grid, reduced.
        ("y0", "i8"),
        ("width", "i8"),  # Of the whole picture.
        ("height", "i8"),
        ("dx", "i8"),
        ("dy", "i8"),
        ("pixels", "i8"),  # In the region.
        ("samples", "i8"),  # In all its components' windows.
        ("viewed", "u1"),  # Whether it goes through the viewer's stage.
        ("fault", "u1"),
    ],
    align=True,
)

_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
_NO_REGIONS = np.empty((0, 4), np.int64)
_BAD_REDUCE, _BAD_REGION = 1, 2
_BLOCK_MARGIN = 256  # About how far a window's code-blocks reach beyond it, over all levels.


class Outputs(NamedTuple):
    """An image with an error keeps its place, with empty shapes and windows."""

    windows: np.ndarray[Any, Any]  # x0, y0, x1, y1 of each component, reduced and absolute.
    shapes: np.ndarray[Any, Any]  # H, W, C, whatever the layout.
    ranks: np.ndarray[Any, Any]
    dtypes: np.ndarray[Any, Any]  # Codes into DTYPES.
    first_output: np.ndarray[Any, Any]
    arena_words: np.ndarray[Any, Any]  # An estimate for each image, with its scratch.
    errors: dict[int, Exception]
    pictures: np.ndarray[Any, Any]
    raw: bool
    any_viewed: bool


def describe(
    headers: Any,
    *,
    reduce: int = 0,
    regions: np.ndarray[Any, Any] | None = None,
    dtype: Any = None,
    layout: str = "HWC",
    raw: bool = False,
) -> Outputs:
    """One output for each image, or if ``raw`` for each component.

    ``regions`` has y0, x0, y1, x1 for each image, or a row of -1 for the whole of it.
    """
    if layout not in ("HWC", "CHW"):
        raise ValueError(f"layout must be 'HWC' or 'CHW', not {layout!r}")
    code = None if dtype is None else _code_of(dtype)
    images, components = headers.images, headers.components
    count = len(components) if raw else len(images)
    arrays = (
        np.zeros((len(components), 4), np.int64),
        np.zeros((count, 3), np.int64),
        np.empty(count, np.int64),
        np.empty(count, np.int64),
        np.empty(len(images) + 1, np.int64),
        np.zeros(len(images), np.int64),
    )
    pictures = np.zeros(len(images), PICTURE)
    wanted = _NO_REGIONS if regions is None else regions
    level = max(-1, min(reduce, 255))
    faults, viewed = _describe(images, components, level, wanted, raw, pictures, *arrays)
    errors = _errors(images, pictures, reduce, wanted) if faults else {}
    outputs = Outputs(*arrays, errors, pictures, raw, viewed > 0)
    if viewed:
        _apply_mappings(headers, outputs)
    if code is not None:
        outputs.dtypes[:] = code
    return outputs


def _code_of(dtype: Any) -> int:
    code = _CODES.get(np.dtype(dtype))
    if code is None:
        raise TypeError(
            f"cannot decode to {np.dtype(dtype)}; "
            "use an integer dtype, float16, float32 or float64, in native byte order"
        )
    return code


def _errors(images: Any, pictures: Any, reduce: int, regions: Any) -> dict[int, Exception]:
    errors: dict[int, Exception] = {}
    for i in np.flatnonzero(pictures["fault"]).tolist():
        if pictures["fault"][i] == _BAD_REDUCE:
            message = f"reduce={reduce} is not between 0 and the {images['levels'][i]} levels coded"
        else:
            message = (
                f"the region (y0, x0, y1, x1) = {tuple(regions[i].tolist())} is empty or outside "
                f"the image's {pictures['height'][i]} rows of {pictures['width'][i]} pixels"
            )
        errors[i] = ValueError(message)
    return errors


def _apply_mappings(headers: Any, outputs: Outputs) -> None:
    mapped = (headers.images["has_mapping"] != 0) & (outputs.pictures["viewed"] != 0)
    for i in np.flatnonzero(mapped).tolist():
        channels = headers.mapping(i).channels
        outputs.shapes[i, 2] = len(channels)
        outputs.ranks[i] = 2 if len(channels) == 1 else 3
        outputs.dtypes[i] = _smallest_code(
            max((c.depth for c in channels if not c.signed), default=0),
            max((c.depth for c in channels if c.signed), default=0),
        )


@portable
def _smallest_code(unsigned_depth: int, signed_depth: int) -> int:
    """The dtype that holds the deepest unsigned and the deepest signed channel."""
    bits = max(signed_depth, unsigned_depth + 1) if signed_depth else unsigned_depth
    return (0 if bits <= 8 else 2 if bits <= 16 else 4 if bits <= 32 else 6) + (signed_depth > 0)


@portable
def _extent(start: int, stop: int, spacing: int, reduce: int) -> tuple[int, int]:
    """A range of the reference grid in reduced samples."""
    step = spacing << reduce
    return (start + step - 1) // step, (stop + step - 1) // step


@portable
def _replicated(start: int, stop: int, finest: int, spacing: int, extent: Any) -> tuple[int, int]:
    """The samples that a range of pixels shows. Pixels before the first sample show that one."""
    low, high = extent
    if start >= stop or low >= high:
        return low, low
    first, last = start * finest // spacing, (stop - 1) * finest // spacing
    return min(max(first, low), high - 1), min(max(last, low), high - 1) + 1


@portable
def _survey(image: Any, components: Any, picture: Any) -> tuple[bool, int]:
    """Sets the picture's grid. Returns whether the components' sizes differ, and the dtype."""
    first = image.first_component
    picture.dx, picture.dy = components[first].dx, components[first].dy
    uneven, unsigned_depth, signed_depth = False, 0, 0
    for c in range(first, first + image.component_count):
        component = components[c]
        uneven |= component.dx != picture.dx or component.dy != picture.dy
        picture.dx, picture.dy = min(picture.dx, component.dx), min(picture.dy, component.dy)
        if component.signed:
            signed_depth = max(signed_depth, component.depth)
        else:
            unsigned_depth = max(unsigned_depth, component.depth)
    return uneven, _smallest_code(unsigned_depth, signed_depth)


@portable
def _frame(image: Any, picture: Any, reduce: int, regions: Any, i: int) -> tuple[int, int]:
    """Places the region in the picture, and returns its height and width."""
    picture.x0, x1 = _extent(image.x0, image.x1, picture.dx, reduce)
    picture.y0, y1 = _extent(image.y0, image.y1, picture.dy, reduce)
    picture.width, picture.height = x1 - picture.x0, y1 - picture.y0
    if len(regions) == 0:
        return picture.height, picture.width
    top, left, bottom, right = regions[i, 0], regions[i, 1], regions[i, 2], regions[i, 3]
    if top & left & bottom & right == -1:
        return picture.height, picture.width
    if not (0 <= top < bottom <= picture.height and 0 <= left < right <= picture.width):
        picture.fault = _BAD_REGION
    picture.x0 += left
    picture.y0 += top
    return bottom - top, right - left


@host_function
def _describe(
    images: Images,
    components: Components,
    reduce: int,
    regions: Matrix,
    raw: bool,
    pictures: Annotated[Any, PICTURE, 1],
    windows: Matrix,
    shapes: Matrix,
    ranks: Vector,
    dtypes: Vector,
    first_output: Vector,
    arena_words: Vector,
) -> tuple[int, int]:
    """Returns how many images have a fault, and how many need the viewer's stage."""
    faults = viewed = first_output[0] = 0
    for i in range(len(images)):
        image, picture, output = images[i], pictures[i], first_output[i]
        first, count = np.int64(image.first_component), np.int64(image.component_count)
        first_output[i + 1] = output + (count if raw else 1)
        for k in range(output, first_output[i + 1]):
            ranks[k], dtypes[k] = 2, 0
        if count == 0:
            continue
        uneven, code = _survey(image, components, picture)
        height = width = 0
        if 0 <= reduce <= image.levels:
            height, width = _frame(image, picture, reduce, regions, i)
        else:
            picture.fault = _BAD_REDUCE
        if picture.fault:
            faults += 1
            continue
        picture.pixels = area(width, height)
        if not raw:
            shapes[output, 0], shapes[output, 1], shapes[output, 2] = height, width, count
            ranks[output], dtypes[output] = 2 if count == 1 else 3, code
            if uneven or image.has_mapping or (image.colorspace == SYCC and count >= 3):
                picture.viewed = 1
                viewed += 1
        for c in range(first, first + count):
            component = components[c]
            across = x0, x1 = _extent(image.x0, image.x1, component.dx, reduce)
            down = y0, y1 = _extent(image.y0, image.y1, component.dy, reduce)
            if raw:
                k = output + c - first
                shapes[k, 0], shapes[k, 1], shapes[k, 2] = y1 - y0, x1 - x0, 1
                signed_depth = component.depth * (component.signed != 0)
                dtypes[k] = _smallest_code(component.depth - signed_depth, signed_depth)
            else:
                x, y = picture.x0, picture.y0
                x0, x1 = _replicated(x, x + width, picture.dx, component.dx, across)
                y0, y1 = _replicated(y, y + height, picture.dy, component.dy, down)
            windows[c, 0], windows[c, 1], windows[c, 2], windows[c, 3] = x0, y0, x1, y1
            picture.samples += area(x1 - x0, y1 - y0)
            columns = min(across[1] - across[0], x1 - x0 + _BLOCK_MARGIN) + 8
            rows = min(down[1] - down[0], y1 - y0 + _BLOCK_MARGIN)
            # The sub-bands, four thirds as much for the resolutions, and the viewer's plane.
            words = area(columns, rows) * (7 + 3 * picture.viewed) // 3
            arena_words[i] = min(arena_words[i] + words, LARGEST_COUNT)
    return faults, viewed
