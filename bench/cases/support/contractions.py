"""The contractions that the einsum group times."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from bench import DATA

Case = Mapping[str, Any]

PUBLISHED = DATA / "contractions.json"
_STAND_INS = {
    "batched matrices": ("bik,bkj->bij", {"b": 128, "i": 512, "j": 512, "k": 512}),
    "middle mode": ("ikj,rk->irj", {"i": 320, "j": 320, "k": 320, "r": 32}),
    "two inner modes": ("ambn,ncmd->abcd", dict.fromkeys("abcdmn", 64)),
    "matrix product state": ("lsa,atr->lstr", {"a": 1024, "l": 1024, "r": 1024, "s": 4, "t": 4}),
}


def cases() -> Sequence[Case]:
    """Without the test data, a few of our own, for which the targets were not set."""
    if PUBLISHED.exists():
        return list(json.loads(PUBLISHED.read_text()))
    return [
        {"name": name, "subscripts": subscripts, "extents": extents}
        for name, (subscripts, extents) in _STAND_INS.items()
    ]
