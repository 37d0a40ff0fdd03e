"""spectral_filter2, and spectral_filter along columns, against NumPy in double precision."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.exceptions import AxisError

import numbagpu as ng
from numbagpu.runtime.devices import current_device
from tests.fft.block.test_any_length import kernels  # noqa: F401
from tests.fft.convolution.test_filters import (
    DOUBLES,
    SINGLES,
    any_layout,
    bins,
    check,
    check_overlapping,
    pair,
)
from tests.helpers import Layout, on_gpu, only_these_in_ci
from tests.strategies import any_out, layouts

# A tile, then rows and columns, and then shapes that cuFFT takes.
IMAGES = [(8, 16), (4, 32), (1, 3), (3, 1), (37, 2)]


@pytest.mark.parametrize("dtype", only_these_in_ci(SINGLES + DOUBLES, SINGLES))
@pytest.mark.parametrize("image", IMAGES, ids=str)
@given(data=st.data())
def test_any_views_and_broadcasting(image, dtype, data):
    batch = data.draw(st.sampled_from([(), (3,), (1, 2), (0,)]))
    grown = (2, *(3 if n == 1 else n for n in batch), image[0], bins(image[1], dtype))
    shape = [data.draw(st.sampled_from([n, n, 1])) for n in grown]
    response = any_layout(data, (*shape[data.draw(st.integers(0, len(shape))) :],), SINGLES, 1)
    check("spectral_filter2", any_layout(data, (*batch, *image), [dtype]), response, any_out(data))


@pytest.mark.parametrize("dtype", SINGLES)
@pytest.mark.parametrize("image", IMAGES[:2], ids=str)
@given(data=st.data())
def test_any_overlap(image, dtype, data):
    x = data.draw(layouts((2, *image), dtype, misaligned=False))
    response = data.draw(layouts((image[0], bins(image[1], dtype)), dtype, misaligned=False))
    check_overlapping("spectral_filter2", data, x, response)


@pytest.mark.parametrize("image", IMAGES[:2], ids=str)
@pytest.mark.parametrize(
    "dtypes", [("uint8", "float32"), ("complex64", "float64"), ("float32", "int16")], ids="-".join
)
def test_dtypes_promote_as_in_numpy(image, dtypes):
    spectrum = image[0], bins(image[1], dtypes[0])
    check("spectral_filter2", *pair((3, *image), dtypes[0], spectrum, dtypes[1]))


@pytest.mark.parametrize("dtype", [*SINGLES, *map(on_gpu, DOUBLES)])
@pytest.mark.parametrize(
    "shape",
    [(5, 32, 32), (2, 28, 45), (1, 192, 192), on_gpu((151, 128, 128)), on_gpu((75, 256, 256))],
    ids=str,
)
def test_tiles_take_one_kernel(shape, dtype, kernels):  # noqa: F811
    x, response = pair(shape, dtype, (shape[1], bins(shape[2], dtype)), "complex64")
    check("spectral_filter2", x, response)
    check("spectral_filter2", x, response, x)
    if shape[1] < 128 or (dtype == "complex64" and current_device().has_clusters):
        assert [name for name in kernels if name.startswith("over_")] == ["over_tiles"] * 2


@pytest.mark.parametrize("dtype", SINGLES)
@pytest.mark.parametrize("shape", [(2, 4, 64), on_gpu((3, 1080, 1920))], ids=str)
def test_larger_images_take_three(shape, dtype, kernels):  # noqa: F811
    check("spectral_filter2", *pair(shape, dtype, (shape[1], bins(shape[2], dtype)), "complex64"))
    assert kernels == ["over_columns", "over_rows"]  # After cuFFT has taken the rows.


@pytest.mark.parametrize("n", [48, 131, on_gpu(4096)])
@pytest.mark.parametrize("response", [(1, 1), (1, 9), (2, 1, 1), (2, 1, 9)], ids=str)
def test_columns_take_one_kernel(n, response, kernels):  # noqa: F811
    shape = (*response[:-2], n, response[-1])
    for length in n, n - 3, n + 2:
        x, bank = pair((2, length, 9), "complex64", shape, "float32")
        check("spectral_filter", x, bank, x if length == n else Layout, axis=1, n=n)
    assert {name for name in kernels if name.startswith("over_")} == {"over_columns"}


@pytest.mark.parametrize("library", [ng, ng.reference], ids=["device", "reference"])
@pytest.mark.parametrize(
    ("x", "response", "error", "message"),
    [
        ((8,), (5,), AxisError, "two axes|out of bounds"),
        ((4, 8), (4, 8), ValueError, r"rfft2\(taps, \(4, 8\)\)|broadcast"),
        ((1, 8), (4, 5), ValueError, "bins"),
        ((3, 4, 8), (2, 4, 5), ValueError, "broadcast"),
        ((0, 8), (1, 5), ValueError, "data points"),
        ((4, 0), (4, 1), ValueError, "data points"),
    ],
)
def test_bad_shapes(library, x, response, error, message):
    with pytest.raises(error, match=message):
        library.fft.spectral_filter2(
            library.ones(x, np.float32), library.ones(response, np.float32)
        )
