"""Convolutions in several block FFT passes: in many dimensions, or with long taps."""

import contextlib
import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.bindings import driver
from numbagpu.core.layout import dense_strides
from numbagpu.fft.convolution import direct, linear, overlap_save, spectra, tilings
from numbagpu.fft.cufft.batches import Execution
from numbagpu.runtime.devices import current_device
from numbagpu.runtime.dispatch.programs import Builder, Overlap
from numbagpu.runtime.memory.operands import layout_of
from tests.fft.block.test_columns import SHORTEST_IN_CI
from tests.fft.convolution.test_filters import (
    DOUBLES,
    MODES,
    ORACLES,
    SINGLES,
    any_layout,
    check,
    check_overlapping,
    pair,
)
from tests.helpers import Layout, assert_within, on_gpu, only_these_in_ci, random_array, widen
from tests.strategies import any_out, layouts
from tests.test_huge import NEEDED_BYTES, assert_rows, poisoned, repeating

NAMES = st.sampled_from(["convolve", "correlate"])
EVERY_DTYPE = only_these_in_ci(SINGLES + DOUBLES, ["float32"])


@contextlib.contextmanager
def tiles(dtype="float32", column=32):
    """Every convolution goes by tiles with rows of 32 items, however dear they are."""
    rows = 32 if np.dtype(dtype).kind == "c" else 16
    ng.cache.clear()
    with (
        mock.patch.object(tilings, "ROW_SLOWNESS", {rows: 1}),
        mock.patch.object(tilings, "COLUMN_SLOWNESS", {column: 1}),
        mock.patch.object(tilings, "_beats_cufft", return_value=True),
        mock.patch.object(direct, "cost", return_value=math.inf),
        mock.patch.object(overlap_save, "cheapest_tile", return_value=None),
        mock.patch.object(overlap_save, "add_in_one_kernel", return_value=False),
        mock.patch.object(spectra, "add_convolution", side_effect=AssertionError),
    ):
        yield
    ng.cache.clear()


@st.composite
def problems(draw, signals, taps, batch=1):
    """Two shapes and the arguments, given strategies for the extents of each convolved axis."""
    mode = draw(st.sampled_from(MODES))
    pairs = [(draw(m), draw(k)) for m, k in zip(signals, taps, strict=True)]
    if mode == "valid":
        pairs = [(max(both), min(both)) for both in pairs]
    assume(math.prod(m for m, _ in pairs) > math.prod(k for _, k in pairs))
    broadcasts = st.sampled_from([(2, 2), (3, 1), (1, 2)])
    pairs += draw(st.lists(broadcasts, max_size=batch))
    order = draw(st.permutations(range(len(pairs))))
    both = zip(*(pairs[k] for k in order), strict=True)
    axes = [order.index(k) for k in range(len(signals))]
    return *draw(st.permutations(list(both))), {"mode": mode, "axes": axes}


def images(rank):
    most = {2: 70, 3: 36, 4: 9}[rank]
    return problems([st.integers(2, most)] * rank, [st.integers(2, min(most, 16))] * rank)


def check_any_views(data, problem, dtype):
    *both, arguments = data.draw(problem)
    a, b = (any_layout(data, shape, [dtype], seed) for seed, shape in enumerate(both))
    check(data.draw(NAMES), a, b, any_out(data), **arguments)


@pytest.mark.parametrize("dtype", EVERY_DTYPE)
@given(data=st.data())
def test_any_views_of_images(dtype, data):
    with tiles(dtype):
        check_any_views(data, images(2), dtype)


@pytest.mark.parametrize("rank", [3, on_gpu(4)])
@given(data=st.data())
def test_volumes(rank, data):
    a, b, arguments = data.draw(images(rank))
    with tiles():
        check(data.draw(NAMES), *pair(a, "float32", b, "float32"), **arguments)


@pytest.mark.parametrize("dtype", EVERY_DTYPE)
@given(data=st.data())
def test_any_views_with_partitioned_taps(dtype, data):
    edges = st.sampled_from([15, 16, 17, 31, 32, 33, 64, 65])
    with tiles(dtype):
        check_any_views(
            data, problems([st.integers(2, 1200)], [edges | st.integers(2, 400)]), dtype
        )


@given(data=st.data())
def test_out_overlapping_the_operands(data):
    *both, arguments = data.draw(problems([st.integers(2, 40)] * 2, [st.integers(2, 5)] * 2, 0))
    a, b = (data.draw(layouts(shape, "float32", misaligned=False)) for shape in both)
    with tiles():
        check_overlapping(data.draw(NAMES), data, a, b, **arguments)


