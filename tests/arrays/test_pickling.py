"""What crosses to another process."""

import copy
import importlib
import importlib.util
import inspect
import pickle
import pkgutil
import tracemalloc
import typing
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bench
import numbagpu as ng
from numbagpu.fft.cufft.linking import RefusedError
from numbagpu.htj2k.options import make_options
from numbagpu.htj2k.pipeline.placement import Separate
from tests import strategies
from tests.helpers import assert_identical, bits, mirror, names_in_pickle, on_gpu
from tests.test_docstrings import EXPORTED, PUBLIC

STORED = bench.DATA / "pickles"
PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


@given(strategies.inputs(["int16", "complex64"]), st.sampled_from(PROTOCOLS))
def test_any_view_comes_back_with_its_values(layout, protocol):
    x = mirror(layout, bits())
    y = pickle.loads(pickle.dumps(x.device, protocol))
    assert type(y) is ng.Array
    assert y.flags.writeable
    assert y.flags["F" if x.host.flags.fnc else "C"]
    assert_identical(ng.to_host(y), x.host)
    x.assert_untouched()


@pytest.mark.parametrize("dtype", [*"?bBhHiIqQefdFD", ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (3, 4)])
@pytest.mark.parametrize("order", "CF")
def test_the_items_travel_out_of_band(dtype, shape, order):
    host = np.asarray(np.arange(np.prod(shape, dtype=int)).reshape(shape), dtype, order)
    buffers = []
    data = pickle.dumps(ng.to_device(host), 5, buffer_callback=buffers.append)
    assert [bytes(buffer.raw()) for buffer in buffers] == [host.tobytes(order)]
    y = pickle.loads(data, buffers=[memoryview(b"x" + buffers[0].raw())[1:]])  # As from a socket.
    assert y.flags[order]
    assert_identical(ng.to_host(y), host)


def test_only_the_viewed_items_travel():
    x = ng.to_device(np.zeros((1000, 100), "int16"))
    assert 2000 < len(pickle.dumps(x[:, 7])) < 2500


