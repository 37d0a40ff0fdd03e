"""An array is pickled as the bytes of its items, which pass through the host."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from numbagpu.arrays import dask_hooks
from numbagpu.arrays.download import to_host
from numbagpu.arrays.pinned_arrays import HostArray
from numbagpu.arrays.upload import to_device
from numbagpu.core.layout import DType, Ints
from numbagpu.runtime.streams import choose_lane


def reduce(x: Any) -> tuple[Any, ...]:
    choose_lane(None, x._lane).refuse_capture("pickling an Array, which waits for its values,")
    host = to_host(x)
    order: Any = "F" if host.flags.fnc else "C"
    # As bytes, since NumPy would copy bfloat16 into the pickle rather than send it out of band.
    return rebuild, (host.reshape(-1, order=order).view(np.uint8), x.shape, x.dtype, order)


def rebuild(data: HostArray, shape: Ints, dtype: DType, order: Any) -> Any:
    """Stored pickles name this function, so its place and its parameters must stay."""
    choose_lane(None, None).refuse_capture("unpickling an Array, which uploads it,")
    if "dask" in sys.modules:  # A worker may be sent chunks before it runs any task of ours.
        dask_hooks.register()
    return to_device(data.view(dtype).reshape(shape, order=order))
