"""Checks the arguments that the decoding functions share."""

from __future__ import annotations

import operator
import re
from typing import Any, NamedTuple

import numpy as np

from numbagpu.core.layout import DType, as_dtype

_NUMBERED_DEVICE = re.compile(r"cuda:([0-9]+)")
_WHOLE_IMAGE = (-1, -1, -1, -1)
_FARTHEST = 1 << 40  # Outside any image, yet safe to calculate with.


class Options(NamedTuple):
    reduce: int
    dtype: DType | None
    layout: str
    raw: bool
    """One output for each component, as the codestream has them, rather than one for each image."""
    strict: bool
    """The first bad image ends the call."""


def make_options(
    reduce: int, dtype: Any, layout: str, errors: str, *, raw: bool = False
) -> Options:
    if operator.index(reduce) < 0:
        raise ValueError(f"reduce cannot be negative, got {reduce}")
    if layout not in ("HWC", "CHW"):
        raise ValueError(f"layout must be 'HWC' or 'CHW', not {layout!r}")
    if errors not in ("raise", "return"):
        raise ValueError(f"errors must be 'raise' or 'return', not {errors!r}")
    dtype = None if dtype is None else as_dtype(dtype)
    levels = min(operator.index(reduce), _FARTHEST)
    return Options(levels, dtype, layout, raw, errors == "raise")


def ordinal_of(device: str) -> int | None:
    """The N of "cuda:N", or None for "gpu"."""
    if device == "gpu":
        return None
    if isinstance(device, str) and (match := _NUMBERED_DEVICE.fullmatch(device)):
        return int(match[1])
    raise ValueError(f"device must be 'gpu', 'cuda:N' or 'cpu', not {device!r}")


def region_table(regions: Any, count: int) -> np.ndarray[Any, Any] | None:
    """A row of y0, x0, y1, x1 for each image. A row of -1 stands for the whole image."""
    if regions is None:
        return None
    listed = regions.tolist() if isinstance(regions, np.ndarray) else regions
    rows = list_regions(listed, _WHOLE_IMAGE)
    if len(rows) != count:
        raise ValueError(f"regions has {len(rows)} entries, but there are {count} sources")
    return np.array(rows, np.int64).reshape(count, 4)


def list_regions(regions: Any, whole: Any = None) -> list[Any]:
    """Each is copied as it comes, since a generator may refill one array."""
    return [whole if region is None else _corners(region) for region in regions]


def _corners(region: Any) -> tuple[int, ...]:
    try:
        corners = tuple(map(operator.index, region))
    except TypeError:
        raise TypeError(f"a region is four integers (y0, x0, y1, x1), not {region!r}") from None
    if len(corners) != 4:
        raise ValueError(f"a region is four integers (y0, x0, y1, x1), not {region!r}")
    if min(corners) < 0 or max(corners) > _FARTHEST:
        raise ValueError(f"region {corners} lies outside the image")
    return corners
