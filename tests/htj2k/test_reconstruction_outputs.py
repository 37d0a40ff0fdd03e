"""The shapes, dtypes, windows and errors that a batch is described with."""

import numpy as np
import pytest

from numbagpu.htj2k.transform.outputs import DTYPES, describe
from tests.htj2k.test_reconstruction import make_headers

GREY = {"x0": 1, "y0": 0, "x1": 21, "y1": 10, "components": [(12, 1, 1, 1)]}
SAMPLED = GREY | {"components": [(8, 0, 1, 1), (9, 0, 2, 2)]}
FAILED = {"components": []}


@pytest.mark.parametrize(
    ("formats", "dtype"),
    [
        ([(1, 0)], "uint8"),
        ([(8, 1)], "int8"),
        ([(9, 0), (8, 0)], "uint16"),
        ([(7, 0), (8, 1)], "int8"),
        ([(8, 0), (2, 1)], "int16"),
        ([(32, 0)], "uint32"),
        ([(32, 0), (8, 1)], "int64"),
    ],
)
def test_the_default_dtype_is_the_smallest_that_holds_every_channel(formats, dtype):
    headers = make_headers(GREY | {"components": [(*each, 1, 1) for each in formats]})
    assert DTYPES[describe(headers).dtypes[0]] == dtype


def test_one_output_for_each_image():
    outputs = describe(make_headers(GREY, FAILED, SAMPLED), reduce=1)
    assert outputs.first_output.tolist() == [0, 1, 2, 3]
    assert outputs.shapes.tolist() == [[5, 10, 1], [0, 0, 0], [5, 10, 2]]
    assert outputs.ranks.tolist() == [2, 2, 3]
    assert not outputs.errors


def test_one_output_for_each_component():
    outputs = describe(make_headers(GREY, FAILED, SAMPLED), raw=True)
    assert outputs.first_output.tolist() == [0, 1, 1, 3]
    assert outputs.shapes.tolist() == [[10, 20, 1], [10, 20, 1], [5, 10, 1]]
    assert [DTYPES[code] for code in outputs.dtypes] == ["int16", "uint8", "uint16"]
    assert outputs.windows.tolist() == [[1, 0, 21, 10], [1, 0, 21, 10], [1, 0, 11, 5]]


def test_a_region_wants_only_the_samples_that_it_shows():
    outputs = describe(make_headers(SAMPLED), regions=np.array([[3, 4, 6, 7]]))
    assert outputs.windows.tolist() == [[5, 3, 8, 6], [2, 1, 4, 3]]


@pytest.mark.parametrize(
    "region", [(0, 0, 11, 20), (0, 0, 10, 21), (-1, 0, 5, 5), (5, 5, 5, 9), (6, 9, 7, 8)]
)
def test_a_bad_region_spoils_only_its_image(region):
    outputs = describe(make_headers(GREY, GREY), regions=np.array([region, (0, 0, 10, 20)]))
    assert list(outputs.errors) == [0]
    assert type(outputs.errors[0]) is ValueError
    assert f"{region} is empty or outside the image's 10 rows of 20" in str(outputs.errors[0])
    assert outputs.windows.tolist() == [[0, 0, 0, 0], [1, 0, 21, 10]]


@pytest.mark.parametrize("reduce", [-1, 6, 10**30])
def test_a_reduction_beyond_the_levels(reduce):
    errors = describe(make_headers(GREY), reduce=reduce).errors
    assert f"reduce={reduce} is not between 0 and the 5 levels" in str(errors[0])


@pytest.mark.parametrize("dtype", ["bool", "complex64", ">u2"])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(TypeError, match="cannot decode to"):
        describe(make_headers(GREY), dtype=dtype)


def test_other_layouts_are_refused():
    with pytest.raises(ValueError, match="layout"):
        describe(make_headers(GREY), layout="WHC")
