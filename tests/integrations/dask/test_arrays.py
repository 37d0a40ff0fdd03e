"""The Dask layer, on Dask's own threads."""

import sys

import numpy as np
import pytest
import scipy.fft
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from tests.helpers import assert_identical, assert_same_form, on_gpu, random_array

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
ngd = pytest.importorskip("numbagpu.integrations.dask")

# The device's kernels have tests of their own, and each would take seconds to compile here.
devices = pytest.mark.parametrize("device", ["cpu", on_gpu("gpu")])


@pytest.fixture(autouse=True)
def _threads():
    with dask.config.set(scheduler="threads"):
        yield


def place(host, chunks, device):
    return da.from_array(host, chunks) if device == "cpu" else ngd.to_device(host, chunks)


def computed(lazy, device="gpu"):
    """The values, once each chunk is seen to be what the graph promised."""
    blocks = [lazy.blocks[index] for index in np.ndindex(lazy.numblocks) if index]
    result, *chunks = dask.compute(lazy, *blocks)
    for chunk, promise in zip((result, *chunks), (lazy, *blocks), strict=True):
        assert isinstance(chunk, np.ndarray if device == "cpu" else ng.Array)
        assert_same_form(chunk, promise)
    return result if device == "cpu" else ng.to_host(result)


def assert_close(lazy, expected, device="gpu"):
    actual = computed(lazy, device)
    assert_same_form(actual, expected)
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max(initial=0))


@st.composite
def cuts(draw, length):
    """Chunk sizes for an axis, empty chunks included."""
    inner = sorted(draw(st.lists(st.integers(0, length), max_size=2)))
    return tuple(np.diff([0, *inner, length]).tolist())


# Chunks on the device

HOST = random_array((6, 5, 8), "complex64")


@given(st.tuples(*map(cuts, HOST.shape)), st.tuples(*map(cuts, HOST.shape)))
def test_rechunking(before, after):
    x = ngd.to_device(HOST, before).rechunk(after)
    assert_identical(ng.to_host(x.compute()), HOST)
    assert_identical(ngd.to_host(x).compute(), HOST)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x[1:5, ::-2, None, 3],
        lambda x: x[2, 3, 4],
        lambda x: x[:0],
        lambda x: x.T,
        lambda x: x.astype("complex128"),
        lambda x: x.reshape(6, 40),
        lambda x: np.concatenate([x, x[:1]]),
        lambda x: np.stack([x, x], axis=1),
    ],
)
def test_what_needs_no_arithmetic_stays_on_the_device(change):
    x = change(ngd.to_device(HOST, (4, 2, 8)).persist())
    assert type(x._meta) is type(ngd.device_meta("int8"))
    assert_identical(computed(x), change(HOST))


@pytest.mark.parametrize(
    "change",
    [lambda x: x[[0, 2]], lambda x: abs(x * 2 - x), lambda x: x.max(axis=1), lambda x: x.std(0)],
)
def test_index_arrays_arithmetic_and_reductions_stay_on_the_device(change):
    result = change(ngd.to_device(HOST, (4, 2, 8))).compute()
    assert type(result) is ng.Array
    np.testing.assert_allclose(ng.to_host(result), change(HOST), atol=1e-5)


@pytest.mark.parametrize("chunks", [0, (2, 0, 8), {1: 0}])
@pytest.mark.parametrize("kind", [np.asarray, ng.to_device, da.from_array])
def test_chunks_of_no_size_are_refused(kind, chunks):
    with pytest.raises(ValueError, match="size of 0.*-1 for a whole axis"):
        ngd.to_device(kind(HOST), chunks)
    assert ngd.to_device(kind(HOST[:, :0]), (2, 0, 8)).chunks[1] == (0,)


