"""Arrays print as NumPy's do."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import numbagpu as ng
from tests import strategies
from tests.helpers import random_array

options = st.fixed_dictionaries(
    {
        "threshold": st.sampled_from([1000, 5]),
        "edgeitems": st.integers(1, 3),
        "precision": st.sampled_from([8, 2]),
        "linewidth": st.sampled_from([75, 30]),
    }
)
shapes = strategies.shapes(0, 3, lengths=(1, 2, 6, 7, 40))


@given(shapes, st.sampled_from(["float32", "int64", "complex64", "bool"]), options)
@example((0,), "int64", {})
@example((0, 2), "int64", {})
@example((), "float32", {})
@example((2000,), "int64", {})
def test_the_text_is_numpys(shape, dtype, options):
    host = random_array(shape, dtype)
    x = ng.asarray(host)
    with np.printoptions(**options):
        assert str(x) == f"{x}" == str(host)
        if np.lib.NumpyVersion(np.__version__) >= "2.2.0":  # Which shows a summary's shape.
            assert repr(x) == repr(host).replace("array", "Array")


def test_only_the_edges_are_read():
    huge = ng.broadcast_to(ng.asarray(1.5, ml_dtypes.bfloat16), (1 << 20, 1 << 20))
    assert repr(huge).startswith("Array([[1.5, 1.5, 1.5, ..., 1.5, 1.5, 1.5],")


def test_formats():
    assert f"{ng.asarray(2 / 3):.3f} {ng.asarray(255):x}" == "0.667 ff"
    with pytest.raises(TypeError, match="0-d"):
        format(ng.zeros(2), ".3f")


def test_an_array_without_values_is_described():
    x, text = ng.ones(3, "float32"), "Array(shape=(3,), dtype=float32, device=0)"
    with ng.Graph() as graph:
        y = x + x
        assert (repr(x), str(y)) == (text, text)
    assert repr(y) == text
    graph.launch()
    assert str(y) == "[2. 2. 2.]"
