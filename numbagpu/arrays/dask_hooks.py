"""Teaches Dask's dispatchers about ``Array``.

This lies below ``integrations.dask`` because every worker that holds an array needs it, including
one that has run only Dask's own tasks, or the caller's.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.arrays.namespace import ng
from numbagpu.runtime.dispatch.stream_choice import choose_stream
from numbagpu.runtime.memory.operands import Operand


def concatenate(pieces: Sequence[Any], axis: int = 0) -> Any:
    """A lone piece is returned as it is, since Dask joins along every axis in turn."""
    if len(pieces) == 1:
        return pieces[0]
    first = next(piece for piece in pieces if isinstance(piece, Operand.concrete))
    axis = normalize_axis_index(axis, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for piece in pieces:
        if piece.shape != (*before, *piece.shape[axis : axis + 1], *after):
            raise ValueError(f"cannot join shapes {first.shape} and {piece.shape} on axis {axis}")
    shape = (*before, sum(piece.shape[axis] for piece in pieces), *after)
    stream = choose_stream(None, first._stream)
    joined = ng.empty(shape, np.result_type(*{piece.dtype for piece in pieces}), stream=stream)
    start = 0
    for piece in pieces:
        stop = start + piece.shape[axis]
        if piece.size:  # Dask makes some empty chunks with NumPy.
            ng.copy(piece, out=joined[(slice(None),) * axis + (slice(start, stop),)], stream=stream)
        start = stop
    return joined


def _count(x: Any, **options: Any) -> Any:
    """The items that a mean divides by. Dask's own count would be an array on the host."""
    from dask.array.dispatch import numel_lookup

    count = numel_lookup(np.broadcast_to(0, x.shape), **options)
    if not np.ndim(count):
        return count
    return ng.full(count.shape, count.flat[0] if count.size else 0, count.dtype, device=x.device)


def _token(x: Any) -> tuple[Any, ...]:
    """By the values, as for NumPy's arrays: an address would outlast a change to them."""
    from dask.base import tokenize

    return (
        "numbagpu.Array",
        x.shape,
        x.dtype.name,
        tokenize(ng.to_host(x).reshape(-1).view(np.uint8)),
    )


def _leave_to_pickle(x: Any) -> NoReturn:
    """Otherwise it would travel as a plain Numba array, and arrive as one."""
    raise NotImplementedError("numbagpu.Array")


def _admit_to_p2p() -> None:
    """Dask chooses its peer-to-peer rechunk for large arrays, and it measures the pieces with
    ``memoryview``, through no dispatcher. This changes only the cases in which that would fail.
    """
    from dask.core import flatten
    from distributed.shuffle import _core

    if (original := getattr(_core, "_mean_shard_size", None)) is None:
        return

    def mean_shard_size(shards: Any) -> Any:
        for shard in flatten(shards, container=(tuple, list)):
            if isinstance(shard, Operand.concrete):
                return shard.nbytes  # It only chooses between two ways to send them.
        return original(shards)

    _core._mean_shard_size = mean_shard_size


@functools.cache
def register() -> None:
    from dask.array.dispatch import concatenate_lookup, numel_lookup
    from dask.base import normalize_token
    from dask.sizeof import sizeof

    array = Operand.concrete
    concatenate_lookup.register(array, concatenate)
    numel_lookup.register(array, _count)
    normalize_token.register(array, _token)
    sizeof.register(array, lambda x: x.nbytes)
    with contextlib.suppress(ImportError):  # Dask's own schedulers need no ``distributed``.
        from distributed.protocol import cuda_serialize, dask_serialize

        cuda_serialize.register(array, _leave_to_pickle)
        dask_serialize.register(array, _leave_to_pickle)
        _admit_to_p2p()
