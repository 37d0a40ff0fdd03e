"""The manipulation functions, ``diff`` and ``vecdot``, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from tests import strategies
from tests.helpers import (
    assert_identical,
    assert_same_error,
    assert_same_strides,
    error_of,
    mirror,
    random_array,
)

shapes = strategies.shapes(0, 3, lengths=(2, 3, 1, 5))
arrays = strategies.inputs(["float32"], shapes, misaligned=False).map(mirror)
one_axis = st.integers(-2, 1)
some_axes = one_axis | st.lists(one_axis, max_size=2).map(tuple)
small = st.integers(0, 3)

VIEWS = {
    "broadcast_to": [shapes],
    "expand_dims": [some_axes],
    "flip": [st.none() | some_axes],
    "matrix_transpose": [],
    "moveaxis": [some_axes, some_axes],
    "permute_dims": [st.none() | st.permutations([0, 1]).map(tuple)],
    "squeeze": [st.none() | st.lists(one_axis, max_size=2).map(tuple)],
    "swapaxes": [one_axis, one_axis],
    "diagonal": [st.integers(-6, 6), one_axis, one_axis],
}
COPIES = {
    "diff": [small, one_axis],
    "repeat": [small, st.sampled_from([None, 0, -1])],
    "reshape": [st.sampled_from([-1, (2, -1), (1, -1, 1)])],
    "roll": [
        st.integers(-7, 7) | st.tuples(small, small),
        st.sampled_from([None, 0, -1, (0, 1), (0, 0)]),
    ],
    "tile": [st.lists(small, max_size=4).map(tuple)],
}


def compared(on_host, on_device):
    """Both results, once they are seen to agree; or None, if the same error is raised."""
    if error_of(on_host):
        with pytest.raises(ValueError):
            on_device()
        return None
    made, expected = on_device(), np.asarray(on_host())
    assert_identical(ng.to_host(made), expected)
    return made, expected


@pytest.mark.parametrize("name", [*VIEWS, *COPIES])
@given(arrays, st.data())
def test_functions_of_one_array(name, x, data):
    arguments = list(map(data.draw, (VIEWS | COPIES)[name]))
    ours = getattr(ng if name in ng.__all__ else ng.Array, name)
    both = compared(
        lambda: getattr(np, name)(x.host, *arguments), lambda: ours(x.device, *arguments)
    )
    if both and name in VIEWS:
        assert_same_strides(*both)
        assert both[0].base is x.device.base


@given(st.data(), shapes, st.none() | one_axis)
def test_joining(data, shape, axis):
    layouts = strategies.inputs(["float32", "int8"], st.just(shape), misaligned=False)
    pieces = data.draw(st.lists(layouts.map(mirror), min_size=1, max_size=3))
    if shape and axis in (None, 0):
        pieces[0] = pieces[0].apply(lambda x: x[1:])
    hosts, devices = [x.host for x in pieces], [x.device for x in pieces]
    compared(lambda: np.concat(hosts, axis=axis), lambda: ng.concat(devices, axis=axis))
    compared(lambda: np.stack(hosts, axis or 0), lambda: ng.stack(devices, axis or 0))


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x, **out: xp.concat([x[2:], x[:2]], **out),
        lambda xp, x, **out: xp.stack(xp.unstack(x)[::-1], axis=1, **out),
        lambda xp, x, **out: xp.roll(x, 5, **out),
        lambda xp, x, **out: xp.roll(x, (1, 2), (0, 1), **out),
        lambda xp, x, **out: xp.tile(x[2:, 2:], (2, 2), **out),
        lambda xp, x, **out: xp.repeat(x[2:], 2, 0, **out),
        lambda xp, x, **out: xp.repeat(x, [0, 3, 0, 1], 1, **out),
        lambda xp, x, **out: xp.diff(x, 2, prepend=x[0, 0], append=x[:, :1], **out),
    ],
)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_out_may_overlap(call, is_transposed, new_stream):
    host, stream = random_array((4, 4), "float32"), new_stream()
    x = ng.asarray(host)
    out = x.T if is_transposed else x

    with ng.stream(stream):
        assert call(ng, x, out=out) is out
    assert_identical(ng.to_host(out), call(np, host))


@given(st.lists(small, max_size=6))
def test_counts_on_the_device(counts):
    host, counts = np.arange(len(counts), dtype="float32"), np.array(counts, "int64")
    assert_identical(ng.to_host(ng.repeat(*map(ng.asarray, (host, counts)))), host.repeat(counts))


def test_diff_of_bools_and_with_numbers():
    for host, ends in (np.array([True, True, False]), {}), (np.uint8([5, 3]), {"prepend": -1}):
        assert_identical(ng.to_host(ng.diff(ng.asarray(host), **ends)), np.diff(host, **ends))


@pytest.mark.parametrize("dtypes", [("complex64", "float32"), ("int8", "int8"), ("bool", "bool")])
def test_vecdot(dtypes):
    a, b = map(random_array, [(5, 3), (5, 2, 1)], dtypes)
    made, expected = ng.vecdot(ng.asarray(a), ng.asarray(b), axis=0), np.vecdot(a, b, axis=0)
    assert made.dtype == expected.dtype
    np.testing.assert_allclose(ng.to_host(made), expected, atol=1e-5)


def test_broadcasts_are_read_only_and_leave_their_source_writeable():
    x, y = ng.zeros(3), ng.zeros((2, 3))
    for view in ng.broadcast_to(x, (3,)), ng.broadcast_arrays(x, y)[0]:
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 1
    assert x.flags.writeable


def test_reshape_copies_as_it_is_told():
    x = ng.zeros((2, 3))
    assert ng.reshape(x, (6,), copy=False).base is x.base
    assert ng.reshape(x, (6,), copy=True).base is not x.base
    with pytest.raises(ValueError, match="needs a copy"):
        ng.reshape(x.T, (6,), copy=False)


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.concat([]),
        lambda xp, x: xp.concat([x, x.T]),
        lambda xp, x: xp.concat([x, x[0]]),
        lambda xp, x: xp.concat([x], out=xp.zeros((2, 3), dtype="int8")),
        lambda xp, x: xp.repeat(x, -1),
        lambda xp, x: xp.repeat(x, [1, -1], 0),
        lambda xp, x: xp.repeat(x, [1, 1], 1),
        lambda xp, x: xp.repeat(x, xp.ones(6)),
        lambda xp, x: xp.tile(x, (-1,)),
        lambda xp, x: xp.diff(x, -1),
        lambda xp, x: xp.vecdot(x, x[:, :1]),
        lambda xp, x: xp.broadcast_to(x[None], (2, 3)),
    ],
)
def test_errors(call):
    assert_same_error(lambda: call(np, np.zeros((2, 3))), lambda: call(ng, ng.zeros((2, 3))))


def program(xp, x, gain):
    y = xp.diff(xp.flip(x * gain, 0).mT, axis=0) + xp.full_like(x, gain).swapaxes(0, 1)[1:]
    z = xp.broadcast_to(xp.expand_dims(np.sum(y, axis=0), 0), (2, y.shape[1]))
    return xp.concat([xp.tril(y), z + xp.arange(y.shape[1]), xp.ones_like(xp.max(y, 0)[None])])


def test_they_work_in_fused_functions_and_graphs():
    fused = ng.fuse(lambda x, gain: program(ng, x, gain))
    for call, shape, gain in (fused, (3, 4), 2), (fused, (5, 2), 3), (ng.graphed(fused), (3, 4), 4):
        host = np.arange(np.prod(shape), dtype="float32").reshape(shape) ** 2
        for _ in range(2):
            assert_identical(ng.to_host(call(ng.asarray(host), gain)), program(np, host, gain))


def test_views_and_fills_fuse_into_one_kernel(emulator):
    fused = ng.fuse(lambda x: ng.diff(ng.flip(x) + ng.ones_like(x)) * 2)
    x = ng.asarray([1.0, 4.0, 9.0])
    before = sum(n for name, n in emulator.calls.items() if "Launch" in name)
    result = fused(x)
    assert sum(n for name, n in emulator.calls.items() if "Launch" in name) == before + 1
    assert result.tolist() == [-10, -6]
