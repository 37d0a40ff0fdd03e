"""Lengths that are no power of two, tiles and columns, against NumPy and SciPy."""

import itertools
import math

import numpy as np
import pytest
import scipy.fft
from hypothesis import given, settings
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.core.fast_lengths import prime_factors
from numbagpu.fft.block import four_step, planner, tiles
from numbagpu.fft.block.stockham import exchanges, groups
from numbagpu.runtime.devices import current_device
from numbagpu.runtime.dispatch import plan_cache
from numbagpu.runtime.dispatch.launcher import Launch
from tests.fft.block.test_block_fft import error, input_for
from tests.helpers import on_gpu
from tests.runtime.helpers import random

USUAL_FEWEST_BYTES = planner.FEWEST_BYTES


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    """The names of the kernels that were planned. Arrays of any size get their length's own."""
    names, bind = [], Launch.bind

    def note(launch, *rest):
        names.append(launch.kernel.make.__name__)
        return bind(launch, *rest)

    monkeypatch.setattr(planner, "FEWEST_BYTES", 0)
    monkeypatch.setattr(Launch, "bind", note)
    ng.cache.clear()
    yield names
    ng.cache.clear()


def check(ours, reference, *hosts, **options):
    found = ng.to_host(ours(*map(ng.to_device, hosts), **options))
    expected = reference(*(x.astype(np.result_type(x, np.longdouble)) for x in hosts), **options)
    assert found.shape == expected.shape
    assert error(found, expected) < 3 * np.finfo(found.dtype).eps


def is_alone(kernels, name):
    return kernels == [name] and not ng.cache.stats().entries


@settings(max_examples=300)
@given(st.integers(2, 16384), st.sampled_from(["complex64", "complex128"]))
def test_every_group_keeps_its_promises(n, dtype):
    group, most = groups.group_of(n, dtype), groups.MOST_ITEMS[dtype]
    if group is None:
        assert 2 * n - 2 > most
        return
    assert group.length == n or 2 * n - 2 <= group.length <= most
    assert group.threads <= 1024 and group.most_held * group.itemsize <= 256
    for radix in group.radices[0], group.radices[-1]:
        assert group.length % (radix * group.threads) == 0
    stages, lanes = exchanges.stages_of(group), exchanges.Lanes(group.shared_items)
    for pair in itertools.pairwise(stages):
        assert exchanges.gaps_for(group, lanes, *pair).spread(group.length - 1) < group.shared_items


@given(st.integers(1, 10**9))
def test_prime_factors(n):
    factors = prime_factors(n)
    assert math.prod(factors) == n and list(factors) == sorted(factors)
    assert all(p % d for p in factors for d in range(2, math.isqrt(p) + 1))


# Three radices; idle threads in a stage; odd; a large radix; and Bluestein's, odd and even.
LENGTHS = [1000, 240, 105, 2 * 31, 131, 2 * 137]
MORE = [1536, 1920, 1009, 4099, 3 * 5 * 7 * 11, 2187, 6000, 7**4, 8190, 2 * 2039]


def lengths(*in_ci):
    return [n if n in in_ci else on_gpu(n) for n in LENGTHS + MORE]


@pytest.mark.parametrize("kind", ["ifft", "rfft", "irfft"])
@pytest.mark.parametrize("n", lengths(*LENGTHS))
def test_transforms_take_one_kernel(n, kind, kernels):
    host = input_for(kind, n, "complex64", rows=7)
    check(getattr(ng.fft, kind), getattr(np.fft, kind), host, n=n, norm="ortho")
    assert is_alone(kernels, "over_rows")


@pytest.mark.parametrize("n", [n for n in lengths(105, 131) if n != on_gpu(4099)])
def test_double_precision_with_padding(n):
    check(ng.fft.fft, np.fft.fft, random((3, n - 9), "complex128"), n=n)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("n", lengths(105, 2 * 137))
def test_filters_take_one_kernel(n, dtype, kernels):
    forward, back = (np.fft.rfft, np.fft.irfft) if dtype == "float32" else (np.fft.fft, np.fft.ifft)
    x = random((5, n), dtype)
    check(
        ng.fft.spectral_filter, lambda x, h: back(forward(x) * h, n), x, random(forward(x[0]).shape)
    )
    assert is_alone(kernels, "over_rows")


