"""``load`` and ``store`` of fft.Plan, against the reference. Each plan takes a while to link."""

import concurrent.futures
import gc
import math
import weakref

import numpy as np
import pytest
from numba import cuda

import numbagpu as ng
from numbagpu import reference
from tests.helpers import Layout, assert_within, mirror, random_array

N, HOP, FRAMES = 64, 16, 21
SAMPLES = N + HOP * (FRAMES - 1)


def windowed(signal, i, window, hop):
    frame, k = divmod(i, window.size)
    return signal[frame * hop + k] * window[k]


def power(out, i, value):
    out[i] = value.real * value.real + value.imag * value.imag


def backwards(x, i):
    return x[x.size - 1 - i]


def weighted(out, i, value, weights, gain):
    out[out.size - 1 - i] += gain * value * weights[i % 2, i % 3]


def assert_close(actual, expected):
    assert actual.dtype == expected.dtype
    assert_within(actual, expected, 100 * np.finfo(actual.dtype).eps * np.abs(expected).max())


def spectrogram_plan(library, window):
    load = (windowed, window, HOP)
    options = {"kind": "rfft", "axes": (1,), "norm": "ortho"}
    return library.fft.Plan((FRAMES, N), "float32", load=load, store=power, **options)


def powers(signal, window):
    frames = np.lib.stride_tricks.sliding_window_view(signal, N)[::HOP][:FRAMES]
    return (np.abs(np.fft.rfft(frames * window, norm="ortho")) ** 2).astype("float32")


class Spectrogram:
    def __init__(self):
        self.window = ng.empty(N, "float32")
        self.plan = spectrogram_plan(ng, self.window)

    def set_window(self, seed, stream=None):
        self.host_window = random_array((N,), "float32", seed)
        ng.copy(ng.to_device(self.host_window), out=self.window, stream=stream)

    def execute(self, x, stream=None):
        out = ng.empty(self.plan.out_shape, "float32", stream=stream)
        return self.plan.execute(x, out=out, stream=stream)

    def check(self, result, seed, size=SAMPLES):
        host = random_array((size,), "float32", seed)
        assert_close(ng.to_host(result), powers(host, self.host_window))


def signal(seed, size=SAMPLES):
    return ng.to_device(random_array((size,), "float32", seed))


@pytest.fixture(scope="module", params=["fused", "passes"])
def _spectrogram(request):
    made = Spectrogram()
    made.plan.is_fused = request.param == "fused"
    made.set_window(0)
    made.execute(signal(0))
    with made.plan:
        yield made


@pytest.fixture
def spectrogram(_spectrogram):
    _spectrogram.set_window(0)
    ng.synchronize()
    return _spectrogram


class TestSpectrogram:
    def test_cufft_took_the_callbacks(self, spectrogram, request):
        """On a device, this is what shows that the real link succeeded."""
        wanted = "[fused]" in request.node.name
        assert spectrogram.plan.is_fused == wanted, spectrogram.plan.refusal
        assert [len(plan.native._lent) for plan in spectrogram.plan._held] == [2 * wanted]

    def test_signals_of_any_length_and_new_parameter_values(self, spectrogram):
        for seed, size in enumerate((SAMPLES, SAMPLES + 7)):
            spectrogram.set_window(seed)
            spectrogram.check(spectrogram.execute(signal(seed, size)), seed, size)

    def test_strided_and_foreign_operands(self, spectrogram):
        x = mirror(Layout((SAMPLES,), "float32", steps=(-2,)))
        out = mirror(Layout(spectrogram.plan.out_shape, "float32", order=(1, 0), padding=1))
        foreign = out.described()
        assert spectrogram.plan.execute(x.described(), out=foreign) is foreign
        assert_close(out.written(), powers(x.host, spectrogram.host_window))
        x.assert_untouched()

    def test_out_may_overlap_x(self, spectrogram):
        size = math.prod(spectrogram.plan.out_shape)
        x = signal(1, size)
        spectrogram.plan.execute(x, out=x)
        spectrogram.check(x.reshape(spectrogram.plan.out_shape), 1, size)

    def test_a_stalled_stream_keeps_its_own_operands(self, spectrogram, new_stream, stall):
        slow, fast = new_stream(blocking=False), new_stream(blocking=False)
        first, second = signal(1), signal(2)
        for stream in slow, fast:
            spectrogram.execute(first, stream)
            ng.synchronize(stream)
        with stall(slow):
            late = spectrogram.execute(first, slow)
            early = spectrogram.execute(second, fast)
            ng.synchronize(fast)
        spectrogram.check(early, 2)
        spectrogram.check(late, 1)

    def test_waits_for_a_parameter_written_on_another_stream(self, spectrogram, new_stream, stall):
        writer, reader = new_stream(blocking=False), new_stream(blocking=False)
        x = signal(1)
        ng.scale(spectrogram.window, 1, out=spectrogram.window, stream=writer)
        spectrogram.execute(x, reader)
        ng.synchronize(reader)
        with stall(writer):
            ng.scale(spectrogram.window, 2, out=spectrogram.window, stream=writer)
            result = spectrogram.execute(x, reader)
        spectrogram.host_window *= 2
        spectrogram.check(result, 1)

    def test_threads(self, spectrogram, new_stream):
        def work(seed):
            stream = new_stream(blocking=False)
            for result in [spectrogram.execute(signal(seed), stream) for _ in range(10)]:
                spectrogram.check(result, seed)

        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))

    def test_a_graph_keeps_its_own_operands(self, spectrogram):
        first, second = signal(1), signal(2)
        with ng.Graph() as graph:
            results = [spectrogram.execute(x) for x in (first, second)]
        spectrogram.execute(signal(3))
        spectrogram.set_window(4)
        graph.launch()
        for seed, result in enumerate(results, 1):
            spectrogram.check(result, seed)

    def test_the_reference_agrees(self):
        x, window = random_array((SAMPLES,), "float32"), random_array((N,), "float32", 1)
        plan = spectrogram_plan(reference, window)
        assert_close(plan.execute(x, out=np.empty(plan.out_shape, "float32")), powers(x, window))


