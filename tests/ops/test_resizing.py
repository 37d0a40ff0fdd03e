"""A new length of the first axis takes a template, which must give what the planner would."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.runtime.dispatch import call
from tests import strategies
from tests.helpers import assert_identical, mirror, random_array

CALLS = {
    "add": lambda x, whole: x + x,
    "row": lambda x, whole: x * whole[3],
    "first row": lambda x, whole: x > whole[:1],
    "scale": lambda x, whole: ng.scale(x, 3),
    "out": lambda x, whole: ng.add(x, 1, out=ng.zeros(whole.shape, x.dtype)[: len(x)]),
    "sum": lambda x, whole: x.sum(),
    "sum of rows": lambda x, whole: x.sum(axis=-1, keepdims=True),
    "sum of columns": lambda x, whole: x.sum(axis=0),
    "mean": lambda x, whole: x.mean(),
    "mean of rows": lambda x, whole: x.mean(axis=-1),
    "argmax": lambda x, whole: x.argmax(),
}
ROWS = 300


def check(function, whole, lengths):
    ng.cache.clear()
    resized = [ng.to_host(function(whole[:n], whole)) for n in lengths]
    for n, found in zip(lengths, resized, strict=True):
        ng.cache.clear()
        assert_identical(found, ng.to_host(function(whole[:n], whole)))


@pytest.mark.parametrize("name", CALLS)
def test_dense_arrays(name):
    for tail in (), (12,), (5, 4):
        whole = ng.to_device(random_array((ROWS * (1 if tail else 200), *tail), "float32"))
        check(CALLS[name], whole, [8, 2, 7, 1, len(whole), 101, 256])


@given(st.sampled_from(list(CALLS)), strategies.shapes(0, 2, lengths=(1, 3, 8)), st.data())
def test_any_layout(name, tail, data):
    whole = mirror(data.draw(strategies.layouts((ROWS, *tail), "float32"))).device
    if 0 not in tail:
        check(CALLS[name], whole, data.draw(st.lists(st.integers(1, ROWS), min_size=3, max_size=3)))


@pytest.mark.parametrize("name", [name for name in CALLS if name != "mean"])
def test_the_planner_does_not_run_again(name, monkeypatch):
    whole = ng.zeros((ROWS, 12), "float32")
    CALLS[name](whole[:10], whole)
    monkeypatch.setattr(call, "Builder", None)
    CALLS[name](whole[:77], whole)


def test_lengths_that_no_longer_agree_are_refused():
    x = ng.zeros((9, 4))
    x[:4] + x[:4]
    ng.add(x[:4], x[0], out=ng.zeros((4, 4)))
    x[:4].sum(axis=0, out=x[8])
    for bad in (
        lambda: x[:5] + x[:4],
        lambda: ng.add(x[:5], x[0, :3], out=ng.zeros((5, 4))),
        lambda: ng.add(x[:5], x[0], out=ng.zeros((6, 4))),
        lambda: x[:5].sum(axis=0, out=x[8, :3]),
    ):
        with pytest.raises(ValueError, match="shape"):
            bad()
    assert np.shape(x[:1] + x[:6]) == (6, 4)