def test_a_device_array_is_split_as_it_is_now():
    x = ng.to_device(HOST)
    lazy, same = ngd.to_device(x, (4, 5, 8)), ngd.to_device(x, (4, 5, 8))
    x[0] = x[1]
    assert lazy.name == same.name != ngd.to_device(x, (4, 5, 8)).name
    assert_identical(computed(ngd.to_device(lazy)), HOST)
    assert dask.sizeof.sizeof(x[0]) == HOST[0].nbytes


@pytest.mark.parametrize("host", [np.float32(3), np.empty((0, 3), "int8"), np.ones(3, ">i4")])
def test_odd_arrays_go_there_and_back(host):
    expected = np.asarray(host, host.dtype.newbyteorder("="))
    assert_identical(computed(ngd.to_device(host)), expected)
    assert_identical(np.asarray(ngd.to_host(ngd.to_device(host)).compute()), expected)


def test_a_function_of_ones_own_keeps_the_chunks_on_the_device():
    x = ngd.to_device(HOST, (4, 5, 8)).map_blocks(ng.copy, meta=ngd.device_meta(HOST.dtype))
    assert_close(ngd.fft.fft(x), np.fft.fft(HOST))


@pytest.mark.gpu
def test_cupy_chunks_are_operands():
    cupy = pytest.importorskip("cupy")
    x = da.from_array(cupy.asarray(HOST), (4, 2, 8), asarray=False)
    assert_close(ngd.fft.fft(x), np.fft.fft(HOST))
    filtered = ngd.fft.spectral_filter(x, cupy.ones(8, "complex64"))
    assert type(filtered.compute()) is ng.Array
    assert_close(filtered, HOST)
    assert_identical(ngd.to_host(x).compute(), HOST)


@pytest.mark.emulated
def test_building_a_graph_leaves_the_device_alone(emulator):
    before = emulator.calls.copy()
    x = ngd.to_device(da.ones((8, 16), dtype="float32", chunks=(2, 16)))
    y = ngd.fft.spectral_filter(ngd.fft.rfft(x)[::2].rechunk(-1), ngd.to_device(np.ones(9)))
    words = ngd.circle.lde(ngd.fft.dct(x).astype("uint32"), 1)
    dask.optimize(ngd.to_host(y), da.concatenate([words, words]))
    assert "DeviceChunk" in repr(y)
    assert emulator.calls == before


# Transforms


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_pipeline(device):
    host = HOST.real.copy()
    spectra = ngd.fft.rfft(place(host, (4, 2, 8), device), device=device)
    assert spectra.chunks == ((4, 2), (2, 2, 1), (5,))
    columns = ngd.fft.fft(spectra.rechunk((-1, 2, 3)), axis=0, device=device)
    assert_close(columns, np.fft.rfft2(host, axes=(0, 2)), device)


@devices
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@pytest.mark.parametrize("options", [{"axis": 1}, {"n": 7, "axis": -2, "norm": "ortho"}])
def test_fourier_transforms_along_one_axis(name, options, device):
    host = HOST.real if name in ("rfft", "ihfft") else HOST
    lazy = getattr(ngd.fft, name)(place(host, (4, 5, 3), device), **options, device=device)
    assert_close(lazy, getattr(np.fft, name)(host, **options), device)


@devices
@pytest.mark.parametrize("name", [a + b for a in ("fft", "ifft", "rfft", "irfft") for b in "2n"])
def test_fourier_transforms_over_many_axes(name, device):
    host, ours = HOST.real if name.startswith("r") else HOST, getattr(ngd.fft, name)
    options = {"s": [4, 9], "axes": [2, 0], "norm": "forward"}
    lazy = ours(place(host, (6, 2, 8), device), **options, device=device)
    assert_close(lazy, getattr(np.fft, name)(host, **options), device)
    lazy = ours(place(host, (4 if "2" in name else 6, 5, 8), device), device=device)
    assert_close(lazy, getattr(np.fft, name)(host), device)


