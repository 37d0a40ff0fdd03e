"""Sorts, searches and the unique functions give NumPy's answers, bit for bit."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.exceptions import AxisError

import numbagpu as ng
from numbagpu.jit import compiler
from numbagpu.ops.engine import sorts
from numbagpu.ops.engine.loops import THREADS
from numbagpu.runtime.dispatch import launcher
from tests import strategies
from tests.helpers import (
    DTYPES,
    Layout,
    assert_identical,
    assert_same_strides,
    bits,
    mirror,
    mirrors,
    on_gpu,
    only_these_in_ci,
)
from tests.jit.test_machine_code import stack_bytes

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
ALL = [*DTYPES, "bfloat16"]
TILE = THREADS * sorts.ITEMS[0]  # For items of up to four bytes.
COMPILED_IN_CI = [("float32", TILE + 1), ("complex128", 2)]


def awkward(seed=0):
    """Makes arbitrary bits, of which half are replaced by extremes, zeros and NaNs of each sign."""

    def make(shape, dtype):
        rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
        x = bits(seed)(shape, dtype)
        if dtype.kind == "b":
            return x
        parts = x.reshape(-1).view(x.real.dtype)
        if dtype.kind in "iu":
            special = [0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max]
        else:
            special = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, -np.nan]
        chosen = rng.random(parts.size) < 0.5
        parts[chosen] = rng.choice(np.array(special, parts.dtype), chosen.sum())
        return x

    return make


def comparable(x):
    """NumPy does not put bfloat16's NaNs last."""
    return x.astype("float32") if x.dtype == BFLOAT16 else x


