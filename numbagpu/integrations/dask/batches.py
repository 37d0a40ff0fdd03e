"""Maps a batched function over chunks, each of which is whole along the axes that it mixes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import dask.array as da

from numbagpu.arrays.creation import asarray
from numbagpu.core.layout import DType, Ints, as_dtype
from numbagpu.integrations.dask.transfers import has_device_chunks, meta_for, to_device
from numbagpu.runtime.dispatch.foreign import is_on_device


def operand(x: Any, device: str) -> Any:
    """A Dask array whose chunks are where ``device`` says. Any other array becomes one chunk."""
    if device not in ("gpu", "cpu"):
        raise ValueError(f"device must be 'gpu' (each worker's own) or 'cpu', not {device!r}")
    is_lazy = isinstance(x, da.Array)
    on_device = has_device_chunks(x) if is_lazy else is_on_device(x)
    if device == "gpu" and not on_device:
        raise TypeError(
            "an operand is on the host; move it with numbagpu.integrations.dask.to_device, or "
            "pass device='cpu' to compute with numbagpu.reference"
        )
    if device == "cpu" and on_device:
        raise TypeError(
            "device='cpu', but an operand is on the device; move it with "
            "numbagpu.integrations.dask.to_host"
        )
    if not is_lazy:
        x = to_device(x, -1) if on_device else da.from_array(x, -1)
    if any(map(math.isnan, x.shape)):
        raise ValueError("the sizes of the chunks are unknown; call compute_chunk_sizes() first")
    as_dtype(x.dtype)
    return x


def map_batches(
    function: Callable[..., Any],
    options: dict[str, Any],
    operands: Sequence[Any],
    whole: Collection[int],
    shape: Ints,
    dtype: DType,
    device: str,
) -> Any:
    """The lazy ``function(*operands, **options)``, whose result has this shape and dtype.

    The operands line up with the result's last axes. Along those not in ``whole`` they broadcast,
    and take the chunks of the first one that has the result's length.
    """
    rank = len(shape)
    for x in operands:
        for axis in range(x.ndim):
            if axis + rank - x.ndim in whole and (count := len(_filled(x.chunks[axis]))) > 1:
                raise ValueError(
                    f"{function.__name__} needs all of axis {axis} in one chunk, but the array of "
                    f"shape {x.shape} has {count} there; call .rechunk({{{axis}: -1}}) on it first"
                )
    chunks = [
        (extent,) if axis in whole else _batch_chunks(operands, axis - rank, extent)
        for axis, extent in enumerate(shape)
    ]
    arguments: list[Any] = []
    for x in operands:
        axes = tuple(range(rank - x.ndim, rank))
        own = (chunks[k] if n == shape[k] else (n,) for k, n in zip(axes, x.shape, strict=True))
        arguments += x.rechunk(tuple(own)), axes
    return da.blockwise(
        functools.partial(_call, function, options),
        tuple(range(rank)),
        *arguments,
        token=function.__name__,
        align_arrays=False,
        adjust_chunks=dict(enumerate(chunks)),
        dtype=dtype,
        meta=meta_for(device, dtype, rank),
    )


def _filled(sizes: Ints) -> Ints:
    """Slicing can leave empty chunks, which are no part of a batch."""
    return tuple(filter(None, sizes)) or (0,)


def _batch_chunks(operands: Sequence[Any], axis: int, extent: int) -> Ints:
    """``axis`` counts from the end."""
    leader = next(x for x in operands if x.ndim >= -axis and x.shape[axis] == extent)
    return _filled(leader.chunks[axis])


def _call(function: Callable[..., Any], options: dict[str, Any], *chunks: Any) -> Any:
    """Keeps the options from Dask, which would search them for keys and tasks."""
    first, *rest = chunks  # As an ``Array``, so that the result is what the meta says.
    return function(asarray(first) if is_on_device(first) else first, *rest, **options)