@devices
@pytest.mark.parametrize("name", ["fftshift", "ifftshift"])
def test_shifts(name, device):
    lazy = getattr(ngd.fft, name)(place(HOST, (4, 5, 8), device), (1, -1), device=device)
    assert_identical(computed(lazy, device), getattr(np.fft, name)(HOST, (1, -1)))


@devices
@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
def test_cosine_transforms(name, device):
    host = HOST.real
    x = place(host, (4, 5, 8), device)
    lazy = getattr(ngd.fft, name)(x, 3, 6, 1, "ortho", orthogonalize=False, device=device)
    expected = getattr(scipy.fft, name)(host, 3, 6, 1, "ortho", orthogonalize=False)
    assert_close(lazy, expected, device)
    lazy = getattr(ngd.fft, name + "n")(x, s=(4, 8), device=device)
    assert_close(lazy, getattr(scipy.fft, name + "n")(host, s=(4, 8)), device)


@devices
def test_spectral_filter2(device):
    response = random_array((2, 1, 5, 8), "complex64", 1)
    operands = place(HOST, (4, -1, -1), device), place(response, (1, -1, -1, -1), device)
    lazy = ngd.fft.spectral_filter2(*operands, device=device)
    assert_close(lazy, np.fft.ifft2(np.fft.fft2(HOST) * response), device)


@devices
@pytest.mark.parametrize("shape", [(4,), (4, 1), (6, 4, 8), (3, 1, 4, 8), ()])
def test_spectral_filter(shape, device):
    host, response = HOST.real, random_array(shape, "complex64", 1)
    chunks = tuple(-1 if n == 4 else 2 for n in shape)
    operands = place(host, (4, 5, 3), device), place(response, chunks, device)
    lazy = ngd.fft.spectral_filter(*operands, 1, n=6, device=device)
    weights = response[:, None] if len(shape) == 1 else response
    assert_close(lazy, np.fft.irfft(np.fft.rfft(host, 6, 1) * weights, 6, -2), device)


@given(st.data(), st.sampled_from(["full", "same", "valid"]), st.booleans())
def test_convolution_does_not_depend_on_the_chunks(data, mode, is_correlation):
    axes = data.draw(st.sampled_from([-1, (0, 2), None]))
    chosen = np.arange(3)[np.atleast_1d(axes) if axes else slice(None)]
    a = random_array(data.draw(st.sampled_from([(4, 3, 9), (1, 3, 9), (4, 1, 9)])), "float32")
    b = random_array(data.draw(st.sampled_from([(1, 1, 4), (4, 3, 4), (1, 3, 1)])), "complex64")
    a_chunks, b_chunks = (
        tuple(
            -1 if b.shape[k] > 1 and k in chosen else data.draw(cuts(n))
            for k, n in enumerate(x.shape)
        )
        for x in (a, b)
    )
    function = ngd.fft.correlate if is_correlation else ngd.fft.convolve
    lazy = function(
        da.from_array(a, a_chunks), da.from_array(b, b_chunks), mode, axes, device="cpu"
    )
    taps = np.flip(b, axes).conj() if is_correlation else b
    a = np.broadcast_to(
        a, [n if k in chosen else max(n, b.shape[k]) for k, n in enumerate(a.shape)]
    )
    assert_close(lazy, scipy.signal.fftconvolve(a, taps, mode, axes), "cpu")


@devices
def test_convolution_with_taps_that_are_not_lazy(device):
    host, taps = HOST.real, np.float32([[[1, 2, 3]]])
    x, near = place(host, (4, 2, 8), device), taps if device == "cpu" else ng.to_device(taps)
    lazy = ngd.fft.convolve(x, near, "same", device=device)
    assert_close(lazy, scipy.signal.fftconvolve(host, taps, "same"), device)
    assert_close(ngd.fft.convolve(x[:0], near, device=device), np.empty(0), device)


