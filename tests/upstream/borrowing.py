"""Imports the installed NumPy's and SciPy's tests, with the functions under test replaced."""

import contextlib
import importlib
import types
import warnings

import numpy as np
import pytest
import scipy.fft

import numbagpu as ng
from tests.upstream import adapter

_FREQUENCIES = {name: adapter.frequencies(name) for name in ("fftfreq", "rfftfreq")}
_NUMPY = {
    name: _FREQUENCIES.get(name) or adapter.from_numpy(name)
    for name in np.fft.__all__
    if hasattr(ng.fft, name)
}
_HELPERS = {name: _NUMPY[name] for name in (*_FREQUENCIES, "fftshift", "ifftshift")}
_LENGTHS = {name: getattr(ng.fft, name) for name in ("next_fast_len", "prev_fast_len")}
_TRANSFORMS = {
    name: getattr(scipy.fft, name)
    for name in scipy.fft.__all__
    if name.rstrip("2n").endswith(("fft", "dct", "dst"))
}
# SciPy's private engine has had two names.
ENGINE = next(
    (name for name in ("_duccfft", "_pocketfft") if hasattr(scipy.fft, name)), "unknown_engine"
)


@contextlib.contextmanager
def _replaced(modules, functions):
    with pytest.MonkeyPatch.context() as patch:
        for module in filter(None, modules):
            for name in functions.keys() & vars(module).keys():
                patch.setattr(module, name, functions[name])
        yield


def _like(module, **changes):
    return types.SimpleNamespace(**vars(module) | changes)


def numpy_on_device(tests):
    """Only within the module ``tests``, since the emulator itself computes with numpy.fft."""
    fft = _like(np.fft, **_NUMPY)
    names = {"fft": fft, "np": _like(np, fft=fft, random=np.random, linalg=np.linalg)}
    return _replaced([tests], names)


@contextlib.contextmanager
def scipy_on_device():
    """With a global backend, since some tests start threads."""
    scipy.fft.set_global_backend(adapter.ScipyBackend, only=True)
    try:
        with _replaced([scipy.fft], _HELPERS):
            yield
    finally:
        scipy.fft.set_global_backend("scipy", try_last=True)


@contextlib.contextmanager
def signal_on_device(tests):
    """Wherever the module ``tests`` finds those functions. SciPy itself keeps its own."""
    signal = importlib.import_module("scipy.signal")
    ours = {name: adapter.from_scipy_signal(getattr(signal, name)) for name in ng.signal.__all__}
    with _replaced([tests], ours | {"signal": _like(signal, **ours)}):
        yield


def on_device(tests):
    if tests.__name__.startswith("numpy"):
        return numpy_on_device(tests)
    is_signal = tests.__name__.startswith("scipy.signal")
    return signal_on_device(tests) if is_signal else scipy_on_device()


@contextlib.contextmanager
def _scipy_in_public():
    """What a test module imports from SciPy's private modules is then public, or ours."""
    engine = getattr(scipy.fft, ENGINE, None)
    private = [engine, *(getattr(engine, name, None) for name in ("basic", "realtransforms"))]
    with (
        _replaced(private, _TRANSFORMS),
        _replaced([getattr(scipy.fft, "_helper", None)], _LENGTHS),
    ):
        yield


def borrow(name, engine_is_reference=False):
    """The tests and fixtures of a module, for the globals of one of ours."""
    replaced = _replaced([np.fft], _NUMPY) if name.startswith("numpy") else _scipy_in_public()
    with contextlib.nullcontext() if engine_is_reference else replaced, warnings.catch_warnings():
        warnings.simplefilter("ignore", pytest.PytestUnknownMarkWarning)
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError as error:
            pytest.skip(f"{name} is not installed: {error}", allow_module_level=True)
    names = {key: value for key, value in vars(module).items() if not key.startswith("__")}
    return names | {"UPSTREAM": module}


def borrow_signal(name, *classes):
    """Only these classes of tests, since the others in that module are about other functions."""
    pytest.importorskip("scipy", minversion="1.17")  # Earlier ones have other warnings and dtypes.
    names = borrow(f"scipy.signal.tests.{name}", engine_is_reference=True)
    return {key: names[key] for key in ("UPSTREAM", *classes)}
