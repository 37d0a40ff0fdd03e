"""einsum and its relatives, against NumPy."""

import itertools
import math

import numpy as np
import opt_einsum
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
import numbagpu.reference as ref
from numbagpu.arrays.export import mark_as_bfloat
from numbagpu.runtime.dispatch import plan_cache
from tests.helpers import (
    Layout,
    address,
    assert_identical,
    assert_within,
    mirror,
    mirrors,
    noise,
    on_gpu,
    only_these_in_ci,
    random_array,
    widen,
)
from tests.strategies import layouts
from tests.tensor.checking import BFLOAT16, assert_einsum, check, operands_for


@st.composite
def expressions(draw):
    """Subscripts and shapes, with diagonals, ellipses, unit axes and perhaps no explicit output."""
    lengths = st.sampled_from([2, 3, 5, 1, 4] * 6 + [0])
    extents = {letter: draw(lengths) for letter in "abcdE"}
    shared = tuple(draw(st.lists(lengths, max_size=2)))
    terms, shapes = [], []
    for _ in range(draw(st.sampled_from([2, 3, 1, 2, 4]))):
        letters = draw(st.lists(st.sampled_from(list(extents)), max_size=3))
        own = {a: draw(st.sampled_from([extents[a]] * 5 + [1])) for a in sorted(set(letters))}
        shape = [own[letter] for letter in letters]
        if draw(st.sampled_from([False, False, True])):
            place = draw(st.integers(0, len(letters)))
            letters.insert(place, "...")
            shape[place:place] = shared[draw(st.integers(0, len(shared))) :]
        terms.append("".join(letters))
        shapes.append(tuple(shape))
    text = ",".join(terms)
    if draw(st.sampled_from([True, True, False])):
        used = draw(st.permutations([letter for letter in extents if letter in text]))
        kept = [*used[: draw(st.integers(0, len(used)))], "..."]
        text += "->" + "".join(draw(st.permutations(kept)))
    return text, shapes


def factors(dtype):
    extra = {"c": [0.5 - 2j], "f": [0.3]}.get(np.dtype(dtype).kind, [])
    return st.sampled_from([1, 0, -1, 2, *extra])


DTYPES = ["float32", "complex128", "int16", "bool", "float16", "complex64", "uint64"]


@pytest.mark.parametrize("dtype", only_these_in_ci(DTYPES, DTYPES[:3]))
@given(expressions(), st.data())
def test_any_expression_over_any_views(either_backend, dtype, expression, data):
    subscripts, shapes = expression
    operands = [
        mirror(data.draw(layouts(shape, dtype, broadcast=True)), noise(seed))
        for seed, shape in enumerate(shapes)
    ]
    options = {
        "alpha": data.draw(factors(dtype)),
        "conj": tuple(data.draw(st.sets(st.integers(0, len(shapes) - 1)))),
        "optimize": data.draw(st.sampled_from([True, False, "greedy", "dp"])),
        "memory_limit": data.draw(st.sampled_from([None, None, 30])),
    }
    out = None
    if data.draw(st.booleans()):
        options["beta"] = data.draw(factors(dtype))
        shape = np.einsum(subscripts, *(np.zeros(shape) for shape in shapes)).shape
        is_nan = not options["beta"] and np.dtype(dtype).kind in "fc"
        out = mirror(data.draw(layouts(shape, dtype)), math.nan if is_nan else noise(9))
    check(subscripts, operands, out, **options)

    hosts, before = [x.host for x in operands], out and out.host
    mirrored = ref.einsum(subscripts, *hosts, out=out and before.copy(), **options)
    assert_einsum(mirrored, subscripts, hosts, before, **options)


@given(expressions(), st.sampled_from([0, -1.5]), st.data())
def test_out_may_overlap_the_operands(either_backend, expression, beta, data):
    subscripts, shapes = expression
    shapes = [*shapes, np.einsum(subscripts, *(np.zeros(shape) for shape in shapes)).shape]
    views = [data.draw(layouts(shape, "float32", misaligned=False)) for shape in shapes]
    *operands, out = mirrors(views, [noise(seed) for seed in range(len(shapes))])
    check(subscripts, operands, out, beta=beta)


