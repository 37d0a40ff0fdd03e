"""dot_general, against numpy.einsum in double precision."""

import itertools
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.exceptions import AxisError

import numbagpu as ng
from tests.helpers import (
    Described,
    Layout,
    assert_identical,
    assert_within,
    mirror,
    mirrors,
    no_copies,
    noise,
    on_gpu,
    random_array,
    widen,
)
from tests.strategies import layouts, spellings

DTYPES = ["float32", "float64", "complex64", "complex128"]
MATMUL = (((1,), (0,)), ((), ()))
BATCHED = (((2,), (1,)), ((0,), (0,)))
INNER = (((0,), (0,)), ((), ()))
OUTER = (((), ()), ((), ()))


def contract(lhs, rhs, dimensions):
    """The product by einsum, with the result's axes in the order batch, lhs free, rhs free."""
    left = list(range(lhs.ndim))
    right = list(range(lhs.ndim, lhs.ndim + rhs.ndim))
    for lhs_axes, rhs_axes in dimensions:
        for i, j in zip(lhs_axes, rhs_axes, strict=True):
            right[j] = left[i]
    batch = [left[i] for i in dimensions[1][0]]
    free = [mode for mode in left + right if (mode in left) != (mode in right)]
    return np.asarray(np.einsum(lhs, left, rhs, right, batch + free, optimize=True))


def check(lhs, rhs, dimensions, out=None, **options):
    """Compares with einsum. Nothing but `out` may change."""
    alpha, beta = options.get("alpha", 1), options.get("beta", 0)
    a, b = widen(lhs.host), widen(rhs.host)
    a, b = a.conj() if options.get("conj_lhs") else a, b.conj() if options.get("conj_rhs") else b
    expected = alpha * contract(a, b, dimensions)
    magnitude = abs(alpha) * contract(np.abs(a), np.abs(b), dimensions)
    if beta:
        expected = expected + beta * widen(out.host)
        magnitude = magnitude + abs(beta) * np.abs(out.host)
    target = out.device if out else None
    result = ng.dot_general(lhs.device, rhs.device, dimensions, out=target, **options)
    if out:
        assert result is out.device
    else:
        assert isinstance(result, ng.Array)
        assert result.dtype == lhs.host.dtype
        assert result.flags["C_CONTIGUOUS"]
    actual = out.written() if out else ng.to_host(result)
    assert_within(actual, np.asarray(expected), 16 * np.finfo(actual.dtype).eps * magnitude)
    for operand in (lhs, rhs):
        if not out or operand.host_buffer is not out.host_buffer:
            operand.assert_untouched()


def operands(lhs_shape, rhs_shape, dtype="float32"):
    return mirror(Layout(lhs_shape, dtype), noise(1)), mirror(Layout(rhs_shape, dtype), noise(2))


def out_shape(lhs_shape, rhs_shape, dimensions):
    return contract(np.zeros(lhs_shape), np.zeros(rhs_shape), dimensions).shape


@st.composite
def contractions(draw, *, empty=True):
    """The two shapes and the dimension numbers, with up to two axes in each role."""
    lengths = st.sampled_from([2, 3, 4, 1, 5, 8] * 4 + [0] * empty)
    summed, batch, lhs_free, rhs_free = (
        [(role, i, draw(lengths)) for i in range(draw(st.sampled_from([1, 0, 2])))]
        for role in range(4)
    )
    sides = [draw(st.permutations(summed + batch + free)) for free in (lhs_free, rhs_free)]
    dimensions = tuple(
        tuple(draw(spellings([side.index(mode) for mode in modes], len(side))) for side in sides)
        for modes in (summed, batch)
    )
    return (*(tuple(length for _, _, length in side) for side in sides), dimensions)


def scalars(dtype):
    real = [1, 0, -1, 0.3, 2]
    return st.sampled_from([*real, 1j, 0.5 - 2j] if np.dtype(dtype).kind == "c" else real)


