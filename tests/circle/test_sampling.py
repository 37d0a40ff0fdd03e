"""eval_at_point, against the reference and the definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.reference import circle as expected_from
from numbagpu.runtime.memory.pinned import PinnedPool
from tests.circle import definitions
from tests.circle.columns import (
    LONG,
    MEDIUM,
    SIZES,
    SMALL,
    TINY,
    batches,
    chosen_from,
    contents,
    on_device,
    qm31_values,
    residues,
    word_dtypes,
)
from tests.circle.definitions import P
from tests.helpers import Layout, assert_identical, bits, mirror, on_gpu, only_these_in_ci
from tests.strategies import layouts


def some_points(*shape):
    return residues(1)((*shape, 4)), residues(2)((*shape, 4))


def check(words, x, y, **options):
    expected = expected_from.eval_at_point(words, x, y)
    assert_identical(on_device("eval_at_point", words, x, y, **options), expected)


@pytest.mark.parametrize("log_n", only_these_in_ci(range(23), range(18)))
def test_every_size(log_n):
    check(bits(log_n)((3 if log_n < 20 else 1, 2**log_n), "uint32"), *some_points())


@pytest.mark.gpu
@pytest.mark.parametrize("log_n", range(23, 27))
def test_the_longest_columns(log_n):
    column, (x, y) = residues(log_n)(2**log_n), definitions.point(12345, 31)
    result = on_device("eval_at_point", column, (x, 0, 0, 0), (y, 0, 0, 0))
    assert result.tolist() == [definitions.value_at(column, x, y), 0, 0, 0]


@given(st.sampled_from([0, TINY, SMALL, MEDIUM]), qm31_values, qm31_values, contents)
def test_the_sum_over_the_basis(log_n, x, y, content):
    column = content((2**log_n,), "uint32")
    expected = definitions.qm31_value_at(column, x, y)
    assert on_device("eval_at_point", column, x, y).tolist() == expected


def test_the_points_of_the_domain_give_what_evaluate_gives():
    words, points = residues()((3, 2**SMALL)), np.zeros((2, 2**SMALL, 4), np.uint32)
    points[..., 0] = expected_from.domain(SMALL)
    result = on_device("eval_at_point", words, *points)
    assert_identical(result[..., 0], on_device("evaluate", words))
    assert not result[..., 1:].any()


@pytest.mark.parametrize("count", [0, 1, 2, 3, 5, 9, 33])
@pytest.mark.parametrize("log_n", [0, SMALL, LONG, on_gpu(17)])
def test_several_points(log_n, count):
    check(bits()((2, 2**log_n), "int32"), *some_points(count))


@pytest.mark.parametrize(
    "shape",
    [(20_001, 1), (4099, 8), (3, 7, 11, 8), (257, 128), (0, 8), (2, 0, 8), on_gpu((300_007, 4))],
    ids=str,
)
def test_many_columns_and_none(shape):
    check(bits()(shape, "uint32"), *some_points(2))


def test_each_call_uses_its_own_points():
    words, (xs, ys) = residues()((3, 2**LONG)), some_points(4)
    coefficients, x, y = ng.to_device(words), np.empty(4, np.uint32), np.empty(4, np.uint32)
    results = []
    for k in range(4):
        x[:], y[:] = xs[k], ys[k]
        results.append(ng.circle.eval_at_point(coefficients, x, y))
    found = np.stack([ng.to_host(result) for result in results], axis=1)
    assert_identical(found, expected_from.eval_at_point(words, xs, ys))


def test_calls_queue_behind_a_stalled_stream(new_stream, stall, monkeypatch):
    words, (xs, ys), stream = residues()((3, 2**SMALL)), some_points(6, 5), new_stream()
    coefficients = ng.to_device(words, stream=stream)
    ng.circle.eval_at_point(coefficients, ys[0], xs[0])
    with stall(stream), monkeypatch.context() as patch:
        patch.setattr(PinnedPool, "allocate", None)  # New pinned memory may wait for the device.
        results = [ng.circle.eval_at_point(coefficients, x, y) for x, y in zip(xs, ys, strict=True)]
    for result, x, y in zip(results, xs, ys, strict=True):
        assert_identical(ng.to_host(result), expected_from.eval_at_point(words, x, y))


def test_a_graph_keeps_its_points(new_stream):
    words, (x, y), stream = residues()((3, 2**SMALL)), some_points(5), new_stream(blocking=False)
    coefficients = ng.to_device(words, stream=stream)
    out = ng.circle.eval_at_point(coefficients, y, x)
    with ng.Graph() as graph:
        ng.circle.eval_at_point(coefficients, x, y, out=out)
    ng.circle.eval_at_point(coefficients, y, x, out=out)
    graph.launch(stream)
    assert_identical(ng.to_host(out, stream=stream), expected_from.eval_at_point(words, x, y))


@pytest.mark.parametrize("log_n", SIZES)
class TestEachSize:
    @pytest.mark.parametrize("word", [0, P - 1, P, 2 * P + 1])
    def test_extreme_words(self, log_n, word):
        points = np.uint32([[P - 1] * 4, [P] * 4, [1, 0, 0, 0], [P - 1, 0, 0, 0]])
        check(np.full((2, 2**log_n), word, np.uint32), points, points)

    def test_the_check_accepts_p(self, log_n):
        check(chosen_from([0, P - 1, P])((2, 2**log_n)), *some_points(), check=True)

    @given(st.sampled_from([(), (1,), (2,)]), word_dtypes, word_dtypes, contents, st.data())
    def test_any_layouts(self, log_n, count, dtype, out_dtype, content, data):
        shape, (x, y) = data.draw(batches(log_n)), some_points(*count)
        words = mirror(data.draw(layouts(shape, dtype, broadcast=True)), content)
        out = mirror(data.draw(layouts((*shape[:-1], *count, 4), out_dtype)))
        assert ng.circle.eval_at_point(words.device, x, y, out=out.device) is out.device
        expected = expected_from.eval_at_point(words.host, x, y)
        assert_identical(out.written(), expected.view(out_dtype))
        words.assert_untouched()


@pytest.mark.parametrize("log_n", [2, SMALL, LONG])
def test_out_over_the_coefficients(log_n):
    words, (x, y) = mirror(Layout((5, 2**log_n), "uint32"), bits()), some_points()
    out = words.apply(lambda whole: whole[::-1, :4])
    ng.circle.eval_at_point(words.device, x, y, out=out.device)
    assert_identical(out.written(), expected_from.eval_at_point(words.host, x, y))
