"""Where a Dask array's chunks are, and moving them between the workers' hosts and devices."""

from __future__ import annotations

import itertools
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks, slices_from_chunks
from dask.base import tokenize

from numbagpu.arrays.transfer import download, upload
from numbagpu.core.layout import as_dtype
from numbagpu.integrations.dask.chunks import refusing_zero
from numbagpu.ops import elementwise
from numbagpu.runtime.dispatch.foreign import is_on_device


class DeviceChunk(np.ndarray[Any, Any]):
    """The type of a meta that stands for ``Array`` chunks. A real one would need a GPU."""

    __array_priority__ = 1.0  # So that the concatenation of metas is one too.

    def __getitem__(self, key: Any) -> Any:
        """One item is a 0-d array, as it is on the device."""
        return np.asarray(super().__getitem__(key)).view(DeviceChunk)


def device_meta(dtype: Any, ndim: int = 1) -> Any:
    """The ``meta=`` for a ``map_blocks`` of your own that returns device arrays."""
    return np.zeros((0,) * ndim, dtype).view(DeviceChunk)


def meta_for(device: str, dtype: Any, ndim: int) -> Any:
    return np.zeros((0,) * ndim, dtype) if device == "cpu" else device_meta(dtype, ndim)


def has_device_chunks(x: Any) -> bool:
    return isinstance(x._meta, DeviceChunk) or is_on_device(x._meta)


def to_device(x: Any, chunks: Any = None) -> Any:
    """A Dask array with ``x``'s values, each chunk on the device of the worker that makes it.

    ``x`` is a Dask array, whose device chunks stay as they are, or an array on this host or its
    device. ``chunks`` is as in Dask; by default a Dask array keeps its own, and others get "auto".
    """
    with refusing_zero(chunks):
        if isinstance(x, da.Array):
            x = x if chunks is None else x.rechunk(chunks)
        elif is_on_device(x):
            return _split(x, "auto" if chunks is None else chunks)
        else:
            x = da.from_array(upload.as_host_array(x), "auto" if chunks is None else chunks)
    dtype = as_dtype(x.dtype if x.dtype.isnative else x.dtype.newbyteorder("="))
    return x.map_blocks(_to_device, dtype=dtype, meta=device_meta(dtype, x.ndim))


def to_host(x: Any) -> Any:
    """A Dask array of NumPy chunks. Its result needs no GPU where it is gathered."""
    if not isinstance(x, da.Array):
        raise TypeError(f"expected a Dask array, not {type(x).__name__}; see numbagpu.to_host")
    return x.map_blocks(_to_host, dtype=x.dtype, meta=meta_for("cpu", x.dtype, x.ndim))


def _split(x: Any, chunks: Any) -> Any:
    """The chunks are views of a copy, so that later writes to ``x`` do not reach them."""
    own = elementwise.copy(x)
    chunks = normalize_chunks(chunks, own.shape, dtype=own.dtype)
    name = f"from_device-{tokenize(own, chunks)}"
    keys = itertools.product([name], *(range(len(sizes)) for sizes in chunks))
    graph = {key: own[index] for key, index in zip(keys, slices_from_chunks(chunks), strict=True)}
    return da.Array(graph, name, chunks, meta=device_meta(own.dtype, own.ndim))


def _to_device(chunk: Any) -> Any:
    return chunk if is_on_device(chunk) else upload.to_device(chunk)


def _to_host(chunk: Any) -> Any:
    return download.to_host(chunk) if is_on_device(chunk) else chunk
