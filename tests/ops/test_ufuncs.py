"""Every elementwise function against NumPy. Without a device, the mixed dtypes are sampled."""

import itertools
import math
import random
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import numbagpu as ng
from numbagpu.core.layout import View
from numbagpu.jit import compiler
from numbagpu.ops.engine.expressions import item, node, store
from numbagpu.ops.engine.maps import map_launch
from tests.helpers import COMPLEXES, DTYPES, only_these_in_ci
from tests.ops.elementwise import (
    ALL_DTYPES,
    BINARY,
    COMPARISONS,
    UNARY,
    all_pairs,
    assert_agrees,
    check,
    special_values,
)

# Once promoted, mixed operands run the same code as others. These cover each rule of promotion.
MIXED = ["add", "bitwise_xor", "divide", "floor_divide", "less", "logical_and", "maximum", "pow"]
PYTHON_NUMBERS = [True, 3, -2, 300, 2**63, -(2**70), 0.1, -0.0, 1e300, math.nan, 2 - 1.5j]
NUMPY_NUMBERS = [np.True_, np.int8(3), np.uint64(2**63), np.float16(0.1), np.float64(0.1)]
NUMPY_NUMBERS += [np.float32(2.5), np.complex64(1j)]
COMMON = ["int8", "uint64", "float32", "complex64"]


def sampled(values, count):
    return only_these_in_ci(values, random.Random(19).sample(values, count))


@pytest.mark.parametrize(
    "dtype",
    only_these_in_ci(ALL_DTYPES, [*COMMON, "bool", "int64", "float16", "bfloat16", "complex128"]),
)
def test_special_values(dtype):
    check(UNARY, [special_values(dtype)])
    check(BINARY, all_pairs(dtype, dtype))


