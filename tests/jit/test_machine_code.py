"""Every kernel compiles for sm_80 and sm_90, stays in registers, and keeps to its precision."""

import io
import re

import ml_dtypes
import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import numbagpu as ng
from numbagpu.jit import compiler
from numbagpu.runtime.dispatch import launcher


def single(*shape):
    return ng.empty(shape, "float32")


def reversed_in_place(x, axis=-1):
    return ng.bit_reverse(x, axis, out=x)


def filtered(dtype, responses):
    return ng.fft.spectral_filter(ng.empty(6, dtype), ng.empty((responses, 6), dtype))


def squared(subscripts, shape, dtype):
    return ng.einsum(subscripts, ng.empty(shape, dtype), ng.empty(shape, dtype))


def stacked(dtype):
    return squared("bij,bjk->bik", (8192, 8, 8), dtype)


# A call, the kernel that it must choose, and whether that may use double precision.
CASES = {
    "dense scale": (lambda: ng.scale(single(99), 0.5), "strided", False),
    "dense fill": (lambda: ng.fill(single(99), 1), "strided", False),
    "dense bytes": (lambda: ng.copy(ng.empty(99, "uint8")), "strided", False),
    "dense widening": (lambda: ng.empty(99, "uint8").astype("complex64"), "strided", False),
    "dense half": (lambda: ng.scale(ng.empty(99, "float16"), 0.5), "strided", False),
    "dense complex": (lambda: ng.scale(ng.empty(99, "complex64"), 1j), "strided", False),
    "dense conjugate": (lambda: ng.empty(99, "complex64").conj(), "strided", False),
    "dense double": (lambda: ng.scale(ng.empty(99, "complex128"), 1j), "strided", True),
    "strided": (lambda: ng.scale(single(99)[::2], 0.5), "strided", False),
    "strided wide": (lambda: ng.scale(single(9, 64)[:, :32], 0.5), "strided", False),
    "strided many axes": (lambda: ng.copy(single(*[2] * 9).T), "strided", False),
    "tiled": (lambda: ng.scale(single(99, 99).T, 0.5, out=single(99, 99)), "tiled", False),
    "tiled 16 bytes": (lambda: ng.copy(ng.empty((99, 99), "complex128").T), "tiled", False),
    "reversal tiles": (lambda: ng.bit_reverse(single(4096)), "tiles", False),
    "reversal tiles in place": (lambda: reversed_in_place(single(4096)), "tiles", False),
    "reversal rows": (lambda: ng.bit_reverse(single(9, 64)), "rows", False),
    "reversal gather": (lambda: reversed_in_place(single(64, 9), 0), "gather", False),
    "bfloat16": (lambda: ng.scale(ng.empty(99, ml_dtypes.bfloat16), 2), "strided", False),
    "sum": (lambda: ng.einsum("ij->i", single(9, 99)), "reduction", False),
    "sum of halves": (lambda: squared("i,i", (99,), "float16"), "reduction", False),
    "sum of complex": (lambda: squared("i,i", (99,), "complex64"), "reduction", False),
    "sum many axes": (
        lambda: ng.einsum("abcdef,fedcba", *[single(*[2] * 6)] * 2),
        "reduction",
        False,
    ),
    "tiles": (lambda: squared("ij,jk", (256, 256), "int32"), "tiles", False),
    "small matrices": (lambda: squared("ij,jk", (32, 32), "float32"), "reduction", False),
    "tiny matrices": (lambda: stacked("float32"), "strided", False),
    "tiny matrices of halves": (lambda: stacked("float16"), "strided", False),
    "tiny matrices, double": (lambda: stacked("complex128"), "strided", True),
    "vector by halves": (
        lambda: ng.empty(16, "float16") @ ng.empty((16, 64), "float16"),
        "reduction",
        False,
    ),
    "tiles 8 bytes": (lambda: squared("ij,jk", (256, 256), "int64"), "tiles", False),
    "broadcast": (lambda: single(9, 64) * single(9, 1), "strided", False),
    "two transposed": (lambda: ng.add(*[single(99, 99).T] * 2, out=single(99, 99)), "tiled", False),
    "exponential": (lambda: ng.exp(single(99)), "strided", False),
    "magnitude": (lambda: abs(ng.empty(99, "complex64")), "strided", False),
    "argmax across": (lambda: single(9, 64).argmax(0), "reduction", False),
    "bytes across": (lambda: ng.empty((9, 64), "uint8").sum(0), "reduction", False),
    "variance": (lambda: single(9, 64).var(1), "reduction", False),
    "scan": (lambda: single(9, 64).cumsum(1), "scan", False),
    "gather": (lambda: single(9, 64)[:, [1, 2]], "strided", False),
    "frequencies": (lambda: ng.fft.fftfreq(9), "strided", True),
    "product in place": (lambda: filtered("complex64", 1), "strided", False),
    "product in place, double": (lambda: filtered("complex128", 1), "strided", True),
    "outer product": (lambda: filtered("complex64", 3), "strided", False),
}


