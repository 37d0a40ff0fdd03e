"""The callbacks' real LTO-IR, linked to a C++ caller that has cuFFT's prototypes."""

import re

import numpy as np
import pytest

from numbagpu.bindings import cufft
from numbagpu.fft.cufft.callback_kernels import CallbackSpec, UserFunction, callback
from numbagpu.jit.intrinsics.arguments import ArrayForm
from numbagpu.jit.language import device_function

core = pytest.importorskip("cuda.core")

CALLER = """
__device__ {item} cufftJITCallbackLoad{name}(void *, unsigned long long, void *, void *);
__device__ void cufftJITCallbackStore{name}(void *, unsigned long long, {item}, void *, void *);
extern "C" __global__ void caller(void *in, void *out, void *info) {{
    {item} value = cufftJITCallbackLoad{name}(in, threadIdx.x, info, 0);
    cufftJITCallbackStore{name}(out, threadIdx.x, value, info, 0);
}}
"""


def load(x, i, window):
    return x[i] * window[i % window.size]


def store(out, i, value):
    out[i] = value


@pytest.mark.parametrize(
    ("dtype", "item", "name", "only_scales"),
    [
        ("complex64", "float2", "Complex", False),
        ("complex64", "float2", "Complex", True),
        ("complex128", "double2", "DoubleComplex", False),
        ("float32", "float", "Real", False),
        ("float64", "double", "DoubleReal", True),
    ],
)
def test_callbacks_are_inlined(dtype, item, name, only_scales):
    from tests.emulator.callbacks import real_compile_function

    dtype, window = np.dtype(dtype), ArrayForm((1000,), (4,), np.dtype("float32"))
    loader, storer = (
        UserFunction(device_function(load), (None,)),
        UserFunction(device_function(store)),
    )
    bins = (1, 1000) if dtype.kind == "c" else None
    specs = (
        CallbackSpec(False, dtype, dtype, 1.0, loader, (window,), 1 << 20, bins),
        CallbackSpec(True, dtype, dtype, 0.3, None if only_scales else storer, size=1 << 20),
    )
    codes = [
        real_compile_function(*callback(s), cufft.callback_symbol(s.is_store, dtype.name), (9, 0))
        for s in specs
    ]
    target = {"arch": "sm_90", "link_time_optimization": True}
    options = core.ProgramOptions(relocatable_device_code=True, **target)
    caller = core.Program(CALLER.format(item=item, name=name), "c++", options).compile("ltoir")
    objects = [caller, *map(core.ObjectCode.from_ltoir, codes)]
    assert core.Linker(*objects, options=core.LinkerOptions(**target)).link("cubin").code
    linked = core.Linker(*objects, options=core.LinkerOptions(ptx=True, **target)).link("ptx")
    ptx = bytes(linked.code).decode()
    assert not re.search(r"\bcall\b|\.local|\b(div|rem)\.", ptx)
    assert ptx.count("st.global") == 1
    assert (".f64" in ptx) == item.startswith("double")
