"""The ``chunks`` of a stack of files, for which Dask's errors name neither cause nor remedy."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from dask.array.core import normalize_chunks

from numbagpu.core.layout import DType, Ints

_FORMS = "pass a number of files, a tuple of such numbers, or a size such as '256 MiB'"


def stack_chunks(chunks: Any, shape: Ints, dtype: DType) -> tuple[Ints, ...]:
    """The sizes along each axis of a stack of files, of which only the first may be split."""
    given = chunks.tolist() if isinstance(chunks, np.ndarray) else chunks
    files, *others = _by_axis(given, shape)
    if not all(map(_is_whole, others, shape[1:])):
        raise ValueError(
            f"chunks={chunks!r} splits the images, but each is decoded whole; "
            "chunk only axis 0, and call rechunk on the result"
        )
    if _has_empty_chunk(files):
        raise ValueError(f"each chunk needs at least one file, but chunks is {chunks!r}; {_FORMS}")
    if isinstance(files, list):  # Older versions of Dask hash it.
        files = tuple(files)
    try:
        return tuple(normalize_chunks((files, *[-1] * len(others)), shape, dtype=dtype))
    except (ArithmeticError, TypeError, ValueError) as error:
        raise ValueError(
            f"chunks={chunks!r} does not divide the stack into its {shape[0]} files; {_FORMS}"
        ) from error


def _by_axis(chunks: Any, shape: Ints) -> list[Any]:
    if isinstance(chunks, dict):
        return _from_dict(chunks, len(shape))
    if isinstance(chunks, tuple | list) and _is_by_axis(chunks, shape):
        return list(chunks)
    return [chunks, *[-1] * (len(shape) - 1)]


def _from_dict(chunks: dict[Any, Any], ndim: int) -> list[Any]:
    sizes = [-1] * ndim
    for axis, size in chunks.items():
        if not (isinstance(axis, int | np.integer) and -ndim <= axis < ndim):
            raise ValueError(
                f"chunks names the axis {axis!r}, but the stack has {ndim} axes; the files' is 0"
            )
        sizes[axis] = size
    return sizes


def _is_by_axis(chunks: Any, shape: Ints) -> bool:
    """Rather than each chunk's number of files. Where both fit, Dask's meaning wins."""
    if len(chunks) != len(shape):
        return False
    are_counts = all(isinstance(size, Integral) for size in chunks) and sum(chunks) == shape[0]
    return not are_counts or all(map(_is_whole, chunks[1:], shape[1:]))


def _is_whole(size: Any, extent: int) -> bool:
    if isinstance(size, tuple | list):
        return list(size) == [extent]
    return size in (None, -1, "auto") or (isinstance(size, Integral) and int(size) >= extent)


def _has_empty_chunk(files: Any) -> bool:
    if isinstance(files, tuple | list):
        return not files or any(_is_below_one(size) for size in files)
    return _is_below_one(files) and files != -1


def _is_below_one(size: Any) -> bool:
    return isinstance(size, int | float | np.number) and bool(size < 1)
