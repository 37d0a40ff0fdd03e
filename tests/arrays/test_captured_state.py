import numpy as np
import pytest

import numbagpu as ng
from numbagpu.arrays.captured_state import State


@pytest.mark.parametrize("make", [list, dict.fromkeys, np.array])
@pytest.mark.parametrize(("size", "is_complete"), [(0, True), (256, True), (257, False)])
def test_it_says_whether_it_passed_over_something(make, size, is_complete):
    table = make(range(size))
    assert State([lambda: table]).is_complete is is_complete


def test_a_long_tuple_is_watched_whole():
    table = (*range(300), [1])
    state = State([lambda: table])
    table[-1][0] = 2
    assert state.is_complete and not state.is_unchanged()


def test_it_passes_over_pinned_memory():
    table = ng.pinned_empty(4, np.float32)
    assert not State([lambda: table]).is_complete


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: {1, 2}, lambda x: x.symmetric_difference_update({2, 3})),
        (lambda: {1}, lambda x: (x.clear(), x.add(1.0))),
        (lambda: bytearray(b"ab"), bytearray.reverse),
        (bytearray, lambda x: x.append(0)),
    ],
)
def test_it_watches_and_restores_sets_and_bytearrays(make, change):
    value = make()
    state = State([lambda: value])
    assert state.is_complete
    assert state.is_unchanged()
    change(value)
    assert not state.is_unchanged()
    state.restore()
    assert repr(value) == repr(make())


def test_it_watches_the_code_and_defaults_of_a_function():
    for name, new in ("__code__", (lambda x=1: -x).__code__), ("__defaults__", (2,)):
        state = State([function := lambda x=1: x])
        setattr(function, name, new)
        assert not state.is_unchanged()


@pytest.mark.parametrize(
    ("value", "is_complete"),
    [
        *[(x, True) for x in (np.dtype("f4"), np.sin, np.sum, len, range(3), ..., ng.add, ng)],
        *[(x, False) for x in (np.random.default_rng(), iter([1]), iter([1]).__next__)],
        (set(range(257)), False),
    ],
)
def test_it_passes_over_objects_of_libraries_that_may_change(value, is_complete):
    assert State([lambda: value]).is_complete is is_complete
