"""cuBLAS's matrix products, as ``numpy.matmul`` on strided views."""

import dataclasses

import numpy as np

from tests.emulator.contexts import Context, Handles
from tests.emulator.faults import require
from tests.emulator.libraries import Double
from tests.emulator.strided import DATA_TYPES, Layout, are_disjoint, scalar_type, scribble

_COMPUTE = {
    "CUBLAS_COMPUTE_32F": ("float16", "bfloat16", "float32", "complex64"),
    "CUBLAS_COMPUTE_32F_FAST_TF32": ("float32", "complex64"),
    "CUBLAS_COMPUTE_64F": ("float64", "complex128"),
    "CUBLAS_COMPUTE_32I": ("int32",),
}
_DATA_TYPES = DATA_TYPES | {"CUDA_R_8I": np.dtype("i1"), "CUDA_R_32I": np.dtype("i4")}
_WORKSPACE_ALIGNMENT = 256
_SMALLEST_WORKSPACE = 16 << 10


@dataclasses.dataclass(eq=False)
class Handle:
    context: Context
    stream: int = 0
    workspace: tuple | None = None
    mode: int = 0


class Cublas(Double):
    """``last_compute`` is the name of the latest product's compute type."""

    name = "cublas"

    def __init__(self, contexts, streams, memory):
        super().__init__()
        self._contexts, self._streams, self._memory = contexts, streams, memory
        self.handles = Handles("cuBLAS handle", 0x76_0000_0000)
        self.version = (13, 1, 0)
        self.last_compute = None

    def status(self, name):
        name = "CUBLAS_STATUS_" + (name or "").removeprefix("CUBLAS_STATUS_")
        return getattr(self.constants, name, self.constants.CUBLAS_STATUS_INVALID_VALUE)

    def cublasGetProperty(self, part, value):
        value[0] = self.version[part]

    def cublasCreate_v2(self, made):
        self._streams.maybe_wait_for_device()
        made[0] = self.pointer(self.handles.add(Handle(self._contexts.current())))

    def cublasSetMathMode(self, handle, mode):
        self._handle(handle).mode = mode

    def cublasSetStream_v2(self, handle, stream):
        handle = self._handle(handle)
        handle.stream, handle.workspace = stream, None

    def cublasSetWorkspace_v2(self, handle, address, nbytes):
        require(address % _WORKSPACE_ALIGNMENT == 0, "the workspace is not aligned to 256 bytes")
        require(nbytes >= _SMALLEST_WORKSPACE, f"a workspace of {nbytes} bytes")
        self._handle(handle).workspace = address, nbytes

    def cublasGemmEx(self, *args):
        head, a, b, c, tail = args[:7], args[7:10], args[10:13], args[13:17], args[17:]
        self.cublasGemmStridedBatchedEx(*head, *a, 0, *b, 0, *c, 0, 1, *tail)

    def cublasGemmStridedBatchedEx(self, handle, op_a, op_b, m, n, k, alpha, *args):
        a, b, beta, c, (count, compute, _) = args[:4], args[4:8], args[8], args[9:13], args[13:]
        handle = self._handle(handle)
        require(handle.workspace, "the library's own workspace would be shared between streams")
        require(min(m, n, k, count) > 0, "an empty product")
        names = self.ffi.typeof("cudaDataType").elements
        dtypes = *sources, dtype = [_DATA_TYPES[names[x[1]]] for x in (a, b, c)]
        source = np.dtype("i1") if dtype.kind == "i" else dtype
        require(sources == [source] * 2, "mixed data types", "NOT_SUPPORTED")
        self.last_compute = self.ffi.typeof("cublasComputeType_t").elements[compute]
        require(dtype.name in _COMPUTE[self.last_compute], "no such compute type", "NOT_SUPPORTED")
        require(dtype.itemsize > 2 or handle.mode, "partial sums may be rounded to half")
        shapes = ((k, m) if op_a else (m, k), (n, k) if op_b else (k, n), (m, n))
        stacks = [_stack(count, *each) for each in zip(dtypes, shapes, (a, b, c), strict=True)]
        require(not stacks[2][1].overlaps_itself(), "the results overlap")
        held = scalar_type(dtype)
        alpha, beta = (
            np.frombuffer(self.ffi.buffer(self.pointer(address), held.itemsize), held)[0]
            for address in (alpha, beta)
        )
        if dtype.kind == "i":
            _require_imma((op_a, op_b), m, k, stacks, alpha, beta)
        ordinal, workspace = handle.context.ordinal, handle.workspace

        def multiply():
            views = [layout.view(self._memory, ordinal, at, "a matrix") for at, layout in stacks]
            scratch = self._memory.bytes_at(ordinal, *workspace, "the workspace")
            require(all(are_disjoint(scratch, x) for x in views), "the workspace overlaps")
            require(all(are_disjoint(x, views[2]) for x in views[:2]), "A or B overlaps C")
            scribble(scratch[:_SMALLEST_WORKSPACE])
            wide = np.promote_types(held, "f8")
            with np.errstate(all="ignore"):
                left, right = map(_operated, (x.astype(wide) for x in views[:2]), (op_a, op_b))
                product = alpha * (left @ right)
                total = product + beta * views[2].astype(wide) if beta else product
                if dtype.kind == "i":  # Whether it would wrap or saturate is not documented.
                    require((abs(total) <= np.iinfo(dtype).max).all(), "a sum overflows int32")
                views[2][...] = total

        self._streams.submit(self._streams.find_current(handle.stream), "a GEMM", multiply)

    def _handle(self, handle):
        found = self.handles[handle]
        self._contexts.require_current(found.context, "a cuBLAS handle")
        return found


def _require_imma(operations, m, k, stacks, alpha, beta):
    """The manual's conditions for int8 on tensor cores. Other products are slow or refused."""
    require(operations == (1, 0), "int8 matrices that are not TN", "NOT_SUPPORTED")
    require(m % 4 == k % 4 == 0, f"int8 matrices with m = {m} and k = {k}", "NOT_SUPPORTED")
    for address, layout in stacks:
        step, _, leading = layout.strides
        require(address % 4 == step % 4 == leading % 4 == 0, "misaligned int8", "NOT_SUPPORTED")
    require({alpha, beta} <= {0, 1}, "integer scalars other than 0 and 1", "NOT_SUPPORTED")


def _stack(count, dtype, shape, arguments):
    address, _, leading, step = arguments
    require(leading >= shape[0], f"a leading dimension of {leading} for {shape[0]} rows")
    require(step >= 0 and address % dtype.itemsize == 0, "a negative stride or misaligned matrix")
    return address, Layout(dtype, (count, *shape), (step, 1, leading))


def _operated(matrices, operation):
    return (matrices, matrices.mT, matrices.mT.conj())[operation]
