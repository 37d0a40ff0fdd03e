"""``block_fft``: the block FFTs for the caller's own kernels."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numba.core.errors import TypingError

from numbagpu.fft.block import complex_fft, real_fft
from numbagpu.fft.block.complex_fft import Team
from numbagpu.fft.block.rows import scaled
from numbagpu.jit.intrinsics.unrolling import unrolled
from numbagpu.jit.language import device_function, intrinsic, types

_KINDS = ("fft", "ifft", "rfft", "irfft")
_SHORTEST, _LONGEST = 32, 16384
_MOST_DOUBLE_ITEMS = 8192  # Twice as many need 272 KiB of shared memory, which no card has.


def block_fft(n: int, dtype: Any = np.complex64, kind: str = "fft") -> Any:
    """A device function ``f(items, shared, thread)`` that transforms ``n`` points, unnormalised.

    ``f.threads`` threads, numbered by ``thread``, each hold ``f.items_per_thread`` items of
    ``dtype`` in the local array ``items``: item ``k`` is number ``thread + k * f.threads``, before
    and after. ``shared`` is their own ``f.shared_items`` of that dtype, aligned to 16 bytes. Every
    thread of the block must make the call.

    For the real kinds an item of the signal is two samples. The spectrum has ``n // 2`` items, with
    the last bin in the imaginary part of the first.
    """
    n, name = operator.index(n), np.dtype(dtype).name
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {', '.join(_KINDS)}, not {kind!r}")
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
    team = Team(length, complex_fft.usual_held(length, name), name, whole_warps=False)
    function = _as_called_by_users(team, kind)
    function.threads, function.items_per_thread = team.threads, team.held
    function.shared_items = team.shared_items
    return function


def _array_checker(dtype: str) -> Any:
    """``check(items, shared)`` makes no code. Without it, a wrong dtype fails deep within LLVM."""

    def check(_: Any, items: Any, shared: Any) -> Any:
        for name, array in ("items", items), ("shared", shared):
            if not isinstance(array, types.Array) or array.dtype != getattr(types, dtype):
                raise TypingError(
                    f"this block FFT needs {name} to be an array of {dtype}, not {array}; "
                    "give both arrays the dtype that block_fft was given"
                )
        return types.void(items, shared), lambda *_: None

    return intrinsic(check)


def _as_called_by_users(team: Team, kind: str) -> Any:
    real = {"rfft": real_fft.doubled_rfft, "irfft": real_fft.irfft}.get(kind)
    inner = real(team) if real else complex_fft.transform(team, kind == "ifft")
    is_doubled, half, wait = (
        kind == "rfft",
        np.dtype(team.dtype).type(0.5).real,
        complex_fft.barrier(team),
    )

    @device_function
    def halve(k: int, items: Any) -> None:
        items[k] = scaled(items[k], half)

    halve_all, check = unrolled(team.held, halve), _array_checker(team.dtype)

    @device_function
    def block_transform(items: Any, shared: Any, thread: int) -> None:
        check(items, shared)
        inner(items, shared, thread)
        if is_doubled:
            halve_all((items,))
        wait()  # The caller may use the shared array at once.

    return block_transform
