"""Joins the fragments of encapsulated pixels into frames, by PS3.5 section A.4.

Writers often get the Basic Offset Table wrong, so the fragments themselves say where frames start.
The table only helps to find one whose first bytes are damaged. An Extended Offset Table adds
nothing, as it allows only one fragment a frame.
"""

from __future__ import annotations

import itertools

import numpy as np

_ITEM_HEADER = 8
_CODESTREAM = b"\xff\x4f\xff\x51"  # SOC and SIZ.
_CONTAINER = b"\0\0\0\x0cjP  "
_CODESTREAM_BOX = b"jp2c"
_LONG_CODESTREAM_BOX = b"\0\0\0\1jp2c"  # Eight bytes of length follow.
_ENDS = (b"\xff\xd9", b"\xff\xd9\0")  # EOC, perhaps padded to an even length.
_CONTEXT = 16  # Enough for any of these.


def codestreams(items: list[bytes], count: int) -> list[bytes]:
    """Each frame's bytes, from the Basic Offset Table and the fragments that follow it."""
    if len(items) < 2 or not all(isinstance(item, bytes) for item in items):
        raise ValueError("PixelData is not a series of fragments")
    table, *fragments = items
    if len(fragments) == count == 1:
        return fragments
    listed = _listed(table, fragments)
    fragments = [fragment for fragment in fragments if fragment]
    starts = [k for k in range(len(fragments)) if _starts_frame(fragments, k, k in listed)]
    if len(starts) < count == len(fragments):
        return fragments  # The decoder names those that are damaged.
    if len(starts) != count:
        stated = "1 or missing" if count == 1 else count
        raise ValueError(f"NumberOfFrames is {stated}, but PixelData holds {len(starts)}")
    return [b"".join(fragments[a:b]) for a, b in itertools.pairwise([*starts, len(fragments)])]


def _listed(table: bytes, fragments: list[bytes]) -> set[int]:
    """The fragments that the table points at, numbered without the empty ones."""
    offsets = set(np.frombuffer(table, "<u4", len(table) // 4).tolist())
    places = itertools.accumulate((len(each) + _ITEM_HEADER for each in fragments), initial=0)
    filled = itertools.compress(places, fragments)
    return {k for k, at in enumerate(filled) if at in offsets}


def _starts_frame(fragments: list[bytes], k: int, is_listed: bool) -> bool:
    if k == 0:
        return True
    # A marker may be split among fragments, each of which has at least a byte.
    before = b"".join(each[-_CONTEXT:] for each in fragments[max(k - _CONTEXT, 0) : k])
    after = b"".join(each[:_CONTEXT] for each in fragments[k : k + _CONTEXT])
    if after.startswith(_CODESTREAM):
        return not _opens_codestream_box(before)
    if after.startswith(_CONTAINER):
        return True
    return is_listed and before.endswith(_ENDS) and any(fragments[k])  # Zeros are padding.


def _opens_codestream_box(data: bytes) -> bool:
    return data.endswith(_CODESTREAM_BOX) or data[:-8].endswith(_LONG_CODESTREAM_BOX)
