"""Opens NVIDIA's libraries through cffi, with the declarations in ``cdefs/``."""

from __future__ import annotations

import ast
import functools
import io
from pathlib import Path
from typing import Any

from numbagpu.core import libraries
from numbagpu.core.errors import OutOfMemoryError, VendorError
from numbagpu.jit.cache import disk_cache

# The members of cudaDataType_t, by NumPy's names.
DATA_TYPES = {
    "float16": "CUDA_R_16F",
    "bfloat16": "CUDA_R_16BF",
    "float32": "CUDA_R_32F",
    "float64": "CUDA_R_64F",
    "complex64": "CUDA_C_32F",
    "complex128": "CUDA_C_64F",
}


def header_path(name: str) -> Path:
    """``cdefs/`` lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    packaged = package / "cdefs"
    return (packaged if packaged.is_dir() else package.parent / "cdefs") / f"{name}.h"


@functools.cache
def declarations(name: str) -> Any:
    """An FFI that knows a header. Its type tables are cached, as loading a C parser is slow."""
    import _cffi_backend  # type: ignore[import-untyped]

    header = header_path(name).read_text()
    key = repr(("cffi tables", _cffi_backend.__version__, header))
    if (tables := disk_cache.load(key)) is None:
        tables = repr(_type_tables(header)).encode()
        disk_cache.store(key, tables)
    return _cffi_backend.FFI(name, **ast.literal_eval(tables.decode()))


def _type_tables(header: str) -> dict[str | None, Any]:
    """The arguments of the one call in cffi's out-of-line module. As data, they need no exec."""
    from cffi import FFI, recompiler

    ffi, module = FFI(), io.StringIO()
    ffi.cdef(header)
    # The steps of ``ffi.emit_python_code``, which would also print to the caller's stdout.
    writer = recompiler.Recompiler(ffi, "tables", target_is_python=True)
    writer.collect_type_table()
    writer.collect_step_tables()
    writer.write_source_to_f(module, None)
    (call,) = (n for n in ast.walk(ast.parse(module.getvalue())) if isinstance(n, ast.Call))
    return {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}


def open_library(name: str) -> Any:
    return declarations(name).dlopen(libraries.locate(name))


class Library:
    """An open vendor library whose calls return a status of the enum ``status_type``."""

    def __init__(self, name: str, status_type: str) -> None:
        self.ffi = declarations(name)
        self.lib = open_library(name)
        self._status_names = self.ffi.typeof(status_type).elements

    def error(self, call: str, status: int) -> Exception:
        name = self._status_names.get(status, "an unknown error")
        if name.endswith("ALLOC_FAILED"):
            return OutOfMemoryError(f"{call} ran out of memory ({name})")
        return VendorError(call, status, name)

    def call(self, function: str, *args: Any) -> None:
        if status := getattr(self.lib, function)(*args):
            raise self.error(function, status)

    def by_address(self, function: str) -> Any:
        """A function, unchecked, taking its ``void *``s and streams as plain integers.

        That spares a hot call one ``ffi.cast`` for each.
        """
        pointer = getattr(self.lib, function)
        arguments = [
            "uintptr_t" if ctype.cname in ("void *", "struct CUstream_st *") else ctype.cname
            for ctype in self.ffi.typeof(pointer).args
        ]
        return self.ffi.cast(f"int(*)({', '.join(arguments)})", pointer)

    def address_of(self, function: str) -> int:
        return int(self.ffi.cast("uintptr_t", getattr(self.lib, function)))