@pytest.mark.parametrize("mode", MODES)
def test_both_sides_of_one_segment_and_taps_that_fill_one(mode):
    with tiles():
        for m in range(26, 35):
            check("convolve", *pair((m, 60 - m), "float32", (6, 6), "float32"), mode=mode)
        check("convolve", *pair((40, 45), "float32", (32, 32), "float32"), mode=mode)


def test_nan_stays_in_its_image():
    a, b = random_array((3, 40, 70), "float32"), random_array((1, 5, 5), "float32", 1)
    a[1, [0, -1], [0, -1]] = math.nan
    with tiles():
        result = ng.to_host(ng.fft.convolve(ng.to_device(a), ng.to_device(b)))
    assert np.isnan(result[1, [0, -1], [0, -1]]).all()
    assert_within(result[::2], ORACLES["convolve"](a[::2], b), 1e-4)


@pytest.mark.parametrize(("n", "dtype"), SHORTEST_IN_CI)
def test_every_length_of_column(n, dtype):
    with tiles(dtype, n):
        check("correlate", *pair((2 * n + 3, 50), dtype, (n // 4, 7), dtype))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        ((1000, 1100), (31, 31), "float32"),
        ((700, 600), (257, 257), "complex64"),
        ((100, 90, 110), (15, 15, 15), "float64"),
        ((1 << 20,), (70001,), "float32"),
        ((5000, 40), (4500, 3), "float32"),  # The taps are longer than any column.
    ],
)
def test_large_problems_by_the_route_that_is_chosen(a, b, dtype):
    check("correlate", *pair(a, dtype, b, dtype), Layout, mode="same")


@pytest.mark.gpu
@pytest.mark.unsanitized
@pytest.mark.xdist_group("huge")
@pytest.mark.parametrize(
    ("shape", "taps"), [((66_000, 33_000), (9, 9)), ((2**31 + 5000,), (40_001,))]
)
def test_beyond_32_bit_offsets(shape, taps):
    """Over 2^31 items and 2^33 bytes. Away from its ends, the result has the pattern's period."""
    if ng.device_info().total_memory < NEEDED_BYTES:
        pytest.skip(f"needs {NEEDED_BYTES >> 30} GiB of device memory")
    period, margin = 1009 if len(shape) == 1 else 11, taps[0] // 2
    pattern, b = random_array((period, *shape[1:]), "float32"), random_array(taps, "float32", 1)
    x = repeating(pattern, shape[0])
    out = ng.fft.convolve(x, ng.to_device(b), "same", out=poisoned(shape, "float32"))
    before = margin // period + 1
    repeated = np.concatenate([widen(pattern)] * (2 * before + 1))
    expected = ORACLES["convolve"](repeated, widen(b), "same")[before * period :][:period]
    assert_rows(out, expected, 31, margin=margin)
    del x, out
    ng.memory.trim()


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("a", "b", "launches"),
    [
        ((4096, 4096), (11, 11), 2),
        ((4096, 4096), (257, 257), 5),
        ((256, 512, 512), (1, 11, 11), 2),
        ((256, 256, 256), (15, 15, 15), 8),
        ((1 << 24,), (65537,), 5),
        ((1000, 5, 5), (1, 3, 3), 1),
        ((1000, 12, 12), (1, 11, 11), None),
        ((9000, 64), (5000, 3), None),
    ],
)
def test_no_pass_is_wasted(a, b, launches):
    """Nearly half of the launches are for the taps. None means cuFFT."""
    with mock.patch.object(driver, "device_memory", return_value=80 << 30):
        steps = planned(a, b).steps
    uses_cufft = any(isinstance(step, Execution) for step in steps)
    assert (None if uses_cufft else len(steps)) == launches


def planned(a, b, dtype="float32"):
    dtype = np.dtype(dtype)
    device = current_device()
    inputs = [layout_of(s, dense_strides(s, dtype.itemsize), dtype, 0, device) for s in (a, b)]
    builder = Builder(device, inputs, None, [Overlap.NONE] * 2)
    linear.plan_convolution(builder, ("same", None, False))
    return builder


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("a", "b"),
    [((546, 471, 25), (3, 385, 17)), ((1412, 179, 258), (46, 19, 50)), ((8192, 8192), (513, 513))],
)
def test_overlapping_tiles_do_not_fill_a_small_device(a, b):
    with mock.patch.object(driver, "device_memory", return_value=4 << 30):
        builder = planned(a, b, "complex64")
    _, nbytes = builder._lay_out_scratch(builder.result(a, np.dtype("complex64")).slot)
    padded = 8 * math.prod(m + k // 2 for m, k in zip(a, b, strict=True))
    assert nbytes <= 1.5 * 3 * padded