@pytest.mark.parametrize("dtype", DTYPES)
class TestEachDtype:
    @given(contractions(), st.booleans(), st.booleans(), st.data())
    def test_any_views(self, dtype, contraction, conj_lhs, conj_rhs, data):
        *shapes, dimensions = contraction
        lhs, rhs = (
            mirror(data.draw(layouts(shape, dtype, broadcast=True)), noise(seed))
            for seed, shape in enumerate(shapes)
        )
        options = {"alpha": data.draw(scalars(dtype)), "conj_lhs": conj_lhs, "conj_rhs": conj_rhs}
        if data.draw(st.sampled_from([True, True, False])):
            beta = options["beta"] = data.draw(scalars(dtype))
            layout = data.draw(layouts(out_shape(*contraction), dtype))
            options["out"] = mirror(layout, noise(3) if beta else math.nan)
        check(lhs, rhs, dimensions, **options)

    def test_matrix_product(self, dtype):
        lhs, rhs = operands((33, 17), (17, 65), dtype)
        result = ng.to_host(ng.dot_general(lhs.device, rhs.device, MATMUL))
        assert_within(result, widen(lhs.host) @ widen(rhs.host), 200 * np.finfo(dtype).eps)

    def test_conjugation_of_either_side(self, dtype):
        lhs, rhs = operands((3, 4, 5), (3, 5, 6), dtype)
        for conj_lhs, conj_rhs in itertools.product([False, True], repeat=2):
            check(lhs, rhs, BATCHED, conj_lhs=conj_lhs, conj_rhs=conj_rhs)

    @pytest.mark.parametrize(
        ("lhs_shape", "rhs_shape", "dimensions"),
        [
            ((), (), OUTER),
            ((), (3, 4), OUTER),
            ((3, 4), (), OUTER),
            ((5,), (7,), OUTER),
            ((2, 3), (4, 5), OUTER),
            ((9,), (9,), INNER),
            ((1,), (1,), INNER),
            ((6, 7), (7, 6), (((), ()), ((0, 1), (1, 0)))),
            ((6, 7), (7,), MATMUL),
            ((1, 1), (1, 1), MATMUL),
            ((33, 1), (1, 65), MATMUL),
            ((64, 64), (64, 64), MATMUL),
            ((129, 7), (7, 3), MATMUL),
            ((70, 2, 3), (70, 3, 2), BATCHED),
            # Long sums with few results are split between blocks, which add into the output.
            ((100_000,), (100_000,), INNER),
            ((2, 50_000), (50_000, 3), MATMUL),
            on_gpu((2**21,), (2**21,), INNER),
            on_gpu((4, 8, 2**15), (4, 2**15, 8), BATCHED),
            on_gpu((515, 300), (300, 1027), MATMUL),
        ],
        ids=str,
    )
    def test_nan_in_out_does_not_survive_beta_zero(self, dtype, lhs_shape, rhs_shape, dimensions):
        lhs, rhs = operands(lhs_shape, rhs_shape, dtype)
        layout = Layout(out_shape(lhs_shape, rhs_shape, dimensions), dtype)
        check(lhs, rhs, dimensions, mirror(layout, math.nan))
        check(lhs, rhs, dimensions, mirror(layout, math.inf), alpha=0)
        check(lhs, rhs, dimensions, mirror(layout, noise(3)), alpha=-2, beta=0.5)

    @given(data=st.data())
    def test_empty_contraction_scales_any_view_of_out(self, dtype, data):
        lhs, rhs = operands((2, 5, 0), (2, 0, 3), dtype)
        beta = data.draw(scalars(dtype))
        out = mirror(data.draw(layouts((2, 5, 3), dtype)), noise(3) if beta else math.nan)
        check(lhs, rhs, BATCHED, out, alpha=3, beta=beta)

    def test_empty_contraction_allocates_zeros(self, dtype):
        ng.to_device(np.full((5, 3), math.nan, dtype))
        result = ng.dot_general(ng.empty((5, 0), dtype), ng.empty((0, 3), dtype), MATMUL)
        assert_identical(ng.to_host(result), np.zeros((5, 3), dtype))

    def test_one_signature_at_changing_alignments(self, dtype):
        item = np.dtype(dtype).itemsize
        for at in [(0, 0, 0), (item, 0, 0), (0, item, 0), (0, 0, item), (item // 2, 1, 2)]:
            lhs, rhs, out = (
                mirror(Layout((16, 16), dtype, offset=offset), noise(seed))
                for seed, offset in enumerate(at)
            )
            check(lhs, rhs, MATMUL, out, beta=1)


class TestAxes:
    def test_result_is_batch_then_lhs_then_rhs(self):
        lhs, rhs = operands((2, 3, 4, 5), (4, 6, 5, 3))
        result = ng.dot_general(lhs.device, rhs.device, (((2,), (0,)), ((3, 1), (2, 3))))
        expected = np.einsum("ibkc,kjcb->cbij", widen(lhs.host), widen(rhs.host))
        assert_within(ng.to_host(result), expected, 1e-5)

    def test_dimension_numbers_as_lists_of_numpy_integers(self):
        check(*operands((2, 3, 4), (2, 4, 5)), [[[np.int64(2)], [np.int8(1)]], [[0], [0]]])

    @pytest.mark.parametrize("shapes", [((0, 3, 4), (0, 4, 5)), ((2, 0, 4), (2, 4, 5))], ids=str)
    def test_empty_result(self, shapes):
        check(*operands(*shapes), BATCHED)

    def test_twenty_two_modes(self):
        lhs, rhs = operands((2,) * 15, (2,) * 14)
        check(lhs, rhs, (((0, 3, 14, 7, 9), (13, 2, 5, 0, 8)), ((5, 1), (4, 11))))

    @pytest.mark.parametrize("rank", [14, on_gpu(22)])
    def test_gate_on_a_state_vector(self, rank):
        state, gate = operands((2,) * rank, (2,) * 4, "complex64")
        check(state.apply(lambda a: a.T), gate, (((3, 11), (2, 3)), ((), ())))

    def test_many_unit_modes(self):
        lhs, rhs = operands((1,) * 20 + (3, 4), (4, 5) + (1,) * 20)
        check(lhs, rhs, (((21, 0), (0, 5)), ((1,), (2,))))

    def test_axis_broadcast_in_both_operands_still_counts(self):
        lhs = mirror(Layout((2, 3, 7), "float32", steps=(0, 1, 0)), noise(1))
        rhs = mirror(Layout((2, 7, 4), "float32", steps=(0, 0, 1)), noise(2))
        check(lhs, rhs, BATCHED)

    def test_sliding_windows(self):
        signal, taps = random_array((50,), "float64"), random_array((10,), "float64", 1)
        windows = Described(ng.to_device(signal), 0, (41, 10), (8, 8), "float64", readonly=True)
        result = ng.dot_general(windows, ng.to_device(taps), MATMUL)
        assert_within(ng.to_host(result), np.correlate(signal, taps), 1e-13)


class TestOperands:
    def test_the_same_array_on_both_sides(self):
        x = mirror(Layout((9, 9), "complex64"))
        check(x, x, INNER, conj_lhs=True)

    @pytest.mark.parametrize("beta", [0, 2])
    @pytest.mark.parametrize("n", [9, on_gpu(600)])
    def test_out_is_an_input(self, beta, n):
        for pick in [(0, 1, 0), (0, 1, 1), (0, 0, 0)]:
            pair = operands((n, n), (n, n))
            lhs, rhs, out = (pair[i] for i in pick)
            check(lhs, rhs, MATMUL, out, beta=beta)

    @given(contractions(empty=False), st.sampled_from([0, -1.5]), st.data())
    def test_three_views_of_one_buffer(self, contraction, beta, data):
        shapes = [*contraction[:2], out_shape(*contraction)]
        views = [data.draw(layouts(shape, "float32", misaligned=False)) for shape in shapes]
        lhs, rhs, out = mirrors(views, [noise(1), noise(2), noise(3)])
        check(lhs, rhs, contraction[2], out, beta=beta)

    def test_foreign_operands(self):
        (lhs, rhs), out = operands((3, 4), (4, 5)), mirror(Layout((3, 5), "float32"))
        foreign, sources = out.described(), [x.described(readonly=True) for x in (lhs, rhs)]
        assert ng.dot_general(*sources, MATMUL, out=foreign) is foreign
        assert_within(out.written(), widen(lhs.host) @ widen(rhs.host), 1e-5)

    @pytest.mark.parametrize(
        ("shapes", "call"),
        [
            ([(3, 24, 24)] * 2, "cuLaunchKernelEx"),
            ([(2, 16, 200), (2, 200, 16)], "cutensorContract"),
            ([(2, 256, 256)] * 2, "cublasGemmStridedBatchedEx"),
        ],
        ids=str,
    )
    def test_it_takes_the_routes_of_einsum(self, emulator, shapes, call):
        lhs, rhs = (x.device for x in operands(*shapes))
        before = emulator.calls[call]
        result = ng.dot_general(lhs, rhs, BATCHED)
        assert emulator.calls[call] == before + 1
        assert_identical(ng.to_host(result), ng.to_host(ng.einsum("bik,bkj->bij", lhs, rhs)))

    @pytest.mark.emulated
    def test_strided_views_are_not_copied(self, emulator, libraries_take_small_work):
        lhs = mirror(Layout((3, 4, 5), "complex64", order=(2, 0, 1), steps=(1, 2, 1)), noise(1))
        rhs = mirror(Layout((3, 5, 6), "complex64", padding=1, offset=8), noise(2))
        out = mirror(Layout((3, 4, 6), "complex64", order=(1, 2, 0), steps=(2, 1, 2)))
        with no_copies(emulator):
            check(lhs, rhs, BATCHED, out, alpha=2j, beta=3, conj_lhs=True)

    @pytest.mark.parametrize("alpha", [np.float64(0.1), np.float16(3), np.int8(2), True], ids=repr)
    def test_scalars_of_any_real_type(self, alpha):
        out = mirror(Layout((3, 5), "float32"))
        check(*operands((3, 4), (4, 5)), MATMUL, out, alpha=alpha, beta=alpha)

    def test_nan_in_an_input_reaches_only_its_results(self):
        lhs, rhs = random_array((5, 4), "float32"), random_array((4, 3), "float32")
        lhs[2, 1] = math.nan
        result = ng.to_host(ng.dot_general(ng.to_device(lhs), ng.to_device(rhs), MATMUL))
        np.testing.assert_array_equal(np.isnan(result), np.isnan(lhs @ rhs))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
class TestPrecision:
    def error(self, dtype, precision, n):
        """The error of a matrix product, relative to the size of its elements."""
        lhs, rhs = random_array((n, n), dtype, 1), random_array((n, n), dtype, 2)
        result = ng.dot_general(ng.to_device(lhs), ng.to_device(rhs), MATMUL, precision=precision)
        expected = widen(lhs) @ widen(rhs)
        return np.linalg.norm(ng.to_host(result) - expected) / np.linalg.norm(expected)

    @pytest.mark.parametrize("n", [64, on_gpu(512)])
    @pytest.mark.parametrize(
        ("precision", "bound"), [(None, 1e-6), ("highest", 1e-6), ("3xtf32", 2e-5), ("tf32", 2e-3)]
    )
    def test_accuracy(self, dtype, precision, bound, n):
        assert self.error(dtype, precision, n) < bound

    @pytest.mark.gpu
    def test_tf32_is_used_only_when_asked_for(self, dtype):
        assert self.error(dtype, "tf32", 512) > 5e-5
        assert self.error(dtype, None, 512) < 1e-6

    def test_identity_keeps_all_24_bits(self, dtype):
        host = random_array((128, 128), dtype)
        result = ng.dot_general(ng.to_device(host), ng.to_device(np.eye(128, dtype=dtype)), MATMUL)
        np.testing.assert_array_equal(ng.to_host(result), host)


class TestErrors:
    def check_error(self, error, words, dimensions=BATCHED, dtypes=("float32",) * 3, **options):
        """The call on (11, 12, 13) and (11, 13, 14) fails with a message that has all `words`."""
        lhs, rhs = ng.zeros((11, 12, 13), dtypes[0]), ng.zeros((11, 13, 14), dtypes[1])
        out = mirror(options.pop("out", Layout((11, 12, 14), dtypes[2])))
        with pytest.raises(error) as caught:
            ng.dot_general(lhs, rhs, dimensions, out=out.device, **options)
        assert set(words) <= set(re.findall(r"-?\w+", str(caught.value)))
        out.assert_untouched()

    @pytest.mark.parametrize(
        ("dimensions", "error", "words"),
        [
            ((((7,), (1,)), ((0,), (0,))), AxisError, ["lhs", "7"]),
            ((((2,), (-4,)), ((0,), (0,))), AxisError, ["rhs", "-4"]),
            ((((2,), (1,)), ((0,), (5,))), AxisError, ["rhs", "5"]),
            ((((2, 2), (1, 2)), ((0,), (0,))), ValueError, ["lhs", "2"]),
            ((((2, -1), (1, 2)), ((0,), (0,))), ValueError, ["lhs", "2"]),
            ((((2,), (1,)), ((0, 1), (0, 0))), ValueError, ["rhs", "0"]),
            ((((2,), (1,)), ((2,), (0,))), ValueError, ["lhs", "2", "batch", "contracting"]),
            ((((2,), (1,)), ((0,), (1,))), ValueError, ["rhs", "1", "batch", "contracting"]),
            ((((2, 1), (1,)), ((0,), (0,))), ValueError, ["contracting"]),
            ((((2,), (1,)), ((0,), ())), ValueError, ["batch"]),
            ((((1,), (2,)), ((0,), (0,))), ValueError, ["1", "2", "12", "14"]),
            ((((2,), (1,)), ((0,), (2,))), ValueError, ["0", "2", "11", "14"]),
        ],
        ids=str,
    )
    def test_axes(self, dimensions, error, words):
        self.check_error(error, words, dimensions)

    @pytest.mark.parametrize("dimensions", [None, 1, ((2,), (1,)), (((2,), (1,)),)], ids=str)
    def test_malformed_dimension_numbers(self, dimensions):
        self.check_error((TypeError, ValueError), [], dimensions)

    def test_float_axis_is_refused_after_the_equal_integer_passed(self):
        check(*operands((11, 12, 13), (11, 13, 14)), BATCHED, mirror(Layout((11, 12, 14), "f4")))
        self.check_error(TypeError, [], (((2.0,), (1,)), ((0,), (0,))))

    def test_unit_extents_do_not_broadcast(self):
        with pytest.raises(ValueError, match=r"\b7\b"):
            ng.dot_general(ng.zeros((3, 1), "float32"), ng.zeros((7, 3), "float32"), MATMUL)

    @pytest.mark.parametrize(
        "dtypes",
        [
            ("float32", "float64", "float32"),
            ("float64", "complex128", "float64"),
            ("float32", "float32", "float64"),
            ("complex64", "complex64", "float32"),
            ("int32",) * 3,
            ("float16",) * 3,
            ("bool",) * 3,
        ],
        ids=str,
    )
    def test_dtypes(self, dtypes):
        self.check_error(TypeError, dtypes, dtypes=dtypes)

    @pytest.mark.parametrize("shape", [(11, 14, 12), (12, 14), (1, 11, 12, 14)], ids=str)
    def test_shape_of_out(self, shape):
        self.check_error(ValueError, ["11", "12", "14"], out=Layout(shape, "float32"))

    def test_out_that_overlaps_itself(self):
        self.check_error(ValueError, [], out=Layout((11, 12, 14), "float32", steps=(1, 0, 1)))

    @pytest.mark.parametrize("name", ["alpha", "beta"])
    @pytest.mark.parametrize("value", [1j, np.complex64(1j), "2", None, [1, 2]], ids=repr)
    def test_scalar_of_the_wrong_type(self, name, value):
        self.check_error(TypeError, [name], **{name: value})

    @pytest.mark.parametrize(
        ("dtype", "precision"),
        [("float32", "fast"), ("float64", "tf32"), ("complex128", "3xtf32")],
    )
    def test_precision(self, dtype, precision):
        self.check_error(ValueError, [precision], dtypes=(dtype,) * 3, precision=precision)

    def test_beta_without_out(self):
        x = ng.zeros((3, 3), "float32")
        ng.dot_general(x, x, MATMUL)
        with pytest.raises(ValueError, match="beta"):
            ng.dot_general(x, x, MATMUL, beta=1)

    def test_read_only_out(self):
        x, out = ng.zeros((3, 3), "float32"), mirror(Layout((3, 3), "float32"))
        with pytest.raises(ValueError, match="read-only"):
            ng.dot_general(x, x, MATMUL, out=out.described(readonly=True))
        out.assert_untouched()

    @pytest.mark.parametrize("position", range(3))
    def test_host_array(self, position):
        arrays = [ng.zeros((3, 3), "float32") for _ in range(3)]
        arrays[position] = np.zeros((3, 3), "float32")
        with pytest.raises(TypeError, match="to_device"):
            ng.dot_general(*arrays[:2], MATMUL, out=arrays[2])