@pytest.mark.parametrize(
    ("kind", "shape", "dtype", "options", "sides", "is_fused"),
    [
        ("ifft", (2, 6, 10), "complex128", {"axes": (2, 1)}, "load store", True),
        ("fft", (12, 5), "complex64", {"axes": (0,), "norm": "forward"}, "load", True),
        ("irfft", (3, 9), "complex64", {"axes": (1,)}, "store", True),
        ("irfft", (5, 4), "complex128", {"axes": (0,), "s": (9,)}, "load", True),
        ("rfft", (4, 6), "int16", {}, "store", True),
        pytest.param(
            "fft",
            (2, 1 << 16),
            "complex64",
            {"axes": (1,)},
            "load store",
            True,
            marks=pytest.mark.gpu,
        ),
        ("irfft", (4, 5), "complex64", {}, "load store", False),
        ("ifft", (3, 5), "complex64", {"s": (2, 8)}, "load", False),
        ("fft", (2, 3, 2, 3), "float32", {"norm": "ortho"}, "store", False),
    ],
    ids=str,
)
def test_against_the_reference(kind, shape, dtype, options, sides, is_fused):
    x, weights = mirror(Layout(shape, dtype)), mirror(Layout((2, 3), "float32", steps=(-1, 2)))

    def plan_of(library, table):
        functions = {"load": backwards, "store": (weighted, table, np.float32(3))}
        chosen = {side: functions[side] for side in sides.split()}
        return library.fft.Plan(shape, dtype, kind=kind, **options, **chosen)

    with plan_of(ng, weights.described()) as plan:
        out = mirror(Layout(plan.out_shape, plan.out_dtype))
        expected = plan_of(reference, weights.host).execute(x.host, out=out.host.copy())
        plan.execute(x.device, out=out.device)
        assert plan.is_fused == is_fused, plan.refusal
    assert_close(out.written(), expected)
    x.assert_untouched()


def test_a_first_execution_in_a_graph_that_outlives_all_else():
    @cuda.jit(device=True)
    def looked_up(x, i, table):
        return table[x[i]]

    codes, table = np.arange(32, dtype="uint8") % 5, random_array((5,), "complex64")
    x, foreign = ng.to_device(codes), mirror(Layout((5,), "complex64"), table).described()
    alive = weakref.ref(foreign)
    with ng.fft.Plan(32, "complex64", load=(looked_up, foreign)) as plan, ng.Graph() as graph:
        result = plan.execute(x)
    assert plan.is_fused
    del x, foreign, plan
    ng.cache.clear()
    gc.collect()
    assert alive() is not None
    graph.launch()
    assert_close(ng.to_host(result), np.fft.fft(table[codes]))


