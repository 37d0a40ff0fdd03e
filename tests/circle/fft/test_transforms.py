"""evaluate, interpolate and lde, against the reference and the definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.reference import circle as expected_from
from tests.circle import definitions
from tests.circle.columns import (
    LONG,
    MEDIUM,
    ORDERS,
    SHARED_SIZES,
    SIZES,
    SMALL,
    TINY,
    WORD_DTYPES,
    batches,
    chosen_from,
    contents,
    extremes,
    on_device,
    orders,
    reduced,
    residues,
    word_dtypes,
)
from tests.circle.definitions import P
from tests.helpers import Layout, assert_identical, bits, mirror, mirrors, on_gpu
from tests.strategies import layouts

LARGEST_EMULATED, LARGEST_COMPARED_WHOLE, LARGEST = 17, 22, 26

# A function and its blow-up, if it takes one.
CALLS = [("evaluate", 0), ("interpolate",), ("evaluate", 1), ("lde", 1), ("lde", 0)]
calls = st.sampled_from(CALLS)
each_call = pytest.mark.parametrize("call", CALLS, ids=str)
each_order = pytest.mark.parametrize("order", ORDERS)


def expected_for(call, host, order="storage"):
    return getattr(expected_from, call[0])(host, *call[1:], order=order)


def queue(call, x, **options):
    return getattr(ng.circle, call[0])(x, *call[1:], **options)


def result_shape(call, shape):
    return (*shape[:-1], shape[-1] << sum(call[1:]))


def check(call, host, order="storage"):
    result = queue(call, ng.to_device(host), order=order)
    assert_identical(ng.to_host(result), expected_for(call, host, order))


def check_all_forms(call, layout, order="storage"):
    """Allocating, into out, and in place if the sizes allow it."""
    x = mirror(layout, bits(1))
    expected = expected_for(call, x.host, order)
    out = mirror(Layout(**vars(layout) | {"shape": expected.shape}))
    assert_identical(ng.to_host(queue(call, x.device, order=order)), expected)
    assert queue(call, x.device, out=out.device, order=order) is out.device
    assert_identical(out.written(), expected)
    x.assert_untouched()
    if expected.shape == layout.shape:
        assert queue(call, x.device, out=x.device, order=order) is x.device
        assert_identical(x.written(), expected)


# Every size, since the algorithm changes at several


def sweep(first, last, spared=()):
    for log_n in range(first, last + 1):
        in_ci = log_n <= LARGEST_EMULATED and log_n not in spared
        yield (log_n, "storage") if in_ci else on_gpu(log_n, "storage")
        in_ci = log_n in (*SHARED_SIZES, LARGEST_EMULATED)
        yield (log_n, "natural") if in_ci else on_gpu(log_n, "natural")


@pytest.mark.parametrize(
    ("log_n", "order"), list(sweep(1, LARGEST_COMPARED_WHOLE, spared=(6, 9, 10, 12, 13, 16)))
)
def test_every_size(log_n, order):
    words = bits(log_n)((3 if log_n < 20 else 1, 2**log_n), "uint32")
    expected = expected_from.evaluate(words, order=order)
    x = ng.to_device(words)
    values = ng.circle.evaluate(x, order=order)
    assert_identical(ng.to_host(values), expected)
    assert_identical(ng.to_host(ng.circle.interpolate(values, order=order)), reduced(words))
    assert_identical(ng.to_host(ng.circle.evaluate(x, out=x, order=order)), expected)
    assert_identical(ng.to_host(ng.circle.interpolate(x, out=x, order=order)), reduced(words))


@pytest.mark.parametrize(
    ("log_m", "order"),
    list(sweep(2, LARGEST_COMPARED_WHOLE, spared=range(5, 17))),
)
def test_doubling_to_every_size(log_m, order):
    values = bits(log_m)((3 if log_m < 20 else 1, 2 ** (log_m - 1)), "uint32")
    coefficients = expected_from.interpolate(values, order=order)
    expected = expected_from.evaluate(coefficients, 1, order=order)
    assert_identical(on_device("evaluate", coefficients, 1, order=order), expected)
    assert_identical(on_device("lde", values, 1, order=order), expected)


@pytest.mark.parametrize(("log_m", "order"), list(sweep(LARGEST_COMPARED_WHOLE + 1, LARGEST)))
@pytest.mark.parametrize("log_blowup", [0, 1, 3])
def test_the_longest_columns(log_m, log_blowup, order):
    """A few values are computed directly, and the way back depends on all the others."""
    column = residues(log_m)(2 ** (log_m - log_blowup))
    coefficients = ng.to_device(column)
    values = ng.circle.evaluate(coefficients, log_blowup, order=order)
    for index in (*np.random.default_rng(log_m).integers(2**log_m, size=2).tolist(), 2**log_m - 1):
        point = definitions.domain_point(log_m, index, order)
        assert values.item(index) == definitions.value_at(column, *point)
    trace = ng.circle.evaluate(coefficients, out=coefficients, order=order)
    extended = ng.circle.lde(trace, log_blowup, order=order)
    assert np.array_equal(ng.to_host(extended), ng.to_host(values))
    padded = ng.to_host(ng.circle.interpolate(values, out=values, order=order))
    assert np.array_equal(padded[: column.size], column)
    assert not padded[column.size :].any()


@each_order
@pytest.mark.parametrize(
    ("log_n", "log_blowup"),
    [
        (0, 1),
        (0, MEDIUM),
        (TINY, SMALL - TINY),
        (TINY, LONG - TINY),
        (SMALL, MEDIUM - SMALL),
        (MEDIUM, LONG - MEDIUM),
        *(on_gpu(n, b) for n, b in [(0, 20), (2, 17), (5, 9), (10, 2), (11, 8), (12, 3), (13, 5)]),
        *(on_gpu(n, b) for n, b in [(14, 2), (15, 4), (17, 3)]),
    ],
)
def test_blow_ups(log_n, log_blowup, order):
    layout = Layout((3 if log_n + log_blowup < 19 else 1, 2**log_n), "uint32")
    check_all_forms(("evaluate", log_blowup), layout, order)
    if log_n:
        check_all_forms(("lde", log_blowup), layout, order)


# Properties


@pytest.mark.parametrize("log_n", SIZES)
class TestProperties:
    @given(calls, orders, contents, contents, st.integers(0, P - 1), st.data())
    def test_linearity(self, log_n, call, order, first, second, factor, data):
        def combined(a, b):
            return ((a.astype(np.uint64) * factor + b) % P).astype(np.uint32)

        shape = data.draw(batches(log_n))
        a, b = first(shape, "uint32"), second(shape, "uint32")
        fa, fb, both = on_device(call[0], np.stack([a, b, combined(a, b)]), *call[1:], order=order)
        assert_identical(both, combined(fa, fb))

    @given(orders, word_dtypes, contents, st.data())
    def test_round_trips(self, log_n, order, dtype, content, data):
        words = content(data.draw(batches(log_n)), dtype)
        x, both = ng.to_device(words), (ng.circle.evaluate, ng.circle.interpolate)
        for there, back in (both, both[::-1]):
            assert_identical(ng.to_host(back(there(x, order=order), order=order)), reduced(words))

    @given(st.integers(0, 1), orders, contents, st.data())
    def test_direct_evaluation(self, log_n, log_blowup, order, content, data):
        column, log_m = content((2**log_n,), "uint32"), log_n + log_blowup
        values = on_device("evaluate", column, log_blowup, order=order)
        for index in data.draw(st.lists(st.integers(0, 2**log_m - 1), min_size=1, max_size=4)):
            point = definitions.domain_point(log_m, index, order)
            assert values[index] == definitions.value_at(column, *point)

    @given(st.integers(0, 1), orders, contents, st.data())
    def test_lde_is_the_same_polynomial(self, log_n, log_blowup, order, content, data):
        words = content(data.draw(batches(log_n)), "uint32")
        values = ng.circle.evaluate(ng.to_device(words), order=order)
        extended = ng.to_host(ng.circle.lde(values, log_blowup, order=order))
        assert_identical(extended, on_device("evaluate", words, log_blowup, order=order))


@pytest.mark.parametrize(("log_n", "log_blowup"), [(TINY, 0), (SMALL, 1), (MEDIUM, 0)])
def test_every_basis_function(log_n, log_blowup):
    basis = np.eye(2**log_n, dtype=np.uint32)
    expected = expected_from.evaluate_directly(basis, log_blowup)
    assert_identical(on_device("evaluate", basis, log_blowup), expected)


# Words


@each_order
@pytest.mark.parametrize("log_n", SIZES)
class TestWords:
    def test_constant_columns_give_zeros_that_are_not_p(self, log_n, order):
        words = np.uint32([0, 1, P - 1, P, P + 1, 2 * P, 2 * P + 1])
        columns = np.repeat(words[:, None], 2**log_n, axis=1)
        expected = np.zeros_like(columns)
        expected[:, 0] = words % P
        assert_identical(on_device("interpolate", columns, order=order), expected)
        assert_identical(on_device("evaluate", expected, order=order), columns % P)
        assert_identical(on_device("lde", columns, 1, order=order), np.tile(columns % P, 2))
        check(("evaluate", 0), columns, order)

    @pytest.mark.parametrize("dtype", WORD_DTYPES)
    def test_extreme_words(self, log_n, order, dtype):
        for call in CALLS:
            check(call, extremes(log_n)((2, 2**log_n), dtype), order)

    def test_the_check_accepts_p(self, log_n, order):
        words = chosen_from([0, P - 1, P])((2, 2**log_n))
        for call in CALLS:
            result = queue(call, ng.to_device(words), order=order, check=True)
            assert_identical(ng.to_host(result), expected_for(call, reduced(words), order))


# Batches


@each_order
@pytest.mark.parametrize(
    ("leading", "log_n"),
    [
        ((20_001,), TINY),
        ((4099,), SMALL),
        ((3, 7, 11), SMALL),
        ((257,), MEDIUM),
        ((5,), LONG),
        on_gpu((1_500_001,), TINY),
        on_gpu((300_007,), 2),
        on_gpu((70_001,), 5),
        on_gpu((1023,), 10),
        on_gpu((7, 19), 13),
        on_gpu((19,), 16),
    ],
)
def test_column_counts_that_are_no_power_of_two(leading, log_n, order):
    for call in CALLS:
        check_all_forms(call, Layout((*leading, 2**log_n), "uint32"), order)


@each_call
@each_order
@pytest.mark.parametrize("shape", [(0, 2), (3, 0, 8), (0, 2**20)])
def test_empty_batches(call, shape, order):
    result = queue(call, ng.empty(shape, "int32"), order=order, check=True)
    assert (result.shape, result.dtype) == (result_shape(call, shape), np.int32)


# Layouts


@each_order
@pytest.mark.parametrize("log_n", SIZES)
@pytest.mark.parametrize(
    "options",
    [
        {"offset": 4},
        {"offset": 8},
        {"padding": 1},
        {"steps": (-2, 1)},
        {"steps": (1, -1)},
        {"steps": (1, 3)},
        {"order": (1, 0)},
    ],
    ids=str,
)
def test_columns_off_the_dense_path(options, log_n, order):
    for call in CALLS:
        check_all_forms(call, Layout((2, 2**log_n), "uint32", **options), order)


@each_call
@pytest.mark.parametrize("steps", [(0, 1), (1, 0), (0, 0)])
@pytest.mark.parametrize("log_n", [SMALL, LONG])
def test_broadcast_input(call, steps, log_n):
    x = mirror(Layout((3, 2**log_n), "uint32", steps=steps), bits())
    assert_identical(ng.to_host(queue(call, x.device)), expected_for(call, x.host))
    x.assert_untouched()


@pytest.mark.parametrize("log_n", SIZES)
class TestLayouts:
    @given(calls, orders, word_dtypes, word_dtypes, contents, st.data())
    def test_any_layouts(self, log_n, call, order, dtype, out_dtype, content, data):
        shape = data.draw(batches(log_n))
        x = mirror(data.draw(layouts(shape, dtype, broadcast=True)), content)
        out = mirror(data.draw(layouts(result_shape(call, shape), out_dtype)))
        queue(call, x.device, out=out.device, order=order)
        assert_identical(out.written(), expected_for(call, x.host, order).view(out_dtype))
        x.assert_untouched()

    @given(calls.filter(lambda call: not any(call[1:])), orders, word_dtypes, contents, st.data())
    def test_any_layout_in_place(self, log_n, call, order, dtype, content, data):
        x = mirror(data.draw(layouts(data.draw(batches(log_n)), dtype)), content)
        queue(call, x.device, out=x.described(), order=order)
        assert_identical(x.written(), expected_for(call, x.host, order))

    @given(calls, orders, st.data())
    def test_any_overlap(self, log_n, call, order, data):
        shape = data.draw(batches(log_n))
        views = [data.draw(layouts(s, "uint32")) for s in (result_shape(call, shape), shape)]
        out, x = mirrors(views, [bits(1), bits(2)])
        queue(call, x.device, out=out.device, order=order)
        assert_identical(out.written(), expected_for(call, x.host, order))

    @each_order
    @pytest.mark.parametrize("name", ["evaluate", "lde"])
    @pytest.mark.parametrize("half", [0, 1])
    def test_extending_within_one_buffer(self, log_n, name, half, order):
        n = 2**log_n
        buffer = mirror(Layout((3, 2 * n), "uint32"), bits())
        x = buffer.apply(lambda whole: whole[:, half * n : (half + 1) * n])
        queue((name, 1), x.device, out=buffer.device, order=order)
        assert_identical(buffer.written(), expected_for((name, 1), x.host, order))

    def test_in_place_as_the_other_dtype(self, log_n):
        for call in CALLS[:2]:
            x = mirror(Layout((3, 2**log_n), "uint32"), bits())
            assert queue(call, x.device, out=x.device.view("int32")).dtype == np.int32
            assert_identical(x.written(), expected_for(call, x.host))


@pytest.mark.parametrize("log_n", SIZES)
class TestKeepingTheCoefficients:
    @given(st.integers(0, 1), orders, word_dtypes, contents, st.data())
    def test_in_any_layout(self, log_n, log_blowup, order, dtype, content, data):
        shape, call = data.draw(batches(log_n)), ("lde", log_blowup)
        x = mirror(data.draw(layouts(shape, "uint32", broadcast=True)), content)
        kept = mirror(data.draw(layouts(shape, dtype)))
        result = queue(call, x.device, coefficients_out=kept.device, order=order)
        assert_identical(ng.to_host(result), expected_for(call, x.host, order))
        assert_identical(kept.written(), expected_from.interpolate(x.host, order=order).view(dtype))
        x.assert_untouched()

    @each_order
    @pytest.mark.parametrize("log_blowup", [0, 1])
    @pytest.mark.parametrize("offset", [0, 4], ids=["same", "shifted"])
    def test_over_the_values(self, log_n, log_blowup, offset, order):
        shape, call = (3, 2**log_n), ("lde", log_blowup)
        views = [Layout(shape, "uint32", offset=offset), Layout(shape, "uint32")]
        kept, x = mirrors(views, [bits(1), bits(2)])
        out = mirror(Layout(result_shape(call, shape), "uint32"))
        queue(call, x.device, out=out.device, coefficients_out=kept.device, order=order)
        assert_identical(out.written(), expected_for(call, x.host, order))
        assert_identical(kept.written(), expected_from.interpolate(x.host, order=order))

    @each_order
    @pytest.mark.parametrize("log_blowup", [0, 1])
    def test_while_out_replaces_the_values(self, log_n, log_blowup, order):
        shape, call = (3, 2**log_n), ("lde", log_blowup)
        out = mirror(Layout(result_shape(call, shape), "uint32"), bits())
        x, kept = out.apply(lambda whole: whole[:, : 2**log_n]), mirror(Layout(shape, "uint32"))
        queue(call, x.device, out=out.device, coefficients_out=kept.device, order=order)
        assert_identical(out.written(), expected_for(call, x.host, order))
        assert_identical(kept.written(), expected_from.interpolate(x.host, order=order))


@each_call
def test_on_the_callers_stream(call, new_stream):
    stream, words = new_stream(blocking=False), residues()((3, 2**LONG))
    result = queue(call, ng.to_device(words), stream=stream)
    assert result.stream is stream
    assert_identical(ng.to_host(result), expected_for(call, words))
