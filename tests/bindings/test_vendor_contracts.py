"""What we rely on in cuFFT, cuTENSOR and the driver, though their headers do not promise it.

These go straight to the bindings, so that no copy made by a planner can hide the answer. None
breaks a vendor's rules, so none can spoil the context.
"""

import itertools

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.bindings import cufft, cutensor, driver, graphs
from numbagpu.bindings.cufft import Side, Transform
from numbagpu.core.errors import VendorError
from numbagpu.tensor import dtypes
from numbagpu.tensor.backends import routes
from tests.helpers import address, assert_identical, assert_transform, random_array

pytestmark = pytest.mark.gpu

JUNK, GUARD_BYTES = 0xA5, 4096


@pytest.fixture
def own():
    """``own(plan)`` destroys it after the test."""
    ng.synchronize()  # Makes the context current.
    plans = []
    yield lambda plan: plans.append(plan) or plan
    ng.synchronize()
    for plan in plans:
        plan.destroy()


def junk(nbytes):
    return ng.to_device(np.full(nbytes, JUNK, "uint8"))


def is_junk(x):
    return (ng.to_host(x) == JUNK).all()


def transform(plan, x, out, work=None):
    work = junk(plan.workspace_bytes + 1) if work is None else work
    plan.execute(address(x), address(out), False, address(work))
    ng.synchronize()
    return ng.to_host(out)


