"""Compiles a kernel to machine code for a given architecture, with or without a device."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbagpu.core import libraries

# The most threads of a block, and optionally the fewest blocks that a multiprocessor must hold.
Bounds = int | tuple[int, int]


class Binary(NamedTuple):
    entry: str
    image: bytes


def compile_ptx(
    function: Callable[..., None], arguments: Sequence[Any], cc: tuple[int, int], bounds: Bounds
) -> str:
    """PTX of a kernel that is launched within ``bounds``."""
    from numba import cuda

    for name in ("nvvm", "nvrtc"):
        libraries.locate(name)
    ptx, _ = cuda.compile_ptx(function, tuple(arguments), cc=cc, launch_bounds=bounds)
    return str(ptx)


def assemble(ptx: str, cc: tuple[int, int]) -> bytes:
    """Machine code for PTX. The driver could assemble it, but not if it is older than NVVM."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    libraries.locate("nvJitLink")
    options = LinkerOptions(arch=f"sm_{cc[0]}{cc[1]}")
    return bytes(Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code)


def compile_kernel(
    function: Callable[..., None], arguments: Sequence[Any], cc: tuple[int, int], bounds: Bounds
) -> Binary:
    ptx = compile_ptx(function, arguments, cc, bounds)
    (entry,) = re.findall(r"\.entry\s+([\w$]+)", ptx)
    return Binary(entry, assemble(ptx, cc))


def toolchain() -> str:
    """The versions and settings that shape generated code."""
    import llvmlite
    import numba
    import numba_cuda
    from numba import cuda

    settings = (cuda.config.OPT, cuda.config.CUDA_DEBUGINFO_DEFAULT)
    return f"{numba.__version__} {numba_cuda.__version__} {llvmlite.__version__} {settings!r}"
