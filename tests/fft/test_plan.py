"""fft.Plan, against numpy.fft."""

import math
import pickle
import pickletools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.exceptions import AxisError

import numbagpu as ng
from tests.helpers import Layout, assert_same_form, assert_transform, mirror, noise, random_array
from tests.strategies import layouts, norms, shapes, spellings

KINDS = {"fft": "complex64", "ifft": "complex128", "rfft": "float32", "irfft": "complex64"}


@pytest.fixture
def plan():
    with ng.fft.Plan((4, 6), "complex64") as plan:
        yield plan


@pytest.mark.parametrize("kind", KINDS)
class TestEachKind:
    @given(shapes(1, 4, lengths=(4, 3, 2, 5, 8), empty=False), norms, st.data())
    def test_one_plan_serves_any_layouts(self, kind, shape, norm, data):
        axes = data.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
        s = data.draw(st.none() | st.tuples(*[st.sampled_from([-1, 1, 3, 4, 6])] * len(axes)))
        arguments = {"axes": data.draw(spellings(axes, len(shape))), "s": s, "norm": norm}
        with ng.fft.Plan(shape, KINDS[kind], kind=kind, **arguments) as plan:
            x = mirror(data.draw(layouts(shape, plan.dtype, broadcast=True)))
            expected = getattr(np.fft, kind + "n")(x.host, **arguments)
            assert (plan.out_shape, plan.out_dtype) == (expected.shape, expected.dtype)
            result = plan.execute(x.device)
            assert_same_form(result, expected)
            assert_transform(ng.to_host(result), kind + "n", x.host, **arguments)
            x.assert_untouched()

            x = mirror(Layout(shape, plan.dtype), noise(1))
            out = mirror(data.draw(layouts(plan.out_shape, plan.out_dtype)), math.nan)
            assert plan.execute(x.device, out=out.device) is out.device
            assert_transform(out.written(), kind + "n", x.host, **arguments)
            x.assert_untouched()

    def test_transforms_every_axis_by_default(self, kind):
        host = random_array((3, 4, 6), KINDS[kind])
        with ng.fft.Plan([3, 4, 6], KINDS[kind], kind=kind) as plan:
            assert (plan.shape, plan.dtype) == (host.shape, host.dtype)
            assert_transform(ng.to_host(plan.execute(ng.to_device(host))), kind + "n", host)

    @pytest.mark.filterwarnings("error:.*axes:DeprecationWarning")
    def test_s_alone_means_the_last_axes(self, kind):
        host = random_array((3, 4, 6), KINDS[kind])
        with ng.fft.Plan(host.shape, host.dtype, kind=kind, s=(5, 4)) as plan:
            result = ng.to_host(plan.execute(ng.to_device(host)))
        assert_transform(result, kind + "n", host, s=(5, 4), axes=(1, 2))

    @pytest.mark.parametrize("dtype", ["uint8", "float16", "float64"])
    def test_input_promotes_as_in_numpy(self, kind, dtype):
        host = random_array((4, 6), dtype)
        with ng.fft.Plan(host.shape, dtype, kind=kind) as plan:
            result = ng.to_host(plan.execute(ng.to_device(host)))
            assert result.dtype == plan.out_dtype == getattr(np.fft, kind + "n")(host).dtype
        assert_transform(result, kind + "n", host)

    def test_empty_batch(self, kind):
        host = np.zeros((0, 6), KINDS[kind])
        with ng.fft.Plan(host.shape, host.dtype, kind=kind, axes=(1,)) as plan:
            assert_same_form(plan.execute(ng.to_device(host)), getattr(np.fft, kind)(host))


def test_integer_shape():
    host = random_array((8,), "complex64")
    with ng.fft.Plan(8, np.complex64) as plan:
        assert_transform(ng.to_host(plan.execute(ng.to_device(host))), "fft", host)


def test_results_of_successive_calls_are_separate(plan):
    hosts = [random_array(plan.shape, plan.dtype, seed) for seed in range(4)]
    results = [plan.execute(ng.to_device(host)) for host in hosts]
    for result, host in zip(results, hosts, strict=True):
        assert_transform(ng.to_host(result), "fftn", host)


def test_in_place_on_a_foreign_array(plan):
    x = mirror(Layout(plan.shape, plan.dtype))
    foreign = x.described()
    assert plan.execute(foreign, out=foreign) is foreign
    assert_transform(x.written(), "fftn", x.host)


def test_runs_on_the_given_streams(plan, new_stream):
    host = random_array(plan.shape, plan.dtype)
    x, streams = ng.to_device(host), [new_stream(), new_stream(blocking=False)]
    results = [plan.execute(x, stream=stream) for stream in streams]
    for result, stream in zip(results, streams, strict=True):
        assert int(result.stream.handle) == int(stream.handle)
        assert_transform(ng.to_host(result), "fftn", host)


