"""An array is pickled as the bytes of its items, which pass through the host."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from numbagpu.arrays import dask_hooks
from numbagpu.arrays.namespace import ng
from numbagpu.core.layout import DType, Ints
from numbagpu.runtime.dispatch.stream_choice import choose_stream


def state_of(x: Any) -> tuple[Any, ...]:
    choose_stream(None, x._stream).refuse_capture("pickling an Array, which waits for its values,")
    host = ng.to_host(x)
    order: Any = "F" if host.flags.fnc else "C"
    # As bytes, since NumPy would copy bfloat16 into the pickle rather than send it out of band.
    return host.reshape(-1, order=order).view(np.uint8), x.shape, x.dtype, order


def rebuild(data: Any, shape: Ints, dtype: DType, order: Any) -> Any:
    """Pickles of format 1 name this function, so its place and its parameters must stay."""
    choose_stream(None, None).refuse_capture("unpickling an Array, which uploads it,")
    if "dask" in sys.modules:  # A worker may be sent chunks before it runs any task of ours.
        dask_hooks.register()
    return ng.to_device(data.view(dtype).reshape(shape, order=order))