@devices
@pytest.mark.parametrize("order", ["storage", "natural"])
def test_circle_transforms(order, device):
    host = np.random.default_rng(0).integers(2**31 - 1, size=(5, 8), dtype="uint32")
    x = place(host, (2, 8), device)
    for name, blowup in ("evaluate", [1]), ("interpolate", []), ("lde", [2]):
        lazy = getattr(ngd.circle, name)(x, *blowup, order=order, device=device)
        expected = getattr(ng.reference.circle, name)(host, *blowup, order=order)
        assert_identical(computed(lazy, device), expected)
    with pytest.raises(ValueError, match="above P"):
        ngd.circle.lde(place(~host, (2, 8), device), 1, check=True, device=device).compute()


# Refusals, all while the graph is built

X = ngd.to_device(np.ones((4, 8), "uint32"), (2, 8))
ON_HOST = da.ones((4, 8))
UNKNOWN = ON_HOST[ON_HOST[:, 0] > 0]


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: ngd.fft.fft(X, axis=0), ValueError, r"axis 0 .* has 2 .*rechunk\(\{0: -1\}\)"),
        (lambda: ngd.fft.rfft2(X), ValueError, "rechunk"),
        (lambda: ngd.fft.dctn(X), ValueError, "rechunk"),
        (lambda: ngd.fft.fftshift(X), ValueError, "rechunk"),
        (lambda: ngd.fft.convolve(X, X), ValueError, "rechunk"),
        (lambda: ngd.fft.spectral_filter(X, X[0, :5].rechunk(2)), ValueError, "rechunk"),
        (lambda: ngd.circle.lde(X.T, 1), ValueError, r"rechunk\(\{1: -1\}\)"),
        (lambda: ngd.fft.fft(ON_HOST), TypeError, "to_device.*device='cpu'"),
        (lambda: ngd.fft.fft(ngd.to_host(X)), TypeError, "to_device"),
        (lambda: ngd.fft.spectral_filter(X, np.ones(5)), TypeError, "to_device"),
        (lambda: ngd.fft.fft(X, device="cpu"), TypeError, "to_host"),
        (lambda: ngd.fft.fft(X, device="cuda:0"), ValueError, "'gpu' .* or 'cpu'"),
        (lambda: ngd.fft.fft(UNKNOWN, device="cpu"), ValueError, "compute_chunk_sizes"),
        (lambda: ngd.fft.fft(X, axis=2), np.exceptions.AxisError, "axis 2"),
        (lambda: ngd.fft.fft(X, n=-1), ValueError, "data points"),
        (lambda: ngd.fft.fft(X, norm="x"), ValueError, "norm"),
        (lambda: ngd.fft.dct(X, type=5), ValueError, "type"),
        (lambda: ngd.fft.spectral_filter(X, X[0]), ValueError, "8 bins"),
        (lambda: ngd.fft.spectral_filter(X, X[:3, :5]), ValueError, "length of x's, or 1"),
        (lambda: ngd.fft.convolve(X, X[0]), ValueError, "dimensionality"),
        (lambda: ngd.circle.evaluate(X[:, :6]), ValueError, "power of two"),
        (lambda: ngd.circle.interpolate(X, order="x"), ValueError, "order"),
        (lambda: ngd.to_device(np.array(["a"])), TypeError, "not supported"),
        (lambda: ngd.to_host(HOST), TypeError, "Dask array"),
    ],
)
def test_refusals(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_an_eager_function_points_to_the_lazy_ones():
    with pytest.raises(TypeError, match=r"numbagpu\.integrations\.dask"):
        ng.fft.fft(da.ones(4))


def test_host_chunks_behind_a_false_meta_are_refused_too():
    x = ON_HOST.map_blocks(np.copy, meta=ngd.device_meta("float64"))
    with pytest.raises(TypeError, match="to_device"):
        ngd.fft.fft(x).compute()


def test_missing_dask_names_the_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, ngd.__name__)
    monkeypatch.setitem(sys.modules, "dask.array", None)
    with pytest.raises(ImportError, match=r"pip install 'dask\[array,distributed\]'"):
        __import__(ngd.__name__)