def test_survives_clearing_the_cache(plan):
    host = random_array(plan.shape, plan.dtype)
    plan.execute(ng.to_device(host))
    ng.cache.clear()
    assert_transform(ng.to_host(plan.execute(ng.to_device(host))), "fftn", host)


class TestClosing:
    def test_a_closed_plan_refuses_work(self, plan):
        x = ng.zeros(plan.shape, plan.dtype)
        plan.execute(x)
        plan.close()
        plan.close()
        with pytest.raises(ValueError, match="closed"):
            plan.execute(x)

    def test_with_closes_on_an_exception(self):
        with pytest.raises(KeyError), ng.fft.Plan((8,), "complex64") as plan:
            raise KeyError
        with pytest.raises(ValueError, match="closed"):
            plan.execute(ng.zeros(8, "complex64"))

    def test_leaves_an_equal_plan_and_the_functions_working(self, plan):
        host = random_array(plan.shape, plan.dtype)
        x = ng.to_device(host)
        with ng.fft.Plan(plan.shape, plan.dtype) as twin:
            queued = twin.execute(x)
        for result in (queued, plan.execute(x), ng.fft.fftn(x)):
            assert_transform(ng.to_host(result), "fftn", host)


def weighted(x, i, weights, gain):
    return gain * x[i] * weights[i]


def names_in(data):
    """Protocol 3 is the last to write each name in one instruction."""
    return {name for opcode, name, _ in pickletools.genops(data) if opcode.name == "GLOBAL"}


class TestPickling:
    def test_it_names_only_public_paths(self):
        with ng.fft.Plan((4, 6), "float32", kind="rfft", s=(8,), norm="ortho") as plan:
            data = pickle.dumps(plan, 3)
        assert names_in(data) == {"numbagpu.fft Plan", "numpy dtype", "builtins set"}
        host = random_array((4, 6), "float32")
        result = ng.to_host(pickle.loads(data).execute(ng.to_device(host)))
        assert_transform(result, "rfft", host, n=8, norm="ortho")

    def test_a_load_adds_only_its_function_and_its_arrays(self):
        host = random_array((8,), "complex64")
        x = ng.to_device(host)
        with ng.fft.Plan(8, "complex64", load=(weighted, x, 2)) as plan:
            data = pickle.dumps(plan, 3)
        added = names_in(data) - names_in(pickle.dumps(x, 3)) - {"builtins set"}
        assert added == {"numbagpu.fft Plan", f"{__name__} weighted"}
        with pickle.loads(data) as loaded:
            assert loaded.is_fused
            expected = np.fft.fft(2 * host * host)
            np.testing.assert_allclose(ng.to_host(loaded.execute(x)), expected, atol=1e-4)

    def test_a_closed_plan_stays_closed(self, plan):
        plan.close()
        with pytest.raises(ValueError, match="closed"):
            pickle.loads(pickle.dumps(plan)).execute(ng.zeros(plan.shape, plan.dtype))


class TestErrors:
    @pytest.mark.parametrize(
        ("arguments", "error"),
        [
            ({"kind": "dct"}, ValueError),
            ({"kind": "rfft"}, TypeError),
            ({"norm": "unit"}, ValueError),
            ({"axes": (2,), "s": (4,)}, AxisError),
            ({"axes": (0,), "s": (4, 4)}, ValueError),
            ({"s": (4, 0)}, ValueError),
            ({"shape": (4, 0)}, ValueError),
            ({"shape": (-4, 6), "axes": (1,)}, ValueError),
            ({"shape": (4.0, 6)}, TypeError),
            ({"dtype": "U4"}, TypeError),
        ],
        ids=str,
    )
    def test_at_construction(self, arguments, error):
        with pytest.raises(error):
            ng.fft.Plan(**{"shape": (4, 6), "dtype": "complex64", **arguments})

    @pytest.mark.parametrize(
        ("x", "out", "error"),
        [
            (Layout((6, 4), "complex64"), Layout((4, 6), "complex64"), ValueError),
            (Layout((2, 4, 6), "complex64"), Layout((2, 4, 6), "complex64"), ValueError),
            (Layout((4, 6), "complex128"), Layout((4, 6), "complex64"), TypeError),
            (Layout((4, 6), "float32"), Layout((4, 6), "complex64"), TypeError),
            (Layout((4, 6), "complex64"), Layout((4, 7), "complex64"), ValueError),
            (Layout((4, 6), "complex64"), Layout((4, 6), "float32"), TypeError),
        ],
    )
    def test_mismatched_operands(self, plan, x, out, error):
        out = mirror(out)
        with pytest.raises(error):
            plan.execute(mirror(x).device, out=out.device)
        out.assert_untouched()
        good = mirror(Layout(plan.shape, plan.dtype))
        assert_transform(ng.to_host(plan.execute(good.device)), "fftn", good.host)

    def test_host_array(self, plan):
        with pytest.raises(TypeError, match="to_device"):
            plan.execute(np.zeros(plan.shape, plan.dtype))