def stack_bytes(image):
    """The largest frame, which holds local arrays and spills, from its EIATTR_FRAME_SIZE."""
    records = ELFFile(io.BytesIO(image)).get_section_by_name(".nv.info").data()
    sizes = re.findall(rb"\x04\x11\x08\x00....(....)", records, re.DOTALL)
    return max(int.from_bytes(size, "little") for size in sizes)


@pytest.mark.parametrize("cc", [(8, 0), (9, 0)], ids=["sm_80", "sm_90"])
@pytest.mark.parametrize("case", CASES)
def test_machine_code(case, cc, monkeypatch):
    call, name, is_double = CASES[case]
    launches, load = [], launcher._function
    monkeypatch.setattr(
        launcher, "_function", lambda *given: launches.append(given[-1]) or load(*given)
    )
    ng.cache.clear()
    call()
    (launch,) = {id(each): each for each in launches}.values()  # A template asks again.
    make, specialization, threads, *_ = launch.kernel
    assert make.__name__ == name
    ptx = compiler.compile_ptx(make(*specialization), launch.parameter_types(), cc, threads)
    assert f"sm_{cc[0]}{cc[1]}" in ptx
    assert stack_bytes(compiler.assemble(ptx, cc)) == 0
    arithmetic = re.findall(r"\b(?:add|sub|mul|fma|div|cvt)\.[\w.]*f64", ptx)
    assert bool(arithmetic) == is_double
    if case.startswith("dense") or "product" in case:
        assert re.search(r"st\.global\.(v4\.[bfsu]32|v2\.[bfsu]64)", ptx)


TWIDDLING_CALLS = {
    "dct 2": (lambda: ng.fft.dct(single(9, 6)), {"reorder"}),
    "dct 4, many axes": (lambda: ng.fft.dct(single(*[3] * 6, 4)[(slice(2),) * 6], 4), {"reorder"}),
    "layer": (lambda: ng.fft.layer(ng.empty(8, "complex64"), 1), {"butterflies"}),
    "dct 3 double": (lambda: ng.fft.dct(ng.empty(6, "float64"), 3), {"reorder"}),
}


@pytest.mark.parametrize("case", TWIDDLING_CALLS)
def test_cosine_and_layer_kernels(case, monkeypatch):
    call, names = TWIDDLING_CALLS[case]
    launches, load = {}, launcher._function

    def note(device, kernel, step):
        launches[kernel.make.__name__] = step
        return load(device, kernel, step)

    monkeypatch.setattr(launcher, "_function", note)
    ng.cache.clear()
    call()
    for launch in (launches[name] for name in names):
        make, specialization, threads, *_ = launch.kernel
        for cc in (8, 0), (9, 0):
            ptx = compiler.compile_ptx(make(*specialization), launch.parameter_types(), cc, threads)
            assert stack_bytes(compiler.assemble(ptx, cc)) == 0
            assert bool(re.search(r"\.f64\b", ptx)) == ("double" in case)


def words(*shape):
    return ng.empty(shape, "uint32")


POINT = (1, 2, 3, 4)
CIRCLE_CALLS = {
    "evaluate": lambda: ng.circle.evaluate(words(1 << 20), 2),
    "ten strided layers": lambda: ng.circle.interpolate(words(4, 1 << 20), order="natural"),
    "reversed short columns": lambda: ng.circle.interpolate(
        words(1 << 10, 1 << 12), order="natural"
    ),
    "lde": lambda: ng.circle.lde(words(4, 1 << 20), 1),
    "lde of short columns": lambda: ng.circle.lde(words(1 << 14, 1 << 8), 1),
    "eval_at_point": lambda: ng.circle.eval_at_point(words(1 << 14), POINT, POINT, check=True),
    "orders": lambda: [ng.circle.to_storage_order(words(n)) for n in (8, 1 << 12)],
    "layer": lambda: ng.circle.fft_layer(words(8), 0, ng.circle.twiddles(3, 0, inverse=True)),
}


@pytest.mark.emulated
@pytest.mark.parametrize("case", CIRCLE_CALLS)
def test_circle_kernels_stay_in_registers(case, monkeypatch):
    launches = {}

    def note(step, *_):
        launches[step.kernel] = step
        return lambda *_: None

    ng.cache.clear()
    with monkeypatch.context() as patch:
        patch.setattr(launcher.Launch, "bind", note)
        patch.setattr("numbagpu.circle.operands.to_host", lambda *_, **__: 1 << 40)
        CIRCLE_CALLS[case]()
    ng.cache.clear()
    assert launches
    for kernel, launch in launches.items():
        function = kernel.make(*kernel.specialization)
        for cc in (8, 0), (9, 0):
            ptx = compiler.compile_ptx(function, launch.parameter_types(), cc, kernel.bounds())
            assert stack_bytes(compiler.assemble(ptx, cc)) == 0, (kernel, cc)


def test_the_stack_check_sees_a_local_array():
    from numba import cuda, types

    def spills(pointer, k):
        items = cuda.local.array(64, np.int64)
        for j in range(64):
            items[j] = pointer[j]
        pointer[0] = items[k]

    ptx = compiler.compile_ptx(spills, (types.CPointer(types.int64), types.int64), (9, 0), 32)
    assert stack_bytes(compiler.assemble(ptx, (9, 0))) >= 512
