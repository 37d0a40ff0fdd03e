"""``block_fft``: the block FFTs for the caller's own kernels."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from numbagpu.core.layout import real_dtype
from numbagpu.fft.block import launches
from numbagpu.fft.block.operations import half_spectrum, real_signal
from numbagpu.fft.block.stockham.exchanges import Lanes
from numbagpu.fft.block.stockham.groups import ThreadGroup
from numbagpu.fft.block.stockham.member import Items, Member, SharedRow
from numbagpu.fft.rules import check_kind
from numbagpu.jit import symbolic
from numbagpu.jit.intrinsics.arguments import array_check
from numbagpu.jit.language import device_function
from numbagpu.jit.symbolic import Complex, Item, Pointer, select

__all__ = ["block_fft"]

_SHORTEST, _LONGEST = 32, 16384


def block_fft(n: int, dtype: Any = np.complex64, kind: str = "fft") -> Any:
    """Makes a device function that does an unnormalised FFT inside your own kernel.

    Parameters
    ----------
    n : int
        The number of points: from 32 to 16,384, and even for the real kinds. One with a prime factor
        over 31 takes about four times as long, and at most half as many items fit.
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
        and after. Where that reaches past the end, the item is ignored, and left undefined.
        ``shared`` is their own shared array of ``f.shared_items`` items, aligned to 16
        bytes, and is free between calls.

    Raises
    ------
    TypeError
        If `dtype` is another one.
    ValueError
        If `kind` or `n` is another one, or the transform needs over 16,384 complex64 or 8,192
        complex128 items.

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
    if not _SHORTEST <= n <= _LONGEST or ("r" in kind and n % 2):
        raise ValueError(
            f"n is {n}; pass a length from {_SHORTEST} to {_LONGEST}, and an even one if it is real"
        )
    group = launches.group_for_samples(
        n, real_dtype(np.dtype(name)) if "r" in kind else np.dtype(name)
    )
    if group is None:
        raise ValueError(
            f"a transform of {n} points in {name} does not fit in a block's shared memory; use "
            "complex64, a shorter one, or a length from next_fast_len, which needs half as much"
        )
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
    check_items, check_shared = (_dtype_check(name, group.dtype) for name in ("items", "shared"))

    @symbolic.in_place_function
    def transform(array: Pointer, shared: Pointer, thread: Item) -> None:
        member = Member(group, thread, SharedRow(shared), Lanes(group.shared_items), False)
        items = [(array + k).load()[0] for k in range(group.per_thread)]
        for k, item in enumerate(_transformed(member, items, kind)):
            (array + k).store(item)
        member.wait()  # The caller may use the shared array at once.

    @device_function
    def block_transform(items: Any, shared: Any, thread: int) -> None:
        check_items(items)
        check_shared(shared)
        transform(items, shared, thread)

    return block_transform


def _transformed(member: Member, items: Items, kind: str) -> Items:
    if "r" not in kind:
        return member.fft(items, inverse=kind == "ifft")
    if kind == "irfft":
        return real_signal(member, member.share(items, items[0].imag.to(member.group.dtype)))
    outputs, factor = half_spectrum(member, items)
    first, *others, last = (each.value.scaled(factor) for each in outputs)
    return [Complex(first.real, select(member.thread == 0, last.real, first.imag)), *others]
