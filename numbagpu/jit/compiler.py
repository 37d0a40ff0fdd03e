"""Compiles a kernel to machine code for a given architecture, with or without a device."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from numbagpu.core import libraries
from numbagpu.jit.cache import disk_cache, notices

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


class KernelJob(NamedTuple):
    """Compiling ``make(*specialization)``. Its entry is the kernel's name, a zero and its image.

    Without ``arguments``, each of the function's parameters is a 64-bit word. ``compile`` is
    ``compile_kernel``, or what the tests' emulator has put in its place, which a helper must use.
    """

    make: Callable[..., Callable[..., None]]
    specialization: tuple[Any, ...]
    arguments: tuple[Any, ...] | None
    bounds: Bounds
    cc: tuple[int, int]
    driver_version: Any
    compile: Callable[..., Binary]

    @property
    def title(self) -> str:
        return f"kernels for {notices.family_of(self.make.__module__)}"

    def key(self) -> str:
        name = f"{self.make.__module__}.{self.make.__qualname__}"
        sources = [disk_cache.fingerprint(module) for module in (self.make.__module__, __name__)]
        versions = (self.cc, self.driver_version, toolchain())
        return repr(
            (name, self.specialization, self.bounds, str(self.arguments), sources, versions)
        )

    def build(self) -> bytes:
        from numba import int64
        from numba.cuda import dispatcher

        from numbagpu.jit.cache import helpers

        if helpers.is_helper:  # Numba would make a CUDA context, just to ask for the architecture.
            dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=self.cc)
        function = self.make(*self.specialization)
        arguments = self.arguments or (int64,) * function.__code__.co_argcount
        binary = self.compile(function, arguments, self.cc, self.bounds)
        return binary.entry.encode() + b"\0" + binary.image


def toolchain() -> str:
    """The versions and settings that shape generated code."""
    import llvmlite
    import numba
    import numba_cuda
    from numba import cuda

    settings = (cuda.config.OPT, cuda.config.CUDA_DEBUGINFO_DEFAULT)
    return f"{numba.__version__} {numba_cuda.__version__} {llvmlite.__version__} {settings!r}"
