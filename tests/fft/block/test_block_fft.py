"""The block FFTs: as a device function, and as the route of transforms that cuFFT does in two."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import cuda
from numba.core.errors import TypingError

import numbagpu as ng
from numbagpu.core.layout import View
from numbagpu.fft.block import launches, rows
from numbagpu.fft.block.stockham import exchanges, groups
from numbagpu.jit import compiler
from numbagpu.runtime.devices import current_device
from tests.helpers import Layout, assert_transform, mirror, noise, on_gpu, only_these_in_ci
from tests.jit.test_machine_code import stack_bytes
from tests.runtime.helpers import random

KINDS = ["fft", "ifft", "rfft", "irfft"]
LENGTHS = [1 << k for k in range(5, 15)]


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def in_a_users_kernel(f, host):
    """Two groups to a block, where they fit."""
    threads, per_thread, size = f.threads, f.items_per_thread, f.shared_items
    item, count = host.dtype.type, 2 if host[0].nbytes <= 16384 else 1

    @cuda.jit(launch_bounds=count * threads)
    def kernel(x):
        items = cuda.local.array(per_thread, item)
        group, thread = divmod(cuda.threadIdx.x, threads)
        shared = cuda.shared.array(0, item, alignment=16)[group * size :]
        row = x[cuda.blockIdx.x * count + group]
        for k in range(per_thread):
            items[k] = row[thread + k * threads] if thread + k * threads < row.size else np.nan
        f(items, shared, thread)
        for k in range(per_thread):
            if thread + k * threads < row.size:
                row[thread + k * threads] = items[k]

    x = ng.to_device(host)
    ng.launch(
        kernel, len(host) // count, count * threads, x, shared_bytes=count * size * host.itemsize
    )
    return ng.to_host(x)


def packed(spectrum):
    return np.hstack([spectrum[:, :1].real + 1j * spectrum[:, -1:].real, spectrum[:, 1:-1]])


@pytest.mark.parametrize(
    ("kind", "n", "dtype"),
    [
        ("fft", 512, "complex64"),
        ("ifft", 32, "complex128"),
        ("rfft", 64, "complex64"),
        ("irfft", 256, "complex64"),
        ("ifft", 210, "complex64"),
        ("rfft", 2 * 37, "complex64"),
        on_gpu("irfft", 2 * 1009, "complex128"),
        *(on_gpu(kind, n, "complex64") for kind in KINDS for n in (1024, 16384)),
        on_gpu("rfft", 8192, "complex128"),
    ],
)
def test_the_device_function(kind, n, dtype):
    signal = random((4, n), "float64" if "r" in kind else "complex128")
    spectrum = packed(np.fft.rfft(signal)) if "r" in kind else np.fft.fft(signal)
    pairs = signal.view("complex128")
    source, expected = (spectrum, n * pairs) if kind.startswith("i") else (pairs, spectrum)
    found = in_a_users_kernel(ng.fft.block_fft(n, dtype, kind), source.astype(dtype))
    transforms = 2 if n % 1009 == 0 else 1  # Bluestein's algorithm takes two.
    assert error(found, expected) < 2.5 * transforms * np.finfo(dtype).eps


def test_the_device_function_refuses_what_it_cannot_do():
    for n, kind in (16, "fft"), (32768, "fft"), (45, "rfft"):
        with pytest.raises(ValueError, match=f"n is {n}; pass a length from 32 to 16384"):
            ng.fft.block_fft(n, kind=kind)
    with pytest.raises(ValueError, match="next_fast_len"):
        ng.fft.block_fft(10007)
    with pytest.raises(TypeError, match="not float32"):
        ng.fft.block_fft(64, "float32")
    with pytest.raises(ValueError, match="kind must be"):
        ng.fft.block_fft(64, kind="dct")
    with pytest.raises(ValueError, match="shared memory; use complex64"):
        ng.fft.block_fft(16384, "complex128")


def test_the_device_function_names_an_array_of_the_wrong_dtype():
    with pytest.raises(TypingError, match="items to be an array of complex64"):
        in_a_users_kernel(ng.fft.block_fft(32), random((2, 32), "complex128"))


def input_for(kind, n, dtype, rows=5):
    real = np.finfo(dtype).dtype.name
    return random((rows, n // 2 + 1 if kind == "irfft" else n), real if kind == "rfft" else dtype)


@pytest.mark.parametrize("dtype", only_these_in_ci(["complex64", "complex128"], ["complex64"]))
@pytest.mark.parametrize("kind", only_these_in_ci(KINDS, ["ifft"]))
@pytest.mark.parametrize("n", only_these_in_ci(LENGTHS, [32, 128, 1024, 2048]))
def test_every_length_is_accurate_and_needs_no_plan(n, kind, dtype):
    host = input_for(kind, n, dtype, rows=131072 // n + 1)
    before = ng.cache.stats()
    found = ng.to_host(getattr(ng.fft, kind)(ng.to_device(host), norm="ortho"))
    is_too_long = dtype == "complex128" and n > 8192 and "r" not in kind
    assert (
        ng.cache.stats().hits + ng.cache.stats().misses > before.hits + before.misses
    ) == is_too_long
    wide = host.astype(np.result_type(host, np.longdouble))
    assert error(found, getattr(np.fft, kind)(wide, norm="ortho")) < 2.5 * np.finfo(dtype).eps


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("n", LENGTHS[:-1])
def test_the_error_is_within_twice_cuffts(n, dtype):
    host = input_for("ifft", n, dtype, rows=131072 // n)
    x, expected = ng.to_device(host), np.fft.ifft(host.astype(np.clongdouble))
    cuffts = ng.to_host(ng.fft.ifft(x, norm="forward")) / n  # Unnormalised, so it goes to cuFFT.
    assert error(ng.to_host(ng.fft.ifft(x)), expected) <= 2 * error(cuffts, expected)


@pytest.mark.parametrize("kind", only_these_in_ci(KINDS, ["fft", "rfft", "irfft"]))
@given(
    st.data(),
    st.sampled_from([(), (1,), (3,), (67,), (2, 3)]),
    st.sampled_from([1, 17, 20, 32, 41]),
)
def test_padding_cropping_and_gaps_between_rows(kind, data, batch, length):
    dtype = "float32" if kind == "rfft" else "complex64"
    gaps = st.fixed_dictionaries({"padding": st.integers(0, 3), "offset": st.sampled_from([0, 8])})
    x = mirror(Layout((*batch, length), dtype, **data.draw(gaps)), noise())
    expected = getattr(np.fft, kind)(x.host, 32, norm="ortho")
    out = mirror(Layout(expected.shape, expected.dtype, **data.draw(gaps)))
    getattr(ng.fft, kind)(x.device, 32, norm="ortho", out=out.device)
    assert_transform(out.written(), kind, x.host, n=32, norm="ortho")
    x.assert_untouched()


def test_a_card_with_little_shared_memory_goes_through_cufft(monkeypatch):
    monkeypatch.setattr(current_device(), "shared_bytes", 48 << 10)
    ng.cache.clear()
    host = random((2, 8192))
    assert error(ng.to_host(ng.fft.ifft(ng.to_device(host))), np.fft.ifft(host)) < 1e-6
    assert ng.cache.stats().entries == 1
    ng.cache.clear()


@pytest.mark.parametrize("step", [1, -1])
def test_prefetches_stay_within_rows_of_either_alignment(step, monkeypatch):
    monkeypatch.setattr(current_device(), "multiprocessors", 1)  # So that few rows make a wave.
    ng.cache.clear()
    host = random((6, 8193))
    found = ng.to_host(ng.fft.ifft(ng.to_device(host)[::step, 1:]))
    ng.cache.clear()
    assert error(found, np.fft.ifft(host[::step, 1:])) < 1e-6


def assert_no_conflicts(group, lanes):
    for stage, following in itertools.pairwise(exchanges.stages_of(group)):
        gaps = exchanges.gaps_for(group, lanes, stage, following)
        assert exchanges.wavefronts(group, lanes, stage, gaps) == 2


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("n", [n for n in LENGTHS if 128 <= n <= 8192])
def test_exchanges_have_no_bank_conflict(n, dtype):
    group = groups.group_of(n, dtype)
    lanes, stage = exchanges.Lanes(group.shared_items), exchanges.stages_of(group)[0]
    assert_no_conflicts(group, lanes)
    assert exchanges.wavefronts(group, lanes, stage, exchanges.Gaps(n, 0)) > 2


VARIANTS = [
    ("filter", 4096, True),
    ("real filter", 2048, False),
    ("dct3", 256, False),
    ("ifft", 8192, True),
    ("filter", 1000, True),
    ("twiddled filter", 4096, True),
    ("ifft", 1009, True),
]
ALL_VARIANTS = itertools.product(launches.OPERATIONS, (512, 8192), (True,))


@pytest.mark.parametrize(
    ("name", "n", "is_whole"), [*VARIANTS, *(on_gpu(*variant) for variant in ALL_VARIANTS)]
)
def test_machine_code(name, n, is_whole, monkeypatch):
    is_real = name not in ("fft", "ifft", "fft or inverse", "filter", "twiddled filter")
    group = groups.group_of(n, "complex64")._replace(is_paired=is_real)
    bins = View((3, 2 * n if is_whole else 1), (16 * n, 8), np.dtype("complex64"))
    samples = bins._replace(strides=(16 * n, 4), dtype=np.dtype("float32")) if is_real else bins
    source, target = (bins if name == each else samples for each in ("irfft", "rfft"))
    views = source, bins if "filter" in name else None, target
    for cc in (8, 0), (9, 0):
        monkeypatch.setattr(current_device(), "compute_capability", cc)
        launch = rows.launch_for(name, group, views, 1, current_device())
        kernel = launch.kernel
        function = kernel.make(*kernel.specialization)
        ptx = compiler.compile_ptx(function, launch.parameter_types(), cc, kernel.bounds())
        assert ".f64" not in ptx
        assert ("prefetch.L2" in ptx) == (is_whole and n >= 8192 and cc >= (9, 0))
        # A spilled item costs less than the block that more registers would displace.
        assert stack_bytes(compiler.assemble(ptx, cc)) <= 8 * (name == "real filter")