@pytest.mark.parametrize(
    "dtype", ["int8", on_gpu("bool"), "float32", on_gpu("int64"), on_gpu("float16")]
)
@pytest.mark.parametrize(
    ("subscripts", "extents"),
    [
        ("i,i", {"i": 100_003}),
        ("ij->i", {"i": 37, "j": 3001}),
        ("ij->j", {"i": 3001, "j": 37}),
        ("ij->j", {"i": 20_001, "j": 3}),
        ("ijk->j", {"i": 900, "j": 5, "k": 3}),
        ("ki,kj->ij", {"i": 2, "j": 3, "k": 30_000}),
        ("bij,bjk->bki", {"b": 2, "i": 70, "j": 37, "k": 129}),
        ("jai,kbj->aibk", {"a": 5, "b": 3, "i": 9, "j": 16, "k": 7}),
    ],
    ids=str,
)
def test_long_sums_and_matrix_shapes(subscripts, extents, dtype):
    operands = operands_for(subscripts, extents, dtype)
    if dtype == "bool":  # Sparse enough for some sums to be false.
        operands = [mirror(Layout(x.host.shape, "?"), _sparse(x.host.shape)) for x in operands]
    shape = check(subscripts, operands).shape
    check(subscripts, operands, mirror(Layout(shape, dtype)), alpha=3, beta=2)


@pytest.mark.parametrize("dtype", ["complex64", on_gpu("float64"), on_gpu("float16")])
@given(st.sampled_from([8, 17, 32]), st.sets(st.integers(0, 1)), st.data())
def test_small_matrix_products_over_any_views(our_kernels_take_all_work, dtype, terms, conj, data):
    """They are wide enough for the kernel that works in tiles."""
    operands = [
        mirror(data.draw(layouts(shape, dtype, broadcast=True, misaligned=False)), noise(seed))
        for seed, shape in enumerate([(2, 17, terms), (terms, 2, 4, 5)])
    ]
    out = mirror(data.draw(layouts((2, 5, 17, 4), dtype, misaligned=False)))
    check("bik,kbjl->blij", operands, out, alpha=2, beta=-0.5, conj=tuple(conj))


def _sparse(shape):
    return np.random.default_rng(shape).random(shape) < max(shape) ** -0.6


@pytest.mark.parametrize(
    "dtypes", [("float32", "float64"), ("int16", "float32"), on_gpu(("float64", "complex64"))]
)
def test_mixed_dtypes_promote(dtypes):
    check("ij,jk", [mirror(Layout((4, 4), dtype)) for dtype in dtypes])


def test_host_numbers_are_operands():
    x = random_array((5,), "float32")
    for number in (2.5, np.float32(3)):
        result = ng.einsum("i,->i", ng.to_device(x), number)
        assert_identical(ng.to_host(result), np.einsum("i,->i", x, number))
    assert ng.einsum("", 2.5).item() == 2.5


def test_alpha_and_beta_may_be_numpys_scalars():
    operands, out = operands_for("ij,j", {"i": 3, "j": 4}, "float64"), mirror(Layout((3,), "f8"))
    check("ij,j", operands, out, alpha=np.float32(2), beta=np.float64(0.5))


def test_permutations_and_diagonals_are_views_unless_an_order_is_given():
    x = ng.zeros((3, 3), "float32")
    ng.fill(ng.einsum("ii->i", x), 1)
    assert_identical(ng.to_host(x), np.eye(3, dtype="float32"))
    assert address(ng.einsum("ji", x)) == address(ng.transpose(x)) == address(x)
    copy = ng.einsum("ji", x, order="C")
    assert copy.flags["C"]
    assert address(copy) != address(x)


