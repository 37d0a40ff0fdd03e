"""Work that the lanes of a whole warp do together."""

from __future__ import annotations

from typing import Any

from numbagpu.jit.language import cuda, device_function, types

WARP = 32
WHOLE_WARP = 0xFFFFFFFF


@device_function
def inclusive_sum(value: int, lane: int) -> Any:
    """The sum of an int32 over this lane and those before it."""
    total = types.int32(value)
    for level in range(5):
        earlier = cuda.shfl_up_sync(WHOLE_WARP, total, 1 << level)
        total = types.int32(total + earlier) if lane >= 1 << level else total
    return total
