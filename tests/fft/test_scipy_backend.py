"""scipy.fft.set_backend(numbagpu.fft). SciPy's own tests go through it in tests/upstream."""

from pathlib import Path

import numpy as np
import pytest
import scipy.fft

import numbagpu as ng
from tests.helpers import assert_same_form, assert_within, on_gpu, random_array, widen
from tests.upstream import borrowing

FOURIER = [
    f"{i}{kind}fft{rank}" for i in ("", "i") for kind in ("", "r", "h") for rank in ("", 2, "n")
]
COSINE = [f"{i}{kind}{rank}" for i in ("", "i") for kind in ("dct", "dst") for rank in ("", "n")]


def check(name, host, *args, **kwargs):
    transform = getattr(scipy.fft, name)
    with scipy.fft.set_backend(ng.fft):
        result = transform(ng.to_device(host), *args, **kwargs)
    assert isinstance(result, ng.Array)
    assert_same_form(result, transform(host.copy(), *args, **kwargs))
    expected = transform(widen(host), *args, **kwargs)
    tolerance = 100 * np.finfo(result.dtype).eps * np.abs(expected).max(initial=0)
    assert_within(ng.to_host(result), expected, tolerance)


@pytest.mark.parametrize("dtype", ["float16", "complex64", on_gpu("int8"), on_gpu("float64")])
@pytest.mark.parametrize("name", FOURIER + COSINE)
def test_every_transform(name, dtype):
    if dtype == "complex64" and name.startswith(("rfft", "ihfft")):
        dtype = "float32"
    host = random_array((3, 4, 5), dtype)
    check(name, host)
    extent = {"s": (4, 6), "axes": (2, 0)} if name[-1] in "2n" else {"n": 6, "axis": 1}
    check(name, host, **extent, norm="ortho", overwrite_x=True, workers=-1)


def test_positional_and_unusual_arguments():
    host = random_array((4, 5), "float32")
    check("dct", host, 3, 6, 0, "forward", False, 2, True)
    check("hfftn", host, 6, 0, "forward", False, 2)
    check("irfftn", host, s=(-1, -1))
    check("fft2", host, axes=None)
    check("irfft", np.ones((0, 3), "float16"))
    with scipy.fft.set_backend(ng.fft):
        assert isinstance(scipy.fft.fft(x=ng.to_device(host)), ng.Array)


def test_host_arrays_go_to_scipy():
    with scipy.fft.set_backend(ng.fft):
        assert scipy.fft.fft([1, 1]).tolist() == [2, 0]
        assert type(scipy.fft.dct(x=np.ones(4))) is np.ndarray
        assert type(scipy.fft.fht(np.ones(4), 1.0, 0.0)) is np.ndarray
    with scipy.fft.set_backend(ng.fft, only=True), pytest.raises(NotImplementedError):
        scipy.fft.fft(np.ones(4))


def test_what_is_missing_is_not_done_on_the_host():
    x = ng.zeros(4, "float32")
    with scipy.fft.set_backend(ng.fft):
        with pytest.raises(NotImplementedError, match="to_host"):
            ng.fft.__ua_function__(np.sinc, (x,), {})  # As for a transform of a later SciPy.
        with pytest.raises(NotImplementedError, match="plan="):
            scipy.fft.fft(x, plan=object())


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["dctn", "rfft", "hfft2"])
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_other_libraries_arrays(library, name):
    module, host = pytest.importorskip(library), random_array((4, 8), "float32")
    x = module.asarray(host) if library == "cupy" else module.from_numpy(host).cuda()
    with scipy.fft.set_backend(ng.fft, only=True):
        result = getattr(scipy.fft, name)(x)
    assert_within(ng.to_host(result), getattr(scipy.fft, name)(host), 1e-4)


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
@pytest.mark.parametrize("name", ["irfft2", "irfftn", "hfft2", "hfftn", "fftn"])
def test_a_last_axis_of_one_bin(name, norm):
    check(name, random_array((3, 1), "complex64"), norm=norm)


def test_every_test_module_of_numpys_and_scipys_is_borrowed():
    ours = "".join(path.read_text() for path in Path(borrowing.__file__).parent.glob("test_*.py"))
    ours = ours.replace("{ENGINE}", borrowing.ENGINE)
    for package in np.fft, scipy.fft:
        folder = Path(package.__file__).parent
        for path in folder.rglob("test_*.py"):
            name = ".".join((package.__name__, *path.relative_to(folder).with_suffix("").parts))
            assert f'"{name}"' in ours
