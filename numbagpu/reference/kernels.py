"""``launch``, which runs a kernel's Python source once for each thread."""

from __future__ import annotations

import math
import operator
import types
from typing import Any

import numpy as np

from numbagpu.core.containers import leaves, mapped
from numbagpu.core.layout import Ints
from numbagpu.reference import recording
from numbagpu.reference.blocks import Block
from numbagpu.reference.checks import on_host
from numbagpu.reference.intrinsics import Cast, Cuda, KernelArray, quiet
from numbagpu.reference.rebinding import names_in, python_function, rebound

__all__ = ["launch", "launch_dims"]

_MOST_BLOCKS, _MOST_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64)


def launch_dims(n: int) -> tuple[int, int]:
    """A grid and a block with a thread for each of `n` items.

    See Also
    --------
    numbagpu.launch_dims

    Examples
    --------
    >>> ng.reference.launch_dims(1000)
    (4, 256)
    """
    if not 0 <= operator.index(n) <= _MOST_BLOCKS[0] * 256:
        raise ValueError(f"a grid covers 0 to {_MOST_BLOCKS[0] * 256:,} items, not {n:,}")
    return max(1, -(-operator.index(n) // 256)), 256


def _dimensions(name: str, value: Any, limits: Ints) -> Ints:
    sizes = tuple(map(operator.index, value if isinstance(value, tuple | list) else (value,)))
    if len(sizes) > 3 or not all(1 <= n <= most for n, most in zip(sizes, limits, strict=False)):
        raise ValueError(f"{name} is {value!r}; pass up to 3 sizes, from 1 to {limits}")
    return (*sizes, 1, 1, 1)[:3]


def _argument(x: Any) -> Any:
    """Numba gives a Python number 64 bits, whatever it meets."""
    if isinstance(x, np.ndarray) or hasattr(x, "__cuda_array_interface__"):
        return on_host(x).view(KernelArray)
    if isinstance(x, np.integer):
        return Cast(x.dtype)(x)
    return np.asarray(x)[()] if type(x) in (int, float, complex) else x


class _Translation:
    """A kernel and the functions that it calls, with `Cuda` in place of ``numba.cuda``."""

    def __init__(self, cuda: Cuda) -> None:
        self._cuda = cuda
        self._made: dict[Any, Any] = {}
        self.names: set[str] = set()

    def __call__(self, x: Any, depth: int = 0) -> Any:
        if isinstance(x, types.ModuleType):
            return self._module(x, depth)
        home = str(getattr(x, "__module__", ""))
        if inner := python_function(x):
            self.names |= names_in(inner.__code__)
            return rebound(inner, self, self._made)
        if home == "math":
            return quiet(x)
        if isinstance(x, type) and issubclass(x, np.integer):
            return Cast(x)
        if home.startswith("numba.") and hasattr(x, "cast_python_value"):
            return Cast(str(x))
        if home.startswith("numba.cuda") and hasattr(x, "__name__"):
            self.names.add(x.__name__)
            return getattr(self._cuda, x.__name__) if x.__name__ in dir(self._cuda) else x
        return _argument(x) if isinstance(x, np.ndarray | float) else x

    def _module(self, module: types.ModuleType, depth: int) -> Any:
        if module.__name__ == "numba.cuda":
            return self._cuda
        if depth > 3:  # Modules may import each other.
            return module
        used = {
            name: self(vars(module)[name], depth + 1) for name in self.names & vars(module).keys()
        }
        return types.SimpleNamespace(**vars(module) | used)


def _place(index: Any, rank: int, sizes: Ints) -> None:
    rest, index.x = divmod(rank, sizes[0])
    index.z, index.y = divmod(rest, sizes[1])
    index.rank = rank


def launch(
    kernel: Any,
    grid: Any,
    block: Any,
    *args: Any,
    shared_bytes: int = 0,
    cluster: Any = None,
    stream: Any = None,
) -> None:
    """Interprets a ``@cuda.jit`` kernel on NumPy arrays, one block after another.

    See Also
    --------
    numbagpu.launch

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def number(x):
    ...     x[cuda.grid(1)] = cuda.blockIdx.x
    >>> x = ng.reference.zeros(4)
    >>> ng.reference.launch(number, 2, 2, x)
    >>> x
    array([0., 0., 1., 1.])
    """
    if not hasattr(kernel, "py_func") or not type(kernel).__module__.startswith("numba.cuda"):
        raise TypeError(f"launch takes a kernel made by @numba.cuda.jit, not {kernel!r}")
    blocks, threads = (
        _dimensions("grid", grid, _MOST_BLOCKS),
        _dimensions("block", block, _MOST_THREADS),
    )
    if math.prod(threads) > 1024:
        raise ValueError(f"block is {block!r}, but one can have at most 1024 threads")
    if operator.index(shared_bytes) < 0:
        raise ValueError(f"shared_bytes is {shared_bytes:,}; pass 0 or more")
    if cluster is not None:
        raise ValueError("the reference has no clusters; see device_info().has_clusters")
    translate = _Translation(cuda := Cuda(blocks, threads, shared_bytes))
    function, values = translate(kernel), mapped(_argument, args)
    has_barriers = any("sync" in name for name in translate.names)

    def thread(rank: int) -> None:
        _place(cuda.threadIdx, rank, threads)
        try:
            function(*values)
        except Exception as error:
            error.add_note(f"in thread {rank} of block {cuda.blockIdx.rank} of {function.__name__}")
            raise

    def step() -> None:
        with recording.setting("is_inside", True), np.errstate(all="ignore"):
            for rank in range(math.prod(blocks)):
                _place(cuda.blockIdx, rank, blocks)
                cuda.block = Block(math.prod(threads))
                cuda.block.run(thread, has_barriers)

    if tape := recording.tape_for(stream):
        return tape.steps.append(step)
    for x in leaves(values):
        recording.check_written(x)
    return step()
