"""Advanced indexing, assignment, take and nonzero, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from tests import strategies
from tests.helpers import assert_identical, bits, error_of, mirror, noise, on_gpu, random_array

SHAPES = strategies.shapes(1, 4, lengths=(2, 3, 1, 4, 8), empty=False)


@st.composite
def keys(draw, shape):
    """Mostly valid ones, with at least one array."""
    random, key, axis = np.random.default_rng(draw(strategies.seeds)), [], 0
    common = draw(st.sampled_from([(3,), (), (2, 5), (0,), (1,)]))
    while axis < len(shape) and (not key or draw(st.integers(0, 4))):
        kinds = ["array", "array", "mask", "slice", "integer", "new", "truth", "rest"]
        kind, n = (
            draw(st.sampled_from(kinds[: 8 if key or draw(st.booleans()) else 3])),
            shape[axis],
        )
        if kind == "array":
            own = draw(strategies.broadcastable_to(common))
            key.append(np.asarray(random.integers(-n, n or 1, own), draw(st.sampled_from("qi"))))
        elif kind == "mask":
            span = draw(st.integers(1, len(shape) - axis))
            key.append(random.random(shape[axis : axis + span]) < 0.5)
            axis += span - 1
        elif kind == "rest":
            key.append(Ellipsis)
            axis = max(axis, len(shape) - 1) - 1
        else:
            choices = {
                "slice": slice(None, None, -2),
                "integer": n // 2,
                "new": None,
                "truth": True,
            }
            key.append(choices[kind])
            axis -= kind in ("new", "truth")
        axis += 1
    return tuple(key)


def uploaded(key, data):
    is_moved = st.sampled_from([True, True, False])
    return tuple(
        ng.to_device(k) if isinstance(k, np.ndarray) and data.draw(is_moved) else k for k in key
    )


@pytest.mark.parametrize("round", range(3))
@given(strategies.inputs(["uint8", "complex64"], SHAPES), st.data())
def test_reading(round, layout, data):
    x, key = mirror(layout, bits(round)), data.draw(keys(layout.shape))
    if error := error_of(lambda: x.host[key]):
        with pytest.raises(error):
            x.device[uploaded(key, data)]
    else:
        assert_identical(ng.to_host(x.device[uploaded(key, data)]), x.host[key])


@pytest.mark.parametrize("round", range(3))
@given(strategies.outputs(["int16"], SHAPES), st.data())
def test_assigning(round, layout, data):
    x, key = mirror(layout, noise(round)), data.draw(keys(layout.shape))
    expected = x.host.copy()
    if error := error_of(lambda: expected[key]):
        with pytest.raises(error):
            x.device[uploaded(key, data)] = 1
        x.assert_untouched()
        return
    values = random_array(data.draw(strategies.broadcastable_to(expected[key].shape)), "int8")
    expected[key] = values
    given = data.draw(st.sampled_from([ng.to_device(values), values]))
    x.device[uploaded(key, data)] = given
    assert_identical(x.written(), expected)


@pytest.mark.parametrize("n", [5000, on_gpu(1 << 24)])
def test_the_last_of_several_values_wins(n):
    indices = np.random.default_rng(0).integers(-50, 50, n)
    expected, x = np.zeros((60, 2), "int64"), ng.zeros((60, 2), "int64")
    values = np.arange(2 * n).reshape(n, 2)
    expected[indices] = values
    x[ng.to_device(indices)] = ng.to_device(values)
    assert_identical(ng.to_host(x), expected)


@pytest.mark.parametrize("n", [1, 2049, 70_000, on_gpu((1 << 25) + 5)])
def test_masks_of_many_tiles(n):
    host = random_array(n, "float32")
    x = ng.to_device(host)
    for limit in -9, 0.5, 9:
        assert_identical(ng.to_host(x[x > limit]), host[host > limit])
    assert_identical(ng.to_host(ng.nonzero(x > 1)[0]), np.flatnonzero(host > 1))


def test_indices_of_64_bits(long_indices):
    host = random_array((40, 70), "int16")
    x, rows = ng.to_device(host), np.array([3, 3, -1])
    assert_identical(ng.to_host(x[x > 0]), host[host > 0])
    x[ng.to_device(rows)], host[rows] = x[:3], host[:3].copy()
    assert_identical(ng.to_host(x), host)


BAD = [np.int64([0, 4]), np.int8([-5]), np.uint64([2**64 - 1]), np.int64([1 << 62, 0])]


@pytest.mark.parametrize("bad", BAD, ids=str)
@pytest.mark.parametrize("upload", [ng.to_device, np.asarray])
def test_an_index_out_of_range_changes_nothing(bad, upload):
    x, out, index = ng.zeros((3, 4)), ng.fill(ng.empty((3, len(bad))), 7), upload(bad)
    for call in (
        lambda: x[:, index],
        lambda: ng.zeros((99, 4))[:, index],
        lambda: x[[0], index],
        lambda: ng.take(x, index, 1, out=out),
        lambda: ng.take_along_axis(x, index[None], 1),
        lambda: x.__setitem__((slice(None), index), 1),
    ):
        with pytest.raises(IndexError, match="out of bounds for axis 1 with size 4"):
            call()
    assert (x.max().item(), out.min().item()) == (0, 7)


def test_other_bad_indices():
    x = ng.zeros((3, 4))
    for key in x, 1.5, "a", (x > 0)[:2], (x > 0, 0), ([0, 1], [0, 1, 2]), [0.5]:
        with pytest.raises(IndexError):
            x[key]
    index = ng.to_device([3])
    assert x[:, :0][index - 1].shape == (1, 0)
    for empty in x[:0], x[:, :0]:
        with pytest.raises(IndexError, match="axis 0"):
            empty[index]
    with pytest.raises(ValueError, match="broadcast"):
        x[x == 0] = ng.zeros(5)
    with pytest.raises(OverflowError):
        ng.zeros(2, "uint8")[[0]] = [300]


def test_take():
    host, rows = random_array((5, 6, 8), "float32"), np.array([[4, 0], [-1, 2]])
    x = ng.to_device(host)
    for axis in None, 0, -1:
        assert_identical(ng.to_host(x.T.take(ng.to_device(rows), axis)), host.T.take(rows, axis))
    order = np.argsort(host[:1], 1)[:, :3]
    found = ng.take_along_axis(x, ng.to_device(order), 1)
    assert_identical(ng.to_host(found), np.take_along_axis(host, order, 1))
    ng.take(x, [4, 3, 2, 1, 0], 0, out=x)
    assert_identical(ng.to_host(x), host[::-1])


def test_values_and_indices_may_overlap_the_target():
    host = np.random.default_rng(0).permutation(3000)
    x = ng.to_device(host)
    x[x], host[host.copy()] = x[::-1], host[::-1].copy()
    assert_identical(ng.to_host(x), host)


def test_host_values_are_uploaded():
    x = ng.zeros((2, 3), "float32")
    x[0], x[1, ::2] = [1, 2, 3], np.array([7, 9], ">i2")
    assert ng.to_host(x).tolist() == [[1, 2, 3], [7, 0, 9]]


def test_a_graph_takes_a_masked_assignment_but_cannot_wait():
    x, index = ng.to_device([1.0, -2.0]), ng.to_device([0])
    with ng.Graph() as graph:
        x[x < 0] = 0
        for key in x > 0, index:
            with pytest.raises(ng.CaptureError, match="waiting for"):
                x[key]
    graph.launch()
    assert ng.to_host(x).tolist() == [1, 0]