@pytest.mark.parametrize("module", [ng, ref], ids=["device", "reference"])
def test_more_labels_than_letters_and_more_steps_than_cached_plans(
    libraries_take_small_work, module, monkeypatch
):
    ng.cache.clear()
    monkeypatch.setattr(plan_cache, "DEFAULT_ENTRIES", 64)
    monkeypatch.setattr(plan_cache.cache, "max_entries", 64)
    rng = np.random.default_rng(0)
    sizes = [2 + k % 9 * (k // 9 + 1) % 13 for k in range(71)]
    matrices = [rng.random(shape) / shape[1] for shape in itertools.pairwise(sizes)]
    arguments = [a for k, x in enumerate(matrices) for a in (module.to_device(x), [k, k + 1])]
    expected = np.linalg.multi_dot(matrices)
    assert_within(module.to_host(module.einsum(*arguments)), expected, 1e-12 * expected)
    misses = ng.cache.stats().misses
    module.einsum(*arguments)
    assert ng.cache.stats().misses == misses


@pytest.mark.parametrize("module", [ng, ref], ids=["device", "reference"])
def test_more_labels_than_letters_in_one_pair(module):
    a, b = random_array((3, 4), "float32"), random_array((4, 5), "float32")
    units = (1,) * 28
    lhs, rhs = (module.to_device(x.reshape(x.shape + units)) for x in (a, b))
    result = module.einsum(lhs, [0, 1, *range(10, 38)], rhs, [1, 2, *range(40, 68)], [0, 67, 2])
    assert_within(module.to_host(result), (widen(a) @ widen(b))[:, None], 1e-5)


def test_a_memory_limit_that_no_order_meets_is_kept_by_slicing(either_backend):
    subscripts = "ab,ac,ad,bc,bd,cd->a"
    operands = operands_for(subscripts, dict.fromkeys("abcd", 11))
    check(subscripts, operands, mirror(Layout((11,), "f4")), memory_limit=200, alpha=2, beta=3)


@pytest.mark.emulated
def test_slices_need_less_scratch():
    arguments = ("ab,ac,ad,bc,bd,cd->a", *[ng.zeros((16, 16), "float32")] * 6)
    free, limited = (ng.Contraction(*arguments, memory_limit=limit) for limit in (None, 512))
    assert 4 * limited.workspace_bytes <= free.workspace_bytes


class TestHalfPrecision:
    @pytest.mark.parametrize("dtype", ["float16", BFLOAT16], ids=str)
    @pytest.mark.parametrize(
        ("subscripts", "shape"),
        [("ik,jk", (3, 8192)), ("k,k", (8192,)), on_gpu("ik,jk", (64, 8192))],
    )
    def test_sums_are_in_float32(self, subscripts, shape, dtype):
        x = ng.to_device(np.ones(shape, dtype))
        result = ng.to_host(ng.einsum(subscripts, x, x))
        assert result.dtype == dtype
        assert (result == 8192).all()

    @pytest.mark.parametrize("dtype", ["float16", BFLOAT16], ids=str)
    def test_slices_are_added_up_in_float32(self, dtype):
        x, ones = (ng.to_device(np.array(v, dtype)) for v in ([2048] + [1] * 16, [1] * 17))
        result = ng.einsum("i,i,i", x, ones, ones, memory_limit=1)
        assert (result.dtype, result.item()) == (dtype, 2064)

    def test_bfloat16_as_out_and_beside_other_dtypes(self, either_backend):
        operands = operands_for("ij,jk", {"i": 5, "j": 6, "k": 7}, BFLOAT16)
        check("ij,jk", operands, mirror(Layout((5, 7), BFLOAT16)), alpha=0.5, beta=2)
        half = ng.zeros((6, 7), "float16")
        assert ng.einsum("ij,jk", operands[0].device, half).dtype == "float32"

    @pytest.mark.parametrize("module", [ng, ref], ids=["device", "reference"])
    def test_bfloat16_scalars(self, module):
        x, half = module.to_device(np.ones(4, BFLOAT16)), BFLOAT16.type(0.5)
        assert module.einsum("i,i", x, x, alpha=half).item() == 2
        product = module.to_host(module.einsum("i,->i", x, half))
        assert (product.dtype, product.tolist()) == (BFLOAT16, [0.5] * 4)
        assert module.to_host(module.fill(x, half)).tolist() == [0.5] * 4

    def test_other_functions_handle_bfloat16(self):
        values = np.array([1.00390625, 1.01171875, -3.3, np.inf, np.nan, 3.4e38, 1e-40], "float32")
        x = ng.to_device(values).astype(BFLOAT16)
        assert ng.to_host(x).tobytes() == values.astype(BFLOAT16).tobytes()
        ones = ng.fill(ng.empty(4, BFLOAT16), 1)
        assert ng.to_host(ng.scale(ones, 3)).tolist() == [3] * 4
        assert ng.to_host(ng.fft.fft(ones)).tolist() == [4, 0, 0, 0]
        assert ng.to_host(ng.fft.irfft(ng.fft.rfft(ones))).tolist() == [1] * 4
        assert ng.to_host(ng.fft.irfft(ones[:3])).tolist() == [1, 0, 0, 0]
        with pytest.raises(TypeError, match="bfloat16"):
            ng.dot_general(ones, ones, (((0,), (0,)), ((), ())))

    @pytest.mark.parametrize("max_version", [None, (1, 0)])
    def test_a_capsule_is_relabelled(self, max_version):
        from cuda.core.utils import StridedMemoryView

        pytest.importorskip("numpy", minversion="2.1")  # For max_version.

        class Exporter:
            def __dlpack__(self, **_):
                return mark_as_bfloat(np.zeros(3, "uint16").__dlpack__(max_version=max_version))

            def __dlpack_device__(self):
                return 1, 0

        assert StridedMemoryView.from_dlpack(Exporter(), stream_ptr=-1).dtype == BFLOAT16

    @pytest.mark.gpu
    def test_bfloat16_from_and_to_pytorch(self):
        torch = pytest.importorskip("torch")
        x = torch.arange(12, device="cuda").reshape(3, 4).bfloat16() % 5
        assert torch.equal(torch.from_dlpack(ng.einsum("ik,jk", x, x)), x @ x.T)
        out = torch.empty(3, 3, dtype=torch.bfloat16, device="cuda")
        assert torch.equal(ng.matmul(x, x.T, out=out), x @ x.T)

    @pytest.mark.gpu
    def test_bfloat16_from_and_to_jax(self):
        jnp = pytest.importorskip("jax.numpy")
        x = jnp.ones((3, 4), jnp.bfloat16)
        result = jnp.from_dlpack(ng.einsum("ik,jk", x, x))
        assert result.dtype == jnp.bfloat16
        assert (result == 4).all()


@pytest.mark.parametrize("backend", ["numbagpu", "auto"])
@pytest.mark.parametrize("subscripts", ["ab,bc,cd->da", "aab,bc,bcd->db", "ab->ba"])
def test_as_a_backend_of_opt_einsum(subscripts, backend):
    operands = operands_for(subscripts, {"a": 2, "b": 3, "c": 4, "d": 5})
    result = opt_einsum.contract(subscripts, *(x.device for x in operands), backend=backend)
    assert_einsum(ng.to_host(result), subscripts, [x.host for x in operands])


def test_new_extents_are_checked_but_the_subscripts_are_parsed_once(monkeypatch):
    b = ng.to_device(np.ones((3, 2), "float32"))
    ng.einsum("pq,qr->rp", b.T, b)
    monkeypatch.setattr("numbagpu.tensor.subscripts._parse", None)
    for rows in 0, 1, 5:
        result = ng.einsum("pq,qr->rp", ng.to_device(np.ones((rows, 3), "float32")), b)
        assert np.array_equal(ng.to_host(result), np.full((2, rows), 3))
    with pytest.raises(ValueError, match="'q' has extent 2 in operand 0"):
        ng.einsum("pq,qr->rp", b, b)