@pytest.mark.gpu
@pytest.mark.parametrize(("frames", "n", "must_fuse"), [(1 << 17, 128, True), (3, 131 * 64, False)])
def test_the_real_cufft_fuses_or_refuses(frames, n, must_fuse):
    """More frames than a grid's short axes hold; and a length that some versions refuse."""
    host, window = random_array((n + HOP * frames,), "float32"), random_array((n,), "float32", 1)
    load = (windowed, ng.to_device(window), HOP)
    with ng.fft.Plan((frames, n), "float32", kind="rfft", axes=(1,), load=load) as plan:
        result = ng.to_host(plan.execute(ng.to_device(host)))
    assert plan.is_fused or not must_fuse, plan.refusal
    framed = np.lib.stride_tricks.sliding_window_view(host, n)[::HOP][:frames]
    assert_close(result, np.fft.rfft(framed * window))


def test_empty_batch():
    with ng.fft.Plan((0, 8), "complex64", axes=(1,), load=backwards, store=power) as plan:
        assert plan.execute(ng.empty(0, "complex64")).shape == (0, 8)


@pytest.mark.emulated
class TestWhereCufftCannot:
    def test_a_refused_link_is_tried_once_and_leaks_nothing(self, emulator):
        host = random_array((2, 22), "complex64")
        with ng.fft.Plan(host.shape, host.dtype, load=backwards) as plan:
            before = emulator.calls["cufftCreate"] - emulator.calls["cufftDestroy"]
            with emulator.fail("cufftMakePlanMany64", "NVJITLINK_FAILURE") as injection:
                results = [plan.execute(ng.to_device(host)) for _ in range(2)]
            assert (injection.raised, plan.is_fused) == (1, False)
            assert "NVJITLINK_FAILURE" in plan.refusal
            assert emulator.calls["cufftCreate"] - emulator.calls["cufftDestroy"] <= before + 1
        for result in results:
            assert_close(ng.to_host(result), np.fft.fft2(host[::-1, ::-1]))

    @pytest.mark.parametrize(
        ("version", "n", "is_fused"), [(11200, 64, False), (12000, 64, True), (12400, 131, False)]
    )
    def test_old_versions_and_large_primes(self, emulator, monkeypatch, version, n, is_fused):
        monkeypatch.setattr(emulator.cufft, "version", version)
        host = random_array((n,), "float32")
        with ng.fft.Plan(n, "float32", kind="rfft", load=backwards) as plan:
            assert plan.is_fused == is_fused
            assert_close(ng.to_host(plan.execute(ng.to_device(host))), np.fft.rfft(host[::-1]))


class TestErrors:
    @pytest.mark.parametrize(
        ("load", "message"),
        [
            (3, "Python function"),
            ((), "Python function"),
            (windowed, "window"),
            ((backwards, 1), "too many"),
            ((windowed, np.ones(4), 1), "to_device"),
        ],
    )
    def test_at_construction(self, load, message):
        with pytest.raises(TypeError, match=message):
            ng.fft.Plan(8, "complex64", load=load)

    def test_a_global_that_is_only_named_like_an_attribute(self, monkeypatch):
        monkeypatch.setitem(globals(), "real", ng.zeros(8, "float32"))
        ng.fft.Plan(8, "complex64", store=power).close()

    def test_a_captured_array(self):
        table = ng.zeros(8, "float32")
        for load in (lambda x, i: table[i], lambda x, i, table=table: table[i]):
            with pytest.raises(TypeError, match="'table'; make it a parameter"):
                ng.fft.Plan(8, "complex64", load=load)

    @pytest.mark.parametrize(
        ("functions", "message"),
        [
            ({"load": lambda x, i: x[i] * 1j}, "must return a real number"),
            ({"load": lambda x, i: None}, "must return a real number"),
            ({"store": lambda out, i, value: out[i, i]}, "could not compile"),
        ],
    )
    def test_typing_errors_come_before_any_launch(self, functions, message):
        plan = ng.fft.Plan(8, "float32", kind="rfft", **functions)
        out = mirror(Layout((5,), "complex64"))
        with pytest.raises(TypeError, match=message):
            plan.execute(ng.zeros(8, "float32"), out=out.device)
        out.assert_untouched()

    def test_operands(self):
        loading, storing = (
            ng.fft.Plan(8, "complex64", **side) for side in ({"load": backwards}, {"store": power})
        )
        with pytest.raises(TypeError, match="float16"):
            loading.execute(ng.zeros(8, "float16"))
        with pytest.raises(ValueError, match="shape"):
            loading.execute(ng.zeros(8, "float32"), out=ng.zeros(9, "complex64"))
        with pytest.raises(ValueError, match="shape"):
            storing.execute(ng.zeros(9, "complex64"))
