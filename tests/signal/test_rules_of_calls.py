"""Streams, graphs, other libraries' arrays and the reference, for every function at once."""

import inspect

import numpy as np
import pytest

import numbagpu as ng
from tests.helpers import random_array
from tests.integrations.pytorch.conftest import device  # noqa: F401
from tests.signal.comparing import assert_close, scipy_signal

# Each takes a module, a signal of shape (5, 48), and a window of 8 samples.
CALLS = {
    "stft": lambda m, x, w, **o: m.stft(x, window=w, nperseg=8, **o),
    "istft": lambda m, x, w, **o: m.istft(x, window=w, **o),
    "spectrogram": lambda m, x, w, **o: m.spectrogram(x, nperseg=8, **o),
    "welch": lambda m, x, w, **o: m.welch(x, window=np.hamming(8), **o),
    "csd": lambda m, x, w, **o: m.csd(x, x[0], nperseg=8, **o),
    "periodogram": lambda m, x, w, **o: m.periodogram(x, **o),
    "hilbert": lambda m, x, w, **o: (m.hilbert(x, **o),),
    "resample": lambda m, x, w, **o: m.resample(x, 30, [0, 1], 1, "hann", **o),
    "detrend": lambda m, x, w, **o: m.stft(x, nperseg=8, detrend=lambda frames: -frames, **o),
}
SIGNAL, WINDOW = random_array((5, 48), "float32"), np.hamming(8).astype("float32")
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def check(results, call, x=SIGNAL):
    for ours, theirs in zip(results, call(scipy_signal, x, WINDOW), strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("name", ng.signal.__all__)
def test_the_parameters_are_scipys(name):
    ours, theirs = (
        inspect.signature(getattr(m, name)).parameters for m in (ng.signal, scipy_signal)
    )
    positional = [(p.name, p.default) for p in ours.values() if p.kind is not p.KEYWORD_ONLY]
    assert positional == [(p.name, p.default) for p in theirs.values()]


@each_call
def test_a_call_does_not_wait_and_uses_only_its_stream(call, new_stream, stall):
    x, window, stream = ng.to_device(SIGNAL), ng.to_device(WINDOW), new_stream()
    call(ng.signal, x, window, stream=stream)
    with stall(stream):
        results = call(ng.signal, x, window, stream=stream)
    assert all(int(result.stream) == int(stream) for result in results)
    check(results, call)


@each_call
def test_a_graph_captures_it(call):
    x, window = ng.zeros(SIGNAL.shape, SIGNAL.dtype), ng.to_device(WINDOW)
    ng.cache.clear()
    with ng.Graph() as graph:
        results = call(ng.signal, x, window)
    ng.cache.clear()  # The graph holds its own tables.
    ng.copy(ng.to_device(SIGNAL), out=x)
    graph.launch()
    check(results, call)


@each_call
def test_a_fused_function_can_call_it(call):
    fused = ng.fuse(lambda x, window: call(ng.signal, 2 * x, window))
    for x in SIGNAL, SIGNAL[::-1].copy():
        check(fused(ng.to_device(x), ng.to_device(WINDOW)), call, 2 * x)


@each_call
def test_a_second_call_builds_no_table(call):
    x, window = ng.to_device(SIGNAL), ng.to_device(WINDOW)
    call(ng.signal, x, window)
    misses = ng.cache.stats().misses
    call(ng.signal, x, window)
    assert ng.cache.stats().misses == misses


@each_call
def test_tensors_give_tensors_and_a_gradient_is_not_dropped(call, request):
    torch = pytest.importorskip("torch")
    where = request.getfixturevalue("device")
    x, window = (torch.tensor(each, device=where) for each in (SIGNAL, WINDOW))
    results = call(ng.signal, x, window)
    assert all(type(result) is torch.Tensor for result in results)
    check(results, call)
    with pytest.raises(ValueError, match="no backward pass"):
        call(ng.signal, x.requires_grad_(), window)


@pytest.mark.gpu
@each_call
def test_cupy_arrays_give_cupy_arrays(call):
    cupy = pytest.importorskip("cupy")
    results = call(ng.signal, cupy.asarray(SIGNAL), cupy.asarray(WINDOW))
    assert all(type(result) is cupy.ndarray for result in results)
    check(results, call)


@each_call
def test_the_reference(call):
    results = call(ng.reference.signal, SIGNAL, WINDOW, stream=object())
    for ours, theirs in zip(results, call(scipy_signal, SIGNAL, WINDOW), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
