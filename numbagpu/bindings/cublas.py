"""cuBLAS's matrix products, plain and strided-batched."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import NamedTuple

from numbagpu.bindings import headers
from numbagpu.bindings.headers import Library

LARGEST = (1 << 31) - 1  # Of an extent, a leading dimension or a batch count.
# cuBLAS has no 3xTF32, and float32 proper is at least as accurate.
_COMPUTE_TYPES = {"32F": "32F", "3XTF32": "32F", "TF32": "32F_FAST_TF32", "64F": "64F"}
_INTEGER_TYPES = ("CUDA_R_8I", "CUDA_R_32I", "32I")

# Takes the addresses of alpha, A, B, beta and C. The scalars are on the host, and read at once.
Multiply = Callable[[int, int, int, int, int], None]


class Matrix(NamedTuple):
    """Column-major matrices, ``step`` items apart. ``operation`` is "N", "T" or "C"."""

    operation: str
    leading: int
    step: int


class Gemm(NamedTuple):
    """``count`` products ``C = alpha * op(A) op(B) + beta * C``, of m x k by k x n.

    For int8, ``compute`` is ignored, and C and the scalars are int32.
    """

    dtype: str
    compute: str
    m: int
    n: int
    k: int
    count: int  # type: ignore[assignment]
    a: Matrix
    b: Matrix
    c: Matrix


@functools.cache
def library() -> Library:
    return Library("cublas", "cublasStatus_t")


def version() -> str:
    cublas, parts = library(), []
    value = cublas.ffi.new("int *")
    for name in ("MAJOR_VERSION", "MINOR_VERSION", "PATCH_LEVEL"):
        cublas.call("cublasGetProperty", getattr(cublas.lib, name), value)
        parts.append(str(value[0]))
    return ".".join(parts)


class Handle:
    """A handle for the current context. Hold ``lock`` from ``direct`` until the work is queued."""

    def __init__(self) -> None:
        self._cublas = cublas = library()
        made = cublas.ffi.new("cublasHandle_t *")
        cublas.call("cublasCreate_v2", made)
        self._mode = 0
        self._handle = made[0]
        self._set_stream = cublas.by_address("cublasSetStream_v2")
        self._set_workspace = cublas.by_address("cublasSetWorkspace_v2")
        self.lock = threading.Lock()

    def direct(self, stream: int, workspace: int, nbytes: int) -> None:
        """In this order, because setting the stream brings back the library's own workspace."""
        if status := self._set_stream(self._handle, stream):
            raise self._cublas.error("cublasSetStream_v2", status)
        if status := self._set_workspace(self._handle, workspace, nbytes):
            raise self._cublas.error("cublasSetWorkspace_v2", status)

    def multiplier(self, gemm: Gemm) -> Multiply:
        cublas, lib = self._cublas, self._cublas.lib
        batched = gemm.count > 1
        name = "cublasGemmStridedBatchedEx" if batched else "cublasGemmEx"
        function = cublas.by_address(name)
        if gemm.dtype == "int8":
            source, target, arithmetic = _INTEGER_TYPES
        else:
            source = target = headers.DATA_TYPES[gemm.dtype]
            arithmetic = _COMPUTE_TYPES[gemm.compute]
        operations = (getattr(lib, f"CUBLAS_OP_{x.operation}") for x in (gemm.a, gemm.b))
        head = (self._handle, *operations, gemm.m, gemm.n, gemm.k)
        of_a, of_b, of_c = (
            (getattr(lib, kind), x.leading, *([x.step] if batched else []))
            for kind, x in ((source, gemm.a), (source, gemm.b), (target, gemm.c))
        )
        compute = getattr(lib, f"CUBLAS_COMPUTE_{arithmetic}")
        tail = (*([gemm.count] if batched else []), compute, lib.CUBLAS_GEMM_DEFAULT)

        # Without it the partial sums of halves may be rounded to half. It slows other dtypes.
        is_half = gemm.dtype in ("float16", "bfloat16")
        mode = lib.CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION * is_half

        def multiply(alpha: int, a: int, b: int, beta: int, c: int) -> None:
            if mode != self._mode:
                cublas.call("cublasSetMathMode", self._handle, mode)
                self._mode = mode
            if status := function(*head, alpha, a, *of_a, b, *of_b, beta, c, *of_c, *tail):
                raise cublas.error(name, status)

        return multiply