@pytest.mark.parametrize(
    ("name", "type"), [("dct", 2), ("dst", 3), on_gpu("dst", 2), on_gpu("dct", 3)]
)
@pytest.mark.parametrize("n", lengths(105, 2 * 31, 2 * 137))
def test_cosines_take_one_kernel(n, name, type, kernels):
    x = random((5, n), "float32")
    check(getattr(ng.fft, name), getattr(scipy.fft, name), x, type=type, norm="ortho")
    assert is_alone(kernels, "over_rows")


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@given(st.sampled_from([131, 262, 3 * 139]), st.integers(-100, 5), st.integers(0, 1))
def test_small_arrays_share_the_kernel_of_a_power_of_two(name, n, more, axis):
    """The imaginary parts that an inverse real transform ignores are huge."""
    planner.FEWEST_BYTES = USUAL_FEWEST_BYTES
    is_half = name in ("irfft", "hfft")
    x = random(
        (3, max((n // 2 + 1 if is_half else n) + more, 1)),
        "float32" if name in ("rfft", "ihfft") else "complex64",
    )
    if is_half:
        x.imag[:, 0] = x.imag[:, (n + 1) // 2 :] = 1e30
    check(getattr(ng.fft, name), getattr(np.fft, name), x if axis else x.T.copy(), n=n, axis=axis)


@pytest.mark.parametrize(
    ("name", "n", "dtype"),
    [
        ("ifft", 20011, "complex64"),
        ("ifft", 8209, "complex128"),
        ("rfft", 2 * 10007, "complex64"),
        ("irfft", 2 * 10007, "complex64"),
        *(on_gpu("fft", n, "complex64") for n in (8209, 12007, 14009, 1000003, 3000017, 5000011)),
        *(on_gpu("irfft", n, "complex128") for n in (100003, 1000003, 2000003)),
    ],
)
def test_a_prime_too_long_for_a_block(name, n, dtype, kernels):
    host = input_for(name, n, dtype, rows=2)[:, :-3]
    found = ng.to_host(getattr(ng.fft, name)(ng.to_device(host), n))
    expected = getattr(np.fft, name)(host.astype(np.result_type(host, np.longdouble)), n)
    assert error(found, expected) < 6 * np.finfo(dtype).eps  # It takes two long transforms.
    assert kernels.count("over_columns") == 2


def test_a_prime_too_long_for_a_matrix_of_blocks(monkeypatch, kernels):
    monkeypatch.setattr(four_step, "matrix_for", lambda *_: None)
    host = random((2, 20011), "complex64")
    found, expected = ng.to_host(ng.fft.ifft(ng.to_device(host))), np.fft.ifft(host.astype("G"))
    assert error(found, expected) < 6 * np.finfo("complex64").eps
    assert "over_columns" not in kernels


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("n", [*LENGTHS, *MORE, 10007, 100003, 1000003])
def test_the_error_is_within_twice_cuffts(n, dtype):
    cupy = pytest.importorskip("cupy")
    host = random((1 + 131072 // n, n), dtype)
    expected = np.fft.ifft(host.astype(np.clongdouble))
    cuffts = error(cupy.fft.ifft(cupy.asarray(host)).get(), expected)
    assert error(ng.to_host(ng.fft.ifft(ng.to_device(host))), expected) <= 2 * cuffts


@pytest.mark.parametrize("name", ["fft2", "ifft2", "rfft2", "irfft2"])
@pytest.mark.parametrize(
    "shape",
    [
        (9, 16, 32),
        (3, 28, 45),
        *(on_gpu((301, *s)) for s in [(64, 64), (128, 128), (8, 8), (100, 120)]),
    ],
)
def test_tiles_take_one_kernel(shape, name, kernels):
    *batch, width = shape
    x = random(
        (*batch, width // 2 + 1 if name == "irfft2" else width),
        "float32" if name == "rfft2" else "complex64",
    )
    check(getattr(ng.fft, name), getattr(np.fft, name), x, s=shape[1:], axes=(1, 2))
    assert is_alone(kernels, "over_tiles")


@pytest.fixture
def clusters(monkeypatch):
    """The cluster of each tile kernel that was planned."""
    if not current_device().has_clusters:
        pytest.skip("needs clusters")
    found, launch_for = [], tiles.launch_for

    def note(*args):
        found.append((launch := launch_for(*args)).kernel.cluster)
        return launch

    monkeypatch.setattr(tiles, "launch_for", note)
    return found


@pytest.mark.parametrize("name", ["fft2", "ifft2", "rfft2", "irfft2"])
@pytest.mark.parametrize(
    ("shape", "dtype", "room"),
    [
        ((2, 256, 256), "float32", None),
        ((3, 75, 49), "float32", 10 << 10),
        ((3, 100, 18), "float64", 10 << 10),  # Some blocks have no column of a real spectrum.
        on_gpu((101, 256, 256), "float32", None),
        on_gpu((101, 243, 243), "float32", None),
        on_gpu((101, 128, 256), "float64", None),
    ],
    ids=str,
)
def test_larger_tiles_take_a_cluster(shape, dtype, room, name, kernels, clusters, monkeypatch):
    if room:
        monkeypatch.setattr(current_device(), "shared_bytes", room)
    *batch, width = shape
    x = random(
        (*batch, width // 2 + 1 if name == "irfft2" else width),
        dtype if name == "rfft2" else np.result_type(dtype, 1j).name,
    )
    check(getattr(ng.fft, name), getattr(np.fft, name), x, s=shape[1:], axes=(1, 2))
    assert is_alone(kernels, "over_tiles") and clusters[0] > 1


@pytest.mark.parametrize("name", ["fftn", "rfftn", "irfftn"])
def test_a_clusters_tiles_are_padded_and_cropped(name, clusters):
    for shape in (200, 2, 300), (300, 2, 101):
        x = random(shape, "float32" if name == "rfftn" else "complex64")
        check(getattr(ng.fft, name), getattr(np.fft, name), x, s=(256, 256), axes=(0, 2))
    assert min(clusters) > 1


@pytest.mark.parametrize("count", [2, on_gpu(301)])
def test_a_clusters_tiles_in_place(count, clusters):
    x = ng.to_device(host := random((count, 256, 256)))
    ng.fft.fft2(x, out=x)
    assert error(ng.to_host(x), np.fft.fft2(host)) < 1e-6 and clusters[0] > 1


@pytest.mark.parametrize("name", ["fftn", "irfftn"])
@given(st.integers(1, 20), st.integers(1, 40), st.integers(1, 5))
def test_tiles_are_padded_and_cropped_with_the_batch_between_their_axes(name, height, width, count):
    check(
        getattr(ng.fft, name),
        getattr(np.fft, name),
        random((height, count, width)),
        s=(16, 32),
        axes=(0, 2),
    )


def test_tiles_in_place_and_in_another_order(kernels):
    host = random((9, 32, 16))
    x = ng.to_device(host).transpose(0, 2, 1)
    ng.fft.fft2(x, out=x)
    assert is_alone(kernels, "over_tiles")
    assert error(ng.to_host(x), np.fft.fft2(host.transpose(0, 2, 1))) < 1e-6


@pytest.mark.parametrize(
    ("name", "shape", "axes", "expected"),
    [
        ("ifftn", (3, 60, 5), (1,), ["over_columns"]),
        ("fftn", (131, 70), (0,), ["over_columns"]),
        ("irfftn", (32, 32, 17), (0, 1, 2), ["over_columns", "over_columns", "over_rows"]),
        ("rfftn", (2, 131, 32), (1, 2), ["over_rows", "over_columns"]),
        ("ifftn", (37, 7, 32), (0, 1, 2), ["over_rows", "over_columns"]),  # And cuFFT for 37.
        ("fftn", (2, 15, 8, 70), (1, 2), ["over_columns"] * 2),
        ("rfftn", (11, 12, 9), (0, 1), ["over_columns"] * 2),
    ],
)
def test_several_axes_take_no_pass_that_only_copies(name, shape, axes, expected, kernels):
    x = random(shape, "float32" if name == "rfftn" else "complex64")
    check(getattr(ng.fft, name), getattr(np.fft, name), x, axes=axes)
    assert kernels == expected


@pytest.mark.parametrize(
    "n", [4, 45, 64, on_gpu(3), on_gpu(30), on_gpu(262), on_gpu(4096), on_gpu(8192)]
)
@pytest.mark.parametrize("dtype", ["float32", on_gpu("float64")])
def test_real_columns(n, dtype, kernels):
    for rows in n, n - 1, n + 2:
        check(ng.fft.rfft, np.fft.rfft, random((2, rows, 21), dtype), n=n, axis=1)
        bins = random((2, rows // 2 + 1, 21), np.result_type(dtype, 1j).name)
        check(ng.fft.irfft, np.fft.irfft, bins, n=n, axis=1)
    assert set(kernels) == {"over_columns"} or (dtype == "float64" and n > 2048)


@pytest.mark.parametrize(
    ("name", "shape", "axes", "expected"),
    [
        ("fftn", (2, 60, 9), (1,), ["over_columns"]),
        ("fftn", (6, 64), (0, 1), ["over_rows", "over_columns"]),
        ("fftn", (4, 64), (0, 1), []),
        ("fftn", (37, 6, 64), (0, 1, 2), []),
        ("ifftn", (4500, 32), (0, 1), ["over_rows"]),
        ("ifftn", (8192, 32), (0, 1), []),
        ("irfftn", (8192, 17), (0, 1), ["over_rows"]),
    ],
)
def test_cufft_keeps_the_columns_at_which_it_is_quick(name, shape, axes, expected, kernels):
    check(getattr(ng.fft, name), getattr(np.fft, name), random(shape), axes=axes)
    assert [each for each in kernels if each.startswith("over_")] == expected


@pytest.mark.parametrize(
    ("name", "shape", "axes"),
    [
        ("ifftn", (13000, 11), (0,)),
        ("fftn", (4500, 250), (0,)),
        ("irfftn", (70001, 2), (0,)),
        ("rfftn", (370, 259, 3), (0, 1)),
    ],
)
def test_cufft_runs_no_chain_of_kernels_at_a_stride(name, shape, axes, kernels):
    x = random(shape, "float32" if name == "rfftn" else "complex64")
    check(getattr(ng.fft, name), getattr(np.fft, name), x, axes=axes)
    sides = [side for plan in plan_cache.cache._alive for side in plan.description[3:5]]
    assert sides and {side.stride for side in sides} == {1}