def host_bytes_taken(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_out_of_band_takes_no_more_host_memory_than_the_transfers():
    x = ng.to_device(np.ones(1 << 17, ml_dtypes.bfloat16))

    def by_pickle():
        buffers = []
        pickle.loads(pickle.dumps(x, 5, buffer_callback=buffers.append), buffers=buffers)

    by_pickle()  # Fills the pool, which on the emulator is host memory too.
    plain = host_bytes_taken(lambda: ng.to_device(ng.to_host(x)))
    assert x.nbytes <= host_bytes_taken(by_pickle) < plain + x.nbytes // 2


def test_pickling_follows_pending_work(new_stream, stall):
    stream, source = new_stream(blocking=False), ng.pinned_empty(4, "int16")
    x, other = ng.to_device(np.zeros(4, "int16")), new_stream(blocking=False)
    source[:] = 7
    with stall(stream):
        ng.to_device(source, out=x, stream=stream)
    with ng.stream(other):
        assert ng.to_host(pickle.loads(pickle.dumps(x))).tolist() == [7] * 4


@pytest.mark.emulated
def test_an_array_is_loaded_on_the_current_device_and_copied_on_its_own(emulator):
    x = ng.to_device(np.asfortranarray(np.arange(6, dtype="int16").reshape(2, 3)))
    with emulator.device(1):
        loaded, copies = pickle.loads(pickle.dumps(x)), [copy.copy(x), *copy.deepcopy([x, x])]
    assert [y.__dlpack_device__()[1] for y in (loaded, *copies)] == [1, 0, 0, 0]
    assert copies[1] is copies[2]
    for y in loaded, *copies:
        assert y.base is not x.base is x[1].base
        assert y.flags["F"]
        assert_identical(ng.to_host(y), ng.to_host(x))


def test_a_capture_refuses_both_ways_and_goes_on():
    x = ng.to_device(np.arange(4, dtype="int16"))
    data = pickle.dumps(x)
    with ng.Graph() as graph:
        with pytest.raises(ng.CaptureError, match="^pickling an Array"):
            pickle.dumps(x)
        with pytest.raises(ng.CaptureError, match="^unpickling an Array"):
            pickle.loads(data)
        y = copy.deepcopy(x)
    graph.launch()
    assert ng.to_host(y).tolist() == [0, 1, 2, 3]


def descendants(kind):
    return {kind}.union(*map(descendants, kind.__subclasses__()))


class UsersError(ng.CaptureError):
    pass


def test_every_exception_survives_under_a_public_name():
    modules = [ng, ng.circle.pcs, ng.htj2k]
    if importlib.util.find_spec("pydicom"):
        modules.append(importlib.import_module("numbagpu.integrations.dicom"))
    public = {
        getattr(module, name): f"{module.__name__}.{name}"
        for module in modules
        for name in module.__all__
        if name.endswith("Error")
    }
    known = {ng.OutOfMemoryError, RefusedError, ng.htj2k.UnsupportedError, UsersError}
    kinds = descendants(ng.Error)
    assert known < kinds
    for kind in kinds:
        error = kind("cuCall", 700, "NAME") if issubclass(kind, ng.VendorError) else kind("why")
        error.add_note("where")
        loaded = pickle.loads(pickle.dumps(error))
        assert (str(loaded), vars(loaded)) == (str(error), vars(error))
        nearest = next(base for base in kind.__mro__ if base in public or base is UsersError)
        assert type(loaded) is nearest
        name = public.get(nearest, f"{__name__}.UsersError")
        for protocol in PROTOCOLS:
            names = names_in_pickle(pickle.dumps(error, protocol))
            # Once Dask's distributed is imported, tblib wraps every exception's pickle.
            assert {each for each in names if not each.startswith("tblib.")} == {name}


def assert_public_names(thing):
    modules = {name.rpartition(".")[0] for name in EXPORTED}
    for protocol in 2, pickle.HIGHEST_PROTOCOL:
        stored = pickle.dumps(thing, protocol)
        names = {name for name in names_in_pickle(stored) if name.startswith("numbagpu.")}
        assert names
        assert [name for name in names if name.rpartition(".")[0] not in modules] == []
        assert type(pickle.loads(stored)) is type(thing)


@pytest.mark.parametrize(
    "name", ["htj2k.Info", *(f"integrations.dicom.{x}" for x in ("Outcome", "Series"))]
)
def test_annotations_resolve_though_a_class_names_its_public_module(name):
    kind = pkgutil.resolve_name(f"numbagpu.{name}")
    assert typing.get_type_hints(kind).keys() == kind.__dataclass_fields__.keys()


def test_every_function_and_class_survives_under_a_public_name():
    for thing in *EXPORTED.values(), *PUBLIC.values():
        if inspect.isfunction(thing) or inspect.isclass(thing):
            assert_public_names(thing)
            assert pickle.loads(pickle.dumps(thing)) is thing


def results_of(xp):
    x = xp.to_device(np.float32([[1, 2], [2, 3]]))
    yield from (x, xp.device_info(), xp.__array_namespace_info__(), xp.graphed(abs).stats())
    yield from (xp.memory.stats(), xp.memory.pinned_stats(), xp.cache.stats())
    yield from (xp.fft.Plan(8, "complex64"), xp.Contraction("ij,jk", x, x))


def test_what_calls_return_names_only_public_paths(tmp_path):
    x, config = ng.to_device(np.int32([1, 2, 1])), ng.circle.pcs.Config()
    data = ng.htj2k.encode(np.zeros((8, 8), "uint8"), device="cpu")
    (path := tmp_path / "image.j2c").write_bytes(data)
    results = [*results_of(ng), *results_of(ng.reference), x.device, x.flags]
    results += ng.unique_all(x), ng.unique_counts(x), ng.unique_inverse(x)
    results += ng.htj2k.info(data), ng.htj2k.limits(), ng.htj2k.open(path)
    results += [config, verifier := ng.circle.pcs.Verifier(config, ng.circle.pcs.Channel())]
    verifier.commit(bytes(32), [4])
    if importlib.util.find_spec("dask"):
        results.append(importlib.import_module("numbagpu.integrations.dask").device_meta("int8"))
    for result in results:
        assert_public_names(result)


@pytest.mark.parametrize("module", ["batch", "cleanup"])
def test_version_1_named_other_modules_for_the_decoders_statistics(module):
    name = f"{module.title()}Statistics"
    assert pickle.loads(f"cnumbagpu.htj2k.{module}\n{name}\n.".encode()) is getattr(ng.htj2k, name)
    assert inspect.isfunction(ng.htj2k.cleanup)


def test_running_out_of_memory_is_reported_through_dask():
    core = pytest.importorskip("distributed.core")
    report = core.error_message(ng.OutOfMemoryError("why"))
    error = pickle.loads(report["exception"].data)
    assert (type(error), str(error)) == (ng.OutOfMemoryError, "why")


def weighted(x, i, weights):
    return x[i] * weights[i]


@pytest.mark.parametrize("kind", ["plan", "graphed", on_gpu("callback"), on_gpu("contraction")])
def test_what_holds_plans_makes_them_again(kind):
    cloudpickle = pytest.importorskip("cloudpickle")
    host = np.arange(8, dtype="complex64")
    x = ng.to_device(host)
    arguments, expected = [x], np.fft.fft(host)
    if kind == "plan":
        function = ng.fft.Plan(8, "complex64").execute
    elif kind == "graphed":
        function = ng.graphed(lambda y: ng.fft.fft(y))
    elif kind == "callback":
        function = ng.fft.Plan(8, "complex64", load=(weighted, x)).execute
        expected = np.fft.fft(host * host)
    else:
        function, arguments, expected = ng.Contraction("i,j", x, x), [x, x], np.outer(host, host)
    function(*arguments)
    result = pickle.loads(cloudpickle.dumps(function))(*arguments)
    np.testing.assert_allclose(ng.to_host(result), expected, atol=1e-4)


def test_what_cannot_be_pickled_says_what_to_do():
    decoding = ng.htj2k.Decoding([], make_options(0, None, "HWC", "raise"), Separate())
    for thing, remedy in (ng.Graph(), "capture it in each process"), (decoding, "finish"):
        with pytest.raises(TypeError, match=f"cannot be pickled.*{remedy}"):
            pickle.dumps(thing)


@pytest.mark.skipif(not STORED.is_dir(), reason="needs the files in $NUMBAGPU_TEST_DATA")
def test_what_version_1_stored_still_works():
    array, plan, contraction = (
        pickle.loads((STORED / f"{name}.pickle").read_bytes())
        for name in ("array", "plan", "contraction")
    )
    a = np.arange(32, dtype="float32").reshape(4, 8)
    assert_identical(ng.to_host(array), a)
    assert np.allclose(ng.to_host(plan.execute(array)), np.fft.rfft(a, norm="ortho"), atol=1e-4)
    assert np.allclose(ng.to_host(contraction(array, array)), a @ a.T)


def weigh(x, i, weights, factor):
    return x[i] * weights[i % 8] * factor


def halve(out, i, value):
    out[i] = value / 2


def test_version_1_stored_callbacks_and_sublists_too():
    """Commit fbbf396 wrote the file. Its functions were put in by name, to suit any Python."""
    plan, contraction = pickle.loads(Path(__file__).with_name("version_1.pickle").read_bytes())
    a = np.arange(32, dtype="float32").reshape(4, 8)
    x = ng.to_device(a)
    for each in plan, pickle.loads(pickle.dumps(plan)):
        assert np.allclose(ng.to_host(each.execute(x)), np.fft.rfft(a * a[0]), atol=1e-3)
    assert np.array_equal(ng.to_host(contraction(x, x)), a @ a.T)


def test_the_names_of_version_1_hide_no_module():
    from numbagpu.fft import callbacks

    assert importlib.import_module("numbagpu.fft.callbacks") is callbacks
    assert callbacks.__name__ == "numbagpu.fft.callbacks"


def test_version_1_named_other_modules_for_errors_and_the_reference():
    assert pickle.loads(b"cnumbagpu.errors\nOutOfMemoryError\n.") is ng.OutOfMemoryError
    assert pickle.loads(b"cnumbagpu.reference.einstein\nContraction\n.") is ng.reference.Contraction


def test_a_plan_with_a_lambda_needs_no_other_pickler():
    plan = pickle.loads(pickle.dumps(ng.fft.Plan(2, "complex64", load=lambda x, i: 2 * x[i])))
    assert ng.to_host(plan.execute(ng.to_device(np.complex64([1, 2])))).tolist() == [6, -2]
