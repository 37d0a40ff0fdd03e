"""``block_fft``: the block FFTs for the caller's own kernels."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from numbagpu.fft.block import complex_fft, real_fft
from numbagpu.fft.block.access import scaled
from numbagpu.fft.block.complex_fft import ThreadGroup
from numbagpu.fft.rules import check_kind
from numbagpu.jit.intrinsics.arguments import array_check
from numbagpu.jit.language import device_function

__all__ = ["block_fft"]

_SHORTEST, _LONGEST = 32, 16384
_MOST_DOUBLE_ITEMS = 8192  # Twice as many need 272 KiB of shared memory, which no card has.


def block_fft(n: int, dtype: Any = np.complex64, kind: str = "fft") -> Any:
    """Makes a device function that does an unnormalised FFT inside your own kernel.

    Parameters
    ----------
    n : int
        The number of points: a power of two from 32 to 16,384.
    dtype : {complex64, complex128}, default complex64
        That of the items.
    kind : {"fft", "ifft", "rfft", "irfft"}, default "fft"
        For the real kinds an item of the signal is two neighbouring samples. The spectrum has ``n
        // 2`` items, with the last bin in the imaginary part of the first.

    Returns
    -------
    device function
        ``f(items, shared, thread)``, which every thread of the block must call. ``f.threads``
        threads, numbered by ``thread``, do one transform. Each has ``f.items_per_thread`` items in
        the local array ``items``, of which item ``k`` is number ``thread + k * f.threads``, before
        and after. ``shared`` is their own shared array of ``f.shared_items`` items, aligned to 16
        bytes, and is free between calls.

    Raises
    ------
    TypeError
        If `dtype` is another one.
    ValueError
        If `kind` or `n` is another one, or the transform has over 8,192 complex128 items.

    Examples
    --------
    >>> from numba import cuda
    >>> fft = ng.fft.block_fft(32)
    >>> threads, count, size = fft.threads, fft.items_per_thread, fft.shared_items
    >>> @cuda.jit
    ... def transform(x):
    ...     items, thread = cuda.local.array(count, np.complex64), cuda.threadIdx.x
    ...     for k in range(count):
    ...         items[k] = x[thread + k * threads]
    ...     fft(items, cuda.shared.array(size, np.complex64, alignment=16), thread)
    ...     for k in range(count):
    ...         x[thread + k * threads] = items[k]
    >>> x = ng.to_device(np.ones(32, "complex64"))
    >>> ng.launch(transform, 1, threads, x)
    >>> ng.to_host(x)[:3].real.tolist()
    [32.0, 0.0, 0.0]
    """
    n, name = operator.index(n), np.dtype(dtype).name
    check_kind(kind)
    if name not in ("complex64", "complex128"):
        raise TypeError(f"the items of a block FFT are complex64 or complex128, not {name}")
    if n.bit_count() != 1 or not _SHORTEST <= n <= _LONGEST:
        raise ValueError(f"n is {n}; pass a power of two from {_SHORTEST} to {_LONGEST}")
    length = n // 2 if "r" in kind else n
    if name == "complex128" and length > _MOST_DOUBLE_ITEMS:
        raise ValueError(
            f"{n} complex128 items do not fit in a block's shared memory; "
            f"use complex64, or n up to {_MOST_DOUBLE_ITEMS}"
        )
    group = complex_fft.usual_group(length, name, whole_warps=False)
    function = _device_function(group, kind)
    function.threads, function.items_per_thread = group.threads, group.per_thread
    function.shared_items = group.shared_items
    return function


def _dtype_check(name: str, dtype: str) -> Any:
    """Without it, an array of the wrong dtype fails deep within the compiler."""
    return array_check(
        np.dtype(dtype),
        f"this block FFT needs {name} to be an array of {dtype}, not {{}}; "
        "give both arrays the dtype that block_fft was given",
    )


def _device_function(group: ThreadGroup, kind: str) -> Any:
    inner = (real_fft if "r" in kind else complex_fft).transform(group, kind.startswith("i"))
    is_doubled, half = kind == "rfft", np.dtype(group.dtype).type(0.5).real
    check_items, check_shared = (_dtype_check(name, group.dtype) for name in ("items", "shared"))
    wait = complex_fft.barrier(group)

    @group.for_each_item
    def halve(k: int, items: Any) -> None:
        items[k] = scaled(items[k], half)

    @device_function
    def block_transform(items: Any, shared: Any, thread: int) -> None:
        check_items(items)
        check_shared(shared)
        inner(items, shared, thread)
        if is_doubled:
            halve((items,))
        wait()  # The caller may use the shared array at once.

    return block_transform
