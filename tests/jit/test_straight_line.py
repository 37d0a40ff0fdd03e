"""Functions under ``@straight_line``, run in kernels, against NumPy's integers of each width."""

import inspect

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.jit.language import cuda, types
from numbagpu.jit.straight_line import (
    Int32,
    Int64,
    Pointer,
    UInt32,
    UInt64,
    global_pointer,
    only_if,
    select,
    straight_line,
    syncthreads,
)

pytestmark = pytest.mark.usefixtures("_back_end")


def operators(a, b):
    return [a + b, a - b, a * b, a & b, a | b, a ^ b, a << 3, a >> 3, -a, a + 1]


def comparisons(a, b):
    return [a < b, a <= b, a > b, a >= b, a == b, a != b]


@pytest.mark.parametrize("kind", [UInt32, Int32, UInt64, Int64])
def test_operators_keep_to_the_width_and_sign(kind):
    @straight_line
    def compute(found: Pointer[Int64], a: kind, b: kind) -> None:
        flags = [select(flag, kind(1), kind(0)) for flag in (*comparisons(a, b), a.bit(1))]
        for k, value in enumerate(operators(a, b) + flags):
            found[k] = Int64(value)

    @cuda.jit
    def kernel(pairs, out):
        i = cuda.threadIdx.x
        compute(out[i], b=pairs[i, 1], a=pairs[i, 0])

    pairs = np.array([(-2, 5), (5, -2), (2**31 - 1, 2**31 - 1), (2**40 + 1, 2**63 - 1)])
    out = ng.empty((len(pairs), 17), "int64")
    ng.launch(kernel, 1, len(pairs), ng.to_device(pairs), out)
    a, b = pairs.T.astype(kind.__name__.lower())
    expected = [x.astype("int64") for x in (*operators(a, b), *comparisons(a, b), a >> 1 & 1)]
    assert np.array_equal(ng.to_host(out).T, expected)


def test_threads_exchange_vectors_and_store_under_a_condition():
    @straight_line
    def rotate(shared: Pointer[UInt32], address: Int64, thread: UInt32) -> None:
        own = global_pointer(UInt32, address) + thread * 4
        (shared + thread * 4).write(0, own.read(0, 4))
        syncthreads()
        with only_if(thread < 63):
            own.write(2, (shared + thread * 4).read(4, 2))

    @cuda.jit
    def kernel(address):
        rotate(cuda.shared.array(256, types.uint32, alignment=16), address, cuda.threadIdx.x)

    expected = np.arange(256, dtype="uint32").reshape(64, 4)
    x = ng.to_device(expected)
    ng.launch(kernel, 1, 64, x.__cuda_array_interface__["data"][0])
    expected[:-1, 2:] = expected[1:, :2]
    assert np.array_equal(ng.to_host(x), expected)


@straight_line
def mixed(words: Pointer[UInt32], a: Int32) -> None:
    """Forgets a conversion."""
    words[0] += a


@straight_line
def branching(words: Pointer[UInt32], a: UInt32) -> None:
    words[0] = a if a < 3 else words[1]


@pytest.mark.parametrize(
    ("function", "dtype", "argument", "message"),
    [
        (mixed, "uint32", 1, "convert the Int32 to UInt32"),
        (branching, "uint32", 1, "use select or only_if"),
        (branching, "uint32", 1.5, "No implementation"),
        (branching, "uint64", 1, "No implementation"),
    ],
)
def test_mistakes_are_refused_at_compile_time(function, dtype, argument, message):
    @cuda.jit
    def kernel(words):
        function(words, argument)

    with pytest.raises(Exception, match=message):
        ng.launch(kernel, 1, 1, ng.empty(2, dtype))


def test_help_shows_the_function_as_written():
    assert list(inspect.signature(mixed).parameters) == ["words", "a"]
    assert mixed.__doc__ == "Forgets a conversion."