def expected_order(x, axis, descending):
    if not descending:
        return np.argsort(comparable(x), axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(expected_order(np.flip(x, axis), axis, False), axis)


def check_sorts(host, device, axis=-1, descending=False):
    order, values = (f(device, axis, descending=descending) for f in (ng.argsort, ng.sort))
    if axis is None:
        host, axis = host.reshape(-1), 0
    expected = expected_order(host, axis, descending)
    assert_identical(ng.to_host(order), expected)
    assert_identical(ng.to_host(values), np.take_along_axis(host, expected, axis))


def check_shape(shape, dtype, descending=False):
    x = awkward()(shape, dtype)
    check_sorts(x, ng.to_device(x), -1, descending)


@pytest.fixture
def fresh_programs():
    ng.cache.clear()
    yield
    ng.cache.clear()


@given(st.data(), strategies.inputs(["float32"]), st.booleans(), strategies.seeds)
def test_any_layout_and_axis(data, layout, descending, seed):
    x, rank = mirror(layout, awkward(seed)), len(layout.shape)
    check_sorts(
        x.host, x.device, data.draw(st.sampled_from([*range(-rank, rank), None])), descending
    )
    x.assert_untouched()


@pytest.mark.parametrize("dtype", only_these_in_ci(ALL, ["bool", "bfloat16", "complex128"]))
def test_short_rows_of_each_dtype(dtype):
    for descending in False, True:
        check_shape((3, 301), dtype, descending)


@pytest.mark.parametrize("dtype", only_these_in_ci(ALL, ["int8"]))
def test_long_rows_of_each_dtype(dtype):
    for descending in False, True:
        check_shape((2, TILE + 77), dtype, descending)


@pytest.mark.parametrize(
    "shape",
    [
        *[(TILE + k,) for k in (-1, 0, 1)],
        (2 * TILE,),
        (9 * TILE + 5,),  # Its counts take a scan of several tiles.
        (3, TILE // 2),
        (2, TILE // 2 + 1),
        (256, 3),
        (257, 3),  # The row's number takes a second pass.
        (TILE + 1, 1),
        *map(on_gpu, [(1 << 24,), ((1 << 22) + 1,), (300, 5000), (1 << 20, 7)]),
    ],
    ids=str,
)
def test_sizes_around_each_change_of_algorithm(shape):
    check_shape(shape, "float32", descending=sum(shape) % 2)


def test_rows_whose_indices_need_64_bits(monkeypatch, fresh_programs):
    monkeypatch.setattr(sorts, "SHORT", 1)
    x = awkward()((TILE + 1,), "complex64")
    assert_identical(ng.to_host(ng.argsort(ng.to_device(x))), expected_order(x, 0, False))


@pytest.mark.parametrize("length", [100, TILE + 1])
@pytest.mark.parametrize("distance", [0, 4])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_out_may_overlap(length, distance, dtype):
    layouts = [Layout((length,), dtype, offset=offset) for offset in (distance, 0)]
    out, x = mirrors(layouts, [0, awkward()])
    assert ng.sort(x.device, out=out.device) is out.device
    assert_identical(out.written(), np.sort(x.host, kind="stable"))


@given(strategies.outputs(["int64", "int32"], st.just((5, 7))), st.sampled_from([0, 1]))
def test_out_of_any_layout(layout, axis):
    x, out = awkward()(layout.shape, "float32"), mirror(layout)
    ng.argsort(ng.to_device(x), axis, out=out.device)
    assert_identical(out.written(), expected_order(x, axis, False).astype(layout.dtype))


def test_the_result_has_the_operands_order():
    x = np.zeros((5, 7), "float32")
    for axis in 0, 1:
        assert_same_strides(ng.sort(ng.to_device(x), axis), x)
        assert_same_strides(ng.sort(ng.to_device(x).T, axis), x.T)


def test_bad_sorts():
    x = ng.zeros(3, "float32")
    assert_identical(ng.to_host(ng.argsort(x[0])), np.argsort(np.array(0.0)))
    for call in lambda: ng.sort(x, 1), lambda: ng.sort(x[0]):
        with pytest.raises(AxisError):
            call()
    with pytest.raises(TypeError, match="same_kind"):
        ng.sort(x, out=ng.empty(3, "int32"))
    with pytest.raises(ValueError, match="out has shape"):
        ng.sort(x, out=ng.empty(4, "float32"))
    with pytest.raises(TypeError):
        ng.sort(np.zeros(3))


def test_a_graph_sorts_and_searches_new_values():
    @ng.graphed
    def ranks(x):
        return ng.searchsorted(ng.sort(x), x)

    for seed in range(3):
        x = awkward(seed)((TILE + 1,), "float32")
        assert_identical(ng.to_host(ranks(ng.to_device(x))), np.searchsorted(np.sort(x), x))


@given(
    strategies.inputs(["float32"], st.tuples(st.integers(0, 70))),
    strategies.inputs(["float32"], strategies.shapes(max_rank=2)),
    strategies.seeds,
)
def test_searches_in_any_layout(layout, values_layout, seed):
    x = mirror(layout, lambda *form: np.sort(awkward(seed)(*form)))
    values = mirror(values_layout, awkward(seed + 1))
    found = ng.searchsorted(x.device, values.device)
    assert_identical(ng.to_host(found), np.searchsorted(x.host, values.host))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        *[("complex64", "complex64"), ("float16", "float16"), ("int8", "uint32")],
        *[on_gpu(dtype, dtype) for dtype in ALL],
        *[on_gpu("int64", other) for other in ("uint64", "float32", "bool", "complex64")],
    ],
)
def test_searches_of_each_dtype(first, second, side):
    x, values = awkward()((200,), first), awkward(1)((300,), second)
    x = x[expected_order(x, 0, False)]
    found = ng.searchsorted(ng.to_device(x), ng.to_device(values), side=side)
    with np.errstate(invalid="ignore"):
        expected = np.searchsorted(comparable(x), comparable(values), side)
    assert_identical(ng.to_host(found), expected)


def test_a_number_is_not_rounded_to_the_arrays_dtype():
    x = np.array([0, 0.1, 1], "float32")
    found = ng.searchsorted(ng.to_device(x), 0.1, "right")
    assert_identical(ng.to_host(found), np.searchsorted(x, 0.1, "right"))


def test_a_search_may_overwrite_what_it_searches():
    x = np.arange(3000) * 2
    device = ng.to_device(x)
    ng.searchsorted(device, device[::-1], out=device)
    assert_identical(ng.to_host(device), np.searchsorted(x, x[::-1]))


@pytest.mark.parametrize("place", [np.array, ng.to_device])
def test_a_sorter(place):
    host = np.array([30, 10, 20], "float32")
    x = ng.to_device(host)
    found = ng.searchsorted(x, x, sorter=place(np.argsort(host)))
    assert ng.to_host(found).tolist() == [2, 0, 1]
    for wrong in [0, 1, 3], [0, -4, 1], [0, 1, 1 << 40], [0.0, 1.0, 2.0]:
        with pytest.raises(IndexError, match="sorter"):
            ng.searchsorted(x, x, sorter=place(np.array(wrong)))
    with pytest.raises(ValueError, match="sorter has shape"):
        ng.searchsorted(x, x, sorter=place(np.arange(2)))


def test_bad_searches():
    x = ng.zeros((2, 2), "float32")
    with pytest.raises(ValueError, match="one axis"):
        ng.searchsorted(x, x)
    with pytest.raises(ValueError, match="side"):
        ng.searchsorted(x[0], x, side="middle")


def check_unique(host, device):
    # NumPy's ``unique_all`` sorts stably, so that its zero and its NaNs are the first to occur.
    with np.errstate(invalid="ignore"):
        expected = np.unique_all(comparable(host))
    expected = expected._replace(values=host.reshape(-1)[expected.indices])
    assert_identical(ng.to_host(ng.unique_values(device)), expected.values)
    for name in "unique_all", "unique_counts", "unique_inverse":
        found = getattr(ng, name)(device)
        assert found._fields == getattr(np, name)([0])._fields
        for field, array in zip(found._fields, found, strict=True):
            assert_identical(ng.to_host(array), getattr(expected, field))


@given(strategies.inputs(["float32"], strategies.shapes(max_rank=2)), strategies.seeds)
def test_unique_in_any_layout(layout, seed):
    x = mirror(layout, awkward(seed))
    check_unique(x.host, x.device)


@pytest.mark.parametrize("dtype", only_these_in_ci(ALL, ["float32"]))
@pytest.mark.parametrize("shape", [(0, 2), (), (TILE + 9,), on_gpu((1000, 1000))], ids=str)
def test_unique_of_each_dtype(dtype, shape):
    x = awkward()(shape, dtype)
    check_unique(x, ng.to_device(x))


@pytest.mark.parametrize(
    ("dtype", "length"),
    [
        pytest.param(*case, marks=() if case in COMPILED_IN_CI else pytest.mark.gpu)
        for case in itertools.product(ALL, [2, TILE + 1])
    ],
)
def test_the_kernels_fit_in_registers_and_shared_memory(dtype, length, monkeypatch, fresh_programs):
    launches, load = {}, launcher._function

    def note(device, kernel, step):
        if kernel.make.__module__ == sorts.__name__:
            launches[kernel] = step
        return load(device, kernel, step)

    monkeypatch.setattr(launcher, "_function", note)
    for function in ng.sort, ng.argsort:
        function(ng.zeros(length, dtype))
    assert launches
    for kernel, launch in launches.items():
        function = kernel.make(*kernel.specialization)
        ptx = compiler.compile_ptx(function, launch.parameter_types(), (9, 0), kernel.bounds())
        assert stack_bytes(compiler.assemble(ptx, (9, 0))) == 0, kernel
