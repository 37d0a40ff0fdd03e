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
from numbagpu.ops import copies
from numbagpu.runtime.dispatch.foreign import is_on_device

__all__ = ["device_meta", "to_device", "to_host"]


class DeviceChunk(np.ndarray[Any, Any]):
    """The type of a meta that stands for ``Array`` chunks. A real one would need a GPU."""

    __array_priority__ = 1.0  # So that the concatenation of metas is one too.

    def __getitem__(self, key: Any) -> Any:
        """One item is a 0-d array, as it is on the device."""
        return np.asarray(super().__getitem__(key)).view(DeviceChunk)


def device_meta(dtype: Any, ndim: int = 1) -> Any:
    """The ``meta=`` for a ``map_blocks`` of your own that returns device arrays. It needs no GPU.

    Parameters
    ----------
    dtype : dtype_like
        That of the chunks.
    ndim : int, default 1
        Their number of axes.

    Returns
    -------
    numpy.ndarray
        An empty array, whose type tells numbagpu that the chunks are on the device.

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones(4), chunks=2)
    >>> ngd.to_host(x.map_blocks(ng.scale, 3.0, meta=ngd.device_meta(x.dtype))).compute()
    array([3., 3., 3., 3.])
    """
    return np.zeros((0,) * ndim, dtype).view(DeviceChunk)


def meta_for(device: str, dtype: Any, ndim: int) -> Any:
    return np.zeros((0,) * ndim, dtype) if device == "cpu" else device_meta(dtype, ndim)


def has_device_chunks(x: Any) -> bool:
    return isinstance(x._meta, DeviceChunk) or is_on_device(x._meta)


def to_device(x: Any, chunks: Any = None) -> Any:
    """A lazy Dask array, each chunk of which is on the device of the worker that makes it.

    Parameters
    ----------
    x : dask.array.Array, array_like or CUDA array
        A Dask array's device chunks stay as they are. A CUDA array is copied at once, so that later
        writes do not reach the chunks.
    chunks : int, tuple, dict or str, optional
        As in Dask. By default a Dask array keeps its own, and others get "auto".

    Returns
    -------
    dask.array.Array
        The values of `x`, in chunks of type `numbagpu.Array`.

    Raises
    ------
    TypeError
        If the dtype is not supported.
    ValueError
        If a chunk size is 0.

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> ngd.to_device(np.ones((4, 8)), chunks=(2, -1)).chunks
    ((2, 2), (8,))
    """
    sizes = "auto" if chunks is None else chunks
    try:
        if isinstance(x, da.Array):
            x = x if chunks is None else x.rechunk(chunks)
        elif is_on_device(x):
            return _split(x, sizes)
        else:
            x = da.from_array(upload.as_host_array(x), sizes)
    except ZeroDivisionError:  # Dask divides each axis by its chunk size, unless the axis is empty.
        raise ValueError(
            f"chunks={chunks!r} has a size of 0; pass at least 1, or -1 for a whole axis"
        ) from None
    dtype = as_dtype(x.dtype if x.dtype.isnative else x.dtype.newbyteorder("="))
    return x.map_blocks(_to_device, dtype=dtype, meta=device_meta(dtype, x.ndim))


def to_host(x: Any) -> Any:
    """A lazy Dask array of NumPy chunks, which needs no GPU where it is gathered.

    Parameters
    ----------
    x : dask.array.Array
        Its device chunks are downloaded by the workers that hold them.

    Returns
    -------
    dask.array.Array
        The same values and chunks.

    Raises
    ------
    TypeError
        If `x` is not a Dask array.

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> ngd.to_host(ngd.to_device(np.arange(4), chunks=2)).compute()
    array([0, 1, 2, 3])
    """
    if not isinstance(x, da.Array):
        raise TypeError(f"expected a Dask array, not {type(x).__name__}; see numbagpu.to_host")
    return x.map_blocks(_to_host, dtype=x.dtype, meta=meta_for("cpu", x.dtype, x.ndim))


def _split(x: Any, chunks: Any) -> Any:
    """The chunks are views of a copy, so that later writes to ``x`` do not reach them."""
    own = copies.copy(x)
    chunks = normalize_chunks(chunks, own.shape, dtype=own.dtype)
    name = f"from_device-{tokenize(own, chunks)}"
    keys = itertools.product([name], *(range(len(sizes)) for sizes in chunks))
    graph = {key: own[index] for key, index in zip(keys, slices_from_chunks(chunks), strict=True)}
    return da.Array(graph, name, chunks, meta=device_meta(own.dtype, own.ndim))


def _to_device(chunk: Any) -> Any:
    return chunk if is_on_device(chunk) else upload.to_device(chunk)


def _to_host(chunk: Any) -> Any:
    return download.to_host(chunk) if is_on_device(chunk) else chunk
