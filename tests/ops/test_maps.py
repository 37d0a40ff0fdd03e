"""The loop over several operands: broadcasting, layouts, overlap and the result's order."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from tests import strategies
from tests.helpers import (
    Layout,
    assert_identical,
    assert_same_strides,
    mirror,
    mirrors,
    noise,
    on_gpu,
    random_array,
)

SIGNS = "+ - * / // % ** & | ^ << >> < <= > >= == !="
EXACT = ["uint8", "int32", "float64"]


@given(strategies.shapes(), st.data())
def test_three_operands_in_any_layouts(shape, data):
    def operand(dtypes, seed):
        own = strategies.broadcastable_to(shape)
        return mirror(data.draw(strategies.inputs(dtypes, own)), noise(seed))

    operands = operand(["bool"], 0), operand(EXACT, 1), operand(EXACT, 2)
    out = mirror(data.draw(strategies.outputs(["float64"], st.just(shape))))
    assert ng.where(*(x.device for x in operands), out=out.device) is out.device
    expected = np.broadcast_to(np.where(*(x.host for x in operands)), shape)
    assert_identical(out.written(), expected.astype("float64"))


@given(strategies.shapes(max_rank=3), st.data())
def test_operands_that_overlap_out(shape, data):
    layouts = [data.draw(strategies.layouts(shape, "int32")) for _ in range(2)]
    layouts.append(data.draw(st.sampled_from(layouts) | strategies.layouts(shape, "int32")))
    a, b, out = mirrors(layouts, [noise(1), noise(2), noise(3)])
    expected = a.host - b.host
    ng.subtract(a.device, b.device, out=out.device)
    assert_identical(out.written(), expected)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("offsets", [(0, 0, 0), (1, 1, 1), (1, 0, 3)])
def test_every_length_round_the_wide_groups(dtype, offsets):
    size = np.dtype(dtype).itemsize
    for n in *range(36), 1027, 4111:
        a, b, out = (mirror(Layout((n,), dtype, offset=k * size), noise(k)) for k in offsets)
        ng.maximum(a.device, b.device, out=out.device)
        assert_identical(out.written(), np.maximum(a.host, b.host))


TRANSPOSED = [(70, 130), (3, 2000), (2000, 3), (33, 5, 40), on_gpu((1500, 2100))]


@pytest.mark.parametrize("shape", TRANSPOSED, ids=str)
def test_transposed_operands_go_through_tiles(shape, launches):
    a, b = random_array(shape[::-1], "float32", 1).T, random_array(shape[::-1], "uint8", 2).T
    c = random_array(shape, "bool", 3)
    x, y, z = map(ng.to_device, (a, b, c))
    found, kernels = launches(lambda: ng.where(z, x, y))
    assert kernels == ["tiled"]
    assert_identical(ng.to_host(found), np.where(c, a, b))


@pytest.mark.parametrize("width", [2, 4, 8, 16, 17])
def test_transposed_operands_whose_wide_items_leave_small_tiles(width):
    a, b = (random_array((width, 300), "complex128", k).T for k in range(2))
    out = ng.add(ng.to_device(a), ng.to_device(b), out=ng.empty(a.shape, a.dtype))
    assert_identical(ng.to_host(out), a + b)


@pytest.mark.parametrize(
    "dtypes",
    [
        ["uint8"],
        ["bool", "int16", "float32"],
        ["float64", "float64"],
        ["complex128", "complex128"],
        ["bool", "int16", "float32", "complex64", "complex64"],
    ],
    ids="-".join,
)
def test_tiles_of_every_size_and_proportion(dtypes, launches):
    """The dtypes choose a tile's size, from 512 items to 4096, and the shape its sides."""
    rng, total = np.random.default_rng(0), ng.fuse(lambda *terms: sum(terms[1:], terms[0]))

    def view(shape, dtype, order, seed):
        steps = tuple(rng.choice([1, 1, -1, 2], 3).tolist())
        return mirror(Layout(shape, dtype, order, steps, padding=1), noise(seed))

    def run():
        for narrow in 2, 3, 4, 7, 8, 9, 16, 17, 32, 33, 64, 65:
            sides = narrow, 4096 // narrow + int(rng.integers(-1, 40))
            for shape in (2, *sides), (2, *sides[::-1]):
                terms = [view(shape, dtype, (0, 2, 1), k) for k, dtype in enumerate(dtypes)]
                expected = sum((x.host for x in terms[1:]), terms[0].host)
                out = view(shape, expected.dtype, (0, 1, 2), len(dtypes))
                total(*(x.device for x in terms), out=out.device)
                assert_identical(out.written(), expected)

    assert launches(run)[1].count("tiled") >= 12


def test_work_in_place_needs_no_copy(launches):
    x = ng.zeros((3, 1, 8), "float32")
    assert launches(lambda: x.__iadd__(1))[1] == ["strided"]


def test_indices_of_64_bits(long_indices):
    a, b = random_array((6, 40, 36), "int32", 1), random_array((36, 40), "int32", 2)
    x, y = ng.to_device(a), ng.to_device(b)
    for pick in lambda a, b: (a[0], b.T), lambda a, b: (a[::-2, :9], b[0, :36]):
        assert_identical(ng.to_host(ng.add(*pick(x, y))), np.add(*pick(a, b)))


@pytest.mark.parametrize("orders", ["CC", "FF", "CF"])
def test_the_result_has_the_order_that_the_operands_share(orders):
    a, b = (np.ones((3, 4, 5), "float32", order) for order in orders)
    assert_same_strides(ng.to_device(a) + ng.to_device(b), a + b)
    assert_same_strides(ng.to_device(a) + ng.to_device(b)[0, 0], a + b[0, 0])


def test_new_shapes_and_numbers_compile_nothing(monkeypatch):
    from numbagpu.runtime.dispatch import launcher

    def work(rows, columns, number):
        x = ng.zeros((rows, columns), "float32")
        return (x * number + x[0]).sum(axis=1), x.sum()

    work(3, 8, 1.5)
    monkeypatch.setattr(launcher, "_load", lambda *_: pytest.fail("a kernel was loaded"))
    work(70, 64, -2.0)


def test_bad_operands_are_named():
    x, host = ng.zeros((2, 3)), np.zeros((2, 3))
    for call in lambda: x + host, lambda: x == [1, 2, 3], lambda: ng.exp(host):
        with pytest.raises(TypeError, match="to_device"):
            call()
    with pytest.raises(TypeError, match="at least one"):
        ng.add(1, 2)
    with pytest.raises(ValueError, match=r"\(2, 3\) \(2,\)"):
        x + x[:, 0]
    with pytest.raises(ValueError, match="shape"):
        ng.add(x[None], 1, out=x)
    counts = ng.zeros(3, "int32")
    with pytest.raises(TypeError, match="same_kind"):
        counts += 0.5
    assert (x == "text") is False


def test_the_operators_are_the_functions():
    a, b = np.int32([7, -9, 12]), np.int32([2, 4, 5])
    x, y = ng.to_device(a), ng.to_device(b)
    for sign in SIGNS.split():
        for text in f"x {sign} y", f"3 {sign} y":
            assert_identical(ng.to_host(eval(text, {"x": x, "y": y})), eval(text, {"x": a, "y": b}))
    same = x
    x -= y
    assert x is same
    assert ng.to_host(~abs(-x)).tolist() == (~abs(a - b)).tolist()
    assert (4 in y, 3 in y) == (True, False)