def packed(kind, n, batch):
    whole, half = Side((n,), 1, n), Side((n // 2 + 1,), 1, n // 2 + 1)
    source, target = (half if kind in kinds else whole for kinds in ("C2R Z2D", "R2C D2Z"))
    return Transform(kind, (n,), batch, source, target)


class TestCufft:
    def test_stream_and_work_area_may_change_between_executions(self, own, new_stream):
        host = random_array((4, 100_003), "complex64")  # A prime, which takes a work area.
        plan = own(cufft.NativePlan(packed("C2C", 100_003, 4)))
        assert plan.workspace_bytes
        x, streams = ng.to_device(host), [new_stream(), new_stream()]
        areas = [junk(plan.workspace_bytes + GUARD_BYTES) for _ in streams]
        for stream, work, other in zip(streams, areas, areas[::-1], strict=True):
            ng.fill(other, JUNK)
            out = ng.zeros(host.shape, host.dtype)
            ng.synchronize()
            plan.set_stream(ng.raw_stream(stream))
            assert_transform(transform(plan, x, out, work), "fft", host)
            assert is_junk(other) and is_junk(work[-GUARD_BYTES:]) and not is_junk(work)

    @pytest.mark.parametrize("kind", ["C2C", "Z2Z", "R2C", "Z2D"])
    @pytest.mark.parametrize(
        "n", [11, 127, 254, 127 * 127, 113 * 127 * 3, 127 << 14, 101 * 103 * 107, 3**13]
    )
    def test_planning_spares_a_capture_without_a_large_prime(self, own, kind, n):
        full, half = Side((n,), 1, n), Side((n // 2 + 1,), 1, n // 2 + 1)
        sides = {"R2C": (full, half), "Z2D": (half, full)}.get(kind, (full, full))
        x = ng.zeros(4, "float32")
        with ng.Graph() as graph:
            own(cufft.NativePlan(Transform(kind, (n,), 3, *sides)))
            ng.fill(x, 2)
        assert not ng.to_host(x).any()
        graph.launch()
        assert (ng.to_host(x) == 2).all()

    def test_the_advanced_layout_touches_only_the_items_that_it_names(self, own):
        host = random_array((3, 13, 22, 2), "complex64")
        before = random_array((3, 15, 25, 3), "complex64", 1)
        sides = Side((12, 22), 2, 13 * 22 * 2), Side((12, 25), 3, 15 * 25 * 3)
        plan = own(cufft.NativePlan(Transform("C2C", (12, 20), 3, *sides)))
        after = transform(plan, ng.to_device(host), ng.to_device(before))
        items = np.s_[:, :12, :20, 0]
        assert_transform(after[items], "fft2", host[items])
        after[items] = before[items]
        assert_identical(after, before)

    @pytest.mark.parametrize("lengths", [(64,), (1009,), (3**9,), (2**17,), (48, 250)])
    @pytest.mark.parametrize("stride", [1, 3])
    def test_a_real_transform_out_of_place_spares_its_input(self, own, lengths, stride):
        host = random_array((4, *lengths, stride), "float32")
        half = (*lengths[:-1], lengths[-1] // 2 + 1)
        x, out = ng.to_device(host), ng.zeros((4, *half, stride), "complex64")
        sides = Side(lengths, stride, host[0].size), Side(half, stride, out.size // 4)
        result = transform(own(cufft.NativePlan(Transform("R2C", lengths, 4, *sides))), x, out)
        assert_transform(result[..., 0], "rfftn", host[..., 0], axes=range(1, len(lengths) + 1))
        assert_identical(ng.to_host(x), host)

    @pytest.mark.parametrize("kind", ["C2C", "R2C", "C2R", "Z2Z", "D2Z", "Z2D"])
    @pytest.mark.parametrize("n", [127, 254, 113 * 127 * 3])
    def test_a_batch_of_2_to_the_30_items_may_have_any_length(self, own, kind, n):
        """Planning allocates no work area, so this takes next to no memory."""
        plan = own(cufft.NativePlan(packed(kind, n, 2**30 // n)))
        assert plan.workspace_bytes <= 8 * (16 if "Z" in kind else 8) * 2**30

    @pytest.mark.parametrize(
        ("kind", "n"), [("fft", 2**17), ("rfft", 1000), ("irfft", 1000), ("irfft", 2**17)]
    )
    def test_a_store_is_called_once_for_each_item(self, kind, n):
        def count(out, i, value):
            out[i] += 1

        shape = (3, n // 2 + 1 if kind == "irfft" else n)
        x = ng.zeros(shape, "float32" if kind == "rfft" else "complex64")
        with ng.fft.Plan(shape, x.dtype, kind=kind, axes=(1,), store=count) as plan:
            calls = ng.to_host(plan.execute(x, out=ng.zeros(plan.out_shape, "int32")))
            if not plan.is_fused:
                pytest.skip(f"cuFFT did not take the callback: {plan.refusal}")
        assert (calls == 1).all()


@pytest.fixture(scope="module")
def handle(_back_end):
    ng.synchronize()
    return cutensor.create_handle()


class Product:
    """``out = alpha * a @ b + beta * out``, with each matrix ``shift`` items past alignment."""

    def __init__(self, handle, dtype, m, k, n, shift=0, compute=None, **choices):
        drawn = "float32" if "float16" in dtype else dtype
        a, b = (random_array(*each).astype(dtype) for each in [((m, k), drawn), ((k, n), drawn, 1)])
        self.expected = a.astype("complex128") @ b.astype("complex128")
        self.scalars = np.array([1, 0], drawn)
        self.tolerance = 1e-2 if dtype == "bfloat16" else 2e-3
        self.arrays, tensors = [], []
        for host, modes in (a, (1, 0)), (b, (2, 1)), (np.full((m, n), np.nan, dtype), (2, 0)):
            place = ng.empty(host.size + shift, dtype)[shift:].reshape(host.shape)
            self.arrays.append(ng.to_device(host, out=place))
            alignment = host.itemsize if shift else 256
            tensors.append(cutensor.Tensor(modes, host.shape[::-1], (1, host.shape[1]), alignment))
        compute = compute or dtypes.compute_type(np.dtype(dtype), None)
        description = cutensor.Contraction(dtype, compute, *tensors, **choices)
        self.plan = cutensor.NativePlan(handle, description)
        self.work = junk(self.plan.workspace_bytes + 1)

    def queue(self, stream=0):
        a, b, out = map(address, self.arrays)
        alpha, beta = address(self.scalars), address(self.scalars[1:])
        self.plan.execute(alpha, a, b, beta, out, address(self.work), stream)

    def check(self):
        ng.synchronize()
        error = np.abs(ng.to_host(self.arrays[2]).astype("complex128") - self.expected).max()
        assert error <= self.tolerance * np.abs(self.expected).max()


class TestCutensor:
    @pytest.mark.parametrize(
        ("dtype", "compute"),
        [
            *itertools.product(["float16", "bfloat16", "float64", "complex128"], [None]),
            *itertools.product(["float32", "complex64"], [None, "TF32", "3XTF32"]),
        ],
    )
    @pytest.mark.parametrize("shape", [(96, 40, 72), (8, 50_000, 8)], ids=["plain", "long sum"])
    def test_beta_zero_does_not_read_out(self, handle, own, dtype, compute, shape):
        """With all that tuning may choose. A long sum may be split among blocks."""
        choices = [{}, {"spares_workspace": True}]
        choices += ({"algorithm": x.algorithm, "rank": x.rank} for x in routes.CUTENSOR_VARIANTS)
        for choice in choices:
            try:
                product = Product(handle, dtype, *shape, compute=compute, **choice)
            except VendorError:
                if "algorithm" not in choice:
                    raise
                continue  # cuTENSOR has no such kernel.
            own(product.plan)
            product.queue()
            product.check()

    @pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
    def test_the_alignment_of_one_item_is_enough(self, handle, own, dtype):
        product = Product(handle, dtype, 64, 32, 48, shift=1)
        own(product.plan)
        product.queue()
        product.check()

    @pytest.mark.parametrize("shape", [(1, 300, 1), (1, 1, 300), (1, 1, 1)])
    def test_modes_of_extent_one_stand_for_a_scalar(self, handle, own, shape):
        product = Product(handle, "float32", *shape)
        own(product.plan)
        product.queue()
        product.check()

    def test_a_graph_keeps_the_scalars_that_it_was_captured_with(self, handle, own, new_stream):
        product, keeper = Product(handle, "float32", 96, 40, 72), new_stream(blocking=False)
        own(product.plan)
        stream = ng.raw_stream(keeper)
        graphs.begin_capture(stream)
        try:
            product.queue(stream)
        finally:
            graph = graphs.end_capture(stream)
        product.scalars[:] = 7
        executable = graphs.instantiate(graph)
        graphs.destroy_graph(graph)
        assert np.isnan(ng.to_host(product.arrays[2])).all(), "it ran outside the graph"
        assert not driver.by_address("cuGraphLaunch")(executable, stream)
        product.check()
        graphs.destroy(executable)