@pytest.mark.parametrize("dtype", only_these_in_ci(DTYPES, COMMON))
@given(data=st.data())
def test_any_values(dtype, data):
    drawn = "uint16" if dtype == "float16" else dtype  # Hypothesis would reject most halves.
    a, b = (data.draw(arrays(drawn, 32)).view(dtype) for _ in range(2))
    check(UNARY, [a])
    check(BINARY, [a, b])


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_complex_values_of_every_size_and_near_the_unit_circle(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    turns = np.exp(2j * np.pi * rng.random(2000))
    small = turns * limits.eps ** rng.random(2000)
    parts = rng.choice([-1, 1], 4000) * 2 ** rng.uniform(limits.minexp, limits.maxexp, 4000)
    z = np.concatenate(
        [turns, turns - 1, 5 * turns, small, 1 + small, 1j + small, parts.view(complex)]
    )
    check(UNARY, [z.astype(dtype)])
    check(BINARY, [z.astype(dtype), rng.permutation(z).astype(dtype)])


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_the_dtypes_and_errors_of_every_pair(dtype):
    """Empty arrays need no kernels."""
    x = np.empty(0, dtype)
    check(UNARY, [x])
    for other in ALL_DTYPES:
        check(BINARY, [x, np.empty(0, other)])
    for number in True, 3, 0.1, 1j, *NUMPY_NUMBERS:
        check(BINARY, [x, number], [number, x])


@pytest.mark.parametrize(
    "pair", sampled(list(itertools.combinations(ALL_DTYPES, 2)), 5), ids="-".join
)
def test_mixed_dtypes(pair):
    a, b = all_pairs(*pair)
    check(MIXED, [a, b], [b, a])


def test_int64_is_compared_exactly_with_uint64():
    a, b = all_pairs("int64", "uint64")
    check(COMPARISONS, [a, b], [b, a])


@pytest.mark.parametrize("dtype", sampled(ALL_DTYPES, 1))
@pytest.mark.parametrize("numbers", [PYTHON_NUMBERS, NUMPY_NUMBERS], ids=["python", "numpy"])
def test_numbers_in_either_place(dtype, numbers):
    x = special_values(dtype, few=True)
    for number in numbers:
        check(MIXED, [x, number], [number, x])


@pytest.mark.parametrize(
    "dtype", only_these_in_ci(["bool", "int8", "uint8", "int64", "uint64"], COMMON)
)
def test_python_integers_beyond_the_dtype(dtype):
    x = special_values(dtype)
    for number in -(2**70), -(2**63) - 1, -129, -128, -1, 127, 128, 256, 2**63, 2**64 - 1, 2**64:
        check(["add", *COMPARISONS], [x, number], [number, x])


@pytest.mark.parametrize("dtype", ["float32", "complex64", "int8"])
@pytest.mark.parametrize("exponent", [2, 2.0, 0.5])
def test_the_powers_that_have_shortcuts(dtype, exponent):
    x = special_values(dtype)
    promoted, name = x.astype(np.result_type(x, exponent)), "square" if exponent == 2 else "sqrt"
    actual = ng.to_host(ng.pow(ng.to_device(x), exponent))
    with np.errstate(all="ignore"):
        assert_agrees(name, [promoted], actual, getattr(np, name)(promoted))


def test_small_whole_powers_of_complex_numbers_are_exact():
    z, n = np.full(30, 1 + 1j, "complex64"), np.arange(-10, 20).astype("complex64")
    assert (ng.to_host(ng.pow(ng.to_device(z), ng.to_device(n))) == z**n).all()


def test_complex_division_squares_nothing():
    z = np.array([3e30 + 4e30j, 3e-30 - 4e-30j], "complex64")
    np.testing.assert_allclose(ng.to_host(ng.to_device(2 * z) / ng.to_device(z)), 2, 1e-6)


@pytest.mark.parametrize("dtype", only_these_in_ci(DTYPES, ["int8", "float16"]))
def test_where_and_clip(dtype):
    values = special_values(dtype, few=True)
    operands = list(np.random.default_rng(0).choice(values, (3, 4096)))
    if values.dtype.kind != "c":
        check(["clip"], operands, [operands[0], 1, 2], [operands[0], None, 2.5])
    check(["where"], operands, [operands[0], 1, operands[1]], [operands[0], 0.5, 2])


def test_clip_to_python_integers_beyond_the_dtype():
    x = ng.asarray(np.array([0, 7, 255], np.uint8))
    assert ng.to_host(ng.clip(x, -(2**70), 2**70)).tolist() == [0, 7, 255]
    assert ng.to_host(ng.clip(x, -1, 9)).tolist() == [0, 7, 9]
    for bounds in (256, 300), (-2, -1):
        with pytest.raises(OverflowError):
            ng.clip(x, *bounds)


@pytest.mark.parametrize("cc", only_these_in_ci([(8, 0), (9, 0)], [(9, 0)]), ids=str)
def test_complex64_needs_no_float64(cc):
    """CUDA's own sine and cosine use one such product, for angles beyond 10^5."""
    dtype = np.dtype("complex64")
    z = value = item(0, dtype)
    for name in "sqrt", "log", "log1p", "log2", "asin", "acosh", "atanh", "sign", "reciprocal":
        value = node(name, dtype, value)
    for name in "exp", "expm1", "cosh", "tan":
        value = node(name, dtype, value)
    value = node("pow", dtype, node("divide", dtype, value, z), z)
    launch = map_launch((store(1, value),), [View((1024,), (8,), dtype)] * 2)
    kernel = launch.kernel.make(*launch.kernel.specialization)
    ptx = compiler.compile_ptx(kernel, launch.parameter_types(), cc, launch.kernel.threads)
    found = set(re.findall(r"\b[a-z]+\.[\w.]*f64[\w.]*", ptx))
    assert found <= {"cvt.rn.f64.s64", "mul.f64", "mul.rn.f64", "cvt.rn.f32.f64"}
    assert "cvt.f64.f32" not in ptx
